//! Speaking to each batch system through its own commands.

mod condor;
mod pbs;
mod sge;
mod slurm;

use std::path::Path;

use gleaner_model::{BatchQueue, BatchSystem, PilotSize};
use gleaner_protocol::shell::call;

use crate::setting::execute;

/// Files in a job's folder. Commands run there, so that no path has to get past a batch system's own quoting.
pub(super) const SCRIPT: &str = "job.sh";
pub(super) const LOG: &str = "log";
const LONGEST_MESSAGE: usize = 600;

/// Each method but `read` gives shell text.
trait Dialect {
    /// It prints the job's number at the start of a line.
    fn submit(&self, request: &Request) -> String;
    /// It submits nothing, and fails if the job would be refused, as far as the system can tell.
    fn try_out(&self, request: &Request) -> String;
    /// It prints a line for each of this user's jobs of that name, and perhaps others.
    fn list(&self, name: &str) -> String;
    /// `None` unless the line is of an unfinished job of that name.
    fn read(&self, line: &str, name: &str) -> Option<Listed>;
    fn cancel(&self, ids: &[String]) -> String;
}

struct Request<'a> {
    queue: &'a BatchQueue,
    name: &'a str,
    size: PilotSize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listed {
    pub(super) id: String,
    pub(super) standing: Standing,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    /// With the system's reason, if it gives one.
    Waiting(Option<String>),
    /// It will not start unless somebody acts.
    Stuck(String),
    Started,
}

/// One host's dealings with its batch system.
#[derive(Clone)]
pub(super) struct Office {
    queue: BatchQueue,
    /// All its jobs have this name, by which a later agent finds them too. Some listings show only ten letters.
    name: String,
}

impl Office {
    pub(super) fn new(queue: BatchQueue, session: &Path) -> Self {
        Self { queue, name: format!("gln{}", &blake3::hash(session.as_os_str().as_encoded_bytes()).to_hex()[..7]) }
    }

    /// Gives the job's id.
    pub(super) fn submit(&self, size: PilotSize, folder: &Path) -> Result<String, String> {
        let printed = self.run(&self.dialect().submit(&self.request(size)), folder)?;
        printed.lines().rev().find_map(number).ok_or_else(|| format!("it gave no job id: {}", in_one_line(&printed)))
    }

    pub(super) fn try_out(&self, size: PilotSize, folder: &Path) -> Result<(), String> {
        let tried = self.run(&self.dialect().try_out(&self.request(size)), folder).and_then(|_| self.list());
        tried.map(drop).map_err(|said| format!("{} refuses the job: {said}", self.queue.system))
    }

    pub(super) fn list(&self) -> Result<Vec<Listed>, String> {
        let printed = self.run(&self.dialect().list(&self.name), Path::new("/"))?;
        Ok(printed.lines().filter_map(|line| self.dialect().read(line, &self.name)).collect())
    }

    pub(super) fn cancel(&self, ids: &[String]) {
        self.run(&self.dialect().cancel(ids), Path::new("/")).ok();
    }

    fn dialect(&self) -> &'static dyn Dialect {
        match self.queue.system {
            BatchSystem::Slurm => &slurm::Slurm,
            BatchSystem::Condor => &condor::Condor,
            BatchSystem::Sge => &sge::GridEngine,
            BatchSystem::Pbs => &pbs::Pbs,
        }
    }

    fn request(&self, size: PilotSize) -> Request<'_> {
        Request { queue: &self.queue, name: &self.name, size }
    }

    /// Gives what the text prints on both streams, as some systems refuse on the one and some on the other.
    fn run(&self, text: &str, folder: &Path) -> Result<String, String> {
        let text = format!("{} && {{ {text}\n}}", call("cd", [folder.to_string_lossy()]));
        let command = call("after_setup", [self.queue.setup.as_deref().unwrap_or_default(), "sh", "-c", &text]);
        let printed =
            String::from_utf8_lossy(&execute(&format!("({command}) 2>&1; printf '\\n%s' $?"), None)?).into_owned();
        match printed.rsplit_once('\n').unwrap_or_default() {
            (said, "0") => Ok(said.into()),
            (said, "127") => Err(format!("{} (the queue's `setup` can put it on the PATH)", in_one_line(said))),
            (said, code) if said.trim().is_empty() => Err(format!("exit code {code}")),
            (said, _) => Err(in_one_line(said)),
        }
    }
}

impl Request<'_> {
    /// The user's options come first, so that they cannot replace those that gleaner relies on.
    fn words(&self, own: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
        self.queue.options.iter().cloned().chain(own.into_iter().flatten()).collect()
    }

    /// For so many CPUs, unless nothing is known of memory.
    fn megabytes(&self, cpus: u32) -> Option<u64> {
        Some(self.size.memory_a_cpu.0.saturating_mul(cpus.into()).div_ceil(1 << 20)).filter(|&size| size > 0)
    }

    /// As `hours:minutes:seconds`.
    fn walltime(&self) -> String {
        let seconds = self.size.time.0.ceil() as u64;
        format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    }
}

/// The number that `123`, `123.server`, `123;cluster` or `123.0 - 123.0` begins with.
fn number(text: &str) -> Option<String> {
    let digits = text.trim().split(['.', ';']).next()?;
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.into())
}

fn in_one_line(said: &str) -> String {
    let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
    lines.join("; ").chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests;
