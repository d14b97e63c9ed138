//! How well the agent measures a generated owner, with and without guests beside it.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use gleaner_collectors::{Meter, SamplingInterval, Snapshot};

use crate::owner::Owner;
use crate::support::{Finished, Lab, wait_until};

const SECONDS: f64 = 120.0;
const PROCESSES: Owner = Owner { rate: 0.8, mean: 0.6, deviation: 0.6, is_server: false };
const SERVER: Owner = Owner { rate: 0.5, mean: 0.7, deviation: 0.5, is_server: true };

/// With `records`, also renews the recordings that the estimator is tested on.
pub fn measure(records: bool) -> bool {
    println!("{:<22} {:>15} {:>21} {:>21}", "owner", "utilization", "arrivals a second", "deviation (s)");
    let cases = [
        ("processes", PROCESSES, false),
        ("processes-with-guests", PROCESSES, true),
        ("server-with-guests", SERVER, true),
    ];
    cases.map(|(name, owner, has_guests)| case(name, owner, has_guests, records)) == [true; 3]
}

fn case(name: &str, owner: Owner, has_guests: bool, records: bool) -> bool {
    let lab = Lab::new();
    let cpus = thread::available_parallelism().unwrap().get();
    // Guests keep every CPU busy with short-lived children, whose time is the hardest to account for.
    let work = if has_guests { "awk 'BEGIN { for (i = 0; i < 3e6; i++) x += i }'" } else { "sleep 1" };
    let script = format!("touch \"$LAB/started\"; until [ -e \"$LAB/over\" ]; do {work}; done");
    let run = lab.start(&["run", "--param", &format!("slot=1..{cpus}"), "--shell", &script]);
    wait_until("the guests start", || lab.folder.join("started").exists());
    let recorder = (records && has_guests).then(|| {
        let file = File::create(format!("{}/collectors/recordings/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap();
        Command::new(std::env::current_exe().unwrap())
            .args(["recorder", &SECONDS.to_string()])
            .stdout(file)
            .spawn()
            .unwrap()
    });
    owner.work_for(SECONDS);
    recorder.into_iter().for_each(|mut recorder| _ = recorder.wait());
    lab.write("over", "");
    Finished::of(run).exits(0);

    let host = &lab.run(&["host", "list"]).exits(0)["hosts"][0];
    let figure = |name: &str| host[name].as_f64().unwrap();
    let (utilization, rate, deviation) =
        (figure("utilization"), figure("arrival_rate") * figure("cores"), figure("service_deviation"));
    let true_utilization = owner.rate * owner.mean / figure("cores");
    let errors = [rate / owner.rate - 1.0, deviation / owner.deviation - 1.0];
    println!(
        "{name:<22} {utilization:>6.3} of {true_utilization:.3} {rate:>7.2} of {:.2} ({:+3.0}%) {deviation:>7.2} of {:.2} ({:+3.0}%)",
        owner.rate,
        100.0 * errors[0],
        owner.deviation,
        100.0 * errors[1]
    );
    (utilization - true_utilization).abs() <= 0.03 && errors.iter().all(|error| error.abs() <= 0.25)
}

/// Prints snapshots at the agent's pace, in the form that the estimator's tests read.
pub fn record(seconds: f64) {
    let (began, mut pace) = (Instant::now(), SamplingInterval::default());
    let mut snapshots = vec![Snapshot::take().unwrap()];
    let (mut meter, mut wait) = (Meter::new(&snapshots[0]), Duration::from_millis(100));
    while began.elapsed().as_secs_f64() < seconds {
        thread::sleep(wait);
        let (reading, snapshot) = (Instant::now(), Snapshot::take().unwrap());
        wait = pace.after(&meter.advance(&snapshot), snapshot.cores, reading.elapsed());
        snapshots.push(snapshot);
    }
    // Owners' processes that did nothing all along would only make the file long.
    let (first, last) = (&snapshots[0], &snapshots[snapshots.len() - 1]);
    let guests: BTreeSet<i32> = last.trees(|process| process.gleaner).iter().map(|guest| guest.pid).collect();
    let unchanged = last
        .processes
        .iter()
        .filter(|now| first.processes.iter().any(|then| then.pid == now.pid && now.own - then.own < 0.05));
    let quiet: BTreeSet<i32> = unchanged.map(|process| process.pid).filter(|pid| !guests.contains(pid)).collect();
    for snapshot in &snapshots {
        print!("{:.3} {} {:.2}", snapshot.at - first.at, snapshot.cores, snapshot.idle - first.idle);
        for process in snapshot.processes.iter().filter(|process| !quiet.contains(&process.pid)) {
            let (runnable, gleaner) = (u8::from(process.runnable), u8::from(process.gleaner));
            print!(";{} {} {runnable} {gleaner} {} {}", process.pid, process.parent, process.own, process.reaped);
        }
        println!();
    }
}
