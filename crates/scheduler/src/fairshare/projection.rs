//! How fast one sweep will go as the others end and reservations come and go, with slots treated as divisible.

use std::collections::BTreeMap;

use gleaner_model::{Probability, Seconds, SweepId};
use gleaner_predict::{Distribution, Random};
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::FairShare;

/// Slots are dealt out in about this many portions.
const PORTIONS: f64 = 400.0;
const MOST_STEPS: usize = 300;
/// Usage changes the weights, so they are worked out again after this share of the time so far, or the least.
const STEP_SHARE: f64 = 0.25;
const LEAST_STEP: Seconds = Seconds::HOUR;
const EPSILON: f64 = 1e-9;
/// A share of a CPU is found by halving the range of its logarithm so many times.
const HALVINGS: usize = 24;
/// Sweeps are projected under so many futures of their demands. The number is odd, so that one is the median.
pub(crate) const FUTURES: usize = 31;
/// Under each of them, so many quantiles stand for a sweep's own time.
const QUANTILES: usize = 100;
/// A guess at another sweep's demand matters if it can make this one take this many times as long.
const NOTABLE_DELAY: f64 = 1.1;

/// What a sweep would take with its hosts to itself.
#[derive(Clone, Debug)]
pub struct SlotDemand {
    /// Equally likely futures, by rising time. There is at least one.
    pub futures: Vec<DemandFuture>,
    /// The slots that it would hold, on average over that time.
    pub slots: f64,
    /// The share of that time in which its tasks would want a CPU, on idle hosts.
    pub computing: f64,
    /// Whether the sweep has no forecast for this to come from.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DemandFuture {
    /// How long the sweep would take.
    pub time: Seconds,
    /// How long its running tasks would keep their slots, if that cannot be predicted from their costs.
    pub turnover: Option<Seconds>,
}

impl SlotDemand {
    /// The future of that rank among [`FUTURES`].
    fn future(&self, rank: usize) -> DemandFuture {
        self.futures[rank * self.futures.len() / FUTURES]
    }

    pub fn median_time(&self) -> Seconds {
        self.future(FUTURES / 2).time
    }

    /// What is left once the sweep has done what it would do alone in that time.
    pub fn after(mut self, worked_off: Seconds) -> Self {
        for future in &mut self.futures {
            future.time = (future.time - worked_off).max(Seconds::ZERO);
        }
        self
    }
}

/// A sweep's hold on one machine.
#[derive(Clone, Debug)]
pub struct HostShare {
    /// The machine's position in the projection's list.
    pub machine: usize,
    /// The slots that the sweep may use there.
    pub slots: u32,
    /// The slots that the sweep holds there now.
    pub held: u32,
    /// When the machine is reserved for another.
    pub barred: Vec<(Seconds, Seconds)>,
}

/// A sweep that competes for slots.
#[derive(Clone, Debug)]
pub struct Contender {
    /// What the sweep still needs. Without that, it is taken to want all its slots for as long as it is projected.
    pub demand: Option<SlotDemand>,
    /// The sweep whose end it waits for, as that has some of its tasks.
    pub behind: Option<SweepId>,
    /// How long the sweep's running tasks should keep their slots.
    pub turnover: Seconds,
    /// The sweep's machines, with those that are least sought after first.
    pub hosts: Vec<HostShare>,
}

/// Hosts that are one machine under several names. Fair share deals out the slots of each apart, and the kernel then
/// divides the CPUs evenly among the tasks of all.
#[derive(Clone, Debug)]
pub struct SharedCpus<Id> {
    /// The hosts, sorted.
    pub hosts: Vec<Id>,
    /// The CPUs that owners leave free.
    pub spare: f64,
}

impl<Id> SharedCpus<Id> {
    /// The share of a CPU that a task gets while it wants one. It is the share at which the tasks use just what is spare.
    fn each(&self, tasks: &[BusySlots]) -> f64 {
        let used = |share| tasks.iter().map(|it| it.slots * it.computing / it.slowdown(share)).sum::<f64>();
        if used(1.0) <= self.spare {
            return 1.0;
        }
        let (mut low, mut high) = (EPSILON, 1.0);
        for _ in 0..HALVINGS {
            let middle = f64::sqrt(low * high);
            if used(middle) > self.spare { high = middle } else { low = middle }
        }
        low
    }
}

/// One sweep's slots on shared CPUs.
#[derive(Clone, Copy)]
struct BusySlots {
    slots: f64,
    /// As in [`SlotDemand`].
    computing: f64,
}

impl BusySlots {
    /// How many times as long a task takes with that share of a CPU. The time in which it sleeps is no longer.
    fn slowdown(self, share: f64) -> f64 {
        1.0 - self.computing + self.computing / share
    }
}

/// The sweeps and machines of one moment, to be run forward. All other times count from `now`.
#[derive(Clone, Debug)]
pub struct Projection {
    pub shares: FairShare,
    pub now: Seconds,
    /// The slots of each machine.
    pub machines: Vec<u32>,
    /// The machines that have the same CPUs, by their positions.
    pub shared_cpus: Vec<SharedCpus<usize>>,
    pub contenders: BTreeMap<SweepId, Contender>,
}

/// From each time on, the share of its speed alone that a sweep makes. The last is above zero.
#[derive(Clone, Debug)]
pub struct Pace(Vec<(Seconds, f64)>);

impl Pace {
    /// When the sweep gets as far as it would in that time alone.
    pub fn delay(&self, alone: Seconds) -> Seconds {
        let mut left = alone;
        for (index, &(from, pace)) in self.0.iter().enumerate().filter(|(_, (_, pace))| *pace > 0.0) {
            match self.0.get(index + 1).map(|&(to, _)| (to - from) * pace) {
                Some(made) if made < left => left -= made,
                _ => return from + left * pace.recip(),
            }
        }
        alone
    }

    /// The pace of a sweep that begins that much later.
    fn after(&self, delay: Seconds) -> Self {
        let first = self.0.partition_point(|&(from, _)| from <= delay).saturating_sub(1);
        Self(self.0[first..].iter().map(|&(from, pace)| ((from - delay).max(Seconds::ZERO), pace)).collect())
    }
}

/// A sweep's equally likely paces, which differ by when the others end.
#[derive(Clone, Debug)]
pub struct Paces(Vec<Pace>);

impl Paces {
    /// The distribution of the end of a sweep that begins after `delay`, from that of its time alone.
    pub fn stretch(&self, alone: &Distribution, delay: Seconds) -> Distribution {
        let paces = Vec::from_iter(self.0.iter().map(|pace| pace.after(delay)));
        if let [only] = &paces[..] {
            return alone.stretched(|time| only.delay(time));
        }
        let count = paces.len() * QUANTILES;
        let end = |(rank, pace): (usize, &Pace)| {
            pace.delay(alone.quantile(Probability::new((rank as f64 + 0.5) / count as f64)))
        };
        Distribution::of_samples((0..count).zip(paces.iter().cycle()).map(end).collect())
    }
}

impl Contender {
    fn wanted(&self) -> f64 {
        let all = self.hosts.iter().map(|host| f64::from(host.slots)).sum();
        self.demand.as_ref().map_or(all, |demand| demand.slots.min(all))
    }
}

impl Projection {
    /// The sweep's pace from now on, if each of the others takes its median time. `None` if it has to wait for a sweep
    /// whose end is unknown.
    pub fn pace(&self, sweep: SweepId) -> Option<Pace> {
        self.clone().pace_in(sweep, |_, _| FUTURES / 2)
    }

    /// The same under all futures of the others, which are paired at random.
    pub fn paces(&self, sweep: SweepId, seed: u64) -> Option<Paces> {
        let is_certain = |demand: &SlotDemand| demand.futures.first() == demand.futures.last();
        if self.demands_beside(sweep).all(is_certain) {
            return Some(Paces(vec![self.pace(sweep)?]));
        }
        let random = &mut Random::seed_from_u64(seed);
        let ranks = BTreeMap::from_iter(self.contenders.keys().map(|&id| {
            let mut ranks = Vec::from_iter(0..FUTURES);
            ranks.shuffle(random);
            (id, ranks)
        }));
        let pace = |future: usize| self.clone().pace_in(sweep, |id, _| ranks[&id][future]);
        (0..FUTURES).map(pace).collect::<Option<_>>().map(Paces)
    }

    /// Whether the end of a sweep that would take so long alone depends on demands that are only guessed.
    pub fn rests_on_guess(&self, sweep: SweepId, alone: Seconds) -> bool {
        let end = |rank| {
            let pace = self.clone().pace_in(sweep, |_, demand| if demand.is_guess { rank } else { FUTURES / 2 });
            pace.map(|pace| pace.delay(alone))
        };
        self.demands_beside(sweep).any(|demand| demand.is_guess)
            && end(FUTURES - 1) > end(0).map(|soonest| soonest * NOTABLE_DELAY)
    }

    fn demands_beside(&self, sweep: SweepId) -> impl Iterator<Item = &SlotDemand> {
        self.contenders.iter().filter(move |&(&id, _)| id != sweep).filter_map(|(_, other)| other.demand.as_ref())
    }

    /// The sweep's pace if each of the others has the future of that `rank`.
    fn pace_in(mut self, sweep: SweepId, rank: impl Fn(SweepId, &SlotDemand) -> usize) -> Option<Pace> {
        // The sweep itself never ends here, as it may take far longer than is expected.
        let mut times_left = BTreeMap::new();
        for (&id, other) in self.contenders.iter_mut().filter(|(id, _)| **id != sweep) {
            if let Some(future) = other.demand.as_ref().map(|demand| demand.future(rank(id, demand))) {
                other.turnover = future.turnover.unwrap_or(other.turnover);
                times_left.insert(id, future.time);
            }
        }
        let mut time = Seconds::ZERO;
        let mut paces = Vec::new();
        for _ in 0..MOST_STEPS {
            let holdings = self.allocate(time);
            let lost = self.lost_to_crowding(&holdings);
            let held = |id| self.shares.position(id).map_or(0.0, |position| position.charges.held);
            let pace = |id, contender: &Contender| {
                (held(id) - lost.get(&id).unwrap_or(&0.0)) / contender.wanted().max(EPSILON)
            };
            paces.push((time, pace(sweep, self.contenders.get(&sweep)?)));
            let moving = self.contenders.iter().filter(|&(&id, other)| pace(id, other) > 0.0);
            let ends = moving.filter_map(|(&id, other)| Some(time + *times_left.get(&id)? * pace(id, other).recip()));
            let Some(next) = ends.chain(self.changes().filter(|&change| change > time)).min() else { break };
            let next = next.min(time + (time * STEP_SHARE).max(LEAST_STEP));
            self.contenders.retain(|&id, other| {
                let made = (next - time) * pace(id, other);
                times_left.get_mut(&id).is_none_or(|left| {
                    *left -= made;
                    left.0 > EPSILON * (1.0 + next.0)
                })
            });
            time = next;
            self.shares.advance(self.now + time);
        }
        paces.last().is_some_and(|&(_, pace)| pace > 0.0).then_some(Pace(paces))
    }

    /// The times at which a reservation begins or ends, or running tasks give up their slots.
    fn changes(&self) -> impl Iterator<Item = Seconds> {
        self.contenders.values().flat_map(|contender| {
            let periods = contender.hosts.iter().flat_map(|host| &host.barred);
            periods.flat_map(|&(from, until)| [from, until]).chain([contender.turnover])
        })
    }

    /// How many slots' worth of work each sweep loses, as its tasks get less of a shared CPU than if it were alone.
    fn lost_to_crowding(&self, holdings: &Holdings) -> BTreeMap<SweepId, f64> {
        let mut lost = BTreeMap::new();
        for cpus in &self.shared_cpus {
            let held = |id| cpus.hosts.iter().filter_map(|&machine| holdings.get(&(id, machine))).sum::<f64>();
            let busy = |id, contender: &Contender| BusySlots {
                slots: held(id),
                computing: contender.demand.as_ref().map_or(1.0, |demand| demand.computing),
            };
            let among_all = cpus.each(&Vec::from_iter(self.contenders.iter().map(|(&id, other)| busy(id, other))));
            for (&id, contender) in self.contenders.iter().filter(|&(&id, _)| held(id) > 0.0) {
                let there = contender.hosts.iter().filter(|host| cpus.hosts.binary_search(&host.machine).is_ok());
                let alone = there.map(|host| f64::from(host.slots)).sum::<f64>().min(contender.wanted());
                let own = busy(id, contender);
                let pace = own.slowdown(cpus.each(&[BusySlots { slots: alone, ..own }])) / own.slowdown(among_all);
                *lost.entry(id).or_default() += own.slots * (1.0 - pace).max(0.0);
            }
        }
        lost
    }

    /// Works out what each sweep holds at that time. Only an urgent sweep can have the slots of tasks that still run.
    fn allocate(&mut self, time: Seconds) -> Holdings {
        self.shares.reset();
        let is_open = |host: &&HostShare| host.barred.iter().all(|&(from, until)| !(from..until).contains(&time));
        let waits = |contender: &Contender| contender.behind.is_some_and(|other| self.contenders.contains_key(&other));
        let claim = |contender: &Contender, slots: fn(&HostShare) -> u32| Claim {
            wanted: if waits(contender) { 0.0 } else { contender.wanted() },
            taken: Vec::new(),
            machines: contender
                .hosts
                .iter()
                .filter(is_open)
                .map(|host| (host.machine, slots(host).into()))
                .rev()
                .collect(),
        };
        let mut claims =
            BTreeMap::from_iter(self.contenders.iter().map(|(&id, one)| (id, claim(one, |host| host.slots))));
        let running = self.contenders.iter().filter(|(_, contender)| contender.turnover > time);
        let mut running = BTreeMap::from_iter(running.map(|(&id, one)| (id, claim(one, |host| host.held))));
        let is_urgent =
            |id: &SweepId| self.shares.position(*id).is_some_and(|position| position.policy.preemption.is_some());
        let (urgent, others): (Vec<_>, Vec<_>) = claims.keys().copied().partition(is_urgent);
        let mut free = Vec::from_iter(self.machines.iter().copied().map(f64::from));
        let portion =
            (claims.values().map(|claim| claim.wanted).sum::<f64>().min(free.iter().sum()) / PORTIONS).max(EPSILON);
        for class in [urgent, others] {
            distribute(&mut self.shares, class.clone(), &mut running, &mut free, portion);
            distribute(&mut self.shares, class, &mut claims, &mut free, portion);
        }
        let mut holdings = Holdings::new();
        for (id, claim) in running.into_iter().chain(claims).filter(|_| !self.shared_cpus.is_empty()) {
            for (machine, slots) in claim.taken {
                *holdings.entry((id, machine)).or_default() += slots;
            }
        }
        holdings
    }
}

/// The slots that each sweep holds on each machine. They are counted only where some machines share CPUs.
type Holdings = BTreeMap<(SweepId, usize), f64>;

/// What a sweep could take in all, what it has yet to take of each machine, last first, and what it has taken.
struct Claim {
    wanted: f64,
    machines: Vec<(usize, f64)>,
    taken: Vec<(usize, f64)>,
}

/// Gives out the `free` slots a portion at a time, each to the sweep that fair share puts first.
fn distribute(
    shares: &mut FairShare,
    mut candidates: Vec<SweepId>,
    claims: &mut BTreeMap<SweepId, Claim>,
    free: &mut [f64],
    portion: f64,
) {
    while let Some(sweep) = shares.first(&candidates) {
        let held = shares.position(sweep).map_or(0.0, |position| position.charges.held);
        let [own, account] = shares.allowances(sweep);
        let taken = claims
            .get_mut(&sweep)
            .map(|claim| claim.take(portion.min(claim.wanted - held).min(own).min(account), free));
        match taken {
            Some(taken) if taken > EPSILON => shares.hold(sweep, held + taken, false),
            _ => candidates.retain(|&other| other != sweep),
        }
    }
}

impl Claim {
    fn take(&mut self, most: f64, free: &mut [f64]) -> f64 {
        let mut taken = 0.0;
        while let Some((machine, left)) = self.machines.last_mut().filter(|_| most - taken > EPSILON) {
            let part = (most - taken).min(*left).min(free[*machine]);
            taken += part;
            self.taken.push((*machine, part));
            *left -= part;
            free[*machine] -= part;
            if left.min(free[*machine]) <= EPSILON {
                self.machines.pop();
            }
        }
        taken
    }
}
