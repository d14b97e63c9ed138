//! The same sweep on fewer hosts, on one more, or begun at another time.

use std::borrow::Cow;
use std::sync::Arc;

use gleaner_model::{HostId, Plan, Probability, Seconds, TaskId, Workload};
use gleaner_predict::{CapacityEstimate, Costs, Distribution, Pool, PoolForecast};

use super::{ForecastOptions, Overheads, forecast_from};
use crate::engine::{Engine, SchedulerConfig, SplitSetup};
use crate::policies::TooManyHosts;

/// Starting times that are tried, evenly spaced.
const STARTS: u32 = 24;
/// Together the starting times get the effort of this many forecasts.
const EFFORT_FOR_STARTS: usize = 4;
/// A later start is not worth naming unless the sweep would be this much shorter.
const WORTH_WAITING: f64 = 0.97;

/// A sweep that has not begun.
#[derive(Clone)]
pub struct SweepModel {
    pub workload: Arc<Workload>,
    pub costs: Costs,
    /// Each host's capacity by id, with `None` for a host that cannot be used.
    pub hosts: Vec<Option<CapacityEstimate>>,
    pub config: SchedulerConfig,
    pub overheads: Overheads,
    /// The splits whose extent is known.
    pub splits: Vec<(TaskId, SplitSetup)>,
}

/// A sweep's forecast under other choices of hosts and starting time.
#[derive(Debug)]
pub struct WhatIf {
    pub confidence: Probability,
    /// With a deadline: the fewest hosts that meet it with that confidence, if any do.
    pub fewest: Option<(Vec<HostId>, Distribution)>,
    /// The forecast on all hosts, whether the sweep is frugal or not.
    pub all: Distribution,
    /// The forecast with another host like this one, which is in the middle of the pool by merit.
    pub one_more: Option<(HostId, Distribution)>,
    /// The delay after which the sweep is shortest, within a day or while the deadline can be met, and its length then.
    pub best_start: (Seconds, Distribution),
    /// With a deadline: the longest delay after which it is still met with that confidence.
    pub latest_start: Option<Seconds>,
}

impl SweepModel {
    pub fn pool(&self) -> Pool {
        Pool(self.hosts.iter().map(|host| host.as_ref().map(|host| host.capacity)).collect())
    }

    pub fn load_forecasts(&self) -> PoolForecast {
        PoolForecast::new(self.hosts.iter().map(|host| host.as_ref().map(|host| host.load_forecast.clone())).collect())
    }

    pub fn engine(&self) -> Result<(Engine, Plan), TooManyHosts> {
        let (mut engine, plan) =
            Engine::new(self.workload.clone(), self.pool(), self.costs.clone(), self.config, Seconds::ZERO)?;
        for (task, setup) in &self.splits {
            engine.handle_split(*task, setup.clone(), Seconds::ZERO);
        }
        Ok((engine, plan))
    }

    /// The forecast, or `None` if the sweep cannot be planned or forecast, which `gleaner forecast` explains.
    fn time(&self, options: ForecastOptions) -> Option<Distribution> {
        options.go_on().ok()?;
        let engine = Cow::Owned(self.engine().ok()?.0);
        Some(forecast_from(engine, &self.load_forecasts(), &self.overheads, Seconds::ZERO, options).ok()?.distribution)
    }

    /// Works out the alternatives. `None` if there is no forecast at all.
    pub fn what_if(&self, confidence: Probability, options: ForecastOptions) -> Option<WhatIf> {
        options.go_on().ok()?;
        let model = Self { config: SchedulerConfig { is_frugal: false, ..self.config }, ..self.clone() };
        let engine = model.engine().ok()?.0;
        let all = model.time(options)?;
        let ranked = engine.hosts_by_merit(self.config.deadline.unwrap_or(engine.horizon()).max(Seconds::MINUTE));
        let typical = *ranked.get(ranked.len() / 2)?;
        let mut larger =
            Self { hosts: [&model.hosts[..], &model.hosts[typical.index()..][..1]].concat(), ..model.clone() };
        if let Some(&disk) = model.workload.file_graph.storage.disks.get(typical.index()) {
            Arc::make_mut(&mut larger.workload).file_graph.storage.disks.push(disk);
        }
        if let Some(&disk) = model.overheads.traffic.storage.disks.get(typical.index()) {
            larger.overheads.traffic.storage.disks.push(disk);
        }
        if let Some(host_match) = model.workload.matches.hosts.get(typical.index()) {
            Arc::make_mut(&mut larger.workload).matches.hosts.push(host_match.clone());
        }
        let (best_start, latest_start) = model.starts(
            &engine,
            &all,
            confidence,
            ForecastOptions { effort: options.effort * EFFORT_FOR_STARTS / STARTS as usize, ..options },
        );
        Some(WhatIf {
            confidence,
            fewest: model.fewest(&ranked, &all, confidence, options),
            one_more: larger.time(options).map(|time| (typical, time)),
            best_start,
            latest_start,
            all,
        })
    }

    /// The fewest hosts that meet the deadline, by bisection on how many of the best are used.
    fn fewest(
        &self,
        ranked: &[HostId],
        all: &Distribution,
        confidence: Probability,
        options: ForecastOptions,
    ) -> Option<(Vec<HostId>, Distribution)> {
        let deadline = self.config.deadline.filter(|&deadline| all.chance_by(deadline) >= confidence)?;
        let mut too_few = 0;
        let mut enough = (ranked.len(), all.clone());
        while enough.0 - too_few > 1 {
            let count = too_few.midpoint(enough.0);
            let mut fewer = self.clone();
            for &host in &ranked[count..] {
                if !self.needs(host, &ranked[..count]) {
                    fewer.hosts[host.index()] = None;
                }
            }
            match fewer.time(options).filter(|time| time.chance_by(deadline) >= confidence) {
                Some(time) => enough = (count, time),
                None => too_few = count,
            }
        }
        let (chosen, others) = ranked.split_at(enough.0);
        let mut hosts: Vec<HostId> =
            chosen.iter().chain(others.iter().filter(|&&host| self.needs(host, chosen))).copied().collect();
        hosts.sort();
        Some((hosts, enough.1))
    }

    /// Whether some task may run on `host`, and on none of the `chosen`.
    fn needs(&self, host: HostId, chosen: &[HostId]) -> bool {
        let kinds = self
            .workload
            .demands()
            .chunk_by(|one, next| Arc::ptr_eq(&one.needs, &next.needs))
            .map(|alike| &alike[0].needs);
        kinds.filter(|needs| !needs.is_plain()).any(|needs| {
            let fits = |host: &HostId| {
                self.hosts[host.index()]
                    .as_ref()
                    .is_some_and(|it| self.workload.allows(needs, *host) && it.capacity.width(needs).is_some())
            };
            fits(&host) && !chosen.iter().any(fits)
        })
    }

    /// The best start, and the latest that meets the deadline. `now` is the forecast for a start at once.
    fn starts(
        &self,
        engine: &Engine,
        now: &Distribution,
        confidence: Probability,
        options: ForecastOptions,
    ) -> ((Seconds, Distribution), Option<Seconds>) {
        let deadline = self.config.deadline;
        let load_forecasts = self.load_forecasts();
        let is_in_time = |delay: Seconds, time: &Distribution| {
            deadline.is_none_or(|deadline| time.chance_by(deadline - delay) >= confidence)
        };
        if !is_in_time(Seconds::ZERO, now) {
            return ((Seconds::ZERO, now.clone()), None);
        }
        if self.pool().usable().all(|(_, capacity)| capacity.trend.is_none()) {
            return ((Seconds::ZERO, now.clone()), deadline.map(|deadline| deadline - now.quantile(confidence)));
        }
        let span = deadline.map_or(Seconds::DAY, |deadline| deadline - now.quantile(Probability::new(0.01)));
        let delays = (0..STARTS).map(|step| span * (f64::from(step) / f64::from(STARTS)));
        let tried = delays.filter_map(|delay| {
            let options = ForecastOptions { delay, ..options };
            let delayed =
                forecast_from(Cow::Borrowed(engine), &load_forecasts, &self.overheads, Seconds::ZERO, options);
            Some((delay, delayed.ok()?.distribution))
        });
        let in_time: Vec<(Seconds, Distribution)> =
            tried.filter(|(delay, time)| *delay == Seconds::ZERO || is_in_time(*delay, time)).collect();
        let latest = deadline.and(in_time.last()).map(|(delay, _)| *delay);
        let length = |(_, time): &(Seconds, Distribution)| time.quantile(Probability::P50) + time.quantile(confidence);
        let shortest = in_time.iter().map(length).min().unwrap_or_default();
        let soonest = in_time
            .into_iter()
            .find(|start| length(start) * WORTH_WAITING <= shortest)
            .filter(|(delay, _)| *delay > Seconds::ZERO);
        (soonest.unwrap_or((Seconds::ZERO, now.clone())), latest)
    }
}
