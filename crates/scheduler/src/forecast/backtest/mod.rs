//! How good each load predictor's forecasts would have been, at many past moments that each see only their own past.
//!
//! Start with [`backtest`]. `recorded` says what really happened, and `score` compares a forecast with that.

mod recorded;
mod score;

use std::sync::Arc;

use gleaner_model::{History, Moment, Sample, Seconds, Zone};
use gleaner_predict::{
    Availability, CoreSharing, Distribution, LoadForecast, LoadModel, LoadPath, LocalLoadModel, Observed, PoolForecast,
    Predictor, Random,
};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use recorded::RecordedLoad;
pub use score::{LEVELS, Score, pinball_loss};

/// Guests use every CPU, so they feel all of the owners' load.
const WHOLE_HOST: CoreSharing = CoreSharing { cores: 1, guests: 1 };
const FUTURES: usize = 250;
/// Moments are shared out among the hosts, within these bounds for each.
const MOMENTS: usize = 2400;
const MOMENTS_A_HOST: (usize, usize) = (10, 300);
const POOLS: usize = 300;
const LARGEST_POOL: usize = 8;
/// The default task lengths are the longest three of these that fit `LENGTHS_IN_HISTORY` times into a history.
const LENGTHS: [f64; 7] = [10.0, 60.0, 300.0, 1200.0, 3600.0, 14400.0, 43200.0];
const LENGTHS_IN_HISTORY: f64 = 12.0;

pub struct BacktestOptions {
    /// Tasks' times on an idle host. If there are none, they are chosen to suit the histories.
    pub lengths: Vec<Seconds>,
    /// The most history that a forecast sees.
    pub memory: Option<Seconds>,
    /// The zone by whose clock the hosts' owners live.
    pub zone: Zone,
    pub seed: u64,
}

pub struct Backtest {
    pub lengths: Vec<Seconds>,
    /// How many forecasts each history gave on its own.
    pub cases: Vec<usize>,
    pub hosts: Scores,
    /// The scores of forecasts for several hosts at once. Empty if no histories overlap.
    pub pools: Scores,
}

/// For each task length, each predictor's score in the order of [`Predictor::ALL`].
pub struct Scores(Vec<[Score; Predictor::ALL.len()]>);

impl Scores {
    /// The predictor's score for the task length of that index, or for all lengths.
    pub fn of(&self, predictor: Predictor, length: Option<usize>) -> Score {
        let rows = self.0.iter().enumerate().filter(|(index, _)| length.is_none_or(|length| length == *index));
        let scores = rows.flat_map(|(_, scores)| Predictor::ALL.into_iter().zip(scores));
        scores.filter(|(other, _)| *other == predictor).map(|(_, score)| score).sum()
    }

    pub fn cases(&self) -> usize {
        self.of(Predictor::default(), None).cases
    }
}

pub fn backtest(histories: &[History], settings: &BacktestOptions) -> Backtest {
    let records: Vec<RecordedLoad> = histories.iter().map(RecordedLoad::of).collect();
    let lengths = if settings.lengths.is_empty() { suitable_lengths(&records) } else { settings.lengths.clone() };
    let mut scorer = Scorer {
        lengths: &lengths,
        memory: settings.memory,
        zone: &settings.zone,
        random: Random::seed_from_u64(settings.seed),
    };
    let [mut hosts, mut pools] = [(); 2].map(|()| Scores(vec![Default::default(); lengths.len()]));

    let moments = (MOMENTS / records.len().max(1)).clamp(MOMENTS_A_HOST.0, MOMENTS_A_HOST.1);
    let mut cases = Vec::new();
    for record in &records {
        let before = hosts.cases();
        for now in record.moments(moments, &mut scorer.random) {
            scorer.score_moment(&[record], now, &mut hosts);
        }
        cases.push(hosts.cases() - before);
    }
    for _ in 0..POOLS {
        if let Some((pool, now)) = draw_pool(&records, &mut scorer.random) {
            scorer.score_moment(&pool, now, &mut pools);
        }
    }
    Backtest { lengths, cases, hosts, pools }
}

fn suitable_lengths(records: &[RecordedLoad]) -> Vec<Seconds> {
    let mut spans: Vec<Seconds> = records.iter().map(RecordedLoad::longest_stretch).collect();
    spans.sort();
    let usual = spans.get(spans.len() / 2).copied().unwrap_or_default();
    let fitting = LENGTHS.iter().filter(|&&length| length * LENGTHS_IN_HISTORY <= usual.0).count().max(1);
    LENGTHS[fitting.saturating_sub(3)..fitting].iter().copied().map(Seconds).collect()
}

/// A moment, and two or more of the hosts that were being watched then.
fn draw_pool<'a>(records: &'a [RecordedLoad<'a>], random: &mut Random) -> Option<(Vec<&'a RecordedLoad<'a>>, Moment)> {
    let now = records.choose(random)?.moments(1, random).pop()?;
    let watched: Vec<&RecordedLoad> = records.iter().filter(|record| record.can_judge(now)).collect();
    (watched.len() > 1).then(|| (watched.sample(random, LARGEST_POOL).copied().collect(), now))
}

struct Scorer<'a> {
    lengths: &'a [Seconds],
    memory: Option<Seconds>,
    zone: &'a Zone,
    random: Random,
}

impl Scorer<'_> {
    /// Scores every predictor on each length of work that was seen to its end. Each host of a pool adds that much work.
    fn score_moment(&mut self, pool: &[&RecordedLoad], now: Moment, scores: &mut Scores) {
        let outcomes: Vec<Option<Seconds>> =
            self.lengths.iter().map(|&idle| recorded::outcome(pool, now, idle)).collect();
        // Outages are predicted in one way, whatever predicts the load.
        let outages = Vec::from_iter(pool.iter().map(|record| {
            let mut observed = Observed::until(now, record.history(), self.zone);
            if let Some(memory) = self.memory.filter(|&memory| memory < observed.span.length()) {
                observed.span.start = now - memory;
            }
            (Availability::learn(&observed).map(Arc::new), observed)
        }));
        for (column, predictor) in Predictor::ALL.into_iter().enumerate() {
            let hosts: Vec<LoadForecast> = pool
                .iter()
                .zip(&outages)
                .map(|(record, (learned, observed))| {
                    self.load_forecast(record, predictor, now).with_outages(learned.clone(), observed)
                })
                .collect();
            let load_forecasts = PoolForecast::new(hosts.iter().cloned().map(Some).collect());
            for ((&idle, outcome), row) in self.lengths.iter().zip(&outcomes).zip(&mut scores.0) {
                let Some(outcome) = *outcome else { continue };
                let load = hosts.iter().map(|host| host.load(idle)).sum::<f64>() / hosts.len() as f64;
                let ends = (0..FUTURES).map(|_| {
                    let paths = load_forecasts.draw(idle * (1.0 / (1.0 - load)), &mut self.random);
                    draw_end(&Vec::from_iter(paths.into_iter().flatten()), idle, &mut self.random)
                });
                row[column].add(&Distribution::of_samples(ends.collect()), outcome, self.random.random());
            }
        }
    }

    fn load_forecast(&self, record: &RecordedLoad, predictor: Predictor, now: Moment) -> LoadForecast {
        let past = record.history().until(now);
        let past = &past[self.memory.map_or(0, |memory| past.partition_point(|sample| sample.end <= now - memory))..];
        let learn = |past: &[Sample]| LoadModel::learn(past, None, WHOLE_HOST, predictor, now);
        LocalLoadModel::learn(past, self.zone, now, learn).forecast(past, now)
    }
}

/// When hosts that share their work freely have each done `idle` of it, on average.
pub fn draw_end(paths: &[LoadPath], idle: Seconds, random: &mut Random) -> Seconds {
    if let [path] = paths {
        return path.draw_end(Seconds::ZERO, idle, random);
    }
    let spare_by = |time| paths.iter().map(|path| path.spare_by(time)).sum();
    let end = recorded::time_to_reach(idle * paths.len() as f64, idle, spare_by);
    // Each host's jobs bring it to its share of the work early or late, and the pool evens that out.
    let mut late = |path: &LoadPath| {
        let share = path.spare_by(end);
        path.spare_by(path.draw_end(Seconds::ZERO, share, random)) - share
    };
    let shortfall: Seconds = paths.iter().filter(|path| path.has_jobs()).map(&mut late).sum();
    (end * (1.0 + shortfall / idle / paths.len() as f64)).max(idle)
}

#[cfg(test)]
mod tests;
