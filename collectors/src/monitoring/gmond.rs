//! Asking gmond or gmetad, which send all they know to whoever connects.

use std::fmt;

use reqwest::Url;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::{Failure, LARGEST_ANSWER, Series, ganglia};

const USUAL_PORT: u16 = 8649;

#[derive(Clone, Debug)]
pub struct Gmond {
    address: String,
}

impl Gmond {
    /// The server at `HOST` or `HOST:PORT`, or `None` if the text is neither.
    pub fn at(server: &str) -> Option<Self> {
        let url =
            Url::parse(&format!("tcp://{}", server.trim())).ok().filter(|_| !server.contains(['/', '@', '?', '#']))?;
        Some(Self { address: format!("{}:{}", url.host_str()?, url.port().unwrap_or(USUAL_PORT)) })
    }

    /// Reads all that the server knows. The caller limits the wait.
    pub async fn ask(&self, now: impl FnOnce() -> f64) -> Result<Vec<Series>, Failure> {
        let mut bytes = Vec::new();
        let read = async {
            TcpStream::connect(&self.address).await?.take(LARGEST_ANSWER as u64 + 1).read_to_end(&mut bytes).await
        };
        read.await.map_err(|error| Failure::Unreachable(error.to_string()))?;
        match bytes[..] {
            [] => Err(Failure::Refused("it hung up, as it does on machines that it does not trust".into())),
            [0x1f, 0x8b, ..] => Err(Failure::Garbled("it is compressed; use a port without `gzip_output`".into())),
            _ if bytes.len() > LARGEST_ANSWER => Err(Failure::TooLarge(LARGEST_ANSWER >> 20)),
            _ => ganglia::parse(&ganglia::decode(&bytes), Some(now())),
        }
    }
}

impl fmt::Display for Gmond {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_host_and_perhaps_a_port() {
        let address = |server| Gmond::at(server).map(|gmond| gmond.to_string());
        assert_eq!(
            ["head", "head:8651", "[::1]"].map(|server| address(server).unwrap()),
            ["head:8649", "head:8651", "[::1]:8649"]
        );
        assert_eq!(["", "http://head/ganglia", "head:port", "a b"].map(address), [const { None }; 4]);
    }
}
