//! Whether an edit of a column that a task's command does not use counts as a change. The task has every parameter in
//! its environment, so it may read the column from there.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{FileRef, Observation, Provenance};
use gleaner_protocol::content_of;
use gleaner_store::Digest;

use super::named_by;
use crate::data::gather::TaskInputs;
use crate::data::inputs::sendable;
use crate::submit::version::LoadedSweep;

#[derive(Default)]
pub(super) struct UnusedColumns {
    /// The bare identities that several tasks share. Such tasks differ only in unused columns, so those must matter.
    alike: OnceCell<BTreeSet<Digest>>,
    /// Whether each project that has been looked through has code that may read parameters.
    in_projects: RefCell<BTreeMap<Arc<Path>, bool>>,
}

impl UnusedColumns {
    /// Whether there is any sign that the task reads the column. `states` are the column's value then and now.
    pub(super) fn may_be_read(
        &self,
        column: &str,
        task_inputs: &TaskInputs,
        recorded: &Provenance,
        states: (Option<&Observation>, Option<&Observation>),
    ) -> bool {
        let TaskInputs { loaded: LoadedSweep { sweep, identities }, id, task, .. } = *task_inputs;
        let alike = self.alike.get_or_init(|| {
            let mut seen = BTreeSet::new();
            sweep.workload.tasks().filter_map(|id| identities.bare(id)).filter(|&bare| !seen.insert(bare)).collect()
        });
        // A number is in a sheet for some purpose. That is known if a range takes it as an end.
        let is_number = |seen: &Observation| seen.state.parse::<f64>().is_ok() && !sweep.bounds_a_range(id, column);
        let is_mentioned =
            |text: &String| text.matches("GLEANER_PARAM").count() > text.matches("${GLEANER_PARAM_").count();
        // A file that cannot be read is found by the comparison of inputs.
        let is_mentioned_in = |path: &Path| {
            fs::metadata(path).and_then(|found| content_of(path, &found)).is_ok_and(|it| it.reads_parameters)
        };
        let has_mention = |input: &FileRef| {
            task_inputs
                .gather(input)
                .is_ok_and(|found| found.items.iter().any(|item| is_mentioned_in(&task.base.join(&item.path))))
        };
        identities.bare(id).is_some_and(|bare| alike.contains(&bare))
            || matches!(states, (Some(then), Some(now)) if is_number(then) && is_number(now))
            || task.argv.iter().chain(task.env.iter().map(|(_, value)| value)).any(is_mentioned)
            || named_by(task, None).lists_environment
            || recorded.0.iter().any(|part| part.seen.reads_parameters)
            || sendable(sweep, task).any(has_mention)
            || task_inputs.project().ok().flatten().is_some_and(|project| {
                let mut known = self.in_projects.borrow_mut();
                let has_mention = || project.code().any(|path| is_mentioned_in(&task.base.join(path)));
                *known.entry(task.base.clone()).or_insert_with(has_mention)
            })
    }
}
