//! Keeping agents' queues filled: a few short tasks to start at once, and many in case the service goes away.

use std::collections::BTreeSet;

use gleaner_model::{HostId, Instruction, Seconds, SweepId, TaskId, Urgency};

use super::ticket::Grip;
use super::{Assignment, Dispatcher, Stage, WorkerId};
use crate::engine::Ending;

/// Tasks are sent ahead when a launch would be more than this share of their time.
const LAUNCH_SHARE: f64 = 0.02;
/// Enough are sent to last two launches and this, which the service may need to get round to it.
const LAG: Seconds = Seconds(0.12);
const MOST_AHEAD_A_SLOT: f64 = 512.0;
/// None are sent ahead this close to a reservation.
const FED_FOR: Seconds = Seconds::MINUTE;
/// Those sent ahead are taken back when nothing has begun for this long, on top of two tasks' time.
const STUCK_AFTER: Seconds = Seconds(1.0);

const STANDBY_A_SLOT: usize = 1000;
const STANDBY_A_HOST: usize = 4000;
const STANDBY_IN_ALL: usize = 50_000;
/// How many tickets a tick may issue, for one host and in all, and how many it may look at.
const ISSUED_A_HOST: usize = 256;
const ISSUED_A_TICK: usize = 1024;
const SEEN_A_TICK: usize = 4000;
/// Plans change back and forth, so a task that is now meant for another host is left for this long.
const STALE_AFTER: Seconds = Seconds(3.0);

impl Dispatcher {
    /// `None` if the sweep has no engine.
    pub(super) fn ticket_for(&self, sweep: SweepId, task: TaskId, host: HostId, now: Seconds) -> Option<Assignment> {
        let ticket = Assignment::new(sweep, task, host, self.berth(sweep, host)?.station, now);
        Some(Assignment { slots: self.engine(sweep)?.width(task, host), is_urgent: self.is_urgent(sweep), ..ticket })
    }

    /// Sends short tasks ahead to a station that one sweep has to itself. Those of several have to take turns.
    pub(super) fn feed(&mut self, id: WorkerId, now: Seconds) -> Option<()> {
        let station = self.stations.get(&id).filter(|station| station.link.is_some() && !station.is_closed)?;
        let mut users =
            station.users.iter().filter(|(sweep, _)| self.tenants.get(sweep).is_some_and(|tenant| !tenant.is_paused));
        let &(sweep, host) = users.next().filter(|_| users.next().is_none())?;
        let tenant = self.tenants.get(&sweep).filter(|_| self.free_rein(sweep, station, now) > FED_FOR)?;
        let (engine, pace) = (tenant.engine.as_ref()?, self.berth(sweep, host)?.pace?);
        let capacity =
            engine.planning_input().pool.get(host).filter(|capacity| capacity.launch > pace * LAUNCH_SHARE)?;
        let wanted =
            ((capacity.launch * 2.0 + LAG) / pace).ceil().min(MOST_AHEAD_A_SLOT) as usize * capacity.slots as usize;
        let ahead = self.active_at(id).filter(|(_, ticket)| ticket.grip == Grip::Held).count();
        if 2 * ahead > wanted || self.is_backed_up(id) {
            return None;
        }
        let is_at_hand =
            |ticket: &Assignment| ticket.host == host && ticket.grip == Grip::Loose && ticket.wish.is_none();
        let is_free = |&task: &TaskId| {
            !tenant.workload.is_rationed(task)
                && !self.is_fenced(sweep, task)
                && tenant.tickets_for(task).all(|id| self.tickets.get(&id).is_some_and(is_at_hand))
        };
        for task in Vec::from_iter(engine.next_up(host).take(4 * wanted).filter(is_free).take(wanted - ahead)) {
            self.engine_mut(sweep)?.handle_hold(task);
            let ticket =
                Assignment { urgency: Urgency::Next, grip: Grip::Held, ..self.ticket_for(sweep, task, host, now)? };
            match self.ids_for(sweep, task, |_| true).first() {
                Some(&id) => self.requeue(id, ticket.urgency, ticket.grip),
                None => self.issue(ticket),
            }
        }
        Some(())
    }

    pub(super) fn restock(&mut self, now: Seconds) {
        for tenant in self.tenants.values_mut() {
            if let Some(engine) = tenant.engine.as_mut().filter(|_| tenant.has_newcomer) {
                tenant.has_newcomer = !engine.make_room_for_newcomers(now);
            }
        }
        let connected = self.stations.iter().filter(|(_, station)| station.link.is_some() && !station.users.is_empty());
        let mut stations = Vec::from_iter(connected.map(|(&id, _)| id));
        stations.iter().for_each(|&station| self.unstick(station, now));
        let turn = stations.partition_point(|&id| id <= self.last_stocked);
        stations.rotate_left(turn);
        let (share, mut issued, mut seen) = (STANDBY_A_HOST.min(STANDBY_IN_ALL / stations.len().max(1)), 0, 0);
        for id in stations {
            let Some(station) = self.stations.get(&id) else { continue };
            if issued < ISSUED_A_TICK && seen < SEEN_A_TICK && station.link.is_some_and(|link| link.works_alone) {
                let (users, before) = (station.users.clone(), self.tickets.len());
                users.iter().for_each(|&(sweep, host)| _ = self.stock(sweep, host, share / users.len(), now));
                (issued, seen) = (issued + self.tickets.len().saturating_sub(before), seen + self.standby_at(id));
                self.last_stocked = id;
            }
        }
    }

    /// Tasks that were sent ahead must not wait behind one that turned out long.
    fn unstick(&mut self, id: WorkerId, now: Seconds) {
        let waited = self.stations.get(&id).map_or(Seconds::ZERO, |station| now - station.last_free);
        let ahead = self.active_at(id).filter(|(_, ticket)| ticket.grip == Grip::Held && !ticket.has_begun());
        for (id, ticket) in Vec::from_iter(ahead.map(|(id, ticket)| (id, *ticket))) {
            if let Some(berth) = self.berth_mut(ticket.sweep, ticket.host)
                && waited > STUCK_AFTER + berth.pace.unwrap_or_default() * 2.0
            {
                berth.pace = None;
                self.requeue(id, Urgency::IfAlone, Grip::Loose);
                self.let_go(&ticket, Ending::Lost, now);
            }
        }
    }

    /// Makes the host's standby queue the start of what the plan has for it.
    fn stock(&mut self, sweep: SweepId, host: HostId, most: usize, now: Seconds) -> Option<()> {
        let tenant = self.tenants.get(&sweep).filter(|tenant| !tenant.is_paused)?;
        let (engine, station) = (tenant.engine.as_ref()?, self.stations.get(&self.berth(sweep, host)?.station)?);
        let slots = engine.planning_input().pool.get(host).map_or(0, |capacity| capacity.slots as usize);
        let mut time_left = station.lease.min(self.free_rein(sweep, station, now)) * slots as f64;
        let is_within_lease = |&task: &TaskId| {
            let had_time = time_left > Seconds::ZERO;
            time_left -= engine.known_time(task, host).unwrap_or_default();
            had_time
        };
        // Hosts that work alone could not agree on who has a counted resource.
        let next_up = engine.next_up(host).take(most.min(STANDBY_A_SLOT * slots));
        let wanted = next_up.filter(|&task| !tenant.workload.uses_resources(task)).take_while(is_within_lease);
        let wanted = Vec::from_iter(wanted);
        let own = station
            .standby
            .iter()
            .filter_map(|&id| Some((id, self.tickets.get(&id).filter(|ticket| ticket.sweep == sweep)?)));
        let is_staging = own.clone().any(|(_, ticket)| ticket.stage == Stage::Staging);
        let is_lacking = |&task: &TaskId| {
            tenant.tickets_for(task).all(|id| self.assignment(id).is_some_and(Assignment::is_written_off))
                && !self.is_fenced(sweep, task)
        };
        let lacking = wanted.iter().copied().filter(is_lacking).take(if is_staging { 0 } else { ISSUED_A_HOST });
        let fresh = Vec::from_iter(lacking.filter_map(|task| self.ticket_for(sweep, task, host, now)));
        let wanted = BTreeSet::from_iter(wanted);
        let stale = own.filter(|(_, ticket)| now - ticket.since > STALE_AFTER && !wanted.contains(&ticket.task));
        self.ask_all(stale.map(|(id, _)| id).collect(), Instruction::Recall, now);
        fresh.into_iter().for_each(|ticket| self.issue(ticket));
        Some(())
    }
}
