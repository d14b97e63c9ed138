//! A row for each task: its parameters, how it ran, and the values that it gave. Start at [`results`].
//!
//! `rows` reads the rows of one sweep, and `shared` chooses values for them where none is named. A plain page reads only
//! its own rows. To join sweeps, take `means` or put rows in `order` takes them all, and `table` does that.
//!
//! The dashboard keeps a table of its own, which it reads in `columns`, and a report holds one that is `saved`. `detail`
//! gives one result with its files, which `recorded_file` opens.

mod columns;
mod detail;
mod means;
mod order;
mod recorded_file;
pub(crate) mod rows;
mod saved;
mod shared;
mod table;

pub use columns::{ColumnQuery, result_changes, result_columns};
pub use detail::{open_output, result_detail};
use gleaner_api::documents::{ResultPage, ResultQuery, Selection};
use gleaner_store::SweepRecord;
pub(crate) use rows::read_in_place;
pub use saved::saved_results;
pub(crate) use table::PagedTable;

use crate::queries::task_list;
use crate::{Service, ServiceError, blocking};

/// Which values to read from tasks' output.
pub(crate) struct ValueQuery {
    pub(crate) names: Vec<String>,
    pub(crate) all: bool,
}

pub async fn results(
    service: &Service,
    sweep: SweepRecord,
    selection: Selection,
    query: ResultQuery,
    (offset, limit): (usize, usize),
) -> Result<ResultPage, ServiceError> {
    if query.needs_every_row() {
        return table::page(service, sweep, selection, query, (offset, limit)).await;
    }
    let list = task_list(service, sweep.id).await?;
    blocking(move || {
        let listing = list.listing.of(&list, selection)?;
        let total = listing.tasks.len();
        let end = offset.saturating_add(limit).min(total);
        let mut names = query.values;
        let mut page = ResultPage { total, next: (end < total).then_some(end), ..rows::empty_page(&list) };
        if query.shared_values {
            names.extend(shared::names(&list, &listing, &mut page.value_names)?);
        }
        let tasks = listing.tasks.get(offset..end).unwrap_or_default();
        rows::add(&list, &listing, tasks, &ValueQuery { names, all: query.all_values }, &mut page)?;
        Ok(page)
    })
    .await
}
