//! Telling a broken host from broken tasks.
//!
//! When several tasks fail on a host in a row, the last of them is tried elsewhere. If it succeeds there, the host is
//! quarantined and the others run again. If it fails there too, the host is trusted again, and for longer.

use gleaner_model::{Seconds, TaskId};

use crate::tasks::TaskStates;

/// So many failures in a row raise suspicion. It takes twice as many each time that the host was not to blame.
const FIRST_PATIENCE: usize = 5;
/// A quarantine lasts this long, and twice as long each time.
const FIRST_TERM: Seconds = Seconds(600.0);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trust {
    #[default]
    Trusted,
    /// The host gets no work until this task has been tried elsewhere.
    Suspect(TaskId),
    Quarantined {
        until: Seconds,
    },
}

/// How one sweep's tasks have fared on one host.
#[derive(Default)]
pub(in crate::dispatch) struct TrackRecord {
    trust: Trust,
    /// The tasks that have failed on the host since its last success.
    streak: Vec<TaskId>,
    /// How often the host was suspected and not to blame.
    acquittals: u32,
    quarantines: i32,
}

impl TrackRecord {
    pub fn trust(&self) -> Trust {
        self.trust
    }

    pub fn streak(&self) -> &[TaskId] {
        &self.streak
    }

    /// Returns the failed tasks that are to run again. `has_other_host` says whether this one could do so elsewhere.
    pub fn note_failure(&mut self, task: TaskId, has_other_host: impl FnOnce() -> bool) -> Vec<TaskId> {
        if !self.streak.contains(&task) {
            self.streak.push(task);
        }
        match self.trust {
            Trust::Trusted if self.streak.len() >= FIRST_PATIENCE << self.acquittals.min(8) => {
                if has_other_host() {
                    self.trust = Trust::Suspect(task);
                    return vec![task];
                }
                self.streak.remove(0);
                Vec::new()
            }
            // The task was still running when the host was found out.
            Trust::Quarantined { .. } => std::mem::take(&mut self.streak),
            _ => Vec::new(),
        }
    }

    pub(crate) fn note_success(&mut self) {
        if self.trust == Trust::Trusted {
            self.streak.clear();
        }
    }

    /// Returns the tasks that failed on the host, which are to run again.
    pub fn quarantine(&mut self, now: Seconds) -> Vec<TaskId> {
        self.trust = Trust::Quarantined { until: now + FIRST_TERM * 2_f64.powi(self.quarantines) };
        self.quarantines += 1;
        std::mem::take(&mut self.streak)
    }

    pub(crate) fn pardon(&mut self) {
        self.acquittals += u32::from(matches!(self.trust, Trust::Suspect(_)));
        self.streak.clear();
        self.trust = Trust::Trusted;
    }

    /// Forgets the failures of tasks that the sweep no longer has.
    pub fn forget_dropped(&mut self, tasks: &TaskStates) {
        self.streak.retain(|&task| tasks.has(task));
        if matches!(self.trust, Trust::Suspect(probe) if !tasks.has(probe)) {
            self.trust = Trust::Trusted;
        }
    }
}
