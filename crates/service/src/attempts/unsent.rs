//! Telling the user when a task has failed for want of a file that is here, and which flag would send it.

use std::path::{Path, PathBuf};

use gleaner_model::{Task, TaskFolder, TaskId, normalize};
use gleaner_protocol::{AttemptReport, Order};
use gleaner_store::Store;

use crate::data::project::Project;
use crate::submit::version::SweepVersion;

/// How programs say that they lack a file, in lower case.
const PHRASES: [&str; 18] = [
    "no such file",
    "not found",
    "not exist",
    "doesn't exist",
    "non-existent",
    "nonexistent",
    "cannot open",
    "can't open",
    "could not open",
    "couldn't open",
    "unable to open",
    "failed to open",
    "cannot find",
    "could not find",
    "can't locate",
    "filenotfound",
    "no module named",
    "cannot import name",
];
/// This runs on the service's loop, so only the last few complaints are looked at, and only their first words.
const MOST_LINES: usize = 4;
const MOST_WORDS: usize = 24;
const LONGEST_PATH: usize = 1024;

/// Advice for an attempt of the task that has failed, if it complained of a file that is here and was not sent.
pub(super) fn advice(
    version: &SweepVersion,
    id: TaskId,
    order: &Order,
    report: &AttemptReport,
    store: &Store,
) -> Option<String> {
    let task = Some(version.sweep.task(id)).filter(|task| task.wd.is_none())?;
    let project =
        order.project.as_ref().and_then(|_| Project::of(&task.base, &version.loaded(), &version.inputs, store).ok());
    let lines = report.stderr.text.lines().rev().chain(report.stdout.text.lines().rev());
    let search = Search { task: &task, project: project.as_deref(), order };
    lines.filter(is_complaint).take(MOST_LINES).find_map(|line| search.in_line(line))
}

fn is_complaint(line: &&str) -> bool {
    let line = line.to_lowercase();
    PHRASES.iter().any(|phrase| line.contains(phrase))
}

/// The names that a task may have lacked, by what it has printed. This is for a client, whose files are not here to be seen.
pub fn names_missed(printed: &str) -> Vec<String> {
    let in_line = |line| match module_in(line).map(|module| module.replace('.', "/")) {
        Some(path) => vec![format!("{path}.py"), format!("{path}/")],
        None => names_in(line).map(String::from).collect(),
    };
    printed.lines().rev().filter(is_complaint).take(MOST_LINES).flat_map(in_line).collect()
}

fn quoted_in(line: &str) -> impl Iterator<Item = &str> {
    line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2)
}

/// The Python module that a complaint is about, if it is about one.
fn module_in(line: &str) -> Option<String> {
    let mut parts = Vec::from_iter(quoted_in(line).take(2));
    // In "cannot import name 'b' from 'a'", the module may be `a.b`.
    parts.reverse();
    (line.contains("No module named") || line.contains("cannot import name")).then(|| parts.join("."))
}

/// The parts of a complaint that may be a file's name.
fn names_in(line: &str) -> impl Iterator<Item = &str> {
    // An apostrophe, as in "can't open file 'x'", turns the quotes inside out.
    let between = line.split(['\'', '"']).step_by(2).chain(line.split(": "));
    let words = line.split_whitespace().map(|word| word.trim_matches(|letter| ":;,()[]'\"`‘’".contains(letter)));
    quoted_in(line).chain(between).chain(words).take(2 * MOST_WORDS).map(str::trim)
}

struct Search<'a> {
    task: &'a Task,
    project: Option<&'a Project>,
    order: &'a Order,
}

impl Search<'_> {
    fn in_line(&self, line: &str) -> Option<String> {
        if let Some(module) = module_in(line) {
            return self.for_module(&module);
        }
        if let Some(start) = line.strip_suffix(": command not found").or(line.strip_suffix(": not found"))
            && let Some(name) = start.rsplit(": ").next().filter(|name| !name.contains('/'))
        {
            let advice = format!("`{name}` is here, but a shell looks for programs on its PATH; write it as ./{name}");
            return self.task.base.join(name).is_file().then_some(advice);
        }
        names_in(line).find_map(|name| self.for_file(name))
    }

    /// Python looks beside the script, and in the working folder.
    fn for_module(&self, module: &str) -> Option<String> {
        if module.is_empty() || !module.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter)) {
            return None;
        }
        let scripts = self.order.inputs.iter().map(|input| &input.path).chain(&self.task.argv);
        let scripts = scripts.filter(|path| path.ends_with(".py") && !path.starts_with('/')).take(MOST_WORDS);
        let folders = scripts.filter_map(|script| Path::new(script).parent()).chain([Path::new("")]);
        let path = module.replace('.', "/");
        let mut places = folders.flat_map(|folder| [folder.join(format!("{path}.py")), folder.join(&path)]);
        places.find_map(|place| self.if_unsent(&normalize(&place)))
    }

    fn for_file(&self, name: &str) -> Option<String> {
        if name.is_empty() || name.len() > LONGEST_PATH {
            return None;
        }
        let path = normalize(Path::new(name));
        let inside = path.strip_prefix(&self.order.cwd).unwrap_or(&path);
        if inside.is_absolute() {
            // The host was asked for the submitter's own path.
            let own = path.strip_prefix(&self.task.base).ok().filter(|_| path.is_file())?;
            return Some(format!(
                "{} is here, but a host looks for an absolute path on its own disk; name it as `{}`, or use --in-place \
                 if the hosts share this folder",
                path.display(),
                own.display()
            ));
        }
        // A complaint's own words, such as "data" or "test", are also the names of folders.
        let is_surely_a_path = name.contains('/') || self.task.base.join(inside).is_file();
        let advice = if is_surely_a_path { self.if_unsent(inside) } else { None };
        advice.or_else(|| self.if_unsent_folder(inside))
    }

    /// Whether the attempt had something at that path.
    fn was_given(&self, path: &str) -> bool {
        let mut inputs = self.order.inputs.iter();
        inputs.any(|input| Path::new(&input.path).starts_with(path))
            || self.task.outputs.iter().any(|output| output.covers(path) || Path::new(&output.path).starts_with(path))
            || self.project.is_some_and(|project| project.file(path).is_some() || project.has_folder(path))
    }

    fn if_unsent(&self, path: &Path) -> Option<String> {
        let here: PathBuf = normalize(&self.task.base.join(path));
        let name = path
            .to_str()
            .filter(|name| here.exists() && !self.task.base.starts_with(&here) && !self.was_given(name))?;
        let word = shlex::try_quote(name).ok()?;
        Some(match self.task.folder {
            _ if path.starts_with("..") => format!("`{name}` is here but was not sent; add --input {word}"),
            TaskFolder::Project => format!(
                "`{name}` is here but not in the project's snapshot, as it is ignored or this program wrote it; add \
                 --input {word}"
            ),
            _ => {
                format!("`{name}` is here but was not sent; add --input {word}, or --project to send the whole folder")
            }
        })
    }

    /// A task may have wanted to write a new file in a folder that is here.
    fn if_unsent_folder(&self, path: &Path) -> Option<String> {
        let folder = path.parent()?.to_str().filter(|folder| !folder.is_empty() && !folder.starts_with(".."))?;
        if !self.task.base.join(folder).is_dir() || self.was_given(folder) {
            return None;
        }
        Some(match self.task.folder {
            TaskFolder::Project => {
                format!(
                    "the folder `{folder}` is here but not in the snapshot, as it is ignored or tasks made it; have the task make it"
                )
            }
            _ => format!(
                "the folder `{folder}` is here but was not sent; add --project, or --output for what is written there"
            ),
        })
    }
}
