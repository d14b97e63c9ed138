//! What is left to do, given what earlier runs did and what is on disk.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::de::IgnoredAny;

use super::ServiceError;
use super::identity::Identities;
use super::inputs::{Inputs, files_of};
use super::revision::Former;
use crate::dispatch;
use crate::domain::{FileRef, SweepId, Task, TaskId};
use crate::spec::{Problem, Sweep};
use crate::store::{Digest, Stamp, Store};

const NAMES_SHOWN: usize = 3;

/// What the user wants done, and allows to be done again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Redo {
    pub(super) everything: bool,
    /// Tasks whose inputs have changed. With `None`, the run stops and asks.
    pub(super) changed: Option<bool>,
    /// Files that gleaner did not write may be replaced.
    pub(super) force: bool,
    /// Only this many tasks run for now.
    pub(super) pilot: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Done,
    /// It has never run, so those that read its outputs will see new ones.
    New,
    /// It will only make again what it made before.
    Missing,
    /// It is done, but its inputs have changed or are about to.
    Changed,
}

/// The tasks to run, sorted, and the identities of those among them that have a result now.
pub(super) fn what_is_left(
    number: SweepId,
    sweep: &Sweep,
    identities: &Identities,
    store: &Store,
    redo: Redo,
) -> Result<(Vec<TaskId>, Vec<Digest>), ServiceError> {
    let has_past = store.knows_any(&sweep.families())?;
    let (order, supply) = (if has_past { sweep.workload.in_order() } else { Vec::new() }, sweep.supply());
    let mut standings = vec![Standing::New; sweep.workload.len()];
    if !redo.everything {
        // Many can read what many wrote, so each gate is looked through only once for each standing.
        let (inputs, mut gates) = (Inputs::hashed(), BTreeMap::new());
        for &id in &order {
            let Some(digest) = store.result(&identities.of(id))? else { continue };
            let files = store.written_by(&identities.of(id))?;
            let mut of_suppliers = |wanted| {
                supply.awaited_by(id).iter().any(|&gate| {
                    let look =
                        || supply.gate(gate).earlier.iter().any(|supplier| standings[supplier.index()] == wanted);
                    *gates.entry((gate, wanted)).or_insert_with(look)
                })
            };
            standings[id.index()] = if files.iter().any(Stamp::is_gone) || lacks_download(sweep, id, &files) {
                Standing::Missing
            } else if redo.changed == Some(false) {
                Standing::Done
            } else if of_suppliers(Standing::New) || of_suppliers(Standing::Changed) {
                Standing::Changed
            } else if of_suppliers(Standing::Missing) || inputs.digest(sweep, &sweep.task(id), store) == Ok(digest) {
                Standing::Done
            } else {
                Standing::Changed
            };
        }
    }
    let with = |standings: &[Standing], wanted: fn(Standing) -> bool| -> Vec<TaskId> {
        sweep.workload.tasks().filter(|id| wanted(standings[id.index()])).collect()
    };
    let changed = with(&standings, |standing| standing == Standing::Changed);
    if redo.changed.is_none() && !changed.is_empty() {
        let names = some_of(changed.iter().map(|&id| sweep.task(id).label()));
        let problem =
            sweep.place(changed[0]).problem(format!("inputs have changed since these tasks finished: {names}"));
        return Err(ServiceError::Input(vec![
            problem.suggest("add --rerun-changed to run them again, or --keep to keep their results"),
        ]));
    }

    // What was not downloaded has to be made again for a task that still has to read it, unless this very sweep
    // has it.
    let is_at_hand = |id| store.intermediates_of::<IgnoredAny>(number, &identities.of(id)).map(|it| !it.is_empty());
    let mut passed = BTreeSet::new();
    for &id in order.iter().rev().filter(|_| sweep.keeps_files_remote()) {
        let is_left = standings[id.index()] != Standing::Done;
        let gates = supply.awaited_by(id).iter().filter(|&&gate| is_left && passed.insert(gate));
        for &supplier in gates.flat_map(|&gate| &supply.gate(gate).earlier) {
            if standings[supplier.index()] == Standing::Done
                && keeps_output_remote(sweep, supplier)
                && !is_at_hand(supplier)?
            {
                standings[supplier.index()] = Standing::Missing;
            }
        }
    }
    let left = with(&standings, |standing| standing != Standing::Done);
    if !redo.force {
        refuse_to_overwrite(sweep, &left, store)?;
    }
    let given_up = left.iter().filter(|id| redo.everything && has_past || standings[id.index()] != Standing::New);
    let given_up = given_up.map(|&id| identities.of(id)).collect();
    Ok((left, given_up))
}

/// It left an output on a host, which is now to be downloaded.
fn lacks_download(sweep: &Sweep, id: TaskId, written: &[Stamp]) -> bool {
    let is_lacking = |task: &Task, output: &FileRef| {
        let here = output.under(&task.base);
        !output.is_glob
            && sweep.custody(task, output).is_none_or(|file| file.download)
            && !written.iter().any(|file| here.covers(&file.path))
    };
    let task = written.iter().any(|file| !file.is_local()).then(|| sweep.task(id));
    task.is_some_and(|task| task.outputs.iter().any(|output| is_lacking(&task, output)))
}

fn keeps_output_remote(sweep: &Sweep, id: TaskId) -> bool {
    let task = sweep.task(id);
    task.outputs.iter().any(|output| sweep.custody(&task, output).is_some_and(|file| !file.download && file.transfer))
}

fn refuse_to_overwrite(sweep: &Sweep, tasks: &[TaskId], store: &Store) -> Result<(), ServiceError> {
    let mut foreign = Vec::new();
    for &id in tasks.iter().filter(|&&id| sweep.names_files(id)) {
        let task = sweep.task(id);
        for output in task.outputs.iter().filter(|output| sweep.custody(&task, output).is_none_or(|file| file.download))
        {
            for (name, path) in files_of(output, &task.base).unwrap_or_default() {
                let is_hidden =
                    name != output.path && path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
                if let Some(metadata) = fs::metadata(&path).ok().filter(|metadata| !metadata.is_dir() && !is_hidden)
                    && !store.wrote(&Stamp::new(path.display().to_string(), &metadata))?
                {
                    foreign.push((id, name));
                }
            }
        }
    }
    let Some(&(first, _)) = foreign.first() else { return Ok(()) };
    let names = some_of(foreign.into_iter().map(|(_, name)| name));
    let problem: Problem = sweep
        .place(first)
        .problem(format!("outputs would replace files that gleaner did not write, or that were edited since: {names}"));
    Err(ServiceError::Input(vec![problem.suggest("move them away, or add --force to replace them")]))
}

/// Whichever task ended later would replace the other's result. Globs are compared as text.
pub(super) fn refuse_shared_outputs(
    sweep: &Sweep,
    tasks: impl Iterator<Item = TaskId>,
    live: &Former,
) -> Result<(), ServiceError> {
    fn outputs(sweep: &Sweep, tasks: impl Iterator<Item = TaskId>) -> impl Iterator<Item = PathBuf> {
        let tasks = tasks.filter(|&task| sweep.has_outputs(task)).map(|task| sweep.task(task));
        tasks.flat_map(|task| Vec::from_iter(task.outputs.iter().map(|output| output.under(&task.base).path.into())))
    }
    let theirs = LazyCell::new(|| {
        BTreeSet::from_iter(outputs(&live.loaded.sweep, live.standings.tasks(dispatch::Standing::Open)))
    });
    let is_theirs = |own: &PathBuf| {
        own.ancestors().any(|folder| theirs.contains(folder))
            || theirs.range::<PathBuf, _>(own..).next().is_some_and(|inner| inner.starts_with(own))
    };
    let Some(shared) = outputs(sweep, tasks).take_while(|_| !theirs.is_empty()).find(is_theirs) else { return Ok(()) };
    let (name, shared) = (&live.record.name, shared.display());
    let problem = Problem::new(format!("the sweep {name} has yet to write {shared}, which this one writes too"));
    Err(ServiceError::Conflict(
        problem.suggest(format!("`gleaner cancel {name}` first, wait for it, or name other outputs")),
    ))
}

pub(super) fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(NAMES_SHOWN);
    let shown: Vec<String> = names.take(NAMES_SHOWN).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
