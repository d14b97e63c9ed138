//! What a sweep's reused tasks printed when they ran, so that the same command again prints the same.

use gleaner_api::documents::Printed;
use gleaner_scheduler::tasks::TaskState;
use gleaner_store::ResultVersion;
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::data::scratch::log_exists;
use crate::submit::identity::Identities;
use crate::{ServiceError, TaskList};

impl TaskList {
    /// What each reused task printed, in the order in which they ended, and so in which they were first printed.
    pub fn replay(self) -> Receiver<Result<Printed, ServiceError>> {
        let (sender, receiver) = mpsc::channel(16);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = self.send_printed(&sender) {
                // This fails only if the client has gone, and then nobody wants the answer.
                sender.blocking_send(Err(error)).ok();
            }
        });
        receiver
    }

    fn send_printed(&self, to: &Sender<Result<Printed, ServiceError>>) -> Result<(), ServiceError> {
        let identities = Identities::new(self.sweep.clone());
        let result_of =
            |id| self.store.runs().past_result(&identities.of(id), ResultVersion::AsOf(self.record.results_as_of));
        // Each result is read again when its turn comes, so that only one is in memory at a time.
        let mut printers = Vec::new();
        for id in self.states.tasks(TaskState::Reused) {
            if let Some(result) = result_of(id)?
                && !(result.run.stdout.is_empty() && result.run.stderr.is_empty())
            {
                printers.push((result.first_id, id));
            }
        }
        printers.sort();
        for (_, id) in printers {
            let Some(result) = result_of(id)? else { continue };
            let task = self.sweep.task(id);
            let printed = Printed {
                label: task.label(),
                stderr: if task.stderr.is_some() { String::new() } else { result.run.stderr },
                stdout: result.run.stdout,
                stdout_cut: result.run.log.is_some(),
                stdout_removed: result.run.log.is_some_and(|log| !log_exists(self.store.home(), log)),
                task: task.name,
            };
            if to.blocking_send(Ok(printed)).is_err() {
                break;
            }
        }
        Ok(())
    }
}
