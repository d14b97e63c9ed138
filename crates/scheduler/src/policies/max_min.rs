//! Max-min (Ibarra and Kim, 1977).

use super::greedy::{self, Favours, Rule};
use super::{ExecutionMode, Policy};

pub(super) const RULE: Rule = Rule { merit: |best, _| best, favours: Favours::Late, compares_disks: false };

pub(super) const POLICY: Policy = Policy {
    name: "max-min",
    summary: "a fixed plan that places next the task whose soonest end is latest",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| Ok(greedy::plan(situation, RULE, effort)),
};
