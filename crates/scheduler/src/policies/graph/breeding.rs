//! The ground that `auto` and `genetic` search on a graph: recipes, each judged by its draft.

use gleaner_model::{Seconds, Workload};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::lister::{Draft, Lister};
use super::mutation::Record;
use super::recipe::Recipe;
use crate::policies::progress::Progress;
use crate::policies::survey::Survey;
use crate::policies::{PlanningInput, SearchBudget, Steps};

/// How many drafts for each task may bring nothing.
const PATIENCE: u64 = 120;
/// The weight in a specimen's cost of the mean time at which work is done, where the makespan's is 1. It tells plans
/// of one length apart.
const EARLINESS: f64 = 0.3;

#[derive(Clone)]
pub(in crate::policies) struct Specimen {
    pub(super) recipe: Recipe,
    pub(super) draft: Draft,
    pub(in crate::policies) cost: f64,
}

pub(in crate::policies) struct Nursery<'a> {
    pub(in crate::policies) progress: Progress,
    pub(in crate::policies) random: Random,
    pub(super) lister: &'a Lister<'a>,
    /// For the same graph with every dependency turned round.
    pub(super) mirror: &'a Lister<'a>,
    pub(super) steps_a_draft: u64,
    pub(super) record: Record,
    best: Draft,
}

impl Nursery<'_> {
    /// The best draft that `search` tries, or of the founders. It gets them fittest first.
    pub(in crate::policies) fn run(
        lister: &Lister,
        mut founders: Vec<(Recipe, Draft)>,
        bound: Seconds,
        effort: SearchBudget,
        search: fn(&mut Nursery, Vec<Specimen>),
    ) -> Draft {
        founders.sort_by_key(|(_, draft)| draft.standing());
        let (situation, best) = (lister.survey.situation, founders[0].1.clone());
        let steps_a_draft = steps_a_draft(&situation);
        let patience = Steps(PATIENCE * situation.workload.len() as u64 * steps_a_draft);
        let progress = Progress::new(best.end, bound, effort.steps, patience);
        if !progress.goes_on() || !lister.is_quick() {
            return best;
        }
        let turned: Workload = situation.workload.reversed();
        let survey = Survey::of(&PlanningInput { workload: &turned, running: &[], ..situation });
        let (mirror, random) = (&Lister::new(&survey, lister.hosts), Random::seed_from_u64(effort.seed));
        let mut nursery = Nursery { progress, random, lister, mirror, steps_a_draft, record: Record::default(), best };
        let mut founders = Vec::from_iter(founders.into_iter().map(|(recipe, _)| nursery.judge(recipe)));
        founders.sort_by(|one, other| one.cost.total_cmp(&other.cost));
        search(&mut nursery, founders);
        nursery.best
    }

    pub(super) fn judge(&mut self, mut recipe: Recipe) -> Specimen {
        let draft = self.lister.draft(&recipe);
        self.progress.spend(self.steps_a_draft * (1 + u64::from(recipe.duplicates)));
        if self.progress.record(draft.end.0) {
            self.best = draft.clone();
        }
        recipe.take_turns(&draft.bars);
        let (moment, work) = draft.bars.iter().fold((0.0, 1e-9), |(moment, total), bar| {
            let work = self.lister.survey.work(bar.task).0;
            (moment + work * bar.start.0.midpoint(bar.end.0), total + work)
        });
        Specimen { recipe, cost: draft.end.0 + EARLINESS * moment / work, draft }
    }

    /// The mother, with the turns and places of a stretch of the father's plan, and some of his replicas.
    pub(in crate::policies) fn cross(&mut self, mother: &Specimen, father: &Specimen) -> Specimen {
        let mut recipe = mother.recipe.clone();
        let [one, other] = [(); 2].map(|()| self.random.random_range(0..=father.draft.bars.len()));
        for task in father.draft.bars[one.min(other)..one.max(other)].iter().map(|bar| bar.task.index()) {
            (recipe.turns[task], recipe.places[task]) = (father.recipe.turns[task], father.recipe.places[task]);
        }
        let disputed = mother.recipe.bans.symmetric_difference(&father.recipe.bans);
        for ban in disputed.filter(|_| self.random.random()) {
            _ = recipe.bans.remove(ban) || recipe.bans.insert(*ban);
        }
        self.judge(recipe)
    }
}

pub(super) fn steps_a_draft(situation: &PlanningInput) -> u64 {
    let (workload, freight) = (situation.workload, &situation.workload.file_graph);
    let files: usize = freight.task_files.iter().map(|luggage| luggage.inputs.len() + luggage.outputs.len()).sum();
    let traffic =
        if freight.takes_time() { files * (4 + freight.storage.links.len()) + freight.files.len() } else { 0 };
    (workload.len() * (5 + situation.pool.slots() / 2) + workload.graph.size() / 6 + traffic + 20) as u64
}
