//! Finds a script's modules: the files of code near it that it imports, sources or runs, and those that they do.
//!
//! The search does no I/O, so that a host with no agent is searched by the same rules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::{code_ending, is_of_the_system, normalize};

/// Only this much of a script is searched. What follows is data, as in a self-extracting archive.
pub const MOST_SCRIPT_BYTES: u64 = 1 << 20;
/// A script in `scripts/` or inside a package names its modules from a folder above its own.
const FOLDERS_SEARCHED: usize = 4;
const LONGEST_NAME: usize = 200;
/// On a line with one of these words, a name needs no ending to mean a module.
const IMPORTING: [&str; 6] = ["import", "require", "require_relative", "use", "using", "include"];

pub struct ModuleSearch {
    script: PathBuf,
    proposed: BTreeSet<PathBuf>,
    candidates: Vec<PathBuf>,
    modules: BTreeMap<String, String>,
}

impl ModuleSearch {
    /// `script` is not a link, as a script's modules lie beside the file itself.
    pub fn new(script: &Path, text: &str) -> Self {
        let script = normalize(script);
        let mut search = Self {
            script: script.clone(),
            proposed: BTreeSet::from([script.clone()]),
            candidates: Vec::new(),
            modules: BTreeMap::new(),
        };
        search.propose(&script, text);
        search
    }

    /// Up to so many paths that may be modules. Those that exist are to be given to `found`, until none is left.
    pub fn take_candidates(&mut self, most: usize) -> Vec<PathBuf> {
        self.candidates.split_off(self.candidates.len().saturating_sub(most))
    }

    pub fn found(&mut self, module: &Path, state: String, text: &str) {
        self.modules.insert(self.name_of(module).display().to_string(), state);
        self.propose(module, text);
    }

    /// The state of each module, by its name.
    pub fn finish(self) -> BTreeMap<String, String> {
        self.modules
    }

    fn propose(&mut self, file: &Path, text: &str) {
        let ending = code_ending(file).or_else(|| ending_of_interpreter(text));
        for name in names(text, ending) {
            // In `$HERE/lib.sh`, what looks like an absolute path goes on from a folder that is not known.
            let folders = file.ancestors().skip(1).take(FOLDERS_SEARCHED);
            let nearby = folders.map(|folder| normalize(&folder.join(name.trim_start_matches('/'))));
            for path in nearby.chain(name.starts_with('/').then(|| PathBuf::from(&name))) {
                if !is_of_the_system(&path) && self.proposed.insert(path.clone()) {
                    self.candidates.push(path);
                }
            }
        }
    }

    /// A module near the script is named from the script's folder, so that a project can be moved.
    fn name_of(&self, module: &Path) -> PathBuf {
        let folders = self.script.ancestors().skip(1).take(FOLDERS_SEARCHED);
        for (climbs, folder) in folders.filter(|folder| folder.parent().is_some()).enumerate() {
            if let Ok(inside) = module.strip_prefix(folder) {
                return Path::new(&"../".repeat(climbs)).join(inside);
            }
        }
        module.into()
    }
}

fn ending_of_interpreter(text: &str) -> Option<&'static str> {
    let first_line = text.lines().next()?;
    let interpreters = [("python", "py"), ("perl", "pl"), ("ruby", "rb"), ("lua", "lua"), ("node", "js")];
    interpreters.into_iter().find(|(name, _)| first_line.contains(name)).map(|(_, ending)| ending)
}

/// The files of code that the text may load. `ending` is that of its language.
fn names(text: &str, ending: Option<&str>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut written = BTreeSet::new();
    // The package of a `from package import …`, whose list can go on over several lines.
    let mut package = None;
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', '%'])) {
        let line = line.replace("::", "/");
        let words = Vec::from_iter(words(&line));
        for &word in words.iter().filter(|word| code_ending(word.as_ref()).is_some()) {
            if is_written(word, &line) { &mut written } else { &mut names }.insert(word.to_owned());
        }
        if let ["from", name, "import", ..] = words[..] {
            package = Some(name.to_owned());
        }
        // In MATLAB and Octave, any name can be a function in a file of its own.
        let is_import = ending == Some("m") || package.is_some() || words.iter().any(|word| IMPORTING.contains(word));
        if let Some(ending) = ending.filter(|_| is_import) {
            for word in words.iter().filter(|word| !IMPORTING.contains(word) && !["from", "as"].contains(word)) {
                match &package {
                    Some(package) if package != word => names.extend(files_of(&format!("{package}.{word}"), ending)),
                    _ => names.extend(files_of(word, ending)),
                }
            }
        }
        if line.contains(')') || !line.ends_with(['(', ',', '\\']) {
            package = None;
        }
    }
    &names - &written
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|letter: char| !letter.is_alphanumeric() && !"_./-$".contains(letter));
    // A variable at the start of a path stands for a folder.
    let words =
        words.map(|word| if word.starts_with('$') { word.find('/').map_or("", |at| &word[at..]) } else { word });
    words.filter(|word| (1..=LONGEST_NAME).contains(&word.len()))
}

/// Code that a script generates is a product of its task, and changes with each.
fn is_written(name: &str, line: &str) -> bool {
    let before = line.split(name).next().unwrap_or_default();
    before.trim_end_matches([' ', '"', '\'']).ends_with('>') || line.contains("\"w\"") || line.contains("'w'")
}

/// What importing a module such as `package.model` reads, with the packages on the way.
fn files_of(module: &str, ending: &str) -> Vec<String> {
    let mut files = Vec::new();
    let mut path = PathBuf::new();
    for name in module.split(['.', '/']).filter(|name| name.starts_with(|it: char| it.is_alphabetic() || it == '_')) {
        path.push(name);
        files.push(format!("{}.{}", path.display(), if ending == "pl" { "pm" } else { ending }));
        if ending == "py" {
            files.push(format!("{}/__init__.py", path.display()));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The modules of the first file.
    fn modules(files: &[(&str, &str)]) -> String {
        let mut search = ModuleSearch::new(files[0].0.as_ref(), files[0].1);
        while let Some(path) = search.take_candidates(1).pop() {
            if let Some((_, text)) = files.iter().find(|(name, _)| path == Path::new(name)) {
                search.found(&path, String::new(), text);
            }
        }
        Vec::from_iter(search.finish().into_keys()).join(" ")
    }

    #[test]
    fn imports_are_followed_through_packages_and_a_mere_word_is_none() {
        let files = [
            (
                "/p/bin/sim",
                "#!/usr/bin/env python3\nimport os, model as m\nfrom lib import (\n  a,\n  b)\nplot()\n# see plot.py",
            ),
            ("/p/bin/model.py", "import sim, model"),
            ("/p/bin/plot.py", ""),
            ("/p/lib/__init__.py", ""),
            ("/p/lib/a.py", "from . import c"),
            ("/p/lib/b.py", ""),
            ("/p/lib/c.py", ""),
            ("/p/lib/unused.py", ""),
        ];
        assert_eq!(modules(&files), "../lib/__init__.py ../lib/a.py ../lib/b.py ../lib/c.py model.py");
    }

    #[test]
    fn code_that_a_script_names_counts_unless_the_script_writes_it() {
        let files = [
            ("/p/run.sh", ". \"$(dirname \"$0\")/lib.sh\"\nRscript $HERE/fit.R /opt/x.jl\ncat > job.sh\nsh job.sh"),
            ("/p/lib.sh", ""),
            ("/p/fit.R", "source('R/util.R')"),
            ("/p/R/util.R", ""),
            ("/opt/x.jl", ""),
            ("/p/job.sh", ""),
        ];
        assert_eq!(modules(&files), "/opt/x.jl R/util.R fit.R lib.sh");
        assert_eq!(modules(&[("/p/a.m", "y = step(x);"), ("/p/step.m", ""), ("/p/b.m", "")]), "step.m");
        assert_eq!(modules(&[("/p/a.pl", "use My::Lib;"), ("/p/My/Lib.pm", "")]), "My/Lib.pm");
    }
}
