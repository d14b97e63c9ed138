//! Files that words of a command name.

use super::run_on;
use crate::counts;
use crate::support::{Lab, Pool};

#[test]
fn the_files_that_a_command_names_are_sent_and_an_edit_of_one_stops_the_next_run() {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 2);
    lab.write("train.sh", "cat \"${1#*=}\" \"$2\" \"$3\"/* \"$4\" > \"$5\"");
    for (name, text) in [("data.csv", "d"), ("in 1", "1"), ("in 2", "2"), ("tables/a", "a"), ("../shared", "s")] {
        lab.write(name, text);
    }
    let command = ["sh", "train.sh", "--data=data.csv", "in {x}", "tables", "../shared", "r{x}"];
    let run = |flags: &[&str]| {
        run_on(&pool, &lab, &[flags, &["--param", "x=1..2", "--output", "r{x}", "--"], &command].concat())
    };
    assert_eq!(counts(&run(&[]).exits(0)), [2, 0, 0, 0]);
    assert_eq!([lab.read("r1"), lab.read("r2")], ["d1as", "d2as"]);
    assert_eq!(counts(&run(&[]).exits(0)), [0, 2, 0, 0], "an output that a word names is no input");

    lab.write("in 2", "II");
    let stopped = run(&[]);
    assert!(stopped.json.to_string().contains("the input `in 2` has changed"), "{}", stopped.json);
    assert_eq!(counts(&run(&["--rerun-changed"]).exits(0)), [1, 1, 0, 0]);
    assert_eq!(lab.read("r2"), "dIIas");

    let elsewhere = run_on(&pool, &lab, &["--", "cat", lab.folder.join("data.csv").to_str().unwrap()]);
    assert_eq!(counts(&elsewhere.json), [0, 0, 1, 0], "an absolute path is the host's");
}
