//! What a simulation is made from: the things that are known, and the laws of those that are not.

use gleaner_model::{Host, HostId, Seconds, Work};
use gleaner_predict::{LoadPath, Pool, PoolForecast, Random, horizon};
use rand::SeedableRng;

use super::host::VirtualHost;
use super::trace_replay::TraceReplay;
use super::truth::{Beliefs, Truth};
use super::{Simulation, TaskFailures};
use crate::engine::Engine;
use crate::leases::HeldTask;

/// Pieces into which a typical task's time is cut, in a close look and in a quick one.
const FINE: f64 = 8.0;
const COARSE: f64 = 2.0;

pub struct World<'a> {
    beliefs: Beliefs<'a>,
    load_forecasts: &'a PoolForecast,
    /// The mean task, and how long the sweep should take.
    pub(super) scale: (Work, Seconds),
    /// `None` for a quick replay, in which the engine learns nothing and hears only what it asks for.
    pub(super) detail: Option<Detail<'a>>,
    pub(crate) task_failures: TaskFailures,
    /// The tasks that wait for a host from the start.
    pub(crate) held: &'a [HeldTask],
}

pub struct Detail<'a> {
    /// The trace of each host. A host without one has its load drawn.
    pub recordings: Vec<Option<TraceReplay<'a>>>,
    pub failures: Option<Failures>,
}

/// The mean times for which a host stays up and down. Both are exponential.
#[derive(Clone, Copy, Debug)]
pub struct Failures {
    pub up: Seconds,
    pub down: Seconds,
}

impl<'a> World<'a> {
    pub fn new(
        beliefs: Beliefs<'a>,
        load_forecasts: &'a PoolForecast,
        pool: &Pool,
        detail: Option<Detail<'a>>,
    ) -> Self {
        let works = beliefs.works(pool.slots());
        let typical = works.iter().copied().sum::<Work>() * (1.0 / works.len().max(1) as f64);
        Self {
            scale: (typical, horizon(works.into_iter(), pool.usable().map(|(_, capacity)| capacity))),
            beliefs,
            load_forecasts,
            detail,
            task_failures: TaskFailures::default(),
            held: &[],
        }
    }

    /// One way that a sweep could turn out. With one seed, every engine meets the same owners, costs and failures.
    pub fn draw(&'a self, engine: Engine, seeds: &mut Random) -> Simulation<'a> {
        let seeds = &mut Random::from_rng(seeds);
        self.with_load_paths(engine, Seconds::ZERO, self.load_forecasts.draw(self.scale.1, seeds), seeds)
    }

    /// The hosts whose trace falls silent before `end`, and when.
    pub fn outrun(&self, hosts: &[Host], end: Seconds) -> Vec<(HostId, Seconds)> {
        let recording = |host: usize| self.detail.as_ref()?.recordings[host].as_ref();
        let traced = (0..hosts.len()).filter(|&host| hosts[host].trace.is_some() && hosts[host].unusable.is_none());
        let ends =
            traced.map(|host| (HostId::new(host), recording(host).map_or(Seconds::ZERO, TraceReplay::covers_until)));
        ends.filter(|&(_, covered)| covered < end).collect()
    }

    /// The paths count from `now`.
    pub(crate) fn with_load_paths(
        &'a self,
        engine: Engine,
        now: Seconds,
        paths: Vec<Option<LoadPath>>,
        seeds: &mut Random,
    ) -> Simulation<'a> {
        let grain = (self.scale.0 * (1.0 / if self.detail.is_some() { FINE } else { COARSE })).max(Work(1e-3));
        let machines = engine.planning_input().pool.0.iter().zip(paths).enumerate().map(|(host, (capacity, path))| {
            let (capacity, seeds) = ((*capacity)?, &mut Random::from_rng(seeds));
            match self.detail.as_ref().and_then(|detail| detail.recordings.get(host)?.clone()) {
                Some(recording) => Some(VirtualHost::recorded(capacity, recording)),
                None => Some(VirtualHost::drawn(capacity, path?, grain / capacity.speed, seeds)),
            }
        });
        let machines = machines.collect();
        Simulation::new(engine, now, machines, Truth::draw(&self.beliefs, seeds), self, seeds)
    }
}
