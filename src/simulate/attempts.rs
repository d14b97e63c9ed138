//! A simulated attempt's life: its inputs are sent, it runs, and its outputs come back.

use std::cmp::Reverse;

use super::job::{Job, Phase};
use super::{Entry, Event, Outcome, Simulation};
use crate::domain::{AttemptId, Seconds};
use crate::engine::{Attempt, Ending, Fate};

impl Simulation<'_> {
    /// For an attempt that the engine had started before the simulation began.
    pub(super) fn take_over(&mut self, attempt: Attempt) {
        if attempt.is_cancelled || self.sites[attempt.host.index()].is_none() {
            self.engine.handle_end(attempt.id, Ending::Lost, self.origin);
        } else if attempt.has_exited {
            self.engine.handle_end(attempt.id, Ending::Done(None), self.origin);
        } else {
            self.stage(attempt, self.engine.progress(&attempt, self.origin).max(Seconds(1e-9)));
        }
    }

    /// `done` is zero unless it is under way already.
    pub(super) fn stage(&mut self, attempt: Attempt, done: Seconds) {
        let Attempt { id, task, host, .. } = attempt;
        let Some(site) = &self.sites[host.index()] else {
            self.engine.handle_end(id, Ending::Lost, self.origin + self.now);
            return;
        };
        let sent = self.network.as_mut().map_or(self.now, |network| network.send(task, host, self.now));
        let began = if done > Seconds::ZERO {
            self.now + self.engine.stall(&attempt, self.origin)
        } else {
            sent + site.capacity.launch
        };
        let (took, cpus) = (
            self.truth.took(task, host, &site.capacity, done),
            self.engine.situation().workload.demand(task).needs.cpus,
        );
        self.jobs
            .insert(id, Job { attempt, cpus, took, phase: Phase::Staging, began, due: began, mark: (done, began) });
        if began > self.now { self.agenda.push(Reverse((began, Event::Due(id)))) } else { self.begin(id) }
    }

    pub(super) fn begin(&mut self, id: AttemptId) {
        self.engine.handle_begin(id, self.origin + self.now);
        self.change_phase(id, Phase::Running);
    }

    pub(super) fn exit(&mut self, id: AttemptId) {
        self.change_phase(id, Phase::Fetching(self.now));
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.due = self
            .network
            .as_mut()
            .map_or(self.now, |network| network.fetch(job.attempt.task, job.attempt.host, self.now));
        if job.due > self.now {
            self.agenda.push(Reverse((job.due, Event::Due(id))));
            self.engine.handle_exit(id);
        } else {
            self.end(id, Outcome::Done);
        }
    }

    pub(super) fn end(&mut self, id: AttemptId, outcome: Outcome) {
        let Some((job, site)) =
            self.jobs.get(&id).and_then(|job| Some((job, self.sites[job.attempt.host.index()].as_mut()?)))
        else {
            return;
        };
        let (Attempt { task, host, slot, .. }, took, work) = (job.attempt, job.took, job.work(site, self.now));
        let (start, end) =
            (job.began.min(self.now), if let Phase::Fetching(exited) = job.phase { exited } else { self.now });
        self.change_phase(id, Phase::Staging);
        self.jobs.remove(&id);
        let ending = if outcome == Outcome::Done {
            Ending::Done(self.world.detail.as_ref().map(|_| took))
        } else {
            Ending::Lost
        };
        let is_second =
            self.engine.handle_end(id, ending, self.origin + self.now) == Some(Fate::Moot) && outcome == Outcome::Done;
        let outcome = if is_second { Outcome::Cancelled } else { outcome };
        self.ledger.note(Entry { task, host, slot, start, end, outcome }, work, self.now);
    }
}
