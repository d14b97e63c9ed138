//! Sufferage between disks (Casanova and others, 2000). Hosts that share one have the same files, so the second-best
//! host says little of what a task would lose.

use super::sufferage;
use crate::policies::greedy::{self, Rule};
use crate::policies::{ExecutionMode, Policy};

pub(crate) const RULE: Rule = Rule { compares_disks: true, ..sufferage::RULE };

pub(super) const POLICY: Policy = Policy {
    name: "xsufferage",
    summary: "a fixed plan that places next the task that would lose most without its best disk",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(greedy::plan(input, RULE, budget)),
};
