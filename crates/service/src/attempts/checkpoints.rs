//! What tasks have saved. A checkpoint belongs to its task, so a later sweep goes on from it too.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use gleaner_model::{AttemptId, Provenance, SweepId, Work};
use gleaner_protocol::{AttemptReport, Order};
use gleaner_scheduler::dispatch::Collected;
use gleaner_store::{Digest, StoreError};
use serde::{Deserialize, Serialize};

use crate::core::Core;
use crate::data::fetch::Fetch;
use crate::data::inputs::Item;
use crate::provenance::{inputs_digest, oldest_of};

const FOLDER: &str = "checkpoints";

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) sweep: SweepId,
    pub(crate) attempt: AttemptId,
    pub(crate) items: Vec<Item>,
    /// Of the inputs that it was made from.
    pub(crate) digest: String,
    pub(crate) work: Work,
    /// What it was made from, and where. One of format 2 has neither, and its digest is of that format's kind.
    #[serde(default)]
    pub(crate) provenance: Option<Provenance>,
    #[serde(default)]
    pub(crate) host: String,
    /// Its task's identity without the columns that it does not use, if it has any.
    #[serde(default)]
    pub(crate) bare_task: Option<Digest>,
}

/// Holds the files that the attempt saved, each under its hash.
pub(crate) fn folder(home: &Path, attempt: AttemptId) -> PathBuf {
    home.join(FOLDER).join(attempt.0.to_string())
}

impl Core {
    pub(crate) fn recover_checkpoints(&mut self) -> Result<(), StoreError> {
        let home = self.service.store.home();
        self.checkpoints = self.service.store.sweeps().checkpoints()?;
        let known = BTreeSet::from_iter(self.checkpoints.values().map(|saved| folder(home, saved.attempt)));
        let folders = fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
        folders.filter(|folder| !known.contains(folder)).for_each(|stray| drop(fs::remove_dir_all(stray)));
        Ok(())
    }

    pub(crate) fn saved(
        &mut self,
        Fetch { edition, ticket, order, report, connection, .. }: &Fetch,
        items: Vec<Item>,
    ) -> Option<Collected> {
        let task = edition.identities.of(ticket.task);
        let before = self.checkpoints.get(&task).filter(|saved| saved.digest == order.digest);
        let speed =
            edition.sweep.hosts[ticket.host.index()].speed.map_or(connection.hello.machine.speed, |speed| speed.0);
        // One that saved nothing new has only what it began with.
        let is_same = before
            .is_some_and(|before| before.items.iter().map(|item| &item.hash).eq(items.iter().map(|item| &item.hash)));
        let gained = if is_same { 0.0 } else { report.took(order.cpus, 1.0).idle.0 * speed };
        let work = before.map_or(Work(0.0), |before| before.work) + Work(gained);
        let provenance = self.provenance_of(&task, order, report);
        let host = edition.sweep.hosts[ticket.host.index()].name.clone();
        if self.checkpoints.get(&task).is_some_and(|old| old.attempt != order.attempt) {
            self.discard_checkpoint(&task);
        }
        let saved = Saved {
            sweep: ticket.sweep,
            attempt: order.attempt,
            items,
            digest: order.digest.clone(),
            work,
            provenance,
            host,
            bare_task: edition.identities.bare(ticket.task),
        };
        self.batch.sweeps().checkpoint(task, &saved);
        self.checkpoints.insert(task, saved);
        Some(Collected::Saved(work))
    }

    /// All that an attempt's work was made from. One that went on from a checkpoint is as old as that.
    pub(crate) fn provenance_of(&self, task: &Digest, order: &Order, report: &AttemptReport) -> Option<Provenance> {
        let saved = self.checkpoints.get(task).filter(|saved| saved.digest == order.digest);
        let mut provenance = order.provenance.clone()?;
        provenance.0.extend(match saved.and_then(|saved| saved.provenance.as_ref()) {
            Some(older) => oldest_of(older, report.observed.clone()),
            None => report.observed.clone(),
        });
        Some(provenance)
    }

    /// The task is to go on from its checkpoint as if that had been made from this.
    pub(crate) fn keep_checkpoint(&mut self, task: Digest, provenance: Provenance) {
        if let Some(saved) = self.checkpoints.get_mut(&task) {
            (saved.digest, saved.provenance) = (inputs_digest(&provenance), Some(provenance));
            self.batch.sweeps().checkpoint(task, saved);
        }
    }

    /// The task has another identity now.
    pub(crate) fn pass_on_checkpoint(&mut self, from: &Digest, to: Digest) {
        if let Some(saved) = self.checkpoints.remove(from) {
            self.discard_checkpoint(&to);
            self.batch.sweeps().forget_checkpoint(*from);
            self.batch.sweeps().checkpoint(to, &saved);
            self.checkpoints.insert(to, saved);
        }
    }

    pub(crate) fn discard_checkpoint(&mut self, task: &Digest) {
        if let Some(Saved { attempt, .. }) = self.checkpoints.remove(task) {
            self.batch.sweeps().forget_checkpoint(*task);
            self.obsolete.push(folder(self.service.store.home(), attempt));
            Vec::from_iter(self.sweeps.keys().copied()).into_iter().for_each(|sweep| self.unpin(sweep, &[attempt]));
        }
    }

    /// Those that were saved in that sweep or in any, and whose tasks no live sweep has.
    pub(crate) fn discard_unused_checkpoints(&mut self, only: Option<SweepId>) {
        let is_used = |task| {
            self.sweeps
                .values()
                .any(|live| live.edition.sweep.has_checkpoints() && live.edition.identities.contains(task))
        };
        let unused =
            self.checkpoints.iter().filter(|(task, saved)| only.is_none_or(|it| it == saved.sweep) && !is_used(task));
        Vec::from_iter(unused.map(|(&task, _)| task)).iter().for_each(|task| self.discard_checkpoint(task));
    }
}
