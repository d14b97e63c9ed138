//! Files, failures and dependencies, on this machine.

use std::path::Path;

use crate::support::{Finished, Lab, contents};
use crate::{counts, text};

#[test]
fn the_one_line_form_prints_what_tasks_print() {
    let lab = Lab::new();
    let done = lab
        .command(&["run", "--hosts", "1/local", "--param", "x=08..10", "--param", "y=a b", "--", "echo", "{x}:{y}"])
        .output()
        .unwrap();
    assert_eq!(
        (done.status.code(), String::from_utf8(done.stdout).unwrap().as_str()),
        (Some(0), "08:a b\n09:a b\n10:a b\n")
    );
}

#[test]
fn folders_globs_and_parent_paths_go_there_and_back_with_or_without_an_agent() {
    for host in ["<host id='h'/>", "<host id='h' agent='/bin/false'><command prefix='env VIA=prefix'/></host>"] {
        let lab = Lab::new();
        lab.write("data/a.txt", "a\n");
        lab.write("data/skipped.bin", "x");
        lab.write(
            "job/make",
            "#!/bin/sh\nmkdir -p tree/empty; cp \"$0\" tree/copy; ls ../data >part-1; cat >part-2; echo oops >&2\n",
        );
        lab.write(
            "job/s.xml",
            &format!(
                r#"<apst><compute>{host}</compute><tasks>
                <task shell="cat part-*; test -x tree/copy -a -d tree/empty" input="part-* tree/ ../data/a.txt" stdout="../all"/>
                <task executable="./make" input="../data/*.txt" stdin="../data/a.txt" output="tree/ part-*" stderr="log/err"/>
                </tasks></apst>"#
            ),
        );
        assert_eq!(counts(&lab.run(&["run", "job/s.xml"]).exits(0)), [2, 0, 0, 0]);
        assert_eq!([lab.read("all"), lab.read("job/log/err")], ["a.txt\na\n", "oops\n"]);
        assert_eq!(contents(&lab.folder.join("job/tree")), ["copy", "empty"]);
    }
}

#[test]
fn failures_stay_distinct_and_block_only_what_waits_for_them() {
    let lab = Lab::new();
    lab.sweep(
        r#"<tasks>
        <task id="code" shell="seq 30 >&amp;2; echo half >result; exit 255" output="result"/>
        <task id="signal" shell="kill -SEGV $$"/>
        <task id="slow" shell="trap 'exit 0' TERM; sleep 600 &amp; wait" timeout="200ms"/>
        <task id="silent" executable="true" output="never"/>
        <task id="absent" executable="no-such-program"/>
        <task id="behind" executable="cat" stdin="result"/>
        <task id="flaky" shell="echo >>&quot;$LAB/tries&quot;; [ $(wc -l &lt;&quot;$LAB/tries&quot;) = 3 ]" retries="2"/>
        </tasks>"#,
    );
    let run = lab.run(&["run", "s.xml"]);
    assert!(run.stderr.contains("code failed on local: exit code 255\n  | 21\n"), "{}", run.stderr);
    let run = run.exits(1);
    assert_eq!(counts(&run), [1, 0, 5, 1]);
    let failure =
        |task: &str| run["failures"].as_array().unwrap().iter().find(|failure| failure["task"] == task).unwrap();
    let reasons = ["signal", "slow", "silent", "absent"].map(|task| text(&failure(task)["reason"]));
    let expected = [
        "killed by signal 11 (SIGSEGV)",
        "timed out",
        "it did not write its output `never`",
        "the program `no-such-program` was not found",
    ];
    assert_eq!(reasons, expected);
    assert!(!lab.folder.join("result").exists(), "a failed attempt publishes nothing");

    let kept = Path::new(text(&failure("code")["kept"]));
    assert_eq!(std::fs::read_to_string(kept.join("task/result")).unwrap(), "half\n");
    lab.run(&["clean"]).exits(0);
    assert!(!kept.exists());
}

#[test]
fn undeclared_files_and_long_error_output_are_kept_and_reported() {
    let lab = Lab::new();
    let run = lab.run(&["run", "--output", "wanted", "--shell", "touch wanted; echo x >extra; seq 50000 >&2"]).exits(0);
    assert_eq!(
        run["undeclared"][0]["files"],
        serde_json::json!(["extra", "its stderr, of which only the end was shown"])
    );
    assert_eq!(contents(Path::new(text(&run["undeclared"][0]["kept"]))), ["stderr", "stdout", "task", "task/extra"]);
}

#[test]
fn inputs_are_snapshotted_on_submission() {
    let lab = Lab::new();
    lab.write("in", "before");
    lab.sweep(
        r#"<tasks><task id="edit" shell="echo after >&quot;$LAB/in&quot;"/><task after="edit" executable="cat" stdin="in" stdout="out"/></tasks>"#,
    );
    lab.run(&["submit", "s.xml"]).exits(0);
    lab.run(&["wait"]).exits(0);
    assert_eq!(lab.read("out"), "before");
}

#[test]
fn files_can_live_on_a_disk_stay_there_or_only_order_tasks() {
    let lab = Lab::new();
    lab.write("disk/mesh", "mesh\n");
    lab.write("place/own", "own\n");
    lab.sweep(
        r#"<storage><disk id="d" datadir="disk"/></storage><compute><host id="far"/><host id="near" disk="d"/></compute>
        <files><file id="mesh" transfer="no"><copy disk="d"/></file><file id="middle" download="no"/><file id="token" transfer="no" download="no"/></files>
        <tasks><task shell="cat own; ls &quot;$LAB/last&quot; | wc -l" input="token" wd="place" stdout="in-place"/>
        <task shell="cat middle" input="middle" stdout="last" output="token" host="far"/>
        <task shell="cat mesh; echo $GLEANER_HOST" input="mesh" stdout="middle"/></tasks>"#,
    );
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!(
        ["last", "in-place", "place/in-place"].map(|name| lab.read(name)),
        ["mesh\nnear\n", "own\n1\n", "own\n1\n"]
    );
    assert!(!lab.folder.join("middle").exists() && !lab.folder.join("disk/middle").exists());

    std::fs::remove_file(lab.folder.join("last")).unwrap();
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [2, 1, 0, 0], "what was not downloaded is made again");
}

#[test]
fn a_task_that_no_host_fits_is_reported_and_the_rest_run() {
    let lab = Lab::new();
    lab.sweep(r#"<tasks><task id="huge" executable="true" memory="900T"/><task executable="true"/></tasks>"#);
    let run = lab.run(&["run", "s.xml"]);
    assert!(run.stderr.contains("could run 1 task, such as huge"), "{}", run.stderr);
    assert_eq!(counts(&run.exits(3)), [1, 0, 0, 1]);
}

#[test]
fn outputs_arrive_when_the_state_folder_is_on_another_file_system() {
    let (lab, state) = (Lab::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let run = |flags: &[&str]| {
        let mut command = lab
            .command(&[&["--json", "run", "--output", "d", "--shell", "mkdir -p d/e; echo x >d/e/f"], flags].concat());
        counts(&Finished::of(command.env("GLEANER_HOME", state.path()).spawn().unwrap()).exits(0))
    };
    assert_eq!([run(&[]), run(&[]), run(&["--rerun"])], [[1, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]);
    assert_eq!(contents(&lab.folder), ["d", "d/e", "d/e/f"]);
}

#[test]
fn long_or_binary_output_is_passed_on_whole_and_a_full_disk_is_an_error() {
    let lab = Lab::new();
    let done = lab.command(&["run", "--shell", "printf '\\377'; head -c 3000000 /dev/zero"]).output().unwrap();
    assert!(done.status.success() && done.stdout == [vec![0xff], vec![0; 3_000_000]].concat());
    let mut to_full_disk = lab.command(&["run", "--", "echo", "x"]);
    assert_eq!(
        to_full_disk.stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap().status.code(),
        Some(3)
    );
}

#[test]
fn a_link_to_nowhere_is_skipped() {
    let lab = Lab::new();
    lab.write("model/sim.sh", "ls -A model");
    std::os::unix::fs::symlink("nowhere", lab.folder.join("model/.#sim.sh")).unwrap();
    let run = lab.run(&["run", "--input", "model", "--stdout", "out", "--", "sh", "model/sim.sh"]);
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!(lab.read("out"), "sim.sh\n");
}

#[test]
fn tidying_never_follows_a_link_and_a_remote_folder_can_be_made_again() {
    for agent in ["", "agent='/bin/false'"] {
        let lab = Lab::new();
        lab.write("real/a.csv", "mine");
        lab.write("real/notes", "");
        lab.sweep(&format!(
            r#"<storage><disk id="d" datadir="disk"/></storage><compute><host id="h" disk="d" {agent}/></compute>
            <files><file id="o" download="no"/></files>
            <tasks><task shell="ln -s &quot;$LAB/real&quot; link" output="l*/*.csv"/><task shell="mkdir o; touch o/f" output="o"/></tasks>"#
        ));
        lab.run(&["run", "s.xml"]).exits(0);
        lab.run(&["run", "s.xml", "--rerun"]).exits(0);
        assert_eq!([lab.read("real/a.csv"), lab.read("link/a.csv")], ["mine"; 2]);
        assert_eq!(contents(&lab.folder.join("disk/o")), ["f"]);
    }
}

#[test]
fn a_reader_sees_what_another_reader_of_its_folder_wrote_there() {
    let lab = Lab::new();
    lab.write("data/seed", "");
    lab.sweep(r#"<tasks input="data/"><task shell="touch data/grown" output="data/grown"/><task shell="ls data" stdout="seen"/></tasks>"#);
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(lab.read("seen"), "grown\nseed\n");
}
