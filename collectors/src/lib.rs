//! Measures the load that a machine's owners put on it.
//!
//! [`Snapshot::take`] reads the kernel's counters, a [`Meter`] turns successive snapshots into
//! [`Usage`], and a [`Pace`] says when to take the next one. Only the reading touches the system,
//! so the estimator is tested on recordings.
//!
//! A [`ContentionMonitor`] says whether owners get the CPUs that they want, or contend with guests for them.
//!
//! [`monitoring`] reads the same from what Prometheus, Ganglia and sysstat have recorded.
//!
//! This crate is internal to `gleaner` and has no stable interface.

mod announcement;
mod bursts;
mod contention;
mod guests;
mod machine;
mod meter;
pub mod monitoring;
mod sampling;
mod snapshot;
mod usage;

pub use announcement::GuestAnnouncement;
pub use contention::{Contention, ContentionMonitor, ContentionSample};
pub use machine::{Machine, busy_since_boot};
pub use meter::Meter;
pub use sampling::SamplingInterval;
pub use snapshot::{Process, Snapshot};
pub use usage::Usage;
