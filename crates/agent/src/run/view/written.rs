//! Telling what a task has written in its project from what it was given.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use gleaner_protocol::{FileStatus, InputSource, Order, OutputEntry, belongs_to_tools, hash_of};
use walkdir::WalkDir;

/// The files that the task has written in its working folder and the folders that it has made there, apart from its
/// declared outputs and its checkpoint. The view must be closed. `snapshot` is the folder of the project's files.
///
/// Links are left out, as what they lead to is either in the project already or no part of it.
pub(super) fn list(order: &Order, snapshot: &Path) -> io::Result<Vec<OutputEntry>> {
    let inputs = BTreeMap::from_iter(order.inputs.iter().map(|input| (input.path.as_str(), &input.source)));
    let prepared = order.folders();
    let is_prepared =
        |path: &str| prepared.contains(path) || prepared.range(format!("{path}/")..format!("{path}0")).next().is_some();
    let is_of_interest = |entry: &walkdir::DirEntry| {
        let path = entry.path().to_string_lossy();
        !belongs_to_tools(entry.path(), entry.file_type().is_dir()) && !order.is_output(&path) && !order.saves(&path)
    };
    let mut written = Vec::new();
    for entry in WalkDir::new(&order.cwd).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_of_interest) {
        let entry = entry?;
        let inside = entry.path().strip_prefix(&order.cwd).unwrap_or(entry.path());
        let path = inside.to_str().ok_or_else(|| io::Error::other(format!("`{}` is not UTF-8", inside.display())))?;
        let found = fs::symlink_metadata(entry.path())?;
        let is_written = match inputs.get(path) {
            _ if found.is_dir() => !snapshot.join(path).is_dir() && !is_prepared(&order.locate(path)),
            _ if !found.is_file() => false,
            Some(InputSource::Copy { from, .. }) => !Path::new(from).ends_with(hash_of(entry.path())?),
            _ => !is_as_given(entry.path(), &found, &snapshot.join(path))?,
        };
        if is_written {
            let status = FileStatus::of(&found);
            written.push(OutputEntry { path: path.into(), kind: status.kind(), is_private: status.is_private() });
        }
    }
    Ok(written)
}

/// A file of the snapshot is among the changes even if it was only opened for writing, or given another mode.
fn is_as_given(file: &Path, found: &Metadata, original: &Path) -> io::Result<bool> {
    let Ok(given) = fs::metadata(original) else { return Ok(false) };
    let is_alike = given.is_file() && given.len() == found.len() && given.modified()? == found.modified()?;
    Ok(is_alike && hash_of(original)? == hash_of(file)?)
}
