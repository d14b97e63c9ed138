//! Sharing free slots between sweeps, and turning what their engines start into tickets.

use super::ticket::Grip;
use super::{Command, Dispatcher, Instruction, Stage, StationId, Ticket, Urgency, Verdict};
use crate::domain::{AttemptId, Seconds, SweepId};
use crate::engine::Attempt;

/// Slots are not refilled while this many attempts wait to be fetched, so that the host's disk does not fill.
const MOST_UNCOLLECTED: usize = 128;

impl Dispatcher {
    /// The attempt's inputs are on its host, or could not be put there.
    pub(crate) fn handle_staged(&mut self, id: AttemptId, staged: Result<(), Verdict>, now: Seconds) {
        if let Some(&Ticket { sweep, task, host, stage: Stage::Staging, .. }) = self.tickets.get(&id) {
            match staged {
                Ok(()) => {
                    self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_supplied(task, host));
                    self.amend(id, |ticket| ticket.stage = Stage::Staged);
                    self.send_if_clear(id);
                }
                Err(verdict) => self.end(id, verdict, now),
            }
        }
    }

    /// Sends its order, unless another host might yet start its task unasked.
    pub(super) fn send_if_clear(&mut self, id: AttemptId) {
        let Some(&ticket) = self.tickets.get(&id).filter(|ticket| ticket.stage == Stage::Staged) else { return };
        if self.ids_for(ticket.sweep, ticket.task, Ticket::is_loose).iter().all(|&other| other == id) {
            self.amend(id, |ticket| ticket.stage = Stage::Queued);
            self.commands.push_back(Command::Send(id, ticket.urgency));
        }
    }

    /// The sweep with the fewest attempts that take slots is asked first.
    pub(super) fn start_attempts(&mut self, now: Seconds) {
        let mut stirred = self.changed.clone();
        let working = self.tenants.iter().filter(|(_, tenant)| tenant.engine.is_some() && !tenant.is_paused);
        let mut hungry = Vec::from_iter(working.map(|(&sweep, _)| sweep));
        loop {
            self.count_rooms(now);
            let merit = |sweep: &SweepId| {
                let tenant = self.tenants.get(sweep)?;
                let running = tenant.engine.as_ref()?.attempts().filter(|attempt| !attempt.has_exited);
                Some((running.count(), tenant.last_served))
            };
            let Some(sweep) = hungry.iter().copied().min_by_key(merit) else { break };
            match self.engine_mut(sweep).and_then(|engine| engine.poll_start(now)) {
                Some(attempt) => self.start(sweep, attempt, now),
                None => hungry.retain(|&other| other != sweep),
            }
            stirred.extend(&self.changed);
        }
        Vec::from_iter(self.tenants.keys().copied()).into_iter().for_each(|sweep| self.end_attempts(sweep, now));
        stirred.into_iter().for_each(|station| _ = self.feed(station, now));
    }

    /// Passes on the engine's wishes for attempts to end.
    fn end_attempts(&mut self, sweep: SweepId, now: Seconds) {
        while let Some(tenant) = self.tenants.get_mut(&sweep)
            && let Some(engine) = &mut tenant.engine
        {
            let (attempt, wish): (_, fn(_) -> _) = match (engine.poll_cancel(), engine) {
                (Some(loser), _) => (loser, Instruction::Stop),
                (None, engine) => match engine.poll_evict() {
                    Some(mover) => (mover, Instruction::Evict),
                    None => return,
                },
            };
            tenant.attempts.get(&attempt).copied().into_iter().for_each(|id| self.ask(id, wish, now));
        }
    }

    fn start(&mut self, sweep: SweepId, attempt: Attempt, now: Seconds) {
        let Some(mut ticket) = self.ticket_for(sweep, attempt.task, attempt.host, now) else { return };
        (ticket.urgency, ticket.grip) = (Urgency::Now, Grip::Attempt(attempt.id));
        let mut loose = self.ids_for(sweep, attempt.task, Ticket::is_loose);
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
        self.turns += 1;
        self.tenants.entry(sweep).and_modify(|tenant| tenant.last_served = self.turns);
    }

    pub(super) fn requeue(&mut self, id: AttemptId, urgency: Urgency, grip: Grip) {
        self.amend(id, |ticket| (ticket.urgency, ticket.grip) = (urgency, grip));
        match self.tickets.get(&id) {
            Some(ticket) if ticket.is_sent() => self.tell(ticket.station, Instruction::Requeue(id, urgency)),
            _ => self.commands.extend((urgency < Urgency::IfAlone).then_some(Command::Hurry(id))),
        }
    }

    pub(super) fn is_backed_up(&self, station: StationId) -> bool {
        let ended = self.active_at(station).filter(|(_, ticket)| ticket.has_begun() && ticket.stage != Stage::Running);
        ended.count() >= MOST_UNCOLLECTED
    }

    /// Tells each engine how many slots are free at the stations that have changed.
    fn count_rooms(&mut self, now: Seconds) {
        self.show_supplies();
        while let Some(id) = self.changed.pop_first() {
            let waiting_or_running =
                self.active_at(id).filter(|(_, ticket)| !ticket.has_begun() || ticket.stage == Stage::Running);
            let taken: u32 = waiting_or_running.map(|(_, ticket)| ticket.slots).sum();
            let is_backed_up = self.is_backed_up(id);
            let Some(station) = self.stations.get_mut(&id) else { continue };
            let room = if station.is_closed || is_backed_up { 0 } else { station.slots.saturating_sub(taken) };
            if room > 0 {
                station.last_free = now;
            }
            for &(sweep, host) in &station.users {
                if let Some(engine) = self.tenants.get_mut(&sweep).and_then(|tenant| tenant.engine.as_mut()) {
                    // What has lasted so long may well last as long again.
                    engine.handle_room(host, room, now + (now - station.last_free));
                }
            }
        }
    }
}
