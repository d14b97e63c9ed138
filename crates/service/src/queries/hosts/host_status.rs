//! How each host stands and why, in the words that the terminal and the dashboard both show.

use gleaner_api::documents::{Head, HostList, HostState, HostStatus, Pilots, count};
use gleaner_model::Moment;
use gleaner_protocol::{PilotStatus, Unavailability};
use gleaner_scheduler::dispatch::{Stage, Trust, WorkerId};
use gleaner_scheduler::fairshare::Reservation;

use crate::now;
use crate::queries::View;
use crate::sweeps::live::LiveSweep;
use crate::workers::worker::Worker;

pub(in crate::queries) const DRAINED: &str = "it takes no new work";

pub(crate) fn host_list(view: &View) -> HostList {
    let mut hosts = Vec::from_iter(view.workers.iter().map(|worker| host_status(view, worker)));
    hosts.sort_by(|one, other| one.id.cmp(&other.id));
    HostList { head: Head::at(now()), hosts }
}

/// The pool's name for a worker's host, whatever sweeps call it, or else the latest that it was given.
pub(crate) fn id_of(view: &View, worker: &Worker) -> String {
    let is_pooled = |name: &&String| view.pool.imports().iter().any(|import| import.names.contains(name));
    let latest = worker.name();
    if !worker.is_pooled() || is_pooled(&&latest) {
        return latest;
    }
    worker.names().iter().find(is_pooled).cloned().unwrap_or(latest)
}

/// How a worker stands for one of the sweeps that use it.
struct Use<'a> {
    live: &'a LiveSweep,
    state: HostState,
    problem: Option<String>,
    trust: Trust,
}

impl Use<'_> {
    /// What keeps the sweep off a host that others could use, if anything does.
    fn hindrance(&self, view: &View) -> Option<String> {
        let name = self.live.name();
        match (self.state, &self.problem, self.trust) {
            (HostState::Unusable, Some(problem), _) => Some(format!("it cannot run {name}: {problem}")),
            (HostState::Building, Some(progress), _) => Some(format!("it is {progress}")),
            (HostState::Quarantined, _, Trust::Quarantined { until }) => Some(format!(
                "tasks of {name} failed there that succeed elsewhere, so it rests for {}",
                until - view.cx.clock()
            )),
            (HostState::Connecting, ..) => Some(format!("it is being made ready for {name}")),
            _ => None,
        }
    }
}

fn uses<'a>(view: &'a View, worker: &Worker) -> Vec<Use<'a>> {
    let of = |(sweep, host)| {
        let live = view.sweeps.get(sweep)?;
        let (state, problem) = live.hosts().state(host, view.workers, view.cx)?;
        Some(Use { live, state, problem, trust: view.dispatcher.trust(sweep, host) })
    };
    worker.users().filter_map(of).collect()
}

fn host_status(view: &View, worker: &Worker) -> HostStatus {
    let host = worker.host();
    let id = id_of(view, worker);
    let machine = worker.measured().map(|measured| measured.machine);
    let active = || view.dispatcher.active_at(worker.id());
    let running = || active().filter(|(_, assignment)| assignment.stage == Stage::Running);
    let warnings = worker.connection().into_iter().flat_map(|it| it.fallback.iter().chain(&it.hello.warnings));
    let uses = uses(view, worker);
    let (state, problem) = worker.state(view.workers.is_drained(worker), view.cx);
    let mut status = HostStatus {
        state,
        problem,
        reason: String::new(),
        aliases: worker.names().iter().filter(|&name| *name != id).cloned().collect(),
        pooled: worker.is_pooled(),
        reserved: view.reservations.of(worker).next().is_some(),
        sweeps: uses.iter().map(|it| it.live.name().to_owned()).collect(),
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
        id,
    };
    explain(&mut status, &uses, view.reservations.of(worker).next(), view);
    status
}

/// Gives the `status` of a worker its reason, and the state that follows from its sweeps and its next reservation.
fn explain(status: &mut HostStatus, uses: &[Use], reservation: Option<&Reservation<Moment>>, view: &View) {
    let mut clauses = Vec::new();
    match status.state {
        HostState::Drained => clauses.push(DRAINED.into()),
        HostState::Connecting => clauses.push("it is being reached".into()),
        _ => clauses.extend(status.problem.clone()),
    }
    if matches!(status.state, HostState::Connected | HostState::Closed) {
        clauses.extend(uses.iter().filter_map(|it| it.hindrance(view)));
        // Quarantine and building are by sweep, and are shown if they hold for any. A refusal has to hold for all.
        let is_refused = uses.iter().all(|it| it.state == HostState::Unusable);
        let is_shown = |it: &&Use| is_refused || matches!(it.state, HostState::Quarantined | HostState::Building);
        if let Some(shown) = uses.iter().find(is_shown) {
            status.state = shown.state;
            status.problem = shown.problem.clone();
        }
    }
    if let Some(reservation) = reservation {
        let words = reservation_in_words(reservation, view);
        if status.state == HostState::Connected && reservation.from <= now() {
            status.state = HostState::Reserved;
            status.problem = Some(words.clone());
        }
        clauses.push(words);
    }
    clauses.extend(status.pilots.as_ref().map(ToString::to_string));
    if status.running > 0 {
        clauses.insert(0, work_in_words(status));
    }
    status.reason = if clauses.is_empty() { idleness_in_words(uses) } else { clauses.join("; ") };
}

fn work_in_words(HostStatus { state, running, yielding, .. }: &HostStatus) -> String {
    let tasks = count(*running, "task");
    let yielding = if *yielding > 0 { format!(", {yielding} yielding") } else { String::new() };
    match state {
        HostState::Drained => format!("{tasks} still running{yielding}"),
        HostState::Closed => format!("{tasks} begun{yielding}"),
        HostState::Connecting | HostState::Disconnected | HostState::Lost => format!("{tasks} running at last word"),
        _ => format!("{tasks} running{yielding}"),
    }
}

fn idleness_in_words(uses: &[Use]) -> String {
    let names = Vec::from_iter(uses.iter().map(|it| it.live.name())).join(", ");
    let are_paused = uses.iter().all(|it| it.live.record().is_paused);
    match (uses.len(), are_paused) {
        (0, _) => "no live sweep uses it".into(),
        (1, true) => format!("the sweep {names} is paused"),
        (_, true) => format!("the sweeps {names} are paused"),
        (1, false) => format!("the sweep {names} has no task for it now"),
        (_, false) => format!("the sweeps {names} have no task for it now"),
    }
}

pub(in crate::queries) fn reservation_in_words(reservation: &Reservation<Moment>, view: &View) -> String {
    let whose = match (reservation.sweep, &reservation.account) {
        (Some(sweep), _) => format!(" for the sweep {}", view.sweeps.name_of(sweep)),
        (None, Some(account)) => format!(" for the account {account}"),
        (None, None) => String::new(),
    };
    if reservation.from > now() {
        format!("it is reserved{whose} in {}, and starts only what should end before", reservation.from - now())
    } else {
        format!("it is reserved{whose} for {} more", reservation.until - now())
    }
}

/// `None` unless the worker is a batch host, and connected.
pub(in crate::queries) fn pilots(view: &View, id: WorkerId) -> Option<Pilots> {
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
pub(in crate::queries) fn cause_of_stop(view: &View, id: WorkerId) -> &'static str {
    let unavailability = view.workers.get(id).and_then(Worker::unavailability);
    if unavailability.is_some_and(|it| it.reason == Unavailability::OUT_OF_HOURS) {
        "the host is outside its hours"
    } else if view.dispatcher.active_at(id).any(|(_, assignment)| assignment.is_urgent && assignment.holds_slots()) {
        "an urgent sweep needs the CPUs"
    } else {
        "an owner needs the CPUs"
    }
}
