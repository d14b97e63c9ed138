//! Several sweeps' engines on hosts that may be out of reach: who holds which attempt, and what to tell them.
//!
//! Like the engine it is a state machine, with events in through `handle_*` and commands out through `poll`.
//! Commands are to be stored before anything is sent, so that a host never holds what a restart would not know of.

mod fences;
mod files;
mod following;
mod grants;
mod issuing;
mod leases;
mod links;
mod outlook;
mod quarantine;
mod results;
mod rooms;
mod sharing;
mod standings;
mod stock;
mod supply;
mod sweeps;
mod ticket;
mod turns;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use fences::Identify;
use gleaner_model::{
    AttemptId, GpuSet, HostId, Instruction, MatchTable, Needs, Seconds, SweepId, TaskId, Urgency, Workload,
};
use gleaner_predict::Capacity;
pub use grants::Grant;
use grants::Grants;
pub use leases::Locality;
use quarantine::Record;
pub use quarantine::Trust;
pub use results::Collected;
use rooms::Pledge;
pub use standings::{Standing, Standings};
pub use sweeps::Footing;
pub use ticket::{Assignment, Outcome, Stage};

use crate::engine::Engine;
use crate::fairshare::{FairShare, Reservation};

/// One agent, which the hosts of several sweeps can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId(pub u32);

#[derive(Clone, Debug)]
pub enum Command {
    /// Record the attempt, put its inputs on its host, and then call `handle_staged`.
    Stage(AttemptId),
    /// An attempt that is being staged is wanted at once.
    Hurry(AttemptId),
    /// Give the agent the attempt's order.
    Send(AttemptId, Urgency),
    Tell(WorkerId, Instruction),
    /// Bring back what the attempt made, and then call `handle_collected`.
    Collect(AttemptId),
    /// Record its end. After that its agent may forget it.
    Close(AttemptId, Assignment, Outcome),
    /// Record that the attempt no longer holds its counted resources. Those are recorded with `Stage`.
    Release(AttemptId),
    /// The sweep's trust in a host has changed, and with it perhaps the standing of tasks that failed there.
    Judge(SweepId, HostId),
    /// Record that none of the sweep's attempts has a longer lease than this, for `handle_stored` after a restart.
    StoreLease(SweepId, Seconds),
}

pub struct Dispatcher {
    tenants: BTreeMap<SweepId, Tenant>,
    stations: BTreeMap<WorkerId, Station>,
    tickets: BTreeMap<AttemptId, Assignment>,
    grants: Grants,
    /// The open tickets of cancelled tasks, each with the name of its fence.
    cancelled: BTreeMap<AttemptId, String>,
    next_attempt: u64,
    ledger: FairShare,
    /// No reservation that the engines have yet to meet begins before this.
    next_reservation: Option<Seconds>,
    commands: VecDeque<Command>,
    /// Stations whose free slots have to be counted again.
    changed: BTreeSet<WorkerId>,
    /// Where the last round of stocking ran out of its allowance.
    last_stocked: WorkerId,
    /// When to see whether the stored leases could be shorter.
    next_stored_review: Seconds,
}

/// A sweep that is not over.
struct Tenant {
    workload: Arc<Workload>,
    /// The workload's, with what its hosts have shown since.
    market: MatchTable,
    standings: Standings,
    /// `None` until there are hosts to plan for.
    engine: Option<Engine>,
    /// By host id.
    berths: Vec<Berth>,
    tickets: BTreeSet<(TaskId, AttemptId)>,
    /// For each of the engine's attempts, which it numbers in its own way.
    attempts: BTreeMap<AttemptId, AttemptId>,
    is_paused: bool,
    /// The slots that its tickets hold.
    held: u32,
    /// A host has come that the plan has no work for.
    has_newcomer: bool,
    identify: Identify,
    /// The tasks that the engine is holding back for a fence, each with that fence's name.
    fenced: BTreeMap<TaskId, String>,
    /// What the latest `StoreLease` said.
    stored_lease: Seconds,
}

/// One host of one sweep.
struct Berth {
    station: WorkerId,
    capacity: Option<Capacity>,
    /// How long its latest tasks took.
    pace: Option<Seconds>,
    record: Record,
}

#[derive(Default)]
struct Station {
    /// `None` while it is disconnected.
    link: Option<Link>,
    disconnected: Seconds,
    /// A try to reach it has failed since then.
    is_unreachable: bool,
    /// Its agent may be at work on attempts that were closed without its hearing.
    has_strays: bool,
    /// The user has said that it is gone, which counts once a try to reach it has failed.
    is_given_up: bool,
    /// The longest lease that an attempt there is given.
    lease: Seconds,
    locality: Locality,
    /// About how long it would need for all that it holds, and when its attempts' leases are next reviewed.
    queue_time: Seconds,
    next_review: Seconds,
    /// For all sweeps together.
    slots: u32,
    /// Those that no owner is using.
    gpus: GpuSet,
    /// It starts nothing for now, as outside its hours.
    is_closed: bool,
    users: BTreeSet<(SweepId, HostId)>,
    /// Its tickets that wait for the service to go away, and the others.
    standby: BTreeSet<AttemptId>,
    active: BTreeSet<AttemptId>,
    /// When it last had a free slot, or began an attempt.
    last_free: Seconds,
    /// By whether their sweeps are urgent.
    pledges: BTreeMap<bool, Pledge>,
    reservations: Vec<Reservation>,
}

#[derive(Clone, Copy)]
struct Link {
    /// Its attempts go on without the connection.
    works_alone: bool,
}

impl Dispatcher {
    /// No attempt has had a number as high as `first_attempt`.
    pub fn new(first_attempt: u64) -> Self {
        let (tenants, stations, tickets, commands, changed) = Default::default();
        Self {
            tenants,
            stations,
            tickets,
            grants: Grants::default(),
            cancelled: BTreeMap::new(),
            next_attempt: first_attempt,
            ledger: FairShare::default(),
            next_reservation: None,
            commands,
            changed,
            last_stocked: WorkerId(0),
            next_stored_review: Seconds::ZERO,
        }
    }

    /// Call it after every batch of events, and at `poll_timeout`. A `Close` may be of an attempt that had no `Stage`.
    pub fn poll(&mut self, now: Seconds) -> Vec<Command> {
        self.start_attempts(now);
        // A ticket can be closed before its commands are polled.
        let is_current = |command: &Command| match command {
            Command::Stage(id) | Command::Hurry(id) | Command::Send(id, _) | Command::Collect(id) => {
                self.tickets.contains_key(id)
            }
            Command::Tell(..)
            | Command::Close(..)
            | Command::Release(_)
            | Command::Judge(..)
            | Command::StoreLease(..) => true,
        };
        self.commands.drain(..).filter(is_current).collect()
    }

    pub fn poll_timeout(&self) -> Option<Seconds> {
        let working = self.tenants.values().filter(|tenant| !tenant.is_paused);
        working.filter_map(|tenant| tenant.engine.as_ref()?.poll_timeout()).min()
    }

    /// Call it a few times a second while there is work.
    pub fn handle_tick(&mut self, now: Seconds) {
        self.changed.extend(self.stations.keys());
        self.review_quarantines(now);
        self.clear_reserved(now);
        self.collect_again(now);
        self.release_lapsed(now);
        self.lift_fences(now);
        self.review_leases(now);
        self.restock(now);
    }

    pub fn assignment(&self, id: AttemptId) -> Option<&Assignment> {
        self.tickets.get(&id)
    }

    pub fn assignments_of(&self, sweep: SweepId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        let ids = self.tenants.get(&sweep).into_iter().flat_map(|tenant| &tenant.tickets);
        ids.filter_map(|&(_, id)| Some((id, self.tickets.get(&id)?)))
    }

    /// Its attempts, but for those that only stand by.
    pub fn active_at(&self, station: WorkerId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        let ids = self.stations.get(&station).into_iter().flat_map(|station| &station.active);
        ids.filter_map(|&id| Some((id, self.tickets.get(&id)?)))
    }

    pub fn tickets_for(&self, sweep: SweepId, task: TaskId) -> impl Iterator<Item = (AttemptId, &Assignment)> {
        self.ids_for(sweep, task, |_| true).into_iter().filter_map(|id| Some((id, self.assignment(id)?)))
    }

    pub fn standby_at(&self, station: WorkerId) -> usize {
        self.stations.get(&station).map_or(0, |station| station.standby.len())
    }

    fn ids_at(&self, station: WorkerId) -> Vec<AttemptId> {
        self.stations
            .get(&station)
            .into_iter()
            .flat_map(|station| station.active.iter().chain(&station.standby))
            .copied()
            .collect()
    }

    fn ids_of(&self, sweep: SweepId) -> Vec<AttemptId> {
        self.assignments_of(sweep).map(|(id, _)| id).collect()
    }

    fn ids_for(&self, sweep: SweepId, task: TaskId, which: impl Fn(&Assignment) -> bool) -> Vec<AttemptId> {
        let ids = self.tenants.get(&sweep).into_iter().flat_map(|tenant| tenant.tickets_for(task));
        ids.filter(|id| self.tickets.get(id).is_some_and(&which)).collect()
    }

    fn berth(&self, sweep: SweepId, host: HostId) -> Option<&Berth> {
        self.tenants.get(&sweep)?.berths.get(host.index())
    }

    fn berth_mut(&mut self, sweep: SweepId, host: HostId) -> Option<&mut Berth> {
        self.tenants.get_mut(&sweep)?.berths.get_mut(host.index())
    }

    fn needs(&self, ticket: &Assignment) -> Option<&Needs> {
        Some(&self.tenants.get(&ticket.sweep)?.workload.demand(ticket.task).needs)
    }

    fn may_copy(&self, ticket: &Assignment) -> bool {
        self.needs(ticket).is_some_and(|needs| needs.may_copy)
    }

    fn is_connected(&self, station: WorkerId) -> bool {
        self.stations.get(&station).is_some_and(|station| station.link.is_some())
    }

    fn engine_mut(&mut self, sweep: SweepId) -> Option<&mut Engine> {
        self.tenants.get_mut(&sweep)?.engine.as_mut()
    }
}

impl Tenant {
    fn is_working(&self) -> bool {
        self.engine.is_some() && !self.is_paused
    }

    fn tickets_for(&self, task: TaskId) -> impl Iterator<Item = AttemptId> {
        self.tickets.range((task, AttemptId(0))..=(task, AttemptId(u64::MAX))).map(|&(_, id)| id)
    }

    /// Gives the tasks another chance, and with them those that they blocked.
    fn reopen(&mut self, tasks: &[TaskId], now: Seconds) {
        tasks.iter().for_each(|&task| self.standings.set(task, Standing::Open));
        self.standings.reconsider(&self.workload);
        if let Some(engine) = &mut self.engine {
            self.standings.tasks(Standing::Open).for_each(|task| engine.handle_retry(task, now));
        }
    }
}

#[cfg(test)]
mod tests;
