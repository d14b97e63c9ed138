//! Self-scheduling from one queue, with no knowledge of costs or hosts.

use gleaner_model::Work;

use crate::policies::{ExecutionMode, Policy, queue};

pub(super) const POLICY: Policy = Policy {
    name: "workqueue",
    summary: "a free slot takes the next task, in the order in which they were listed",
    mode: ExecutionMode::Queue { copies: 1 },
    plan: |input, budget| Ok(queue::plan(input, |_| Work(0.0), budget)),
};
