//! How sweeps share hosts. The dispatcher enforces that; these parts check users' changes, and store them.

pub(crate) mod accounts;
pub(crate) mod reservations;
