//! The terms on which sweeps share stations, and taking slots from those that have to make way.

use std::cmp::Reverse;

use gleaner_model::{Instruction, Seconds, SweepId};

use super::{Assignment, Dispatcher, Station, WorkerId};
use crate::fairshare::{FairShare, Preemption, Quota, Reservation, SharePolicy};

impl Dispatcher {
    pub fn ledger(&self) -> &FairShare {
        &self.ledger
    }

    /// Sets a sweep's terms, at any time until it is removed. `usage` is what one that is new here has had before.
    pub fn handle_sharing(&mut self, sweep: SweepId, terms: SharePolicy, usage: Seconds, now: Seconds) {
        if self.ledger.place(sweep).is_none_or(|place| place.terms != terms) {
            self.change_ledger(|ledger| ledger.enter(sweep, terms, usage), now);
            self.drop_pledges(sweep);
            self.changed.extend(self.stations.keys());
            // Agents would start what they hold on the old terms.
            self.ask_all(self.ids_of(sweep), Instruction::Recall, now);
        }
    }

    /// Opens an account, or changes it. `usage` is what one that is new here has had before.
    pub fn handle_account(&mut self, name: String, quota: Quota, usage: Seconds, now: Seconds) {
        self.change_ledger(|ledger| ledger.open_account(name, quota, usage), now);
        let unbidden = self.tickets.iter().filter(|(_, it)| !it.holds_slots() && self.ledger.is_limited(it.sweep));
        self.ask_all(unbidden.map(|(&id, _)| id).collect(), Instruction::Recall, now);
    }

    pub fn change_ledger(&mut self, change: impl FnOnce(&mut FairShare), now: Seconds) {
        self.settle_accounts(now);
        change(&mut self.ledger);
    }

    pub fn handle_reservations(&mut self, id: WorkerId, reservations: Vec<Reservation>) {
        self.next_reservation = reservations.iter().map(|it| it.from).chain(self.next_reservation).min();
        self.stations.entry(id).or_default().reservations = reservations;
        self.changed.insert(id);
    }

    /// Until the next tick, engines would go by the room that they had before a reservation began.
    pub(super) fn mind_reservations(&mut self, now: Seconds) {
        if self.next_reservation.is_some_and(|from| from <= now) {
            let all = self.stations.values().flat_map(|station| &station.reservations);
            self.next_reservation = all.map(|it| it.from).filter(|&from| from > now).min();
            self.changed.extend(self.stations.keys());
        }
    }

    /// The periods that are not over in which the station is not for this sweep.
    pub(super) fn bars(
        &self,
        sweep: SweepId,
        station: &Station,
        now: Seconds,
    ) -> impl Iterator<Item = (Seconds, Seconds)> {
        let bars = move |reservation: &&Reservation| {
            reservation.until > now
                && self.ledger.place(sweep).is_none_or(|place| reservation.bars(sweep, &place.terms))
        };
        station.reservations.iter().filter(bars).map(|reservation| (reservation.from, reservation.until))
    }

    pub(super) fn next_bar(&self, sweep: SweepId, station: &Station, now: Seconds) -> Option<(Seconds, Seconds)> {
        self.bars(sweep, station, now).min()
    }

    /// For how long the station may start the sweep's tasks unasked. Its agent knows of no limit and no reservation.
    pub(super) fn free_rein(&self, sweep: SweepId, station: &Station, now: Seconds) -> Seconds {
        let bar = self.next_bar(sweep, station, now).map(|(from, _)| (from - now).max(Seconds::ZERO));
        if self.ledger.is_limited(sweep) { Seconds::ZERO } else { bar.unwrap_or(Seconds(f64::INFINITY)) }
    }

    /// Ends what runs where a reservation has begun that is not for its sweep.
    pub(super) fn clear_reserved(&mut self, now: Seconds) {
        let mut barred = Vec::new();
        for (&id, station) in self.stations.iter().filter(|(_, station)| !station.reservations.is_empty()) {
            let is_barred =
                |ticket: &Assignment| self.next_bar(ticket.sweep, station, now).is_some_and(|bar| bar.0 <= now);
            barred.extend(self.ids_at(id).into_iter().filter(|&id| self.assignment(id).is_some_and(is_barred)));
        }
        self.ask_all(barred, Instruction::Evict, now);
    }

    pub(super) fn is_urgent(&self, sweep: SweepId) -> bool {
        self.ledger.place(sweep).is_some_and(|place| place.terms.preemption.is_some())
    }

    /// An urgent sweep has been given slots there. An agent suspends what no longer fits, so this only has to evict.
    pub(super) fn make_way(&mut self, sweep: SweepId, id: WorkerId, now: Seconds) -> Option<()> {
        let (preemption, station) = (self.ledger.place(sweep)?.terms.preemption?, self.stations.get(&id)?);
        let has_agent = station.link?.works_alone;
        (preemption == Preemption::Evict || !has_agent).then_some(())?;
        let is_staying =
            |ticket: &Assignment| !matches!(ticket.wish, Some(Instruction::Evict(_) | Instruction::Stop(_)));
        let mut staying = Vec::from_iter(self.active_at(id).filter(|(_, it)| it.needs_slots() && is_staying(it)));
        let mut taken: u32 = staying.iter().map(|(_, ticket)| ticket.slots).sum();
        // Those go first that matter least, and then those that lose least.
        staying.retain(|(_, ticket)| !ticket.is_urgent);
        staying.sort_by_cached_key(|(_, ticket)| {
            let priority = self.ledger.place(ticket.sweep).map(|place| place.terms.priority);
            let saves =
                self.tenants.get(&ticket.sweep).map(|tenant| tenant.workload.demand(ticket.task).needs.may_move);
            (ticket.has_begun(), priority, Reverse(saves), Reverse(self.job_left(ticket, now).map(|job| job.since)))
        });
        let is_needed = |(_, ticket): &(_, &Assignment)| {
            taken -= ticket.slots;
            taken + ticket.slots > station.slots
        };
        let victims = staying.into_iter().take_while(is_needed).map(|(id, _)| id).collect();
        self.ask_all(victims, Instruction::Evict, now);
        Some(())
    }
}
