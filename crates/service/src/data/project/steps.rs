//! Telling a corrected command from the next step of a pipeline.
//!
//! Both are new tasks in a folder where other tasks have written. The next step is meant to read those files. A
//! corrected command must not find them, or a script that skips or resumes work would pass off the old result as new.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::{FileRef, Task, code_ending, normalize};
use serde::{Deserialize, Serialize};

/// A task's command, as its result remembers it. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The script or program, with its subcommand if it has one.
    pub(super) program: String,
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
        let is_program = |index: &usize| {
            let word = &words[*index];
            let is_own = code_ending(word.as_ref()).is_some() || word.starts_with("./") && *index == 0;
            let is_module = *index > 1 && words[*index - 1] == "-m" && words[*index - 2].contains("python");
            (is_own || is_module) && (*index == 0 || !is_value(word))
        };
        let start = (0..words.len()).find(is_program).unwrap_or(0);
        let mut program = words.get(start).map(|word| path_in(word)).unwrap_or_default();
        let mut arguments = words.get(start + 1..).unwrap_or_default();
        if let Some((first, rest)) = arguments.split_first()
            && is_subcommand(first)
            && !is_value(first)
        {
            program = format!("{program} {first}");
            arguments = rest;
        }
        Self {
            program,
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

/// The commands of a sweep's tasks in one project, by their programs.
#[derive(Default)]
pub(super) struct Steps(BTreeMap<String, Commands>);

#[derive(Default)]
struct Commands {
    /// The parameters of each, and how many values it has.
    shapes: BTreeSet<(BTreeSet<String>, usize)>,
    /// Where they name each file or folder that is here, and each glob.
    files: BTreeMap<String, BTreeSet<Option<WordPlace>>>,
    globs: BTreeMap<FileRef, BTreeSet<Option<WordPlace>>>,
}

impl Steps {
    /// `named` are the files here that the task's command names.
    pub(super) fn add(&mut self, task: &Task, named: Vec<FileRef>) {
        let step = Step::of(task);
        let commands = self.0.entry(step.program.clone()).or_default();
        for file in named {
            let place = step.place_of(&file.path);
            match file.is_glob {
                true => commands.globs.entry(file).or_default().insert(place),
                false => commands.files.entry(file.path).or_default().insert(place),
            };
        }
        commands.shapes.insert((step.parameters.clone(), step.values()));
    }

    /// Whether these tasks take the place of the `earlier` one, and so are not to find the file that it wrote at `path`.
    pub(super) fn supersede(&self, earlier: &Step, path: &str) -> bool {
        let Some(commands) = self.0.get(&earlier.program) else { return false };
        // A command that has lost a parameter and is shorter too gathers the earlier one's results.
        let is_correction = |(parameters, values): &(BTreeSet<String>, usize)| {
            parameters.is_superset(&earlier.parameters) || *values >= earlier.values()
        };
        let holders = Path::new(path).ancestors().filter_map(Path::to_str);
        let files = holders.filter_map(|holder| Some((holder, commands.files.get(holder)?)));
        let globs = commands.globs.iter().filter(|(glob, _)| glob.covers(path));
        // A word that the earlier command had in the same place says where to write, and any other what to read.
        let is_asked_for = files.chain(globs.map(|(glob, places)| (&*glob.path, places))).any(|(word, places)| {
            let then = earlier.place_of(word);
            places.iter().any(|now| !now.as_ref().zip(then.as_ref()).is_some_and(|(now, then)| now.is_like(then)))
        });
        commands.shapes.iter().any(is_correction) && !is_asked_for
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
    use gleaner_spec::testing::sweep;

    use super::*;

    fn task(command: &str) -> Task {
        let names = ["lr", "seed"].into_iter().filter(|name| command.contains(&format!("{{{name}}}")));
        let params = String::from_iter(names.map(|name| format!("<param name='{name}' values='1'/>")));
        let sweep = match params.is_empty() {
            true => sweep(&format!("<tasks><task shell='{command}'/></tasks>")),
            false => sweep(&format!("<tasks><sweep>{params}<task shell='{command}'/></sweep></tasks>")),
        };
        sweep.task(sweep.first_task())
    }

    /// Whether `now` is not to find `runs/1`, which `then` wrote.
    fn supersedes(then: &str, now: &str) -> bool {
        let words = now.split([' ', '=']).filter(|word| word.starts_with("runs"));
        let mut steps = Steps::default();
        steps.add(&task(now), words.map(|word| FileRef { path: word.into(), is_glob: word.contains('*') }).collect());
        steps.supersede(&Step::of(&task(then)), "runs/1")
    }

    #[test]
    fn a_corrected_command_supersedes_the_earlier_one() {
        for (then, now) in [
            ("python train.py --lr {lr}", "python3 -u ./train.py --lr {lr} --epochs 20"),
            ("python train.py --lr {lr} --fast", "python train.py --lr {lr}"),
            ("python train.py --lr {lr}", "python train.py --lr {lr} --seed {seed}"),
            ("python train.py --lr {lr}", "python train.py --lr 0.1"),
            ("python -m fit train --steps 1", "python -m fit train --steps 2"),
            ("./sim --dir runs {lr}", "X=1 ./sim {lr} --dir=runs --fast"),
            ("./sim {lr} runs/1", "./sim {lr} --fast runs/1"),
        ] {
            assert!(supersedes(then, now), "{then} | {now}");
        }
    }

    #[test]
    fn the_next_step_of_a_pipeline_does_not() {
        for (then, now) in [
            ("python train.py --lr {lr}", "python test.py --lr {lr}"),
            ("python -m train {lr}", "python -m test {lr}"),
            ("python main.py train {lr}", "python main.py test {lr}"),
            ("python main.py {lr}", "python main.py --summary"),
            ("python main.py --mode train --lr {lr} --seed {seed}", "python main.py --mode mean --lr {lr}"),
            ("python train.py --lr {lr}", "python train.py --lr {lr} --from runs/1"),
            ("./convert in.txt runs/1", "./convert runs/1 out.txt"),
            ("./convert --in 1 --to runs", "./convert --in runs --to 2"),
            ("./sim 1", "./sim runs/*"),
        ] {
            assert!(!supersedes(then, now), "{then} | {now}");
        }
    }
}
