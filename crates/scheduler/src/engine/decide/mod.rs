//! The engine's decisions. Each reads a [`Schedule`](super::schedule::Schedule) and says what should be done, and the
//! engine then does it.
//!
//! Every policy uses `planning`, `placement` and `next_task`, and `chunks` for splits. The others are for adaptive policies.

pub(super) mod batch_backlog;
pub(super) mod chunks;
pub(super) mod deadline;
pub(super) mod endgame;
mod layout;
pub(super) mod migration;
pub(super) mod next_task;
mod packing;
pub(super) mod placement;
pub(super) mod planning;
mod preference;
pub(super) mod restarts;
pub(super) mod speculation;
pub(super) mod stealing;

pub(super) use preference::preferred_host;

/// Only so many of the running tasks that end last are considered for a copy or a restart.
const STRAGGLERS_CONSIDERED: usize = 16;
