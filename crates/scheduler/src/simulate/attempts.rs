//! A simulated attempt's life: its inputs are sent, it runs, and its outputs come back.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, ResourceUsage, Seconds, Work};

use super::job::{Job, Phase};
use super::{Event, SimulatedAttempt, SimulatedOutcome, Simulation};
use crate::engine::{Attempt, Ending, Fate, TIME_TO_MOVE};

impl Simulation<'_> {
    /// For an attempt that the engine had started before the simulation began.
    pub(super) fn take_over(&mut self, attempt: Attempt) {
        if attempt.is_cancelled || self.sites[attempt.host.index()].is_none() {
            self.engine.handle_end(attempt.id, Ending::Lost, self.origin);
        } else if attempt.has_exited {
            self.stage(attempt, Some(self.engine.progress(&attempt, self.origin)));
            self.begin(attempt.id);
            self.exit(attempt.id);
        } else {
            let is_under_way = attempt.has_begun || self.engine.first_missing(&attempt, 0).is_none();
            self.stage(attempt, is_under_way.then(|| self.engine.progress(&attempt, self.origin).max(Seconds(1e-9))));
            if attempt.is_leaving {
                self.evict(attempt.id);
            }
        }
    }

    /// With the idle seconds that it has had, if it is under way already.
    pub(super) fn stage(&mut self, attempt: Attempt, done: Option<Seconds>) {
        let Attempt { id, task, host, head_start, .. } = attempt;
        let Some(site) = &self.sites[host.index()] else {
            self.engine.handle_end(id, Ending::Lost, self.origin + self.now);
            return;
        };
        let took = self.truth.took(task, host, &site.capacity, done.unwrap_or_default());
        let cpus = self.engine.planning_input().workload.demand(task).needs.cpus;
        let (never, mark) = (Seconds(f64::INFINITY), (done.unwrap_or(head_start).min(took.idle), self.now));
        self.jobs.insert(
            id,
            Job { attempt, cpus, took, phase: Phase::Staging, supplied: 0, began: never, due: never, mark },
        );
        match done {
            Some(_) => self.begin_after(id, self.engine.stall(&attempt, self.origin)),
            None => self.go_on(id),
        }
    }

    /// Its inputs are there.
    pub(super) fn launch(&mut self, id: AttemptId) {
        self.waiting.remove(&id);
        let Some(Attempt { host, head_start, .. }) = self.jobs.get(&id).map(|job| job.attempt) else { return };
        let launch = self.sites[host.index()].as_ref().map_or(Seconds::ZERO, |site| site.capacity.launch);
        self.begin_after(id, if head_start > Seconds::ZERO { launch + TIME_TO_MOVE } else { launch });
    }

    fn begin_after(&mut self, id: AttemptId, delay: Seconds) {
        let began = self.now + delay;
        self.jobs.entry(id).and_modify(|job| (job.began, job.due, job.mark.1) = (began, began, began));
        if began > self.now { self.agenda.push(Reverse((began, Event::Due(id)))) } else { self.begin(id) }
    }

    pub(super) fn begin(&mut self, id: AttemptId) {
        self.engine.handle_begin(id, self.origin + self.now);
        self.change_phase(id, Phase::Running);
    }

    pub(super) fn exit(&mut self, id: AttemptId) {
        self.change_phase(id, Phase::Fetching(self.now));
        self.engine.handle_outputs(id, self.origin + self.now);
        self.engine.handle_exit(id);
        self.go_on(id);
        self.wake();
    }

    /// Ends an attempt whose task is to run elsewhere, from its checkpoint if it can.
    pub(super) fn evict(&mut self, id: AttemptId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let may_move = self.engine.planning_input().workload.demand(job.attempt.task).needs.may_move;
        self.end(id, if may_move { SimulatedOutcome::Moved } else { SimulatedOutcome::Stopped });
    }

    pub(super) fn end(&mut self, id: AttemptId, outcome: SimulatedOutcome) {
        let Some((job, site)) =
            self.jobs.get(&id).and_then(|job| Some((job, self.sites[job.attempt.host.index()].as_mut()?)))
        else {
            return;
        };
        let (Attempt { task, host, slot, head_start, is_duplicate, .. }, work) =
            (job.attempt, job.work(site, self.now));
        let (start, end) =
            (job.began.min(self.now), if let Phase::Fetching(exited) = job.phase { exited } else { self.now });
        let ending = match outcome {
            SimulatedOutcome::Done => {
                let idle = (job.took.idle - head_start).max(Seconds::ZERO);
                Ending::Done(self.world.detail.as_ref().map(|_| ResourceUsage { idle, ..job.took }))
            }
            SimulatedOutcome::Moved => {
                self.engine.handle_checkpoint(task, Work(job.done_by(site, self.now).0 * site.capacity.speed.0));
                Ending::Evicted
            }
            SimulatedOutcome::Stopped => Ending::Evicted,
            _ => Ending::Lost,
        };
        self.change_phase(id, Phase::Staging);
        self.jobs.remove(&id);
        self.waiting.remove(&id);
        let outcome = match (outcome, self.engine.handle_end(id, ending, self.origin + self.now)) {
            (SimulatedOutcome::Done, _) if is_duplicate => SimulatedOutcome::Duplicate,
            (SimulatedOutcome::Done, Some(Fate::Moot)) => SimulatedOutcome::Cancelled,
            _ => outcome,
        };
        self.ledger.note(SimulatedAttempt { task, host, slot, start, end, outcome }, work, self.now);
    }
}
