//! The simulated side of splits: their chunks cross links, and a plan shows how they should go.

use std::collections::BTreeMap;

use gleaner_model::{Bar, Bytes, Chunk, DiskId, Extent, HostId, HostSelection, Plan, Seconds, Storage, TaskId};
use gleaner_predict::{PoolForecast, Random};
use rand::SeedableRng;

use super::{Beliefs, SimulatedOutcome, Simulation, World};
use crate::engine::{Engine, SplitSetup};

/// A split whose file has yet to be written is taken to have so many units, which take no time to send.
const UNKNOWN_EXTENT: u64 = 1 << 30;

/// The chunks that are on their way to hosts, or wait there.
#[derive(Default)]
pub(super) struct ChunkTransfers {
    /// Each link carries one chunk at a time, and is busy until then.
    busy_until: BTreeMap<DiskId, Seconds>,
    arrivals: BTreeMap<(TaskId, HostId, Chunk), Seconds>,
}

impl Simulation<'_> {
    pub(super) fn set_up_split(&mut self, task: TaskId) {
        let setup = SplitSetup::new(Extent::of_numbers(UNKNOWN_EXTENT), Storage::default());
        self.engine.handle_split(task, setup, self.origin + self.now);
    }

    /// Sends the chunk, unless it has been sent there already.
    pub(super) fn send_chunk(&mut self, task: TaskId, host: HostId, chunk: Chunk) {
        let ChunkTransfers { busy_until, arrivals } = &mut self.chunk_transfers;
        let Some(setup) = self.engine.split(task).filter(|setup| setup.extent.is_file()) else { return };
        arrivals.entry((task, host, chunk)).or_insert_with(|| {
            self.log.moved.0 = self.log.moved.0.saturating_add(chunk.size());
            let Some((disk, link)) = setup.link(host) else { return self.now };
            let busy = busy_until.entry(disk).or_default();
            *busy = self.now.max(*busy) + link.time_for(Bytes(chunk.size()));
            *busy + link.latency
        });
    }

    /// For how long an attempt that is about to begin has to wait for its chunk.
    pub(super) fn wait_for_chunk(&mut self, task: TaskId, host: HostId, chunk: Chunk) -> Seconds {
        self.send_chunk(task, host, chunk);
        let arrival = self.chunk_transfers.arrivals.remove(&(task, host, chunk));
        arrival.map_or(Seconds::ZERO, |arrival| (arrival - self.now).max(Seconds::ZERO))
    }
}

/// Gives a plan the bars of one simulated run at mean costs, if the sweep has splits. A policy knows a split only as one
/// long task, as its chunks are cut while it runs. `now` is the time on the engine's clock.
pub fn draw_chunks(plan: &mut Plan, engine: &Engine, load_forecasts: &PoolForecast, now: Seconds) {
    if engine.open_splits().next().is_none() {
        return;
    }
    let input = engine.planning_input();
    let beliefs = Beliefs::of(input.workload, input.costs, engine.unfinished()).with_chunks_of(engine).without_doubt();
    let world = World::new(beliefs, load_forecasts, input.pool, None);
    let seeds = &mut Random::seed_from_u64(0);
    let paths = load_forecasts.draw(engine.horizon(), seeds);
    let mut simulation = world.with_load_paths(engine.clone(), now, paths, seeds);
    simulation.list_attempts();
    let attempts = simulation.finish().attempts.unwrap_or_default();
    let done = attempts.into_iter().filter(|attempt| attempt.outcome == SimulatedOutcome::Done);
    let mut bars = Vec::from_iter(done.map(|it| Bar {
        task: it.task,
        host: it.host,
        slot: it.slot,
        width: engine.width(it.task, it.host),
        start: it.start,
        end: it.end,
    }));
    bars.sort_by_key(|bar| bar.start);

    let selections = (0..input.pool.0.len()).map(HostId::new).map(|host| match input.pool.get(host) {
        None => HostSelection::Absent,
        Some(_) if bars.iter().any(|bar| bar.host == host) => HostSelection::Used,
        Some(_) if engine.unfinished().all(|task| input.run(task, host).is_none()) => HostSelection::Unsuitable,
        Some(_) => HostSelection::Unused,
    });
    let end = bars.iter().map(|bar| bar.end).max().unwrap_or_default();
    let rate: f64 = input.pool.usable().map(|(_, host)| host.over(end).rate().0 * f64::from(host.slots)).sum();
    let work: f64 = engine.unfinished().map(|task| engine.work_left(task, now).0).sum();
    let lower_bound = Seconds(work / rate.max(1e-9)).min(end);
    *plan = Plan { selections: selections.collect(), bars, lower_bound, is_on_the_clock: true, ..Plan::default() };
}
