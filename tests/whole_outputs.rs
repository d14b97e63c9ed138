//! What a host takes for a task's output: all that it wrote, with its times, and nothing that is cut short or old.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::{Finished, Lab, contents, wait_until};
use crate::{counts, text};

const AGENT_OR_NONE: [&str; 2] = ["", "agent='/bin/false'"];

fn write_sweep(lab: &Lab, agent: &str, tasks: &str) {
    let tasks = tasks.replace('&', "&amp;");
    lab.sweep(&format!("<compute><host id='h' cpus='2' {agent}/></compute><tasks>{tasks}</tasks>"));
}

fn run(lab: &Lab, agent: &str, tasks: &str) -> Finished {
    write_sweep(lab, agent, tasks);
    lab.run(&["run", "s.xml"])
}

fn reasons(run: &Value) -> Vec<&str> {
    let mut reasons =
        Vec::from_iter(run["failures"].as_array().unwrap().iter().map(|failure| text(&failure["reason"])));
    reasons.sort_unstable();
    reasons
}

#[test]
fn writing_to_a_stream_by_name_loses_nothing() {
    let script = "echo 1; echo a >&2; echo 2 >/dev/stdout; echo b >/dev/stderr; echo 3; echo c >&2";
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        let tasks = format!(
            "<task id='printed' shell='{script}'/><task shell='{script}' stdout='out' stderr='err'/>
            <task shell='{script}' stdout='both' stderr='both'/><task shell='seq 500000 | tee /dev/stderr' stdout='o' stderr='e'/>"
        );
        run(&lab, agent, &tasks).exits(0);
        assert_eq!(["out", "err", "both"].map(|name| lab.read(name)), ["1\n2\n3\n", "a\nb\nc\n", "1\na\n2\nb\n3\nc\n"]);
        assert!(lab.read("o").lines().count() == 500_000 && lab.read("o") == lab.read("e"));
        let logs = lab.run(&["logs", "s", "printed"]).exits(0);
        assert_eq!([&logs["tasks"][0]["stdout"], &logs["tasks"][0]["stderr"]], ["1\n2\n3\n", "a\nb\nc\n"]);
    }
}

#[test]
fn an_output_that_only_its_owner_may_read_stays_so() {
    let script = "umask 022; mkdir -p out/keys; echo >out/open; echo >out/keys/in; echo >key; echo >tool; \
                  head -c 5000000 /dev/zero >out/large; chmod 600 key out/large; chmod 700 tool out/keys";
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        run(&lab, agent, &format!("<task output='out key tool' stdout='printed' shell='{script}'/>")).exits(0);
        let mode = |name: &str| fs::metadata(lab.folder.join(name)).unwrap().mode() & 0o777;
        let private = ["key", "out/large", "out/keys/in", "tool", "out/keys"].map(mode);
        assert_eq!(private, [0o600, 0o600, 0o600, 0o700, 0o700], "{agent}");
        assert_eq!(["out/open", "printed"].map(mode), [mode("s.xml"); 2], "{agent}");
    }
}

#[test]
fn output_that_a_full_disk_cut_short_is_no_result() {
    let cases = [
        ("", "stdout='out' shell='seq 2000000; true'"),
        ("", "output='out' shell='seq 2000000 >out; true'"),
        // The disk has room again when the task ends.
        ("", "output='out' shell='cat /dev/zero >junk; seq 2000 >out; sleep 1; rm junk'"),
        (AGENT_OR_NONE[1], "stdout='out' shell='seq 2000000; true'"),
        (AGENT_OR_NONE[1], "output='out' shell='seq 2000000 >out; true'"),
    ];
    for (agent, task) in cases {
        let lab = Lab::new();
        // Every login sees the one small disk, as the service itself runs in the namespace.
        let script = r#"mkdir disk && mount -t tmpfs -o size=8M small disk && "$0" submit s.xml >/dev/null 2>&1 || exit
            until "$0" --json status s --tasks | grep -E '"outcome": *"(done|failed|evicted)"' >/dev/null; do sleep 0.1; done
            "$0" --json status s --tasks; exec >/dev/null 2>&1; "$0" cancel; "$0" shutdown"#;
        lab.sweep(&format!(
            "<storage><disk id='d' datadir='{}/disk'/></storage><compute><host id='h' disk='d' {agent}/></compute>
            <tasks><task {task}/></tasks>",
            lab.folder.display()
        ));
        let Some(said) = lab.in_namespace(script) else { return };
        let status: Value = serde_json::from_str(&said).unwrap_or_else(|_| panic!("{said}"));
        let attempt = &status["tasks"][0]["attempts"][0];
        assert_eq!(attempt["outcome"], if agent.is_empty() { "evicted" } else { "failed" }, "{task}");
        assert!(text(&attempt["reason"]).ends_with("is full") && !lab.folder.join("out").exists(), "{attempt}");
    }
}

#[test]
fn a_limit_on_file_sizes_holds_for_the_streams() {
    let lab = Lab::new();
    let run = run(&lab, "setup='ulimit -f 100'", "<task shell='seq 100000; true' stdout='out'/>").exits(1);
    assert!(reasons(&run)[0].ends_with("file too large"), "{run}");
}

#[test]
fn old_files_in_a_wd_are_no_outputs_and_stay_where_they_are() {
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        let old = ["name", "folder/old", "glob-old", "mixed/old", "mixed/same", "part-old", "linked", "stream"];
        for name in old {
            lab.write(&format!("place/{name}"), "old\n");
        }
        let tasks = "<task wd='place' shell='true' output='name'/>
            <task wd='place' shell='touch folder/tmp; rm folder/tmp' output='folder'/>
            <task wd='place' shell='true' output='glob-*'/>
            <task wd='place' shell='ln linked second' output='linked'/>
            <task wd='place' shell='echo old >mixed/same; echo new >mixed/new' output='mixed'/>
            <task wd='place' shell='echo new >part-new' output='part-*'/>
            <task wd='place' shell='true' stdout='stream'/>";
        let run = run(&lab, agent, tasks);
        assert!(run.stderr.contains("place/mixed/old was there before"), "{}", run.stderr);
        let missing =
            ["folder", "glob-*", "linked", "name"].map(|name| format!("it did not write its output `{name}`"));
        assert_eq!(reasons(&run.exits(1)), missing);
        let published = contents(&lab.folder).into_iter().filter(|path| !path.starts_with("place"));
        assert_eq!(Vec::from_iter(published), ["mixed", "mixed/new", "mixed/same", "part-new", "s.xml", "stream"]);
        assert_eq!(lab.read("stream"), "");
        assert!(old[..7].iter().all(|name| lab.read(&format!("place/{name}")) == "old\n"));
    }
}

#[test]
fn a_task_that_makes_the_same_files_again_in_its_wd_has_written_them() {
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        lab.write("place/source/file", "same\n");
        let script = "cp -p source/file copy; ln -sfn source link; mkdir -p empty";
        run(&lab, agent, &format!("<task wd='place' shell='{script}' output='copy link empty'/>")).exits(0);
        assert_eq!(counts(&lab.run(&["run", "s.xml", "--rerun"]).exits(0)), [1, 0, 0, 0]);
        assert_eq!([lab.read("copy"), lab.read("link/file")], ["same\n"; 2]);
    }
}

#[test]
fn a_task_that_goes_on_from_a_checkpoint_in_its_wd_keeps_its_earlier_outputs() {
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        lab.write("place/log", "of another run\n");
        lab.write("place/parts/old", "");
        lab.write(
            "task",
            "#!/bin/sh\nif [ -e state ]; then echo second; echo 2 >parts/2; exit; fi
            trap 'exit' USR1; echo first; echo 1 >parts/1; echo 1 >early; echo saved >state; touch \"$LAB/begun\"
            while :; do sleep 0.1; done\n",
        );
        let task =
            "<task wd='place' executable='./task' output='early parts' stdout='log' checkpoint='state log USR1'/>";
        write_sweep(&lab, agent, task);
        lab.run(&["submit", "s.xml"]).exits(0);
        wait_until("the task runs", || lab.folder.join("begun").exists());
        lab.run(&["pause", "--now"]).exits(0);
        let outcome = || lab.run(&["status", "s", "--tasks"]).json["tasks"][0]["attempts"][0]["outcome"].clone();
        wait_until("it has left", || outcome() == "evicted" || outcome() == "cancelled" || outcome() == "lost");
        lab.run(&["resume"]).exits(0);
        lab.run(&["wait", "--timeout", "100s"]).exits(0);
        assert_eq!([lab.read("log"), lab.read("early")], ["first\nsecond\n", "1\n"]);
        assert_eq!(contents(&lab.folder.join("parts")), ["1", "2"]);

        // The finished task's files are old ones for the next run, although it finds the same checkpoint.
        assert_eq!(reasons(&lab.run(&["run", "s.xml", "--rerun"]).exits(1)), ["it did not write its output `early`"]);
    }
}

#[test]
fn a_task_does_not_add_to_a_stream_that_was_cut_short_before_its_checkpoint() {
    let lab = Lab::new();
    lab.write("place/task", "#!/bin/sh\n[ -e state ] || { echo saved >state; seq 100000; }\n");
    let task = "<task wd='place' shell='./task' stdout='log' checkpoint='state log' retries='1'/>";
    let run = run(&lab, "setup='ulimit -f 100'", task).exits(1);
    assert!(reasons(&run)[0].contains("before its checkpoint was cut short"), "{run}");
}

#[test]
fn inputs_keep_their_times_also_when_a_large_copy_is_used_again() {
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        let files = [("small", 1, 1_600_000_000), ("large", 4 << 20, 1_700_000_000), ("twin", 4 << 20, 1_500_000_000)];
        for (name, size, seconds) in files {
            lab.write(name, &"a".repeat(size));
            let time = SystemTime::UNIX_EPOCH + Duration::new(seconds, 250_000_000);
            File::open(lab.folder.join(name)).unwrap().set_modified(time).unwrap();
        }
        let tasks = "<task id='a' input='small large' shell='stat -c %.2Y small large' stdout='first'/>
            <task after='a' input='twin' shell='stat -c %.2Y twin' stdout='second'/>";
        run(&lab, agent, tasks).exits(0);
        assert_eq!([lab.read("first"), lab.read("second")], ["1600000000.25\n1700000000.25\n", "1500000000.25\n"]);
    }
}

#[test]
fn a_checkpoint_keeps_its_times_and_its_stdout_is_added_to() {
    let lab = Lab::new();
    lab.write(
        "task",
        "#!/bin/sh\nif [ -e state ]; then stat -c %Y state >/dev/stdout; exit; fi
        trap 'seq 30000; touch -d @1600000000 state; exit' USR1; touch \"$LAB/begun\"; while :; do sleep 0.1; done\n",
    );
    write_sweep(&lab, "", "<task shell='./task; exit' input='task' stdout='log' checkpoint='state log USR1'/>");
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("the task runs", || lab.folder.join("begun").exists());
    lab.run(&["pause", "--now"]).exits(0);
    let outcome = || lab.run(&["status", "s", "--tasks"]).json["tasks"][0]["attempts"][0]["outcome"].clone();
    wait_until("it has left", || outcome() == "evicted");
    lab.run(&["resume"]).exits(0);
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    let log = fs::read_to_string(lab.folder.join("log")).unwrap();
    assert!(log.starts_with("1\n2\n") && log.ends_with("\n30000\n1600000000\n"), "{} bytes", log.len());
}
