//! The clocks that `Instant` does not give.

use std::time::Duration;

use gleaner_model::Seconds;
use rustix::time::{ClockId, clock_gettime};

/// It goes on while the machine is suspended, as the hours of the day do.
pub(super) fn uptime() -> Seconds {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    Duration::try_from(clock_gettime(clock)).unwrap_or_default().into()
}

pub(super) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
