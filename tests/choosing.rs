//! What a run is to do: `--rerun` of some tasks, and `--dry-run`, which only says.

use std::fs;

use crate::support::{Lab, contents};
use crate::{AWKWARD, counts, text};

/// Three tasks that each write the number of attempts so far, and one that reads what the second wrote.
fn lab_with_pipeline() -> Lab {
    let lab = Lab::new();
    lab.write("sim", "#!/bin/sh\necho $1 >>\"$LAB/begun\"; grep -c $1 \"$LAB/begun\"\n");
    lab.sweep(
        "<tasks><sweep><param name='x' range='1..3'/>
        <task id='sim-{x}' groups='sims' executable='./sim' arguments='{x}' stdout='out/{x}'/></sweep>
        <task id='copy' executable='cat' arguments='out/2' input='out/2' stdout='copied'/></tasks>",
    );
    lab
}

/// The standard output and the standard error of a dry run.
fn dry_run(lab: &Lab, arguments: &[&str]) -> [String; 2] {
    let done = lab.command(&[&["run", "--dry-run"], arguments].concat()).output().unwrap();
    let printed = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(done.status.success(), "{printed:?}");
    printed
}

#[test]
fn rerun_takes_a_selection_and_brings_its_readers_along() {
    let lab = lab_with_pipeline();
    let rerun = |flags: &[&str]| counts(&lab.run(&[&["run"], flags].concat()).exits(0));
    assert_eq!(rerun(&["s.xml"]), [4, 0, 0, 0]);
    assert_eq!(rerun(&["s.xml", "--rerun", "--where", "x=2"]), [2, 2, 0, 0]);
    assert_eq!(["out/1", "out/2", "copied"].map(|name| lab.read(name)), ["1\n", "2\n", "2\n"]);
    assert_eq!(rerun(&["--rerun", "sim-1", "s.xml", "sim-3"]), [2, 2, 0, 0]);
    assert_eq!(rerun(&["--rerun=x=1", "s.xml"]), [1, 3, 0, 0]);
    assert_eq!(rerun(&["--rerun", "s.xml"]), [4, 0, 0, 0]);
    assert_eq!(rerun(&["s.xml"]), [0, 4, 0, 0]);

    let refused = lab.run(&["run", "s.xml", "--rerun", "--where", "x=7"]).exits(2);
    assert!(text(&refused["errors"][0]["message"]).starts_with("no task has x=7"), "{refused}");
    lab.run(&["run", "s.xml", "--rerun", "--keep"]).exits(2);

    // A change to the tasks that are not selected still needs a decision.
    lab.write("sim", "#!/bin/sh\necho new\n");
    assert!(lab.run(&["run", "s.xml", "--rerun", "sim-1"]).stderr.contains("--rerun-changed"));
    assert_eq!(rerun(&["s.xml", "--rerun", "sim-1", "--keep"]), [1, 3, 0, 0]);
    assert_eq!([lab.read("out/1"), lab.read("out/3")], ["new\n", "3\n"]);
}

#[test]
fn a_dry_run_says_what_would_run_and_why_and_changes_nothing() {
    let lab = lab_with_pipeline();
    let [commands, said] = dry_run(&lab, &["s.xml"]);
    assert_eq!(commands, "./sim 1 >out/1\n./sim 2 >out/2\n./sim 3 >out/3\ncat out/2 >copied\n");
    assert!(said.contains("# Each of 4 tasks would run, as it has no result yet"), "{said}");
    assert_eq!(contents(&lab.folder), ["s.xml", "sim"]);
    assert_eq!(lab.run(&["status"]).exits(0)["sweeps"], serde_json::json!([]));

    lab.run(&["run", "s.xml"]).exits(0);
    fs::remove_file(lab.folder.join("out/3")).unwrap();
    let planned = lab.run(&["run", "s.xml", "--dry-run", "--rerun", "sim-2"]).exits(0);
    let whys = Vec::from_iter(planned["tasks"].as_array().unwrap().iter().map(|task| text(&task["why"])));
    assert_eq!(
        whys,
        ["--rerun selects it", "the output `out/3` is gone", "an input comes from a task that --rerun selects"]
    );

    // Neither the selection above nor --keep here is remembered.
    let script = lab.read("sim");
    lab.write("sim", &format!("{script}# edited\n"));
    assert_eq!(dry_run(&lab, &["s.xml", "--keep"])[0], "./sim 3 >out/3\n");
    let [commands, said] = dry_run(&lab, &["s.xml"]);
    assert!(commands.lines().count() == 4 && said.contains("a run would stop, as what 3 tasks ran with"), "{said}");
    lab.write("sim", &script);
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [1, 3, 0, 0]);
    assert!(dry_run(&lab, &["s.xml"])[1].starts_with("Nothing would run, with 4 tasks done already"));
}

#[test]
fn a_shell_does_with_a_dry_runs_commands_what_the_tasks_do() {
    let lab = Lab::new();
    lab.write("values.txt", &[&AWKWARD[..], &["plain"]].concat().join("\n"));
    let script = "printf '%s\\n' {v} \"<{v}>\" 'in {v}' \"$(printf %s {v})\"; cat <<END\n\"{v}\"\nEND";
    for command in [&["--shell", script][..], &["--", "printf", "%s\\n", "={v}"]] {
        let sweep = [&["--param", "v=@values.txt"], command].concat();
        let [commands, _] = dry_run(&lab, &sweep);
        assert!(!commands.contains("GLEANER") && commands.contains("plain"), "{commands}");
        assert_eq!(lab.paste(&commands), lab.printed(&[&["run", "-k"], &sweep[..]].concat()), "{commands}");
    }
    assert_eq!(dry_run(&lab, &["--param", "x=1,a b", "--shell", "echo {x} | wc"])[0], "echo 1 | wc\necho 'a b' | wc\n");
    assert!(!lab.folder.join("hacked").exists());
}

#[test]
fn a_one_liners_error_names_the_file_or_the_flag_and_not_the_command() {
    let lab = Lab::new();
    lab.write("sim", "#!/bin/sh\necho 1\n");
    lab.write("mine", "kept");
    let said = lab.run(&["run", "--stdout", "mine", "--", "./sim"]).stderr;
    assert!(said.starts_with("error: --stdout: outputs would replace files"), "{said}");
    assert!(dry_run(&lab, &["--stdout", "mine", "--", "./sim"])[1].contains("outputs would replace files"));
    assert!(!dry_run(&lab, &["--force", "--stdout", "mine", "--", "./sim"])[1].contains("replace"));

    lab.run(&["run", "--", "./sim"]).exits(0);
    lab.write("sim", "#!/bin/sh\necho 2\n");
    let said = lab.run(&["run", "--", "./sim"]).stderr;
    assert!(said.lines().next().unwrap().contains("`sim`") && !said.contains("COMMAND"), "{said}");
    assert_eq!(lab.read("mine"), "kept");
}
