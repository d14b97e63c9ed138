//! The Grid Harvest Service's exhaustive search.

use gleaner_model::{HostId, Plan};

use super::score::Exposure;
use super::search::Search;
use super::survey::Survey;
use super::{ExecutionMode, PlanningInput, Policy, SearchBudget, TooManyHosts, ghs};

const MOST_HOSTS: usize = 14;

pub(super) const POLICY: Policy = Policy {
    name: "ghs-optimal",
    summary: "a fixed mean-time plan, on the best of all sets of up to 14 hosts",
    mode: ExecutionMode::Fixed,
    plan,
};

fn plan(situation: &PlanningInput, effort: SearchBudget) -> Result<Plan, TooManyHosts> {
    let survey = Survey::of(situation);
    let (mut search, hosts) = (Search::new(&survey, Exposure::WholeQueue), &survey.suitable);
    if hosts.len() > MOST_HOSTS {
        return Err(TooManyHosts { most: MOST_HOSTS, found: hosts.len() });
    }
    if situation.costs.cover(situation.workload) {
        for members in 0..1_u32 << hosts.len() {
            let set: Vec<HostId> =
                (0..hosts.len()).filter(|bit| members >> bit & 1 == 1).map(|bit| hosts[bit]).collect();
            search.score(&set);
        }
    }
    Ok(ghs::plan(&survey, search.finish(), effort))
}
