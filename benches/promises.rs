//! How good the first forecast of a real run is, with CPU-bound tasks and a generated owner.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::figures::{median, number};
use crate::owner::Owner;
use crate::support::Lab;

/// The owner's share of the machine. It changes without notice after half of the runs.
const LOADS: [f64; 2] = [0.2, 0.4];
/// Each run's sizes, of which the pilot has seen only the first.
const SIZES: [&str; 5] = ["4..24:4", "6..22:2", "10..30:5", "3..27:6", "18..26:2"];
const WORK: &str = "awk 'BEGIN { for (i = 0; i < {n} * 1e6; i++) x += i }'";

pub fn measure() -> bool {
    let (lab, stage) = (Lab::new(), AtomicUsize::new(0));
    let cpus = thread::available_parallelism().unwrap().get();
    let run = |sizes: &str, flags: &[&str]| {
        let (sizes, seeds) = (format!("n={sizes}"), format!("seed=1..{}", 4 * cpus));
        let script = WORK.replace("{n}", "'{n}'");
        lab.run(&[&["run", "--rerun", "--param", &sizes, "--param", &seeds, "--shell", &script], flags].concat())
            .exits(0)
    };
    let errors = thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(load) = LOADS.get(stage.load(Ordering::Relaxed)) {
                Owner { rate: load * cpus as f64 / 0.25, mean: 0.25, deviation: 0.25, is_server: false }.work_for(7.0);
            }
        });
        run(SIZES[0], &["--pilot", "12"]);
        println!("{:<6} {:<9} {:>9} {:>9} {:>7}", "owner", "sizes", "forecast", "elapsed", "error");
        let mut errors = Vec::new();
        for load in LOADS {
            for sizes in SIZES {
                let summary = run(sizes, &[]);
                let [forecast, elapsed] = ["first_forecast", "elapsed"].map(|name| number(&summary[name]));
                println!(
                    "{load:<6} {sizes:<9} {forecast:>8.1}s {elapsed:>8.1}s {:>+6.1}%",
                    100.0 * (forecast / elapsed - 1.0)
                );
                let is_held = (number(&summary["first_forecast_p10"])..=number(&summary["first_forecast_p90"]))
                    .contains(&elapsed);
                errors.push(((forecast / elapsed - 1.0).abs(), is_held));
            }
            stage.fetch_add(1, Ordering::Relaxed);
        }
        errors
    });
    let (error, held) =
        (median(errors.iter().map(|(error, _)| *error)), errors.iter().filter(|(_, is_held)| *is_held).count());
    println!("median error of the first forecast: {:.1}%; p10..p90 held {held} of {}", 100.0 * error, errors.len());
    error <= 0.10
}
