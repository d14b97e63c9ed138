//! A plan under construction, as every policy builds it.
//!
//! Start with `timeline`, which says where a task would fit and books it there. `resources`, `transfers` and
//! `free_intervals` are its parts. `builder` adds a shortlist of hosts for large pools. `context` analyses the input
//! once, and turns the finished bars into a plan.

mod builder;
mod context;
mod etc_matrix;
mod free_intervals;
mod order;
mod resources;
mod timeline;
mod transfers;

pub(super) use builder::PlanBuilder;
pub(super) use context::{Family, PlanningContext};
pub(super) use etc_matrix::EtcMatrix;
pub(super) use order::{placing_order, priorities};
pub(super) use timeline::Timeline;
