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
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod trend;
mod waits;

pub use appraisal::{Appraisal, Appraiser, Measured};
pub use capacity::{Capacity, Evidence, Pool, horizon};
pub use costs::{Belief, Costs, Placed, Record, Source};
pub use course::{BUSIEST, Course};
pub use distribution::Distribution;
pub use load::{Basis, Crowding, Habits, Model, Prospect, Prospects, latest};
pub use lognormal::Lognormal;
pub use makespan::Stint;
pub use queue::Queue;
pub use shifts::open_time;
pub use trend::Trend;
pub use waits::Queueing;

/// Always seeded, so that every result can be repeated.
pub type Random = rand_pcg::Pcg64Mcg;
