//! Who goes first where several want the same slots.
//!
//! Start with `shares`, where [`FairShare`] puts sweeps in order. `backfill` reserves slots for the first in line while
//! others pass it. The dispatcher works by both. `projection` runs the shares forward for forecasts, `replay` tries the
//! backfilling on a batch system's log, and `policy` holds what users set.

mod backfill;
mod policy;
mod projection;
pub mod replay;
mod shares;

pub use backfill::{AvailableSlots, BackfillJob, BackfillReservation};
pub use policy::{Preemption, Quota, Reservation, SharePolicy};
pub(crate) use projection::FUTURES;
pub use projection::{Contender, DemandFuture, HostShare, Pace, Paces, Projection, SharedCpus, SlotDemand};
pub use shares::{FairShare, QueuePosition, RISE_EVERY, UsageAccount, decayed};

#[cfg(test)]
mod tests;
