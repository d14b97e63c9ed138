//! A host's future load, a task's cost, and the completion time of a fixed assignment.

mod capacity;
mod completion;
mod costs;
mod distribution;
mod fit;
mod makespan;
mod pareto;
mod queue;

pub(crate) use capacity::{Capacity, Evidence, Measured, Pool};
pub(crate) use costs::Costs;
pub(crate) use distribution::Distribution;
pub(crate) use fit::Model;
pub(crate) use makespan::Stint;
pub(crate) use queue::Queue;

/// Always seeded, so that every result can be repeated.
pub(crate) type Random = rand_pcg::Pcg64Mcg;
