//! What a batch system recorded of the jobs on one machine.

use super::Seconds;

#[derive(Clone, Debug)]
pub struct BatchLog {
    pub processors: u32,
    /// The jobs in order of submission. None is wider than the machine.
    pub jobs: Vec<LoggedJob>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoggedJob {
    pub submitted: Seconds,
    pub width: u32,
    /// The job's run time, cut off at the time that it requested.
    pub ran: Seconds,
    pub requested: Option<Seconds>,
    pub user: i64,
}
