//! Turns submissions, additions and retries into versions of a sweep.
//!
//! `intake` drafts a `Revision` from a submission, and `reopen` one from a stored sweep. `revision` prepares either on
//! another thread, and has the loop install the resulting `SweepVersion`. `dry_run` says what one would do.
//! `unfolding` makes a growing sweep's findings, and `growth` drafts the revision that follows from new ones.

pub(crate) mod dry_run;
pub(crate) mod growth;
pub(crate) mod identity;
pub(crate) mod intake;
mod naming;
pub(crate) mod origin;
pub(crate) mod outdated;
pub(crate) mod pilot;
pub(crate) mod reopen;
pub(crate) mod revision;
pub(crate) mod strategy;
pub(crate) mod unfolding;
pub(crate) mod version;
