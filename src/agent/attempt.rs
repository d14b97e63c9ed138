//! One attempt, from an empty folder to its report.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Instant;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process_group, waitid, waitpgid};

use super::checkpoint::Stamps;
use super::family::ATTEMPT_VARIABLE;
use super::guests::{GLANCE, GRACE, Guests, Stay};
use super::invocation::Invocation;
use super::remains::SESSION_VARIABLE;
use super::setting::Setting;
use super::staging;
use super::watch::Nudge;
use crate::domain::{Bytes, Seconds};
use crate::protocol::{Exit, Order, Report, VISIBLE_GPUS, Watch, find_program};

const SHELL: &str = "/bin/sh";

pub(super) fn run(order: &Order, setting: &Setting, guests: &Guests, nudges: &Sender<Nudge>) -> Report {
    let variables = |name: &str| setting.variable(name);
    let laid_out = staging::lay_out(order);
    let watch = Watch::begin(&order.subjects, &variables);
    let (leader, began) = match laid_out.and_then(|()| start(order, setting, guests)) {
        Ok(started) => started,
        Err(reason) => {
            return Report::unstarted(guests.dismiss(order.attempt, || ()).0.stopped.unwrap_or(Exit::Refused(reason)));
        }
    };
    if order.timeout.is_some() {
        nudges.send(Nudge::Look).ok();
    }
    retry_on_intr(|| waitid(WaitId::Pid(leader), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)).ok();
    let whole = guests.await_checkpoint(order.attempt);
    let elapsed: Seconds = began.elapsed().into();
    let (Stay { stopped, headway, paused }, (status, usage)) = guests.dismiss(order.attempt, || reap(leader));
    end_leftovers(leader);

    let seconds = |time: libc::timeval| Seconds(time.tv_sec as f64 + time.tv_usec as f64 * 1e-6);
    let memory_unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    let cpu = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    let held = headway.finish(elapsed - paused, cpu, order.cpus.max(1));
    let mut harvest = staging::harvest(order);
    if whole.is_none_or(|whole| whole != Stamps::of(order)) {
        harvest.saved.clear();
    }
    Report {
        exit: stopped.or(status.signal().map(Exit::Signal)).unwrap_or(Exit::Code(status.code().unwrap_or(-1))),
        elapsed,
        cpu: Some(cpu),
        held: if paused > Seconds::ZERO { Some(held.unwrap_or_default() + paused) } else { held },
        peak_memory: Some(Bytes(usage.ru_maxrss as u64 * memory_unit)),
        harvest,
        observed: watch.end(&variables),
        ..Report::unstarted(Exit::Stopped)
    }
}

fn start(order: &Order, setting: &Setting, guests: &Guests) -> Result<(Pid, Instant), String> {
    let name = &order.argv[0];
    let own_path = order.env.iter().rfind(|(variable, _)| variable == "PATH").map(|(_, path)| path.into());
    let program = find_program(name, Path::new(&order.cwd), own_path.or_else(|| setting.variable("PATH")))
        .ok_or_else(|| format!("the program `{name}` was not found"))?;
    let streams = &streams(order).map_err(|error| format!("cannot open its standard streams: {error}"))?;
    let (defaults, attempt) = (Vec::from_iter(order.default_env()), order.attempt.0.to_string());
    let session = Path::new(&order.folder).parent().and_then(Path::file_name).unwrap_or_default();
    // The last of a name wins.
    let mut variables = BTreeMap::from_iter(defaults.iter().map(|(name, value)| (name.as_ref(), value.as_ref())));
    variables.extend(setting.variables());
    variables.insert(VISIBLE_GPUS.as_ref(), "".as_ref());
    variables.extend(order.env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    let own = [("PWD", order.cwd.as_ref()), (SESSION_VARIABLE, session), (ATTEMPT_VARIABLE, attempt.as_ref())];
    variables.extend(own.map(|(name, value)| (name.as_ref(), value)));
    let (argv, cwd) = (order.argv.iter().map(OsStr::new).collect(), order.cwd.as_ref());
    let mut invocation =
        Invocation { program: &program, argv, variables: &variables, cwd, streams, bounds: setting.bounds };
    let mut tries = 0;
    loop {
        let began = Instant::now();
        let error = match guests.start(order.attempt, &invocation) {
            Ok(leader) => return Ok((leader, began)),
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

fn streams(order: &Order) -> io::Result<[File; 3]> {
    let stdin = File::open(order.stdin.as_ref().map_or_else(|| "/dev/null".into(), |path| order.locate(path)))?;
    // A stream that is part of the checkpoint goes on from where it was.
    let open = |path: String| match order.saves(&path) {
        true => File::options().create(true).append(true).open(path),
        // ext4 writes a file out at once if it was truncated, so an empty one is not.
        false => {
            let file = File::options().create(true).write(true).truncate(false).open(path)?;
            if file.metadata()?.len() > 0 { file.set_len(0).map(|()| file) } else { Ok(file) }
        }
    };
    let stdout = open(order.stdout_file())?;
    let stderr =
        if order.stderr_file() == order.stdout_file() { stdout.try_clone()? } else { open(order.stderr_file())? };
    Ok([stdin, stdout, stderr])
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

/// Ends what the task left running in its group. Those processes are now the agent's children, and
/// keep the group's id from being reused.
fn end_leftovers(group: Pid) {
    let began = Instant::now();
    let mut signals = [(GRACE / 10, Signal::TERM), (GRACE, Signal::KILL)].into_iter().peekable();
    while let Ok(reaped) = waitpgid(group, WaitOptions::NOHANG) {
        if reaped.is_none() {
            // The first pause lets a pipeline's last stage write out what it holds.
            if let Some((_, signal)) = signals.next_if(|(after, _)| began.elapsed() >= *after) {
                kill_process_group(group, signal).ok();
            } else if began.elapsed() > 5 * GRACE {
                return;
            }
            thread::sleep(GLANCE);
        }
    }
}
