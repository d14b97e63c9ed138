//! Telling a corrected command from the next step of a pipeline.
//!
//! Both are new tasks in a folder where other tasks have written. The next step is meant to read those files. A
//! corrected command must not find them, or a script that skips or resumes work would pass off the old result as new.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::{FileRef, Task, code_ending, normalize};
use serde::{Deserialize, Serialize};

use super::purposes::{Doubt, Purpose};
use super::scripts::{Kinship, Scripts};

/// A task's command, as its result remembers it. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    /// The script or the program.
    pub(super) program: String,
    subcommand: Option<String>,
    parameters: BTreeSet<String>,
    arguments: Vec<String>,
    /// The paths and globs that it has as inputs.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    inputs: BTreeSet<String>,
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
            inputs: task.inputs.iter().map(|input| input.path.clone()).collect(),
        }
    }

    fn purpose(&self) -> Purpose {
        Purpose::of(&self.program, self.subcommand.as_deref(), &self.arguments)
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

#[derive(Default)]
struct Commands {
    shapes: BTreeSet<Shape>,
    /// Where they name each file or folder that is here, and each glob. An input has no place.
    files: BTreeMap<String, BTreeSet<Option<WordPlace>>>,
    globs: BTreeMap<FileRef, BTreeSet<Option<WordPlace>>>,
}

/// What is left of a command without its values.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    subcommand: Option<String>,
    purpose: Purpose,
    parameters: BTreeSet<String>,
    values: usize,
}

/// What new commands are to an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    /// They are surely a new form of it.
    Correction,
    /// They run its code with another first word or fewer parameters, as for another model.
    Alternative,
    /// They run its code, and it is the later step, as when training begins again after a plot.
    EarlierStep,
    /// It is a later step of other code, whose findings they may use, as a last training uses the best settings.
    Feedback,
    /// They run other code, or are plainly a later step.
    OtherStep,
    /// They may be a later step, and may as well take its files for their own finished work.
    Unclear,
}

/// Where a file is spoken of.
pub(super) enum Mention {
    /// An input takes it in.
    Input,
    /// In a script or its modules.
    Code,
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

impl<'a> Steps<'a> {
    pub(super) fn new(base: &'a Path) -> Self {
        Self { programs: BTreeMap::new(), scripts: Scripts::new(base) }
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
        let (purpose, values) = (step.purpose(), step.values());
        commands.shapes.insert(Shape { subcommand: step.subcommand, purpose, parameters: step.parameters, values });
    }

    /// How the commands speak of the file, if they do.
    pub(super) fn mention_of(&mut self, path: &str) -> Option<Mention> {
        let Self { programs, scripts } = self;
        let is_input = |commands: &Commands| commands.words_for(path).any(|(_, _, places)| places.contains(&None));
        match programs.values().any(is_input) {
            true => Some(Mention::Input),
            false => programs.keys().any(|program| scripts.names(program, path)).then_some(Mention::Code),
        }
    }

    /// What is to become of each of the files that the `earlier` task wrote at these `paths`. It `is_outlived` if a later
    /// command has replaced others of its kind, so that its files and the new ones would be a mixture.
    pub(super) fn judge(&mut self, earlier: &Step, paths: &[&str], is_outlived: bool) -> Vec<Inheritance> {
        let mut verdicts = vec![Inheritance::Given; paths.len()];
        let Self { programs, scripts } = self;
        for (program, commands) in programs.iter() {
            let relation = commands.relation_to(earlier, program, paths, scripts);
            let is_correction = relation == Relation::Correction;
            let of_all = match relation {
                Relation::OtherStep | Relation::Feedback if !is_outlived => Inheritance::Given,
                Relation::Unclear => Inheritance::Ambiguous,
                Relation::OtherStep | Relation::Alternative if scripts.may_gather(program) => Inheritance::Ambiguous,
                // If a task needs a file after all, it fails, and its failure says how to send that.
                _ => Inheritance::LeftOut,
            };
            for (path, verdict) in paths.iter().zip(&mut verdicts).filter(|_| of_all != Inheritance::Given) {
                let own = match commands.request_for(path, earlier, relation) {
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

impl Commands {
    /// How these commands of `program` stand to the `earlier` one, which wrote `paths`. There is no telling all the ways in
    /// which a program can skip or resume work, so one that runs the earlier command's code has to be plainly a later step.
    fn relation_to(&self, earlier: &Step, program: &str, paths: &[&str], scripts: &mut Scripts) -> Relation {
        if program == earlier.program && self.correct(earlier) {
            return Relation::Correction;
        }
        let theirs = earlier.purpose();
        let purposes = || self.shapes.iter().map(|shape| shape.purpose);
        let later = Vec::from_iter(purposes().filter(|purpose| purpose.follows(theirs)));
        let is_sure = |purpose: &Purpose| match purpose.doubt {
            Some(Doubt::DataPart) => purpose.word.is_some_and(|word| scripts.has_step(program, word)),
            doubt => doubt.is_none(),
        };
        if later.iter().any(is_sure) {
            return Relation::OtherStep;
        }
        let kinship = scripts.kinship(program, &earlier.program, paths);
        let is_earlier = purposes().all(|purpose| purpose.stage < theirs.stage);
        match kinship {
            Kinship::SameCode if is_earlier => Relation::EarlierStep,
            _ if is_earlier => Relation::Feedback,
            Kinship::Unrelated => Relation::OtherStep,
            Kinship::SameCache => Relation::Unclear,
            Kinship::SameCode if later.is_empty() => Relation::Alternative,
            Kinship::SameCode if scripts.may_skip(program) => Relation::Unclear,
            Kinship::SameCode => Relation::OtherStep,
        }
    }

    /// Whether one of these commands is surely a new form of that one. A command that has lost a parameter and is shorter
    /// too may gather the earlier one's results.
    fn correct(&self, earlier: &Step) -> bool {
        self.shapes.iter().any(|Shape { subcommand, purpose, parameters, values }| {
            *subcommand == earlier.subcommand
                && *purpose == earlier.purpose()
                && (parameters.is_superset(&earlier.parameters) || *values >= earlier.values())
        })
    }

    /// Each word and input that takes in the file, with how it does and where it stands.
    fn words_for<'a>(
        &'a self,
        path: &'a str,
    ) -> impl Iterator<Item = (&'a str, Request, &'a BTreeSet<Option<WordPlace>>)> {
        let holders = Path::new(path).ancestors().filter_map(Path::to_str);
        let files = holders.filter_map(move |holder| {
            Some((holder, if holder == path { Request::File } else { Request::Folder }, self.files.get(holder)?))
        });
        let globs = self.globs.iter().filter(move |(glob, _)| glob.covers(path));
        files.chain(globs.map(|(glob, places)| (&*glob.path, Request::Glob, places)))
    }

    /// A word that the earlier command had in the same place says where to write, and any other what to read. An input
    /// that a corrected command had too is there for its other files.
    fn request_for(&self, path: &str, earlier: &Step, relation: Relation) -> Option<Request> {
        let requests = self.words_for(path).flat_map(|(word, request, places)| {
            let then = earlier.place_of(word);
            places.iter().filter_map(move |now| match now {
                Some(now) if then.as_ref().is_some_and(|then| now.is_like(then)) => None,
                Some(_) => Some(request),
                None if word != path && relation != Relation::OtherStep && earlier.inputs.contains(word) => None,
                None => Some(Request::File),
            })
        });
        requests.max()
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
            ("./sim {lr}", "./sim {lr} --eval-every 5 --no-plot"),
            ("./sim {lr} runs/1", "./sim {lr} --fast runs/1"),
        ] {
            assert_eq!(verdict(&[], then, now), LeftOut, "{then} | {now}");
        }
    }

    #[test]
    fn the_next_step_of_a_pipeline_is_given_them() {
        let scripts = [
            ("train.py", SKIPPING),
            ("test.py", "assert os.path.exists(f'runs/{lr}')"),
            ("main.py", ""),
            ("evaluate.py", "x"),
        ];
        for (then, now) in [
            ("python train.py --lr {lr}", "python test.py --lr {lr}"),
            ("python -m train {lr}", "python -m test {lr}"),
            ("git clone {lr}", "git status"),
            ("python main.py train {lr}", "python main.py test {lr}"),
            ("python main.py {lr}", "python main.py --summary"),
            ("python train.py prepare", "python train.py train {lr}"),
            ("python train.py download", "python train.py preprocess"),
            ("python train.py --mode train {lr}", "python train.py --mode eval {lr}"),
            ("python train.py mode=train {lr}", "python train.py mode=plot {lr}"),
            ("python train.py {lr}", "python train.py {lr} --eval-only"),
            ("python evaluate.py {lr}", "python train.py {lr}"),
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
    fn a_word_that_may_name_a_model_or_a_part_of_the_data_is_a_later_step_only_for_a_script_that_cannot_skip() {
        let catching = "try:\n    load(name)\nexcept OSError:\n    fit()";
        let scripts = [
            ("skips.py", SKIPPING),
            ("catches.py", catching),
            ("plain.py", "load(name)"),
            ("steps.py", &format!("{SKIPPING}\ndef test(): pass")),
            ("sim", "\x7fELF"),
        ];
        for (program, word, expected) in [
            ("skips.py", "valid", Ambiguous),
            ("skips.py", "test", Ambiguous),
            ("catches.py", "merge", Ambiguous),
            ("./sim", "score", Ambiguous),
            ("plain.py", "test", Given),
            ("steps.py", "test", Given),
            ("skips.py", "train --eval", LeftOut),
            ("skips.py", "prepare", LeftOut),
            ("plain.py", "testnet", LeftOut),
            ("skips.py", "evalnet", LeftOut),
            ("skips.py", "plot-curves", Given),
            ("skips.py", "Evaluate", Given),
        ] {
            let (then, now) = (format!("{program} train {{lr}}"), format!("{program} {word} {{lr}}"));
            assert_eq!(verdict(&scripts, &then, &now), expected, "{now}");
        }
    }

    #[test]
    fn two_scripts_that_both_test_for_the_files_have_to_be_told() {
        let other = "from pathlib import Path\nif not Path(f'runs/{rate}').is_file():\n    grow()";
        let scripts =
            [("cnn.py", SKIPPING), ("forest.py", other), ("plot.py", other), ("use.py", "open(f'runs/{lr}')")];
        for (now, expected) in [("forest.py", Ambiguous), ("plot.py", Given), ("use.py", Given)] {
            assert_eq!(verdict(&scripts, "python cnn.py {lr}", &format!("python {now} {{lr}}")), expected, "{now}");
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
        let scripts = [
            ("train.py", SKIPPING),
            ("copy.py", &copy),
            ("main.py", "import train"),
            ("go.sh", "python train.py $@"),
            ("train_and_eval.sh", "python train.py $@"),
        ];
        for (then, now) in [
            ("python train.py svm {lr}", "python train.py forest {lr}"),
            ("python train.py {lr} {seed}", "python train.py {lr}"),
            ("python main.py svm {lr}", "python main.py forest {lr}"),
            ("python train.py {lr}", "python copy.py {lr}"),
            ("python train.py {lr}", "./go.sh {lr}"),
            ("python train.py {lr}", "./train_and_eval.sh {lr}"),
            ("./go.sh {lr}", "python train.py {lr}"),
            ("python renamed.py {lr}", "python train.py {lr}"),
        ] {
            assert_eq!(verdict(&scripts, then, now), LeftOut, "{then} | {now}");
        }
        for flags in ["--run-dir runs", "--eval"] {
            assert_eq!(
                verdict(&scripts, "python train.py {lr}", &format!("python train.py {{lr}} {flags}")),
                Ambiguous
            );
        }
        let both = format!("{SKIPPING}\nprint(os.listdir('runs'))");
        assert_eq!(verdict(&[("main.py", &both)], "python main.py fit {lr}", "python main.py sum"), Ambiguous);
        assert_eq!(verdict(&[("main.py", &both)], "python main.py fit {lr}", "python main.py sum runs"), Given);
    }
}
