//! A row for each task: its parameters, how it ran, and the values that it gave.

use std::collections::BTreeSet;

use super::listing::Listing;
use super::scratch::logs;
use super::values::Reading;
use super::{Roll, Service, ServiceError, blocking};
use crate::documents::{ResultPage, Selection, TaskResult, TaskState};
use crate::domain::{Task, TaskId};
use crate::store::{Run, SweepRecord};

/// Tasks in one query. Each may bring 64K of what it printed.
const BATCH: usize = 250;

/// Which values to read from tasks' output.
pub(crate) struct Wanted {
    pub(crate) names: Vec<String>,
    pub(crate) all: bool,
}

impl Service {
    pub(crate) async fn results(
        &self,
        sweep: SweepRecord,
        selection: Selection,
        wanted: Wanted,
        (offset, limit): (usize, usize),
    ) -> Result<ResultPage, ServiceError> {
        let roll = self.roll(sweep).await?;
        blocking(move || {
            let listing = roll.listing.of(&roll, selection)?;
            let (total, end) = (listing.tasks.len(), offset.saturating_add(limit).min(listing.tasks.len()));
            let mut page = ResultPage {
                head: roll.head(),
                total,
                next: (end < total).then_some(end),
                param_names: Vec::new(),
                value_names: BTreeSet::new(),
                results: Vec::new(),
            };
            for tasks in listing.tasks.get(offset..end).unwrap_or_default().chunks(BATCH) {
                roll.add_results(&listing, tasks, &wanted, &mut page)?;
            }
            Ok(page)
        })
        .await
    }
}

impl Roll {
    fn add_results(
        &self,
        listing: &Listing,
        ids: &[TaskId],
        wanted: &Wanted,
        page: &mut ResultPage,
    ) -> Result<(), ServiceError> {
        let wants_values = wanted.all || !wanted.names.is_empty();
        let tasks = Vec::from_iter(ids.iter().map(|&id| {
            let (task, state) = (self.sweep.task(id), self.state(id));
            let has_files_to_read = state == TaskState::Done && wants_values && !task.outputs.is_empty();
            (id, task, (state == TaskState::Reused || has_files_to_read).then(|| listing.identity(self, id)))
        }));
        let identities = Vec::from_iter(tasks.iter().filter_map(|&(_, _, identity)| identity));
        let (mut runs, mut earlier) = (self.store.runs(self.record.id, ids)?, self.store.earlier_runs(&identities)?);
        let outputs = self.store.outputs_of(if wants_values { &identities } else { &[] })?;

        for (id, task, identity) in tasks {
            let run = match self.state(id) {
                TaskState::Reused => identity.and_then(|identity| earlier.remove(&identity)),
                TaskState::Done | TaskState::Failed | TaskState::Cancelled => runs.remove(&id),
                _ => None,
            };
            let mut reading = Reading::default();
            if let Some(run) = run.as_ref().filter(|_| wants_values) {
                let log = run.log.map(|attempt| logs(self.store.home(), self.record.id).join(attempt.0.to_string()));
                reading.printed(&run.stdout, log);
            }
            if let Some(identity) = identity.filter(|_| wants_values) {
                reading.outputs(&task, outputs.get(&identity).map_or(&[], Vec::as_slice));
            }
            let room = ResultPage::MOST_VALUES - page.value_names.len();
            page.value_names.extend(reading.values.keys().take(room).cloned());
            task.params.iter().for_each(|(name, _)| page.note_param(name));
            page.results.push(self.result(id, task, run, reading.keep(wanted)));
        }
        Ok(())
    }

    fn result(&self, id: TaskId, task: Task, run: Option<Run>, Reading { values, unread }: Reading) -> TaskResult {
        let (outcome, run) = (self.state(id), run.as_ref());
        let running = self.running.get(&id).and_then(|attempts| attempts.first());
        TaskResult {
            task: task.name,
            params: task.params.into_iter().collect(),
            outcome,
            host: run.map(|run| &run.host).or(running.map(|attempt| &attempt.host)).cloned(),
            start: run.map(|run| (run.began - self.record.submitted).0).or(running.map(|attempt| attempt.start)),
            elapsed: run.map(|run| run.elapsed),
            cpu: run.and_then(|run| run.cpu),
            peak_memory: run.and_then(|run| run.peak_memory),
            exit_code: run.and_then(|run| run.exit_code),
            reason: run.and_then(|run| run.reason.clone()),
            values,
            unread,
        }
    }
}
