//! Picking tasks by id, parameter and group. What matches nothing is an error, as it is most likely a mistake.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::Selection;
use gleaner_model::TaskId;
use gleaner_spec::{Problem, Sweep};

use super::LatestListing;
use crate::{ServiceError, TaskList};

/// How many of a sweep's ids are searched for one that is like a mistyped id.
const MOST_IDS_SUGGESTED: usize = 10_000;

/// Whether two values are the same text or the same number: `0.10` is `0.1`, and `7` is `007`.
fn is_same(one: &str, other: &str) -> bool {
    one == other || one.parse::<rust_decimal::Decimal>().is_ok_and(|number| other.parse() == Ok(number))
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String> + Clone) -> ServiceError {
    ServiceError::Unknown(
        Problem::new(format!("the sweep has no {what} `{name}`")).suggest_among(name, known.map(String::as_str)),
    )
}

impl TaskList {
    fn picker(&self) -> TaskPicker<'_> {
        TaskPicker { sweep: &self.sweep, listing: &self.listing }
    }

    /// The task with this id.
    pub fn find(&self, name: &str) -> Result<TaskId, ServiceError> {
        self.picker().find(name)
    }

    /// The tasks that meet all parts of the selection, in the order of the sweep's files.
    pub fn select(&self, selection: &Selection) -> Result<Vec<TaskId>, ServiceError> {
        self.picker().select(selection)
    }
}

/// The same as [`TaskList::select`], for tasks that something is to be done to. It is an error if there is none.
pub(crate) fn select_some(sweep: &Sweep, selection: &Selection) -> Result<Vec<TaskId>, ServiceError> {
    let tasks = TaskPicker { sweep, listing: &LatestListing::default() }.select(selection)?;
    if !tasks.is_empty() {
        return Ok(tasks);
    }
    let Selection { tasks: ids, r#where: conditions, groups } = selection;
    let parts = ids.iter().map(|id| format!("the id {id}")).chain(conditions.iter().cloned());
    let parts = Vec::from_iter(parts.chain(groups.iter().map(|group| format!("the group {group}"))));
    let problem = Problem::new(format!("no task has {}", parts.join(" and ")));
    Err(ServiceError::Unknown(problem.suggest(format!("the first is {}", sweep.task(sweep.first_task()).label()))))
}

struct TaskPicker<'a> {
    sweep: &'a Sweep,
    /// It remembers where the last task was found.
    listing: &'a LatestListing,
}

impl TaskPicker<'_> {
    fn find(&self, name: &str) -> Result<TaskId, ServiceError> {
        let workload = &self.sweep.workload;
        // A made-up id ends with the task's ordinal, counted from 1.
        let hinted = name.rsplit_once('#').and_then(|(_, number)| number.parse::<usize>().ok()?.checked_sub(1));
        // Clients go through tasks in order.
        let last = self.listing.last_found().min(workload.len());
        let ordinals = hinted.into_iter().chain(last..workload.len()).chain(0..last);
        let found =
            ordinals.filter_map(|ordinal| workload.task_at(ordinal)).find(|&task| self.sweep.name(task) == name);
        let Some(task) = found else {
            let known = Vec::from_iter(workload.tasks().take(MOST_IDS_SUGGESTED).map(|task| self.sweep.name(task)));
            return Err(unknown("task", name, known.iter()));
        };
        self.listing.set_last_found(workload.ordinal(task));
        Ok(task)
    }

    /// The tasks with these ids. They are found in one pass, but for the last, which `find` may have a shorter way to.
    fn find_all(&self, names: &[String]) -> Result<BTreeSet<TaskId>, ServiceError> {
        let mut missing = BTreeSet::from_iter(names);
        let mut tasks = self.sweep.workload.tasks();
        let mut found = BTreeSet::new();
        while missing.len() > 1
            && let Some(task) = tasks.next()
        {
            if missing.remove(&self.sweep.name(task)) {
                found.insert(task);
            }
        }
        for name in missing {
            found.insert(self.find(name)?);
        }
        Ok(found)
    }

    fn select(&self, selection: &Selection) -> Result<Vec<TaskId>, ServiceError> {
        let mut wanted: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for condition in &selection.r#where {
            let malformed = || Problem::new(format!("`{condition}` has no `=`")).suggest("write it like rate=0.1");
            let (name, value) = condition.split_once('=').ok_or_else(malformed)?;
            wanted.entry(name).or_default().push(value);
        }
        let named = self.find_all(&selection.tasks)?;
        let workload = &self.sweep.workload;
        let mut tasks = if named.is_empty() { Vec::from_iter(workload.tasks()) } else { workload.sorted(named) };
        if wanted.is_empty() && selection.groups.is_empty() {
            return Ok(tasks);
        }
        let mut params = BTreeSet::new();
        let mut groups = BTreeSet::new();
        tasks.retain(|&id| {
            let task = self.sweep.task(id);
            let holds = |(name, values): (&&str, &Vec<&str>)| {
                task.params.iter().any(|(own, value)| own == name && values.iter().any(|wanted| is_same(wanted, value)))
            };
            let matches = wanted.iter().all(holds)
                && (selection.groups.is_empty() || task.groups.iter().any(|group| selection.groups.contains(group)));
            params.extend(task.params.into_iter().map(|(name, _)| name));
            groups.extend(task.groups);
            matches
        });
        if let Some(name) = wanted.keys().find(|&&name| !params.contains(name)) {
            return Err(unknown("parameter", name, params.iter()));
        }
        let is_several =
            |condition: &&String| tasks.is_empty() && (condition.contains(',') || condition.contains(".."));
        if let Some(condition) = selection.r#where.iter().find(is_several) {
            let problem = Problem::new(format!("no task has {condition}"));
            return Err(ServiceError::Unknown(problem.suggest("give each value a --where of its own")));
        }
        if let Some(group) = selection.groups.iter().find(|&group| !groups.contains(group)) {
            return Err(unknown("group", group, groups.iter()));
        }
        Ok(tasks)
    }
}
