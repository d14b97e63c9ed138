//! The files of a sweep. [`Placements`] is what `<files>` says of those that are not simply sent from here and fetched
//! back, `graph` sizes them all for the scheduler, and `names` tells a name with brackets from a glob.

pub(crate) mod graph;
pub(crate) mod names;

use std::collections::BTreeMap;

use gleaner_model::{FilePlacement, FileRef, Task};

use crate::hosts::{DisksByName, disk_named};
use crate::quantity;
use crate::source::{Document, section_children};
use crate::xml::Element;
use crate::xml::reader::Reader;

/// A sweep's `<file>` elements.
#[derive(Debug)]
pub(crate) struct Placements {
    /// Each file's placement, by its absolute path.
    by_path: BTreeMap<String, FilePlacement>,
    has_remote_files: bool,
}

impl Placements {
    pub(crate) fn read(documents: &[Document], disks: &DisksByName, reader: &mut Reader) -> Self {
        let mut by_path = BTreeMap::new();
        for (element, section, base) in
            section_children(documents, "files").filter(|(element, ..)| element.name == "file")
        {
            let size = reader.optional(&[element], "size", quantity::size);
            let transfer = reader.optional(&[element, section], "transfer", quantity::yes_or_no).unwrap_or(true);
            let download = reader.optional(&[element, section], "download", quantity::yes_or_no).unwrap_or(true);
            let Some(id) = reader.required(element, "id", quantity::name) else { continue };
            let copies =
                element.children_named("copy").filter_map(|copy| read_copy(copy, &id, disks, reader)).collect();
            let path = FileRef::literal(id).under(base).path;
            if reader.claim(element, &path) {
                by_path.insert(path, FilePlacement { size, transfer, download, copies });
            }
        }
        let has_remote_files = by_path.values().any(|file| !file.download && file.transfer);
        Self { by_path, has_remote_files }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    /// Whether some file is not downloaded, and may go to its readers.
    pub(crate) fn has_remote_files(&self) -> bool {
        self.has_remote_files
    }

    /// The placement of the file at an absolute path.
    pub(crate) fn at(&self, path: &str) -> Option<&FilePlacement> {
        self.by_path.get(path)
    }

    /// The placement of one of a task's files.
    pub(crate) fn of(&self, task: &Task, file: &FileRef) -> Option<&FilePlacement> {
        // Most sweeps have no `<file>`, and so need not make each path absolute.
        if self.is_empty() { None } else { self.at(&file.under(&task.base).path) }
    }
}

/// A `<copy>`'s disk, and its path there, which by default is the file's `id`.
fn read_copy(copy: &Element, id: &str, disks: &DisksByName, reader: &mut Reader) -> Option<(String, String)> {
    reader.expect(copy, "disk")?;
    let path = reader.optional(&[copy], "file", quantity::name).unwrap_or_else(|| id.into());
    Some((disk_named(&[copy], disks, reader)?.name.clone(), path))
}
