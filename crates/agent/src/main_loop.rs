//! The agent's main thread, which does all that is due at a time: samples of the owners' load, the `OwnerGuard`'s checks,
//! tasks' timeouts and leases.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use gleaner_protocol::FromAgent;

use crate::agent::Agent;
use crate::owners::{LoadSampler, OwnerGuard};

/// Samples closer than this are mostly rounding.
const SHORTEST_SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// Where no load is measured, the service still has to hear that the agent is alive.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// Whoever tells the agent to end will not wait much longer for checkpoints.
const TIME_FOR_LAST_CHECKPOINTS: Duration = Duration::from_secs(20);

pub(crate) enum Wakeup {
    /// Something has changed that may bring the next thing to do nearer.
    Recheck,
    /// The `OwnerGuard` is to make its checks at once.
    CheckOwners,
}

/// Why the agent ends, and the most time that tasks have for their checkpoints.
pub(crate) struct Shutdown {
    pub(crate) reason: &'static str,
    pub(crate) checkpoint_time: Duration,
}

/// Returns when the agent should end. There is no `sampler` where load cannot be measured.
pub(crate) fn run(
    agent: &Arc<Agent>,
    mut sampler: Option<LoadSampler>,
    mut owner_guard: OwnerGuard,
    wakeups: &Receiver<Wakeup>,
) -> Shutdown {
    let mut last_sample = Instant::now();
    let mut sample_interval = 2 * SHORTEST_SAMPLE_INTERVAL;
    let mut next_owner_check = Instant::now();
    while let Some(next_lease_check) = check_leases(agent) {
        if next_owner_check <= Instant::now() {
            next_owner_check = Instant::now() + owner_guard.check(agent);
        }
        // A timeout is judged on a fresh sample, which may show that the task was only yielding.
        let mut next_sample = last_sample + sample_interval;
        if let Some(deadline) = agent.guests().next_deadline() {
            next_sample = next_sample.min(deadline);
        }
        next_sample = next_sample.max(last_sample + SHORTEST_SAMPLE_INTERVAL);
        if next_sample > Instant::now() {
            let next = next_sample.min(next_lease_check).min(next_owner_check);
            if let Ok(Wakeup::CheckOwners) = wakeups.recv_timeout(next.saturating_duration_since(Instant::now())) {
                next_owner_check = Instant::now();
            }
            continue;
        }
        if agent.state().is_login_host() {
            sampler = None;
        }
        sample_interval = match &mut sampler {
            Some(sampler) => sampler.sample(agent, owner_guard.cpu_limit()),
            None => {
                agent.state().link().send(FromAgent::Progress(Vec::new()));
                HEARTBEAT_INTERVAL
            }
        };
        last_sample = Instant::now();
        agent.guests().stop_overdue();
    }
    // The `OwnerGuard`'s watchdog is about to go, and no guest may be found paused after that.
    agent.guests().limit_cpus(None, &[], &mut None);
    if agent.state().has_lease_run_out() {
        Shutdown { reason: "the host's lease ran out", checkpoint_time: Duration::MAX }
    } else {
        Shutdown { reason: "the host's agent was told to end", checkpoint_time: TIME_FOR_LAST_CHECKPOINTS }
    }
}

/// Does what the service's silence calls for. Gives the time to check again, or `None` if the agent should end.
fn check_leases(agent: &Arc<Agent>) -> Option<Instant> {
    let mut state = agent.state();
    state.shut_down_if_abandoned();
    agent.start_due(&mut state);
    state.spool_results();
    (!state.is_shutting_down()).then(|| Instant::now() + state.time_until_next_lapse())
}
