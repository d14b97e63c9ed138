//! Asking Prometheus over HTTP, with no secret in any message.

use std::error::Error;
use std::fmt;

use reqwest::{Client, StatusCode, Url, redirect};

use super::prometheus::{self, MACHINES, Page};
use super::{Failure, Instance, LARGEST_ANSWER, Reading};

const USUAL_PORT: u16 = 9090;

#[derive(Clone)]
pub enum Credentials {
    Basic { user: String, password: Option<String> },
    Bearer(String),
}

/// A Prometheus server. It is shown without its credentials or query string.
#[derive(Clone)]
pub struct Prometheus {
    url: Url,
    credentials: Option<Credentials>,
}

impl Prometheus {
    /// The server at a URL, which may have a path and credentials, or at `HOST` or `HOST:PORT`.
    pub fn at(server: &str, credentials: Option<Credentials>) -> Option<Self> {
        let server = server.trim();
        let mut url = if server.contains("://") {
            Url::parse(server).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?
        } else {
            // Under http, port 80 would look the same as none.
            let port = Url::parse(&format!("tcp://{server}")).ok()?.port().unwrap_or(USUAL_PORT);
            let mut url = Url::parse(&format!("http://{server}")).ok()?;
            url.set_port(Some(port)).ok()?;
            url
        };
        // An unescaped `/`, `?` or `#` in a password would turn its beginning into the host and port.
        if url.as_str().matches('@').count() > usize::from(url.authority().contains('@')) {
            return None;
        }
        if credentials.is_some() {
            url.set_username("").and(url.set_password(None)).ok()?;
        }
        Some(Self { url, credentials })
    }

    pub fn session(&self) -> Result<Session<'_>, Failure> {
        // A redirect is to a login page, or to a server that the user did not name.
        let client = http_client(self.url.scheme() != "http").redirect(redirect::Policy::none());
        Ok(Session { server: self, client: client.build().map_err(unreachable)? })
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

impl fmt::Display for Prometheus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }
}

impl fmt::Debug for Prometheus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// A client for queries to one server. The caller limits each wait.
pub struct Session<'a> {
    server: &'a Prometheus,
    client: Client,
}

impl Session<'_> {
    /// The machines that node_exporter has described between those Unix times.
    pub async fn instances(&self, start: f64, end: f64) -> Result<Vec<Instance>, Failure> {
        let [counters, names] = MACHINES.map(|selector| ("match[]", selector.to_owned()));
        let parameters = [counters, names, ("start", start.to_string()), ("end", end.to_string())];
        prometheus::instances(&self.get("series", &parameters).await?)
    }

    pub async fn readings(&self, instance: &str, page: Page) -> Result<Vec<Reading>, Failure> {
        let [start, end, step] = [page.start, page.end, page.step].map(|seconds| seconds.to_string());
        let parameters = [("query", prometheus::query(instance)), ("start", start), ("end", end), ("step", step)];
        prometheus::readings(&self.get("query_range", &parameters).await?, page.step)
    }

    async fn get(&self, endpoint: &str, parameters: &[(&str, String)]) -> Result<Vec<u8>, Failure> {
        let mut url = self.server.url.clone();
        url.set_path(&format!("{}/api/v1/{endpoint}", url.path().trim_end_matches('/')));
        url.query_pairs_mut().extend_pairs(parameters);
        let request = self.client.get(url);
        let request = match &self.server.credentials {
            Some(Credentials::Basic { user, password }) => request.basic_auth(user, password.as_ref()),
            Some(Credentials::Bearer(token)) => request.bearer_auth(token.trim()),
            None => request,
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(Failure::TooLarge(LARGEST_ANSWER >> 20));
            }
        }
        match response.status() {
            StatusCode::OK => Ok(body),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(Failure::Unauthorized(status.to_string()))
            }
            status => {
                Err(prometheus::complaint(&body).map_or_else(|| Failure::Garbled(status.to_string()), Failure::Refused))
            }
        }
    }
}

/// Describes a failed request by its innermost cause, which is the one that says something.
fn unreachable(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    Failure::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_shown_without_secrets() {
        let shown = |server| Prometheus::at(server, None).map(|server| format!("{server:?}"));
        for (server, expected) in [
            ("monitor", "http://monitor:9090"),
            ("monitor:80/prom", "http://monitor/prom"),
            ("me:secret@[::1]:81", "http://[::1]:81"),
            ("https://me:se@cret@monitor/prom/?key=secret", "https://monitor/prom"),
        ] {
            assert_eq!(shown(server).unwrap(), expected);
        }
        assert_eq!(["", "ftp://monitor", "a b", "http://me:12/34@monitor"].map(shown), [const { None }; 4]);
    }
}
