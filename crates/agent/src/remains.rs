//! What an agent leaves: a record in its session's folder, results in its sweeps' folders and, if it is killed, guests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use gleaner_collectors::Process;
use gleaner_model::SweepId;
use gleaner_protocol::shell::call;
use rustix::process::{Signal, getpid};
use serde::{Deserialize, Serialize};

use super::family::{signal_each, tree, variable};
use super::files::remove;
use super::guests::{GLANCE, GRACE};
use super::setting::execute;
use super::spool::Finished;

pub(super) const SESSION_VARIABLE: &str = "GLEANER_SESSION";
const RECORD: &str = "agent.json";
/// Results that nobody has come for in this time are removed by the next agent on that machine.
const UNCLAIMED: Duration = Duration::from_secs(30 * 86400);

/// A later version may find this, so it must stay readable.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    /// Hosts can share a disk, and a pid means something only on one of them, until it reboots.
    machine: String,
    boot: String,
    pid: i32,
    started: u64,
    pub(super) folders: BTreeMap<SweepId, String>,
    #[serde(skip)]
    pub(super) session: PathBuf,
}

impl Record {
    fn of_this_agent(session: &Path) -> Self {
        let pid = getpid().as_raw_pid();
        let processes = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self {
            version: 1,
            machine: format!("{} {}", rustix::system::uname().nodename().to_string_lossy(), processes.display()),
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            pid,
            started: Process::read(pid).map_or(0, |process| process.started),
            folders: BTreeMap::new(),
            session: session.into(),
        }
    }

    fn read(session: &Path) -> Option<Self> {
        Some(Self { session: session.into(), ..serde_json::from_slice(&fs::read(session.join(RECORD)).ok()?).ok()? })
    }

    pub(super) fn write(&self) -> io::Result<()> {
        let part = self.session.join("agent.part");
        fs::create_dir_all(&self.session)?;
        fs::write(&part, serde_json::to_vec(self)?)?;
        fs::rename(part, self.session.join(RECORD))
    }

    /// Its agent ran on this machine, and has gone.
    fn is_deserted(&self) -> bool {
        let here = Self::of_this_agent(&self.session);
        self.machine == here.machine
            && here.started > 0
            && (self.boot != here.boot || !is_alive(self.pid, Some(self.started)))
    }

    /// Guests carry their session's unique name in their environment, even those that left its tree.
    fn end_guests(&self) {
        let name = self.session.file_name().unwrap_or_default().as_encoded_bytes();
        let is_marked = |process: &Process| variable(process, SESSION_VARIABLE).is_some_and(|found| found == name);
        for _ in 0..100 {
            let guests = tree(|process| process.started >= self.started && is_marked(process));
            if guests.is_empty() {
                break;
            }
            signal_each(&guests, Signal::KILL);
            thread::sleep(GLANCE);
        }
    }

    /// Removes the folders of attempts that did not end, and gives the results of those that did.
    fn sift(&self) -> Vec<Finished> {
        let attempts = self.folders.values().flat_map(|folder| inside(Path::new(folder))).filter(|path| path.is_dir());
        attempts.filter_map(|folder| Finished::read(&folder).or_else(|| remove(&folder).ok().and(None))).collect()
    }

    /// Leaves only the sweeps that have results waiting, and without any, nothing at all.
    pub(super) fn leave(&mut self) {
        let results = self.sift();
        self.folders
            .retain(|&sweep, folder| results.iter().any(|result| result.order.sweep == sweep) || !close(folder));
        if self.folders.is_empty() {
            remove(&self.session).ok();
            self.session.ancestors().skip(1).take(2).for_each(|parent| drop(fs::remove_dir(parent)));
        } else {
            self.write().ok();
        }
    }
}

/// Removes a sweep's folder, and says whether that was done.
pub(super) fn close(folder: &str) -> bool {
    execute(&call("close_workspace", [folder]), None).ok();
    !Path::new(folder).exists()
}

fn inside(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_alive(pid: i32, started: Option<u64>) -> bool {
    Process::read(pid)
        .is_some_and(|process| started.is_none_or(|started| process.started == started) && !process.zombie)
}

/// Makes the session this agent's, and gives the results that the one before left.
pub(super) fn take_over(session: &Path) -> io::Result<(Record, Vec<Finished>)> {
    let mut record = Record::of_this_agent(session);
    if let Some(before) = Record::read(session) {
        before.end_guests();
        record.folders = before.folders;
    }
    record.write()?;
    tidy_after_others(session);
    let results = record.sift();
    Ok((record, results))
}

/// Waits for an agent that is ending. If it was killed, this ends its guests.
pub(super) fn see_out(pid: i32, session: &Path) {
    (0..GRACE.div_duration_f64(GLANCE / 10) as u32)
        .take_while(|_| is_alive(pid, None))
        .for_each(|_| thread::sleep(GLANCE / 10));
    Record::read(session).filter(Record::is_deserted).iter().for_each(Record::end_guests);
}

/// Other sessions' agents may have died with their connections, as in a power cut.
fn tidy_after_others(session: &Path) {
    let others = session.parent().into_iter().flat_map(inside).filter(|other| other != session);
    for mut other in others.filter_map(|other| Record::read(&other)).filter(Record::is_deserted) {
        // Holding its door keeps its own next agent from starting meanwhile.
        let Ok(Some(_door)) = super::door::Door::open(&other.session) else { continue };
        other.end_guests();
        let age = fs::metadata(other.session.join(RECORD))
            .and_then(|record| record.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > UNCLAIMED) {
            other.folders.retain(|_, folder| !close(folder));
            other.leave();
        }
    }
}
