//! The loop of min-min and its kin: find where each ready task would end first, and place the one that a rule picks.

mod lines;

use std::cmp::Reverse;

use gleaner_model::{Bar, Frontier, HostId, Plan, Seconds};
use lines::{Line, Lines};

use super::board::Board;
use super::bound::Bound;
use super::survey::Survey;
use super::timeline::Timeline;
use super::{PlanningInput, RunEstimate, SearchBudget};

const PAIRS_TRIED_IN_FULL: usize = 20_000_000;
/// Limits on tasks × tasks compared at once × hosts: to compare them all, and otherwise.
const MOST_OFFERS_IF_EXACT: usize = 2_500_000_000;
const MOST_OFFERS: usize = 400_000_000;
/// Comparing a task costs about as much as this many of its offers.
const OFFERS_A_COMPARISON: usize = 8;
/// Every transfer changes every offer, so with files fewer tasks are compared: this many over inputs × disks.
const MOST_ROUTES: usize = 2_000_000;

#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// From a task's end on its best host and on its second best. The greatest is placed next.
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
    /// It rises, likewise.
    Late,
    Neither,
}

/// The task at the head of a line.
struct Candidate {
    line: Line,
    runs: Vec<(HostId, RunEstimate)>,
    /// `None` if it fits no host.
    best: Option<Bar>,
    merit: Seconds,
    /// The hosts that its merit rests on, and whether either has been booked since.
    rests_on: [Option<HostId>; 2],
    is_stale: bool,
}

pub(super) fn plan(situation: &PlanningInput, rule: Rule, effort: SearchBudget) -> Plan {
    let survey = Survey::of(situation);
    survey.plan(place(&survey, rule), &Bound::beside(&survey, effort))
}

pub(super) fn place(survey: &Survey, rule: Rule) -> Vec<Bar> {
    let workload = survey.situation.workload;
    let mut board = Board::new(&survey.situation, &survey.suitable, PAIRS_TRIED_IN_FULL);
    let offers = (workload.len() * (survey.suitable.len() + OFFERS_A_COMPARISON)).max(1);
    let room = match workload.len() {
        // A shortlist holds only for the moment.
        _ if board.shortlists() => 1,
        tasks if tasks <= MOST_OFFERS_IF_EXACT / offers => tasks,
        _ => (MOST_OFFERS / offers).max(1),
    };
    let inputs = || workload.tasks().map(|task| workload.file_graph.inputs(task).len() + 2).sum::<usize>();
    let routes = board.timeline.traffic().map(|_| (inputs() * workload.file_graph.storage.links.len()).max(1));
    let room = routes.map_or(room, |routes| room.min(MOST_ROUTES / routes).max(1));
    let (mut frontier, ready) = Frontier::new(workload);
    let mut lines = Lines::new(survey, rule.favours);
    lines.add(ready, &board.timeline);
    let mut window: Vec<Candidate> = Vec::new();
    loop {
        while window.len() < room
            && let Some(line) = lines.pop()
        {
            let runs = board.runs(line.head());
            let merit = Seconds(f64::INFINITY);
            window.push(Candidate { line, runs, best: None, merit, rests_on: [None; 2], is_stale: true });
        }
        let Some(chosen) = pick(&mut window, rule, &board.timeline) else { return board.bars };
        let Candidate { line, best, .. } = window.swap_remove(chosen);
        if let Some(bar) = best {
            let shipped = board.timeline.shipped();
            board.book(bar);
            let touches_all = board.timeline.shipped() > shipped || workload.uses_resources(bar.task);
            window
                .iter_mut()
                .for_each(|other| other.is_stale |= touches_all || other.rests_on.contains(&Some(bar.host)));
        }
        lines.add(frontier.pass(line.head()), &board.timeline);
        lines.advance(line);
    }
}

fn pick(window: &mut [Candidate], rule: Rule, timeline: &Timeline) -> Option<usize> {
    let standing = |candidate: &Candidate| (candidate.line.priority, candidate.merit, Reverse(candidate.line.head()));
    let mut leader = None;
    for (index, candidate) in window.iter_mut().enumerate() {
        // Bookings only delay a task, so one that would lose with its old end would lose with its new. A
        // transfer can also bring it forward.
        let may_win = rule.favours != Favours::Early
            || timeline.traffic().is_some()
            || Some((standing(candidate), index)) > leader;
        if candidate.is_stale && may_win {
            candidate.appraise(rule, timeline);
        }
        leader = leader.max(Some((standing(candidate), index)));
    }
    leader.map(|(_, index)| index)
}

impl Candidate {
    fn appraise(&mut self, rule: Rule, timeline: &Timeline) {
        let (task, ready) = (self.line.head(), self.line.ready);
        let offer = |&(host, run): &(HostId, RunEstimate)| timeline.offer(task, ready, host, run.width, run.mean);
        let [mut best, mut second] = [(f64::INFINITY, None); 2];
        for run in &self.runs {
            let end = offer(run).end.0;
            if end < best.0 {
                (best, second) = ((end, Some(run)), best);
            } else if end < second.0 {
                second = (end, Some(run));
            }
        }
        if let Some((traffic, &(host, _))) = timeline.traffic().zip(best.1).filter(|_| rule.compares_disks) {
            let elsewhere = self.runs.iter().filter(|(other, _)| traffic.disk(*other) != traffic.disk(host));
            second = elsewhere
                .map(|run| (offer(run).end.0, Some(run)))
                .min_by_key(|&(end, _)| Seconds(end))
                .unwrap_or(second);
        }
        self.best = best.1.or(self.runs.first()).map(offer);
        self.merit = (rule.merit)(Seconds(best.0), Seconds(second.0));
        self.rests_on = [best.1, second.1.filter(|_| rule.favours == Favours::Neither)].map(|run| run.map(|run| run.0));
        self.is_stale = false;
    }
}
