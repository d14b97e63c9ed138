//! Guests' priority, and that none outlives its welcome.

use std::fs;

use rustix::process::Signal;

use crate::support::{Finished, Lab, wait_until};
use crate::{counts, processes_with, signal};

fn processes_of(lab: &Lab) -> Vec<String> {
    processes_with(&format!("LAB={}", lab.folder.display()))
}

#[test]
fn guests_run_at_idle_priority_with_thread_limits_and_the_users_session_is_untouched() {
    let own_group = || fs::read_to_string("/proc/self/autogroup").ok();
    let before = own_group();
    for agent in ["", "agent='/bin/false'"] {
        let lab = Lab::new();
        lab.write("report", "#!/bin/sh\ncut -d' ' -f19,41 /proc/$$/stat; ionice; echo $OMP_NUM_THREADS $MKL_NUM_THREADS; cat /proc/self/autogroup || :\n");
        lab.sweep(&format!(
            "<compute><host id='h' cpus='3' {agent}/></compute>
            <tasks><task executable='./report' cpus='3' stdout='out'><env name='MKL_NUM_THREADS' value='9'/></task></tasks>"
        ));
        let mut run = lab.command(&["--json", "run", "s.xml"]);
        Finished::of(run.env_remove("OMP_NUM_THREADS").spawn().unwrap()).exits(0);
        let out = lab.read("out");
        assert!(out.starts_with("19 5\nidle\n3 9\n"), "nice 19 and SCHED_IDLE: {out}");
        assert!(before.is_none() || out.ends_with("nice 19\n"), "{out}");
    }
    assert_eq!(own_group(), before);
}

#[test]
fn ctrl_c_ends_whole_trees_and_keeps_what_is_done() {
    let lab = Lab::new();
    lab.write("task", "#!/bin/sh\n[ $1 != 3 ] || [ -e \"$LAB/stuck\" ] || { trap '' TERM; setsid sleep 600 & touch \"$LAB/stuck\"; sleep 600; }\n");
    let command = ["run", "--hosts", "1/local", "--param", "x=1..4", "--stdout", "out/{x}", "--", "./task", "{x}"];
    let run = lab.start(&command);
    wait_until("the third task runs", || lab.folder.join("stuck").exists());
    signal(run.id(), Signal::INT);
    let run = Finished::of(run).exits(130);
    assert_eq!((counts(&run), &run["interrupted"]), ([2, 0, 0, 0], &2.into()));
    assert_eq!(processes_of(&lab), [""; 0]);
    assert!(!lab.state().join("local").exists());
    assert_eq!(counts(&lab.run(&command).exits(0)), [2, 2, 0, 0]);
}

#[test]
fn what_a_finished_task_left_running_is_ended() {
    let lab = Lab::new();
    lab.run(&["run", "--shell", "sleep 600 & setsid sleep 600 &"]).exits(0);
    assert_eq!(processes_of(&lab), [""; 0]);
}

#[test]
fn a_task_outlives_the_idle_threads_of_the_runtime() {
    let run = Lab::new().run(&["run", "--cost", "11s", "--", "sleep", "11"]).exits(0);
    assert!(run["first_forecast"].as_f64().is_some_and(|seconds| seconds > 0.0), "{run}");
}

#[test]
fn each_task_finds_its_folder_empty_even_after_one_that_left_a_process_writing() {
    let lab = Lab::new();
    let ghost = r#"setsid sh -c 'while [ -d "$LAB" ]; do echo boo >&2; echo boo >ghost; sleep 0.01; done' &"#;
    let script = format!("ls -A; mkdir -p deep/er; sleep 0.02; [ {{x}} != 15 ] || {{ sleep 0.2; {ghost} sleep 0.2; }}");
    lab.run(&["run", "--hosts", "1/local", "--param", "x=1..30", "--shell", &script]).exits(0);
    let logs = lab.run(&["logs"]).exits(0);
    let noisy = logs["tasks"].as_array().unwrap().iter().filter(|task| task["stdout"] != "" || task["stderr"] != "");
    assert_eq!(Vec::from_iter(noisy.map(|task| &task["id"])), ["sh#15"]);
}
