//! Reaching hosts: getting a shell (`Launch`), moving files (`Transfer`) and running attempts (`Worker`).

mod agent_binary;
mod agent_link;
mod carriage;
mod connection;
mod dialer;
mod launch;
mod meter;
mod plain;
mod plain_observing;
mod plain_records;
mod plain_task;
mod shell;
mod ssh;
mod transfer;

use std::path::Path;

use async_trait::async_trait;
pub use connection::{Connection, Inbox, Workspace};
pub use dialer::Dialer;
use gleaner_protocol::{Request, ToAgent};
pub use shell::{entropy, jittered};
pub use transfer::Transfer;

/// What runs attempts on a host: the agent, or plain `sh` where no agent can run.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Messages arrive in order, or from some point on not at all.
    fn tell(&self, message: ToAgent);

    async fn ask(&self, request: Request) -> Result<Vec<String>, RequestError>;

    /// These two move the rest of a file whose first `offset` bytes have arrived.
    async fn put(&self, local: &Path, remote: &str, offset: u64) -> Result<(), RequestError>;
    async fn get(&self, remote: &str, local: &Path, offset: u64) -> Result<(), RequestError>;

    /// A piece of a file from `offset` on, which is empty at its end.
    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, RequestError>;
}

/// Why something asked of a connected host was not done.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the connection was lost")]
    Lost,
    #[error("{0}")]
    Failed(String),
    /// A disk or a quota is full, here or on the host. The request may succeed once there is room.
    #[error("{0}")]
    DiskFull(String),
}

impl From<std::io::Error> for RequestError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => Self::DiskFull(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl RequestError {
    /// Errors reach here as text, from this machine's system, an agent's, a shell or SQLite, which has no word for a quota.
    pub fn is_full_disk(&self) -> bool {
        let signs = [
            "No space left on device",
            "Disk quota exceeded",
            "Quota exceeded",
            "database or disk is full",
            "disk I/O error",
        ];
        matches!(self, Self::DiskFull(_))
            || matches!(self, Self::Failed(reason) if signs.iter().any(|sign| reason.contains(sign)))
    }
}

/// Why a host could not be reached, or is no longer connected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}{}", .fix.as_ref().map(|fix| format!(" ({fix})")).unwrap_or_default())]
pub struct ConnectError {
    pub reason: String,
    pub fix: Option<String>,
    pub retryability: Retryability,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retryability {
    /// A busy server turned the connection away, so trying again at once may work.
    Momentary,
    /// The host may come back by itself.
    Passing,
    /// The user has to act, and more tries could get the account locked.
    Lasting,
    /// The same at a gateway, whose refusal is remembered. Trying again costs no login until something has changed.
    HeldBack,
}

impl ConnectError {
    pub fn new(reason: impl Into<String>, outlook: Retryability) -> Self {
        Self { reason: reason.into(), fix: None, retryability: outlook }
    }
}
