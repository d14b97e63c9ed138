//! The product from outside: the built command, real processes and real sshd. One binary keeps builds short.

mod api;
mod backtest;
mod batch;
mod choosing;
mod dashboard;
mod data;
mod docs;
mod durability;
mod environment;
mod environments;
mod examples;
mod failures;
mod forecasting;
mod growing;
mod hanging;
mod histories;
mod init;
mod input;
mod intermediates;
mod learning;
mod local;
mod logging;
mod matching;
mod messages;
mod monitoring;
mod one_liners;
mod outages;
mod owners;
mod planning;
mod predicting;
mod processes;
mod projects;
mod provenance;
mod publishing;
mod relaying;
mod remote;
mod rerun;
mod resubmitting;
mod results;
mod retries;
mod revising;
mod service;
mod settings;
mod sharing;
mod simulating;
mod splitting;
mod ssh;
mod support;
mod systemd;
mod terminal;
mod upgrading;
mod whole_outputs;
mod workflows;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use support::{Lab, processes_with};

/// Values that would be split, expanded or run if they ever met a shell unquoted.
const AWKWARD: [&str; 9] = [
    "two  words",
    "it's",
    "say \"hi\"",
    "$(touch hacked)",
    "`touch hacked`",
    "a;b&c|d>e",
    "-rf",
    "naïve 日本語",
    "* ? [a] {v} \\n ! $HOME",
];

/// How many attempts have added their line to the file `begun`.
fn begun(lab: &Lab) -> usize {
    std::fs::read_to_string(lab.folder.join("begun")).map_or(0, |lines| lines.lines().count())
}

/// Done, reused, failed and blocked.
fn counts(run: &Value) -> [u64; 4] {
    ["done", "reused", "failed", "blocked"].map(|name| run[name].as_u64().unwrap())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}
