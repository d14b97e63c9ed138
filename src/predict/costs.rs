//! What tasks cost: as stated, then scaled by what finished tasks of the same program took.

use std::collections::BTreeMap;

use super::Capacity;
use crate::domain::{Certainty, Demand, HostId, Needs, ProgramId, Seconds, Work, Workload};

/// Assumed deviations of log cost, until tasks show their own.
const SPREAD_IF_STATED: f64 = 0.15;
const SPREAD_IF_UNSTATED: f64 = 0.5;
/// For a program that has not run, judged by those that have.
const DOUBT_IF_UNSEEN: f64 = 1.2;

#[derive(Clone, Debug, Default)]
pub(crate) struct Costs {
    programs: BTreeMap<ProgramId, Tally>,
    all: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    count: f64,
    stated: f64,
    actual: f64,
    log_ratios: f64,
    log_ratio_squares: f64,
}

/// A task's cost is its stated cost, times `scale`, times two lognormal factors of mean 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Belief {
    pub(crate) scale: f64,
    /// The deviation of the log factor that is the task's own.
    pub(crate) spread: f64,
    /// The deviation of the log factor that all tasks of the program share.
    pub(crate) doubt: f64,
}

impl Costs {
    /// `None` if nothing gives the cost a scale.
    pub(crate) fn belief(&self, needs: &Needs) -> Option<Belief> {
        let Some(tally) = self.programs.get(&needs.program) else {
            return match needs.certainty {
                Certainty::Exact => Some(Belief { scale: 1.0, spread: 0.0, doubt: 0.0 }),
                // A guess is partly about how tasks differ, and partly not knowing the program.
                Certainty::Guess(width) => {
                    Some(Belief { scale: 1.0, spread: width / 2_f64.sqrt(), doubt: width / 2_f64.sqrt() })
                }
                Certainty::Relative => (self.all.count > 0.0).then(|| Belief {
                    scale: self.all.actual / self.all.count,
                    spread: SPREAD_IF_UNSTATED,
                    doubt: DOUBT_IF_UNSEEN,
                }),
            };
        };
        let assumed = match needs.certainty {
            Certainty::Exact => SPREAD_IF_STATED,
            Certainty::Guess(width) => width / 2_f64.sqrt(),
            Certainty::Relative => SPREAD_IF_UNSTATED,
        };
        let scatter = (tally.log_ratio_squares - tally.log_ratios.powi(2) / tally.count).max(0.0);
        let spread = ((scatter + assumed * assumed) / tally.count).sqrt();
        Some(Belief { scale: tally.actual / tally.stated, spread, doubt: spread / tally.count.sqrt() })
    }

    /// Whether every task's cost is a time, and not only a proportion.
    pub(crate) fn cover(&self, workload: &Workload) -> bool {
        workload.demands().iter().all(|demand| self.belief(&demand.needs).is_some())
    }

    /// The mean cost.
    pub(crate) fn work(&self, demand: &Demand) -> Work {
        demand.cost * self.scale(&demand.needs)
    }

    /// The mean time on that host if it were idle.
    pub(crate) fn idle_time(&self, demand: &Demand, host: HostId, capacity: &Capacity) -> Seconds {
        stated(demand, host, capacity) * self.scale(&demand.needs)
    }

    /// A cost with no scale yet is read as seconds.
    fn scale(&self, needs: &Needs) -> f64 {
        if self.programs.is_empty() { 1.0 } else { self.belief(needs).map_or(1.0, |belief| belief.scale) }
    }

    /// Notes that a task would have taken `idle` on that host without its owners.
    pub(crate) fn learn(&mut self, demand: &Demand, host: HostId, capacity: &Capacity, idle: Seconds) {
        let (stated, actual) = (stated(demand, host, capacity).0, idle.0.max(1e-4));
        if stated <= 0.0 {
            return;
        }
        let log_ratio = (actual / stated).ln();
        for tally in [self.programs.entry(demand.needs.program).or_default(), &mut self.all] {
            tally.count += 1.0;
            tally.stated += stated * capacity.speed.0;
            tally.actual += actual * capacity.speed.0;
            tally.log_ratios += log_ratio;
            tally.log_ratio_squares += log_ratio * log_ratio;
        }
    }
}

fn stated(demand: &Demand, host: HostId, capacity: &Capacity) -> Seconds {
    demand.needs.cost_on(host).unwrap_or(demand.cost / capacity.speed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::host;

    #[test]
    fn a_relative_cost_gets_its_scale_from_finished_tasks_on_any_host() {
        let demand = |cost| Demand {
            cost: Work(cost),
            needs: Needs { certainty: Certainty::Relative, ..Needs::default() }.into(),
        };
        let (slow, fast, id) = (host(1, 1.0, 0.0), host(1, 2.0, 0.0), HostId::new(0));
        let mut costs = Costs::default();
        assert_eq!(costs.belief(&demand(1.0).needs), None);

        costs.learn(&demand(2.0), id, &fast, Seconds(10.0));
        assert_eq!(costs.idle_time(&demand(3.0), id, &slow), Seconds(30.0));
        let first = costs.belief(&demand(1.0).needs).unwrap();
        (0..20).for_each(|_| costs.learn(&demand(1.0), id, &slow, Seconds(10.0)));
        assert!(costs.belief(&demand(1.0).needs).unwrap().doubt < first.doubt / 10.0);
    }
}
