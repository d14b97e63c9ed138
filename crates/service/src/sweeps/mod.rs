//! Sweeps that are not over, from their first plan to their end.

pub(crate) mod charts;
pub(crate) mod control;
pub(crate) mod ending;
pub(crate) mod fences;
pub(crate) mod folders;
pub(crate) mod forecasts;
pub(crate) mod live;
pub(crate) mod matching;
pub(crate) mod members;
pub(crate) mod notify;
pub(crate) mod profiles;
pub(crate) mod recovery;
