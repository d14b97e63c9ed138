//! Stopping guests where priority has no effect.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use super::Owner;
use crate::owners::{attempts, host, noted, submit, wait_to_hear};
use crate::support::cgroup::Cgroup;
use crate::support::{Lab, cannot_run, wait_until};
use crate::{number, signal};

/// It has one process that has left both its session and its tree.
const TASK: &str = r#"#!/bin/sh
(setsid sh -c 'echo $$ >"$LAB/escaped"; until [ -e "$LAB/go" ]; do sleep 1; done' &)
echo $PPID >"$LAB/agent"; echo $$ >"$LAB/leader"
until [ -e "$LAB/go" ]; do :; done
"#;

/// `None` once it has ended.
fn state_of(pid: &str) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

/// Gives the task's two processes, once an owner has made both stop.
fn stopped_guest(lab: &Lab, arrival: &str, attributes: &str) -> ([String; 2], Owner) {
    lab.write("task", TASK);
    submit(lab, &host(lab, "h", "cpus='1'", arrival), &format!("<task id='t' executable='./task' {attributes}/>"));
    let (pids, owner) = (["leader", "escaped"].map(|name| noted(lab, name)), Owner::of_every_cpu());
    // A shell that was stopped while starting a child shows as waiting for that.
    wait_until("the guest is stopped", || pids.iter().all(|pid| matches!(state_of(pid), Some('T' | 'D'))));
    (pids, owner)
}

#[test]
fn a_guest_in_another_cgroup_stops_for_an_owner_and_the_wait_is_not_its_own_time() {
    let Some(group) = Cgroup::new("cpu") else { return cannot_run("root, and the version 1 cgroup `cpu`") };
    let lab = Lab::new();
    let (pids, owner) = stopped_guest(&lab, &group.entry(), "timeout='6s'");
    assert_eq!(fs::read_to_string(format!("/proc/{}/oom_score_adj", pids[0])).unwrap(), "1000\n");
    if group.0.join("cpu.idle").exists() {
        assert_eq!(fs::read_to_string(group.0.join("gleaner-idle/cpu.idle")).unwrap(), "1\n");
        assert!(fs::read_to_string(group.0.join("gleaner-idle/tasks")).unwrap().lines().any(|pid| pid == pids[0]));
    }
    wait_to_hear(&lab, "stopped");
    std::thread::sleep(Duration::from_secs(6));
    lab.write("go", "");
    drop(owner);
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    assert!(number(&attempts(&lab)[0]["yielded"]) >= 6.0);
}

#[test]
fn a_stopped_guest_can_be_cancelled_and_does_not_outlive_a_killed_agent() {
    let Some(group) = Cgroup::new("cpu") else { return cannot_run("root, and the version 1 cgroup `cpu`") };
    for kills_agent in [false, true] {
        let lab = Lab::new();
        let (pids, _owner) = stopped_guest(&lab, &group.entry(), "");
        if kills_agent {
            lab.run(&["pause"]).exits(0);
            lab.run(&["shutdown"]).exits(0);
            signal(noted(&lab, "agent").parse().unwrap(), Signal::KILL);
        } else {
            lab.run(&["cancel"]).exits(0);
        }
        wait_until("the guest has gone", || pids.iter().all(|pid| state_of(pid).is_none()));
    }
}

#[test]
fn owners_need_not_be_visible() {
    let hiding = ["--mount", "sh", "-c", "mount -t proc -o hidepid=2 proc /proc"];
    let may_hide = std::process::Command::new("unshare").args(hiding).output().is_ok_and(|done| done.status.success());
    let Some(group) = Cgroup::new("cpu").filter(|_| may_hide) else {
        return cannot_run("root, mount namespaces and the version 1 cgroup `cpu`");
    };
    let lab = Lab::new();
    let arrival = format!(
        r#"{}; chmod 777 "$LAB" "$LAB/.."; cd "$LAB"; export HOME="$LAB"
        set -- unshare --mount sh -c 'mount -t proc -o hidepid=2 proc /proc && exec setpriv --reuid 65534 --regid 65534 --clear-groups sh'"#,
        group.entry()
    );
    let (pids, _owner) = stopped_guest(&lab, &arrival, "");
    assert!(fs::read_to_string(format!("/proc/{}/status", pids[0])).unwrap().contains("Uid:\t65534"));
}
