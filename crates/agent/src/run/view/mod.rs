//! An attempt's view of its project: a working folder that shows the snapshot, and whose changes nobody else sees.
//!
//! It is an `overlay` where the kernel and the disk allow that, and otherwise a `copy` that goes on from one attempt to
//! the next. Either way the task never has a name for a file of the snapshot itself, so not even root can write one
//! through the view. Once the view is closed, the working folder holds only the attempt's inputs and what it wrote.

mod copy;
#[cfg(target_os = "linux")]
mod overlay;
#[cfg(target_os = "linux")]
mod reads;
#[cfg(not(target_os = "linux"))]
mod unsupported;
mod written;

use std::fs;
use std::path::{Path, PathBuf};

use gleaner_protocol::{Exit, InputSource, Order, OutputEntry, SnapshotReads, hash_of};
#[cfg(target_os = "linux")]
pub(super) use overlay::Overlay;
#[cfg(target_os = "linux")]
use reads::ReadWatch;
#[cfg(not(target_os = "linux"))]
pub(super) use unsupported::Overlay;
#[cfg(not(target_os = "linux"))]
use unsupported::ReadWatch;

use super::TaskEnvironment;
use crate::files::remove;
use crate::files::snapshots::StoredSnapshot;

/// A task that has this variable with the value `no` gets a copy. Inside an overlay, setuid programs have no privileges.
const OVERLAY_VARIABLE: &str = "GLEANER_OVERLAY";
const SNAPSHOT_IS_GONE: &str = "the host's snapshot of the project is gone";

pub(super) struct View<'a> {
    order: &'a Order,
    snapshot: StoredSnapshot<'a>,
    /// `None` if the view is a copy.
    overlay: Option<Overlay>,
    /// `None` if reads cannot be seen here, or none are of interest.
    watch: Option<ReadWatch>,
}

impl<'a> View<'a> {
    /// Prepares the view, if the task runs in a project. This comes before its inputs are put in place.
    pub(super) fn open(order: &'a Order, environment: &TaskEnvironment) -> Result<Option<Self>, Exit> {
        let Some(folder) = &order.project else { return Ok(None) };
        let snapshot = StoredSnapshot(folder.as_ref());
        let watched = snapshot.watched().map_err(|_| Exit::DamagedInput(SNAPSHOT_IS_GONE.into()))?;
        let refused = |error| Exit::Refused(format!("cannot put the project in place: {error}"));
        fs::create_dir_all(&order.cwd).map_err(refused)?;
        let own = order.env.iter().rfind(|(name, _)| name == OVERLAY_VARIABLE).map(|(_, value)| value.into());
        let may_overlay = own.or_else(|| environment.variable(OVERLAY_VARIABLE)).is_none_or(|value| value != "no");
        let watch = ReadWatch::new(order.cwd.as_ref(), watched);
        let mut overlay = None;
        if may_overlay && Overlay::works_for(order) {
            overlay =
                Some(Overlay::new(order.folder.as_ref(), order.cwd.as_ref(), &snapshot.files()).map_err(refused)?);
        } else {
            copy::take(order, &snapshot).map_err(refused)?;
            clear_way_for_inputs(order).map_err(refused)?;
        }
        Ok(Some(Self { order, snapshot, overlay, watch }))
    }

    pub(super) fn overlay(&self) -> Option<&Overlay> {
        self.overlay.as_ref()
    }

    /// Begins to note what is read. This is for the task's own process to call before its program begins, when it has
    /// entered the overlay, so it neither allocates nor locks.
    pub(super) fn watch_reads(&self) {
        if let Some(watch) = &self.watch {
            watch.add_folders();
        }
    }

    /// The task's process has started.
    pub(super) fn note_start(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.start_collecting();
        }
    }

    /// Where the snapshot's files are. Outside an overlay, the working folder does not show them.
    pub(super) fn files(&self) -> PathBuf {
        self.snapshot.files()
    }

    /// Gives what the task wrote besides its declared outputs, and what it read if that is known.
    pub(super) fn close(self) -> Result<(Vec<OutputEntry>, Option<SnapshotReads>), Exit> {
        let Self { order, snapshot, overlay, watch } = self;
        let seen = watch.and_then(ReadWatch::finish);
        // Files that vanished under the task may have gone unnoticed by it.
        snapshot.watched().map_err(|_| Exit::DamagedInput(SNAPSHOT_IS_GONE.into()))?;
        let incomplete = |error| Exit::Incomplete(format!("cannot tell what it wrote in the project: {error}"));
        match overlay {
            Some(overlay) => overlay.tidy(),
            None => copy::give_back(order, &snapshot).map_err(incomplete)?,
        }
        let written = written::list(order, &snapshot.files()).map_err(incomplete)?;
        let reads = seen.map(|(mut reads, mut opened_to_write)| {
            // A database is opened for writing even to be read.
            for entry in &written {
                opened_to_write.remove(&entry.path);
            }
            reads.files.append(&mut opened_to_write);
            reads
        });
        Ok((written, reads))
    }
}

/// An input hides the snapshot's file of the same name, as it does in an overlay.
fn clear_way_for_inputs(order: &Order) -> std::io::Result<()> {
    for input in &order.inputs {
        let target = PathBuf::from(order.locate(&input.path));
        if let InputSource::Copy { from, .. } = &input.source
            && !hash_of(&target).is_ok_and(|hash| Path::new(from).ends_with(hash))
        {
            remove(&target)?;
        }
    }
    Ok(())
}
