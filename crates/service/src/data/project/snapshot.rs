//! Which of a project's files a sweep's tasks are given, and the role of each.
//!
//! A snapshot is the folder as a run from nothing would find it. So what the sweep's own tasks wrote in an earlier run
//! is left out, and a file of the user's that they replaced is there as it was. The same holds for the tasks of an
//! earlier form of their command.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use gleaner_model::code_ending;
use gleaner_protocol::EntryKind;
use gleaner_spec::Sweep;
use gleaner_store::Store;

use super::Role;
use super::archive::{Archive, Contents, contents_of};
use super::originals::Originals;
use super::path_set::PathSet;
use super::selection::{IGNORE_FILE, Selection, unreadable};
use super::task_outputs::{Origin, TaskOutputs, needed_among};
use crate::data::inputs::InputEntry;
use crate::submit::version::LoadedSweep;

/// The endings of files that are mostly written to be read by people.
const PAPERWORK_ENDINGS: [&str; 8] = ["log", "out", "err", "md", "rst", "tex", "pdf", "html"];
/// The same for how names begin, if they do not end as code does.
const PAPERWORK_NAMES: [&str; 9] =
    ["result", "log.", "log_", "log-", "output", "notes", "readme", ".gitignore", IGNORE_FILE];
/// Files with these endings are plots and notebooks in some projects, and what tasks work on in others.
const PLOT_OR_DATA_ENDINGS: [&str; 5] = ["png", "svg", "jpg", "jpeg", "ipynb"];
const SECRETS_NAMED: usize = 3;

pub(super) struct Taken {
    /// Folders are among the essential entries.
    pub(super) entries: Vec<(Role, InputEntry)>,
    pub(super) omissions: Vec<String>,
}

/// Hashes the project's files. If there is a folder for `copies`, each is also put there under its hash.
pub(super) fn take(base: &Path, loaded: &LoadedSweep, copies: Option<&Path>, store: &Store) -> io::Result<Taken> {
    let named = loaded.sweep.files_named_in(base);
    let mut selection = Selection::of(base, &named, store.home())?;
    // This comes second, as an output is on record before it is in place.
    let outputs = TaskOutputs::in_project(base, loaded, &selection, store)?;
    for path in outputs.ignored_but_needed() {
        selection.add_output(path);
    }
    let named = PathSet::from_iter(named.into_iter().cloned());
    let originals = Originals::of(store.home(), base);
    let mut archive = Archive::open(store.home(), base, copies)?;
    let mut secrets = Secrets::of(&selection, &named);
    let mut entries = Vec::new();
    // What git ignores would be sent to a later step, so the user is told of that too.
    let is_ignored = |path: &&String| !selection.files.contains_key(*path) && base.join(path).is_file();
    let mut withheld = Vec::from_iter(outputs.withheld_paths().filter(is_ignored));
    withheld.retain(|path| outputs.origin(path, &originals) == Origin::Withheld && !selection.is_unwanted(path));
    for (path, found) in &selection.files {
        let (file, found, is_product) = match outputs.origin(path, &originals) {
            Origin::Own => continue,
            Origin::Withheld => {
                withheld.push(path);
                continue;
            }
            Origin::Replaced => (originals.path_of(path), fs::metadata(originals.path_of(path))?, false),
            origin => (base.join(path), found.clone(), origin == Origin::OtherSweep),
        };
        let (hash, kind, contents) = match archive.take(&file, found) {
            Ok(taken) => taken,
            Err(error) if error.kind() == ErrorKind::NotFound && !file.exists() => continue,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(unreadable(&format!("{path}: {error}")));
            }
            Err(error) => {
                return Err(io::Error::new(error.kind(), format!("cannot copy `{path}` of the project: {error}")));
            }
        };
        if secrets.keep_back(path, contents) {
            continue;
        }
        let is_code = code_ending(path.as_ref()).is_some();
        let role = if is_product || selection.named_only.contains(path) {
            Role::Data
        } else if is_code {
            Role::Essential
        } else if loaded.sweep.was_read_from(&base.join(path)) || is_paperwork(path, contents) {
            Role::Paperwork
        } else if named.covers(path) || has_ending(path, &PLOT_OR_DATA_ENDINGS) {
            Role::Data
        } else {
            Role::Essential
        };
        entries.push((role, InputEntry { path: path.clone(), kind, hash }));
    }
    archive.close(selection.files.keys().map(|path| base.join(path)))?;

    let is_given = |path: &&String| outputs.may_be_given(path);
    let mut folders = BTreeSet::from_iter(selection.folders.iter().filter(is_given).map(Path::new));
    let paths = Vec::from_iter(folders.iter().copied().chain(entries.iter().map(|(_, entry)| Path::new(&entry.path))));
    folders.extend(paths.into_iter().flat_map(|path| path.ancestors().skip(1)));
    folders.remove(Path::new(""));
    let folder =
        |path: &Path| InputEntry { path: path.display().to_string(), kind: EntryKind::Folder, hash: String::new() };
    let folders = Vec::from_iter(folders.into_iter().map(|path| (Role::Essential, folder(path))));
    entries.extend(folders);
    Ok(Taken { entries, omissions: secrets.note().into_iter().chain(outputs.notes_on(&withheld)?).collect() })
}

/// What a server's mirror needs of a client's project for [`take`] to find the same there, and what the user is to be told
/// of the secrets that stay behind. `edited` are the outputs there that the user has edited.
pub(in crate::data) fn files_for_mirror(
    base: &Path,
    sweep: &Sweep,
    edited: &[String],
    state_folder: &Path,
) -> io::Result<(Vec<PathBuf>, Option<String>)> {
    let named = sweep.files_named_in(base);
    let mut selection = Selection::of(base, &named, state_folder)?;
    for path in needed_among(edited, base, sweep, &selection) {
        selection.add_output(&path);
    }
    let named = PathSet::from_iter(named.into_iter().cloned());
    let mut secrets = Secrets::of(&selection, &named);
    let mut paths = selection.ignore_files();
    paths.extend(selection.folders.iter().map(|folder| base.join(folder)));
    for path in selection.files.keys() {
        // A file that cannot be read is refused when it is to be sent.
        if !contents_of(&base.join(path)).is_ok_and(|contents| secrets.keep_back(path, contents)) {
            paths.push(base.join(path));
        }
    }
    Ok((paths, secrets.note()))
}

/// An empty file is most often one that a shell has just made for what `gleaner run` is about to print.
fn is_paperwork(path: &str, contents: Contents) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    matches!(contents, Contents::Empty | Contents::Printed)
        || has_ending(path, &PAPERWORK_ENDINGS)
        || PAPERWORK_NAMES.iter().any(|start| name.starts_with(start))
        || name.ends_with("log.txt")
}

fn has_ending(path: &str, endings: &[&str]) -> bool {
    Path::new(path).extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

/// What a project is sent without, whether to hosts or to a server, as it may hold secrets.
struct Secrets<'a> {
    selection: &'a Selection,
    /// What commands name, which is sent all the same.
    named: &'a PathSet,
    paths: Vec<String>,
}

impl<'a> Secrets<'a> {
    /// Begins with those that are known by their names.
    fn of(selection: &'a Selection, named: &'a PathSet) -> Self {
        let mut paths = selection.secrets.clone();
        paths.retain(|path| !selection.named_only.contains(path) || !named.has(path));
        Self { selection, named, paths }
    }

    /// Adds the file if it is a private key that nobody has asked for, and says whether it is.
    fn keep_back(&mut self, path: &str, contents: Contents) -> bool {
        let is_secret = contents == Contents::PrivateKey && !self.named.has(path) && !self.selection.is_asked_for(path);
        self.paths.extend(is_secret.then(|| path.to_owned()));
        is_secret
    }

    fn note(&self) -> Option<String> {
        let secrets = &self.paths;
        let first = secrets.first()?;
        let names = secrets[..secrets.len().min(SECRETS_NAMED)].join("`, `");
        let more = if secrets.len() > SECRETS_NAMED {
            format!(" and {} more", secrets.len() - SECRETS_NAMED)
        } else {
            "".into()
        };
        Some(format!(
            "The project is sent without `{names}`{more}, which may hold secrets; the line `!{first}` in {IGNORE_FILE} \
         would send it"
        ))
    }
}
