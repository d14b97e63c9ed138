//! What a host can be expected to do for guests, from what was declared and what was measured.

use gleaner_collectors::Machine;
use rand_distr::{Beta, Distribution};

use super::load::{self as fit};
use super::{BUSIEST, Crowding, Habits, Model, Prospect, Queue, Random, Stint};
use crate::domain::{Bytes, History, Host, HostId, Moment, Needs, Seconds, Speed};

/// The load of the last seconds says how a task that starts now would fare.
const PRESENT: Seconds = Seconds(6.0);

/// What contact with a host has shown.
#[derive(Clone, Debug)]
pub(crate) struct Measured {
    pub(crate) machine: Machine,
    pub(crate) history: History,
    /// From deciding to start a task until it runs, and from its end until that is known.
    pub(crate) launch: Seconds,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub(crate) slots: u32,
    pub(crate) speed: Speed,
    pub(crate) memory: Option<Bytes>,
    /// The owners, as each slot feels them.
    pub(crate) queue: Queue,
    /// The deviation of the true utilization round the queue's.
    pub(crate) doubt: f64,
    /// The utilization just now, on a host that is being watched.
    pub(crate) present: Option<f64>,
    pub(crate) launch: Seconds,
    pub(crate) evidence: Evidence,
}

/// What a host's queue rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Evidence {
    Declared,
    /// This much history, whose last sample is `age` old.
    Watched {
        span: Seconds,
        age: Seconds,
    },
    Nothing,
}

impl Capacity {
    /// `most_guests` is how many CPUs the sweep could keep busy at once.
    pub(crate) fn of(host: &Host, measured: Option<&Measured>, most_guests: u32, model: Model, now: Moment) -> Self {
        let machine = measured.map(|measured| measured.machine);
        let slots = host.cpus.or(host.cores).or(machine.map(|machine| machine.usable_cpus)).unwrap_or(1).max(1);
        let cores = host.cores.or(machine.map(|machine| machine.cores)).unwrap_or(slots);
        let crowding = Crowding { cores, guests: slots.min(most_guests).max(1) };
        let watched = measured.map_or(&[][..], |measured| measured.history.until(now));
        let history = host.trace.as_ref().map_or(watched, |trace| trace.until(now));
        let prospect = match host.owners {
            Some(owners) => Prospect::declared(owners),
            None => Habits::learn(history, machine.and_then(|machine| machine.busy_since_boot), crowding, model, now)
                .prospect(history, now),
        };
        let evidence = match history.last() {
            _ if host.owners.is_some() => Evidence::Declared,
            Some(last) => Evidence::Watched {
                span: Seconds(fit::total(fit::latest(history, Seconds::DAY)).seconds),
                age: now - last.end,
            },
            None => Evidence::Nothing,
        };
        let speed = host.speed.or(machine.map(|machine| Speed(machine.speed))).unwrap_or(Speed(1.0));
        // A fitted queue allows for more guests than cores, but a declared one is of owners alone.
        let share = if host.owners.is_some() { (f64::from(cores) / f64::from(crowding.guests)).min(1.0) } else { 1.0 };
        let is_current = watched.last().is_some_and(|last| now - last.end < Seconds::MINUTE);
        Self {
            slots,
            speed: speed * share,
            memory: host.memory.or(machine.and_then(|machine| machine.memory).map(Bytes)),
            queue: prospect.queue(Seconds::DAY),
            doubt: prospect.doubt(Seconds::DAY),
            present: crowding.felt_over(fit::latest(watched, PRESENT)).filter(|_| is_current),
            launch: measured.map_or(Seconds::ZERO, |measured| measured.launch),
            evidence,
        }
    }

    /// The slots that a task takes here, if it fits. Each slot stands for an equal part of memory.
    pub(crate) fn width(&self, needs: &Needs) -> Option<u32> {
        let for_memory = match self.memory.filter(|_| needs.memory.0 > 0) {
            Some(memory) => (needs.memory.0 as f64 * f64::from(self.slots) / memory.0 as f64).ceil() as u32,
            None => 0,
        };
        Some(needs.cpus.max(for_memory)).filter(|&width| width <= self.slots)
    }

    /// The mean work that one slot does in a second.
    pub(crate) fn rate(&self) -> Speed {
        self.speed * (1.0 - self.queue.utilization())
    }

    pub(crate) fn mean_time(&self, idle: Seconds) -> Seconds {
        self.launch + self.queue.mean(idle)
    }

    /// The share of a CPU that a guest gets at the moment.
    pub(crate) fn spare_now(&self) -> f64 {
        1.0 - self.present.map_or(self.queue.utilization(), |present| present.min(BUSIEST))
    }

    pub(crate) fn stint(&self, fixed: Seconds, idle: Seconds) -> Stint {
        Stint { queue: self.queue, fixed, idle, doubt: self.doubt, copies: 1 }
    }

    /// The owners as they might really be.
    pub(crate) fn draw_queue(&self, random: &mut Random) -> Queue {
        if self.doubt == 0.0 {
            return self.queue;
        }
        let mean = self.queue.utilization();
        let weight = mean * (1.0 - mean) / self.doubt.powi(2) - 1.0;
        let level = Beta::new(mean * weight, (1.0 - mean) * weight).map_or(mean, |beta| beta.sample(random));
        self.queue.at_utilization(level.min(BUSIEST))
    }
}

/// Each host's capacity by id, or `None` while it cannot be used.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pool(pub(crate) Vec<Option<Capacity>>);

impl Pool {
    pub(crate) fn get(&self, host: HostId) -> Option<&Capacity> {
        self.0[host.index()].as_ref()
    }

    pub(crate) fn usable(&self) -> impl Iterator<Item = (HostId, &Capacity)> + Clone {
        self.0.iter().enumerate().filter_map(|(index, capacity)| Some((HostId::new(index), capacity.as_ref()?)))
    }

    pub(crate) fn slots(&self) -> usize {
        self.usable().map(|(_, capacity)| capacity.slots as usize).sum()
    }
}
