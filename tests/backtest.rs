//! `gleaner backtest`, on generated histories.

use std::fmt::Write;

use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::Lab;
use crate::{number, text};

/// Half-hourly rows of a desktop that is mostly busy in office hours.
fn desktop(days: u32, seed: u64) -> String {
    let (mut random, mut csv) = (rand_pcg::Pcg64Mcg::seed_from_u64(seed), String::from("time,busy\n"));
    for row in 0..days * 48 {
        let is_in_use = row / 48 % 7 < 5 && (18..34).contains(&(row % 48));
        let busy = if is_in_use { random.random_range(0.4..0.95) } else { random.random_range(0.0..0.1) };
        writeln!(csv, "{},{busy:.3}", 1_704_067_200 + 1800 * (row + 1)).unwrap();
    }
    csv
}

fn refusal(lab: &Lab, arguments: &[&str]) -> Value {
    lab.run(&[&["backtest"], arguments].concat()).exits(2)["errors"][0].clone()
}

#[test]
fn on_desktops_the_default_model_beats_the_baselines_and_its_chances_come_true() {
    let lab = Lab::new();
    lab.write("lab/a.csv", &desktop(14, 1));
    lab.write("lab/b.csv", &desktop(14, 2));
    lab.write("lab/new.csv", "time,busy\n60,0.5\n");
    lab.write("lab/notes.txt", "not a trace");
    let finished = lab.run(&["backtest", "lab", "--work", "4h", "--svg", "chart.svg"]);
    assert!(finished.stderr.contains("new.csv has too little history"), "{}", finished.stderr);
    let document = finished.exits(0);
    for group in [&document["single"], &document["pools"]] {
        let auto = &group["auto"];
        assert!(number(&auto["ratio"]) < 0.6 && number(&auto["loss"]) < number(&group["nws"]["loss"]), "{group}");
        assert!((0.75..0.97).contains(&number(&auto["coverage"])), "{auto}");
        let p90 = auto["calibration"].as_array().unwrap().iter().find(|point| point["stated"] == 0.9).unwrap();
        assert!(number(&p90["observed"]) > 0.85, "{auto}");
        assert_eq!(number(&auto["by_work"][0]["work"]), 14400.0);
    }
    assert_eq!(lab.read("chart.svg").matches("<polyline").count(), 6);
}

#[test]
fn one_host_gives_a_table_and_a_chart_that_the_seed_repeats() {
    let lab = Lab::new();
    lab.write("a.csv", &desktop(1, 1));
    let shown = |seed| String::from_utf8(lab.command(&["backtest", "a.csv", "--seed", seed]).output().unwrap().stdout);
    let text = shown("1").unwrap();
    assert!(["1 host", "1h00m", "Single hosts", "nws", "●"].iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("Pools"), "{text}");
    assert_eq!(text, shown("1").unwrap());
    assert_ne!(text, shown("2").unwrap());
}

#[test]
fn stored_hosts_are_found_by_name() {
    let lab = Lab::new();
    assert!(text(&refusal(&lab, &[])["message"]).contains("no host has any history"));
    let listed = lab.run(&["host", "list"]).exits(0);
    let name = text(&listed["hosts"][0]["id"]);
    assert!(text(&refusal(&lab, &["nowhere"])["suggestion"]).contains(name));
    for arguments in [&[name][..], &[]] {
        assert!(text(&refusal(&lab, arguments)["message"]).starts_with(&format!("{name} has too little history")));
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let lab = Lab::new();
    lab.write("bad.csv", "time,busy\n60,0.5\n120,lots\n");
    lab.write("good.csv", &desktop(1, 1));
    lab.write("empty/notes.txt", "");
    let error = refusal(&lab, &["good.csv", "bad.csv"]);
    assert_eq!((text(&error["file"]), number(&error["line"])), ("bad.csv", 3.0));
    let causes: [(&[&str], &str); 5] = [
        (&["missing.csv"], "no file, folder or known host `missing.csv`"),
        (&["empty"], "no .csv files"),
        (&["good.csv", "--work", "3d"], "too little history"),
        (&["good.csv", "--work", "0s"], "at least 1s"),
        (&["good.csv", "--svg", "bad.csv"], "would replace bad.csv"),
    ];
    for (arguments, cause) in causes {
        let error = refusal(&lab, arguments);
        assert!(text(&error["message"]).contains(cause), "{error}");
    }
}
