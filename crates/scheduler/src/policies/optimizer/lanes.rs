//! A plan of independent tasks, each one slot wide, as a set of tasks for each slot.

use std::ops::Range;

use gleaner_model::{Bar, Seconds, TaskId};

use crate::policies::table::Table;
use crate::policies::timeline::Timeline;

pub(super) struct Lanes<'a> {
    pub(super) table: &'a Table<'a>,
    pub(super) all: Vec<Lane>,
    /// The lanes of each column's host.
    pub(super) of_host: Vec<Range<usize>>,
    /// By task: its lane, and its place among that lane's tasks.
    pub(super) seats: Vec<(usize, usize)>,
}

pub(super) struct Lane {
    pub(super) column: usize,
    /// When what is running there ends.
    opens: f64,
    pub(super) end: f64,
    pub(super) tasks: Vec<TaskId>,
}

impl Lane {
    /// A slot that is only taken does not count towards a plan's makespan.
    pub(super) fn finish(&self) -> f64 {
        if self.tasks.is_empty() { 0.0 } else { self.end }
    }
}

impl<'a> Lanes<'a> {
    pub(super) fn of(table: &'a Table<'a>, empty: &Timeline, bars: &[Bar]) -> Self {
        let seats = vec![(0, 0); bars.iter().map(|bar| bar.task.index() + 1).max().unwrap_or(0)];
        let mut lanes = Self { table, all: Vec::new(), of_host: Vec::new(), seats };
        for (column, &host) in table.hosts.iter().enumerate() {
            let (first, slots) = (lanes.all.len(), empty.slots(host));
            lanes.all.extend(slots.iter().map(|free| Lane { column, opens: free.0, end: free.0, tasks: Vec::new() }));
            lanes.of_host.push(first..lanes.all.len());
        }
        for bar in bars {
            let column = table.hosts.partition_point(|&host| host < bar.host);
            lanes.seat(bar.task, lanes.of_host[column].start + bar.slot as usize);
        }
        lanes
    }

    pub(super) fn shift(&mut self, task: TaskId, to: usize) {
        let (from, place) = self.seats[task.index()];
        let lane = &mut self.all[from];
        lane.tasks.swap_remove(place);
        lane.end -= self.table.time(task, lane.column);
        if let Some(filler) = lane.tasks.get(place) {
            self.seats[filler.index()].1 = place;
        }
        self.seat(task, to);
    }

    fn seat(&mut self, task: TaskId, to: usize) {
        let lane = &mut self.all[to];
        self.seats[task.index()] = (to, lane.tasks.len());
        lane.tasks.push(task);
        lane.end += self.table.time(task, lane.column);
    }

    /// The plan that `seats` stands for, with each lane's tasks in that order.
    pub(super) fn bars(&self, seats: &[(usize, usize)], order: &[TaskId]) -> Vec<Bar> {
        let mut ends = Vec::from_iter(self.all.iter().map(|lane| Seconds(lane.opens)));
        let bar = |&task: &TaskId| {
            let (lane, _) = seats[task.index()];
            let (column, start) = (self.all[lane].column, ends[lane]);
            ends[lane] += Seconds(self.table.time(task, column));
            let slot = (lane - self.of_host[column].start) as u32;
            Bar { task, host: self.table.hosts[column], slot, width: 1, start, end: ends[lane] }
        };
        order.iter().map(bar).collect()
    }
}
