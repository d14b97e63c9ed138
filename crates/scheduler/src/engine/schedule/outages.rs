//! Which tasks are kept from a host that is expected to go off before they would end.

use gleaner_model::{HostId, Seconds, TaskId};
use gleaner_predict::OutageOutlook;

use super::Schedule;
use crate::leases;

/// A task waits for its host to come back if it has less chance than this now, however much other work waits.
const EVEN_CHANCE: f64 = 0.5;
/// A safer host is looked for among so many of those that should stay up longest.
const SAFEST_HOSTS: usize = 32;

/// How a task would fare on a host that may well go off before it ends.
#[derive(Clone, Copy)]
struct Exposure {
    /// The chance that the host lasts.
    chance: f64,
    /// Whether the task would be safe there after one of the host's coming breaks.
    fits_later: bool,
}

impl Schedule {
    /// `None` unless the task is at risk if it begins on the host after `wait`.
    fn exposure(&self, task: TaskId, host: HostId, wait: Seconds) -> Option<Exposure> {
        let capacity = self.hosts.capacity(host)?;
        let outlook = capacity.outlook()?;
        let length =
            capacity.unbroken_time(self.known_time(task, host)?, self.costs.waiting(self.needs(task), capacity));
        let start = self.hosts.age_of_estimate(host, self.polled) + wait;
        if self.needs(task).may_move {
            let run =
                outlook.with_checkpoints(start, length, leases::longest_shutdown(self.needs(task), capacity.lease));
            // Waiting for the host would gain nothing, as the task keeps its work there unless another host takes it.
            return run.is_at_risk().then_some(Exposure { chance: run.chance, fits_later: false });
        }
        (length > outlook.safe_time(start)).then(|| Exposure {
            chance: outlook.chance_to_last(start, length),
            fits_later: outlook.first_start(start, length).is_some(),
        })
    }

    /// Whether the task is at risk on the host, and had better be left to hosts on which it is not.
    pub(super) fn is_safer_elsewhere(&self, task: TaskId, host: HostId) -> bool {
        self.exposure(task, host, Seconds::ZERO).is_some_and(|exposure| self.has_better_hosts(task, host, exposure))
    }

    /// Whether other hosts are safe for the task now. Unless its chance here is poor, they must also be so many that it
    /// would wait for them no longer than it would take here, with the tries that fail.
    fn has_better_hosts(&self, task: TaskId, host: HostId, Exposure { chance, fits_later }: Exposure) -> bool {
        let is_poor = chance < if fits_later { EVEN_CHANCE } else { OutageOutlook::SLIM_CHANCE };
        let slots_needed = if is_poor {
            1.0
        } else {
            self.open_count().saturating_sub(1) as f64 * chance / (1.0 - chance).max(1e-9) / 2.0
        };
        let is_safe = |&other: &HostId| {
            other != host
                && self.may_use(task, other)
                && !self.is_suspect(task, other)
                && self.exposure(task, other, Seconds::ZERO).is_none()
        };
        let mut slots = 0;
        self.hosts.safest().take(SAFEST_HOSTS).filter(is_safe).any(|other| {
            slots += self.hosts.capacity(other).map_or(0, |capacity| capacity.slots);
            f64::from(slots) >= slots_needed
        })
    }

    /// Whether the task is not to begin on the host after `wait`, even if it is queued there.
    ///
    /// It is put off only if something is sure to come of that. Either it fits after one of the host's breaks, and the
    /// host is then back or has stayed on, or it [is stranded](Self::is_stranded), and a safer host takes it.
    pub(crate) fn is_put_off(&self, task: TaskId, host: HostId, wait: Seconds) -> bool {
        match self.exposure(task, host, wait) {
            Some(exposure @ Exposure { fits_later: true, chance }) => {
                chance < OutageOutlook::SLIM_CHANCE || self.has_better_hosts(task, host, exposure)
            }
            Some(exposure) => self.is_adaptive() && self.has_better_hosts(task, host, exposure),
            None => false,
        }
    }

    /// Whether the task is too long for every stretch in which the host is up, and so waits for a safer host to take it.
    pub(crate) fn is_stranded(&self, task: TaskId, host: HostId) -> bool {
        let exposure = self.exposure(task, host, Seconds::ZERO);
        exposure.is_some_and(|exposure| !exposure.fits_later && self.has_better_hosts(task, host, exposure))
    }
}
