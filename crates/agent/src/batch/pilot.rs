//! The inside of a pilot job. It runs what it is sent at full priority, as the batch system has given it the CPUs.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;
use std::{env, thread};

use gleaner_collectors::{Machine, Snapshot, Usage};
use gleaner_model::{AttemptId, ProvenanceEntry, Seconds, Subject, SweepId, usable_walltime};
use gleaner_protocol::{AttemptReport, Exit, Order, ProducedFiles, RemoteError, SweepSetup, VISIBLE_GPUS};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use super::dialects::{JobGrant, SYSTEM, job_gpus};
use super::mailbox::{FromPilot, HEARTBEAT_INTERVAL, JobFolder, LONGEST_POLL_INTERVAL, Mailbox, ToPilot};
use super::transfer::{Chirp, NodeEnd};
use crate::diagnostics::{self, warn_of, warn_on_error};
use crate::platform::clock::uptime;
use crate::platform::memory::OomKills;
use crate::platform::{KILL_GRACE, SHUTDOWN_LAG, processes};
use crate::run::{Guests, TaskEnvironment, give_up_attempt, is_stopped, run_attempt};

/// A pilot leaves after this long without a message. With tasks to lose, it sits out a file server's restart.
const PATIENCE_WHILE_IDLE: Seconds = Seconds(20.0);
pub(super) const PATIENCE_WHILE_BUSY: Seconds = Seconds(300.0);
/// After this long without contact, a pilot that is alive has given up its tasks.
pub(super) const LONGEST_SILENCE: Seconds = Seconds(PATIENCE_WHILE_BUSY.0 + 30.0);
/// Batch systems kill a job about half a minute after telling it to end.
pub(super) const TIME_FOR_LAST_CHECKPOINTS: Seconds = Seconds(20.0);
/// A pilot that is leaving waits this much longer for results and checkpoints to reach the login host.
const TIME_FOR_LAST_TRANSFERS: Seconds = Seconds(300.0);
/// Variables that begin like this describe the job, so they replace the submitter's.
const JOB_VARIABLES: [&str; 11] =
    ["SLURM", "PBS_", "SGE_", "_CONDOR_", "JOB_ID", "NSLOTS", "NCPUS", "TMP", "TEMP", "HOSTNAME", "ROCR_VISIBLE"];
/// HTCondor sets these to the whole job's CPUs, and PBS does so with the first. Each task gets its own CPUs instead.
const JOB_THREAD_LIMITS: [&str; 12] = [
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "JULIA_NUM_THREADS",
    "TF_NUM_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "GOMAXPROCS",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
    "CUBACORES",
];

/// Why a pilot evicts its tasks. But for `OutOfMemory`, which takes one task, it then leaves.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeaveReason {
    EndedBySystem,
    Dismissed,
    OutOfWalltime,
    LostContact,
    OutOfMemory,
}

impl LeaveReason {
    fn text(self) -> &'static str {
        match self {
            Self::EndedBySystem => "the batch system ended its pilot job",
            Self::Dismissed => "its pilot job had to leave",
            Self::OutOfWalltime => "its pilot job ran out of wall time",
            Self::LostContact => "its pilot job lost touch with the login host",
            Self::OutOfMemory => "its pilot job ran out of memory",
        }
    }

    /// The exit of an attempt that was evicted for this reason.
    pub(super) fn exit(self) -> Exit {
        Exit::Evicted(self.text().into())
    }
}

/// A sweep, and its tasks' environment once the first of them has needed that.
struct AdmittedSweep {
    setup: Arc<SweepSetup>,
    environment: OnceLock<Result<TaskEnvironment, RemoteError>>,
}

/// What an attempt's thread ends with: the attempt's report, or the failure of its sweep's `setup`.
type Completion = Result<(AttemptId, Box<AttemptReport>), RemoteError>;

struct Pilot {
    mailbox: Mailbox<FromPilot, ToPilot>,
    /// `None` on a node that shares the login host's disk.
    transfers: Option<Arc<NodeEnd>>,
    /// The paths that attempts which are about to start must find on this node.
    expected: BTreeMap<AttemptId, Vec<String>>,
    guests: Arc<Guests>,
    sweeps: BTreeMap<SweepId, Arc<AdmittedSweep>>,
    completions: mpsc::Receiver<Completion>,
    completion_sender: mpsc::Sender<Completion>,
    /// The attempts whose completions are still to come.
    running: usize,
    is_signalled: Arc<AtomicBool>,
    is_dismissed: bool,
    /// The job's orders have been removed, as by the successor of an agent that was killed.
    is_orphaned: bool,
    /// What keeps the pilot from running tasks.
    fault: Option<String>,
    /// When the login host was last heard. The thread that `evict_when_unheard` starts reads it too.
    last_heard: Arc<Mutex<Seconds>>,
    last_heartbeat: Seconds,
}

/// Runs a pilot job: serves the login host's agent through the job's folder, and leaves before `walltime` is up. That is
/// the working folder, unless the job's files are transferred.
pub fn run_pilot_job(walltime: Seconds, transfers_files: bool) -> io::Result<()> {
    let folder = env::current_dir()?;
    let closing_time = uptime() + usable_walltime(walltime);
    let chirp = transfers_files.then(Chirp::of_this_job).transpose()?.map(Arc::new);
    let job_folder: Arc<dyn JobFolder> = match &chirp {
        Some(chirp) => chirp.clone(),
        None => Arc::new(folder.clone()),
    };
    match job_folder.create("started") {
        Ok(()) => {}
        // HTCondor starts a pre-empted job again, and its orders have gone to others by then.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
        Err(error) if transfers_files => {
            return Err(io::Error::other(format!(
                "the job cannot reach its folder on the login host: {error}; without a shared disk, gleaner needs a pool \
                 that has ENABLE_CHIRP and ENABLE_CHIRP_IO, and whose LIMIT_DIRECTORY_ACCESS allows that folder"
            )));
        }
        Err(error) => return Err(error),
    }
    let is_signalled = Arc::new(AtomicBool::new(false));
    // Grid Engine announces a kill with USR2, and a suspension with USR1.
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGUSR2] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    signal_hook::flag::register(SIGUSR1, Arc::default())?;
    // Where that is refused, the batch system ends what tasks leave behind.
    processes::adopt_orphans();

    let transfers = chirp.map(|chirp| NodeEnd::new(chirp, &folder).into());
    let mut pilot = Pilot::new(Mailbox::of_pilot(job_folder), transfers, is_signalled);
    let system = serde_json::from_slice(&fs::read(folder.join(SYSTEM))?)?;
    let grant = JobGrant::read(system, &|name| env::var(name).ok());
    pilot.mailbox.send([FromPilot::Hello { speed: Machine::measure().speed, grant }])?;
    pilot.evict_when_unheard()?;
    let reason = pilot.serve(closing_time);
    let grace = match reason {
        LeaveReason::OutOfWalltime => (walltime - usable_walltime(walltime)) * 0.8,
        // No agent is left to take a checkpoint, and the tasks are about to start elsewhere.
        _ if pilot.is_orphaned => Seconds::ZERO,
        _ => TIME_FOR_LAST_CHECKPOINTS,
    };
    pilot.leave(reason, grace)
}

impl Pilot {
    fn new(
        mailbox: Mailbox<FromPilot, ToPilot>,
        transfers: Option<Arc<NodeEnd>>,
        is_signalled: Arc<AtomicBool>,
    ) -> Self {
        let (completion_sender, completions) = mpsc::channel();
        Self {
            mailbox,
            transfers,
            expected: BTreeMap::new(),
            guests: Arc::default(),
            sweeps: BTreeMap::new(),
            completions,
            completion_sender,
            running: 0,
            is_signalled,
            is_dismissed: false,
            is_orphaned: false,
            fault: None,
            last_heard: Arc::new(Mutex::new(uptime())),
            last_heartbeat: uptime(),
        }
    }

    /// Starts a thread that ends the tasks before the login host gives them to others. The pilot's own thread may not get
    /// to that, as it can hang on the very mailbox that has fallen silent.
    fn evict_when_unheard(&self) -> io::Result<()> {
        let (guests, last_heard) = (self.guests.clone(), self.last_heard.clone());
        let watch = move || {
            loop {
                thread::sleep(LONGEST_POLL_INTERVAL);
                if silence(&last_heard) > PATIENCE_WHILE_BUSY {
                    guests.evict_all(|_| true, LeaveReason::LostContact.text(), TIME_FOR_LAST_CHECKPOINTS.duration());
                }
            }
        };
        thread::Builder::new().spawn(watch).map(drop)
    }

    /// Runs what the login host sends, until there is a reason to leave.
    fn serve(&mut self, closing_time: Seconds) -> LeaveReason {
        loop {
            self.read_mail();
            if let Some(reason) = self.reason_to_leave(closing_time) {
                return reason;
            }
            self.write_mail(self.mailbox.time_until_poll());
        }
    }

    fn reason_to_leave(&self, closing_time: Seconds) -> Option<LeaveReason> {
        let patience = if self.running > 0 { PATIENCE_WHILE_BUSY } else { PATIENCE_WHILE_IDLE };
        if self.is_signalled.load(Ordering::SeqCst) {
            Some(LeaveReason::EndedBySystem)
        } else if self.is_dismissed || self.fault.is_some() {
            Some(LeaveReason::Dismissed)
        } else if uptime() >= closing_time {
            Some(LeaveReason::OutOfWalltime)
        } else if silence(&self.last_heard) > patience {
            Some(LeaveReason::LostContact)
        } else {
            None
        }
    }

    fn read_mail(&mut self) {
        let messages = self.mailbox.receive().unwrap_or_else(|error| {
            self.is_orphaned |= matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle);
            warn_of("a pilot job cannot read its orders", &error);
            Vec::new()
        });
        // A job that was suspended may find orders that have since gone to others.
        self.is_dismissed |= self.is_orphaned || messages.iter().any(|message| matches!(message, ToPilot::Leave));
        for message in messages {
            *self.last_heard.lock().unwrap_or_else(PoisonError::into_inner) = uptime();
            match message {
                ToPilot::Admit(setup) => {
                    self.sweeps.insert(setup.sweep, Arc::new(AdmittedSweep { setup, environment: OnceLock::new() }));
                }
                ToPilot::Expect(id, paths) => drop(self.expected.insert(id, paths)),
                ToPilot::Start(order) if !self.is_dismissed => self.start(order),
                ToPilot::Stop(id) => self.guests.stop(id, Exit::Stopped),
                ToPilot::Evict(id) => self.guests.evict_as_told(id),
                ToPilot::Limit(id, timeouts) => self.guests.set_timeouts(id, timeouts),
                ToPilot::Start(_) | ToPilot::Heartbeat | ToPilot::Leave => {}
            }
        }
    }

    fn start(&mut self, order: Arc<Order>) {
        let Some(sweep) = self.sweeps.get(&order.sweep).cloned() else { return };
        let guests = self.guests.clone();
        let completions = self.completion_sender.clone();
        let is_signalled = self.is_signalled.clone();
        let transfers = self.transfers.clone();
        let expected = self.expected.remove(&order.attempt).unwrap_or_default();
        let (order, refusal) = match transfers.as_ref().map(|transfers| transfers.relocate(&order, &expected)) {
            Some(Ok(relocated)) => (relocated.into(), None),
            refused => (order, refused.and_then(Result::err)),
        };
        guests.add(&order, 0);
        let work = move || {
            let completion = match (refusal, sweep.environment.get_or_init(|| environment_in_this_job(&sweep.setup))) {
                (Some(reason), _) => Ok(give_up_attempt(&order, &guests, Exit::Refused(reason))),
                (None, Ok(environment)) => {
                    let run = || run_in_job(&order, environment, &guests, &is_signalled);
                    Ok(transfers.map_or_else(run, |transfers| run_with_transfers(&order, &transfers, &guests, run)))
                }
                (None, Err(error)) => Err(error.clone()),
            };
            let completion = completion.map(|report| (order.attempt, report.into()));
            // This fails only once the pilot has left, and the login host then counts the attempt as evicted.
            completions.send(completion).ok();
        };
        match thread::Builder::new().spawn(work) {
            Ok(_) => self.running += 1,
            Err(error) => self.fault = Some(format!("cannot start a thread: {error}")),
        }
        self.mailbox.note_activity();
    }

    /// Waits up to that long for an attempt to end, and then writes what there is to say.
    fn write_mail(&mut self, wait: Duration) {
        let mut messages = Vec::new();
        for completion in self.completions.recv_timeout(wait).into_iter().chain(self.completions.try_iter()) {
            self.running -= 1;
            self.mailbox.note_activity();
            match completion {
                Ok((id, report)) => messages.push(FromPilot::Ended(id, report)),
                Err(error) => self.fault = Some(error.message),
            }
        }
        self.guests.stop_overdue();
        if uptime() - self.last_heartbeat >= HEARTBEAT_INTERVAL {
            if let Ok(snapshot) = Snapshot::take() {
                self.guests.sample(&snapshot, &Usage::default(), 0);
                self.guests.reap_orphans(&snapshot);
            }
            self.last_heartbeat = uptime();
            messages.push(FromPilot::Progress(self.guests.progress()));
            messages.extend(diagnostics::take_unsent().into_iter().map(FromPilot::Warning));
        }
        warn_on_error(self.mailbox.send(messages), "a pilot job cannot write its reports");
    }

    /// Evicts all tasks, which have `grace` for their checkpoints.
    fn leave(mut self, reason: LeaveReason, grace: Seconds) -> io::Result<()> {
        self.guests.evict_all(|_| true, reason.text(), grace.duration());
        let mut limit = uptime() + grace + (2 * KILL_GRACE).into();
        if self.transfers.is_some() && reason != LeaveReason::LostContact {
            limit += TIME_FOR_LAST_TRANSFERS;
        }
        while self.running > 0 && uptime() < limit {
            self.write_mail(KILL_GRACE / 10);
        }
        self.guests.end_all();
        // Without this, the next agent waits until the tasks must have ended. It fails where nobody waits for it.
        self.mailbox.mark_left().ok();
        if self.is_orphaned && self.transfers.is_some() {
            // HTCondor could not return this job's log to a folder that is gone, and would keep the slot while it tried.
            // It returns nothing of a job that is cancelled, as the new agent is about to do.
            let limit = uptime() + PATIENCE_WHILE_IDLE;
            while !self.is_signalled.load(Ordering::SeqCst) && uptime() < limit {
                thread::sleep(LONGEST_POLL_INTERVAL);
            }
        }
        self.mailbox.send([FromPilot::Leaving(self.fault)])
    }
}

fn silence(last_heard: &Mutex<Seconds>) -> Seconds {
    uptime() - *last_heard.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the sweep's `setup` with the submitter's variables and this job's.
fn environment_in_this_job(setup: &SweepSetup) -> Result<TaskEnvironment, RemoteError> {
    let mut variables = setup.environment.clone().unwrap_or_default();
    for (name, value) in text_variables().filter(|(name, _)| !JOB_THREAD_LIMITS.contains(&name.as_str())) {
        if !variables.contains_key(&name) || JOB_VARIABLES.iter().any(|start| name.starts_with(start)) {
            variables.insert(name, value);
        }
    }
    variables.remove(VISIBLE_GPUS);
    variables.extend(job_gpus(&|name| env::var(name).ok()).map(|gpus| (VISIBLE_GPUS.into(), gpus)));
    TaskEnvironment::after_setup(&SweepSetup { environment: Some(variables), ..setup.clone() })
}

/// The variables of this process that are text.
pub(super) fn text_variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

/// Gives the task its part of the job's GPUs, which `listed` names. The login host grants them by their places in that list.
fn name_gpus(order: &mut Order, listed: &str) -> Result<(), String> {
    let granted = order.env.iter_mut().rfind(|(name, _)| name == VISIBLE_GPUS).filter(|_| order.gpus.is_some());
    let Some((_, granted)) = granted else {
        // GPUs that only the queue's `options` ask for are all its tasks'. Any value in the order comes later, and wins.
        order.env.insert(0, (VISIBLE_GPUS.into(), listed.into()));
        return Ok(());
    };
    let names = Vec::from_iter(listed.split(',').filter(|name| !name.is_empty()));
    let own: Option<Vec<&str>> =
        granted.split(',').map(|place| names.get(place.parse::<usize>().ok()?).copied()).collect();
    *granted = own.map(|own| own.join(",")).ok_or_else(|| {
        format!("the batch system names fewer GPUs (`{listed}`) than its pilot job asked for; have the host's `setup` set {VISIBLE_GPUS} to the job's")
    })?;
    Ok(())
}

/// Brings the attempt's inputs to this node before it is `run`, and sends back what it wrote.
fn run_with_transfers(
    order: &Order,
    transfers: &NodeEnd,
    guests: &Guests,
    run: impl Fn() -> AttemptReport,
) -> AttemptReport {
    match transfers.fetch(order, &|| is_stopped(order, guests)) {
        Ok(_inputs) => transfers.send_back(order, run()),
        Err(exit) => give_up_attempt(order, guests, exit),
    }
}

/// Whether the entry is about a file that comes and goes with the job, so that no result depends on it. That is one which is
/// found through the job's variables, as `$PBS_NODEFILE` is, or is in HTCondor's scratch folder.
fn is_the_jobs_own(ProvenanceEntry { subject, seen }: &ProvenanceEntry) -> bool {
    let scratch = env::var_os("_CONDOR_SCRATCH_DIR").filter(|scratch| !scratch.is_empty());
    if seen.path.as_ref().zip(scratch).is_some_and(|(path, scratch)| Path::new(path).starts_with(scratch)) {
        return true;
    }
    let (Subject::File(path) | Subject::Folder(path) | Subject::Matches(path)) = subject else { return false };
    let name = path.strip_prefix("${").and_then(|rest| rest.split_once('}')).map_or("", |(name, _)| name);
    // `PBS_O_HOME` and its kin describe the login, not the job.
    ["SLURM_", "PBS_", "SGE_", "_CONDOR_"].iter().any(|start| name.starts_with(start)) && !name.contains("_O_")
}

fn run_in_job(
    order: &Order,
    environment: &TaskEnvironment,
    guests: &Guests,
    is_signalled: &AtomicBool,
) -> AttemptReport {
    let mut order = order.clone();
    let gpus = environment.variable(VISIBLE_GPUS).unwrap_or_default();
    if let Err(reason) = name_gpus(&mut order, &gpus.to_string_lossy()) {
        return give_up_attempt(&order, guests, Exit::Refused(reason));
    }
    for name in JOB_THREAD_LIMITS {
        if env::var_os(name).is_some() && environment.variable(name).is_none() {
            order.env.insert(0, (name.into(), order.cpus.to_string()));
        }
    }
    let mut oom_kills = OomKills::default();
    // The first look only takes the count to compare with.
    oom_kills.has_just_happened();
    // The pilot looks for timeouts whenever it polls, so it needs no word of a new one.
    let mut report = run_attempt(&order, environment, guests, || ());
    // The batch system signals every process of a job, in any order, and a task may answer that with any exit code.
    if matches!(report.exit, Exit::Signal(_) | Exit::Code(129..)) {
        thread::sleep(SHUTDOWN_LAG);
    }
    if is_signalled.load(Ordering::SeqCst) && !matches!(report.exit, Exit::Evicted(_)) {
        report.exit = LeaveReason::EndedBySystem.exit();
        report.produced = ProducedFiles::default();
    } else if matches!(report.exit, Exit::Signal(libc::SIGKILL) | Exit::Code(137)) && oom_kills.has_just_happened() {
        // Under a cgroup's limit the kernel kills the largest process, and the job goes on.
        report.exit = LeaveReason::OutOfMemory.exit();
        report.produced = ProducedFiles::default();
    }
    report.observed.retain(|entry| !is_the_jobs_own(entry));
    AttemptReport { yielded: Some(Seconds::ZERO), ..report }
}
