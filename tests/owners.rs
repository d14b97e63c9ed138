//! Owners come first: guests are stopped, evicted and sent away, and go on from their checkpoints.

mod checkpoints;
mod closures;
mod restarts;
mod yielding;

use std::fs;
use std::io::{self, Write};
use std::process::{Child, Command};

use serde_json::Value;

use crate::support::{Lab, wait_until};

/// Written past the test harness, which would hide it.
fn cannot_run(without: &str) {
    let test = std::thread::current();
    writeln!(io::stderr(), "NOT RUN: {} needs {without}", test.name().unwrap_or_default()).ok();
}

/// A host on this machine, whose login first runs `arrival`.
fn host(lab: &Lab, id: &str, attributes: &str, arrival: &str) -> String {
    lab.write(
        &format!("login-{id}"),
        &format!("#!/bin/sh\nexport XDG_CACHE_HOME=\"$LAB/../{id}\"\n{arrival}\nexec \"$@\"\n"),
    );
    format!("<host id='{id}' {attributes}><command prefix='\"{}/login-{id}\"'/></host>", lab.folder.display())
}

fn submit(lab: &Lab, hosts: &str, tasks: &str) {
    lab.sweep(&format!("<compute>{hosts}</compute><tasks>{tasks}</tasks>"));
    lab.run(&["submit", "s.xml"]).exits(0);
}

/// Waits for a line in that file, which a task writes.
fn noted(lab: &Lab, name: &str) -> String {
    let text = || fs::read_to_string(lab.folder.join(name)).unwrap_or_default();
    wait_until(&format!("{name} is written"), || text().ends_with('\n'));
    text().trim().into()
}

fn wait_to_hear(lab: &Lab, words: &str) {
    wait_until(&format!("`why` says {words}"), || lab.printed(&["why", "s"]).contains(words));
}

/// Of the task `t`.
fn attempts(lab: &Lab) -> Vec<Value> {
    lab.api("GET", "/sweeps/s/tasks/t", "").1["attempts"].as_array().unwrap().clone()
}

fn outcomes(lab: &Lab) -> Vec<String> {
    attempts(lab).iter().map(|attempt| crate::text(&attempt["outcome"]).into()).collect()
}

/// Busy processes in this test's own session and cgroup.
struct Owner(Vec<Child>);

impl Owner {
    fn of_every_cpu() -> Self {
        let burn = |_| Command::new("sh").args(["-c", "while :; do :; done"]).spawn().unwrap();
        Self((0..std::thread::available_parallelism().unwrap().get()).map(burn).collect())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|burner| drop(burner.kill().and_then(|()| burner.wait())));
    }
}
