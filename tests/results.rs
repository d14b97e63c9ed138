//! `gleaner results`.

use serde_json::json;

use crate::support::{Lab, wait_until};
use crate::{number, text};

/// With its header.
fn sheet(lab: &Lab, arguments: &[&str]) -> Vec<Vec<String>> {
    let text = lab.printed(&[&["results", "--csv"], arguments].concat());
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.into_deserialize().map(Result::unwrap).collect()
}

fn column<'a>(sheet: &'a [Vec<String>], name: &str) -> Vec<&'a str> {
    let position = sheet[0].iter().position(|heading| heading == name).unwrap_or_else(|| panic!("{name}: {sheet:?}"));
    sheet[1..].iter().map(|row| row[position].as_str()).collect()
}

#[test]
fn done_failed_and_reused_tasks_have_their_parameters_figures_and_values() {
    let lab = Lab::new();
    let shell = "echo loss=9; echo loss=-{seed}.50; test {seed} != 3";
    let run = |seeds| lab.run(&["run", "--param", seeds, "--param", "id=007", "--shell", shell]);
    run("seed=1").exits(0);
    run("seed=1..3").exits(1);

    let all = sheet(&lab, &["--value", "loss"]);
    assert_eq!(all[0].join(" "), "task seed id outcome host started elapsed cpu peak_memory exit_code version loss");
    assert_eq!(column(&all, "id"), ["007"; 3]);
    assert_eq!(column(&all, "outcome"), ["reused", "done", "failed"]);
    assert_eq!(column(&all, "exit_code"), ["0", "0", "1"]);
    assert_eq!(column(&all, "loss"), ["-1.50", "-2.50", "-3.50"]);
    let versions = column(&all, "version");
    assert!(!versions[0].is_empty() && versions[0] == versions[1] && versions[2].is_empty(), "{versions:?}");
    for name in ["task", "seed", "host", "started", "elapsed", "cpu", "peak_memory"] {
        assert!(!column(&all, name).contains(&""), "{name}: {all:?}");
    }
    assert_eq!(column(&sheet(&lab, &["--where", "seed=2"]), "seed"), ["2"]);
    assert_eq!(column(&sheet(&lab, &["1"]), "outcome"), ["done"]);

    let reused = &lab.run(&["results", "--all-values"]).exits(0)["results"][0];
    assert_eq!((&reused["params"], &reused["values"]), (&json!({"id": "007", "seed": "1"}), &json!({"loss": -1.5})));
    assert!(number(&reused["start"]) < 0.0 && number(&reused["peak_memory"]) > 0.0);
    let table = lab.printed(&["results", "--value", "loss"]);
    assert!(table.lines().nth(3).is_some_and(|row| row.contains(" failed ") && row.ends_with(" -3.50")), "{table}");
}

#[test]
fn values_come_from_files_as_they_were_when_they_were_published() {
    let lab = Lab::new();
    lab.write(
        "fit",
        r#"#!/bin/sh
mkdir -p out
echo '{"test": {"loss": NaN, "n": 12345678901234567890123}, "best": "file"}' > out/fit-a.json
printf 'best=binary\n\0\0\0' > out/fit-b.bin
echo best=printed step=4
echo step=5 >&2
"#,
    );
    lab.sweep("<tasks><task executable='./fit' output='out/fit-*' stdout='z.txt' stderr='zz.txt'/></tasks>");
    lab.run(&["run", "s.xml"]).exits(0);
    let values = sheet(&lab, &["--value", "test,step,best"]);
    let first = values[0].iter().position(|heading| heading == "version").unwrap() + 1;
    assert_eq!(values[0][first..], ["test.loss", "test.n", "step", "best"]);
    assert_eq!(values[1][first..], ["NaN", "12345678901234567890123", "4", "file"]);

    lab.run(&["run", "--stdout", "z.txt", "--", "echo", "step=6"]).exits(0);
    assert_eq!(column(&sheet(&lab, &["1", "--value", "step"]), "step"), ["4"]);
}

#[test]
fn no_cell_is_a_formula_and_no_column_hides_another() {
    let lab = Lab::new();
    lab.write("said", r#"{"=A1": "@sum(A1)", "host": -2e-3, "value.host": "-1+2", "cpu": " =1", "q": "a,\"b\"\n"}"#);
    lab.run(&["run", "--param", "host=+cmd", "--input", "said", "--", "cat", "said"]).exits(0);
    let all = sheet(&lab, &["--all-values"]);
    for (name, cell) in [
        ("host", "'+cmd"),
        ("gleaner.host", "local"),
        ("'=A1", "'@sum(A1)"),
        ("value.value.host", "-2e-3"),
        ("value.host", "'-1+2"),
        ("value.cpu", "' =1"),
        ("q", "a,\"b\"\n"),
    ] {
        assert_eq!(column(&all, name), [cell]);
    }
}

#[test]
fn a_value_that_is_missing_is_explained() {
    let lab = Lab::new();
    lab.run(&["run", "--shell", "echo early=1; seq 700000; echo accuracy=1"]).exits(0);
    let done = lab.run(&["results", "--value", "acuracy"]);
    assert!(done.stderr.contains("did you mean `accuracy`?"), "{}", done.stderr);
    assert!(text(&done.exits(0)["warnings"][1]["message"]).contains("of its standard output was read"));
    assert_eq!(lab.run(&["results", "--value", "accuracy"]).exits(0)["warnings"], json!([]));
    lab.run(&["results", "--csv"]).exits(2);

    lab.run(&["run", "--", "echo", r#"{"loss": 1,}"#]).exits(0);
    assert!(lab.run(&["results", "--value", "loss"]).stderr.contains("its JSON is not valid"));
}

#[test]
fn a_live_sweep_of_several_pages_has_each_task_once() {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='here' cpus='1'/></compute>
         <tasks><task id='gate' executable='sleep' arguments='600'/>
         <sweep><param name='x' range='1..10100'/><task after='gate' groups='late' executable='true'/></sweep></tasks>",
    );
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("the gate is running", || column(&sheet(&lab, &["gate"]), "outcome") == ["running"]);
    assert_eq!(column(&sheet(&lab, &["gate"]), "host"), ["here"]);
    assert_eq!(column(&sheet(&lab, &["--group", "late"]), "x"), Vec::from_iter((1..=10100).map(|x| x.to_string())));
}

/// A search whose `score` is `lr` and a tenth of `seed`. The task with 3 for both fails, after printing the best.
fn search(lab: &Lab, rates: &str, flags: &[&str]) -> i32 {
    let task = ["--param", rates, "--param", "seed=1,3", "--", "bash", "train.sh", "{lr}", "{seed}"];
    lab.run(&[&["run"], flags, &task].concat()).code
}

const TRAIN: &str =
    "echo lr=$1; [ $1 != 2 ] || echo rare=1; [ $1$2 != 33 ] || { echo score: 99; exit 1; }; echo score: $1.$2";

#[test]
fn with_no_flags_it_shows_what_the_tasks_of_this_folders_latest_sweep_share() {
    let lab = Lab::new();
    lab.write("train.sh", TRAIN);
    search(&lab, "lr=1,2,10", &[]);
    let elsewhere = Lab::new();
    assert!(
        lab.command(&["run", "--", "echo", "other=1"])
            .current_dir(&elsewhere.folder)
            .output()
            .unwrap()
            .status
            .success()
    );

    let shown = sheet(&lab, &[]);
    assert_eq!(shown[0][shown[0].len() - 2..], ["version", "score"]);
    assert_eq!(column(&shown, "score"), ["1.1", "1.3", "2.1", "2.3", "10.1", "10.3"]);
    let done = lab.run(&["results"]);
    assert_eq!(
        done.stderr,
        "These are the results of train, sweep 1. --value or --all-values shows 1 more value, such as `rare`.\n"
    );
    assert_eq!(done.exits(0)["sweeps"][0]["name"], "train");
    assert_eq!(sheet(&lab, &["bash"]), shown, "a sweep still answers to its program's name");

    lab.write("sub/s.xml", "<apst><tasks><task executable='echo' arguments='deep=1'/></tasks></apst>");
    lab.run(&["run", "sub/s.xml"]).exits(0);
    assert_eq!(column(&sheet(&lab, &[]), "deep"), ["1"]);
    let outside = lab.command(&["results"]).current_dir("/").output().unwrap();
    assert!(String::from_utf8(outside.stderr).unwrap().contains("results of s, sweep 3, in /"));
}

#[test]
fn the_best_are_found_by_sorting_and_by_means_and_no_failed_task_is_among_them() {
    let lab = Lab::new();
    lab.write("train.sh", TRAIN);
    assert_eq!(search(&lab, "lr=10,3,2", &[]), 1);
    let scores = |flags: &[&str]| column(&sheet(&lab, flags), "score").join(" ");
    assert_eq!(scores(&["--sort", "score"]), "2.1 2.3 3.1 10.1 10.3 99");
    assert_eq!(scores(&["--sort=-score", "--top", "2"]), "10.3 10.1");
    assert_eq!(scores(&["--sort", "-seed,lr", "--value", "score"]), "2.3 99 10.3 2.1 3.1 10.1");
    assert_eq!(scores(&["--sort=-rare", "--top", "3"]), "2.1 2.3 10.1");

    let means = sheet(&lab, &["--mean-over", "seed", "--sort=-score"]);
    assert_eq!(means[0].join(" "), "lr outcome tasks elapsed cpu peak_memory version score score.sd");
    assert_eq!(column(&means, "score"), ["10.2", "3.1", "2.2"]);
    assert_eq!(column(&means, "tasks"), ["2", "1", "2"]);
    assert!((column(&means, "score.sd")[0].parse::<f64>().unwrap() - 0.02_f64.sqrt()).abs() < 1e-12);
    assert!(lab.run(&["results", "--mean-over", "seed"]).stderr.contains("the means leave out 1 task"));
    for (flag, wrong, meant) in [("--sort", "scor", "score"), ("--mean-over", "sed", "seed")] {
        let refused = lab.run(&["results", flag, wrong]);
        assert!(refused.stderr.contains(&format!("did you mean `{meant}`?")), "{}", refused.stderr);
        refused.exits(2);
    }

    // A live sweep keeps the service running.
    lab.run(&["submit", "--", "sleep", "600"]).exits(0);
    let page =
        |offset| lab.api("GET", &format!("/sweeps/1/results?mean_over=seed&sort=score&limit=2&offset={offset}"), "").1;
    let (first, second) = (page(0), page(2));
    assert_eq!((&first["total"], &first["next"], &second["next"]), (&json!(3), &json!(2), &json!(null)));
    assert_eq!(first["results"][1]["mean"], json!({"tasks": 1, "left_out": 1, "deviations": {}}));
    assert_eq!(second["results"][0]["values"], json!({"score": 10.2}));
}

#[test]
fn all_has_each_task_of_every_sweep_of_a_name_once_with_its_latest_result() {
    let lab = Lab::new();
    lab.write("train.sh", TRAIN);
    search(&lab, "lr=1,2", &[]);
    search(&lab, "lr=2,4", &[]);
    lab.run(&["run", "--", "echo", "score=0"]).exits(0);
    let all = sheet(&lab, &["train", "--all"]);
    assert_eq!(column(&all, "score"), ["1.1", "1.3", "2.1", "2.3", "4.1", "4.3"]);
    assert_eq!(column(&all, "sweep"), ["1", "1", "1", "1", "2", "2"]);
    assert_eq!(column(&all, "started")[0], column(&sheet(&lab, &["1"]), "started")[0]);
    assert_eq!(lab.run(&["results", "train", "--all"]).exits(0)["warnings"], json!([]));

    lab.write("train.sh", "echo score: -$1.$2");
    search(&lab, "lr=2", &["--rerun-changed"]);
    assert_eq!(
        column(&sheet(&lab, &["--all", "--mean-over", "seed", "--sort", "score"]), "score"),
        ["-2.2", "1.2", "4.2"]
    );
    assert!(lab.run(&["results", "--all"]).stderr.contains("made from different versions of train.sh"));

    lab.run(&["run", "--param", "lr=2", "--param", "seed=1", "--", "sh", "train.sh", "{lr}", "7"]).exits(0);
    assert!(lab.run(&["results", "--all"]).stderr.contains("ran different commands"));
    assert_eq!(
        column(&sheet(&lab, &["--all", "--mean-over", "seed", "--top", "1", "--sort", "score"]), "sweep"),
        ["5"]
    );
}
