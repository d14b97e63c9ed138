//! Self-scheduling from one queue, with no knowledge of costs or hosts.

use gleaner_model::Work;

use super::{ExecutionMode, Policy, queue};

pub(super) const POLICY: Policy = Policy {
    name: "workqueue",
    summary: "a free slot takes the next task, in the order in which they were listed",
    mode: ExecutionMode::Queue { copies: 1 },
    plan: |situation, effort| Ok(queue::plan(situation, |_| Work(0.0), effort)),
};
