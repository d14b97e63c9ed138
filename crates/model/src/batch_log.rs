//! What a batch system recorded of the jobs on one machine.

use super::Seconds;

#[derive(Clone, Debug)]
pub struct BatchLog {
    pub processors: u32,
    /// In order of submission, and none wider than the machine.
    pub jobs: Vec<LoggedJob>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoggedJob {
    pub submitted: Seconds,
    pub width: u32,
    /// Never more than it requested.
    pub ran: Seconds,
    pub requested: Option<Seconds>,
    pub user: i64,
}
