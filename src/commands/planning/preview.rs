//! From the arguments of `forecast`, `plan` and `simulate` to a [`SweepPreview`]: the tasks that are left, on hosts that
//! have been measured.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_api::documents::{Origin, Submission};
use gleaner_model::{Moment, TaskId};
use gleaner_report::{Clock, count};
use gleaner_service::{self as service, Drains, RerunPolicy, ServiceError, SweepPreview, needs_visit, own_environment};
use gleaner_spec::{Problem, Sweep, deadline};

use crate::args::values::about_flag;
use crate::args::{PlanningArgs, PredictionArgs, ReuseArgs};
use crate::commands::sweeps::run::{exit_status, run_to_end};
use crate::context::{self, Context, existing_store, open_store};
use crate::exit::{CommandError, ExitStatus};
use crate::terminal::{self, Output};

/// With `pilot`, that many tasks are run first.
pub(super) async fn of_arguments(
    args: &PredictionArgs,
    pilot: Option<u32>,
    reuse: ReuseArgs,
    context: Context,
) -> Result<(SweepPreview, Clock), CommandError> {
    let at = args.at.as_deref().map(|text| deadline::taken_as_now(text, service::now(), &context::zone()));
    let at = at.transpose().map_err(about_flag("--at"))?;
    // A slip in the deadline is reported before any host is measured.
    args.planning.strategy(at.unwrap_or_else(service::now))?;

    if pilot.is_some() {
        let submission = Submission { pilot, ..submission(args, reuse)? };
        let postponed = run_pilot(submission.clone(), context).await?;
        return after_pilot(submission.sweep, &postponed, &args.planning, at).await;
    }
    let service::LikelySweep { sweep, growth } = args.sweep.load_as_likely()?;
    // Results that exist now say nothing of another time.
    let reuses_results = !reuse.rerun && at.is_none();
    let unskipped = || sweep.workload.tasks().filter(|&task| sweep.skip_reason(task).is_none()).collect();
    // A run of everything decides its conditions anew.
    let mut tasks_left = (!reuse.rerun && sweep.skipped().next().is_some()).then(unskipped);
    if let Some(store) = existing_store()?.filter(|_| reuses_results) {
        let policy = RerunPolicy { changed: reuse.changes.rerun_changed(), ..RerunPolicy::default() };
        let (left, question) = service::tasks_left(sweep.clone(), store.into(), own_environment(), policy).await?;
        terminal::warn(&question);
        tasks_left = left;
    }
    let (mut preview, clock) = measure_hosts(sweep, tasks_left, &args.planning, at).await?;
    preview.expect(growth);
    if let Some(store) = existing_store()?.filter(|_| reuses_results) {
        preview.count_finished_chunks(&store);
    }
    Ok((preview, clock))
}

/// What `run` would submit with these arguments.
pub(super) fn submission(args: &PredictionArgs, reuse: ReuseArgs) -> Result<Submission, CommandError> {
    let rerun_changed = reuse.changes.rerun_changed();
    Ok(Submission { rerun: reuse.rerun, rerun_changed, ..args.planning.submission(&args.sweep)? })
}

/// Runs a submission's pilot, and gives the ids of the tasks that it has postponed.
pub(super) async fn run_pilot(submission: Submission, context: Context) -> Result<Vec<String>, CommandError> {
    // The forecast is this command's result, so what tasks print goes to standard error, as with --json.
    let run = run_to_end(submission, Context { output: Output { is_json: true }, ..context }).await?;
    match exit_status(&run.summary) {
        ExitStatus::Done => Ok(run.postponed),
        status => Err(CommandError::new(
            status,
            Problem::new("the pilot did not succeed, so there is no forecast")
                .suggest("mend what is shown above, and give the same command again"),
        )),
    }
}

/// Takes the inputs that hosts' caches hold off what the preview has to send.
pub(super) async fn count_caches(preview: &mut SweepPreview) -> Result<(), CommandError> {
    if let Some(store) = existing_store()? {
        preview.count_caches(&store, own_environment()).await?;
    }
    Ok(())
}

/// A preview of the tasks that a pilot has postponed, which are given by their ids.
pub(super) async fn after_pilot(
    origin: Origin,
    postponed: &[String],
    planning: &PlanningArgs,
    at: Option<Moment>,
) -> Result<(SweepPreview, Clock), CommandError> {
    let (sweep, _) = service::load_unsubmitted(origin, &open_store()?)?;
    let postponed = BTreeSet::from_iter(postponed);
    let tasks_left = sweep.workload.tasks().filter(|&task| postponed.contains(&sweep.name(task))).collect();
    let (mut preview, clock) = measure_hosts(sweep.into(), Some(tasks_left), planning, at).await?;
    preview.count_finished_chunks(&open_store()?);
    Ok((preview, clock))
}

/// Leaves out drained hosts, probes those whose load is not described, and makes the preview. Without
/// `tasks_left`, every task counts.
async fn measure_hosts(
    mut sweep: Arc<Sweep>,
    tasks_left: Option<Vec<TaskId>>,
    planning: &PlanningArgs,
    at: Option<Moment>,
) -> Result<(SweepPreview, Clock), CommandError> {
    let has_work = tasks_left.as_ref().is_none_or(|tasks| !tasks.is_empty());
    if let Some(store) = existing_store()?.filter(|_| has_work) {
        let (marked, warnings) = Drains::stored(&store)?.leave_out(&sweep).map_err(ServiceError::Conflict)?;
        terminal::warn(warnings.iter());
        sweep = marked;
    }
    let mut probes = Vec::new();
    let undescribed = sweep.hosts.iter().filter(|host| needs_visit(host)).count();
    if undescribed > 0 && has_work {
        terminal::say(&format!("Measuring {}...", count(undescribed, "host")));
        let (results, warnings) = service::visit_undescribed(&sweep, &open_store()?, own_environment()).await;
        terminal::warn(warnings.iter());
        probes = results;
    }
    let clock = Clock { now: at.unwrap_or_else(service::now), zone: context::zone() };
    let strategy = planning.strategy(clock.now)?;
    let preview = SweepPreview::of(sweep, tasks_left, strategy, &probes, existing_store()?.as_ref(), clock.now)?;
    Ok((preview, clock))
}
