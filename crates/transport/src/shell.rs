//! A conversation with `sh` on a host, which has been given the functions in `host.sh`.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use gleaner_protocol::shell::{call, functions};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::launch::{Launcher, Login};
use super::{ConnectError, Retryability};

const MARK: &str = "gleaner: the login is over";
/// How long a shell may take to close: enough for an agent to end stubborn guests, and for its folder to be removed.
const CLOSING_TIME: Duration = Duration::from_secs(20);
const LONGEST_LINE: u64 = 1 << 16;
const STDERR_KEPT: usize = 4096;

/// Limits the logins under way to all hosts together, as each takes this machine's CPU for its key exchange.
static LOGINS: Semaphore = Semaphore::const_new(24);

pub(super) struct Shell {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    process: ShellProcess,
}

pub(super) struct ShellProcess {
    launcher: Launcher,
    child: Child,
    stderr: JoinHandle<String>,
}

impl Shell {
    pub(super) async fn open(launcher: &Launcher) -> Result<Self, ConnectError> {
        let mut pause = Duration::from_millis(200);
        loop {
            match Self::try_to_open(launcher).await {
                Err(error) if error.retryability == Retryability::Momentary && pause.as_secs() < 3 => {
                    debug!(host = %launcher.host(), %error, "the server turned a login away; trying again");
                    sleep(jittered(pause)).await;
                }
                result => return result,
            }
            pause *= 2;
        }
    }

    async fn try_to_open(launcher: &Launcher) -> Result<Self, ConnectError> {
        let Login { mut command, time_limit, _turns } = launcher.shell().await?;
        let _turn = LOGINS.acquire().await;
        // A process group of its own keeps Ctrl-C from cutting the shell's connection before tasks are stopped.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
        let program = command.as_std().get_program().display().to_string();
        let cannot_run = |error| ConnectError::cannot_run(&program, &error);
        let mut child = command.spawn().map_err(cannot_run)?;
        let (Some(input), Some(output), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(cannot_run(io::ErrorKind::BrokenPipe.into()));
        };
        let process = ShellProcess { launcher: launcher.clone(), child, stderr: tokio::spawn(tail(stderr)) };
        let mut shell = Self { input, output: BufReader::new(output), process };
        let login = async {
            shell.say(&(functions() + &call("mark", [MARK]))).await?;
            while shell.line().await? != MARK {}
            io::Result::Ok(())
        };
        match timeout(time_limit, login).await {
            Ok(Ok(())) => Ok(shell),
            Ok(Err(error)) => Err(shell.fail(&error).await),
            Err(_) => Err(ConnectError::new(
                format!("no shell answered within {time_limit:?}; does a login script wait for input?"),
                Retryability::Passing,
            )),
        }
    }

    pub(super) async fn say(&mut self, line: &str) -> io::Result<()> {
        self.input.write_all(format!("{line}\n").as_bytes()).await
    }

    pub(super) async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        if (&mut self.output).take(LONGEST_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into_owned())
    }

    /// The shell's standard input, for data that is not a line.
    pub(super) fn input(&mut self) -> &mut ChildStdin {
        &mut self.input
    }

    /// The shell's standard output, for data that is not a line.
    pub(super) fn output(&mut self) -> &mut BufReader<ChildStdout> {
        &mut self.output
    }

    pub(super) fn into_parts(self) -> (ChildStdin, BufReader<ChildStdout>, ShellProcess) {
        (self.input, self.output, self.process)
    }

    /// Ends a conversation that broke down with `error`. That is mostly a closed pipe, so the cause is taken from stderr.
    pub(super) async fn fail(self, error: &io::Error) -> ConnectError {
        debug!(host = %self.process.launcher.host(), %error, "the conversation with sh broke down");
        drop((self.input, self.output));
        self.process.finish().await.1
    }
}

impl ShellProcess {
    /// Waits for the shell, whose input has been closed. Gives its exit code, and what its stderr suggests.
    pub(super) async fn finish(mut self) -> (Option<i32>, ConnectError) {
        let status = timeout(CLOSING_TIME, self.child.wait()).await;
        // Something that a login started may keep the pipe open.
        let stderr = timeout(Duration::from_millis(300), &mut self.stderr).await;
        self.stderr.abort();
        let stderr = stderr.ok().and_then(Result::ok).unwrap_or_default();
        (status.ok().and_then(|status| status.ok()?.code()), self.launcher.explain(&stderr))
    }
}

async fn tail(mut stderr: ChildStderr) -> String {
    let mut kept = Vec::new();
    while stderr.read_buf(&mut kept).await.is_ok_and(|length| length > 0) {
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
    }
    String::from_utf8_lossy(&kept).into_owned()
}

/// A random time from half to one and a half times `pause`, so that hosts which failed together do not retry together.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + (entropy() % 1000) as f64 / 1000.0)
}

/// A random number, which is different on every call and in every process.
pub fn entropy() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
