//! `--server`, with a real sshd that shares no files with the laptop.

mod commands;
mod releases;
mod results;
mod transfers;

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::server::Laptop;
use crate::support::{contents, wait_until};
use crate::{counts, signal};

/// Holds tasks back until it is opened. The server and its hosts can see it.
struct Gate(PathBuf);

impl Gate {
    fn of(laptop: &Laptop) -> Self {
        Self(laptop.pool.home(0).join("gate"))
    }

    /// Shell text that waits. The gate's path is put together as that runs, so it is no part of a result's provenance.
    fn waiting(&self) -> String {
        format!("until [ -e \"$(echo /){}\" ]; do sleep 0.05; done", self.0.strip_prefix("/").unwrap().display())
    }

    fn open(&self) {
        fs::write(&self.0, "").unwrap();
    }
}

fn wait_for_running(laptop: &Laptop) {
    let is_running = || {
        let listed = laptop.on_server(&["--json", "status"]).output().unwrap().stdout;
        let listed: serde_json::Value = serde_json::from_slice(&listed).unwrap();
        listed["sweeps"].as_array().unwrap().iter().any(|sweep| sweep["running"].as_u64() > Some(0))
    };
    wait_until("a task runs", || laptop.service().is_some() && is_running());
}

/// The text of all files in the server's mirrors.
fn mirrored_text(laptop: &Laptop) -> String {
    let mirrors = laptop.server_state().join("mirrors");
    let names = contents(&mirrors).into_iter().filter(|name| !name.contains(".state/"));
    names.filter_map(|name| fs::read_to_string(mirrors.join(name)).ok()).collect()
}

#[test]
fn a_project_runs_on_after_its_client_is_killed_and_its_outputs_are_fetched_later() {
    let laptop = Laptop::with_hosts(1);
    let (lab, gate) = (&laptop.lab, Gate::of(&laptop));
    lab.write(
        "work",
        &format!(
            "#!/bin/sh\n{}\nmkdir -p out/$1; echo loss=$1; cat data/* > out/$1/model; cp /bin/true out/$1/run",
            gate.waiting()
        ),
    );
    for (name, text) in [("data/a", "first\n"), ("data/b", "second\n"), (".gitignore", "*.key\n")] {
        lab.write(name, text);
    }
    for name in [".env", "my.key", ".git/config"] {
        lab.write(name, "private");
    }
    lab.write("identity", "-----BEGIN OPENSSH PRIVATE KEY-----\nprivate");
    let config = laptop.pool.config().display().to_string();
    let flags = ["--server", "h0", "--ssh-config", &config];
    let sweep = ["run", "--hosts", "2/h1", "--project", "--param", "x=1..3", "--", "./work", "{x}"];
    let mut client = lab.start(&[&flags[..], &sweep].concat());
    wait_for_running(&laptop);
    signal(client.id(), Signal::KILL);
    client.wait().unwrap();
    signal(laptop.service().unwrap(), Signal::KILL);
    gate.open();
    wait_until("the sweep is done", || lab.run(&[&["status", "work"], &flags[..]].concat()).json["state"] == "done");
    assert!(!lab.folder.join("out").exists() && lab.service().is_none());

    assert_eq!(laptop.run(&["results"]).exits(0)["results"][2]["values"]["loss"], 3.0);
    assert_eq!(laptop.run(&["fetch"]).exits(0)["files"], 6);
    assert_eq!(["out/1/model", "out/3/model"].map(|name| lab.read(name)), ["first\nsecond\n"; 2]);
    assert_eq!(
        lab.paste("test -x out/2/run && test ! -x out/2/model && cmp /bin/true out/2/run && echo whole"),
        "whole\n"
    );
    assert!(!mirrored_text(&laptop).contains("private"));

    let again = lab.run(&[&flags[..], &sweep].concat());
    assert!(again.stderr.contains("without `.env`, `identity`") && !again.stderr.contains("Sent "), "{}", again.stderr);
    assert_eq!(counts(&again.exits(0)), [0, 3, 0, 0]);
}
