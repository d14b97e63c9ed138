//! Correcting a sweep that is under way or over.

use crate::counts;
use crate::support::{Lab, wait_until};

const UNTIL_GO: &str = r#"echo >"$LAB/begun"; until [ -e "$LAB/go" ]; do sleep 0.02; done"#;

#[test]
fn an_older_sweep_cannot_replace_the_outputs_of_its_correction() {
    let lab = Lab::new();
    let submit = |word| lab.run(&["submit", "--stdout", "out", "--shell", &format!("{UNTIL_GO}; echo {word}")]);
    submit("old").exits(0);
    assert!(submit("new").exits(3).to_string().contains("has yet to write"));
    lab.run(&["cancel"]).exits(0);
    submit("new").exits(0);
    lab.run(&["retry", "1"]).exits(3);
    lab.write("go", "");
    lab.run(&["wait"]).exits(0);
    assert_eq!(lab.read("out"), "new\n");
}

#[test]
fn a_task_that_runs_on_an_old_input_begins_again_if_that_is_asked_for() {
    for (flag, expected) in [("--rerun", "new"), ("--rerun-changed", "new"), ("--keep", "old")] {
        let (lab, script) = (Lab::new(), format!("{UNTIL_GO}; cat in"));
        let command = ["submit", "--input", "in", "--stdout", "out", "--shell", &script];
        lab.write("in", "old");
        lab.run(&command).exits(0);
        wait_until("it runs", || lab.run(&["status", "1"]).json["running"] == 1);
        lab.write("in", "new");
        lab.run(&[&command[..], &[flag]].concat()).exits(0);
        let attempts = || lab.run(&["status", "1", "--tasks"]).json["tasks"][0]["attempts"].as_array().map(Vec::len);
        wait_until("it has begun again", || expected == "old" || attempts() == Some(2));
        lab.write("go", "");
        lab.run(&["wait"]).exits(0);
        assert_eq!(lab.read("out"), expected, "{flag}");
    }
}

#[test]
fn a_cancel_that_blocks_tasks_is_no_success_and_a_retry_needs_its_account() {
    let lab = Lab::new();
    lab.sweep(&format!(
        "<tasks><task id='a' shell='true'/><task id='b' after='a' shell='{UNTIL_GO}'/><task after='b' shell=':'/></tasks>"
    ));
    lab.run(&["account", "lab"]).exits(0);
    lab.run(&["submit", "s.xml", "--account", "lab"]).exits(0);
    wait_until("`b` runs", || lab.folder.join("begun").exists());
    lab.run(&["cancel", "s", "b"]).exits(0);
    assert_eq!(counts(&lab.run(&["wait"]).exits(130)), [1, 0, 0, 1]);
    lab.run(&["account", "lab", "--remove"]).exits(0);
    assert!(lab.run(&["retry"]).exits(2).to_string().contains("no account `lab`"));
}

#[test]
fn a_running_reader_begins_again_on_what_its_corrected_maker_writes() {
    for files in ["", "<file id='mid' download='no'/>"] {
        let lab = Lab::new();
        lab.sweep(&format!(
            "<files>{files}</files><tasks><task shell='cat in' input='in' stdout='mid'/>
            <task shell='{UNTIL_GO}; cat mid' input='mid' stdout='out'/></tasks>"
        ));
        lab.write("in", "old");
        lab.run(&["submit", "s.xml"]).exits(0);
        wait_until("the reader runs", || lab.folder.join("begun").exists());
        std::fs::remove_file(lab.folder.join("begun")).unwrap();
        lab.write("in", "new");
        lab.run(&["submit", "s.xml", "--rerun-changed"]).exits(0);
        wait_until("it runs again", || lab.folder.join("begun").exists());
        lab.write("go", "");
        assert_eq!(lab.run(&["wait"]).exits(0)["outdated"], serde_json::json!([]));
        assert_eq!(lab.read("out"), "new", "{files}");
    }
}
