//! Settings that `gleaner set` has given to tasks of a live sweep, in place of those in its files. These types are a
//! stored format.

use std::ops::Range;
use std::sync::Arc;

use gleaner_model::{Bytes, HostId, Needs, Seconds, TaskId, Timeout};
use serde::{Deserialize, Serialize};

use super::Sweep;
use crate::{Problem, quantity};

/// An attribute of a task that is no part of its identity or of its result, with a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskSetting {
    /// At most one of the two is given.
    Timeout {
        fixed: Option<Seconds>,
        factor: Option<f64>,
    },
    Retries(u32),
    Memory(Bytes),
    Priority(i32),
}

/// One setting, and the tasks that have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskOverride {
    /// Runs of ids, in order.
    tasks: Vec<Range<usize>>,
    setting: TaskSetting,
    /// Whether it was given to the whole sweep, and so holds for the tasks that this grows by.
    #[serde(default)]
    is_for_all: bool,
}

impl TaskSetting {
    /// Reads a timeout as the attribute has it, or `none`.
    pub fn timeout(text: &str) -> Result<Self, Problem> {
        let is_none = text.trim().eq_ignore_ascii_case("none");
        Ok(Self::of_timeout(if is_none { None } else { Some(quantity::timeout(text)?) }))
    }

    pub fn memory(text: &str) -> Result<Self, Problem> {
        quantity::size(text).map(Self::Memory)
    }

    fn of_timeout(timeout: Option<Timeout>) -> Self {
        Self::Timeout { fixed: timeout.and_then(Timeout::fixed), factor: timeout.and_then(Timeout::factor) }
    }

    fn apply_to(self, needs: &mut Needs) {
        match self {
            Self::Timeout { fixed, .. } => match &mut needs.division {
                Some(division) => division.timeout = fixed,
                None => needs.timeout = fixed,
            },
            Self::Retries(retries) => needs.retries = retries,
            Self::Memory(memory) => needs.memory = memory,
            Self::Priority(priority) => needs.priority = priority,
        }
    }
}

impl TaskOverride {
    pub fn new(tasks: impl IntoIterator<Item = TaskId>, setting: TaskSetting) -> Self {
        let mut ids = Vec::from_iter(tasks.into_iter().map(TaskId::index));
        ids.sort_unstable();
        let runs = ids.chunk_by(|one, next| one + 1 == *next);
        Self { tasks: runs.map(|run| run[0]..run[0] + run.len()).collect(), setting, is_for_all: false }
    }

    /// Says whether the tasks are all of the sweep's.
    pub fn for_all(self, is_for_all: bool) -> Self {
        Self { is_for_all, ..self }
    }

    /// The override once its sweep has grown by the tasks with these ids.
    pub fn after_growth(&self, added: Range<usize>) -> Self {
        let added = added.filter(|_| self.is_for_all).map(TaskId::new);
        Self::new(self.tasks().chain(added), self.setting).for_all(self.is_for_all)
    }

    fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.tasks.iter().cloned().flatten().map(TaskId::new)
    }

    fn has(&self, task: TaskId) -> bool {
        let run = self.tasks.partition_point(|run| run.end <= task.index());
        self.tasks.get(run).is_some_and(|run| run.contains(&task.index()))
    }

    /// What still holds once the sweep has been read again. A task whose files or flags now give it another value than
    /// they did takes that one, as it is the user's later word.
    pub fn after_edit(&self, former: &Sweep, present: &Sweep) -> Option<Self> {
        let is_as_it_was = |&task: &TaskId| {
            former.workload.has(task)
                && present.workload.has(task)
                && former.declared_setting(task, self.setting) == present.declared_setting(task, self.setting)
        };
        Some(Self::new(self.tasks().filter(is_as_it_was), self.setting).for_all(self.is_for_all))
            .filter(|it| !it.tasks.is_empty())
    }
}

impl Sweep {
    /// The sweep as its files describe it, but with these overrides. Of two for one setting of a task, the later holds.
    pub fn overridden(self: Arc<Self>, overrides: &[TaskOverride]) -> Arc<Self> {
        if *self.overrides == *overrides {
            return self;
        }
        let mut sweep = Self { overrides: overrides.into(), workload: self.declared.clone(), ..Self::clone(&self) };
        for TaskOverride { tasks, setting, .. } in overrides {
            for task in tasks.iter().cloned().flatten().map(TaskId::new).filter(|&task| self.workload.has(task)) {
                sweep.change_needs(task, |needs| setting.apply_to(needs));
            }
        }
        if sweep.hosts.iter().any(|host| host.accepts.is_some()) {
            for task in self.workload.tasks().filter(|&task| overrides.iter().any(|it| it.has(task))) {
                sweep.keep_from_refusing_hosts(task);
            }
        }
        sweep.into()
    }

    /// The task's timeout, if an override has one for it.
    pub(super) fn overridden_timeout(&self, task: TaskId) -> Option<Option<Timeout>> {
        self.overrides.iter().rev().find_map(|it| match it.setting {
            TaskSetting::Timeout { fixed, factor } if it.has(task) => {
                Some(fixed.map(Timeout::Fixed).or(factor.map(Timeout::Relative)))
            }
            _ => None,
        })
    }

    /// The value that the sweep's files give the task for the attribute of that setting.
    fn declared_setting(&self, task: TaskId, like: TaskSetting) -> TaskSetting {
        let needs = &self.declared.demand(task).needs;
        match like {
            TaskSetting::Timeout { .. } => TaskSetting::of_timeout(self.tasks.task(self.as_read(task)).timeout),
            TaskSetting::Retries(_) => TaskSetting::Retries(needs.retries),
            TaskSetting::Memory(_) => TaskSetting::Memory(needs.memory),
            TaskSetting::Priority(_) => TaskSetting::Priority(needs.priority),
        }
    }

    /// An owner's `accepts` may ask about what has been changed.
    fn keep_from_refusing_hosts(&mut self, task: TaskId) {
        let needs = &self.workload.demand(task).needs;
        let allowed = (0..self.hosts.len()).map(HostId::new).filter(|&host| needs.allows(host));
        let (willing, refusing): (Vec<_>, Vec<_>) = allowed.partition(|&host| self.refusal(task, host).is_none());
        if !refusing.is_empty() {
            self.change_needs(task, |needs| needs.hosts = Some(willing));
        }
    }

    /// The task shares its new needs with the one before it, if they are the same.
    fn change_needs(&mut self, task: TaskId, change: impl FnOnce(&mut Needs)) {
        let workload = Arc::make_mut(&mut self.workload);
        let mut needs = Needs::clone(&workload.demand(task).needs);
        change(&mut needs);
        let previous = workload.ordinal(task).checked_sub(1).map(|ordinal| &workload.demands()[ordinal].needs);
        let shared = previous.filter(|previous| ***previous == needs).cloned();
        workload.set_needs(task, shared.unwrap_or_else(|| needs.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sweep;

    fn four(attributes: &str) -> Arc<Sweep> {
        let hosts = "<compute><host id='small' accepts='memory &lt;= 1G'/><host id='large'/></compute>";
        let tasks = format!("<sweep><param name='x' range='1..4'/><task executable='sim' {attributes}/></sweep>");
        sweep(&format!("{hosts}<tasks>{tasks}</tasks>")).into()
    }

    fn given(tasks: &[usize], setting: TaskSetting) -> TaskOverride {
        TaskOverride::new(tasks.iter().copied().map(TaskId::new), setting)
    }

    #[test]
    fn the_later_of_two_overrides_holds_for_the_task_and_for_the_scheduler() {
        let [longer, none] = ["2h", "none"].map(|text| TaskSetting::timeout(text).unwrap());
        let sweep = four("timeout='1h'").overridden(&[given(&[0, 1, 3], longer), given(&[1], none)]);
        let hours = [Some(2.0), None, Some(1.0), Some(2.0)].map(|hours| hours.map(|hours| Seconds::HOUR * hours));
        for (task, expected) in sweep.workload.tasks().zip(hours) {
            assert_eq!(sweep.task(task).timeout, expected.map(Timeout::Fixed));
            assert_eq!(sweep.workload.demand(task).needs.timeout, expected);
        }
    }

    #[test]
    fn more_memory_takes_a_task_from_a_host_that_does_not_accept_it() {
        let sweep = four("").overridden(&[given(&[2], TaskSetting::memory("2G").unwrap())]);
        let allows = |task, host| sweep.workload.demand(TaskId::new(task)).needs.allows(HostId::new(host));
        assert_eq!([allows(1, 0), allows(2, 0), allows(2, 1)], [true, false, true]);
    }

    #[test]
    fn an_override_lasts_until_the_files_give_its_attribute_another_value() {
        let retries = given(&[0, 1, 2, 3], TaskSetting::Retries(9));
        let former = four("retries='2'").overridden(std::slice::from_ref(&retries));
        assert_eq!(retries.after_edit(&former, &four("retries='2' timeout='1h'")), Some(retries.clone()));
        assert_eq!(retries.after_edit(&former, &four("retries='{x}'")), Some(given(&[1], TaskSetting::Retries(9))));
        assert_eq!(retries.after_edit(&former, &four("")), None);
    }
}
