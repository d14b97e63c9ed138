//! The Gantt plan.

use super::{HostId, Seconds, TaskId, Transfer, Workload};

/// Which host runs which task, and when. The plan's times are means.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// One bar for each task. A bar comes after those that it waits for, and after earlier ones on its slot.
    pub bars: Vec<Bar>,
    /// Tasks that run once more beside a reader, in place of a transfer.
    pub duplicates: Vec<Bar>,
    /// The transfers, in order of time.
    pub transfers: Vec<PlannedTransfer>,
    /// With dependencies or transfers: the order in which tasks were placed, which is also their order on links.
    pub placement_order: Vec<TaskId>,
    /// Why each host is used or left out, indexed by `HostId`.
    pub selections: Vec<HostSelection>,
    /// No plan for these tasks and hosts ends sooner at mean load.
    pub lower_bound: Seconds,
    /// Whether bars leave out the times in which hosts are closed or off. If not, those are spread evenly over them.
    pub is_on_the_clock: bool,
}

/// One task's run in the Gantt chart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bar {
    pub task: TaskId,
    pub host: HostId,
    /// The first of `width` neighbouring slots.
    pub slot: u32,
    pub width: u32,
    pub start: Seconds,
    pub end: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlannedTransfer {
    pub transfer: Transfer,
    /// The transfer has its link from `start` to `end`, and the file arrives one latency later.
    pub start: Seconds,
    pub end: Seconds,
    pub arrival: Seconds,
}

/// Why a host is in the plan, or is not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostSelection {
    /// Some task can run nowhere else.
    Needed,
    /// The policy gave the host tasks, without weighing the pool with it against the pool without.
    Used,
    /// The host runs tasks already, and gets no more.
    Running,
    /// The policy gave the host no task, though some task might end sooner there.
    Unused,
    /// The expected makespan with the host, and without it where the search tried that.
    Helps { with: Seconds, without: Option<Seconds> },
    /// The host's owners are so unpredictable that the expected makespan is no shorter with it.
    Hinders { with: Option<Seconds>, without: Seconds },
    /// Every task ends at least as soon somewhere else.
    Outrun,
    /// No task is allowed on the host, or fits in it.
    Unsuitable,
    /// Hosts of a higher `rank` have room for every task.
    Outranked,
    /// The host cannot be used now.
    Absent,
}

impl Plan {
    /// When the last task has ended, and the last output is back.
    pub fn makespan(&self) -> Seconds {
        let arrivals = self.transfers.iter().map(|shipment| shipment.arrival);
        self.bars.iter().map(|bar| bar.end).chain(arrivals).max().unwrap_or_default()
    }

    /// The chain that leads to the task which ends last. Each of its tasks is the last to end of those that the next
    /// waits for. It is empty if no task waits for another.
    pub fn critical_path(&self, workload: &Workload) -> Vec<TaskId> {
        if !workload.has_dependencies() {
            return Vec::new();
        }
        let mut ends = vec![None; workload.id_count()];
        for (index, bar) in self.bars.iter().enumerate() {
            ends[bar.task.index()] = Some((bar.end, index));
        }
        let last = |tasks: &mut dyn Iterator<Item = TaskId>| {
            tasks.filter_map(|task| Some((ends[task.index()]?, task))).max().map(|(_, task)| task)
        };
        let back = |&task: &TaskId| last(&mut workload.before(task).iter().copied());
        let mut path = Vec::from_iter(std::iter::successors(last(&mut workload.tasks()), back));
        path.reverse();
        path
    }
}
