//! What a run has found out about the parts of its sweep that depend on results. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Each part is known by a key, which is its place in the sweep's files. So findings hold only while those files are as
/// they were read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// The globs, tables and files of lines that tasks of the sweep write.
    late_sources: BTreeSet<String>,
    found: BTreeMap<String, Finding>,
}

/// The answer that one part has waited for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// What a parameter's glob matches.
    Matches(Vec<String>),
    /// A table, a file of lines, or the XML that a task `expands` to.
    Text(String),
    /// A task's `if` holds, or its input is there.
    Holds,
    /// It does not, because of this clause, or this input is not there.
    Unmet(String),
    /// The task whose `if` or `expands` this is fails, for this reason.
    Faulty(String),
    /// So many rounds of a `<repeat>` are done. `sides` are the two numbers that its `until` has compared after each.
    Rounds { done: u32, is_over: bool, sides: Vec<(f64, f64)> },
}

impl Findings {
    pub(crate) fn is_late(&self, key: &str) -> bool {
        self.late_sources.contains(key)
    }

    pub(crate) fn mark_late(&mut self, key: String) {
        self.late_sources.insert(key);
    }

    pub fn get(&self, key: &str) -> Option<&Finding> {
        self.found.get(key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Finding)> {
        self.found.iter()
    }

    /// The findings of the parts whose keys are that text and one more step.
    pub(super) fn with_prefix(&self, start: &str) -> impl Iterator<Item = &Finding> + use<'_> {
        let start = start.to_owned();
        let near = self
            .found
            .range(start.clone()..)
            .map_while(move |(key, it)| Some((key.strip_prefix(&start)?.contains('/'), it)));
        near.filter(|(is_deeper, _)| !is_deeper).map(|(_, finding)| finding)
    }

    pub(crate) fn insert(&mut self, key: String, finding: Finding) {
        self.found.insert(key, finding);
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.found.clear();
    }

    /// Whether both have the same answers.
    pub fn agree_with(&self, other: &Self) -> bool {
        self.found == other.found
    }
}
