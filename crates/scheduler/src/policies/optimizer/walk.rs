//! Annealing by short ejection chains: a task moves to a cheap host, and may push one there on to a third, or back.

use gleaner_model::{Bar, TaskId};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::energy::Energy;
use super::lanes::Lanes;
use super::menus::Menus;
use crate::policies::bound::Bound;
use crate::policies::progress::Progress;

// In units of the best plan's distance from the bound, so that the walk narrows as it closes in.
const HOTTEST: f64 = 0.12;
const COLDEST: f64 = 0.04;
/// How far under the best plan the target lies.
const AIM: f64 = 0.08;
/// The greatest premium that a task is offered. One on a late slot is offered twice as much.
const REACH: f64 = 3.0;

/// The share of moves that start from a late slot.
const FOCUS: f64 = 0.15;
/// How many of a lane's tasks may be pushed on, and to how many of their cheapest hosts.
const PUSHED: usize = 40;
const ONWARD: usize = 3;
/// It cools over this many sweeps, then again and again over more, as it must not know how long it has.
const FIRST_ROUND: f64 = 200.0;
const GROWTH: f64 = 1.15;

/// A task and the lane that it goes to.
type Move = (TaskId, usize);

pub(super) struct Walk<'a> {
    lanes: Lanes<'a>,
    menus: &'a Menus<'a>,
    energy: Energy,
    progress: Progress,
    random: Random,
    relaxed: f64,
    /// Makes steps dearer where the menus outgrow the processor's cache.
    misses: u64,
    /// How many lanes end no sooner than the best plan.
    laggards: usize,
    best: Option<Vec<(usize, usize)>>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(lanes: Lanes<'a>, menus: &'a Menus<'a>, bound: &Bound, progress: Progress, seed: u64) -> Self {
        let (energy, random) = (Energy::new(&lanes, &bound.prices), Random::seed_from_u64(seed));
        let misses = (menus.offers() / 25_000).min(16);
        Self { lanes, menus, energy, progress, random, relaxed: bound.relaxed.0, misses, laggards: 0, best: None }
    }

    /// A better plan than it began with, if it finds one.
    pub(super) fn run(mut self, tasks: &[TaskId]) -> Option<Vec<Bar>> {
        self.take_stock();
        let mut sweeps = FIRST_ROUND;
        while self.progress.goes_on() {
            self.cool(tasks, sweeps);
            sweeps *= GROWTH;
        }
        self.best.map(|seats| self.lanes.bars(&seats, tasks))
    }

    fn cool(&mut self, tasks: &[TaskId], sweeps: f64) {
        self.energy.pardon();
        let mut chill = 1.0_f64;
        for sweep in 0..sweeps as u64 {
            if !self.progress.goes_on() {
                return;
            }
            let Progress { best, bound, .. } = self.progress;
            self.sweep(tasks, chill * (best - bound) * HOTTEST * (COLDEST / HOTTEST).powf(sweep as f64 / sweeps));
            // With many tasks to a slot, their premiums alone can keep the target out of reach.
            let is_too_hot = self.energy.level(&self.lanes) > bound + 0.7 * (best - bound);
            chill = (chill * if is_too_hot { 0.98 } else { 1.02 }).clamp(0.02, 1.0);
        }
    }

    fn sweep(&mut self, tasks: &[TaskId], temperature: f64) {
        let late = self.energy.review(&self.lanes);
        let reach = REACH * (self.progress.best - self.relaxed) * self.energy.unit;
        self.progress.spend(4 + self.lanes.all.len() as u64 / 3);
        for _ in 0..(tasks.len() / 4).max(8) {
            if !self.progress.goes_on() {
                return;
            }
            self.progress.spend(1 + self.misses * 3 / 4);
            let (among, reach) = match late.len() {
                count @ 1.. if self.random.random_bool(FOCUS) => {
                    (&self.lanes.all[late[self.random.random_range(0..count)]].tasks[..], 2.0 * reach)
                }
                _ => (tasks, reach),
            };
            let Some(&task) = among.get(self.random.random_range(0..among.len().max(1))) else { continue };
            let Some(to) = self.destination(task, reach) else { continue };
            let (change, pushed) = self.best_chain(task, to, reach);
            if change < temperature * self.random.sample::<f64, _>(Exp1) {
                [(task, to)].into_iter().chain(pushed).for_each(|step| self.shift(step));
                if self.laggards == 0 {
                    self.take_stock();
                }
            }
        }
    }

    fn destination(&mut self, task: TaskId, reach: f64) -> Option<usize> {
        let menu = self.menus.menu(task);
        let within = menu.partition_point(|offer| offer.premium <= reach).max(1);
        let offer = menu[self.random.random_range(0..within)];
        let to = self.random.random_range(self.lanes.of_host[offer.column].clone());
        (offer.is_narrow && to != self.lanes.seats[task.index()].0).then_some(to)
    }

    /// The least change in energy from moving `task` to that lane, and the second move that it takes, if any.
    fn best_chain(&mut self, task: TaskId, to: usize, reach: f64) -> (f64, Option<Move>) {
        let Self { lanes, energy, menus, random, .. } = self;
        let (table, from) = (lanes.table, lanes.seats[task.index()].0);
        let (source, sink) = (&lanes.all[from], &lanes.all[to]);
        let (shorter, longer) =
            (source.end - table.time(task, source.column), sink.end + table.time(task, sink.column));
        let relieved = energy.of(from, shorter);
        let mut best = (relieved + energy.of(to, longer), None);
        let skipped = random.random_range(0..=sink.tasks.len().saturating_sub(PUSHED));
        let mut chains = 0;
        for &pushed in sink.tasks[skipped..].iter().take(PUSHED) {
            let times = table.times(pushed);
            let eased = energy.of(to, longer - times[sink.column]);
            let swapped = eased + energy.of(from, shorter + times[source.column]);
            if swapped < best.0 && table.width(pushed, source.column) == 1 {
                best = (swapped, Some((pushed, from)));
            }
            chains += 1;
            // A third lane can only add to that.
            if eased + relieved + menus.cheapest(pushed) / energy.unit >= best.0 {
                continue;
            }
            for offer in menus.menu(pushed).iter().take(ONWARD).take_while(|offer| offer.premium <= reach) {
                let slots = &lanes.of_host[offer.column];
                let third = if slots.len() == 1 { slots.start } else { random.random_range(slots.clone()) };
                let end = lanes.all[third].end;
                let chained = eased + relieved + energy.of(third, end + offer.time) - energy.of(third, end);
                if chained < best.0 && offer.is_narrow && third != from && third != to {
                    best = (chained, Some((pushed, third)));
                }
                chains += 1;
            }
        }
        self.progress.spend(2 + chains * (5 + self.misses) / 17);
        (best.0 - energy.of(from, source.end) - energy.of(to, sink.end), best.1)
    }

    fn shift(&mut self, (task, to): Move) {
        let touched = [self.lanes.seats[task.index()].0, to];
        self.laggards -= self.laggards_among(touched);
        self.lanes.shift(task, to);
        self.laggards += self.laggards_among(touched);
        self.progress.spend(1);
    }

    fn laggards_among(&self, lanes: impl IntoIterator<Item = usize>) -> usize {
        lanes.into_iter().filter(|&lane| !self.progress.is_best(self.lanes.all[lane].finish())).count()
    }

    /// Keeps the plan if it is the best, and aims just under that.
    fn take_stock(&mut self) {
        if self.progress.record(self.lanes.all.iter().map(|lane| lane.finish()).fold(0.0, f64::max)) {
            self.best.get_or_insert_default().clone_from(&self.lanes.seats);
        }
        self.laggards = self.laggards_among(0..self.lanes.all.len());
        self.energy.target = self.progress.best - AIM * (self.progress.best - self.progress.bound);
        self.progress.spend((self.lanes.seats.len() / 32 + self.lanes.all.len() / 8) as u64);
    }
}
