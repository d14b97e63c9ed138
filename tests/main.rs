//! The product from outside: the built command, real processes and real sshd. One binary keeps builds short.

mod backtest;
mod examples;
mod init;
mod layers;
mod learning;
mod local;
mod monitoring;
mod planning;
mod predicting;
mod processes;
mod rerun;
mod results;
mod simulating;
mod ssh;
mod support;
mod terminal;

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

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

/// Living processes that have `entry` in their environment.
fn processes_with(entry: &str) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|process| process.path());
    let has_entry = |environment: Vec<u8>| environment.split(|&byte| byte == 0).any(|found| found == entry.as_bytes());
    let found = processes.filter(|process| fs::read(process.join("environ")).is_ok_and(has_entry));
    found.map(|process| fs::read_to_string(process.join("cmdline")).unwrap_or_default()).collect()
}
