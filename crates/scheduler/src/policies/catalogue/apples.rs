//! The adaptive scheduler of AppLeS and APST (Casanova and others, 2000).

use gleaner_model::Seconds;

use super::min_min;
use crate::policies::{ExecutionMode, Policy};

pub(super) const POLICY: Policy = Policy {
    name: "apples",
    summary: "min-min, planned again every 500 s from each host's load just then",
    mode: ExecutionMode::Replanned { every: Seconds(500.0) },
    plan: min_min::POLICY.plan,
};
