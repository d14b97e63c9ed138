//! The matrix of expected times to compute (ETC, in Braun and others): every task's time on every host, worked out once
//! for a search that asks again and again.

use std::collections::BTreeMap;

use gleaner_model::{Bar, HostId, Seconds, TaskId};

use super::context::PlanningContext;
use super::timeline::Timeline;

const MOST_CELLS: usize = 2_000_000;

/// Tasks of one family with equal work share a row. A column is a position in `hosts`.
pub(crate) struct EtcMatrix<'a> {
    hosts: &'a [HostId],
    /// Each task's row.
    rows: Vec<usize>,
    /// The mean times, row after row. Infinite where the task cannot run.
    times: Vec<f64>,
    widths: Vec<u32>,
}

impl<'a> EtcMatrix<'a> {
    /// The matrix for `hosts`, or `None` if it would be too large.
    pub(crate) fn of(context: &PlanningContext, hosts: &'a [HostId]) -> Option<Self> {
        let mut kinds = BTreeMap::new();
        let mut examples = Vec::new();
        let mut rows = Vec::new();
        for task in context.input().workload.tasks() {
            rows.push(*kinds.entry((context.family(task), context.work(task))).or_insert_with(|| {
                examples.push(task);
                examples.len() - 1
            }));
            if examples.len() * hosts.len() > MOST_CELLS {
                return None;
            }
        }
        let runs = examples.iter().flat_map(|&task| hosts.iter().map(move |&host| context.input().run(task, host)));
        let (times, widths) = runs.map(|run| run.map_or((f64::INFINITY, 0), |run| (run.mean.0, run.width))).unzip();
        Some(Self { hosts, rows, times, widths })
    }

    pub(crate) fn hosts(&self) -> &'a [HostId] {
        self.hosts
    }

    /// The search steps that making the matrix is charged.
    pub(crate) fn steps(&self) -> u64 {
        (self.times.len() + 2 * self.rows.len()) as u64
    }

    /// Rows are numbered in the order of their first tasks.
    pub(crate) fn row(&self, task: TaskId) -> usize {
        self.rows[task.index()]
    }

    pub(crate) fn times(&self, task: TaskId) -> &[f64] {
        &self.times[self.row(task) * self.hosts.len()..][..self.hosts.len()]
    }

    pub(crate) fn time(&self, task: TaskId, column: usize) -> f64 {
        self.times[self.row(task) * self.hosts.len() + column]
    }

    /// How many slots the task takes on that host, or zero if it cannot run there.
    pub(crate) fn width(&self, task: TaskId, column: usize) -> u32 {
        self.widths[self.row(task) * self.hosts.len() + column]
    }

    pub(crate) fn earliest_bar(&self, timeline: &Timeline, task: TaskId, column: usize) -> Bar {
        let time = Seconds(self.time(task, column));
        timeline.earliest_bar(task, timeline.ready(task), self.hosts[column], self.width(task, column), time)
    }
}
