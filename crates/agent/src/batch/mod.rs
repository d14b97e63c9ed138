//! Batch hosts. The agent on the login host holds the queue, the files and the results as on any host, but hands each
//! attempt to a *pilot job*: a job of the batch system in which this program runs tasks until its wall time is up.
//!
//! Start reading at `pool`, which decides about jobs and knows no clock, file or command. The [`PilotManager`] holds it
//! within the agent's state. `command_thread` runs the batch system's commands in its `dialects`, and `mail_thread`
//! exchanges messages with each job's `pilot` through a `mailbox`. Where nodes share no disk with the login host, `transfer`
//! carries that and the attempts' files. From each job's `ledger`, the next agent knows what the `orphans` of this one run.
//!
//! The functions in this file wait for those threads, so their callers must not hold the agent's lock.

mod command_thread;
mod dialects;
mod ledger;
mod mail_thread;
mod mailbox;
mod manager;
mod nodes_own;
mod orphans;
mod pilot;
mod pool;
mod transfer;

use std::thread;

use gleaner_model::{Seconds, SweepId};
use gleaner_protocol::{RemoteError, SweepSetup};
pub(crate) use manager::PilotManager;
pub(crate) use orphans::{OrphanedJobs, leaves_orphans};
pub use pilot::run_pilot_job;
pub(crate) use pool::BatchCommand;

use crate::agent::Agent;
use crate::platform::POLL_INTERVAL;
use crate::platform::clock::uptime;

/// How long the end of the last sweep waits for the queue to empty. The service waits a little longer.
const TIME_TO_EMPTY: Seconds = Seconds(12.0);

/// Admits a sweep on a login host, once the batch system would take a job. The sweep's `setup` and programs are for
/// the nodes alone.
pub(crate) fn admit(agent: &Agent, mut setup: SweepSetup) -> Result<(), RemoteError> {
    let trial = agent.state().pilots_mut().and_then(|pilots| pilots.trial_job());
    let survey =
        trial.map(|(client, size)| command_thread::dry_run(&client, size, setup.folder.as_ref())).transpose()?;
    // Some systems start a job with next to no variables.
    setup.environment.get_or_insert_with(|| pilot::text_variables().collect());
    let (config, _) = agent.state().config();
    if let Some(pilots) = agent.state().pilots_mut() {
        if let Some(mut survey) = survey {
            if let Some(queue) = config.batch.as_ref().filter(|_| !config.takes_grants) {
                survey.compare_with_limit(queue.cpus.saturating_mul(queue.jobs));
            }
            pilots.pool_mut().set_survey(survey);
        }
        pilots.pool_mut().add_sweep(setup, uptime());
    }
    Ok(())
}

/// Whether this is the login host of nodes that do not share its disk.
pub(crate) fn transfers_files(agent: &Agent) -> bool {
    agent.state().pilots_mut().is_some_and(|pilots| pilots.pool().transfers_files() == Some(true))
}

/// Takes a sweep away from the pilot jobs, if there are any. If it was the last, this waits for the queue to empty.
pub(crate) fn release(agent: &Agent, sweep: SweepId) {
    if let Some(pilots) = agent.state().pilots_mut() {
        pilots.pool_mut().remove_sweep(sweep);
    }
    wait_until(agent, TIME_TO_EMPTY, |pilots| pilots.pool().has_sweeps() || pilots.has_left_nothing());
}

/// Waits for the jobs of an agent that is shutting down, which have therefore been told to leave.
pub(crate) fn await_last_jobs(agent: &Agent) {
    wait_until(agent, pilot::TIME_FOR_LAST_CHECKPOINTS + TIME_TO_EMPTY, PilotManager::has_left_nothing);
}

/// Returns at once on a host that has no pilot jobs.
fn wait_until(agent: &Agent, limit: Seconds, holds: impl Fn(&PilotManager) -> bool) {
    let end = uptime() + limit;
    while agent.state().pilots_mut().is_some_and(|pilots| !holds(pilots)) && uptime() < end {
        thread::sleep(POLL_INTERVAL);
    }
}
