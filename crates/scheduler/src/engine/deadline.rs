//! What a deadline changes: how much risk to take, and for a frugal sweep, which hosts to use.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{HostId, ProgramId, Seconds, TaskDemand, TaskId, Work};
use gleaner_predict::Capacity;

use super::Engine;

/// Hosts are planned for as this many deviations slower than expected. That keeps work off the
/// unpredictable ones, which would more often be the last to finish.
const CAUTION: f64 = 0.2;
const MOST_CAUTION: f64 = 2.0;
/// A frugal sweep uses enough hosts to be on time though load and cost are each this many deviations worse.
const FRUGAL_MARGIN: f64 = 2.0;
/// The sweep is sized up again after this share of the time that is left.
const CHECK_SHARE: f64 = 0.03;

/// The unfinished tasks, taken together.
#[derive(Clone, Copy, Debug)]
struct Burden {
    work: Work,
    longest: Work,
    tasks: f64,
    /// The deviation of the logarithm of the work.
    doubt: f64,
}

impl Engine {
    /// Planning for the very delay that would use up the slack gives the best chance of being on time.
    pub(super) fn caution(&self, now: Seconds) -> f64 {
        match self.attention.slack {
            Some(slack) if self.is_deadline_at_stake(now) => slack.clamp(0.0, MOST_CAUTION),
            _ => CAUTION,
        }
    }

    /// It could still be met, and could still be missed.
    pub(super) fn is_deadline_at_stake(&self, now: Seconds) -> bool {
        self.config.deadline.is_some_and(|deadline| now < deadline)
            && self.attention.slack.is_some_and(|slack| (-2.0..4.0).contains(&slack))
    }

    pub fn is_spared(&self, host: HostId) -> bool {
        self.spared.as_ref().is_some_and(|spared| spared.contains(&host))
    }

    /// Hosts that add most first.
    pub fn hosts_by_merit(&self, horizon: Seconds) -> Vec<HostId> {
        let merit = |capacity: &Capacity| {
            let Capacity { queue, doubt, speed, slots, .. } = capacity.over(horizon);
            speed * (f64::from(slots) * (1.0 - queue.utilization() - doubt).max(1e-3))
        };
        let mut hosts: Vec<_> = self.pool.usable().map(|(host, capacity)| (Reverse(merit(capacity)), host)).collect();
        hosts.sort();
        hosts.into_iter().map(|(_, host)| host).collect()
    }

    /// Works out the slack, and calls up more hosts if a frugal sweep needs them. It sends hosts away only
    /// once, when costs are first known.
    pub(super) fn mind_the_deadline(&mut self, now: Seconds) {
        let Some(left) =
            self.config.deadline.map(|deadline| deadline - now).filter(|_| self.attention.next_check <= now)
        else {
            return;
        };
        let Some(burden) = self.burden(now) else { return };
        self.attention.next_check = now + (left * CHECK_SHARE).max(left * -1.0);
        let mut hosts = self.hosts_by_merit(left.max(Seconds::MINUTE));
        hosts.sort_by_key(|&host| self.is_spared(host));
        let mut used = hosts.iter().filter(|&&host| !self.is_spared(host)).count();
        if self.config.is_frugal {
            let fewest = if self.spared.is_some() { used.max(1) } else { 1 };
            let counts = Vec::from_iter(fewest..hosts.len());
            used = fewest
                + counts.partition_point(|&count| self.time_on(&hosts[..count], burden, left, FRUGAL_MARGIN) > left);
            used = used.min(hosts.len());
            self.spare(hosts[used..].iter().copied().collect(), now);
        }
        let [expected, late] = [0.0, 1.0].map(|margin| self.time_on(&hosts[..used], burden, left, margin));
        self.attention.slack = Some((left / expected).max(1e-9).ln() / (late / expected).ln().max(1e-3));
    }

    fn spare(&mut self, hosts: BTreeSet<HostId>, now: Seconds) {
        if self.spared.replace(hosts) != self.spared {
            Vec::from_iter(self.unfinished()).into_iter().for_each(|task| self.enlist_for(task));
            self.count_slots();
            if self.has_waiting_work() {
                self.plan_again(now);
            }
        }
    }

    /// A host that joins a frugal sweep is not used until it is needed. One that leaves may have to be replaced.
    pub(super) fn spare_if_frugal(&mut self, host: HostId, now: Seconds) {
        self.spared.iter_mut().for_each(|spared| _ = spared.insert(host));
        self.attention.next_check = now;
        self.count_slots();
    }

    /// Calls up a spared host if the task can run on no other.
    pub(super) fn enlist_for(&mut self, task: TaskId) {
        let Some(spared) = &self.spared else { return };
        let able = || self.pool.usable().map(|(host, _)| host).filter(|&host| self.may_run(task, host).is_some());
        let needed = able().next().filter(|_| able().all(|host| spared.contains(&host)));
        if let Some(first) = needed {
            self.spared.iter_mut().for_each(|spared| _ = spared.remove(&first));
            self.count_slots();
        }
    }

    pub(super) fn count_slots(&mut self) {
        self.attention.slots = self.seats().filter(|(seat, _)| !self.is_spared(seat.host)).count();
    }

    /// `None` while some cost is unknown.
    fn burden(&self, now: Seconds) -> Option<Burden> {
        self.unfinished().try_for_each(|task| self.costs.source(&self.workload.demand(task).needs).map(drop))?;
        let mut programs: BTreeMap<ProgramId, (Vec<&TaskDemand>, Work)> = BTreeMap::new();
        let chains = self.workload.forwards(|task, earlier: Option<Work>| {
            if !self.is_unfinished(task) {
                return Work(0.0);
            }
            let (demand, work) = (self.workload.demand(task), self.work_left(task, now));
            let (demands, total) = programs.entry(demand.needs.program).or_default();
            demands.push(demand);
            *total += work;
            work + earlier.unwrap_or_default()
        });
        let longest = chains.into_iter().max().unwrap_or_default();
        let work: Work = programs.values().map(|(_, work)| *work).sum();
        let variances = programs.values().map(|(demands, total)| {
            let belief = self.costs.belief(demands);
            (belief.doubt.powi(2) + belief.spread.powi(2) / demands.len() as f64) * (total.0 / work.0.max(1e-9)).powi(2)
        });
        Some(Burden { work, longest, tasks: self.tally.left as f64, doubt: variances.sum::<f64>().sqrt() })
    }

    /// A rough time for the burden on these hosts, `margin` deviations late.
    fn time_on(&self, hosts: &[HostId], burden: Burden, horizon: Seconds, margin: f64) -> Seconds {
        let (mut rate, mut fastest, mut slots, mut launches, mut squares, mut sum) =
            (1e-9, 1e-9_f64, 1e-9, 0.0, 0.0, 0.0);
        let horizon = horizon.max(Seconds(1.0));
        for capacity in hosts.iter().filter_map(|&host| self.pool.get(host)).map(|capacity| capacity.over(horizon)) {
            let (width, idle) = (f64::from(capacity.slots), horizon * (1.0 - capacity.queue.utilization()));
            let deviation = capacity.rate().0 * width * (capacity.stint(Seconds::ZERO, idle).deviation() / horizon);
            (rate, fastest, slots) = (rate + capacity.rate().0 * width, fastest.max(capacity.rate().0), slots + width);
            (launches, squares, sum) =
                (launches + capacity.launch.0 * width, squares + deviation * deviation, sum + deviation);
        }
        // Hosts are partly independent, and partly move together.
        let doubt = ((0.8 * squares + 0.2 * sum * sum).sqrt() / rate).hypot(burden.doubt);
        // Slots run out of work about half a task before the end.
        let tail = 0.5 * burden.work.0 / burden.tasks.max(1.0) * (slots - 1.0).max(0.0);
        let time =
            ((burden.work.0 + tail) / rate + burden.tasks * launches / (slots * slots)).max(burden.longest.0 / fastest);
        Seconds(time.max(1e-9) * (margin * doubt).exp())
    }
}
