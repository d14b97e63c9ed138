//! One part of a sweep that waits for results, and how its finding is made from them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{FileRef, TaskId, normalize};

use super::Finding;
use super::condition::{Condition, TaskValues, Unmet};
use crate::text::{self, Charset};
use crate::{Position, Problem, params};

/// A part whose finding is missing. Its tasks have the ids with which the sweep was read; `Sweep` gives the others.
#[derive(Clone, Debug)]
pub struct PendingPart {
    pub(super) key: String,
    pub position: Position,
    pub(super) question: Question,
    pub(super) awaited: Vec<TaskId>,
    /// The pending parts, by their indexes, whose tasks this one waits for too.
    pub(super) awaited_parts: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum Question {
    /// What does this glob match? It is spelled from `base`.
    Matches { written: String, glob: FileRef, base: Arc<Path> },
    /// Which values are in this table or file of lines?
    Values(TextFile),
    /// Which tasks are in this output of the task?
    Expansion(TaskId, TextFile),
    /// Is the task to run?
    Condition(TaskId, Condition),
    /// Is there more of this input than tasks have left that the sweep no longer has? No task writes it now. It is named
    /// by its absolute path.
    Input { name: String, file: FileRef },
    /// Does another round follow this one? The condition is missing while the round's tasks are not all known.
    NextRound { round: u32, most: u32, has_until: bool, until: Option<Condition>, sides: Vec<(f64, f64)> },
}

#[derive(Clone, Debug)]
pub(crate) struct TextFile {
    /// What messages call it.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) charset: Charset,
}

/// What a part will add to its sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PartKind {
    /// A task for each value of a parameter.
    Values,
    /// The tasks that one task describes.
    Expansion,
    /// Nothing, but it decides whether a task runs.
    Condition,
    Rounds,
}

type CurrentPaths = Result<Vec<PathBuf>, Problem>;

/// What the awaited tasks have given.
pub struct Evidence<'a> {
    /// A task's values, or `None` if it was skipped.
    pub values_of: &'a dyn Fn(TaskId) -> Option<TaskValues>,
    /// Keeps those of a glob's matches, by their absolute paths, that a run from nothing would have.
    pub keep_current: &'a dyn Fn(&FileRef, Vec<PathBuf>) -> CurrentPaths,
    /// Whether an input, by its absolute path, has a file that is not from a task which the sweep has outgrown.
    pub has_current_file: &'a dyn Fn(&FileRef) -> bool,
}

impl TextFile {
    /// Whether the file is there, and is not just what an earlier run has left.
    fn is_current(&self, evidence: &Evidence) -> Result<bool, Problem> {
        let found = Vec::from_iter(self.path.exists().then(|| self.path.clone()));
        Ok(!(evidence.keep_current)(&FileRef::literal(self.path.to_string_lossy()), found)?.is_empty())
    }
}

impl PendingPart {
    pub(super) fn of(key: &str, position: &Position, question: Question, awaited: Vec<TaskId>) -> Self {
        Self { key: key.into(), position: position.clone(), question, awaited, awaited_parts: Vec::new() }
    }

    /// The part's place among the sweep's findings.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn kind(&self) -> PartKind {
        match self.question {
            Question::Matches { .. } | Question::Values(_) => PartKind::Values,
            Question::Expansion(..) => PartKind::Expansion,
            Question::Condition(..) | Question::Input { .. } => PartKind::Condition,
            Question::NextRound { .. } => PartKind::Rounds,
        }
    }

    /// What is not known yet, as in "the tasks for `parts/*`".
    pub fn subject(&self) -> String {
        match &self.question {
            Question::Matches { written: name, .. } | Question::Values(TextFile { name, .. }) => {
                format!("the tasks for `{name}`")
            }
            Question::Expansion(_, file) => format!("the tasks in `{}`", file.name),
            Question::Condition(_, condition) => format!("the outcome of {}", condition.written()),
            Question::Input { name, .. } => format!("the files in `{name}`"),
            Question::NextRound { round, most, .. } if round < most => {
                format!("the rounds after round {round} (of at most {most})")
            }
            Question::NextRound { round, .. } => format!("the end of round {round}, which is the last"),
        }
    }

    /// The folder and the glob, if the part is a parameter's.
    pub fn glob(&self) -> Option<(Arc<Path>, FileRef)> {
        if let Question::Matches { glob, base, .. } = &self.question {
            Some((base.clone(), glob.clone()))
        } else {
            None
        }
    }

    /// Whether a problem at this position lies in the file that the part adds to its sweep.
    pub fn is_source_of(&self, position: &Position) -> bool {
        matches!(&self.question, Question::Expansion(_, file) if *position.source == *file.name)
    }

    /// The finding, with a sentence on it if it is news to the user. With `is_void`, every awaited task was skipped.
    pub(super) fn find(&self, evidence: &Evidence, is_void: bool) -> Result<(Finding, Option<String>), Problem> {
        let at_part = |problem: Problem| problem.at(&self.position);
        Ok(match &self.question {
            Question::Matches { glob, base, .. } => {
                let whole = |path: &String| normalize(&base.join(path));
                let mut matches = params::search(glob, base).map_err(at_part)?;
                let current = (evidence.keep_current)(&glob.under(base), matches.iter().map(whole).collect());
                let current = BTreeSet::from_iter(current.map_err(at_part)?);
                matches.retain(|path| current.contains(&whole(path)));
                (Finding::Matches(matches), None)
            }
            Question::Values(file) if is_void && !file.is_current(evidence)? => (Finding::Text(String::new()), None),
            Question::Expansion(..) if is_void => (Finding::Text(String::new()), None),
            Question::Input { file, .. } if (evidence.has_current_file)(file) => (Finding::Holds, None),
            Question::Input { name, .. } => (Finding::Unmet(name.clone()), None),
            Question::Values(file) | Question::Expansion(_, file) => {
                (Finding::Text(text::read(&file.path, &file.name, file.charset).map_err(at_part)?), None)
            }
            Question::Condition(_, condition) => match condition.unmet(evidence.values_of) {
                Ok(unmet) => (unmet.map_or(Finding::Holds, |unmet| Finding::Unmet(unmet.clause)), None),
                Err(problem) => (Finding::Faulty(problem.in_one_line()), None),
            },
            &Question::NextRound { round, most, ref until, ref sides, .. } => {
                let unmet = until.as_ref().map(|until| until.unmet(evidence.values_of)).transpose()?;
                let holds = matches!(unmet, Some(None));
                let unmet = unmet.flatten();
                let news = match (until, &unmet) {
                    (Some(until), None) => Some(format!("Round {round} is the last, as {} holds", until.written())),
                    (_, Some(Unmet { clause, .. })) if round == most => {
                        Some(format!("Round {round} is the last that `most` allows, and {clause} does not hold"))
                    }
                    _ => None,
                };
                let sides = sides.iter().copied().chain(unmet.and_then(|unmet| unmet.sides)).collect();
                (Finding::Rounds { done: round, is_over: holds || round == most, sides }, news)
            }
        })
    }
}
