//! Several sweeps on one host, and batch logs.

use serde_json::{Value, json};

use crate::support::{Lab, contents, wait_until};
use crate::{counts, number, text};

/// Each task says that it has begun, and goes on until it is told to end.
fn submit(lab: &Lab, name: &str, slots: u32, tasks: u32, flags: &[&str]) {
    let script = format!(r#"echo $$ >> "$LAB/{name}-{{x}}"; until [ -e "$LAB/end-{name}" ]; do sleep 0.02; done"#);
    let (hosts, param) = (format!("{slots}/local"), format!("x=1..{tasks}"));
    lab.run(&[&["submit", "--name", name, "--hosts", &hosts, "--param", &param, "--shell", &script], flags].concat())
        .exits(0);
}

fn begun(lab: &Lab, name: &str) -> usize {
    contents(&lab.folder).iter().filter(|file| file.starts_with(&format!("{name}-"))).count()
}

fn finish(lab: &Lab, name: &str) -> Value {
    lab.write(&format!("end-{name}"), "");
    lab.run(&["wait", name]).exits(0)
}

fn wait_for_reason(lab: &Lab, name: &str, reason: &str) {
    wait_until(reason, || lab.printed(&["why", name]).contains(reason));
}

#[test]
fn limits_accounts_and_usage_outlast_a_restart_and_change_on_a_live_sweep() {
    let lab = Lab::new();
    lab.run(&["account", "lab", "--share", "2", "--limit", "2"]).exits(0);
    submit(&lab, "fit", 4, 6, &["--account", "lab", "--limit", "1", "--priority", "-2", "--share", "0.5"]);
    wait_for_reason(&lab, "fit", "it is at its limit of 1 slot");
    let usage = |queue: &Value| [&queue["sweeps"][0], &queue["accounts"][0]].map(|it| number(&it["usage"]));
    wait_until("it has had a second", || usage(&lab.run(&["queue"]).exits(0))[0] > 1.0);
    lab.run(&["shutdown"]).exits(0);

    let queue = lab.run(&["queue"]).exits(0);
    assert!(usage(&queue).iter().all(|&usage| usage > 0.99), "{queue}");
    assert!(lab.printed(&["status", "fit"]).contains("priority -2, share 0.5, a limit of 1 slot, the account lab"));
    assert_eq!(begun(&lab, "fit"), 1);
    assert_eq!(lab.run(&["set", "--limit", "none"]).exits(0)["sharing"]["limit"], Value::Null);
    wait_for_reason(&lab, "fit", "its account lab is at its limit of 2 slots");
    lab.run(&["account", "lab", "--remove"]).exits(3);
    lab.run(&["set", "fit", "--account", "none"]).exits(0);
    wait_until("it has the host", || begun(&lab, "fit") == 4);
    assert_eq!(lab.run(&["account", "lab", "--remove"]).exits(0)["accounts"], json!([]));
    assert_eq!(counts(&finish(&lab, "fit")), [6, 0, 0, 0]);
}

#[test]
fn an_urgent_sweep_suspends_a_task_or_evicts_it() {
    for (how, attempts) in [("--urgent", 1), ("--urgent=evict", 2)] {
        let lab = Lab::new();
        submit(&lab, "slow", 1, 1, &[]);
        wait_until("it runs", || begun(&lab, "slow") == 1 && lab.read("slow-1").ends_with('\n'));
        let stat = format!("/proc/{}/stat", lab.read("slow-1").trim());
        submit(&lab, "rush", 1, 1, &[how]);
        wait_until("the urgent one runs", || begun(&lab, "rush") == 1);
        wait_for_reason(&lab, "slow", "the sweep rush is urgent");
        if attempts == 1 {
            wait_for_reason(&lab, "slow", "1 task stopped while an urgent sweep needs the CPUs");
        } else {
            wait_until("it is gone", || std::fs::read(&stat).is_err());
        }
        finish(&lab, "rush");
        assert_eq!(counts(&finish(&lab, "slow")), [1, 0, 0, 0]);
        assert_eq!(lab.read("slow-1").lines().count(), attempts, "{how}");
    }
}

#[test]
fn a_host_gathers_slots_for_a_wide_task_and_says_so() {
    let lab = Lab::new();
    submit(&lab, "first", 2, 1, &[]);
    wait_until("it runs", || begun(&lab, "first") == 1);
    lab.sweep(r#"<tasks><task id="wide" cpus="2" executable="true"/></tasks>"#);
    lab.run(&["submit", "s.xml", "--hosts", "2/local"]).exits(0);
    wait_for_reason(&lab, "s", "is gathering 2 slots for wide of the sweep s");
    submit(&lab, "later", 2, 4, &[]);
    wait_for_reason(&lab, "later", "later is waiting: the host local is gathering 2 slots");
    assert_eq!(begun(&lab, "later"), 0);
    finish(&lab, "first");
    lab.run(&["wait", "s"]).exits(0);
    finish(&lab, "later");
}

#[test]
fn a_reserved_host_waits_for_its_release_across_a_restart() {
    let lab = Lab::new();
    lab.run(&["host", "add", "1/local"]).exits(0);
    lab.run(&["account", "lab"]).exits(0);
    let queue = lab.run(&["host", "reserve", "local", "--until", "2h", "--account", "lab"]).exits(0);
    assert_eq!(queue["reservations"][0]["account"], "lab");
    lab.run(&["host", "reserve", "local", "--from", "1h", "--until", "2h"]).exits(3);
    lab.run(&["shutdown"]).exits(0);

    submit(&lab, "other", 1, 1, &["--cost", "10s"]);
    submit(&lab, "own", 1, 1, &["--cost", "10s", "--account", "lab"]);
    finish(&lab, "own");
    wait_for_reason(&lab, "other", "other is waiting: the host local is reserved for the account lab");
    wait_until("it has a forecast", || {
        lab.run(&["status", "other"]).json["forecast"]["seconds"]["p50"].as_f64().is_some_and(|p50| p50 > 3600.0)
    });
    assert_eq!(begun(&lab, "other"), 0);
    assert_eq!(lab.printed(&["host", "release", "local"]), "No host is reserved.\n");
    finish(&lab, "other");
}

#[test]
fn terms_that_make_no_sense_are_refused() {
    let lab = Lab::new();
    lab.run(&["account", "students"]).exits(0);
    let slips = [
        (&["run", "--account", "studnets", "--", "true"][..], "did you mean `students`?"),
        (&["run", "--share", "0", "--", "true"], "out of range"),
        (&["run", "--priority", "5000", "--", "true"], "out of range"),
        (&["run", "--limit", "0", "--", "true"], "above 0"),
        (&["set"], "nothing to change"),
        (&["account", "none"], "stands for no account"),
        (&["host", "reserve", "nowhere", "--until", "1h"], "no host `nowhere`"),
        (&["host", "reserve", "local", "--until", "soon"], "--until: `soon` is not a time"),
        (&["host", "release", "local"], "not reserved"),
        (&["simulate", "--queue", "easy"], "--swf"),
    ];
    for (words, expected) in slips {
        let said = lab.run(words).exits(2);
        assert!(text(&said["errors"][0]["message"]).contains(expected), "{words:?}: {said}");
    }
}

#[test]
fn a_log_is_replayed_under_the_queue_that_is_named() {
    let lab = Lab::new();
    let jobs = [(0, 100, 3), (10, 100, 4), (20, 5, 1)].map(|(submitted, ran, width)| {
        format!("1 {submitted} -1 {ran} {width} -1 -1 {width} {ran} -1 1 1 1 -1 -1 -1 -1 -1\r\n")
    });
    lab.write("a.swf", &format!("; MaxProcs: 4\r\n{}", jobs.concat()));
    for (queue, wait, slowdown) in [("fcfs", 90.0, 1.0 + 1.9 + 18.5), ("easy", 30.0, 1.0 + 1.9 + 1.0)] {
        let score = lab.run(&["simulate", "--swf", "a.swf", "--queue", queue]).exits(0);
        assert_eq!((&score["jobs"], number(&score["mean_wait"])), (&json!(3), wait));
        assert!((number(&score["mean_bounded_slowdown"]) - slowdown / 3.0).abs() < 1e-9, "{score}");
    }
    assert!(lab.printed(&["simulate", "--swf", "a.swf"]).starts_with("3 jobs on 4 processors"));
    lab.write("b.swf", &format!("; MaxProcs: 4\n{}1 2 3\n", jobs[0]));
    let error = &lab.run(&["simulate", "--swf", "b.swf"]).exits(2)["errors"][0];
    assert_eq!((&error["file"], &error["line"]), (&json!("b.swf"), &json!(3)));
}
