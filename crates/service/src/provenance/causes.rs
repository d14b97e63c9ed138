//! Why tasks are out of date or run again, counted for a message.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_api::documents::count;
use gleaner_model::TaskId;
use gleaner_spec::{Position, Problem, Sweep};

/// How many causes or names a message gives before it says how many more there are.
const SHOWN: usize = 3;
/// Each of a million tasks can have a cause of its own, and only a few are shown.
const MOST_KEPT: usize = 1000;

#[derive(Default)]
pub(super) struct Causes {
    clauses: BTreeMap<String, Tally>,
    /// How many clauses came when there was no more room for new ones.
    unlisted: usize,
    tasks: usize,
}

struct Tally {
    /// How many tasks the clause holds for.
    tasks: usize,
    /// How many other clauses came before it.
    order: usize,
}

impl Causes {
    /// Adds all the causes of one task.
    pub(super) fn add(&mut self, clauses: impl IntoIterator<Item = String>) {
        self.tasks += 1;
        for clause in clauses {
            let order = self.clauses.len();
            if order < MOST_KEPT || self.clauses.contains_key(&clause) {
                self.clauses.entry(clause).or_insert(Tally { tasks: 0, order }).tasks += 1;
            } else {
                self.unlisted += 1;
            }
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.tasks
    }

    /// The cause that came first and then the commonest, each with its number of tasks unless it holds for all. `None`
    /// if there are no tasks.
    pub(super) fn text(&self) -> Option<String> {
        if self.tasks == 0 {
            return None;
        }
        let mut clauses = Vec::from_iter(&self.clauses);
        clauses.sort_by_key(|(_, tally)| (tally.order > 0, Reverse(tally.tasks), tally.order));
        let mut shown = Vec::new();
        for &(clause, &Tally { tasks, .. }) in clauses.iter().take(SHOWN) {
            shown.push(if tasks == self.tasks {
                clause.clone()
            } else {
                format!("{clause} ({})", count(tasks, "task"))
            });
        }
        let more = clauses.len() - shown.len() + self.unlisted;
        if more > 0 {
            shown.push(format!("and {more} more"));
        }
        Some(shown.join("; "))
    }
}

/// The first few names in backticks, and how many more there are.
pub fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(SHOWN);
    let shown = Vec::from_iter(names.take(SHOWN).map(|name| format!("`{name}`"))).join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}

/// A problem at the task's place in its file. A task that flags describe has no place, and its command is not at fault,
/// so the problem is then at the `flag` that is, or else has only its message, which names the file.
pub(crate) fn problem_of(sweep: &Sweep, task: TaskId, flag: Option<&str>, message: String) -> Problem {
    let position = match sweep.position(task) {
        position if position.is_flag() => flag.map(|flag| Position { source: flag.into(), line: 0, column: 0 }),
        position => Some(position.clone()),
    };
    Problem { position, ..Problem::new(message) }
}
