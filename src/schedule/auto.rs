//! The default policy. Waiting work moves to idle slots, so a host's owners put only its last task at
//! risk, and more hosts are worth using than under a fixed plan.

use super::score::Exposure;
use super::{Conduct, Policy, ghs};

pub(super) const POLICY: Policy = Policy {
    name: "auto",
    summary: "a mean-time plan; an idle slot takes waiting work from a host that falls behind",
    conduct: Conduct::Adaptive,
    plan: |situation, budget| Ok(ghs::plan(situation, Exposure::LastTask, budget)),
};
