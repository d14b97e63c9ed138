//! A host's future load, a task's cost, and the completion time of a fixed assignment.

mod capacity;
mod completion;
mod costs;
mod course;
mod distribution;
mod load;
mod makespan;
mod pareto;
mod queue;

pub(crate) use capacity::{Capacity, Evidence, Measured, Pool};
pub(crate) use costs::Costs;
pub(crate) use course::{BUSIEST, Course};
pub(crate) use distribution::Distribution;
pub(crate) use load::{Crowding, Habits, Model, Prospect, Prospects};
pub(crate) use makespan::Stint;
pub(crate) use queue::Queue;

/// Always seeded, so that every result can be repeated.
pub(crate) type Random = rand_pcg::Pcg64Mcg;
