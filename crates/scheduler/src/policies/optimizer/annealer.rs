//! Annealing by short ejection chains: a task moves to a cheap host, and may push one there on to a third, or back.

use gleaner_model::{Bar, TaskId};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::energy::Energy;
use super::options::HostOptions;
use super::slots::SlotLoads;
use crate::policies::bound::Bound;
use crate::policies::progress::SearchProgress;

// These four are in units of the best plan's distance from the bound, so that the search narrows as it closes in.
const HOTTEST: f64 = 0.12;
const COLDEST: f64 = 0.04;
/// How far under the best plan the target lies.
const TARGET_MARGIN: f64 = 0.08;
/// The greatest reduced cost at which a host is tried for a task. It is twice as much for a task on a late slot.
const REACH: f64 = 3.0;

/// The share of moves that start from a late slot.
const FOCUS: f64 = 0.15;
/// How many of a slot's tasks may be ejected, and to how many of their cheapest hosts.
const EJECTED: usize = 40;
const ONWARD: usize = 3;
/// The first round cools over this many passes. Each later one is longer, so that the search's path does not depend on
/// its budget.
const FIRST_ROUND: f64 = 200.0;
const GROWTH: f64 = 1.15;

/// A task and the slot that it goes to.
type Move = (TaskId, usize);

pub(super) struct Annealer<'a> {
    slots: SlotLoads<'a>,
    options: &'a HostOptions<'a>,
    energy: Energy,
    progress: SearchProgress,
    random: Random,
    /// The optimum of the linear relaxation.
    relaxed: f64,
    /// Makes steps dearer where the host options outgrow the processor's cache.
    cache_misses: u64,
    /// How many slots end no sooner than the best plan.
    critical_slots: usize,
    /// Each task's slot in the best plan, once one beats the first.
    best: Option<Vec<(usize, usize)>>,
}

impl<'a> Annealer<'a> {
    pub(super) fn new(
        slots: SlotLoads<'a>,
        options: &'a HostOptions<'a>,
        bound: &Bound,
        progress: SearchProgress,
        seed: u64,
    ) -> Self {
        let energy = Energy::new(&slots, &bound.prices);
        let random = Random::seed_from_u64(seed);
        let cache_misses = (options.count() / 25_000).min(16);
        Self {
            slots,
            options,
            energy,
            progress,
            random,
            relaxed: bound.relaxed.0,
            cache_misses,
            critical_slots: 0,
            best: None,
        }
    }

    /// Searches, and returns a better plan than the first if it finds one.
    pub(super) fn run(mut self, tasks: &[TaskId]) -> Option<Vec<Bar>> {
        self.record_if_best();
        let mut passes = FIRST_ROUND;
        while self.progress.should_continue() {
            self.cool(tasks, passes);
            passes *= GROWTH;
        }
        self.best.map(|positions| self.slots.bars(&positions, tasks))
    }

    fn cool(&mut self, tasks: &[TaskId], passes: f64) {
        self.energy.reset_penalties();
        let mut damping = 1.0_f64;
        for pass in 0..passes as u64 {
            if !self.progress.should_continue() {
                return;
            }
            let best = self.progress.best();
            let bound = self.progress.bound();
            self.pass(tasks, damping * (best - bound) * HOTTEST * (COLDEST / HOTTEST).powf(pass as f64 / passes));
            // With many tasks to a slot, their reduced costs alone can keep the target out of reach.
            let is_too_hot = self.energy.level(&self.slots) > bound + 0.7 * (best - bound);
            damping = (damping * if is_too_hot { 0.98 } else { 1.02 }).clamp(0.02, 1.0);
        }
    }

    fn pass(&mut self, tasks: &[TaskId], temperature: f64) {
        let late = self.energy.update_penalties(&self.slots);
        let reach = REACH * (self.progress.best() - self.relaxed) * self.energy.unit();
        self.progress.spend(4 + self.slots.all().len() as u64 / 3);
        for _ in 0..(tasks.len() / 4).max(8) {
            if !self.progress.should_continue() {
                return;
            }
            self.progress.spend(1 + self.cache_misses * 3 / 4);
            let (among, reach) = match late.len() {
                count @ 1.. if self.random.random_bool(FOCUS) => {
                    (&self.slots.all()[late[self.random.random_range(0..count)]].tasks[..], 2.0 * reach)
                }
                _ => (tasks, reach),
            };
            let Some(&task) = among.get(self.random.random_range(0..among.len().max(1))) else { continue };
            let Some(to) = self.destination(task, reach) else { continue };
            let (change, ejected) = self.best_chain(task, to, reach);
            if change < temperature * self.random.sample::<f64, _>(Exp1) {
                self.shift((task, to));
                if let Some(step) = ejected {
                    self.shift(step);
                }
                if self.critical_slots == 0 {
                    self.record_if_best();
                }
            }
        }
    }

    fn destination(&mut self, task: TaskId, reach: f64) -> Option<usize> {
        let choices = self.options.for_task(task);
        let within = choices.partition_point(|option| option.reduced_cost <= reach).max(1);
        let option = choices[self.random.random_range(0..within)];
        let to = self.random.random_range(self.slots.of_host(option.column));
        (option.is_narrow && to != self.slots.positions()[task.index()].0).then_some(to)
    }

    /// The least change in energy from moving `task` to slot `to`, and the ejection that it takes, if any.
    fn best_chain(&mut self, task: TaskId, to: usize, reach: f64) -> (f64, Option<Move>) {
        let Self { slots, energy, options, random, .. } = self;
        let etc = slots.etc();
        let from = slots.positions()[task.index()].0;
        let source = &slots.all()[from];
        let sink = &slots.all()[to];
        let shorter = source.end - etc.time(task, source.column);
        let longer = sink.end + etc.time(task, sink.column);
        let relieved = energy.of(from, shorter);
        let mut best = (relieved + energy.of(to, longer), None);
        let skipped = random.random_range(0..=sink.tasks.len().saturating_sub(EJECTED));
        let mut chains = 0;
        for &ejected in sink.tasks[skipped..].iter().take(EJECTED) {
            let times = etc.times(ejected);
            let eased = energy.of(to, longer - times[sink.column]);
            let swapped = eased + energy.of(from, shorter + times[source.column]);
            if swapped < best.0 && etc.width(ejected, source.column) == 1 {
                best = (swapped, Some((ejected, from)));
            }
            chains += 1;
            // A third slot can only add to that.
            if eased + relieved + options.cheapest(ejected) / energy.unit() >= best.0 {
                continue;
            }
            for option in
                options.for_task(ejected).iter().take(ONWARD).take_while(|option| option.reduced_cost <= reach)
            {
                let range = slots.of_host(option.column);
                let third = if range.len() == 1 { range.start } else { random.random_range(range) };
                let end = slots.all()[third].end;
                let chained = eased + relieved + energy.of(third, end + option.time) - energy.of(third, end);
                if chained < best.0 && option.is_narrow && third != from && third != to {
                    best = (chained, Some((ejected, third)));
                }
                chains += 1;
            }
        }
        self.progress.spend(2 + chains * (5 + self.cache_misses) / 17);
        (best.0 - energy.of(from, source.end) - energy.of(to, sink.end), best.1)
    }

    fn shift(&mut self, (task, to): Move) {
        let touched = [self.slots.positions()[task.index()].0, to];
        self.critical_slots -= self.critical_among(touched);
        self.slots.shift(task, to);
        self.critical_slots += self.critical_among(touched);
        self.progress.spend(1);
    }

    fn critical_among(&self, slots: impl IntoIterator<Item = usize>) -> usize {
        slots.into_iter().filter(|&slot| !self.progress.is_best(self.slots.all()[slot].finish())).count()
    }

    /// Keeps the plan if it is the best, and aims just under that.
    fn record_if_best(&mut self) {
        if self.progress.record(self.slots.all().iter().map(|slot| slot.finish()).fold(0.0, f64::max)) {
            let best = self.best.get_or_insert_default();
            best.clear();
            best.extend_from_slice(self.slots.positions());
        }
        self.critical_slots = self.critical_among(0..self.slots.all().len());
        self.energy.set_target(self.progress.best() - TARGET_MARGIN * (self.progress.best() - self.progress.bound()));
        self.progress.spend((self.slots.positions().len() / 32 + self.slots.all().len() / 8) as u64);
    }
}
