//! The named policies, one to a file. To add one, copy the file that is most like it, and list it here.

mod annealing;
mod apples;
mod auto;
mod dsc;
mod genetic;
mod ghs;
mod ghs_optimal;
pub(super) mod heft;
pub(super) mod max_min;
pub(super) mod mcp;
pub(super) mod min_min;
pub(super) mod sufferage;
mod workqueue;
mod workqueue_replicated;
pub(super) mod xsufferage;

use super::Policy;

/// Every policy that `--policy` takes. The first is the default.
pub const POLICIES: [Policy; 15] = [
    auto::POLICY,
    ghs::POLICY,
    ghs_optimal::POLICY,
    min_min::POLICY,
    max_min::POLICY,
    sufferage::POLICY,
    xsufferage::POLICY,
    workqueue::POLICY,
    workqueue_replicated::POLICY,
    apples::POLICY,
    genetic::POLICY,
    annealing::POLICY,
    heft::POLICY,
    mcp::POLICY,
    dsc::POLICY,
];
