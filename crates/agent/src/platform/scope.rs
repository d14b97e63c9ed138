//! The agent's own systemd scope, on a machine with version 2 cgroups.
//!
//! A login's cgroup belongs to root, but the user's own systemd hands out groups that the user may arrange. In one of
//! those, guests have the least CPU weight, and a limit on their memory that holds between the agent's checks.
//!
//! ```text
//! user-1000.slice
//! ├── session-7.scope          a process that keeps the login open
//! └── user@1000.service
//!     └── gleaner-4711.scope   cpu.idle, or else the least weight
//!         ├── agent
//!         └── guests           cpu.idle and memory.high
//! ```

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has cgroups"))]

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::memory::{GroupMemory, MemorySupply};
use super::{POLL_INTERVAL, cgroup};

const TIME_FOR_SYSTEMD: Duration = Duration::from_secs(3);
const LEAST_WEIGHT: &str = "1";
const USUAL_WEIGHT: &str = "100";
/// With a smaller reserve, guests could be held at their limit for ever without using enough of it to be evicted.
const LEAST_RESERVE: i64 = 64 << 20;
/// systemd ends a user's own manager, and all that it runs, with the user's last login. A login lasts while it has a process.
const KEEP_LOGIN_OPEN: &str = r#"while sleep 5 && [ -d "$0" ]; do :; done &"#;

static SCOPE: OnceLock<Scope> = OnceLock::new();

struct Scope {
    folder: PathBuf,
    /// The list of the processes in `guests`. It is kept open, as a new process has to join without allocating.
    guest_list: File,
}

/// Moves the agent into a scope of its own, where the machine allows that. It must not yet adopt orphans.
pub(super) fn enter() {
    if let Some(scope) = Scope::start() {
        SCOPE.get_or_init(|| scope);
    }
}

pub(super) fn is_entered() -> bool {
    SCOPE.get().is_some()
}

/// Moves the calling process among the guests. This neither allocates nor locks.
pub(crate) fn join_guests() {
    if let Some(scope) = SCOPE.get() {
        // A task that stays beside the agent still has the scope's weight, and is still evicted for its memory.
        (&scope.guest_list).write_all(b"0").ok();
    }
}

/// Gives the scope the weight of any other, for an agent that will have no guests.
pub(super) fn restore_weight() {
    if let Some(scope) = SCOPE.get() {
        // These fail only where the scope has no such file. An idle group's weight cannot be set.
        fs::write(scope.folder.join("cpu.idle"), "0").ok();
        fs::write(scope.folder.join("cpu.weight"), USUAL_WEIGHT).ok();
    }
}

/// Has the kernel hold guests back before they take the last quarter of the reserve. They are evicted well before that,
/// unless they get there between two checks.
pub(crate) fn limit_guest_memory(supply: MemorySupply) {
    let Some(guests) = SCOPE.get().map(|scope| scope.folder.join("guests")) else { return };
    let Some(used) = GroupMemory::of(&guests) else { return };
    // A limit below what they have would make this thread wait while the kernel takes that back.
    let limit = (used.all - used.cached + supply.room + supply.reserve * 3 / 4).max(used.all);
    let limit = if supply.reserve < LEAST_RESERVE { "max".into() } else { limit.to_string() };
    // Without it, the agent's own checks still hold.
    fs::write(guests.join("memory.high"), limit).ok();
}

impl Scope {
    fn start() -> Option<Self> {
        let uid = rustix::process::getuid().as_raw();
        let slice = PathBuf::from(format!("{}/user.slice/user-{uid}.slice", cgroup::TOP));
        let manager = slice.join(format!("user@{uid}.service"));
        let lineage = cgroup::lineage("memory");
        let would_leave_limits = lineage.iter().any(|group| !manager.starts_with(group) && has_limits(group));
        if !lineage.contains(&slice) || !manager.is_dir() || would_leave_limits {
            return None;
        }
        let pid = std::process::id().to_string();
        let name = format!("gleaner-{pid}.scope");
        let folder = manager.join(&name);
        run(Command::new("/bin/sh").args(["-c", KEEP_LOGIN_OPEN]).arg(&folder))?;

        let mut request = Command::new("busctl");
        if env::var_os("XDG_RUNTIME_DIR").is_none() {
            request.env("XDG_RUNTIME_DIR", format!("/run/user/{uid}"));
        }
        request.args(["--user", &format!("--timeout={}", TIME_FOR_SYSTEMD.as_secs()), "--", "call"]);
        request.args(["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]);
        request.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &name, "fail", "5"]);
        request.args(["PIDs", "au", "1", &pid, "Slice", "s", "-.slice", "Delegate", "b", "true"]);
        request.args(["CPUWeight", "t", LEAST_WEIGHT, "CollectMode", "s", "inactive-or-failed", "0"]);
        run(&mut request)?;
        // systemd answers before it has moved the process.
        let asked = Instant::now();
        while cgroup::lineage("memory").first() != Some(&folder) {
            if asked.elapsed() > TIME_FOR_SYSTEMD {
                return None;
            }
            thread::sleep(POLL_INTERVAL);
        }
        Self::arrange(folder)
    }

    /// A group with controllers for its children may hold no process itself, so the agent gets a child too.
    fn arrange(folder: PathBuf) -> Option<Self> {
        for child in ["agent", "guests"] {
            fs::create_dir(folder.join(child)).ok()?;
        }
        fs::write(folder.join("agent/cgroup.procs"), "0").ok()?;
        // Older machines give users only some controllers, and have no `cpu.idle`.
        for (file, text) in [
            ("cgroup.subtree_control", "+memory"),
            ("cgroup.subtree_control", "+cpu"),
            ("guests/cpu.weight", LEAST_WEIGHT),
            ("guests/cpu.idle", "1"),
            // The least weight still takes a hundredth of the CPUs from the desktop, and this under a third of that.
            ("cpu.idle", "1"),
        ] {
            fs::write(folder.join(file), text).ok();
        }
        let guest_list = File::options().write(true).open(folder.join("guests/cgroup.procs")).ok()?;
        Some(Self { folder, guest_list })
    }
}

/// Whether somebody has limited the group's memory or CPUs. The agent does not slip out of such a group.
fn has_limits(group: &Path) -> bool {
    let texts =
        ["memory.max", "memory.high", "cpu.max", "cpuset.cpus"].map(|name| fs::read_to_string(group.join(name)));
    texts.into_iter().flatten().any(|text| !text.trim().is_empty() && !text.starts_with("max"))
}

/// `None` unless the command succeeds.
fn run(command: &mut Command) -> Option<()> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok()?.success().then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_has_limits_only_if_one_is_set() {
        let group = tempfile::tempdir().unwrap();
        for (name, text) in [("memory.max", "max\n"), ("cpu.max", "max 100000\n"), ("cpuset.cpus", "\n")] {
            fs::write(group.path().join(name), text).unwrap();
        }
        assert!(!has_limits(group.path()));
        fs::write(group.path().join("cpu.max"), "50000 100000\n").unwrap();
        assert!(has_limits(group.path()));
    }
}
