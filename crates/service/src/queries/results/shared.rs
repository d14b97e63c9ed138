//! The values that a table shows when none is named.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::{TaskResult, TaskState};

use super::order::Cell;
use super::{ValueQuery, rows};
use crate::queries::task_list::Listing;
use crate::{ServiceError, TaskList};

/// So many tasks, spread evenly over a larger sweep, stand for all of it.
const MOST_TASKS_READ: usize = 500;
const MOST_SHOWN: usize = 20;
/// A longer value, such as a series, would crowd out the others.
const LONGEST_SHOWN: usize = 100;

/// The values that most of the listed tasks have, among those that succeeded and have any. While none has succeeded,
/// those that failed count. The names of all their values are added to `found`.
pub(super) fn names(
    list: &TaskList,
    listing: &Listing,
    found: &mut BTreeSet<String>,
) -> Result<Vec<String>, ServiceError> {
    let in_states = |states: &[TaskState]| {
        Vec::from_iter(listing.tasks.iter().copied().filter(|&task| states.contains(&list.state(task))))
    };
    let mut ended = in_states(&[TaskState::Done, TaskState::Reused]);
    if ended.is_empty() {
        ended = in_states(&[TaskState::Failed]);
    }
    let step = ended.len().div_ceil(MOST_TASKS_READ).max(1);
    let sample = Vec::from_iter(ended.into_iter().step_by(step));
    let mut page = rows::empty_page(list);
    rows::add(list, listing, &sample, &ValueQuery { names: Vec::new(), all: true }, &mut page)?;
    page.results.retain(|row| !row.values.is_empty());

    let mut counts = BTreeMap::<&String, usize>::new();
    for (name, value) in page.results.iter().flat_map(|row| &row.values) {
        *counts.entry(name).or_default() += usize::from(value.get().len() <= LONGEST_SHOWN);
    }
    let is_echo = |name: &str| page.results.iter().all(|row| repeats_parameter(row, name));
    let echoes = Vec::from_iter(page.param_names.iter().filter(|name| is_echo(name)));
    counts.retain(|name, count| 2 * *count > page.results.len() && !echoes.contains(name));
    found.extend(page.value_names.iter().filter(|name| !echoes.contains(name)).cloned());
    Ok(counts.into_keys().take(MOST_SHOWN).cloned().collect())
}

/// Whether the task's value of that name, if it has one, only says what its parameter does.
fn repeats_parameter(row: &TaskResult, name: &str) -> bool {
    row.values
        .get(name)
        .is_none_or(|value| Cell::of_value(value) == row.params.get(name).and_then(|it| Cell::of_text(it)))
}
