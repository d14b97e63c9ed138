//! Supervises a task from its start until the last of its processes has gone.
//!
//! All of it happens on the attempt's own thread, which must keep emptying the task's pipes whatever else it waits for.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use gleaner_collectors::{Process, Snapshot};
use gleaner_protocol::{Baseline, Exit, FileStatus, LeftoverScan, Leftovers, Listing, Order};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, getpid};

use super::cpu_wait::CpuSample;
use super::guests::Guests;
use super::streams::Streams;
use crate::files::disk::DiskWatch;
use crate::files::staging;
use crate::platform::processes::{
    ATTEMPT_VARIABLE, TaskProcesses, is_task_child, links_open_for_writing, signal_each, variable,
};
use crate::platform::{KILL_GRACE, POLL_INTERVAL};

/// Where something has to be looked for again and again, the pauses double from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// For so long after its start, what a task prints waits in its pipes.
const BRIEF_TASK: Timespec = Timespec { tv_sec: 0, tv_nsec: 4_000_000 };
/// A process that outlives KILL for so long is stuck in the kernel.
const UNKILLABLE: Duration = Duration::from_secs(10);

pub(super) struct TaskSupervisor<'a> {
    order: &'a Order,
    baseline: &'a Baseline,
    guests: &'a Guests,
    task: TaskProcesses,
    streams: Streams,
    disks: DiskWatch<'a>,
    ending: TaskEnding,
}

#[derive(Default)]
pub(super) struct TaskEnding {
    /// Why what the task wrote is not whole, whatever it exited with.
    pub(super) fault: Option<Exit>,
    /// Tells the user of leftovers that were ended.
    pub(super) note: Option<String>,
    /// Some of the task's processes outlived the leader, so the agent may have to reap them.
    pub(super) had_leftovers: bool,
}

impl<'a> TaskSupervisor<'a> {
    pub(super) fn new(
        order: &'a Order,
        baseline: &'a Baseline,
        guests: &'a Guests,
        task: TaskProcesses,
        streams: Streams,
    ) -> Self {
        Self { order, baseline, guests, task, streams, disks: DiskWatch::new(order), ending: TaskEnding::default() }
    }

    /// Returns when the task has ended. Its leader is not reaped, and so still reserves the group's id.
    pub(super) fn supervise(mut self) -> TaskEnding {
        self.await_leader();
        self.pump_until_closed(POLL_INTERVAL);
        if !self.streams.are_closed() || self.task.may_have_leftovers() {
            self.ending.had_leftovers = true;
            self.await_leftovers();
        }
        let Self { streams, mut disks, mut ending, .. } = self;
        let cut = streams.finish();
        ending.fault = ending.fault.or(cut).or_else(|| disks.last_look());
        ending
    }

    fn await_leader(&mut self) {
        let Some(exit) = exit_descriptor(self.task.leader()) else {
            // The pipes close just before it exits, unless it has closed them or passed them on.
            let mut pause = SHORTEST_PAUSE;
            while self.task.leader_exit().is_none() {
                if self.streams.are_closed() {
                    self.pump(None, pause);
                    pause = (2 * pause).min(LONGEST_PAUSE);
                } else {
                    self.pump(None, LONGEST_PAUSE);
                }
            }
            return;
        };
        // A process closes its pipes one by one as it exits, and each would wake this thread, which a brief task would feel.
        if !becomes_readable(&exit, BRIEF_TASK) {
            while !self.pump(Some(&exit), Duration::MAX) {}
        }
    }

    /// Waits for the leftovers to finish, and ends those that do not. The attempt is still among the guests as one that
    /// runs, so it can be paused, stopped, evicted or timed out meanwhile.
    fn await_leftovers(&mut self) {
        let has_succeeded = self.task.leader_exit() == Some(0);
        let ran = self.guests.status(self.order.attempt).own_time;
        let mut leftovers = Leftovers::new(self.order, self.baseline, has_succeeded, ran);
        let mut pause = POLL_INTERVAL;
        loop {
            let processes = self.leftovers();
            // A look can miss a process that forks and exits meanwhile, as a daemon does, hence the second.
            if processes.is_empty() && self.streams.are_closed() && self.leftovers().is_empty() {
                return;
            }
            let status = self.guests.status(self.order.attempt);
            if !status.is_saving {
                if status.is_stopped || self.ending.fault.is_some() {
                    return self.end_leftovers();
                }
                if !status.is_paused && leftovers.should_end(self.scan(&processes), status.own_time.saturating_sub(ran))
                {
                    break;
                }
            }
            self.rest(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        self.end_leftovers();
        self.ending.note = leftovers.note();
        if self.ending.fault.is_none() {
            self.ending.fault = leftovers.fault(&self.files());
        }
    }

    /// Ends the leftovers with TERM, and after a grace with KILL.
    fn end_leftovers(&mut self) {
        let began = Instant::now();
        let mut processes = self.leftovers();
        self.signal(&processes, Signal::TERM);
        let mut pause = POLL_INTERVAL;
        while !processes.is_empty() && began.elapsed() < UNKILLABLE {
            self.rest(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
            processes = self.leftovers();
            if began.elapsed() >= KILL_GRACE {
                self.signal(&processes, Signal::KILL);
            }
        }
        // Without `/proc`, only the group's id finds what is left.
        self.signal(&[], Signal::KILL);
        self.pump_until_closed(POLL_INTERVAL);
    }

    /// Signals the task's group, and those of the processes that have left it, so that each gets the signal once.
    fn signal(&self, processes: &[Process], signal: Signal) {
        self.task.signal_group(signal);
        signal_each(processes.iter().filter(|process| !self.task.is_in_group(process)), signal);
    }

    /// The task's living processes. An orphan that has left the group and cleared its environment is known by its files.
    fn leftovers(&self) -> Vec<Process> {
        let Ok(snapshot) = Snapshot::take() else { return Vec::new() };
        let members = TaskProcesses::members_of_each(&[self.task], &snapshot).concat();
        let leader = members.iter().find(|process| process.pid == self.task.leader().as_raw_pid());
        let started = leader.map_or(0, |leader| leader.started);
        let agent = getpid().as_raw_pid();
        let own_mark = self.order.attempt.0.to_string();
        // A process shows no variables in the midst of an `exec`, so one that is no member may have the mark by now.
        let is_unmarked_orphan = |process: &Process| {
            is_task_child(process, agent)
                && process.started >= started
                && !members.contains(process)
                && variable(process, ATTEMPT_VARIABLE).is_none_or(|mark| mark == own_mark.as_bytes())
        };
        let unmarked = snapshot.trees(is_unmarked_orphan);
        let mut known = BTreeSet::new();
        if !unmarked.is_empty() {
            let outputs = self.files().into_iter().filter(|(path, _)| self.order.is_output(path));
            let files =
                BTreeSet::from_iter(outputs.map(|(_, file)| (file.device, file.inode)).chain(self.streams.pipes()));
            let folder = Path::new(&self.order.folder).canonicalize();
            for process in unmarked {
                let cwd = fs::read_link(format!("/proc/{}/cwd", process.pid));
                let is_inside = matches!((&cwd, &folder), (Ok(cwd), Ok(folder)) if cwd.starts_with(folder));
                if is_inside || !open_for_writing(process).is_disjoint(&files) {
                    known.insert(process.pid);
                }
            }
        }
        let all = members.iter().chain(snapshot.trees(|process| known.contains(&process.pid)));
        // A process whose first thread has ended shows as a zombie while its others run.
        all.filter(|process| !process.zombie || process.threads > 1).copied().collect()
    }

    fn scan(&self, processes: &[Process]) -> LeftoverScan {
        let name = |process: &Process| fs::read_to_string(format!("/proc/{}/comm", process.pid)).ok();
        LeftoverScan {
            programs: processes.iter().filter_map(name).map(|name| name.trim_end().to_owned()).collect(),
            is_runnable: CpuSample::of(processes).is_runnable,
            open_files: processes.iter().flat_map(open_for_writing).collect(),
            holds_stdout: self.streams.is_stdout_open(),
            files: self.files(),
        }
    }

    fn files(&self) -> Listing {
        let mut files = staging::list_files(self.order, self.order.search_roots());
        for path in [self.order.stdout_file(), self.order.stderr_file()] {
            if let Ok(metadata) = fs::metadata(&path) {
                files.insert(path, FileStatus::of(&metadata));
            }
        }
        files
    }

    /// Lets that time pass, or less if the streams close meanwhile, which is mostly the end of the task.
    fn rest(&mut self, time: Duration) {
        let end = Instant::now() + time;
        let were_closed = self.streams.are_closed();
        while self.streams.are_closed() == were_closed
            && let Some(left) = end.checked_duration_since(Instant::now())
        {
            self.pump(None, left);
        }
    }

    /// Gives up on pipes that stay open for `patience`, but only after it has taken all that a pipe can hold.
    fn pump_until_closed(&mut self, patience: Duration) {
        let end = Instant::now() + patience;
        let mut rounds = 0;
        while !self.streams.are_closed() && (Instant::now() < end || rounds < Streams::ROUNDS_TO_EMPTY) {
            self.pump(None, end.saturating_duration_since(Instant::now()));
            rounds += 1;
        }
    }

    /// As `Streams::pump`, with an eye on the disks. A task that has lost some of its output is killed, as it can give no result.
    fn pump(&mut self, other: Option<&OwnedFd>, timeout: Duration) -> bool {
        let is_ready = self.streams.pump(other.map(AsFd::as_fd), timeout.min(self.disks.time_to_next_look()));
        let filled = self.disks.look_if_due();
        if self.ending.fault.is_none() {
            self.ending.fault = self.streams.fault().cloned().or(filled);
            if self.ending.fault.is_some() {
                self.signal(&[], Signal::KILL);
            }
        }
        is_ready
    }
}

/// The device and inode of each file and pipe that the process can write to.
fn open_for_writing(process: &Process) -> BTreeSet<(u64, u64)> {
    links_open_for_writing(process)
        .filter_map(|link| fs::metadata(link).ok())
        .map(|file| (file.dev(), file.ino()))
        .collect()
}

fn becomes_readable(descriptor: &OwnedFd, within: Timespec) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::IN)], Some(&within)) == Ok(1)
}

/// A descriptor that becomes readable when the process exits. Linux has these from version 5.3.
#[cfg(target_os = "linux")]
fn exit_descriptor(process: Pid) -> Option<OwnedFd> {
    rustix::process::pidfd_open(process, rustix::process::PidfdFlags::empty()).ok()
}

#[cfg(not(target_os = "linux"))]
fn exit_descriptor(_: Pid) -> Option<OwnedFd> {
    None
}
