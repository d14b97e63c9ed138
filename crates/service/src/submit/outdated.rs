//! Finds the attempts under way that a new version of their sweep would give other inputs.

use std::sync::Arc;

use gleaner_protocol::Order;
use gleaner_scheduler::dispatch::Assignment;
use gleaner_scheduler::tasks::TaskStates;
use gleaner_store::Store;

use crate::attempts::Attempts;
use crate::context::Context;
use crate::data::gather::TaskInputs;
use crate::events::Event;
use crate::provenance::{has_format_2_digest, keep_to_changes, known_parts};
use crate::submit::version::SweepVersion;

/// Compares on another thread, and reports with `Event::AttemptsOutdated`. Returns false if there is nothing to compare.
/// Attempts in a host's queue count too, as they may begin before they are recalled.
pub(crate) fn find_outdated_attempts(version: &Arc<SweepVersion>, attempts: &Attempts, cx: &Context) -> bool {
    let sent = cx.dispatcher.assignments_of(version.id).filter(|(_, assignment)| assignment.is_sent());
    let running = Vec::from_iter(sent.filter_map(|(id, it)| Some((*it, attempts.get(id)?.order()?.clone()))));
    let Some(states) = cx.dispatcher.tasks(version.id).filter(|_| !running.is_empty()).cloned() else { return false };
    let version = version.clone();
    let service = cx.service.clone();
    tokio::task::spawn_blocking(move || {
        let outdated = running.iter().filter(|(it, order)| is_outdated(it, order, &version, &states, &service.store));
        service.post(Event::AttemptsOutdated(version.id, outdated.map(|(_, order)| order.attempt).collect()));
    });
    true
}

fn is_outdated(
    assignment: &Assignment,
    order: &Order,
    version: &SweepVersion,
    states: &TaskStates,
    store: &Store,
) -> bool {
    let sweep = &version.sweep;
    let id = assignment.task;
    // An input that is being made again must not be looked at yet, and the engine stops its readers anyway.
    if sweep.suppliers(id).iter().any(|&supplier| states.is_open(supplier)) {
        return false;
    }
    let reader = TaskInputs { loaded: &version.loaded(), store, inputs: &version.inputs, id, task: &sweep.task(id) };
    match &order.provenance {
        Some(then) => known_parts(&reader, &sweep.hosts[assignment.host.index()])
            .is_ok_and(|mut now| keep_to_changes(&reader, then, &mut now).is_ok() && now != *then),
        None => !has_format_2_digest(&reader, |own| blake3::Hash::from(own).to_string() == order.digest),
    }
}
