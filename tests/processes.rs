//! Guests' priority, and that none outlives its welcome.

use std::fs;

use rustix::process::Signal;

use crate::support::{Finished, Lab, wait_until};
use crate::{counts, processes_with, signal, text};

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

/// Runs the tasks side by side, with an agent and without one, and checks each run.
fn with_leftovers(tasks: &str, check: impl Fn(&Lab, Finished) + Sync) {
    std::thread::scope(|scope| {
        for agent in ["", "agent='/bin/false'"] {
            let check = &check;
            scope.spawn(move || {
                let lab = Lab::new();
                let tasks = tasks.replace('&', "&amp;");
                lab.sweep(&format!("<compute><host id='h' cpus='8' {agent}/></compute><tasks>{tasks}</tasks>"));
                let run = lab.run(&["run", "s.xml"]);
                assert_eq!(processes_of(&lab), [""; 0], "{agent}");
                check(&lab, run);
            });
        }
    });
}

fn reason<'a>(run: &'a serde_json::Value, task: &str) -> &'a str {
    let failure = run["failures"].as_array().unwrap().iter().find(|failure| failure["task"] == task);
    text(&failure.unwrap_or_else(|| panic!("{task} did not fail: {run}"))["reason"])
}

#[test]
fn a_task_ends_when_its_last_process_has_written() {
    let tasks = r#"<task shell="echo a > >(sleep 1; cat >stage)" output="stage"/>
        <task shell="(sleep 1; echo b) & echo a" stdout="stream"/>
        <task shell="echo a >detached; setsid sh -c 'sleep 1; echo b >>detached' >/dev/null 2>&1 &" output="detached"/>
        <task shell="env -i setsid sh -c 'sleep 1; echo a' &" stdout="unmarked"/>
        <task shell="(sleep 1; echo a >part; mv part renamed) >/dev/null 2>&1 &" output="renamed"/>"#;
    with_leftovers(tasks, |lab, run| {
        assert!(!run.stderr.contains("ended `"), "{}", run.stderr);
        run.exits(0);
        let outputs = ["stage", "stream", "detached", "unmarked", "renamed"].map(|name| lab.read(name));
        assert_eq!(outputs, ["a\n", "a\nb\n", "a\nb\n", "a\n", "a\n"]);
    });
}

#[test]
fn a_writer_is_waited_for_even_with_no_group_no_stream_and_no_variable() {
    let lab = Lab::new();
    let script = "echo a >out; env -i setsid sh -c 'sleep 1; echo b >>out' >/dev/null 2>&1 &";
    lab.run(&["run", "--output", "out", "--shell", script]).exits(0);
    assert_eq!(lab.read("out"), "a\nb\n");
}

#[test]
fn daemons_are_ended_and_named_and_an_output_that_they_still_write_is_no_result() {
    let tasks = r#"<task id="idle" shell="sleep 600 & setsid sleep 600 & echo whole" stdout="idle"/>
        <task id="chatty" shell="echo whole >chatty; while sleep 0.5; do echo tick; done &" output="chatty"/>
        <task id="open" shell="{ echo half; sleep 600; } >open &" output="open"/>
        <task id="grows" shell="while echo more >>grows; do sleep 0.5; done >/dev/null 2>&1 &" output="grows"/>
        <task id="prints" shell="while echo more; do sleep 0.5; done &" stdout="prints"/>
        <task id="saves" shell="echo half >saves; (trap 'echo late >>saves; exit' TERM; sleep 600 & wait) &" output="saves"/>"#;
    with_leftovers(tasks, |lab, run| {
        assert!(run.stderr.contains("idle on h: ended `sleep`, which still ran"), "{}", run.stderr);
        let run = run.exits(1);
        assert_eq!(["idle", "chatty"].map(|name| lab.read(name)), ["whole\n"; 2]);
        for task in ["open", "grows", "prints", "saves"] {
            assert!(reason(&run, task).starts_with(&format!("its output `{task}` was still being written")), "{run}");
            assert!(!lab.folder.join(task).exists());
        }
    });
}

#[test]
fn a_timeout_ends_the_wait_for_leftovers_and_a_failed_task_has_next_to_none() {
    let tasks = r#"<task id="slow" shell="setsid sleep 600 >out &" output="out" timeout="2s"/>
        <task id="failed" shell="sleep 600 & exit 3" timeout="9s"/>"#;
    with_leftovers(tasks, |_, run| {
        let run = run.exits(1);
        assert_eq!([reason(&run, "slow"), reason(&run, "failed")], ["timed out", "exit code 3"]);
    });
}

#[test]
fn ctrl_c_ends_the_wait_for_leftovers() {
    for agent in ["", "agent='/bin/false'"] {
        let lab = Lab::new();
        lab.write("task", "#!/bin/sh\nsetsid sh -c 'sleep 1; touch \"$LAB/waiting\"; exec sleep 600' >out &\n");
        lab.sweep(&format!(
            "<compute><host id='h' {agent}/></compute><tasks><task executable='./task' output='out'/></tasks>"
        ));
        let run = lab.start(&["run", "s.xml"]);
        wait_until("the task has exited", || lab.folder.join("waiting").exists());
        signal(run.id(), Signal::INT);
        assert_eq!(Finished::of(run).exits(130)["interrupted"], 1);
        wait_until("its process has gone", || !processes_of(&lab).concat().contains("sleep"));
        assert!(!lab.folder.join("out").exists());
    }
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
