//! What tasks write in a project, and the user's files that it meets here.

use std::fs;

use super::{run_here, says};
use crate::counts;
use crate::support::{Finished, Lab, contents, wait_until};

#[test]
fn two_tasks_that_write_one_file_differently_both_fail_and_all_that_they_wrote_is_kept() {
    let lab = Lab::new();
    lab.write("work.sh", "echo same > common; echo $1 > own$1; echo $1 > model");
    let run = |flags: &[&str]| run_here(&lab, &[&["--param", "x=1..3"], flags].concat(), "sh work.sh {x}");
    assert_eq!(counts(&says(run(&[]), 1, "both wrote `model`, differently")), [0, 0, 3, 0]);
    let kept = lab.folder.join("gleaner-conflicts");
    let models = contents(&kept).into_iter().filter(|path| path.ends_with("/model"));
    let mut texts = Vec::from_iter(models.map(|path| fs::read_to_string(kept.join(path)).unwrap()));
    texts.sort();
    assert_eq!(texts, ["1\n", "2\n", "3\n"]);

    lab.write("work.sh", "echo same > common; echo $1 > own$1; echo $1 > model$1");
    assert_eq!(counts(&run(&[]).exits(0)), [3, 0, 0, 0]);
    assert!(!lab.folder.join("model").exists(), "what a task no longer writes goes");
    assert_eq!(counts(&run(&[]).exits(0)), [0, 3, 0, 0], "tasks that write the same share the file");
    lab.write("work.sh", "echo other > common");
    assert_eq!(counts(&run(&["--rerun-changed"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!(lab.read("common"), "other\n");
}

#[test]
fn a_file_that_a_task_rewrites_comes_back_and_its_original_is_kept_and_used_again() {
    let lab = Lab::new();
    lab.write("table", "mine\n");
    lab.write("add.sh", "echo added >> table");
    let run = |flags| run_here(&lab, flags, "sh add.sh");
    says(run(&[]), 0, "has rewritten `table`; the file as it was is kept as");
    assert_eq!(lab.read("table"), "mine\nadded\n");
    assert_eq!(counts(&run(&[]).exits(0)), [0, 1, 0, 0]);
    assert_eq!(counts(&run(&["--rerun"]).exits(0)), [1, 0, 0, 0]);
    assert_eq!(lab.read("table"), "mine\nadded\n");

    lab.write("table", "edited\n");
    says(run(&[]), 2, "`table` has changed in the project");
    run(&["--rerun-changed", "--force"]).exits(0);
    assert_eq!(lab.read("table"), "edited\nadded\n");
    let projects = lab.state().join("projects");
    let originals = contents(&projects).into_iter().filter(|path| path.contains("/replaced/"));
    let texts = Vec::from_iter(originals.map(|path| fs::read_to_string(projects.join(path)).unwrap()));
    assert_eq!(texts, ["edited\n", "mine\n"]);

    lab.write("add.sh", "true");
    run(&["--rerun-changed"]).exits(0);
    assert_eq!(lab.read("table"), "edited\n");
}

#[test]
fn a_file_that_the_user_edits_or_makes_meanwhile_is_not_replaced() {
    let lab = Lab::new();
    lab.write("notes.txt", "old");
    lab.write("work.sh", "touch \"$LAB/../$1\"; until [ -e \"$LAB/../go\" ]; do sleep 0.05; done; echo task > $1.txt");
    let command = ["run", "--project", "--hosts", "2/local", "--param", "f=notes,fresh", "--shell", "sh work.sh {f}"];
    let running = lab.start(&command);
    wait_until("a task has begun", || ["../notes", "../fresh"].iter().any(|name| lab.folder.join(name).exists()));
    lab.write("notes.txt", "edited");
    lab.write("fresh.txt", "made");
    lab.write("../go", "");
    says(Finished::of(running), 3, "is in the way");
    assert_eq!([lab.read("notes.txt"), lab.read("fresh.txt")], ["edited", "made"]);

    fs::remove_file(lab.folder.join("fresh.txt")).unwrap();
    assert_eq!(counts(&lab.run(&[&command[..], &["--force"]].concat()).exits(0)), [0, 2, 0, 0]);
    assert_eq!([lab.read("notes.txt"), lab.read("fresh.txt")], ["task\n"; 2]);
}

#[test]
fn declared_outputs_streams_and_a_changed_command_work_in_a_project() {
    let lab = Lab::new();
    lab.write("sim", "#!/bin/sh\ncat; echo $2 >> \"a$1\"; echo $2 > \"b$1\"");
    lab.write("in", "read\n");
    let run = |word: &str| {
        lab.sweep(&format!(
            "<tasks project='.'><sweep><param name='x' range='1..2'/>
            <task executable='./sim' arguments='{{x}} {word}' stdin='in' stdout='logs/{{x}}' output='a{{x}}'/></sweep></tasks>"
        ));
        counts(&lab.run(&["run", "s.xml"]).exits(0))
    };
    assert_eq!([run("one"), run("two"), run("two")], [[2, 0, 0, 0], [2, 0, 0, 0], [0, 2, 0, 0]]);
    assert_eq!(["logs/2", "a2", "b2"].map(|name| lab.read(name)), ["read\n", "two\n", "two\n"]);
}

#[test]
fn a_task_goes_on_from_its_checkpoint_which_does_not_come_back() {
    for overlay in ["GLEANER_OVERLAY=yes", "GLEANER_OVERLAY=no"] {
        let lab = Lab::new();
        lab.write(
            "work",
            "#!/bin/sh\nif [ -e state ]; then cat state work > out; exit; fi\ntrap 'echo saved > state; exit' USR1\n\
             echo $PPID $$ > \"$LAB/../begun\"; while :; do sleep 0.05; done",
        );
        lab.run(&["submit", "--project", "--env", overlay, "--checkpoint", "state USR1", "--", "./work"]).exits(0);
        // An agent asks for no checkpoint until it has noted that the task has begun, and so has a descriptor for it.
        wait_until("the agent watches the task", || {
            let begun = fs::read_to_string(lab.folder.join("../begun")).unwrap_or_default();
            let Some((agent, task)) = begun.trim().split_once(' ') else { return false };
            let mut descriptors = fs::read_dir(format!("/proc/{agent}/fdinfo")).unwrap().flatten();
            descriptors
                .any(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains(&format!("Pid:\t{task}\n"))))
        });
        lab.run(&["pause", "--now"]).exits(0);
        wait_until("its checkpoint is here", || {
            contents(&lab.state().join("checkpoints")).iter().any(|path| path.len() > 64)
        });
        lab.run(&["resume"]).exits(0);
        lab.run(&["wait", "--timeout", "100s"]).exits(0);
        assert!(lab.read("out").starts_with("saved\n#!/bin/sh"));
        assert_eq!(contents(&lab.folder), ["out", "work"]);
    }
}
