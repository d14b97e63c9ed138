//! What the agent asks of the operating system, and most of what differs between Linux and other systems. Nothing here
//! knows the agent's state.
//!
//! Much is read from `/proc` and `/sys`. A file that cannot be read there means that the system lacks the feature, or
//! that the process has gone, so that is no failure to report.

mod cgroup;
pub(crate) mod clock;
pub(crate) mod cores;
pub(crate) mod logind;
pub(crate) mod memory;
pub(crate) mod nvidia_smi;
pub(crate) mod pressure;
pub(crate) mod priority;
pub(crate) mod processes;
pub(crate) mod scope;
pub(crate) mod shell;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use gleaner_model::Platform;
use gleaner_protocol::VISIBLE_GPUS;

/// The time from asking a process to end until killing it.
pub(crate) const KILL_GRACE: Duration = Duration::from_secs(2);
/// The pause between looks at something that gives no notice when it changes.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// When a machine shuts down, its tasks may be signalled this long before their agent.
pub(crate) const SHUTDOWN_LAG: Duration = Duration::from_millis(300);
/// Guests that an owner sends away wait no longer than this for that owner's name.
const TIME_FOR_A_NAME: Duration = Duration::from_millis(500);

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

/// A user's name. A static program cannot ask a directory service such as LDAP itself, so `getent` does that. The service may
/// be slow, so the answer comes on another thread, and the user goes by number if it takes long.
pub(crate) fn user_name(uid: u32) -> String {
    static NAMES: Mutex<BTreeMap<u32, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let (answered, answer) = mpsc::channel::<()>();
    let ask = move || {
        let name = Arc::new(OnceLock::new());
        let own = name.clone();
        // Without a thread, the user keeps their number.
        thread::Builder::new().spawn(move || drop((ask_for_name(uid).map(|name| own.set(name)), answered))).ok();
        name
    };
    let name = NAMES.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(ask).clone();
    // This returns at once if the name was asked for earlier, and otherwise when the thread ends.
    answer.recv_timeout(TIME_FOR_A_NAME).ok();
    name.get().cloned().unwrap_or_else(|| format!("user {uid}"))
}

fn ask_for_name(uid: u32) -> Option<String> {
    let printed =
        shell::execute(&format!("getent passwd {uid} || grep '^[^:]*:[^:]*:{uid}:' /etc/passwd"), None).ok()?;
    String::from_utf8_lossy(&printed).split(':').next().filter(|name| !name.is_empty()).map(String::from)
}
