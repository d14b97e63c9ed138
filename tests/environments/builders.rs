//! Builds that take their time: who waits for them, and what they survive.

use std::fs;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{add_wheel, builds, command, on, run, with_uv};
use crate::support::{Finished, Lab, Login, Pool, wait_until};
use crate::{begun, counts, signal};

/// Notes its process group and its scheduling class in `begun`, and builds once there is a file `open`.
const BACKEND: &str = r#"import os, shutil, time
def build_wheel(folder, *_, **__):
    print(os.getpgrp(), os.sched_getscheduler(0) == os.SCHED_IDLE, file=open(os.environ["GATES"] + "/begun", "a"), flush=True)
    while not os.path.exists(os.environ["GATES"] + "/open"):
        time.sleep(0.1)
    return os.path.basename(shutil.copyfile("src/answer-1-py3-none-any.whl", folder + "/answer-1-py3-none-any.whl"))
"#;

/// A project that needs a package with that backend, and the `setup` for its hosts.
fn gated_project() -> (Lab, String) {
    let lab = Lab::new();
    add_wheel(&lab.folder.join("slow/src"), 1);
    lab.write("slow/backend.py", BACKEND);
    let build_system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
    lab.write("slow/pyproject.toml", &format!("[project]\nname = 'answer'\nversion = '1'\n{build_system}"));
    lab.write("requirements.txt", "./slow\n");
    let setup = format!("{}; export GATES=\"{}\"", with_uv(), lab.folder.display());
    (lab, setup)
}

#[test]
fn two_hosts_on_one_disk_share_one_build_at_idle_priority_and_a_killed_one_is_made_again() {
    let (lab, setup) = gated_project();
    let pool = Pool::start(&[Login::Quiet, Login::Quiet]);
    fs::create_dir(pool.home(0).join(".cache")).unwrap();
    std::os::unix::fs::symlink(pool.home(0).join(".cache"), pool.home(1).join(".cache")).unwrap();
    let compute = pool.compute(&["", "agent='/bin/false'"]).replace("<compute ", &format!("<compute setup='{setup}' "));
    lab.sweep(&format!(
        "{compute}<tasks environment='requirements.txt'><sweep><param name='h' values='h0 h1'/>
         <task host='{{h}}' executable='answer' stdout='{{h}}'/></sweep></tasks>"
    ));
    let running = command(&lab, &["s.xml"]).spawn().unwrap();
    wait_until("both hosts wait for the build", || {
        let status = lab.run(&["status", "1"]).json;
        begun(&lab) == 1 && status["hosts"][0]["state"] == "building" && status["hosts"][1]["state"] == "building"
    });
    let reason = lab.run(&["status", "1"]).json["reason"].to_string();
    assert!(reason.contains("the environment requirements.txt"), "{reason}");
    let noted = lab.read("begun");
    let (group, is_idle) = noted.trim().split_once(' ').unwrap();
    assert_eq!(is_idle, "True");

    kill_process_group(Pid::from_raw(group.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    wait_until("another build has begun", || begun(&lab) == 2);
    lab.write("open", "");
    assert_eq!(counts(&Finished::of(running).exits(0)), [2, 0, 0, 0]);
    assert_eq!(lab.read("h0") + &lab.read("h1"), "1\n1\n");
    assert_eq!((begun(&lab), builds(&pool.home(0)).len()), (2, 2));
}

#[test]
fn a_build_outlasts_the_service_and_its_agent_and_an_edit_meanwhile_is_noticed() {
    let (lab, setup) = gated_project();
    let pool = Pool::start(&[Login::Quiet]);
    let config = pool.config();
    let arguments = on(&config, "h0", &setup, &["--stdout", "out", "--", "answer"]);
    lab.run(&[&["submit"], &arguments[..]].concat()).exits(0);
    wait_until("the build has begun", || begun(&lab) == 1);
    signal(lab.service().unwrap(), Signal::KILL);
    for agent in pool.agents(0) {
        // It may have left by itself, as it has no work.
        rustix::process::kill_process(Pid::from_raw(agent.cast_signed()).unwrap(), Signal::TERM).ok();
    }
    wait_until("the service and the agent have gone", || lab.service().is_none() && pool.agents(0).is_empty());
    lab.write("requirements.txt", "./slow\nnonesuch\n");

    let waiting = lab.start(&["wait"]);
    wait_until("the host waits again", || lab.run(&["status", "1"]).json["hosts"][0]["state"] == "building");
    lab.run(&["clean", "--cache"]).exits(0);
    lab.write("open", "");
    let ended = Finished::of(waiting);
    assert!(ended.stderr.contains("the environment requirements.txt has changed"), "{}", ended.stderr);
    assert_eq!((lab.read("out"), begun(&lab)), ("1\n".into(), 1));

    lab.write("requirements.txt", "./slow\n");
    assert_eq!(counts(&run(&lab, &arguments).exits(0)), [0, 1, 0, 0]);
}

#[test]
fn clean_stops_a_build_that_no_sweep_wants() {
    let (lab, setup) = gated_project();
    let pool = Pool::start(&[Login::Quiet]);
    lab.run(&[&["submit"], &on(&pool.config(), "h0", &setup, &["--", "answer"])[..]].concat()).exits(0);
    wait_until("the build has begun", || begun(&lab) == 1);
    let marker = format!("GLEANER_BUILD={}", builds(&pool.home(0))[0].display());
    lab.run(&["cancel"]).exits(0);
    lab.run(&["wait"]);
    assert!(!crate::processes_with(&marker).is_empty());
    lab.run(&["clean", "--cache"]).exits(0);
    wait_until("the build has stopped", || crate::processes_with(&marker).is_empty());
    assert!(builds(&pool.home(0)).is_empty());
}
