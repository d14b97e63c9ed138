//! `<files>`: files that are not simply sent from here and fetched back.

use std::collections::BTreeMap;

use gleaner_model::{FilePlacement, FileRef};

use super::hosts::{Disks, disk_named};
use super::reader::Reader;
use super::{Document, quantity, within};

/// Keyed by absolute path.
pub(super) fn read(documents: &[Document], disks: &Disks, reader: &mut Reader) -> BTreeMap<String, FilePlacement> {
    let mut files = BTreeMap::new();
    for (element, section, base) in within(documents, "files").filter(|(element, ..)| element.name == "file") {
        let size = reader.optional(&[element], "size", quantity::size);
        let transfer = reader.optional(&[element, section], "transfer", quantity::yes_or_no).unwrap_or(true);
        let download = reader.optional(&[element, section], "download", quantity::yes_or_no).unwrap_or(true);
        let Some(id) = reader.required(element, "id", quantity::name) else { continue };
        let copies = element.children_named("copy").filter_map(|copy| {
            reader.expect(copy, "disk")?;
            let path = reader.optional(&[copy], "file", quantity::name).unwrap_or_else(|| id.clone());
            Some((disk_named(&[copy], disks, reader)?.name.clone(), path))
        });
        let custody = FilePlacement { size, transfer, download, copies: copies.collect() };
        let path = FileRef::literal(id).under(base).path;
        if reader.claim(element, &path) {
            files.insert(path, custody);
        }
    }
    files
}
