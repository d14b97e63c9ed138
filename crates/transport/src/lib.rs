//! Reaches hosts for the service: opens a shell there, starts an agent if one can run, and moves files.
//!
//! Start reading at [`Dialer::connect`]. It gets a shell (`launch`, `ssh`, `shell`), installs the agent (`agent`), and
//! gives a [`Connection`]. That has an [`Executor`], which is the link to the agent or else a stand-in made of plain
//! `sh` (`plain`). Files go through `transfer`.

mod agent;
mod connection;
mod dialer;
mod error;
mod launch;
mod plain;
mod shell;
mod silence;
mod ssh;
mod transfer;

use std::path::Path;

use async_trait::async_trait;
pub use connection::{Connection, Inbox, Workspace};
pub use dialer::Dialer;
pub use error::{ConnectError, RequestError, Retryability};
use gleaner_protocol::{Request, ToAgent};
pub use shell::{entropy, jittered};
pub use ssh::{config_of_login, log_in, log_out};

/// What runs attempts on a host: the agent, or plain `sh` where no agent can run.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Sends a message without waiting. Messages arrive in order, or from some point on not at all.
    fn tell(&self, message: ToAgent);

    /// Sends a request, and waits for the lines of its answer.
    async fn ask(&self, request: Request) -> Result<Vec<String>, RequestError>;

    /// Sends the rest of a file whose first `offset` bytes have arrived.
    async fn put(&self, local: &Path, remote: &str, offset: u64) -> Result<(), RequestError>;

    /// Fetches the rest of a file whose first `offset` bytes have arrived.
    async fn get(&self, remote: &str, local: &Path, offset: u64) -> Result<(), RequestError>;

    /// A piece of a file from `offset` on, which is empty at its end.
    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, RequestError>;
}
