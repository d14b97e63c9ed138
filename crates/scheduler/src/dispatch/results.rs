//! What follows from an attempt's end: collecting what it made, and settling its task.

use gleaner_model::{AttemptId, ResourceUsage, RunVerdict, Seconds, Work};

use super::ticket::Grip;
use super::{Assignment, Berth, Command, Dispatcher, Outcome, Stage, Standing};
use crate::engine::{Ending, Fate};

const COLLECT_AGAIN_AFTER: Seconds = Seconds(2.0);
/// The weight of the latest task in a host's pace.
const PACE_WEIGHT: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
pub enum Collected {
    /// Its outputs are in place.
    Published {
        took: Option<ResourceUsage>,
        elapsed: Seconds,
    },
    /// Its checkpoint is kept, and holds this much work.
    Saved(Work),
    Failed,
    /// The connection broke or a disk is full, so it is to be tried again.
    Later,
}

impl Dispatcher {
    pub fn handle_collected(&mut self, id: AttemptId, collected: Collected, now: Seconds) {
        let Some(&ticket @ Assignment { stage: Stage::Collecting(verdict), .. }) = self.tickets.get(&id) else {
            return;
        };
        self.amend(id, |ticket| (ticket.stage, ticket.since) = (Stage::Ended(verdict), now));
        match collected {
            Collected::Published { took, elapsed } => self.succeed(id, took, elapsed, now),
            Collected::Later if ticket.is_gone => self.abandon(id, now),
            Collected::Later if self.is_connected(ticket.worker) => return,
            Collected::Later => self.follow_up(id, now),
            Collected::Failed if verdict == RunVerdict::Succeeded => self.end(id, RunVerdict::Failed, now),
            Collected::Saved(_) | Collected::Failed => {
                if let (Collected::Saved(work), Some(engine)) = (collected, self.engine_mut(ticket.sweep)) {
                    engine.handle_checkpoint(ticket.task, work);
                }
                self.end(id, RunVerdict::Evicted { has_checkpoint: false }, now);
            }
        }
        self.follow_up_on(ticket.sweep, ticket.task, now);
    }

    pub(super) fn collect_again(&mut self, now: Seconds) {
        let active = self.stations.values().flat_map(|station| &station.active);
        let is_due =
            |ticket: &Assignment| matches!(ticket.stage, Stage::Ended(_)) && now - ticket.since > COLLECT_AGAIN_AFTER;
        let due = Vec::from_iter(active.copied().filter(|id| self.tickets.get(id).is_some_and(is_due)));
        for id in due {
            self.follow_up(id, now);
            // With every host drained there is no engine to wait for.
            if self.tickets.get(&id).is_some_and(|ticket| {
                ticket.stage == Stage::Ended(RunVerdict::Succeeded)
                    && self.engine(ticket.sweep).is_none()
                    && self.pool(ticket.sweep).slots() == 0
            }) {
                self.collect(id, RunVerdict::Succeeded);
            }
        }
    }

    pub(super) fn conclude(&mut self, id: AttemptId, verdict: RunVerdict, now: Seconds) {
        let ending = match verdict {
            RunVerdict::Succeeded | RunVerdict::Evicted { has_checkpoint: true } => return self.collect(id, verdict),
            RunVerdict::Stopped => return self.abandon(id, now),
            RunVerdict::Evicted { .. } => Ending::Evicted,
            RunVerdict::Failed => Ending::Failed,
            RunVerdict::Refused => Ending::Refused,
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
        self.send_those_waiting(&ticket, now);
    }

    /// A task's attempts are collected one at a time, so only one can be published.
    pub(super) fn collect(&mut self, id: AttemptId, verdict: RunVerdict) {
        let Some(&ticket) = self.tickets.get(&id) else { return };
        let collecting = self.ids_for(ticket.sweep, ticket.task, |other| matches!(other.stage, Stage::Collecting(_)));
        if self.is_connected(ticket.worker) && collecting.is_empty() {
            self.amend(id, |ticket| ticket.stage = Stage::Collecting(verdict));
            self.commands.push_back(Command::Collect(id));
        }
    }

    fn succeed(&mut self, id: AttemptId, took: Option<ResourceUsage>, elapsed: Seconds, now: Seconds) {
        let Some(mut ticket) = self.unfile(id) else { return };
        let Some(tenant) = self.tenants.get_mut(&ticket.sweep) else { return };
        let was_open = tenant.standings.of(ticket.task) == Standing::Open;
        // It was given up meanwhile, and so were the tasks that wait for it.
        if !was_open {
            tenant.reopen(&[ticket.task], now);
        }
        if let Some(engine) = tenant.engine.as_mut().filter(|_| !matches!(ticket.grip, Grip::Attempt(_))) {
            ticket.grip = engine.handle_start(ticket.task, ticket.host, now).map_or(Grip::Loose, Grip::Attempt);
        }
        tenant.standings.set(ticket.task, Standing::Done);
        if let Some(Berth { pace, .. }) = tenant.berths.get_mut(ticket.host.index()) {
            *pace = Some(pace.map_or(elapsed, |old| old + (elapsed - old) * PACE_WEIGHT));
        }
        self.let_go(&ticket, Ending::Done(took), now);
        self.commands.push_back(Command::Close(id, ticket, Outcome::Done));
        // A verdict on a host would run failed tasks again, perhaps of a sweep that was cancelled.
        if was_open {
            self.note_success(&ticket, now);
        }
    }
}
