//! Without `replicate`, a starved task is stopped and begins again elsewhere.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use super::starve_until_evicted;
use crate::owners::{attempts, host, noted, outcomes, submit};
use crate::support::{Lab, wait_until};

#[test]
fn a_starved_task_begins_again_after_it_has_ended_and_one_that_sleeps_or_is_pinned_stays() {
    let lab = Lab::new();
    // On `a`, it runs its argument until `go` exists, and takes a second to end when it is told to.
    let script = r#"#!/bin/sh
        echo "$GLEANER_TASK began on $GLEANER_HOST" >>"$LAB/log"
        trap 'sleep 1; echo "$GLEANER_TASK ended on $GLEANER_HOST" >>"$LAB/log"; exit 1' TERM
        doze() { read -r _ <"$LAB/bell"; }
        echo >"$LAB/$GLEANER_TASK"
        until [ "$GLEANER_HOST" = b ] || [ -e "$LAB/go" ]; do $1; done
        "#;
    lab.write("task", script);
    // The sleeper waits on a pipe. A loop around `sleep` would wait for a CPU for seconds at each turn, and so starve.
    let bell = lab.folder.join("bell");
    assert!(Command::new("mkfifo").arg(&bell).status().unwrap().success());
    let mut bell = File::options().read(true).write(true).open(bell).unwrap();
    let program = lab.folder.join("task");
    let tasks = [("t", ":", ""), ("sleeper", "doze", ""), ("pinned", ":", "replicate='no'"), ("placed", ":", "wd='.'")];
    let tasks = tasks.map(|(id, step, attributes)| {
        format!("<task id='{id}' executable='{}' arguments='{step}' cost='10m' {attributes}/>", program.display())
    });
    submit(&lab, &host(&lab, "a", "cpus='4' speed='1'", ""), &tasks.concat());
    for id in ["t", "sleeper", "pinned", "placed"] {
        noted(&lab, id);
    }
    starve_until_evicted(&lab, 4);
    wait_until("it is done", || outcomes(&lab) == ["evicted", "done"]);
    lab.write("go", "");
    writeln!(bell).unwrap();
    let run = lab.run(&["wait", "--timeout", "100s"]).exits(0);
    assert_eq!((&attempts(&lab)[1]["host"], &run["copies"]), (&"b".into(), &0.into()));
    let log = lab.read("log");
    let later = Vec::from_iter(log.lines().skip(4));
    // A starved task may be killed before it has had the time to note its end.
    assert!(later == ["t ended on a", "t began on b"] || later == ["t began on b"], "{log}");
}
