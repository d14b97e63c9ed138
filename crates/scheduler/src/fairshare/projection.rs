//! How fast one sweep will go as the others end and reservations come and go, with slots treated as divisible.

use std::collections::BTreeMap;

use gleaner_model::{Seconds, SweepId};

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

/// What a sweep would take with its hosts to itself.
#[derive(Clone, Copy, Debug)]
pub struct SlotDemand {
    pub time: Seconds,
    /// The slots that it would hold, on average over that time.
    pub slots: f64,
    /// The share of that time in which its tasks would want a CPU, on idle hosts.
    pub computing: f64,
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
    /// What the sweep still needs. Without that, it is taken to compute in all its slots for ever.
    pub demand: Option<SlotDemand>,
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
    pub fn after(&self, delay: Seconds) -> Self {
        let first = self.0.partition_point(|&(from, _)| from <= delay).saturating_sub(1);
        Self(self.0[first..].iter().map(|&(from, pace)| ((from - delay).max(Seconds::ZERO), pace)).collect())
    }
}

impl Contender {
    fn wanted(&self) -> f64 {
        let all = self.hosts.iter().map(|host| f64::from(host.slots)).sum();
        self.demand.map_or(all, |demand| demand.slots.min(all))
    }
}

impl Projection {
    /// The sweep's pace from now on. `None` if it has to wait for a sweep whose end is unknown.
    pub fn pace(mut self, sweep: SweepId) -> Option<Pace> {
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
            // The sweep itself never ends here, as it may take far longer than is expected.
            let others = self.contenders.iter().filter(|&(&id, other)| id != sweep && pace(id, other) > 0.0);
            let ends = others.filter_map(|(&id, other)| Some(time + other.demand?.time * pace(id, other).recip()));
            let Some(next) = ends.chain(self.changes().filter(|&change| change > time)).min() else { break };
            let next = next.min(time + (time * STEP_SHARE).max(LEAST_STEP));
            self.contenders.retain(|&id, other| {
                let made = (next - time) * pace(id, other);
                let demand = other.demand.as_mut().filter(|_| id != sweep);
                demand.is_none_or(|demand| {
                    demand.time -= made;
                    demand.time.0 > EPSILON * (1.0 + next.0)
                })
            });
            time = next;
            self.shares.advance(self.now + time);
        }
        paces.last().is_some_and(|&(_, pace)| pace > 0.0).then_some(Pace(paces))
    }

    /// The same for a sweep whose own demand has just been forecast.
    pub fn pace_with(mut self, sweep: SweepId, demand: Option<SlotDemand>) -> Option<Pace> {
        self.contenders.get_mut(&sweep)?.demand = demand;
        self.pace(sweep)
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
                computing: contender.demand.map_or(1.0, |demand| demand.computing),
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
        let claim = |contender: &Contender, slots: fn(&HostShare) -> u32| Claim {
            wanted: contender.wanted(),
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
