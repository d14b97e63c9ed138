//! `gleaner host` and `gleaner history`.

pub(crate) mod history;
pub(crate) mod inspect;
pub(crate) mod login;
pub(crate) mod pool;
pub(crate) mod reservations;
