//! Ready tasks, in lines of which only the head can be a rule's next pick.
//!
//! Of two tasks of one family, the shorter ends first on every host. So a whole sweep is one line to min-min.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{Seconds, TaskId, Work};

use super::Favours;
use crate::policies::order::priorities;
use crate::policies::survey::Survey;
use crate::policies::timeline::Timeline;

/// Greater for the task that the rule is likelier to pick.
type Rank = (Work, Reverse<TaskId>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub(super) priority: i32,
    head: Rank,
    pub(super) ready: Seconds,
    /// The next is last.
    rest: Vec<Rank>,
}

impl Line {
    pub(super) fn head(&self) -> TaskId {
        self.head.1.0
    }
}

pub(super) struct Lines<'a> {
    survey: &'a Survey<'a>,
    favours: Favours,
    priorities: Vec<i32>,
    waiting: BinaryHeap<Line>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(survey: &'a Survey<'a>, favours: Favours) -> Self {
        Self { survey, favours, priorities: priorities(survey.situation.workload), waiting: BinaryHeap::new() }
    }

    pub(super) fn add(&mut self, tasks: Vec<TaskId>, timeline: &Timeline) {
        let mut tasks = Vec::from_iter(tasks.into_iter().map(|task| {
            let work = self.survey.work(task) * if self.favours == Favours::Early { -1.0 } else { 1.0 };
            let kin = (self.priorities[task.index()], timeline.ready(task), self.survey.family(task));
            (kin, (work, Reverse(task)))
        }));
        tasks.sort_unstable();
        // Tasks are alike only if they wait for the same files.
        let inputs = |&(_, Reverse(task)): &Rank| {
            timeline.traffic().map(|_| self.survey.situation.workload.file_graph.inputs(task))
        };
        if timeline.traffic().is_some() {
            tasks.sort_by_key(|(kin, rank)| (*kin, inputs(rank)));
        }
        let is_ordered = self.favours != Favours::Neither;
        for line in tasks.chunk_by(|(kin, rank), (next_kin, next)| {
            kin == next_kin && inputs(rank) == inputs(next) && (is_ordered || rank.0 == next.0)
        }) {
            let Some((&((priority, ready, _), head), rest)) = line.split_last() else { continue };
            self.waiting.push(Line { priority, head, ready, rest: rest.iter().map(|&(_, rank)| rank).collect() });
        }
    }

    /// The most urgent line, and of those the likeliest.
    pub(super) fn pop(&mut self) -> Option<Line> {
        self.waiting.pop()
    }

    /// Takes back a line whose head has been placed.
    pub(super) fn advance(&mut self, mut line: Line) {
        if let Some(head) = line.rest.pop() {
            self.waiting.push(Line { head, ..line });
        }
    }
}
