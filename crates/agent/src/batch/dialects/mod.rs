//! Speaks to each batch system through its own commands. A new system needs a [`Dialect`] in a file of its own, and an arm
//! in `dialect`.

mod condor;
mod limits;
mod pbs;
mod pbs_queue;
mod sge;
mod slurm;
mod slurm_limits;

use std::path::Path;
use std::{fmt, fs};

use gleaner_model::{BatchQueue, BatchSystem, Bytes, PilotSize};
use gleaner_protocol::VISIBLE_GPUS;
use gleaner_protocol::shell::call;
use serde::{Deserialize, Serialize};

use crate::platform::shell::execute;

/// Files in a job's folder. Commands run there, so that no path has to get past a batch system's own quoting.
pub(super) const SCRIPT: &str = "job.sh";
pub(super) const LOG: &str = "log";
/// The name of this program's copy, beside the jobs' folders.
pub(super) const PROGRAM: &str = "gleaner";
/// The file that tells a pilot which system runs it.
pub(super) const SYSTEM: &str = "system";
const LONGEST_MESSAGE: usize = 600;

/// How one batch system is spoken to. The text that methods give is for a shell.
trait Dialect {
    /// Text that submits the job, and prints its number at the start of a line.
    fn submit(&self, request: &JobRequest) -> String;
    /// Text that submits nothing, and fails if the job would be refused, as far as the system can tell.
    fn dry_run(&self, request: &JobRequest) -> String;
    /// Whether the system has to transfer jobs' files, as its nodes share no disk with the login host. `run` gives what
    /// shell text prints.
    fn needs_transfer(&self, _run: &dyn Fn(&str) -> String) -> bool {
        false
    }
    /// Text that prints what there is to know of the nodes, in the folder of a dry run that has just been made.
    fn survey(&self, _: &JobRequest) -> String {
        "true".into()
    }
    /// What follows from that, and from what the dry run said if it failed.
    fn read_survey(&self, _: &JobRequest, _printed: &str, _refusal: Option<&str>) -> SiteSurvey {
        SiteSurvey::default()
    }
    /// Text that prints a line for each of this user's jobs of that name, and perhaps others.
    fn list(&self, queue: &BatchQueue, name: &str) -> String;
    /// The job in one line of the listing, if that is a job of that name.
    fn read(&self, line: &str, name: &str) -> Option<ListedJob>;
    fn cancel(&self, queue: &BatchQueue, name: &str, ids: &[String]) -> String;
    /// Text that prints, in the folder of a job that has gone, what the system has recorded of its end.
    fn account(&self, queue: &BatchQueue, id: &str) -> String;
    /// The phrases in such an account that show why a job was killed, the surest first.
    fn kill_signs(&self) -> &'static [(&'static str, KillCause)];
    /// What a job has been given, judging by its variables.
    fn grant(&self, variable: Variables) -> JobGrant;
}

/// Gives a variable's value, by its name.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn dialect(system: BatchSystem) -> &'static dyn Dialect {
    match system {
        BatchSystem::Slurm => &slurm::Slurm,
        BatchSystem::Condor => &condor::Condor,
        BatchSystem::Sge => &sge::GridEngine,
        BatchSystem::Pbs => &pbs::Pbs,
    }
}

/// What is known of a queue before any job is submitted.
#[derive(Debug, Default, PartialEq)]
pub(super) struct SiteSurvey {
    /// The dry run failed for a cause that a real job would wait out.
    excuses_refusal: bool,
    /// The smallest node, if every job is given a whole one.
    pub(super) whole_node: Option<NodeSize>,
    /// Why jobs will wait, where the system's listings will not say.
    pub(super) obstacle: Option<String>,
    /// What the user should know of the queue, or should change.
    pub(super) advice: Vec<String>,
    /// The nodes share no disk with the login host.
    pub(super) transfers_files: bool,
}

impl SiteSurvey {
    /// Adds advice if the user allows the host fewer CPUs than any one job is charged for.
    pub(super) fn compare_with_limit(&mut self, allowed: u32) {
        if let Some(NodeSize { cpus, .. }) = self.whole_node.filter(|node| allowed < node.cpus) {
            self.advice.push(format!(
                "each job is given a whole node of {cpus} CPUs, and this host may use only {allowed}; \
                 take `cpus` off the host, or give it and the queue at least {cpus}"
            ));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NodeSize {
    pub(super) cpus: u32,
    pub(super) memory: Bytes,
}

/// What a running job has, as far as its system says. That can be more than was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct JobGrant {
    pub(super) cpus: Option<u32>,
    pub(super) memory: Option<Bytes>,
}

impl JobGrant {
    pub(super) fn read(system: BatchSystem, variable: Variables) -> Self {
        dialect(system).grant(variable)
    }
}

/// A job's GPUs as `CUDA_VISIBLE_DEVICES` lists them. Grid Engine and Torque leave that variable to the job, and name them
/// as in `gpu0 gpu1`, or in a file with lines such as `node7-gpu0`.
pub(super) fn job_gpus(variable: Variables) -> Option<String> {
    variable(VISIBLE_GPUS).or_else(|| {
        let from_file = || fs::read_to_string(variable("PBS_GPUFILE")?).ok();
        let names = variable("SGE_HGR_gpu").or_else(|| variable("SGE_HGR_gpu_card")).or_else(from_file)?;
        let ids = names.split_whitespace().map(|name| match name.starts_with("GPU-") || name.starts_with("MIG-") {
            true => name,
            false => name.rsplit(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default(),
        });
        Some(Vec::from_iter(ids).join(","))
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum KillCause {
    Memory,
    Time,
    Preemption,
    #[default]
    Unknown,
}

/// Why a job lost its tasks. It is shown as what the job did, as in "ran out of memory".
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Kill {
    pub(super) cause: KillCause,
    /// The system's own words, if it has any.
    pub(super) said: Option<String>,
}

impl Kill {
    fn read(dialect: &dyn Dialect, account: &str) -> Self {
        let shown_by = |&(sign, cause): &(&str, KillCause)| {
            let line = account.lines().find(|line| line.contains(sign))?;
            Some(Self { cause, said: Some(in_one_line(line)) })
        };
        dialect.kill_signs().iter().find_map(shown_by).unwrap_or_default()
    }
}

impl fmt::Display for Kill {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.cause {
            KillCause::Memory => "ran out of memory",
            KillCause::Time => "was killed for its wall time, sooner than it had asked",
            KillCause::Preemption => "was pre-empted",
            KillCause::Unknown => "was cancelled or killed, with no cause on record",
        })?;
        self.said.as_ref().map_or(Ok(()), |said| write!(out, " ({said})"))
    }
}

/// A job to be submitted.
struct JobRequest<'a> {
    queue: &'a BatchQueue,
    name: &'a str,
    size: PilotSize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ListedJob {
    pub(super) id: String,
    pub(super) state: JobState,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum JobState {
    /// The job waits in the queue, with the system's reason if it gives one.
    Waiting(Option<String>),
    /// The job will not start unless somebody acts.
    Stuck(String),
    /// The same, for a reason that sometimes clears by itself.
    Blocked(String),
    Started,
    /// The job has left the queue, and the system still remembers it.
    Ended,
}

/// Runs the batch system's commands for one host. An error is what the system said, to be shown to the user.
#[derive(Clone)]
pub(super) struct BatchClient {
    queue: BatchQueue,
    /// The name of all this host's jobs, by which a later agent finds them too. Some listings show only ten letters.
    name: String,
}

impl BatchClient {
    pub(super) fn new(queue: BatchQueue, session: &Path) -> Self {
        Self { queue, name: format!("gln{}", &blake3::hash(session.as_os_str().as_encoded_bytes()).to_hex()[..7]) }
    }

    /// A client for which it is settled whether jobs' files are transferred, if `transfer` says so.
    pub(super) fn with_transfer(&self, transfer: Option<bool>) -> Self {
        let mut client = self.clone();
        client.queue.transfer = transfer.or(self.queue.transfer);
        client
    }

    pub(super) fn transfers_files(&self) -> bool {
        self.queue.transfer == Some(true)
    }

    /// Submits the script in `folder`, and gives the job's id.
    pub(super) fn submit(&self, size: PilotSize, folder: &Path) -> Result<String, String> {
        let printed = self.run(&self.dialect().submit(&self.request(size)), folder)?;
        printed.lines().rev().find_map(number).ok_or_else(|| format!("it gave no job id: {}", in_one_line(&printed)))
    }

    pub(super) fn dry_run(&self, size: PilotSize, folder: &Path) -> Result<SiteSurvey, String> {
        // A site may hide its nodes from users, and jobs run all the same.
        let printed_by = |text: &str| self.run(text, folder).unwrap_or_default();
        let transfers_files = self.queue.transfer.unwrap_or_else(|| self.dialect().needs_transfer(&printed_by));
        let settled = self.with_transfer(Some(transfers_files));
        let request = settled.request(size);
        let refusal = self.run(&self.dialect().dry_run(&request), folder).err();
        let printed = printed_by(&self.dialect().survey(&request));
        let survey = self.dialect().read_survey(&request, &printed, refusal.as_deref());
        match refusal.filter(|_| !survey.excuses_refusal).or_else(|| self.list().err()) {
            Some(said) => {
                // A system may use the same words for many causes.
                let advice = String::from_iter(survey.advice.iter().map(|advice| format!("; {advice}")));
                Err(format!("{} refuses the job: {said}{advice}", self.queue.system))
            }
            None => Ok(SiteSurvey { transfers_files, ..survey }),
        }
    }

    pub(super) fn list(&self) -> Result<Vec<ListedJob>, String> {
        let printed = self.run(&self.dialect().list(&self.queue, &self.name), Path::new("/"))?;
        Ok(printed.lines().filter_map(|line| self.dialect().read(line, &self.name)).collect())
    }

    pub(super) fn cancel(&self, ids: &[String]) {
        // This fails for a job that has just left. Whether it worked shows in the next listing.
        self.run(&self.dialect().cancel(&self.queue, &self.name, ids), Path::new("/")).ok();
    }

    /// Why the job that had this folder was killed.
    pub(super) fn inquire(&self, id: &str, folder: &Path) -> Kill {
        // A site may keep no accounts, and the cause is then unknown.
        let account =
            self.run(&format!("{}\ntrue", self.dialect().account(&self.queue, id)), folder).unwrap_or_default();
        Kill::read(self.dialect(), &account)
    }

    pub(super) fn system(&self) -> BatchSystem {
        self.queue.system
    }

    fn dialect(&self) -> &'static dyn Dialect {
        dialect(self.queue.system)
    }

    fn request(&self, size: PilotSize) -> JobRequest<'_> {
        JobRequest { queue: &self.queue, name: &self.name, size }
    }

    /// Gives what the text prints on both streams, as some systems refuse on the one and some on the other.
    fn run(&self, text: &str, folder: &Path) -> Result<String, String> {
        let text = format!("{} && {{ {text}\n}}", call("cd", [folder.to_string_lossy()]));
        let command = call("after_setup", [self.queue.setup.as_deref().unwrap_or_default(), "sh", "-c", &text]);
        let printed = execute(&format!("({command}) 2>&1; printf '\\n%s' $?"), None).map_err(|error| error.message)?;
        let printed = String::from_utf8_lossy(&printed);
        match printed.rsplit_once('\n').unwrap_or_default() {
            (said, "0") => Ok(said.into()),
            (said, "127") => Err(format!("{} (the queue's `setup` can put it on the PATH)", in_one_line(said))),
            (said, code) if said.trim().is_empty() => Err(format!("exit code {code}")),
            (said, _) => Err(in_one_line(said)),
        }
    }
}

impl JobRequest<'_> {
    /// The user's options and then gleaner's own, so that the user's cannot replace those that gleaner relies on.
    fn words(&self, own: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
        self.queue.options.iter().cloned().chain(own.into_iter().flatten()).collect()
    }

    /// As `words`, where each of gleaner's own options is several words. They hold plain names only, so they can be split.
    fn split_words(&self, own: &[Option<String>]) -> Vec<String> {
        self.words(own.iter().flatten().flat_map(|words| words.split(' ')).map(|word| Some(word.into())))
    }

    /// The memory to ask for so many CPUs, unless nothing is known of memory.
    fn megabytes(&self, cpus: u32) -> Option<u64> {
        Some(self.size.memory_a_cpu.0.saturating_mul(cpus.into()).div_ceil(1 << 20)).filter(|&size| size > 0)
    }

    /// The GPUs to ask for, if any.
    fn gpus(&self) -> Option<u32> {
        Some(self.size.gpus.devices()).filter(|&count| count > 0)
    }

    /// The job's wall time as `hours:minutes:seconds`.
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

/// The size that so many megabytes are, unless the text is no number or is zero.
fn from_megabytes(text: &str) -> Option<Bytes> {
    text.trim().parse::<u64>().ok().filter(|&count| count > 0).map(|count| Bytes(count.saturating_mul(1 << 20)))
}

fn in_one_line(said: &str) -> String {
    let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
    lines.join("; ").chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests;
