//! The agent: gleaner itself, run on each host. It runs the attempts that the service queues, protects the host's
//! owners from them, and outlives its connection for as long as it has work. A running attempt is called a *guest*.
//!
//! Start reading at [`live`], and then at `agent` and `state`.
//!
//! - `agent`, `state`: all that the agent holds, under one lock, and when attempts start.
//! - `main_loop`: timers for samples, timeouts and leases.
//! - `session`: the connection to the service, and what is kept on disk for a later agent.
//! - `run`: one attempt's processes, from their start to its report.
//! - `owners`: how much CPU, memory, disk and GPU guests may have.
//! - `files`: inputs, outputs and full disks.
//! - `batch`: pilot jobs, on the login host of a batch system.
//! - `platform`: what the operating system is asked.
//!
//! The agent uses plain threads. Priority belongs to a thread on Linux, so each attempt's thread lowers its own and the
//! task inherits it, while the threads that sample and answer stay responsive.

mod agent;
mod batch;
mod diagnostics;
#[cfg(test)]
mod examples;
mod files;
mod main_loop;
mod owners;
mod platform;
mod run;
mod session;
mod state;

use std::io;
use std::path::Path;
use std::sync::mpsc;

use agent::Agent;
pub use batch::run_pilot_job;
use gleaner_collectors::{Machine, Snapshot};
use gleaner_protocol::Hello;
use owners::{LoadSampler, OwnerGuard, gpus};
use platform::{logind, pressure, priority};
pub use run::{describe_environment, run_watchdog};
pub use session::attach;
use session::{AgentRecord, Listener};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Runs the agent of the session with this folder, unless it has one already.
///
/// The agent serves until it has neither a connection nor work, its lease runs out or a signal comes. Then it ends
/// every guest, and leaves only results that nobody has collected.
pub fn live(session: &Path) -> io::Result<()> {
    let Some(listener) = Listener::bind(session)? else { return Ok(()) };
    let is_in_login = logind::is_in_login();
    let (has_priority, mut warnings) = priority::lower_session();
    warnings.extend(is_in_login.then(logind::warning).flatten());
    let (record, spooled) = AgentRecord::take_over(session)?;
    let orphans = batch::OrphanedJobs::dismiss(&record);
    let machine = Machine::measure();
    // Where no snapshot can be taken, `Hello::measures` tells the service so.
    let sampler = Snapshot::take().ok().map(|first| LoadSampler::new(&first));
    let platform = platform::identify();
    let has_gpus = !platform.gpus.is_empty();
    let minor_warnings = Vec::from_iter(pressure::warning());
    let hello = Hello { measures_load: sampler.is_some(), warnings, minor_warnings, ..Hello::new(machine, platform) };

    let (wake_main_loop, wakeups) = mpsc::channel();
    let (wake_gpu_watcher, new_configs) = mpsc::channel();
    let agent = Agent::new(record, spooled, wake_main_loop, wake_gpu_watcher)?;
    orphans.adopt(&agent)?;
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    agent.spawn(move |agent| gpus::watch(agent, has_gpus, &new_configs))?;
    agent.spawn(move |agent| {
        signals.forever().next();
        agent.begin_shutdown();
    })?;
    agent.spawn(move |agent| listener.accept_clients(agent, &hello))?;

    let shutdown = main_loop::run(&agent, sampler, OwnerGuard::new(has_priority), &wakeups);
    batch::await_last_jobs(&agent);
    agent.shut_down(shutdown);
    priority::remove_idle_group();
    Ok(())
}
