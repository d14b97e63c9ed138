//! Empty tasks on two slots, here and over ssh, beside `xargs`, GNU parallel and Dask.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::figures::median;
use crate::support::{Lab, Login, Pool, Wire};

const TASKS: usize = 5000;
const ROUNDS: usize = 5;
const ROUND_TRIP: Duration = Duration::from_millis(50);
/// What rounds differ by.
const NOISE: f64 = 0.05;
const DASK: &str = "import subprocess, sys; from distributed import Client; \
    pool = Client(n_workers=2, threads_per_worker=1, host='127.0.0.1', dashboard_address=None); \
    pool.gather(pool.map(subprocess.call, [['true', str(n)] for n in range(int(sys.argv[1]))])); pool.close()";

pub fn measure() -> bool {
    // A long search path or library path slows every start of `true`, and would flatter what is slower anyway.
    let python = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    let python = python.map_or(String::new(), |found| String::from_utf8_lossy(&found.stdout).trim().into());
    // SAFETY: no other thread uses the environment.
    unsafe {
        std::env::vars_os().filter(|(name, _)| name != "HOME").for_each(|(name, _)| std::env::remove_var(name));
        std::env::set_var("PATH", "/usr/bin:/bin:/usr/sbin");
    }
    let pool = Pool::start(&[Login::Quiet; 2]);
    Wire::slow(&pool, 1, ROUND_TRIP / 2);
    let config = pool.config().display().to_string();
    let remote = |host: usize| format!("<ssh server='h{host}' config='{config}'/>");
    let round = |_| {
        let xargs = peer(TASKS, "seq $0 | xargs -P2 -n1 true").unwrap();
        (xargs, [String::new(), remote(0), remote(1)].map(|way| gleaner(&way)))
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    let xargs = median(rounds.iter().map(|round| round.0));
    println!("xargs: {xargs:.0} tasks a second");
    let [local, near, far] = [(0, "here"), (1, "over ssh"), (2, "over ssh at 50 ms")].map(|(way, name)| {
        let [whole, working] = [0, 1].map(|part| median(rounds.iter().map(|(xargs, own)| own[way][part] / xargs)));
        println!("gleaner {name}: {whole:.2} of xargs; {working:.2} from its first task to its last");
        (whole, working)
    });
    let multiplexed =
        format!("ssh -F {config} -o ControlMaster=auto -o ControlPersist=2 -o ControlPath={config}.socket h0");
    for (name, tasks, script) in [
        ("GNU parallel", TASKS, "seq $0 | parallel -j2 true".to_owned()),
        ("GNU parallel over ssh", TASKS / 10, format!("seq $0 | parallel -S '2/{multiplexed}' true")),
        ("Dask", TASKS, format!("{python} -c \"{DASK}\" $0")),
    ] {
        match peer(tasks, &script) {
            Some(rate) => println!("{name}: {:.3} of xargs", rate / xargs),
            None => println!("{name}: not installed, or it failed"),
        }
    }
    local.0 >= 0.9 && near.0 >= 0.7 && far.1 >= near.1 * (1.0 - NOISE)
}

fn peer(tasks: usize, script: &str) -> Option<f64> {
    let (began, mut shell) = (Instant::now(), Command::new("sh"));
    let status = shell.args(["-c", script, &tasks.to_string()]).stderr(Stdio::null()).status().unwrap();
    status.success().then(|| tasks as f64 / began.elapsed().as_secs_f64())
}

/// Tasks a second, over the whole command and between its first task and its last. The host has its agent already.
fn gleaner(way: &str) -> [f64; 2] {
    let lab = Lab::new();
    lab.sweep(&format!("<compute><host id='h' cpus='2'>{way}</host></compute>"));
    lab.run(&["run", "s.xml", "--", "true"]).exits(0);
    let began = Instant::now();
    let run = lab.run(&["run", "s.xml", "--param", &format!("x=1..{TASKS}"), "--", "true", "{x}"]).exits(0);
    let whole = began.elapsed().as_secs_f64();
    assert_eq!(run["done"], TASKS);
    let listed = lab.run(&["status", "--tasks"]).exits(0);
    let starts =
        listed["tasks"].as_array().unwrap().iter().map(|task| crate::figures::number(&task["attempts"][0]["start"]));
    let (first, last) = starts.fold((f64::MAX, 0.0_f64), |(first, last), start| (first.min(start), last.max(start)));
    [whole, last - first].map(|seconds| TASKS as f64 / seconds)
}
