//! The XML that a task `expands` to.
//!
//! A host has written it, so it may only add tasks, and those may use only what the user has given to that task: its
//! folder, its inputs, and the variables that the user's own files name.

use std::path::Path;

use gleaner_model::{Bytes, FileRef, Task, TaskId};

use crate::growth::part::TextFile;
use crate::source::Document;
use crate::text::Charset;
use crate::xml::reader::Reader;
use crate::xml::{self, Element, schema};
use crate::{Position, Problem, Problems};

/// How many times a task that was expanded to may expand in turn.
const DEEPEST: usize = 100;
/// The texts are stored with the sweep each time that it grows.
const MOST_TEXT: Bytes = Bytes(64 << 20);

/// A task's `expands`, whose file has not been taken in.
#[derive(Debug)]
pub(crate) struct Expansion {
    pub(crate) key: String,
    pub(crate) task: TaskId,
    pub(crate) file: TextFile,
    /// Why the file was refused, if it has been written.
    pub(crate) fault: Option<String>,
}

impl Expansion {
    pub(super) fn of(key: String, id: TaskId, task: &Task, file: &str, reader: &Reader) -> Self {
        let path = gleaner_model::normalize(&task.base.join(file));
        let name = path.strip_prefix(&reader.context.folder).unwrap_or(&path).display().to_string();
        Self { key, task: id, file: TextFile { name, path, charset: Charset::Declared }, fault: None }
    }

    /// The document that the file's `text` gives. `depth` counts the expansions that have led to it, and `total` is the
    /// size of all such texts so far.
    pub(super) fn document(
        &self,
        text: &str,
        task: &Task,
        (depth, total): (usize, Bytes),
        problems: &mut Problems,
    ) -> Option<Document> {
        let whole = Position::whole(&self.file.name);
        if depth >= DEEPEST {
            let problem = whole.problem(format!("tasks have expanded to tasks {DEEPEST} times over"));
            problems.error(problem.suggest("give the recursion an end, or use <repeat>"));
            return None;
        }
        if total > MOST_TEXT {
            let problem = whole.problem(format!("the files that tasks expand to are larger than {MOST_TEXT} in all"));
            problems.error(problem.suggest("write many tasks as a <sweep> over a <table>"));
            return None;
        }
        if text.trim().is_empty() {
            return None;
        }
        let parsed = xml::parse(text, &self.file.name, problems);
        let mut root = problems.record(parsed)?;
        if root.name == "tasks" {
            root = Element { children: vec![root], ..Element::new("apst", whole) };
        }
        schema::check(&root, problems);
        for section in root.children.iter().filter(|section| root.name == "apst" && section.name != "tasks") {
            let problem = section.position.problem(format!("a task's output cannot add <{}>", section.name));
            problems.error(problem.suggest("write only <tasks>, and put the rest in the sweep's own file"));
        }
        Some(Document { root, base: task.base.clone(), is_foreign: false, addition: None, key: self.key.clone() })
    }
}

/// Whether a task that the `expander` has written may read that file, which is named by its absolute path.
pub(crate) fn may_read(expander: &Task, file: &FileRef) -> bool {
    let is_given = |input: &FileRef| input == file || input.covers(file.root());
    Path::new(file.root()).starts_with(&expander.base)
        || expander.inputs.iter().any(|input| is_given(&input.under(&expander.base)))
}

/// Refuses a task that the `expander` has written, if it reaches beyond what that was given.
pub(crate) fn check_reach(task: &Task, expander: &Task, position: &Position, problems: &mut Problems) {
    let environment = task.environment.as_ref().filter(|file| !file.contains("://")).map(FileRef::literal);
    let is_beyond = |file: &&FileRef| file.path.starts_with('~') || !may_read(expander, &file.under(&task.base));
    if let Some(input) = task.inputs.iter().chain(&environment).find(is_beyond) {
        problems.error(beyond_reach(&input.path, position));
    }
    let is_outside = |file: &&FileRef| !Path::new(file.under(&task.base).root()).starts_with(&expander.base);
    if let Some(output) = task.outputs.iter().find(is_outside) {
        let problem = position.problem(format!("`{}` is outside the folder of the task that wrote this", output.path));
        problems.error(problem.suggest("write it inside that folder"));
    }
}

pub(crate) fn beyond_reach(path: &str, position: &Position) -> Problem {
    let problem = position.problem(format!("`{path}` is outside the folder of the task that wrote this"));
    problem.suggest("give it to that task as an input too")
}
