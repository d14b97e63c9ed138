//! Planning for tasks that wait for each other or for files: a list scheduler, and searches over what it is told.

mod breeding;
mod clusters;
mod groups;
mod lister;
mod mutation;
mod portfolio;
mod recipe;
mod weights;

pub(super) use breeding::{Nursery, Specimen};
pub(super) use clusters::clustered;
use gleaner_model::Plan;
pub(super) use groups::grouped;
pub(super) use lister::{Draft, Lister};
pub(super) use portfolio::{best, founders};
pub use portfolio::{revise, steps_to_revise};
pub(super) use recipe::Recipe;

use super::bound::Bound;
use super::survey::Survey;
use super::{PlanningInput, SearchBudget};

/// For a policy that is only a recipe.
pub(super) fn plan(situation: &PlanningInput, effort: SearchBudget, recipe: fn(&Lister) -> Recipe) -> Plan {
    let survey = Survey::of(situation);
    let lister = Lister::new(&survey, &survey.suitable);
    survey.plan(lister.with_duplicates_if_better(recipe(&lister)).1.bars, &Bound::beside(&survey, effort))
}
