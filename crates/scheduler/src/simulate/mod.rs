//! A discrete-event simulation: virtual hosts and virtual time round the real engine.
//!
//! A [`World`] holds what is known and the laws of what is not, and draws a [`Simulation`] from them. Start at
//! [`Simulation::run_until`]. `attempts.rs` has an attempt's life, `host_events.rs` has what happens to hosts, and
//! `lost_hosts.rs` what those take with them. `chunks.rs` has what is particular to splits.

mod attempts;
mod chunks;
mod cpu_path;
mod host;
mod host_events;
mod log;
mod lost_hosts;
mod process;
mod trace_replay;
mod truth;
mod world;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

pub(crate) use attempts::{FailureOdds, TaskFailures};
use chunks::ChunkTransfers;
pub use chunks::draw_chunks;
use gleaner_model::{AttemptId, EndReason, HostId, Seconds, TaskId, Transfer};
use gleaner_predict::{CapacityEstimate, PoolForecast, Random};
use host::VirtualHost;
pub use log::{SimulatedAttempt, SimulatedOutcome, SimulationLog};
use lost_hosts::LostHosts;
use process::{Process, Step};
pub use trace_replay::TraceReplay;
pub use truth::Beliefs;
pub(crate) use truth::Truth;
pub use world::{Detail, Failures, World};

use crate::engine::Engine;

/// A run is given up when this many attempts have been lost for each task that it has finished, and for one more.
const MOST_LOSSES: usize = 2000;

pub struct Simulation<'a> {
    engine: Engine,
    /// The engine's time when the simulation's own clock began.
    origin: Seconds,
    now: Seconds,
    agenda: BinaryHeap<Reverse<(Seconds, Event)>>,
    processes: BTreeMap<AttemptId, Process>,
    machines: Vec<Option<VirtualHost<'a>>>,
    truth: Truth<'a>,
    world: &'a World<'a>,
    /// The processes that wait for files.
    waiting: BTreeSet<AttemptId>,
    /// Each host's failures have their own draws.
    failure_draws: Vec<Random>,
    lost_hosts: LostHosts,
    chunk_transfers: ChunkTransfers,
    log: SimulationLog,
}

/// Events at one instant happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A process's step ends, unless it has been given another time since.
    Due(AttemptId),
    /// A file has left its link, and then is where it was going.
    Carried(Transfer),
    Arrival(Transfer),
    /// A host fails, or comes back.
    FailureOrRecovery(HostId),
    /// An outage of a host begins or ends, or it is time to tell the engine anew when to expect one.
    Outage(HostId),
    /// A task need no longer wait for a host that is out of reach.
    LeaseEnd(TaskId),
    /// A row of a trace ends.
    Row(HostId),
    /// The agents report.
    Watch,
}

impl<'a> Simulation<'a> {
    fn new(
        engine: Engine,
        origin: Seconds,
        machines: Vec<Option<VirtualHost<'a>>>,
        truth: Truth<'a>,
        world: &'a World<'a>,
        seeds: &mut Random,
    ) -> Self {
        let mut simulation = Self {
            engine,
            origin,
            now: Seconds::ZERO,
            agenda: BinaryHeap::new(),
            processes: BTreeMap::new(),
            machines,
            truth,
            world,
            waiting: BTreeSet::new(),
            failure_draws: Vec::new(),
            lost_hosts: LostHosts::default(),
            chunk_transfers: ChunkTransfers::default(),
            log: SimulationLog::default(),
        };
        simulation.set_clocks(seeds);
        simulation.take_over_transfers();
        for attempt in Vec::from_iter(simulation.engine.attempts().copied()) {
            simulation.take_over(attempt);
        }
        for host in (0..simulation.machines.len()).map(HostId::new) {
            simulation.follow_outages(host);
        }
        simulation.hold(world.held);
        simulation
    }

    /// The engine, and the time on its clock.
    pub fn engine(&self) -> (&Engine, Seconds) {
        (&self.engine, self.origin + self.now)
    }

    /// What the tasks cost in this run.
    pub(crate) fn truth(&self) -> Truth<'a> {
        self.truth.clone()
    }

    /// A copy of the engine to forecast with. It counts on the hosts that are off, as their forecasts say when they
    /// return, and holds none of the [`held_tasks`](Self::held_tasks).
    pub fn engine_to_forecast(&self) -> Engine {
        let mut engine = self.engine.clone();
        for (host, machine) in self.machines.iter().enumerate() {
            if let Some(machine) = machine.as_ref().filter(|machine| machine.is_expected_back()) {
                engine.handle_host(HostId::new(host), Some(machine.capacity), self.origin + self.now);
            }
        }
        engine.handle_release(self.held_tasks().iter().map(|held| held.task).collect(), self.origin + self.now);
        engine
    }

    /// Has the log list every attempt.
    pub(crate) fn list_attempts(&mut self) {
        self.log.attempts = Some(Vec::new());
    }

    /// What would be predicted now, for hosts that were estimated like this at the start.
    pub fn load_forecasts(&self, hosts: &[Option<CapacityEstimate>]) -> PoolForecast {
        let forecast = |(machine, host): (&Option<VirtualHost>, &Option<CapacityEstimate>)| {
            machine.as_ref()?.forecast.clone().or_else(|| Some(host.as_ref()?.load_forecast.clone()))
        };
        PoolForecast::new(self.machines.iter().zip(hosts).map(forecast).collect())
    }

    pub fn finish(mut self) -> SimulationLog {
        self.run_until(|_| false);
        SimulationLog { unfinished: self.engine.tally().left, ..self.log }
    }

    /// Runs until that holds after some event, or nothing more can be done.
    pub(crate) fn run_until(&mut self, mut holds: impl FnMut(&Engine) -> bool) {
        loop {
            self.follow_engine();
            let is_stuck = self.processes.is_empty()
                && !self.machines.iter().flatten().any(|machine| machine.is_down)
                && self.engine.is_at_rest();
            let is_hopeless = self.log.lost > MOST_LOSSES * (self.engine.tally().done + self.log.chunks + 1);
            if holds(&self.engine) || self.engine.tally().left == 0 || is_stuck || is_hopeless {
                return;
            }
            let next = self.agenda.peek().map(|Reverse((time, _))| *time);
            if let Some(timeout) =
                self.engine.poll_timeout().filter(|&timeout| next.is_none_or(|next| timeout - self.origin < next))
            {
                // Rounding must not leave the engine's clock short of its timeout.
                self.now = self.now.max(timeout - self.origin + timeout * 1e-15);
                self.watch();
                continue;
            }
            let Some(next) = next else { return };
            self.now = self.now.max(next);
            while let Some(&Reverse((time, event))) = self.agenda.peek().filter(|Reverse((time, _))| *time <= next) {
                self.agenda.pop();
                self.happen(event, time);
            }
        }
    }

    fn follow_engine(&mut self) {
        loop {
            if let Some(id) = self.engine.poll_cancel() {
                self.end(id, EndReason::Superseded);
            } else if let Some(task) = self.engine.poll_split() {
                self.set_up_split(task);
            } else if let Some(attempt) = self.engine.poll_start(self.origin + self.now) {
                self.stage(attempt, None);
            } else if let Some(id) = self.engine.poll_cancel() {
                self.end(id, EndReason::Superseded);
            } else if let Some(id) = self.engine.poll_evict() {
                self.evict(id);
            } else if let Some((task, host, chunk)) = self.engine.poll_chunk_to_send() {
                self.send_chunk(task, host, chunk);
            } else if let Some(transfer) = self.engine.poll_transfer(self.origin + self.now) {
                self.carry(transfer);
            } else {
                return;
            }
        }
    }

    fn happen(&mut self, event: Event, time: Seconds) {
        match event {
            Event::Due(id) => {
                match self.processes.get(&id).filter(|process| process.due == time).map(|process| process.step) {
                    Some(Step::Staging) => self.begin(id),
                    Some(Step::Running) => self.exit(id),
                    Some(Step::Fetching(_)) | None => {}
                }
            }
            Event::Carried(transfer) => self.engine.handle_link_free(transfer),
            Event::Arrival(transfer) => {
                self.engine.handle_transfer(transfer, true, self.origin + self.now);
                self.wake();
            }
            Event::FailureOrRecovery(host) => self.fail_or_recover(host),
            Event::Outage(host) => self.follow_outages(host),
            Event::LeaseEnd(task) => self.end_lease(task, time),
            Event::Row(host) => self.read_row(host),
            Event::Watch => self.watch_and_wait(),
        }
    }
}

#[cfg(test)]
mod tests;
