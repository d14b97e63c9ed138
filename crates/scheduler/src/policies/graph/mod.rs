//! Planning for tasks that wait for each other or for files.
//!
//! Start with `list_scheduler`, which turns a `priority_list` into a schedule. `heft`, `mcp`, `clusters` and `groups`
//! each make one list. `search` mutates lists, and `portfolio` starts it from the plans of all the other policies.

mod clusters;
mod groups;
mod list_scheduler;
mod portfolio;
mod priority_list;
mod search;
mod weights;

pub(super) use clusters::clustered;
use gleaner_model::Plan;
pub(super) use groups::grouped;
pub(super) use list_scheduler::{ListScheduler, Schedule};
pub(super) use portfolio::{best, initial_schedules};
pub(crate) use portfolio::{revise, steps_to_revise};
pub(super) use priority_list::PriorityList;
pub(super) use search::{ListSearch, Solution};

use crate::policies::bound::Bound;
use crate::policies::placement::PlanningContext;
use crate::policies::{PlanningInput, SearchBudget};

/// The plan of a policy that consists of one priority list.
pub(super) fn plan(input: &PlanningInput, budget: SearchBudget, make_list: fn(&ListScheduler) -> PriorityList) -> Plan {
    let context = PlanningContext::of(input);
    let scheduler = ListScheduler::new(&context, context.suitable());
    let (_, schedule) = scheduler.with_duplicates_if_better(make_list(&scheduler));
    context.plan(schedule.bars, &Bound::quick(&context, budget))
}
