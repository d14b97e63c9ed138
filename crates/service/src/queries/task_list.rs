//! A sweep's tasks and attempts at one moment, to be looked through off the core's thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_api::documents::{Attempt, AttemptEvent, AttemptState, Head, Selection, TaskPage, TaskState, TaskStatus};
use gleaner_model::{Moment, SweepId, TaskId};
use gleaner_scheduler::dispatch::{Outcome, Standing, Standings};
use gleaner_spec::Sweep;
use gleaner_store::{AttemptFilter, AttemptRow, Store, SweepRecord};

use crate::attempts::records::state_of;
use crate::core::Core;
use crate::queries::listing::LatestListing;
use crate::sweeps::recovery::{reload, stored_standings};
use crate::{Service, ServiceError, blocking};

pub struct TaskList {
    pub record: SweepRecord,
    pub sweep: Arc<Sweep>,
    pub(crate) standings: Standings,
    pub running: BTreeMap<TaskId, Vec<Attempt>>,
    pub store: Arc<Store>,
    pub(crate) listing: LatestListing,
}

impl Service {
    pub async fn roll(&self, record: SweepRecord) -> Result<TaskList, ServiceError> {
        let id = record.id;
        let (live, recalled) = self
            .call(move |core| Ok((core.roll(id), core.recalled.clone().filter(|(recalled, _)| *recalled == id))))
            .await?;
        if let Some(roll) = live {
            return Ok(roll);
        }
        let (record, store, listing) = (self.find(Some(&id.0.to_string()))?, self.store.clone(), self.listing.clone());
        let roll = blocking(move || -> Result<_, ServiceError> {
            let sweep =
                recalled.map_or_else(|| reload(&record, &store).map(|(sweep, _)| sweep), |(_, sweep)| Ok(sweep))?;
            Ok(TaskList {
                standings: stored_standings(&record, &store)?.0,
                running: BTreeMap::new(),
                record,
                sweep,
                store,
                listing,
            })
        })
        .await?;
        let sweep = roll.sweep.clone();
        self.post(move |core| core.recalled = Some((id, sweep)));
        Ok(roll)
    }
}

impl Core {
    pub(crate) fn roll(&self, id: SweepId) -> Option<TaskList> {
        let (live, mut running) = (self.sweeps.get(&id)?, BTreeMap::<_, Vec<_>>::new());
        let active = live.members.iter().flat_map(|member| self.dispatcher.active_at(member.station));
        for (number, ticket) in active.filter(|(_, ticket)| ticket.sweep == id && !ticket.is_written_off()) {
            let Some((underway, began)) =
                self.attempts.get(&number).and_then(|underway| Some((underway, underway.began?)))
            else {
                continue;
            };
            running.entry(ticket.task).or_default().push(Attempt {
                number: number.0,
                host: live.edition.sweep.hosts[ticket.host.index()].name.clone(),
                slots: ticket.slots,
                outcome: AttemptState::Running,
                reason: underway
                    .is_yielding()
                    .then(|| format!("it is stopped while {}", self.cause_of_stop(ticket.worker))),
                exit_code: None,
                copy: underway.is_copy,
                assigned: (underway.wanted.filter(|&wanted| wanted < began).unwrap_or(began) - live.record.submitted).0,
                start: (began - live.record.submitted).0,
                end: None,
                collected: None,
                yielded: underway.stride.map(|stride| stride.held.0),
                cpu: None,
                peak_memory: None,
                kept: None,
            });
        }
        let (record, sweep, store) = (live.record.clone(), live.edition.sweep.clone(), self.service.store.clone());
        Some(TaskList {
            record,
            sweep,
            standings: self.standings(id)?.clone(),
            running,
            store,
            listing: self.service.listing.clone(),
        })
    }
}

impl TaskList {
    pub fn head(&self) -> Head {
        Head::at(self.record.submitted)
    }

    pub fn state(&self, task: TaskId) -> TaskState {
        match self.standings.of(task) {
            Standing::Open if self.running.contains_key(&task) => TaskState::Running,
            Standing::Open => TaskState::Waiting,
            Standing::Done => TaskState::Done,
            Standing::Reused => TaskState::Reused,
            Standing::Failed => TaskState::Failed,
            Standing::Blocked => TaskState::Blocked,
            Standing::Cancelled => TaskState::Cancelled,
            Standing::Postponed => TaskState::Postponed,
        }
    }

    /// With no `states` given, all match.
    pub fn page(
        &self,
        selection: Selection,
        states: &[TaskState],
        offset: usize,
        limit: usize,
    ) -> Result<TaskPage, ServiceError> {
        let mut matches = self.listing.of(self, selection)?.tasks.clone();
        matches.retain(|&task| states.is_empty() || states.contains(&self.state(task)));
        let tasks: Vec<_> =
            matches.iter().skip(offset).take(limit).map(|&task| self.task(task)).collect::<Result<_, _>>()?;
        let next = Some(offset.saturating_add(tasks.len())).filter(|&next| next < matches.len());
        Ok(TaskPage { head: self.head(), total: matches.len(), next, tasks })
    }

    pub fn task(&self, id: TaskId) -> Result<TaskStatus, ServiceError> {
        let (task, ended) = (self.sweep.task(id), self.store.attempts().list(self.record.id, AttemptFilter::Of(id))?);
        let is_still_running = |attempt: &&Attempt| ended.iter().all(|row| row.assignment.attempt.0 != attempt.number);
        let running = self.running.get(&id).into_iter().flatten().filter(is_still_running).cloned();
        Ok(TaskStatus {
            label: task.label(),
            state: self.state(id),
            attempts: ended.iter().map(|row| self.attempt(row)).chain(running).collect(),
            id: task.name,
            params: task.params.into_iter().collect(),
            groups: task.groups,
            argv: task.argv,
            outputs: task.outputs.into_iter().map(|output| output.path).collect(),
        })
    }

    pub fn attempt(&self, row: &AttemptRow) -> Attempt {
        let after = |moment: Moment| (moment - self.record.submitted).0;
        Attempt {
            number: row.assignment.attempt.0,
            host: row.assignment.host.clone(),
            slots: row.assignment.slots,
            outcome: state_of(row.outcome),
            reason: row.reason.clone(),
            exit_code: row.exit_code,
            copy: row.is_copy,
            assigned: after(row.wanted),
            start: after(row.began),
            end: Some(after(row.exited)),
            collected: Some(after(row.closed)),
            yielded: row.yielded.map(|time| time.0),
            cpu: row.cpu.map(|time| time.0),
            peak_memory: row.peak_memory.map(|memory| memory.0),
            kept: row.kept.clone(),
        }
    }

    /// `None` if its task was added after this roll was taken.
    pub fn event(&self, row: AttemptRow) -> Option<AttemptEvent> {
        let task =
            (row.assignment.task.index() < self.standings.len()).then(|| self.sweep.task(row.assignment.task))?;
        let (attempt, is_published) = (self.attempt(&row), row.outcome == Outcome::Done && task.stderr.is_some());
        // What it printed is no result any more while the task runs again.
        let is_withdrawn = row.outcome == Outcome::Done && self.standings.of(row.assignment.task) == Standing::Open;
        let stderr = if is_published || is_withdrawn { String::new() } else { row.stderr.text };
        Some(AttemptEvent {
            head: self.head(),
            label: task.label(),
            task: task.name,
            attempt,
            only_prints: task.outputs.is_empty(),
            stdout: if is_withdrawn { String::new() } else { row.stdout.text },
            stderr,
            stdout_cut: row.has_log && !is_withdrawn,
        })
    }
}
