//! What a host can be expected to do for guests.

use gleaner_model::{Bytes, Host, HostId, Moment, Needs, Seconds, Speed, Work};

use super::{BUSIEST, CapacityEstimator, ForecastBasis, Measured, OwnerQueue, Predictor, Trend, WorkShare};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub slots: u32,
    pub speed: Speed,
    pub memory: Option<Bytes>,
    /// The owners as each slot feels them, over the time that is being planned.
    pub queue: OwnerQueue,
    /// The deviation of the true utilization round the queue's.
    pub doubt: f64,
    /// How those two change with that time, unless the queue is stationary.
    pub trend: Option<Trend>,
    /// The utilization just now, on a host that is being watched.
    pub present: Option<f64>,
    pub launch: Seconds,
    /// The longest that a task can run at a stretch, where a batch job's wall time limits that.
    pub longest: Option<Seconds>,
    pub evidence: Evidence,
}

/// What a host's queue rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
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
    /// `most_guests` is how many CPUs the sweep could keep busy at once.
    pub fn of(host: &Host, measured: Option<&Measured>, most_guests: u32, model: Predictor, now: Moment) -> Self {
        CapacityEstimator::new(most_guests, model).appraise(host, measured, now).capacity
    }

    /// For planning from now until `horizon`.
    pub fn over(self, horizon: Seconds) -> Self {
        let Some(trend) = self.trend else { return self };
        Self { queue: self.queue.at_utilization(trend.load(horizon)), doubt: trend.doubt(horizon), ..self }
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.evidence, Evidence::Queued { .. })
    }

    pub fn has_hours(&self) -> bool {
        self.trend.as_ref().is_some_and(Trend::has_hours)
    }

    /// A plan spreads a host's closed hours evenly over its horizon. This gives the true time for one of its times.
    pub fn on_the_clock(&self, planned: Seconds) -> Seconds {
        if self.has_hours() { self.time_for(planned * (1.0 - self.queue.utilization())) } else { planned }
    }

    /// The expected time to get `idle` seconds of a CPU, from now.
    pub fn time_for(&self, idle: Seconds) -> Seconds {
        self.trend.as_ref().map_or_else(|| self.queue.mean(idle), |trend| trend.time_for(idle))
    }

    pub fn deviation_for(&self, idle: Seconds) -> Seconds {
        self.over(self.time_for(idle)).stint(Seconds::ZERO, idle).deviation()
    }

    /// The slots that a task takes here, if it fits. Each slot stands for an equal part of memory.
    pub fn width(&self, needs: &Needs) -> Option<u32> {
        let for_memory = match self.memory.filter(|_| needs.memory.0 > 0) {
            Some(memory) => (needs.memory.0 as f64 * f64::from(self.slots) / memory.0 as f64).ceil() as u32,
            None => 0,
        };
        Some(needs.cpus.max(for_memory)).filter(|&width| width <= self.slots)
    }

    /// No owner is expected to hold anything up.
    pub fn is_certain(&self) -> bool {
        self.stint(Seconds::ZERO, Seconds::HOUR).deviation().0 == 0.0
    }

    /// The mean work that one slot does in a second.
    pub fn rate(&self) -> Speed {
        self.speed * (1.0 - self.queue.utilization())
    }

    pub fn mean_time(&self, idle: Seconds) -> Seconds {
        self.launch + self.queue.mean(idle)
    }

    /// The share of a CPU that a guest gets at the moment.
    pub fn spare_now(&self) -> f64 {
        self.present.map_or_else(|| self.spare_soon(), |present| 1.0 - present.min(BUSIEST))
    }

    /// The share that is predicted for the next minute.
    pub fn spare_soon(&self) -> f64 {
        1.0 - self.trend.as_ref().map_or(self.queue.utilization(), |trend| trend.load(Seconds::MINUTE))
    }

    pub fn stint(&self, fixed: Seconds, idle: Seconds) -> WorkShare {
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
    let halve = |(short, long): (Seconds, Seconds), _| {
        let middle = Seconds((short.0 * long.0).sqrt());
        if within(middle) > middle { (middle, long) } else { (short, middle) }
    };
    (0..20).fold((Seconds(1.0), Seconds(1e9)), halve).1
}
