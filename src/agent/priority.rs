//! Making guests yield to owners.
//!
//! Niceness alone is not enough. Linux shares CPU time between sessions first ("autogroups"), and
//! every ssh command is a session, so a niced guest would still take half of a CPU from its owner.

use rustix::process::{setpriority_process, setsid};

/// Gives the agent a session of its own, with the least weight. Returns what could not be arranged.
pub(super) fn leave_the_owners_session() -> Vec<String> {
    let mut discourtesies = Vec::new();
    // Without this, lowering the session's weight would slow the user's own terminal.
    let has_session = setsid().is_ok();
    #[cfg(target_os = "linux")]
    discourtesies.extend(linux::arrange(has_session));
    #[cfg(not(target_os = "linux"))]
    discourtesies
        .extend([format!("guests are only niced{}", if has_session { "" } else { ", in the login's session" })]);
    discourtesies
}

/// Lowers the calling thread, and so whatever it starts, to idle priority for CPU and disk.
pub(super) fn lower_this_thread() -> bool {
    let is_niced = setpriority_process(None, 19).is_ok();
    #[cfg(target_os = "linux")]
    let is_niced = linux::enter_idle_classes() && is_niced;
    is_niced
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::ErrorKind;
    use std::path::Path;
    use std::time::Duration;
    use std::{fs, thread};

    use rustix::process::{getpid, set_child_subreaper};

    const IOPRIO_WHO_PROCESS: libc::c_int = 1;
    const IOPRIO_IDLE: libc::c_int = 3 << 13;

    pub(super) fn arrange(has_session: bool) -> impl Iterator<Item = String> {
        // Orphans then stay in the agent's tree, where they are counted as guests and can be ended.
        let keeps_orphans = set_child_subreaper(Some(getpid())).is_ok();
        let can_idle = thread::spawn(super::lower_this_thread).join().unwrap_or(false);
        let faults = [
            (!keeps_orphans, "processes that a task leaves behind may outlive it"),
            (!can_idle, "the idle scheduling class was refused, so guests are only niced"),
            (
                !(has_session && lower_autogroup()),
                "the session's weight could not be lowered, so guests can take half of a busy CPU",
            ),
            (
                is_in_cpu_cgroup(),
                "logins here get a CPU cgroup each, where priority has no effect, so guests can take half of a busy CPU",
            ),
        ];
        faults.into_iter().filter(|(applies, _)| *applies).map(|(_, fault)| fault.into())
    }

    pub(super) fn enter_idle_classes() -> bool {
        // SAFETY: both calls only read their arguments, and a zeroed `sched_param` is valid.
        unsafe {
            libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE);
            libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) == 0
        }
    }

    fn lower_autogroup() -> bool {
        // The kernel allows one unprivileged write every 100 ms across the whole machine.
        for _ in 0..50 {
            match fs::write("/proc/self/autogroup", "19").map_err(|error| error.kind()) {
                Ok(()) | Err(ErrorKind::NotFound) => return true,
                Err(ErrorKind::WouldBlock) => thread::sleep(Duration::from_millis(60)),
                Err(_) => return false,
            }
        }
        false
    }

    fn is_in_cpu_cgroup() -> bool {
        fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines().any(|line| {
            let mut fields = line.splitn(3, ':').skip(1);
            let (controllers, path) = (fields.next().unwrap_or_default(), fields.next().unwrap_or("/"));
            let top = path.split('/').nth(1).unwrap_or_default();
            let has_weight =
                controllers.is_empty() && Path::new("/sys/fs/cgroup").join(top).join("cpu.weight").exists();
            has_weight || (path != "/" && controllers.split(',').any(|controller| controller == "cpu"))
        })
    }
}
