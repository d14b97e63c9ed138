//! What a later plan starts from: slots, links and files, as the running tasks leave them.

use gleaner_model::{Bar, Direction, Seconds, Storage, TaskId, Transfer, Workload};

use super::carrier::Turn;
use super::lane::Slot;
use super::{Attempt, Engine};

impl Engine {
    pub(super) fn running_bars(&self, storage: &Storage, now: Seconds) -> Vec<Bar> {
        let running = self.seats().filter_map(|(seat, lane)| {
            let attempt = self.attempts.get(&lane.running?)?;
            Some(taken(seat, attempt.task, self.end_of(attempt, storage, now)))
        });
        running.collect()
    }

    /// `storage` knows better when its inputs come, as it counts other attempts' on the same link.
    fn end_of(&self, attempt: &Attempt, storage: &Storage, now: Seconds) -> Seconds {
        let inputs = self
            .workload
            .file_graph
            .inputs(attempt.task)
            .iter()
            .filter(|_| !attempt.has_begun && !attempt.is_cancelled);
        let supplied = inputs.filter_map(|&file| storage.since(file, Some(storage.disk(attempt.host)))).max();
        let delay = supplied.map(|supplied| supplied - self.wait_for_inputs(attempt.task, attempt.host));
        self.time_left(attempt, now).mean + delay.unwrap_or_default().max(Seconds::ZERO)
    }

    /// Free slots that a plan cannot count on for now. Only a timetable has to know: otherwise others take their work.
    fn withheld_bars(&self, now: Seconds) -> Vec<Bar> {
        let free = self.seats().filter(|(_, lane)| lane.running.is_none() && !self.timetable.entries.is_empty());
        let withheld = free.filter_map(|(seat, lane)| {
            let is_overdue = lane.taken_until <= now && !self.has_room(seat.host);
            let end = if is_overdue { self.timetable.end - now } else { self.free_after(lane, now).mean };
            (end > Seconds::ZERO).then(|| taken(seat, TaskId::default(), end))
        });
        withheld.collect()
    }

    /// A workload of `tasks`, which is sorted, and the slots that are taken. Times count from `now`.
    pub(super) fn outset(&self, tasks: &[TaskId], now: Seconds) -> (Workload, Vec<Bar>) {
        let (mut rest, graph) = (self.workload.subset(tasks), &self.workload.graph);
        let mut storage = self.storage_ahead(now);
        let taken = [self.running_bars(&storage, now), self.withheld_bars(now)].concat();
        let mut gates = vec![Seconds::ZERO; graph.gates().len()];
        let running = self.attempts.values().filter(|it| !it.is_cancelled && self.pool.get(it.host).is_some());
        let mut ends = Vec::from_iter(running.map(|attempt| (attempt, self.end_of(attempt, &storage, now))));
        ends.sort_by_key(|&(attempt, end)| (attempt.is_duplicate, attempt.task, end));
        ends.dedup_by_key(|(attempt, _)| (attempt.task, attempt.is_duplicate.then_some(attempt.id)));
        for (attempt, end) in ends {
            let done = self.foresee_outputs(attempt, end, &mut storage);
            for gate in graph.held_by(attempt.task).iter().filter(|_| !attempt.is_duplicate) {
                gates[gate.index()] = gates[gate.index()].max(done);
            }
        }
        if gates.iter().any(|&opens| opens > Seconds::ZERO) {
            let release = |&task: &TaskId| graph.awaited_by(task).iter().map(|gate| gates[gate.index()]).max();
            rest.releases = tasks.iter().map(|task| release(task).unwrap_or_default()).collect();
        }
        rest.file_graph.storage = storage;
        (rest, taken)
    }

    /// With the transfers that are under way, and those that attempts wait for.
    pub(super) fn storage_ahead(&self, now: Seconds) -> Storage {
        let mut storage = self.storage().clone();
        storage.links.iter_mut().for_each(|link| link.free = (link.free - now).max(Seconds::ZERO));
        for (transfer, &arrival) in &self.carrier.under_way {
            storage.put(transfer.file, transfer.target(), (arrival - now).max(Seconds::ZERO));
        }
        let mut needed = Vec::from_iter(self.carrier.wanted().filter(|(_, turn)| matches!(turn, Turn::Needed(_))));
        needed.sort_by_key(|&(transfer, turn)| (transfer.way, turn));
        for (transfer, _) in needed {
            let exists = storage.since(transfer.file, transfer.source()).unwrap_or_default();
            let link = &mut storage.links[transfer.disk.index()];
            link.free = link.free.max(exists) + self.carrier.time_for(transfer);
            let arrival = link.free + link.latency;
            storage.put(transfer.file, transfer.target(), arrival);
        }
        storage
    }

    /// Of an attempt whose process ends at `end`. Returns when it is done.
    fn foresee_outputs(&self, attempt: &Attempt, end: Seconds, storage: &mut Storage) -> Seconds {
        let (freight, mut sent, mut done) = (&self.workload.file_graph, end, end);
        for &file in freight.outputs(attempt.task) {
            let disk = storage.disk(attempt.host);
            storage.put(file, Some(disk), end);
            if freight.file(file).is_downloaded && !attempt.is_duplicate {
                sent += self.carrier.time_for(Transfer { file, way: Direction::Fetch, disk });
                let arrival = storage.since(file, None).unwrap_or(sent + storage.link(disk).latency);
                storage.put(file, None, arrival);
                done = done.max(arrival);
            }
        }
        done
    }
}

fn taken(Slot { host, slot }: Slot, task: TaskId, end: Seconds) -> Bar {
    Bar { task, host, slot, width: 1, start: Seconds::ZERO, end }
}
