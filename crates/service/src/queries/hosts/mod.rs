//! Answers about hosts. `roster` gives each machine one row whatever it is called, `host_status` its state and the reason,
//! and `load` its history as a `series`. `pool` is what the loop publishes of them all, and `drains` says which take no work.

pub(crate) mod drains;
pub(crate) mod host_status;
pub(crate) mod load;
pub(crate) mod pool;
pub(crate) mod roster;
pub(crate) mod series;
