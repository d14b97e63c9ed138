//! The local paths in a `pyproject.toml`: its lock file, its workspace, and the packages that it takes from folders.

use std::path::{Path, PathBuf};

use gleaner_model::normalize;
use toml::{Table, Value};

use super::locks::{self, LockedVersions};
use super::requirements::LocalRequirement;
use super::{RecipeFile, RecipeReader, package, sources_in};
use crate::{Position, Problem};

pub(super) const FILE_NAME: &str = "pyproject.toml";
/// What pip assumes of a package that names no build system. `uv` would not install such a package at all.
const USUAL_BUILD_SYSTEM: &str =
    "\n[build-system]\nrequires = [\"setuptools\"]\nbuild-backend = \"setuptools.build_meta\"\n";
/// The lists of requirements, by their keys.
const REQUIREMENTS: [&str; 5] = [
    "project.dependencies",
    "project.optional-dependencies",
    "dependency-groups",
    "build-system.requires",
    "tool.uv.dev-dependencies",
];
/// The tables whose entries may have a `path`.
const SOURCES: [&str; 3] = ["tool.uv.sources", "tool.poetry.dependencies", "tool.poetry.group"];

pub(super) struct Pyproject {
    path: PathBuf,
    text: String,
    root: Value,
}

impl Pyproject {
    pub(super) fn read(reader: &RecipeReader, path: &Path) -> Result<Self, Problem> {
        let (text, root) = read_toml(reader, path)?;
        Ok(Self { path: path.into(), text, root })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The value under keys with dots between them.
    fn get(&self, keys: &str) -> Option<&Value> {
        keys.split('.').try_fold(&self.root, |value, key| value.get(key))
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The project's name as Python imports it.
    pub(super) fn module_name(&self) -> Option<String> {
        let name = self.get("project.name").or(self.get("tool.poetry.name"))?.as_str()?;
        Some(name.to_lowercase().replace(['-', '.'], "_"))
    }

    /// All keys and strings under those keys, except for what they exclude.
    pub(super) fn words_under(&self, keys: &str) -> Vec<&str> {
        let mut words = Vec::new();
        for (key, value) in self.get(keys).map(leaves).unwrap_or_default() {
            words.push(key);
            words.extend(value.as_str());
        }
        words
    }

    /// Whether `uv` builds and installs the project itself, and not only what it depends on.
    fn is_built(&self) -> bool {
        let stated = self.get("tool.uv.package").and_then(Value::as_bool);
        stated.unwrap_or(self.get("build-system").is_some() || self.get("project").is_none())
    }

    /// Whether the project names no build system, but is laid out as a package that has to be installed.
    fn lacks_build_system(&self) -> bool {
        let is_python = |file: PathBuf| file.extension().is_some_and(|ending| ending == "py");
        let is_flat_package = |name: String| self.folder().join(name).join("__init__.py").exists();
        !self.is_built()
            && self.get("tool.uv.package").is_none()
            && (self.module_name().is_some_and(is_flat_package)
                || self.folder().join("setup.py").exists()
                || sources_in(&self.folder().join("src"), Some(2)).any(is_python))
    }

    /// The folders of the members of the workspace that this is the root of.
    fn members(&self) -> Vec<PathBuf> {
        let matching = |keys| {
            let patterns = self.get(keys).map(leaves).unwrap_or_default().into_iter().filter_map(|(_, it)| it.as_str());
            let root = glob::Pattern::escape(&self.folder().to_string_lossy());
            let found = patterns.filter_map(|pattern| glob::glob(&format!("{root}/{pattern}")).ok()).flatten();
            Vec::from_iter(found.flatten().map(|folder| normalize(&folder)))
        };
        let excluded = matching("tool.uv.workspace.exclude");
        let mut members = matching("tool.uv.workspace.members");
        members.retain(|folder| !excluded.contains(folder) && folder.join(FILE_NAME).is_file());
        members
    }

    /// Adds the packages and indexes that the project takes from this machine.
    pub(super) fn add_local_sources(&self, reader: &mut RecipeReader) -> Result<(), Problem> {
        let under = |keys: &'static str| self.get(keys).map(leaves).unwrap_or_default();
        let requirements = REQUIREMENTS.into_iter().flat_map(under).filter_map(|(_, value)| value.as_str());
        let mut paths = Vec::from_iter(requirements.filter_map(|it| Some(LocalRequirement::parse(it, false)?.path)));
        let sources = SOURCES.into_iter().flat_map(under).filter(|(key, _)| *key == "path");
        paths.extend(sources.filter_map(|(_, value)| value.as_str()).map(PathBuf::from));
        for path in paths {
            let written = path.to_string_lossy();
            let position = reader.position_of(&self.path, &self.text, written.trim_start_matches("./"));
            if path.is_absolute() {
                let problem = position.problem(format!("hosts cannot follow the absolute path `{written}`"));
                return Err(problem.suggest("give it from this file's folder, as a `path` in [tool.uv.sources]"));
            }
            reader.add_local_package(&normalize(&self.folder().join(&path)), &written, &position)?;
        }
        let indexes = under("tool.uv.index").into_iter().filter(|(key, _)| *key == "url");
        for index in indexes.chain(under("tool.uv.find-links")).filter_map(|(_, value)| value.as_str()) {
            reader.add_index(index, self.folder());
        }
        for member in self.members() {
            package::read(reader, &member)?;
        }
        Ok(())
    }
}

/// Each value that is no table or array, with the innermost key that it is under. What is excluded is passed over.
fn leaves(value: &Value) -> Vec<(&str, &Value)> {
    let mut found = Vec::new();
    let mut pending = vec![("", value)];
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Table(table) => {
                let included = table.iter().filter(|(key, _)| !key.contains("exclude"));
                pending.extend(included.map(|(key, value)| (key.as_str(), value)));
            }
            Value::Array(items) => pending.extend(items.iter().map(|item| (key, item))),
            _ => found.push((key, value)),
        }
    }
    found
}

/// Reads the project that an `environment` names, with the workspace that it is a member of.
pub(super) fn read_project(reader: &mut RecipeReader, path: &Path) -> Result<(), Problem> {
    let project = Pyproject::read(reader, path)?;
    let folder = project.folder();
    if project.lacks_build_system() {
        package::read(reader, folder)?;
        reader.add_text(path, project.text.clone() + USUAL_BUILD_SYSTEM);
    } else {
        add_project(reader, &project)?;
    }
    // A project further up that cannot be read is none of this one's business.
    let outer = folder.ancestors().skip(1).find_map(|it| Pyproject::read(reader, &it.join(FILE_NAME)).ok());
    if let Some(root) = outer.filter(|root| root.members().iter().any(|member| member == folder)) {
        add_project(reader, &root)?;
        add_lock_file(reader, &root)?;
    }
    add_lock_file(reader, &project)
}

fn add_project(reader: &mut RecipeReader, project: &Pyproject) -> Result<(), Problem> {
    if project.is_built() && (project.get("project").is_some() || project.get("tool.uv.workspace").is_none()) {
        return package::read(reader, project.folder());
    }
    reader.add_text(&project.path, project.text.clone());
    project.add_local_sources(reader)
}

fn add_lock_file(reader: &mut RecipeReader, project: &Pyproject) -> Result<(), Problem> {
    let folder = project.folder();
    reader.add_uv_settings(folder);
    let own_lock = folder.join("uv.lock");
    reader.add_file(&own_lock);
    let mut other_locks = locks::FILE_NAMES.into_iter().map(|name| folder.join(name));
    let Some(lock) = other_locks.find(|lock| lock.is_file() && !own_lock.exists()) else { return Ok(()) };
    reader.add_file(&lock);
    let LockedVersions { constraints, unpinned } = LockedVersions::of(&read_toml(reader, &lock)?.1);
    let position = Position::whole(&reader.name(&lock));
    let advice = "export it as a requirements.txt, and give that";
    if !unpinned.is_empty() {
        let problem = position.problem(format!("uv cannot be held to what it says of {}", unpinned.join(", ")));
        reader.recipe.warnings.push(problem.suggest(advice));
    }
    let name = reader.name(&project.path);
    if let Some(RecipeFile::Text(text)) = reader.recipe.files.get_mut(&name) {
        let setting = format!("[tool.uv]\nconstraint-dependencies = {}\n", serde_json::json!(constraints));
        *text = match text.split_inclusive('\n').find(|line| line.trim() == "[tool.uv]") {
            Some(header) => text.replacen(header, &setting, 1),
            None => format!("{text}\n{setting}"),
        };
        if text.parse::<Table>().is_err() {
            let problem = position.problem(format!("its versions clash with the settings for uv in {name}"));
            return Err(problem.suggest(format!("run `uv lock`, or {advice}")));
        }
    }
    Ok(())
}

/// A file's text and its table.
fn read_toml(reader: &RecipeReader, path: &Path) -> Result<(String, Value), Problem> {
    let text = reader.text(path)?;
    let root = text.parse::<Table>().map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let position = Position::of_line(&reader.name(path), line as u32);
        position.problem(format!("this is not TOML: {}", error.message())).suggest("check the quotes and the brackets")
    })?;
    Ok((text, Value::Table(root)))
}
