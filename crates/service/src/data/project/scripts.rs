//! What a project's scripts have in common, and what they may do with files that they find, as their text shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gleaner_model::code_ending;
use gleaner_protocol::ModuleSearch;

use super::mentions::{self, Patterns};

/// The scripts of the project in `base`. Each is read once.
pub(super) struct Scripts<'a> {
    base: &'a Path,
    /// By their paths. `None` is a program that is no script here.
    known: BTreeMap<String, Option<Rc<Script>>>,
}

/// What a program has in common with the one that wrote some files.
pub(super) enum Kinship {
    /// It is that program, a copy of it or a wrapper round it, or both load a module that tests for the files.
    SameCode,
    /// Its code is its own, but both test for the files.
    SameCache,
    Unrelated,
}

/// What the text of a script and of its modules shows.
struct Script {
    /// The lines of the script itself.
    lines: BTreeSet<String>,
    is_shell: bool,
    lists_files: bool,
    /// It goes on after errors, so it may look for a file by trying to open it.
    recovers: bool,
    /// The functions that it and its modules define, and the words that they branch on.
    steps: BTreeSet<String>,
    /// The files and folders that it and its modules may name.
    named: Patterns,
    /// The patterns of the files that the script itself tests for.
    tested: BTreeSet<String>,
    /// The same for each of its modules.
    modules: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl<'a> Scripts<'a> {
    pub(super) fn new(base: &'a Path) -> Self {
        Self { base, known: BTreeMap::new() }
    }

    /// Whether the program is the project's. The subcommands of an installed tool are as good as different programs.
    pub(super) fn is_own(&self, program: &str) -> bool {
        Path::new(program).is_relative() && self.base.join(program).is_file()
    }

    /// What `program` has in common with the `earlier` one, which wrote `paths`.
    pub(super) fn kinship(&mut self, program: &str, earlier: &str, paths: &[&str]) -> Kinship {
        if program == earlier && self.is_own(program) {
            return Kinship::SameCode;
        }
        let Some(script) = self.get(program) else { return Kinship::Unrelated };
        let Some(theirs) = self.get(earlier) else {
            let may_be_renamed = code_ending(earlier.as_ref()).is_some() && !self.base.join(earlier).exists();
            return if may_be_renamed { Kinship::SameCode } else { Kinship::Unrelated };
        };
        let mut shared_modules = script.modules.iter().filter(|(module, _)| theirs.modules.contains_key(*module));
        let is_copy = 2 * script.lines.intersection(&theirs.lines).count() > theirs.lines.len();
        if is_copy
            || shared_modules.any(|(_, tested)| are_tested(tested, paths))
            || script.runs(&self.base.join(earlier), paths)
            || theirs.runs(&self.base.join(program), paths)
        {
            Kinship::SameCode
        } else if script.tests_for(paths) && theirs.tests_for(paths) {
            Kinship::SameCache
        } else {
            Kinship::Unrelated
        }
    }

    /// Whether the program may read files that its command does not name. What a compiled one does cannot be read.
    pub(super) fn may_gather(&mut self, program: &str) -> bool {
        self.get(program).map_or(self.is_own(program), |script| script.lists_files)
    }

    /// Whether the program has any way to learn that a file is missing and to go on, as one that skips finished work must.
    pub(super) fn may_skip(&mut self, program: &str) -> bool {
        let has_tests = |script: &Script| script.all_tested().any(|tested| !tested.is_empty());
        self.get(program).is_none_or(|script| script.lists_files || script.recovers || has_tests(&script))
    }

    /// Whether the program's code has a step of that name.
    pub(super) fn has_step(&mut self, program: &str, word: &str) -> bool {
        self.get(program).is_some_and(|script| script.steps.contains(word))
    }

    /// Whether the program's code may name the file, or a folder that holds it.
    pub(super) fn names(&mut self, program: &str, path: &str) -> bool {
        self.get(program).is_some_and(|script| script.named.reach(path))
    }

    fn get(&mut self, program: &str) -> Option<Rc<Script>> {
        if !self.known.contains_key(program) {
            self.known.insert(program.into(), Script::read(&self.base.join(program)).map(Rc::new));
        }
        self.known[program].clone()
    }
}

impl Script {
    fn read(path: &Path) -> Option<Self> {
        let own = mentions::script_text(path)?;
        let mut script = Self {
            lines: own.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect(),
            is_shell: code_ending(path) == Some("sh") || own.lines().next().is_some_and(|first| first.ends_with("sh")),
            lists_files: mentions::lists_files(&own),
            recovers: mentions::recovers(&own),
            steps: mentions::steps_in(&own),
            named: Patterns::from_iter(mentions::written_out_in(&own)),
            tested: mentions::tested_in(&own),
            modules: BTreeMap::new(),
        };
        let mut search = ModuleSearch::new(path, &own);
        while let Some(module) = search.take_candidates(1).pop() {
            if let Some(text) = mentions::script_text(&module) {
                search.found(&module, String::new(), &text);
                script.lists_files |= mentions::lists_files(&text);
                script.recovers |= mentions::recovers(&text);
                script.steps.extend(mentions::steps_in(&text));
                script.named.extend(mentions::written_out_in(&text));
                script.modules.insert(module, mentions::tested_in(&text));
            }
        }
        Some(script)
    }

    fn all_tested(&self) -> impl Iterator<Item = &BTreeSet<String>> {
        self.modules.values().chain([&self.tested])
    }

    fn tests_for(&self, paths: &[&str]) -> bool {
        self.all_tested().any(|tested| are_tested(tested, paths))
    }

    /// Whether it is a wrapper round the `other` script, which wrote those `paths`. One that is no shell script may import the
    /// other just for a function or two, which matters only if the other can skip finished work.
    fn runs(&self, other: &Path, paths: &[&str]) -> bool {
        self.modules.get(other).is_some_and(|tested| self.is_shell || are_tested(tested, paths))
    }
}

/// Whether one of the `tested` patterns is for one of the files, or for a folder above it whose name is worked out. A folder
/// with a fixed name is mostly tested for in order to make it.
fn are_tested(tested: &BTreeSet<String>, paths: &[&str]) -> bool {
    paths.iter().any(|path| {
        let folders = || Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
        tested.iter().any(|pattern| {
            mentions::is_meant(pattern, path)
                || pattern.contains('*') && folders().any(|folder| mentions::is_meant(pattern, folder))
        })
    })
}
