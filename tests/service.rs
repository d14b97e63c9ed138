//! The commands that are clients of the service.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;

use crate::support::{Finished, Lab, contents, processes_with, wait_until};
use crate::{counts, number, text};

const UNTIL_GO: &str = r#"until [ -e "$LAB/go" ]; do sleep 0.02; done"#;

fn status(lab: &Lab, sweep: &str) -> Value {
    lab.run(&["status", sweep]).exits(0)
}

fn wait_for(lab: &Lab, sweep: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    wait_until(&format!("{field} is {value}"), || lab.run(&["status", sweep]).json[field] == value);
}

#[test]
fn a_submitted_sweep_is_watched_explained_retried_and_forgotten() {
    let lab = Lab::new();
    lab.write("sim", "#!/bin/sh\necho \"out $1\"; echo \"err $1\" >&2; [ \"$1\" != 0.2 ]\n");
    lab.sweep(
        r#"<tasks><sweep><param name="rate" values="0.1 0.2"/><task id="sim/{rate}" executable="./sim" arguments="{rate}" groups="sims"/></sweep>
        <task id="last" after="sim/0.2" executable="true"/></tasks>"#,
    );
    assert_eq!(lab.printed(&["submit", "s.xml"]), "s\n");
    assert_eq!(counts(&lab.run(&["wait"]).exits(1)), [1, 0, 1, 1]);
    assert!(lab.printed(&["status"]).contains("failed  1/3"), "{}", lab.printed(&["status"]));
    assert!(lab.printed(&["why", "s", "last"]).starts_with("last is blocked: it needs sim/0.2, which has failed"));
    assert_eq!(lab.printed(&["logs", "--where", "rate=0.20"]), "out 0.2\n");
    assert_eq!(lab.printed(&["logs", "sim/0.1", "--stderr"]), "err 0.1\n");
    assert_eq!(
        lab.run(&["status", "--group", "sims", "--state", "failed"]).exits(0)["tasks"][0]["attempts"][0]["exit_code"],
        1
    );
    for slip in
        [&["status", "z"][..], &["logs", "s", "--where", "rat=1"], &["why", "s", "lost"], &["cancel", "--group", "sim"]]
    {
        assert!(lab.run(slip).exits(2)["errors"][0]["suggestion"].is_string());
    }

    lab.run(&["shutdown"]).exits(0);
    lab.write("sim", "#!/bin/sh\necho mended\n");
    lab.run(&["retry", "--keep"]).exits(0);
    assert_eq!(
        (counts(&lab.run(&["wait", "s"]).exits(0)), lab.printed(&["logs", "sim/0.2"])),
        ([3, 0, 0, 0], "mended\n".into())
    );
    lab.run(&["retry"]).exits(3);
    lab.run(&["clean", "s", "--forget"]).exits(0);
    assert_eq!(lab.run(&["status"]).exits(0)["sweeps"], Value::Array(Vec::new()));
    assert!(contents(&lab.state().join("local")).iter().all(|path| !path.contains("task")));
    assert_eq!(lab.run(&["run", "--", "true"]).exits(0)["number"], 2);
}

#[test]
fn a_sweep_is_paused_resumed_and_cancelled_in_part_and_whole() {
    let lab = Lab::new();
    let script = r#"touch "$LAB/begun{x}"; until [ -e "$LAB/go{x}" ]; do sleep 0.02; done"#;
    lab.run(&["run", "--detach", "--name", "slow", "--hosts", "1/local", "--param", "x=1..4", "--shell", script])
        .exits(0);
    let begun = || {
        contents(&lab.folder)
            .into_iter()
            .filter_map(|name| Some(name.strip_prefix("begun")?.to_owned()))
            .collect::<Vec<_>>()
    };
    wait_until("one runs", || begun().len() == 1);
    assert_eq!(lab.run(&["pause"]).exits(0)["state"], "paused");
    lab.run(&["shutdown"]).exits(0);
    assert_eq!(status(&lab, "slow")["state"], "paused");
    wait_for(&lab, "slow", "running", 1);
    let first = begun().remove(0);
    lab.write(&format!("go{first}"), "");
    wait_for(&lab, "slow", "done", 1);
    assert!(lab.printed(&["why"]).contains("slow is paused") && begun().len() == 1);

    lab.run(&["resume"]).exits(0);
    wait_until("the second runs", || begun().len() == 2);
    let second = begun().into_iter().find(|x| *x != first).unwrap();
    assert!(lab.run(&["wait", "--timeout", "100ms"]).stderr.contains("not over"));
    assert_eq!(lab.run(&["cancel", "--where", &format!("x={second}")]).exits(0)["cancelled"], 1);
    wait_until("the third runs", || begun().len() == 3);
    let cancelled = lab.run(&["cancel"]).exits(0);
    assert_eq!((text(&cancelled["state"]), &cancelled["cancelled"]), ("cancelled", &3.into()));
    assert!(processes_with(&format!("LAB={}", lab.folder.display())).iter().all(|command| command.contains("gleaner")));
    lab.run(&["wait"]).exits(130);
}

#[test]
fn two_runs_at_once_share_the_slots_and_keep_their_own_environments() {
    let lab = Lab::new();
    let script =
        r#"mkdir "$LAB/slot" && echo $WHO >>"$LAB/order" && sleep 0.05 && [ $WHO = {who} ] && rmdir "$LAB/slot""#;
    let runs = ["a", "b"].map(|who| {
        let mut run = lab.command(&[
            "--json",
            "run",
            "--hosts",
            "1/local",
            "--param",
            &format!("who={who}"),
            "--param",
            "n=1..20",
            "--shell",
            &format!("{UNTIL_GO}; {script}"),
        ]);
        run.env("WHO", who).spawn().unwrap()
    });
    wait_until("both are live", || {
        lab.run(&["status"]).json["sweeps"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|sweep| sweep["state"] == "running")
            .count()
            == 2
    });
    lab.write("go", "");
    assert_eq!(runs.map(|run| counts(&Finished::of(run).exits(0))), [[20, 0, 0, 0]; 2]);
    let first_half = lab.read("order").lines().take(20).filter(|&who| who == "a").count();
    assert!((7..=13).contains(&first_half), "{}", lab.read("order"));
}

#[test]
fn tasks_are_added_to_a_live_sweep_and_none_runs_twice() {
    let (lab, script) = (Lab::new(), format!(r#"echo {{x}} >>"$LAB/begun"; {UNTIL_GO}"#));
    let submit = |values: &str| {
        lab.run(&["submit", "--hosts", "2/local", "--param", values, "--stdout", "out/{x}", "--shell", &script])
            .exits(0)
    };
    assert_eq!(submit("x=3..5")["joined"], false);
    wait_for(&lab, "echo", "running", 2);
    let grown = submit("x=1..6");
    assert_eq!((&grown["joined"], &grown["number"], &grown["total"]), (&true.into(), &1.into(), &6.into()));
    let overlapping = submit("x=6..7");
    assert_eq!((text(&overlapping["name"]), text(&overlapping["state"])), ("echo-2", "waiting"));
    lab.sweep(r#"<tasks><task shell="ls out | grep -c '[1-6]'" input="out/[1-6]" stdout="count"/></tasks>"#);
    assert_eq!(lab.run(&["submit", "--name", "echo", "s.xml"]).exits(0)["total"], 7);

    lab.write("go", "");
    assert_eq!(
        ["echo", "echo-2"].map(|sweep| counts(&lab.run(&["wait", sweep]).exits(0))),
        [[7, 0, 0, 0], [1, 1, 0, 0]]
    );
    assert_eq!((lab.read("begun").lines().count(), lab.read("count").as_str()), (7, "6\n"));
}

#[test]
fn adding_to_a_sweep_changes_neither_what_it_gave_up_nor_its_variables() {
    let lab = Lab::new();
    let task = |id: &str| format!("<task id='{id}' shell='{}'><env name='S' value='${{SEED}}'/></task>", UNTIL_GO);
    lab.sweep(&format!("<tasks>{}{}</tasks>", task("a"), task("b")));
    lab.write("more.xml", &format!("<apst><tasks>{}</tasks></apst>", task("c")));
    let submit = |seed, file| {
        Finished::of(lab.command(&["--json", "submit", "--name", "s", file]).env("SEED", seed).spawn().unwrap())
    };
    submit("1", "s.xml").exits(0);
    assert_eq!(lab.api("POST", "/sweeps/s/cancel?task=a", "").0, 400);
    lab.run(&["cancel", "s", "a"]).exits(0);
    assert!(text(&submit("2", "more.xml").exits(3)["errors"][0]["message"]).contains("${SEED}"));
    let grown = submit("1", "more.xml").exits(0);
    assert_eq!((&grown["total"], &grown["cancelled"]), (&3.into(), &1.into()));
    lab.run(&["cancel"]).exits(0);
}

#[test]
fn a_sweep_that_would_hide_a_failure_waits_and_can_be_cancelled_and_retried() {
    let (lab, script) = (Lab::new(), format!("[ {{x}} != 1 ] && {UNTIL_GO}"));
    let submit = |values| lab.run(&["submit", "--hosts", "3/local", "--param", values, "--shell", &script]).exits(0);
    submit("x=1..2");
    wait_for(&lab, "1", "failed", 1);
    assert_eq!(submit("x=2..3")["state"], "waiting");
    lab.run(&["cancel", "2"]).exits(0);
    lab.write("go", "");
    lab.run(&["wait", "1"]).exits(1);
    lab.run(&["retry", "2"]).exits(0);
    assert_eq!(counts(&lab.run(&["wait", "2", "--timeout", "30s"]).exits(0)), [1, 1, 0, 0]);
}

#[test]
fn hosts_are_added_drained_and_enabled_under_a_live_sweep() {
    let lab = Lab::new();
    lab.sweep("<compute cpus='1'><host id='a'/></compute>");
    lab.write("more.xml", "<apst><compute cpus='1'><host id='b'><command prefix='env'/></host></compute></apst>");
    lab.run(&["submit", "s.xml", "--name", "s", "--param", "x=1..2", "--shell", UNTIL_GO]).exits(0);
    wait_for(&lab, "s", "running", 1);
    assert_eq!(lab.run(&["host", "add", "more.xml"]).exits(0)["hosts"][1]["state"], "connected");
    wait_for(&lab, "s", "running", 2);
    lab.run(&["host", "drain", "--now", "a", "b"]).exits(0);
    wait_for(&lab, "s", "state", "waiting");
    assert!(lab.printed(&["why"]).contains("a is drained") && lab.printed(&["host", "list"]).contains("the pool"));
    lab.run(&["host", "drain", "c"]).exits(2);
    lab.run(&["shutdown"]).exits(0);
    lab.write("go", "");
    lab.run(&["host", "enable", "b"]).exits(0);
    assert_eq!(lab.run(&["wait"]).exits(0)["hosts"][1]["done"], 2);

    let host_of = |word| lab.run(&["run", "--", "echo", word]).exits(0)["hosts"][0]["id"].clone();
    assert_eq!(host_of("pooled"), "b");
    lab.run(&["host", "remove", "b"]).exits(0);
    assert_eq!(host_of("alone"), "local");
}

#[test]
fn a_log_is_followed_from_before_its_task_begins_to_its_end() {
    let lab = Lab::new();
    lab.run(&["submit", "--stdout", "out", "--shell", &format!("echo first; {UNTIL_GO}; echo second")]).exits(0);
    let mut follower = lab.command(&["logs", "--follow"]).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!((lines.next().unwrap(), lab.printed(&["logs"])), ("first".into(), "first\n".into()));
    lab.write("go", "");
    assert_eq!((Vec::from_iter(lines), follower.wait().unwrap().code()), (vec!["second".to_owned()], Some(0)));
}

#[test]
fn a_live_sweep_is_forecast_and_a_command_and_a_webhook_are_told_of_its_deadline_and_its_end() {
    let (lab, hook) = (Lab::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, notify) = (
        format!("http://{}/hook", hook.local_addr().unwrap()),
        r#"echo "$GLEANER_EVENT $GLEANER_SWEEP" >>told; cat >document"#,
    );
    let flags = [
        "--name",
        "s",
        "--deadline",
        "1m",
        "--notify",
        notify,
        "--webhook",
        &url,
        "--hosts",
        "1/local",
        "--param",
        "x=1..3",
        "--cost",
        "1h",
    ];
    lab.run(&[&["submit"], &flags[..], &["--shell", UNTIL_GO]].concat()).exits(0);
    let posted = |answer: &str| {
        let (mut stream, mut request) = (hook.accept().unwrap().0, Vec::new());
        while !request.ends_with(b"}") {
            let mut piece = [0; 4096];
            let length = stream.read(&mut piece).unwrap();
            request.extend(&piece[..length]);
        }
        write!(stream, "HTTP/1.1 {answer}\r\nconnection: close\r\n\r\n").unwrap();
        serde_json::from_str::<Value>(String::from_utf8(request).unwrap().split_once("\r\n\r\n").unwrap().1).unwrap()["event"].clone()
    };
    assert_eq!([posted("500 Broken"), posted("200 OK")], ["deadline_in_doubt"; 2]);
    let forecast = lab.run(&["forecast", "s", "--deadline", "900d"]).exits(0);
    assert!(number(&forecast["seconds"]["p50"]) > 600.0 && forecast["deadline_probability"] == 1.0, "{forecast}");
    assert_eq!(lab.run(&["plan", "s"]).exits(0)["assignments"].as_array().unwrap().len(), 3);

    lab.write("go", "");
    assert_eq!(posted("200 OK"), "ended");
    wait_until("the command has run", || {
        fs::read_to_string(lab.folder.join("document")).is_ok_and(|document| document.contains(r#""state":"done""#))
    });
    assert_eq!(lab.read("told"), "deadline_in_doubt s\nended s\n");
}

#[test]
fn a_pipe_can_hold_parameters_and_a_long_state_path_does_no_harm() {
    let lab = Lab::new();
    let mut run = lab.command(&["run", "--hosts", "1/local", "--param", "x=@/dev/stdin", "--", "echo", "{x}"]);
    let mut run = run
        .env("GLEANER_HOME", lab.state().join("long".repeat(40)))
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    run.stdin.take().unwrap().write_all(b"piped\n").unwrap();
    assert_eq!(run.wait_with_output().unwrap().stdout, b"piped\n");
}

#[test]
fn a_connection_that_sends_no_request_is_closed() {
    let lab = Lab::new();
    let url = lab.run(&["ui", "--no-open"]).exits(0)["url"].take();
    let mut idle = std::net::TcpStream::connect(text(&url).split('/').nth(2).unwrap()).unwrap();
    idle.set_read_timeout(Some(std::time::Duration::from_secs(100))).unwrap();
    write!(idle, "GET / HTTP/1.1\r\n").unwrap();
    idle.read_to_end(&mut Vec::new()).expect("the service hangs up");
}
