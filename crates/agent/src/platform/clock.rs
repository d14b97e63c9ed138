//! The clocks that `Instant` does not give.

use std::time::Duration;

use gleaner_model::Seconds;
use rustix::time::{ClockId, clock_gettime};

/// The time since boot. It goes on while the machine is suspended, as the hours of the day do.
pub(crate) fn uptime() -> Seconds {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    Duration::try_from(clock_gettime(clock)).unwrap_or_default().into()
}

/// The part of the [`uptime`] for which the machine was suspended.
pub(crate) fn time_asleep() -> Seconds {
    let awake = Seconds::from(Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default());
    (uptime() - awake).max(Seconds::ZERO)
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
