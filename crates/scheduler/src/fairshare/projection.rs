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
const CRUMB: f64 = 1e-9;

/// What a sweep would take with its hosts to itself.
#[derive(Clone, Copy, Debug)]
pub struct SlotDemand {
    pub time: Seconds,
    /// On average over that time.
    pub slots: f64,
}

/// A sweep's hold on one machine.
#[derive(Clone, Debug)]
pub struct HostShare {
    /// Its position in the projection's list.
    pub machine: usize,
    pub slots: u32,
    /// Those that it has now.
    pub held: u32,
    /// When the machine is reserved for another.
    pub barred: Vec<(Seconds, Seconds)>,
}

#[derive(Clone, Debug)]
pub struct Contender {
    /// Without one, it is taken to want all its slots for ever.
    pub appetite: Option<SlotDemand>,
    /// How long its running tasks should keep their slots.
    pub turnover: Seconds,
    /// Those that are least sought after come first.
    pub seats: Vec<HostShare>,
}

/// Its times count from `now`.
#[derive(Clone, Debug)]
pub struct Projection {
    pub ledger: FairShare,
    pub now: Seconds,
    /// The slots of each.
    pub machines: Vec<u32>,
    pub contenders: BTreeMap<SweepId, Contender>,
}

/// From each time on, the share of its speed alone that a sweep makes. The last is above zero.
#[derive(Clone, Debug)]
pub struct Pace(Vec<(Seconds, f64)>);

impl Pace {
    /// When the sweep gets as far as it would in that time alone.
    pub fn delay(&self, alone: Seconds) -> Seconds {
        let mut left = alone;
        for (place, &(from, pace)) in self.0.iter().enumerate().filter(|(_, (_, pace))| *pace > 0.0) {
            match self.0.get(place + 1).map(|&(to, _)| (to - from) * pace) {
                Some(made) if made < left => left -= made,
                _ => return from + left * pace.recip(),
            }
        }
        alone
    }
}

impl Contender {
    fn wanted(&self) -> f64 {
        let all = self.seats.iter().map(|seat| f64::from(seat.slots)).sum();
        self.appetite.map_or(all, |appetite| appetite.slots.min(all))
    }
}

impl Projection {
    /// `None` if it has to wait for a sweep whose end is unknown.
    pub fn pace(mut self, sweep: SweepId) -> Option<Pace> {
        let (mut time, mut paces) = (Seconds::ZERO, Vec::new());
        for _ in 0..MOST_STEPS {
            self.deal(time);
            let held = |id| self.ledger.place(id).map_or(0.0, |place| place.tab.held);
            let pace = |id, contender: &Contender| held(id) / contender.wanted().max(CRUMB);
            paces.push((time, pace(sweep, self.contenders.get(&sweep)?)));
            // The sweep itself never ends here, as it may take far longer than is expected.
            let others = self.contenders.iter().filter(|&(&id, other)| id != sweep && pace(id, other) > 0.0);
            let ends = others.filter_map(|(&id, other)| Some(time + other.appetite?.time * pace(id, other).recip()));
            let Some(next) = ends.chain(self.changes().filter(|&change| change > time)).min() else { break };
            let next = next.min(time + (time * STEP_SHARE).max(LEAST_STEP));
            self.contenders.retain(|&id, other| {
                let made = (next - time) * pace(id, other);
                let appetite = other.appetite.as_mut().filter(|_| id != sweep);
                appetite.is_none_or(|appetite| {
                    appetite.time -= made;
                    appetite.time.0 > CRUMB * (1.0 + next.0)
                })
            });
            time = next;
            self.ledger.advance(self.now + time);
        }
        paces.last().is_some_and(|&(_, pace)| pace > 0.0).then_some(Pace(paces))
    }

    fn changes(&self) -> impl Iterator<Item = Seconds> {
        self.contenders.values().flat_map(|contender| {
            let periods = contender.seats.iter().flat_map(|seat| &seat.barred);
            periods.flat_map(|&(from, until)| [from, until]).chain([contender.turnover])
        })
    }

    /// Works out what each holds at that time. Only an urgent sweep can have the slots of tasks that still run.
    fn deal(&mut self, time: Seconds) {
        self.ledger.start_afresh();
        let is_open = |seat: &&HostShare| seat.barred.iter().all(|&(from, until)| !(from..until).contains(&time));
        let hand = |contender: &Contender, slots: fn(&HostShare) -> u32| Hand {
            wanted: contender.wanted(),
            seats: contender
                .seats
                .iter()
                .filter(is_open)
                .map(|seat| (seat.machine, slots(seat).into()))
                .rev()
                .collect(),
        };
        let mut hands =
            BTreeMap::from_iter(self.contenders.iter().map(|(&id, one)| (id, hand(one, |seat| seat.slots))));
        let running = self.contenders.iter().filter(|(_, contender)| contender.turnover > time);
        let mut running = BTreeMap::from_iter(running.map(|(&id, one)| (id, hand(one, |seat| seat.held))));
        let is_urgent = |id: &SweepId| self.ledger.place(*id).is_some_and(|place| place.terms.preemption.is_some());
        let (urgent, others): (Vec<_>, Vec<_>) = hands.keys().copied().partition(is_urgent);
        let mut free = Vec::from_iter(self.machines.iter().copied().map(f64::from));
        let portion =
            (hands.values().map(|hand| hand.wanted).sum::<f64>().min(free.iter().sum()) / PORTIONS).max(CRUMB);
        for class in [urgent, others] {
            share_out(&mut self.ledger, class.clone(), &mut running, &mut free, portion);
            share_out(&mut self.ledger, class, &mut hands, &mut free, portion);
        }
    }
}

/// What a sweep could take in all, and what it has yet to take of each machine, last first.
struct Hand {
    wanted: f64,
    seats: Vec<(usize, f64)>,
}

fn share_out(
    ledger: &mut FairShare,
    mut hungry: Vec<SweepId>,
    hands: &mut BTreeMap<SweepId, Hand>,
    free: &mut [f64],
    portion: f64,
) {
    while let Some(sweep) = ledger.first(&hungry) {
        let (held, [own, account]) =
            (ledger.place(sweep).map_or(0.0, |place| place.tab.held), ledger.allowances(sweep));
        let taken =
            hands.get_mut(&sweep).map(|hand| hand.take(portion.min(hand.wanted - held).min(own).min(account), free));
        match taken {
            Some(taken) if taken > CRUMB => ledger.hold(sweep, held + taken, false),
            _ => hungry.retain(|&other| other != sweep),
        }
    }
}

impl Hand {
    fn take(&mut self, most: f64, free: &mut [f64]) -> f64 {
        let mut taken = 0.0;
        while let Some((machine, left)) = self.seats.last_mut().filter(|_| most - taken > CRUMB) {
            let part = (most - taken).min(*left).min(free[*machine]);
            (taken, *left, free[*machine]) = (taken + part, *left - part, free[*machine] - part);
            if left.min(free[*machine]) <= CRUMB {
                self.seats.pop();
            }
        }
        taken
    }
}
