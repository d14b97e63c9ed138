//! How two provenances differ, in clauses for the user.

use std::collections::BTreeSet;

use gleaner_model::{Observation, Provenance, ProvenanceEntry, Subject};
use gleaner_store::{Store, StoreError};

use super::project::changed_in_project;
use crate::data::gather::ABSENT;

/// An input with many changed files is told by the first few.
pub(super) const FILES_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DifferenceKind {
    /// An input of the user's.
    Input,
    /// An input that tasks of the sweep write.
    Product,
    /// A program or file on a host has gone, or has come.
    Presence,
    /// An output was replaced or edited.
    Output,
    /// A host that would know could not be asked.
    Unknown,
    Other,
}

pub(super) struct Difference {
    pub(super) kind: DifferenceKind,
    /// Says what differs, as part of a sentence.
    pub(super) clause: String,
}

/// The subjects of either provenance whose `present` state is neither as `recorded` nor as the user has `kept` the
/// result for.
pub(super) fn differing<'a>(
    recorded: &'a Provenance,
    kept: Option<&Provenance>,
    present: &'a Provenance,
) -> impl Iterator<Item = &'a Subject> {
    let subjects = BTreeSet::from_iter(recorded.0.iter().chain(&present.0).map(|part| &part.subject));
    subjects.into_iter().filter(move |&subject| {
        let is_as_in = |other: &Provenance| match (other.of(subject), present.of(subject)) {
            // An attempt may have read an edit that was made while it ran, even if that has been undone since.
            (Some(then), Some(now)) => then.is_same_as(now) && then.meanwhile == now.meanwhile,
            (None, None) => true,
            // Whether a host has a copy or is sent the file makes no difference.
            _ => matches!(subject, Subject::Location(_)),
        };
        !is_as_in(recorded) && !kept.is_some_and(is_as_in)
    })
}

/// Says how the subject has changed from `then` to `now`. `host` is where the task ran, unless that is this machine.
pub(super) fn describe(
    subject: &Subject,
    (then, now): (Option<&Observation>, Option<&Observation>),
    host: Option<&str>,
    store: &Store,
) -> Result<Vec<Difference>, StoreError> {
    let on = host.map(|host| format!(" on {host}")).unwrap_or_default();
    let path = then.and_then(|then| then.path.as_deref()).unwrap_or_default();
    let (kind, clause) = match (subject, then, now) {
        (Subject::Input(input), ..) => {
            let clauses = changed_files(input, [then, now].map(|seen| seen.map_or(ABSENT, |seen| &seen.state)), store)?;
            return Ok(clauses.into_iter().map(|clause| Difference { kind: DifferenceKind::Input, clause }).collect());
        }
        (Subject::Location(input), ..) => {
            (DifferenceKind::Other, format!("the copy of `{input}`{on} is now another file"))
        }
        (Subject::Project | Subject::ProjectIncidentals | Subject::ProjectReads, ..) => {
            let clauses = changed_in_project(then, now, store)?;
            return Ok(clauses.into_iter().map(|clause| Difference { kind: DifferenceKind::Input, clause }).collect());
        }
        (Subject::Setup, ..) => (DifferenceKind::Other, format!("`setup` has changed{on}")),
        (Subject::Environment, ..) => {
            let clause = changed_environment(then, now, store)?;
            return Ok(vec![Difference { kind: DifferenceKind::Input, clause }]);
        }
        (Subject::Column(name), ..) => (
            DifferenceKind::Other,
            format!("the column `{name}` has changed, which tasks may read from their environment"),
        ),
        (Subject::Variable(name), ..) => (DifferenceKind::Other, format!("the variable ${name} has changed{on}")),
        (_, Some(Observation { path: None, .. }), Some(Observation { path: Some(new), .. })) => {
            (DifferenceKind::Presence, format!("{new} is new{on}"))
        }
        (.., None | Some(Observation { path: None, .. })) => (DifferenceKind::Presence, format!("{path} is gone{on}")),
        (_, Some(then), Some(now)) if then.is_same_as(now) => {
            (DifferenceKind::Other, format!("{path} was edited{on} while the task ran"))
        }
        (Subject::Program { name, .. }, _, Some(Observation { path: Some(new), .. })) if new != path => {
            (DifferenceKind::Other, format!("the program `{name}` is now {new}{on}, and was {path}"))
        }
        (_, Some(then), Some(now)) if then.state == now.state && then.modules != now.modules => {
            let names = BTreeSet::from_iter(then.modules.keys().chain(now.modules.keys()));
            let changed = names.into_iter().filter(|&name| then.modules.get(name) != now.modules.get(name));
            let clauses =
                changed.take(FILES_NAMED).map(|name| format!("`{name}`, which {path} loads, has changed{on}"));
            return Ok(clauses.map(|clause| Difference { kind: DifferenceKind::Other, clause }).collect());
        }
        (Subject::Folder(_), ..) => (DifferenceKind::Other, format!("the folder {path} has changed{on}")),
        (Subject::Program { .. }, ..) => (DifferenceKind::Other, format!("the program {path} has changed{on}")),
        (Subject::Matches(_), ..) => (DifferenceKind::Other, format!("the files {path} have changed{on}")),
        (Subject::File(_) | Subject::Resident(_), ..) => (DifferenceKind::Other, format!("{path} has changed{on}")),
    };
    Ok(vec![Difference { kind, clause }])
}

/// Names the first few files by which an input's two `states`, then and now, differ.
fn changed_files(input: &str, states: [&str; 2], store: &Store) -> Result<Vec<String>, StoreError> {
    let files = |state: &str| match state {
        ABSENT => Ok(Default::default()),
        _ => store.results().listing(state).map(|files| files.unwrap_or_else(|| [(input.into(), state.into())].into())),
    };
    let (then, now) = (files(states[0])?, files(states[1])?);
    let clause = |path: &String| match (then.get(path), now.get(path)) {
        (None, _) => Some(format!("the input `{path}` is new")),
        (_, None) => Some(format!("`{path}` is no longer an input")),
        (old, new) => (old != new).then(|| format!("the input `{path}` has changed")),
    };
    let paths = BTreeSet::from_iter(then.keys().chain(now.keys()));
    let clauses = Vec::from_iter(paths.into_iter().filter_map(clause).take(FILES_NAMED));
    Ok(if clauses.is_empty() { vec![format!("the input `{input}` has changed")] } else { clauses })
}

/// Says how a task's environment has changed, and names the first few files that have.
fn changed_environment(
    then: Option<&Observation>,
    now: Option<&Observation>,
    store: &Store,
) -> Result<String, StoreError> {
    let [old, new] = [then, now].map(|seen| seen.and_then(|seen| seen.path.as_deref()).unwrap_or_default());
    let (then, now) = match (then, now) {
        (Some(then), Some(now)) if old == new => (then, now),
        (Some(_), Some(_)) => return Ok(format!("the environment is now {new}, and was {old}")),
        (Some(_), None) => return Ok(format!("the environment {old} is no longer used")),
        (None, _) => return Ok(format!("the environment {new} is new")),
    };
    let then = store.results().listing(&then.state)?.unwrap_or_default();
    let now = store.results().listing(&now.state)?.unwrap_or_default();
    let paths = BTreeSet::from_iter(then.keys().chain(now.keys()));
    let changed = paths.into_iter().filter(|&path| path != new && then.get(path) != now.get(path));
    let changed = Vec::from_iter(changed.take(FILES_NAMED).map(String::as_str)).join("`, `");
    let detail = if changed.is_empty() { changed } else { format!(" in `{changed}`") };
    Ok(format!("the environment {new} has changed{detail}"))
}

/// `newer`, but with the state that `older` had of each subject that a host observes. A result that went on from a
/// checkpoint is as old as that.
pub(crate) fn oldest_of(older: &Provenance, newer: Vec<ProvenanceEntry>) -> Vec<ProvenanceEntry> {
    let older_state = |part: ProvenanceEntry| {
        let is_a_file = matches!(part.subject, Subject::Program { .. } | Subject::File(_) | Subject::Folder(_))
            && !part.is_of_the_system();
        let is_alike = |then: &&Observation| then.path == part.seen.path && then.is_comparable_with(&part.seen);
        match older.of(&part.subject).filter(is_alike) {
            Some(then) if is_a_file && then.meanwhile.is_unchanged() && part.seen.meanwhile.is_unchanged() => {
                ProvenanceEntry { seen: then.clone(), ..part }
            }
            _ => part,
        }
    };
    newer.into_iter().map(older_state).collect()
}
