//! Reaching hosts: getting a shell (`Launch`), moving files (`Transfer`) and running attempts (`Worker`).

mod agent_binary;
mod agent_link;
mod connection;
mod dialer;
mod launch;
mod plain;
mod shell;
mod transfer;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

pub(crate) use connection::{Connection, Loads, Workspace};
pub(crate) use dialer::Dialer;
pub(crate) use shell::jittered;
pub(crate) use transfer::Transfer;

use crate::protocol::{Order, Report, Stride};

/// What runs attempts on a host: the agent, or plain `sh` where no agent can run.
#[async_trait]
pub(crate) trait Worker: Transfer {
    /// Those of the programs that the host lacks.
    async fn missing(&self, programs: Vec<String>) -> Result<Vec<String>, Trouble>;

    /// Returns when the attempt has ended, which `stop` brings about.
    async fn run(&self, order: &Order, stop: &CancellationToken) -> Result<Report, Trouble>;

    /// How far the attempts had come, if that has been reported since this was last asked.
    fn strides(&self) -> Vec<Stride> {
        Vec::new()
    }

    async fn rename(&self, from: &str, to: &str, replace: bool) -> Result<(), Trouble>;

    async fn remove(&self, paths: Vec<String>) -> Result<(), Trouble>;

    /// Removes paths inside the folder, but not those that lead out of it through a link.
    async fn prune(&self, folder: &str, paths: Vec<String>) -> Result<(), Trouble>;
}

/// Why something asked of a connected host was not done.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("the connection was lost")]
    Lost,
    #[error("{0}")]
    Failed(String),
}

/// Why a host could not be reached, or is no longer connected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}{}", .fix.as_ref().map(|fix| format!(" ({fix})")).unwrap_or_default())]
pub(crate) struct Fault {
    pub(crate) reason: String,
    pub(crate) fix: Option<String>,
    pub(crate) outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outlook {
    /// A busy server turned the connection away, so trying again at once may work.
    Momentary,
    /// The host may come back by itself.
    Passing,
    /// The user has to act, and more tries could get the account locked.
    Lasting,
}

impl Fault {
    pub(crate) fn new(reason: impl Into<String>, outlook: Outlook) -> Self {
        Self { reason: reason.into(), fix: None, outlook }
    }
}
