//! The Grid Harvest Service's exhaustive search.

use super::score::Exposure;
use super::search::Search;
use super::{Conduct, Policy, Situation, Steps, TooManyHosts};
use crate::domain::{HostId, Plan};

const MOST_HOSTS: usize = 14;

pub(super) const POLICY: Policy = Policy {
    name: "ghs-optimal",
    summary: "a fixed mean-time plan, on the best of all sets of up to 14 hosts",
    conduct: Conduct::Fixed,
    plan,
};

fn plan(situation: &Situation, _: Steps) -> Result<Plan, TooManyHosts> {
    let mut search = Search::new(situation, Exposure::WholeQueue);
    let hosts = search.suitable().to_vec();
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
    Ok(search.finish())
}
