//! Small changes to a recipe. Those that have helped on this graph are tried more often.

use gleaner_model::{Bar, Direction, Seconds, TaskId};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::breeding::{Nursery, Specimen};
use super::recipe::{Place, Recipe};

#[derive(Clone, Copy)]
enum Change {
    /// A few tasks are placed sooner or later.
    Shift,
    /// The same, and then the plan is packed against its end and against its start again.
    Justify,
    /// One task goes to another host, and those after it go where they end first.
    Divert,
    /// Two tasks change hosts, and all others stay.
    Swap,
    /// A few tasks go where they end first, and all others stay.
    Loosen,
    /// A disk does without a file, or may have it again.
    Replicate,
    /// Duplicates are allowed or forbidden.
    Duplicate,
}

const CHANGES: [Change; 7] = [
    Change::Shift,
    Change::Justify,
    Change::Divert,
    Change::Swap,
    Change::Loosen,
    Change::Replicate,
    Change::Duplicate,
];
/// What is remembered of a change's record after each try.
const MEMORY: f64 = 0.99;

/// How often each change has lately helped, and been tried.
#[derive(Default)]
pub(super) struct Record([(f64, f64); CHANGES.len()]);

impl Nursery<'_> {
    pub(in crate::policies) fn mutate(&mut self, parent: &Specimen) -> Specimen {
        let usable = &CHANGES[..CHANGES.len() - if self.lister.workload().file_graph.takes_time() { 0 } else { 2 }];
        let promise = |&change: &Change| {
            let (helped, tried) = self.record.0[change as usize];
            (helped + 1.0) / (tried + 2.0)
        };
        let change = usable.choose_weighted(&mut self.random, promise).copied().unwrap_or(Change::Shift);
        let mut recipe = parent.recipe.clone();
        self.apply(change, parent, &mut recipe);
        let child = self.judge(recipe);
        let (helped, tried) = &mut self.record.0[change as usize];
        (*helped, *tried) =
            (*helped * MEMORY + f64::from(child.cost < parent.cost * (1.0 - 1e-9)), *tried * MEMORY + 1.0);
        child
    }

    fn apply(&mut self, change: Change, parent: &Specimen, recipe: &mut Recipe) {
        let bars = &parent.draft.bars;
        let bar = self.suspect(bars);
        recipe.is_eager = false;
        match change {
            Change::Shift => self.shift(bar.task, bars, recipe),
            Change::Justify => {
                bars.iter().rev().for_each(|bar| recipe.turns[bar.task.index()] = -bar.end.0);
                recipe.places.fill(Place::Anywhere);
                let reach = parent.draft.end.0 * self.random.random::<f64>().powi(3) * 0.3;
                recipe.turns.iter_mut().for_each(|turn| *turn += reach * self.random.random::<f64>());
                let backwards =
                    self.mirror.draft(&Recipe { bans: Default::default(), duplicates: false, ..recipe.clone() });
                backwards.bars.iter().for_each(|bar| recipe.turns[bar.task.index()] = -bar.end.0);
                self.progress.spend(self.steps_a_draft);
            }
            Change::Divert => {
                let later =
                    bars.iter().filter(|other| recipe.turns[other.task.index()] > recipe.turns[bar.task.index()]);
                later.for_each(|other| recipe.places[other.task.index()] = Place::Anywhere);
                let hosts = self.lister.hosts;
                recipe.places[bar.task.index()] = Place::Host(hosts[self.random.random_range(0..hosts.len())]);
            }
            Change::Swap => {
                recipe.take_hosts(bars);
                let rivals = bars.sample(&mut self.random, 6).filter(|other| other.host != bar.host);
                if let Some(other) = rivals.min_by_key(|other| Seconds((other.start - bar.start).0.abs())) {
                    recipe.places.swap(bar.task.index(), other.task.index());
                    recipe.turns.swap(bar.task.index(), other.task.index());
                }
            }
            Change::Loosen => {
                recipe.take_hosts(bars);
                let count = self.random.random_range(0..4);
                let others = Vec::from_iter(bars.sample(&mut self.random, count));
                others.into_iter().chain([&bar]).for_each(|bar| recipe.places[bar.task.index()] = Place::Anywhere);
            }
            Change::Replicate => {
                let sent =
                    Vec::from_iter(parent.draft.shipments.iter().filter(|it| it.transfer.way == Direction::Send));
                let lifted = Vec::from_iter(&parent.recipe.bans).choose(&mut self.random).copied();
                match (lifted, sent.choose_weighted(&mut self.random, |it| (it.arrival - it.start).0)) {
                    (Some(ban), _) if self.random.random_bool(0.3) => _ = recipe.bans.remove(ban),
                    (_, Ok(shipment)) => _ = recipe.bans.insert((shipment.transfer.file, shipment.transfer.disk)),
                    _ => {}
                }
                recipe.places.fill(Place::Anywhere);
            }
            Change::Duplicate => recipe.duplicates = !recipe.duplicates,
        }
    }

    fn shift(&mut self, first: TaskId, bars: &[Bar], recipe: &mut Recipe) {
        let count = self.random.random_range(0..3);
        for task in Vec::from_iter(bars.sample(&mut self.random, count).map(|bar| bar.task).chain([first])) {
            recipe.turns[task.index()] += bars.len() as f64 * self.random.random_range(-0.8..0.8_f64).powi(3);
            recipe.places[task.index()] = Place::Anywhere;
        }
    }

    /// Any bar, or as often one of those that hold up the end, by their slot or as a dependency.
    fn suspect(&mut self, bars: &[Bar]) -> Bar {
        let mut chosen = bars[self.random.random_range(0..bars.len())];
        if self.random.random() {
            return chosen;
        }
        let graph = &self.lister.workload().graph;
        let (mut chain, mut last) = (0, bars.iter().max_by_key(|bar| bar.end));
        while let Some(bar) = last.filter(|_| chain < 32) {
            chain += 1;
            if self.random.random_ratio(1, chain) {
                chosen = *bar;
            }
            let holds_up = |other: &&Bar| {
                (other.host, other.slot) == (bar.host, bar.slot)
                    || graph.held_by(other.task).iter().any(|gate| graph.awaited_by(bar.task).contains(gate))
            };
            let earlier = bars.iter().filter(|other| other.end.0 <= bar.start.0 && other.start.0 < bar.start.0);
            last = earlier.filter(holds_up).max_by_key(|other| other.end);
        }
        chosen
    }
}
