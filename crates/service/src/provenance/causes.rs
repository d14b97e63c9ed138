//! Why tasks are out of date or run again, counted for a message.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_api::documents::count;

const SHOWN: usize = 3;
/// Each of a million tasks can have a cause of its own, and only a few are shown.
const MOST_KEPT: usize = 1000;

#[derive(Default)]
pub(super) struct Causes {
    /// How many tasks each clause holds for, and in what order it came.
    clauses: BTreeMap<String, (usize, usize)>,
    unlisted: usize,
    tasks: usize,
}

impl Causes {
    /// For one task.
    pub(super) fn add(&mut self, clauses: impl IntoIterator<Item = String>) {
        self.tasks += 1;
        for clause in clauses {
            let next = self.clauses.len();
            if next < MOST_KEPT || self.clauses.contains_key(&clause) {
                self.clauses.entry(clause).or_insert((0, next)).0 += 1;
            } else {
                self.unlisted += 1;
            }
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.tasks
    }

    /// The first few, each with its number of tasks unless it holds for all. `None` if there are no tasks.
    pub(super) fn text(&self) -> Option<String> {
        let mut clauses = Vec::from_iter(&self.clauses);
        clauses.sort_by_key(|&(_, &(tasks, order))| (order > 0, Reverse(tasks), order));
        let counted = |&(clause, &(tasks, _)): &(&String, &(usize, usize))| match tasks == self.tasks {
            true => clause.clone(),
            false => format!("{clause} ({})", count(tasks, "task")),
        };
        let mut shown = Vec::from_iter(clauses.iter().take(SHOWN).map(counted));
        let more = clauses.len() - shown.len() + self.unlisted;
        shown.extend((more > 0).then(|| format!("and {more} more")));
        (self.tasks > 0).then(|| shown.join("; "))
    }
}

pub(super) fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(SHOWN);
    let shown: Vec<String> = names.take(SHOWN).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
