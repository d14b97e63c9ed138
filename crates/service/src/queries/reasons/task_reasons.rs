//! Why tasks are where they are, as far as their states and the store tell. `why.rs` adds what only the loop knows.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::rows::{NamedTask, TaskReason};
use gleaner_api::documents::{AttemptState, TaskState, Trouble, count};
use gleaner_model::{GateId, TaskId};
use gleaner_scheduler::tasks;
use gleaner_store::AttemptFilter;

use super::parts::wait_of;
use crate::queries::report_data::troubles;
use crate::{ServiceError, TaskList};

pub(in crate::queries) struct TaskExplainer<'a> {
    list: &'a TaskList,
    /// Many tasks can wait at the same gates for very many, so each such wait is looked into once.
    waits: BTreeMap<&'a [GateId], Option<TaskReason>>,
    /// For blocked tasks that have been passed, the task that failed or was cancelled before them.
    origins: BTreeMap<TaskId, TaskId>,
}

pub(in crate::queries) fn plain_reason(clause: impl Into<String>) -> TaskReason {
    TaskReason { clauses: vec![clause.into()], ..TaskReason::default() }
}

pub(in crate::queries) fn explain_failure(Trouble { host, reason, error, .. }: &Trouble) -> String {
    let error = error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
    format!("failed on {host}: {}{error}; `gleaner logs` shows what it printed", reason.as_deref().unwrap_or_default())
}

pub(in crate::queries) fn explain_success(host: &str) -> String {
    format!("is done; it ran on {host}")
}

/// The tasks that this one needs and that have no result, each once, in the order of the sweep's files.
pub(in crate::queries) fn holding_up(list: &TaskList, task: TaskId) -> Vec<TaskId> {
    let workload = &list.sweep.workload;
    let is_blocked = list.state(task) == TaskState::Blocked;
    let holds_up = |&earlier: &TaskId| match list.states.of(earlier) {
        state if is_blocked => state.is_given_up(),
        state => state.is_open(),
    };
    let mut tasks = workload.sorted(workload.before(task).iter().copied().filter(holds_up));
    tasks.dedup();
    tasks
}

impl<'a> TaskExplainer<'a> {
    pub(in crate::queries) fn new(list: &'a TaskList) -> Self {
        Self { list, waits: BTreeMap::new(), origins: BTreeMap::new() }
    }

    /// `None` if it takes a look at the hosts.
    pub(in crate::queries) fn explain(&mut self, task: TaskId) -> Result<Option<TaskReason>, ServiceError> {
        let list = self.list;
        let rows = || list.store.attempts().list(list.record.id, AttemptFilter::Of(task));
        let reused = || "was done by an earlier sweep, whose result is used again".to_owned();
        let clause = match list.state(task) {
            TaskState::Done if list.sweep.is_split(task) => {
                let attempts = Vec::from_iter(rows()?.iter().map(|row| list.attempt(row)));
                let done = Vec::from_iter(attempts.iter().filter(|it| it.outcome == AttemptState::Done));
                let hosts = Vec::from_iter(BTreeSet::from_iter(done.iter().map(|it| it.host.as_str())));
                let place = if hosts.len() > 3 { count(hosts.len(), "host") } else { hosts.join(", ") };
                if done.is_empty() {
                    reused()
                } else {
                    format!("is done; {} ran on {place}", count(done.len(), "chunk"))
                }
            }
            TaskState::Done => {
                let success = rows()?.iter().map(|row| list.attempt(row)).rfind(|it| it.outcome == AttemptState::Done);
                success.map_or_else(reused, |attempt| explain_success(&attempt.host))
            }
            TaskState::Reused => reused(),
            TaskState::Failed => {
                troubles(list, &rows()?, tasks::TaskState::Failed).first().map_or("failed".into(), explain_failure)
            }
            TaskState::Cancelled if list.record.stopped.is_some() => {
                "was cancelled when failures stopped its sweep; `gleaner retry` runs it".into()
            }
            TaskState::Cancelled => "was cancelled; `gleaner retry` runs it".into(),
            TaskState::Postponed => "was left for later by a pilot; the same command without --pilot runs it".into(),
            TaskState::Skipped => format!("is skipped, as {}", list.sweep.skip_reason(task).unwrap_or_default()),
            TaskState::Waiting | TaskState::Running | TaskState::Blocked => return Ok(self.explain_wait(task)),
        };
        Ok(Some(plain_reason(clause)))
    }

    fn explain_wait(&mut self, task: TaskId) -> Option<TaskReason> {
        if let Some(part) = self.list.sweep.deferred_by(task) {
            let (wait, awaited) = wait_of(self.list, part);
            let named = awaited
                .map(|task| self.list.sweep.task(task))
                .map(|task| NamedTask { label: task.label(), id: task.name });
            let blocked = if self.list.state(task) == TaskState::Blocked { "is blocked: it " } else { "" };
            let clause = format!("{blocked}needs {}, and so waits {wait}", part.subject());
            return Some(TaskReason {
                held_up_by: usize::from(named.is_some()),
                named: Vec::from_iter(named),
                ..plain_reason(clause)
            });
        }
        // Tasks that wait at the same gates are all blocked, or none is.
        let gates = self.list.sweep.workload.graph.awaited_by(task);
        if !self.waits.contains_key(gates) {
            let reason = self.look_into_wait(task);
            self.waits.insert(gates, reason);
        }
        let is_over = self.list.record.end.is_some();
        let unrun = || plain_reason("did not run before the sweep ended; `gleaner retry` runs it");
        self.waits[gates].clone().or_else(|| is_over.then(unrun))
    }

    fn look_into_wait(&mut self, task: TaskId) -> Option<TaskReason> {
        let list = self.list;
        let earlier = holding_up(list, task);
        let first = *earlier.first()?;
        let described = |task| list.described(task);
        let mut named = vec![first];
        let mut clause = match (list.state(task), earlier.len()) {
            (TaskState::Blocked, _) => format!("is blocked: it needs {}", described(first)),
            (_, 1) => format!("waits for {}", described(first)),
            (_, several) => format!("waits for {}, such as {}", count(several, "task"), described(first)),
        };
        if list.state(first) == TaskState::Blocked {
            let origin = self.origin_of_block(first);
            clause += &format!(" by {}", described(origin));
            named.push(origin);
        }
        let named = named.into_iter().map(|task| list.sweep.task(task));
        Some(TaskReason {
            clauses: vec![clause],
            named: named.map(|task| NamedTask { label: task.label(), id: task.name }).collect(),
            held_up_by: earlier.len(),
        })
    }

    /// The task that failed or was cancelled at the start of a chain of blocked ones.
    fn origin_of_block(&mut self, blocked: TaskId) -> TaskId {
        let TaskList { sweep, states, .. } = self.list;
        let mut passed = Vec::new();
        let mut task = blocked;
        while states.of(task) == tasks::TaskState::Blocked {
            let given_up = || sweep.workload.before(task).iter().copied().find(|&it| states.of(it).is_given_up());
            let Some(earlier) = self.origins.get(&task).copied().or_else(given_up) else { break };
            passed.push(task);
            task = earlier;
        }
        self.origins.extend(passed.into_iter().map(|blocked| (blocked, task)));
        task
    }
}
