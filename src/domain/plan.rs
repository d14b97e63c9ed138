//! The Gantt plan.

use super::{HostId, Seconds, TaskId};

/// Who runs what, and when. Its times are means.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// In the order of placing, which is the order in time on any one slot.
    pub(crate) bars: Vec<Bar>,
    /// One for each host, by id.
    pub(crate) verdicts: Vec<Verdict>,
    /// No plan for these tasks and hosts ends sooner at mean load.
    pub(crate) lower_bound: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bar {
    pub(crate) task: TaskId,
    pub(crate) host: HostId,
    /// The first of `width` neighbouring slots.
    pub(crate) slot: u32,
    pub(crate) width: u32,
    pub(crate) start: Seconds,
    pub(crate) end: Seconds,
}

/// Why a host is in the plan, or is not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// Some task can run nowhere else.
    Needed,
    /// The policy gave it tasks, without weighing the pool with it against the pool without.
    Used,
    /// The policy gave it none, though some task might end sooner there.
    Unused,
    /// The expected makespan with it, and without it where the search tried that.
    Helps { with: Seconds, without: Option<Seconds> },
    /// Its owners are so unpredictable that the expected makespan is no shorter with it.
    Hinders { with: Option<Seconds>, without: Seconds },
    /// Every task ends at least as soon somewhere else.
    Outrun,
    /// No task is allowed on it, or fits in it.
    Unsuitable,
    /// It cannot be used now.
    Absent,
}

impl Plan {
    pub(crate) fn makespan(&self) -> Seconds {
        self.bars.iter().map(|bar| bar.end).max().unwrap_or_default()
    }
}
