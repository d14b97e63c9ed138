//! One task's result, with the files that are on record for it.

use std::fs::File;
use std::path::{Path, PathBuf};

use gleaner_api::documents::Selection;
use gleaner_api::documents::result_views::{RecordedOutput, ResultDetail};
use gleaner_model::{Bytes, TaskId};
use gleaner_spec::Problem;
use gleaner_store::{OutputFile, ResultVersion};

use super::order::text_of;
use super::{ValueQuery, recorded_file, rows};
use crate::queries::task_list::Listing;
use crate::{ServiceError, TaskList};

const MOST_LISTED: usize = 500;
/// To list a file that has been touched, it is read only up to this size. To open it, it is always read.
const LARGEST_HASHED_TO_LIST: Bytes = Bytes(4 << 20);

/// The files of the result that a sweep shows for a task.
struct ResultFiles {
    /// The task's folder.
    base: PathBuf,
    files: Vec<OutputFile>,
    is_superseded: bool,
}

impl ResultFiles {
    fn of(list: &TaskList, listing: &Listing, task: TaskId) -> Result<Self, ServiceError> {
        let mut found =
            Self { base: list.sweep.task(task).base.to_path_buf(), files: Vec::new(), is_superseded: false };
        let runs = list.store.runs();
        let run = runs.list(list.record.id, &[task])?.remove(&task);
        let Some(version) = rows::result_version(list, task, run.as_ref()) else { return Ok(found) };
        let identity = listing.identity(list, task);
        // Only the files of a task's latest result are on record.
        let files = list.store.outputs().committed_of_task(&identity)?;
        let first_id = |version| runs.past_result(&identity, version).map(|result| result.map(|it| it.first_id));
        if first_id(version)? != first_id(ResultVersion::AsOf(i64::MAX))? {
            found.is_superseded = !files.is_empty();
        } else if files.is_empty() {
            // A result stops being current when another task's files take the places of its own.
            found.is_superseded = !list.store.results().is_committed_as_done(&identity)?;
        } else {
            found.files.extend(files.into_iter().filter(|file| !file.is_folder()));
            found.files.dedup_by(|one, other| one.stamp.path == other.stamp.path);
        }
        Ok(found)
    }

    fn name_of<'a>(&self, file: &'a OutputFile) -> &'a str {
        let inside = Path::new(&file.stamp.path).strip_prefix(&self.base).ok().and_then(Path::to_str);
        inside.unwrap_or(&file.stamp.path)
    }

    fn listed(&self, file: &OutputFile) -> RecordedOutput {
        RecordedOutput {
            path: self.name_of(file).into(),
            size: file.stamp.is_local().then(|| file.stamp.size.cast_unsigned()),
            problem: recorded_file::open(file, &self.base, LARGEST_HASHED_TO_LIST).err().map(|why| why.to_string()),
        }
    }
}

pub fn result_detail(list: &TaskList, task: TaskId) -> Result<ResultDetail, ServiceError> {
    let listing = list.listing.of(list, Selection::default())?;
    let mut page = rows::empty_page(list);
    rows::add(list, &listing, &[task], &ValueQuery { names: Vec::new(), all: true }, &mut page)?;
    let found = ResultFiles::of(list, &listing, task)?;
    let mut result = page.results.remove(0);
    let values = std::mem::take(&mut result.values);
    Ok(ResultDetail {
        head: page.head,
        result,
        values: values.into_iter().map(|(name, value)| (name, text_of(&value))).collect(),
        superseded: found.is_superseded,
        output_count: found.files.len(),
        outputs: found.files.iter().take(MOST_LISTED).map(|file| found.listed(file)).collect(),
    })
}

/// Opens the task's output that is listed as `name`. The name is only compared with those on record, and is never taken
/// for a path.
pub fn open_output(list: &TaskList, task: TaskId, name: &str) -> Result<File, ServiceError> {
    let listing = list.listing.of(list, Selection::default())?;
    let found = ResultFiles::of(list, &listing, task)?;
    let Some(file) = found.files.iter().find(|file| found.name_of(file) == name) else {
        let problem = Problem::new(format!("the task {} has no output `{name}`", list.sweep.name(task)));
        return Err(ServiceError::Unknown(if found.is_superseded {
            problem.suggest("a later sweep has replaced its result")
        } else {
            problem.suggest_among(name, found.files.iter().take(MOST_LISTED).map(|file| found.name_of(file)))
        }));
    };
    recorded_file::open(file, &found.base, Bytes(u64::MAX))
        .map_err(|why| ServiceError::Conflict(Problem::new(format!("the output `{name}` is not given out: {why}"))))
}
