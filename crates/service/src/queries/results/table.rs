//! A table that needs every row: one that joins sweeps, takes means, is sorted or is cut short.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use gleaner_api::documents::{ResultPage, ResultQuery, Selection, TaskResult, TaskState};
use gleaner_model::SweepId;
use gleaner_store::{Digest, SweepRecord};

use super::order::{self, SortKey};
use super::{ValueQuery, means, rows, shared};
use crate::queries::task_list;
use crate::queries::task_list::Listing;
use crate::{Service, ServiceError, TaskList, blocking};

type Question = (SweepId, Selection, ResultQuery);

/// The table of which a client has yet to ask for more pages. Without it, each page would read every row again, and
/// the rows of a live sweep could move from one page to another.
#[derive(Clone, Default)]
pub(crate) struct PagedTable(Arc<Mutex<Option<(Question, ResultPage)>>>);

impl PagedTable {
    fn take(&self, question: &Question) -> Option<ResultPage> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|(asked, _)| asked == question).map(|(_, table)| table)
    }

    fn keep(&self, question: Question, table: ResultPage) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((question, table));
    }
}

pub(super) async fn page(
    service: &Service,
    sweep: SweepRecord,
    selection: Selection,
    query: ResultQuery,
    (offset, limit): (usize, usize),
) -> Result<ResultPage, ServiceError> {
    let paged = service.listing().table();
    let question = (sweep.id, selection.clone(), query.clone());
    let mut table = match paged.take(&question).filter(|_| offset > 0) {
        Some(table) => table,
        None => {
            let mut lists = Vec::new();
            for id in sweeps_to_join(service, &sweep, query.all)? {
                lists.push(task_list(service, id).await?);
            }
            blocking(move || whole_table(&lists, &selection, &query)).await?
        }
    };
    let rows = std::mem::take(&mut table.results);
    let end = offset.saturating_add(limit).min(rows.len());
    let page = ResultPage {
        total: rows.len(),
        next: (end < rows.len()).then_some(end),
        results: rows.get(offset..end).unwrap_or_default().to_vec(),
        ..table.clone()
    };
    if page.next.is_some() {
        paged.keep(question, ResultPage { results: rows, ..table });
    }
    Ok(page)
}

/// The sweep or, with `all`, every one of its name, oldest first.
fn sweeps_to_join(service: &Service, sweep: &SweepRecord, all: bool) -> Result<Vec<SweepId>, ServiceError> {
    let records = if all { service.store.sweeps().list(usize::MAX)? } else { Vec::new() };
    let namesakes = records.into_iter().filter(|other| other.name == sweep.name).map(|other| other.id);
    Ok(Vec::from_iter(BTreeSet::from_iter(namesakes.chain([sweep.id]))))
}

fn whole_table(lists: &[TaskList], selection: &Selection, query: &ResultQuery) -> Result<ResultPage, ServiceError> {
    let listings = listings(lists, selection)?;
    let (latest, _) = listings[listings.len() - 1];
    let mut page = ResultPage { sweeps: Vec::new(), ..rows::empty_page(latest) };
    let keys = Vec::from_iter(query.sort.iter().map(|key| SortKey::parse(key)));
    let mut names = BTreeSet::from_iter(keys.iter().flat_map(SortKey::value_names).map(String::from));
    names.extend(query.values.iter().cloned());
    for (list, listing) in listings.iter().filter(|_| query.shared_values) {
        names.extend(shared::names(list, listing, &mut page.value_names)?);
    }
    let wanted = ValueQuery { names: Vec::from_iter(names), all: query.all_values };

    let mut joined = JoinedRows::default();
    let mut sets_of_commands = BTreeSet::new();
    for (list, listing) in &listings {
        let mut own = rows::empty_page(list);
        rows::add(list, listing, &listing.tasks, &wanted, &mut own)?;
        let mut commands = BTreeMap::new();
        for (&task, mut row) in listing.tasks.iter().zip(std::mem::take(&mut own.results)) {
            row.start = row.start.map(|start| start + own.head.at - page.head.at);
            let program = list.sweep.workload.demand(task).needs.program;
            let command = commands.entry(program).or_insert_with(|| {
                let program = list.sweep.program(task);
                Arc::new((program.folder, program.command))
            });
            joined.add(row, command.clone(), (listings.len() > 1).then(|| listing.identity(list, task)));
        }
        sets_of_commands.extend((!commands.is_empty()).then(|| BTreeSet::from_iter(commands.into_values())));
        page.sweeps.append(&mut own.sweeps);
        page.add_names_of(&own);
    }
    page.results = joined.rows;
    page.mixed = mixed_files(&page.results);
    page.mixed.extend((sets_of_commands.len() > 1).then(|| ResultPage::MIXED_COMMAND.into()));
    if !query.mean_over.is_empty() {
        means::take(&mut page, &joined.commands, &query.mean_over)?;
    }
    order::sort(&mut page, &keys)?;
    page.results.truncate(query.top.unwrap_or(usize::MAX));
    Ok(page)
}

/// The tasks that the selection picks in each sweep. A sweep that lacks what it names is passed over, unless all do.
fn listings<'a>(
    lists: &'a [TaskList],
    selection: &Selection,
) -> Result<Vec<(&'a TaskList, Arc<Listing>)>, ServiceError> {
    let mut listings = Vec::new();
    let mut refusal = ServiceError::sweep_is_forgotten();
    for list in lists {
        match list.listing.of(list, selection.clone()) {
            Ok(listing) => listings.push((list, listing)),
            Err(error @ ServiceError::Unknown(_)) => refusal = error,
            Err(error) => return Err(error),
        }
    }
    if listings.is_empty() { Err(refusal) } else { Ok(listings) }
}

/// The rows of several sweeps, with each task once.
#[derive(Default)]
struct JoinedRows {
    rows: Vec<TaskResult>,
    /// Each row's folder, and its command as it was written.
    commands: Vec<Arc<(String, String)>>,
    positions: BTreeMap<Digest, usize>,
}

impl JoinedRows {
    /// Adds a row of a later sweep. It takes the place of an earlier one of its task, unless it has nothing new to say.
    fn add(&mut self, row: TaskResult, command: Arc<(String, String)>, identity: Option<Digest>) {
        let position = identity.map_or(self.rows.len(), |it| *self.positions.entry(it).or_insert(self.rows.len()));
        let Some(earlier) = self.rows.get_mut(position) else {
            self.rows.push(row);
            self.commands.push(command);
            return;
        };
        let is_news = match row.outcome {
            TaskState::Done | TaskState::Failed => true,
            TaskState::Reused => row.version != earlier.version || texts_of(&row) != texts_of(earlier),
            _ => !earlier.has_result(),
        };
        if is_news {
            *earlier = row;
        }
    }
}

fn texts_of(row: &TaskResult) -> Vec<&str> {
    row.values.values().map(|value| value.get()).collect()
}

/// The inputs and environments of which the rows were made from more than one version.
fn mixed_files(rows: &[TaskResult]) -> BTreeSet<String> {
    let mut states = BTreeMap::new();
    let mut mixed = BTreeSet::new();
    for part in rows.iter().flat_map(|row| &row.provenance) {
        let name = match (&*part.kind, &part.path) {
            ("input", _) => &part.name,
            ("environment", Some(file)) => file,
            ("project", _) if part.name.is_empty() => "the project",
            _ => continue,
        };
        if *states.entry(name).or_insert(&part.state) != &part.state {
            mixed.insert(name.to_owned());
        }
    }
    mixed
}
