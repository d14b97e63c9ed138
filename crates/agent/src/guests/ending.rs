//! Ending guests, and asking for their checkpoints first.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gleaner_model::AttemptId;
use gleaner_protocol::Exit;
use rustix::process::{Signal, getpid, kill_process_group};

use super::{GLANCE, GRACE, Guest, Guests};
use crate::checkpoint::{self, Stamps};
use crate::family::{Family, signal_each, tree};

impl Guests {
    /// Ends the attempt's whole family: TERM, then KILL. One that is saving gets no more time.
    pub(crate) fn stop(self: &Arc<Self>, attempt: AttemptId, why: Exit) {
        let mut register = self.register();
        let Some(guest) = register.get_mut(&attempt) else { return };
        guest.leave_by = Some(Instant::now());
        let Some(family) = guest.give_notice(attempt, why) else { return };
        let guests = self.clone();
        if thread::Builder::new().spawn(move || guests.end_family(family)).is_err() {
            kill_process_group(family.leader, Signal::KILL).ok();
        }
    }

    fn end_family(&self, family: Family) {
        let mut escaped = family.members();
        escaped.retain(|process| process.group != family.leader.as_raw_pid());
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(_still_ours) = self.register().get(&family.attempt) {
                kill_process_group(family.leader, signal).ok();
            }
            signal_each(&escaped, signal);
            thread::sleep(GRACE);
        }
    }

    /// Ends the attempt through no fault of its own. If it saves checkpoints, it has its grace to do so, up to `most`.
    pub(crate) fn evict(self: &Arc<Self>, attempt: AttemptId, reason: &str, most: Duration) {
        let why = Exit::Evicted(reason.into());
        let mut register = self.register();
        // One that has just finished keeps its result.
        let Some(guest) = register.get_mut(&attempt).filter(|guest| !guest.has_exited) else { return };
        let Some(grace) = guest.order.checkpoint.as_ref().map(|checkpoint| checkpoint.grace.duration()) else {
            drop(register);
            return self.stop(attempt, why);
        };
        guest.leave_by = guest.leave_by.into_iter().chain(Instant::now().checked_add(grace.min(most))).min();
        let Some(family) = guest.give_notice(attempt, why) else { return };
        let (guests, order) = (self.clone(), guest.order.clone());
        let is_late = move || guests.register().get(&attempt).is_none_or(Guest::is_late);
        guest.saving = thread::Builder::new().spawn(move || checkpoint::take(&order, family, is_late)).ok();
        if guest.saving.is_none() {
            kill_process_group(family.leader, Signal::KILL).ok();
        }
    }

    /// At the service's wish, so with all of the task's grace.
    pub(crate) fn evict_as_told(self: &Arc<Self>, attempt: AttemptId) {
        self.evict(attempt, "it is to go on elsewhere or later", Duration::MAX);
    }

    /// Notes that the leader has exited, and waits for a checkpoint under way. Gives its files if they are whole.
    pub(crate) fn await_checkpoint(&self, attempt: AttemptId) -> Option<Stamps> {
        let saving = self.register().get_mut(&attempt).and_then(|guest| {
            guest.has_exited = true;
            guest.saving.take()
        });
        saving?.join().ok()?
    }

    pub(crate) fn stop_overdue(self: &Arc<Self>) {
        let overdue = self.attempts(|guest| guest.deadline().is_some_and(|deadline| deadline <= Instant::now()));
        overdue.into_iter().for_each(|attempt| self.stop(attempt, Exit::TimedOut));
    }

    /// Ends every descendant of the agent, and lets no more start.
    pub(crate) fn end_all(&self) {
        *self.is_closed.write().unwrap_or_else(std::sync::PoisonError::into_inner) = true;
        let descendants = || tree(|process| process.parent == getpid().as_raw_pid());
        for signal in [Signal::TERM, Signal::KILL, Signal::KILL] {
            let began = Instant::now();
            for (leader, _) in self.register().values().filter_map(|guest| guest.leader) {
                kill_process_group(leader, signal).ok();
            }
            signal_each(&descendants(), signal);
            while began.elapsed() < GRACE {
                if descendants().is_empty() && self.register().values().all(|guest| guest.leader.is_none()) {
                    return;
                }
                thread::sleep(GLANCE);
            }
        }
    }

    /// Kills what tasks have left behind in sessions or groups of their own.
    pub(crate) fn end_strays(&self) {
        let agent = getpid().as_raw_pid();
        if self.is_empty() {
            signal_each(&tree(|process| process.parent == agent && process.group != agent), Signal::KILL);
        }
    }
}

impl Guest {
    /// Wakes it to be ended. `None` if it has not started, or has had its notice.
    fn give_notice(&mut self, attempt: AttemptId, why: Exit) -> Option<Family> {
        self.stopped.is_none().then(|| self.stopped = Some(why))?;
        self.wake();
        self.family(attempt)
    }

    fn is_late(&self) -> bool {
        self.leave_by.is_some_and(|time| time <= Instant::now())
    }
}
