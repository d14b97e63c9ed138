//! Predicts a host's future load, a task's cost, and the completion time of a fixed assignment.
//!
//! Start with [`Capacity`], which is all that the scheduler knows of a host, and [`CapacityEstimator`], which makes
//! one. The crate does no I/O and reads no clock, and its random draws are seeded.
//!
//! | Module | Job |
//! |---|---|
//! | `load` | From a host's history to a [`LoadForecast`], and to sampled [`LoadPath`]s |
//! | `availability` | From a host's outages to its [`Availability`], and to [`DrawnOutages`] in those paths |
//! | `capacity` | From those forecasts, open hours and batch queues to a [`Capacity`] |
//! | `costs` | From stated costs and finished tasks to [`Costs`] |
//! | `completion` | The [`Distribution`] of the time that given work takes among an [`OwnerQueue`] |
//!
//! An *owner* is a host's own user, and a *guest* is a task of ours, which runs only when owners leave a CPU idle.
//! *Doubt* is the standard deviation of an estimate.

mod availability;
mod capacity;
mod completion;
mod costs;
mod load;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use availability::{
    Availability, AvailabilitySummary, Break, CheckpointedRun, CrashSummary, DrawnOutages, Observed, OutageKind,
    OutageOutlook, Presence, Routine,
};
pub use capacity::{
    BatchWaits, Capacity, CapacityEstimate, CapacityEstimator, Evidence, Measured, Pool, SharedMachines, Trend,
    horizon, open_time,
};
pub use completion::{Distribution, Lognormal, OwnerQueue, WorkShare, median};
pub use costs::{
    ChunkCosts, ChunkTime, CostBelief, CostSource, Costs, PastRun, Peers, PlacedTask, Purpose, RunOutcome,
    UnfinishedTasks,
};
pub use load::{
    CoreSharing, ForecastBasis, LoadForecast, LoadModel, LoadPath, LocalLoadModel, MAX_UTILIZATION, PoolForecast,
    Predictor, latest,
};

/// The one random generator. It is always seeded, so that every result can be repeated.
pub type Random = rand_pcg::Pcg64Mcg;
