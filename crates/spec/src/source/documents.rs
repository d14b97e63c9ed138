//! A source's files and flags as trees of elements.

use std::path::Path;
use std::sync::Arc;

use gleaner_model::normalize;

use super::{SourcePart, stray_words};
use crate::foreign;
use crate::text::Charset;
use crate::xml::reader::Reader;
use crate::xml::{Element, schema};

/// The tree of one file, or of one command's flags.
pub(crate) struct Document {
    pub(crate) root: Element,
    /// The folder that the document's paths are relative to.
    pub(crate) base: Arc<Path>,
    /// Whether the document was made from another system's workflow, whose files do not exist.
    pub(crate) is_foreign: bool,
    /// The number of the source's part that gave the document, if that part was added to a live sweep.
    pub(crate) addition: Option<usize>,
    /// The start of the keys of its parts among the sweep's findings.
    pub(crate) key: String,
}

/// Reads the parts' files and flags, and checks them against the schema. `None` if a file gave no tree, as the names
/// that it defines would then all be reported as unknown.
pub(super) fn read(parts: &[SourcePart], first_addition: Option<usize>, reader: &mut Reader) -> Option<Vec<Document>> {
    let mut documents = Vec::new();
    let mut is_complete = true;
    for (number, SourcePart { folder, files, flags }) in parts.iter().enumerate() {
        let addition = first_addition.is_some_and(|first| number >= first).then_some(number);
        for (index, file) in files.iter().enumerate() {
            let text = reader.lookups.text(&folder.join(file), &file.display().to_string(), Charset::Declared);
            if !stray_words::is_meant_as_sweep(file, text.as_deref().ok(), flags) {
                reader.problems.error(stray_words::explain(&files[index..], folder, flags));
                return None;
            }
            match reader.problems.record(text).and_then(|text| read_file(folder, file, &text, addition, reader)) {
                Some(document) => documents.push(Document { key: documents.len().to_string(), ..document }),
                None => is_complete = false,
            }
        }
        let root = flags.document(reader.lookups.rules(), &mut reader.problems);
        documents.push(Document {
            root,
            base: folder.as_path().into(),
            is_foreign: false,
            addition,
            key: documents.len().to_string(),
        });
    }
    for document in &documents {
        schema::check(&document.root, &mut reader.problems);
    }
    is_complete.then_some(documents)
}

fn read_file(folder: &Path, file: &Path, text: &str, addition: Option<usize>, reader: &mut Reader) -> Option<Document> {
    let path = folder.join(file);
    let name = file.display().to_string();
    let parsed = foreign::parse(text, &name, &mut reader.problems);
    let (root, is_foreign) = reader.problems.record(parsed)?;
    let base = if is_foreign { normalize(&path).into() } else { reader.lookups.folder_of(&path).into() };
    Some(Document { root, base, is_foreign, addition, key: String::new() })
}

/// The children of every top-level `section`, each with its section and its document's folder.
pub(crate) fn section_children<'a>(
    documents: &'a [Document],
    section: &'a str,
) -> impl Iterator<Item = (&'a Element, &'a Element, &'a Arc<Path>)> {
    documents.iter().flat_map(move |document| {
        let sections = document.root.children_named(section);
        sections.flat_map(move |parent| parent.children.iter().map(move |child| (child, parent, &document.base)))
    })
}
