//! Sweeps come, change, pause and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{AttemptId, HostId, Instruction, Seconds, SweepId, TaskId, Urgency, Workload};
use gleaner_predict::{Capacity, Pool};

use super::leases::Lease;
use super::ticket::Grip;
use super::{
    Assignment, Berth, Command, Dispatcher, Identify, Outcome, Record, Stage, Standing, Standings, Tenant, Trust,
    WorkerId,
};
use crate::engine::Engine;
use crate::fairshare::SharePolicy;

/// What a sweep consists of.
pub struct Footing {
    pub workload: Arc<Workload>,
    pub standings: Standings,
    /// By host id, and no two the same.
    pub stations: Vec<WorkerId>,
    pub identify: Identify,
}

impl Dispatcher {
    /// Takes in a sweep, or a new form of one. Its attempts go on as the tasks that `renumber` gives, but what has
    /// not begun is recalled. What is known of its hosts is kept. Nothing starts until it has an engine.
    pub fn handle_sweep(
        &mut self,
        sweep: SweepId,
        footing: Footing,
        renumber: impl Fn(TaskId) -> Option<TaskId>,
        now: Seconds,
    ) {
        if self.ledger.place(sweep).is_none() {
            self.handle_sharing(sweep, SharePolicy::default(), Seconds::ZERO, now);
        }
        self.tenants.entry(sweep).and_modify(|tenant| tenant.engine = None);
        self.ask_all(self.ids_of(sweep), Instruction::Recall, now);
        // An attempt that has no place in the new form goes on until its agent has heard, and its task must wait for that.
        for (id, ticket) in Vec::from_iter(self.assignments_of(sweep).map(|(id, ticket)| (id, *ticket))) {
            if renumber(ticket.task).is_none() || !footing.stations.contains(&ticket.worker) {
                self.fence(id, &ticket);
            }
        }
        let tickets = Vec::from_iter(self.ids_of(sweep).into_iter().filter_map(|id| Some((id, self.unfile(id)?))));
        let (mut known, is_paused) =
            self.remove_tenant(sweep).map(|tenant| (tenant.berths, tenant.is_paused)).unwrap_or_default();
        known.iter_mut().for_each(|berth| berth.record.renumber(&renumber));
        let mut known = BTreeMap::from_iter(known.into_iter().map(|berth| (berth.station, berth)));

        let Footing { workload, standings, stations, identify } = footing;
        for (host, &station) in stations.iter().enumerate() {
            self.stations.entry(station).or_default().users.insert((sweep, HostId::new(host)));
        }
        let unknown = |station| Berth { station, capacity: None, pace: None, record: Record::default() };
        let berths = stations.iter().map(|&station| known.remove(&station).unwrap_or(unknown(station))).collect();
        let (tickets_by_task, attempts) = Default::default();
        let tenant = Tenant {
            market: workload.matches.clone(),
            workload,
            standings,
            engine: None,
            berths,
            tickets: tickets_by_task,
            attempts,
            is_paused,
            held: 0,
            has_newcomer: false,
            identify,
            fenced: BTreeMap::new(),
            stored_lease: Seconds::ZERO,
        };
        self.tenants.insert(sweep, tenant);
        for (id, old) in tickets {
            let grip = if old.is_written_off() { old.grip } else { Grip::Loose };
            match (renumber(old.task), stations.iter().position(|&station| station == old.worker)) {
                (Some(task), Some(host)) => {
                    self.file(id, Assignment { task, host: HostId::new(host), grip, urgency: Urgency::IfAlone, ..old })
                }
                _ => {
                    self.tell(old.worker, Instruction::Discard(id));
                    self.wind_up_grant(id, &old);
                    self.commands.push_back(Command::Close(id, old, Outcome::Dropped));
                }
            }
        }
    }

    /// An attempt that was stored and never closed. Its agent will say what became of it. `lease` is what the sweep's
    /// latest `StoreLease` said, if there was one.
    pub fn handle_stored(
        &mut self,
        id: AttemptId,
        sweep: SweepId,
        (task, host, slots): (TaskId, HostId, u32),
        lease: Option<Seconds>,
        now: Seconds,
    ) {
        let Some(&Berth { station, .. }) = self.berth(sweep, host) else { return };
        // Its agent may have heard from the service until a moment ago.
        let known = self.stations.entry(station).or_default();
        known.disconnected = now;
        let lease = Lease::at_most(lease.unwrap_or(known.lease));
        let is_urgent = self.is_urgent(sweep);
        self.file(
            id,
            Assignment {
                stage: Stage::Queued,
                slots,
                is_urgent,
                lease,
                ..Assignment::new(sweep, task, host, station, now)
            },
        );
        self.follow_up(id, now);
    }

    /// The engine was made from the sweep's present standings.
    pub fn handle_engine(&mut self, sweep: SweepId, mut engine: Engine, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        for (host, offer) in tenant.market.offers.iter().enumerate() {
            engine.handle_offer(HostId::new(host), offer, now);
        }
        tenant.engine = Some(engine);
        (0..tenant.berths.len()).for_each(|host| self.show_host(sweep, HostId::new(host), now));
        // Those that have begun come first, as they decide what becomes of the others.
        let mut ids = Vec::from_iter(self.assignments_of(sweep).map(|(id, ticket)| (!ticket.has_begun(), id)));
        ids.sort();
        ids.into_iter().for_each(|(_, id)| self.follow_up(id, now));
    }

    /// What the sweep can expect of the host, or `None` while it is not to be used.
    pub fn handle_host(&mut self, sweep: SweepId, host: HostId, capacity: Option<Capacity>, now: Seconds) {
        if let Some(berth) = self.berth_mut(sweep, host) {
            berth.capacity = capacity;
            self.show_host(sweep, host, now);
        }
    }

    /// Tells the engine, as far as the host is connected and trusted.
    pub(super) fn show_host(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        let capacity = self.usable(sweep, host);
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        let (Some(engine), Some(&Berth { station, .. })) = (&mut tenant.engine, tenant.berths.get(host.index())) else {
            return;
        };
        let was_usable = engine.planning_input().pool.get(host).is_some();
        engine.handle_host(host, capacity, now);
        tenant.has_newcomer |= capacity.is_some() && !was_usable;
        self.changed.insert(station);
        if was_usable && capacity.is_none() && self.is_connected(station) {
            let own = self.assignments_of(sweep).filter(|(_, ticket)| ticket.host == host);
            self.ask_all(own.map(|(id, _)| id).collect(), Instruction::Recall, now);
        }
    }

    pub(super) fn usable(&self, sweep: SweepId, host: HostId) -> Option<Capacity> {
        let berth = self.berth(sweep, host)?;
        berth.capacity.filter(|_| berth.record.trust == Trust::Trusted && self.is_connected(berth.station))
    }

    pub fn pool(&self, sweep: SweepId) -> Pool {
        let hosts = self.tenants.get(&sweep).map_or(0, |tenant| tenant.berths.len());
        Pool((0..hosts).map(|host| self.usable(sweep, HostId::new(host))).collect())
    }

    /// A paused sweep starts nothing. What runs goes on.
    pub fn handle_pause(&mut self, sweep: SweepId, is_paused: bool, now: Seconds) {
        self.tenants.entry(sweep).and_modify(|tenant| tenant.is_paused = is_paused);
        if is_paused {
            self.ask_all(self.ids_of(sweep), Instruction::Recall, now);
        }
    }

    /// Ends attempts, with a checkpoint where they can give one. Their tasks run again.
    pub fn handle_evict(&mut self, which: impl Fn(&Assignment) -> bool, now: Seconds) {
        let ids = Vec::from_iter(self.tickets.iter().filter(|(_, ticket)| which(ticket)).map(|(&id, _)| id));
        self.ask_all(ids, Instruction::Evict, now);
    }

    /// Gives up those of the tasks that are open.
    pub fn handle_cancel(&mut self, sweep: SweepId, mut tasks: Vec<TaskId>, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        tasks.retain(|&task| tenant.standings.of(task) == Standing::Open);
        tasks.iter().for_each(|&task| tenant.standings.set(task, Standing::Cancelled));
        for &task in &tasks {
            tenant.standings.give_up(task, Standing::Cancelled, &tenant.workload);
            tenant.engine.iter_mut().for_each(|engine| engine.handle_cancel(task));
        }
        self.ids_of(sweep).into_iter().for_each(|id| self.follow_up(id, now));
    }

    /// Nothing is left to run, to stop or to collect.
    pub fn is_over(&self, sweep: SweepId) -> bool {
        self.tenants
            .get(&sweep)
            .is_some_and(|tenant| tenant.standings.count(Standing::Open) == 0 && tenant.tickets.is_empty())
    }

    /// Closes its tickets, whatever has become of them.
    pub fn handle_despair(&mut self, sweep: SweepId, now: Seconds) {
        self.ids_of(sweep).into_iter().for_each(|id| self.abandon(id, now));
    }

    /// It must have no tickets.
    pub fn remove_sweep(&mut self, sweep: SweepId) -> Option<Standings> {
        self.ledger.leave(sweep);
        self.remove_tenant(sweep).map(|tenant| tenant.standings)
    }

    fn remove_tenant(&mut self, sweep: SweepId) -> Option<Tenant> {
        self.drop_pledges(sweep);
        let tenant = self.tenants.remove(&sweep)?;
        for (host, berth) in tenant.berths.iter().enumerate() {
            self.stations
                .entry(berth.station)
                .and_modify(|station| _ = station.users.remove(&(sweep, HostId::new(host))));
        }
        Some(tenant)
    }

    pub fn standings(&self, sweep: SweepId) -> Option<&Standings> {
        self.tenants.get(&sweep).map(|tenant| &tenant.standings)
    }

    pub fn engine(&self, sweep: SweepId) -> Option<&Engine> {
        self.tenants.get(&sweep)?.engine.as_ref()
    }
}
