//! Min-min (Ibarra and Kim, 1977).

use crate::policies::greedy::{self, Favours, Rule};
use crate::policies::{ExecutionMode, Policy};

pub(crate) const RULE: Rule = Rule { merit: |best, _| best * -1.0, favours: Favours::Early, compares_disks: false };

pub(super) const POLICY: Policy = Policy {
    name: "min-min",
    summary: "a fixed plan that places next the task that can end soonest",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(greedy::plan(input, RULE, budget)),
};
