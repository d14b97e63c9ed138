//! Carries out the dispatcher's commands about attempts.

pub(crate) mod checkpoints;
pub(crate) mod collect;
pub(crate) mod grants;
pub(crate) mod orders;
pub(crate) mod records;
pub(crate) mod staging;
