//! An edit that reorders, drops and adds tasks leaves each task with its own attempts, and shows them in the new order.

use serde_json::{Value, json};

use crate::support::{Lab, wait_until};
use crate::text;

/// The task `slow` waits for `go`, and `bad` fails until that is there.
fn write_sweep(lab: &Lab, values: &str) {
    lab.write(
        "task",
        r#"#!/bin/sh
echo "$1" >>"$LAB/begun"
until [ "$1" != slow ] || [ -e "$LAB/go" ]; do sleep 0.02; done
[ "$1" != bad ] || [ -e "$LAB/go" ] && echo "$1"
"#,
    );
    lab.sweep(&format!(
        "<compute><host id='h' cpus='2'/></compute>
        <tasks><env name='LAB' value='${{LAB}}'/><task id='all' shell='cat out/*' input='out/*' stdout='all'/>
        <sweep><param name='x' values='{values}'/><task id='{{x}}' executable='./task' arguments='{{x}}' stdout='out/{{x}}'/>
        </sweep></tasks>"
    ));
}

/// The id of each task, with the outcomes of its attempts.
fn attempts_by_task(lab: &Lab) -> Value {
    let outcomes = |task: &Value| {
        Value::from_iter(task["attempts"].as_array().unwrap().iter().map(|attempt| attempt["outcome"].clone()))
    };
    let page = lab.run(&["status", "s", "--tasks"]).exits(0);
    page["tasks"].as_array().unwrap().iter().map(|task| json!([task["id"], outcomes(task)])).collect()
}

fn stored_attempts(lab: &Lab) -> Vec<(i64, u32)> {
    let store = rusqlite::Connection::open(lab.state().join("gleaner.db")).unwrap();
    let mut select = store.prepare("SELECT attempt, task FROM attempts ORDER BY id").unwrap();
    select.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn tasks_keep_their_attempts_through_edits_a_restart_and_a_retry() {
    let lab = Lab::new();
    let status = || lab.run(&["status", "s"]).exits(0);
    let wait_for = |done: u64| {
        wait_until("only the slow task runs", || {
            let status = status();
            status["done"] == done && status["failed"] == 1 && status["running"] == 1
        });
    };
    write_sweep(&lab, "gone good slow bad");
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_for(2);
    let before = stored_attempts(&lab);

    write_sweep(&lab, "new bad slow good");
    assert_eq!(lab.run(&["submit", "s.xml"]).exits(0)["joined"], true);
    wait_for(2);
    lab.run(&["shutdown"]).exits(0);
    wait_for(2);
    assert_eq!(status()["total"], 5);
    let expected = json!([
        ["all", []],
        ["new", ["done"]],
        ["bad", ["failed", "failed"]],
        ["slow", ["running"]],
        ["good", ["done"]]
    ]);
    assert_eq!(attempts_by_task(&lab), expected);
    let timeline = lab.api("GET", "/sweeps/s/timeline", "").1;
    let mut drawn: Vec<u32> = serde_json::from_value(timeline["ended"]["task"].clone()).unwrap();
    drawn.sort();
    assert_eq!((drawn, &timeline["running"]["task"]), (vec![1, 2, 2, 4], &json!([3])));

    lab.write("go", "");
    assert_eq!(lab.run(&["wait", "s"]).exits(1)["failures"][0]["task"], "bad");
    write_sweep(&lab, "good bad slow");
    lab.run(&["retry", "s"]).exits(0);
    assert_eq!(lab.run(&["wait", "s"]).exits(0)["done"], 4);
    let results = lab.run(&["results", "s"]).exits(0);
    let ids = results["results"].as_array().unwrap().iter().map(|row| text(&row["task"]));
    assert_eq!(Vec::from_iter(ids), ["all", "good", "bad", "slow"]);
    assert_eq!(lab.read("all"), "bad\ngood\nslow\n");
    let mut begun = Vec::from_iter(lab.read("begun").lines().map(String::from));
    begun.sort();
    assert_eq!(begun, ["bad", "bad", "bad", "gone", "good", "new", "slow"]);
    assert!(stored_attempts(&lab).starts_with(&before), "stored attempts were renumbered");
}

#[test]
fn a_task_that_runs_again_counts_once_for_its_host() {
    let lab = Lab::new();
    lab.sweep("<compute><host id='h' cpus='2'/></compute>");
    let submit = |version: &str| {
        lab.write(
            "task",
            &format!("#!/bin/sh\n# {version}\nuntil [ $1 != 4 -o -e \"$LAB/go\" ]; do sleep 0.05; done\n"),
        );
        lab.run(&["submit", "--name", "a", "--rerun-changed", "s.xml", "--param", "x=1..4", "--", "./task", "{x}"])
            .exits(0);
    };
    let done = |document: &Value| [&document["done"], &document["hosts"][0]["done"]].map(crate::number);
    for version in ["first", "second"] {
        submit(version);
        wait_until("three tasks are done", || lab.run(&["status", "a"]).exits(0)["done"] == 3);
        assert_eq!(done(&lab.run(&["status", "a"]).exits(0)), [3.0; 2], "{version}");
    }
    lab.write("go", "");
    assert_eq!(done(&lab.run(&["wait", "a"]).exits(0)), [4.0; 2]);
    assert_eq!(done(&lab.run(&["status", "a"]).exits(0)), [4.0; 2]);
}
