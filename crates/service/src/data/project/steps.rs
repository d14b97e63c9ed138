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
    /// They run the same program, and name the file. That shows them to be a later step.
    Requested,
    /// They may be either, so they are given it, and `inherited` judges by what each of them does with it.
    Watched,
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
    /// Where they name each file or folder that is here, and each glob. An input has no place.
    files: BTreeMap<String, BTreeSet<Option<WordPlace>>>,
    globs: BTreeMap<FileRef, BTreeSet<Option<WordPlace>>>,
}

/// How a command asks for a file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Request {
    /// A word names a folder that holds it.
    Folder,
    /// A word names or matches it, or it is an input.
    File,
}

/// What the text of a script and of its modules shows.
struct Script {
    /// The lines of the script itself.
    lines: BTreeSet<String>,
    tested: BTreeSet<String>,
    lists_files: bool,
    /// The scripts that it runs, if it is a shell script. One in another language may import them for a function or two.
    wrapped: BTreeSet<PathBuf>,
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
        commands.shapes.insert((step.subcommand.clone(), step.parameters.clone(), step.values()));
    }

    /// What is to become of each of the files that the `earlier` task wrote at these `paths`. It `is_outlived` if a later
    /// command has replaced others of its kind, so that its files and the new ones would be a mixture.
    pub(super) fn judge(&mut self, earlier: &Step, paths: &[&str], is_outlived: bool) -> Vec<Inheritance> {
        let mut verdicts = vec![Inheritance::Given; paths.len()];
        let Self { programs, scripts } = self;
        for (program, commands) in programs.iter() {
            let is_correction = *program == earlier.program && commands.correct(earlier);
            let of_all = if is_correction {
                Inheritance::LeftOut
            } else {
                scripts.relation(program, earlier, paths, is_outlived)
            };
            for (path, verdict) in paths.iter().zip(&mut verdicts).filter(|_| of_all != Inheritance::Given) {
                let own = match commands.request_for(path, earlier) {
                    None => of_all,
                    // As in `--run-dir runs/1`, the folder may be where to write, and the script would find its work done.
                    Some(Request::Folder) if is_correction && scripts.is_own(program) => {
                        let may_skip = scripts.get(program).is_some_and(|script| script.tests_for(path));
                        if may_skip { Inheritance::Ambiguous } else { Inheritance::Watched }
                    }
                    Some(_) => Inheritance::Requested,
                };
                *verdict = own.max(*verdict);
            }
        }
        verdicts
    }
}

impl Scripts<'_> {
    /// The verdict for a command that is not surely a correction.
    fn relation(&mut self, program: &str, earlier: &Step, paths: &[&str], is_outlived: bool) -> Inheritance {
        let script = self.get(program);
        // The command may be either. That matters only if its program is the earlier one, and can skip finished work.
        let is_the_same = program == earlier.program
            || script.as_ref().is_some_and(|script| self.is_the_same(program, script, &earlier.program));
        let may_skip = is_the_same && script.as_ref().is_some_and(|it| paths.iter().any(|path| it.tests_for(path)));
        match (may_skip || is_outlived, script.is_some_and(|script| script.lists_files)) {
            (false, _) if is_the_same && self.is_own(program) => Inheritance::Watched,
            (false, _) => Inheritance::Given,
            // If it needs a file after all, it fails, and its failure says how to send that.
            (true, false) => Inheritance::LeftOut,
            (true, true) => Inheritance::Ambiguous,
        }
    }

    /// Whether the program is the project's. The subcommands of an installed tool are as good as different programs.
    fn is_own(&self, program: &str) -> bool {
        Path::new(program).is_relative() && self.base.join(program).is_file()
    }

    /// Whether the script of `program` is the `earlier` one, a copy of it or a wrapper round it, or the other way round.
    fn is_the_same(&mut self, program: &str, script: &Script, earlier: &str) -> bool {
        let Some(theirs) = self.get(earlier) else {
            // It may have been renamed.
            return code_ending(earlier.as_ref()).is_some() && !self.base.join(earlier).exists();
        };
        2 * script.lines.intersection(&theirs.lines).count() > theirs.lines.len()
            || script.wrapped.contains(&self.base.join(earlier))
            || theirs.wrapped.contains(&self.base.join(program))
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
        let files = holders.filter_map(|holder| Some((holder, holder != path, self.files.get(holder)?)));
        let globs = self.globs.iter().filter(|(glob, _)| glob.covers(path));
        let words = files.chain(globs.map(|(glob, places)| (&*glob.path, false, places)));
        let requests = words.flat_map(|(word, is_folder, places)| {
            let then = earlier.place_of(word);
            places.iter().filter_map(move |now| match now {
                Some(now) if then.as_ref().is_some_and(|then| now.is_like(then)) => None,
                Some(_) if is_folder => Some(Request::Folder),
                _ => Some(Request::File),
            })
        });
        requests.max()
    }
}

impl Script {
    fn read(path: &Path) -> Option<Self> {
        let own = mentions::script_text(path)?;
        let mut search = ModuleSearch::new(path, &own);
        let mut texts = Vec::new();
        let is_shell = code_ending(path) == Some("sh") || own.lines().next().is_some_and(|first| first.ends_with("sh"));
        let mut wrapped = BTreeSet::new();
        while let Some(module) = search.take_candidates(1).pop() {
            if let Some(text) = mentions::script_text(&module) {
                search.found(&module, String::new(), &text);
                texts.push(text);
                wrapped.extend(is_shell.then_some(module));
            }
        }
        let lines = own.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
        texts.push(own);
        Some(Self {
            lines,
            wrapped,
            tested: texts.iter().flat_map(|text| mentions::tested_in(text)).collect(),
            lists_files: texts.iter().any(|text| mentions::lists_files(text)),
        })
    }

    /// Whether it tests for the file, or for a folder above it whose name it works out. A folder with a fixed name is
    /// mostly tested for in order to make it.
    fn tests_for(&self, path: &str) -> bool {
        let folders = || Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
        self.tested.iter().any(|pattern| {
            mentions::is_meant(pattern, path)
                || pattern.contains('*') && folders().any(|folder| mentions::is_meant(pattern, folder))
        })
    }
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

    use super::Inheritance::{Ambiguous, Given, LeftOut, Requested, Watched};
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
        ] {
            assert_eq!(verdict(&scripts, then, now), Given, "{then} | {now}");
        }
        for (then, now) in [
            ("python train.py --lr {lr}", "python train.py --lr {lr} --from runs/1"),
            ("./convert in.txt runs/1", "./convert runs/1 out.txt"),
            ("./convert --in 1 --to runs", "./convert --in runs --to 2"),
            ("./sim 1", "./sim runs/*"),
        ] {
            assert_eq!(verdict(&scripts, then, now), Requested, "{then} | {now}");
        }
    }

    #[test]
    fn one_of_the_projects_own_programs_is_watched_if_it_may_be_either() {
        for (then, now) in [
            ("python main.py train {lr}", "python main.py test {lr}"),
            ("python main.py {lr}", "python main.py --summary"),
            ("python main.py --mode train --lr {lr} --seed {seed}", "python main.py --mode mean --lr {lr}"),
            ("./sim slow {lr}", "./sim fast {lr}"),
            ("./sim {lr}", "./sim {lr} --run-dir runs"),
        ] {
            assert_eq!(verdict(&[("main.py", ""), ("sim", "\x7fELF")], then, now), Watched, "{then} | {now}");
        }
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
        assert_eq!(verdict(&[("main.py", &both)], "python main.py fit {lr}", "python main.py sum runs"), Requested);
    }
}
