//! Sufferage (Maheswaran and others, 1999), one task a round as in APST (Casanova and others, 2000).

use crate::policies::greedy::{self, Favours, Rule};
use crate::policies::{ExecutionMode, Policy};

pub(crate) const RULE: Rule =
    Rule { merit: |best, second| second - best, favours: Favours::Neither, compares_disks: false };

pub(super) const POLICY: Policy = Policy {
    name: "sufferage",
    summary: "a fixed plan that places next the task that would lose most without its best host",
    mode: ExecutionMode::Fixed,
    plan: |input, budget| Ok(greedy::plan(input, RULE, budget)),
};
