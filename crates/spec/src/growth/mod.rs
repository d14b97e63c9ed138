//! Sweeps that grow as they run: parameters over tasks' outputs, `expands`, `if` and `<repeat>`.
//!
//! A sweep is read from its files and its [`Findings`]. A *part* whose finding is missing is *pending*: its tasks are not
//! in the sweep, and those that depend on it are *deferred*. Whoever runs the sweep makes the finding once the awaited
//! tasks are done, records it with `SweepSource::record`, and reads the sweep again. Start at [`Sweep::due_parts`].
//!
//! | Step in reading | Files |
//! |---|---|
//! | Telling which sources tasks write | `late_sources` |
//! | Making the tasks that findings give | `params/late.rs`, `tasks/walk.rs` and `tasks/generated.rs`, which note each one's `lineage` |
//! | Having them wait for what they came from | `ordering` |
//! | Listing the pending parts, and the tasks that may depend on them | `pending`, by the `shape` of their files and names |
//! | Deciding which tasks are deferred or skipped | `outcomes`, with each task's `condition` |
//!
//! Forecasts read the sweep with a `guess` in place of each missing finding.

mod condition;
mod findings;
mod guess;
pub(crate) mod late_sources;
pub(crate) mod lineage;
pub(crate) mod ordering;
mod outcomes;
pub(crate) mod part;
mod pending;
pub(crate) mod shape;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use condition::TaskValues;
pub use findings::{Finding, Findings};
use gleaner_model::{FileRef, Task, TaskId};
pub use guess::{Ground, Guess};
pub(crate) use outcomes::work_out;
pub use part::{Evidence, PartKind, PendingPart};

use crate::{Position, Problem, Sweep, relative_paths};

/// How a sweep stands with its findings. Tasks have the ids with which it was read.
#[derive(Debug, Default)]
pub(crate) struct Growth {
    /// Whether the sweep has any part that depends on results, pending or not.
    has_parts: bool,
    pending: Vec<PendingPart>,
    /// Each deferred task, with the index of a part that it waits for.
    deferred: BTreeMap<TaskId, usize>,
    /// Each skipped task, with why.
    skipped: BTreeMap<TaskId, Arc<str>>,
    /// The tasks that fail without running, each with why.
    faulty: BTreeMap<TaskId, String>,
    stand_ins: Vec<StandIn>,
    /// The late sources that have turned out to have no values, as they are written.
    empty_sources: Vec<String>,
    has_findings: bool,
    /// The first ordinal at which tasks that are not known may come to stand.
    first_gap: Option<usize>,
}

/// What the tasks of one `<task>` will be like, while they are not known.
#[derive(Debug)]
pub struct StandIn {
    pub position: Position,
    /// Its files are globs wherever they depend on what is not known, and other texts have a `*` there.
    pub task: Task,
    /// The files that its command may name.
    pub named: Vec<FileRef>,
}

impl StandIn {
    fn of(marked: &Task, position: &Position) -> Self {
        let globs = |files: &[FileRef]| Vec::from_iter(files.iter().map(shape::as_glob));
        let paths = relative_paths(marked);
        let named = Vec::from_iter(paths.files.into_iter().chain(paths.folders.into_iter().map(FileRef::literal)));
        let task = Task {
            name: shape::with_stars(&marked.name),
            argv: marked.argv.iter().map(|word| shape::with_stars(word)).collect(),
            params: marked.params.iter().map(|(name, value)| (name.clone(), shape::with_stars(value))).collect(),
            inputs: globs(&marked.inputs),
            outputs: globs(&marked.outputs),
            environment: marked.environment.clone().filter(|file| !shape::has_marks(file)),
            ..marked.clone()
        };
        Self { position: position.clone(), task, named: globs(&named) }
    }
}

impl Sweep {
    /// Whether some of the sweep's tasks depend on results to exist, or to run.
    pub fn may_grow(&self) -> bool {
        self.growth().has_parts
    }

    /// Whether the task is one of those that findings have added.
    pub fn is_grown(&self, id: TaskId) -> bool {
        self.array_of(id).lineage().is_grown
    }

    /// The parts whose findings are missing. Without any, all of the sweep's tasks are known.
    pub fn pending_parts(&self) -> &[PendingPart] {
        &self.growth().pending
    }

    /// Which of the sweep's tasks are not known yet, as in "the tasks for `parts/*`". `None` if all are.
    pub fn unknown(&self) -> Option<String> {
        let adding = self.pending_parts().iter().filter(|part| part.kind() != PartKind::Condition);
        let mut subjects = Vec::from_iter(adding.map(PendingPart::subject));
        subjects.dedup();
        match &subjects[..] {
            [] => None,
            [only] => Some(only.clone()),
            [first, second] => Some(format!("{first} and {second}")),
            [first, others @ ..] => Some(format!("{first} and {} more parts", others.len())),
        }
    }

    /// The pending parts whose findings can be made, as their awaited tasks have results or are skipped.
    pub fn due_parts(&self, mut has_result: impl FnMut(TaskId) -> bool) -> Vec<&PendingPart> {
        let Growth { pending, deferred, skipped, faulty, .. } = self.growth();
        // The last task is the likeliest not to be done.
        let mut is_over = |task: &TaskId| {
            !faulty.contains_key(task)
                && (skipped.contains_key(task) || !deferred.contains_key(task) && has_result(self.id_of(*task)))
        };
        pending
            .iter()
            .filter(|part| part.awaited_parts.is_empty() && part.awaited.iter().rev().all(&mut is_over))
            .collect()
    }

    /// The known tasks that the part waits for.
    pub fn awaited_by<'a>(&'a self, part: &'a PendingPart) -> impl Iterator<Item = TaskId> + 'a {
        part.awaited.iter().map(|&task| self.id_of(task))
    }

    /// The other pending parts that it waits for.
    pub fn parts_awaited_by<'a>(&'a self, part: &'a PendingPart) -> impl Iterator<Item = &'a PendingPart> {
        part.awaited_parts.iter().map(|&index| &self.growth().pending[index])
    }

    /// The task whose `if` or `expands` the part is.
    pub fn owner_of(&self, part: &PendingPart) -> Option<TaskId> {
        match part.question {
            part::Question::Expansion(task, _) | part::Question::Condition(task, _) => Some(self.id_of(task)),
            _ => None,
        }
    }

    /// Makes the finding of a part that is due, with a sentence on it if it is news to the user.
    pub fn find(&self, part: &PendingPart, evidence: &Evidence) -> Result<(Finding, Option<String>), Problem> {
        let is_skipped = |task: &TaskId| self.growth().skipped.contains_key(task);
        let values_of = |task| if is_skipped(&task) { None } else { (evidence.values_of)(self.id_of(task)) };
        part.find(&Evidence { values_of: &values_of, ..*evidence }, part.awaited.iter().all(is_skipped))
    }

    /// A pending part that the task has to wait for, if there is one.
    pub fn deferred_by(&self, id: TaskId) -> Option<&PendingPart> {
        let growth = self.growth();
        if growth.deferred.is_empty() { None } else { Some(&growth.pending[*growth.deferred.get(&self.as_read(id))?]) }
    }

    /// Why the task is skipped, if it is.
    pub fn skip_reason(&self, id: TaskId) -> Option<&str> {
        let skipped = &self.growth().skipped;
        if skipped.is_empty() { None } else { Some(skipped.get(&self.as_read(id))?) }
    }

    pub fn skipped(&self) -> impl Iterator<Item = TaskId> {
        self.growth().skipped.keys().map(|&task| self.id_of(task))
    }

    /// Why the task fails without running, if it does.
    pub fn fault_of(&self, id: TaskId) -> Option<&str> {
        let faulty = &self.growth().faulty;
        if faulty.is_empty() { None } else { Some(faulty.get(&self.as_read(id))?) }
    }

    /// Whether tasks that are not known may come to stand before this one.
    pub fn may_move(&self, id: TaskId) -> bool {
        self.growth().first_gap.is_some_and(|gap| self.workload.ordinal(id) >= gap)
    }

    /// The globs and files of parameters that have turned out to have no values.
    pub fn empty_sources(&self) -> &[String] {
        &self.growth().empty_sources
    }

    /// Whether results have had a say in which tasks there are.
    pub fn rests_on_results(&self) -> bool {
        self.growth().has_findings
    }

    /// One for each `<task>` whose tasks are not known yet.
    pub fn stand_ins(&self) -> &[StandIn] {
        &self.growth().stand_ins
    }
}
