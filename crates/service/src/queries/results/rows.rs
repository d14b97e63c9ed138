//! Reads the rows of one sweep from the store.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::{ProvenancePart, ResultPage, ShownSweep, TaskResult, TaskState};
use gleaner_model::{ProvenanceEntry, Subject, Task, TaskId};
use gleaner_store::{Digest, PastResult, ResultVersion, RunRecord, StdoutLog, Store, StoreError, SweepRecord};

use super::ValueQuery;
use crate::data::scratch::log_file;
use crate::queries::task_list::Listing;
use crate::queries::values::ResultValues;
use crate::{ServiceError, TaskList};

/// How many tasks are read from the store at once. Each may bring 64K of what it printed.
const BATCH: usize = 250;

/// A page of the sweep with no rows.
pub(super) fn empty_page(list: &TaskList) -> ResultPage {
    let SweepRecord { id, name, folder, .. } = &list.record;
    ResultPage {
        head: list.head(),
        sweeps: vec![ShownSweep { number: id.0, name: name.clone(), folder: folder.clone() }],
        total: 0,
        next: None,
        param_names: Vec::new(),
        value_names: BTreeSet::new(),
        mixed: BTreeSet::new(),
        results: Vec::new(),
    }
}

/// Adds a row for each of the tasks, in their order.
pub(super) fn add(
    list: &TaskList,
    listing: &Listing,
    ids: &[TaskId],
    wanted: &ValueQuery,
    page: &mut ResultPage,
) -> Result<(), ServiceError> {
    ids.chunks(BATCH).try_for_each(|batch| add_batch(list, listing, batch, wanted, page))
}

fn add_batch(
    list: &TaskList,
    listing: &Listing,
    ids: &[TaskId],
    wanted: &ValueQuery,
    page: &mut ResultPage,
) -> Result<(), ServiceError> {
    let wants_values = wanted.all || !wanted.names.is_empty();
    let mut runs = list.store.runs().list(list.record.id, ids)?;
    let mut provenances = BTreeMap::new();
    for &id in ids {
        let task = list.sweep.task(id);
        let state = list.state(id);
        let run =
            runs.remove(&id).filter(|_| matches!(state, TaskState::Done | TaskState::Failed | TaskState::Cancelled));
        let version = result_version(list, id, run.as_ref());
        let identity = version.map(|version| (listing.identity(list, id), version));
        let result = identity
            .map(|(identity, version)| list.store.runs().past_result(&identity, version))
            .transpose()?
            .flatten();
        let mut reading = ResultValues::default();
        if let Some(run) = run.as_ref().or(result.as_ref().map(|result| &result.run)).filter(|_| wants_values) {
            // In format 2, the result that a task has may be a later sweep's, and only its files are shared.
            let is_own =
                |result: &&PastResult| result.id > 0 || !task.outputs.is_empty() || result.run.stdout == run.stdout;
            let stored = result.as_ref().filter(is_own).and_then(|result| result.values.as_ref());
            reading = match (stored.and_then(|json| serde_json::from_str(json).ok()), identity) {
                (Some(stored), _) => stored,
                (None, Some((identity, _))) => read_in_place(&task, &identity, run, &list.store)?,
                (None, None) => read_printed(run, &list.store),
            };
        }
        let reading = reading.merged();
        let room = ResultPage::MOST_VALUES.saturating_sub(page.value_names.len());
        page.value_names.extend(reading.values.keys().take(room).cloned());
        for (name, _) in &task.params {
            page.add_param_name(name);
        }
        let of_result = result.as_ref().map(|it| &it.run);
        // A split's result has the times of all its chunks, and its last attempt only those of one.
        let shown_run = of_result.filter(|_| task.split.is_some()).or(run.as_ref()).or(of_result);
        let mut row = result_row(list, id, task, shown_run, reading.keep(wanted));
        if let Some(result) = result {
            add_provenance(list, &mut row, result, &mut provenances)?;
        }
        page.results.push(row);
    }
    Ok(())
}

/// Which of the task's results the sweep shows, if any. `run` is what settled the task in this sweep.
pub(super) fn result_version(list: &TaskList, task: TaskId, run: Option<&RunRecord>) -> Option<ResultVersion> {
    match list.state(task) {
        TaskState::Reused => Some(ResultVersion::AsOf(list.record.results_as_of)),
        TaskState::Done => run?.attempt.map(ResultVersion::From),
        _ => None,
    }
}

/// `known` has the provenances that have been read, as most tasks of a sweep share one.
fn add_provenance(
    list: &TaskList,
    row: &mut TaskResult,
    result: PastResult,
    known: &mut BTreeMap<Digest, (String, Vec<ProvenancePart>)>,
) -> Result<(), StoreError> {
    // The provenance of a result of format 2 is only assumed, and may be given to it later.
    let Some(hash) = result.provenance.filter(|_| result.id > 0) else {
        row.version = Some(format!("v{}", &blake3::Hash::from(result.inputs).to_hex()[..7]));
        return Ok(());
    };
    let (version, parts) = match known.entry(hash) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let provenance = list.store.results().provenance(&hash)?;
            let version = provenance.version();
            let parts = provenance.0.into_iter().filter(ProvenanceEntry::is_of_the_version).map(shown);
            entry.insert((version, parts.collect()))
        }
    };
    row.version = Some(version.clone());
    row.commit = result.commit;
    row.provenance = parts.clone();
    Ok(())
}

/// One task's row, without its provenance. A new column of `gleaner results` is filled in here.
fn result_row(
    list: &TaskList,
    id: TaskId,
    task: Task,
    run: Option<&RunRecord>,
    ResultValues { values, unread, .. }: ResultValues,
) -> TaskResult {
    let outcome = list.state(id);
    let running = list.running.get(&id).and_then(|attempts| attempts.first());
    TaskResult {
        task: task.name,
        sweep: list.record.id.0,
        params: task.params.into_iter().collect(),
        outcome,
        host: run.map(|run| &run.host).or(running.map(|attempt| &attempt.host)).cloned(),
        start: run.map(|run| (run.began - list.record.submitted).0).or(running.map(|attempt| attempt.start)),
        elapsed: run.map(|run| run.elapsed),
        cpu: run.and_then(|run| run.cpu),
        peak_memory: run.and_then(|run| run.peak_memory),
        exit_code: run.and_then(|run| run.exit_code),
        reason: run.and_then(|run| run.message.clone()),
        version: None,
        commit: None,
        provenance: Vec::new(),
        values,
        unread,
        mean: None,
    }
}

fn shown(ProvenanceEntry { subject, seen }: ProvenanceEntry) -> ProvenancePart {
    let (kind, name) = match subject {
        Subject::Column(name) => ("column", name),
        Subject::Input(path) => ("input", path),
        Subject::Location(path) => ("copy", path),
        Subject::Project => ("project", String::new()),
        Subject::ProjectIncidentals => ("project", "incidental files".into()),
        Subject::ProjectReads => ("project", "incidental files that were read".into()),
        Subject::Setup => ("setup", String::new()),
        Subject::Environment => ("environment", String::new()),
        Subject::Program { name, .. } => ("program", name),
        Subject::File(path) | Subject::Folder(path) | Subject::Matches(path) | Subject::Resident(path) => {
            ("file", path)
        }
        Subject::Variable(name) => ("variable", name),
    };
    ProvenancePart { kind: kind.into(), name, path: seen.path, state: seen.state }
}

fn read_printed(run: &RunRecord, store: &Store) -> ResultValues {
    let mut reading = ResultValues::default();
    let log = if let Some(StdoutLog::Of(sweep, attempt)) = run.log {
        Some(log_file(store.home(), sweep, attempt))
    } else {
        None
    };
    reading.read_stdout(&run.stdout, log);
    reading
}

/// The values of a result that has none stored: those that it printed and, in format 2, those that its files have now.
pub(crate) fn read_in_place(
    task: &Task,
    identity: &Digest,
    run: &RunRecord,
    store: &Store,
) -> Result<ResultValues, StoreError> {
    let mut reading = read_printed(run, store);
    if !task.outputs.is_empty() {
        let written = store.outputs().of_task(identity)?;
        reading.read_outputs(task, &written, |path| Some(path.into()));
        if written.is_empty() {
            reading.unread = Some("another task has replaced its outputs".into());
        }
    }
    Ok(reading)
}
