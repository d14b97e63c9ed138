//! What a queue would do at mean load: whenever a slot is free, it takes the first ready task that its host can run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use gleaner_model::{Frontier, HostId, Plan, Seconds, TaskId, Work};

use crate::policies::bound::Bound;
use crate::policies::placement::{PlanningContext, Timeline, priorities};
use crate::policies::{PlanningInput, RunEstimate, SearchBudget};

/// Greater for the task that goes first.
type QueueKey = (i32, Work, Reverse<TaskId>);

/// The plan of a queue that is ordered by priority, then by the greatest `precedence` of a task's work, then as listed.
pub(super) fn plan(input: &PlanningInput, precedence: fn(Work) -> Work, budget: SearchBudget) -> Plan {
    let context = PlanningContext::of(input);
    let priorities = priorities(input.workload);
    let (mut frontier, ready) = Frontier::new(input.workload);
    let mut timeline = Timeline::new(input);
    let mut queue = Queue::new(&context);
    let mut unreleased = BinaryHeap::from_iter(ready.into_iter().map(|task| Reverse((timeline.ready(task), task))));
    let mut free_hosts = BTreeSet::from_iter(context.suitable().iter().map(|&host| (timeline.free(host), host)));
    // Hosts that can run nothing in the queue as it is.
    let mut idle = Vec::new();
    let mut bars = Vec::new();
    let mut now = Seconds::ZERO;
    loop {
        let next_host = free_hosts.first().copied().filter(|_| !queue.heads.is_empty());
        let passed = if let Some(&Reverse((ready, task))) = unreleased.peek()
            && next_host.is_none_or(|(free, _)| ready <= free.max(now))
        {
            unreleased.pop();
            now = now.max(ready);
            if context.has_host_for(task) {
                queue.push((priorities[task.index()], precedence(context.work(task)), Reverse(task)));
                free_hosts.extend(idle.drain(..));
                continue;
            }
            task
        } else if let Some((free, host)) = next_host {
            free_hosts.pop_first();
            let Some((task, run)) = queue.take(host, |task| timeline.resources_free(task, host) <= now.max(free))
            else {
                match queue.heads_for(host).map(|(task, _)| timeline.resources_free(task, host)).min() {
                    Some(later) => {
                        free_hosts.insert((later, host));
                    }
                    None => idle.push((free, host)),
                }
                continue;
            };
            now = now.max(free);
            let bar = timeline.earliest_bar(task, now, host, run.width, run.mean);
            timeline.book(&bar);
            bars.push(bar);
            free_hosts.insert((timeline.free(host), host));
            task
        } else {
            return context.plan(bars, &Bound::quick(&context, budget));
        };
        unreleased.extend(frontier.pass(passed).into_iter().map(|task| Reverse((timeline.ready(task), task))));
    }
}

/// Ready tasks, in one heap for each way of fitting hosts, so that a host passes over a whole heap in one step.
struct Queue<'a> {
    context: &'a PlanningContext<'a>,
    heap_of_family: Vec<usize>,
    heaps: Vec<BinaryHeap<QueueKey>>,
    heads: BTreeSet<QueueKey>,
}

impl<'a> Queue<'a> {
    fn new(context: &'a PlanningContext<'a>) -> Self {
        let mut numbers = BTreeMap::new();
        let heap_of_family = Vec::from_iter(context.families().iter().map(|family| {
            let needs = &context.input().workload.demand(family.shortest).needs;
            let next = numbers.len();
            *numbers.entry((needs.cpus, needs.memory, &needs.hosts, needs.requirements)).or_insert(next)
        }));
        Self { context, heap_of_family, heaps: vec![BinaryHeap::new(); numbers.len()], heads: BTreeSet::new() }
    }

    fn push(&mut self, key: QueueKey) {
        self.change(key.2.0, |heap| heap.push(key));
    }

    fn heads_for(&self, host: HostId) -> impl Iterator<Item = (TaskId, RunEstimate)> {
        let heads = self.heads.iter().rev().map(|&(.., Reverse(task))| task);
        heads.filter_map(move |task| Some((task, self.context.input().run(task, host)?)))
    }

    fn take(&mut self, host: HostId, can_start: impl Fn(TaskId) -> bool) -> Option<(TaskId, RunEstimate)> {
        let (task, run) = self.heads_for(host).find(|&(task, _)| can_start(task))?;
        self.change(task, |heap| {
            heap.pop();
        });
        Some((task, run))
    }

    fn change(&mut self, task: TaskId, change: impl FnOnce(&mut BinaryHeap<QueueKey>)) {
        let heap = &mut self.heaps[self.heap_of_family[self.context.family(task)]];
        if let Some(head) = heap.peek() {
            self.heads.remove(head);
        }
        change(heap);
        self.heads.extend(heap.peek());
    }
}
