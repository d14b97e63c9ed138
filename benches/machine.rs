//! What an owner keeps of CPUs, cores and the disk, on the machine that `tests/virtual-machine bench` starts.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::owners::cpu;
use crate::support::Lab;
use crate::support::machine::{COMPUTING, Hyperthreads, OwnerProcess, SAVING, WRITING, start_guests};

const FIRST: Duration = Duration::from_secs(1);
/// Guests have this long to make way.
const ALLOWED: Duration = Duration::from_secs(5);
const MEASURED: Duration = Duration::from_secs(20);
const TARGET: f64 = 99.0;

pub fn measure() -> bool {
    println!("{:<44} {:>12} {:>12}", "", "first second", "after 5 s");
    let in_desktop = format!("systemd-run --quiet --user --scope {COMPUTING}");
    let shares = [
        share_of_cpus("another user, on every CPU", "owner", COMPUTING),
        share_of_cpus("the same user's desktop, on every CPU", "guest", &in_desktop),
        share_of_cpus("the same user's login, on every CPU", "guest", COMPUTING),
    ];
    let reading =
        "head -c 300M /dev/zero >large; while dd if=large of=/dev/null bs=1M iflag=direct 2>/dev/null; do :; done";
    speed("saving, while guests write", SAVING, &[WRITING; 2]);
    speed("saving, while guests read", SAVING, &[reading; 2]);
    let _hyperthreads = Hyperthreads::switch_on();
    speed("one thread, among guests on hyperthreads", COMPUTING, &[COMPUTING; 4]);
    shares.into_iter().all(|share| share >= TARGET)
}

/// Guests that have run for a while, on a disk that earlier ones have left at rest.
fn settled_guests(texts: &[&str]) -> Lab {
    Command::new("sync").status().unwrap();
    let lab = Lab::new();
    start_guests(&lab, texts);
    sleep(2 * ALLOWED);
    lab
}

/// Prints how much one counter grows over another, in percent, for an owner who has just come. Gives the later figure.
fn compare(name: &str, counters: impl Fn() -> [f64; 2]) -> f64 {
    let over = |time| {
        let before = counters();
        sleep(time);
        let after = counters();
        100.0 * (after[0] - before[0]) / (after[1] - before[1])
    };
    let first = over(FIRST);
    sleep(ALLOWED - FIRST);
    let later = over(MEASURED);
    println!("{name:<44} {first:>11.1}% {later:>11.1}%");
    later
}

/// The owner's share of the CPU time of all programs, gleaner's service and agent among them.
fn share_of_cpus(name: &str, user: &str, command: &str) -> f64 {
    let _lab = settled_guests(&[COMPUTING; 2]);
    let owners = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| OwnerProcess::start(user, command))).map(|login| login.join().unwrap())
    });
    let used_by = |group| {
        let stat = fs::read_to_string(format!("/sys/fs/cgroup/{group}/cpu.stat")).unwrap();
        stat.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1e-6
    };
    let pids = owners.each_ref().map(|owner| owner.pid);
    compare(name, || [cpu(&pids), ["user.slice", "system.slice", "init.scope"].map(used_by).iter().sum()])
}

/// The owner's speed, over that with no guests.
fn speed(name: &str, command: &str, guests: &[&str]) {
    let bytes_read = |owner: &OwnerProcess| {
        let counters = fs::read_to_string(format!("/proc/{}/io", owner.pid)).unwrap();
        counters.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
    };
    Command::new("sync").status().unwrap();
    let owner = OwnerProcess::start("owner", command);
    sleep(FIRST);
    let before = bytes_read(&owner);
    sleep(MEASURED);
    let rate_alone = (bytes_read(&owner) - before) / MEASURED.as_secs_f64();
    drop(owner);

    let _lab = settled_guests(guests);
    let owner = OwnerProcess::start("owner", command);
    let came = Instant::now();
    compare(name, || [bytes_read(&owner), rate_alone * came.elapsed().as_secs_f64()]);
}
