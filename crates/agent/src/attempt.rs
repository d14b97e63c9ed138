//! One attempt, from an empty folder to its report.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Instant;

use gleaner_collectors::Snapshot;
use gleaner_model::{Bytes, Seconds};
use gleaner_protocol::{AttemptReport, Baseline, Exit, Order, SubjectWatch, VISIBLE_GPUS, find_program};
use rustix::io::Errno;
use rustix::process::Pid;

use super::checkpoint::Stamps;
use super::family::ATTEMPT_VARIABLE;
use super::guests::{GLANCE, Guests, Stay};
use super::invocation::Invocation;
use super::remains::SESSION_VARIABLE;
use super::setting::{Bounds, Setting};
use super::staging;
use super::streams::Streams;
use super::supervisor::Supervisor;
use super::watch::Nudge;

const SHELL: &str = "/bin/sh";

pub(super) fn run(order: &Order, setting: &Setting, guests: &Guests, nudges: &Sender<Nudge>) -> AttemptReport {
    let variables = |name: &str| setting.variable(name);
    let laid_out = staging::lay_out(order);
    let watch = SubjectWatch::begin(&order.subjects, &variables);
    let started = laid_out.and_then(|baseline| Ok((start(order, &baseline, setting, guests)?, baseline)));
    let ((leader, began, streams), baseline) = match started {
        Ok(started) => started,
        Err(reason) => {
            return AttemptReport::unstarted(
                guests.dismiss(order.attempt, || ()).0.stopped.unwrap_or(Exit::Refused(reason)),
            );
        }
    };
    if order.timeout.is_some() {
        nudges.send(Nudge::Look).ok();
    }
    let ending = Supervisor::new(order, &baseline, guests, leader, streams).attend();
    let whole = guests.await_checkpoint(order.attempt);
    let elapsed: Seconds = began.elapsed().into();
    let (Stay { stopped, headway, paused }, (status, usage)) = guests.dismiss(order.attempt, || reap(leader));
    if ending.had_leftovers
        && let Ok(snapshot) = Snapshot::take()
    {
        guests.reap_orphans(&snapshot);
    }

    let seconds = |time: libc::timeval| Seconds(time.tv_sec as f64 + time.tv_usec as f64 * 1e-6);
    let memory_unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    let cpu = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    let held = headway.finish(elapsed - paused, cpu, order.cpus.max(1));
    let (mut harvest, left_out) = staging::harvest(order, &baseline);
    let are_cut = ending.fault.is_some();
    if are_cut || whole.is_none_or(|whole| whole != Stamps::of(order)) {
        harvest.saved.clear();
    }
    let own_exit = status.signal().map_or(Exit::Code(status.code().unwrap_or(-1)), Exit::Signal);
    let report = AttemptReport {
        notes: ending.note.into_iter().chain(left_out.filter(|_| stopped.is_none())).collect(),
        exit: stopped.or(ending.fault).unwrap_or(own_exit),
        elapsed,
        cpu: Some(cpu),
        held: if paused > Seconds::ZERO { Some(held.unwrap_or_default() + paused) } else { held },
        peak_memory: Some(Bytes(usage.ru_maxrss as u64 * memory_unit)),
        harvest,
        observed: watch.end(&variables),
        ..AttemptReport::unstarted(Exit::Stopped)
    };
    staging::settle_baseline(order, report.fault().is_none(), are_cut);
    report
}

fn start(
    order: &Order,
    baseline: &Baseline,
    setting: &Setting,
    guests: &Guests,
) -> Result<(Pid, Instant, Streams), String> {
    let name = &order.argv[0];
    let own_path = order.env.iter().rfind(|(variable, _)| variable == "PATH").map(|(_, path)| path.into());
    let search = own_path.or_else(|| setting.variable("PATH"));
    let find = |name: &str| find_program(name, Path::new(&order.cwd), search.clone());
    let bash = if order.is_shell { find("bash") } else { None };
    let mut argv = Vec::from_iter(order.argv.iter().map(OsStr::new));
    if bash.is_some() {
        // Where its variables show that sshd started it, bash would read `~/.bashrc`.
        argv.splice(..1, ["bash", "--norc"].map(OsStr::new));
    }
    let program = bash.or_else(|| find(name)).ok_or_else(|| format!("the program `{name}` was not found"))?;
    let (streams, ends) = Streams::open(order, baseline, setting.bounds.and_then(Bounds::file_size))
        .map_err(|error| format!("cannot open its standard streams: {error}"))?;
    let (defaults, attempt) = (Vec::from_iter(order.default_env()), order.attempt.0.to_string());
    let session = Path::new(&order.folder).parent().and_then(Path::file_name).unwrap_or_default();
    // The last of a name wins.
    let mut variables = BTreeMap::from_iter(defaults.iter().map(|(name, value)| (name.as_ref(), value.as_ref())));
    variables.extend(setting.variables());
    variables.insert(VISIBLE_GPUS.as_ref(), "".as_ref());
    variables.extend(order.env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    let own = [("PWD", order.cwd.as_ref()), (SESSION_VARIABLE, session), (ATTEMPT_VARIABLE, attempt.as_ref())];
    variables.extend(own.map(|(name, value)| (name.as_ref(), value)));
    let cwd = order.cwd.as_ref();
    let mut invocation =
        Invocation { program: &program, argv, variables: &variables, cwd, streams: &ends, bounds: setting.bounds };
    let mut tries = 0;
    loop {
        let began = Instant::now();
        let error = match guests.start(order.attempt, &invocation) {
            Ok(leader) => return Ok((leader, began, streams)),
            Err(error) => error,
        };
        tries += 1;
        match Errno::from_io_error(&error) {
            // A child that another thread is starting can hold the fresh copy open for a moment.
            Some(Errno::TXTBSY) if tries < 500 => thread::sleep(GLANCE),
            Some(Errno::NOEXEC) if invocation.program == program && is_text(&program) => {
                invocation.program = SHELL.as_ref();
                invocation.argv.splice(..1, [SHELL.as_ref(), program.as_os_str()]);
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

/// A shell runs text with no `#!` line as a script, so users expect that.
fn is_text(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok() && !start.contains(&0)
}

fn reap(leader: Pid) -> (ExitStatus, libc::rusage) {
    // Stays an exit code of 255 if the call fails, so that a failure never looks like success.
    let mut status = 0xff00;
    // SAFETY: a zeroed `rusage` is valid, and both pointers outlive the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(leader.as_raw_pid(), &raw mut status, 0, &raw mut usage);
        usage
    };
    (ExitStatus::from_raw(status), usage)
}
