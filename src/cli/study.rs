//! From the arguments of `forecast`, `plan` and `simulate` to a study.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_api::documents::{Origin, Submission};
use gleaner_model::{Moment, TaskId};
use gleaner_report::{Clock, count};
use gleaner_service::{self as service, RerunPolicy, SweepPreview, needs_visit, own_environment};
use gleaner_spec::{Problem, Sweep, quantity};
use jiff::tz::TimeZone;

use super::args::Reuse;
use super::flags::{Planning, Predict};
use super::output::{self, Output, Refusal, Status};
use super::{existing_store, load_tasks, open_store, run};

/// With `pilot`, that many tasks are run first.
pub(super) async fn make(
    arguments: &Predict,
    pilot: Option<usize>,
    reuse: Reuse,
) -> Result<(SweepPreview, Clock), Refusal> {
    let Predict { at, planning, input } = arguments;
    let at = at.as_deref().map(|text| quantity::moment(text, &TimeZone::system())).transpose();
    let at = at.map_err(|problem| {
        Refusal::bad_input([Problem { message: format!("--at: {}", problem.message), ..problem }])
    })?;
    // A slip in it should not have to wait for the hosts.
    planning.strategy(at.unwrap_or_else(service::now))?;
    let rerun_changed = reuse.changes.decision();
    let Some(count) = pilot else {
        let sweep = Arc::new(load_tasks(input)?);
        // Results that exist now say nothing of another time.
        let Some(store) = existing_store()?.filter(|_| !reuse.rerun && at.is_none()) else {
            return of(sweep, None, planning, at).await;
        };
        let redo = RerunPolicy { changed: rerun_changed, ..RerunPolicy::default() };
        let (left, remarks) = service::tasks_left(sweep.clone(), store.into(), own_environment(), redo).await?;
        output::warn(remarks.iter());
        return of(sweep, left, planning, at).await;
    };
    let pilot = Some(count as u32);
    let submission = Submission { rerun: reuse.rerun, rerun_changed, pilot, ..run::submission(input, planning)? };
    // The forecast is this command's result, so what tasks print goes to stderr.
    let (summary, postponed) = run::carry_out(submission.clone(), Output { is_json: true }).await?;
    match run::status(&summary) {
        Status::Done => after_pilot(submission.sweep, &postponed, planning, at).await,
        status => {
            Err(Refusal { status, problems: vec![Problem::new("the pilot did not succeed, so there is no forecast")] })
        }
    }
}

/// Of the tasks with those ids.
pub(super) async fn after_pilot(
    origin: Origin,
    postponed: &[String],
    planning: &Planning,
    at: Option<Moment>,
) -> Result<(SweepPreview, Clock), Refusal> {
    let (sweep, postponed) = (service::read(origin, &open_store()?)?.0, BTreeSet::from_iter(postponed));
    let left = sweep.workload.tasks().filter(|&task| postponed.contains(&sweep.name(task))).collect();
    of(sweep.into(), Some(left), planning, at).await
}

async fn of(
    sweep: Arc<Sweep>,
    left: Option<Vec<TaskId>>,
    planning: &Planning,
    at: Option<Moment>,
) -> Result<(SweepPreview, Clock), Refusal> {
    let mut findings = Vec::new();
    if let hosts @ 1.. = sweep.hosts.iter().filter(|host| needs_visit(host)).count() {
        output::to_stderr(&format!("Measuring {}...\n", count(hosts, "host")));
        let (found, warnings) = service::visit_undescribed(&sweep, &open_store()?, own_environment()).await;
        output::warn(warnings.iter());
        findings = found;
    }
    let clock = Clock { now: at.unwrap_or_else(service::now), zone: TimeZone::system() };
    let study =
        SweepPreview::of(sweep, left, planning.strategy(clock.now)?, &findings, existing_store()?.as_ref(), clock.now)?;
    Ok((study, clock))
}
