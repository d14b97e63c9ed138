//! From what was declared and measured of a host to what it can be expected to do.

use gleaner_collectors::Machine;
use gleaner_model::{Attributes, BatchQueue, Bytes, History, Host, Moment, Platform, Sample, Seconds, Speed, usable};

use super::load::{latest, total};
use super::{BatchWaits, Capacity, Crowding, Evidence, LoadForecast, LoadModel, Predictor, Trend, open_time};

/// The load of the last seconds says how a task that starts now would fare.
const PRESENT: Seconds = Seconds(6.0);
/// Habits are learned again after this share of the history's length, and at the latest after six hours.
const RELEARN_SHARE: f64 = 0.1;
const RELEARN_AFTER: Seconds = Seconds(6.0 * 3600.0);

/// What contact with a host has shown.
#[derive(Clone, Debug)]
pub struct Measured {
    pub machine: Machine,
    pub platform: Platform,
    pub history: History,
    /// From deciding to start a task until it runs, and from its end until that is known.
    pub launch: Seconds,
    /// Empty unless it is a batch host.
    pub queueing: BatchWaits,
}

impl Measured {
    pub fn attributes(&self, host: &Host) -> Attributes {
        Attributes::of(host, Some((&self.machine, &self.platform)))
    }
}

#[derive(Clone, Debug)]
pub struct CapacityEstimate {
    pub capacity: Capacity,
    pub load_forecast: LoadForecast,
}

/// Appraises one host again and again, as its history grows.
#[derive(Clone, Debug)]
pub struct CapacityEstimator {
    /// How many CPUs the sweep could keep busy at once.
    most_guests: u32,
    model: Predictor,
    /// With when they are due to be learned again, and how much history there was.
    habits: Option<(LoadModel, Moment, Seconds)>,
}

impl CapacityEstimator {
    pub fn new(most_guests: u32, model: Predictor) -> Self {
        Self { most_guests, model, habits: None }
    }

    /// The host's slots, and how guests in them would share its cores.
    pub fn crowding(&self, host: &Host, machine: Option<Machine>) -> (u32, Crowding) {
        let slots = host.slots(machine.map(|machine| machine.usable_cpus));
        let cores = host.cores.or(machine.map(|machine| machine.cores)).unwrap_or(slots);
        (slots, Crowding { cores, guests: slots.min(self.most_guests).max(1) })
    }

    /// It uses nothing that was measured after `now`.
    pub fn appraise(&mut self, host: &Host, measured: Option<&Measured>, now: Moment) -> CapacityEstimate {
        let machine = measured.map(|measured| measured.machine);
        let (slots, crowding) = self.crowding(host, machine);
        let watched = measured.map_or(&[][..], |measured| measured.history.until(now));
        let is_current = watched.last().is_some_and(|last| now - last.end < Seconds::MINUTE);
        let history = host.trace.as_ref().map_or(watched, |trace| trace.until(now));
        let (prospect, evidence) = match (&host.batch, host.owners) {
            (Some(queue), _) => {
                let queueing = measured.map(|measured| measured.queueing.clone()).unwrap_or_default();
                let evidence = Evidence::Queued { waits: queueing.waits.len(), wait: queueing.left() };
                (LoadForecast::queued(queueing.openings(queue.usual_walltime())), evidence)
            }
            (None, Some(owners)) => (LoadForecast::declared(owners), Evidence::Declared),
            (None, None) => self.predict(history, machine.and_then(|machine| machine.busy_since_boot), crowding, now),
        };
        let prospect = prospect.within(host.hours.as_ref().and_then(|hours| open_time(hours, now)));
        let speed = host.speed.or(machine.map(|machine| Speed(machine.speed))).unwrap_or(Speed(1.0));
        // A fitted queue allows for more guests than cores, but a declared one is of owners alone.
        let share =
            if host.owners.is_some() { (f64::from(crowding.cores) / f64::from(crowding.guests)).min(1.0) } else { 1.0 };
        let granted = host.batch.as_ref().and_then(BatchQueue::memory_a_cpu);
        let granted = granted.map(|each| Bytes(each.0.saturating_mul(slots.into())));
        let capacity = Capacity {
            slots,
            speed: speed * share,
            memory: host.memory.or(granted).or(machine.and_then(|machine| machine.memory).map(Bytes)),
            queue: prospect.queue(Seconds::HOUR),
            doubt: prospect.doubt(Seconds::HOUR),
            trend: Trend::of(&prospect),
            present: crowding.felt_over(latest(watched, PRESENT)).filter(|_| is_current),
            launch: measured.map_or(Seconds::ZERO, |measured| measured.launch),
            longest: host.batch.as_ref().and_then(|queue| queue.walltime).map(usable),
            evidence,
        };
        CapacityEstimate { capacity, load_forecast: prospect }
    }

    fn predict(
        &mut self,
        history: &[Sample],
        since_boot: Option<f64>,
        crowding: Crowding,
        now: Moment,
    ) -> (LoadForecast, Evidence) {
        self.habits.take_if(|(_, due, _)| *due <= now);
        let (habits, _, span) = self.habits.get_or_insert_with(|| {
            let span = Seconds(total(history).seconds);
            let due = now + (span * RELEARN_SHARE).min(RELEARN_AFTER);
            (LoadModel::learn(history, since_boot, crowding, self.model, now), due, span)
        });
        let prospect = habits.prospect(history, now);
        let watched = |last: &Sample| Evidence::Watched { span: *span, age: now - last.end, basis: prospect.basis() };
        let evidence = history.last().map_or(Evidence::Nothing, watched);
        (prospect, evidence)
    }
}
