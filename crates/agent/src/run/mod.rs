//! Runs one attempt on this machine, from an empty folder to its report. Start reading at [`run_attempt`].
//!
//! `spawn` starts the task in the `environment` that its sweep's `setup` left, and the `supervisor` copies its `streams`
//! until its last process has gone. A task in a project runs in a `view` of that. Other threads reach a running task only
//! through [`Guests`].

mod checkpoint;
mod cpu_wait;
mod environment;
mod guests;
mod spawn;
mod streams;
mod supervisor;
mod view;
mod warm;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::thread;
use std::time::Instant;

use checkpoint::CheckpointFiles;
use environment::ProcessLimits;
pub(crate) use environment::TaskEnvironment;
pub use environment::describe_environment;
use gleaner_collectors::Snapshot;
use gleaner_model::{Bytes, Seconds};
use gleaner_protocol::{AttemptReport, Baseline, Exit, Order, SubjectWatch, VISIBLE_GPUS, find_program};
use guests::GuestOutcome;
pub(crate) use guests::{GuestMemory, Guests};
use rustix::io::Errno;
use rustix::process::Pid;
use spawn::ProcessSpec;
use streams::Streams;
use supervisor::TaskSupervisor;
use view::View;
use warm::{LentUsage, USAGE_VARIABLE};
pub(crate) use watchdog::Watchdog;
pub use watchdog::run_watchdog;

use crate::files::staging;
use crate::platform::processes::{ATTEMPT_VARIABLE, TaskProcesses};
use crate::platform::{POLL_INTERVAL, scope};
use crate::session::SESSION_VARIABLE;

const SHELL: &str = "/bin/sh";

/// A task whose first process has started.
struct Started {
    processes: TaskProcesses,
    began: Instant,
    streams: Streams,
}

/// Runs an attempt that has been added to `guests`, and removes it from there. `on_new_deadline` is called once a task
/// that has a timeout has started.
pub(crate) fn run_attempt(
    order: &Order,
    environment: &TaskEnvironment,
    guests: &Guests,
    on_new_deadline: impl FnOnce(),
) -> AttemptReport {
    let variables = |name: &str| environment.variable(name);
    let laid_out = View::open(order, environment).and_then(|view| Ok((staging::lay_out(order)?, view)));
    let watch = SubjectWatch::begin(&order.subjects, &variables);
    let started = laid_out.and_then(|(baseline, view)| {
        let started = start(order, &baseline, view.as_ref(), environment, guests).map_err(Exit::Refused)?;
        Ok((started, baseline, view))
    });
    let (Started { processes, began, streams }, baseline, mut view) = match started {
        Ok(started) => started,
        Err(exit) => return give_up_attempt(order, guests, exit),
    };
    if let Some(view) = &mut view {
        view.note_start();
    }
    if order.timeout.is_some() || order.timeout_factor.is_some() {
        on_new_deadline();
    }
    let ending = TaskSupervisor::new(order, &baseline, guests, processes, streams).supervise();
    let whole_checkpoint = guests.await_checkpoint(order.attempt);
    let elapsed: Seconds = began.elapsed().into();
    let (outcome, (status, usage)) = guests.remove(order.attempt, || reap(processes.leader()));
    let GuestOutcome { stopped, cpu_wait, paused } = outcome;
    if ending.had_leftovers
        && let Ok(snapshot) = Snapshot::take()
    {
        guests.reap_orphans(&snapshot);
    }

    let seconds = |time: libc::timeval| Seconds(time.tv_sec as f64 + time.tv_usec as f64 * 1e-6);
    let memory_unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    let lent = LentUsage::take(order);
    let cpu = seconds(usage.ru_utime) + seconds(usage.ru_stime) + lent.cpu;
    let waited = cpu_wait.finish(elapsed - paused, cpu, order.cpus.max(1));
    let has_whole_checkpoint = whole_checkpoint.is_some_and(|whole| whole == CheckpointFiles::of(order));
    let closed = view.map(View::close).transpose();
    let (mut produced, left_out) = staging::produced_files(order, &baseline);
    let mut fault = ending.fault;
    match closed {
        Ok(in_project) => (produced.in_project, produced.reads) = in_project.unwrap_or_default(),
        Err(exit) => fault = fault.or(Some(exit)),
    }
    let are_cut = fault.is_some();
    if are_cut || !has_whole_checkpoint {
        produced.saved.clear();
    }
    let mut notes = Vec::from_iter(ending.note);
    if stopped.is_none() {
        notes.extend(left_out);
    }
    let own_exit = status.signal().map_or(Exit::Code(status.code().unwrap_or(-1)), Exit::Signal);
    let report = AttemptReport {
        notes,
        elapsed,
        cpu: Some(cpu),
        yielded: if paused > Seconds::ZERO { Some(waited.unwrap_or_default() + paused) } else { waited },
        peak_memory: Some(Bytes(usage.ru_maxrss as u64 * memory_unit).max(lent.peak_memory)),
        produced,
        observed: watch.end(&variables),
        ..AttemptReport::unstarted(stopped.or(fault).unwrap_or(own_exit))
    };
    staging::settle_baseline(order, report.fault().is_none(), are_cut);
    report
}

/// Whether an attempt among the `guests` has been told to end, so that there is no use in preparing it any further.
pub(crate) fn is_stopped(order: &Order, guests: &Guests) -> bool {
    guests.status(order.attempt).is_stopped
}

/// Takes an attempt that cannot start out of the `guests`, and gives its report. An earlier stop is the cause that counts.
pub(crate) fn give_up_attempt(order: &Order, guests: &Guests, exit: Exit) -> AttemptReport {
    let (outcome, ()) = guests.remove(order.attempt, || ());
    AttemptReport::unstarted(outcome.stopped.unwrap_or(exit))
}

/// Starts the task's first process, or says why the host refuses the attempt.
fn start(
    order: &Order,
    baseline: &Baseline,
    view: Option<&View>,
    environment: &TaskEnvironment,
    guests: &Guests,
) -> Result<Started, String> {
    let launched = (!order.launcher.is_empty()).then(|| order.command_through_sh(from_home));
    let command = launched.as_ref().unwrap_or(&order.argv);
    let name = command.first().ok_or("it has no command")?;
    let own_path = order.env.iter().rfind(|(variable, _)| variable == "PATH").map(|(_, path)| path.into());
    let search = own_path.or_else(|| environment.variable("PATH"));
    let find = |name: &str| {
        let find_in = |folder: &Path| find_program(name, folder, search.clone());
        // The task finds a snapshot's program in its working folder, though this thread may not.
        let in_project = view
            .map(View::files)
            .and_then(|files| Some(Path::new(&order.cwd).join(find_in(&files)?.strip_prefix(&files).ok()?)));
        in_project.or_else(|| find_in(order.cwd.as_ref()))
    };
    let bash = if order.is_shell && launched.is_none() { find("bash") } else { None };
    let mut argv = Vec::from_iter(command.iter().map(OsStr::new));
    if bash.is_some() {
        // Where its variables show that sshd started it, bash would read `~/.bashrc`.
        argv.splice(..1, ["bash", "--norc"].map(OsStr::new));
    }
    let program = bash.or_else(|| find(name)).ok_or_else(|| format!("the program `{name}` was not found"))?;
    let (streams, ends) = Streams::open(order, baseline, environment.limits().and_then(ProcessLimits::file_size))
        .map_err(|error| format!("cannot open its standard streams: {error}"))?;
    let defaults = Vec::from_iter(order.default_env());
    let attempt = order.attempt.0.to_string();
    let session = Path::new(&order.folder).parent().and_then(Path::file_name).unwrap_or_default();
    // Of two values for one name, the later wins.
    let mut variables = BTreeMap::from_iter(defaults.iter().map(|(name, value)| (name.as_ref(), value.as_ref())));
    variables.extend(environment.variables());
    variables.insert(VISIBLE_GPUS.as_ref(), "".as_ref());
    variables.extend(order.env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    let own = [("PWD", order.cwd.as_ref()), (SESSION_VARIABLE, session), (ATTEMPT_VARIABLE, attempt.as_ref())];
    variables.extend(own.map(|(name, value)| (name.as_ref(), value)));
    let usage_file = LentUsage::file_of(order);
    variables.extend(usage_file.as_ref().map(|file| (USAGE_VARIABLE.as_ref(), file.as_os_str())));
    let cwd = order.cwd.as_ref();
    let mut spec = ProcessSpec {
        program: &program,
        argv,
        variables: &variables,
        cwd,
        streams: &ends,
        limits: environment.limits(),
        overlay: view.and_then(View::overlay),
        before_program: &|| {
            scope::join_guests();
            if let Some(view) = view {
                view.watch_reads();
            }
        },
    };
    let mut tries = 0;
    loop {
        let began = Instant::now();
        let error = match guests.start(order.attempt, &spec) {
            Ok(processes) => return Ok(Started { processes, began, streams }),
            Err(error) => error,
        };
        tries += 1;
        match Errno::from_io_error(&error) {
            // A child that another thread is starting can hold the fresh copy open for a moment.
            Some(Errno::TXTBSY) if tries < 500 => thread::sleep(POLL_INTERVAL),
            Some(Errno::NOEXEC) if spec.program == program && is_text(&program) => {
                spec.program = SHELL.as_ref();
                spec.argv.splice(..1, [SHELL.as_ref(), program.as_os_str()]);
            }
            Some(Errno::NOENT) => {
                return Err(format!(
                    "the interpreter or loader that `{name}` names was not found; CRLF line ends also cause this"
                ));
            }
            Some(Errno::ACCESS) => return Err(format!("`{name}` may not be run; does it need `chmod +x`?")),
            _ => return Err(format!("cannot run `{name}`: {error}")),
        }
    }
}

/// The program's name with the home folder in place of a leading `~`.
fn from_home(program: &str) -> String {
    match (program.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
        _ => program.into(),
    }
}

/// Whether the file is text. A shell runs text with no `#!` line as a script, so users expect that.
fn is_text(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok() && !start.contains(&0)
}

/// Waits for the leader, and gives what it and the children that it waited for have used.
fn reap(leader: Pid) -> (ExitStatus, libc::rusage) {
    // The status stays an exit code of 255 if the call fails, so that a failure never looks like success.
    let mut status = 0xff00;
    // SAFETY: a zeroed `rusage` is valid, and both pointers outlive the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(leader.as_raw_pid(), &raw mut status, 0, &raw mut usage);
        usage
    };
    (ExitStatus::from_raw(status), usage)
}
