//! Checks a submission that is still being written. A fault in one field does not hide those of the others.

use gleaner_api::documents::drafts::{DraftCheck, DraftSweep};
use gleaner_api::documents::{Head, Message, Origin, Submission};
use gleaner_spec::{Problem, deadline};
use gleaner_store::Store;

use super::View;
use super::hosts::drains::Drains;
use super::preview::load_unsubmitted;
use crate::submit::origin::{check_name, folder_of, own_environment, zone_for_deadline};
use crate::{Service, ServiceError, blocking, now};

/// It contacts nothing, and writes nothing.
pub async fn check_draft(service: &Service, draft: Submission) -> Result<DraftCheck, ServiceError> {
    let name = draft.name.clone();
    let look =
        move |view: &View| (view.sweeps.iter().any(|live| Some(live.name()) == name.as_deref()), Drains::of(view));
    let (joins, drains) = service.query(look).await?;
    let store = service.store.clone();
    blocking(move || {
        let at = now();
        let environment = draft.sweep.environment.clone().unwrap_or_else(own_environment);
        let time_left = |text| deadline::parse(text, at, &zone_for_deadline(&draft, &environment)?);
        let deadline = draft.deadline.as_deref().map(time_left).transpose();
        let name_error = draft.name.as_deref().and_then(|name| check_name(name).err());
        let name = draft.name.as_deref().filter(|_| name_error.is_none());
        let folder = folder_of(&draft.sweep, name, store.home());

        let is_blank = draft.sweep.xml.is_none() && draft.sweep.documents.is_empty() && draft.sweep.files.is_empty();
        let loaded = (folder.is_ok() && !is_blank).then(|| describe(draft.sweep.clone(), &drains, &store));
        let (sweep, errors) = match loaded.transpose() {
            Ok(sweep) => (sweep, Vec::new()),
            Err(ServiceError::Input(problems)) => (None, problems.iter().map(Message::from).collect()),
            Err(other) => return Err(other),
        };
        Ok(DraftCheck {
            head: Head::at(at),
            sweep,
            errors,
            folder: folder.as_ref().ok().map(|folder| folder.display().to_string()),
            folder_error: folder.as_ref().err().map(Message::from),
            joins,
            name_error: name_error.as_ref().map(Message::from),
            deadline: deadline.clone().ok().flatten().map(|time_left| time_left.0),
            deadline_error: deadline.err().map(|problem| Message::from(&without_flag(problem))),
        })
    })
    .await
}

fn describe(origin: Origin, drains: &Drains, store: &Store) -> Result<DraftSweep, ServiceError> {
    let (sweep, _) = load_unsubmitted(origin, store)?;
    Ok(DraftSweep {
        tasks: sweep.workload.len(),
        hosts: sweep.hosts.iter().map(|host| host.name.clone()).collect(),
        drained: drains.among(&sweep),
        warnings: sweep.notes.warnings.iter().chain(sweep.notes.obstacles.iter()).map(Message::from).collect(),
    })
}

/// A form has a field where the command has the flag.
fn without_flag(problem: Problem) -> Problem {
    Problem { message: problem.message.trim_start_matches("--deadline: ").into(), ..problem }
}
