//! `gleaner set` changes a live sweep, and its tasks' settings.

use serde_json::{Value, json};

use crate::support::{Lab, wait_until};
use crate::{begun, counts, number, text};

/// Each attempt adds its `x` to `begun`, and waits for `go`.
const WAIT: &str = "echo {x} >>\"$LAB/begun\"; until [ -e \"$LAB/go\" ]; do sleep 0.02; done";

fn submit(lab: &Lab, flags: &[&str]) {
    lab.run(&[&["submit", "--name", "s"], flags].concat()).exits(0);
}

fn settings(lab: &Lab, field: &str) -> Vec<Value> {
    let page = lab.run(&["status", "s", "--tasks"]).exits(0);
    page["tasks"].as_array().unwrap().iter().map(|task| task[field].clone()).collect()
}

#[test]
fn a_new_timeout_holds_for_running_attempts_whether_shorter_or_longer() {
    for agent in ["", "agent='/bin/false'"] {
        let lab = Lab::new();
        lab.sweep(&format!("<compute><host id='h' cpus='2' {agent}/></compute>"));
        // The first task ends by its new timeout alone, by when the old one of the second has passed.
        submit(&lab, &["s.xml", "--param", "x=1,2", "--timeout", "6s", "--shell", WAIT]);
        wait_until("both run", || begun(&lab) == 2);
        lab.run(&["set", "--timeout", "none"]).exits(0);
        lab.run(&["set", "s", "--where", "x=1", "--timeout", "7s"]).exits(0);
        wait_until("the first times out", || settings(&lab, "state")[0] == "failed");
        assert_eq!(settings(&lab, "state")[1], "running", "{agent}");

        let said = lab.printed(&["set", "--timeout", "1s"]);
        assert!(said.contains("holds for 1 running task too; 1 has failed already"), "{said}");
        let ended = lab.run(&["wait"]).exits(1);
        assert_eq!((text(&ended["failures"][1]["reason"]), begun(&lab)), ("timed out", 2));
    }
}

#[test]
fn settings_outlast_a_restart_and_a_join_until_the_command_gives_another_value() {
    let lab = Lab::new();
    let sweep = |timeout| ["submit", "--hosts", "1/local", "--param", "x=1..3", "--timeout", timeout, "--shell", WAIT];
    lab.run(&[&sweep("1h")[..], &["--name", "s"]].concat()).exits(0);
    wait_until("one runs", || begun(&lab) == 1);
    let all = ["--timeout", "5x", "--retries", "2", "--memory", "1M", "--deadline", "2d", "--max-fails", "3"];
    lab.run(&[&["set"], &all[..]].concat()).exits(0);
    lab.run(&["set", "s", "sh#3", "--priority", "4", "--timeout", "2h"]).exits(0);
    lab.run(&["shutdown"]).exits(0);
    lab.run(&sweep("1h")).exits(0);

    let status = lab.run(&["status", "s"]).exits(0);
    assert!(
        (number(&status["deadline"]) - 2.0 * 86400.0).abs() < 600.0 && status["sharing"]["priority"] == 0,
        "{status}"
    );
    assert_eq!(json!(settings(&lab, "timeout_factor")), json!([5.0, 5.0, null]));
    assert_eq!(json!(settings(&lab, "timeout")), json!([null, null, 7200.0]));
    assert_eq!(json!(settings(&lab, "priority")), json!([0, 0, 4]));
    assert_eq!(settings(&lab, "memory"), [1 << 20; 3]);

    lab.run(&sweep("3h")).exits(0);
    assert_eq!((settings(&lab, "timeout"), settings(&lab, "retries")), (vec![json!(10800.0); 3], vec![json!(2); 3]));
    assert!(lab.run(&["set", "--deadline", "none"]).exits(0)["deadline"].is_null());
}

#[test]
fn priority_retries_and_memory_change_how_tasks_run() {
    let lab = Lab::new();
    lab.sweep("<compute><host id='h' cpus='2' memory='1G'/></compute>");
    // A task fails if it finds another at work beside it, and the last fails at its first two tries.
    let script = format!(
        "{WAIT}; [ {{x}} -le 2 ] && exit; mkdir \"$LAB/alone\" || exit 9; sleep 0.1; rmdir \"$LAB/alone\"
        [ {{x}} != 6 ] || [ $(grep -c 6 \"$LAB/begun\") = 3 ]"
    );
    submit(&lab, &["s.xml", "--param", "x=1..6", "--policy", "workqueue", "--shell", &script]);
    wait_until("two run", || begun(&lab) == 2);
    let too_much = lab.run(&["set", "--memory", "1000T"]).exits(2);
    assert!(text(&too_much["errors"][0]["message"]).contains("and the largest host, h, has "), "{too_much}");
    lab.run(&["host", "drain", "h"]).exits(0);
    lab.run(&["set", "--memory", "1000T"]).exits(2);
    let forecast = lab.printed(&["forecast"]);
    assert!(forecast.contains("6 tasks of the live sweep s on 0 of 1 host"), "{forecast}");
    lab.run(&["host", "enable", "h"]).exits(0);
    lab.run(&["set", "--memory", "600M"]).exits(0);
    lab.run(&["set", "--where", "x=5", "--priority", "1"]).exits(0);
    let (status, changed) = lab.api("POST", "/sweeps/s/settings", r#"{"select": {"where": ["x=6"]}, "retries": 2}"#);
    assert_eq!((status, text(&changed["notes"][0])), (200, "1 task now has 2 retries"));
    lab.write("go", "");
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [6, 0, 0, 0]);
    assert_eq!(lab.read("begun").lines().nth(2), Some("5"));
}

#[test]
fn a_change_that_cannot_be_made_says_why_and_changes_nothing() {
    let lab = Lab::new();
    submit(&lab, &["--param", "x=1,2", "--shell", WAIT]);
    for (flags, words) in [
        (&["--timeout", "5", "--retries", "3"][..], "--timeout: `5` is not"),
        (&["--where", "x=7", "--retries", "3"], "no task has x=7"),
        (&["--where", "x=1", "--deadline", "1h"], "tasks are selected, but nothing is given for them"),
        (&["--deadline", "soon", "--retries", "3"], "`soon` is not a time"),
    ] {
        let refused = lab.run(&[&["set"], flags].concat()).exits(2);
        assert!(text(&refused["errors"][0]["message"]).contains(words), "{refused}");
    }
    assert_eq!(settings(&lab, "retries"), [0, 0]);
    lab.write("go", "");
    lab.run(&["wait"]).exits(0);
    assert!(lab.run(&["set", "--retries", "1"]).stderr.contains("is over, so its settings cannot change"));
}
