//! The addresses of monitoring servers, as a sweep names them. Nothing here connects, and no secret is ever shown.

use std::fmt;

use url::Url;

const GMOND_PORT: u16 = 8649;
const PROMETHEUS_PORT: u16 = 9090;

/// A gmond or gmetad, which sends all it knows to whoever connects.
#[derive(Clone, Debug)]
pub struct Gmond {
    address: String,
}

impl Gmond {
    /// The server at `HOST` or `HOST:PORT`, or `None` if the text is neither.
    pub fn at(server: &str) -> Option<Self> {
        let url =
            Url::parse(&format!("tcp://{}", server.trim())).ok().filter(|_| !server.contains(['/', '@', '?', '#']))?;
        Some(Self { address: format!("{}:{}", url.host_str()?, url.port().unwrap_or(GMOND_PORT)) })
    }
}

impl fmt::Display for Gmond {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.address)
    }
}

#[derive(Clone)]
pub enum Credentials {
    Basic { user: String, password: Option<String> },
    Bearer(String),
}

/// A Prometheus server. It is shown without its credentials or query string.
#[derive(Clone)]
pub struct Prometheus {
    pub(super) url: Url,
    #[cfg_attr(not(feature = "network"), expect(dead_code, reason = "only the client sends them"))]
    pub(super) credentials: Option<Credentials>,
    /// The certificates to trust in place of the system's, as PEM text.
    #[cfg_attr(not(feature = "network"), allow(dead_code, reason = "only the client checks them"))]
    pub(super) certificates: Option<String>,
}

impl Prometheus {
    /// The server at a URL, which may have a path and credentials, or at `HOST` or `HOST:PORT`.
    pub fn at(server: &str, credentials: Option<Credentials>) -> Option<Self> {
        let server = server.trim();
        let mut url = if server.contains("://") {
            Url::parse(server).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?
        } else {
            // Under http, port 80 would look the same as none.
            let port = Url::parse(&format!("tcp://{server}")).ok()?.port().unwrap_or(PROMETHEUS_PORT);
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
        Some(Self { url, credentials, certificates: None })
    }

    /// Trusts the certificates in that PEM text, and no others. `None` if it has none, or the server is not on https.
    pub fn trusting(self, pem: String) -> Option<Self> {
        let is_sound = self.url.scheme() == "https" && pem.contains("-----BEGIN CERTIFICATE-----");
        is_sound.then_some(Self { certificates: Some(pem), ..self })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gmond_is_a_host_and_perhaps_a_port() {
        let address = |server| Gmond::at(server).map(|gmond| gmond.to_string());
        assert_eq!(
            ["head", "head:8651", "[::1]"].map(|server| address(server).unwrap()),
            ["head:8649", "head:8651", "[::1]:8649"]
        );
        assert_eq!(["", "http://head/ganglia", "head:port", "a b"].map(address), [const { None }; 4]);
    }

    #[test]
    fn a_prometheus_is_shown_without_secrets() {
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
