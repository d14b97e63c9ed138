//! Who goes first where several want the same slots.
//!
//! The ledger puts sweeps in order, and a promise keeps slots for the first in line while others pass it.
//! The dispatcher works by both, and a batch system's log can be replayed through the promises.

mod backfill;
mod ledger;
mod projection;
pub(crate) mod replay;
mod tab;
mod terms;

pub(crate) use backfill::{Job, Promise, Room};
pub(crate) use ledger::{Ledger, Place, RISE_EVERY};
pub(crate) use projection::{Appetite, Contender, Projection, Seat};
pub(crate) use tab::{Tab, faded};
pub(crate) use terms::{Preemption, Quota, Reservation, Terms};

#[cfg(test)]
mod tests;
