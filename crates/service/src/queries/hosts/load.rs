//! What owners and guests have been doing on each host that is watched or has a history.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::Head;
use gleaner_api::documents::load::{Fit, HostLoad, LoadList, PastForecast};
use gleaner_model::{History, Host, Moment, Seconds, Span, Zone};
use gleaner_predict::{Capacity, Predictor};
use gleaner_spec::Problem;
use gleaner_store::{FirstForecast, KnownHost, Store, StoreError};
use jiff::tz::TimeZone;

use super::roster::{RecordedHost, position_of};
use crate::queries::View;
use crate::queries::hosts::series::Series;
use crate::queries::snapshot::Part;
use crate::queries::task_list::running_attempts;
use crate::{Service, ServiceError, blocking, now};

const FORECASTS_LISTED: usize = 50;

/// Each host's load, or one's, over the `span` that ends at `until` or now, in so many `points`.
pub async fn load(
    service: &Service,
    only: Option<String>,
    until: Option<Moment>,
    span: Seconds,
    points: u32,
) -> Result<LoadList, ServiceError> {
    let snapshot = service.recent_snapshot(Part::Pool).await?;
    let store = service.store.clone();
    let at = now();
    let until = until.filter(|&until| until < at).unwrap_or(at);
    blocking(move || {
        let blank = Series::until(until, span, points);
        let drained = store.pool().drained()?;
        let hosts = snapshot.pool().roster.recorded(&store)?;
        let wanted = only.as_deref().map(|name| position_of(name, &hosts));
        let is_wanted = |position| wanted.is_none_or(|wanted| wanted == Some(position));

        // An attempt has the name that its sweep gave the host.
        let mut guests = BTreeMap::new();
        let mut add = |host: &str, span: Span, slots: u32, yielded: Seconds| {
            let active = 1.0 - (yielded / span.length().max(Seconds(1e-3))).min(1.0);
            if let Some(position) = position_of(host, &hosts).filter(|&position| is_wanted(position)) {
                guests.entry(position).or_insert_with(|| blank.clone()).add(span, f64::from(slots) * active);
            }
        };
        let names = match wanted {
            None => vec![None],
            Some(position) => {
                position.iter().flat_map(|&it| &hosts[it].names).map(|name| Some(name.as_str())).collect()
            }
        };
        for name in BTreeSet::from_iter(names) {
            store.charts().stays_since(blank.start, name, |stay| {
                add(stay.host, Span { start: stay.times[1], end: stay.times[2] }, stay.slots, stay.yielded)
            })?;
        }
        for guest in &snapshot.pool().guests {
            add(&guest.host, Span { start: guest.start, end: at }, guest.slots, guest.yielded);
        }

        let describe = |(position, RecordedHost { mut known, names, .. })| -> Result<_, StoreError> {
            recall(&mut known, (at - blank.start).max(Seconds::DAY), &store)?;
            let History { samples, outages } = &known.measured.history;
            let mut owners = blank.clone();
            for sample in samples {
                owners.add(sample.span(), sample.usage.utilization());
            }
            let mut absence = blank.clone();
            for outage in outages {
                absence.add(outage.span, 1.0);
            }
            let sampled = samples.last().map(|last| (last.end - at).0);
            let cores = known.host.cores.unwrap_or(known.measured.machine.cores);
            Ok(HostLoad {
                id: known.host.name.clone(),
                cores: known.was_contacted.then_some(cores),
                drained: names.iter().any(|name| drained.contains(name)),
                sampled,
                recorded: outages.iter().map(|outage| (outage.span.end - at).0).chain(sampled).reduce(f64::max),
                fit: fit(&known, cores, at),
                owners: owners.means(),
                watched: owners.coverage(at),
                outages: absence.coverage(at),
                guests: guests.get(&position).unwrap_or(&blank).totals(at, cores.max(1).into()),
            })
        };
        let shown = hosts.into_iter().enumerate().filter(|&(position, _)| is_wanted(position));
        let forecasts = store.costs().first_forecasts()?;
        let latest = &forecasts[forecasts.len().saturating_sub(FORECASTS_LISTED)..];
        Ok(LoadList {
            head: Head::at(at),
            start: (blank.start - at).0,
            step: blank.step.0,
            hosts: shown.map(describe).collect::<Result<_, _>>()?,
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
        let hosts = snapshot.pool().roster.recorded(&store)?;
        let RecordedHost { known, is_watched, .. } = &hosts[position_of(&name, &hosts).ok_or_else(unknown)?];
        let zone = if *is_watched { known.host.zone.clone() } else { Zone(TimeZone::system()) };
        Ok((store.history().of(known.key, History::RECALLED)?, zone))
    })
    .await
}

/// A running attempt, as its host's owners feel it.
pub(in crate::queries) struct Guest {
    host: String,
    start: Moment,
    slots: u32,
    yielded: Seconds,
}

pub(in crate::queries) fn running_guests(view: &View) -> Vec<Guest> {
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
