//! What agents report of attempts, and what follows from their ends.

use super::ticket::Grip;
use super::{Command, Dispatcher, Instruction, Outcome, Phase, Stage, Standing, Ticket, Verdict};
use crate::domain::{AttemptId, Seconds, SweepId, TaskId, Took, Work};
use crate::engine::{Ending, Fate};

const COLLECT_AGAIN_AFTER: Seconds = Seconds(2.0);
/// The weight of the latest task in a host's pace.
const PACE_WEIGHT: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Collected {
    /// Its outputs are in place.
    Published {
        took: Option<Took>,
        elapsed: Seconds,
    },
    /// Its checkpoint is kept, and holds this much work.
    Saved(Work),
    Failed,
    /// The connection broke or a disk is full, so it is to be tried again.
    Later,
}

impl Dispatcher {
    /// Reports may come late or twice, so none takes an attempt backwards.
    pub(crate) fn handle_phase(&mut self, id: AttemptId, phase: Phase, now: Seconds) {
        match (self.tickets.get(&id).map(|ticket| ticket.stage), phase) {
            (Some(Stage::Queued), Phase::Running) => self.begin(id, Stage::Running, now),
            (Some(Stage::Queued), Phase::Dropped) => self.abandon(id, now),
            (Some(Stage::Queued | Stage::Running), Phase::Ended(verdict)) => self.end(id, verdict, now),
            _ => {}
        }
    }

    /// The attempt had been running for `ran`, and would have come as far in `done` on an idle host.
    pub(crate) fn handle_progress(&mut self, id: AttemptId, done: Seconds, ran: Seconds, now: Seconds) {
        if let Some(&Ticket { sweep, grip: Grip::Attempt(attempt), .. }) = self.tickets.get(&id) {
            self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_progress(attempt, done, ran, now));
        }
    }

    pub(crate) fn handle_collected(&mut self, id: AttemptId, collected: Collected, now: Seconds) {
        let Some(&ticket @ Ticket { stage: Stage::Collecting(verdict), .. }) = self.tickets.get(&id) else { return };
        self.amend(id, |ticket| (ticket.stage, ticket.since) = (Stage::Ended(verdict), now));
        match collected {
            Collected::Published { took, elapsed } => self.succeed(id, took, elapsed, now),
            Collected::Later if ticket.is_gone => self.abandon(id, now),
            Collected::Later if self.is_connected(ticket.station) => return,
            Collected::Later => self.follow_up(id, now),
            Collected::Failed if verdict == Verdict::Succeeded => self.end(id, Verdict::Failed, now),
            Collected::Saved(_) | Collected::Failed => {
                if let (Collected::Saved(work), Some(engine)) = (collected, self.engine_mut(ticket.sweep)) {
                    engine.handle_checkpoint(ticket.task, work);
                }
                self.end(id, Verdict::Evicted { has_checkpoint: false }, now);
            }
        }
        self.follow_up_on(ticket.sweep, ticket.task, now);
    }

    pub(super) fn begin(&mut self, id: AttemptId, stage: Stage, now: Seconds) {
        self.amend(id, |ticket| ticket.stage = stage);
        if let Some(ticket) = self.tickets.get(&id) {
            self.stations.entry(ticket.station).and_modify(|station| station.last_free = now);
        }
        self.follow_up(id, now);
    }

    pub(super) fn end(&mut self, id: AttemptId, verdict: Verdict, now: Seconds) {
        self.begin(id, Stage::Ended(verdict), now);
    }

    pub(super) fn collect_again(&mut self, now: Seconds) {
        let active = self.stations.values().flat_map(|station| &station.active);
        let is_due =
            |ticket: &Ticket| matches!(ticket.stage, Stage::Ended(_)) && now - ticket.since > COLLECT_AGAIN_AFTER;
        let due = Vec::from_iter(active.copied().filter(|id| self.tickets.get(id).is_some_and(is_due)));
        due.into_iter().for_each(|id| self.follow_up(id, now));
    }

    pub(super) fn follow_up_on(&mut self, sweep: SweepId, task: TaskId, now: Seconds) {
        self.ids_for(sweep, task).into_iter().for_each(|id| self.follow_up(id, now));
    }

    /// Takes a ticket as far as it can go for now. It does no harm to call this again.
    pub(super) fn follow_up(&mut self, id: AttemptId, now: Seconds) {
        let Some(&ticket) = self.tickets.get(&id) else { return };
        let (standing, is_connected) = (self.standing(&ticket), self.is_connected(ticket.station));
        // One that ends just as it is cancelled still counts.
        let is_wanted = standing == Standing::Open
            || standing == Standing::Cancelled && ticket.stage == Stage::Ended(Verdict::Succeeded);
        match ticket.stage {
            Stage::Collecting(_) => {}
            Stage::Queued | Stage::Running if !is_wanted && is_connected => self.ask(id, Instruction::Stop, now),
            _ if !is_wanted || standing != Standing::Open && !is_connected => self.abandon(id, now),
            _ if ticket.is_written_off() && !is_connected => {}
            Stage::Running => self.adopt(id, now),
            Stage::Ended(verdict) if standing == Standing::Open => {
                self.adopt(id, now);
                if self.engine_mut(ticket.sweep).is_some() {
                    self.conclude(id, verdict, now);
                }
            }
            Stage::Ended(verdict) => self.collect(id, verdict),
            Stage::Queued if !is_connected && ticket.grip == Grip::Loose => self.hold(id, now),
            Stage::Staging | Stage::Staged | Stage::Queued => {}
        }
    }

    /// Lets the engine know of an attempt that has begun, whether or not it asked for it.
    fn adopt(&mut self, id: AttemptId, now: Seconds) {
        let ticket = self.tickets[&id];
        if self.engine_mut(ticket.sweep).is_none() {
            return;
        }
        let attempt = match ticket.grip {
            Grip::Attempt(attempt) => Some(attempt),
            _ => {
                self.drop_unsent(&ticket, now);
                let is_rival = |other: &AttemptId| {
                    *other != id && matches!(self.tickets[other].grip, Grip::Attempt(_) | Grip::Held)
                };
                let has_rival = self.ids_for(ticket.sweep, ticket.task).iter().any(is_rival);
                // One that comes back after it was written off yields to its successor, unless it has the result.
                let is_welcome = !has_rival || ticket.stage == Stage::Ended(Verdict::Succeeded);
                self.engine_mut(ticket.sweep)
                    .filter(|_| is_welcome)
                    .and_then(|engine| engine.handle_start(ticket.task, ticket.host, now))
            }
        };
        let (Some(attempt), Some(engine)) = (attempt, self.engine_mut(ticket.sweep)) else {
            return match ticket.stage {
                Stage::Running => self.ask(id, Instruction::Stop, now),
                _ => self.abandon(id, now),
            };
        };
        engine.handle_begin(attempt, now);
        if ticket.stage != Stage::Running {
            engine.handle_exit(attempt);
        }
        if ticket.grip != Grip::Attempt(attempt) {
            self.amend(id, |ticket| ticket.grip = Grip::Attempt(attempt));
            let spares = self
                .ids_for(ticket.sweep, ticket.task)
                .into_iter()
                .filter(|other| matches!(self.tickets[other].grip, Grip::Loose | Grip::Held));
            Vec::from_iter(spares).into_iter().for_each(|spare| self.ask(spare, Instruction::Recall, now));
        }
    }

    /// Its agent may start it at any time now, unheard.
    fn hold(&mut self, id: AttemptId, now: Seconds) {
        let ticket = self.tickets[&id];
        self.drop_unsent(&ticket, now);
        if let Some(engine) = self.engine_mut(ticket.sweep) {
            engine.handle_hold(ticket.task);
            self.amend(id, |ticket| ticket.grip = Grip::Held);
        }
    }

    /// Closes the tickets that were waiting for this one to be recalled.
    fn drop_unsent(&mut self, like: &Ticket, now: Seconds) {
        let unsent = self.ids_for(like.sweep, like.task).into_iter().filter(|other| !self.tickets[other].is_sent());
        Vec::from_iter(unsent).into_iter().for_each(|other| self.abandon(other, now));
    }

    fn conclude(&mut self, id: AttemptId, verdict: Verdict, now: Seconds) {
        let ending = match verdict {
            Verdict::Succeeded | Verdict::Evicted { has_checkpoint: true } => return self.collect(id, verdict),
            Verdict::Stopped => return self.abandon(id, now),
            Verdict::Evicted { .. } => Ending::Evicted,
            Verdict::Failed => Ending::Failed,
            Verdict::Refused => Ending::Refused,
        };
        let Some(ticket) = self.unfile(id) else { return };
        let outcome = match self.let_go(&ticket, ending, now) {
            Some(Fate::Failed) => Outcome::Failed,
            Some(Fate::Again) if ending == Ending::Evicted => Outcome::Evicted,
            Some(Fate::Again) => Outcome::Retried,
            _ => Outcome::Beaten,
        };
        if let Some(tenant) = self.tenants.get_mut(&ticket.sweep).filter(|_| outcome == Outcome::Failed) {
            tenant.standings.give_up(ticket.task, Standing::Failed, &tenant.workload);
        }
        self.commands.push_back(Command::Close(id, ticket, outcome));
        if ending == Ending::Failed && outcome != Outcome::Beaten {
            self.note_failure(&ticket, now);
        }
        self.follow_up_on(ticket.sweep, ticket.task, now);
    }

    /// A task's attempts are collected one at a time, so only one can be published.
    fn collect(&mut self, id: AttemptId, verdict: Verdict) {
        let Some(&ticket) = self.tickets.get(&id) else { return };
        let is_collecting = |other: &AttemptId| matches!(self.tickets[other].stage, Stage::Collecting(_));
        if self.is_connected(ticket.station) && !self.ids_for(ticket.sweep, ticket.task).iter().any(is_collecting) {
            self.amend(id, |ticket| ticket.stage = Stage::Collecting(verdict));
            self.commands.push_back(Command::Collect(id));
        }
    }

    fn succeed(&mut self, id: AttemptId, took: Option<Took>, elapsed: Seconds, now: Seconds) {
        let Some(mut ticket) = self.unfile(id) else { return };
        // Its engine may be newer than its collection.
        if !matches!(ticket.grip, Grip::Attempt(_)) {
            let attempt =
                self.engine_mut(ticket.sweep).and_then(|engine| engine.handle_start(ticket.task, ticket.host, now));
            ticket.grip = attempt.map_or(Grip::Loose, Grip::Attempt);
        }
        self.let_go(&ticket, Ending::Done(took), now);
        let Some(tenant) = self.tenants.get_mut(&ticket.sweep) else { return };
        tenant.standings.set(ticket.task, Standing::Done);
        let pace = &mut tenant.berths[ticket.host.index()].pace;
        *pace = Some(pace.map_or(elapsed, |old| old + (elapsed - old) * PACE_WEIGHT));
        self.commands.push_back(Command::Close(id, ticket, Outcome::Done));
        self.note_success(&ticket, now);
    }
}
