//! Policies on pools of recorded load, against the time that a clairvoyant would need for divisible work.

use std::fs;
use std::path::{Path, PathBuf};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::figures::{Random, described, each, mean, number, tasks_with};
use crate::support::Lab;

/// Each policy, with the attribute that its tasks have.
const CONTENDERS: [(&str, &str); 6] = [
    ("auto", ""),
    ("auto", "replicate='yes'"),
    ("workqueue-replicated", "replicate='yes'"),
    ("auto", "replicate='no'"),
    ("workqueue", ""),
    ("ghs", ""),
];
/// Hosts, tasks, and the least and most cost.
const SHAPES: [(usize, usize, f64, f64); 3] =
    [(20, 40, 3600.0, 14400.0), (20, 100, 1800.0, 14400.0), (40, 200, 600.0, 7200.0)];
const POOLS: u64 = 90;
pub const DAY: f64 = 86400.0;

/// Each row's time and load.
pub type Trace = (PathBuf, Vec<(f64, f64)>);

/// `folder` has at least 40 plain `time,busy` files that begin together and last 27 days. Others are skipped.
pub fn measure(folder: &Path) -> bool {
    let traces = read_all(folder);
    let [exact, wrong] = ["0", "0.5"].map(|error| {
        println!("with a cost error of {error}");
        let runs = each(POOLS, |seed| once(&traces, error, seed));
        std::array::from_fn::<_, { CONTENDERS.len() }, _>(|policy| {
            let (time, waste) =
                (mean(runs.iter().map(|run| run[policy].0.ln())).exp(), mean(runs.iter().map(|run| run[policy].1)));
            let (name, attribute) = CONTENDERS[policy];
            println!("  {name:<21} {attribute:<16} {time:.3} of the bound, {:.1}% wasted", 100.0 * waste);
            (time, waste)
        })
    });
    let copies_pay = exact[1].0 <= 0.9 * exact[2].0 && exact[1].1 <= exact[2].1 / 2.0 && wrong[1].0 <= wrong[2].0;
    exact[0].0 <= 1.15 && copies_pay
}

pub fn read_all(folder: &Path) -> Vec<Trace> {
    let mut traces: Vec<Trace> =
        fs::read_dir(folder.canonicalize().unwrap()).unwrap().filter_map(|file| read(file.ok()?.path())).collect();
    traces.sort_by(|one, other| one.0.cmp(&other.0));
    traces
}

fn read(path: PathBuf) -> Option<Trace> {
    let row = |line: &str| line.split_once(',').and_then(|(time, busy)| Some((time.parse().ok()?, busy.parse().ok()?)));
    let rows: Vec<(f64, f64)> = fs::read_to_string(&path).ok()?.lines().skip(1).map(row).collect::<Option<_>>()?;
    (rows.last()?.0 - rows[0].0 >= 26.9 * DAY).then_some((path, rows))
}

/// Each policy's makespan over the bound for the stated costs, and its waste.
fn once(traces: &[Trace], error: &str, seed: u64) -> [(f64, f64); CONTENDERS.len()] {
    let (lab, random) = (Lab::new(), &mut Random::seed_from_u64(seed));
    let (hosts, count, least, most) = SHAPES[seed as usize % SHAPES.len()];
    let pool = Vec::from_iter(
        Vec::from_iter(traces.sample(random, hosts)).into_iter().map(|trace| (random.random_range(1.0..3.0), trace)),
    );
    let costs = Vec::from_iter((0..count).map(|_| random.random_range(least..most)));
    let start = (traces[0].1[0].0 + DAY * random.random_range(7.0..18.0)).round();
    let hosts =
        Vec::from_iter(pool.iter().map(|(speed, (path, _))| (*speed, format!("trace file='{}'", path.display()))));

    let bound = clairvoyant_bound(&pool, start, costs.iter().sum());
    CONTENDERS.map(|(policy, attribute)| {
        lab.sweep(&(described(&hosts) + &tasks_with(attribute, costs.iter().copied())));
        let flags =
            ["--at", &start.to_string(), "--cost-error", error, "--seed", &seed.to_string(), "--policy", policy];
        let run = lab.run(&[&["simulate", "s.xml"], &flags[..]].concat()).exits(0);
        (number(&run["makespan"]) / bound, number(&run["waste"]))
    })
}

/// The seconds from `start` in which hosts of these speeds and traces have that much work to spare.
pub fn clairvoyant_bound(pool: &[(f64, &Trace)], start: f64, work: f64) -> f64 {
    let work_by = |end: f64| {
        let spare = |rows: &[(f64, f64)]| {
            rows.windows(2)
                .map(|pair| (pair[1].0.min(end) - pair[0].0.max(start)).max(0.0) * (1.0 - pair[1].1))
                .sum::<f64>()
        };
        pool.iter().map(|(speed, (_, rows))| speed * spare(rows)).sum::<f64>()
    };
    let (bound, _) = (0..24).fold((0.0, 9.0 * DAY), |(low, high): (f64, f64), _| match low.midpoint(high) {
        middle if work_by(start + middle) < work => (middle, high),
        middle => (low, middle),
    });
    bound
}
