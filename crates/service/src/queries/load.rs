//! What owners and guests have been doing on each host that is watched or has a history.

use std::collections::BTreeMap;

use gleaner_api::documents::Head;
use gleaner_api::documents::load::{Fit, HostLoad, LoadList, PastForecast};
use gleaner_model::{History, Host, Moment, Seconds, Span};
use gleaner_predict::{Capacity, Measured, Predictor};
use gleaner_spec::Problem;
use gleaner_store::{FirstForecast, KnownHost, Store, StoreError};

use crate::core::Core;
use crate::queries::series::Series;
use crate::{Service, ServiceError, blocking, now};

const FORECASTS_LISTED: usize = 50;
/// A logbook has stored every sample that is older.
const UNSTORED: Seconds = Seconds(120.0);

impl Service {
    pub async fn load(&self, only: Option<String>, span: Seconds, points: u32) -> Result<LoadList, ServiceError> {
        let (watched, running) = self.call(|core| Ok((core.watched(), core.guests()))).await?;
        let (store, at) = (self.store.clone(), now());
        blocking(move || {
            let (blank, drained) = (Series::until(at, span, points), store.pool().drained()?);
            let hosts = known(&store, watched, only.as_deref())?;
            let mut guests = BTreeMap::from_iter(hosts.iter().map(|known| (known.host.name.clone(), blank.clone())));
            let mut add = |host: &str, span: Span, slots: u32, yielded: Seconds| {
                let active = 1.0 - (yielded / span.length().max(Seconds(1e-3))).min(1.0);
                guests.get_mut(host).into_iter().for_each(|series| series.add(span, f64::from(slots) * active));
            };
            store.charts().stays_since(blank.start, only.as_deref(), |stay| {
                add(stay.host, Span { start: stay.times[1], end: stay.times[2] }, stay.slots, stay.yielded)
            })?;
            running
                .iter()
                .for_each(|(host, start, slots, yielded)| add(host, Span { start: *start, end: at }, *slots, *yielded));

            let describe = |mut known: KnownHost| -> Result<_, StoreError> {
                recall(&mut known, span.max(Seconds::DAY), &store)?;
                let (name, samples, mut owners) = (&known.host.name, &known.measured.history.0, blank.clone());
                samples.iter().for_each(|sample| owners.add(sample.span(), sample.usage.utilization()));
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
            let promises = store.costs().first_forecasts()?;
            let latest = &promises[promises.len().saturating_sub(FORECASTS_LISTED)..];
            Ok(LoadList {
                head: Head::at(at),
                start: (blank.start - at).0,
                step: blank.step.0,
                hosts: hosts.into_iter().map(describe).collect::<Result<_, _>>()?,
                forecasts: latest.iter().map(|promise| past(promise, at)).collect(),
            })
        })
        .await
    }

    /// All that predictions would look at.
    pub async fn history(&self, name: String) -> Result<History, ServiceError> {
        let (watched, store) = (self.call(|core| Ok(core.watched())).await?, self.store.clone());
        blocking(move || {
            let unknown = || ServiceError::Unknown(Problem::new(format!("there is no history of a host `{name}`")));
            let host = known(&store, watched, Some(&name))?.pop().ok_or_else(unknown)?;
            Ok(store.history().of(host.key, History::RECALLED)?)
        })
        .await
    }
}

impl Core {
    /// The connected hosts, each with its latest samples.
    fn watched(&self) -> Vec<KnownHost> {
        let linked =
            self.stations.values().filter_map(|station| Some((station.host(), &station.link.as_ref()?.logbook)));
        let known = linked.map(|(host, logbook)| {
            let Measured { machine, platform, history, launch, queueing } = &logbook.measured;
            let history = History(history.0[history.until(now() - UNSTORED).len()..].to_vec());
            let measured = Measured {
                machine: *machine,
                platform: platform.clone(),
                history,
                launch: *launch,
                queueing: queueing.clone(),
            };
            KnownHost { key: logbook.key, host, measured, was_contacted: true }
        });
        known.collect()
    }

    /// Each running attempt's host, start, slots and time spent yielding.
    fn guests(&self) -> Vec<(String, Moment, u32, Seconds)> {
        let rolls = self.sweeps.keys().filter_map(|&sweep| self.roll(sweep));
        let guests = rolls.flat_map(|roll| {
            let submitted = roll.record.submitted;
            roll.running.into_values().flatten().map(move |attempt| {
                let yielded = Seconds(attempt.yielded.unwrap_or(0.0));
                (attempt.host, submitted + Seconds(attempt.start), attempt.slots, yielded)
            })
        });
        guests.collect()
    }
}

/// By name. A host that is being watched stands for any other of its name.
fn known(store: &Store, watched: Vec<KnownHost>, only: Option<&str>) -> Result<Vec<KnownHost>, StoreError> {
    let all = store.hosts().known()?.into_iter().chain(watched);
    let wanted = all.filter(|known| only.is_none_or(|name| known.host.name == name));
    Ok(BTreeMap::from_iter(wanted.map(|known| (known.host.name.clone(), known))).into_values().collect())
}

/// Puts its stored history before the samples that it has.
fn recall(known: &mut KnownHost, span: Seconds, store: &Store) -> Result<(), StoreError> {
    let latest = std::mem::replace(&mut known.measured.history, store.history().of(known.key, span)?);
    let stored = known.measured.history.0.last().map_or(0, |last| latest.until(last.end).len());
    known.measured.history.0.extend(&latest.0[stored..]);
    Ok(())
}

/// The plain fit for the whole machine, as `gleaner host list` gives it.
fn fit(KnownHost { host, measured, .. }: &KnownHost, cores: u32, at: Moment) -> Option<Fit> {
    (host.is_described() || !measured.history.0.is_empty()).then_some(())?;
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

fn past(promise: &FirstForecast, at: Moment) -> PastForecast {
    let ([p10, p50, p90], elapsed) = (promise.quantiles.map(|time| time.0), promise.elapsed.map(|time| time.0));
    let (began, command) = ((promise.began - at).0, promise.command.clone());
    PastForecast { began, command, tasks: promise.tasks, p10, p50, p90, elapsed }
}
