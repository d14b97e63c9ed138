//! What an owner who wants every CPU gets, and what an idle agent costs.

use std::fs;
use std::process::{Child, Command};
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use gleaner_collectors::{Process, Snapshot};

use crate::support::cgroup::Cgroup;
use crate::support::{Lab, wait_until};

const ALLOWED: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(3);
const IDLE_FOR: Duration = Duration::from_secs(30);

pub fn measure() -> bool {
    let groups = [(); 2].map(|()| Cgroup::new("cpu"));
    let [Some(guests), Some(owners)] = &groups else { panic!("this needs root, and the version 1 cgroup `cpu`") };
    println!("{:<16} {:>15} {:>15} {:>14}", "owner in", "against guests", "of the machine", "guests stop");
    [share("another login", ":", ":"), share("another cgroup", &guests.entry(), &owners.entry()), idle()] == [true; 3]
}

/// A sweep of so many tasks, on a host whose login first runs `arrival`. Gives the agent's pid.
fn start(lab: &Lab, arrival: &str, tasks: usize, work: &str) -> i32 {
    lab.write("login", &format!("#!/bin/sh\nexport XDG_CACHE_HOME=\"$LAB\"\n{arrival}\nexec \"$@\"\n"));
    lab.sweep(&format!(
        r#"<compute><host id='h'><command prefix='"{}/login"'/></host></compute>
        <tasks><sweep><param name='x' range='1..{tasks}'/><task shell='echo $PPID >"$LAB/agent"; : {{x}}; {work}'/></sweep></tasks>"#,
        lab.folder.display()
    ));
    lab.run(&["submit", "s.xml"]).exits(0);
    let agent = || fs::read_to_string(lab.folder.join("agent")).ok()?.trim().parse().ok();
    wait_until("a task starts", || agent().is_some());
    sleep(Duration::from_secs(2));
    agent().unwrap()
}

fn tree(root: i32) -> Vec<Process> {
    Snapshot::take().unwrap().trees(|process| process.pid == root).into_iter().copied().collect()
}

/// Seconds on a CPU, to the nanosecond, of all their threads.
pub fn cpu(pids: &[i32]) -> f64 {
    let threads = pids.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).ok()).flatten().flatten();
    let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    times.map(|times| times.split(' ').next().unwrap().parse::<f64>().unwrap() * 1e-9).sum()
}

fn share(name: &str, guests_arrive: &str, owners_arrive: &str) -> bool {
    let (lab, cpus) = (Lab::new(), available_parallelism().unwrap().get());
    let agent = start(&lab, guests_arrive, cpus, "while :; do :; done");
    let script = format!("{owners_arrive}; while :; do :; done");
    let mut burners: Vec<Child> =
        (0..cpus).map(|_| Command::new("sh").args(["-c", &script]).spawn().unwrap()).collect();
    let (came, tasks) = (Instant::now(), tree(agent).split_off(1));
    let is_stopped = |task: &Process| Process::read(task.pid).is_some_and(|task| !task.runnable);
    let mut stopped = None;
    while came.elapsed() < ALLOWED {
        stopped = stopped.or_else(|| tasks.iter().all(is_stopped).then(|| came.elapsed()));
        sleep(Duration::from_millis(20));
    }
    let sides = [
        Vec::from_iter(burners.iter().map(|burner| burner.id().cast_signed())),
        Vec::from_iter(tree(agent).iter().map(|guest| guest.pid)),
    ];
    let (began, before) = (Instant::now(), sides.each_ref().map(|pids| cpu(pids)));
    sleep(MEASURED);
    let [owner, guests] = [0, 1].map(|side| cpu(&sides[side]) - before[side]);
    let (against, of_all) =
        (100.0 * owner / (owner + guests), 100.0 * owner / began.elapsed().as_secs_f64() / cpus as f64);
    burners.iter_mut().for_each(|burner| drop(burner.kill().and_then(|()| burner.wait())));
    let stopped = stopped.map_or("never".into(), |time| format!("after {:.2} s", time.as_secs_f64()));
    println!("{name:<16} {against:>14.1}% {of_all:>14.1}% {stopped:>14}");
    against.min(of_all) >= 97.0
}

/// A paused sweep keeps the agent connected and measuring, with nothing to run.
fn idle() -> bool {
    let lab = Lab::new();
    let agent = start(&lab, ":", 1, "sleep 600");
    lab.run(&["pause", "--now"]).exits(0);
    let pids = [agent, Process::read(agent).unwrap().parent];
    assert!(fs::read_to_string(format!("/proc/{}/cmdline", pids[1])).unwrap().contains("attach"));
    // The agent counts as idle only after a while.
    sleep(IDLE_FOR);
    let before = cpu(&pids);
    sleep(IDLE_FOR);
    let percent = 100.0 * (cpu(&pids) - before) / IDLE_FOR.as_secs_f64();
    let megabytes = |field: &str| -> f64 {
        let sums = pids.map(|pid| fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap());
        let values = sums.iter().flat_map(|sums| sums.lines()).filter_map(|line| line.strip_prefix(field));
        values.map(|value| value.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024e-6).sum()
    };
    let (shared_once, anonymous) = (megabytes("Pss:"), megabytes("Anonymous:"));
    println!(
        "idle agent and relay: {percent:.3}% of a core, {shared_once:.1} MB (PSS), of which {anonymous:.1} MB anonymous"
    );
    percent < 0.2 && shared_once < 10.0
}
