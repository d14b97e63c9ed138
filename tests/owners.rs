//! Owners come first: guests are stopped, evicted and sent away, and go on from their checkpoints.

mod checkpoints;
mod closures;
mod contention;
mod machine;

use std::fs;

use serde_json::Value;

use crate::support::{Lab, wait_until};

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
