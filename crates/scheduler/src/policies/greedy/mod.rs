//! The loop of min-min and its kin: find where each ready task would end first, and place the one that a rule picks.

mod ready_groups;

use std::cmp::Reverse;

use gleaner_model::{Bar, Frontier, HostId, Plan, Seconds};
use ready_groups::{ReadyGroup, ReadyGroups};

use crate::policies::bound::Bound;
use crate::policies::placement::{PlanBuilder, PlanningContext, Timeline};
use crate::policies::{PlanningInput, RunEstimate, SearchBudget};

const PAIRS_TRIED_IN_FULL: usize = 20_000_000;
/// Limits on tasks × tasks compared at once × hosts: the first for comparing all tasks, and the second for a window.
const MOST_TRIALS_IF_EXACT: usize = 2_500_000_000;
const MOST_TRIALS: usize = 400_000_000;
/// Comparing a task costs about as much as trying it on this many hosts.
const TRIALS_PER_COMPARISON: usize = 8;
/// Every transfer changes every task's end, so with files fewer tasks are compared: this many over inputs × disks.
const MOST_ROUTES: usize = 2_000_000;

/// What tells min-min, max-min and sufferage apart.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// A task's merit, from its end on its best host and on its second best. The task of greatest merit is placed next.
    pub(super) merit: fn(Seconds, Seconds) -> Seconds,
    pub(super) favours: Favours,
    /// The second best is on another disk than the best, if there is one.
    pub(super) compares_disks: bool,
}

/// What the loop may assume of a rule, to save work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Favours {
    /// Merit falls as the best end grows, and depends on nothing else.
    Early,
    /// Merit rises as the best end grows, and depends on nothing else.
    Late,
    Neither,
}

/// The task at the head of a group, and where it would go.
struct Candidate {
    group: ReadyGroup,
    runs: Vec<(HostId, RunEstimate)>,
    /// The bar on its best host, or `None` if it fits no host.
    best: Option<Bar>,
    merit: Seconds,
    /// The hosts that its merit rests on, and whether either has been booked since.
    rests_on: [Option<HostId>; 2],
    is_stale: bool,
}

/// The plan of a policy that consists of one greedy rule.
pub(super) fn plan(input: &PlanningInput, rule: Rule, budget: SearchBudget) -> Plan {
    let context = PlanningContext::of(input);
    context.plan(place(&context, rule), &Bound::quick(&context, budget))
}

/// Places every task by `rule`, and returns the bars in the order of placing.
pub(super) fn place(context: &PlanningContext, rule: Rule) -> Vec<Bar> {
    let workload = context.input().workload;
    let mut builder = PlanBuilder::new(context.input(), context.suitable(), PAIRS_TRIED_IN_FULL);
    let trials_per_round = (workload.len() * (context.suitable().len() + TRIALS_PER_COMPARISON)).max(1);
    let window_size = match workload.len() {
        // A shortlist holds only for the moment.
        _ if builder.shortlists() => 1,
        tasks if tasks <= MOST_TRIALS_IF_EXACT / trials_per_round => tasks,
        _ => (MOST_TRIALS / trials_per_round).max(1),
    };
    let inputs = || workload.tasks().map(|task| workload.file_graph.inputs(task).len() + 2).sum::<usize>();
    let routes = builder.timeline().transfers().map(|_| (inputs() * workload.file_graph.storage.links.len()).max(1));
    let window_size = routes.map_or(window_size, |routes| window_size.min(MOST_ROUTES / routes).max(1));
    let (mut frontier, ready) = Frontier::new(workload);
    let mut groups = ReadyGroups::new(context, rule.favours);
    groups.add(ready, builder.timeline());
    let mut window: Vec<Candidate> = Vec::new();
    loop {
        while window.len() < window_size
            && let Some(group) = groups.pop()
        {
            let runs = builder.runs(group.head());
            let merit = Seconds(f64::INFINITY);
            window.push(Candidate { group, runs, best: None, merit, rests_on: [None; 2], is_stale: true });
        }
        let Some(chosen) = pick(&mut window, rule, builder.timeline()) else { return builder.finish().0 };
        let Candidate { group, best, .. } = window.swap_remove(chosen);
        if let Some(bar) = best {
            let shipped = builder.timeline().shipped();
            builder.book(bar);
            let touches_all = builder.timeline().shipped() > shipped || workload.uses_resources(bar.task);
            for other in &mut window {
                other.is_stale |= touches_all || other.rests_on.contains(&Some(bar.host));
            }
        }
        groups.add(frontier.pass(group.head()), builder.timeline());
        groups.advance(group);
    }
}

/// The position of the candidate to place next. Stale candidates that could win are evaluated again.
fn pick(window: &mut [Candidate], rule: Rule, timeline: &Timeline) -> Option<usize> {
    let sort_key =
        |candidate: &Candidate| (candidate.group.priority(), candidate.merit, Reverse(candidate.group.head()));
    let mut leader = None;
    for (index, candidate) in window.iter_mut().enumerate() {
        // Bookings only delay a task, so one that would lose with its old end would lose with its new. A
        // transfer can also bring it forward.
        let may_win = rule.favours != Favours::Early
            || timeline.transfers().is_some()
            || Some((sort_key(candidate), index)) > leader;
        if candidate.is_stale && may_win {
            candidate.evaluate(rule, timeline);
        }
        leader = leader.max(Some((sort_key(candidate), index)));
    }
    leader.map(|(_, index)| index)
}

impl Candidate {
    fn evaluate(&mut self, rule: Rule, timeline: &Timeline) {
        let task = self.group.head();
        let ready = self.group.ready();
        let bar_on =
            |&(host, run): &(HostId, RunEstimate)| timeline.earliest_bar(task, ready, host, run.width, run.mean);
        let [mut best, mut second] = [(f64::INFINITY, None); 2];
        for run in &self.runs {
            let end = bar_on(run).end.0;
            if end < best.0 {
                (best, second) = ((end, Some(run)), best);
            } else if end < second.0 {
                second = (end, Some(run));
            }
        }
        if let Some((transfers, &(host, _))) = timeline.transfers().zip(best.1).filter(|_| rule.compares_disks) {
            let elsewhere = self.runs.iter().filter(|(other, _)| transfers.disk(*other) != transfers.disk(host));
            second = elsewhere
                .map(|run| (bar_on(run).end.0, Some(run)))
                .min_by_key(|&(end, _)| Seconds(end))
                .unwrap_or(second);
        }
        self.best = best.1.or(self.runs.first()).map(bar_on);
        self.merit = (rule.merit)(Seconds(best.0), Seconds(second.0));
        self.rests_on = [best.1, second.1.filter(|_| rule.favours == Favours::Neither)].map(|run| run.map(|run| run.0));
        self.is_stale = false;
    }
}
