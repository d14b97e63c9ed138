//! Live forecasts of sweeps whose task times were recorded elsewhere, and which gleaner is not told: simulated on
//! recorded load, and replayed for real.
//!
//! A recording is a CSV file with a header, a column for each parameter, and last the seconds. Its kind is its name up to
//! the first `-`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use gleaner_model::Seconds;
use gleaner_scheduler::forecast::backtest::pinball_loss;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::figures::{Random, described, each, mean, median, number};
use crate::owner::Owner;
use crate::support::{Finished, Lab, Login, Pool};
use crate::traces::{self, DAY, Trace};

const LEVELS: [(&str, f64); 3] = [("p10", 0.1), ("p50", 0.5), ("p90", 0.9)];
const SWEEPS_A_RECORDING: u64 = 10;
const TASKS: usize = 400;
/// A real replay is scaled to this much CPU time, and an owner takes that share of the machine meanwhile.
const REPLAYED_SECONDS: f64 = 180.0;
const OWNERS_SHARE: f64 = 0.25;

struct Recording {
    names: Vec<String>,
    /// Each task's values, and its seconds.
    rows: Vec<(Vec<String>, f64)>,
}

/// A forecast beside what happened. Times count from when it was made.
struct Outcome {
    said: [f64; 3],
    left: f64,
    /// What a progress bar would have said on a queue: the time so far, times tasks left over tasks done.
    bar: f64,
    left_on_the_queue: f64,
}

impl Recording {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let mut lines = text.lines().map(|line| {
            let (values, last) = line.rsplit_once(',').unwrap();
            (Vec::from_iter(values.split(',').map(String::from)), last)
        });
        let (names, _) = lines.next().unwrap();
        Self { names, rows: lines.map(|(values, seconds)| (values, seconds.parse().unwrap())).collect() }
    }

    /// About `TASKS` of the rows, in random order. Of a grid of two parameters, that is a smaller grid.
    fn sample(&self, random: &mut Random) -> Self {
        let mut rows = self.rows.clone();
        if self.names.len() == 2 {
            let width = *[3, 5, 8].choose(random).unwrap();
            for (column, count) in [width, TASKS / width].into_iter().enumerate() {
                let values = Vec::from_iter(BTreeSet::from_iter(self.rows.iter().map(|(values, _)| &values[column])));
                let chosen = BTreeSet::from_iter(values.sample(random, count).copied());
                rows.retain(|(values, _)| chosen.contains(&values[column]));
            }
        }
        rows.shuffle(random);
        rows.truncate(TASKS);
        Self { names: self.names.clone(), rows }
    }

    fn seconds(&self) -> f64 {
        self.rows.iter().map(|(_, seconds)| seconds).sum()
    }

    fn holes(&self) -> String {
        Vec::from_iter(self.names.iter().map(|name| format!("{{{name}}}"))).join(" ")
    }
}

/// Simulates sweeps from every recording in `folder`, on pools of the traces in `loads`.
pub fn simulate(folder: &Path, loads: &Path) -> bool {
    let traces = traces::read_all(loads);
    let mut kinds: BTreeMap<String, Vec<Recording>> = BTreeMap::new();
    for path in BTreeSet::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())) {
        let name = path.file_name().unwrap().to_string_lossy();
        kinds.entry(name.split('-').next().unwrap().into()).or_default().push(Recording::read(&path));
    }
    let is_met = |(kind, recordings): (&String, &Vec<Recording>)| {
        let count = recordings.len() as u64 * SWEEPS_A_RECORDING;
        let runs = each(count, |seed| once(&recordings[(seed / SWEEPS_A_RECORDING) as usize], &traces, seed));
        let time = mean(runs.iter().map(|(time, ..)| time.ln())).exp();
        let waste = mean(runs.iter().map(|&(_, waste, _)| waste));
        println!("{kind}, {count} sweeps: {time:.3} of the queue's makespan, {:.1}% wasted", 100.0 * waste);
        let are_true = [0, 1].map(|at| summarize([10, 50][at], &Vec::from_iter(runs.iter().map(|(.., it)| &it[at]))));
        time <= 1.0 && waste <= 0.04 && are_true == [true; 2]
    };
    kinds.iter().filter(|&kind| !is_met(kind)).count() == 0
}

/// The makespan over that of a shuffled queue with copies, the waste, and the forecasts at 10% and 50%.
fn once(recording: &Recording, traces: &[Trace], seed: u64) -> (f64, f64, [Outcome; 2]) {
    let lab = Lab::new();
    let random = &mut Random::seed_from_u64(seed);
    let sweep = recording.sample(random);
    let count = (*[8, 16, 24].choose(random).unwrap()).max((sweep.seconds() / (2.5 * DAY)).ceil() as usize);
    let chosen = Vec::from_iter(traces.sample(random, count));
    let host = |(path, _): &&Trace| (random.random_range(1.0..2.0), format!("trace file='{}'", path.display()));
    let hosts = described(&Vec::from_iter(chosen.iter().map(host)));
    let rows = sweep.rows.iter().map(|(values, seconds)| format!("{},{seconds}s\n", values.join(",")));
    lab.write("t.csv", &format!("{},took\n{}", sweep.names.join(","), String::from_iter(rows)));
    let task = format!("<task executable='sim' arguments='{}' cost='{{took}}' replicate='yes'/>", sweep.holes());
    lab.sweep(&format!("{hosts}<tasks><sweep><table file='t.csv'/>{task}</sweep></tasks>"));

    let start = (traces[0].1[0].0 + DAY * random.random_range(7.0..16.0)).round().to_string();
    let simulate =
        |flags: &[&str]| lab.run(&[&["simulate", "s.xml", "--hide-costs", "--at", &start], flags].concat()).exits(0);
    let queue = simulate(&["--policy", "workqueue-replicated"]);
    let done = queue["attempts"].as_array().unwrap().iter().filter(|attempt| attempt["outcome"] == "done");
    let mut ends = Vec::from_iter(done.map(|attempt| number(&attempt["end"])));
    ends.sort_by(f64::total_cmp);
    let runs = [10, 50].map(|percent| (percent, simulate(&["--forecast-at", &format!("{percent}%")])));
    let outcomes = runs.each_ref().map(|(percent, run)| {
        let so_far = ends[ends.len() * percent / 100 - 1];
        Outcome {
            said: quantiles(&run["forecast"]),
            left: number(&run["makespan"]) - number(&run["forecast"]["made"]),
            bar: so_far * (100 - percent) as f64 / *percent as f64,
            left_on_the_queue: number(&queue["makespan"]) - so_far,
        }
    });
    let (_, run) = &runs[0];
    (number(&run["makespan"]) / number(&queue["makespan"]), number(&run["waste"]), outcomes)
}

fn quantiles(forecast: &Value) -> [f64; 3] {
    LEVELS.map(|(name, _)| number(&forecast["seconds"][name]))
}

fn loss(said: [f64; 3], truth: f64) -> f64 {
    pinball_loss(said.map(Seconds), Seconds(truth))
}

fn summarize(percent: usize, outcomes: &[&Outcome]) -> bool {
    // The bar is given the interval that suits it best, in hindsight.
    let mut ratios = Vec::from_iter(outcomes.iter().map(|it| it.left_on_the_queue / it.bar));
    ratios.sort_by(f64::total_cmp);
    let widths = LEVELS.map(|(_, level)| ratios[(level * ratios.len() as f64) as usize] / ratios[ratios.len() / 2]);
    let bars = mean(outcomes.iter().map(|it| loss(widths.map(|width| width * it.bar), it.left_on_the_queue)));
    let ratio = mean(outcomes.iter().map(|it| loss(it.said, it.left))) / bars;
    let held = mean(outcomes.iter().map(|it| f64::from((it.said[0]..=it.said[2]).contains(&it.left))));
    let error = median(outcomes.iter().map(|it| (it.said[1] / it.left - 1.0).abs()));
    println!(
        "  at {percent}%: {ratio:.2} of the bar's loss, {:.0}% in p10..p90, median error {:.0}%",
        100.0 * held,
        100.0 * error
    );
    ratio <= 0.8 && (0.7..=0.9).contains(&held)
}

/// Runs a sweep from each of those recordings on two hosts over ssh. Its tasks use CPU time in the recorded proportions.
pub fn replay(files: &[&str]) -> bool {
    let is_over = AtomicBool::new(false);
    let cpus = thread::available_parallelism().unwrap().get() as f64;
    let owner = Owner { rate: OWNERS_SHARE * cpus / 0.25, mean: 0.25, deviation: 0.25, is_server: false };
    let outcomes = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                owner.work_for(7.0);
            }
        });
        let outcomes = scope.spawn(|| Vec::from_iter(files.iter().flat_map(|file| replay_one(file.as_ref())))).join();
        is_over.store(true, Ordering::Relaxed);
        outcomes.unwrap()
    });
    let held = outcomes.iter().filter(|&&is_held| is_held).count();
    println!("p10..p90 held {held} of {}", outcomes.len());
    3 * held >= 2 * outcomes.len()
}

/// Whether each forecast held the outcome.
fn replay_one(path: &Path) -> Vec<bool> {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let sweep = Recording::read(path).sample(&mut Random::seed_from_u64(1));
    // The script alone knows the times, and looks them up by its arguments.
    let scale = REPLAYED_SECONDS / sweep.seconds();
    let cases = sweep.rows.iter().map(|(values, seconds)| format!("'{}') t={};;\n", values.join(" "), seconds * scale));
    let burner = std::env::current_exe().unwrap();
    let script =
        format!("#!/bin/sh\ncase \"$*\" in\n{}esac\nexec '{}' burn $t\n", String::from_iter(cases), burner.display());
    lab.write("task", &script);
    let rows = sweep.rows.iter().map(|(values, _)| values.join(",") + "\n");
    lab.write("t.csv", &format!("{}\n{}", sweep.names.join(","), String::from_iter(rows)));
    let task = format!("<task executable='./task' arguments='{}'/>", sweep.holes());
    // Each host is one core of this machine. Otherwise it would count on the other's core to absorb the owner.
    let hosts = pool.compute(&["cores='1'"; 2]);
    lab.sweep(&format!("{hosts}<tasks><sweep><table file='t.csv'/>{task}</sweep></tasks>"));

    lab.run(&["submit", "s.xml", "--name", "replay"]).exits(0);
    let forecasts = [10, 25, 50].map(|percent| {
        loop {
            thread::sleep(Duration::from_millis(400));
            let (_, status) = lab.api("GET", "/sweeps/replay", "");
            assert!(status["ended"].is_null(), "the sweep ended before {percent}% were seen done: {status}");
            let is_reached = 100.0 * number(&status["done"]) >= (percent * sweep.rows.len()) as f64;
            if is_reached && status["forecast"].is_object() {
                break (percent, status);
            }
        }
    });
    Finished::of(lab.start(&["wait", "replay"])).exits(0);
    // A document's times count from its `at`.
    let last = lab.run(&["status", "replay"]).exits(0);
    let end = number(&last["at"]) + number(&last["ended"]);
    println!("{}, {} tasks", path.file_stem().unwrap().display(), sweep.rows.len());
    let judge = |(percent, status): &(usize, Value)| {
        let [p10, p50, p90] = quantiles(&status["forecast"]);
        let left = end - number(&status["at"]) - number(&status["forecast"]["made"]);
        let error = 100.0 * (p50 / left - 1.0);
        println!("  at {percent}%: {p50:.0} s ({p10:.0} to {p90:.0}) for {left:.0} s, an error of {error:+.0}%");
        (p10..=p90).contains(&left)
    };
    forecasts.iter().map(judge).collect()
}
