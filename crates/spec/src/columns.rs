//! The columns of a table that a task does not use, such as a sheet's notes.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_model::{Task, TaskId};

use super::Sweep;
use super::axis::Axis;
use super::reader::Scope;

/// These say when and where a task runs, and never what it gives.
const FOR_SCHEDULING: [&str; 11] =
    ["cost", "timeout", "retries", "priority", "groups", "after", "host", "requires", "rank", "uses", "replicate"];

/// `scope` is a `<task>` and the elements round it.
pub(super) fn unused(axes: &[Arc<Axis>], scope: &Scope) -> Vec<String> {
    let variables = scope.iter().flat_map(|element| element.children_named("env"));
    let attributes = scope.iter().copied().chain(variables).flat_map(|element| &element.attributes);
    let texts = Vec::from_iter(attributes.filter(|attribute| !FOR_SCHEDULING.contains(&attribute.name.as_str())));
    let is_used = |name: &str| {
        let (hole, variable) = (format!("{{{name}}}"), Task::variable_for(name));
        texts.iter().any(|text| text.value.contains(&hole) || text.value.contains(&variable))
    };
    let columns = axes.iter().flat_map(|axis| &axis.columns);
    columns.filter(|column| column.is_of_a_table && !is_used(&column.name)).map(|column| column.name.clone()).collect()
}

impl Sweep {
    /// The task still has them in its environment.
    pub fn unused_columns(&self, id: TaskId) -> &[String] {
        &self.block(id).unused_columns
    }

    /// Its families, and those that it would have without its unused columns. Only a sweep that had one of them can
    /// have left a result for it.
    pub fn related_families(&self) -> BTreeSet<String> {
        let bare = self.blocks.iter().map(|block| block.form.family_without(&block.unused_columns));
        bare.chain(self.families()).collect()
    }
}
