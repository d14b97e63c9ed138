//! What a deadline changes: how much risk to take, and for a frugal sweep, which hosts to use.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{HostId, ProgramId, Seconds, TaskDemand, Work};
use gleaner_predict::{Capacity, CostBelief, Pool};

use crate::engine::agenda::StepBudget;
use crate::engine::schedule::Schedule;

/// Hosts are planned for as this many deviations slower than expected. That keeps work off the unpredictable ones,
/// which would more often be the last to finish.
const USUAL_CAUTION: f64 = 0.2;
const MOST_CAUTION: f64 = 2.0;
/// A frugal sweep uses enough hosts to be on time though load and cost are each this many deviations worse.
const FRUGAL_MARGIN: f64 = 2.0;
/// The sweep is sized up again after this share of the time that is left.
const CHECK_SHARE: f64 = 0.03;
/// Working out the doubt in a program's cost takes about so many steps: one for each of 100 tasks under 50 cost models.
const STEPS_A_BELIEF: u64 = 5000;

type Beliefs = BTreeMap<ProgramId, CostBelief>;

/// How the sweep stands against its deadline, if it has one.
#[derive(Clone, Debug)]
pub(in crate::engine) struct DeadlineWatch {
    /// How many deviations the deadline lies beyond the expected end.
    slack: Option<f64>,
    next_check: Seconds,
    /// The doubt in each program's cost, where that is not to be worked out again.
    settled: Arc<Beliefs>,
}

/// How much risk decisions should take.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Risk {
    /// Times are taken to be this many deviations longer than expected.
    pub caution: f64,
    /// The deadline could still be met, and could still be missed, so wasted work is no object.
    pub is_deadline_at_stake: bool,
}

/// The open tasks, taken together.
#[derive(Clone, Copy, Debug)]
struct WorkLeft {
    work: Work,
    longest_chain: Work,
    tasks: f64,
    /// The deviation of the logarithm of the work.
    doubt: f64,
}

impl DeadlineWatch {
    pub fn new(now: Seconds) -> Self {
        Self { slack: None, next_check: now, settled: Arc::default() }
    }

    /// Keeps the doubt in costs as it is now. A replay learns nothing of costs, and would otherwise spend nearly all of
    /// its time on working that out at every check.
    pub(crate) fn settle_doubt(&mut self, schedule: &Schedule) {
        if schedule.config.deadline.is_none() {
            return;
        }
        let mut programs: BTreeMap<ProgramId, Vec<&TaskDemand>> = BTreeMap::new();
        for demand in schedule.open_tasks().map(|task| schedule.workload.demand(task)) {
            programs.entry(demand.needs.program).or_default().push(demand);
        }
        let beliefs = programs.into_iter().map(|(program, demands)| (program, schedule.costs.belief(&demands)));
        self.settled = Arc::new(beliefs.collect());
    }

    pub(crate) fn risk(&self, schedule: &Schedule, now: Seconds) -> Risk {
        let is_ahead = schedule.config.deadline.is_some_and(|deadline| now < deadline);
        match self.slack {
            // Planning for the very delay that would use up the slack gives the best chance of being on time.
            Some(slack) if is_ahead && (-2.0..4.0).contains(&slack) => {
                Risk { caution: slack.clamp(0.0, MOST_CAUTION), is_deadline_at_stake: true }
            }
            _ => Risk { caution: USUAL_CAUTION, is_deadline_at_stake: false },
        }
    }

    /// Has the next review check the deadline, as the hosts have changed.
    pub(crate) fn check_soon(&mut self, now: Seconds) {
        self.next_check = now;
    }

    /// Works out the slack again, if that is due. For a frugal sweep it returns the hosts to do without. More hosts are
    /// called up whenever they are needed, but hosts are sent away only once, when costs are first known.
    pub fn check(&mut self, schedule: &Schedule, budget: &mut StepBudget, now: Seconds) -> Option<BTreeSet<HostId>> {
        let left = schedule.config.deadline.filter(|_| self.next_check <= now)? - now;
        let work = WorkLeft::of(schedule, &self.settled, budget, now)?;
        self.next_check = now + (left * CHECK_SHARE).max(left * -1.0);
        let pool = schedule.hosts.pool();
        let mut hosts = hosts_by_merit(pool, left.max(Seconds::MINUTE));
        hosts.sort_by_key(|&host| schedule.hosts.is_spared(host));
        let mut used = hosts.iter().filter(|&&host| !schedule.hosts.is_spared(host)).count();
        if schedule.config.is_frugal {
            let fewest = if schedule.hosts.has_chosen() { used.max(1) } else { 1 };
            let is_too_few = |&count: &usize| work.time_on(pool, &hosts[..count], left, FRUGAL_MARGIN) > left;
            used = (fewest + Vec::from_iter(fewest..hosts.len()).partition_point(is_too_few)).min(hosts.len());
        }
        let [expected, late] = [0.0, 1.0].map(|margin| work.time_on(pool, &hosts[..used], left, margin));
        self.slack = Some((left / expected).max(1e-9).ln() / (late / expected).ln().max(1e-3));
        schedule.config.is_frugal.then(|| hosts[used..].iter().copied().collect())
    }
}

/// The usable hosts, with those that would add most over that time first.
pub(in crate::engine) fn hosts_by_merit(pool: &Pool, horizon: Seconds) -> Vec<HostId> {
    let merit = |capacity: &Capacity| {
        let Capacity { queue, doubt, speed, slots, .. } = capacity.over(horizon);
        speed * (f64::from(slots) * (1.0 - queue.utilization() - doubt).max(1e-3))
    };
    let mut hosts = Vec::from_iter(pool.usable().map(|(host, capacity)| (Reverse(merit(capacity)), host)));
    hosts.sort();
    hosts.into_iter().map(|(_, host)| host).collect()
}

impl WorkLeft {
    /// `None` while some cost is unknown.
    fn of(schedule: &Schedule, settled: &Beliefs, budget: &mut StepBudget, now: Seconds) -> Option<Self> {
        if !schedule.knows_all_costs() {
            return None;
        }
        let mut programs: BTreeMap<ProgramId, (Vec<&TaskDemand>, Work)> = BTreeMap::new();
        let chains = schedule.workload.forwards(|task, earlier: Option<Work>| {
            if !schedule.tasks.state(task).is_open() {
                return Work(0.0);
            }
            let demand = schedule.workload.demand(task);
            let work = schedule.work_left(task, now);
            let (demands, total) = programs.entry(demand.needs.program).or_default();
            demands.push(demand);
            *total += work;
            work * (1.0 / schedule.pieces(task) as f64) + earlier.unwrap_or_default()
        });
        let work: Work = programs.values().map(|(_, work)| *work).sum();
        let unsettled = programs.keys().filter(|program| !settled.contains_key(program)).count() as u64;
        budget.count_unavoidable(schedule.workload.len() as u64 + unsettled * STEPS_A_BELIEF);
        let variances = programs.iter().map(|(program, (demands, total))| {
            let belief = settled.get(program).copied().unwrap_or_else(|| schedule.costs.belief(demands));
            (belief.doubt.powi(2) + belief.spread.powi(2) / demands.len() as f64) * (total.0 / work.0.max(1e-9)).powi(2)
        });
        Some(Self {
            work,
            longest_chain: chains.into_iter().max().unwrap_or_default(),
            tasks: schedule.open_tasks().map(|task| schedule.pieces(task) as f64).sum(),
            doubt: variances.sum::<f64>().sqrt(),
        })
    }

    /// A rough time for the work on these hosts, `margin` deviations late.
    fn time_on(self, pool: &Pool, hosts: &[HostId], horizon: Seconds, margin: f64) -> Seconds {
        let horizon = horizon.max(Seconds(1.0));
        let mut rate = 1e-9;
        let mut fastest = 1e-9_f64;
        let mut slots = 1e-9;
        let mut launches = 0.0;
        let mut deviations = 0.0;
        let mut variances = 0.0;
        for capacity in hosts.iter().filter_map(|&host| pool.get(host)).map(|capacity| capacity.over(horizon)) {
            let width = f64::from(capacity.slots);
            let idle = horizon * (1.0 - capacity.queue.utilization());
            let deviation =
                capacity.rate().0 * width * (capacity.work_share(Seconds::ZERO, idle).deviation() / horizon);
            rate += capacity.rate().0 * width;
            fastest = fastest.max(capacity.rate().0);
            slots += width;
            launches += capacity.launch.0 * width;
            deviations += deviation;
            variances += deviation * deviation;
        }
        // Hosts are partly independent, and partly move together.
        let doubt = ((0.8 * variances + 0.2 * deviations * deviations).sqrt() / rate).hypot(self.doubt);
        // Slots run out of work about half a task before the end.
        let tail = 0.5 * self.work.0 / self.tasks.max(1.0) * (slots - 1.0).max(0.0);
        let shared = (self.work.0 + tail) / rate + self.tasks * launches / (slots * slots);
        Seconds(shared.max(self.longest_chain.0 / fastest).max(1e-9) * (margin * doubt).exp())
    }
}
