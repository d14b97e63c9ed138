//! Asking gmond and Prometheus, with no secret in any message. Only this module needs the `network` feature.

use std::error::Error;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Client, StatusCode, Url, redirect};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::prometheus::{self, MACHINES, Page};
use super::{Credentials, Gmond, Instance, MonitoringError, Prometheus, Series, ganglia, trust};

/// The most bytes that are read of one answer. Ganglia describes a host in about 15K.
const LARGEST_ANSWER: usize = 64 << 20;
const UNTRUSTED: &str = "its TLS certificate is not trusted";

impl Gmond {
    /// Reads all that the server knows. The caller limits the wait.
    pub async fn ask(&self, now: impl FnOnce() -> f64) -> Result<Vec<Series>, MonitoringError> {
        let mut bytes = Vec::new();
        let read = async {
            TcpStream::connect(self.to_string()).await?.take(LARGEST_ANSWER as u64 + 1).read_to_end(&mut bytes).await
        };
        read.await.map_err(|error| MonitoringError::Unreachable(error.to_string()))?;
        match bytes[..] {
            [] => Err(MonitoringError::Refused("it hung up, as it does on machines that it does not trust".into())),
            [0x1f, 0x8b, ..] => {
                Err(MonitoringError::Garbled("it is compressed; use a port without `gzip_output`".into()))
            }
            _ if bytes.len() > LARGEST_ANSWER => Err(MonitoringError::TooLarge(LARGEST_ANSWER >> 20)),
            _ => ganglia::parse(&ganglia::decode(&bytes), Some(now())),
        }
    }
}

impl Prometheus {
    pub fn session(&self) -> Result<Session<'_>, MonitoringError> {
        // A redirect is to a login page, or to a server that the user did not name.
        let mut client = http_client(self.url.scheme() != "http").redirect(redirect::Policy::none());
        if let Some(pem) = &self.certificates {
            let unreadable =
                || MonitoringError::Unreachable("the certificate that it is to have cannot be read".into());
            client = client.tls_backend_preconfigured(trust::trusting(pem).ok_or_else(unreadable)?);
        }
        Ok(Session { server: self, client: client.build().map_err(|error| self.unreachable(error))? })
    }

    fn unreachable(&self, error: reqwest::Error) -> MonitoringError {
        let mut cause = describe_failure(error, &self.url);
        if cause.starts_with(UNTRUSTED) {
            cause += "; if it has one of its own, name that file with `certificate` or --certificate";
        }
        MonitoringError::Unreachable(cause)
    }
}

/// An HTTP client. Unless it `is_secure` it loads no certificates, as plain HTTP must work on a machine that has none.
pub fn http_client(is_secure: bool) -> reqwest::ClientBuilder {
    // This fails only if it was done before.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far smaller than aws-lc")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let client = Client::builder().user_agent("gleaner");
    if is_secure { client } else { client.tls_certs_only([]) }
}

/// A client for queries to one server. The caller limits each wait.
pub struct Session<'a> {
    server: &'a Prometheus,
    client: Client,
}

impl Session<'_> {
    /// The machines that node_exporter has described between those Unix times.
    pub async fn instances(&self, start: f64, end: f64) -> Result<Vec<Instance>, MonitoringError> {
        let [counters, names] = MACHINES.map(|selector| ("match[]", selector.to_owned()));
        let parameters = [counters, names, ("start", start.to_string()), ("end", end.to_string())];
        prometheus::instances(&self.get("series", &parameters).await?)
    }

    pub async fn scrapes(&self, instance: &str, page: Page) -> Result<prometheus::Scrapes, MonitoringError> {
        let [start, end, step] = [page.start, page.end, page.step].map(|seconds| seconds.to_string());
        let parameters = [("query", prometheus::query(instance)), ("start", start), ("end", end), ("step", step)];
        prometheus::scrapes(&self.get("query_range", &parameters).await?, page.step)
    }

    async fn get(&self, endpoint: &str, parameters: &[(&str, String)]) -> Result<Vec<u8>, MonitoringError> {
        let mut url = self.server.url.clone();
        url.set_path(&format!("{}/api/v1/{endpoint}", url.path().trim_end_matches('/')));
        url.query_pairs_mut().extend_pairs(parameters);
        let request = self.client.get(url);
        let request = match &self.server.credentials {
            Some(Credentials::Basic { user, password }) => request.basic_auth(user, password.as_ref()),
            Some(Credentials::Bearer(token)) => request.bearer_auth(token.trim()),
            None => request,
        };
        let mut response = request.send().await.map_err(|error| self.server.unreachable(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.server.unreachable(error))? {
            body.extend(chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(MonitoringError::TooLarge(LARGEST_ANSWER >> 20));
            }
        }
        match response.status() {
            StatusCode::OK => Ok(body),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(MonitoringError::Unauthorized(status.to_string()))
            }
            status => Err(prometheus::complaint(&body)
                .map_or_else(|| MonitoringError::Garbled(status.to_string()), MonitoringError::Refused)),
        }
    }
}

/// Says why a request to that URL failed, and does not show the URL. Of the causes, the innermost says most.
pub fn describe_failure(error: reqwest::Error, url: &Url) -> String {
    let error = error.without_url();
    let causes = Vec::from_iter(
        std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).map(ToString::to_string),
    );
    let cause = causes.last().map_or("", String::as_str);
    let is_about = |words: &str| causes.iter().any(|cause| cause.contains(words));
    let uses_proxy = url.as_str().parse().is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_some());
    if is_about("certificate") {
        format!("{UNTRUSTED} ({cause})")
    } else if uses_proxy && error.is_connect() {
        format!("the proxy that the environment names did not get through ({cause}); NO_PROXY passes it by")
    } else if is_about("dns error") {
        format!("its name is not in the DNS ({cause})")
    } else if is_about("corrupt message") || is_about("handshake") || is_about("fatal alert") {
        format!("TLS failed ({cause}); it may speak plain http")
    } else {
        cause.into()
    }
}
