//! A real run over ssh on two hosts, one of which is taken by its owner halfway.

use std::fs::File;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Lab, Login, Pool, wait_until};

const TASKS: usize = 16;
const TASK_SECONDS: f64 = 2.0;
const OWNER_SECONDS: &str = "60";
/// What gleaner's guests get: without the last, a niced task in a session of its own keeps half of a CPU.
const IDLE_PRIORITY: &str = "echo 19 > /proc/self/autogroup; exec chrt --idle 0 nice -n 19";

pub fn measure() -> bool {
    let [auto, ghs, parallel] = [Some("auto"), Some("ghs"), None].map(once);
    println!(
        "auto {auto:.1} s; ghs {ghs:.1} s, {:.1} times as long; GNU parallel {parallel:.1} s, {:.1} times as long",
        ghs / auto,
        parallel / auto
    );
    auto < 0.7 * ghs.min(parallel)
}

/// The ssh command for GNU parallel. Its own `--controlmaster`, with an `--ssh` that has flags, runs some jobs twice.
pub fn multiplexed_ssh(pool: &Pool) -> String {
    let config = pool.config().display().to_string();
    format!("ssh -F {config} -o ControlMaster=auto -o ControlPersist=5 -o ControlPath={config}.%n")
}

/// Seconds from the first task's start to the end of the command. With no policy it is GNU parallel.
fn once(policy: Option<&str>) -> f64 {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    (0..2).for_each(|host| pool.confine(host, host));
    let program = std::env::current_exe().unwrap();
    let task =
        format!("touch \"{}/started\"; \"{}\" burn {TASK_SECONDS}; echo done", lab.folder.display(), program.display());
    lab.write("task.sh", &task);
    let mut command = match policy {
        Some(policy) => {
            let task = format!(
                "<task executable='sh' arguments='task.sh' input='task.sh' stdout='{{x}}.out' cost='{TASK_SECONDS}s' replicate='yes'/>"
            );
            lab.sweep(&format!(
                "{}<tasks><sweep><param name='x' range='1..{TASKS}'/>{task}</sweep></tasks>",
                pool.compute(&["speed='1'"; 2])
            ));
            lab.command(&["run", "s.xml", "--policy", policy])
        }
        None => {
            let mut parallel = Command::new("parallel");
            let script = format!("{IDLE_PRIORITY} sh \"{}/task.sh\" {{}}", lab.folder.display());
            parallel.env("PARALLEL_HOME", &lab.folder).args(["--will-cite", "--sshlogin", "1/h0,1/h1", "--ssh"]);
            parallel.arg(multiplexed_ssh(&pool)).args([&script, ":::"]).args((1..=TASKS).map(|x| x.to_string()));
            parallel
        }
    };
    let printed = File::create(lab.folder.join("printed")).unwrap();
    let mut run = command.stdout(printed).stderr(Stdio::null()).spawn().expect("this benchmark needs GNU parallel");
    wait_until("a task starts", || lab.folder.join("started").exists());
    let began = Instant::now();
    thread::sleep(Duration::from_secs_f64(TASKS as f64 * TASK_SECONDS / 4.0 + TASK_SECONDS / 4.0));
    let mut owner =
        Command::new("taskset").args(["--cpu-list", "1"]).arg(program).args(["burn", OWNER_SECONDS]).spawn().unwrap();
    assert!(run.wait().unwrap().success());
    let elapsed = began.elapsed().as_secs_f64();
    owner.kill().and_then(|()| owner.wait()).unwrap();
    if policy.is_none() {
        let done = lab.read("printed").lines().count();
        assert_eq!(done, TASKS, "GNU parallel did not run every task, so its time says nothing: run this again");
    }
    elapsed
}
