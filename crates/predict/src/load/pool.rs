//! Joint futures of a pool, in which hosts that have moved together do so again.

use gleaner_model::{Moment, Seconds};
use nalgebra::{ArrayStorage, SVector};
use rand::RngExt;
use rand_distr::StandardNormal;

use super::LoadForecast;
use super::analogues::{NormalScores, Ranking};
use super::grid::{CELLS_AN_HOUR, Grid};
use crate::availability::PoolOutages;
use crate::{LoadPath, Random};

/// Hosts are compared on the last 16 days, in blocks of three hours.
const BLOCKS: usize = 128;
const BLOCKS_A_DAY: usize = 8;
/// Hosts of one pool share people, jobs and holidays, and so surprises that their past does not show.
/// This much of each host's chance is common to all in the long run, and half as much over `SHARING_TAKES`.
const SHARED: f64 = 0.6;
const SHARING_TAKES: Seconds = Seconds(7200.0);
/// `SHARED` holds in full for a mean correlation of this much.
const CLEAR_CORRELATION: f64 = 0.05;
/// A pool may have looked independent by chance. So `SHARED` always holds for this many hosts' part of it.
const FEW_HOSTS: usize = 2;
/// With this many blocks, half of a host's own chance is taken from them.
const FEW_BLOCKS: f64 = 8.0;

/// A host's changes of load from block to block, beyond what the time of day explains.
///
/// Blocks are numbered from the epoch, so that all hosts' line up. The scalar product of two hosts' changes is their
/// correlation, so one random weight for each block gives every pair its own, at a cost linear in hosts.
#[derive(Debug)]
pub(super) struct LoadChanges {
    by_block: SVector<f32, BLOCKS>,
    /// The share of the variance that the blocks do not account for.
    unknown: f64,
}

impl LoadChanges {
    const NONE: Self = Self { by_block: SVector::from_array_storage(ArrayStorage([[0.0; BLOCKS]])), unknown: 1.0 };

    pub(super) fn of(grid: &Grid, now: Moment) -> Self {
        if !grid.keeps_time() {
            return Self::NONE;
        }
        let cells = 24 / BLOCKS_A_DAY * CELLS_AN_HOUR;
        let length = grid.cell() * cells as f64;
        let load = |block: f64| {
            let start = grid.len() as f64 + (Moment(block * length.0) - grid.end()) / grid.cell();
            if !(0.0..grid.len() as f64).contains(&start) {
                return None;
            }
            grid.known_mean(start as usize, start as usize + cells)
        };
        let mut changes = [None; BLOCKS];
        for block in (1..=BLOCKS).map(|ago| (now.0 / length.0).floor() - ago as f64) {
            let change = load(block).zip(load(block - 1.0)).map(|(load, before)| load - before);
            changes[block.rem_euclid(BLOCKS as f64) as usize % BLOCKS] = change;
        }
        let residuals: [f64; BLOCKS] = std::array::from_fn(|block| {
            let alike = || changes.iter().skip(block % BLOCKS_A_DAY).step_by(BLOCKS_A_DAY).flatten();
            let usual = alike().sum::<f64>() / (alike().count() + 1) as f64;
            // The root keeps one big change from deciding everything.
            changes[block].map_or(0.0, |change| (change - usual).abs().sqrt().copysign(change - usual))
        });
        let size = residuals.iter().map(|change| change * change).sum::<f64>();
        if size < 1e-6 {
            return Self::NONE;
        }
        let unknown = FEW_BLOCKS / (FEW_BLOCKS + changes.iter().flatten().count() as f64);
        Self { by_block: residuals.map(|change| (change * ((1.0 - unknown) / size).sqrt()) as f32).into(), unknown }
    }
}

/// How strongly the hosts have moved together, up to 1.
fn cohesion(hosts: &[&LoadChanges]) -> f64 {
    if hosts.len() <= FEW_HOSTS {
        return 1.0;
    }
    let vectors = || hosts.iter().map(|changes| changes.by_block);
    let alone: f32 = vectors().map(|vector| vector.norm_squared()).sum();
    let together = vectors().sum::<SVector<f32, BLOCKS>>().norm_squared();
    let correlation = f64::from(together / alone - 1.0) / (hosts.len() - 1) as f64;
    // A short history shows neither that hosts move together nor that they do not.
    let unknown = hosts.iter().map(|changes| changes.unknown).sum::<f64>() / hosts.len() as f64;
    (correlation / CLEAR_CORRELATION).clamp((FEW_HOSTS as f64 / hosts.len() as f64).max(unknown * unknown), 1.0)
}

/// The random factors that all hosts of one future share.
struct CommonFactors {
    /// `None` unless two hosts or more have changes to compare.
    by_block: Option<SVector<f32, BLOCKS>>,
    common: f64,
    /// The share of the variance that `common` has.
    shared: f64,
}

impl CommonFactors {
    fn draw(pool: &PoolForecast, horizon: Seconds, random: &mut Random) -> Self {
        let by_block = pool.has_changes.then(|| SVector::from_fn(|_, _| random.sample(StandardNormal)));
        let shared = SHARED * pool.cohesion * (1.0 - SHARING_TAKES / (SHARING_TAKES + horizon.max(Seconds::ZERO)));
        Self { by_block, common: random.sample(StandardNormal), shared }
    }

    /// A standard normal score for a host.
    fn score(&self, changes: &LoadChanges, random: &mut Random) -> f64 {
        let alone: f64 = random.sample(StandardNormal);
        let own = match &self.by_block {
            Some(by_block) => f64::from(by_block.dot(&changes.by_block)) + changes.unknown.sqrt() * alone,
            None => alone,
        };
        self.shared.sqrt() * self.common + (1.0 - self.shared).sqrt() * own
    }
}

/// The load forecasts of a pool's hosts, and how they move together.
#[derive(Clone, Debug)]
pub struct PoolForecast {
    hosts: Vec<Option<(LoadForecast, Ranking)>>,
    has_history: bool,
    has_changes: bool,
    cohesion: f64,
    outages: PoolOutages,
}

impl PoolForecast {
    /// Takes each host's forecast by id, with `None` for a host that is not in use. All were made at the same moment.
    pub fn new(hosts: Vec<Option<LoadForecast>>) -> Self {
        let changes = Vec::from_iter(
            hosts.iter().flatten().filter_map(LoadForecast::changes).filter(|changes| changes.unknown < 1.0),
        );
        let has_history = hosts.iter().flatten().any(|forecast| forecast.changes().is_some());
        let has_changes = changes.len() > 1;
        let cohesion = cohesion(&changes);
        let outages = PoolOutages::new(hosts.iter().map(|host| host.as_ref()?.outages()));
        let ranked = |forecast: LoadForecast| {
            let ranking = forecast.ranking();
            (forecast, ranking)
        };
        Self {
            hosts: hosts.into_iter().map(|host| host.map(ranked)).collect(),
            has_history,
            has_changes,
            cohesion,
            outages,
        }
    }

    /// One future for each host, in detail until about `horizon`.
    pub fn draw(&self, horizon: Seconds, random: &mut Random) -> Vec<Option<LoadPath>> {
        let [load, pace] = [(); 2].map(|()| CommonFactors::draw(self, horizon, random));
        // Only hosts with a history have habits and earlier days.
        let habit = self.has_history.then(|| CommonFactors::draw(self, horizon, random));
        let days_seed = if self.has_history { random.random() } else { 0 };
        let mut draw = |(forecast, ranking): &(LoadForecast, Ranking)| {
            let changes = forecast.changes().unwrap_or(&LoadChanges::NONE);
            let scores = |random: &mut Random| NormalScores {
                load: load.score(changes, random),
                pace: pace.score(changes, random),
                habit: habit.as_ref().map_or(0.0, |habit| habit.score(changes, random)),
                days_seed,
            };
            forecast.draw(ranking, scores, horizon, random).within(forecast.draw_hours(random))
        };
        let mut paths = Vec::from_iter(self.hosts.iter().map(|host| host.as_ref().map(&mut draw)));
        self.outages.interrupt(&mut paths, horizon, random);
        paths
    }
}
