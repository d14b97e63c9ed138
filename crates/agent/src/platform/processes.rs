//! Which processes are whose, and signalling them without ever reaching a stranger.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use gleaner_collectors::{Process, Snapshot};
use gleaner_model::AttemptId;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, kill_process_group, waitid};

/// Every process of a task inherits this variable, with the number of its attempt.
pub(crate) const ATTEMPT_VARIABLE: &str = "GLEANER_ATTEMPT";

/// An attempt's processes: its leader's group, orphans that carry its number, and all their descendants.
#[derive(Clone, Copy)]
pub(crate) struct TaskProcesses {
    attempt: AttemptId,
    leader: Pid,
}

impl TaskProcesses {
    pub(crate) fn new(attempt: AttemptId, leader: Pid) -> Self {
        Self { attempt, leader }
    }

    pub(crate) fn attempt(self) -> AttemptId {
        self.attempt
    }

    /// The task's first process, whose pid is also the id of its group.
    pub(crate) fn leader(self) -> Pid {
        self.leader
    }

    pub(crate) fn is_in_group(self, process: &Process) -> bool {
        process.group == self.leader.as_raw_pid()
    }

    /// Signals the task's process group. The leader must not have been reaped, or the group's id could be a stranger's.
    pub(crate) fn signal_group(self, signal: Signal) {
        // This fails only if the group has no process left that the user may signal.
        kill_process_group(self.leader, signal).ok();
    }

    /// The leader's exit status as a shell would give it, if it has exited. This does not reap it.
    pub(crate) fn leader_exit(self) -> Option<i32> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let status = waitid(WaitId::Pid(self.leader), options).ok()??;
        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
    }

    /// The task's living processes.
    pub(crate) fn members(self) -> Vec<Process> {
        Snapshot::take().map_or(Vec::new(), |snapshot| living(&Self::members_of_each(&[self], &snapshot).concat()))
    }

    /// Whether any process of the task can have outlived its leader, which has exited. This takes no look at all
    /// processes.
    pub(crate) fn may_have_leftovers(self) -> bool {
        let Some(orphans) = orphans() else { return true };
        if orphans.is_empty() {
            return false;
        }
        // What began before the leader, such as a server from `setup`, does not descend from it.
        let Some(leader) = Process::read(self.leader.as_raw_pid()) else { return true };
        !orphans.into_iter().all(|pid| Process::read(pid).is_some_and(|orphan| orphan.started < leader.started))
    }

    /// The processes of each task, zombies included. Parents mostly come before their children.
    pub(crate) fn members_of_each(tasks: &[Self], snapshot: &Snapshot) -> Vec<Vec<Process>> {
        let agent = getpid().as_raw_pid();
        let head = |process: &Process| {
            let leads = |task: &Self| [process.pid, process.group].contains(&task.leader.as_raw_pid());
            tasks.iter().position(leads).or_else(|| {
                if !is_task_child(process, agent) {
                    return None;
                }
                let number = variable(process, ATTEMPT_VARIABLE)?;
                tasks.iter().position(|task| number == task.attempt.0.to_string().as_bytes())
            })
        };
        let mut sorted = vec![Vec::new(); tasks.len()];
        let mut task_of = BTreeMap::new();
        for process in snapshot.trees(|process| head(process).is_some()) {
            let Some(task) = task_of.get(&process.parent).copied().or_else(|| head(process)) else { continue };
            task_of.insert(process.pid, task);
            sorted[task].push(*process);
        }
        sorted
    }
}

/// Has processes whose parents die handed to this one, so that they stay in its tree, where they are counted as guests
/// and can be ended. Says whether the system does that.
pub(crate) fn adopt_orphans() -> bool {
    #[cfg(target_os = "linux")]
    return rustix::process::set_child_subreaper(Some(getpid())).is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Whether the process is a task's and a child of the `agent`. The agent's own helpers stay in its group.
pub(crate) fn is_task_child(process: &Process, agent: i32) -> bool {
    process.parent == agent && process.group != agent
}

/// Whether the process is building an environment. A build is to outlast both tasks and the agent that started it.
pub(crate) fn is_builder(process: &Process) -> bool {
    variable(process, "GLEANER_BUILD").is_some()
}

/// The links in `/proc` to each file and pipe that the process can write to.
pub(crate) fn links_open_for_writing(process: &Process) -> impl Iterator<Item = PathBuf> + use<> {
    let links = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
    // The link's own mode says how the file is open.
    links.filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)).map(|link| link.path())
}

/// The children of the agent's first thread, to which Linux gives the agent's orphans. `None` if they cannot be listed.
pub(crate) fn orphans() -> Option<Vec<i32>> {
    // The file stays open, as it is read after every task.
    static CHILDREN: LazyLock<Option<File>> =
        LazyLock::new(|| File::open(format!("/proc/self/task/{}/children", std::process::id())).ok());
    let mut text = [0; 1024];
    let length = CHILDREN.as_ref()?.read_at(&mut text, 0).ok().filter(|&length| length < text.len())?;
    str::from_utf8(&text[..length]).ok()?.split_whitespace().map(|pid| pid.parse().ok()).collect()
}

/// The bytes that the processes, and the children that they have waited for, have written to files, pipes and sockets.
/// `None` if the kernel does not count them, or hides them for every one.
pub(crate) fn bytes_written(processes: &[Process]) -> Option<u64> {
    sum_of_io_counters(processes, &["wchar"])
}

/// The same for the bytes that they have had read from disks, or written to them.
pub(crate) fn disk_bytes(processes: &[Process]) -> Option<u64> {
    sum_of_io_counters(processes, &["read_bytes", "write_bytes"])
}

fn sum_of_io_counters(processes: &[Process], names: &[&str]) -> Option<u64> {
    let own = |process: &Process| {
        let counters = fs::read_to_string(format!("/proc/{}/io", process.pid)).ok()?;
        let wanted = counters.lines().filter_map(|line| line.split_once(": ")).filter(|(name, _)| names.contains(name));
        wanted.filter_map(|(_, count)| count.parse().ok()).reduce(u64::wrapping_add)
    };
    processes.iter().filter_map(own).reduce(u64::wrapping_add)
}

/// The value that a variable had when the process started.
pub(crate) fn variable(process: &Process, name: &str) -> Option<Vec<u8>> {
    let environment = fs::read(format!("/proc/{}/environ", process.pid)).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    entries.find_map(|entry| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec()))
}

fn living<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<Process> {
    processes.into_iter().filter(|process| !process.zombie).copied().collect()
}

/// The living processes that `is_root` picks, and their descendants. Empty without `/proc`.
pub(crate) fn trees(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    Snapshot::take().map_or(Vec::new(), |snapshot| living(snapshot.trees(is_root)))
}

/// Whether the process is still running, which it is not if its pid has passed to another.
pub(crate) fn is_running(process: &Process) -> bool {
    Process::read(process.pid).is_some_and(|now| now.started == process.started && (!now.zombie || now.threads > 1))
}

/// Signals those of the processes that are still running.
pub(crate) fn signal_each<'a>(processes: impl IntoIterator<Item = &'a Process>, signal: Signal) {
    let running = processes.into_iter().filter(|process| is_running(process));
    for pid in running.filter_map(|process| Pid::from_raw(process.pid)) {
        // This fails only if the process has just gone, or has become another user's.
        kill_process(pid, signal).ok();
    }
}
