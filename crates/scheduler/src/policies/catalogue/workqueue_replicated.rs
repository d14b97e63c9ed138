//! Workqueue with replication (da Silva, Cirne and Brasileiro, 2003), longest task first.

use crate::policies::{ExecutionMode, Policy, queue};

pub(super) const POLICY: Policy = Policy {
    name: "workqueue-replicated",
    summary: "a free slot takes the longest task that waits, or else copies a running one",
    mode: ExecutionMode::Queue { copies: 4 },
    plan: |input, budget| Ok(queue::plan(input, |work| work, budget)),
};
