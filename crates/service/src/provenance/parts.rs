//! The parts of a task's provenance that the submitter knows without asking a host.

use gleaner_model::{FileRef, Host, Observation, Provenance, ProvenanceEntry, Subject};

use super::project::project_parts;
use crate::attempts::orders::linked_copy;
use crate::data::gather::{InputError, SUPPLIED_IN_PROJECT, TaskInputs};
use crate::data::inputs::sendable;
use crate::environments::environment_part;

/// The parts that the task would have on that host now: its inputs, project and environment, and its settings.
pub(crate) fn known_parts(task_inputs: &TaskInputs, host: &Host) -> Result<Provenance, InputError> {
    let mut parts = Vec::new();
    for input in sendable(&task_inputs.loaded.sweep, task_inputs.task) {
        parts.push(ProvenanceEntry {
            subject: Subject::Input(input.path.clone()),
            seen: Observation::of(task_inputs.state(input)?),
        });
    }
    if let Some(supplied) = task_inputs.supplied_in_project()? {
        let state = task_inputs.state_of(&FileRef::literal(SUPPLIED_IN_PROJECT), &supplied.items, &[])?;
        parts.push(ProvenanceEntry {
            subject: Subject::Input(SUPPLIED_IN_PROJECT.into()),
            seen: Observation::of(state),
        });
    }
    parts.extend(project_parts(task_inputs)?);
    parts.extend(environment_part(task_inputs)?);
    parts.extend(settings(task_inputs, host));
    Ok(Provenance(parts))
}

/// The parts that come from the sweep's description: linked copies of inputs, the host's `setup`, and unused columns.
pub(super) fn settings(TaskInputs { loaded, id, task, .. }: &TaskInputs, host: &Host) -> Vec<ProvenanceEntry> {
    let mut parts = Vec::new();
    let datadir = host.disk.as_ref().and_then(|disk| disk.datadir.as_deref()).unwrap_or("~");
    for input in &task.inputs {
        if let Some(copy) = linked_copy(&loaded.sweep, task, input, host, datadir) {
            parts.push(ProvenanceEntry { subject: Subject::Location(input.path.clone()), seen: Observation::of(copy) });
        }
    }
    if let Some(setup) = &host.setup {
        parts.push(ProvenanceEntry { subject: Subject::Setup, seen: Observation::of_secret(setup.as_bytes()) });
    }
    let unused = loaded.sweep.unused_columns(*id);
    for (name, value) in task.params.iter().filter(|(name, _)| unused.contains(name)) {
        parts.push(ProvenanceEntry { subject: Subject::Column(name.clone()), seen: Observation::of(value) });
    }
    parts
}

/// A hash of the inputs alone, which is the same on every host.
pub(crate) fn inputs_digest(provenance: &Provenance) -> String {
    let mut hasher = blake3::Hasher::new();
    for ProvenanceEntry { subject, seen } in &provenance.0 {
        if let Subject::Input(path) = subject {
            hasher.update(path.as_bytes()).update(b"\0").update(seen.state.as_bytes());
        }
    }
    hasher.finalize().to_string()
}
