//! Whether a task has passed off an earlier command's work as its own.
//!
//! Where `steps` cannot tell a correction from the next step, a task is given the earlier command's files. What it
//! does with them then shows which it was, in whatever language it is written.

use gleaner_model::Seconds;
use gleaner_protocol::{AttemptReport, EntryKind};

use super::selection::IGNORE_FILE;
use super::{Project, Role};

/// A task that takes longer than this has done more than start up and find its work finished.
const LONGEST_SKIP: Seconds = Seconds(60.0);

/// Why the attempt's result cannot be accepted, if it seems to have skipped or resumed the work of an earlier command.
pub(crate) fn doubt_about(project: &Project, report: &AttemptReport) -> Option<String> {
    let first = project.first_inherited.as_ref()?;
    let produced = &report.produced;
    let entries = produced.in_project.iter().chain(&produced.outputs);
    let written = Vec::from_iter(entries.filter(|it| matches!(it.kind, EntryKind::File { .. })).map(|it| &it.path));
    let may_have_read = |path: &str| produced.reads.as_ref().is_none_or(|reads| reads.files.contains(path));
    let resumed = written.iter().find(|path| project.role_of(path) == Some(Role::Inherited) && may_have_read(path));
    if let Some(path) = resumed {
        return Some(format!(
            "it read and rewrote `{path}`, which another command of the same program wrote, so it may have resumed \
             that command's work; {}",
            how_to_answer(path)
        ));
    }
    let has_used_data = produced.reads.as_ref().is_some_and(|reads| {
        reads.files.iter().any(|path| project.role_of(path) == Some(Role::Inherited))
            || reads.folders.iter().any(|folder| first.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/')))
    });
    let own_time = report.elapsed - report.yielded.unwrap_or(Seconds::ZERO);
    (written.is_empty() && !has_used_data && own_time < LONGEST_SKIP).then(|| {
        format!(
            "it wrote nothing, and may have taken files such as `{first}` for its own finished work, though another \
             command of the same program wrote those; {}",
            how_to_answer(first)
        )
    })
}

/// How the user says whether tasks are to have an earlier command's files, of which `path` is one.
pub(super) fn how_to_answer(path: &str) -> String {
    let top = path.split('/').next().unwrap_or(path);
    format!("add --input {top} if tasks are to read them, or else the line `/{top}` to {IGNORE_FILE}")
}
