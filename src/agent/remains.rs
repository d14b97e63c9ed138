//! What an agent leaves if it is killed: its guests, and its folder.
//!
//! Folders are laid out as `work/<run>/sessions/<session>`. Each holds a record of its agent.

use std::fs;
use std::io;
use std::path::Path;
use std::thread;

use gleaner_collectors::Process;
use rustix::process::{Signal, getpid};
use serde::{Deserialize, Serialize};

use super::files::remove;
use super::guests::{GLANCE, signal_each, tree};

pub(super) const SESSION_VARIABLE: &str = "GLEANER_SESSION";
const RECORD: &str = "agent.json";

/// A later version may find this, so it must stay readable.
#[derive(Serialize, Deserialize, PartialEq)]
struct Record {
    version: u32,
    /// Hosts can share a disk, and a pid means something only on one of them, until it reboots.
    machine: String,
    boot: String,
    pid: i32,
    started: u64,
}

impl Record {
    fn of_this_agent() -> Self {
        let pid = getpid().as_raw_pid();
        let processes = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self {
            version: 1,
            machine: format!("{} {}", rustix::system::uname().nodename().to_string_lossy(), processes.display()),
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            pid,
            started: Process::read(pid).map_or(0, |process| process.started),
        }
    }
}

pub(super) fn record(session: &Path) -> io::Result<()> {
    fs::write(session.join(RECORD), serde_json::to_vec(&Record::of_this_agent())?)
}

/// If the session's agent ran on this machine and has gone, ends its guests and says so.
pub(crate) fn tidy(session: &Path) -> bool {
    let here = Record::of_this_agent();
    let record = fs::read(session.join(RECORD)).ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
    let Some(record) = record.filter(|record| record.machine == here.machine && here.started > 0) else { return false };
    if record.boot != here.boot {
        return true;
    }
    let is_alive =
        Process::read(record.pid).is_some_and(|process| process.started == record.started && !process.zombie);
    if !is_alive {
        end_guests(&record, session);
    }
    !is_alive
}

/// Guests carry their session's unique name in their environment, even those that left its tree.
fn end_guests(record: &Record, session: &Path) {
    let marker = format!("{SESSION_VARIABLE}={}", session.file_name().unwrap_or_default().display());
    let is_marked = |process: &Process| {
        let environment = fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == marker.as_bytes())
    };
    for _ in 0..100 {
        let guests = tree(|process| process.started >= record.started && is_marked(process));
        if guests.is_empty() {
            break;
        }
        signal_each(&guests, Signal::KILL);
        thread::sleep(GLANCE);
    }
}

/// Clears away other sessions on this disk whose agents died with their shells, as in a power cut.
pub(super) fn tidy_after_others(session: &Path) {
    let folders = |parent: &Path| fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    for run in session.ancestors().nth(3).into_iter().flat_map(folders) {
        let sessions = run.join("sessions");
        let abandoned: Vec<_> = folders(&sessions).filter(|other| other != session && tidy(other)).collect();
        abandoned.iter().for_each(|other| drop(remove(other)));
        if !abandoned.is_empty() && fs::remove_dir(sessions).is_ok() {
            remove(&run).ok();
        }
    }
}
