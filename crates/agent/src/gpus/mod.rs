//! Finding the host's GPUs, and leaving alone those that an owner uses.

mod smi;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gleaner_model::{AttemptId, GpuSet, Platform, SweepId};
use gleaner_protocol::{FromAgent, VISIBLE_GPUS};
use smi::Card;

use super::house::House;
use super::line::Outgoing;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// With no guest on it, a GPU that is busier than this percentage is an owner's. A desktop stays below.
const BUSY: f64 = 25.0;

/// The processes of each guest that has been granted one GPU.
type Holders = BTreeMap<AttemptId, BTreeSet<i32>>;

pub(super) fn platform() -> Platform {
    let (system, cards) = (rustix::system::uname(), smi::cards().unwrap_or_default());
    Platform {
        os: system.sysname().to_string_lossy().into_owned(),
        arch: system.machine().to_string_lossy().into_owned(),
        gpus: cards.into_iter().map(|card| card.gpu).collect(),
        gpu_lists: Vec::from_iter(env::var_os(VISIBLE_GPUS).map(|list| list.to_string_lossy().into_owned())),
    }
}

/// The value that the sweep's `setup` leaves `CUDA_VISIBLE_DEVICES` with, or nothing if it is unset.
pub(super) fn list_of(house: &House, sweep: SweepId) -> Vec<String> {
    let list = house.state().settings.get(&sweep).and_then(|setting| setting.variable(VISIBLE_GPUS));
    Vec::from_iter(list.map(|list| list.to_string_lossy().into_owned()))
}

/// Opens and closes GPUs for as long as the terms give guests any. `terms` says when new ones have come.
pub(super) fn watch(house: &Arc<House>, has_cards: bool, terms: &Receiver<()>) {
    let (mut watcher, mut wanted) = (Watcher::default(), GpuSet::default());
    loop {
        let has_terms =
            match terms.recv_timeout(if wanted.count() > 0 && has_cards { LOOK_EVERY } else { Duration::MAX }) {
                Err(RecvTimeoutError::Disconnected) => return,
                heard => heard.is_ok(),
            };
        terms.try_iter().for_each(drop);
        wanted = house.state().terms.0.gpus;
        let open = if wanted.count() > 0 && has_cards { watcher.look(house, wanted) } else { wanted };
        let mut state = house.state();
        let before = state.docket.gpus.open();
        state.docket.gpus.set_open(open);
        if state.docket.gpus.open() != before || has_terms && wanted.count() > 0 {
            for (id, grant) in state.docket.gpu_grants() {
                state.send(Outgoing::Message(FromAgent::GpuGrant(id, grant)));
            }
            state.send(Outgoing::Message(FromAgent::Gpus(state.docket.gpus.open())));
        }
        house.start_due(&mut state);
    }
}

/// What the previous look showed.
#[derive(Default)]
struct Watcher {
    strangers: BTreeSet<i32>,
    granted: BTreeSet<u32>,
}

impl Watcher {
    /// Gives those of the `wanted` GPUs that guests may have. Without an answer, that is none, but guests stay.
    fn look(&mut self, house: &House, wanted: GpuSet) -> GpuSet {
        // A guest's process may begin or end while the program runs.
        let mut holders = BTreeMap::new();
        note_holders(house, &mut holders);
        let cards = smi::cards_with_processes().unwrap_or_default();
        note_holders(house, &mut holders);
        let (open, evicted) = self.judge(cards.iter().filter(|card| wanted.contains(card.gpu.index)), &holders);
        evicted.into_iter().for_each(|id| house.guests.evict(id, "an owner is using its GPU", Duration::MAX));
        open.into_iter().collect()
    }

    /// The GPUs that are open, and the guests that have to leave.
    fn judge<'a>(
        &mut self,
        cards: impl Iterator<Item = &'a Card>,
        holders: &BTreeMap<u32, Holders>,
    ) -> (Vec<u32>, Vec<AttemptId>) {
        let before =
            std::mem::replace(self, Self { strangers: BTreeSet::new(), granted: holders.keys().copied().collect() });
        let (mut open, mut evicted, nobody) = (Vec::new(), Vec::new(), Holders::new());
        for card in cards {
            let (index, guests) = (card.gpu.index, holders.get(&card.gpu.index).unwrap_or(&nobody));
            let strangers = strangers(card, guests);
            let is_busy = card.utilization > BUSY && guests.is_empty() && !before.granted.contains(&index);
            open.extend((strangers.is_empty() && !is_busy).then_some(index));
            // One that is seen only once may have been a guest's, which came and went between two snapshots.
            evicted.extend(guests.keys().filter(|_| !strangers.is_disjoint(&before.strangers)));
            self.strangers.extend(strangers);
        }
        (open, evicted)
    }
}

/// A guest that does not show on its GPU is either not using it, or is known there by another number, as from a
/// container. Then no process is taken for an owner's.
fn strangers(card: &Card, guests: &Holders) -> BTreeSet<i32> {
    let all_show = guests.values().all(|own| card.pids.iter().any(|pid| own.contains(pid)));
    card.pids.iter().copied().filter(|pid| all_show && guests.values().all(|own| !own.contains(pid))).collect()
}

fn note_holders(house: &House, holders: &mut BTreeMap<u32, Holders>) {
    let grants = Vec::from_iter(house.state().docket.gpu_grants());
    let pids = if grants.is_empty() { BTreeMap::new() } else { house.guests.pids() };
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
    fn look(watcher: &mut Watcher, has_guest: bool, utilization: f64, pids: &[i32]) -> (bool, usize) {
        let mut cards = smi::read_cards(&format!("0, GPU-a, 1, {utilization}, X"));
        cards[0].pids = pids.to_vec();
        let holders = BTreeMap::from_iter(has_guest.then(|| (0, [(AttemptId(1), [10].into())].into())));
        let (open, evicted) = watcher.judge(cards.iter(), &holders);
        (open == [0], evicted.len())
    }

    #[test]
    fn a_stranger_closes_a_gpu_at_once_and_evicts_its_guest_if_it_stays() {
        let watcher = &mut Watcher::default();
        let seen = [&[10][..], &[10, 7], &[10, 8], &[10, 8], &[10]].map(|pids| look(watcher, true, 99.0, pids));
        assert_eq!(seen, [(true, 0), (false, 0), (false, 0), (false, 1), (true, 0)]);
    }

    #[test]
    fn a_guest_under_another_number_is_not_its_own_owner() {
        let watcher = &mut Watcher::default();
        assert_eq!([(); 2].map(|()| look(watcher, true, 99.0, &[7])), [(true, 0); 2]);
        assert_eq!(look(watcher, false, 0.0, &[7]), (false, 0));
    }

    #[test]
    fn load_with_no_process_is_an_owners_unless_a_guest_has_just_left() {
        let watcher = &mut Watcher::default();
        let seen = [(true, 99.0), (false, 99.0), (false, 99.0), (false, 5.0)];
        assert_eq!(seen.map(|(has_guest, load)| look(watcher, has_guest, load, &[]).0), [true, true, false, true]);
    }
}
