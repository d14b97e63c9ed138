//! What a host can be expected to do for guests.
//!
//! Start with [`Capacity`]. `estimator` makes one from what is known of a host. `trend` holds the load forecast in a
//! form that is quick to copy. `open_hours` and `batch_waits` say when a host's slots can be used at all, and
//! `shared_machines` which hosts have the same CPUs.

mod batch_waits;
mod estimator;
mod open_hours;
mod shared_machines;
mod trend;

pub use batch_waits::BatchWaits;
pub use estimator::{CapacityEstimate, CapacityEstimator, Measured};
use gleaner_model::{Bytes, Host, HostId, Moment, Needs, Seconds, Speed, Work};
pub(crate) use open_hours::OpenHours;
pub use open_hours::open_time;
pub use shared_machines::SharedMachines;
pub use trend::Trend;

use crate::{ForecastBasis, MAX_UTILIZATION, OutageOutlook, OwnerQueue, Predictor, WorkShare};

/// All that the scheduler knows of a host's ability to do work.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub slots: u32,
    pub speed: Speed,
    /// Whether the speed is the benchmark's, as none was declared.
    pub is_speed_measured: bool,
    pub memory: Option<Bytes>,
    /// The owners as each slot feels them, over the time that is being planned.
    pub queue: OwnerQueue,
    /// The deviation of the true utilization round the queue's.
    pub doubt: f64,
    /// How `queue` and `doubt` change with the time that is being planned. `None` if the queue is stationary.
    pub trend: Option<Trend>,
    /// The utilization just now, on a host that is being watched.
    pub present: Option<f64>,
    /// What each task takes besides its own run: from the decision to start it, and until its end is known.
    pub launch: Seconds,
    /// The longest that a task can run at a stretch, where a batch job's wall time limits that.
    pub longest: Option<Seconds>,
    /// The longest lease that an attempt here can have.
    pub lease: Seconds,
    pub evidence: Evidence,
}

/// What a host's load forecast rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// The sweep file states the owners' load.
    Declared,
    /// This much history, whose last sample is `age` old.
    Watched {
        span: Seconds,
        age: Seconds,
        basis: ForecastBasis,
    },
    /// A batch host has no owners. So many of its jobs' waits are known, and more CPUs are expected after `wait`.
    Queued {
        waits: usize,
        wait: Seconds,
    },
    Nothing,
}

impl Capacity {
    /// A single estimate, for a caller that keeps no estimator. `most_guests` is how many CPUs the sweep could keep
    /// busy at once.
    pub fn of(host: &Host, measured: Option<&Measured>, most_guests: u32, predictor: Predictor, now: Moment) -> Self {
        CapacityEstimator::new(most_guests, predictor).estimate(host, measured, now).capacity
    }

    /// The capacity with the load that is expected from now until `horizon`.
    pub fn over(self, horizon: Seconds) -> Self {
        let Some(trend) = self.trend else { return self };
        Self { queue: self.queue.at_utilization(trend.load(horizon)), doubt: trend.doubt(horizon), ..self }
    }

    /// The same if the host were never closed or off. A capacity with no such times is left as it is.
    pub fn while_open(self, horizon: Seconds) -> Self {
        if self.has_hours() { Self { trend: self.trend.map(Trend::while_open), ..self }.over(horizon) } else { self }
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.evidence, Evidence::Queued { .. })
    }

    /// When the host is expected to be off. `None` if it has never been.
    pub fn outlook(&self) -> Option<&OutageOutlook> {
        self.trend.as_ref()?.outlook()
    }

    /// The expected time of a task, if the host neither closes nor goes off meanwhile. The task takes `idle` seconds on
    /// an idle host, and needs no CPU for the share `waiting` of them.
    pub fn unbroken_time(&self, idle: Seconds, waiting: f64) -> Seconds {
        let computing = idle * (1.0 - waiting);
        let time = self.trend.as_ref().map_or_else(|| self.queue.mean(computing), |it| it.open_time_for(computing));
        self.launch + idle - computing + time
    }

    /// When a task that begins at `start` is expected to have had `idle` seconds of a CPU.
    pub fn end_from(&self, start: Seconds, idle: Seconds) -> Seconds {
        let before = start * (1.0 - self.over(start).queue.utilization());
        self.time_for(before + idle).max(start + idle)
    }

    /// Whether the host is closed to guests at times, or off.
    pub fn has_hours(&self) -> bool {
        self.trend.as_ref().is_some_and(Trend::has_hours)
    }

    /// Whether the host is closed to guests at the moment, or off.
    pub fn is_closed(&self) -> bool {
        self.trend.as_ref().is_some_and(|trend| trend.open_share(Seconds::ZERO) == 0.0)
    }

    /// A plan spreads a host's closed hours evenly over its horizon. This gives the true time for one of its times.
    pub fn on_the_clock(&self, planned: Seconds) -> Seconds {
        if self.has_hours() { self.time_for(planned * (1.0 - self.queue.utilization())) } else { planned }
    }

    /// The expected time to get `idle` seconds of a CPU, from now.
    pub fn time_for(&self, idle: Seconds) -> Seconds {
        self.trend.as_ref().map_or_else(|| self.queue.mean(idle), |trend| trend.time_for(idle))
    }

    /// The standard deviation of `time_for`.
    pub fn deviation_for(&self, idle: Seconds) -> Seconds {
        self.over(self.time_for(idle)).work_share(Seconds::ZERO, idle).deviation()
    }

    /// The slots that a task takes here, if it fits. Each slot stands for an equal part of memory.
    pub fn width(&self, needs: &Needs) -> Option<u32> {
        let for_memory = match self.memory.filter(|_| needs.memory.0 > 0) {
            Some(memory) => (needs.memory.0 as f64 * f64::from(self.slots) / memory.0 as f64).ceil() as u32,
            None => 0,
        };
        Some(needs.cpus.max(for_memory)).filter(|&width| width <= self.slots)
    }

    /// Whether no owner is expected to hold anything up.
    pub fn is_certain(&self) -> bool {
        self.work_share(Seconds::ZERO, Seconds::HOUR).deviation().0 == 0.0
    }

    /// The mean work that one slot does in a second.
    pub fn rate(&self) -> Speed {
        self.speed * (1.0 - self.queue.utilization())
    }

    /// The mean time of a task that needs `idle` seconds of a CPU, with its launch.
    pub fn mean_time(&self, idle: Seconds) -> Seconds {
        self.launch + self.queue.mean(idle)
    }

    /// The share of a CPU that a guest gets at the moment.
    pub fn spare_now(&self) -> f64 {
        self.present.map_or_else(|| self.spare_soon(), |present| 1.0 - present.min(MAX_UTILIZATION))
    }

    /// The share of a CPU that a guest is predicted to get in the next minute.
    pub fn spare_soon(&self) -> f64 {
        1.0 - self.trend.as_ref().map_or(self.queue.utilization(), |trend| trend.load(Seconds::MINUTE))
    }

    /// The work of one slot here: `idle` seconds of a CPU, and `fixed` time that owners cannot lengthen.
    pub fn work_share(&self, fixed: Seconds, idle: Seconds) -> WorkShare {
        WorkShare { queue: self.queue, fixed, idle, doubt: self.doubt, copies: 1 }
    }
}

/// Each host's capacity by id, or `None` while it cannot be used.
#[derive(Clone, Debug, Default)]
pub struct Pool(pub Vec<Option<Capacity>>);

impl Pool {
    pub fn get(&self, host: HostId) -> Option<&Capacity> {
        self.0[host.index()].as_ref()
    }

    pub fn usable(&self) -> impl Iterator<Item = (HostId, &Capacity)> + Clone {
        self.0.iter().enumerate().filter_map(|(index, capacity)| Some((HostId::new(index), capacity.as_ref()?)))
    }

    /// Whether some host is closed or off at times, or has a queue to wait in.
    pub fn has_hours(&self) -> bool {
        self.usable().any(|(_, capacity)| capacity.has_hours())
    }

    pub fn slots(&self) -> usize {
        self.usable().map(|(_, capacity)| capacity.slots as usize).sum()
    }
}

/// About how long tasks of these costs take on these hosts.
pub fn horizon<'a>(works: impl Iterator<Item = Work>, hosts: impl Iterator<Item = &'a Capacity> + Clone) -> Seconds {
    let (total, longest) =
        works.fold((Work(0.0), Work(0.0)), |(total, longest), work| (total + work, longest.max(work)));
    let within = |horizon: Seconds| {
        let rates = hosts.clone().map(|capacity| (capacity.over(horizon).rate(), f64::from(capacity.slots)));
        let (all, best) =
            rates.fold((Speed(1e-9), Speed(1e-9)), |(all, best), (rate, slots)| (all + rate * slots, best.max(rate)));
        (total / all).max(longest / best)
    };
    if !hosts.clone().any(Capacity::has_hours) {
        return within(within(Seconds::HOUR));
    }
    // Rates jump when hosts open, so that repeating would not settle. This bisects between a second and years.
    let mut short = Seconds(1.0);
    let mut long = Seconds(1e9);
    for _ in 0..20 {
        let middle = Seconds((short.0 * long.0).sqrt());
        if within(middle) > middle {
            short = middle;
        } else {
            long = middle;
        }
    }
    long
}
