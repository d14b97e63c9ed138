//! `gleaner run --dry-run`: what a submission would run, and why. It is drafted and reviewed just as a real one is.

use gleaner_api::documents::{DryRun, Head, Message, PlannedTask, Submission};
use gleaner_model::TaskId;
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::command_line_of;
use gleaner_store::Store;

use super::intake::revision_for;
use super::revision::{Intent, Revision};
use crate::provenance::{RemainingWork, RerunPolicy};
use crate::queries::task_list::tag_of;
use crate::splits::setup::usable_ledger;
use crate::sweeps::likely_growth::beyond_open_tasks;
use crate::{Service, ServiceError, blocking, now};

/// More tasks than this are only counted, as the answer would be too large.
const MOST_TASKS_LISTED: usize = 1_000_000;

pub async fn dry_run(service: &Service, submission: Submission) -> Result<DryRun, ServiceError> {
    let rehearse = async move |service: Service| {
        let mut revision = revision_for(&service, submission).await?;
        let behind = revision.record.behind;
        let waits_for = service.query(move |view| behind.map(|id| view.sweeps.name_of(id).to_owned())).await?;
        blocking(move || {
            let (left, states) = revision.rehearse(&service.store, service.dialer().clone())?;
            let sweep = &revision.loaded.sweep;
            let open = sweep.workload.tasks().filter(|&task| states.is_open(task));
            Ok(DryRun {
                head: Head::at(now()),
                joins: revision.former.as_ref().map(|former| former.record.name.clone()),
                waits_for,
                task_count: states.open_count(),
                done: states.count(TaskState::Done) + states.count(TaskState::Reused),
                postponed: states.count(TaskState::Postponed),
                undecided: beyond_open_tasks(sweep, &states),
                hosts: sweep.hosts.iter().map(|host| host.name.clone()).collect(),
                tasks: open
                    .take(MOST_TASKS_LISTED)
                    .map(|task| planned_task(task, &revision, &left, &service.store))
                    .collect(),
                obstacle: left.question.as_ref().map(Message::from),
                warnings: sweep.notes.warnings.iter().map(Message::from).collect(),
            })
        })
        .await
    };
    service.exclusively(rehearse).await
}

fn planned_task(id: TaskId, revision: &Revision, left: &RemainingWork, store: &Store) -> PlannedTask {
    let task = revision.loaded.sweep.task(id);
    let former = revision.former.as_ref().map(|former| (former.states.of(id), &former.record.name));
    let why = match (left.explanations.get(&id), former) {
        (Some(explanation), _) => explanation.to_string(),
        (None, Some((state, sweep))) if state.is_open() => format!("the sweep {sweep} has yet to finish it"),
        (None, Some((TaskState::Failed, _))) => "it has failed".into(),
        _ => match revision.intent {
            Intent::Run(RerunPolicy { everything: true, .. }) | Intent::Add(RerunPolicy { everything: true, .. }) => {
                "--rerun is given".into()
            }
            _ => match task.split.as_ref().map(|_| usable_ledger(&revision.loaded, id, store)) {
                Some(Some(ledger)) => {
                    format!("only {} are done; the rest would run in chunks", ledger.state().progress)
                }
                Some(None) => "it has no result yet; it would run in chunks".into(),
                None => "it has no result yet".into(),
            },
        },
    };
    PlannedTask {
        label: task.label(),
        tag: tag_of(&task),
        command: command_line_of(&task),
        id: task.name,
        params: task.params.into_iter().collect(),
        argv: task.argv,
        inputs: task.inputs.into_iter().map(|input| input.path).collect(),
        outputs: task.outputs.into_iter().map(|output| output.path).collect(),
        why,
        outdated: left.explanations.contains_key(&id),
    }
}
