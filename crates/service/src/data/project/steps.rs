//! Telling a corrected command from the next step of a pipeline.
//!
//! Both are new tasks in a folder where other tasks have written. The next step is meant to read those files. A
//! corrected command must not find them, or a script that skips or resumes work would pass off the old result as new.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gleaner_model::{FileRef, Task, code_ending, normalize};
use gleaner_protocol::ModuleSearch;
use serde::{Deserialize, Serialize};

use super::mentions;

/// How the words begin by which people call a step that works on an earlier one's results.
const LATER_PURPOSES: [&str; 19] = [
    "aggregate",
    "analy",
    "collect",
    "combine",
    "compare",
    "eval",
    "export",
    "gather",
    "infer",
    "merge",
    "plot",
    "postprocess",
    "predict",
    "report",
    "score",
    "summar",
    "test",
    "valid",
    "visuali",
];

/// A task's command, as its result remembers it. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The script or the program.
    pub(super) program: String,
    subcommand: Option<String>,
    parameters: BTreeSet<String>,
    arguments: Vec<String>,
}

/// Where a word stands in a command. Two commands that have a file in one place use it in one way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct WordPlace {
    flag: Option<String>,
    index: usize,
    is_last: bool,
}

impl Step {
    pub(crate) fn of(task: &Task) -> Self {
        let words = match task.argv.last().filter(|_| task.is_shell) {
            Some(text) => shell_words(text),
            None => task.argv.clone(),
        };
        let is_value = |word: &String| task.params.iter().any(|(_, value)| value == word);
        let is_module = |index: usize| {
            index > 1 && words[index - 1] == "-m" && words[..index].iter().any(|word| word.contains("python"))
        };
        let is_program = |&index: &usize| {
            let word = &words[index];
            let is_own = code_ending(word.as_ref()).is_some() || word.starts_with("./") && index == 0;
            (is_own || is_module(index)) && (index == 0 || !is_value(word))
        };
        let start = (0..words.len()).find(is_program).unwrap_or(0);
        let mut program = words.get(start).map(|word| path_in(word)).unwrap_or_default();
        if is_module(start) {
            program = format!("{}.py", program.replace('.', "/"));
        }
        let arguments = words.get(start + 1..).unwrap_or_default();
        Self {
            program,
            subcommand: arguments.first().filter(|first| is_subcommand(first) && !is_value(first)).cloned(),
            parameters: task.params.iter().map(|(name, _)| name.clone()).collect(),
            arguments: arguments.to_vec(),
        }
    }

    /// Those of `LATER_PURPOSES` that begin a word of the program's name, or of its first argument if that is no file or value.
    fn later_purposes(&self) -> BTreeSet<&'static str> {
        let name = self.program.rsplit('/').next();
        let first =
            self.subcommand.as_ref().or(self.arguments.first().filter(|first| is_flag(first) && !first.contains('=')));
        let names = name.into_iter().chain(first.map(String::as_str));
        let words = Vec::from_iter(names.flat_map(|name| name.split(|letter: char| !letter.is_alphabetic())));
        LATER_PURPOSES.into_iter().filter(|purpose| words.iter().any(|word| word.starts_with(purpose))).collect()
    }

    /// How many of the arguments give a value, as a flag alone does not.
    fn values(&self) -> usize {
        self.arguments.iter().filter(|word| !is_flag(word) || word.contains('=')).count()
    }

    fn place_of(&self, path: &str) -> Option<WordPlace> {
        self.arguments.iter().enumerate().find_map(|(index, word)| {
            let (own_flag, value) = word.split_once('=').map_or((None, &**word), |(flag, value)| (Some(flag), value));
            let before = index.checked_sub(1).map(|before| &*self.arguments[before]).filter(|word| is_flag(word));
            let flag = own_flag.or(before).map(String::from);
            (path_in(value) == path).then_some(WordPlace { flag, index, is_last: index + 1 == self.arguments.len() })
        })
    }
}

impl WordPlace {
    fn is_like(&self, other: &Self) -> bool {
        match (&self.flag, &other.flag) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => self.index == other.index || self.is_last && other.is_last,
        }
    }
}

/// What a sweep's tasks are to do with a file that an earlier command has written. Later variants win over earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Inheritance {
    /// They are another step, and may read it.
    Given,
    /// They take that command's place, and are not to find it.
    LeftOut,
    /// They might skip their work because of it, and might also gather it.
    Ambiguous,
}

/// The commands of a sweep's tasks in one project, by their programs.
pub(super) struct Steps<'a> {
    programs: BTreeMap<String, Commands>,
    scripts: Scripts<'a>,
}

/// The scripts of the project in `base`.
struct Scripts<'a> {
    base: &'a Path,
    /// Those that have been read, by their paths. `None` is a program that is no script here.
    known: BTreeMap<String, Option<Rc<Script>>>,
}

#[derive(Default)]
struct Commands {
    /// The subcommand of each, its parameters, and how many values it has.
    shapes: BTreeSet<(Option<String>, BTreeSet<String>, usize)>,
    /// Those of `LATER_PURPOSES` that they have.
    later_purposes: BTreeSet<&'static str>,
    /// Where they name each file or folder that is here, and each glob. An input has no place.
    files: BTreeMap<String, BTreeSet<Option<WordPlace>>>,
    globs: BTreeMap<FileRef, BTreeSet<Option<WordPlace>>>,
}

/// How a command asks for a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Request {
    /// A word names a folder that holds it.
    Folder,
    /// A word is a pattern that matches it.
    Glob,
    /// A word names it, or it is an input.
    File,
}

/// What the text of a script and of its modules shows.
struct Script {
    /// The lines of the script itself.
    lines: BTreeSet<String>,
    lists_files: bool,
    is_shell: bool,
    /// The patterns of the files that each of its modules tests for.
    modules: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(base: &'a Path) -> Self {
        Self { programs: BTreeMap::new(), scripts: Scripts { base, known: BTreeMap::new() } }
    }

    /// `named` are the files here that the task's command names.
    pub(super) fn add(&mut self, task: &Task, named: Vec<FileRef>) {
        let step = Step::of(task);
        let commands = self.programs.entry(step.program.clone()).or_default();
        let named = named.into_iter().map(|file| (step.place_of(&file.path), file));
        for (place, file) in named.chain(task.inputs.iter().map(|input| (None, input.clone()))) {
            match file.is_glob {
                true => commands.globs.entry(file).or_default().insert(place),
                false => commands.files.entry(file.path).or_default().insert(place),
            };
        }
        commands.later_purposes.extend(step.later_purposes());
        commands.shapes.insert((step.subcommand.clone(), step.parameters.clone(), step.values()));
    }

    /// What is to become of each of the files that the `earlier` task wrote at these `paths`. It `is_outlived` if a later
    /// command has replaced others of its kind, so that its files and the new ones would be a mixture.
    pub(super) fn judge(&mut self, earlier: &Step, paths: &[&str], is_outlived: bool) -> Vec<Inheritance> {
        let mut verdicts = vec![Inheritance::Given; paths.len()];
        let Self { programs, scripts } = self;
        for (program, commands) in programs.iter() {
            let is_correction = *program == earlier.program && commands.correct(earlier);
            let of_all = match is_correction {
                true => Inheritance::LeftOut,
                false => scripts.relation(program, commands, earlier, paths, is_outlived),
            };
            for (path, verdict) in paths.iter().zip(&mut verdicts).filter(|_| of_all != Inheritance::Given) {
                let own = match commands.request_for(path, earlier) {
                    None => of_all,
                    // A word for many files does not show that the user means the old ones beside the new.
                    Some(Request::Folder | Request::Glob) if is_outlived => Inheritance::Ambiguous,
                    // As in `--run-dir runs/1`, the folder may be where to write, and the program would find its work done.
                    Some(Request::Folder) if is_correction && scripts.is_own(program) => Inheritance::Ambiguous,
                    Some(_) => Inheritance::Given,
                };
                *verdict = own.max(*verdict);
            }
        }
        verdicts
    }
}

impl Scripts<'_> {
    /// The verdict for `commands` that are not surely a correction. There is no telling all the ways in which a program
    /// can skip or resume work, so one that runs the earlier command's code gets its files only if it is plainly a later step.
    fn relation(
        &mut self,
        program: &str,
        commands: &Commands,
        earlier: &Step,
        paths: &[&str],
        is_outlived: bool,
    ) -> Inheritance {
        let script = self.get(program);
        let has_its_code = program == earlier.program && self.is_own(program)
            || script.as_ref().is_some_and(|script| self.has_code_of(program, script, &earlier.program, paths));
        let their_purposes = earlier.later_purposes();
        let is_later_step = !commands.later_purposes.is_subset(&their_purposes);
        let is_earlier_step = has_its_code && !is_later_step && commands.later_purposes != their_purposes;
        // What a compiled program does cannot be read.
        let may_gather = script.map_or(self.is_own(program), |script| script.lists_files);
        if !is_outlived && (is_later_step || !has_its_code) {
            Inheritance::Given
        } else if may_gather && !is_earlier_step {
            Inheritance::Ambiguous
        } else {
            // If it needs a file after all, it fails, and its failure says how to send that.
            Inheritance::LeftOut
        }
    }

    /// Whether the program is the project's. The subcommands of an installed tool are as good as different programs.
    fn is_own(&self, program: &str) -> bool {
        Path::new(program).is_relative() && self.base.join(program).is_file()
    }

    /// Whether the script of `program` is the `earlier` one, a copy of it or a wrapper round it, or the other way round,
    /// or whether both load a module that tests for the earlier one's `paths`.
    fn has_code_of(&mut self, program: &str, script: &Script, earlier: &str, paths: &[&str]) -> bool {
        let Some(theirs) = self.get(earlier) else {
            // It may have been renamed.
            return code_ending(earlier.as_ref()).is_some() && !self.base.join(earlier).exists();
        };
        let mut shared = script.modules.iter().filter(|(module, _)| theirs.modules.contains_key(*module));
        shared.any(|(_, tested)| paths.iter().any(|path| tests_for(tested, path)))
            || 2 * script.lines.intersection(&theirs.lines).count() > theirs.lines.len()
            || script.runs(&self.base.join(earlier), paths)
            || theirs.runs(&self.base.join(program), paths)
    }

    fn get(&mut self, program: &str) -> Option<Rc<Script>> {
        if !self.known.contains_key(program) {
            self.known.insert(program.into(), Script::read(&self.base.join(program)).map(Rc::new));
        }
        self.known[program].clone()
    }
}

impl Commands {
    /// Whether one of these commands is surely a new form of that one. A command that has lost a parameter and is shorter
    /// too may gather the earlier one's results.
    fn correct(&self, earlier: &Step) -> bool {
        self.shapes.iter().any(|(subcommand, parameters, values)| {
            *subcommand == earlier.subcommand
                && (parameters.is_superset(&earlier.parameters) || *values >= earlier.values())
        })
    }

    /// A word that the earlier command had in the same place says where to write, and any other what to read.
    fn request_for(&self, path: &str, earlier: &Step) -> Option<Request> {
        let holders = Path::new(path).ancestors().filter_map(Path::to_str);
        let files = holders.filter_map(|holder| {
            Some((holder, if holder == path { Request::File } else { Request::Folder }, self.files.get(holder)?))
        });
        let globs = self.globs.iter().filter(|(glob, _)| glob.covers(path));
        let words = files.chain(globs.map(|(glob, places)| (&*glob.path, Request::Glob, places)));
        let requests = words.flat_map(|(word, request, places)| {
            let then = earlier.place_of(word);
            places.iter().filter_map(move |now| match now {
                Some(now) if then.as_ref().is_some_and(|then| now.is_like(then)) => None,
                Some(_) => Some(request),
                None => Some(Request::File),
            })
        });
        requests.max()
    }
}

impl Script {
    fn read(path: &Path) -> Option<Self> {
        let own = mentions::script_text(path)?;
        let mut search = ModuleSearch::new(path, &own);
        let mut lists_files = mentions::lists_files(&own);
        let mut modules = BTreeMap::new();
        while let Some(module) = search.take_candidates(1).pop() {
            if let Some(text) = mentions::script_text(&module) {
                search.found(&module, String::new(), &text);
                lists_files |= mentions::lists_files(&text);
                modules.insert(module, mentions::tested_in(&text));
            }
        }
        Some(Self {
            lines: own.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect(),
            lists_files,
            is_shell: code_ending(path) == Some("sh") || own.lines().next().is_some_and(|first| first.ends_with("sh")),
            modules,
        })
    }

    /// Whether it is a wrapper round the `other` script, which wrote those `paths`. One that is no shell script may import the
    /// other just for a function or two, which matters only if the other can skip finished work.
    fn runs(&self, other: &Path, paths: &[&str]) -> bool {
        self.modules.get(other).is_some_and(|tested| self.is_shell || paths.iter().any(|path| tests_for(tested, path)))
    }
}

/// Whether one of the `tested` patterns is for the file, or for a folder above it whose name is worked out. A folder with a
/// fixed name is mostly tested for in order to make it.
fn tests_for(tested: &BTreeSet<String>, path: &str) -> bool {
    let folders = || Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
    tested.iter().any(|pattern| {
        mentions::is_meant(pattern, path)
            || pattern.contains('*') && folders().any(|folder| mentions::is_meant(pattern, folder))
    })
}

/// Only the words matter here, so the text's commands run on as one.
fn shell_words(text: &str) -> Vec<String> {
    let words = shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(String::from).collect());
    let words = words.iter().map(|word| word.trim_end_matches(';').to_owned());
    words.skip_while(|word| word.contains('=')).collect()
}

fn path_in(word: &str) -> String {
    normalize(Path::new(word)).display().to_string()
}

fn is_flag(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|name| name.trim_start_matches('-').starts_with(char::is_alphabetic))
}

fn is_subcommand(word: &str) -> bool {
    word.starts_with(char::is_alphabetic) && word.chars().all(|letter| letter.is_alphabetic() || "-_".contains(letter))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use gleaner_spec::testing::sweep;

    use super::Inheritance::{Ambiguous, Given, LeftOut};
    use super::*;

    const SKIPPING: &str = "import os\nout = f'runs/{lr}'\nif os.path.exists(out):\n    exit()\nfit()";

    fn task(command: &str) -> Task {
        let names = ["lr", "seed"].into_iter().filter(|name| command.contains(&format!("{{{name}}}")));
        let params = String::from_iter(names.map(|name| format!("<param name='{name}' values='1'/>")));
        let sweep = match params.is_empty() {
            true => sweep(&format!("<tasks><task shell='{command}'/></tasks>")),
            false => sweep(&format!("<tasks><sweep>{params}<task shell='{command}'/></sweep></tasks>")),
        };
        sweep.task(sweep.first_task())
    }

    /// What becomes of `runs/1`, which `then` wrote, in a project with these scripts.
    fn verdict(scripts: &[(&str, &str)], then: &str, now: &str) -> Inheritance {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in scripts {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let words = now.split([' ', '=']).filter(|word| word.starts_with("runs"));
        let mut steps = Steps::new(folder.path());
        steps.add(&task(now), words.map(|word| FileRef { path: word.into(), is_glob: word.contains('*') }).collect());
        steps.judge(&Step::of(&task(then)), &["runs/1"], false)[0]
    }

    #[test]
    fn a_corrected_command_begins_without_the_earlier_ones_files() {
        for (then, now) in [
            ("python train.py --lr {lr}", "python3 -u ./train.py --lr {lr} --epochs 20"),
            ("python train.py --lr {lr} --fast", "python -m train --lr {lr}"),
            ("python train.py --lr {lr}", "python train.py --lr {lr} --seed {seed}"),
            ("python train.py --lr {lr}", "python train.py --lr 0.1"),
            ("python -m fit train --steps 1", "python -m fit train --steps 2"),
            ("./sim --dir runs {lr}", "X=1 ./sim {lr} --dir=runs --fast"),
            ("./sim {lr} runs/1", "./sim {lr} --fast runs/1"),
        ] {
            assert_eq!(verdict(&[], then, now), LeftOut, "{then} | {now}");
        }
    }

    #[test]
    fn the_next_step_of_a_pipeline_is_given_them() {
        let scripts = [("train.py", SKIPPING), ("test.py", "assert os.path.exists(f'runs/{lr}')"), ("main.py", "")];
        for (then, now) in [
            ("python train.py --lr {lr}", "python test.py --lr {lr}"),
            ("python -m train {lr}", "python -m test {lr}"),
            ("git clone {lr}", "git status"),
            ("python main.py train {lr}", "python main.py test {lr}"),
            ("python main.py {lr}", "python main.py --summary"),
            ("python train.py fit {lr}", "python train.py evaluate {lr}"),
            ("python train.py --lr {lr}", "python train.py --lr {lr} --from runs/1"),
            ("./convert in.txt runs/1", "./convert runs/1 out.txt"),
            ("./convert --in 1 --to runs", "./convert --in runs --to 2"),
            ("./sim 1", "./sim runs/*"),
        ] {
            assert_eq!(verdict(&scripts, then, now), Given, "{then} | {now}");
        }
    }

    #[test]
    fn the_same_program_with_another_first_word_is_not_given_them_however_it_would_use_them() {
        let scripts = [("main.py", ""), ("lists.py", "os.listdir('runs')"), ("sim", "\x7fELF")];
        for (then, now, expected) in [
            ("python main.py resnet {lr}", "python main.py vit {lr}", LeftOut),
            ("python main.py --mode train --lr {lr} --seed {seed}", "python main.py --mode mean --lr {lr}", LeftOut),
            ("python lists.py plot", "python lists.py train {lr}", LeftOut),
            ("python lists.py resnet {lr}", "python lists.py vit {lr}", Ambiguous),
            ("./sim euler {lr}", "./sim rk {lr}", Ambiguous),
            ("./sim {lr}", "./sim {lr} --run-dir runs", Ambiguous),
        ] {
            assert_eq!(verdict(&scripts, then, now), expected, "{then} | {now}");
        }
    }

    #[test]
    fn scripts_that_share_a_module_which_skips_finished_work_are_one_program() {
        let scripts = |module| {
            [
                ("lib.py", module),
                ("cnn.py", "import lib\na()\nb()"),
                ("mlp.py", "import lib\nc()\nd()"),
                ("plot.py", "import lib"),
            ]
        };
        assert_eq!(verdict(&scripts(SKIPPING), "python cnn.py {lr}", "python mlp.py {lr}"), LeftOut);
        assert_eq!(verdict(&scripts(SKIPPING), "python cnn.py {lr}", "python plot.py {lr}"), Given);
        assert_eq!(verdict(&scripts("fit()"), "python cnn.py {lr}", "python mlp.py {lr}"), Given);
    }

    #[test]
    fn a_script_that_skips_finished_work_never_finds_its_own_earlier_files() {
        let copy = format!("{SKIPPING}\nmore()");
        let scripts =
            [("train.py", SKIPPING), ("copy.py", &copy), ("main.py", "import train"), ("go.sh", "python train.py $@")];
        for (then, now) in [
            ("python train.py svm {lr}", "python train.py forest {lr}"),
            ("python train.py {lr} {seed}", "python train.py {lr}"),
            ("python main.py svm {lr}", "python main.py forest {lr}"),
            ("python train.py {lr}", "python copy.py {lr}"),
            ("python train.py {lr}", "./go.sh {lr}"),
            ("./go.sh {lr}", "python train.py {lr}"),
            ("python renamed.py {lr}", "python train.py {lr}"),
        ] {
            assert_eq!(verdict(&scripts, then, now), LeftOut, "{then} | {now}");
        }
        assert_eq!(verdict(&scripts, "python train.py {lr}", "python train.py {lr} --run-dir runs"), Ambiguous);
        let both = format!("{SKIPPING}\nprint(os.listdir('runs'))");
        assert_eq!(verdict(&[("main.py", &both)], "python main.py fit {lr}", "python main.py sum"), Ambiguous);
        assert_eq!(verdict(&[("main.py", &both)], "python main.py fit {lr}", "python main.py sum runs"), Given);
    }
}
