//! A worker made of `sh` alone, with a connection for each step, for hosts where no agent can run.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::launch::Launch;
use super::shell::{Shell, call};
use super::transfer::local_trouble;
use super::{Transfer, Trouble, Worker};
use crate::domain::{Bytes, Seconds};
use crate::protocol::{Excerpt, Exit, Kind, Order, Report, Source};

/// What such a host lacks, for telling the user.
pub(super) const LACKS: &str = "its load is not measured, timeouts include time spent yielding, a signal looks like an exit code \
                                above 128, processes that leave a task's group survive it, and each task costs several logins";

/// The shell's own exit code when a step fails, which no launcher uses for a lost connection.
const STEP_FAILED: i32 = 77;
/// Below what sshd allows to be logging in at once.
const LOGINS_AT_ONCE: usize = 4;

pub(super) struct Plain {
    launch: Arc<dyn Launch>,
    setup: String,
    home: String,
    logins: Semaphore,
}

impl Plain {
    pub(super) fn new(launch: Arc<dyn Launch>, setup: String, home: String) -> Self {
        Self { launch, setup, home, logins: Semaphore::new(LOGINS_AT_ONCE) }
    }

    async fn begin(&self, script: &str) -> Result<Shell, Trouble> {
        let _turn = self.logins.acquire().await;
        let mut shell = Shell::open(&self.launch).await.map_err(|_| Trouble::Lost)?;
        shell.say(&format!("( {script} ) || exit {STEP_FAILED}; exit")).await.map_err(|_| Trouble::Lost)?;
        Ok(shell)
    }

    /// Copies the rest of what the shell prints to `sink`, and says how the script ended.
    async fn end(shell: Shell, sink: &mut (impl AsyncWrite + Unpin)) -> Result<(), Trouble> {
        let Shell { input, mut output, process } = shell;
        drop(input);
        let copied = tokio::io::copy(&mut output, sink).await;
        drop(output);
        match (process.finish().await, copied) {
            (_, Err(error)) => Err(Trouble::Failed(error.to_string())),
            ((Some(0), _), _) => Ok(()),
            ((Some(STEP_FAILED), fault), _) => Err(Trouble::Failed(fault.reason)),
            _ => Err(Trouble::Lost),
        }
    }

    async fn execute(&self, script: &str) -> Result<Vec<u8>, Trouble> {
        let mut printed = Vec::new();
        Self::end(self.begin(script).await?, &mut printed).await?;
        Ok(printed)
    }

    fn at_home(&self, program: &str) -> String {
        program.strip_prefix("~/").map_or_else(|| program.into(), |rest| format!("{}/{rest}", self.home))
    }

    fn script(&self, order: &Order) -> String {
        let mut steps = Vec::from_iter(order.is_in_place().then(|| call("cd", [&order.cwd])));
        steps.extend(order.folders().iter().map(|folder| call("mkdir -p", [folder])));
        steps.extend(order.inputs.iter().filter_map(|input| match &input.source {
            Source::Folder => None,
            Source::Copy { from, executable } => Some(call(
                "copy_input",
                [from.as_str(), &order.locate(&input.path), if *executable { "755" } else { "644" }],
            )),
            Source::Link(original) => Some(call("link_input", [original, &order.locate(&input.path)])),
        }));
        steps.extend(order.default_env.iter().map(|(name, value)| format!("export {name}=\"${{{name}:-{value}}}\"")));

        let stdin = order.stdin.as_ref().map_or_else(|| "/dev/null".into(), |path| order.locate(path));
        let mut words =
            vec![self.setup.clone(), order.cwd.clone(), stdin, order.stdout_file(), order.stderr_file(), "env".into()];
        words.extend(order.env.iter().map(|(name, value)| format!("{name}={value}")));
        // `env` would take a program with `=` in its name for a variable.
        words.extend(["sh", "-c", "exec \"$@\"", "sh", &self.at_home(&order.argv[0])].map(String::from));
        words.extend(order.argv[1..].iter().cloned());
        steps.push(call("run_task", words));

        let most = (Excerpt::LONGEST + 1).to_string();
        let stdout = if order.stdout.is_none() { order.stdout_file() } else { "/dev/null".into() };
        steps.extend([stdout, order.stderr_file()].map(|file| call("excerpt", [&most, &file])));
        steps.extend(
            order
                .inputs
                .iter()
                .filter(|input| !order.is_in_place() && matches!(input.source, Source::Link(_)))
                .map(|link| call("rm -f", [order.locate(&link.path)])),
        );
        steps.push(call("survey", order.search_roots()));
        steps.join(" &&\n")
    }
}

#[async_trait]
impl Transfer for Plain {
    async fn put(&self, local: &Path, remote: &str) -> Result<(), Trouble> {
        let mut file = File::open(local).await.map_err(local_trouble(local))?;
        let mut shell = self.begin(&call("receive", [remote])).await?;
        let sent = async {
            shell.line().await?;
            tokio::io::copy(&mut file, &mut shell.input).await?;
            shell.input.flush().await
        };
        let sent = sent.await.map_err(local_trouble(local));
        Self::end(shell, &mut tokio::io::sink()).await.and(sent)
    }

    async fn get(&self, remote: &str, local: &Path) -> Result<(), Trouble> {
        let mut file = File::create(local).await.map_err(local_trouble(local))?;
        Self::end(self.begin(&call("cat", [remote])).await?, &mut file).await
    }
}

#[async_trait]
impl Worker for Plain {
    async fn missing(&self, mut programs: Vec<String>) -> Result<Vec<String>, Trouble> {
        let words = [self.setup.clone()].into_iter().chain(programs.iter().map(|program| self.at_home(program)));
        let printed = self.execute(&call("missing_programs", words)).await?;
        programs
            .retain(|program| printed.split(|&byte| byte == 0).any(|name| name == self.at_home(program).as_bytes()));
        Ok(programs)
    }

    async fn run(&self, order: &Order, stop: &CancellationToken) -> Result<Report, Trouble> {
        let mut shell = self.begin(&self.script(order)).await?;
        let followed = follow(&mut shell, order, stop).await;
        let mut listing = Vec::new();
        match (Self::end(shell, &mut listing).await, followed) {
            (Ok(()), Ok(report)) => Ok(Report { harvest: order.harvest(entries(&listing)), ..report }),
            (Err(Trouble::Failed(reason)), _) => Ok(Report::unstarted(Exit::Refused(reason))),
            _ => Err(Trouble::Lost),
        }
    }

    async fn rename(&self, from: &str, to: &str, replace: bool) -> Result<(), Trouble> {
        self.execute(&call("move", [from, to, &replace.to_string()])).await.map(drop)
    }

    async fn remove(&self, paths: Vec<String>) -> Result<(), Trouble> {
        self.execute(&call("remove", paths)).await.map(drop)
    }

    async fn prune(&self, folder: &str, paths: Vec<String>) -> Result<(), Trouble> {
        self.execute(&call("prune", [folder.into()].into_iter().chain(paths))).await.map(drop)
    }
}

async fn follow(shell: &mut Shell, order: &Order, stop: &CancellationToken) -> io::Result<Report> {
    shell.line().await?;
    let began = Instant::now();
    let stopped = tokio::select! {
        _ = tokio::io::AsyncBufReadExt::fill_buf(&mut shell.output) => None,
        () = stop.cancelled() => Some(Exit::Stopped),
        () = tokio::time::sleep(order.timeout.map_or(Duration::MAX, Seconds::duration)) => Some(Exit::TimedOut),
    };
    if stopped.is_some() {
        shell.say("").await?;
    }
    let code = shell.line().await?.parse().map_err(io::Error::other)?;
    let elapsed = began.elapsed().into();
    let (stdout, stderr) = (excerpt(shell).await?, excerpt(shell).await?);
    Ok(Report { elapsed, stdout, stderr, ..Report::unstarted(stopped.unwrap_or(Exit::Code(code))) })
}

async fn excerpt(shell: &mut Shell) -> io::Result<Excerpt> {
    let length: u64 = shell.line().await?.parse().map_err(io::Error::other)?;
    let mut bytes = vec![0; length.min(Excerpt::LONGEST + 1) as usize];
    shell.output.read_exact(&mut bytes).await?;
    Ok(Excerpt::of_tail(&bytes))
}

/// Sizes are left at zero: they only choose how a file travels, and here there is one way.
fn entries(listing: &[u8]) -> impl Iterator<Item = (PathBuf, Kind)> {
    listing.split(|&byte| byte == 0).filter_map(|entry| {
        let (&kind, path) = entry.split_first()?;
        let kind = if kind == b'd' { Kind::Folder } else { Kind::File { size: Bytes(0), executable: kind == b'x' } };
        Some((OsStr::from_bytes(path).into(), kind))
    })
}
