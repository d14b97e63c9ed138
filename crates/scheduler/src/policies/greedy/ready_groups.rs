//! Ready tasks, in groups of which only the head can be a rule's next pick.
//!
//! Of two tasks of one family, the shorter ends first on every host. So to min-min a whole sweep is one group.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{Seconds, TaskId, Work};

use super::Favours;
use crate::policies::placement::{PlanningContext, Timeline, priorities};

/// Greater for the task that the rule is likelier to pick.
type Rank = (Work, Reverse<TaskId>);

/// Ready tasks that differ at most in work. Groups are ordered by priority, and then by their heads.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReadyGroup {
    priority: i32,
    head: Rank,
    ready: Seconds,
    /// The tasks after the head, with the next at the end.
    rest: Vec<Rank>,
}

impl ReadyGroup {
    pub(super) fn priority(&self) -> i32 {
        self.priority
    }

    /// When the tasks' dependencies are done.
    pub(super) fn ready(&self) -> Seconds {
        self.ready
    }

    pub(super) fn head(&self) -> TaskId {
        self.head.1.0
    }
}

pub(super) struct ReadyGroups<'a> {
    context: &'a PlanningContext<'a>,
    favours: Favours,
    priorities: Vec<i32>,
    waiting: BinaryHeap<ReadyGroup>,
}

impl<'a> ReadyGroups<'a> {
    pub(super) fn new(context: &'a PlanningContext<'a>, favours: Favours) -> Self {
        Self { context, favours, priorities: priorities(context.input().workload), waiting: BinaryHeap::new() }
    }

    pub(super) fn add(&mut self, tasks: Vec<TaskId>, timeline: &Timeline) {
        let mut tasks = Vec::from_iter(tasks.into_iter().map(|task| {
            let work = self.context.work(task) * if self.favours == Favours::Early { -1.0 } else { 1.0 };
            let group_key = (self.priorities[task.index()], timeline.ready(task), self.context.family(task));
            (group_key, (work, Reverse(task)))
        }));
        tasks.sort_unstable();
        // Tasks are alike only if they wait for the same files.
        let inputs = |&(_, Reverse(task)): &Rank| {
            timeline.transfers().map(|_| self.context.input().workload.file_graph.inputs(task))
        };
        if timeline.transfers().is_some() {
            tasks.sort_by_key(|(group_key, rank)| (*group_key, inputs(rank)));
        }
        let is_ordered = self.favours != Favours::Neither;
        for group in tasks.chunk_by(|(group_key, rank), (next_key, next)| {
            group_key == next_key && inputs(rank) == inputs(next) && (is_ordered || rank.0 == next.0)
        }) {
            let Some((&((priority, ready, _), head), rest)) = group.split_last() else { continue };
            self.waiting.push(ReadyGroup { priority, head, ready, rest: rest.iter().map(|&(_, rank)| rank).collect() });
        }
    }

    /// Takes the group of the highest priority, and of those the one that the rule is likeliest to pick.
    pub(super) fn pop(&mut self) -> Option<ReadyGroup> {
        self.waiting.pop()
    }

    /// Takes back a group whose head has been placed.
    pub(super) fn advance(&mut self, mut group: ReadyGroup) {
        if let Some(head) = group.rest.pop() {
            self.waiting.push(ReadyGroup { head, ..group });
        }
    }
}
