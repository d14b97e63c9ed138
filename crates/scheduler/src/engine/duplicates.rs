//! A task that the plan runs once more beside a reader. That attempt stands for a transfer, and settles nothing.

use gleaner_model::{FileId, HostId, Seconds, TaskId};

use super::lane::Slot;
use super::{Attempt, Engine};

impl Engine {
    /// The rank, task and seat of one that is next in a free lane of the host, and can start.
    pub(super) fn duplicate_due(&self, host: HostId) -> Option<(u32, TaskId, Slot)> {
        let lanes = self.lanes[host.index()].iter().zip(0..).filter(|_| !self.duplicates.is_empty());
        let mut heads = lanes.filter_map(|(lane, slot)| {
            let &(rank, task) = lane.duplicates.first().filter(|_| lane.running.is_none())?;
            let is_next = lane.queue.first().is_none_or(|&(other, _)| rank < other) && !lane.is_kept_from(rank);
            (is_next && self.waits_of(task) == 0).then_some((rank, task, Slot { host, slot }))
        });
        heads.next().filter(|&(_, task, _)| self.has_room_for(task, host))
    }

    pub(super) fn start_duplicate(&mut self, (rank, task, seat): (u32, TaskId, Slot), now: Seconds) -> Attempt {
        self.forget_duplicate(rank, task, seat);
        let attempt = Attempt { is_duplicate: true, ..self.attempt(task, rank, seat, now) };
        self.lanes[seat.host.index()][seat.slot as usize].running = Some(attempt.id);
        self.attempts.insert(attempt.id, attempt);
        self.locate_inputs(task);
        self.supply(&attempt, now);
        attempt
    }

    /// An attempt waits only for duplicates that rank before it, so no two can wait for each other.
    pub(super) fn is_duplicated_for(&self, reader: &Attempt, file: FileId) -> bool {
        let Some(maker) = self.carrier.makers[file.index()] else { return false };
        let is_near = |host| self.storage().disk(host) == self.storage().disk(reader.host);
        let is_running =
            |it: &Attempt| it.is_duplicate && !it.is_cancelled && it.task == maker && it.rank < reader.rank;
        self.duplicates.range((maker, 0)..(maker, reader.rank)).any(|(_, seat)| is_near(seat.host))
            || self.attempts.values().any(|attempt| is_running(attempt) && is_near(attempt.host))
    }

    /// The task's duplicates can start whenever it can.
    pub(super) fn stir_duplicates(&mut self, task: TaskId) {
        self.stirred.extend(self.duplicates.range((task, 0)..=(task, u32::MAX)).map(|(_, seat)| seat.host));
    }

    /// Those that the attempt has overtaken in its lanes give way to transfers.
    pub(super) fn drop_overtaken(&mut self, attempt: &Attempt, now: Seconds) {
        if self.duplicates.is_empty() {
            return;
        }
        let lanes =
            self.lanes[attempt.host.index()].iter().zip(0..).filter(|(lane, _)| lane.running == Some(attempt.id));
        let overtaken = Vec::from_iter(lanes.flat_map(|(lane, slot)| {
            let seat = Slot { host: attempt.host, slot };
            lane.duplicates
                .iter()
                .take_while(|(rank, _)| *rank <= attempt.rank)
                .map(move |&(rank, task)| (rank, task, seat))
        }));
        overtaken.iter().for_each(|&(rank, task, seat)| self.forget_duplicate(rank, task, seat));
        if !overtaken.is_empty() {
            self.supply_all(now);
        }
    }

    /// All that have not begun. Their readers then have to be supplied.
    pub(super) fn drop_duplicates(&mut self) {
        for ((task, rank), seat) in std::mem::take(&mut self.duplicates) {
            self.forget_duplicate(rank, task, seat);
        }
        let staging = self.attempts.values().filter(|attempt| attempt.is_duplicate && !attempt.has_begun);
        Vec::from_iter(staging.map(|attempt| attempt.id)).into_iter().for_each(|id| self.cancel(id));
    }

    fn forget_duplicate(&mut self, rank: u32, task: TaskId, seat: Slot) {
        self.duplicates.remove(&(task, rank));
        self.lanes[seat.host.index()][seat.slot as usize].duplicates.remove(&(rank, task));
        self.lift_appointment(rank);
    }
}
