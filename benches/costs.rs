//! How good the live forecast is, a tenth of the way through a simulated sweep whose costs were not given.

use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::figures::{Random, described, each, mean, median, number};
use crate::support::Lab;

const RUNS: u64 = 100;
const TASKS: f64 = 1000.0;
const HOSTS: usize = 16;

/// A name, the tasks, and the deviation of each one's log cost round what it states.
const KINDS: [(&str, &str, &str); 3] = [
    ("lognormal", "<sweep><param name='seed' range='1..1000'/><task executable='sim' cost='60s'/></sweep>", "0.8"),
    (
        "rising",
        "<sweep><param name='n' range='5..500' step='5'/><param name='seed' range='1..10'/><task executable='sim' cost='{n}s'/></sweep>",
        "0.2",
    ),
    (
        "two programs",
        "<sweep><param name='seed' range='1..700'/><task executable='quick' cost='15s'/></sweep>
         <sweep><param name='seed' range='1..300'/><task executable='slow' cost='200s'/></sweep>",
        "0.4",
    ),
];

/// Errors are shares of the time that was left.
#[derive(Clone, Copy)]
struct Outcome {
    error: f64,
    is_held: bool,
    /// Of tasks left times the mean time so far: in the same run, and in one that takes the tasks as listed.
    naive: [f64; 2],
}

pub fn measure() -> bool {
    println!(
        "{:<14} {:>12} {:>12} {:>16} {:>16}",
        "costs", "median error", "in p10..p90", "naive, same run", "naive, as listed"
    );
    let all = KINDS.map(|(name, tasks, error)| {
        let outcomes = each(RUNS, |seed| once(tasks, error, seed));
        summarize(name, &outcomes);
        outcomes
    });
    let (error, held, naive) = summarize("all", &all.concat());
    error <= 0.10 && (0.7..=0.9).contains(&held) && naive.iter().all(|naive| error < naive / 2.0)
}

fn summarize(name: &str, outcomes: &[Outcome]) -> (f64, f64, [f64; 2]) {
    let error = median(outcomes.iter().map(|outcome| outcome.error));
    let held = mean(outcomes.iter().map(|outcome| f64::from(outcome.is_held)));
    let naive = [0, 1].map(|way| median(outcomes.iter().map(|outcome| outcome.naive[way])));
    println!(
        "{name:<14} {:>11.1}% {:>11.0}% {:>15.1}% {:>15.1}%",
        100.0 * error,
        100.0 * held,
        100.0 * naive[0],
        100.0 * naive[1]
    );
    (error, held, naive)
}

fn once(tasks: &str, error: &str, seed: u64) -> Outcome {
    let (lab, random) = (Lab::new(), &mut Random::seed_from_u64(seed));
    let host = |_| {
        let load: f64 = random.random_range(0.05..0.6);
        (
            random.random_range(1.0..3.0),
            format!("mg1 utilization='{load}' arrival-rate='{}' service-deviation='30s'", load / 20.0),
        )
    };
    lab.sweep(&format!("{}<tasks>{tasks}</tasks>", described(&Vec::from_iter((0..HOSTS).map(host)))));
    let simulate = |flags: &[&str]| {
        lab.run(
            &[&["simulate", "s.xml", "--hide-costs", "--cost-error", error, "--seed", &seed.to_string()], flags]
                .concat(),
        )
        .exits(0)
    };
    let run = simulate(&["--forecast-at", "10%"]);
    let left = number(&run["makespan"]) - number(&run["forecast"]["made"]);
    let [p10, p50, p90] = ["p10", "p50", "p90"].map(|level| number(&run["forecast"]["seconds"][level]));
    Outcome {
        error: (p50 / left - 1.0).abs(),
        is_held: (p10..=p90).contains(&left),
        naive: [naive(&run), naive(&simulate(&["--policy", "workqueue"]))],
    }
}

fn naive(run: &Value) -> f64 {
    let done = run["attempts"].as_array().unwrap().iter().filter(|attempt| attempt["outcome"] == "done");
    let mut times = Vec::from_iter(
        done.map(|attempt| (number(&attempt["end"]), number(&attempt["end"]) - number(&attempt["start"]))),
    );
    times.sort_by(|one, other| one.0.total_cmp(&other.0));
    times.truncate((TASKS / 10.0) as usize);
    let forecast = 0.9 * TASKS * mean(times.iter().map(|(_, time)| *time)) / HOSTS as f64;
    (forecast / (number(&run["makespan"]) - times[times.len() - 1].0) - 1.0).abs()
}
