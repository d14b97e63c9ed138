//! What comes before a split's first chunk, in a run and in a forecast: its extent, and what is finished of it.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use gleaner_model::{Access, Bytes, Extent, FileRef, Link, Split, Storage, Task, TaskId, normalize};
use gleaner_protocol::EntryKind;
use gleaner_scheduler::engine::SplitSetup;
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Store, StoreError};

use super::ledger::{self, Ledger, LedgerLock, LedgerState, discard_locked};
use super::source::{self, SplitFile};
use crate::blocking;
use crate::context::Context;
use crate::data::gather::{InputError, TaskInputs};
use crate::data::inputs::SweepInputs;
use crate::data::parking;
use crate::data::publish::Publisher;
use crate::events::{Event, SweepEvent};
use crate::provenance::{RemainingWork, inputs_digest, known_parts, problem_of};
use crate::submit::version::{LoadedSweep, SweepVersion};
use crate::sweeps::live::LiveSweep;

/// A link that has been neither declared nor measured is taken to be this fast, so that chunks are sent ahead on it.
const ASSUMED_BANDWIDTH: Bytes = Bytes(100 << 20);
/// The same for this machine, where a chunk is only copied.
const LOCAL_BANDWIDTH: Bytes = Bytes(1 << 30);

pub(crate) struct ReadySplit {
    setup: SplitSetup,
    file: Option<Arc<SplitFile>>,
    state: LedgerState,
}

/// Sets the split up away from the loop, and reports with `SweepEvent::SplitSetUp`.
pub(crate) fn begin(live: &LiveSweep, task: TaskId, publisher: Publisher, cx: &Context) {
    let (service, version) = (cx.service.clone(), live.version().clone());
    let mut storage = live.hosts().storage();
    for (host, disk) in version.sweep.hosts.iter().zip(storage.disks.clone()) {
        let bandwidth = Some(if host.access == Access::Local { LOCAL_BANDWIDTH } else { ASSUMED_BANDWIDTH });
        storage.links[disk.index()] = storage.link(disk).or(Link { bandwidth, ..Link::default() });
    }
    tokio::spawn(async move {
        // The files of the split's suppliers are listed from the store.
        service.committed().await;
        let shared = version.clone();
        let ready = blocking(move || set_up(&shared, task, storage, &publisher)).await;
        service.post(Event::sweep(version, SweepEvent::SplitSetUp(task, ready.map_err(|error| error.to_string()))));
    });
}

/// Gives the dispatcher what `begin` has found. A split that cannot be set up gets one chunk, which fails with the reason.
pub(crate) fn finish(live: &mut LiveSweep, task: TaskId, ready: Result<ReadySplit, String>, cx: &mut Context) {
    let (setup, file) = match ready {
        Ok(ReadySplit { setup, file, state }) => {
            if state.progress.done > 0 && live.splits().progress_of(task).is_none() {
                let note = format!("{} goes on with {} done already", state.progress.label, state.progress);
                cx.journal.note(live.id(), note);
            }
            let finished = live.splits_mut().update(task, state).finished.clone();
            (SplitSetup { finished, is_pilot: live.record().settings.is_pilot, ..setup }, Ok(file))
        }
        Err(reason) => (SplitSetup::new(Extent::of_numbers(1), Storage::default()), Err(reason)),
    };
    live.splits_mut().set_file(task, file);
    cx.dispatcher.handle_split(live.id(), task, setup, cx.clock());
}

fn set_up(
    version: &SweepVersion,
    id: TaskId,
    storage: Storage,
    publisher: &Publisher,
) -> Result<ReadySplit, InputError> {
    let (loaded, store) = (&version.loaded(), &*publisher.store);
    parking::publish_parked(loaded, version.sweep.suppliers(id).iter().copied(), publisher)?;
    let task = &version.sweep.task(id);
    let origin = origin_of(&TaskInputs { loaded, store, inputs: &version.inputs, id, task })?;
    let file = match &task.split {
        Some(Split::Input(format)) => {
            let snapshot = version.scratch.snapshots().join(&origin.0);
            Some(
                SplitFile::open(snapshot, format, &version.scratch.chunks())
                    .map_err(|error| undivided(task, &error))?,
            )
        }
        _ => None,
    };
    let extent = file.as_ref().map_or_else(|| numbers_of(task), |file| file.extent().clone());

    let identity = version.identities.of(id);
    let lock = LedgerLock::take(identity);
    let mut ledger = match Ledger::of(&identity, store)? {
        Some(ledger) if ledger.is_for(&origin) && ledger.is_intact(store.home()) => ledger,
        _ => {
            discard_locked(&lock, store)?;
            Ledger::create(extent.whole(), origin, store.home())?
        }
    };
    ledger.take_up(version.id, task);
    store.splits().put_ledger(&identity, &ledger)?;
    let setup = SplitSetup::new(extent.with_edition(ledger.edition()), storage);
    Ok(ReadySplit { setup: going_on_from(&ledger, setup, &version.sweep), file, state: ledger.state() })
}

fn going_on_from(ledger: &Ledger, setup: SplitSetup, sweep: &Sweep) -> SplitSetup {
    SplitSetup { finished: ledger.state().finished, costs: ledger.costs(&sweep.hosts), ..setup }
}

fn numbers_of(task: &Task) -> Extent {
    let Some(Split::Numbers { first, last }) = task.split else { return Extent::of_numbers(1) };
    Extent::of_numbers(first.abs_diff(last) + 1)
}

fn undivided(task: &Task, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot divide `{}`: {error}", task.stdin.as_deref().unwrap_or_default()))
}

/// The hash of the file that the task divides, if any, and the digest of all its inputs.
fn origin_of(task_inputs: &TaskInputs) -> Result<(String, String), InputError> {
    let TaskInputs { loaded, task, .. } = task_inputs;
    let digest = inputs_digest(&known_parts(task_inputs, &loaded.sweep.hosts[0])?);
    let Some(path) = task.split_file() else { return Ok((String::new(), digest)) };
    let gathered = task_inputs.gather(&FileRef::literal(path))?;
    let mut items = gathered.items.iter().chain(&gathered.stashed);
    let file = items.find(|item| item.path == path && item.kind != EntryKind::Folder);
    let absent = || undivided(task, &io::Error::other("it has to be a file on this machine, so let it be downloaded"));
    Ok((file.ok_or_else(absent)?.hash.clone(), digest))
}

/// The split's file, unless a task of the sweep has yet to write that.
fn given_file(sweep: &Sweep, task: &Task) -> Option<std::path::PathBuf> {
    let path = task.split_file().filter(|path| !sweep.is_product(task, &FileRef::literal(*path)))?;
    Some(normalize(&task.base.join(path)))
}

/// Refuses a sweep if the file of one of those splits cannot be divided, as far as a glance shows.
pub fn check_split_files(sweep: &Sweep, tasks: impl Iterator<Item = TaskId>) -> Result<(), Problem> {
    for id in tasks.filter(|&id| sweep.is_split(id)) {
        let task = sweep.task(id);
        // A missing file is reported as any missing input is.
        if let Some(Err(error)) = given_file(sweep, &task).filter(|path| path.exists()).map(|path| source::check(&path))
        {
            return Err(problem_of(sweep, id, None, undivided(&task, &error).to_string()));
        }
    }
    Ok(())
}

/// The split as a forecast takes it, with nothing finished. `None` if its file does not exist yet.
pub(crate) fn foresee(sweep: &Sweep, id: TaskId, storage: &Storage) -> Result<Option<SplitSetup>, Problem> {
    let task = sweep.task(id);
    let extent = match (&task.split, given_file(sweep, &task).filter(|path| path.exists())) {
        (Some(Split::Input(format)), Some(path)) => {
            let scanned = source::scan(&path, format, || Ok(io::sink()));
            scanned.map_err(|error| problem_of(sweep, id, None, undivided(&task, &error).to_string()))?.0.extent
        }
        (Some(Split::Numbers { .. }), _) => numbers_of(&task),
        _ => return Ok(None),
    };
    Ok(Some(SplitSetup::new(extent, storage.clone())))
}

/// The ledger that a run of the split would go on from now, if any.
pub(crate) fn usable_ledger(loaded: &LoadedSweep, id: TaskId, store: &Store) -> Option<Ledger> {
    // What cannot be read is a run's to report.
    let ledger = Ledger::of(&loaded.identities.of(id), store).ok()??;
    let task = &loaded.sweep.task(id);
    let origin = origin_of(&TaskInputs { loaded, store, inputs: &SweepInputs::hashed(), id, task }).ok()?;
    Some(ledger).filter(|ledger| ledger.is_for(&origin))
}

/// Takes what earlier runs have finished off a split that is [foreseen](foresee).
pub(crate) fn resume(setup: &mut SplitSetup, loaded: &LoadedSweep, id: TaskId, store: &Store) {
    if let Some(ledger) = usable_ledger(loaded, id, store) {
        *setup = going_on_from(&ledger, setup.clone(), &loaded.sweep);
    }
}

/// Carries out what a review has decided about finished chunks.
pub(crate) fn follow_review(loaded: &LoadedSweep, left: &RemainingWork, store: &Store) -> Result<(), StoreError> {
    for (task, recorded, present) in &left.kept_chunks {
        ledger::keep(task, recorded, present, store)?;
    }
    let given_up = BTreeSet::from_iter(left.given_up.iter().filter(|_| loaded.sweep.splits().next().is_some()));
    for identity in loaded.sweep.splits().map(|task| loaded.identities.of(task)).filter(|it| given_up.contains(it)) {
        ledger::discard(&identity, store)?;
    }
    Ok(())
}
