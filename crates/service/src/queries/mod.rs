//! Answers questions about sweeps, tasks and hosts, without changing any.
//!
//! Answers come from the `snapshot` that the loop publishes and from the store, so they do not wait for a commit or a
//! replanning. Only what the scheduler alone knows, such as a task's place in line, takes a [`View`] of the loop's own
//! state. Start at `snapshot.rs`, and then `status.rs`.

pub mod basis;
mod draft;
pub(crate) mod hosts;
mod latest;
pub(crate) mod logs;
mod pilot_rest;
pub(crate) mod preview;
pub(crate) mod queue_position;
pub(crate) mod reasons;
mod report_data;
pub(crate) mod results;
pub(crate) mod snapshot;
pub(crate) mod status;
pub(crate) mod task_list;
pub(crate) mod timeline;
mod unsubmitted;
pub(crate) mod values;

pub use draft::check_draft;
use gleaner_scheduler::dispatch::Dispatcher;
pub use hosts::load::{history, load};
pub use hosts::pool::{hosts, queue};
pub use hosts::roster::{all_hosts, one_host};
pub use latest::latest_in;
pub use logs::log;
pub use pilot_rest::preview_rest;
pub use preview::preview_live;
pub use reasons::task_rows::{RowFilter, task_rows};
pub use reasons::why::why;
pub use report_data::{report_data, summary};
pub use results::{ColumnQuery, open_output, result_changes, result_columns, result_detail, results, saved_results};
pub use snapshot::metrics;
pub use status::{find, list, status};
pub use task_list::outline::stages;
pub use task_list::{present_task_list, task_list};
pub use timeline::timeline;
pub use unsubmitted::preview;

use crate::attempts::Attempts;
use crate::context::Context;
use crate::sharing::reservations::Reservations;
pub use crate::submit::dry_run::dry_run;
use crate::sweeps::LiveSweeps;
use crate::workers::Workers;
use crate::workers::pool::HostPool;

/// The loop's parts, to be read but not changed.
pub(crate) struct View<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) dispatcher: &'a Dispatcher,
    pub(crate) workers: &'a Workers,
    pub(crate) pool: &'a HostPool,
    pub(crate) sweeps: &'a LiveSweeps,
    pub(crate) attempts: &'a Attempts,
    pub(crate) reservations: &'a Reservations,
}
