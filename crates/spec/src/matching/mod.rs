//! Matchmaking between tasks and hosts.
//!
//! `requirements` reads what a task asks of a host, and `declarations` what a host has and accepts. `acceptance`
//! applies a host's `accepts` to each task. Both sides use the language that `expression` parses, and `gleaner_model`
//! evaluates.

pub(crate) mod acceptance;
pub(crate) mod declarations;
pub(crate) mod expression;
pub(crate) mod requirements;
