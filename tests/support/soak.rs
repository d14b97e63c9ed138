//! A sweep over real sshd hosts, while the service, agents and connections are killed at random.

use std::fs;
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};

use super::{Finished, Lab, Login, Pool, processes_with, wait_until};

const HOSTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Service,
    Agent,
    Connection,
}

#[derive(Debug)]
pub struct Soaked {
    /// Those that hit while the sweep was live.
    pub kills: Vec<Victim>,
    pub wrong_outputs: usize,
    /// How many more times tasks began than there are tasks.
    pub repeats: usize,
    pub strays: Vec<String>,
}

/// Tasks may not be copied, so that every repeat is from a kill.
pub fn soak(tasks: usize, kills: usize, victims: &[Victim], seed: u64) -> Soaked {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; HOSTS]));
    lab.write("square", "#!/bin/sh\necho \"$1\" >>\"$LAB/begun\"; echo \"$1\"; sleep 0.1; echo $(($1 * $1))\n");
    lab.sweep(&format!(
        "{}<tasks><env name='LAB' value='${{LAB}}'/><sweep><param name='x' range='1..{tasks}'/>
        <task executable='./square' arguments='{{x}}' stdout='out/{{x}}' replicate='no'/></sweep></tasks>",
        pool.compute(&["cpus='2'"; HOSTS])
    ));
    lab.run(&["submit", "s.xml"]).exits(0);
    let mut waiter = lab.start(&["wait"]);
    let begun = || fs::read_to_string(lab.folder.join("begun")).map_or(0, |lines| lines.lines().count());
    let (mut random, mut hits) = (rand_pcg::Pcg64::seed_from_u64(seed), Vec::new());
    while hits.len() < kills && waiter.try_wait().unwrap().is_none() {
        // Spread over the first two thirds of the work, at any moment in a task's life.
        let (due, since) = (1 + hits.len() * tasks * 2 / 3 / kills, Instant::now());
        wait_until("more tasks have begun", || begun() >= due || since.elapsed() > Duration::from_secs(5));
        std::thread::sleep(Duration::from_millis(random.random_range(0..150)));
        let victim = *victims.choose(&mut random).unwrap();
        let pids = match victim {
            Victim::Service => Vec::from_iter(lab.service()),
            Victim::Agent => (0..HOSTS).flat_map(|host| pool.agents(host)).collect(),
            Victim::Connection => lab.connections(),
        };
        let pid = pids.choose(&mut random).and_then(|pid| Pid::from_raw(pid.cast_signed()));
        hits.extend(pid.and_then(|pid| kill_process(pid, Signal::KILL).ok()).map(|()| victim));
    }
    assert_eq!(Finished::of(waiter).exits(0)["done"], tasks);
    lab.run(&["shutdown"]).exits(0);

    let is_wrong =
        |x: &usize| fs::read_to_string(lab.folder.join(format!("out/{x}"))).ok() != Some(format!("{x}\n{}\n", x * x));
    let strays = || {
        let homes = (0..HOSTS).map(|host| format!("HOME={}", pool.home(host).display()));
        Vec::from_iter(homes.chain([format!("LAB={}", lab.folder.display())]).flat_map(|entry| processes_with(&entry)))
    };
    // Those of a session that was just cut take a moment to notice.
    let since = Instant::now();
    wait_until("all is quiet", || strays().is_empty() || since.elapsed() > Duration::from_secs(10));
    Soaked {
        kills: hits,
        wrong_outputs: (1..=tasks).filter(is_wrong).count(),
        repeats: begun() - tasks,
        strays: strays(),
    }
}
