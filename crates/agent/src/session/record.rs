//! `agent.json`, in the session's folder: which process is the session's agent, and where its sweeps' folders are. From
//! it, a later agent ends the guests of one that was killed, and finds the results that it left.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use gleaner_collectors::Process;
use gleaner_model::SweepId;
use gleaner_protocol::RemoteError;
use gleaner_protocol::shell::call;
use rustix::process::{Signal, getpid};
use serde::{Deserialize, Serialize};

use super::listener::Listener;
use super::spool::AttemptResult;
use crate::diagnostics::{warn, warn_on_error};
use crate::files::{entries, remove_or_warn};
use crate::platform::processes::{self, signal_each};
use crate::platform::{KILL_GRACE, POLL_INTERVAL, boot_id, shell};

/// Every guest has this variable, with its session's unique name.
pub(crate) const SESSION_VARIABLE: &str = "GLEANER_SESSION";
const FILE: &str = "agent.json";
/// Results that nobody has come for in this time are removed by the next agent on that machine.
const UNCLAIMED: Duration = Duration::from_secs(30 * 86400);

/// A later version of gleaner may find this, so it must stay readable.
#[derive(Serialize, Deserialize)]
pub(crate) struct AgentRecord {
    version: u32,
    /// Hosts can share a disk, and a pid means something only on one of them, until it reboots.
    machine: String,
    boot: String,
    pid: i32,
    /// When the agent's process started, in the kernel's ticks, or 0 where that cannot be read.
    started: u64,
    /// The folder of each sweep's attempts.
    folders: BTreeMap<SweepId, String>,
    #[serde(skip)]
    session: PathBuf,
}

impl AgentRecord {
    /// Makes the session this agent's. Gives its record, and the results that the agent before left.
    pub(crate) fn take_over(session: &Path) -> io::Result<(Self, Vec<AttemptResult>)> {
        let mut record = Self::of_this_agent(session);
        if let Some(before) = Self::read(session) {
            before.kill_guests();
            record.folders = before.folders;
        }
        record.write()?;
        clean_up_other_sessions(session);
        let results = record.recover_results();
        Ok((record, results))
    }

    /// What a system without `/proc` cannot tell is left empty.
    fn of_this_agent(session: &Path) -> Self {
        let pid = getpid().as_raw_pid();
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self {
            version: 1,
            machine: format!("{} {}", rustix::system::uname().nodename().to_string_lossy(), namespace.display()),
            boot: boot_id().unwrap_or_default(),
            pid,
            started: Process::read(pid).map_or(0, |process| process.started),
            folders: BTreeMap::new(),
            session: session.into(),
        }
    }

    /// The record in a session's folder, if it has a readable one.
    fn read(session: &Path) -> Option<Self> {
        Some(Self { session: session.into(), ..serde_json::from_slice(&fs::read(session.join(FILE)).ok()?).ok()? })
    }

    fn write(&self) -> io::Result<()> {
        let part = self.session.join("agent.part");
        fs::create_dir_all(&self.session)?;
        fs::write(&part, serde_json::to_vec(self)?)?;
        fs::rename(part, self.session.join(FILE))
    }

    /// Writes the record after sweeps were taken out. If that fails, a later agent finds their folders gone, which does
    /// no harm.
    fn write_or_warn(&self) {
        warn_on_error(self.write(), format_args!("cannot write {FILE} in {}", self.session.display()));
    }

    pub(crate) fn session(&self) -> &Path {
        &self.session
    }

    pub(crate) fn sweeps(&self) -> impl Iterator<Item = SweepId> {
        self.folders.keys().copied()
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &str> {
        self.folders.values().map(String::as_str)
    }

    pub(super) fn folder_of(&self, sweep: SweepId) -> Option<&str> {
        self.folders.get(&sweep).map(String::as_str)
    }

    pub(super) fn add_sweep(&mut self, sweep: SweepId, folder: &str) -> io::Result<()> {
        self.folders.insert(sweep, folder.into());
        self.write()
    }

    pub(crate) fn remove_sweep(&mut self, sweep: SweepId) {
        self.folders.remove(&sweep);
        self.write_or_warn();
    }

    /// Leaves on the disk only the sweeps that have results waiting, and without any, nothing at all.
    pub(crate) fn clean_up(&mut self) {
        let results = self.recover_results();
        let has_results = |sweep| results.iter().any(|result| result.order().sweep == sweep);
        self.folders.retain(|&sweep, folder| has_results(sweep) || !close_workspace(folder));
        if !self.folders.is_empty() {
            return self.write_or_warn();
        }
        remove_or_warn(&self.session);
        for parent in self.session.ancestors().skip(1).take(2) {
            // This fails for a folder that still holds something, which is to stay.
            fs::remove_dir(parent).ok();
        }
    }

    /// Whether the record's agent ran on this machine, and has gone.
    fn is_agent_dead(&self) -> bool {
        let here = Self::of_this_agent(&self.session);
        self.machine == here.machine
            && here.started > 0
            && (self.boot != here.boot || !is_alive(self.pid, Some(self.started)))
    }

    /// Kills the guests of the record's agent. Even those that left its tree have `SESSION_VARIABLE`.
    fn kill_guests(&self) {
        let name = self.session.file_name().unwrap_or_default().as_encoded_bytes();
        let is_marked = |process: &Process| processes::variable(process, SESSION_VARIABLE).is_some_and(|it| it == name);
        for _ in 0..100 {
            let guests = processes::trees(|process| process.started >= self.started && is_marked(process));
            if guests.is_empty() {
                break;
            }
            signal_each(&guests, Signal::KILL);
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Gives the results of the attempts that ended, and removes the folders of those that did not.
    fn recover_results(&self) -> Vec<AttemptResult> {
        let mut results = Vec::new();
        for folder in self.folders.values().flat_map(entries).filter(|path| path.is_dir()) {
            match AttemptResult::read(&folder) {
                Some(result) => results.push(result),
                None => remove_or_warn(&folder),
            }
        }
        results
    }
}

/// Removes a sweep's folder, and says whether it is gone.
pub(super) fn close_workspace(folder: &str) -> bool {
    if let Err(error) = shell::execute(&call("close_workspace", [folder]), None) {
        warn(RemoteError { message: format!("cannot remove {folder}: {error}"), ..error });
    }
    !Path::new(folder).exists()
}

fn is_alive(pid: i32, started: Option<u64>) -> bool {
    Process::read(pid)
        .is_some_and(|process| started.is_none_or(|started| process.started == started) && !process.zombie)
}

/// Waits for the agent with this pid, which is ending. If it was killed, this kills its guests.
pub(super) fn clean_up_after(pid: i32, session: &Path) {
    let pause = POLL_INTERVAL / 10;
    let mut waited = Duration::ZERO;
    while waited < KILL_GRACE && is_alive(pid, None) {
        thread::sleep(pause);
        waited += pause;
    }
    if let Some(record) = AgentRecord::read(session)
        && record.is_agent_dead()
    {
        record.kill_guests();
    }
}

/// Other sessions' agents may have died with their connections, as in a power cut.
fn clean_up_other_sessions(own: &Path) {
    let Some(sessions) = own.parent() else { return };
    for session in entries(sessions).filter(|session| session != own) {
        let Some(mut record) = AgentRecord::read(&session).filter(AgentRecord::is_agent_dead) else { continue };
        // Holding the session's socket keeps its own next agent from starting meanwhile.
        let Ok(Some(_lock)) = Listener::bind(&session) else { continue };
        record.kill_guests();
        let written = fs::metadata(session.join(FILE)).and_then(|file| file.modified());
        if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > UNCLAIMED)) {
            record.folders.retain(|_, folder| !close_workspace(folder));
            record.clean_up();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn version_1_of_the_record_is_read_and_written_with_the_same_fields() {
        let version_1 =
            json!({"version": 1, "machine": "n1", "boot": "b", "pid": 7, "started": 9, "folders": {"3": "/work/s"}});
        let session = tempfile::tempdir().unwrap();
        let file = session.path().join("agent.json");
        fs::write(&file, version_1.to_string()).unwrap();
        let record = AgentRecord::read(session.path()).unwrap();
        assert_eq!(record.folder_of(SweepId(3)), Some("/work/s"));

        fs::remove_file(&file).unwrap();
        record.write().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap(), version_1);
        assert_eq!(AgentRecord::of_this_agent(session.path()).version, 1);
    }
}
