//! The attempts under way, and the only place that signals them.
//!
//! A task leads its own process group. Its pid stays reserved until it is reaped, which happens
//! only after it has left this register, so a signal can never reach a stranger.

mod ending;
mod pausing;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gleaner_collectors::{Process, Snapshot, Usage};
use gleaner_model::{AttemptId, Seconds};
use gleaner_protocol::{AttemptProgress, Exit, Order};
use pausing::Pause;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process_group, waitpid};

use super::budget::Lodger;
use super::checkpoint::Stamps;
use super::family::Family;
use super::headway::{Headway, Sighting};
use super::invocation::Invocation;

/// From asking a process to end until making it.
pub(super) const GRACE: Duration = Duration::from_secs(2);
pub(super) const GLANCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Guests {
    register: Mutex<BTreeMap<AttemptId, Guest>>,
    /// Read-locked while a child exists that the register does not show. True once none may start.
    is_closed: RwLock<bool>,
}

pub(super) struct Guest {
    pub(super) order: Arc<Order>,
    leader: Option<(Pid, Instant)>,
    has_exited: bool,
    /// Its timeout, plus the time that it has spent waiting for a CPU.
    allowance: Option<Duration>,
    /// Its clock stands still in a pause.
    headway: Headway,
    /// How many threads it has lately wanted to run.
    appetite: f64,
    pause: Option<Pause>,
    paused_before: Duration,
    /// In bytes: what it is expected to take, and what it had at the latest sample.
    promised: u64,
    resident: u64,
    stopped: Option<Exit>,
    saving: Option<JoinHandle<Option<Stamps>>>,
    leave_by: Option<Instant>,
}

/// How a guest fared.
#[derive(Default)]
pub(super) struct Stay {
    /// Why it was ended, if it was.
    pub(super) stopped: Option<Exit>,
    pub(super) headway: Headway,
    pub(super) paused: Seconds,
}

/// Where a guest stands that is still on the register.
#[derive(Default)]
pub(super) struct Progress {
    /// The time since it started, less what it has spent paused or waiting for a CPU that owners had.
    pub(super) own_time: Duration,
    pub(super) is_paused: bool,
    /// It has been told to end.
    pub(super) is_stopped: bool,
    /// It has been asked for a checkpoint, and still has time for that.
    pub(super) is_saving: bool,
}

impl Guest {
    fn deadline(&self) -> Option<Instant> {
        let (_, started) = self.leader.filter(|_| self.is_staying() && self.pause.is_none())?;
        started.checked_add(self.allowance?.saturating_add(self.paused_before))
    }

    fn is_staying(&self) -> bool {
        self.leader.is_some() && self.stopped.is_none() && !self.has_exited
    }

    fn family(&self, attempt: AttemptId) -> Option<Family> {
        self.leader.map(|(leader, _)| Family { attempt, leader })
    }
}

impl Guests {
    fn register(&self) -> MutexGuard<'_, BTreeMap<AttemptId, Guest>> {
        self.register.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.register().is_empty()
    }

    pub(super) fn attempts(&self, is_wanted: impl Fn(&Guest) -> bool) -> Vec<AttemptId> {
        self.register().iter().filter(|(_, guest)| is_wanted(guest)).map(|(&attempt, _)| attempt).collect()
    }

    pub(super) fn admit(&self, order: &Arc<Order>, promised: u64) {
        let guest = Guest {
            order: order.clone(),
            leader: None,
            has_exited: false,
            allowance: order.timeout.map(Seconds::duration),
            headway: Headway::default(),
            appetite: order.cpus.into(),
            pause: None,
            paused_before: Duration::ZERO,
            promised,
            resident: 0,
            stopped: None,
            saving: None,
            leave_by: None,
        };
        self.register().insert(order.attempt, guest);
    }

    pub(super) fn start(&self, attempt: AttemptId, invocation: &Invocation) -> io::Result<Pid> {
        let is_closed = self.is_closed.read().unwrap_or_else(PoisonError::into_inner);
        if *is_closed || self.register().get(&attempt).is_none_or(|guest| guest.stopped.is_some()) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let leader = invocation.spawn()?;
        if let Some(guest) = self.register().get_mut(&attempt) {
            guest.leader = Some((leader, Instant::now()));
            if guest.stopped.is_some() {
                kill_process_group(leader, Signal::KILL).ok();
            }
        }
        Ok(leader)
    }

    pub(super) fn progress(&self, attempt: AttemptId) -> Progress {
        let register = self.register();
        let Some(guest) = register.get(&attempt) else { return Progress { is_stopped: true, ..Progress::default() } };
        let elapsed = guest.leader.map_or(Duration::ZERO, |(_, started)| started.elapsed());
        Progress {
            own_time: elapsed.saturating_sub(guest.paused_for()).saturating_sub(guest.headway.held.duration()),
            is_paused: guest.pause.is_some(),
            is_stopped: guest.stopped.is_some(),
            is_saving: guest.saving.as_ref().is_some_and(|saving| !saving.is_finished()),
        }
    }

    /// Takes the attempt off the register and runs `reap`.
    pub(super) fn dismiss<T>(&self, attempt: AttemptId, reap: impl FnOnce() -> T) -> (Stay, T) {
        let _unlisted_child = self.is_closed.read();
        let guest = self.register().remove(&attempt);
        let stay = guest.map(|mut guest| {
            guest.wake();
            Stay { paused: guest.paused_for().into(), stopped: guest.stopped, headway: guest.headway }
        });
        (stay.unwrap_or_default(), reap())
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.register().values().filter_map(Guest::deadline).min()
    }

    /// Visits each guest that has processes in the snapshot.
    fn with_members(&self, snapshot: &Snapshot, mut visit: impl FnMut(&mut Guest, &[Process])) {
        let families = Vec::from_iter(self.register().iter().filter_map(|(&attempt, guest)| guest.family(attempt)));
        for (family, members) in families.iter().zip(Family::sort(&families, snapshot)) {
            if let Some(guest) = self.register().get_mut(&family.attempt).filter(|_| !members.is_empty()) {
                visit(guest, &members);
            }
        }
    }

    /// Notes each task's headway, and lengthens its timeout by the time that owners took from it.
    pub(super) fn follow(&self, snapshot: &Snapshot, owners: &Usage) {
        let awake = self
            .register()
            .values()
            .filter(|guest| guest.pause.is_none())
            .fold((0, 0), |(count, cpus), guest| (count + 1, guest.order.cpus.max(1).saturating_add(cpus)));
        let (cores, contention) = (f64::from(snapshot.cores), Headway::contention(owners, snapshot.cores, awake.1));
        let lost = 1.0 - (cores * (1.0 - owners.utilization()) / f64::from(awake.0).clamp(1.0, cores)).min(1.0);
        self.with_members(snapshot, |guest, members| {
            guest.resident = members.iter().map(|member| member.resident).sum();
            let Some((_, started)) = guest.leader.filter(|_| guest.pause.is_none()) else { return };
            let (ran, sighting) = (started.elapsed().saturating_sub(guest.paused_before).into(), Sighting::of(members));
            if sighting.is_runnable {
                let credit = Seconds(owners.seconds).min(ran - guest.headway.ran).max(Seconds::ZERO) * lost;
                guest.allowance = guest.allowance.map(|allowance| allowance.saturating_add(credit.duration()));
            }
            guest.headway.note(ran, sighting, guest.order.cpus.max(1), contention);
        });
    }

    pub(super) fn strides(&self) -> Vec<AttemptProgress> {
        let stride = |(&attempt, guest): (_, &Guest)| {
            let Headway { ran, surely_held, .. } = guest.headway;
            let paused = guest.paused_for().into();
            AttemptProgress {
                attempt,
                ran: ran + paused,
                held: surely_held + paused,
                is_yielding: guest.pause.is_some(),
            }
        };
        self.register().iter().map(stride).filter(|stride| stride.ran > Seconds::ZERO).collect()
    }

    /// The bytes that guests are expected to take yet.
    pub(super) fn unclaimed_memory(&self) -> u64 {
        self.register().values().map(|guest| guest.promised.saturating_sub(guest.resident)).fold(0, u64::saturating_add)
    }

    pub(super) fn lodgers(&self, snapshot: &Snapshot) -> Vec<Lodger> {
        let mut lodgers = Vec::new();
        self.with_members(snapshot, |guest, members| {
            let size = members.iter().map(Process::own_memory).sum();
            lodgers.push(Lodger { order: guest.order.clone(), size, is_leaving: !guest.is_staying() });
        });
        lodgers
    }

    pub(super) fn pids(&self) -> BTreeMap<AttemptId, Vec<i32>> {
        let mut pids = BTreeMap::new();
        if let Ok(snapshot) = Snapshot::take() {
            self.with_members(&snapshot, |guest, members| {
                pids.insert(guest.order.attempt, members.iter().map(|member| member.pid).collect());
            });
        }
        pids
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
}

#[cfg(test)]
mod tests;
