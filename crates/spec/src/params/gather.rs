//! One task for several rows. A task that writes `{sample:all}` gathers that parameter's values. A task that reads
//! and writes by only some columns of a table is made once for each of their values, and not once for each row.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::Task;

use super::value_list::LONGEST_RANGE_IN_LIST;
use super::{Axis, Column};
use crate::Problems;
use crate::xml::placeholder::{mentions, names_in};

/// The texts of a `<task>` that decide what it gathers.
pub(crate) struct TaskTexts<'a> {
    /// Every attribute in which placeholders count.
    pub(crate) all: Vec<&'a str>,
    /// The command and the inputs.
    pub(crate) reading: Vec<&'a str>,
    /// Whether two tasks with the same values would clash, in an output or in their id.
    pub(crate) must_be_unique: bool,
}

impl TaskTexts<'_> {
    /// Whether the task needs one value of the column.
    fn varies_by(&self, column: &Column) -> bool {
        let variable = Task::variable_for(column.name());
        self.all.iter().any(|text| {
            let is_plain = text.contains(&format!("{{{}}}", column.name()));
            is_plain || text.contains(&variable) || names_in(text).any(|found| found == (column.name(), false))
        })
    }

    fn gathers(&self, column: &Column) -> bool {
        self.all.iter().any(|text| names_in(text).any(|found| found == (column.name(), true)))
    }

    /// Whether rows that agree in the `keys` are one task, though nothing is gathered by name. A task that has none of
    /// them in its command or inputs may rather read every column from its environment, and lack one in an output.
    fn reads_by(&self, keys: &[&Arc<Column>]) -> bool {
        let reads = |key: &&Arc<Column>| self.reading.iter().any(|text| mentions(text, key.name()));
        self.must_be_unique && keys.iter().any(reads)
    }
}

/// The axes as the task has them. `None` if it gathers nothing.
pub(crate) fn axes_for(task: &TaskTexts, axes: &[Arc<Axis>], problems: &mut Problems) -> Option<Vec<Arc<Axis>>> {
    let gathered = Vec::from_iter(axes.iter().map(|axis| gather(task, axis, problems)));
    gathered.iter().any(Option::is_some).then(|| {
        gathered.into_iter().zip(axes).map(|(gathered, axis)| gathered.map_or_else(|| axis.clone(), Arc::new)).collect()
    })
}

fn gather(task: &TaskTexts, axis: &Axis, problems: &mut Problems) -> Option<Axis> {
    let (keys, others): (Vec<_>, Vec<_>) = axis.columns.iter().partition(|column| task.varies_by(column));
    let lists = Vec::from_iter(others.iter().copied().filter(|column| task.gathers(column)));
    let is_of_a_sheet = |column: &&Arc<Column>| column.is_of_a_table() || column.is_of_a_pattern();
    let is_implied = !others.is_empty() && others.iter().all(is_of_a_sheet) && task.reads_by(&keys);
    if lists.is_empty() && !is_implied {
        return None;
    }
    if let Some(list) = lists.first().filter(|_| axis.len() > LONGEST_RANGE_IN_LIST) {
        let message = format!("`{}` has {} values, too many to gather", list.name(), axis.len());
        problems.error(list.position().problem(message).suggest("name their files with a glob"));
        return Some(Axis::of(axis.columns.iter().map(|column| column.picked(&Arc::default()))));
    }

    let row_of = |columns: &[&Arc<Column>], row| Vec::from_iter(columns.iter().map(|column| column.value(row)));
    let mut numbers = BTreeMap::new();
    let mut groups: Vec<Vec<u32>> = Vec::new();
    let mut listed = BTreeSet::new();
    for row in 0..axis.len() {
        let group = *numbers.entry(row_of(&keys, row)).or_insert(groups.len());
        groups.resize(numbers.len(), Vec::new());
        if listed.insert((group, row_of(&lists, row))) {
            groups[group].push(row as u32);
        }
    }
    if lists.is_empty() && groups.len() as u64 == axis.len() {
        return None;
    }
    let first_rows = groups.iter().map(|rows| rows[0]).collect();
    let groups = groups.into();
    let keys = keys.into_iter().map(|key| key.picked(&first_rows));
    Some(Axis::of(keys.chain(lists.into_iter().map(|list| list.gathered(&groups)))))
}
