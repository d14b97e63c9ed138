//! Runs shell text on a host, with a login for each piece.

use gleaner_protocol::RemoteError;
use tokio::io::AsyncWrite;
use tokio::sync::Semaphore;
use tracing::debug;

use crate::RequestError;
use crate::launch::Launcher;
use crate::shell::Shell;

/// The shell's own exit code when a script fails, which no launcher uses for a lost connection.
const SCRIPT_FAILED: i32 = 77;
/// Fewer logins than sshd allows to be under way at once.
const LOGINS_AT_ONCE: usize = 4;

pub(super) struct ScriptRunner {
    launcher: Launcher,
    home: String,
    logins: Semaphore,
}

impl ScriptRunner {
    pub(super) fn new(launcher: Launcher, home: String) -> Self {
        Self { launcher, home, logins: Semaphore::new(LOGINS_AT_ONCE) }
    }

    /// The host's name, for the log.
    pub(super) fn host(&self) -> &str {
        self.launcher.host()
    }

    /// Runs a script to its end, and gives what it printed.
    pub(super) async fn execute(&self, script: &str) -> Result<Vec<u8>, RequestError> {
        let mut printed = Vec::new();
        self.finish(self.start(script).await?, &mut printed).await?;
        Ok(printed)
    }

    /// Logs in and starts a script. The caller may talk to it, and then calls `finish`.
    pub(super) async fn start(&self, script: &str) -> Result<Shell, RequestError> {
        let _turn = self.logins.acquire().await;
        let mut shell = Shell::open(&self.launcher).await.map_err(|error| self.lost(error))?;
        shell.say(&format!("( {script} ) || exit {SCRIPT_FAILED}; exit")).await.map_err(|error| self.lost(error))?;
        Ok(shell)
    }

    /// Copies the rest of what the shell prints to `sink`, and says how the script ended.
    pub(super) async fn finish(&self, shell: Shell, sink: &mut (impl AsyncWrite + Unpin)) -> Result<(), RequestError> {
        let (input, mut output, process) = shell.into_parts();
        drop(input);
        let copied = tokio::io::copy(&mut output, sink).await;
        drop(output);
        let (code, why) = process.finish().await;
        copied?;
        match code {
            Some(0) => Ok(()),
            Some(SCRIPT_FAILED) => Err(RemoteError::from_printed(why.reason).into()),
            _ => Err(self.lost(why)),
        }
    }

    /// Logs the cause of a lost connection, for which the error has no room.
    pub(super) fn lost(&self, cause: impl std::fmt::Display) -> RequestError {
        debug!(host = %self.host(), %cause, "a login through plain sh was lost");
        RequestError::Lost
    }

    /// The program's path with the host's home folder in place of `~`.
    pub(super) fn expand_home(&self, program: &str) -> String {
        program.strip_prefix("~/").map_or_else(|| program.into(), |rest| format!("{}/{rest}", self.home))
    }
}
