//! Ways to move one file between the submitter and a host.

use std::ffi::OsStr;
use std::io::SeekFrom;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::fs::{self, File};
use tokio::io::AsyncSeekExt;
use tokio::sync::Semaphore;

use super::RequestError;
use super::ssh::Client;

/// sshd turns away new connections once ten are logging in.
static SCP_TURNS: Semaphore = Semaphore::const_new(4);

/// Both paths are absolute, and the folders exist.
#[async_trait]
pub trait Transfer: Send + Sync {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), RequestError>;
    async fn get(&self, remote: &str, local: &Path) -> Result<(), RequestError>;
}

pub(super) fn local_trouble(path: &Path) -> impl Fn(std::io::Error) -> RequestError {
    move |error| RequestError::Failed(format!("{}: {error}", path.display()))
}

pub(super) async fn read_from(path: &Path, offset: u64) -> Result<File, RequestError> {
    let mut file = File::open(path).await.map_err(local_trouble(path))?;
    file.seek(SeekFrom::Start(offset)).await.map_err(local_trouble(path))?;
    Ok(file)
}

/// The file is `offset` long, or else that is zero.
pub(super) async fn write_from(path: &Path, offset: u64) -> Result<File, RequestError> {
    let file = if offset == 0 { File::create(path).await } else { File::options().append(true).open(path).await };
    file.map_err(local_trouble(path))
}

/// For a host that is this machine.
pub(super) struct Copy;

#[async_trait]
impl Transfer for Copy {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), RequestError> {
        // A link from an interrupted try would be copied onto itself, and emptied.
        fs::remove_file(remote).await.ok();
        // What is sent is a snapshot that nothing writes to, so a link is as good as a copy.
        if fs::hard_link(local, remote).await.is_err() {
            fs::copy(local, remote).await.map_err(local_trouble(Path::new(remote)))?;
        }
        Ok(())
    }

    async fn get(&self, remote: &str, local: &Path) -> Result<(), RequestError> {
        fs::copy(remote, local).await.map(drop).map_err(local_trouble(local))
    }
}

pub(super) struct Scp(pub(super) Arc<Client>);

impl Scp {
    /// Before OpenSSH 9 a remote path goes through a shell, and since then through glob matching, so
    /// only paths that neither would change are taken.
    fn remote(&self, path: &str) -> Result<String, RequestError> {
        let is_plain =
            |text: &str| text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+@".contains(letter));
        match is_plain(path) && is_plain(&self.0.ssh.server) {
            true => Ok(format!("{}:{path}", self.0.ssh.server)),
            false => Err(RequestError::Failed(format!("scp cannot be trusted with the name {path}"))),
        }
    }

    async fn copy(&self, from: &OsStr, to: &OsStr) -> Result<(), RequestError> {
        let _turn = SCP_TURNS.acquire().await;
        let mut command = self.0.command("scp").await.map_err(|fault| RequestError::Failed(fault.to_string()))?;
        command.args(["-q", "--"]).args([from, to]).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        let output = command.output().await.map_err(local_trouble(Path::new("scp")))?;
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| RequestError::Failed(String::from_utf8_lossy(&output.stderr).trim().into()))
    }
}

#[async_trait]
impl Transfer for Scp {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), RequestError> {
        self.copy(local.as_ref(), self.remote(remote)?.as_ref()).await
    }

    async fn get(&self, remote: &str, local: &Path) -> Result<(), RequestError> {
        self.copy(self.remote(remote)?.as_ref(), local.as_ref()).await
    }
}
