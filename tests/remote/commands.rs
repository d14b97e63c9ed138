//! Commands mean through a server what they mean without one.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use super::{Gate, wait_for_running};
use crate::support::server::Laptop;
use crate::support::{Browser, Finished, Lab, Login, Pool, contents, wait_until};
use crate::{AWKWARD, number, signal, text};

#[test]
fn paths_variables_pipes_and_times_are_the_laptops() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    let folder = lab.folder.display().to_string();
    lab.write("../home/words", &AWKWARD.join("\n"));
    lab.write(
        "real/s.xml",
        "<apst><tasks><sweep><param name='w' lines='~/words'/><env name='NAMED' value='${NAMED}'/>
         <task executable='sh' arguments='../show {w}'/></sweep></tasks></apst>",
    );
    lab.write("show", "printf '%s|%s|%s\\n' \"$1\" \"$NAMED\" \"$UNNAMED\"");
    lab.paste("ln -s real link");
    let mut run = laptop.command(&["run", "--keep-order", &format!("{folder}/link/s.xml")]);
    let done = run
        .env("HOME", lab.folder.with_file_name("home"))
        .env("NAMED", "named")
        .env("UNNAMED", "leaked")
        .output()
        .unwrap();
    let expected = String::from_iter(AWKWARD.map(|word| format!("{word}|named|\n")));
    assert_eq!(String::from_utf8_lossy(&done.stdout), expected, "{}", String::from_utf8_lossy(&done.stderr));
    assert_eq!(laptop.run(&["status", "1"]).exits(0)["folder"], format!("{folder}/real"));

    // The server has a HOME of its own, which must not stand in.
    let unset = laptop.command(&["--json", "run", "--env", "HOME", "--", "true"]).env_remove("HOME").spawn().unwrap();
    assert!(text(&Finished::of(unset).exits(2)["errors"][0]["message"]).contains("`HOME` is not set"));

    let mut piped = laptop
        .command(&["run", "--param", "x=@/dev/stdin", "--", "echo", "{x}"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    piped.stdin.take().unwrap().write_all(b"piped\n").unwrap();
    assert_eq!(piped.wait_with_output().unwrap().stdout, b"piped\n");

    let mut submit = laptop.command(&["--json", "submit", "--deadline", "2099-01-01T09:00", "--", "true"]);
    let status = &Finished::of(submit.env("TZ", "JST-9").spawn().unwrap()).exits(0);
    assert_eq!((number(&status["at"]) + number(&status["deadline"])).round(), 4_070_908_800.0);
}

#[test]
fn files_that_commands_read_and_write_are_the_laptops() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    let rows = String::from_iter((0..600).map(|minute| format!("{},0.{}\n", 1_790_000_000 + 60 * minute, minute % 7)));
    lab.write("traces/ws.csv", &format!("time,busy\n{rows}"));
    let mut import = laptop.command(&["history", "import", "-", "--hosts", "ws"]);
    let imported = import.stdin(fs::File::open(lab.folder.join("traces/ws.csv")).unwrap()).output().unwrap();
    assert!(imported.status.success(), "{}", String::from_utf8_lossy(&imported.stderr));
    let exported = laptop.command(&["history", "export"]).output().unwrap().stdout;
    assert!(exported.iter().filter(|&&byte| byte == b'\n').count() > 100);

    let chart = lab.folder.join("b.svg").display().to_string();
    laptop.run(&["backtest", "traces", "--svg", &chart]).exits(0);
    laptop.run(&["run", "--name", "done", "--", "true"]).exits(0);
    laptop.run(&["plan", "--cost", "1s", "--svg", "p.svg", "--", "echo"]).exits(0);
    assert_eq!(laptop.run(&["report"]).exits(0)["file"], "done-report.html");
    assert!(
        lab.read("b.svg").contains("<svg")
            && lab.read("p.svg").contains("<svg")
            && lab.read("done-report.html").contains("<html")
    );
    lab.write("s.xml", "<apst>\n<taks/></apst>");
    let error = &laptop.run(&["check", &lab.folder.join("s.xml").display().to_string()]).exits(2)["errors"][0];
    assert_eq!((text(&error["file"]), &error["line"]), (&*lab.folder.join("s.xml").display().to_string(), &2.into()));
    assert!(!contents(&lab.state()).contains(&"gleaner.db".into()));
}

#[test]
fn what_cannot_work_through_a_server_is_refused_with_its_cause() {
    let laptop = Laptop::with_hosts(0);
    let refusal = |words: &[&str], code| text(&laptop.run(words).exits(code)["errors"][0]["message"]).to_owned();
    assert!(refusal(&["run", "--in-place", "--", "true"], 2).contains("use --project"));
    laptop.lab.write(".venv/pyvenv.cfg", "");
    laptop.lab.write(".venv/bin/python", "#!/bin/sh");
    assert!(refusal(&["run", "--", ".venv/bin/python"], 2).contains("--environment"));
    assert!(refusal(&["--server", "a;b", "status"], 2).contains("cannot be a server"));
    assert!(laptop.on_server(&["run", "--", "true"]).output().unwrap().status.success());
    assert!(refusal(&["fetch", "1"], 2).contains("was not submitted from this machine"));

    let config = fs::read_to_string(laptop.pool.config()).unwrap();
    fs::write(laptop.pool.config(), format!("Host h0\n  ProxyCommand false\n{config}")).unwrap();
    assert!(refusal(&["status"], 3).contains("cannot reach the server h0"));
}

#[test]
fn an_interrupt_cancels_a_run_and_what_is_done_comes_back() {
    let laptop = Laptop::with_hosts(0);
    let script = format!("[ {{x}} = 1 ] || {}; echo {{x}}", Gate::of(&laptop).waiting());
    let run =
        laptop.start(&["run", "--hosts", "2/local", "--param", "x=1,2", "--stdout", "out/{x}", "--shell", &script]);
    wait_for_running(&laptop);
    wait_until("an output comes while the sweep runs", || laptop.lab.folder.join("out/1").exists());
    signal(run.id(), Signal::INT);
    assert_eq!(Finished::of(run).exits(130)["state"], "cancelled");
    assert_eq!(contents(&laptop.lab.folder), ["out", "out/1"]);
}

#[test]
fn a_hosts_code_is_typed_at_the_laptops_terminal() {
    let laptop = Laptop { lab: Lab::new(), pool: Pool::start(&[Login::Tcsh, Login::WithCode]) };
    let config = laptop.pool.config().display().to_string();
    let model = laptop.command(&[]);
    let line = format!("{} host login h1 --ssh-config {config}", model.get_program().display());
    let mut script = std::process::Command::new("script");
    script.args(["-qefc", &line, "typescript"]).current_dir(&laptop.lab.folder);
    script.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut session = script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let shown = || fs::read_to_string(laptop.lab.folder.join("typescript")).unwrap_or_default();
    wait_until("it asks", || shown().contains("password:"));
    write!(session.stdin.as_ref().unwrap(), "{}\r", Login::CODE).unwrap();
    wait_until("it ends", || session.try_wait().unwrap().is_some());
    assert!(shown().contains("Logged in to h1") && !shown().contains(Login::CODE), "{}", shown());
    laptop.run(&["run", "--hosts", "1/h1", "--ssh-config", &config, "--", "true"]).exits(0);
    laptop.run(&["host", "logout", "h1"]).exits(0);
}

#[test]
fn the_dashboard_opens_through_a_tunnel_that_ends_with_its_command() {
    let laptop = Laptop::with_hosts(0);
    laptop.run(&["run", "--name", "far-away", "--", "true"]).exits(0);
    let mut ui = laptop.start(&["ui"]);
    let line = BufReader::new(ui.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let dashboard: Value = serde_json::from_str(&line).unwrap();
    let mut browser = Browser::start();
    browser.open(text(&dashboard["url"]));
    browser.sees("body", "far-away");
    signal(ui.id(), Signal::INT);
    assert_eq!(ui.wait().unwrap().code(), Some(130));
    assert!(TcpStream::connect(format!("127.0.0.1:{}", dashboard["port"])).is_err());
}
