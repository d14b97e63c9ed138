//! What a batch system recorded of the jobs on one machine.

use super::Seconds;

#[derive(Clone, Debug)]
pub(crate) struct BatchLog {
    pub(crate) processors: u32,
    /// In order of submission, and none wider than the machine.
    pub(crate) jobs: Vec<LoggedJob>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LoggedJob {
    pub(crate) submitted: Seconds,
    pub(crate) width: u32,
    /// Never more than it requested.
    pub(crate) ran: Seconds,
    pub(crate) requested: Option<Seconds>,
    pub(crate) user: i64,
}
