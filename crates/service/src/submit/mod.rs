//! Turns submissions, additions and retries into versions of a sweep.

pub(crate) mod identity;
pub(crate) mod intake;
pub(crate) mod origin;
pub(crate) mod pilot;
pub(crate) mod revision;
pub(crate) mod strategy;
pub(crate) mod version;
