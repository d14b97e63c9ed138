//! Tells the programs and files that are a node's own from those that it shares with the login host. The login host cannot
//! say later whether the former have changed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gleaner_model::{ProvenanceEntry, Subject};
use gleaner_protocol::observe;

/// For so long, NFS may show a node a file as it was before an edit.
const SECONDS_IN_A_CACHE: i64 = 60;

/// What is known of one job's node.
pub(super) struct NodesOwn {
    /// A file that has changed here after this second may be shared, though the node saw it otherwise.
    settled_by: i64,
    shares_disk: bool,
    /// The answer for each path and state that the node has shown.
    known: Mutex<BTreeMap<(String, String), bool>>,
}

impl NodesOwn {
    /// For a job that has just been submitted.
    pub(super) fn new(shares_disk: bool) -> Self {
        let settled_by = jiff::Timestamp::now().as_second() - SECONDS_IN_A_CACHE;
        Self { settled_by, shares_disk, known: Mutex::default() }
    }

    /// Whether `mark` would touch no file.
    pub(super) fn knows(&self, entries: &[ProvenanceEntry]) -> bool {
        let known = self.known();
        entries.iter().filter_map(question).all(|(key, _)| known.contains_key(&key))
    }

    /// Marks what the login host lacks or has another version of.
    pub(super) fn mark(&self, entries: &mut [ProvenanceEntry]) {
        for entry in entries {
            let Some((key, here)) = question(entry) else { continue };
            let known = self.known().get(&key).copied();
            entry.seen.is_nodes_own = known.unwrap_or_else(|| self.has_no_equal(&here, &key.0, &key.1));
            self.known().insert(key, entry.seen.is_nodes_own);
        }
    }

    fn has_no_equal(&self, here: &Subject, path: &str, state: &str) -> bool {
        let Some(own) = observe(here, &|_| None) else { return true };
        // A folder's own time does not show an edit inside it.
        let may_have_been_edited = self.shares_disk && matches!(here, Subject::Folder(_) | Subject::Matches(_))
            || fs::metadata(path).is_ok_and(|file| file.ctime() > self.settled_by);
        own.state != state && !may_have_been_edited
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<(String, String), bool>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The path and state that the node has shown, and what to look at on the login host, if the entry could be a node's own.
fn question(entry: &ProvenanceEntry) -> Option<((String, String), Subject)> {
    let ProvenanceEntry { subject, seen } = entry;
    let path = seen.path.as_ref().filter(|_| !entry.is_of_the_system() && seen.meanwhile.is_unchanged())?;
    let here = match (subject, Subject::host_text(path)) {
        (Subject::Program { .. }, name) => Subject::Program { name, search: None },
        (Subject::File(_), path) => Subject::File(path),
        (Subject::Folder(_), path) => Subject::Folder(path),
        (Subject::Matches(_), pattern) => Subject::Matches(pattern),
        _ => return None,
    };
    Some(((path.clone(), seen.state.clone()), here))
}

#[cfg(test)]
mod tests {
    use gleaner_model::Observation;

    use super::*;

    #[test]
    fn a_file_that_differs_is_the_nodes_own_unless_it_has_just_been_edited_here() {
        let folder = tempfile::tempdir().unwrap();
        let [here, missing] = ["here", "missing"].map(|name| folder.path().join(name).display().to_string());
        fs::write(&here, "new").unwrap();
        let is_own = |nodes_own: NodesOwn, path: &String| {
            let seen = Observation { path: Some(path.clone()), ..Observation::of("old") };
            let mut entries = [ProvenanceEntry { subject: Subject::File(path.clone()), seen }];
            assert!(!nodes_own.knows(&entries));
            nodes_own.mark(&mut entries);
            assert!(nodes_own.knows(&entries));
            entries[0].seen.is_nodes_own
        };
        assert!(is_own(NodesOwn::new(true), &missing) && !is_own(NodesOwn::new(true), &here));
        assert!(is_own(NodesOwn { settled_by: i64::MAX, ..NodesOwn::new(true) }, &here));
    }
}
