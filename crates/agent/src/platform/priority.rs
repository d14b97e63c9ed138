//! Making guests yield to owners.
//!
//! Niceness alone is not enough. Linux shares CPU time between sessions first ("autogroups"), and
//! every ssh command is a session, so a niced guest would still take half of a CPU from its owner.

use std::sync::LazyLock;

use rustix::process::{setpriority_process, setsid};

use super::cgroup::IdleGroup;

static IDLE_GROUP: LazyLock<Option<IdleGroup>> = LazyLock::new(IdleGroup::find);

/// Gives the agent a session of its own, with the least weight. Says whether priority alone protects owners, and
/// what could not be arranged.
pub(crate) fn lower_session() -> (bool, Vec<String>) {
    // Without this, lowering the session's weight would slow the user's own terminal.
    let has_session = setsid().is_ok();
    #[cfg(target_os = "linux")]
    return linux::arrange(has_session);
    #[cfg(not(target_os = "linux"))]
    (false, vec![format!("guests are only niced{}", if has_session { "" } else { ", in the login's session" })])
}

/// Undoes `lower_session`, for an agent that will have no guests. At the least weight, a busy machine would starve it
/// of the little that it needs.
pub(crate) fn restore_session() {
    #[cfg(target_os = "linux")]
    {
        // Where any of these is refused, the agent still works, though more slowly on a busy machine.
        linux::set_autogroup("0");
        super::scope::restore_weight();
        std::fs::write("/proc/self/oom_score_adj", "0").ok();
    }
}

pub(crate) fn remove_idle_group() {
    if let Some(group) = &*IDLE_GROUP {
        group.remove();
    }
}

/// Lowers the calling thread, and so whatever it starts, to idle priority for CPU and disk. Says whether that worked.
pub(crate) fn lower_this_thread() -> bool {
    if let Some(group) = &*IDLE_GROUP {
        group.enter_with_this_thread();
    }
    let is_niced = setpriority_process(None, 19).is_ok();
    #[cfg(target_os = "linux")]
    let is_niced = linux::enter_idle_classes() && is_niced;
    is_niced
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::ErrorKind;
    use std::time::Duration;
    use std::{fs, thread};

    use crate::platform::{cgroup, processes, scope};

    const IOPRIO_WHO_PROCESS: libc::c_int = 1;
    const IOPRIO_IDLE: libc::c_int = 3 << 13;

    pub(super) fn arrange(has_session: bool) -> (bool, Vec<String>) {
        scope::enter();
        let keeps_orphans = processes::adopt_orphans();
        let can_idle =
            thread::Builder::new().spawn(super::lower_this_thread).is_ok_and(|it| it.join().unwrap_or(false));
        // Guests inherit this score. They are larger than the agent, so the kernel takes them first.
        let is_expendable = fs::write("/proc/self/oom_score_adj", "1000").is_ok();
        let weaknesses = [
            (!(has_session && set_autogroup("19")), "the session's weight could not be lowered"),
            (cgroup::weighs_cpu(), "priority has no effect outside the login's CPU cgroup"),
            (!can_idle, "the idle scheduling class was refused"),
        ];
        let weakness = weaknesses.into_iter().find(|(applies, _)| *applies).map(|(_, weakness)| {
            format!("{weakness}, so an owner shares CPUs with guests for about a second, until they are stopped")
        });
        let faults = [
            (!keeps_orphans, "processes that a task leaves behind may outlive it"),
            (!is_expendable, "if memory runs out, the kernel may kill an owner's process before a guest"),
        ];
        let faults = faults.into_iter().filter(|(applies, _)| *applies).map(|(_, fault)| fault.into());
        (weakness.is_none(), faults.chain(weakness).collect())
    }

    pub(super) fn enter_idle_classes() -> bool {
        // SAFETY: both calls only read their arguments, and a zeroed `sched_param` is valid.
        unsafe {
            libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE);
            libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) == 0
        }
    }

    pub(super) fn set_autogroup(nice: &str) -> bool {
        // The kernel allows one unprivileged write every 100 ms across the whole machine.
        for _ in 0..50 {
            match fs::write("/proc/self/autogroup", nice).map_err(|error| error.kind()) {
                Ok(()) | Err(ErrorKind::NotFound) => return true,
                Err(ErrorKind::WouldBlock) => thread::sleep(Duration::from_millis(60)),
                Err(_) => return false,
            }
        }
        false
    }
}
