//! Failures are grouped by their cause, and stop a sweep when there are too many or nothing works.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Lab, wait_until};
use crate::{begun, counts, number, text};

const TWO_HOSTS: &str = "<compute cpus='1'><host id='one'/><host id='two'/></compute>";

/// Runs shell text for each of those parameters on two hosts. Each attempt adds a line to `begun`.
fn run_on_two(lab: &Lab, flags: &[&str], script: &str) -> crate::support::Finished {
    lab.sweep(TWO_HOSTS);
    let script = format!("echo >>\"$LAB/begun\"; {script}");
    lab.run(&[&["run", "s.xml", "--name", "solve", "--shell", &script], flags].concat())
}

fn causes(run: &Value) -> usize {
    BTreeSet::from_iter(run["failures"].as_array().unwrap().iter().map(|failure| text(&failure["cause"]))).len()
}

#[test]
fn a_sweep_in_which_nothing_works_stops_early_and_shows_its_error_once() {
    let lab = Lab::new();
    let script = "sleep 0.02; echo \"Error: no licence for seed {x}\" >&2; exit 1";
    let run = run_on_two(&lab, &["--param", "x=1..400"], script);
    let said = run.stderr.clone();
    let run = run.exits(1);
    assert!(run["stopped"] == true && (20..100).contains(&begun(&lab)), "{} began\n{said}", begun(&lab));
    assert_eq!(number(&run["failed"]) + number(&run["interrupted"]), 400.0);
    assert_eq!((said.matches("no licence").count(), said.matches("exit code 1").count()), (1, 2), "{said}");
    assert!(said.contains("--max-fails none") && !said.contains("quarantined"), "{said}");
    let hosts = BTreeSet::from_iter(run["failures"].as_array().unwrap().iter().map(|failure| text(&failure["host"])));
    assert_eq!(hosts.len(), 2);

    let why = lab.printed(&["why", "solve"]);
    let more = format!("Those and {} more failed, for 1 cause in all", number(&run["failed"]) - 3.0);
    assert!(why.starts_with("solve has failed: it was stopped early") && why.contains(&more), "{why}");
}

#[test]
fn with_no_limit_every_task_runs_and_no_healthy_host_is_blamed() {
    let lab = Lab::new();
    let run = run_on_two(&lab, &["--param", "x=1..60", "--max-fails", "none"], "exit 1");
    assert!(!run.stderr.contains("quarantined") && !run.stderr.contains("in use again"), "{}", run.stderr);
    assert_eq!(counts(&run.exits(1)), [0, 0, 60, 0]);
}

#[test]
fn bad_values_at_the_start_do_not_stop_a_sweep() {
    let lab = Lab::new();
    let flags = ["--param", "way=a,b,c,d", "--param", "x=1..25", "--policy", "workqueue"];
    let run = run_on_two(&lab, &flags, "[ {way} = d ] || { echo 'Error: no such way' >&2; exit 1; }").exits(1);
    assert_eq!((counts(&run), &run["stopped"]), ([25, 0, 75, 0], &false.into()));

    // What is left all fails alike, but the results that stand show that the program works.
    let again = run_on_two(&lab, &flags, "[ {way} = d ] || { echo 'Error: no such way' >&2; exit 1; }").exits(1);
    assert_eq!(counts(&again), [0, 25, 75, 0]);
}

#[test]
fn a_task_that_outlasts_the_failures_is_not_ended_for_them() {
    let lab = Lab::new();
    lab.sweep("<compute><host id='one' cpus='2'/></compute>");
    let script = "echo >>\"$LAB/begun\"; [ {x} = 1 ] || exit 1
        until [ $(wc -l <\"$LAB/begun\") -ge 80 ]; do sleep 0.05; done";
    let run = lab.run(&["run", "s.xml", "--param", "x=1..80", "--policy", "workqueue", "--shell", script]).exits(1);
    assert_eq!(counts(&run), [1, 0, 79, 0]);
}

#[test]
fn max_fails_stops_a_sweep_from_a_flag_or_from_xml_and_a_retry_counts_afresh() {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='one' cpus='1'/></compute><tasks max-fails='2'><sweep><param name='x' range='1..9'/>
        <task shell='exit {x}'/></sweep></tasks>",
    );
    let stopped = lab.run(&["run", "s.xml"]).exits(1);
    assert_eq!((counts(&stopped), &stopped["interrupted"]), ([0, 0, 2, 0], &7.into()));
    assert_eq!(lab.run(&["run", "s.xml", "--max-fails", "4", "--policy", "workqueue"]).exits(1)["failed"], 4);

    lab.run(&["retry", "s", "sh#7", "sh#8", "sh#9"]).exits(0);
    let retried = lab.run(&["wait"]).exits(1);
    assert_eq!((&retried["failed"], &retried["stopped"]), (&7.into(), &false.into()));
    lab.run(&["retry", "--max-fails", "none"]).exits(0);
    assert_eq!(lab.run(&["wait"]).exits(1)["failed"], 9);

    let refused = lab.command(&["run", "s.xml", "--max-fails", "0"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("1 to stop at the first, or `none`"));
}

#[test]
fn max_fails_ends_running_tasks_and_counts_the_failures_before_a_restart() {
    let lab = Lab::new();
    let script =
        "echo >>\"$LAB/begun\"; [ {x} != 1 ] || exit 1; until [ -e \"$LAB/go{x}\" ]; do sleep 0.02; done; exit 1";
    let sweep = ["--hosts", "2/local", "--param", "x=1..3", "--policy", "workqueue", "--shell", script];
    lab.run(&[&["submit", "--name", "s", "--max-fails", "2"], &sweep[..]].concat()).exits(0);
    wait_until("all have begun", || begun(&lab) == 3);
    lab.run(&["shutdown"]).exits(0);
    lab.write("go2", "");
    let ended = lab.run(&["wait", "s"]).exits(1);
    assert_eq!((counts(&ended), &ended["interrupted"]), ([0, 0, 2, 0], &1.into()));
}

#[test]
fn two_missing_modules_are_two_causes_and_one_error_about_many_files_is_one() {
    let lab = Lab::new();
    lab.write(
        "fit.py",
        "import sys\nhow, x = sys.argv[1:]\nopen(f'data/{x}.csv') if how == 'read' else __import__(how)\n",
    );
    let sweep = ["--param", "how=absent1,absent2,read", "--param", "x=1..3", "--", "python3", "fit.py", "{how}", "{x}"];
    let run = lab.run(&[&["run"], &sweep[..]].concat());
    assert_eq!(run.stderr.matches("2 more failed in the same way").count(), 3, "{}", run.stderr);
    let run = run.exits(1);
    assert_eq!(causes(&run), 3);
    assert_eq!(run["failures"][0]["error"], "ModuleNotFoundError: No module named 'absent1'");
    let why = lab.printed(&["why"]);
    assert!(
        ["absent1", "absent2", "FileNotFoundError", "6 more failed, for 3 causes"].iter().all(|it| why.contains(it)),
        "{why}"
    );
}
