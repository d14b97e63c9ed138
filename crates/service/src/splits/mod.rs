//! Divisible loads in the service. A *split* is one task with one result, whose attempts each do a chunk of it.
//!
//! Start at [`LiveSplits`], which is what the loop knows of a sweep's splits. The engine says where chunks begin and end.
//! `source` finds the file's records, `sending` puts a chunk on its host, and `collecting` brings its output to the
//! `ledger`, which keeps what is finished and has `joining` put it in order. With the last chunk, the joined output is
//! published like any other. `setup` does what comes before the first chunk.

pub(crate) mod collecting;
mod joining;
pub(crate) mod ledger;
pub(crate) mod sending;
pub(crate) mod setup;
pub(crate) mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_api::documents::SplitProgress;
use gleaner_model::TaskId;
use gleaner_scheduler::tasks::TaskStates;

use self::ledger::LedgerState;
use self::source::SplitFile;

/// A sweep's splits that have been set up.
#[derive(Default)]
pub(crate) struct LiveSplits {
    /// The file of each, if it has one, or why it could not be set up.
    files: BTreeMap<TaskId, Result<Option<Arc<SplitFile>>, String>>,
    states: BTreeMap<TaskId, LedgerState>,
}

impl LiveSplits {
    /// `None` unless the split has been set up.
    pub(crate) fn file(&self, task: TaskId) -> Option<&Result<Option<Arc<SplitFile>>, String>> {
        self.files.get(&task)
    }

    pub(crate) fn set_file(&mut self, task: TaskId, file: Result<Option<Arc<SplitFile>>, String>) {
        self.files.insert(task, file);
    }

    /// Takes in how the split's ledger stood at some moment, and gives the latest that is known of that edition. Chunks
    /// are collected side by side, so word of them can come in any order.
    pub(crate) fn update(&mut self, task: TaskId, state: LedgerState) -> &LedgerState {
        let known = self.states.entry(task).or_insert_with(|| state.clone());
        if known.progress.edition != state.progress.edition || known.progress.chunks < state.progress.chunks {
            *known = state;
        }
        known
    }

    /// The edition that the split has been set up with.
    pub(crate) fn edition(&self, task: TaskId) -> Option<u64> {
        self.states.get(&task).filter(|_| self.files.contains_key(&task)).map(|state| state.progress.edition)
    }

    /// Lets go of the file of a split that has its result.
    pub(crate) fn finish(&mut self, task: TaskId) {
        self.files.remove(&task);
        self.states.remove(&task);
    }

    pub(crate) fn progress_of(&self, task: TaskId) -> Option<&SplitProgress> {
        self.states.get(&task).map(|state| &state.progress)
    }

    pub(crate) fn progress(&self, states: &TaskStates) -> Vec<SplitProgress> {
        let unfinished = self.states.iter().filter(|&(&task, _)| states.has(task) && !states.of(task).has_result());
        unfinished.map(|(_, state)| state.progress.clone()).collect()
    }
}
