//! Getting an agent onto a host. It is this very program, cached there under its hash.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{Access, Host};
use gleaner_protocol::GREETING;
use gleaner_protocol::shell::call;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tracing::debug;

use crate::shell::{Shell, entropy};

struct Binary {
    bytes: Vec<u8>,
    hash: String,
}

/// Installs agents. It keeps each binary in memory, so that one is read once however many hosts need it.
#[derive(Default)]
pub(crate) struct AgentInstaller(Mutex<BTreeMap<PathBuf, Arc<Binary>>>);

impl AgentInstaller {
    async fn read(&self, path: &Path) -> Result<Arc<Binary>, String> {
        let mut known = self.0.lock().await;
        if let Some(binary) = known.get(path) {
            return Ok(binary.clone());
        }
        let bytes = tokio::fs::read(path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let binary = Arc::new(Binary { hash: blake3::hash(&bytes).to_hex()[..16].into(), bytes });
        Ok(known.entry(path.into()).or_insert(binary).clone())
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
        debug!(host = %host.name, hash = binary.hash, bytes = binary.bytes.len(), "installing the agent");
        shell
            .say(&call("install_agent", [binary.hash.clone(), binary.bytes.len().to_string(), entropy().to_string()]))
            .await?;
        shell.line().await?;
        shell.input().write_all(&binary.bytes).await?;
        Ok(read_trial(shell).await?.1)
    }
}

/// Reads what `try_agent` prints: the host's system, and whether the agent ran there.
async fn read_trial(shell: &mut Shell) -> io::Result<(String, Result<(), String>)> {
    let (system, said) = (shell.line().await?, shell.line().await?);
    let trial = if said == GREETING { Ok(()) } else { Err(format!("trying it gave `{said}`")) };
    Ok((system, trial))
}
