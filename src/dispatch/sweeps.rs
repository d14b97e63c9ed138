//! Sweeps come, change, pause and go.

use std::sync::Arc;

use super::ticket::Grip;
use super::{
    Berth, Command, Dispatcher, Instruction, Outcome, Record, Stage, Standing, Standings, StationId, Tenant, Ticket,
    Trust, Urgency,
};
use crate::domain::{AttemptId, HostId, Seconds, SweepId, TaskId, Workload};
use crate::engine::Engine;
use crate::predict::{Capacity, Pool};

/// What a sweep consists of.
pub(crate) struct Footing {
    pub(crate) workload: Arc<Workload>,
    pub(crate) standings: Standings,
    /// By host id, and no two the same.
    pub(crate) stations: Vec<StationId>,
}

impl Dispatcher {
    /// Takes in a sweep, or a new form of one. Its attempts go on as the tasks that `renumber` gives, but what has
    /// not begun is recalled. Nothing starts until it has an engine.
    pub(crate) fn handle_sweep(
        &mut self,
        sweep: SweepId,
        footing: Footing,
        renumber: impl Fn(TaskId) -> Option<TaskId>,
        now: Seconds,
    ) {
        self.tenants.entry(sweep).and_modify(|tenant| tenant.engine = None);
        self.ask_all(sweep, Instruction::Recall, now);
        let ids = Vec::from_iter(self.tickets_of(sweep).map(|(id, _)| id));
        let tickets = Vec::from_iter(ids.into_iter().filter_map(|id| Some((id, self.unfile(id)?))));
        let is_paused = self.tenants.get(&sweep).is_some_and(|tenant| tenant.is_paused);
        self.remove_sweep(sweep);

        let Footing { workload, standings, stations } = footing;
        for (host, &station) in stations.iter().enumerate() {
            self.stations.entry(station).or_default().users.insert((sweep, HostId::new(host)));
        }
        let berths = stations
            .iter()
            .map(|&station| Berth { station, capacity: None, pace: None, record: Record::default() })
            .collect();
        let (tickets_by_task, attempts) = Default::default();
        let tenant = Tenant {
            workload,
            standings,
            engine: None,
            berths,
            tickets: tickets_by_task,
            attempts,
            is_paused,
            last_served: 0,
            has_newcomer: false,
        };
        self.tenants.insert(sweep, tenant);
        for (id, old) in tickets {
            let grip = if old.is_written_off() { old.grip } else { Grip::Loose };
            match (renumber(old.task), stations.iter().position(|&station| station == old.station)) {
                (Some(task), Some(host)) => {
                    self.file(id, Ticket { task, host: HostId::new(host), grip, urgency: Urgency::IfAlone, ..old })
                }
                _ => {
                    self.tell(old.station, Instruction::Discard(id));
                    self.commands.push_back(Command::Close(id, old, Outcome::Dropped));
                }
            }
        }
    }

    /// An attempt that was stored and never closed. Its agent will say what became of it.
    pub(crate) fn handle_stored(
        &mut self,
        id: AttemptId,
        sweep: SweepId,
        task: TaskId,
        host: HostId,
        slots: u32,
        now: Seconds,
    ) {
        if let Some(berth) = self.tenants.get(&sweep).and_then(|tenant| tenant.berths.get(host.index())) {
            self.file(id, Ticket { stage: Stage::Queued, slots, ..Ticket::new(sweep, task, host, berth.station, now) });
            self.follow_up(id, now);
        }
    }

    /// The engine was made from the sweep's present standings.
    pub(crate) fn handle_engine(&mut self, sweep: SweepId, engine: Engine, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        tenant.engine = Some(engine);
        (0..tenant.berths.len()).for_each(|host| self.show_host(sweep, HostId::new(host), now));
        // Those that have begun come first, as they decide what becomes of the others.
        let mut ids = Vec::from_iter(self.tickets_of(sweep).map(|(id, ticket)| (!ticket.has_begun(), id)));
        ids.sort();
        for (_, id) in ids {
            if let Some(&Ticket { task, grip: Grip::Loose, stage: Stage::Collecting(_), .. }) = self.tickets.get(&id) {
                self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_hold(task));
                self.amend(id, |ticket| ticket.grip = Grip::Held);
            }
            self.follow_up(id, now);
        }
    }

    /// What the sweep can expect of the host, or `None` while it is not to be used.
    pub(crate) fn handle_host(&mut self, sweep: SweepId, host: HostId, capacity: Option<Capacity>, now: Seconds) {
        if let Some(tenant) = self.tenants.get_mut(&sweep) {
            tenant.berths[host.index()].capacity = capacity;
            self.show_host(sweep, host, now);
        }
    }

    /// Tells the engine, as far as the host is connected and trusted.
    pub(super) fn show_host(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        let capacity = self.usable(sweep, host);
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        let Some(engine) = &mut tenant.engine else { return };
        let (station, was_usable) = (tenant.berths[host.index()].station, engine.situation().pool.get(host).is_some());
        engine.handle_host(host, capacity, now);
        tenant.has_newcomer |= capacity.is_some() && !was_usable;
        self.changed.insert(station);
        if was_usable && capacity.is_none() && self.is_connected(station) {
            let own = self.ids_at(station).into_iter().filter(|id| self.tickets[id].sweep == sweep);
            Vec::from_iter(own).into_iter().for_each(|id| self.ask(id, Instruction::Recall, now));
        }
    }

    fn usable(&self, sweep: SweepId, host: HostId) -> Option<Capacity> {
        let berth = &self.tenants.get(&sweep)?.berths[host.index()];
        berth.capacity.filter(|_| berth.record.trust == Trust::Trusted && self.is_connected(berth.station))
    }

    pub(crate) fn pool(&self, sweep: SweepId) -> Pool {
        let hosts = self.tenants.get(&sweep).map_or(0, |tenant| tenant.berths.len());
        Pool((0..hosts).map(|host| self.usable(sweep, HostId::new(host))).collect())
    }

    /// A paused sweep starts nothing. What runs goes on.
    pub(crate) fn handle_pause(&mut self, sweep: SweepId, is_paused: bool, now: Seconds) {
        self.tenants.entry(sweep).and_modify(|tenant| tenant.is_paused = is_paused);
        if is_paused {
            self.ask_all(sweep, Instruction::Recall, now);
        }
    }

    /// Ends attempts, with a checkpoint where they can give one. Their tasks run again.
    pub(crate) fn handle_evict(&mut self, which: impl Fn(&Ticket) -> bool, now: Seconds) {
        let ids = Vec::from_iter(self.tickets.iter().filter(|(_, ticket)| which(ticket)).map(|(&id, _)| id));
        ids.into_iter().for_each(|id| self.ask(id, Instruction::Evict, now));
    }

    /// Gives up those of the tasks that are open.
    pub(crate) fn handle_cancel(&mut self, sweep: SweepId, mut tasks: Vec<TaskId>, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        tasks.retain(|&task| tenant.standings.of(task) == Standing::Open);
        tasks.iter().for_each(|&task| tenant.standings.set(task, Standing::Cancelled));
        for &task in &tasks {
            tenant.standings.give_up(task, Standing::Cancelled, &tenant.workload);
            tenant.engine.iter_mut().for_each(|engine| engine.handle_cancel(task));
        }
        Vec::from_iter(self.tickets_of(sweep).map(|(id, _)| id)).into_iter().for_each(|id| self.follow_up(id, now));
    }

    fn ask_all(&mut self, sweep: SweepId, wish: fn(AttemptId) -> Instruction, now: Seconds) {
        Vec::from_iter(self.tickets_of(sweep).map(|(id, _)| id)).into_iter().for_each(|id| self.ask(id, wish, now));
    }

    /// Nothing is left to run, to stop or to collect.
    pub(crate) fn is_over(&self, sweep: SweepId) -> bool {
        self.tenants
            .get(&sweep)
            .is_some_and(|tenant| tenant.standings.count(Standing::Open) == 0 && tenant.tickets.is_empty())
    }

    /// It must have no tickets.
    pub(crate) fn remove_sweep(&mut self, sweep: SweepId) -> Option<Standings> {
        let tenant = self.tenants.remove(&sweep)?;
        for (host, berth) in tenant.berths.iter().enumerate() {
            self.stations
                .entry(berth.station)
                .and_modify(|station| _ = station.users.remove(&(sweep, HostId::new(host))));
        }
        Some(tenant.standings)
    }

    pub(crate) fn standings(&self, sweep: SweepId) -> Option<&Standings> {
        self.tenants.get(&sweep).map(|tenant| &tenant.standings)
    }

    pub(crate) fn engine(&self, sweep: SweepId) -> Option<&Engine> {
        self.tenants.get(&sweep)?.engine.as_ref()
    }

    /// A copy of its engine to forecast from. Sweeps that are at work on a host are taken to go on sharing it equally.
    pub(crate) fn engine_to_replay(&self, sweep: SweepId, now: Seconds) -> Option<Engine> {
        let tenant = self.tenants.get(&sweep)?;
        let share = |host: HostId| 1.0 / (1 + self.rivals(sweep, tenant.berths[host.index()].station).count()) as f64;
        Some(tenant.engine.as_ref()?.left_alone(share, now))
    }

    /// The other sweeps that want the station's slots.
    pub(crate) fn rivals(&self, sweep: SweepId, station: StationId) -> impl Iterator<Item = SweepId> {
        let users = self.stations.get(&station).into_iter().flat_map(|station| &station.users);
        let is_at_work = |&(other, host): &(SweepId, HostId)| {
            self.tenants
                .get(&other)
                .is_some_and(|tenant| !tenant.is_paused && tenant.berths[host.index()].capacity.is_some())
        };
        users.copied().filter(move |user| user.0 != sweep && is_at_work(user)).map(|(other, _)| other)
    }
}
