//! A run from start to end: submit, gather hosts, plan, drive, and send the hosts home.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::driver::Driver;
use super::fleet::Fleet;
use super::news::{HostSummary, News, Summary};
use super::{Redo, RunError, Strategy, blocking, now, recall};
use crate::domain::Probability;
use crate::engine::Engine;
use crate::spec::Sweep;
use crate::store::{Promise, Store};

/// Runs what is left of the sweep, until it is over or `interrupt` is cancelled.
pub(crate) async fn run(
    sweep: Arc<Sweep>,
    store: Store,
    strategy: Strategy,
    redo: Redo,
    interrupt: &CancellationToken,
    tell: &mut impl FnMut(News),
) -> Result<Summary, RunError> {
    let began = Instant::now();
    let (total, hosts) = (sweep.workload.len(), vec![HostSummary::default(); sweep.hosts.len()]);
    let mut summary = Summary { hosts, ..Summary::default() };
    summary.tally.left = total;
    if let Some(context) = interrupt.run_until_cancelled(blocking(move || Context::submit(sweep, store, redo))).await {
        let context = Arc::new(context?);
        summary.postponed = context.postponed.clone();
        (summary.reused, summary.tally.left) =
            (total - context.left.len() - context.postponed.len(), context.left.len());
        tell(News::Starting { reused: summary.reused, left: context.left.len() });
        if !context.left.is_empty() {
            run_on_hosts(context.clone(), strategy, began, interrupt, &mut summary, tell).await?;
            keep_promise(&context, &summary, began);
            if redo.changed != Some(false) && redo.pilot.is_none() && summary.tally.left + summary.tally.failed == 0 {
                summary.outdated = blocking(move || context.outdated()).await?;
            }
        }
    }
    Ok(Summary { was_interrupted: interrupt.is_cancelled(), elapsed: began.elapsed().into(), ..summary })
}

async fn run_on_hosts(
    context: Arc<Context>,
    strategy: Strategy,
    began: Instant,
    interrupt: &CancellationToken,
    summary: &mut Summary,
    tell: &mut impl FnMut(News),
) -> Result<(), RunError> {
    let workload = Arc::new(context.sweep.workload.subset(&context.left));
    let costs = recall(&context.sweep, &workload, |position| context.left[position], &context.store, now());
    let mut fleet = Fleet::summon(&context, &workload, &costs, &strategy);
    let work = async {
        let Some(pool) =
            interrupt.run_until_cancelled(fleet.assemble(!strategy.policy.conduct.takes_latecomers(), tell)).await
        else {
            return Ok(());
        };
        if pool.slots() == 0 {
            let problems = context.sweep.hosts.iter().zip(fleet.problems());
            return Err(RunError::NoHost(
                problems.filter_map(|(host, problem)| Some(format!("{}: {}", host.name, problem?))).collect(),
            ));
        }
        tell(News::Planned { hosts: pool.usable().count(), slots: pool.slots() });
        let elapsed = began.elapsed().into();
        let (engine, _) =
            blocking(move || Engine::new(workload, pool, costs, strategy.tactics(now() - elapsed), elapsed)).await?;
        Driver::new(&context, &mut fleet, engine, strategy.seed, began, summary, tell).drive(interrupt).await;
        Ok(())
    };
    // However that went, the hosts have to tidy up.
    let result = work.await;
    summary.hosts.iter_mut().zip(fleet.dismiss(tell).await).for_each(|(host, problem)| host.problem = problem);
    result
}

/// Keeps the first forecast beside the outcome. Failing to is no reason to fail the run.
fn keep_promise(context: &Context, summary: &Summary, began: Instant) {
    let Some((forecast, made)) = &summary.first_forecast else { return };
    let (elapsed, tasks) = (began.elapsed().into(), context.left.len());
    let promise = Promise {
        began: now() - elapsed,
        command: context.sweep.program(context.left[0]).command,
        tasks: tasks as u32,
        made: *made,
        quantiles: [Probability::P10, Probability::P50, Probability::P90]
            .map(|level| *made + forecast.distribution.quantile(level)),
        elapsed: (summary.tally.done == tasks).then_some(elapsed),
    };
    context.store.add_promise(&promise).ok();
}
