//! Outputs that stay on the disk where they were made, until their last reader is done.

use std::path::Path;
use std::sync::Arc;

use gleaner_model::{AttemptId, FileRef, SweepId, Task, TaskId};
use gleaner_scheduler::dispatch::Standing;
use gleaner_store::{Digest, Store, StoreError};
use gleaner_transport::Connection;
use serde::{Deserialize, Serialize};

use crate::core::Core;
use crate::data::inputs::Item;
use crate::submit::version::SweepVersion;

/// A declared output. Its record outlasts it, so that a late reader knows what to have made again. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Intermediate {
    /// Where it would be on the submitter.
    pub(crate) path: String,
    pub(crate) maker: Digest,
    pub(crate) attempt: AttemptId,
    /// The name of the host that made it, the marker of its disk, and where it is there.
    pub(crate) host: String,
    pub(crate) disk: String,
    pub(crate) place: String,
    /// Nothing but its readers has a use for it.
    pub(crate) is_temporary: bool,
    /// Each path is what follows its own. There are none if the submitter holds the files too.
    pub(crate) items: Vec<Item>,
}

/// What the input names of intermediate files: each by its path from the task's folder, and by its path on its disk.
pub(crate) fn find(
    input: &FileRef,
    task: &Task,
    edition: &SweepVersion,
    store: &Store,
) -> Result<Vec<(Item, Arc<Intermediate>, String)>, StoreError> {
    if !edition.sweep.keeps_files_remote() || !edition.sweep.is_product(task, input) {
        return Ok(Vec::new());
    }
    let (root, mut found) = (FileRef::literal(input.root()).under(&task.base).path, Vec::new());
    for whole in store.intermediates().at(edition.id, &root)?.into_iter().map(Arc::<Intermediate>::new) {
        found.extend(whole.items.iter().filter_map(|item| {
            let full = format!("{}{}", whole.path, item.path);
            let path = Path::new(input.root()).join(Path::new(&full).strip_prefix(&root).ok()?);
            let path = path.to_str().map(|path| path.trim_end_matches('/')).filter(|path| input.covers(path))?;
            Some((Item { path: path.into(), ..item.clone() }, whole.clone(), format!("{}{}", whole.place, item.path)))
        }));
    }
    Ok(found)
}

impl Core {
    /// A connection to the disk that has it.
    pub(crate) fn holder(&self, sweep: SweepId, file: &Intermediate) -> Option<Arc<Connection>> {
        let live = self.sweeps.get(&sweep)?;
        let mut near = live.members.iter().zip(&live.edition.sweep.hosts).filter(|(member, host)| {
            host.name == file.host || member.workspace().is_some_and(|own| own.disk == file.disk)
        });
        near.find_map(|(member, _)| self.connection(member.station)).cloned()
    }

    /// Whether the file is from its maker's latest attempt.
    pub(crate) fn is_latest(&self, sweep: SweepId, file: &Intermediate) -> bool {
        let latest = self.service.store.intermediates().of::<Intermediate>(sweep, &file.maker);
        latest.is_ok_and(|latest| latest.iter().any(|it| it.attempt == file.attempt))
    }

    /// The reader cannot get what its supplier made, so that runs again. False if that is no supplier of it.
    pub(crate) fn remake(&mut self, sweep: SweepId, reader: TaskId, maker: &Digest, reason: &str) -> bool {
        let Some(edition) = self.sweeps.get(&sweep).map(|live| live.edition.clone()) else { return false };
        let suppliers = edition.sweep.suppliers(reader);
        let Some(&supplier) = suppliers.iter().find(|&&it| edition.identities.of(it) == *maker) else { return false };
        if self.dispatcher.handle_loss(sweep, supplier, self.clock()) {
            self.batch.results().withdraw(vec![*maker]);
            if let Some(standings) = self.dispatcher.standings(sweep) {
                self.batch.sweeps().standings(sweep, standings.encode());
            }
            self.note(sweep, format!("Running {} again, as {reason}", edition.sweep.task(supplier).label()));
        }
        if let Some(live) = self.sweeps.get_mut(&sweep) {
            live.remade.insert(supplier);
        }
        true
    }

    /// Removes the files of which this task, now done, was the last reader.
    pub(crate) fn clear_after(&mut self, sweep: SweepId, reader: TaskId) -> Option<()> {
        let live = self.sweeps.get(&sweep).filter(|live| live.edition.sweep.keeps_files_remote())?;
        let (edition, standings) = (live.edition.clone(), self.dispatcher.standings(sweep)?);
        let is_done = |task| matches!(standings.of(task), Standing::Done | Standing::Reused);
        let made = edition.sweep.spent_suppliers(reader, is_done).into_iter().flat_map(|maker| {
            self.service.store.intermediates().of(sweep, &edition.identities.of(maker)).unwrap_or_default()
        });
        let spent: Vec<Intermediate> = made.collect();
        let places = spent.iter().filter(|file| file.is_temporary);
        let places =
            Vec::from_iter(places.filter_map(|file| Some((self.holder(sweep, file)?, vec![file.place.clone()]))));
        self.obsolete_on_hosts.extend(places);
        let pinned = Vec::from_iter(spent.iter().filter(|file| !file.items.is_empty()).map(|file| file.attempt));
        self.unpin(sweep, &pinned);
        self.obsolete.extend(pinned.into_iter().map(|attempt| edition.scratch.relayed(attempt)));
        Some(())
    }

    /// Removes the copies of what these attempts made from among the sweep's inputs, on every disk.
    pub(crate) fn unpin(&mut self, sweep: SweepId, makers: &[AttemptId]) {
        for member in self.sweeps.get(&sweep).filter(|_| !makers.is_empty()).into_iter().flat_map(|live| &live.members)
        {
            if let (Some(own), Some(connection)) = (member.workspace(), self.connection(member.station).cloned()) {
                let folders = makers.iter().map(|maker| format!("{}/{}", own.inputs, maker.0));
                self.obsolete_on_hosts.push((connection, folders.collect()));
            }
        }
    }
}
