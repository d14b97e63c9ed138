//! Picking tasks by id, parameter and group. What matches nothing is an error, as it is most likely a slip.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use gleaner_api::documents::Selection;
use gleaner_model::TaskId;
use gleaner_spec::Problem;

use crate::{ServiceError, TaskList};

/// `0.10` is `0.1`, and `7` is `007`.
fn is_same(one: &str, other: &str) -> bool {
    one == other || one.parse::<rust_decimal::Decimal>().is_ok_and(|number| other.parse() == Ok(number))
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String> + Clone) -> ServiceError {
    ServiceError::Unknown(
        Problem::new(format!("the sweep has no {what} `{name}`")).suggest_among(name, known.map(String::as_str)),
    )
}

impl TaskList {
    pub fn find(&self, name: &str) -> Result<TaskId, ServiceError> {
        let tasks = || self.sweep.workload.tasks();
        // A made-up id ends with its position.
        let hinted = name
            .rsplit_once('#')
            .and_then(|(_, position)| tasks().nth(position.parse::<usize>().ok()?.checked_sub(1)?));
        // Clients go through tasks in order.
        let last = self.listing.last_found.load(Relaxed).min(self.sweep.workload.len());
        let onwards = (last..self.sweep.workload.len()).chain(0..last).map(TaskId::new);
        let found = hinted.into_iter().chain(onwards).find(|&task| self.sweep.name(task) == name);
        found.iter().for_each(|task| self.listing.last_found.store(task.index(), Relaxed));
        found.ok_or_else(|| {
            unknown("task", name, Vec::from_iter(tasks().take(10_000).map(|task| self.sweep.name(task))).iter())
        })
    }

    fn find_all(&self, names: &[String]) -> Result<BTreeSet<TaskId>, ServiceError> {
        let (mut missing, mut tasks) = (BTreeSet::from_iter(names), self.sweep.workload.tasks());
        let mut found = BTreeSet::new();
        while missing.len() > 1
            && let Some(task) = tasks.next()
        {
            found.extend(missing.take(&self.sweep.name(task)).map(|_| task));
        }
        missing.into_iter().map(|name| self.find(name)).chain(found.into_iter().map(Ok)).collect()
    }

    /// Sorted.
    pub fn select(&self, selection: &Selection) -> Result<Vec<TaskId>, ServiceError> {
        let mut wanted: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for condition in &selection.r#where {
            let malformed = || Problem::new(format!("`{condition}` has no `=`")).suggest("write it like rate=0.1");
            let (name, value) = condition.split_once('=').ok_or_else(malformed)?;
            wanted.entry(name).or_default().push(value);
        }
        let named = self.find_all(&selection.tasks)?;
        let mut tasks =
            if named.is_empty() { Vec::from_iter(self.sweep.workload.tasks()) } else { Vec::from_iter(named) };
        if wanted.is_empty() && selection.groups.is_empty() {
            return Ok(tasks);
        }
        let (mut params, mut groups) = (BTreeSet::new(), BTreeSet::new());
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
        selection
            .groups
            .iter()
            .find(|&group| !groups.contains(group))
            .map_or(Ok(tasks), |group| Err(unknown("group", group, groups.iter())))
    }
}
