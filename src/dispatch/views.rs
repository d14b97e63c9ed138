//! What others may see of one task's attempts.

use super::{Dispatcher, Ticket};
use crate::domain::{AttemptId, SweepId, TaskId};

impl Dispatcher {
    pub(crate) fn tickets_for(&self, sweep: SweepId, task: TaskId) -> impl Iterator<Item = (AttemptId, &Ticket)> {
        self.ids_for(sweep, task, |_| true).into_iter().filter_map(|id| Some((id, self.ticket(id)?)))
    }
}
