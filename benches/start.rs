//! How soon a sweep's first task starts on hosts that gleaner has never seen.

use std::process::Command;
use std::time::Instant;

use crate::support::{Finished, Lab, Login, Pool, wait_until};

const TARGET: f64 = 5.0;
const RUNS: usize = 5;

pub fn measure() -> bool {
    let mut runs: Vec<(f64, f64)> = (0..RUNS).map(|_| once()).collect();
    runs.sort_by(|one, other| one.0.total_cmp(&other.0));
    let ((median, login), (slowest, _)) = (runs[RUNS / 2], runs[RUNS - 1]);
    println!(
        "first of 100 tasks on 3 fresh hosts: median {median:.2} s, slowest {slowest:.2} s; {:.1} times a bare ssh login",
        median / login
    );
    slowest <= TARGET
}

/// Seconds until the first task, and for one `ssh true`.
fn once() -> (f64, f64) {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 3]));
    let started = lab.folder.join("started");
    // With a cost given, the run waits for a probe of each host before it plans.
    let task = format!("<task executable='touch' arguments='\"{}\"' cost='1s'/>", started.display());
    lab.sweep(&format!(
        "{}<tasks><sweep><param name='x' range='1..100'/>{task}</sweep></tasks>",
        pool.compute(&[""; 3])
    ));
    let began = Instant::now();
    let run = lab.start(&["run", "s.xml"]);
    wait_until("a task starts", || started.exists());
    let first_task = began.elapsed().as_secs_f64();
    assert_eq!(Finished::of(run).exits(0)["done"], 100);

    let began = Instant::now();
    assert!(Command::new("ssh").arg("-F").arg(pool.config()).args(["h0", "true"]).status().unwrap().success());
    (first_task, began.elapsed().as_secs_f64())
}
