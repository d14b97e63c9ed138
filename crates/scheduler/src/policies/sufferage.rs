//! Sufferage (Maheswaran and others, 1999), one task a round as in APST (Casanova and others, 2000).

use super::greedy::{self, Favours, Rule};
use super::{ExecutionMode, Policy};

pub(super) const RULE: Rule =
    Rule { merit: |best, second| second - best, favours: Favours::Neither, compares_disks: false };

pub(super) const POLICY: Policy = Policy {
    name: "sufferage",
    summary: "a fixed plan that places next the task that would lose most without its best host",
    mode: ExecutionMode::Fixed,
    plan: |situation, effort| Ok(greedy::plan(situation, RULE, effort)),
};
