//! A host's future load, a task's cost, and the completion time of a fixed assignment.

mod appraisal;
mod capacity;
mod completion;
mod costs;
mod course;
mod distribution;
mod load;
mod lognormal;
mod makespan;
mod pareto;
mod queue;
mod service;
mod shifts;
mod trend;

pub(crate) use appraisal::{Appraisal, Appraiser, Measured};
pub(crate) use capacity::{Capacity, Evidence, Pool, horizon};
pub(crate) use costs::{Belief, Costs, Placed, Record, Source};
pub(crate) use course::{BUSIEST, Course};
pub(crate) use distribution::Distribution;
pub(crate) use load::{Basis, Crowding, Habits, Model, Prospect, Prospects, latest};
pub(crate) use lognormal::Lognormal;
pub(crate) use makespan::Stint;
pub(crate) use queue::Queue;
pub(crate) use shifts::open_time;
pub(crate) use trend::Trend;

/// Always seeded, so that every result can be repeated.
pub(crate) type Random = rand_pcg::Pcg64Mcg;
