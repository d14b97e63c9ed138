//! How good the first forecast of a real run is, with CPU-bound tasks and a generated owner.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::figures::{median, number};
use crate::owner::Owner;
use crate::support::Lab;

/// The owner's share of the machine.
const LOADS: [f64; 2] = [0.2, 0.4];
/// Each run's tasks, in seconds of CPU time, of which the pilot has seen only the first. Fixed arithmetic would
/// not do: on a virtual machine its CPU time drifts by a fifth from one minute to the next.
const SIZES: [&str; 5] = ["0.2..1.2:0.2", "0.3..1.1:0.1", "0.5..1.5:0.25", "0.15..1.35:0.3", "0.9..1.3:0.1"];

pub fn measure() -> bool {
    println!("{:<6} {:<15} {:>9} {:>9} {:>7}", "owner", "sizes", "forecast", "elapsed", "error");
    let outcomes = LOADS.map(beside_an_owner).concat();
    let (error, held) =
        (median(outcomes.iter().map(|(error, _)| *error)), outcomes.iter().filter(|(_, is_held)| *is_held).count());
    println!("median error of the first forecast: {:.1}%; p10..p90 held {held} of {}", 100.0 * error, outcomes.len());
    error <= 0.10
}

/// Begins with no history and no profile. Gives each run's error, and whether it ended within p10..p90.
fn beside_an_owner(load: f64) -> Vec<(f64, bool)> {
    let (lab, is_over) = (Lab::new(), AtomicBool::new(false));
    let program = std::env::current_exe().unwrap();
    let cpus = thread::available_parallelism().unwrap().get();
    let run = |sizes: &str, flags: &[&str]| {
        let (sizes, seeds) = (format!("n={sizes}"), format!("seed=1..{}", 3 * cpus));
        lab.run(
            &[
                &["run", "--rerun", "--param", &sizes, "--param", &seeds],
                flags,
                &["--", program.to_str().unwrap(), "burn", "{n}"],
            ]
            .concat(),
        )
        .exits(0)
    };
    let judge = |sizes: &str| {
        let summary = run(sizes, &[]);
        let [p10, p50, p90, elapsed] = ["first_forecast_p10", "first_forecast", "first_forecast_p90", "elapsed"]
            .map(|name| number(&summary[name]));
        println!("{load:<6} {sizes:<15} {p50:>8.1}s {elapsed:>8.1}s {:>+6.1}%", 100.0 * (p50 / elapsed - 1.0));
        ((p50 / elapsed - 1.0).abs(), (p10..=p90).contains(&elapsed))
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                Owner { rate: load * cpus as f64 / 0.25, mean: 0.25, deviation: 0.25, is_server: false }.work_for(7.0);
            }
        });
        run(SIZES[0], &["--pilot", "12"]);
        let outcomes = SIZES.map(judge).into();
        is_over.store(true, Ordering::Relaxed);
        outcomes
    })
}
