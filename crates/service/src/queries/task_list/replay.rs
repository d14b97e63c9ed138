//! What a sweep's tasks printed when they succeeded: the reused ones, so that the same command again prints the same,
//! or all of them in the order of the sweep's files.

use gleaner_api::documents::{Printed, PrintedPage, Selection};
use gleaner_model::{EndReason, Task, TaskId};
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::command_line_of;
use gleaner_store::{AttemptFilter, PastResult, ResultVersion};
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::data::scratch::log_exists;
use crate::submit::identity::Identities;
use crate::{ServiceError, TaskList};

/// A page ends once it has passed so many tasks, or holds so many bytes of what they printed.
const TASKS_A_PAGE: usize = 5000;
const BYTES_A_PAGE: usize = 4 << 20;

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
            if to.blocking_send(Ok(self.printed_by_result(id, result))).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// What the tasks printed that follow the one with the number `after`, up to the first that may yet run.
    pub fn printed_in_order(&self, after: Option<usize>) -> Result<PrintedPage, ServiceError> {
        let workload = &self.sweep.workload;
        let first =
            after.map(TaskId::new).filter(|&task| workload.has(task)).map_or(0, |task| workload.ordinal(task) + 1);
        let is_live = self.record.end.is_none();
        let mut page = PrintedPage { head: self.head(), tasks: Vec::new(), after, more: false };
        let mut bytes = 0;
        for (passed, id) in (first..).map_while(|ordinal| workload.task_at(ordinal)).enumerate() {
            page.more = passed == TASKS_A_PAGE || bytes >= BYTES_A_PAGE;
            if page.more || is_live && (self.may_yet_run(id) || self.sweep.may_move(id)) {
                break;
            }
            let printed = match self.states.of(id) {
                TaskState::Done => self.printed_by_attempt(id)?,
                TaskState::Reused => {
                    let identity = self.listing.of(self, Selection::default())?.identity(self, id);
                    let result =
                        self.store.runs().past_result(&identity, ResultVersion::AsOf(self.record.results_as_of))?;
                    result.map(|result| self.printed_by_result(id, result))
                }
                _ => None,
            };
            if let Some(printed) = printed.filter(|it| !(it.stdout.is_empty() && it.stderr.is_empty())) {
                // A reused result can turn out to be out of date until its sweep has ended.
                if is_live && printed.attempt.is_none() {
                    break;
                }
                bytes += printed.stdout.len() + printed.stderr.len();
                page.tasks.push(printed);
            }
            page.after = Some(id.index());
        }
        Ok(page)
    }

    /// Whether a task of a live sweep may run without the user's asking for that.
    fn may_yet_run(&self, id: TaskId) -> bool {
        match self.states.of(id) {
            TaskState::Failed => self.failures_in_doubt.contains(&id),
            TaskState::Blocked => !self.failures_in_doubt.is_empty(),
            state => state.is_open() || state == TaskState::Deferred,
        }
    }

    fn printed_by_attempt(&self, id: TaskId) -> Result<Option<Printed>, ServiceError> {
        let rows = self.store.attempts().list(self.record.id, AttemptFilter::Of(id))?;
        Ok(rows.into_iter().rfind(|row| row.end.reason == EndReason::Succeeded).map(|row| Printed {
            attempt: Some(row.assignment.attempt.0),
            stdout_cut: row.has_log,
            edition: row.assignment.chunk.map(|chunk| chunk.edition),
            ..self.printed(id, row.stdout.text, row.stderr.text)
        }))
    }

    fn printed_by_result(&self, id: TaskId, PastResult { run, .. }: PastResult) -> Printed {
        Printed {
            stdout_cut: run.log.is_some(),
            stdout_removed: run.log.is_some_and(|log| !log_exists(self.store.home(), log)),
            ..self.printed(id, run.stdout, run.stderr)
        }
    }

    fn printed(&self, id: TaskId, stdout: String, stderr: String) -> Printed {
        let task = self.sweep.task(id);
        Printed {
            label: task.label(),
            task_number: id.index(),
            tag: tag_of(&task),
            attempt: None,
            only_prints: task.outputs.is_empty(),
            stdout,
            stderr: if task.stderr.is_some() { String::new() } else { stderr },
            stdout_cut: false,
            stdout_removed: false,
            edition: None,
            task: task.name,
        }
    }
}

/// GNU parallel tags a line with its job's arguments, which for a file of commands are the command.
pub(crate) fn tag_of(task: &Task) -> String {
    let tag = match &task.params[..] {
        [] if task.is_named => task.name.clone(),
        [] => command_line_of(task),
        params => Vec::from_iter(params.iter().map(|(_, value)| value.as_str())).join(" "),
    };
    tag.replace(['\n', '\t'], " ")
}
