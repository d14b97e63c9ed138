//! What is left to do, given what earlier runs did and what is on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::ServiceError;
use super::inputs::{Inputs, files_of};
use crate::domain::{Task, TaskId};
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

/// Each task's identity, by id. This is a stored format: changing it would forget every result.
pub(super) fn identities(sweep: &Sweep) -> Vec<Digest> {
    let mut repeats: BTreeMap<Digest, u64> = BTreeMap::new();
    let identities = sweep.workload.tasks().map(|id| {
        let task = sweep.task(id);
        let identity = identity(&task);
        if task.is_named || !task.outputs.is_empty() {
            return identity;
        }
        // The same command given twice is meant to run twice.
        let count = repeats.entry(identity).and_modify(|count| *count += 1).or_default();
        blake3::keyed_hash(&identity, &count.to_le_bytes()).into()
    });
    identities.collect()
}

fn identity(task: &Task) -> Digest {
    let mut hasher = blake3::Hasher::new();
    hasher.update(task.base.as_os_str().as_bytes());
    let mut add = |field: &str, text: &str| {
        hasher.update(b"\0").update(field.as_bytes()).update(b"\0").update(text.as_bytes());
    };
    add("id", if task.is_named { &task.name } else { "" });
    task.argv.iter().for_each(|word| add("argument", word));
    for (field, pairs) in [("parameter", &task.params), ("variable", &task.env)] {
        let by_name: BTreeMap<&String, &String> = pairs.iter().map(|(name, value)| (name, value)).collect();
        by_name.into_iter().for_each(|(name, value)| add(field, &format!("{name}={value}")));
    }
    task.outputs.iter().for_each(|output| add("output", &output.path));
    for (field, path) in [("stdin", &task.stdin), ("stdout", &task.stdout), ("stderr", &task.stderr), ("wd", &task.wd)]
    {
        path.iter().for_each(|path| add(field, path));
    }
    hasher.finalize().into()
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
    sweep: &Sweep,
    identities: &[Digest],
    store: &Store,
    redo: Redo,
) -> Result<(Vec<TaskId>, Vec<Digest>), ServiceError> {
    let (order, supply) = (sweep.workload.in_order(), sweep.supply());
    let mut standings = vec![Standing::New; order.len()];
    if !redo.everything {
        // Many can read what many wrote, so each gate is looked through only once for each standing.
        let (inputs, mut gates) = (Inputs::hashed(), BTreeMap::new());
        for &id in &order {
            let Some(digest) = store.result(&identities[id.index()])? else { continue };
            let files = store.written_by(&identities[id.index()])?;
            let mut of_suppliers = |wanted| {
                supply.awaited_by(id).iter().any(|&gate| {
                    let look =
                        || supply.gate(gate).earlier.iter().any(|supplier| standings[supplier.index()] == wanted);
                    *gates.entry((gate, wanted)).or_insert_with(look)
                })
            };
            standings[id.index()] = if files.iter().any(|file| file.is_local() && !Path::new(&file.path).exists()) {
                Standing::Missing
            } else if redo.changed == Some(false) {
                Standing::Done
            } else if of_suppliers(Standing::New) || of_suppliers(Standing::Changed) {
                Standing::Changed
            } else if of_suppliers(Standing::Missing) || inputs.digest(sweep, &sweep.task(id)) == Ok(digest) {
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

    // What was not downloaded has to be made again for a task that still has to read it.
    let mut passed = BTreeSet::new();
    for &id in order.iter().rev().filter(|_| sweep.keeps_files_remote()) {
        let is_left = standings[id.index()] != Standing::Done;
        let gates = supply.awaited_by(id).iter().filter(|&&gate| is_left && passed.insert(gate));
        for &supplier in gates.flat_map(|&gate| &supply.gate(gate).earlier) {
            if standings[supplier.index()] == Standing::Done && keeps_output_remote(sweep, supplier) {
                standings[supplier.index()] = Standing::Missing;
            }
        }
    }
    let left = with(&standings, |standing| standing != Standing::Done);
    if !redo.force {
        refuse_to_overwrite(sweep, &left, store)?;
    }
    let given_up = left.iter().filter(|id| redo.everything || standings[id.index()] != Standing::New);
    let given_up = given_up.map(|id| identities[id.index()]).collect();
    Ok((left, given_up))
}

fn keeps_output_remote(sweep: &Sweep, id: TaskId) -> bool {
    let task = sweep.task(id);
    task.outputs.iter().any(|output| sweep.custody(&task, output).is_some_and(|file| !file.download && file.transfer))
}

fn refuse_to_overwrite(sweep: &Sweep, tasks: &[TaskId], store: &Store) -> Result<(), ServiceError> {
    let mut foreign = Vec::new();
    for &id in tasks {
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

pub(super) fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(NAMES_SHOWN);
    let shown: Vec<String> = names.take(NAMES_SHOWN).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::sweep;

    fn of(params: &str, task: &str) -> Vec<Digest> {
        let sweep = sweep(&format!("<tasks><sweep>{params}<task executable='sim' {task}/></sweep></tasks>"));
        sweep.workload.tasks().map(|id| identity(&Task { base: Path::new("/runs").into(), ..sweep.task(id) })).collect()
    }

    #[test]
    fn identity_ignores_position_and_tuning_but_not_the_command() {
        let (x, y) = ("<param name='x' values='1 2'/>", "<param name='y' values='7'/>");
        let before = of(&format!("{x}{y}"), "arguments='{x}'");
        assert_eq!(
            of(&format!("{y}<param name='x' values='0 1 2'/>"), "arguments='{x}' cost='1h' retries='2'")[1..],
            before
        );
        assert!(of(&format!("{x}{y}"), "arguments='-v {x}'").iter().all(|identity| !before.contains(identity)));
    }

    #[test]
    fn a_repeated_command_is_two_tasks() {
        let identities = identities(&sweep("<tasks><task executable='sim'/><task executable='sim'/></tasks>"));
        assert_ne!(identities[0], identities[1]);
    }

    #[test]
    fn stored_identities_do_not_change() {
        let identity = of("<param name='x' values='1'/>", "id='t' arguments='{x}' output='o' stdout='s'")[0];
        assert_eq!(&blake3::Hash::from(identity).to_hex()[..16], "bc96c7ac21a1b259");
    }
}
