//! Telling engines which slots are free, and turning what they start into tickets.

use gleaner_model::{AttemptId, Instruction, RunVerdict, Seconds, SweepId, Urgency};

use super::ticket::Grip;
use super::{Assignment, Command, Dispatcher, Stage, WorkerId};
use crate::engine::Attempt;

/// Slots are not refilled while this many attempts wait to be fetched, so that the host's disk does not fill.
const MOST_UNCOLLECTED: usize = 128;

impl Dispatcher {
    /// The attempt's inputs are on its host, or could not be put there.
    pub fn handle_staged(&mut self, id: AttemptId, staged: Result<(), RunVerdict>, now: Seconds) {
        if let Some(&Assignment { sweep, task, host, stage: Stage::Staging, .. }) = self.tickets.get(&id) {
            match staged {
                Ok(()) => {
                    self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_supplied(task, host));
                    self.amend(id, |ticket| ticket.stage = Stage::Staged);
                    self.send_if_clear(id, now);
                }
                Err(verdict) => self.end(id, verdict, now),
            }
        }
    }

    /// Sends its order, unless another host might yet start its task unasked, or may be running a task that allows no
    /// copies. Every order passes through here, whatever the engine or its policy takes to be so.
    pub(super) fn send_if_clear(&mut self, id: AttemptId, now: Seconds) {
        let Some(&ticket) = self.tickets.get(&id).filter(|ticket| ticket.stage == Stage::Staged) else { return };
        let may_copy = self.may_copy(&ticket);
        let is_in_the_way = |other: &Assignment| {
            let may_run = matches!(other.stage, Stage::Queued | Stage::Running) && !other.is_written_off();
            other.is_loose() || may_run && !may_copy
        };
        if self.ids_for(ticket.sweep, ticket.task, is_in_the_way).iter().all(|&other| other == id)
            && !self.is_fenced(ticket.sweep, ticket.task)
        {
            let lease = self.first_lease(&ticket, now);
            self.amend(id, |ticket| (ticket.stage, ticket.lease) = (Stage::Queued, lease));
            self.commands.push_back(Command::Send(id, ticket.urgency));
        }
    }

    /// Sends the orders for that ticket's task that it was holding up.
    pub(super) fn send_those_waiting(&mut self, ticket: &Assignment, now: Seconds) {
        for other in self.ids_for(ticket.sweep, ticket.task, |other| other.stage == Stage::Staged) {
            self.send_if_clear(other, now);
        }
    }

    pub(super) fn start_attempts(&mut self, now: Seconds) {
        let stirred = self.take_turns(now);
        Vec::from_iter(self.tenants.keys().copied()).into_iter().for_each(|sweep| self.end_attempts(sweep, now));
        stirred.into_iter().for_each(|station| _ = self.feed(station, now));
    }

    /// Passes on the engine's wishes for attempts to end.
    fn end_attempts(&mut self, sweep: SweepId, now: Seconds) {
        while let Some(tenant) = self.tenants.get_mut(&sweep)
            && let Some(engine) = &mut tenant.engine
        {
            if let Some(unwanted) = engine.poll_cancel() {
                if let Some(&id) = tenant.attempts.get(&unwanted) {
                    self.dismiss(id, now);
                }
            } else if let Some(leaving) = engine.poll_evict() {
                if let Some(&id) = tenant.attempts.get(&leaving) {
                    self.ask(id, Instruction::Evict, now);
                }
            } else {
                return;
            }
        }
    }

    pub(super) fn start(&mut self, sweep: SweepId, attempt: Attempt, now: Seconds) {
        if self.hold_if_fenced(sweep, &attempt, now) {
            return;
        }
        let Some(mut ticket) = self.ticket_for(sweep, attempt.task, attempt.host, now) else { return };
        (ticket.urgency, ticket.grip) = (Urgency::Now, Grip::Attempt(attempt.id));
        let mut loose = self.ids_for(sweep, attempt.task, Assignment::is_loose);
        // Counted resources are granted only with a new ticket.
        let is_at_hand = |id: &AttemptId| {
            self.tickets.get(id).is_some_and(|old| old.host == ticket.host && old.wish.is_none())
                && !self.needs_grant(&ticket)
        };
        match loose.iter().position(is_at_hand) {
            Some(place) => self.requeue(loose.remove(place), ticket.urgency, ticket.grip),
            None => self.issue(ticket),
        }
        self.ask_all(loose, Instruction::Recall, now);
        self.make_way(sweep, ticket.worker, now);
    }

    pub(super) fn requeue(&mut self, id: AttemptId, urgency: Urgency, grip: Grip) {
        self.amend(id, |ticket| (ticket.urgency, ticket.grip) = (urgency, grip));
        match self.tickets.get(&id) {
            Some(ticket) if ticket.is_sent() => self.tell(ticket.worker, Instruction::Requeue(id, urgency)),
            _ => self.commands.extend((urgency < Urgency::IfAlone).then_some(Command::Hurry(id))),
        }
    }

    pub(super) fn is_backed_up(&self, station: WorkerId) -> bool {
        let ended = self.active_at(station).filter(|(_, ticket)| ticket.has_begun() && ticket.stage != Stage::Running);
        ended.count() >= MOST_UNCOLLECTED
    }

    /// Tells each engine what it may start at the stations that have changed.
    pub(super) fn count_rooms(&mut self, now: Seconds) {
        self.show_supplies();
        while let Some(id) = self.changed.pop_first() {
            let usual = self.tier(id, false, now);
            let Some(station) = self.stations.get_mut(&id) else { continue };
            if usual.free > 0 {
                station.last_free = now;
            }
            let mut urgent = None;
            for (sweep, host) in Vec::from_iter(station.users.iter().copied()) {
                let tier =
                    if self.is_urgent(sweep) { *urgent.get_or_insert_with(|| self.tier(id, true, now)) } else { usual };
                let room = self.stations.get(&id).map(|station| self.room_for(sweep, station, tier, now));
                if let Some(((room, until), engine)) = room.zip(self.engine_mut(sweep)) {
                    engine.handle_room(host, room, until);
                }
            }
        }
    }
}
