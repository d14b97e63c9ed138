//! The distribution of the time that given work takes on CPUs whose owners preempt it.
//!
//! Start with `owner_queue`, the M/G/1 model of one CPU, whose jobs have a `service_time`. `one_cpu` gives the exact
//! distribution for one CPU, and `makespan` for the last of several. Results are tabulated as a `distribution`.

mod distribution;
pub(crate) mod lognormal;
mod makespan;
mod one_cpu;
mod owner_queue;
mod pareto;
mod service_time;

pub use distribution::Distribution;
pub use lognormal::Lognormal;
pub use makespan::WorkShare;
pub use owner_queue::OwnerQueue;
pub(crate) use owner_queue::UNSEEN_JOBS;
use statrs::statistics::{Data, Median};

/// The middle one of some values, or the mean of the two in the middle. `None` if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values = Vec::from_iter(values);
    (!values.is_empty()).then(|| Data::new(values).median())
}
