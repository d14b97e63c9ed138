//! How each worker stands, for people and for monitoring.

use gleaner_api::documents::{Head, HostList, HostState, HostStatus, Pilots};
use gleaner_protocol::{PilotStatus, Unavailability};
use gleaner_scheduler::dispatch::{Stage, WorkerId};

use super::View;
use crate::now;
use crate::workers::worker::Worker;

pub(crate) fn host_list(view: &View) -> HostList {
    let mut hosts = Vec::from_iter(view.workers.iter().map(|worker| host_status(view, worker)));
    hosts.sort_by(|one, other| one.id.cmp(&other.id));
    HostList { head: Head::at(now()), hosts }
}

fn host_status(view: &View, worker: &Worker) -> HostStatus {
    let users = || worker.users().filter_map(|(sweep, host)| Some((view.sweeps.get(sweep)?, host)));
    // Quarantine and building are by sweep, and are shown if they hold for any.
    let (state, problem) = users()
        .filter_map(|(live, host)| live.hosts().state(host, view.workers, view.cx))
        .find(|(state, _)| matches!(state, HostState::Quarantined | HostState::Building))
        .unwrap_or_else(|| worker.state(view.workers.is_drained(worker), view.cx));
    let host = worker.host();
    let machine = worker.measured().map(|measured| measured.machine);
    let active = || view.dispatcher.active_at(worker.id());
    let running = || active().filter(|(_, assignment)| assignment.stage == Stage::Running);
    let warnings = worker.connection().into_iter().flat_map(|it| it.fallback.iter().chain(&it.hello.warnings));
    HostStatus {
        state,
        problem,
        pooled: worker.is_pooled(),
        sweeps: users().map(|(live, _)| live.name().to_owned()).collect(),
        slots: worker.slots(),
        yielding: running().filter(|&(id, _)| view.attempts.is_yielding(id)).count(),
        running: running().count(),
        queued: view.dispatcher.standby_at(worker.id()) + active().filter(|(_, it)| !it.has_begun()).count(),
        cores: host.cores.or(machine.map(|machine| machine.cores)),
        speed: host.speed.map(|speed| speed.0).or(machine.map(|machine| machine.speed)),
        memory: host.memory.map(|memory| memory.0).or(machine.and_then(|machine| machine.memory)),
        busy: worker.owner_utilization(),
        warnings: warnings.cloned().collect(),
        pilots: pilots(view, worker.id()),
        id: host.name,
    }
}

/// `None` unless the worker is a batch host, and connected.
pub(super) fn pilots(view: &View, id: WorkerId) -> Option<Pilots> {
    let worker = view.workers.get(id)?;
    let PilotStatus { running, cpus, queued, waited, reason, last_error: trouble, .. } =
        worker.allocation()?.status().clone();
    let waits = &worker.measured()?.batch_waits;
    Some(Pilots {
        system: worker.host().batch?.system.to_string(),
        running,
        cpus,
        queued,
        waited: waited.0,
        expected_wait: waits.left().0,
        known_waits: waits.waits.len(),
        reason,
        trouble,
    })
}

/// Why a worker's tasks yield, in words that complete "tasks are stopped there while".
pub(super) fn cause_of_stop(view: &View, id: WorkerId) -> &'static str {
    let unavailability = view.workers.get(id).and_then(Worker::unavailability);
    if unavailability.is_some_and(|it| it.reason == Unavailability::OUT_OF_HOURS) {
        "the host is outside its hours"
    } else if view.dispatcher.active_at(id).any(|(_, assignment)| assignment.is_urgent && assignment.holds_slots()) {
        "an urgent sweep needs the CPUs"
    } else {
        "an owner needs the CPUs"
    }
}
