//! What reading a source found outside it: files' texts, globs' matches, folders and variables. This is a stored
//! format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::mirror::{self, is_stream};
use gleaner_model::{Environment, FileRef, normalize};
use serde::{Deserialize, Serialize};

use super::{ClientLookups, relocated};
use crate::Problem;
use crate::command::named_files::NamedFiles;
use crate::text::{self, Charset};

/// The key in `matches` under which a sweep's `ExistingNames` are stored.
const EXISTING_NAMES: &str = "names that exist";

/// Each thing is looked up once, and its answer then stands, so a stored sweep gives the same tasks whatever has become
/// of its files. All paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedLookups {
    /// Each file's text, by its path.
    texts: BTreeMap<String, String>,
    /// What each glob parameter matched, by its folder and its pattern with a line break between them.
    matches: BTreeMap<String, Vec<String>>,
    /// Each XML file's folder with its links resolved, by its path as it was given.
    folders: BTreeMap<String, PathBuf>,
    /// Whether each path existed.
    present: BTreeMap<String, bool>,
    variables: Environment,
    #[serde(default = "Rules::unrecorded")]
    rules: Rules,
    /// The files that words of commands name. `None` for a sweep that was stored before those were inputs.
    #[serde(default)]
    named_files: Option<NamedFiles>,
    /// The paths and the variables that documents have named since the source was made or restored.
    #[serde(skip)]
    named_paths: BTreeSet<PathBuf>,
    #[serde(skip)]
    named_variables: BTreeSet<String>,
}

impl Default for RecordedLookups {
    fn default() -> Self {
        Self {
            texts: BTreeMap::new(),
            matches: BTreeMap::new(),
            folders: BTreeMap::new(),
            present: BTreeMap::new(),
            variables: Environment::new(),
            rules: Rules::default(),
            named_files: Some(NamedFiles::default()),
            named_paths: BTreeSet::new(),
            named_variables: BTreeSet::new(),
        }
    }
}

/// The rules by which a source is read. A stored sweep keeps its own, and so its tasks, until it is read afresh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Rules {
    /// Every comma splits a `--param`, `#` begins no comment among rows or lines, any `[` makes a glob, and what
    /// only looks like a range is a value.
    Lenient,
    /// A placeholder has no modifiers, `-` names a file, and a `--param` is never a distribution.
    Strict,
    #[default]
    Extended,
}

impl Rules {
    pub(crate) const CURRENT: Self = Self::Extended;

    /// The rules of a source that was stored without any.
    fn unrecorded() -> Self {
        Self::Lenient
    }

    pub(crate) fn are_strict(self) -> bool {
        self != Self::Lenient
    }

    pub(crate) fn are_extended(self) -> bool {
        self == Self::Extended
    }
}

impl RecordedLookups {
    pub(crate) fn rules(&self) -> Rules {
        self.rules
    }

    /// A file's text. `name` is what messages call the file.
    pub(crate) fn text(&mut self, path: &Path, name: &str, charset: Charset) -> Result<String, Problem> {
        let key = path.display().to_string();
        if let Some(text) = self.texts.get(&key) {
            return Ok(text.clone());
        }
        let text = text::read(path, name, charset)?;
        self.texts.insert(key, text.clone());
        Ok(text)
    }

    /// Records a text to stand in for the file at that absolute path.
    pub fn insert_text(&mut self, path: &str, text: &str) -> Result<(), Problem> {
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        self.texts.insert(path.into(), text::normalized(text, &name)?);
        Ok(())
    }

    /// What a glob matches from the folder `base`. `search` is called only if that is not recorded yet.
    pub(crate) fn glob_matches(
        &mut self,
        base: &Path,
        pattern: &str,
        search: impl FnOnce() -> Result<Vec<String>, Problem>,
    ) -> Result<Vec<String>, Problem> {
        let key = format!("{}\n{pattern}", base.display());
        if let Some(found) = self.matches.get(&key) {
            return Ok(found.clone());
        }
        let found = search()?;
        self.matches.insert(key, found.clone());
        Ok(found)
    }

    /// A file's folder. Links are resolved, so that a sweep is the same sweep by whichever path it is reached.
    pub(crate) fn folder_of(&mut self, file: &Path) -> &Path {
        let folder = file.parent().unwrap_or(file);
        // The folder need not exist if the file's text was given.
        let resolve = || folder.canonicalize().unwrap_or_else(|_| normalize(folder));
        self.folders.entry(folder.display().to_string()).or_insert_with(resolve)
    }

    pub(crate) fn exists(&mut self, path: &Path) -> bool {
        *self.present.entry(path.display().to_string()).or_insert_with(|| path.exists())
    }

    /// Whether only tasks' outputs are in the folder. `look` is called only if that is not recorded yet.
    pub(crate) fn is_made_by_tasks(&mut self, folder: &Path, look: impl FnOnce() -> bool) -> bool {
        *self.present.entry(format!("{}\nmade by tasks", folder.display())).or_insert_with(look)
    }

    pub(crate) fn variable(&mut self, name: &str, environment: &Environment) -> Option<String> {
        let value = self.variables.get(name).or(environment.get(name))?.clone();
        self.variables.insert(name.into(), value.clone());
        Some(value)
    }

    pub(crate) fn note_path(&mut self, path: &Path) {
        self.named_paths.insert(path.into());
    }

    pub(crate) fn note_variable(&mut self, name: &str) {
        self.named_variables.insert(name.into());
    }

    /// Whether a document that has been read names the variable.
    pub(crate) fn is_named_variable(&self, name: &str) -> bool {
        self.named_variables.contains(name)
    }

    /// Forgets what was seen of a source that has turned out to be late, and what was made of the tasks that it gave.
    /// `named_files` are those from before it was read.
    pub(super) fn forget_source(&mut self, file: &FileRef, named_files: &Option<NamedFiles>) {
        self.texts.remove(&file.path);
        let is_its_glob = |key: &String| {
            let Some((base, pattern)) = key.split_once('\n') else { return false };
            FileRef { path: pattern.into(), is_glob: file.is_glob }.under(base.as_ref()) == *file
        };
        self.matches.retain(|key, _| !is_its_glob(key));
        self.named_files.clone_from(named_files);
    }

    /// Records what a client has looked up, for a source in the mirror with that root. What is recorded already stands.
    pub fn adopt(&mut self, client: &ClientLookups, root: &Path) {
        // A key is a path as it was written, so it keeps any `..`.
        let key = |path: &String| match is_stream(path.as_ref()) {
            true => path.clone(),
            false => root.join(path.trim_start_matches('/')).display().to_string(),
        };
        for (name, value) in &client.variables {
            self.variables.entry(name.clone()).or_insert_with(|| value.clone());
        }
        self.texts.extend(client.texts.iter().map(|(path, text)| (key(path), text.clone())));
        self.folders
            .extend(client.folders.iter().map(|(given, real)| (key(given), mirror::under(root, real.as_ref()))));
    }

    /// What a server cannot look up in a mirror, and the paths that the mirror needs for the rest.
    pub(super) fn into_surveyed(mut self) -> (ClientLookups, BTreeSet<PathBuf>) {
        let mut paths = std::mem::take(&mut self.named_paths);
        for (key, found) in &self.matches {
            if let Some((base, _)) = key.split_once('\n') {
                paths.extend(found.iter().map(|path| normalize(&Path::new(base).join(path))));
            }
        }
        paths.retain(|path| !is_stream(path));
        let mut variables = std::mem::take(&mut self.variables);
        variables.retain(|name, _| self.named_variables.contains(name));
        let linked = self.folders.iter().filter(|(given, real)| Path::new(given) != *real);
        let folders = linked.map(|(given, real)| (given.clone(), real.display().to_string())).collect();
        (ClientLookups { variables, folders, texts: self.into_private_texts() }, paths)
    }

    /// The names with wildcard letters that were found to exist, or `None` if they have not been looked for.
    pub(crate) fn existing_names(&self) -> Option<&[String]> {
        self.matches.get(EXISTING_NAMES).map(Vec::as_slice)
    }

    pub(crate) fn set_existing_names(&mut self, names: Vec<String>) {
        self.matches.insert(EXISTING_NAMES.into(), names);
    }

    pub(crate) fn named_files_mut(&mut self) -> Option<&mut NamedFiles> {
        self.named_files.as_mut()
    }

    /// The absolute paths of the files that the sweep was read from, such as its XML and its tables.
    pub(crate) fn paths_read(&self) -> impl Iterator<Item = &Path> {
        self.texts.keys().map(Path::new)
    }

    /// The name of a variable or a pipe for which `other` has recorded another answer, if there is one.
    pub fn contradiction(&self, other: &Self) -> Option<String> {
        if let Some(name) = differing_keys(&self.variables, &other.variables).find(|&name| name != "TZ") {
            return Some(format!("${{{name}}}"));
        }
        differing_keys(&self.texts, &other.texts).find(|path| is_stream(Path::new(path))).cloned()
    }

    /// The files and globs for which `stored` has another answer, in words. Files are named from `folder`.
    pub(super) fn changes_since(&self, stored: &Self, folder: &Path) -> Vec<String> {
        let mut changes = Vec::new();
        for path in differing_keys(&self.texts, &stored.texts).map(Path::new) {
            changes.push(path.strip_prefix(folder).unwrap_or(path).display().to_string());
        }
        for key in differing_keys(&self.matches, &stored.matches) {
            if let Some((_, pattern)) = key.split_once('\n') {
                changes.push(format!("What `{pattern}` matches"));
            }
        }
        changes
    }

    /// Forgets what can be looked up again, and takes on the current rules.
    pub(super) fn forget_files(&mut self) {
        self.texts.retain(|path, _| !can_be_read_again(Path::new(path)));
        self.matches.clear();
        self.present.clear();
        self.named_files = Some(NamedFiles::default());
        self.rules = Rules::CURRENT;
    }

    /// The texts that another process could not read from their paths.
    pub(super) fn into_private_texts(mut self) -> BTreeMap<String, String> {
        self.texts.retain(|path, _| !can_be_read_again(Path::new(path)));
        self.texts
    }

    /// Records under the folder `to` all that was found under `from`.
    pub(super) fn relocate(&mut self, from: &Path, to: &Path) {
        let (old, new) = (from.to_string_lossy(), to.to_string_lossy());
        add_moved_keys(&mut self.texts, &old, &new);
        add_moved_keys(&mut self.matches, &old, &new);
        add_moved_keys(&mut self.present, &old, &new);
        add_moved_keys(&mut self.folders, &old, &new);
        for folder in self.folders.values_mut() {
            if let Some(moved) = relocated(folder, from, to) {
                *folder = moved;
            }
        }
    }
}

/// The keys that both maps have, with different values.
fn differing_keys<'a, T: PartialEq>(
    one: &'a BTreeMap<String, T>,
    other: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = &'a String> {
    one.iter().filter(|&(key, value)| other.get(key).is_some_and(|other| other != value)).map(|(key, _)| key)
}

/// Copies the entries under the folder `from` to keys under `to`. The old keys stay, as a file may name another by its
/// absolute path.
fn add_moved_keys<T: Clone>(entries: &mut BTreeMap<String, T>, from: &str, to: &str) {
    let mut moved = Vec::new();
    for (key, value) in &*entries {
        if let Some(rest) = key.strip_prefix(from)
            && (rest.is_empty() || rest.starts_with(['/', '\n']))
        {
            moved.push((format!("{to}{rest}"), value.clone()));
        }
    }
    entries.extend(moved);
}

fn can_be_read_again(path: &Path) -> bool {
    !is_stream(path) && path.is_file()
}
