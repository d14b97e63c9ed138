//! Dominant sequence clustering (Yang and Gerasoulis, 1994).

use crate::policies::{ExecutionMode, Policy, graph};

pub(super) const POLICY: Policy = Policy {
    name: "dsc",
    summary: "a fixed plan that keeps chains of tasks together, and merges those clusters onto the hosts",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(graph::plan(input, budget, graph::clustered)),
};
