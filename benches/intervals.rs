//! Whether the load predictor's intervals hold on recorded load, for pools of 1 to 200 hosts and work of minutes to days.

use std::ops::Range;
use std::path::Path;

use gleaner_collectors::Usage;
use gleaner_model::{Moment, Probability, Sample, Seconds};
use gleaner_predict::{CoreSharing, Distribution, LoadForecast, LoadModel, LoadPath, PoolForecast, Predictor};
use gleaner_scheduler::forecast::backtest::{Score, draw_end};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::figures::{Random, each, median};
use crate::traces::{DAY, Trace, read_all};

/// Each size of pool, and how many pools of it are forecast.
const POOLS: [(usize, u64); 4] = [(1, 1000), (6, 300), (24, 150), (200, 60)];
/// Each host's work. Under the traces' usual load, the last takes about four days.
const WORKS: [(&str, f64); 4] = [("10 min", 600.0), ("2 h", 7200.0), ("16 h", 57600.0), ("3 days", 3.0 * DAY)];
/// The days of the traces on which those forecasts are made.
const DAYS: Range<f64> = 12.0..22.0;
/// A pool of more hosts than there are traces uses each again, this much earlier every time.
const SHIFT: f64 = 2.0 * DAY;
/// Stretches of days that are compared with each other, on the same sizes of pool and lengths of work.
const PERIODS: [Range<f64>; 3] = [7.0..14.0, 14.0..21.0, 21.0..26.0];
const PERIOD_POOLS: [(usize, u64); 2] = [(1, 1000), (8, 150)];
const PERIOD_WORKS: [f64; 3] = [3600.0, 14400.0, 43200.0];
const FUTURES: usize = 200;
const WHOLE_HOST: CoreSharing = CoreSharing { cores: 1, guests: 1 };

/// One trace's samples, with times that count from its start.
type Recording = Vec<Sample>;

/// The forecasts of `auto` and `mg1` for one length of work, beside its outcome.
struct Case {
    auto: Distribution,
    mg1: Distribution,
    outcome: Seconds,
}

/// `folder` has at least 40 plain `time,busy` files that begin together and last 27 days. Others are skipped.
pub fn measure(folder: &Path) -> bool {
    let recordings = Vec::from_iter(read_all(folder).iter().map(recording));
    assert!(recordings.len() >= 40, "{} has only {} traces of 27 days", folder.display(), recordings.len());
    let mut is_met = true;
    for (size, count) in POOLS {
        let pools = each(count, |seed| once(&recordings, size, DAYS, &WORKS.map(|work| work.1), seed));
        for (index, (name, _)) in WORKS.iter().enumerate() {
            report(&format!("{size} hosts, {name}"), pools.iter().filter_map(|cases| cases[index].as_ref()));
        }
        let all = report(&format!("{size} hosts"), pools.iter().flatten().flatten());
        is_met &= (0.72..=0.88).contains(&all.coverage()) && (0.86..=0.96).contains(&all.observed(0.9));
    }
    for (size, count) in PERIOD_POOLS {
        for days in PERIODS {
            let pools = each(count, |seed| once(&recordings, size, days.clone(), &PERIOD_WORKS, seed));
            report(&format!("{size} hosts, days {days:?}"), pools.iter().flatten().flatten());
        }
    }
    is_met
}

/// Prints the figures of those cases, and gives `auto`'s score.
fn report<'a>(title: &str, cases: impl Iterator<Item = &'a Case>) -> Score {
    let mut random = Random::seed_from_u64(0);
    let mut auto = Score::default();
    let mut mg1 = Score::default();
    let mut widths = Vec::new();
    for case in cases {
        auto.add(&case.auto, case.outcome, random.random());
        mg1.add(&case.mg1, case.outcome, random.random());
        widths.push((case.auto.quantile(Probability::P90) - case.auto.quantile(Probability::P10)).0 / 60.0);
    }
    println!(
        "{title:<26} {:>5} cases, {:.2} of mg1's loss, {:.0}% in p10..p90, {:.0}% by p90, {:.1} min wide",
        auto.cases,
        auto.loss() / mg1.loss(),
        100.0 * auto.coverage(),
        100.0 * auto.observed(0.9),
        median(widths),
    );
    auto
}

/// One pool at one moment. A length of work has no case if a trace ends first.
fn once(recordings: &[Recording], size: usize, days: Range<f64>, works: &[f64], seed: u64) -> Vec<Option<Case>> {
    let random = &mut Random::seed_from_u64(seed);
    let now = Moment(DAY * random.random_range(days));
    let chosen = Vec::from_iter(recordings.sample(random, size));
    let mut forecasts = [Vec::new(), Vec::new()];
    let mut futures = Vec::new();
    for host in 0..size {
        let shift = Seconds(SHIFT * (host / chosen.len()) as f64);
        let shifted = chosen[host % chosen.len()].iter().map(|sample| Sample { end: sample.end + shift, ..*sample });
        let (past, future): (Vec<Sample>, Vec<Sample>) = shifted.partition(|sample| sample.end <= now);
        let last = past[past.len() - 1].end;
        for (hosts, predictor) in forecasts.iter_mut().zip([Predictor::Auto, Predictor::Mg1]) {
            hosts.push(LoadModel::learn(&past, None, WHOLE_HOST, predictor, last).forecast(&past, last));
        }
        let steps = future.iter().map(|sample| (sample.end - last, sample.usage.utilization()));
        futures.push(LoadPath::new(steps, 0.0, None));
    }
    let case = |&work: &f64| {
        let outcome = draw_end(&futures, Seconds(work), random);
        futures.iter().all(|future| outcome <= future.extent()).then(|| {
            let [auto, mg1] = forecasts.each_ref().map(|hosts| predicted(hosts, Seconds(work), random));
            Case { auto, mg1, outcome }
        })
    };
    works.iter().map(case).collect()
}

/// The time in which hosts that share their work freely do `work` each.
fn predicted(hosts: &[LoadForecast], work: Seconds, random: &mut Random) -> Distribution {
    let load = hosts.iter().map(|host| host.load(work)).sum::<f64>() / hosts.len() as f64;
    let pool = PoolForecast::new(hosts.iter().cloned().map(Some).collect());
    let draw = |_| {
        let paths = Vec::from_iter(pool.draw(work * (1.0 / (1.0 - load)), random).into_iter().flatten());
        draw_end(&paths, work, random)
    };
    Distribution::of_samples((0..FUTURES).map(draw).collect())
}

fn recording((_, rows): &Trace) -> Recording {
    let sample = |pair: &[(f64, f64)]| {
        let seconds = pair[1].0 - pair[0].0;
        let usage = Usage { seconds, busy: seconds * pair[1].1, ..Usage::default() };
        Sample { end: Moment(pair[1].0 - rows[0].0), usage }
    };
    rows.windows(2).map(sample).collect()
}
