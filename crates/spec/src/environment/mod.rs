//! A task's `environment`: the file that it names, and all that the file pulls in. Start at [`Recipe::read`].
//!
//! `requirements`, `pyproject` and `conda` each find the local paths in one kind of file, and `package` says which
//! files a local package is built from. Whatever else those files say is left to `uv` and `micromamba`.

mod conda;
mod locks;
mod package;
mod pyproject;
mod requirements;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::{is_cache, mirror, normalize};
use ignore::WalkBuilder;

use crate::{Position, Problem, Problems, Sweep, text};

/// The addresses from which Apptainer pulls images.
const IMAGE_SCHEMES: [&str; 3] = ["docker://", "oras://", "library://"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EnvironmentKind {
    Requirements,
    Pyproject,
    Conda,
    /// An Apptainer image in a file.
    Image,
    /// An Apptainer image that hosts pull from an address.
    RemoteImage,
}

impl EnvironmentKind {
    /// The kind that an `environment` has by its name.
    pub fn of(name: &str) -> Result<Self, Problem> {
        let path = Path::new(name);
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let ending = path.extension().unwrap_or_default().to_string_lossy();
        let advice = match (&*file_name, &*ending.to_lowercase()) {
            _ if IMAGE_SCHEMES.iter().any(|scheme| name.starts_with(scheme)) => return Ok(Self::RemoteImage),
            ("pyproject.toml", _) => return Ok(Self::Pyproject),
            (_, "txt" | "in") => return Ok(Self::Requirements),
            (_, "yml" | "yaml") => return Ok(Self::Conda),
            (_, "sif" | "simg") => return Ok(Self::Image),
            ("uv.lock", _) => "give the pyproject.toml beside it, whose lock file is then used",
            ("setup.py" | "setup.cfg", _) => "give a requirements.txt with the line `-e .`",
            (_, "def") => "make an image of it with `apptainer build`, and give that",
            ("Dockerfile", _) => "push its image to a registry, and give that as docker://NAME",
            _ if name.contains('=') => "to set a variable, use --env",
            _ => "give a requirements.txt, a pyproject.toml, a conda environment.yml, an image.sif or docker://NAME",
        };
        Err(Problem::new(format!("`{name}` is not a kind of environment that can be built")).suggest(advice))
    }

    pub fn is_image(self) -> bool {
        matches!(self, Self::Image | Self::RemoteImage)
    }
}

/// How a host is given one file of a recipe.
#[derive(Debug, PartialEq)]
pub enum RecipeFile {
    /// As it is on the disk.
    Unchanged,
    /// As this text, which is in UTF-8 and has no absolute path of a file that is sent.
    Text(String),
}

/// All that an environment is built from.
#[derive(Debug, Default)]
pub struct Recipe {
    /// The files, by their paths from the task's folder.
    pub files: BTreeMap<String, RecipeFile>,
    pub warnings: Vec<Problem>,
}

impl Recipe {
    /// Reads the environment that a task in the folder `base` names, as its files are now.
    pub fn read(base: &Path, name: &str) -> Result<Self, Problem> {
        let mut reader = RecipeReader { base, recipe: Self::default(), visited: BTreeSet::new() };
        let path = mirror::resolve(base, name.as_ref());
        match EnvironmentKind::of(name)? {
            EnvironmentKind::RemoteImage => {}
            _ if !path.is_file() => {
                let problem = Problem::new(format!("there is no file `{name}` to build the environment from"));
                return Err(problem.suggest(format!("check the path, which is taken from {}", base.display())));
            }
            EnvironmentKind::Requirements => requirements::read(&mut reader, &path, base)?,
            EnvironmentKind::Pyproject => pyproject::read_project(&mut reader, &path)?,
            EnvironmentKind::Conda => conda::read(&mut reader, &path)?,
            EnvironmentKind::Image => reader.add_file(&path),
        }
        Ok(reader.recipe)
    }

    /// What is wrong with the sweep's environments, as their files are now.
    pub fn check_all(sweep: &Sweep) -> Problems {
        let mut problems = Problems::default();
        for id in sweep.tasks_by_environment() {
            let task = sweep.task(id);
            let read = Self::read(&task.base, task.environment.as_deref().unwrap_or_default());
            let recipe = problems.record(read).unwrap_or_default();
            for warning in recipe.warnings {
                problems.warn(warning);
            }
        }
        problems
    }

    /// The name of an environment's own file among `files`, or the address of its image.
    pub fn main_file(base: &Path, name: &str) -> String {
        match EnvironmentKind::of(name) {
            Ok(EnvironmentKind::RemoteImage) => name.into(),
            _ => relative(&mirror::resolve(base, name.as_ref()), base),
        }
    }
}

/// A recipe while its files are found. It is given absolute, normalized paths.
struct RecipeReader<'a> {
    base: &'a Path,
    recipe: Recipe,
    visited: BTreeSet<PathBuf>,
}

impl RecipeReader<'_> {
    /// What the recipe and messages call a file.
    fn name(&self, path: &Path) -> String {
        relative(path, self.base)
    }

    /// False if that file or package has been read already, as happens when two name each other.
    fn is_first_visit(&mut self, path: &Path) -> bool {
        self.visited.insert(path.into())
    }

    fn text(&self, path: &Path) -> Result<String, Problem> {
        text::read_lossy(path, &self.name(path))
    }

    /// The position of the first line in which the file's `text` has these words.
    fn position_of(&self, path: &Path, text: &str, words: &str) -> Position {
        let index = text.lines().position(|line| line.contains(words));
        Position::of_line(&self.name(path), index.map_or(0, |index| index as u32 + 1))
    }

    fn add_text(&mut self, path: &Path, text: String) {
        self.recipe.files.insert(self.name(path), RecipeFile::Text(text));
    }

    /// Adds the file, if there is one and it has not been given a text.
    fn add_file(&mut self, path: &Path) {
        if path.is_file() {
            self.recipe.files.entry(self.name(path)).or_insert(RecipeFile::Unchanged);
        }
    }

    /// Adds an archive or a package's folder, which a file names as `written` at `position`.
    fn add_local_package(&mut self, path: &Path, written: &str, position: &Position) -> Result<(), Problem> {
        if path.is_file() {
            self.add_file(path);
            return Ok(());
        }
        if package::is_package(path) {
            return package::read(self, path);
        }
        let fault = if path.is_dir() { "has no pyproject.toml and no setup.py" } else { "does not exist here" };
        let problem = position.problem(format!("the package `{written}` {fault}"));
        Err(problem.suggest("give a path on this machine, or the package's name and version"))
    }

    /// Adds a folder that serves as an index of packages. One with an absolute path is each host's own.
    fn add_index(&mut self, written: &str, from: &Path) {
        if !written.contains("://") && !written.starts_with(['/', '~', '$']) {
            for entry in WalkBuilder::new(normalize(&from.join(written))).standard_filters(false).build().flatten() {
                let name = entry.file_name().to_string_lossy();
                let endings = [".whl", ".tar.gz", ".zip", ".conda", ".tar.bz2", "repodata.json", ".html"];
                if endings.iter().any(|ending| name.ends_with(ending)) {
                    self.add_file(entry.path());
                }
            }
        }
    }

    /// Adds the settings that `uv` reads in a folder.
    fn add_uv_settings(&mut self, folder: &Path) {
        self.add_file(&folder.join(".python-version"));
        self.add_file(&folder.join("uv.toml"));
    }
}

/// The files in a folder, less caches, environments, and what `.gitignore` and `.gleanerignore` name. Hidden files are
/// left out too, as those are where secrets such as `.env` are kept.
fn sources_in(folder: &Path, most_depth: Option<usize>) -> impl Iterator<Item = PathBuf> + use<> {
    let mut walk = WalkBuilder::new(folder);
    walk.git_global(false).ignore(false).require_git(false).follow_links(true).max_depth(most_depth);
    walk.add_custom_ignore_filename(".gleanerignore").filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        let is_environment = ["pyvenv.cfg", "conda-meta"].iter().any(|mark| entry.path().join(mark).exists());
        !name.ends_with(".egg-info") && !is_cache(Path::new(&*name)) && !is_environment
    });
    // What cannot be read is left out, and the build then says what it lacks.
    walk.build().flatten().filter(|entry| entry.depth() > 0).map(ignore::DirEntry::into_path)
}

/// The way from the folder `from` to `path`. Both are absolute and normalized.
fn relative(path: &Path, from: &Path) -> String {
    let way = pathdiff::diff_paths(path, from).unwrap_or_else(|| path.into());
    way.to_string_lossy().into_owned()
}
