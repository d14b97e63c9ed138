//! The attempts under way, and the only place that signals them.
//!
//! A task leads its own process group. Its pid stays reserved until it is reaped, which happens
//! only after it has left this register, so a signal can never reach a stranger.

use std::collections::BTreeMap;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use gleaner_collectors::{Process, Snapshot, Usage};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, waitpid};

use super::headway::{Headway, sightings};
use crate::domain::{AttemptId, Seconds};
use crate::protocol::{Exit, Order, Stride};

/// From asking a process to end until making it.
pub(super) const GRACE: Duration = Duration::from_secs(2);
pub(super) const GLANCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Guests {
    register: Mutex<BTreeMap<AttemptId, Guest>>,
    /// Read-locked while a child exists that the register does not show. True once none may start.
    is_closed: RwLock<bool>,
}

#[derive(Default)]
struct Guest {
    leader: Option<(Pid, Instant)>,
    /// Its timeout, plus the time that it has spent yielding.
    allowance: Option<Duration>,
    stopped: Option<Exit>,
    cpus: u32,
    headway: Headway,
}

impl Guest {
    fn deadline(&self) -> Option<Instant> {
        self.leader.filter(|_| self.stopped.is_none())?.1.checked_add(self.allowance?)
    }
}

impl Guests {
    fn register(&self) -> MutexGuard<'_, BTreeMap<AttemptId, Guest>> {
        self.register.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn admit(&self, order: &Order) {
        let guest =
            Guest { allowance: order.timeout.map(Seconds::duration), cpus: order.cpus.max(1), ..Guest::default() };
        self.register().insert(order.attempt, guest);
    }

    pub(super) fn start(&self, attempt: AttemptId, command: &mut Command) -> io::Result<Pid> {
        let is_closed = self.is_closed.read().unwrap_or_else(PoisonError::into_inner);
        if *is_closed {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let leader = Pid::from_child(&command.spawn()?);
        let mut register = self.register();
        let guest = register.entry(attempt).or_default();
        guest.leader = Some((leader, Instant::now()));
        if guest.stopped.is_some() {
            kill_process_group(leader, Signal::KILL).ok();
        }
        Ok(leader)
    }

    /// Takes the attempt off the register and runs `reap`. Returns why it was stopped, if it was, and how it fared.
    pub(super) fn dismiss<T>(&self, attempt: AttemptId, reap: impl FnOnce() -> T) -> (Option<Exit>, Headway, T) {
        let _unlisted_child = self.is_closed.read();
        let Guest { stopped, headway, .. } = self.register().remove(&attempt).unwrap_or_default();
        (stopped, headway, reap())
    }

    /// Ends the attempt's process group, and descendants that have left it: TERM, then KILL.
    pub(super) fn stop(self: &Arc<Self>, attempt: AttemptId, why: Exit) {
        let Some(leader) = self.register().get_mut(&attempt).and_then(|guest| {
            let is_news = guest.stopped.is_none();
            guest.stopped.get_or_insert(why);
            guest.leader.map(|(leader, _)| leader).filter(|_| is_news)
        }) else {
            return;
        };
        let guests = self.clone();
        let ending = move || {
            let is_member = |process: &Process| process.group == leader.as_raw_pid();
            let escaped: Vec<Process> = tree(is_member).into_iter().filter(|process| !is_member(process)).collect();
            for signal in [Signal::TERM, Signal::KILL] {
                if let Some(_still_ours) = guests.register().get(&attempt) {
                    kill_process_group(leader, signal).ok();
                }
                signal_each(&escaped, signal);
                thread::sleep(GRACE);
            }
        };
        if thread::Builder::new().spawn(ending).is_err() && self.register().contains_key(&attempt) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }

    /// Ends the attempt through no fault of its own.
    pub(super) fn evict(self: &Arc<Self>, attempt: AttemptId, reason: &str) {
        self.stop(attempt, Exit::Evicted(reason.into()));
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.register().values().filter_map(Guest::deadline).min()
    }

    pub(super) fn stop_overdue(self: &Arc<Self>) {
        let is_overdue = |guest: &Guest| guest.deadline().is_some_and(|deadline| deadline <= Instant::now());
        let overdue: Vec<AttemptId> =
            self.register().iter().filter(|(_, guest)| is_overdue(guest)).map(|(&attempt, _)| attempt).collect();
        overdue.into_iter().for_each(|attempt| self.stop(attempt, Exit::TimedOut));
    }

    /// Notes each task's headway, and lengthens its timeout by the time that owners took from it.
    pub(super) fn follow(&self, snapshot: &Snapshot, owners: &Usage) {
        let leaders = Vec::from_iter(self.register().values().filter_map(|guest| Some(guest.leader?.0.as_raw_pid())));
        let sightings = sightings(snapshot, &leaders);
        let mut register = self.register();
        let (cores, wanted) = (f64::from(snapshot.cores), register.values().map(|guest| guest.cpus).sum());
        let lost = 1.0 - (cores * (1.0 - owners.utilization()) / (register.len() as f64).min(cores)).min(1.0);
        for guest in register.values_mut() {
            let Some((leader, started)) = guest.leader else { continue };
            let Some(&sighting) = sightings.get(&leader.as_raw_pid()) else { continue };
            guest.headway.note(
                started.elapsed().into(),
                sighting,
                guest.cpus,
                Headway::contention(owners, snapshot.cores, wanted),
            );
            if sighting.is_runnable && lost > 0.0 {
                let credit = Seconds(owners.seconds).duration().min(started.elapsed()).mul_f64(lost);
                guest.allowance = guest.allowance.map(|allowance| allowance + credit);
            }
        }
    }

    pub(super) fn strides(&self) -> Vec<Stride> {
        let stride = |(&attempt, Guest { headway, .. }): (_, &Guest)| Stride {
            attempt,
            ran: headway.ran,
            held: headway.held,
            is_yielding: false,
        };
        self.register().iter().map(stride).filter(|stride| stride.ran > Seconds::ZERO).collect()
    }

    /// Reaps orphans that were handed to the agent and have exited.
    pub(super) fn reap_orphans(&self, snapshot: &Snapshot) {
        let Ok(_no_unlisted_child) = self.is_closed.try_write() else { return };
        let leaders: Vec<Pid> = self.register().values().filter_map(|guest| Some(guest.leader?.0)).collect();
        // The agent's own helpers stay in its group, and are waited for where they are started.
        let agent = getpid().as_raw_pid();
        let zombies = snapshot
            .processes
            .iter()
            .filter(|process| process.zombie && process.parent == agent && process.group != agent);
        for orphan in zombies.filter_map(|process| Pid::from_raw(process.pid)).filter(|pid| !leaders.contains(pid)) {
            waitpid(Some(orphan), WaitOptions::NOHANG).ok();
        }
    }

    /// Ends every descendant of the agent, and lets no more start.
    pub(super) fn end_all(&self) {
        *self.is_closed.write().unwrap_or_else(PoisonError::into_inner) = true;
        self.end_descendants();
    }

    /// Kills what tasks have left behind in sessions or groups of their own.
    pub(super) fn end_strays(&self) {
        let agent = getpid().as_raw_pid();
        if self.register().is_empty() {
            signal_each(&tree(|process| process.parent == agent && process.group != agent), Signal::KILL);
        }
    }

    fn end_descendants(&self) {
        let descendants = || tree(|process| process.parent == getpid().as_raw_pid());
        let signal_groups = |signal| {
            self.register()
                .values()
                .filter_map(|guest| guest.leader)
                .for_each(|(leader, _)| _ = kill_process_group(leader, signal));
        };
        for signal in [Signal::TERM, Signal::KILL, Signal::KILL] {
            let began = Instant::now();
            signal_groups(signal);
            signal_each(&descendants(), signal);
            while began.elapsed() < GRACE {
                if descendants().is_empty() && self.register().values().all(|guest| guest.leader.is_none()) {
                    return;
                }
                thread::sleep(GLANCE);
            }
        }
    }
}

/// The living processes that `is_root` picks, and their descendants. Empty without `/proc`.
pub(super) fn tree(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let Ok(snapshot) = Snapshot::take() else { return Vec::new() };
    snapshot.trees(is_root).into_iter().filter(|process| !process.zombie).copied().collect()
}

/// Skips a pid that has passed to another process since.
pub(super) fn signal_each(processes: &[Process], signal: Signal) {
    let is_same = |process: &&Process| Process::read(process.pid).is_some_and(|now| now.started == process.started);
    for pid in processes.iter().filter(is_same).filter_map(|process| Pid::from_raw(process.pid)) {
        kill_process(pid, signal).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_taken_by_owners_lengthens_a_timeout_only_for_a_task_that_wants_a_cpu() {
        let allowance_after = |runnable, busy| {
            let guests = Guests::default();
            let leader = Pid::from_raw(i32::MAX).zip(Instant::now().checked_sub(Duration::from_secs(4)));
            guests.register().insert(
                AttemptId(0),
                Guest { leader, allowance: Some(Duration::from_secs(10)), cpus: 1, ..Guest::default() },
            );
            let processes = vec![
                Process { pid: i32::MAX, ..Process::default() },
                Process { pid: i32::MAX - 1, parent: i32::MAX, runnable, ..Process::default() },
            ];
            guests.follow(
                &Snapshot { at: 0.0, cores: 2, idle: 0.0, processes },
                &Usage { seconds: 4.0, busy, ..Usage::default() },
            );
            guests.register()[&AttemptId(0)].allowance.unwrap().as_secs()
        };
        let cases = [(true, 4.0), (true, 3.0), (true, 2.0), (false, 4.0)];
        assert_eq!(cases.map(|(runnable, busy)| allowance_after(runnable, busy)), [14, 12, 10, 10]);
    }
}
