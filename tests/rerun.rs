//! A second run does only what is left, and nothing of the user's is lost.

use std::fs;

use crate::support::{Lab, contents};
use crate::{counts, text};

fn squares(lab: &Lab, values: &str, command: &str) {
    lab.sweep(&format!(
        r#"<tasks><sweep><param name="x" values="{values}"/><task shell="{command}" input="factor" stdout="out/{{x}}"/></sweep>
        <task shell="cat out/*" input="out/" stdout="all"/></tasks>"#
    ));
}

#[track_caller]
fn refusal(lab: &Lab) -> String {
    text(&lab.run(&["run", "s.xml"]).exits(2)["errors"][0]["message"]).into()
}

#[test]
fn only_new_lost_and_changed_tasks_run_again() {
    let (lab, command) = (Lab::new(), "echo $(( {x} * $(cat factor) ))");
    let run = |flags: &[&str]| counts(&lab.run(&[&["run", "s.xml"], flags].concat()).exits(0));
    lab.write("factor", "10");
    squares(&lab, "2 3", command);
    assert_eq!([run(&[]), run(&[])], [[3, 0, 0, 0], [0, 3, 0, 0]]);

    fs::remove_file(lab.folder.join("out/2")).unwrap();
    assert_eq!(run(&[]), [1, 2, 0, 0]);

    squares(&lab, "1 2 3", command);
    assert!(refusal(&lab).contains("--rerun-changed"));
    assert_eq!((run(&["--rerun-changed"]), lab.read("all").as_str()), ([2, 2, 0, 0], "10\n20\n30\n"));

    lab.write("factor", "7");
    assert!(refusal(&lab).contains("the input `factor` has changed (3 tasks)"));
    assert_eq!([run(&["--keep"]), run(&[])], [[0, 4, 0, 0]; 2]);
    assert_eq!((run(&["--rerun-changed"]), lab.read("all").as_str()), ([4, 0, 0, 0], "7\n14\n21\n"));
    assert_eq!(run(&["--rerun"]), [4, 0, 0, 0]);
}

#[test]
fn going_back_to_an_earlier_command_does_not_trust_the_later_ones_output() {
    let lab = Lab::new();
    for word in ["old", "new", "old"] {
        lab.run(&["run", "--output", "d/", "--shell", &format!("mkdir d; touch d/{word}")]).exits(0);
        assert_eq!(contents(&lab.folder.join("d")), [word]);
    }
}

#[test]
fn a_file_that_gleaner_did_not_write_is_replaced_only_by_force() {
    let lab = Lab::new();
    lab.sweep(r#"<tasks><task shell="echo result" stdout="out"/></tasks>"#);
    lab.write("out", "my notes");
    assert!(refusal(&lab).contains("--force"));
    assert_eq!(lab.read("out"), "my notes");
    lab.run(&["run", "s.xml", "--force"]).exits(0);
    assert_eq!(lab.read("out"), "result\n");

    lab.write("out", "result, edited by hand");
    lab.run(&["run", "s.xml", "--rerun"]).exits(2);
}

#[test]
fn a_file_that_appears_during_the_run_is_safe_too_and_so_is_the_result() {
    let lab = Lab::new();
    let run = [
        "run",
        "--force",
        "--stdout",
        "out",
        "--shell",
        "echo mine >\"$LAB/out\"; echo ran >>\"$LAB/ran\"; echo result",
    ];
    assert!(text(&lab.run(&run).exits(3)["reason"]).contains("out is in the way"));
    lab.run(&["retry"]).exits(3);
    assert_eq!(lab.read("out"), "mine\n");
    assert_eq!(counts(&lab.run(&run).exits(0)), [0, 1, 0, 0]);
    assert_eq!([lab.read("out"), lab.read("ran")], ["result\n", "ran\n"]);
}

#[test]
fn a_reader_is_named_when_a_lost_input_comes_out_different() {
    let lab = Lab::new();
    lab.sweep(
        r#"<tasks><task shell="echo $$" stdout="a"/><task id="reader" executable="cat" stdin="a" stdout="b"/></tasks>"#,
    );
    lab.run(&["run", "s.xml"]).exits(0);
    fs::remove_file(lab.folder.join("a")).unwrap();
    assert_eq!(lab.run(&["run", "s.xml"]).exits(4)["outdated"][0], "reader");
    lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
    assert_eq!(lab.read("a"), lab.read("b"));
    fs::remove_file(lab.folder.join("a")).unwrap();
    assert_eq!(counts(&lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0)), [2, 0, 0, 0]);
    assert_eq!(lab.read("a"), lab.read("b"));
}

#[test]
fn a_new_result_clears_its_own_old_files_and_no_other_tasks() {
    let lab = Lab::new();
    lab.run(&["run", "--stdout", "p/other.csv", "--", "true"]).exits(0);
    for names in ["1.csv 2.csv", "1.csv"] {
        lab.run(&["run", "--output", "p/*.csv", "--shell", &format!("cd p; touch {names}")]).exits(0);
    }
    lab.run(&["run", "--output", "p", "--shell", "mkdir p; touch p/plot"]).exits(0);
    assert_eq!(contents(&lab.folder.join("p")), ["1.csv", "other.csv", "plot"]);
}

#[test]
fn overlapping_output_globs_do_not_overwrite_each_other() {
    let lab = Lab::new();
    lab.sweep(r#"<tasks><task id="a" shell="echo a >r.csv" output="r*"/><task after="a" shell="echo b >r.csv" output="*.csv"/></tasks>"#);
    assert_eq!((counts(&lab.run(&["run", "s.xml"]).exits(1)), lab.read("r.csv").as_str()), ([1, 0, 1, 0], "a\n"));
}
