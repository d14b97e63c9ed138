//! Getting an agent onto a host. It is this very program, cached there under its hash.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{Access, Host};
use gleaner_protocol::GREETING;
use gleaner_protocol::shell::call;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tracing::debug;

use crate::shell::{Shell, entropy};

const BLOCK: u64 = 256 << 10;

struct Binary {
    file: File,
    length: u64,
    hash: String,
}

fn short_hash(hasher: &blake3::Hasher) -> String {
    hasher.finalize().to_hex()[..16].into()
}

impl Binary {
    fn open(path: &Path) -> io::Result<Self> {
        let (file, mut hasher) = (File::open(path)?, blake3::Hasher::new());
        hasher.update_reader(&file)?;
        Ok(Self { file, length: hasher.count(), hash: short_hash(&hasher) })
    }

    /// Fails before the last block if the file has been written over, so that no host keeps it under the wrong hash.
    async fn send(&self, shell: &mut Shell) -> io::Result<()> {
        let mut hasher = blake3::Hasher::new();
        while hasher.count() < self.length {
            let mut block = vec![0; BLOCK.min(self.length - hasher.count()) as usize];
            self.file.read_exact_at(&mut block, hasher.count())?;
            hasher.update(&block);
            if hasher.count() == self.length && short_hash(&hasher) != self.hash {
                return Err(io::Error::other("the agent's file has changed"));
            }
            shell.input().write_all(&block).await?;
        }
        Ok(())
    }
}

/// Installs agents. It keeps each binary open, so that one is hashed once and outlasts an upgrade that replaces its file.
#[derive(Default)]
pub(crate) struct AgentInstaller(Mutex<BTreeMap<PathBuf, Arc<Binary>>>);

impl AgentInstaller {
    async fn read(&self, path: &Path) -> Result<Arc<Binary>, String> {
        let mut known = self.0.lock().await;
        if let Some(binary) = known.get(path) {
            return Ok(binary.clone());
        }
        let own = path.to_owned();
        let opened =
            tokio::task::spawn_blocking(move || Binary::open(&own)).await.unwrap_or_else(|error| Err(error.into()));
        let binary = opened.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(known.entry(path.into()).or_insert(binary.into()).clone())
    }

    /// Leaves the shell knowing where a working agent is. The inner error says why there is none, and the outer one
    /// that the shell was lost.
    pub(crate) async fn ensure_installed(&self, shell: &mut Shell, host: &Host) -> io::Result<Result<(), String>> {
        let path = host.agent.clone().map_or_else(std::env::current_exe, Ok)?;
        if host.access == Access::Local {
            shell.say(&call("try_agent", [path.to_string_lossy()])).await?;
            return Ok(read_trial(shell).await?.1);
        }
        let binary = match self.read(&path).await {
            Ok(binary) => binary,
            Err(reason) => return Ok(Err(reason)),
        };
        shell.say(&call("try_agent", [&binary.hash])).await?;
        let (system, cached) = read_trial(shell).await?;
        if cached.is_ok() {
            debug!(host = %host.name, hash = binary.hash, "the agent is installed already");
            return Ok(cached);
        }
        let own = gleaner_home::this_system();
        if host.agent.is_none() && system != own {
            return Ok(Err(format!("it is {system}, and this gleaner is built for {own}")));
        }
        debug!(host = %host.name, hash = binary.hash, bytes = binary.length, "installing the agent");
        shell
            .say(&call("install_agent", [binary.hash.clone(), binary.length.to_string(), entropy().to_string()]))
            .await?;
        shell.line().await?;
        if let Err(error) = binary.send(shell).await {
            self.0.lock().await.remove(&path);
            return Err(error);
        }
        Ok(read_trial(shell).await?.1)
    }
}

/// Reads what `try_agent` prints: the host's system, and whether the agent ran there.
async fn read_trial(shell: &mut Shell) -> io::Result<(String, Result<(), String>)> {
    let (system, said) = (shell.line().await?, shell.line().await?);
    let trial = if said == GREETING { Ok(()) } else { Err(format!("trying it gave `{said}`")) };
    Ok((system, trial))
}
