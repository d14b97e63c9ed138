//! `service.log`, `-v` and `GLEANER_LOG`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::support::{Finished, Lab, exchange, wait_until};
use crate::text;

fn log(lab: &Lab) -> String {
    fs::read_to_string(lab.state().join("service.log")).unwrap()
}

fn run_with_filter(lab: &Lab, filter: &str, arguments: &[&str]) -> Finished {
    Finished::of(lab.command(&[&["--json"], arguments].concat()).env("GLEANER_LOG", filter).spawn().unwrap())
}

#[test]
fn a_service_logs_at_the_level_of_the_command_that_started_it() {
    const REQUEST: &str = "method=GET route=\"/api/v1/sweeps\" status=200";
    let lab = Lab::new();
    // `host add` is no `run`, so its service stays.
    let quiet = lab.run(&["host", "add", "local"]);
    assert!(!quiet.stderr.contains("INFO") && !quiet.stderr.contains("DEBUG"), "{}", quiet.stderr);
    let verbose = lab.run(&["status", "-v"]);
    assert!(verbose.stderr.contains("DEBUG"), "{}", verbose.stderr);
    lab.run(&["shutdown"]).exits(0);
    assert!(log(&lab).contains("service started") && log(&lab).contains("service stopped"), "{}", log(&lab));
    assert!(!log(&lab).contains("DEBUG"), "{}", log(&lab));

    lab.run(&["-v", "status"]).exits(0);
    lab.run(&["shutdown"]).exits(0);
    assert!(log(&lab).contains(REQUEST), "{}", log(&lab));

    fs::remove_file(lab.state().join("service.log")).unwrap();
    run_with_filter(&lab, "warn,gleaner_http=debug", &["status"]).exits(0);
    assert!(log(&lab).contains(REQUEST) && !log(&lab).contains("service started"), "{}", log(&lab));
}

#[test]
fn a_bad_filter_is_bad_input_and_a_flag_after_the_dashes_is_the_tasks() {
    let lab = Lab::new();
    let refusal = run_with_filter(&lab, "debgu", &["status"]).exits(2);
    assert!(text(&refusal["errors"][0]["message"]).contains("GLEANER_LOG=\"debgu\""), "{refusal}");
    assert_eq!(lab.service(), None);

    let checked = lab.run(&["check", "--", "ls", "-v", "--verbose"]);
    assert_eq!(checked.stderr, "");
    assert_eq!(checked.exits(0)["tasks"][0]["argv"], serde_json::json!(["ls", "-v", "--verbose"]));
}

#[test]
fn the_log_is_private_and_rotated_while_the_service_runs_and_its_standard_error_follows() {
    let lab = Lab::new();
    lab.run(&["-v", "host", "add", "local"]).exits(0);
    let service = lab.service().unwrap();
    let path = lab.state().join("service.log");
    for _ in 0..5 {
        fs::File::options().write(true).open(&path).unwrap().set_len(5 << 20).unwrap();
        assert_eq!(lab.api("GET", "/health", "").0, 200);
        assert!(log(&lab).len() < 1 << 20 && log(&lab).contains("/api/v1/health"));
    }
    for name in ["service.log", "service.log.1", "service.log.2", "service.log.3"] {
        assert_eq!(fs::metadata(lab.state().join(name)).unwrap().mode() & 0o777, 0o600);
    }
    assert!(!lab.state().join("service.log.4").exists());
    assert_eq!(fs::read_link(format!("/proc/{service}/fd/2")).unwrap(), path.canonicalize().unwrap());
}

#[test]
fn a_log_on_a_full_disk_stops_nothing() {
    let lab = Lab::new();
    fs::create_dir(lab.state()).unwrap();
    std::os::unix::fs::symlink("/dev/full", lab.state().join("service.log")).unwrap();
    assert_eq!(lab.run(&["-vv", "run", "--param", "x=1..3", "--", "echo", "{x}"]).exits(0)["done"], 3);
}

#[test]
fn the_most_detailed_log_holds_no_secret_and_no_forged_line_and_the_terminal_gets_the_same() {
    let lab = Lab::new();
    let terminal = lab.folder.join("terminal");
    let mut service = lab.command(&["--json", "serve", "--listen", "0", "-vv"]);
    let mut service = service.stderr(fs::File::create(&terminal).unwrap()).spawn().unwrap();
    let ready = BufReader::new(service.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let ready: Value = serde_json::from_str(&ready).unwrap();
    let address = text(&ready["url"]).trim_start_matches("http://");
    let token = fs::read_to_string(lab.state().join("token")).unwrap().trim().to_owned();
    for (given, status) in [(token.as_str(), 404), ("SECRET-guess", 401)] {
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {given}\r\n");
        let path = "/api/v1/sweeps/none/tasks?where=x=SECRET-query";
        assert_eq!(exchange(TcpStream::connect(address).unwrap(), &headers, "GET", path, "").0, status);
    }

    // This webhook hangs up, so that its failure is logged too.
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    receiver.set_nonblocking(true).unwrap();
    let webhook = format!("http://me:SECRET-password@{}/SECRET-path", receiver.local_addr().unwrap());
    let arguments =
        ["--json", "run", "--webhook", &webhook, "--param", "x=a\nforged", "--shell", ": SECRET-word {x}; false"];
    Finished::of(lab.command(&arguments).env("PASSWORD", "SECRET-variable").spawn().unwrap()).exits(1);
    wait_until("the webhook is called", || receiver.accept().is_ok());
    lab.run(&["shutdown"]).exits(0);
    service.wait().unwrap();

    let (log, terminal) = (log(&lab), fs::read_to_string(terminal).unwrap());
    assert!(log.contains("route=\"/api/v1/sweeps/{sweep}/tasks\" status=404") && log.contains("status=401"), "{log}");
    assert!(!log.contains("SECRET") && !log.contains(&token), "{log}");
    for line in log.lines() {
        assert!(line[..29].parse::<jiff::Timestamp>().is_ok() && terminal.contains(line), "{line}");
    }
}

#[test]
fn the_log_tells_a_sweeps_story_by_its_name_without_secrets_or_successful_tasks() {
    let lab = Lab::new();
    lab.write("task", "#!/bin/sh\nuntil [ -e \"$LAB/go\" ]; do sleep 0.02; done; [ \"$1\" != 7 ] || exit 3\n");
    lab.sweep(
        "<tasks><env name='LAB' value='${LAB}'/><env name='KEY' value='secret-value'/>
        <sweep><param name='x' range='1..40'/><task executable='./task' arguments='{x} secret-argument'/></sweep></tasks>",
    );
    lab.run(&["submit", "s.xml", "--name", "story"]).exits(0);
    wait_until("a task runs", || lab.api("GET", "/sweeps/story", "").1["running"].as_u64() > Some(0));
    for command in [&["pause", "story"][..], &["shutdown"], &["resume", "story"]] {
        lab.run(command).exits(0);
    }
    lab.write("go", "");
    lab.run(&["wait", "story"]).exits(1);
    lab.run(&["retry", "story"]).exits(0);
    lab.run(&["wait", "story"]).exits(1);
    lab.run(&["shutdown"]).exits(0);

    let log = log(&lab);
    let mut story = log.lines().filter(|line| line.contains("sweep=story"));
    assert!(story.clone().count() < 30 && !log.contains("secret"), "{log}");
    for words in [
        &["sweep submitted", "tasks=40", "hosts=1"][..],
        &["host joined", "host="],
        &["sweep paused"],
        &["sweep taken up after a restart", "open=40"],
        &["sweep resumed"],
        &["attempt failed", "task=", "host=", "3"],
        &["sweep ended", "39 done", "1 failed"],
        &["sweep retried", "open=1"],
        &["sweep ended"],
    ] {
        assert!(story.any(|line| words.iter().all(|word| line.contains(word))), "no {words:?} in its place:\n{log}");
    }
}

#[test]
fn neither_a_failing_setup_nor_a_parameter_reaches_the_log() {
    let lab = Lab::new();
    let setup = "echo \"bad key $KEY\"; false SECRET-word";
    let run = [
        "--json",
        "-vv",
        "run",
        "--hosts",
        "local",
        "--setup",
        setup,
        "--param",
        "token=SECRET-value",
        "--",
        "true",
        "{token}",
    ];
    let failed = Finished::of(lab.command(&run).env("KEY", "SECRET-variable").spawn().unwrap());
    assert!(failed.code != 0 && failed.json.to_string().contains("SECRET-variable"), "{}", failed.json);

    // A file that comes to stand in an output's place makes the result wait.
    let shell = ": {token}; echo mine >out; echo theirs >\"$LAB/out\"";
    lab.run(&["-vv", "run", "--param", "token=SECRET-value", "--output", "out", "--shell", shell]).exits(3);
    lab.run(&["shutdown"]).exits(0);
    let log = log(&lab);
    assert!(
        log.contains("`setup` or environment failed there") && log.contains("outputs wait") && !log.contains("SECRET"),
        "{log}"
    );
}
