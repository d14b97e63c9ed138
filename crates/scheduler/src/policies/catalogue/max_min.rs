//! Max-min (Ibarra and Kim, 1977).

use crate::policies::greedy::{self, Favours, Rule};
use crate::policies::{ExecutionMode, Policy};

pub(crate) const RULE: Rule = Rule { merit: |best, _| best, favours: Favours::Late, compares_disks: false };

pub(super) const POLICY: Policy = Policy {
    name: "max-min",
    summary: "a fixed plan that places next the task whose soonest end is latest",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(greedy::plan(input, RULE, budget)),
};
