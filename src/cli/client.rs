//! The commands' way to the service, which is started when it is needed.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use gleaner_api::documents::{Errors, Health, Shutdown};
use gleaner_collectors::monitoring::http_client;
use gleaner_home::{StatePaths, private_log};
use gleaner_http::{PREFIX, SSH_AGENT_HEADER};
use gleaner_service::SSH_AGENT;
use gleaner_spec::Problem;
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::output::{Refusal, Status};
use super::state_folder;

const GLANCE: Duration = Duration::from_millis(2);
/// A service that is killed under a request is started again, but not for ever.
const TRIES: u32 = 20;
/// The count of `-v`, which a service that this command starts gets too.
pub(super) static VERBOSITY: AtomicU8 = AtomicU8::new(0);

pub(super) struct Client {
    pub(super) quarters: StatePaths,
    http: reqwest::Client,
}

impl Client {
    pub(super) fn new() -> Result<Self, Refusal> {
        let home = state_folder()?;
        let quarters = StatePaths::of(&home)
            .map_err(|error| Refusal::could_not_run(format!("cannot use {}: {error}", home.display())))?;
        let http = http_client(false)
            .no_proxy()
            .unix_socket(quarters.socket.as_path())
            .build()
            .map_err(Refusal::could_not_run)?;
        Ok(Self { quarters, http })
    }

    /// Each part of the path stays one part, whatever it holds.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let url = Url::parse(&format!("http://localhost{PREFIX}")).map(|mut url| {
            url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.extend(path));
            url
        });
        let agent = std::env::var(SSH_AGENT).ok().and_then(|socket| HeaderValue::try_from(socket).ok());
        let request = self.http.request(method, url.map(String::from).unwrap_or_default());
        agent.into_iter().fold(request, |request, socket| request.header(SSH_AGENT_HEADER, socket))
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, String)]) -> Result<T, Refusal> {
        self.fetch(self.request(Method::GET, path).query(query)).await
    }

    pub(super) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Refusal> {
        let body = serde_json::to_vec(body).map_err(Refusal::could_not_run)?;
        self.fetch(self.request(Method::POST, path).header("content-type", "application/json").body(body)).await
    }

    pub(super) async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Refusal> {
        let strange = |error| {
            Refusal::could_not_run(format!(
                "the service's answer makes no sense ({error}); if gleaner was upgraded, run `gleaner shutdown`"
            ))
        };
        serde_json::from_slice(&self.bytes(request).await?).map_err(strange)
    }

    pub(super) async fn bytes(&self, request: RequestBuilder) -> Result<Vec<u8>, Refusal> {
        Ok(self.send(request).await?.bytes().await.map_err(Refusal::could_not_run)?.into())
    }

    /// Gives a response that is a success.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Refusal> {
        let mut reason = String::new();
        for tries in 0..TRIES {
            self.start().await?;
            let Some(request) = request.try_clone() else { break };
            let answer = request.send().await;
            if let Ok(response) = &answer {
                tracing::debug!(
                    path = response.url().path(),
                    status = response.status().as_u16(),
                    "the service answered"
                );
            }
            match answer {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => {
                    return Err(refusal(response).await);
                }
                Ok(_) => reason = "it is stopping".into(),
                Err(error) => reason = error.without_url().to_string(),
            }
            sleep(GLANCE * tries * tries).await;
        }
        Err(Refusal::could_not_run(format!(
            "the service does not answer: {reason}; {} may say why",
            self.quarters.log().display()
        )))
    }

    pub(super) async fn is_running(&self) -> bool {
        UnixStream::connect(&self.quarters.socket).await.is_ok()
    }

    async fn start(&self) -> Result<(), Refusal> {
        if self.is_running().await {
            return Ok(());
        }
        let cannot = |error| Refusal::could_not_run(format!("cannot start the service: {error}"));
        tracing::debug!(log = %self.quarters.log().display(), "starting the service");
        let log = private_log(&self.quarters.log()).map_err(cannot)?;
        let mut service = Command::new(std::env::current_exe().map_err(cannot)?);
        service.args(["serve", "--on-demand"]).env("GLEANER_HOME", &self.quarters.home).current_dir("/");
        service.args(std::iter::repeat_n("-v", VERBOSITY.load(Ordering::Relaxed).into()));
        // It says on its standard output why it cannot start, which a full disk would keep from the log.
        let mut service =
            service.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).arg("--json").spawn().map_err(cannot)?;
        let began = Instant::now();
        while !self.is_running().await {
            if let Some(status) = service.try_wait().map_err(cannot)? {
                let mut said = Vec::new();
                service.stdout.map(|mut stdout| stdout.read_to_end(&mut said));
                return serde_json::from_slice(&said)
                    .ok()
                    .filter(|_| !status.success())
                    .map_or(Ok(()), |errors| Err(problems(Status::CouldNotRun, errors)));
            }
            sleep(GLANCE.max(began.elapsed() / 20)).await;
        }
        // It would linger as a zombie for as long as this command runs.
        std::thread::spawn(move || service.wait());
        Ok(())
    }

    /// Returns once it has gone, if it goes. Says whether it did.
    pub(super) async fn shut_down(&self, if_idle: bool) -> bool {
        let before = self.quarters.lock_holder().ok().flatten().map(|tenant| tenant.pid);
        let request = self
            .request(Method::POST, &["shutdown"])
            .body(serde_json::to_vec(&Shutdown { if_idle }).unwrap_or_default());
        let answer = async { serde_json::from_slice::<Health>(&request.send().await.ok()?.bytes().await.ok()?).ok() };
        let stops =
            answer.await.map_or(before.is_some() && !self.is_running().await, |health| health.status == "stopping");
        let began = Instant::now();
        while stops
            && began.elapsed() < Duration::from_secs(60)
            && self.quarters.lock_holder().ok().flatten().is_some_and(|tenant| Some(tenant.pid) == before)
        {
            sleep(GLANCE).await;
        }
        stops
    }
}

fn problems(status: Status, errors: Errors) -> Refusal {
    Refusal { status, problems: errors.errors.iter().map(Problem::from).collect() }
}

async fn refusal(response: Response) -> Refusal {
    let code = response.status();
    let status = if [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::PAYLOAD_TOO_LARGE].contains(&code) {
        Status::BadInput
    } else {
        Status::CouldNotRun
    };
    let errors = response.bytes().await.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    errors.map_or_else(
        || Refusal::could_not_run(format!("the service answered {code}")),
        |errors| problems(status, errors),
    )
}
