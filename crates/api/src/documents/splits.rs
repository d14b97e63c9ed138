//! How far divisible loads have come.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A divisible load that has begun and has no result yet.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SplitProgress {
    pub task: String,
    pub label: String,
    /// `records` or `numbers`.
    pub unit: String,
    pub total: u64,
    pub done: u64,
    /// The share of it that is done, from 0 to 1. For a file, that is by bytes.
    pub share: f64,
    /// The chunks that are finished.
    pub chunks: usize,
    /// The bytes of standard output that are joined, and can be had from the task's log.
    pub joined: u64,
    /// This changes when the load begins again, and what was joined before is then void.
    pub edition: u64,
    /// Its standard output goes to no file.
    pub prints: bool,
}

impl fmt::Display for SplitProgress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { unit, total, done, .. } = self;
        write!(out, "{done} of {total} {unit} ({}%)", done * 100 / total.max(&1))
    }
}
