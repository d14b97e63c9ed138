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
