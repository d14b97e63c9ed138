//! Telling a file that a command reads from one that it writes without declaring it, such as a log or a database. Only
//! the first kind is depended on. gleaner does not see who writes, so it goes by how the file changed while attempts
//! ran.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{ChangeDuringRun, ProgramId, ProvenanceEntry, Subject};
use gleaner_store::{Store, StoreError};

/// A file that attempts found in so many states, and that changed under each, is not being edited by hand.
const STATES_OF_A_BUSY_FILE: usize = 3;

/// What the attempts of one program saw of one file.
#[derive(Default)]
struct FileChanges {
    /// How many more attempts saw the file change than did not.
    balance: i64,
    /// The first few states that the file changed from.
    states: BTreeSet<String>,
    /// The file is source code or the user's program, so a change is most likely an edit.
    is_source: bool,
}

#[derive(Default)]
pub(super) struct SideFiles(BTreeMap<(ProgramId, Subject), FileChanges>);

impl SideFiles {
    pub(super) fn has_seen_changes(&self) -> bool {
        !self.0.is_empty()
    }

    /// Notes that so many of the program's `results` have this part. All parts that changed while their attempts ran
    /// are to be counted before any that did not.
    pub(super) fn count(&mut self, program: ProgramId, part: &ProvenanceEntry, results: i64) {
        let key = (program, part.subject.clone());
        if !part.seen.meanwhile.is_unchanged() {
            let changes = self.0.entry(key).or_default();
            changes.balance += results;
            changes.is_source |= part.is_source() || part.is_the_users_program();
            if changes.states.len() < STATES_OF_A_BUSY_FILE {
                changes.states.insert(part.seen.state.clone());
            }
        } else if let Some(changes) = self.0.get_mut(&key) {
            changes.balance -= results;
        }
    }

    /// Whether the program's tasks write the file that this part of one of their results is about.
    pub(super) fn is_written(
        &self,
        program: ProgramId,
        part: &ProvenanceEntry,
        store: &Store,
    ) -> Result<bool, StoreError> {
        let changes = if self.0.is_empty() { None } else { self.0.get(&(program, part.subject.clone())) };
        match changes {
            _ if part.is_absent() => store.results().is_side_file(&part.subject),
            Some(it) if it.balance > 0 => Ok(it.states.len() == STATES_OF_A_BUSY_FILE && !it.is_source
                || store.results().is_side_file(&part.subject)?),
            Some(_) => Ok(false),
            // A checkpoint's attempt is not counted.
            None => Ok(part.seen.meanwhile == ChangeDuringRun::Written),
        }
    }

    /// For tasks that have just run again because files had changed under them: the files that did so once more are
    /// recorded as written by the tasks.
    pub(super) fn learn_from_a_repeat(&self, store: &Store) -> Result<(), StoreError> {
        for ((_, subject), changes) in &self.0 {
            if changes.balance > 0 && !changes.is_source {
                store.results().add_side_file(subject)?;
            }
        }
        Ok(())
    }
}
