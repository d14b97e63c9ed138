//! Each task's state and setbacks, without the dependencies between tasks. This is what the store keeps of a task table.
//!
//! The store has a [`TaskSnapshot`], and the ends of the attempts that came after it. [`TaskStates::recover`] puts the two
//! together. A new snapshot is needed only for a change that is no attempt's end, such as a cancellation.

use std::collections::BTreeMap;

use gleaner_model::{AttemptEnd, EndReason, HostId, TaskId, Workload};

/// Where a task is in its life. The first four are *open*: the task runs, or may yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// The task waits for tasks that it depends on.
    Waiting,
    /// The task waits only for a slot.
    Ready,
    /// The task could run, but is kept from other hosts: an agent has it queued, or an earlier attempt may still run.
    Held,
    /// An attempt has a slot for the task. It may still be getting its inputs, or sending back its outputs.
    Running,
    /// This sweep ran the task, and its outputs are in place.
    Done,
    /// An earlier sweep's result is still valid.
    Reused,
    /// A pilot run leaves the task for later.
    Postponed,
    /// Only the sweep's next version can say whether the task runs, or which tasks it waits for.
    Deferred,
    /// The task's condition does not hold, or its input would have come from such a task.
    Skipped,
    /// The task has used all its tries.
    Failed,
    Cancelled,
    /// The task depends on one that failed, was cancelled or is blocked.
    Blocked,
    /// An edit of the sweep's files has taken the task out. Only its id is left, and that counts in no total.
    Dropped,
}

use TaskState::{
    Blocked, Cancelled, Deferred, Done, Dropped, Failed, Held, Postponed, Ready, Reused, Running, Skipped, Waiting,
};

/// The letter of each state in a snapshot, which is a stored format. All open states are stored as `Waiting`, since a
/// restarted service learns from its hosts what they hold.
const LETTERS: [(TaskState, char); 10] = [
    (Waiting, 'o'),
    (Done, 'd'),
    (Reused, 'r'),
    (Postponed, 'p'),
    (Deferred, 'u'),
    (Skipped, 's'),
    (Failed, 'f'),
    (Cancelled, 'c'),
    (Blocked, 'b'),
    (Dropped, 'x'),
];

impl TaskState {
    const COUNT: usize = Dropped as usize + 1;

    pub fn is_open(self) -> bool {
        matches!(self, Waiting | Ready | Held | Running)
    }

    /// Whether the task has outputs that others can read.
    pub fn has_result(self) -> bool {
        matches!(self, Done | Reused)
    }

    /// Whether the tasks that depend on this one need not wait for it.
    pub(super) fn is_passed(self) -> bool {
        matches!(self, Done | Reused | Postponed | Skipped)
    }

    /// Whether the tasks that depend on this one cannot run.
    pub fn is_given_up(self) -> bool {
        matches!(self, Failed | Cancelled | Blocked)
    }

    /// The state that a restarted service would begin with.
    pub(crate) fn as_stored(self) -> Self {
        if self.is_open() { Waiting } else { self }
    }
}

/// What has gone wrong for an open task. It is forgotten when the task is no longer open.
///
/// Refusals are also forgotten at a restart or a revision. It costs nothing to ask a host again, and the user may have
/// installed the program meanwhile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setbacks {
    /// The number of attempts that used a retry.
    pub failures: u32,
    /// The hosts that have refused the task since its last failure. It is not sent to them again.
    pub refused_by: Vec<HostId>,
    /// The host where the task last failed or was evicted. It runs there again only if no other host will do.
    pub avoided_host: Option<HostId>,
}

/// How many tasks are in each group of states. Every task is in exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Done, reused, skipped, or not to run in this version of the sweep.
    pub done: usize,
    /// Failed or cancelled.
    pub failed: usize,
    pub blocked: usize,
    /// Open.
    pub left: usize,
}

/// The states of a sweep's tasks at one moment. This is a stored format.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskSnapshot {
    /// Runs of equal states, such as `500d3f97o`.
    pub states: String,
    /// The retries that each open task has used, by its id, if it has used any.
    pub failures: Vec<(usize, u32)>,
}

/// The state of each task of a sweep, by id. It takes one byte a task, so it is cheap to copy for use on another thread.
#[derive(Clone, Debug, Default)]
pub struct TaskStates {
    by_task: Vec<TaskState>,
    counts: [usize; TaskState::COUNT],
    setbacks: BTreeMap<TaskId, Setbacks>,
}

impl FromIterator<TaskState> for TaskStates {
    fn from_iter<T: IntoIterator<Item = TaskState>>(states: T) -> Self {
        let by_task = Vec::from_iter(states);
        let mut counts = [0; TaskState::COUNT];
        for &state in &by_task {
            counts[state as usize] += 1;
        }
        Self { by_task, counts, setbacks: BTreeMap::new() }
    }
}

impl TaskStates {
    /// The states of a sweep in which nothing has happened yet.
    pub fn all_open(workload: &Workload) -> Self {
        Self::of_each(workload, |_| Waiting)
    }

    /// Gives a state to each task of the workload. The ids that it lacks are those of dropped tasks.
    pub fn of_each(workload: &Workload, state_of: impl Fn(TaskId) -> TaskState) -> Self {
        let ids = (0..workload.id_count()).map(TaskId::new);
        ids.map(|task| if workload.has(task) { state_of(task) } else { Dropped }).collect()
    }

    /// The states after a restart, or `None` if the snapshot is not of just so many ids.
    ///
    /// Which tasks are blocked is as of the snapshot, until [`TaskTable::new`](super::TaskTable::new) works it out again.
    pub fn recover(
        snapshot: &TaskSnapshot,
        id_count: usize,
        ends: impl IntoIterator<Item = (TaskId, AttemptEnd)>,
    ) -> Option<Self> {
        let mut states = Self::decode(&snapshot.states, id_count)?;
        for &(task, failures) in &snapshot.failures {
            states.set_setbacks(TaskId::new(task), Setbacks { failures, ..Setbacks::default() });
        }
        for (task, end) in ends {
            if !states.has(task) {
                continue;
            }
            if end.reason == EndReason::Succeeded {
                states.replace(task, Done);
            } else if end.was_last_try {
                states.replace(task, Failed);
            } else {
                states.count_setback(task, None, end.reason);
            }
        }
        Some(states)
    }

    pub fn snapshot(&self) -> TaskSnapshot {
        let runs = self.by_task.chunk_by(|one, next| one.as_stored() == next.as_stored());
        let states = runs.flat_map(|run| {
            let letter = LETTERS.iter().find(|(state, _)| *state == run[0].as_stored());
            letter.map(|(_, letter)| format!("{}{letter}", run.len()))
        });
        let failures = self.all_setbacks().map(|(task, setbacks)| (task.index(), setbacks.failures));
        TaskSnapshot { states: states.collect(), failures: failures.filter(|&(_, count)| count > 0).collect() }
    }

    fn decode(text: &str, id_count: usize) -> Option<Self> {
        let mut all = Vec::new();
        for run in text.split_inclusive(char::is_alphabetic) {
            let (length, state) =
                LETTERS.iter().find_map(|&(state, letter)| Some((run.strip_suffix(letter)?, state)))?;
            let length = length.parse().ok().filter(|&length| length <= id_count - all.len())?;
            all.extend(std::iter::repeat_n(state, length));
        }
        (all.len() == id_count).then(|| all.into_iter().collect())
    }

    /// The task's state. A task that the sweep does not have counts as dropped.
    pub fn of(&self, task: TaskId) -> TaskState {
        self.by_task.get(task.index()).copied().unwrap_or(Dropped)
    }

    pub fn has(&self, task: TaskId) -> bool {
        self.of(task) != Dropped
    }

    pub fn is_open(&self, task: TaskId) -> bool {
        self.of(task).is_open()
    }

    pub fn task_count(&self) -> usize {
        self.by_task.len() - self.count(Dropped)
    }

    pub fn count(&self, state: TaskState) -> usize {
        self.counts[state as usize]
    }

    pub fn open_count(&self) -> usize {
        self.count(Waiting) + self.count(Ready) + self.count(Held) + self.count(Running)
    }

    pub fn tally(&self) -> Tally {
        Tally {
            done: [Done, Reused, Postponed, Deferred, Skipped].map(|state| self.count(state)).iter().sum(),
            failed: self.count(Failed) + self.count(Cancelled),
            blocked: self.count(Blocked),
            left: self.open_count(),
        }
    }

    /// The tasks that are in that state, by id.
    pub fn tasks(&self, state: TaskState) -> impl Iterator<Item = TaskId> {
        self.tasks_where(move |other| other == state)
    }

    /// The open tasks, by id.
    pub fn open(&self) -> impl Iterator<Item = TaskId> {
        self.tasks_where(TaskState::is_open)
    }

    pub fn tasks_where(&self, is_wanted: impl Fn(TaskState) -> bool) -> impl Iterator<Item = TaskId> {
        let states = self.by_task.iter().enumerate();
        states.filter(move |&(_, &state)| is_wanted(state)).map(|(index, _)| TaskId::new(index))
    }

    /// `None` for a task that has had no setback.
    pub(crate) fn setbacks(&self, task: TaskId) -> Option<&Setbacks> {
        self.setbacks.get(&task)
    }

    pub(crate) fn all_setbacks(&self) -> impl Iterator<Item = (TaskId, &Setbacks)> {
        self.setbacks.iter().map(|(&task, setbacks)| (task, setbacks))
    }

    /// The number of retries that an open task has used.
    pub fn failures(&self, task: TaskId) -> u32 {
        self.setbacks(task).map_or(0, |setbacks| setbacks.failures)
    }

    /// For a sweep that is over. If it has given up any task, that is what kept its deferred ones from running.
    pub fn give_up_deferred(&mut self) {
        if self.count(Failed) + self.count(Cancelled) > 0 {
            for task in Vec::from_iter(self.tasks(Deferred)) {
                self.replace(task, Blocked);
            }
        }
    }

    /// Returns the state that the task had.
    pub(super) fn replace(&mut self, task: TaskId, state: TaskState) -> TaskState {
        let old = std::mem::replace(&mut self.by_task[task.index()], state);
        self.counts[old as usize] -= 1;
        self.counts[state as usize] += 1;
        if !state.is_open() {
            self.setbacks.remove(&task);
        }
        old
    }

    /// Gives every open or blocked task this state, which must be an open one.
    pub(super) fn reset_unfinished(&mut self, state: TaskState) {
        for old in [Waiting, Ready, Held, Running, Blocked] {
            if old != state && self.count(old) > 0 {
                for of_task in &mut self.by_task {
                    *of_task = if *of_task == old { state } else { *of_task };
                }
                self.counts[state as usize] += std::mem::take(&mut self.counts[old as usize]);
            }
        }
    }

    pub(super) fn set_setbacks(&mut self, task: TaskId, setbacks: Setbacks) {
        // A task that is blocked in a snapshot or a prepared revision may have been freed, and have run, since.
        if self.is_open(task) || self.of(task) == Blocked {
            self.setbacks.insert(task, setbacks);
        }
    }

    /// Counts an attempt that gave no result against its task. A running service and a recovering one both count here,
    /// so a restart cannot change how many tries a task has left. The `host` is `None` in a recovery.
    pub(super) fn count_setback(&mut self, task: TaskId, host: Option<HostId>, reason: EndReason) {
        if reason.uses_retry() {
            let failures = self.failures(task).saturating_add(1);
            self.set_setbacks(task, Setbacks { failures, refused_by: Vec::new(), avoided_host: host });
        } else if let (EndReason::Refused, Some(host)) = (reason, host) {
            let mut setbacks = self.setbacks(task).cloned().unwrap_or_default();
            setbacks.refused_by.push(host);
            self.set_setbacks(task, setbacks);
        }
    }
}
