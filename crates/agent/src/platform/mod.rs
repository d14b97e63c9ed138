//! What the agent asks of the operating system, and most of what differs between Linux and other systems. Nothing here
//! knows the agent's state.
//!
//! Much is read from `/proc` and `/sys`. A file that cannot be read there means that the system lacks the feature, or
//! that the process has gone, so that is no failure to report.

mod cgroup;
pub(crate) mod clock;
pub(crate) mod logind;
pub(crate) mod memory;
pub(crate) mod nvidia_smi;
pub(crate) mod priority;
pub(crate) mod processes;
pub(crate) mod shell;

use std::time::Duration;
use std::{env, fs};

use gleaner_model::Platform;
use gleaner_protocol::VISIBLE_GPUS;

/// The time from asking a process to end until killing it.
pub(crate) const KILL_GRACE: Duration = Duration::from_secs(2);
/// The pause between looks at something that gives no notice when it changes.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// When a machine shuts down, its tasks may be signalled this long before their agent.
pub(crate) const SHUTDOWN_LAG: Duration = Duration::from_millis(300);

/// This machine's system and GPUs. Without an answer from `nvidia-smi`, it has no GPUs.
pub(crate) fn identify() -> Platform {
    let system = rustix::system::uname();
    Platform {
        os: system.sysname().to_string_lossy().into_owned(),
        arch: system.machine().to_string_lossy().into_owned(),
        machine_id: machine_id(),
        gpus: nvidia_smi::cards().unwrap_or_default().into_iter().map(|card| card.gpu).collect(),
        gpu_lists: Vec::from_iter(env::var_os(VISIBLE_GPUS).map(|list| list.to_string_lossy().into_owned())),
    }
}

/// `hold` in `host.sh` gives the same for a host with no agent.
fn machine_id() -> Option<String> {
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {}", boot_id()?.trim(), namespace.display()))
}

/// The kernel's random name for the time since it was started.
pub(crate) fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// A user's name from `/etc/passwd`. A static program cannot ask a directory service, so its users go by number.
pub(crate) fn user_name(uid: u32) -> String {
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let number = uid.to_string();
    let entry = users.lines().find(|line| line.split(':').nth(2) == Some(&number));
    entry.and_then(|line| line.split(':').next()).map_or(format!("user {uid}"), String::from)
}
