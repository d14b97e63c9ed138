//! What a queue would do at mean load: whenever a slot is free, it takes the first ready task that its host can run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use gleaner_model::{Frontier, HostId, Plan, Seconds, TaskId, Work};

use super::bound::Bound;
use super::order::priorities;
use super::survey::Survey;
use super::timeline::Timeline;
use super::{PlanningInput, RunEstimate, SearchBudget};

/// Greater for the task that goes first.
type Place = (i32, Work, Reverse<TaskId>);

/// Tasks go by priority, then by the greatest `precedence` of their work, then as listed.
pub(super) fn plan(situation: &PlanningInput, precedence: fn(Work) -> Work, effort: SearchBudget) -> Plan {
    let (survey, priorities) = (Survey::of(situation), priorities(situation.workload));
    let (mut frontier, ready) = Frontier::new(situation.workload);
    let (mut timeline, mut queue) = (Timeline::new(situation), Queue::new(&survey));
    let mut coming = BinaryHeap::from_iter(ready.into_iter().map(|task| Reverse((timeline.ready(task), task))));
    let mut asking = BTreeSet::from_iter(survey.suitable.iter().map(|&host| (timeline.free(host), host)));
    // Hosts that can run nothing in the queue as it is.
    let mut idle = Vec::new();
    let (mut bars, mut now) = (Vec::new(), Seconds::ZERO);
    loop {
        let asker = asking.first().copied().filter(|_| !queue.heads.is_empty());
        let passed = if let Some(&Reverse((ready, task))) = coming.peek()
            && asker.is_none_or(|(free, _)| ready <= free.max(now))
        {
            coming.pop();
            now = now.max(ready);
            if survey.has_host_for(task) {
                queue.push((priorities[task.index()], precedence(survey.work(task)), Reverse(task)));
                asking.extend(idle.drain(..));
                continue;
            }
            task
        } else if let Some((free, host)) = asker {
            asking.pop_first();
            let Some((task, run)) = queue.take(host, |task| timeline.rationed(task, host) <= now.max(free)) else {
                match queue.heads_for(host).map(|(task, _)| timeline.rationed(task, host)).min() {
                    Some(later) => _ = asking.insert((later, host)),
                    None => idle.push((free, host)),
                }
                continue;
            };
            now = now.max(free);
            let bar = timeline.offer(task, now, host, run.width, run.mean);
            timeline.book(&bar);
            bars.push(bar);
            asking.insert((timeline.free(host), host));
            task
        } else {
            return survey.plan(bars, &Bound::beside(&survey, effort));
        };
        coming.extend(frontier.pass(passed).into_iter().map(|task| Reverse((timeline.ready(task), task))));
    }
}

/// Ready tasks, in one line for each way of fitting hosts, so that a host passes over a whole line at a glance.
struct Queue<'a> {
    survey: &'a Survey<'a>,
    line_of_family: Vec<usize>,
    lines: Vec<BinaryHeap<Place>>,
    heads: BTreeSet<Place>,
}

impl<'a> Queue<'a> {
    fn new(survey: &'a Survey<'a>) -> Self {
        let mut numbers = BTreeMap::new();
        let line_of_family = Vec::from_iter(survey.families.iter().map(|family| {
            let (needs, next) = (&survey.situation.workload.demand(family.shortest).needs, numbers.len());
            *numbers.entry((needs.cpus, needs.memory, &needs.hosts, needs.wish)).or_insert(next)
        }));
        Self { survey, line_of_family, lines: vec![BinaryHeap::new(); numbers.len()], heads: BTreeSet::new() }
    }

    fn push(&mut self, place: Place) {
        self.change(place.2.0, |line| line.push(place));
    }

    fn heads_for(&self, host: HostId) -> impl Iterator<Item = (TaskId, RunEstimate)> {
        let heads = self.heads.iter().rev().map(|&(.., Reverse(task))| task);
        heads.filter_map(move |task| Some((task, self.survey.situation.run(task, host)?)))
    }

    fn take(&mut self, host: HostId, can_start: impl Fn(TaskId) -> bool) -> Option<(TaskId, RunEstimate)> {
        let (task, run) = self.heads_for(host).find(|&(task, _)| can_start(task))?;
        self.change(task, |line| _ = line.pop());
        Some((task, run))
    }

    fn change(&mut self, task: TaskId, change: impl FnOnce(&mut BinaryHeap<Place>)) {
        let line = &mut self.lines[self.line_of_family[self.survey.family(task)]];
        if let Some(head) = line.peek() {
            self.heads.remove(head);
        }
        change(line);
        self.heads.extend(line.peek());
    }
}
