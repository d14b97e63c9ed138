//! From what users write to domain values. Every error is collected, not just the first.

mod acceptance;
mod additions;
mod axis;
mod batch;
mod block;
mod checkpoint;
mod columns;
mod command_line;
mod dates;
pub mod deadline;
mod expansion;
mod expression;
mod fields;
mod files;
mod foreign;
mod freight;
#[cfg(test)]
mod fuzz_tests;
mod gridinfo;
mod hosts;
mod hours;
#[cfg(test)]
mod input_tests;
mod links;
mod lookups;
mod moment;
mod names;
mod offers;
mod packer;
mod problem;
mod program;
pub mod quantity;
mod range;
mod reader;
mod recordings;
mod schema;
mod sheet;
mod shell;
mod source;
pub mod sources;
mod spacing;
mod sweep;
pub mod swf;
mod table_checks;
mod task_form;
mod template;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
mod trace;
mod value_list;
mod waits;
mod wishes;
mod xml;

use std::path::Path;
use std::sync::Arc;

pub use command_line::CommandLine;
use gleaner_model::{Host, normalize};
pub use hosts::ssh_word;
pub use problem::{Position, Problem, Problems};
pub use program::Program;
use reader::{Reader, Surroundings};
pub use recordings::load_recordings;
use source::Rules;
pub use source::{ImportedHosts, SourcePart, SweepSource, zone_named};
pub use sweep::Sweep;
use text::Charset;
pub use text::{decode_lossy as decode_text, decode_xml, read_lossy as read_text};
pub use trace::FORMULA_MARKS;
use xml::Element;

/// One file's tree, and the folder that its paths are relative to.
struct Document {
    root: Element,
    base: Arc<Path>,
    /// It was made from another system's workflow, whose files do not exist.
    is_foreign: bool,
    /// Which of the commands gave it, if that added to a live sweep.
    addition: Option<usize>,
}

/// Merges the files and flags into one sweep.
fn assemble(source: &mut SweepSource, lent: Vec<Host>, surroundings: &Surroundings) -> Result<Sweep, Problems> {
    let (sweep, mut problems) = read(source, lent, surroundings);
    let Some(mut sweep) = sweep else { return Err(problems) };
    expansion::expand(&mut sweep, &mut source.papers, &mut problems);
    if !problems.errors.is_empty() {
        return Err(problems);
    }
    sweep.notes = problems;
    Ok(sweep)
}

/// A sweep whose tasks have yet to be checked.
fn read(source: &mut SweepSource, mut lent: Vec<Host>, surroundings: &Surroundings) -> (Option<Sweep>, Problems) {
    let mut reader = Reader::new(surroundings, &mut source.papers);
    let mut documents = Vec::new();
    let mut is_whole = true;
    for (number, SourcePart { folder, files, flags }) in source.parts.iter().enumerate() {
        let addition = source.first_addition.filter(|&first| number >= first).map(|_| number);
        for file in files {
            let (path, name) = (folder.join(file), file.display().to_string());
            let text = reader.papers.text(&path, &name, Charset::Declared);
            match text.and_then(|text| foreign::parse(&text, &name, &mut reader.problems)) {
                Ok((root, is_foreign)) => {
                    let base = if is_foreign { normalize(&path).into() } else { folder_of(&path, &mut reader) };
                    documents.push(Document { root, base, is_foreign, addition });
                }
                Err(problem) => {
                    reader.problems.errors.add(problem);
                    is_whole = false;
                }
            }
        }
        documents.push(Document {
            root: flags.document(reader.papers.rules, &mut reader.problems),
            base: folder.as_path().into(),
            is_foreign: false,
            addition,
        });
    }
    for document in &documents {
        schema::check(&document.root, &mut reader.problems);
    }
    // With a file unread, names defined in it would all be reported as unknown.
    if !is_whole {
        return (None, reader.problems);
    }

    let disks = hosts::disks(&documents, &mut reader);
    let mut hosts = hosts::read(&documents, &disks, &mut reader);
    source.is_local |= hosts.is_empty() && lent.is_empty();
    lent.splice(..0, source.is_local.then(Host::local));
    for host in lent {
        if hosts.iter().all(|own| own.name != host.name) {
            hosts.push(host);
        }
    }
    offers::add_resources(&documents, &mut hosts, &mut reader);
    gridinfo::read(&documents, &mut hosts, &mut reader);
    let custody = files::read(&documents, &disks, &mut reader);
    let mut blocks = block::read(&documents, &mut reader);
    additions::leave_out_repeats(&mut blocks);
    (Some(Sweep::new(hosts, custody, blocks, reader.lookups)), reader.problems)
}

/// Reads a CSV file with `time` and `busy`. Warnings are dropped.
pub fn load_trace(file: &Path, zone: &jiff::tz::TimeZone) -> Result<gleaner_model::History, Problems> {
    let (name, mut problems) = (file.display().to_string(), Problems::default());
    let text = problems.keep(text::read(file, &name, Charset::Declared));
    let recordings = text.and_then(|text| trace::parse(&text, &name, zone, Rules::CURRENT, &mut problems));
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let history = recordings.and_then(|recordings| problems.keep(trace::pick(recordings, &[stem], &name)));
    history.filter(|_| problems.errors.is_empty()).ok_or(problems)
}

/// Links are resolved, so that a sweep is the same sweep by whichever path it is reached.
fn folder_of(file: &Path, reader: &mut Reader) -> Arc<Path> {
    let folder = file.parent().unwrap_or(file);
    let resolved = reader.papers.folders.entry(folder.display().to_string());
    resolved.or_insert_with(|| folder.canonicalize().unwrap_or_else(|_| normalize(folder))).as_path().into()
}

/// The children of every top-level `section`, each with its section and its file's folder.
fn within<'a>(
    documents: &'a [Document],
    section: &'a str,
) -> impl Iterator<Item = (&'a Element, &'a Element, &'a Arc<Path>)> {
    documents.iter().flat_map(move |document| {
        let sections = document.root.children_named(section);
        sections.flat_map(move |parent| parent.children.iter().map(move |child| (child, parent, &document.base)))
    })
}

#[cfg(test)]
mod tests;
