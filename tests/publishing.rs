//! Readers get exactly what their suppliers wrote, and nothing that a task made is thrown away.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::{Finished, Lab, contents, program, wait_until};
use crate::{counts, signal, text};

const UNTIL_GO: &str = r#"until [ -e "$CONTROL/go" ]; do sleep 0.02; done"#;

#[test]
fn a_gather_sees_no_leftovers_but_does_see_the_users_files() {
    for input in ["out", "out/*"] {
        let lab = Lab::new();
        let describe = |last: u32| {
            lab.sweep(&format!(
                "<tasks><sweep><param name='x' range='1..{last}'/><task shell='echo {{x}}' stdout='out/{{x}}/r'/></sweep>
                <task id='all' shell='echo out/*' input='{input}' stdout='all'/></tasks>"
            ));
        };
        lab.write("out/notes", "");
        describe(3);
        lab.run(&["run", "s.xml"]).exits(0);
        describe(2);
        assert!(lab.run(&["run", "s.xml"]).stderr.contains("`out/3/r` is no longer an input"));
        let run = lab.run(&["run", "s.xml", "--rerun-changed"]);
        assert!(run.stderr.contains("all is not given `out/3/r`"), "{}", run.stderr);
        assert_eq!((counts(&run.exits(0)), lab.read("all").as_str()), ([1, 2, 0, 0], "out/1 out/2 out/notes\n"));
        assert_eq!(lab.read("out/3/r"), "3\n");
        lab.write("out/3/r", "edited");
        lab.run(&["run", "s.xml", "--rerun"]).exits(0);
        assert_eq!(lab.read("all"), "out/1 out/2 out/notes\n");
    }
}

#[test]
fn a_copy_of_a_project_has_its_results_and_its_leftovers_are_no_inputs() {
    let lab = Lab::new();
    let describe = |folder: &str, last: u32| {
        let xml = format!(
            "<apst><tasks><sweep><param name='x' range='1..{last}'/><task shell='echo {{x}}' stdout='out/{{x}}'/></sweep>
            <task shell='cat out/*' input='out/*' stdout='all'/></tasks></apst>"
        );
        lab.write(&format!("{folder}/s.xml"), &xml);
    };
    describe("p", 3);
    lab.run(&["run", "p/s.xml"]).exits(0);
    assert!(Command::new("cp").args(["-r", "p", "q"]).current_dir(&lab.folder).status().unwrap().success());
    describe("q", 2);
    assert_eq!(counts(&lab.run(&["run", "q/s.xml", "--rerun-changed"]).exits(0)), [1, 2, 0, 0]);
    assert_eq!([lab.read("q/all"), lab.read("p/all")], ["1\n2\n", "1\n2\n3\n"]);
    assert_eq!(counts(&lab.run(&["run", "p/s.xml"]).exits(0)), [0, 4, 0, 0]);
}

#[test]
fn a_row_whose_notes_were_edited_prints_in_its_first_place() {
    let lab = Lab::new();
    let command = ["run", "--hosts", "1/local", "--table", "t.csv", "--", "echo", "{x}"];
    lab.write("t.csv", "x,notes\n1,a\n2,b\n3,c\n");
    assert_eq!(lab.printed(&command), "1\n2\n3\n");
    lab.write("t.csv", "x,notes\n1,z\n2,b\n3,c\n");
    assert_eq!(lab.printed(&command), "1\n2\n3\n");
}

#[test]
fn a_run_says_what_it_keeps_in_spite_of_a_change() {
    let lab = Lab::new();
    lab.sweep("<tasks><task shell='cat in' input='in' stdout='a'/><task shell='echo b' stdout='b'/></tasks>");
    let said = |flags: &[&str]| {
        let run = lab.run(&[&["run", "s.xml"], flags].concat());
        assert_eq!(run.code, 0, "{}", run.stderr);
        ["1 result is out of date", "the output `b` is kept as it was edited"].map(|words| run.stderr.contains(words))
    };
    lab.write("in", "old");
    assert_eq!(said(&[]), [false, false]);
    lab.write("in", "new");
    lab.write("b", "mine");
    said(&["--keep"]);
    assert_eq!(said(&[]), [true, true]);
    assert_eq!(said(&["--rerun-changed"]), [false, true]);
    assert_eq!(said(&["--rerun-changed", "--force"]), [false, false]);
    assert_eq!([lab.read("a"), lab.read("b")], ["new", "b\n"]);
}

#[test]
fn a_file_that_is_removed_during_the_run_is_made_again_for_its_gather() {
    let lab = Lab::new();
    lab.sweep(&format!(
        "<compute><host id='h' cpus='2'/></compute><tasks><env name='CONTROL' value='${{LAB}}'/><task shell='echo 1' stdout='out/1'/>
        <task shell='{UNTIL_GO}; echo 2' stdout='out/2'/><task shell='cat out/*' input='out/*' stdout='all'/></tasks>"
    ));
    let run = lab.start(&["run", "s.xml"]);
    wait_until("the first is done", || {
        lab.folder.join("out/1").exists() && lab.run(&["status", "1"]).json["done"] == 1
    });
    fs::remove_file(lab.folder.join("out/1")).unwrap();
    lab.write("go", "");
    Finished::of(run).exits(0);
    assert_eq!(lab.read("all"), "1\n2\n");
}

#[test]
fn a_glob_or_a_folder_replaces_all_of_its_earlier_result() {
    let lab = Lab::new();
    let run = |output: &str, script: &str| {
        lab.sweep(&format!("<tasks><task id='t' shell='mkdir -p p; cd p; {script}' output='{output}'/></tasks>"));
        lab.run(&["run", "s.xml"]).exits(0);
        contents(&lab.folder.join("p"))
    };
    run("p/*.txt", "touch old.txt");
    assert_eq!(run("p/*.txt", "touch new.txt"), ["new.txt"]);
    assert_eq!(run("p", "mkdir a; touch a/f b"), ["a", "a/f", "b"]);
    assert_eq!(run("p", "mkdir b; touch a b/f"), ["a", "b", "b/f"]);
    assert_eq!(run("p/a/f", "mkdir -p a; touch a/f"), ["a", "a/f", "b", "b/f"]);
    run("p", "touch c");
    lab.write("p/notes", "mine");
    assert_eq!(run("p", "touch d"), ["d", "notes"]);
}

#[test]
fn live_sweeps_clash_on_paths_and_not_on_the_text_of_globs() {
    let lab = Lab::new();
    let submit = |name: &str, output: &str| {
        let script = format!("CONTROL=$LAB; {UNTIL_GO}; mkdir -p out; echo {name} >out/1.csv");
        lab.run(&["submit", "--hosts", "2/local", "--name", name, "--output", output, "--shell", &script])
    };
    submit("a", "out/*.csv").exits(0);
    assert!(submit("b", "out/1.csv").exits(3).to_string().contains("has yet to write"));
    submit("c", "out/1.*").exits(0);
    lab.write("go", "");
    let ends = ["a", "c"].map(|name| lab.run(&["wait", name]).code);
    let winner = ["a", "c"][ends.iter().position(|&code| code == 0).unwrap()];
    assert_eq!((ends[0] + ends[1], lab.read("out/1.csv").trim()), (1, winner));
}

#[test]
fn the_same_command_again_prints_the_same_even_after_clean() {
    let lab = Lab::new();
    let command = ["run", "--param", "n=3,30000,40000", "--shell", "seq {n}; printf '\\377'"];
    let printed = || lab.command(&command).output().unwrap().stdout;
    let first = printed();
    lab.run(&["clean"]).exits(0);
    lab.run(&["clean", "1", "--forget"]).exits(0);
    assert!(first.len() > 300_000 && printed() == first);
    lab.run(&["clean", "--logs"]).exits(0);
    let run = lab.run(&command);
    assert!(run.stderr.contains("what it printed has been removed"));
    assert_eq!(counts(&run.exits(0)), [3, 0, 0, 0]);
}

#[test]
fn a_run_that_cannot_print_fails_and_loses_nothing() {
    let lab = Lab::new();
    let command = ["run", "--", "seq", "100000"];
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(lab.command(&command).stdout(full).output().unwrap().status.code(), Some(3));
    let mut unread = lab.command(&command).spawn().unwrap();
    drop(unread.stdout.take());
    assert_eq!(unread.wait_with_output().unwrap().status.code(), Some(3));
    assert_eq!([lab.printed(&["logs"]), lab.printed(&command)].map(|all| all.lines().count()), [100_000; 2]);
}

#[test]
fn a_result_that_cannot_be_put_in_place_outlasts_its_service_and_is_not_computed_again() {
    let lab = Lab::new();
    lab.sweep(
        "<tasks><task shell='echo >>\"$LAB/ran\"; echo mine >\"$LAB/out\"; echo 1' stdout='out/1'/>
        <task shell='cat out/1' input='out/1' stdout='copy'/></tasks>",
    );
    assert!(text(&lab.run(&["run", "s.xml"]).exits(1)["reason"]).contains("wait in the state folder"));
    wait_until("the service has gone", || lab.service().is_none());
    fs::remove_file(lab.folder.join("out")).unwrap();
    lab.run(&["retry"]).exits(0);
    lab.run(&["wait"]).exits(0);
    assert_eq!([lab.read("copy"), lab.read("ran")], ["1\n", "\n"]);
    assert!(contents(&lab.state().join("parked")).is_empty());
}

/// A project in the folder `p`, whose second task waits for `go`.
fn begin_project(lab: &Lab) {
    lab.write("p/in", "data");
    lab.write(
        "p/s.xml",
        &format!(
            "<apst><compute><host id='h' cpus='2'/></compute><tasks><env name='CONTROL' value='${{LAB}}'/>
            <task shell='echo 1 >>\"$CONTROL/ran\"; cat in' input='in' stdout='out/1'/>
            <task shell='echo 2 >>\"$CONTROL/ran\"; {UNTIL_GO}; echo 2' stdout='out/2'/>
            <task shell='cat in out/*' input='in out/*' stdout='all'/></tasks></apst>"
        ),
    );
    lab.run(&["submit", "p/s.xml"]).exits(0);
    wait_until("one is done and one runs", || {
        lab.run(&["status", "1"]).json["done"] == 1 && lab.read("ran").len() == 4
    });
}

#[test]
fn a_sweep_follows_its_folder_and_its_results_count_in_the_new_place() {
    let lab = Lab::new();
    begin_project(&lab);
    fs::rename(lab.folder.join("p"), lab.folder.join("q")).unwrap();
    lab.write("go", "");
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!((lab.read("q/all").as_str(), lab.folder.join("p").exists()), ("datadata2\n", false));
    // A move to another disk is a copy, which keeps no inode and perhaps no time.
    assert!(Command::new("cp").args(["-r", "q", "r"]).current_dir(&lab.folder).status().unwrap().success());
    fs::remove_dir_all(lab.folder.join("q")).unwrap();
    assert_eq!(counts(&lab.run(&["run", "r/s.xml"]).exits(0)), [0, 3, 0, 0]);
    lab.write("r/in", "other");
    lab.run(&["run", "r/s.xml"]).exits(2);
    assert_eq!(lab.read("ran").len(), 4);
}

#[test]
fn a_folder_that_was_moved_while_the_service_was_away_is_not_made_anew() {
    let lab = Lab::new();
    begin_project(&lab);
    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("the service is gone", || lab.service().is_none());
    fs::rename(lab.folder.join("p"), lab.folder.join("q")).unwrap();
    lab.write("go", "");
    wait_until("it says so", || {
        lab.run(&["status", "1"]).json["reason"].as_str().is_some_and(|it| it.contains("/p is gone"))
    });
    lab.run(&["run", "q/s.xml"]).exits(0);
    assert_eq!(
        (lab.read("q/all").as_str(), lab.read("ran").len(), lab.folder.join("p").exists()),
        ("datadata2\n", 4, false)
    );
    assert_eq!(lab.run(&["status", "1"]).json["state"], "done");
}

#[test]
fn a_task_that_runs_in_its_folder_can_fail_be_moved_and_still_be_judged_rightly() {
    let lab = Lab::new();
    lab.write("p/s.xml", "<apst><tasks><task wd='.' shell='./sim >o' output='o'/></tasks></apst>");
    lab.write("p/sim", "#!/bin/sh\necho part; exit 1\n");
    lab.run(&["run", "p/s.xml"]).exits(1);
    lab.write("p/sim", "#!/bin/sh\necho old\n");
    lab.run(&["run", "p/s.xml"]).exits(0);
    fs::rename(lab.folder.join("p"), lab.folder.join("q")).unwrap();
    lab.write("p/sim", "#!/bin/sh\necho old\n");
    assert!(lab.run(&["plan", "q/s.xml"]).stderr.contains("every task is done already"));
    assert_eq!(counts(&lab.run(&["run", "q/s.xml"]).exits(0)), [0, 1, 0, 0]);
    lab.write("q/sim", "#!/bin/sh\necho new\n");
    assert!(lab.run(&["run", "q/s.xml"]).stderr.contains("q/sim has changed"));
}

#[test]
fn force_covers_only_the_files_that_were_there_when_it_was_given() {
    let lab = Lab::new();
    lab.write("o1", "old");
    lab.write("o2", "old");
    lab.run(&["run", "--force", "--param", "x=1,2", "--stdout", "o{x}", "--shell", "[ -e \"$LAB/ok\" ] && echo new"])
        .exits(1);
    lab.write("o2", "mine");
    lab.write("ok", "");
    let refusal = lab.run(&["retry"]).exits(2).to_string();
    assert!(refusal.contains("`o2`") && !refusal.contains("`o1`"), "{refusal}");
    lab.run(&["retry", "--force"]).exits(0);
    lab.run(&["wait"]).exits(0);
    assert_eq!([lab.read("o1"), lab.read("o2")], ["new\n"; 2]);
}

#[test]
fn force_covers_an_edited_copy_of_an_output_that_now_stays_on_its_host() {
    let lab = Lab::new();
    let describe = |files: &str, word: &str| {
        lab.sweep(&format!(
            "{files}<tasks><task shell='echo {word}' stdout='sum'/><task shell='cat sum' input='sum' stdout='o'/></tasks>"
        ));
    };
    describe("", "old");
    lab.run(&["run", "s.xml"]).exits(0);
    lab.write("sum", "mine");
    describe("<files><file id='sum' download='no'/></files>", "new");
    assert!(lab.run(&["run", "s.xml", "--rerun-changed"]).exits(2).to_string().contains("`sum`"));
    assert_eq!(lab.read("sum"), "mine");
    lab.run(&["run", "s.xml", "--rerun-changed", "--force"]).exits(0);
    assert_eq!((lab.read("o").as_str(), lab.folder.join("sum").exists()), ("new\n", false));
}

#[test]
fn a_task_whose_only_product_was_cleaned_away_is_not_done() {
    let lab = Lab::new();
    lab.sweep("<tasks><task shell='touch undeclared'/><task shell='touch undeclared o' output='o'/></tasks>");
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(lab.run(&["clean"]).exits(0)["hosts"][0]["undone"], 1);
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [1, 1, 0, 0]);
}

#[test]
fn an_output_keeps_its_time_and_is_flushed_with_its_folder_before_it_counts() {
    let lab = Lab::new();
    let trace = lab.state().with_file_name("trace");
    let mut strace = Command::new(program("strace"));
    strace
        .args(["-f", "-y", "-s", "4200", "-e", "trace=fsync,pwrite64", "-o"])
        .arg(&trace)
        .args([env!("CARGO_BIN_EXE_gleaner"), "serve"]);
    let mut service = strace.env("GLEANER_HOME", lab.state()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the service runs", || lab.service().is_some());
    lab.run(&["run", "--output", "d/o", "--shell", "echo mark=12345$((1+1)) >d/o; touch -d @86400 d/o"]).exits(0);
    lab.run(&["shutdown"]).exits(0);
    service.wait().unwrap();
    let calls = fs::read_to_string(trace).unwrap();
    let first = |call: &str, about: &str| {
        calls.lines().position(|line| line.contains(call) && line.contains(about)).expect(about)
    };
    // The store has the task's values from the moment that it calls it done.
    assert!(first("fsync", "/d/o>").max(first("fsync", "/d>")) < first("pwrite64", "123452"));
    assert_eq!(
        fs::metadata(lab.folder.join("d/o"))
            .unwrap()
            .modified()
            .unwrap()
            .duration_since(std::time::UNIX_EPOCH)
            .unwrap()
            .as_secs(),
        86400
    );
}
