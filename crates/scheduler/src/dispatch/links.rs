//! Stations come and go. One that is out of reach keeps its tasks for a while, as it may be working on them.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Instruction, Phase, Seconds, SweepId, Urgency};

use super::ticket::Grip;
use super::{Assignment, Dispatcher, Link, Stage, WorkerId};
use crate::engine::Ending;

/// Tasks that may be copied wait this long for their host. A laptop that wakes needs a moment to find the network.
const GRACE: Seconds = Seconds(15.0);

impl Dispatcher {
    /// What the station may take from all sweeps together, and for how long it works on without a connection.
    pub fn handle_terms(&mut self, id: WorkerId, slots: u32, lease: Seconds) {
        let station = self.stations.entry(id).or_default();
        (station.slots, station.lease) = (slots, lease);
        self.lengthen_leases(id, lease);
        self.changed.insert(id);
    }

    /// A batch host's slots come and go with its jobs. What was sent for those that have gone is taken back.
    pub fn handle_slots(&mut self, id: WorkerId, slots: u32, now: Seconds) {
        let before = std::mem::replace(&mut self.stations.entry(id).or_default().slots, slots);
        self.changed.insert(id);
        let due = Vec::from_iter(self.active_at(id).filter(|_| slots < before).map(|(id, _)| id));
        self.ask_all(due, Instruction::Recall, now);
    }

    /// While it is closed it starts nothing, and keeps only what stands by.
    pub fn handle_closed(&mut self, id: WorkerId, is_closed: bool, now: Seconds) {
        self.stations.entry(id).or_default().is_closed = is_closed;
        self.changed.insert(id);
        let due = Vec::from_iter(self.active_at(id).filter(|_| is_closed).map(|(id, _)| id));
        self.ask_all(due, Instruction::Recall, now);
    }

    /// `inventory` is all that its agent holds.
    pub fn handle_connect(
        &mut self,
        id: WorkerId,
        inventory: &BTreeMap<AttemptId, Phase>,
        works_alone: bool,
        now: Seconds,
    ) {
        let station = self.stations.entry(id).or_default();
        (station.link, station.last_free) = (Some(Link { works_alone }), now);
        (station.is_unreachable, station.has_strays) = (false, false);
        station.is_given_up = false;
        station.next_review = now;
        self.changed.insert(id);
        self.reconcile_grants(id, inventory);
        for &stranger in inventory.keys() {
            if self.tickets.get(&stranger).is_none_or(|ticket| ticket.worker != id) {
                self.tell(id, Instruction::Discard(stranger));
            }
        }
        for attempt in self.ids_at(id) {
            self.amend(attempt, |ticket| ticket.lease.forget_unconfirmed());
            let Some(&ticket) = self.tickets.get(&attempt) else { continue };
            match (ticket.stage, inventory.get(&attempt)) {
                (Stage::Collecting(_), phase) => self.amend(attempt, |ticket| ticket.is_gone = phase.is_none()),
                (_, None | Some(Phase::Dropped)) => self.abandon(attempt, now),
                (_, Some(&Phase::Queued(urgency))) => self.find_queued(attempt, urgency, now),
                (_, Some(&phase)) => {
                    ticket.wish.into_iter().for_each(|wish| self.tell(id, wish));
                    self.handle_phase(attempt, phase, now);
                    self.follow_up(attempt, now);
                }
            }
        }
    }

    fn find_queued(&mut self, id: AttemptId, urgency: Urgency, now: Seconds) {
        let Some(mut ticket) = self.tickets.get(&id).copied() else { return };
        let before = ticket;
        match ticket.grip {
            // It may have its result by the time that the agent hears, so it is not just discarded.
            Grip::WrittenOff => ticket.wish = ticket.wish.or(Some(Instruction::Recall(id))),
            Grip::Held => (ticket.grip, ticket.urgency) = (Grip::Loose, Urgency::IfAlone),
            Grip::Loose | Grip::Attempt(_) => {}
        }
        // It must neither stand by with counted resources, nor start without them.
        if ticket.grip == Grip::Loose && (self.grant(id).is_some() || self.needs_grant(&ticket)) {
            ticket.wish = ticket.wish.or(Some(Instruction::Recall(id)));
        }
        self.amend(id, |old| *old = ticket);
        if before.grip == Grip::Held {
            self.let_go(&before, Ending::Lost, now);
        }
        let requeue = (ticket.urgency != urgency).then_some(Instruction::Requeue(id, ticket.urgency));
        ticket.wish.or(requeue).into_iter().for_each(|instruction| self.tell(ticket.worker, instruction));
        self.follow_up(id, now);
    }

    pub fn handle_disconnect(&mut self, id: WorkerId, now: Seconds) {
        let Some(station) = self.stations.get_mut(&id) else { return };
        let Some(link) = station.link.take() else { return };
        station.disconnected = now;
        let users = station.users.clone();
        if !link.works_alone {
            self.handle_forfeit(id);
        }
        for attempt in self.ids_at(id) {
            match self.tickets.get(&attempt) {
                Some(Assignment { stage: Stage::Collecting(_), .. }) => {
                    self.amend(attempt, |ticket| ticket.is_gone = !link.works_alone)
                }
                Some(ticket) if link.works_alone && ticket.is_sent() => self.follow_up(attempt, now),
                // Without an agent, the queue was the service's own, so this one never reached the host.
                Some(Assignment { stage: Stage::Queued, .. }) => {
                    self.amend(attempt, |ticket| ticket.stage = Stage::Staged);
                    self.abandon(attempt, now);
                }
                _ => self.abandon(attempt, now),
            }
        }
        users.into_iter().for_each(|(sweep, host)| self.handle_host(sweep, host, None, now));
    }

    /// Another try to reach it has failed. Only that makes it give up tasks, so results that can be had are never lost.
    pub fn handle_unreachable(&mut self, id: WorkerId, now: Seconds) {
        let Some(station) = self.stations.get_mut(&id) else { return };
        station.is_unreachable = station.link.is_none();
        let is_given_up = std::mem::take(&mut station.is_given_up);
        if is_given_up || now - station.disconnected >= GRACE.min(station.lease) {
            self.write_off(id, is_given_up, now);
        }
        self.ids_at(id).into_iter().for_each(|attempt| self.follow_up(attempt, now));
    }

    /// Lets other hosts have the tasks that a disconnected station holds, if they may be copied or their leases are over.
    ///
    /// With `is_lost`, the user says that nothing runs there, which frees all of them. That waits until a try to reach
    /// the station has failed, since a service that has just started has yet to connect to hosts that are well.
    pub fn write_off(&mut self, id: WorkerId, is_lost: bool, now: Seconds) {
        let Some(station) = self.stations.get_mut(&id).filter(|station| station.link.is_none()) else { return };
        station.is_given_up |= is_lost && !station.is_unreachable;
        let is_lost = is_lost && station.is_unreachable;
        for attempt in self.ids_at(id) {
            let Some(&ticket) = self.tickets.get(&attempt) else { continue };
            let is_free = is_lost || self.may_copy(&ticket) || self.held_until(&ticket).is_some_and(|end| end <= now);
            if is_free && !ticket.is_written_off() && !matches!(ticket.stage, Stage::Collecting(_)) {
                self.amend(attempt, |ticket| ticket.grip = Grip::WrittenOff);
                self.let_go(&ticket, Ending::Lost, now);
                self.send_those_waiting(&ticket, now);
            }
        }
    }

    /// It has to be reached again, to be told of what it need no longer do.
    pub fn has_strays(&self, id: WorkerId, now: Seconds) -> bool {
        self.stations.get(&id).is_some_and(|station| station.has_strays) && self.lease_end(id) > Some(now)
            || self.grants().any(|(_, grant)| grant.station == id)
    }

    /// Some of the sweep's attempts may yet come to something.
    pub fn has_hope(&self, sweep: SweepId, now: Seconds) -> bool {
        let is_lost = |ticket: &Assignment| self.lease_end(ticket.worker).is_some_and(|end| end <= now);
        self.assignments_of(sweep).any(|(_, ticket)| !(ticket.is_written_off() && is_lost(ticket)))
    }

    /// When the lease of a disconnected station ends.
    pub fn lease_end(&self, id: WorkerId) -> Option<Seconds> {
        self.stations
            .get(&id)
            .filter(|station| station.link.is_none())
            .map(|station| station.disconnected + station.lease)
    }
}
