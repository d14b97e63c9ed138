//! Tasks that save their state when they have to leave.

use std::fs;

use rustix::process::Signal;

use super::{attempts, host, noted, outcomes, submit};
use crate::signal;
use crate::support::{Finished, Lab, contents, wait_until};

/// It ends at once if it finds a checkpoint or is told to. `on_signal` is its handler. A shell stands round it, which
/// the signal would kill.
pub(super) fn task(lab: &Lab, on_signal: &str, attributes: &str) -> String {
    let script = format!(
        r#"#!/bin/sh
        if [ -e state ] || [ -e "$LAB/go" ]; then cat state >out 2>&1 || echo afresh >out; exit; fi
        trap '{on_signal}' USR1
        # A starved agent can take seconds to note that the task has begun, and until then it asks for no checkpoint.
        until grep -qs "^Pid:.$PPID\$" /proc/"$(cat "$LAB/agent")"/fdinfo/*; do sleep 0.05; done
        echo unfinished >out; echo "$WHERE" >"$LAB/begun"
        while :; do :; done
        "#
    );
    lab.write("task", &script);
    let shell = r#"echo $PPID >"$LAB/agent"; ./task; exit $?"#;
    format!("<task id='t' shell='{shell}' input='task' output='out' checkpoint='state USR1' {attributes}/>")
}

pub(super) fn result(lab: &Lab) -> String {
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    assert_eq!(outcomes(lab), ["evicted", "done"]);
    lab.read("out")
}

#[test]
fn a_paused_task_goes_on_from_a_whole_checkpoint_and_never_from_a_torn_one() {
    for (on_signal, attributes, expected) in [
        ("echo saved >state; exit 0", "", "saved\n"),
        ("exec 3>state; echo one >&3; sleep 2; echo two >&3; exec 3>&-", "", "one\ntwo\n"),
        ("exec 3>state; echo half >&3; sleep 600", "checkpoint-grace='2s'", "afresh\n"),
        ("echo half >state; kill -KILL $$", "", "afresh\n"),
    ] {
        let lab = Lab::new();
        submit(&lab, "", &task(&lab, on_signal, attributes));
        noted(&lab, "begun");
        lab.run(&["pause", "--now"]).exits(0);
        wait_until("it has left", || outcomes(&lab) == ["evicted"]);
        lab.write("go", "");
        lab.run(&["resume"]).exits(0);
        assert_eq!(result(&lab), expected, "{on_signal}");
    }
}

fn two_hosts(lab: &Lab, arrival: impl Fn(&str) -> String) -> String {
    String::from_iter(
        ["a", "b"].map(|id| host(lab, id, "cpus='1' speed='1'", &format!("export WHERE={id}; {}", arrival(id)))),
    )
}

#[test]
fn a_task_moves_when_its_host_is_drained_or_its_owner_says_so() {
    for is_drained in [true, false] {
        let lab = Lab::new();
        let hosts = two_hosts(&lab, |id| format!("export GLEANER_AWAY_FOLDER=\"$LAB/{id}\""));
        submit(&lab, &hosts, &task(&lab, "echo saved >state; exit 0", "replicate='no'"));
        let first = noted(&lab, "begun");
        match is_drained {
            true => drop(lab.run(&["host", "drain", &first, "--now"]).exits(0)),
            false => lab.write(&format!("{first}/no-gleaner"), ""),
        }
        assert_eq!(result(&lab), "saved\n");
        assert_ne!(attempts(&lab)[1]["host"], *first);
    }
}

#[test]
fn an_agent_that_ends_with_the_service_away_keeps_a_checkpoint() {
    for lease in ["", "lease='5s'"] {
        let lab = Lab::new();
        submit(&lab, &format!("<host id='h' {lease}/>"), &task(&lab, "echo saved >state; exit 0", ""));
        noted(&lab, "begun");
        lab.run(&["shutdown"]).exits(0);
        let agent = noted(&lab, "agent");
        if lease.is_empty() {
            signal(agent.parse().unwrap(), Signal::TERM);
        }
        wait_until("the agent ends", || fs::read(format!("/proc/{agent}/cmdline")).unwrap_or_default().is_empty());
        lab.write("go", "");
        assert_eq!(result(&lab), "saved\n");
    }
}

#[test]
fn a_checkpoint_outlasts_its_sweep_until_it_is_used_or_given_up() {
    for (commands, expected) in [
        (&[&["retry"][..]][..], "saved\n"),
        (&[&["shutdown"], &["submit", "s.xml"]], "saved\n"),
        (&[&["submit", "s.xml", "--rerun"]], "afresh\n"),
        (&[&["clean"], &["retry"]], "afresh\n"),
    ] {
        let lab = Lab::new();
        submit(&lab, "", &task(&lab, "echo saved >state; exit 0", ""));
        noted(&lab, "begun");
        lab.run(&["cancel"]).exits(0);
        lab.write("go", "");
        commands.iter().for_each(|command| drop(lab.run(command).exits(0)));
        lab.run(&["wait", "--timeout", "100s"]).exits(0);
        assert_eq!(lab.read("out"), expected, "{commands:?}");
        wait_until("it is removed", || contents(&lab.state().join("checkpoints")).is_empty());
    }
}

#[test]
fn a_task_that_is_cancelled_alone_keeps_its_checkpoint() {
    let lab = Lab::new();
    let other = r#"<task id='other' shell='until [ -e "$LAB/go" ]; do sleep 0.1; done'/>"#;
    submit(&lab, "<host id='h' cpus='2'/>", &(task(&lab, "echo saved >state; exit 0", "") + other));
    noted(&lab, "begun");
    lab.run(&["cancel", "s", "t"]).exits(0);
    wait_until("it has left", || outcomes(&lab) == ["cancelled"]);
    lab.write("go", "");
    lab.run(&["retry"]).exits(0);
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    assert_eq!(lab.read("out"), "saved\n");
}

#[test]
fn an_interrupted_run_goes_on_from_its_checkpoint_even_if_it_did_not_wait_for_that() {
    for is_impatient in [false, true] {
        let lab = Lab::new();
        let slow_save = r#"echo >"$LAB/saving"; until [ -e "$LAB/save" ]; do :; done; echo saved >state; exit 0"#;
        lab.sweep(&format!("<tasks>{}</tasks>", task(&lab, slow_save, "")));
        let mut run = lab.start(&["run", "s.xml"]);
        noted(&lab, "begun");
        signal(run.id(), Signal::INT);
        noted(&lab, "saving");
        if is_impatient {
            signal(run.id(), Signal::INT);
            assert_eq!(run.wait().unwrap().code(), Some(130));
            lab.run(&["submit", "s.xml"]).exits(0);
            wait_until("it waits", || lab.printed(&["why"]).contains("waits for an earlier attempt on local to end"));
            lab.write("save", "");
        } else {
            lab.write("save", "");
            Finished::of(run).exits(130);
        }
        lab.write("go", "");
        lab.run(&["run", "s.xml"]).exits(0);
        assert_eq!(lab.read("out"), "saved\n");
    }
}
