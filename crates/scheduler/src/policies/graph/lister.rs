//! The list scheduler: it takes ready tasks in a recipe's order, and puts each in the first gap that suits it best.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gleaner_model::{Bar, Frontier, HostId, Seconds, Shipment, TaskId, Workload};

use super::recipe::{Place, Recipe};
use super::weights::Weights;
use crate::policies::board::Board;
use crate::policies::order::{placing_order, priorities};
use crate::policies::survey::Survey;
use crate::policies::timeline::Timeline;
use crate::policies::{PlanningInput, RunEstimate};

const PAIRS_TRIED_IN_FULL: usize = 5_000_000;
const MOST_PAIRS_KEPT: usize = 500_000;
/// A duplicate must gain its reader this share of its own length, or it is not worth the work.
const LEAST_GAIN: f64 = 0.1;

pub(in crate::policies) struct Lister<'a> {
    pub(super) survey: &'a Survey<'a>,
    /// Sorted.
    pub(super) hosts: &'a [HostId],
    pub(in crate::policies) weights: Weights,
    priorities: Vec<i32>,
    makers: Vec<Option<TaskId>>,
    /// By task. Empty if there would be too many.
    runs: Vec<Vec<(HostId, RunEstimate)>>,
}

#[derive(Clone)]
pub(in crate::policies) struct Draft {
    /// In the order of placing. A task's second bar is a duplicate.
    pub(in crate::policies) bars: Vec<Bar>,
    /// When the last output is back.
    pub(in crate::policies) end: Seconds,
    pub(in crate::policies) shipments: Vec<Shipment>,
}

impl Draft {
    /// Less is better: of drafts that end together, the one with the fewest transfers and duplicates.
    pub(in crate::policies) fn standing(&self) -> (Seconds, usize) {
        (self.end, self.shipments.len() + self.bars.len())
    }

    /// Of bars that were placed in some other way.
    pub(in crate::policies) fn of(situation: &PlanningInput, bars: Vec<Bar>) -> Self {
        let mut timeline = Timeline::new(situation);
        bars.iter().for_each(|bar| timeline.book(bar));
        Self { bars, end: timeline.end(), shipments: timeline.into_shipments() }
    }
}

impl<'a> Lister<'a> {
    pub(in crate::policies) fn new(survey: &'a Survey<'a>, hosts: &'a [HostId]) -> Self {
        let (situation, makers) = (&survey.situation, survey.situation.workload.file_graph.makers());
        let runs = |task| hosts.iter().filter_map(|&host| Some((host, situation.run(task, host)?))).collect();
        let is_small = situation.workload.len() * hosts.len() <= MOST_PAIRS_KEPT;
        let runs = situation.workload.tasks().filter(|_| is_small).map(runs).collect();
        let (weights, priorities) = (Weights::of(survey, hosts, &makers), priorities(situation.workload));
        Self { survey, hosts, weights, priorities, makers, runs }
    }

    pub(in crate::policies) fn workload(&self) -> &'a Workload {
        self.survey.situation.workload
    }

    /// Each task after those that it waits for, and among equals spread over the parameters.
    pub(in crate::policies) fn order(&self) -> Vec<TaskId> {
        placing_order(&self.survey.situation)
    }

    /// Whether it is quick enough to be asked again and again.
    pub(super) fn is_quick(&self) -> bool {
        !self.runs.is_empty()
    }

    /// A duplicate helps its reader, but takes a slot from others, so both ways are tried.
    pub(in crate::policies) fn with_duplicates_if_better(&self, recipe: Recipe) -> (Recipe, Draft) {
        let draft = self.draft(&recipe);
        let has_feeds =
            self.workload().file_graph.takes_time() && self.weights.feeds.iter().any(|feeds| !feeds.is_empty());
        let other = has_feeds.then(|| Recipe { duplicates: true, ..recipe.clone() });
        let other = other.map(|other| (self.draft(&other), other)).filter(|(other, _)| other.end < draft.end);
        other.map_or((recipe, draft), |(draft, recipe)| (recipe, draft))
    }

    pub(super) fn draft(&self, recipe: &Recipe) -> Draft {
        let mut board = Board::new(&self.survey.situation, self.hosts, PAIRS_TRIED_IN_FULL);
        if self.workload().has_waits() {
            board.timeline.keep_gaps();
        }
        let key = |task: TaskId| (self.priorities[task.index()], Reverse((Seconds(recipe.turns[task.index()]), task)));
        let (mut frontier, ready) = Frontier::new(self.workload());
        let mut ready = BinaryHeap::from_iter(ready.into_iter().map(key));
        while let Some((_, Reverse((_, task)))) = ready.pop() {
            self.place(task, recipe, &mut board);
            ready.extend(frontier.pass(task).into_iter().map(key));
        }
        Draft { end: board.timeline.end(), bars: board.bars, shipments: board.timeline.into_shipments() }
    }

    fn place(&self, task: TaskId, recipe: &Recipe, board: &mut Board) {
        let (freight, place) = (&self.workload().file_graph, recipe.places[task.index()]);
        let runs = match (self.runs.get(task.index()), place) {
            (Some(runs), _) => Cow::Borrowed(runs.as_slice()),
            (None, Place::Anywhere) => Cow::Owned(board.runs(task)),
            (None, _) => {
                let wished = self.hosts.iter().filter(|&&host| self.is_at(place, host));
                let wished = wished.filter_map(|&host| Some((host, self.survey.situation.run(task, host)?)));
                Cow::Owned(wished.chain(board.runs(task)).collect())
            }
        };
        let is_banned = |host| {
            !recipe.bans.is_empty()
                && freight.inputs(task).iter().any(|&file| recipe.bans.contains(&(file, freight.storage.disk(host))))
        };
        let wished = || runs.iter().filter(|&&(host, _)| self.is_at(place, host) && !is_banned(host));
        let (timeline, ready) = (&board.timeline, board.timeline.ready(task));
        // Of equal offers, the one that leaves the least idle time before it.
        let offer = |&(host, run): &(HostId, RunEstimate)| {
            let (bar, idle) = timeline.fit(task, ready, host, run);
            let done = bar.end + timeline.traffic().map_or(Seconds::ZERO, |traffic| traffic.return_time(task, host));
            (if recipe.is_eager { (bar.start.0, done.0) } else { (done.0, idle.0) }, bar)
        };
        let better = |best: ((f64, f64), Bar), next: ((f64, f64), Bar)| if next.0 < best.0 { next } else { best };
        let best = wished().map(offer).reduce(better).or_else(|| runs.iter().map(offer).reduce(better));
        let Some((_, mut bar)) = best else { return };
        let may_duplicate = recipe.duplicates && !self.workload().file_graph.bars_duplicates;
        let mut hosts = if may_duplicate { Vec::from_iter(wished().copied()) } else { Vec::new() };
        while let Some((duplicate, run)) = self.best_duplicate(&bar, &hosts, &board.timeline) {
            board.book(duplicate);
            hosts = vec![(duplicate.host, run)];
            bar = board.timeline.fit(task, ready, duplicate.host, run).0;
        }
        board.book(bar);
    }

    fn is_at(&self, place: Place, host: HostId) -> bool {
        match place {
            Place::Anywhere => true,
            Place::Disk(disk) => self.workload().file_graph.storage.disk(host) == disk,
            Place::Host(wished) => host == wished,
        }
    }

    /// A bar that makes the reader's last input again on one of the hosts, if the reader would then end sooner there.
    fn best_duplicate(
        &self,
        reader: &Bar,
        hosts: &[(HostId, RunEstimate)],
        timeline: &Timeline,
    ) -> Option<(Bar, RunEstimate)> {
        let (situation, traffic) = (&self.survey.situation, timeline.traffic().filter(|_| !hosts.is_empty())?);
        let ready = timeline.ready(reader.task);
        let offers = hosts.iter().filter(|(_, run)| ready + run.mean < reader.end).filter_map(|&(host, run)| {
            let maker = self.makers[traffic.arrival(reader.task, host, || ready).last?.index()]?;
            let may_copy = situation.workload.demand(maker).needs.may_copy && !situation.workload.is_rationed(maker);
            let again = situation.run(maker, host).filter(|again| may_copy && again.width == 1)?;
            let (duplicate, _) = timeline.fit(maker, timeline.ready(maker), host, again);
            (duplicate.end + run.mean < reader.end).then_some(())?;
            let others =
                traffic.arrival_without(reader.task, host, ready, situation.workload.file_graph.outputs(maker));
            let (bar, _) = timeline.gap_for(reader.task, ready.max(others.time).max(duplicate.end), host, run);
            Some((bar.end + again.mean * LEAST_GAIN, duplicate, run))
        });
        let best = offers.min_by_key(|&(end, ..)| end).filter(|&(end, ..)| end < reader.end * (1.0 - 1e-9));
        best.map(|(_, duplicate, run)| (duplicate, run))
    }
}
