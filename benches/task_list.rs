//! How soon the dashboard's list of tasks answers for a live sweep of a million.

use std::time::Instant;

use crate::figures::median;
use crate::support::{Lab, wait_until};

const RUNS: usize = 9;
const TARGET_MS: f64 = 200.0;

pub fn measure() -> bool {
    let lab = Lab::new();
    lab.sweep(
        "<tasks cost='10m'><sweep><param name='seed' range='1..10000'/><param name='size' range='1..100'/>
         <task executable='sleep' arguments='600 {seed} {size}'/></sweep></tasks>",
    );
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("it runs", || lab.run(&["status", "s"]).exits(0)["running"] != 0);
    let milliseconds = |query: &str, total: usize| {
        let began = Instant::now();
        let (_, page) = lab.api("GET", &format!("/sweeps/s/rows?limit=50&{query}"), "");
        assert_eq!(page["total"], total, "{query}");
        began.elapsed().as_secs_f64() * 1e3
    };
    println!("the first search of 1,000,000 tasks: {:.0} ms", milliseconds("search=sleep", 1_000_000));
    // The latest search is remembered, so each run has another.
    let cases = [
        ("the first page", "offset=0", 1_000_000),
        ("the last page", "offset=999950", 1_000_000),
        ("a later search", "search=size%3D5+seed%3DRUN", 1),
    ];
    let times = cases.map(|(name, query, total)| {
        let time = median((1..=RUNS).map(|run| milliseconds(&query.replace("RUN", &run.to_string()), total)));
        println!("{name}: {time:.0} ms");
        time
    });
    times.into_iter().all(|time| time <= TARGET_MS)
}
