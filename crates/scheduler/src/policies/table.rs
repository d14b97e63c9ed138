//! Every task's time on every host, worked out once for a search that asks again and again.

use std::collections::BTreeMap;

use gleaner_model::{Bar, HostId, Seconds, TaskId};

use super::survey::Survey;
use super::timeline::Timeline;

const MOST_CELLS: usize = 2_000_000;

/// Tasks of one family with equal work share a row. A column is a place in `hosts`.
pub(super) struct Table<'a> {
    pub(super) hosts: &'a [HostId],
    rows: Vec<usize>,
    /// Infinite where the task cannot run.
    times: Vec<f64>,
    widths: Vec<u32>,
}

impl<'a> Table<'a> {
    /// `None` if it would be too large.
    pub(super) fn of(survey: &Survey, hosts: &'a [HostId]) -> Option<Self> {
        let (mut kinds, mut examples, mut rows) = (BTreeMap::new(), Vec::new(), Vec::new());
        for task in survey.situation.workload.tasks() {
            rows.push(*kinds.entry((survey.family(task), survey.work(task))).or_insert_with(|| {
                examples.push(task);
                examples.len() - 1
            }));
            if examples.len() * hosts.len() > MOST_CELLS {
                return None;
            }
        }
        let runs = examples.iter().flat_map(|&task| hosts.iter().map(move |&host| survey.situation.run(task, host)));
        let (times, widths) = runs.map(|run| run.map_or((f64::INFINITY, 0), |run| (run.mean.0, run.width))).unzip();
        Some(Self { hosts, rows, times, widths })
    }

    /// What it took to make.
    pub(super) fn steps(&self) -> u64 {
        (self.times.len() + 2 * self.rows.len()) as u64
    }

    /// Rows are numbered in the order of their first tasks.
    pub(super) fn row(&self, task: TaskId) -> usize {
        self.rows[task.index()]
    }

    pub(super) fn times(&self, task: TaskId) -> &[f64] {
        &self.times[self.row(task) * self.hosts.len()..][..self.hosts.len()]
    }

    pub(super) fn time(&self, task: TaskId, column: usize) -> f64 {
        self.times[self.row(task) * self.hosts.len() + column]
    }

    /// Zero where the task cannot run.
    pub(super) fn width(&self, task: TaskId, column: usize) -> u32 {
        self.widths[self.row(task) * self.hosts.len() + column]
    }

    pub(super) fn offer(&self, timeline: &Timeline, task: TaskId, column: usize) -> Bar {
        let time = Seconds(self.time(task, column));
        timeline.offer(task, timeline.ready(task), self.hosts[column], self.width(task, column), time)
    }
}
