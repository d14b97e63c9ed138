//! What stands where a sweep's outputs are to go: the user's files, earlier results, and live sweeps' outputs.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use gleaner_model::{FileRef, Moment, SweepId, Task, TaskId};
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::{Decision, Problem, Sweep};
use gleaner_store::{FileStamp, OutputFile, Store, StoreError};
use tracing::debug;

use super::causes::{problem_of, some_of};
use super::may_replace;
use crate::ServiceError;
use crate::data::inputs::files_of;
use crate::submit::revision::{SweepCopy, TaskIndex};
use crate::submit::version::LoadedSweep;

/// An existing file that one of a task's outputs covers.
struct Occupant<'a> {
    output: &'a FileRef,
    /// The file's path from the task's folder.
    name: String,
    path: PathBuf,
    metadata: Metadata,
}

fn occupants(task: &Task) -> Vec<Occupant<'_>> {
    let mut occupants = Vec::new();
    for output in &task.outputs {
        // Publishing looks again before it replaces anything, so no file that is missed here is lost.
        let files = files_of(output, &task.base).unwrap_or_else(|error| {
            debug!(output = output.path, %error, "cannot list what is in an output's place");
            Vec::new()
        });
        for (name, path) in files {
            if let Ok(metadata) = fs::metadata(&path)
                && !metadata.is_dir()
            {
                occupants.push(Occupant { output, name, path, metadata });
            }
        }
    }
    occupants
}

/// Lets the sweep replace the files that are in its outputs' places now, but no later version of them. For tasks that it
/// has grown by, only the files count that were there when it was `forced`.
pub(crate) fn allow_replacing(
    sweep: &Sweep,
    sweep_id: SweepId,
    forced: Option<Moment>,
    store: &Store,
) -> Result<(), StoreError> {
    let mut files = Vec::new();
    for id in sweep.workload.tasks().filter(|&id| sweep.declares_outputs(id)) {
        let task = sweep.task(id);
        let changed = |it: &Occupant| Moment(it.metadata.ctime() as f64 + it.metadata.ctime_nsec() as f64 * 1e-9);
        let allowed = occupants(&task).into_iter().filter(|it| forced.is_none_or(|forced| changed(it) <= forced));
        files.extend(allowed.map(|it| FileStamp::new(it.path.display().to_string(), &it.metadata)));
    }
    store.outputs().allow_replacing(sweep_id, &files)
}

/// What is in the places of some tasks' outputs.
pub(super) struct Occupied {
    /// The tasks that will replace another task's result, each with one of its files.
    pub(super) replacing: Vec<(TaskId, String)>,
    /// Why the tasks must not run, if they would replace a file of the user's.
    pub(super) refusal: Option<Problem>,
}

/// If the tasks `will_run`, the files that they are to replace are recorded as their outputs'.
pub(super) fn check_outputs(
    LoadedSweep { sweep, identities }: &LoadedSweep,
    tasks: &[TaskId],
    sweep_id: SweepId,
    store: &Store,
    will_run: bool,
) -> Result<Occupied, StoreError> {
    let mut foreign = Vec::new();
    let mut replacing = Vec::new();
    for &id in tasks.iter().filter(|&&id| sweep.declares_outputs(id)) {
        let task = sweep.task(id);
        let mut replaced = None;
        for Occupant { output, name, path, metadata } in occupants(&task) {
            let records = store.outputs().at_path(&path.to_string_lossy())?;
            // An output that stays on its host replaces only a copy that was downloaded before `<files>` said so.
            let stays_on_host = sweep.placement(&task, output).is_some_and(|file| !file.download);
            if stays_on_host && records.is_empty() {
                continue;
            }
            let is_hidden =
                name != output.path && path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
            // Publishing leaves the user's own files in a folder that gleaner made, and stops for any that is in the
            // way.
            let is_beside_outputs = || -> Result<bool, StoreError> {
                let is_in_our_folder = task.wd.is_none()
                    && !output.is_glob
                    && store.outputs().at_path(&output.under(&task.base).path)?.iter().any(OutputFile::is_folder);
                Ok(is_in_our_folder && records.is_empty())
            };
            if !is_hidden && !may_replace(&path, &metadata, sweep_id, store)? && !is_beside_outputs()? {
                foreign.push((id, name));
                continue;
            }
            let declared = Some(output.under(&task.base).path);
            for file in records.into_iter().filter(|it| it.task != identities.of(id)) {
                // An earlier result under the task's own id is replaced whole, even if its outputs were declared
                // otherwise.
                let is_namesake =
                    task.is_named && store.results().name_of(&file.task)?.is_some_and(|name| name == task.name);
                if name == output.path || file.output == declared || is_namesake {
                    replaced.get_or_insert_with(|| name.clone());
                    if will_run && file.output != declared && name != output.path {
                        store.outputs().rewrite(&OutputFile { output: declared.clone(), ..file })?;
                    }
                }
            }
        }
        if let Some(name) = replaced {
            replacing.push((id, name));
        }
    }
    let Some((first, name)) = foreign.first().cloned() else { return Ok(Occupied { replacing, refusal: None }) };
    let Task { stdout, stderr, .. } = sweep.task(first);
    let stream =
        [(stdout, "--stdout"), (stderr, "--stderr")].into_iter().find(|(path, _)| path.as_ref() == Some(&name));
    let flag = stream.map_or("--output", |(_, flag)| flag);
    let names = some_of(foreign.into_iter().map(|(_, name)| name));
    let problem = format!("outputs would replace files that gleaner did not write, or that were edited since: {names}");
    let refusal = problem_of(sweep, first, Some(flag), problem)
        .suggest("move them away, or add --force to replace them")
        .ask(&[Decision::Force]);
    Ok(Occupied { replacing, refusal: Some(refusal) })
}

/// Refuses a sweep that writes an output of the `live` one. Whichever task ended later would replace the other's
/// result, or the input of a task that has yet to read it.
pub(crate) fn refuse_shared_outputs(sweep: &Sweep, index: &TaskIndex, live: &SweepCopy) -> Result<(), ServiceError> {
    if live.states.open_count() == 0 {
        return Ok(());
    }
    let theirs = live.states.open().chain(live.states.tasks_where(TaskState::has_result));
    let theirs = theirs.filter(|&task| live.loaded.sweep.declares_outputs(task) && !index.has(&live.loaded, task));
    let Some((shared, task)) = sweep.output_shared_with(&live.loaded.sweep, theirs) else { return Ok(()) };
    let name = &live.record.name;
    let problem = Problem::new(match live.states.of(task) {
        state if state.is_open() => format!("the sweep {name} has yet to write {shared}, which this one writes too"),
        _ => format!("the sweep {name} is not over, and has written {shared}, which this one writes too"),
    });
    Err(ServiceError::Conflict(
        problem.suggest(format!("`gleaner cancel {name}` first, wait for it, or name other outputs")),
    ))
}
