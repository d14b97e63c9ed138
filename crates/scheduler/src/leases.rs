//! The rule for how long a host that is out of reach keeps its tasks from other hosts. The dispatcher applies it to
//! real attempts, and simulations and forecasts follow it.
//!
//! A lease follows the time by which its attempt should be over. A host that is switched off therefore holds its tasks
//! only about as long as they would have taken, and one that works alone still gets through its queue.

use gleaner_model::{HostId, Needs, Seconds, TaskId};

/// A lease is this many times as long as its attempt should need to end, but not under the shortest.
const LEASE_FACTOR: f64 = 2.0;
const SHORTEST_LEASE: Seconds = Seconds(15.0 * Seconds::MINUTE.0);
/// Expectations change all the time, so a lease is given this much longer than it need be.
pub(crate) const HEADROOM: f64 = 1.1;
/// An agent needs this long to notice that a lease has ended, and to kill a task that ignores TERM.
const TIME_TO_KILL: Seconds = Seconds(5.0);
/// An agent holds at most so many tasks on standby for each slot, and in all. Each has a lease too.
pub(crate) const STANDBY_A_SLOT: usize = 1000;
pub(crate) const STANDBY_A_HOST: usize = 4000;

/// A task that waits for a host which is out of reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeldTask {
    pub task: TaskId,
    pub host: HostId,
    /// The time from now after which the task goes elsewhere, unless the host is back by then.
    pub wait: Seconds,
}

/// The lease for an attempt that should be over after `end`, on a host whose own lease is `longest`.
pub(crate) fn length(end: Seconds, headroom: f64, longest: Seconds) -> Seconds {
    (end * (LEASE_FACTOR * headroom)).max(SHORTEST_LEASE).min(longest)
}

/// For how long an attempt's processes can outlast its lease.
pub(crate) fn time_to_end(needs: Option<&Needs>) -> Seconds {
    needs.and_then(|needs| needs.checkpoint_grace).unwrap_or_default() + TIME_TO_KILL
}

/// For how long a task that may not be copied is held, if its host goes out of reach `end` before it should be over.
pub(crate) fn wait(needs: &Needs, end: Seconds, longest: Seconds) -> Seconds {
    length(end, HEADROOM, longest) + time_to_end(Some(needs))
}

/// The longest shutdown for which a task waits for its host, and so for the checkpoint that it has saved there. A lease
/// allows for the time in which its host is expected to be off, up to the host's own lease, which is `longest`.
pub(crate) fn longest_shutdown(needs: &Needs, longest: Seconds) -> Seconds {
    if needs.may_copy { Seconds::ZERO } else { longest }
}
