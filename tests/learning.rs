//! What real runs teach about costs, and copies of tasks that stall.

use serde_json::json;

use crate::support::{Lab, Login, Pool, contents, wait_until};
use crate::{counts, number, text};

#[test]
fn a_pilot_keeps_its_results_and_the_next_sweep_has_a_forecast_that_owners_do_not_lengthen() {
    let lab = Lab::new();
    let sweep = |range: &str| {
        let task = "<task shell='sleep 0.2; echo {x}' stdout='out/{x}'/>";
        lab.sweep(&format!("<compute><host id='h' cpus='2' cores='2'/></compute><tasks><sweep><param name='x' range='{range}'/>{task}</sweep></tasks>"));
    };
    lab.write("idle.xml", "<apst><gridinfo><mg1 host='h' utilization='0'/></gridinfo></apst>");
    lab.write(
        "busy.xml",
        "<apst><gridinfo><mg1 host='h' utilization='0.6' arrival-rate='100' service-deviation='0s'/></gridinfo></apst>",
    );
    sweep("10..21");
    assert!(lab.run(&["forecast", "s.xml", "idle.xml"]).exits(0)["seconds"].is_null());

    let forecast = lab.run(&["forecast", "s.xml", "idle.xml", "--pilot", "4"]).exits(0);
    assert!(
        forecast["task_count"] == 8
            && text(&forecast["basis"]).contains("learned from 4 tasks")
            && forecast["spread"] == "cost",
        "{forecast}"
    );
    assert_eq!(contents(&lab.folder.join("out")), ["11", "13", "18", "20"]);
    let pilot = lab.run(&["run", "s.xml", "idle.xml", "--pilot", "2"]).exits(0);
    assert_eq!(
        (counts(&pilot), &pilot["postponed"], &pilot["forecast"]["task_count"]),
        ([2, 4, 0, 0], &json!(6), &json!(6))
    );
    assert_eq!(counts(&lab.run(&["run", "s.xml", "idle.xml"]).exits(0)), [6, 6, 0, 0]);

    sweep("10..29");
    let [idle, busy] = ["idle.xml", "busy.xml"]
        .map(|load| number(&lab.run(&["forecast", "s.xml", load, "--rerun"]).exits(0)["seconds"]["p50"]));
    assert!(idle > 1.8 && busy < 1.5 * idle, "{idle} and {busy}");

    let runs = &lab.run(&["backtest"]).exits(0)["runs"];
    let last = runs.as_array().unwrap().last().unwrap();
    assert!(
        last["tasks"] == 6 && number(&last["elapsed"]) > 0.5 && number(&last["p10"]) <= number(&last["p90"]),
        "{runs}"
    );
}

#[test]
fn a_copy_that_wins_gives_the_one_result_and_the_loser_is_ended() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let script = "if mkdir \"$1/first\"; then echo loser > result; sleep 600; fi; echo winner > result";
    lab.write("task.sh", script);
    lab.sweep(&format!(
        "{}<tasks><task executable='sh' arguments='task.sh \"${{LAB}}\"' input='task.sh' output='result' replicate='yes'><env name='MARK' value='${{LAB}}'/></task></tasks>",
        pool.compute(&[""; 2])
    ));
    let run = lab.run(&["run", "s.xml", "--policy", "workqueue-replicated"]).exits(0);
    assert_eq!((counts(&run), &run["copies"], lab.read("result").as_str()), ([1, 0, 0, 0], &json!(1), "winner\n"));
    assert_eq!(crate::processes_with(&format!("MARK={}", lab.folder.display())), [""; 0]);
}

#[test]
fn every_policy_runs_real_tasks_once_each() {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='a' cpus='1'/><host id='b' cpus='2'/></compute>
        <gridinfo><mg1 host='a' utilization='0'/><mg1 host='b' utilization='0'/></gridinfo>
        <tasks><sweep><param name='x' range='1..5'/><task id='t{x}' shell='echo {x} >> \"$LAB/log\"' cost='{x}ms'/></sweep>
        <task after='t1 t2 t3 t4 t5' shell='echo last >> \"$LAB/log\"' cost='1ms'/></tasks>",
    );
    let policies =
        ["min-min", "max-min", "sufferage", "workqueue", "workqueue-replicated", "genetic", "annealing", "apples"];
    for policy in policies {
        lab.write("log", "");
        assert_eq!(
            counts(&lab.run(&["run", "s.xml", "--rerun", "--policy", policy, "--budget", "10ms"]).exits(0)),
            [6, 0, 0, 0]
        );
        assert!(lab.read("log").lines().count() == 6 && lab.read("log").ends_with("last\n"), "{policy}");
    }
}

#[test]
fn a_forecast_says_that_a_command_has_only_failed_until_its_script_is_edited() {
    let lab = Lab::new();
    lab.write("solve.sh", "exit 1");
    lab.sweep(
        "<compute><host id='h' cpus='2'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>
        <tasks><sweep><param name='x' range='1..4'/><task executable='sh' arguments='solve.sh {x}' cost='1s'/></sweep></tasks>",
    );
    lab.run(&["run", "s.xml"]).exits(1);
    lab.run(&["retry"]);
    lab.run(&["wait"]).exits(1);
    assert!(lab.run(&["backtest"]).json["runs"].as_array().is_none_or(|runs| runs.len() <= 1));

    let forecast = || lab.run(&["forecast", "s.xml", "--deadline", "1h"]).exits(0);
    let before = forecast();
    assert!(
        text(&before["failing"]).contains("has never succeeded") && before["deadline_probability"].is_null(),
        "{before}"
    );
    lab.write("solve.sh", "echo mended");
    let after = forecast();
    assert!(after["failing"].is_null() && after["deadline_probability"] == 1.0, "{after}");
}

#[test]
fn attempts_that_were_running_when_their_script_was_edited_teach_nothing_of_the_new_one() {
    let lab = Lab::new();
    let wait_for = |gate: &str| format!("until [ -e '{}' ]; do sleep 0.1; done", lab.folder.join(gate).display());
    let began = format!("touch '{}'$1", lab.folder.join("began").display());
    lab.write("solve.sh", &format!("[ $1 = 1 ] && exit 1\n[ $1 -le 8 ] && exit 0\n{began}\n{}\n", wait_for("old")));
    lab.sweep(
        "<compute><host id='h' cpus='2'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>
        <tasks><sweep><param name='x' range='1..12'/><task executable='sh' arguments='solve.sh {x}'/></sweep></tasks>",
    );
    lab.run(&["submit", "s.xml", "--policy", "workqueue"]).exits(0);
    let await_done = |done: u32| wait_until("tasks are done", || lab.run(&["status", "s"]).json["done"] == done);
    await_done(7);
    wait_until("two tasks run the old script", || ["began9", "began10"].iter().all(|it| lab.folder.join(it).exists()));

    // The running shells go on reading the file that they opened.
    lab.write("edited.sh", &wait_for("new"));
    std::fs::rename(lab.folder.join("edited.sh"), lab.folder.join("solve.sh")).unwrap();
    lab.run(&["retry", "s", "--keep"]).exits(0);
    lab.write("old", "");
    await_done(9);
    let forecast = lab.run(&["forecast", "s"]).exits(0);
    let basis = text(&forecast["basis"]);
    assert!(basis.contains("tasks from before the script") && !basis.contains("finished task"), "{forecast}");
    assert!(forecast["caveat"].is_string(), "{forecast}");
    lab.write("new", "");
    lab.run(&["wait", "s"]).exits(0);
}

#[test]
fn tasks_that_are_known_to_outlast_their_timeout_leave_a_deadline_no_chance() {
    let lab = Lab::new();
    let sweep = |timeout: &str| {
        let task = format!("<task executable='sleep' arguments='2.0{{x}}' {timeout}/>");
        lab.sweep(&format!("<compute><host id='h' cpus='4'/></compute><tasks><sweep><param name='x' range='1..8'/>{task}</sweep></tasks>"));
    };
    sweep("");
    lab.run(&["run", "s.xml"]).exits(0);
    sweep("timeout='0.1s'");
    let forecast = lab.run(&["forecast", "s.xml", "--rerun", "--deadline", "1h"]).exits(0);
    assert!(number(&forecast["deadline_probability"]) < 0.05, "{forecast}");
}
