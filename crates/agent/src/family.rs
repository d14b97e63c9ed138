//! Which processes are whose, and signalling them without ever reaching a stranger.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use gleaner_collectors::{Process, Snapshot};
use gleaner_model::AttemptId;
use rustix::process::{Pid, Signal, getpid, kill_process};

pub(super) const ATTEMPT_VARIABLE: &str = "GLEANER_ATTEMPT";

/// An attempt's processes: its leader's group, orphans that carry its number, and all their descendants.
#[derive(Clone, Copy)]
pub(super) struct Family {
    pub(super) attempt: AttemptId,
    pub(super) leader: Pid,
}

impl Family {
    pub(super) fn members(self) -> Vec<Process> {
        Snapshot::take().map_or(Vec::new(), |snapshot| living(&Self::sort(&[self], &snapshot).concat()))
    }

    /// For a leader that has exited. False only if nothing of its family can be alive, which takes no look at all processes.
    pub(super) fn may_have_leftovers(self) -> bool {
        let Some(orphans) = orphans() else { return true };
        if orphans.is_empty() {
            return false;
        }
        // What began before the leader, such as a server from `setup`, does not descend from it.
        let Some(leader) = Process::read(self.leader.as_raw_pid()) else { return true };
        !orphans.into_iter().all(|pid| Process::read(pid).is_some_and(|orphan| orphan.started < leader.started))
    }

    /// The members of each, zombies included. Parents mostly come before their children.
    pub(super) fn sort(families: &[Self], snapshot: &Snapshot) -> Vec<Vec<Process>> {
        let agent = getpid().as_raw_pid();
        let head = |process: &Process| {
            let leads = |family: &Self| [process.pid, process.group].contains(&family.leader.as_raw_pid());
            families.iter().position(leads).or_else(|| {
                let is_orphan = process.parent == agent && process.group != agent;
                let number = is_orphan.then(|| variable(process, ATTEMPT_VARIABLE))??;
                families.iter().position(|family| number == family.attempt.0.to_string().as_bytes())
            })
        };
        let (mut sorted, mut family_of) = (vec![Vec::new(); families.len()], std::collections::BTreeMap::new());
        for process in snapshot.trees(|process| head(process).is_some()) {
            let Some(family) = family_of.get(&process.parent).copied().or_else(|| head(process)) else { continue };
            family_of.insert(process.pid, family);
            sorted[family].push(*process);
        }
        sorted
    }
}

/// The children of the agent's first thread, to which Linux gives the agent's orphans. `None` if they cannot be listed.
pub(super) fn orphans() -> Option<Vec<i32>> {
    // The file stays open, as it is read after every task.
    static CHILDREN: LazyLock<Option<File>> =
        LazyLock::new(|| File::open(format!("/proc/self/task/{}/children", std::process::id())).ok());
    let mut text = [0; 1024];
    let length = CHILDREN.as_ref()?.read_at(&mut text, 0).ok().filter(|&length| length < text.len())?;
    str::from_utf8(&text[..length]).ok()?.split_whitespace().map(|pid| pid.parse().ok()).collect()
}

/// As it was when the process started.
pub(super) fn variable(process: &Process, name: &str) -> Option<Vec<u8>> {
    let environment = fs::read(format!("/proc/{}/environ", process.pid)).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    entries.find_map(|entry| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec()))
}

fn living<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<Process> {
    processes.into_iter().filter(|process| !process.zombie).copied().collect()
}

/// The living processes that `is_root` picks, and their descendants. Empty without `/proc`.
pub(super) fn tree(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    Snapshot::take().map_or(Vec::new(), |snapshot| living(snapshot.trees(is_root)))
}

/// False too if its pid has passed to another process.
pub(super) fn lives(process: &Process) -> bool {
    Process::read(process.pid).is_some_and(|now| now.started == process.started && (!now.zombie || now.threads > 1))
}

pub(super) fn signal_each<'a>(processes: impl IntoIterator<Item = &'a Process>, signal: Signal) {
    for pid in processes.into_iter().filter(|process| lives(process)).filter_map(|process| Pid::from_raw(process.pid)) {
        kill_process(pid, signal).ok();
    }
}
