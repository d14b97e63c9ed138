//! Getting a request to the service: starting one if none runs, and trying again while one stops or restarts.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, iter, thread};

use gleaner_collectors::monitoring::http_client;
use gleaner_home::{StatePaths, private_log};
use gleaner_model::Credential;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::ClientError;
use crate::documents::{ErrorCode, Health, Shutdown};
use crate::{PREFIX, credential_header};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A service that is killed under a request is started again, but not for ever.
const MOST_TRIES: u32 = 20;
const TIME_TO_STOP: Duration = Duration::from_secs(60);

pub(super) struct Connection {
    paths: StatePaths,
    /// How many `-v` flags a service gets if it has to be started.
    verbosity: u8,
    http: reqwest::Client,
}

impl Connection {
    pub(super) fn new(paths: StatePaths, verbosity: u8) -> Result<Self, ClientError> {
        let http = http_client(false).no_proxy().unix_socket(paths.socket.as_path()).build();
        Ok(Self { paths, verbosity, http: http.map_err(ClientError::CannotBuild)? })
    }

    /// Each element of `path` is escaped, so that it stays one segment whatever it holds.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = format!("http://localhost{PREFIX}");
        // Neither step fails for that URL.
        if let Ok(mut parsed) = Url::parse(&url) {
            if let Ok(mut segments) = parsed.path_segments_mut() {
                segments.extend(path);
            }
            url = parsed.into();
        }
        let mut request = self.http.request(method, url);
        for credential in Credential::ALL {
            if let Some(place) = env::var(credential.variable()).ok().and_then(|it| HeaderValue::try_from(it).ok()) {
                request = request.header(credential_header(credential), place);
            }
        }
        request
    }

    pub(super) fn json_post(&self, path: &[&str], body: &impl Serialize) -> Result<RequestBuilder, ClientError> {
        let body = serde_json::to_vec(body).map_err(ClientError::CannotEncode)?;
        Ok(self.request(Method::POST, path).header(CONTENT_TYPE, "application/json").body(body))
    }

    /// Gives only a response that is a success.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let mut reason = String::new();
        for tries in 0..MOST_TRIES {
            self.ensure_service().await?;
            // Only a streamed body cannot be cloned, and no request has one.
            let Some(request) = request.try_clone() else { break };
            reason = match request.send().await {
                Ok(response) => match successful(response).await {
                    Err(error) if error.code() == Some(ErrorCode::Stopping) => "it is stopping".into(),
                    answer => return answer,
                },
                Err(error) => error.without_url().to_string(),
            };
            tracing::debug!(reason, "the service did not take the request");
            sleep(POLL_INTERVAL * tries * tries).await;
        }
        Err(ClientError::NoAnswer { reason, log: self.paths.log() })
    }

    pub(super) async fn is_running(&self) -> bool {
        UnixStream::connect(&self.paths.socket).await.is_ok()
    }

    async fn ensure_service(&self) -> Result<(), ClientError> {
        if self.is_running().await {
            return Ok(());
        }
        tracing::debug!(log = %self.paths.log().display(), "starting the service");
        let mut service = self.launch().map_err(ClientError::CannotLaunch)?;
        let began = Instant::now();
        while !self.is_running().await {
            if service.try_wait().map_err(ClientError::CannotLaunch)?.is_some() {
                return early_exit(service);
            }
            sleep(POLL_INTERVAL.max(began.elapsed() / 20)).await;
        }
        // Otherwise a service that ends would linger as a zombie for as long as this command runs.
        thread::spawn(move || service.wait());
        Ok(())
    }

    /// Runs this program as the service.
    fn launch(&self) -> io::Result<Child> {
        Command::new(env::current_exe()?)
            .args(["serve", "--on-demand", "--json"])
            .args(iter::repeat_n("-v", self.verbosity.into()))
            .env("GLEANER_HOME", &self.paths.home)
            .current_dir("/")
            .stdin(Stdio::null())
            // The service says here why it cannot start, which a full disk would keep from the log.
            .stdout(Stdio::piped())
            .stderr(private_log(&self.paths.log())?)
            .spawn()
    }

    /// Says whether the service stops, and if so returns once it has gone. No service is started for this.
    pub(super) async fn shut_down(&self, if_idle: bool) -> bool {
        let holder = self.lock_holder_pid();
        let stops = match self.ask_to_stop(if_idle).await {
            Ok(health) => health.status == Health::STOPPING,
            Err(error) => {
                tracing::debug!(%error, "the service did not answer the request to stop");
                holder.is_some() && !self.is_running().await
            }
        };
        let began = Instant::now();
        while stops && holder.is_some() && self.lock_holder_pid() == holder && began.elapsed() < TIME_TO_STOP {
            sleep(POLL_INTERVAL).await;
        }
        stops
    }

    async fn ask_to_stop(&self, if_idle: bool) -> Result<Health, ClientError> {
        let response = self.json_post(&["shutdown"], &Shutdown { if_idle })?.send().await;
        document(successful(response.map_err(ClientError::BrokeOff)?).await?).await
    }

    /// A lock that cannot be read counts as free, as no service could take it either.
    fn lock_holder_pid(&self) -> Option<u32> {
        Some(self.paths.lock_holder().ok()??.pid)
    }
}

/// A service that ends at once without naming an error has given way to another or was killed. The request is then
/// tried again.
fn early_exit(service: Child) -> Result<(), ClientError> {
    let ended = service.wait_with_output().map_err(ClientError::CannotLaunch)?;
    tracing::debug!(status = %ended.status, "the new service ended at once");
    match serde_json::from_slice(&ended.stdout) {
        Ok(errors) if !ended.status.success() => Err(ClientError::StartFailed(errors)),
        _ => Ok(()),
    }
}

async fn successful(response: Response) -> Result<Response, ClientError> {
    let status = response.status();
    tracing::debug!(path = response.url().path(), status = status.as_u16(), "the service answered");
    if status.is_success() {
        return Ok(response);
    }
    Err(document(response).await.map_or(ClientError::UnexpectedStatus(status), ClientError::Refused))
}

pub(super) async fn document<T: DeserializeOwned>(response: Response) -> Result<T, ClientError> {
    serde_json::from_slice(&response.bytes().await.map_err(ClientError::BrokeOff)?).map_err(ClientError::BadDocument)
}
