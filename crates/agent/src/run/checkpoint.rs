//! Asking a task for its checkpoint, and telling a whole one from a torn one.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gleaner_collectors::Process;
use gleaner_model::Seconds;
use gleaner_protocol::Order;
use rustix::process::Signal;
use walkdir::WalkDir;

use super::cpu_wait::CpuSample;
use crate::platform::processes::{TaskProcesses, is_running, links_open_for_writing, signal_each};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A task that goes on after saving has finished once its files are closed and have not changed for this long.
const SETTLED: Duration = Duration::from_secs(1);
/// A task that wants a CPU must also have had this much of one, as it may just be starved.
const SETTLED_CPU: Seconds = Seconds(0.05);

/// For each entry of `checkpoint`, its files with their inodes, sizes and times of change.
#[derive(PartialEq)]
pub(super) struct CheckpointFiles(Vec<BTreeMap<PathBuf, (u64, u64, i64, i64)>>);

impl CheckpointFiles {
    /// The checkpoint's files as they are now. The task's streams are left out, as they stay open and are only ever
    /// added to.
    pub(super) fn of(order: &Order) -> Self {
        let streams = [order.stdout_file(), order.stderr_file()];
        let declared = order.checkpoint.iter().flat_map(|checkpoint| &checkpoint.files);
        let declared = declared.map(|file| (order.locate(file.root()), file.under(Path::new(&order.cwd))));
        let stamps = declared.filter(|(_, file)| !streams.contains(&file.path)).map(|(root, file)| {
            let stamp = |entry: walkdir::DirEntry| {
                let path = entry.path().to_string_lossy();
                let is_saved = file.covers(&path) && !streams.iter().any(|stream| *stream == path);
                let found = fs::metadata(entry.path()).ok().filter(|found| is_saved && found.is_file())?;
                Some((entry.into_path(), (found.ino(), found.len(), found.ctime(), found.ctime_nsec())))
            };
            WalkDir::new(root).follow_links(true).into_iter().flatten().filter_map(stamp).collect()
        });
        Self(stamps.collect())
    }

    fn are_all_newer_than(&self, before: &Self) -> bool {
        self.0.iter().zip(&before.0).all(|(now, before)| now != before && !now.is_empty())
    }

    fn are_being_written(&self, by: &[Process]) -> bool {
        let own = Vec::from_iter(self.0.iter().flat_map(BTreeMap::keys).filter_map(|path| path.canonicalize().ok()));
        by.iter().flat_map(links_open_for_writing).any(|link| fs::read_link(link).is_ok_and(|path| own.contains(&path)))
    }
}

/// Asks, waits, and kills what is left of the task. Gives the files as they were when they were known to be whole.
/// The leader must not be reaped meanwhile.
pub(super) fn take(order: &Order, task: TaskProcesses, is_late: impl Fn() -> bool) -> Option<CheckpointFiles> {
    let whole = ask_and_wait(order, task, is_late);
    // TERM could start another save.
    let members = task.members();
    task.signal_group(Signal::KILL);
    signal_each(&members, Signal::KILL);
    whole
}

fn ask_and_wait(order: &Order, task: TaskProcesses, is_late: impl Fn() -> bool) -> Option<CheckpointFiles> {
    let before = CheckpointFiles::of(order);
    let signal = signal_named(&order.checkpoint.as_ref()?.signal)?;
    let asked = ask(task, signal);
    let mut seen = CheckpointFiles::of(order);
    let mut changed = Instant::now();
    let mut cpu_then = None;
    loop {
        let is_last_look = is_late();
        let exit = task.leader_exit().filter(|_| !asked.iter().flatten().any(is_running));
        let now = CheckpointFiles::of(order);
        if now != seen {
            seen = now;
            changed = Instant::now();
            cpu_then = None;
        }
        let is_untouched = seen == before;
        let is_rewritten = seen.are_all_newer_than(&before);
        // What the task saved earlier will do if nothing newer is to be had.
        let is_complete = is_rewritten || is_untouched && (asked.is_none() || is_last_look);
        if exit.is_some() || is_complete && changed.elapsed() >= SETTLED {
            let members = task.members();
            let CpuSample { cpu, is_runnable } = CpuSample::of(&members);
            let has_had_time = !is_runnable || is_untouched || cpu - *cpu_then.get_or_insert(cpu) >= SETTLED_CPU;
            match exit {
                _ if seen.are_being_written(&members) => {}
                Some(0) => return Some(seen),
                Some(code) => return (code == 128 + signal.as_raw() && (is_rewritten || is_untouched)).then_some(seen),
                None if has_had_time => return Some(seen),
                None => {}
            }
        }
        if is_last_look {
            return None;
        }
        // A look at every process is dearer than one at a few files.
        thread::sleep(if changed.elapsed() < SETTLED { LOOK_EVERY } else { 4 * LOOK_EVERY });
    }
}

/// Sends the signal only to processes that are ready for it, as it would kill a shell round the program. Gives those
/// processes, or `None` if there are none.
fn ask(task: TaskProcesses, signal: Signal) -> Option<Vec<Process>> {
    let members = task.members();
    if members.is_empty() {
        task.signal_group(signal);
        return Some(members);
    }
    let has = |process: &Process, set: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap_or_default();
        let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix(set)?.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    };
    // A program that waits for a signal blocks it, and has no handler.
    let with = |set| Vec::from_iter(members.iter().filter(|member| has(member, set)).copied());
    let ready = ["SigCgt:", "SigBlk:"].into_iter().map(with).find(|ready| !ready.is_empty())?;
    signal_each(&ready, signal);
    Some(ready)
}

fn signal_named(name: &str) -> Option<Signal> {
    let is_named = |&number: &i32| signal_hook::low_level::signal_name(number) == Some(&format!("SIG{name}"));
    (1..32).find(is_named).and_then(Signal::from_named_raw)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_signal_that_a_task_may_name_is_known() {
        assert!(gleaner_model::Checkpoint::SIGNALS.into_iter().all(|name| super::signal_named(name).is_some()));
    }
}
