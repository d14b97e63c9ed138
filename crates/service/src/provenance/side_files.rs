//! Telling a file that a command reads from one that it writes without declaring it, such as a log or a database. Only
//! the first kind is depended on. gleaner does not see who writes, so it goes by how the file changed while attempts ran.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{ChangeDuringRun, ProgramId, ProvenanceEntry, Subject};
use gleaner_store::{Store, StoreError};

/// A file that attempts found in so many states, and that changed under each, is not being edited by hand.
const STATES_OF_A_BUSY_FILE: usize = 3;

/// What one program's attempts saw of one file.
#[derive(Default)]
struct Sightings {
    /// How many more saw it change than did not.
    balance: i64,
    /// The first few states that it changed from.
    states: BTreeSet<String>,
    is_source: bool,
}

#[derive(Default)]
pub(super) struct SideFiles(BTreeMap<(ProgramId, Subject), Sightings>);

impl SideFiles {
    pub(super) fn has_seen_changes(&self) -> bool {
        !self.0.is_empty()
    }

    /// So many of the program's results have this part. All that changed are to be counted before any that did not.
    pub(super) fn count(&mut self, program: ProgramId, part: &ProvenanceEntry, results: i64) {
        let key = (program, part.subject.clone());
        if !part.seen.meanwhile.is_unchanged() {
            let sightings = self.0.entry(key).or_default();
            sightings.balance += results;
            sightings.is_source |= part.is_source() || part.is_the_users_program();
            if sightings.states.len() < STATES_OF_A_BUSY_FILE {
                sightings.states.insert(part.seen.state.clone());
            }
        } else if let Some(sightings) = self.0.get_mut(&key) {
            sightings.balance -= results;
        }
    }

    /// Whether the program's tasks write the file that this part of one of their results is about.
    pub(super) fn is_written(
        &self,
        program: ProgramId,
        part: &ProvenanceEntry,
        store: &Store,
    ) -> Result<bool, StoreError> {
        let sightings = if self.0.is_empty() { None } else { self.0.get(&(program, part.subject.clone())) };
        match sightings {
            _ if part.is_absent() => store.results().is_side_file(&part.subject),
            Some(it) if it.balance > 0 => Ok(it.states.len() == STATES_OF_A_BUSY_FILE && !it.is_source
                || store.results().is_side_file(&part.subject)?),
            Some(_) => Ok(false),
            // A checkpoint's attempt is not counted.
            None => Ok(part.seen.meanwhile == ChangeDuringRun::Written),
        }
    }

    /// The tasks have just run again because files had changed under them. Those that did so once more are theirs.
    pub(super) fn learn_from_a_repeat(&self, store: &Store) -> Result<(), StoreError> {
        let mut theirs = self.0.iter().filter(|(_, sightings)| sightings.balance > 0 && !sightings.is_source);
        theirs.try_for_each(|((_, subject), _)| store.results().add_side_file(subject))
    }
}
