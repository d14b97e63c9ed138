//! The results that a report holds.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::LARGEST_PAGE;
use gleaner_api::documents::result_views::SavedResults;
use gleaner_api::documents::{Selection, TaskState};
use gleaner_model::SweepId;

use super::{columns, detail, shared};
use crate::queries::task_list::task_list;
use crate::{Service, ServiceError, blocking};

/// A report has to be small enough to send. It has the values that tasks share, and others up to so many cells in all.
const MOST_VALUE_CELLS: usize = 200_000;
const MOST_DETAILS: usize = 500;
const MOST_FILES_OF_A_TASK: usize = 20;

pub async fn saved_results(service: &Service, id: SweepId) -> Result<SavedResults, ServiceError> {
    let list = task_list(service, id).await?;
    blocking(move || {
        let listing = list.listing.of(&list, Selection::default())?;
        let mut found = BTreeSet::new();
        let shared = shared::names(&list, &listing, &mut found)?;
        let room = (MOST_VALUE_CELLS / listing.tasks.len().max(1)).saturating_sub(shared.len());
        let others = found.into_iter().filter(|name| !shared.contains(name)).take(room);
        let names = Vec::from_iter(shared.iter().cloned().chain(others));

        let mut pages = Vec::new();
        for tasks in listing.tasks.chunks(LARGEST_PAGE as usize) {
            let mut page = columns::read(&list, &listing, tasks, names.clone())?;
            page.value_names = names.iter().cloned().collect();
            page.shared_values.clone_from(&shared);
            pages.push(page);
        }
        let mut details = BTreeMap::new();
        let has_succeeded = |task: &&_| matches!(list.state(**task), TaskState::Done | TaskState::Reused);
        for &task in listing.tasks.iter().filter(has_succeeded).take(MOST_DETAILS) {
            let mut detail = detail::result_detail(&list, task)?;
            detail.values.retain(|name, _| names.contains(name));
            detail.outputs.truncate(MOST_FILES_OF_A_TASK);
            details.insert(list.sweep.task(task).label(), detail);
        }
        Ok(SavedResults { changes: columns::outcomes(&list), pages, details })
    })
    .await
}
