//! Files that words of a command name.

use super::{run_on, says};
use crate::support::{Lab, Pool};
use crate::{counts, text};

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
    says(run(&[]), 2, "the input `in 2` has changed");
    assert_eq!(counts(&run(&["--rerun-changed"]).exits(0)), [1, 1, 0, 0]);
    assert_eq!(lab.read("r2"), "dIIas");

    let elsewhere = run_on(&pool, &lab, &["--", "cat", lab.folder.join("data.csv").to_str().unwrap()]);
    says(elsewhere, 1, "a host looks for an absolute path on its own disk; name it as `data.csv`");
}

#[test]
fn a_task_that_lacks_a_file_which_is_here_names_the_flag_that_would_send_it() {
    let lab = Lab::new();
    lab.write("bin/imports.py", "import helpers.maths");
    lab.write("bin/helpers/maths.py", "");
    lab.write("opens.py", "open('my data/a.csv')");
    lab.write("my data/a.csv", "1");
    lab.write("sources.sh", ". ./lib.sh");
    lab.write("lib.sh", "");
    lab.write("writes.sh", "echo 1 > results/1");
    lab.write("results/.keep", "");
    // This is what R 4 prints for `source("util.R")`.
    let from_r = "Error in file(filename, \"r\", encoding = encoding) : \n  cannot open the connection\nCalls: source -> file\n\
        In addition: Warning message:\nIn file(filename, \"r\", encoding = encoding) :\n  \
        cannot open file 'util.R': No such file or directory\nExecution halted\n";
    lab.write("r.sh", &format!("cat >&2 <<'END'\n{from_r}END\nexit 1"));
    lab.write("util.R", "");
    lab.write("lacks.py", "import not_here_either");
    lab.write(
        "commands",
        "python3 bin/imports.py\npython3 opens.py\nsh sources.sh\nsh writes.sh\nsh r.sh\npython3 lacks.py",
    );
    let tasks = String::from_iter(lab.read("commands").lines().map(|line| format!("<task shell='{line}'/>")));
    lab.sweep(&format!("<tasks>{tasks}</tasks>"));
    lab.run(&["run", "s.xml"]).exits(1);

    let results = lab.run(&["results"]).exits(0);
    let reasons = Vec::from_iter(results["results"].as_array().unwrap().iter().map(|result| text(&result["reason"])));
    let expected = [
        "`bin/helpers` is here but was not sent; add --input bin/helpers, or --project",
        "add --input 'my data/a.csv', or --project",
        "add --input lib.sh, or --project",
        "the folder `results` is here but was not sent",
        "add --input util.R, or --project",
    ];
    for (reason, advice) in reasons.iter().zip(expected) {
        assert!(reason.contains(advice), "{reason}");
    }
    assert_eq!(reasons[5], "exit code 1");
}
