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
pub trait Worker: Send + Sync {
    /// Messages arrive in order, or from some point on not at all.
    fn tell(&self, message: ToAgent);

    async fn ask(&self, request: Request) -> Result<Vec<String>, Trouble>;

    /// These two move the rest of a file whose first `offset` bytes have arrived.
    async fn put(&self, local: &Path, remote: &str, offset: u64) -> Result<(), Trouble>;
    async fn get(&self, remote: &str, local: &Path, offset: u64) -> Result<(), Trouble>;

    /// A piece of a file from `offset` on, which is empty at its end.
    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, Trouble>;
}

/// Why something asked of a connected host was not done.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error("the connection was lost")]
    Lost,
    #[error("{0}")]
    Failed(String),
}

impl Trouble {
    /// Errors reach here as text, from this machine's system, an agent's, a shell or SQLite, which has no word for a quota.
    pub fn is_full_disk(&self) -> bool {
        let signs = [
            "No space left on device",
            "Disk quota exceeded",
            "Quota exceeded",
            "database or disk is full",
            "disk I/O error",
        ];
        matches!(self, Self::Failed(reason) if signs.iter().any(|sign| reason.contains(sign)))
    }
}

/// Why a host could not be reached, or is no longer connected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}{}", .fix.as_ref().map(|fix| format!(" ({fix})")).unwrap_or_default())]
pub struct Fault {
    pub reason: String,
    pub fix: Option<String>,
    pub outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// A busy server turned the connection away, so trying again at once may work.
    Momentary,
    /// The host may come back by itself.
    Passing,
    /// The user has to act, and more tries could get the account locked.
    Lasting,
    /// The same at a gateway, whose refusal is remembered. Trying again costs no login until something has changed.
    HeldBack,
}

impl Fault {
    pub fn new(reason: impl Into<String>, outlook: Outlook) -> Self {
        Self { reason: reason.into(), fix: None, outlook }
    }
}
