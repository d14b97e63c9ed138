//! The Grid Harvest Service's exhaustive search.

use gleaner_model::{HostId, Plan};

use super::ghs;
use crate::policies::host_set::{Exposure, HostSetSearch};
use crate::policies::placement::PlanningContext;
use crate::policies::{ExecutionMode, PlanningInput, Policy, SearchBudget, TooManyHosts};

const MOST_HOSTS: usize = 14;

pub(super) const POLICY: Policy = Policy {
    name: "ghs-optimal",
    summary: "a fixed mean-time plan, on the best of all sets of up to 14 hosts",
    mode: ExecutionMode::Fixed,
    plan,
};

fn plan(input: &PlanningInput, budget: SearchBudget) -> Result<Plan, TooManyHosts> {
    let context = PlanningContext::of(input);
    let mut search = HostSetSearch::new(&context, Exposure::WholeQueue);
    let hosts = context.suitable();
    if hosts.len() > MOST_HOSTS {
        return Err(TooManyHosts { most: MOST_HOSTS, found: hosts.len() });
    }
    if input.costs.are_timed_for(input.workload) {
        for members in 0..1_u32 << hosts.len() {
            let set: Vec<HostId> =
                (0..hosts.len()).filter(|bit| members >> bit & 1 == 1).map(|bit| hosts[bit]).collect();
            search.score(&set);
        }
    }
    Ok(ghs::plan(&context, search.finish(), budget))
}
