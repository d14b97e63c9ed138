//! Sweeps that are given on one line: their flags reach the tasks, and a second run does only what is new.

use serde_json::json;

use crate::support::Lab;
use crate::{AWKWARD, counts, text};

#[test]
fn flags_give_tasks_their_cpus_variables_and_streams() {
    let lab = Lab::new();
    let flags =
        "--hosts 2/local --param x=a/b.fq --cpus 2 --memory 1M --env 'K=v={x:stem} $HOME' --env MINE --stderr {x}.err";
    lab.paste(&format!("MINE='a b' gleaner run {flags} --shell 'echo $GLEANER_CPUS \"$K\" \"$MINE\" >&2'"));
    assert_eq!(lab.read("a/b.fq.err"), "2 v=b $HOME a b\n");
}

#[test]
fn modified_and_gathered_values_stay_data_in_shell_text() {
    let lab = Lab::new();
    lab.write("paths", &String::from_iter(AWKWARD.map(|name| format!("folder/{name}.txt\n"))));
    let printed = lab.printed(&["run", "--param", "f=@paths", "--shell", "printf '%s\\n' \"<{f:stem:all}>\""]);
    assert_eq!(printed, String::from_iter(AWKWARD.map(|name| format!("<{name}>\n"))));
}

#[test]
fn a_larger_sample_runs_only_its_new_points() {
    let lab = Lab::new();
    let run = |first: &str, second: &str, count: &str| {
        counts(
            &lab.run(&["run", "--param", first, "--param", second, "--sample", count, "--", "true", "{lr}", "{n}"])
                .exits(0),
        )
    };
    assert_eq!(run("lr=loguniform:1e-5..1e-1", "n=int:1..4", "5"), [5, 0, 0, 0]);
    assert_eq!(run("n=int:1..4", "lr=loguniform:1e-5..1e-1", "20"), [15, 5, 0, 0]);
}

#[test]
fn raising_a_rows_count_runs_only_its_new_tasks_unless_they_read_it() {
    let lab = Lab::new();
    let run = |count: u32, command: &str| {
        lab.write("t.csv", &format!("s,n\na,{count}\nb,1\n"));
        lab.run(&["run", "--table", "t.csv", "--param", "i=1..{n}", "--", command, "{s}", "{i}"])
    };
    assert_eq!([counts(&run(2, "true").exits(0)), counts(&run(3, "true").exits(0))], [[3, 0, 0, 0], [1, 3, 0, 0]]);
    lab.write("reader", "#!/bin/sh\necho $GLEANER_PARAM_n\n");
    run(2, "./reader").exits(0);
    assert!(text(&run(3, "./reader").exits(2)["errors"][0]["message"]).contains("the column `n` has changed"));
}

#[test]
fn a_gather_runs_again_when_its_rows_or_their_files_change() {
    let lab = Lab::new();
    lab.sweep(
        "<tasks><sweep><table file='t.csv'/><task shell='cat in/{sample}' stdout='c/{group}/{sample}'/>
         <task shell='cat c/{group}/*' input='c/{group}/*' stdout='by-glob/{group}'/>
         <task shell='cat c/{group}/{sample:all}' input='c/{group}/{sample:all}' stdout='by-name/{group}'/></sweep></tasks>",
    );
    for sample in ["a", "b", "c"] {
        lab.write(&format!("in/{sample}"), sample);
    }
    let run = |rows: &str| {
        lab.write("t.csv", &format!("sample,group\n{rows}"));
        lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
        ["by-glob/x", "by-name/x", "by-glob/y", "by-name/y"].map(|file| lab.read(file))
    };
    assert_eq!(run("a,x\nb,y\n"), ["a", "a", "b", "b"]);
    assert_eq!(run("a,x\nb,y\nc,x\n"), ["ac", "ac", "b", "b"]);
    lab.write("in/c", "CC");
    assert_eq!(run("b,y\nc,x\n"), ["CC", "CC", "b", "b"]);
}

#[test]
fn a_line_is_the_same_task_wherever_it_stands() {
    let lab = Lab::new();
    let run = |lines: &str, status| {
        lab.write("cmds.txt", lines);
        lab.run(&["run", "--commands", "cmds.txt"]).exits(status)
    };
    let first = run("echo a | awk '{print $1 \"{x}\"}' >a.txt\n\nexit 7\n", 1);
    assert_eq!((text(&first["failures"][0]["task"]), &*lab.read("a.txt")), ("cmds.txt:3", "a{x}\n"));
    assert_eq!(counts(&run("# new\necho b >b.txt\necho a | awk '{print $1 \"{x}\"}' >a.txt\n", 0)), [1, 1, 0, 0]);
    assert_eq!(lab.paste("echo 'cat b.txt' | gleaner run --commands - --in-place"), "b\n");
}

#[test]
fn the_api_takes_the_same_flags() {
    let lab = Lab::new();
    lab.write("r/a_R1.fq", "");
    lab.printed(&["status"]);
    let check = |flags, texts| {
        let body = json!({ "sweep": { "folder": lab.folder, "flags": flags, "texts": texts } });
        let (status, document) = lab.api("POST", "/check", &body.to_string());
        assert_eq!(status, 200, "{document}");
        document
    };
    let flags = json!({
        "matches": ["r/{s}_R1.fq"], "params": ["n=int:1..9"], "sample": "3", "sample_seed": "1", "cpus": "1", "memory": "1G",
        "env": ["K={n}"], "stderr": "{s}{n}.err", "command": ["true", "{s}"],
    });
    let document = check(flags, json!({}));
    assert_eq!((&document["task_count"], &document["tasks"][0]["argv"]), (&json!(3), &json!(["true", "a"])));
    assert_eq!(check(json!({ "commands": "-" }), json!({ "/dev/stdin": "a\nb\n" }))["tasks"][1]["id"], "stdin:2");
}
