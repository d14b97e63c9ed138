//! A run from start to end: submit, gather hosts, plan, drive, and send the hosts home.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::driver::Driver;
use super::fleet::Fleet;
use super::news::{HostSummary, News, Summary};
use super::{Redo, RunError, Strategy, blocking};
use crate::domain::Workload;
use crate::engine::Engine;
use crate::predict::{Costs, Pool};
use crate::schedule::{Effort, Situation};
use crate::spec::Sweep;
use crate::store::Store;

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
        (summary.reused, summary.tally.left) = (total - context.left.len(), context.left.len());
        tell(News::Starting { reused: summary.reused, left: context.left.len() });
        if !context.left.is_empty() {
            run_on_hosts(context.clone(), strategy, began, interrupt, &mut summary, tell).await?;
            if redo.changed != Some(false) && summary.tally.left + summary.tally.failed == 0 {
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
    let mut fleet = Fleet::summon(&context, &workload, &strategy);
    let work = async {
        let Some(pool) = interrupt
            .run_until_cancelled(fleet.assemble(strategy.policy.conduct == crate::schedule::Conduct::Fixed, tell))
            .await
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
        let engine = blocking(move || plan(workload, pool, strategy)).await?;
        Driver::new(&context, &mut fleet, engine, strategy.seed, began, summary, tell).drive(interrupt).await;
        Ok(())
    };
    // However that went, the hosts have to tidy up.
    let result = work.await;
    summary.hosts.iter_mut().zip(fleet.dismiss(tell).await).for_each(|(host, problem)| host.problem = problem);
    result
}

fn plan(
    workload: Arc<Workload>,
    pool: Pool,
    Strategy { policy, budget, seed, .. }: Strategy,
) -> Result<Engine, RunError> {
    let costs = Costs::default();
    let plan = (policy.plan)(
        &Situation { workload: &workload, pool: &pool, costs: &costs, running: &[] },
        Effort { steps: budget, seed },
    )?;
    Ok(Engine::new(workload, pool, costs, &policy, &plan))
}
