//! The two experiments of Wu and Sun's paper on the Grid Harvest Service, with `auto` beside them.

use rand::{RngExt, SeedableRng};

use crate::figures::{Random, described, each, mean, number, tasks};
use crate::support::Lab;

const RUNS: u64 = 20;

/// There is no target: it reports what it finds.
pub fn measure() -> bool {
    experiment(["apples", "min-min", "auto"], &[(20, 250), (20, 500), (20, 1000), (20, 2000)]);
    experiment(["min-min", "ghs", "auto"], &[25, 50, 100, 200, 400].map(|hosts| (hosts, 5 * hosts)));
    true
}

/// The first policy is the baseline.
fn experiment(policies: [&str; 3], sizes: &[(usize, usize)]) {
    let [baseline, others @ ..] = policies;
    println!(
        "hosts  tasks {baseline:>9} {}",
        String::from_iter(others.map(|name| format!("| {name:>7}: time, hosts used, waste ")))
    );
    for &(hosts, count) in sizes {
        let runs = each(RUNS, |seed| once(&policies.join(","), hosts, count, seed));
        let figure = |policy: usize, name: &str| mean(runs.iter().map(|run| number(&run["policies"][policy][name])));
        let columns = [1, 2].map(|policy| {
            let change = figure(policy, "makespan") / figure(0, "makespan") - 1.0;
            let (used, waste) = (figure(policy, "hosts_used") / hosts as f64, figure(policy, "waste"));
            format!("| {:>+12.1}% {:>10.0}% {:>5.1}% ", 100.0 * change, 100.0 * used, 100.0 * waste)
        });
        println!("{hosts:>5} {count:>6} {:>8.0}s {}", figure(0, "makespan"), String::from_iter(columns));
    }
}

fn once(policies: &str, hosts: usize, count: usize, seed: u64) -> serde_json::Value {
    let (lab, random) = (Lab::new(), &mut Random::seed_from_u64(seed));
    let host = |_| {
        let (load, min): (f64, f64) = (random.random_range(0.05..0.6), random.random_range(1.0..4.0));
        let max = 60.0 * 60_f64.powf(random.random());
        (
            random.random_range(1.0..4.0),
            format!("mg1 utilization='{load}' service='pareto' shape='1.1' min='{min}s' max='{max}s'"),
        )
    };
    let hosts = described(&Vec::from_iter((0..hosts).map(host)));
    lab.sweep(&(hosts + &tasks((0..count).map(|_| random.random_range(20.0..200.0)))));
    lab.run(&["simulate", "s.xml", "--compare", policies, "--seed", &seed.to_string()]).exits(0)
}
