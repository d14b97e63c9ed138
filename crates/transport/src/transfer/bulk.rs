//! Ways to move a large file that are quicker than the session.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use gleaner_protocol::RemoteError;
use tokio::fs;
use tokio::sync::Semaphore;

use crate::RequestError;
use crate::error::local_error;
use crate::launch::Login;
use crate::ssh::SshClient;

/// More copies at once would only share the same line.
static SCP_TURNS: Semaphore = Semaphore::const_new(4);

/// Moves one whole file. Both paths are absolute, and their folders exist.
#[async_trait]
pub(crate) trait BulkTransfer: Send + Sync {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), RequestError>;
    async fn get(&self, remote: &str, local: &Path) -> Result<(), RequestError>;
}

/// Transfers for a host that is this machine.
pub(crate) struct LocalCopy;

#[async_trait]
impl BulkTransfer for LocalCopy {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), RequestError> {
        // A link from an interrupted try would be copied onto itself, and emptied. Mostly there is none to remove.
        fs::remove_file(remote).await.ok();
        // What is sent is a snapshot that nothing writes to, so a link is as good as a copy.
        if fs::hard_link(local, remote).await.is_err() {
            fs::copy(local, remote).await.map_err(local_error(Path::new(remote)))?;
        }
        Ok(())
    }

    async fn get(&self, remote: &str, local: &Path) -> Result<(), RequestError> {
        fs::copy(remote, local).await.map(drop).map_err(local_error(local))
    }
}

pub(crate) struct Scp(Arc<SshClient>);

impl Scp {
    pub(crate) fn new(client: Arc<SshClient>) -> Self {
        Self(client)
    }

    /// Before OpenSSH 9 a remote path goes through a shell, and since then through glob matching, so
    /// only paths that neither would change are taken.
    fn remote(&self, path: &str) -> Result<String, RequestError> {
        let is_plain =
            |text: &str| text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+@".contains(letter));
        match is_plain(path) && is_plain(self.0.server()) {
            true => Ok(format!("{}:{path}", self.0.server())),
            false => Err(RequestError::Failed(format!("scp cannot be trusted with the name {path}"))),
        }
    }

    async fn copy(&self, from: &OsStr, to: &OsStr) -> Result<(), RequestError> {
        let _turn = SCP_TURNS.acquire().await;
        let Login { mut command, _turns, .. } =
            self.0.command("scp").await.map_err(|fault| RequestError::Failed(fault.to_string()))?;
        command.args(["-q", "--"]).args([from, to]).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        let output = command.output().await.map_err(local_error(Path::new("scp")))?;
        if output.status.success() {
            return Ok(());
        }
        Err(RemoteError::from_printed(String::from_utf8_lossy(&output.stderr).trim()).into())
    }
}

#[async_trait]
impl BulkTransfer for Scp {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), RequestError> {
        self.copy(local.as_ref(), self.remote(remote)?.as_ref()).await
    }

    async fn get(&self, remote: &str, local: &Path) -> Result<(), RequestError> {
        self.copy(self.remote(remote)?.as_ref(), local.as_ref()).await
    }
}
