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

pub use appraisal::{CapacityEstimate, CapacityEstimator, Measured};
pub use capacity::{Capacity, Evidence, Pool, horizon};
pub use costs::{CostBelief, CostSource, Costs, PastRun, Placed};
pub use course::{BUSIEST, LoadPath};
pub use distribution::Distribution;
pub use load::{Crowding, ForecastBasis, LoadForecast, LoadModel, PoolForecast, Predictor, latest};
pub use lognormal::Lognormal;
pub use makespan::WorkShare;
pub use queue::OwnerQueue;
pub use shifts::open_time;
pub use trend::Trend;
pub use waits::BatchWaits;

/// Always seeded, so that every result can be repeated.
pub type Random = rand_pcg::Pcg64Mcg;
