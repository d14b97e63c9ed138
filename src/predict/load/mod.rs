//! From a host's history to what its owners will do.

mod fit;

use rand_distr::{Beta, Distribution};

pub(crate) use fit::{Crowding, Model, latest, total};

use super::{BUSIEST, Course, Queue, Random};
use crate::domain::{Moment, Owners, Sample, Seconds};

/// What a host's history teaches. It is slow to learn, and stays good for hours.
#[derive(Clone, Debug)]
pub(crate) struct Habits {
    busy_since_boot: Option<f64>,
    crowding: Crowding,
    model: Model,
}

impl Habits {
    /// No sample ends after `now`.
    pub(crate) fn learn(
        _history: &[Sample],
        busy_since_boot: Option<f64>,
        crowding: Crowding,
        model: Model,
        _now: Moment,
    ) -> Self {
        Self { busy_since_boot, crowding, model }
    }

    /// Quick enough for every new sample. `history` may have grown since it was learned from.
    pub(crate) fn prospect(&self, history: &[Sample], _now: Moment) -> Prospect {
        let fit = fit::fit(history, self.busy_since_boot, self.crowding, self.model);
        Prospect { queue: Queue::new(fit.owners), doubt: fit.doubt }
    }
}

/// A host's load from now on, as guests will feel it.
#[derive(Clone, Debug)]
pub(crate) struct Prospect {
    queue: Queue,
    doubt: f64,
}

impl Prospect {
    pub(crate) fn declared(owners: Owners) -> Self {
        Self { queue: Queue::new(owners), doubt: 0.0 }
    }

    /// The expected mean load from now until `horizon`.
    pub(crate) fn load(&self, _horizon: Seconds) -> f64 {
        self.queue.utilization()
    }

    /// The deviation of that mean load, apart from what `queue`'s jobs add. Zero only if `queue` is the whole law.
    pub(crate) fn doubt(&self, _horizon: Seconds) -> f64 {
        self.doubt
    }

    /// The M/G/1 queue that stands for the owners until `horizon`.
    pub(crate) fn queue(&self, _horizon: Seconds) -> Queue {
        self.queue
    }
}

/// The prospects of a pool's hosts, and how they move together.
#[derive(Clone, Debug)]
pub(crate) struct Prospects(Vec<Option<Prospect>>);

impl Prospects {
    /// By host id, with `None` for a host that is not in use. Each was made at the same moment.
    pub(crate) fn new(hosts: Vec<Option<Prospect>>) -> Self {
        Self(hosts)
    }

    /// One future for each host, in detail until about `horizon`.
    pub(crate) fn draw(&self, _horizon: Seconds, random: &mut Random) -> Vec<Option<Course>> {
        let mut draw = |prospect: &Prospect| {
            let mean = prospect.queue.utilization();
            let weight = mean * (1.0 - mean) / prospect.doubt.powi(2) - 1.0;
            let beta = Beta::new(mean * weight, (1.0 - mean) * weight).ok().filter(|_| prospect.doubt > 0.0);
            Course::steady(
                beta.map_or(prospect.queue, |beta| prospect.queue.at_utilization(beta.sample(random).min(BUSIEST))),
            )
        };
        self.0.iter().map(|prospect| prospect.as_ref().map(&mut draw)).collect()
    }
}
