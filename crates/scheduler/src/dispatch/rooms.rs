//! What each sweep may start at a station, given promises to wide tasks, reservations and urgency.

use gleaner_model::{HostId, Seconds, SweepId, TaskId};

use super::ticket::Grip;
use super::{Assignment, Dispatcher, Station, WorkerId};
use crate::fairshare::{AvailableSlots, BackfillJob, BackfillReservation};

/// Slots are being kept for this task.
#[derive(Clone, Copy, Debug)]
pub struct Pledge {
    pub sweep: SweepId,
    pub task: TaskId,
    pub promise: BackfillReservation,
    host: HostId,
}

/// A station as the urgent sweeps see it, or as the others do. To the first, the others' slots are free.
#[derive(Clone, Copy)]
pub(super) struct Tier {
    pub(super) free: u32,
    /// For all but the sweep whose task fits its pledge.
    room: AvailableSlots,
    due: Option<SweepId>,
}

impl Dispatcher {
    /// Also drops a pledge that is no longer needed.
    pub(super) fn tier(&mut self, id: WorkerId, is_urgent: bool, now: Seconds) -> Tier {
        let is_open = self.stations.get(&id).filter(|station| !station.is_closed && !self.is_backed_up(id));
        let taken = self.takers(id, is_urgent).map(|ticket| ticket.slots).sum();
        let free = is_open.map_or(0, |station| station.slots.saturating_sub(taken));
        let mut tier = Tier { free, room: AvailableSlots::of(free), due: None };
        let Some(mut pledge) = self.stations.get_mut(&id).and_then(|station| station.pledges.remove(&is_urgent)) else {
            return tier;
        };
        let stands = self.could_keep(&pledge, id, now).is_some();
        if let Some(engine) = self.engine_mut(pledge.sweep) {
            engine.handle_promise(pledge.host, stands.then_some(pledge.task));
        }
        if stands {
            let running = Vec::from_iter(self.takers(id, is_urgent).filter_map(|ticket| self.job_left(ticket, now)));
            tier.room = pledge.promise.room(free, &running, now);
            tier.due = (free >= pledge.promise.width()).then_some(pledge.sweep);
            self.stations.entry(id).and_modify(|station| _ = station.pledges.insert(is_urgent, pledge));
        }
        tier
    }

    fn takers(&self, id: WorkerId, is_urgent: bool) -> impl Iterator<Item = &Assignment> {
        let tickets = self.active_at(id).map(|(_, ticket)| ticket);
        tickets.filter(move |ticket| ticket.needs_slots() && (ticket.is_urgent || !is_urgent))
    }

    /// `None` unless its engine follows it.
    pub(super) fn job_left(&self, ticket: &Assignment, now: Seconds) -> Option<BackfillJob> {
        let Grip::Attempt(attempt) = ticket.grip else { return None };
        Some(BackfillJob { width: ticket.slots, ..self.engine(ticket.sweep)?.job_left(attempt, now)? })
    }

    /// With when the slots beyond it are expected.
    pub(super) fn room_for(
        &self,
        sweep: SweepId,
        station: &Station,
        tier: Tier,
        now: Seconds,
    ) -> (AvailableSlots, Seconds) {
        let room = if tier.due == Some(sweep) { AvailableSlots::of(tier.free) } else { tier.room };
        // What has lasted so long may well last as long again.
        let until = now + (now - station.last_free);
        match self.next_bar(sweep, station, now) {
            Some((from, end)) if from <= now => (AvailableSlots::of(0), end),
            Some((from, _)) => (room.closing(from - now), until),
            None => (room, until),
        }
    }

    /// The sweep has had its turn, and started nothing. `None` unless slots are now kept for a task of its.
    pub(super) fn pledge(&mut self, sweep: SweepId, id: WorkerId, now: Seconds) -> Option<()> {
        let (is_urgent, engine) = (self.is_urgent(sweep), self.engine(sweep)?);
        let station = self.stations.get(&id).filter(|station| !station.pledges.contains_key(&is_urgent))?;
        let &(_, host) = station.users.range((sweep, HostId::new(0))..).next().filter(|user| user.0 == sweep)?;
        // Whose turn it is has no meaning until there is a slot to give.
        let task = engine.has_room(host).then(|| engine.held_up(host))??;
        // Tasks that began earlier in this round have not passed it.
        let promise = BackfillReservation::new(engine.job(task, host, now), Seconds(now.0.next_up()));
        let pledge = Pledge { sweep, task, host, promise };
        self.could_keep(&pledge, id, now)?;
        self.stations.get_mut(&id)?.pledges.insert(is_urgent, pledge);
        self.changed.insert(id);
        Some(())
    }

    /// Nothing but the lack of slots keeps its task from starting there.
    fn could_keep(&self, &Pledge { sweep, task, host, promise }: &Pledge, id: WorkerId, now: Seconds) -> Option<()> {
        let (tenant, station) = (self.tenants.get(&sweep).filter(|tenant| !tenant.is_paused)?, self.stations.get(&id)?);
        let engine = tenant.engine.as_ref().filter(|engine| engine.awaits(task, host))?;
        let job = engine.job(task, host, now);
        let empty = Tier { free: station.slots, room: AvailableSlots::of(station.slots), due: None };
        let fits = self.room_for(sweep, station, empty, now).0.admits(job) && job.width <= self.ledger.widest(sweep);
        (fits && job.width == promise.width()).then_some(())
    }

    pub fn pledges_at(&self, station: WorkerId) -> impl Iterator<Item = &Pledge> {
        self.stations.get(&station).into_iter().flat_map(|station| station.pledges.values())
    }

    pub(super) fn drop_pledges(&mut self, sweep: SweepId) {
        let pledges =
            self.stations.values_mut().flat_map(|station| station.pledges.extract_if(.., |_, it| it.sweep == sweep));
        for (_, Pledge { host, .. }) in Vec::from_iter(pledges) {
            self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_promise(host, None));
        }
    }
}
