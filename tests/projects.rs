//! A project as it stands, on hosts that share no files with the submitter.

mod changes;
mod in_place;
mod snapshots;
mod words;
mod writing;

use serde_json::Value;

use crate::support::{Finished, Lab, Pool};

/// `gleaner run` on the pool's hosts.
fn run_on(pool: &Pool, lab: &Lab, arguments: &[&str]) -> Finished {
    let flags = pool.flags();
    lab.run(&[&["run"], &flags.each_ref().map(String::as_str)[..], arguments].concat())
}

/// `gleaner run --project` on this machine, with shell text.
fn run_here(lab: &Lab, flags: &[&str], text: &str) -> Finished {
    lab.run(&[&["run", "--project", "--hosts", "2/local", "--shell", text], flags].concat())
}

/// Checks the exit status, and that the run has said this, in its document or beside it.
#[track_caller]
fn says(run: Finished, code: i32, text: &str) -> Value {
    let said = format!("{}\n{}", run.json, run.stderr);
    assert!(said.contains(text), "{text:?} is not in {said}");
    run.exits(code)
}
