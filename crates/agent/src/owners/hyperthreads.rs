//! Keeping guests off the cores on which owners compute.
//!
//! A guest on the other hyperthread of an owner's core slows that owner, whatever its priority. The owner does not wait
//! for a CPU, so nothing shows it.

use std::collections::{BTreeMap, VecDeque};

use gleaner_model::Seconds;

use crate::platform::clock::uptime;
use crate::platform::cores::{self, Cpus};
use crate::run::Guests;

const LOOK_INTERVAL: Seconds = Seconds(1.0);
/// A core is an owner's if it has run owners' programs for this share of the time.
const BUSY: f64 = 0.5;
/// A process may be started with the guests' CPUs just as those change, so several of the latest sets count as the agent's.
const SETS_REMEMBERED: usize = 8;

#[derive(Default)]
pub(super) struct CoreKeeper {
    /// The agent's own CPUs, and the same by core.
    all: Cpus,
    cores: Vec<Cpus>,
    /// When the CPUs were last looked at, and the time that each had run owners' programs by then.
    last_look: (Seconds, BTreeMap<usize, f64>),
    /// The sets of CPUs that guests have been given, the present one first.
    given: VecDeque<Cpus>,
}

impl CoreKeeper {
    /// How many CPUs guests are kept to, unless they may use them all.
    pub(super) fn cpu_limit(&self) -> Option<u32> {
        self.given.front().filter(|&cpus| *cpus != self.all).map(|cpus| cpus.len() as u32)
    }

    pub(super) fn check(&mut self, guests: &Guests) {
        let now = uptime();
        if now - self.last_look.0 < LOOK_INTERVAL {
            return;
        }
        // Without guests, a set that is in force is still kept up to date, as the next guest will begin with it.
        let is_needed = self.cpu_limit().is_some() || !guests.is_empty() && cores::has_hyperthreads();
        let times = if is_needed { cores::unniced_time() } else { BTreeMap::new() };
        let (then, before) = std::mem::replace(&mut self.last_look, (now, times));
        let Some(all) = is_needed.then(|| cores::affinity(0)).flatten() else { return };
        if all != self.all {
            self.cores = cores::by_core(&all);
            self.all = all;
        }
        let busy = |cpu| Some((self.last_look.1.get(&cpu)? - before.get(&cpu)?) / (now - then).0);
        let cpus = cpus_for_guests(&self.cores, |cpu| busy(cpu).unwrap_or(0.0));
        if *self.given.front().unwrap_or(&self.all) != cpus {
            self.keep_to(cpus, guests);
        }
    }

    /// A thread that has chosen other CPUs for itself keeps them.
    fn keep_to(&mut self, cpus: Cpus, guests: &Guests) {
        guests.start_on(cpus.clone());
        for thread in guests.pids().into_values().flatten().flat_map(cores::threads_of) {
            if cores::affinity(thread).is_some_and(|own| own == self.all || self.given.contains(&own)) {
                cores::set_affinity(thread, &cpus);
            }
        }
        self.given.push_front(cpus);
        self.given.truncate(SETS_REMEMBERED);
    }
}

/// The CPUs of all cores but those with hyperthreads on which an owner is `busy`. Guests always keep the least busy core,
/// so that they are never without a CPU.
fn cpus_for_guests(cores: &[Cpus], busy: impl Fn(usize) -> f64) -> Cpus {
    let mut loads = Vec::from_iter(cores.iter().map(|core| (core.iter().map(|&cpu| busy(cpu)).sum::<f64>(), core)));
    loads.sort_by(|one, other| one.0.total_cmp(&other.0));
    let is_for_guests = |&(rank, &(load, core)): &(usize, &(f64, &Cpus))| rank == 0 || load < BUSY || core.len() == 1;
    loads.iter().enumerate().filter(is_for_guests).flat_map(|(_, (_, core))| core.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left_to_guests(busy: [f64; 5]) -> Vec<usize> {
        let cores = [Cpus::from([0, 2]), Cpus::from([1, 3]), Cpus::from([4])];
        Vec::from_iter(cpus_for_guests(&cores, |cpu| busy[cpu]))
    }

    #[test]
    fn an_owner_gets_a_whole_core_even_if_it_moves_between_that_cores_hyperthreads() {
        assert_eq!(left_to_guests([0.1, 0.0, 0.2, 0.0, 0.0]), [0, 1, 2, 3, 4]);
        assert_eq!(left_to_guests([1.0, 0.0, 0.0, 0.0, 0.0]), [1, 3, 4]);
        assert_eq!(left_to_guests([0.0, 0.4, 0.0, 0.4, 1.0]), [0, 2, 4]);
    }

    #[test]
    fn guests_keep_the_least_busy_core() {
        assert_eq!(left_to_guests([1.0, 0.8, 1.0, 0.0, 1.0]), [1, 3, 4]);
    }
}
