//! What tasks have saved. A checkpoint belongs to its task, so a later sweep goes on from it too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use gleaner_model::{AttemptId, Provenance, SweepId, Work};
use gleaner_protocol::{AttemptReport, Order};
use gleaner_store::{Digest, Store, StoreError};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::context::Context;
use crate::data::fetch::Fetcher;
use crate::data::inputs::InputEntry;
use crate::provenance::{inputs_digest, oldest_of};
use crate::sweeps::LiveSweeps;
use crate::workers::Workers;

const FOLDER: &str = "checkpoints";

/// One task's checkpoint. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedCheckpoint {
    pub(crate) sweep: SweepId,
    pub(crate) attempt: AttemptId,
    pub(crate) items: Vec<InputEntry>,
    /// The digest of the inputs that the checkpoint was made from.
    pub(crate) digest: String,
    pub(crate) work: Work,
    /// What the checkpoint was made from, and where. One of format 2 has neither, and its digest is of that format's kind.
    #[serde(default)]
    pub(crate) provenance: Option<Provenance>,
    #[serde(default)]
    pub(crate) host: String,
    /// The task's identity without the columns that it does not use, if it has any.
    #[serde(default)]
    pub(crate) bare_task: Option<Digest>,
}

/// The folder that holds the files that an attempt saved, each under its hash.
pub(crate) fn folder(home: &Path, attempt: AttemptId) -> PathBuf {
    home.join(FOLDER).join(attempt.0.to_string())
}

pub(crate) struct Checkpoints {
    /// The latest checkpoint of each unfinished task, by the task's identity.
    latest: BTreeMap<Digest, SavedCheckpoint>,
    /// The attempts whose checkpoints have been discarded, and may still have copies on hosts.
    discarded: Vec<AttemptId>,
}

impl Checkpoints {
    /// Also removes the folders that a crash has left without a record.
    pub(crate) fn recover(store: &Store) -> Result<Self, StoreError> {
        let latest: BTreeMap<Digest, SavedCheckpoint> = store.sweeps().checkpoints()?;
        let known = BTreeSet::from_iter(latest.values().map(|saved| folder(store.home(), saved.attempt)));
        // There is no such folder before the first checkpoint.
        for entry in fs::read_dir(store.home().join(FOLDER)).into_iter().flatten().flatten() {
            if !known.contains(&entry.path())
                && let Err(error) = fs::remove_dir_all(entry.path())
            {
                warn!(folder = %entry.path().display(), %error, "cannot remove an unfinished checkpoint");
            }
        }
        Ok(Self { latest, discarded: Vec::new() })
    }

    pub(crate) fn get(&self, task: &Digest) -> Option<&SavedCheckpoint> {
        self.latest.get(task)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    /// The checkpoint that an attempt with this order has gone on from, if any.
    fn resumed_by(&self, task: &Digest, order: &Order) -> Option<&SavedCheckpoint> {
        self.get(task).filter(|saved| saved.digest == order.digest)
    }

    /// Records the files that an attempt has saved. Returns all the work that they stand for.
    pub(super) fn save(&mut self, fetch: &Fetcher, items: Vec<InputEntry>, cx: &mut Context) -> Work {
        let Fetcher { version, assignment, order, report, connection, .. } = fetch;
        let task = version.identities.of(assignment.task);
        let host = &version.sweep.hosts[assignment.host.index()];
        let before = self.resumed_by(&task, order);
        let speed = host.speed.map_or(connection.hello.machine.speed, |speed| speed.0);
        // An attempt that saved nothing new has only what it began with.
        let is_same = before
            .is_some_and(|before| before.items.iter().map(|item| &item.hash).eq(items.iter().map(|item| &item.hash)));
        let gained = if is_same { 0.0 } else { report.resource_usage(order.cpus, 1.0).idle.0 * speed };
        let work = before.map_or(Work(0.0), |before| before.work) + Work(gained);
        let saved = SavedCheckpoint {
            sweep: assignment.sweep,
            attempt: order.attempt,
            items,
            digest: order.digest.clone(),
            work,
            provenance: self.provenance_of(&task, order, report),
            host: host.name.clone(),
            bare_task: version.identities.bare(assignment.task),
        };
        if self.get(&task).is_some_and(|old| old.attempt != order.attempt) {
            self.discard(&task, cx);
        }
        cx.journal.writes().sweeps().checkpoint(task, &saved);
        self.latest.insert(task, saved);
        work
    }

    /// All that an attempt's work was made from. Work that went on from a checkpoint is as old as that.
    pub(super) fn provenance_of(&self, task: &Digest, order: &Order, report: &AttemptReport) -> Option<Provenance> {
        let mut provenance = order.provenance.clone()?;
        provenance.0.extend(match self.resumed_by(task, order).and_then(|saved| saved.provenance.as_ref()) {
            Some(older) => oldest_of(older, report.observed.clone()),
            None => report.observed.clone(),
        });
        Some(provenance)
    }

    /// Lets a task go on from its checkpoint as if that had been made from `provenance`.
    pub(crate) fn accept_provenance(&mut self, task: Digest, provenance: Provenance, cx: &mut Context) {
        if let Some(saved) = self.latest.get_mut(&task) {
            saved.digest = inputs_digest(&provenance);
            saved.provenance = Some(provenance);
            cx.journal.writes().sweeps().checkpoint(task, saved);
        }
    }

    /// Moves a checkpoint to its task's new identity.
    pub(crate) fn rename(&mut self, from: &Digest, to: Digest, cx: &mut Context) {
        if let Some(saved) = self.latest.remove(from) {
            self.discard(&to, cx);
            cx.journal.writes().sweeps().forget_checkpoint(*from);
            cx.journal.writes().sweeps().checkpoint(to, &saved);
            self.latest.insert(to, saved);
        }
    }

    pub(crate) fn discard(&mut self, task: &Digest, cx: &mut Context) {
        if let Some(SavedCheckpoint { attempt, .. }) = self.latest.remove(task) {
            cx.journal.writes().sweeps().forget_checkpoint(*task);
            cx.journal.remove_after_commit(folder(cx.service.store.home(), attempt));
            self.discarded.push(attempt);
        }
    }

    /// Discards the checkpoints that were saved in that sweep or in any, and whose tasks no live sweep has.
    pub(crate) fn discard_unused(&mut self, only: Option<SweepId>, sweeps: &LiveSweeps, cx: &mut Context) {
        let is_used =
            |task| sweeps.iter().any(|live| live.sweep().has_checkpoints() && live.version().identities.contains(task));
        let unused =
            self.latest.iter().filter(|(task, saved)| only.is_none_or(|it| it == saved.sweep) && !is_used(task));
        for task in Vec::from_iter(unused.map(|(&task, _)| task)) {
            self.discard(&task, cx);
        }
    }

    /// Removes from hosts the checkpoints that have been discarded since the last call.
    pub(crate) fn remove_copies_on_hosts(&mut self, sweeps: &LiveSweeps, workers: &Workers, cx: &mut Context) {
        for live in sweeps.iter() {
            live.hosts().remove_copies(&self.discarded, workers, cx);
        }
        self.discarded.clear();
    }
}
