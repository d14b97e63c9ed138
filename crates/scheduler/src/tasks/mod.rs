//! What has become of each task of a sweep.
//!
//! Each sweep has one [`TaskTable`], from its submission to its end. Start at `table.rs`, which holds every transition
//! of a [`TaskState`]. `states.rs` is the part of the table that is stored, with its recovery after a restart, and
//! `revision.rs` says what a task keeps when its sweep is added to, retried or run again.

mod revision;
mod states;
mod table;

pub(crate) use revision::NewHostIds;
pub use revision::{Reopening, TaskRevision};
pub use states::{Setbacks, Tally, TaskSnapshot, TaskState, TaskStates};
pub(crate) use table::Effects;
pub use table::TaskTable;

#[cfg(test)]
mod tests;
