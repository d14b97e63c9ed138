//! The examples in `plans/` run as they are, and get the answers that are known for them.

use std::fs;

use crate::support::{Finished, Lab, Login, Pool, contents};

fn lab_with_plans() -> Lab {
    let (lab, plans) = (Lab::new(), std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("plans"));
    for name in contents(&plans).iter().filter(|name| name.ends_with(".xml") || name.ends_with(".sh")) {
        lab.write(name, &fs::read_to_string(plans.join(name)).unwrap());
    }
    lab
}

fn last_column(table: &str, row: &str) -> f64 {
    table.lines().find_map(|line| line.strip_prefix(row)).unwrap().parse().unwrap()
}

#[test]
fn the_local_example_finds_that_the_exponent_at_four_is_ln_two() {
    let lab = lab_with_plans();
    lab.run(&["run", "local/sweep.xml"]).exits(0);
    let table = lab.read("local/out/exponents.csv");
    assert_eq!(table.lines().count(), 62);
    assert!((last_column(&table, "4.00,") - 2_f64.ln()).abs() < 0.01 && last_column(&table, "3.50,") < 0.0);
}

#[test]
fn the_ssh_example_brackets_the_percolation_threshold() {
    let (lab, pool) = (lab_with_plans(), Pool::start(&[Login::Quiet]));
    // The example says `localhost`, so an `ssh` that comes first on the PATH points that name at the test's sshd.
    lab.write("config", &fs::read_to_string(pool.config()).unwrap().replace("Host h0", "Host localhost"));
    lab.write("bin/ssh", "#!/bin/sh\nPATH=${PATH#*:} exec ssh -F \"$LAB/config\" \"$@\"\n");
    let mut run = lab.command(&["--json", "run", "ssh/sweep.xml", "ssh/hosts.xml"]);
    run.env("PATH", format!("{}/bin:{}", lab.folder.display(), std::env::var("PATH").unwrap()));
    Finished::of(run.spawn().unwrap()).exits(0);
    let table = lab.read("ssh/out/crossings.csv");
    assert!(last_column(&table, "40,0.56,") < 0.4 && last_column(&table, "40,0.63,") > 0.6, "{table}");
}

#[test]
fn the_workflow_example_finds_an_interval_that_holds_the_true_median() {
    let lab = lab_with_plans();
    assert_eq!(lab.run(&["run", "workflow/bootstrap.xml"]).exits(0)["done"], 26);
    let table = lab.read("workflow/out/median.csv");
    let [low, high] = ["low,", "high,"].map(|row| last_column(&table, row));
    assert!(low < 2_f64.ln() && 2_f64.ln() < high && high - low < 0.1, "{table}");
    let plan = lab.run(&["plan", "workflow/bootstrap.xml", "workflow/pool.xml"]).exits(0);
    assert_eq!([0, 2].map(|step| crate::text(&plan["critical_path"][step])), ["prepare", "gather"]);
}

#[test]
fn the_growing_examples_count_every_word_and_find_the_best_rate() {
    let lab = lab_with_plans();
    assert_eq!(lab.run(&["run", "parts/words.xml"]).exits(0)["done"], 10);
    let counts = String::from_iter((1..=9).map(|word| format!("w{word} {}\n", 20000 / word)));
    assert_eq!(lab.read("parts/out/counts.txt"), counts);
    assert_eq!(lab.run(&["run", "halving/search.xml"]).exits(0)["done"], 1 + (16 + 8 + 4 + 2) + 4 + 1);
    assert_eq!(lab.read("halving/out/best.txt"), "0.09\n");
}

#[test]
fn the_split_example_keeps_the_three_reads_in_four_that_are_good() {
    let lab = lab_with_plans();
    lab.run(&["run", "split/filter.xml"]).exits(0);
    assert_eq!(lab.read("split/out/counts.csv"), "reads,20000\ngood,15000\n");
    lab.paste("cd split; ./quality.sh 30 <out/reads.fq | cmp - out/good.fq");
}

#[test]
fn the_forecast_example_is_better_off_without_its_render_box() {
    let forecast = lab_with_plans().run(&["forecast", "forecast/pool.xml", "--policy", "ghs"]).exits(0);
    assert_eq!([0, 1, 2, 3].map(|host| forecast["hosts"][host]["used"] == true), [true, true, true, false]);
}
