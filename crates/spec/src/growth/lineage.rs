//! Where in a sweep's files some tasks come from, and which findings they rest on.

use gleaner_model::TaskId;

/// What the elements round a `<task>` have to do with the sweep's growth.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The start of the keys of all that is in here.
    pub(crate) key: String,
    /// The value sources of the parameters, by their indexes in the sweep.
    pub(crate) sources: Vec<usize>,
    pub(crate) round: Option<Round>,
    /// The repeat whose `{rounds}` the tasks have.
    pub(crate) follows: Option<usize>,
    /// The task whose output describes these.
    pub(crate) expander: Option<TaskId>,
    /// The tasks are not known until all of these have been found out.
    pub(crate) unknown_until: Vec<Origin>,
    /// A late source has turned out to have no values, so there are no tasks.
    pub(crate) is_void: bool,
    /// Whether the tasks, or their place among the others, depend on findings.
    pub(crate) is_grown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Round {
    /// The index of its repeat in the sweep.
    pub(crate) repeat: usize,
    /// Rounds count from 1.
    pub(crate) number: u32,
}

/// What tasks that are not known yet will come from, by its index in the sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Source(usize),
    Repeat(usize),
}

impl Lineage {
    /// The lineage of what stands at that `step` inside.
    pub(crate) fn inner(&self, step: impl std::fmt::Display) -> Self {
        Self { key: format!("{}/{step}", self.key), ..self.clone() }
    }

    /// Whether a `<task>` in here stands for no task, and only shows what such tasks would be like.
    pub(crate) fn has_no_tasks(&self) -> bool {
        self.is_void || !self.unknown_until.is_empty()
    }
}
