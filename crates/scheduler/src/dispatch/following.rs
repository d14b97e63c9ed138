//! Following attempts as agents report them, and keeping their engines in step.

use gleaner_model::{AttemptId, Instruction, Phase, RunVerdict, Seconds, SweepId, TaskId};

use super::ticket::Grip;
use super::{Assignment, Dispatcher, Stage, Standing, WorkerId};
use crate::engine::Ending;

impl Dispatcher {
    /// Reports may come late or twice, so none takes an attempt backwards.
    pub fn handle_phase(&mut self, id: AttemptId, phase: Phase, now: Seconds) {
        match (self.tickets.get(&id).map(|ticket| ticket.stage), phase) {
            (Some(Stage::Queued), Phase::Running) => self.advance(id, Stage::Running, now),
            (Some(Stage::Queued), Phase::Dropped) => {
                self.release(id);
                self.abandon(id, now);
            }
            (Some(Stage::Queued | Stage::Running), Phase::Ended(verdict)) => self.end(id, verdict, now),
            _ => {}
        }
    }

    /// The attempt had been running for `ran`, and would have come as far in `done` on an idle host.
    pub fn handle_progress(&mut self, id: AttemptId, done: Seconds, ran: Seconds, now: Seconds) {
        if let Some(&Assignment { sweep, grip: Grip::Attempt(attempt), .. }) = self.tickets.get(&id) {
            self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_progress(attempt, done, ran, now));
        }
    }

    pub(super) fn end(&mut self, id: AttemptId, verdict: RunVerdict, now: Seconds) {
        self.release(id);
        self.advance(id, Stage::Ended(verdict), now);
    }

    fn advance(&mut self, id: AttemptId, stage: Stage, now: Seconds) {
        self.amend(id, |ticket| ticket.stage = stage);
        if let Some(ticket) = self.tickets.get(&id) {
            self.stations.entry(ticket.worker).and_modify(|station| station.last_free = now);
        }
        self.follow_up(id, now);
    }

    pub(super) fn follow_up_on(&mut self, sweep: SweepId, task: TaskId, now: Seconds) {
        self.ids_for(sweep, task, |_| true).into_iter().for_each(|id| self.follow_up(id, now));
    }

    /// Takes a ticket as far as it can go for now. It does no harm to call this again.
    pub(super) fn follow_up(&mut self, id: AttemptId, now: Seconds) {
        let Some(&ticket) = self.tickets.get(&id) else { return };
        let (standing, is_connected) = (self.standing(&ticket), self.is_connected(ticket.worker));
        if standing == Standing::Cancelled {
            self.fence_while_open(id, &ticket);
        }
        match (standing, ticket.stage) {
            (Standing::Open, _) if ticket.is_written_off() && !is_connected => {}
            (Standing::Open, Stage::Queued) if ticket.grip == Grip::Loose && !is_connected => self.hold(id, now),
            (Standing::Open, Stage::Staging | Stage::Staged | Stage::Queued) => {}
            (Standing::Open, Stage::Running | Stage::Collecting(_)) => _ = self.adopt(id, now),
            (Standing::Open, Stage::Ended(verdict)) => {
                if self.adopt(id, now).is_some() {
                    self.conclude(id, verdict, now);
                }
            }
            (_, Stage::Collecting(_)) => {}
            // One that ends just as it is cancelled still counts, and a cancelled one's checkpoint is kept.
            (
                Standing::Cancelled,
                Stage::Ended(verdict @ (RunVerdict::Succeeded | RunVerdict::Evicted { has_checkpoint: true })),
            ) if is_connected => self.collect(id, verdict),
            (_, Stage::Queued | Stage::Running) if is_connected => self.dismiss(id, now),
            // A service that has just started has yet to hear what its hosts have done.
            (Standing::Cancelled, _) if ticket.is_sent() && self.is_expected(ticket.worker) => {}
            _ => self.abandon(id, now),
        }
    }

    fn is_expected(&self, station: WorkerId) -> bool {
        self.stations.get(&station).is_some_and(|station| station.link.is_none() && !station.is_unreachable)
    }

    /// Lets the engine know of an attempt that has begun, whether or not it asked for it. `None` if none takes it.
    fn adopt(&mut self, id: AttemptId, now: Seconds) -> Option<()> {
        let ticket = *self.tickets.get(&id)?;
        let is_contender =
            self.engine(ticket.sweep)?.contenders_of(ticket.task).any(|own| ticket.grip == Grip::Attempt(own.id));
        if ticket.has_result() {
            self.drop_unsent(&ticket, now);
        }
        let attempt = match ticket.grip {
            // One that succeeded before it could be stopped has to keep its task from running again.
            Grip::Attempt(attempt) if is_contender || !ticket.has_result() => attempt,
            _ => self.take_in(id, now)?,
        };
        let engine = self.engine_mut(ticket.sweep)?;
        engine.handle_begin(attempt, now);
        if ticket.stage != Stage::Running {
            engine.handle_exit(attempt);
        }
        Some(())
    }

    /// Makes it one of the engine's attempts, or else gets rid of it.
    fn take_in(&mut self, id: AttemptId, now: Seconds) -> Option<AttemptId> {
        let ticket @ Assignment { sweep, task, host, .. } = *self.tickets.get(&id)?;
        self.drop_unsent(&ticket, now);
        let engine = self.engine_mut(sweep)?;
        if let Grip::Attempt(given_up) = ticket.grip {
            engine.handle_end(given_up, Ending::Lost, now);
        }
        // One that comes back after it was written off yields to its successor, unless it has the result.
        let may_join = engine.planning_input().workload.demand(task).needs.may_copy && !ticket.is_written_off();
        let is_welcome = may_join || ticket.has_result() || engine.contenders_of(task).next().is_none();
        let attempt = is_welcome.then(|| engine.handle_start(task, host, now)).flatten();
        match attempt {
            Some(attempt) => {
                self.amend(id, |ticket| ticket.grip = Grip::Attempt(attempt));
                let spares = self.ids_for(sweep, task, |other| matches!(other.grip, Grip::Loose | Grip::Held));
                self.ask_all(spares, Instruction::Recall, now);
            }
            None if ticket.stage == Stage::Running => self.ask(id, Instruction::Stop, now),
            None => self.abandon(id, now),
        }
        attempt
    }

    /// Its agent may start it at any time now, unheard.
    fn hold(&mut self, id: AttemptId, now: Seconds) {
        let Some(&ticket) = self.tickets.get(&id) else { return };
        self.drop_unsent(&ticket, now);
        if let Some(engine) = self.engine_mut(ticket.sweep) {
            engine.handle_hold(ticket.task);
            self.amend(id, |ticket| ticket.grip = Grip::Held);
        }
    }

    /// Closes the task's tickets that no agent has yet.
    fn drop_unsent(&mut self, like: &Assignment, now: Seconds) {
        let unsent = self.ids_for(like.sweep, like.task, |other| !other.is_sent());
        unsent.into_iter().for_each(|other| self.abandon(other, now));
    }
}
