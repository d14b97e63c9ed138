//! What the engine is told: attempts exit and end, and hosts come, change and go.

use gleaner_model::{AttemptId, HostId, ResourceUsage, Seconds, TaskId};
use gleaner_predict::{Capacity, Placed};

use super::lane::SlotQueue;
use super::{Attempt, Engine, State};

/// A host whose load has changed by this much is looked at at once, and not at the next review.
const SURPRISE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// With what it took, if there is something to learn from that.
    Done(Option<ResourceUsage>),
    Failed,
    /// The host cannot run it, as when the program is missing there. Other hosts are tried without using up retries.
    Refused,
    /// It was cancelled, or lost through no fault of the task, so it uses up no retry.
    Lost,
    /// It had to leave its host, which it then shuns. That uses up no retry either.
    Evicted,
}

/// What became of a task when an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Done,
    /// It will run again, or a copy of it still does.
    Again,
    Failed,
    /// Another attempt had settled it already.
    Moot,
}

impl Engine {
    /// The attempt's inputs are on its host, and its process starts.
    pub fn handle_begin(&mut self, id: AttemptId, now: Seconds) {
        if let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| !attempt.has_begun) {
            (attempt.has_begun, attempt.heard) = (true, now);
        }
    }

    /// The attempt's slots are free, though its outputs have yet to arrive.
    pub fn handle_exit(&mut self, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.has_exited = true;
        let host = attempt.host;
        let destination = attempt.destination;
        for lane in self.lanes[host.index()].iter_mut().filter(|lane| lane.running == Some(id)) {
            lane.running = None;
            self.stirred.insert(host);
            self.attention.alert();
        }
        if let Some(seat) = destination {
            self.free_destination(id, seat.host);
        }
        self.unhoused.remove(&(host, id));
        self.return_rations(id);
        self.house(host);
    }

    /// `None` if that attempt has ended already.
    pub fn handle_end(&mut self, id: AttemptId, ending: Ending, now: Seconds) -> Option<Fate> {
        if matches!(ending, Ending::Done(_)) && !self.attempts.get(&id)?.has_outputs {
            self.handle_outputs(id, now);
        }
        self.handle_exit(id);
        let attempt = self.attempts.remove(&id)?;
        if attempt.is_duplicate {
            self.supply_all(now);
            return Some(Fate::Moot);
        }
        let Attempt { task, host, slot, .. } = attempt;
        self.contenders.remove(&(task, id));
        let stall = self.stall(&attempt, now);
        if let Some(lane) = self.lanes[host.index()].get_mut(slot as usize) {
            lane.held_until = if matches!(ending, Ending::Done(_)) { now } else { now + stall };
        }
        let is_open = matches!(self.tasks[task.index()].state, State::Running | State::Ready);
        Some(match ending {
            // A result is a result, even from an attempt that was being stopped.
            Ending::Done(took) if is_open => {
                self.workload.file_graph.downloads(task).for_each(|file| self.carrier.note(file, None, true));
                self.succeed(task, now);
                let whole = took.map(|took| ResourceUsage { idle: took.idle + attempt.head_start, ..took });
                whole.into_iter().for_each(|took| self.learn(&attempt, took, now));
                Fate::Done
            }
            _ if attempt.is_cancelled || !is_open => Fate::Moot,
            Ending::Evicted | Ending::Lost if attempt.destination.is_some() => self.begin_again(&attempt, now),
            _ => self.set_back(task, host, ending, now),
        })
    }

    /// A host has joined, changed or, with `None`, gone. Its attempts go on until they are ended.
    pub fn handle_host(&mut self, host: HostId, capacity: Option<Capacity>, now: Seconds) {
        let before = std::mem::replace(&mut self.pool.0[host.index()], capacity);
        if self.lanes[host.index()].len() == capacity.map_or(0, |capacity| capacity.slots as usize) {
            let spare = |capacity: Option<Capacity>| capacity.map_or(0.0, |capacity| capacity.spare_soon());
            if (spare(before) - spare(capacity)).abs() > SURPRISE {
                self.ranking = None;
                self.stirred.insert(host);
                self.attention.alert();
                self.timetable.stray();
            }
            return;
        }
        self.drop_duplicates();
        self.supply_all(now);
        self.timetable.stray();
        let old = std::mem::replace(&mut self.lanes[host.index()], SlotQueue::for_each_slot(&capacity));
        let running = self.attempts.values().filter(|attempt| attempt.host == host && !attempt.has_exited);
        self.unhoused.extend(running.map(|attempt| (host, attempt.id)));
        self.house(host);
        self.copies.retain(|&(_, to)| to != host);
        old.iter().flat_map(SlotQueue::waiting).for_each(|task| self.tasks[task.index()].seat = None);
        self.spare_if_frugal(host, now);
        // What waits in the shared queue stays there, unless this was the last host for it.
        let stranded =
            self.shared.lines(|task| !self.planning_input().has_host_for(task)).flatten().map(|&(_, task)| task);
        let refused = self
            .refusals
            .keys()
            .copied()
            .filter(|task| self.tasks[task.index()].state == State::Ready && self.has_one_queue());
        let mut displaced = Vec::from_iter(stranded.chain(refused).chain(self.homeless.iter().copied()));
        displaced.sort();
        displaced.dedup();
        displaced.iter().for_each(|&task| _ = self.unseat(task));
        displaced.extend(old.iter().flat_map(SlotQueue::waiting));
        self.seat_anew(displaced, now);
        self.apply_peaks(now);
        self.stir_all();
        self.ranking = None;
        self.stirred.insert(host);
        self.attention.alert();
    }

    fn set_back(&mut self, task: TaskId, host: HostId, ending: Ending, now: Seconds) -> Fate {
        if ending == Ending::Refused {
            self.refusals.entry(task).or_default().push(host);
        }
        // A batch job's end says nothing against the next.
        if ending == Ending::Evicted && !self.pool.get(host).is_some_and(Capacity::is_batch) {
            self.failed_on.insert(task, host);
        }
        let has_copy = self.contenders_of(task).next().is_some();
        let has_host = || self.pool.usable().any(|(other, _)| self.may_run(task, other).is_some());
        if ending == Ending::Failed || ending == Ending::Refused && !has_copy && !has_host() {
            self.refusals.remove(&task);
            self.failed_on.insert(task, host);
            self.tasks[task.index()].failures = self.tasks[task.index()].failures.saturating_add(1);
        }
        if has_copy {
            Fate::Again
        } else if self.tasks[task.index()].failures > self.workload.demand(task).needs.retries
            && matches!(ending, Ending::Failed | Ending::Refused)
        {
            self.give_up(task, State::Failed);
            Fate::Failed
        } else {
            self.seat_anew(vec![task], now);
            Fate::Again
        }
    }

    fn succeed(&mut self, task: TaskId, now: Seconds) {
        self.unseat(task);
        let ready = self.finish(task);
        Vec::from_iter(self.contenders_of(task).map(|loser| loser.id)).into_iter().for_each(|loser| self.cancel(loser));
        let program = self.workload.demand(task).needs.program;
        // A host with a wall time also refuses a task for being long.
        let has_no_limit = |host: &HostId| self.pool.get(*host).is_none_or(|capacity| capacity.longest.is_none());
        let refusers = self.refusals.remove(&task).into_iter().flatten().filter(has_no_limit);
        self.lacking.extend(refusers.map(|host| (host, program)));
        // A file may have gone while the others were on their way back.
        if self.workload.file_graph.outputs(task).iter().any(|&file| self.storage().source(file).is_none()) {
            self.note_loss(task);
        }
        self.make_ready(ready, now);
    }

    fn learn(&mut self, attempt: &Attempt, took: ResourceUsage, now: Seconds) {
        let Some(capacity) = self.pool.get(attempt.host) else { return };
        let demand = self.workload.demand(attempt.task);
        if self.costs.learn(Placed { demand, host: attempt.host, capacity }, took) {
            self.refit(attempt.task, now);
        }
    }

    /// Fits each running program again, as its tasks have run for longer since.
    pub fn refit_running(&mut self, now: Seconds) {
        let by_program =
            self.contending().map(|attempt| (self.workload.demand(attempt.task).needs.program, attempt.task));
        std::collections::BTreeMap::from_iter(by_program).into_values().for_each(|task| self.refit(task, now));
    }

    fn refit(&mut self, example: TaskId, now: Seconds) {
        let needs = &self.workload.demand(example).needs;
        let alike = self
            .contending()
            .filter(|attempt| !attempt.has_exited)
            .filter(|attempt| self.workload.demand(attempt.task).needs.program == needs.program);
        let progress = Vec::from_iter(alike.map(|attempt| (attempt.task, attempt.host, self.progress(attempt, now))));
        let running = progress.into_iter().filter_map(|(task, host, done)| {
            Some((Placed { demand: self.workload.demand(task), host, capacity: self.pool.get(host)? }, done))
        });
        self.costs.refit(needs, &Vec::from_iter(running));
    }
}
