//! What owners and guests have been doing on each host that is watched or has a history.

use std::collections::BTreeMap;

use gleaner_api::documents::Head;
use gleaner_api::documents::load::{Fit, HostLoad, LoadList, PastForecast};
use gleaner_model::{History, Host, Moment, Seconds, Span, Zone};
use gleaner_predict::{Capacity, Measured, Predictor};
use gleaner_spec::Problem;
use gleaner_store::{FirstForecast, KnownHost, Store, StoreError};
use jiff::tz::TimeZone;

use super::View;
use super::snapshot::Part;
use super::task_list::running_attempts;
use crate::queries::series::Series;
use crate::{Service, ServiceError, blocking, now};

const FORECASTS_LISTED: usize = 50;
/// A load recorder has stored every sample that is older.
const UNSTORED: Seconds = Seconds(120.0);

/// The last `span` of each host's load, or of one's, in so many `points`.
pub async fn load(
    service: &Service,
    only: Option<String>,
    span: Seconds,
    points: u32,
) -> Result<LoadList, ServiceError> {
    let snapshot = service.recent_snapshot(Part::Pool).await?;
    let store = service.store.clone();
    let at = now();
    blocking(move || {
        let blank = Series::until(at, span, points);
        let drained = store.pool().drained()?;
        let hosts = known(&store, &snapshot.pool().watched, only.as_deref())?;
        let mut guests = BTreeMap::from_iter(hosts.iter().map(|known| (known.host.name.clone(), blank.clone())));
        let mut add = |host: &str, span: Span, slots: u32, yielded: Seconds| {
            let active = 1.0 - (yielded / span.length().max(Seconds(1e-3))).min(1.0);
            if let Some(series) = guests.get_mut(host) {
                series.add(span, f64::from(slots) * active);
            }
        };
        store.charts().stays_since(blank.start, only.as_deref(), |stay| {
            add(stay.host, Span { start: stay.times[1], end: stay.times[2] }, stay.slots, stay.yielded)
        })?;
        for guest in &snapshot.pool().guests {
            add(&guest.host, Span { start: guest.start, end: at }, guest.slots, guest.yielded);
        }

        let describe = |mut known: KnownHost| -> Result<_, StoreError> {
            recall(&mut known, span.max(Seconds::DAY), &store)?;
            let name = &known.host.name;
            let samples = &known.measured.history.samples;
            let mut owners = blank.clone();
            for sample in samples {
                owners.add(sample.span(), sample.usage.utilization());
            }
            let cores = known.host.cores.unwrap_or(known.measured.machine.cores);
            Ok(HostLoad {
                id: name.clone(),
                cores: known.was_contacted.then_some(cores),
                drained: drained.contains(name),
                sampled: samples.last().map(|last| (last.end - at).0),
                fit: fit(&known, cores, at),
                owners: owners.means(),
                guests: guests.get(name).unwrap_or(&blank).totals(at, cores.max(1).into()),
            })
        };
        let forecasts = store.costs().first_forecasts()?;
        let latest = &forecasts[forecasts.len().saturating_sub(FORECASTS_LISTED)..];
        Ok(LoadList {
            head: Head::at(at),
            start: (blank.start - at).0,
            step: blank.step.0,
            hosts: hosts.into_iter().map(describe).collect::<Result<_, _>>()?,
            forecasts: latest.iter().map(|forecast| past(forecast, at)).collect(),
        })
    })
    .await
}

/// All of a host's load history that predictions would look at, and the zone in which to read it.
pub async fn history(service: &Service, name: String) -> Result<(History, Zone), ServiceError> {
    let snapshot = service.recent_snapshot(Part::Pool).await?;
    let store = service.store.clone();
    blocking(move || {
        let unknown = || {
            ServiceError::Unknown(
                Problem::new(format!("there is no history of a host `{name}`"))
                    .suggest("`gleaner host list` shows those that have one"),
            )
        };
        let host = known(&store, &snapshot.pool().watched, Some(&name))?.pop().ok_or_else(unknown)?;
        let is_watched = snapshot.pool().watched.iter().any(|watched| watched.key == host.key);
        let zone = if is_watched { host.host.zone } else { Zone(TimeZone::system()) };
        Ok((store.history().of(host.key, History::RECALLED)?, zone))
    })
    .await
}

/// The connected hosts, each with the samples that may not be in the store yet.
pub(super) fn watched(view: &View) -> Vec<KnownHost> {
    let known = view.workers.iter().filter_map(|worker| {
        let Measured { machine, platform, history, launch, batch_waits } = worker.measured()?;
        let measured = Measured {
            machine: *machine,
            platform: platform.clone(),
            history: history.samples[history.until(now() - UNSTORED).len()..].to_vec().into(),
            launch: *launch,
            batch_waits: batch_waits.clone(),
        };
        Some(KnownHost { key: worker.key()?, host: worker.host(), measured, was_contacted: true })
    });
    known.collect()
}

/// A running attempt, as its host's owners feel it.
pub(super) struct Guest {
    host: String,
    start: Moment,
    slots: u32,
    yielded: Seconds,
}

pub(super) fn running_guests(view: &View) -> Vec<Guest> {
    let mut guests = Vec::new();
    for live in view.sweeps.iter() {
        guests.extend(running_attempts(view, live).into_values().flatten().map(|attempt| Guest {
            host: attempt.host,
            start: live.record().submitted + Seconds(attempt.start),
            slots: attempt.slots,
            yielded: Seconds(attempt.yielded.unwrap_or(0.0)),
        }));
    }
    guests
}

/// The stored and the watched hosts, sorted by name. A host that is being watched stands for any other of its name.
fn known(store: &Store, watched: &[KnownHost], only: Option<&str>) -> Result<Vec<KnownHost>, StoreError> {
    let all = store.hosts().known()?.into_iter().chain(watched.iter().cloned());
    let wanted = all.filter(|known| only.is_none_or(|name| known.host.name == name));
    Ok(BTreeMap::from_iter(wanted.map(|known| (known.host.name.clone(), known))).into_values().collect())
}

/// Puts a host's stored history before the samples that it has.
fn recall(known: &mut KnownHost, span: Seconds, store: &Store) -> Result<(), StoreError> {
    let latest = std::mem::replace(&mut known.measured.history, store.history().of(known.key, span)?);
    let stored = known.measured.history.samples.last().map_or(0, |last| latest.until(last.end).len());
    known.measured.history.samples.extend(&latest.samples[stored..]);
    Ok(())
}

/// The plain fit for the whole machine, as `gleaner host list` gives it.
fn fit(KnownHost { host, measured, .. }: &KnownHost, cores: u32, at: Moment) -> Option<Fit> {
    if !host.is_described() && measured.history.samples.is_empty() {
        return None;
    }
    let whole = Host { cpus: Some(cores), ..host.clone() };
    let queue = Capacity::of(&whole, Some(measured), u32::MAX, Predictor::Mg1, at).queue;
    Some(Fit {
        declared: host.owners.is_some(),
        utilization: queue.utilization(),
        arrival_rate: queue.arrival_rate(),
        service_mean: queue.service_mean().0,
        service_deviation: queue.service_deviation().0,
    })
}

fn past(forecast: &FirstForecast, at: Moment) -> PastForecast {
    let [p10, p50, p90] = forecast.quantiles.map(|time| time.0);
    let elapsed = forecast.elapsed.map(|time| time.0);
    let began = (forecast.began - at).0;
    let command = forecast.command.clone();
    PastForecast { began, command, tasks: forecast.tasks, p10, p50, p90, elapsed }
}
