//! What an owner keeps of CPUs, cores and the disk, on the machine that `tests/virtual-machine bench` starts.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gleaner_collectors::Process;
use rustix::process::Signal;

use crate::owners::cpu;
use crate::support::Lab;
use crate::support::machine::{COMPUTING, OwnerProcess, SAVING, WRITING, group_of, is_stopped, start_guests};

const FIRST: Duration = Duration::from_secs(1);
/// Guests have this long to make way.
const ALLOWED: Duration = Duration::from_secs(5);
/// What guests have put in the page cache takes this machine's slow disk far longer.
const UNTIL_WRITTEN: Duration = Duration::from_secs(75);
const MEASURED: Duration = Duration::from_secs(15);
const TARGET: f64 = 99.0;
/// Speed varies more than a share does.
const TARGET_ON_A_CORE: f64 = 90.0;

pub fn measure() -> bool {
    println!("{:<44} {:>12} {:>12} {:>12}", "", "first second", "later", "stopped");
    let in_desktop = format!("systemd-run --quiet --user --scope {COMPUTING}");
    let shares = [
        share_of_cpus("another user, on every CPU", "owner", COMPUTING),
        share_of_cpus("the same user's desktop, on every CPU", "guest", &in_desktop),
    ];
    let reading = "while dd if=/program of=/dev/null bs=1M iflag=direct 2>/dev/null; do :; done";
    speed("saving, while guests read", SAVING, &[reading; 2], ALLOWED);
    speed("saving, while guests write", SAVING, &[WRITING; 2], UNTIL_WRITTEN);
    shares.into_iter().all(|share| share >= TARGET)
}

pub fn measure_with_hyperthreads() -> bool {
    speed("one thread, among guests on hyperthreads", COMPUTING, &[COMPUTING; 4], ALLOWED) >= TARGET_ON_A_CORE
}

/// Has the owners come once guests have run for a while. Then prints how much one counter grows over another, in percent,
/// and gives the later figure.
fn compare(
    name: &str,
    owners: &[OwnerProcess],
    texts: &[&str],
    allowed: Duration,
    counters: impl Fn(&Path) -> [f64; 2],
) -> f64 {
    let signal_owners = |signal| owners.iter().for_each(|owner| owner.signal(signal));
    signal_owners(Signal::STOP);
    let lab = Lab::new();
    let guests = start_guests(&lab, texts);
    let agent = Process::read(guests[0].parent).unwrap();
    // The agent's group is its scope, or else its login.
    let group = group_of(&agent).ancestors().find(|it| it.extension() == Some("scope".as_ref())).unwrap().to_owned();
    sleep(MEASURED);
    signal_owners(Signal::CONT);
    let over = |time| {
        let before = counters(&group);
        sleep(time);
        let after = counters(&group);
        100.0 * (after[0] - before[0]) / (after[1] - before[1])
    };
    let first = over(FIRST);
    sleep(allowed - FIRST);
    let later = over(MEASURED);
    let stopped = guests.iter().filter(|guest| is_stopped(guest)).count();
    println!("{name:<44} {first:>11.1}% {later:>11.1}% {stopped:>7} of {}", guests.len());
    later
}

/// The owner's share of the CPU time that it, the guests and their agent get. The service is mostly on another machine.
fn share_of_cpus(name: &str, user: &str, command: &str) -> f64 {
    let owners = [(); 2].map(|()| OwnerProcess::start(user, command));
    sleep(ALLOWED);
    let pids = owners.each_ref().map(|owner| owner.pid);
    compare(name, &owners, &[COMPUTING; 2], ALLOWED, |group| {
        let stat = fs::read_to_string(group.join("cpu.stat")).unwrap();
        let gleaners = stat.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1e-6;
        let own = cpu(&pids);
        [own, own + gleaners]
    })
}

/// The owner's speed, over that with no guests.
fn speed(name: &str, command: &str, guests: &[&str], allowed: Duration) -> f64 {
    Command::new("sync").status().unwrap();
    let owners = [OwnerProcess::start("owner", command)];
    let bytes_read = || {
        let counters = fs::read_to_string(format!("/proc/{}/io", owners[0].pid)).unwrap();
        counters.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
    };
    sleep(ALLOWED);
    let before = bytes_read();
    let began = Instant::now();
    sleep(MEASURED);
    let rate_alone = (bytes_read() - before) / began.elapsed().as_secs_f64();
    compare(name, &owners, guests, allowed, |_| [bytes_read(), rate_alone * began.elapsed().as_secs_f64()])
}
