//! From what was declared and measured of a host to what it can be expected to do.

use std::sync::Arc;

use gleaner_collectors::Machine;
use gleaner_model::{
    Attributes, BatchQueue, Bytes, History, Host, Moment, Platform, Sample, Seconds, Speed, Zone, usable_walltime,
};

use super::{BatchWaits, Capacity, Evidence, Trend, open_time};
use crate::load::{latest, total};
use crate::{Availability, CoreSharing, LoadForecast, LoadModel, LocalLoadModel, Observed, Predictor, Presence};

/// The load of the last seconds says how a task that starts now would fare.
const PRESENT: Seconds = Seconds(6.0);
/// A load model is learned again after this share of the history's length, and at the latest after six hours.
const RELEARN_SHARE: f64 = 0.1;
const RELEARN_AFTER: Seconds = Seconds(6.0 * 3600.0);
/// Outages are learned again after this time, and whenever one has begun or ended.
const RELEARN_OUTAGES_AFTER: Seconds = Seconds::HOUR;

/// What contact with a host has shown.
#[derive(Clone, Debug)]
pub struct Measured {
    pub machine: Machine,
    pub platform: Platform,
    pub history: History,
    /// From deciding to start a task until it runs, and from its end until that is known.
    pub launch: Seconds,
    /// The waits in the host's batch queue. Empty unless it is a batch host.
    pub batch_waits: BatchWaits,
}

impl Measured {
    pub fn attributes(&self, host: &Host) -> Attributes {
        Attributes::of(host, Some((&self.machine, &self.platform)))
    }
}

/// A host's capacity, with the load forecast that it summarizes.
#[derive(Clone, Debug)]
pub struct CapacityEstimate {
    pub capacity: Capacity,
    pub load_forecast: LoadForecast,
}

/// Estimates one host's capacity again and again, as its history grows.
#[derive(Clone, Debug)]
pub struct CapacityEstimator {
    /// How many CPUs the sweep could keep busy at once.
    most_guests: u32,
    /// The slots that the sweep has on the same machine through other hosts.
    other_slots: u32,
    predictor: Predictor,
    learned: Option<Learned>,
    learned_outages: Option<LearnedOutages>,
}

/// A load model that is kept until it is due to be learned again.
#[derive(Clone, Debug)]
struct Learned {
    model: LocalLoadModel,
    due: Moment,
    /// How much history the model was learned from.
    span: Seconds,
}

#[derive(Clone, Debug)]
struct LearnedOutages {
    availability: Option<Arc<Availability>>,
    due: Moment,
    /// The start of the latest outage that was known, and whether that still lasted.
    latest: (Moment, bool),
}

impl CapacityEstimator {
    pub fn new(most_guests: u32, predictor: Predictor) -> Self {
        Self { most_guests, other_slots: 0, predictor, learned: None, learned_outages: None }
    }

    /// Has the host share its cores with guests in so many slots of other hosts.
    pub fn set_other_slots(&mut self, slots: u32) {
        if std::mem::replace(&mut self.other_slots, slots) != slots {
            self.learned = None;
        }
    }

    /// The host's slots, and how guests in them would share its cores.
    pub fn core_sharing(&self, host: &Host, machine: Option<Machine>) -> (u32, CoreSharing) {
        let slots = host.slots(machine.map(|machine| machine.usable_cpus));
        let cores = host.cores.or(machine.map(|machine| machine.cores)).unwrap_or(slots);
        (slots, CoreSharing { cores, guests: slots.saturating_add(self.other_slots).min(self.most_guests).max(1) })
    }

    /// The host's capacity from `now` on. Nothing that was measured after `now` is used. A host that has been measured
    /// is taken to be up, and any other to be as its trace last showed it.
    pub fn estimate(&mut self, host: &Host, measured: Option<&Measured>, now: Moment) -> CapacityEstimate {
        self.estimate_as(host, measured, measured.map(|_| Presence::Up), now)
    }

    /// The same for a caller that says whether the host can be used now, if it knows.
    pub fn estimate_as(
        &mut self,
        host: &Host,
        measured: Option<&Measured>,
        presence: Option<Presence>,
        now: Moment,
    ) -> CapacityEstimate {
        let machine = measured.map(|measured| measured.machine);
        let (slots, crowding) = self.core_sharing(host, machine);
        let slots = slots.max(measured.filter(|_| host.takes_grants).map_or(0, |it| it.batch_waits.most_cpus));
        let watched = measured.map_or(&[][..], |measured| measured.history.until(now));
        let is_current = watched.last().is_some_and(|last| now - last.end < Seconds::MINUTE);
        let history = host.trace.as_ref().map_or(watched, |trace| trace.until(now));
        let (forecast, evidence) = match (&host.batch, host.owners) {
            (Some(queue), _) => {
                let batch_waits = measured.map(|measured| measured.batch_waits.clone()).unwrap_or_default();
                let evidence = Evidence::Queued { waits: batch_waits.waits.len(), wait: batch_waits.left() };
                (LoadForecast::queued(batch_waits.openings(queue.usual_walltime())), evidence)
            }
            (None, Some(owners)) => (LoadForecast::declared(owners), Evidence::Declared),
            (None, None) => {
                self.predict(history, &host.zone, machine.and_then(|machine| machine.busy_since_boot), crowding, now)
            }
        };
        let mut forecast = forecast.within(host.hours.as_ref().and_then(|hours| open_time(hours, now)));
        if let Some(history) = host.trace.as_ref().or(measured.map(|it| &it.history)).filter(|_| host.batch.is_none()) {
            let observed = Observed { presence, ..Observed::of(host, history, now) };
            forecast = forecast.with_outages(self.availability(&observed), &observed);
        }
        let speed = host.speed.or(machine.map(|machine| Speed(machine.speed))).unwrap_or(Speed(1.0));
        // A fitted queue allows for more guests than cores, but a declared one is of owners alone.
        let share =
            if host.owners.is_some() { (f64::from(crowding.cores) / f64::from(crowding.guests)).min(1.0) } else { 1.0 };
        let granted = host.batch.as_ref().and_then(BatchQueue::memory_a_cpu);
        let granted = granted.map(|each| Bytes(each.0.saturating_mul(slots.into())));
        let capacity = Capacity {
            slots,
            speed: speed * share,
            is_speed_measured: host.speed.is_none() && machine.is_some(),
            memory: host.memory.or(granted).or(machine.and_then(|machine| machine.memory).map(Bytes)),
            queue: forecast.queue(Seconds::HOUR),
            doubt: forecast.doubt(Seconds::HOUR),
            trend: Trend::of(&forecast),
            present: crowding.felt_over(latest(watched, PRESENT)).filter(|_| is_current),
            launch: measured.map_or(Seconds::ZERO, |measured| measured.launch),
            longest: host.batch.as_ref().and_then(|queue| queue.walltime).map(usable_walltime),
            lease: host.lease.unwrap_or(Host::USUAL_LEASE),
            evidence,
        };
        CapacityEstimate { capacity, load_forecast: forecast }
    }

    /// `None` for a host that has never been seen to go off.
    fn availability(&mut self, observed: &Observed) -> Option<Arc<Availability>> {
        let now = observed.span.end;
        let outage = observed.history.outages_within(observed.span).next_back()?.span;
        let lasts = observed.presence.map_or(outage.end >= now, |presence| presence == Presence::Down);
        let latest = (outage.start, lasts);
        self.learned_outages.take_if(|learned| learned.due <= now || learned.latest != latest);
        let learned = self.learned_outages.get_or_insert_with(|| LearnedOutages {
            availability: Availability::learn(observed).map(Arc::new),
            due: now + RELEARN_OUTAGES_AFTER,
            latest,
        });
        learned.availability.clone()
    }

    fn predict(
        &mut self,
        history: &[Sample],
        zone: &Zone,
        since_boot: Option<f64>,
        crowding: CoreSharing,
        now: Moment,
    ) -> (LoadForecast, Evidence) {
        self.learned.take_if(|learned| learned.due <= now || !learned.model.holds_at(now));
        let Learned { model, span, .. } = self.learned.get_or_insert_with(|| {
            let span = Seconds(total(history).seconds);
            let due = now + (span * RELEARN_SHARE).min(RELEARN_AFTER);
            let learn = |history: &[Sample]| LoadModel::learn(history, since_boot, crowding, self.predictor, now);
            Learned { model: LocalLoadModel::learn(history, zone, now, learn), due, span }
        });
        let forecast = model.forecast(history, now);
        let watched = |last: &Sample| Evidence::Watched { span: *span, age: now - last.end, basis: forecast.basis() };
        let evidence = history.last().map_or(Evidence::Nothing, watched);
        (forecast, evidence)
    }
}
