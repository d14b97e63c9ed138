//! The service: it drives the scheduler's dispatcher with real hosts, a real clock and the store.
//!
//! One loop, in `core`, owns all that changes. It handles `events`, stores what follows from them (`journal`), and only
//! then tells hosts. Whatever takes time runs as a task of its own, which reports back with an event. The loop's state
//! is divided among parts with private fields: `workers`, `sweeps`, `attempts` and `sharing`.
//!
//! Clients hold a [`Service`], and pass it to the functions in [`commands`], which change things, and in [`queries`],
//! which do not. Start reading at `core/mod.rs`, and then `events.rs`.

mod attempts;
pub mod commands;
mod context;
mod core;
mod data;
mod environments;
mod error;
mod events;
mod failures;
mod handle;
mod journal;
mod provenance;
pub mod queries;
mod sharing;
mod splits;
mod submit;
mod sweeps;
mod workers;

pub use attempts::unsent::names_missed;
pub use data::flush::flush;
pub use data::footprint::Footprint;
pub use data::project::clashes::CLASHES_FOLDER;
pub use error::{ServiceError, Unstored};
use gleaner_model::Moment;
pub use handle::{Service, ServiceMode};
pub use provenance::{RerunPolicy, some_of};
pub use queries::hosts::drains::Drains;
pub use queries::logs::{LogQuery, Stream};
pub use queries::preview::{
    Interest, PlannedSweep, SweepPreview, load_unsubmitted, needs_visit, tasks_left, visit_undescribed,
};
pub use queries::snapshot::Metrics;
pub use queries::task_list::TaskList;
pub use splits::setup::check_split_files;
pub use submit::intake::no_tasks;
pub use submit::origin::{own_environment, uploaded_folder};
pub use submit::strategy::Strategy;
pub use submit::unfolding::as_last_run;
pub use sweeps::likely_growth::LikelySweep;
pub use sweeps::troubles::{AgedForecast, Troubles};
pub use workers::monitoring;
pub use workers::probe::{HostProbe, ProbeResult, most_guests, probe_hosts};

pub fn now() -> Moment {
    Moment(jiff::Timestamp::now().as_duration().as_secs_f64())
}

/// The same as `blocking`, for slow work that also waits for the network.
async fn apart<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    blocking(|| tokio::runtime::Handle::current().block_on(work())).await
}

/// Runs slow work on another thread, so that it holds up neither the loop nor the API.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
