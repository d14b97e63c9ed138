//! Only Linux has overlays and inotify. Elsewhere a view is a copy, and what a task reads is not known.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use gleaner_protocol::{Order, SnapshotReads};

pub(crate) enum Overlay {}

impl Overlay {
    pub(super) fn works_for(_: &Order) -> bool {
        false
    }

    pub(super) fn new(_: &Path, _: &Path, _: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn tidy(self) {}
}

pub(super) enum ReadWatch {}

impl ReadWatch {
    pub(super) fn new(_: &Path, _: Vec<String>) -> Option<Self> {
        None
    }

    pub(super) fn add_folders(&self) {}

    pub(super) fn start_collecting(&mut self) {}

    pub(super) fn finish(self) -> Option<(SnapshotReads, BTreeSet<String>)> {
        None
    }
}
