//! Leaves alone the GPUs that an owner uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gleaner_model::{AttemptId, Bytes, GpuSet};

use crate::agent::Agent;
use crate::diagnostics::warn_of;
use crate::platform::nvidia_smi::{self, Card};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// With no guest on it, a GPU that is busier than this percentage is an owner's. A desktop stays below.
const BUSY: f64 = 25.0;
/// A *bystander* is a compute process that hardly uses its GPU, such as a remote-display daemon. It holds less than the
/// first of these, and has been seen for so many looks while its GPU was no busier than that percentage.
const LARGEST_BYSTANDER: Bytes = Bytes(512 << 20);
const LOOKS_AT_A_BYSTANDER: u32 = 5;
const QUIET: f64 = 10.0;
/// Beside a guest, only its memory shows that a bystander has begun to work.
const MOST_GROWTH: Bytes = Bytes(128 << 20);

/// The processes of each guest that has been granted one GPU.
type Holders = BTreeMap<AttemptId, BTreeSet<i32>>;

/// Opens and closes GPUs for as long as the configuration gives guests any. `new_configs` says when it has changed.
pub(crate) fn watch(agent: &Arc<Agent>, has_gpus: bool, new_configs: &Receiver<()>) {
    let mut watcher = GpuWatcher::default();
    let mut is_watching = false;
    loop {
        let is_config_new = match new_configs.recv_timeout(if is_watching { LOOK_EVERY } else { Duration::MAX }) {
            Ok(()) => true,
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        while new_configs.try_recv().is_ok() {}
        let wanted = agent.state().config().0.gpus;
        is_watching = wanted.count() > 0 && has_gpus;
        let open = if is_watching { watcher.look(agent, wanted) } else { wanted };
        let mut state = agent.state();
        state.set_open_gpus(open, is_config_new && wanted.count() > 0);
        agent.start_due(&mut state);
    }
}

/// Remembers what the previous look showed.
#[derive(Default)]
struct GpuWatcher {
    /// The processes on GPUs that were no guest's.
    strangers: BTreeSet<i32>,
    /// The GPUs that guests had.
    granted: BTreeSet<u32>,
    /// The processes that are bystanders or may turn out to be, by their GPUs and pids.
    quiet: BTreeMap<(u32, i32), QuietProcess>,
}

#[derive(Clone, Copy)]
struct QuietProcess {
    looks: u32,
    /// What it held when it was last seen with no guest beside it.
    memory: Bytes,
}

impl QuietProcess {
    /// What is known after another look, if the process still is quiet. `utilization` is `None` if guests have a part in it.
    fn after_look(before: Option<Self>, memory: Option<Bytes>, utilization: Option<f64>) -> Option<Self> {
        let memory = memory.filter(|&memory| memory < LARGEST_BYSTANDER)?;
        match utilization {
            Some(utilization) => (utilization <= QUIET)
                .then(|| Self { looks: before.map_or(0, |it| it.looks).saturating_add(1), memory }),
            None => before.filter(|before| memory.0 <= before.memory.0 + MOST_GROWTH.0),
        }
    }
}

impl GpuWatcher {
    /// Gives those of the `wanted` GPUs that guests may have. Without an answer, that is none, but guests stay.
    fn look(&mut self, agent: &Agent, wanted: GpuSet) -> GpuSet {
        // A guest's process may begin or end while the program runs.
        let mut holders = BTreeMap::new();
        note_holders(agent, &mut holders);
        let cards = nvidia_smi::cards_with_processes().unwrap_or_else(|error| {
            warn_of("no GPU is used while `nvidia-smi` fails", &error);
            Vec::new()
        });
        note_holders(agent, &mut holders);
        let (open, evicted) = self.judge(cards.iter().filter(|card| wanted.contains(card.gpu.index)), &holders);
        for id in evicted {
            agent.guests().evict(id, "an owner is using its GPU", Duration::MAX);
        }
        open.into_iter().collect()
    }

    /// The GPUs that are open, and the guests that have to leave.
    fn judge<'a>(
        &mut self,
        cards: impl Iterator<Item = &'a Card>,
        holders: &BTreeMap<u32, Holders>,
    ) -> (Vec<u32>, Vec<AttemptId>) {
        let before = std::mem::replace(self, Self { granted: holders.keys().copied().collect(), ..Self::default() });
        let mut open = Vec::new();
        let mut evicted = Vec::new();
        let nobody = Holders::new();
        for card in cards {
            let index = card.gpu.index;
            let guests = holders.get(&index).unwrap_or(&nobody);
            let owners_load = (guests.is_empty() && !before.granted.contains(&index)).then_some(card.utilization);
            let mut strangers = strangers(card, guests);
            for (&pid, &memory) in &card.processes {
                if let Some(quiet) =
                    QuietProcess::after_look(before.quiet.get(&(index, pid)).copied(), memory, owners_load)
                {
                    self.quiet.insert((index, pid), quiet);
                    if quiet.looks >= LOOKS_AT_A_BYSTANDER {
                        strangers.remove(&pid);
                    }
                }
            }
            let is_busy = owners_load.is_some_and(|load| load > BUSY);
            if strangers.is_empty() && !is_busy {
                open.push(index);
            }
            // A process that is seen only once may have been a guest's, which came and went between two snapshots.
            if !strangers.is_disjoint(&before.strangers) {
                evicted.extend(guests.keys());
            }
            self.strangers.extend(strangers);
        }
        (open, evicted)
    }
}

/// The processes on the GPU that are no guest's. A guest that does not show on its GPU is either not using it, or is
/// known there by another number, as from a container. Then no process is taken for an owner's.
fn strangers(card: &Card, guests: &Holders) -> BTreeSet<i32> {
    let all_show = guests.values().all(|own| card.processes.keys().any(|pid| own.contains(pid)));
    card.processes.keys().copied().filter(|pid| all_show && guests.values().all(|own| !own.contains(pid))).collect()
}

/// Adds the processes that the guests on each GPU have now.
fn note_holders(agent: &Agent, holders: &mut BTreeMap<u32, Holders>) {
    let grants = Vec::from_iter(agent.state().attempts().queue().gpu_grants());
    let pids = if grants.is_empty() { BTreeMap::new() } else { agent.guests().pids() };
    for (id, grant) in grants {
        for index in grant.indexes() {
            holders.entry(index).or_default().entry(id).or_default().extend(pids.get(&id).into_iter().flatten());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of one GPU, whose guest has the process 10: whether it is open, and how many are evicted.
    fn look(watcher: &mut GpuWatcher, has_guest: bool, utilization: f64, pids: &[i32]) -> (bool, usize) {
        look_at_sizes(watcher, has_guest, utilization, pids.iter().map(|&pid| (pid, 4000)))
    }

    /// The same, with each process's memory in MiB.
    fn look_at_sizes(
        watcher: &mut GpuWatcher,
        has_guest: bool,
        utilization: f64,
        processes: impl IntoIterator<Item = (i32, u64)>,
    ) -> (bool, usize) {
        let mut cards = nvidia_smi::read_cards(&format!("0, GPU-a, 1, {utilization}, X"));
        cards[0].processes = processes.into_iter().map(|(pid, size)| (pid, Some(Bytes(size << 20)))).collect();
        let holders = BTreeMap::from_iter(has_guest.then(|| (0, [(AttemptId(1), [10].into())].into())));
        let (open, evicted) = watcher.judge(cards.iter(), &holders);
        (open == [0], evicted.len())
    }

    #[test]
    fn a_stranger_closes_a_gpu_at_once_and_evicts_its_guest_if_it_stays() {
        let watcher = &mut GpuWatcher::default();
        let seen = [&[10][..], &[10, 7], &[10, 8], &[10, 8], &[10]].map(|pids| look(watcher, true, 99.0, pids));
        assert_eq!(seen, [(true, 0), (false, 0), (false, 0), (false, 1), (true, 0)]);
    }

    #[test]
    fn a_small_process_that_leaves_its_gpu_idle_is_no_owner_until_it_computes_or_grows() {
        let watcher = &mut GpuWatcher::default();
        let mut alone = |load, size| look_at_sizes(watcher, false, load, [(7, size)]).0;
        assert_eq!([(); 5].map(|()| alone(3.0, 260)), [false, false, false, false, true]);
        assert_eq!([(); 6].map(|()| alone(20.0, 260)), [false; 6]);
        assert_eq!([(); 6].map(|()| alone(0.0, 4000)), [false; 6]);
        assert!([(); 5].map(|()| alone(0.0, 260))[4]);
        let beside = [260, 300, 450, 450].map(|size| look_at_sizes(watcher, true, 99.0, [(7, size), (10, 9000)]));
        assert_eq!(beside, [(true, 0), (true, 0), (false, 0), (false, 1)]);
    }

    #[test]
    fn a_guest_under_another_number_is_not_its_own_owner() {
        let watcher = &mut GpuWatcher::default();
        assert_eq!([(); 2].map(|()| look(watcher, true, 99.0, &[7])), [(true, 0); 2]);
        assert_eq!(look(watcher, false, 0.0, &[7]), (false, 0));
    }

    #[test]
    fn load_with_no_process_is_an_owners_unless_a_guest_has_just_left() {
        let watcher = &mut GpuWatcher::default();
        let seen = [(true, 99.0), (false, 99.0), (false, 99.0), (false, 5.0)];
        assert_eq!(seen.map(|(has_guest, load)| look(watcher, has_guest, load, &[]).0), [true, true, false, true]);
    }
}
