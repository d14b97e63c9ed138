//! Who goes first where several want the same slots.
//!
//! The ledger puts sweeps in order, and a promise keeps slots for the first in line while others pass it.
//! The dispatcher works by both, and a batch system's log can be replayed through the promises.

mod backfill;
mod ledger;
mod projection;
pub mod replay;
mod tab;
mod terms;

pub use backfill::{AvailableSlots, BackfillJob, BackfillReservation};
pub use ledger::{FairShare, QueuePosition, RISE_EVERY};
pub use projection::{Contender, HostShare, Projection, SlotDemand};
pub use tab::{UsageAccount, faded};
pub use terms::{Preemption, Quota, Reservation, SharePolicy};

#[cfg(test)]
mod tests;
