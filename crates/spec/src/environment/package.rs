//! Which files a local Python package is built from.
//!
//! Its folder is often a whole project, with data, results and scripts. Those must stay out, or each new result would
//! change the environment. Only the build could tell exactly what it reads, so this goes by the layout and by what the
//! build's settings name. A file that is missed is missing from the build, and so is never out of date there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_model::normalize;

use super::pyproject::{self, Pyproject};
use super::{RecipeFile, RecipeReader, sources_in};
use crate::Problem;

/// The settings of a build that are not TOML. Any word in them may name a file.
const SETTINGS: [&str; 5] = ["setup.py", "setup.cfg", "MANIFEST.in", "CMakeLists.txt", "meson.build"];
const OTHER_BUILD_FILES: [&str; 4] = ["Cargo.toml", "Cargo.lock", "meson.options", "meson_options.txt"];
/// The parts of a `pyproject.toml` that may name a package's files.
const NAMING_KEYS: [&str; 16] = [
    "project.readme",
    "project.license",
    "project.license-files",
    "project.scripts",
    "project.entry-points",
    "build-system.build-backend",
    "build-system.backend-path",
    "tool.setuptools",
    "tool.hatch.build",
    "tool.hatch.version",
    "tool.poetry",
    "tool.flit",
    "tool.pdm",
    "tool.maturin",
    "tool.scikit-build",
    "tool.uv.build-backend",
];
const COMPILED: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "cu", "h", "hpp", "f", "f90", "pyx", "pxd", "pxi", "rs", "cmake"];
/// A build needs these to exist, but what they say makes no difference to a task. They are sent without their text.
const DOCUMENTS: [&str; 7] = ["README", "LICENSE", "LICENCE", "COPYING", "NOTICE", "AUTHORS", "CHANGELOG"];
/// Folders that hold code, but no part of the package.
const NOT_PACKAGES: [&str; 8] = ["tests", "test", "docs", "doc", "examples", "build", "dist", "target"];
/// These take a package's version from git, or else from its `PKG-INFO`.
const VERSIONS_FROM_GIT: [&str; 3] = ["setuptools_scm", "setuptools-scm", "hatch-vcs"];
/// Code lies no deeper than this in a folder that is searched for it, which may be a large one of data.
const CODE_DEPTH: usize = 3;

pub(super) fn is_package(folder: &Path) -> bool {
    [pyproject::FILE_NAME, "setup.py"].iter().any(|name| folder.join(name).is_file())
}

/// Adds the package in that folder, and the local ones that it depends on.
pub(super) fn read(reader: &mut RecipeReader, folder: &Path) -> Result<(), Problem> {
    if !reader.is_first_visit(folder) {
        return Ok(());
    }
    let settings = BuildSettings::read(reader, folder)?;
    if VERSIONS_FROM_GIT.iter().any(|tool| settings.text.contains(tool)) {
        reader.add_text(&folder.join("PKG-INFO"), "Metadata-Version: 2.1\nName: unknown\nVersion: 0.0.0\n".into());
    }
    let entries = Vec::from_iter(sources_in(folder, Some(1)));
    let mut parts = Vec::from_iter(entries.iter().filter(|entry| settings.takes(entry)));
    if !parts.iter().any(|part| holds(part, &["py"]) && name_of(part) != "setup.py") {
        // The package is then whatever Python its backend finds.
        parts.extend(entries.iter().filter(|entry| !NOT_PACKAGES.contains(&name_of(entry)) && holds(entry, &["py"])));
    }
    for document in entries.iter().filter(|entry| is_document(entry)) {
        reader.recipe.files.insert(reader.name(document), RecipeFile::Withheld);
    }
    let named = settings.words.iter().map(|word| normalize(&folder.join(word))).filter(|path| path.starts_with(folder));
    for file in parts.into_iter().flat_map(|part| sources_in(part, None).chain([part.clone()])).chain(named) {
        reader.add_file(&file);
    }
    Ok(())
}

/// What a package's settings say of its files.
#[derive(Default)]
struct BuildSettings {
    /// All of the settings, one file after another.
    text: String,
    /// The words that may be paths or modules.
    words: BTreeSet<String>,
    /// The first parts of those words.
    roots: BTreeSet<String>,
    /// The build may compile code.
    compiles: bool,
    /// The package's name, if that is all there is to say where its code is.
    only_module: Option<String>,
}

impl BuildSettings {
    /// Also adds the settings' own files.
    fn read(reader: &mut RecipeReader, folder: &Path) -> Result<Self, Problem> {
        let mut settings = Self::default();
        for path in SETTINGS.iter().map(|name| folder.join(name)).filter(|path| path.is_file()) {
            let text = reader.text(&path)?;
            for line in text.lines().filter(|line| !["exclude", "prune"].iter().any(|word| line.contains(word))) {
                settings.add_words(line.split('#').next().unwrap_or_default());
            }
            settings.compiles |= text.contains("ext_modules") || text.contains("project(");
            settings.text += &text;
            reader.add_file(&path);
        }
        let path = folder.join(pyproject::FILE_NAME);
        if path.is_file() {
            let project = Pyproject::read(reader, &path)?;
            for word in NAMING_KEYS.into_iter().flat_map(|keys| project.words_under(keys)) {
                settings.add_words(word);
            }
            let says_more = !settings.text.is_empty() || project.text().contains("[tool.setuptools");
            settings.only_module = project.module_name().filter(|name| !says_more && folder.join(name).is_dir());
            settings.roots.extend(project.module_name());
            settings.text += project.text();
            reader.add_text(&path, project.text().into());
            project.add_local_sources(reader)?;
        }
        Ok(settings)
    }

    fn add_words(&mut self, text: &str) {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && !"_-./".contains(letter));
        for word in words.map(|word| word.trim_start_matches("./")).filter(|word| !word.is_empty()) {
            self.roots.extend(word.split(['/', '.']).next().map(|root| root.to_lowercase().replace('-', "_")));
            self.words.insert(word.into());
        }
    }

    /// Whether this file or folder, at the top of the package's folder, is part of the package.
    fn takes(&self, entry: &Path) -> bool {
        let name = name_of(entry);
        let is_named = self.roots.contains(&name.trim_end_matches(".py").to_lowercase().replace('-', "_"));
        if name == "src" || OTHER_BUILD_FILES.contains(&name) {
            return true;
        }
        if NOT_PACKAGES.contains(&name) {
            return false;
        }
        is_named && (holds(entry, &["py"]) || holds(entry, &COMPILED))
            || self.only_module.is_none() && entry.join("__init__.py").is_file()
            || self.compiles && holds(entry, &COMPILED)
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_document(path: &Path) -> bool {
    let name = name_of(path).to_uppercase();
    path.is_file() && !name.ends_with(".PY") && DOCUMENTS.iter().any(|start| name.starts_with(start))
}

/// Whether this is a file with one of the endings, or a folder that has one.
fn holds(entry: &Path, endings: &[&str]) -> bool {
    let has_ending =
        |path: PathBuf| path.extension().is_some_and(|own| endings.iter().any(|it| own.eq_ignore_ascii_case(it)));
    has_ending(entry.into()) || sources_in(entry, Some(CODE_DEPTH)).any(has_ending)
}
