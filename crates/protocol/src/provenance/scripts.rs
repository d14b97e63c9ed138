//! The modules of scripts on this machine. A search through a large package takes a quarter of a second, so it is
//! repeated only if something that it looked at has changed.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gleaner_model::{Observation, code_ending, is_of_the_system};

use super::hashing::FileVersion;
use super::modules::{MOST_SCRIPT_BYTES, ModuleSearch};
use super::observing::{LARGEST_FILE_HASHED, file};

const MOST_REMEMBERED: usize = 100;

static REMEMBERED: Mutex<BTreeMap<PathBuf, Arc<Findings>>> = Mutex::new(BTreeMap::new());

struct Findings {
    modules: BTreeMap<String, String>,
    reads_parameters: bool,
    /// Each path that the search depends on, with `None` if nothing was there.
    looked_at: BTreeMap<PathBuf, Option<FileVersion>>,
}

/// Adds the modules of the file at `path`, if it is a script of the user's.
pub(super) fn with_modules(path: &Path, seen: Observation) -> Observation {
    if is_of_the_system(path) {
        return seen;
    }
    let script = if path.is_symlink() { fs::canonicalize(path).unwrap_or_default() } else { path.into() };
    if code_ending(&script).is_none() && text_of(&script, 2) != "#!" {
        return seen;
    }
    let findings = findings_for(script);
    let reads_parameters = seen.reads_parameters || findings.reads_parameters;
    Observation { modules: findings.modules.clone(), reads_parameters, ..seen }
}

fn findings_for(script: PathBuf) -> Arc<Findings> {
    let remembered = || REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner);
    let known = remembered().get(&script).cloned();
    if let Some(known) = known.filter(|known| known.looked_at.iter().all(|(path, then)| version_of(path) == *then)) {
        return known;
    }
    let (findings, is_settled) = search(&script);
    let findings = Arc::new(findings);
    if is_settled {
        let mut remembered = remembered();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(script, findings.clone());
    }
    findings
}

/// Searches for the script's modules. Also says whether a later edit to any of the files is sure to show in its
/// version.
fn search(script: &Path) -> (Findings, bool) {
    let version = version_of(script);
    let mut is_settled = version.is_some_and(FileVersion::is_settled);
    let mut looked_at = BTreeMap::from([(script.to_owned(), version)]);
    let mut reads_parameters = false;
    let mut search = ModuleSearch::new(script, &text_of(script, MOST_SCRIPT_BYTES));
    while let Some(module) = search.take_candidates(1).pop() {
        if let Some(metadata) = fs::metadata(&module).ok().filter(Metadata::is_file) {
            let version = FileVersion::of(&metadata);
            is_settled &= version.is_settled();
            let own = file(&module, &metadata, LARGEST_FILE_HASHED);
            reads_parameters |= own.reads_parameters;
            search.found(&module, own.state, &text_of(&module, MOST_SCRIPT_BYTES));
            looked_at.insert(module, Some(version));
        } else {
            // One missing folder answers for all the candidates inside it.
            let missing = module.ancestors().take_while(|path| !path.exists()).last();
            looked_at.insert(missing.unwrap_or(&module).into(), None);
        }
    }
    (Findings { modules: search.finish(), reads_parameters, looked_at }, is_settled)
}

fn version_of(path: &Path) -> Option<FileVersion> {
    fs::metadata(path).ok().as_ref().map(FileVersion::of)
}

/// The start of a file. One that cannot be read is empty, as the task cannot load anything through it either.
fn text_of(path: &Path, most_bytes: u64) -> String {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(most_bytes).read_to_end(&mut bytes)) {
        Ok(_) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_search_misses_no_module_that_is_new_or_edited() {
        let folder = tempfile::tempdir().unwrap();
        let modules_after = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            while !version_of(&path).unwrap().is_settled() {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            with_modules(&folder.path().join("sim.py"), Observation::default()).modules
        };
        assert!(modules_after("sim.py", "import lib.model").is_empty());
        let first = modules_after("lib/model.py", "x = 1");
        assert_eq!(Vec::from_iter(first.keys()), ["lib/model.py"]);
        assert_ne!(modules_after("lib/model.py", "x = 2"), first);
    }
}
