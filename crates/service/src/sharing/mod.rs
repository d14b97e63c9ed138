//! Priorities, accounts and reservations.

pub(crate) mod accounts;
pub(crate) mod reservations;
