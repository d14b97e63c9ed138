//! How a sweep stands, whether it is live or over.

use std::collections::BTreeSet;

use gleaner_api::documents::{Counts, Head, Outlook, Quantiles, SweepHost, SweepList, SweepState, SweepStatus, basis};
use gleaner_model::{HostId, Moment, Probability, Seconds, SweepId};
use gleaner_scheduler::dispatch::{Standing, Standings};
use gleaner_scheduler::forecast::{Forecast, Unknown};
use gleaner_spec::Problem;
use gleaner_store::{Store, StoreError, SweepRecord};

use crate::core::Core;
use crate::queries::queue_position::sharing;
use crate::sweeps::folders::{Whereabouts, advice_for};
use crate::sweeps::recovery::stored_standings;
use crate::{Service, ServiceError, blocking, now};

impl Service {
    /// By number, or the latest of that name, or with none given the latest of all.
    pub fn find(&self, name: Option<&str>) -> Result<SweepRecord, ServiceError> {
        if let Some(record) = self.store.sweeps().find(name)? {
            return Ok(record);
        }
        let (known, none) = (self.store.sweeps().list(100)?, || {
            Problem::new("there is no sweep yet").suggest("`gleaner submit` or `gleaner run` begins one")
        });
        let names = BTreeSet::from_iter(known.iter().map(|record| record.name.as_str()));
        Err(ServiceError::Unknown(name.map_or_else(none, |name| {
            Problem::new(format!("there is no sweep `{name}`")).suggest_among(name, names.iter().copied())
        })))
    }

    pub async fn status(&self, record: SweepRecord) -> Result<SweepStatus, ServiceError> {
        let id = record.id;
        if let Some(status) = self.call(move |core| Ok(core.status(id))).await? {
            return Ok(status);
        }
        // It may have ended since it was looked up.
        let (record, store) = (self.find(Some(&id.0.to_string()))?, self.store.clone());
        blocking(move || {
            let (tallies, hosts) = (store.attempts().tallies(id)?, record.end.iter().flat_map(|end| &end.hosts));
            let host = |(name, problem): &(String, Option<String>)| SweepHost {
                id: name.clone(),
                state: None,
                problem: problem.clone(),
                slots: 0,
                running: 0,
                done: tallies.get(name).copied().unwrap_or_default(),
            };
            Ok(SweepStatus { hosts: hosts.map(host).collect(), ..stored_status(&record, &store)? })
        })
        .await
    }

    /// The live ones, and the latest so many others.
    pub async fn list(&self, over: usize) -> Result<SweepList, ServiceError> {
        let mut lives: Vec<SweepStatus> =
            self.call(|core| Ok(core.sweeps.keys().filter_map(|&id| core.status(id)).collect())).await?;
        lives.iter_mut().for_each(|live| live.hosts.clear());
        let store = self.store.clone();
        blocking(move || {
            let status = |record: &SweepRecord| {
                lives
                    .iter()
                    .find(|live| live.number == record.id.0)
                    .map_or_else(|| stored_status(record, &store), |live| Ok(live.clone()))
            };
            Ok(SweepList {
                head: Head::at(now()),
                sweeps: store.sweeps().list(over)?.iter().map(status).collect::<Result<_, _>>()?,
            })
        })
        .await
    }
}

pub(crate) fn stored_status(record: &SweepRecord, store: &Store) -> Result<SweepStatus, StoreError> {
    Ok(bare_status(record, &stored_standings(record, store)?.0, 0))
}

/// All that does not take a look at its hosts.
fn bare_status(record: &SweepRecord, standings: &Standings, running: usize) -> SweepStatus {
    let (at, count) = (now(), |standing| standings.count(standing));
    let counts = Counts {
        total: standings.len(),
        waiting: count(Standing::Open) - running,
        running,
        done: count(Standing::Done),
        reused: count(Standing::Reused),
        failed: count(Standing::Failed),
        blocked: count(Standing::Blocked),
        cancelled: count(Standing::Cancelled),
        postponed: count(Standing::Postponed),
    };
    let state = match &record.end {
        None => SweepState::Starting,
        Some(_) if record.is_cancelled && counts.cancelled > 0 => SweepState::Cancelled,
        Some(_) if counts.failed > 0 => SweepState::Failed,
        Some(end) if counts.waiting > 0 || !end.flaws.parked.is_empty() => SweepState::Stranded,
        Some(_) if counts.cancelled > 0 && (counts.done + counts.reused == 0 || counts.blocked > 0) => {
            SweepState::Cancelled
        }
        Some(_) => SweepState::Done,
    };
    SweepStatus {
        head: Head::at(at),
        number: record.id.0,
        name: record.name.clone(),
        state,
        reason: record.end.as_ref().and_then(|end| end.reason()),
        folder: record.folder.clone(),
        policy: record.settings.policy.clone(),
        submitted: (record.submitted - at).0,
        ended: record.end.as_ref().map(|end| (end.at - at).0),
        deadline: record.settings.deadline.map(|deadline| (deadline - at).0),
        sharing: sharing(record, None),
        counts,
        forecast: None,
        no_forecast: None,
        hosts: Vec::new(),
    }
}

fn outlook(forecast: &Forecast, made: Moment, at: Moment, deadline: Option<Moment>) -> Outlook {
    let (distribution, left) = (&forecast.distribution, |time: Seconds| (made + time - at).0.max(0.0));
    let [p10, p50, p90, p99] = [Probability::P10, Probability::P50, Probability::P90, Probability::P99]
        .map(|level| left(distribution.quantile(level)));
    Outlook {
        made: (made - at).0,
        seconds: Quantiles { mean: left(distribution.mean()), sd: distribution.deviation().0, p10, p50, p90, p99 },
        deadline_probability: deadline
            .map(|deadline| if deadline < at { 0.0 } else { distribution.chance_by(deadline - made).value() }),
        basis: basis::basis(forecast),
        cost_share: forecast.cost_share,
    }
}

impl Core {
    pub(crate) fn standings(&self, id: SweepId) -> Option<&Standings> {
        self.dispatcher.standings(id).or(self.sweeps.get(&id)?.last_standings.as_ref())
    }

    /// `None` unless it is live.
    pub(crate) fn status(&self, id: SweepId) -> Option<SweepStatus> {
        let (live, standings, mut running) = (self.sweeps.get(&id)?, self.standings(id)?, BTreeSet::new());
        let mut hosts = Vec::new();
        for (index, (member, host)) in live.members.iter().zip(&live.edition.sweep.hosts).enumerate() {
            let own = self
                .dispatcher
                .active_at(member.station)
                .map(|(_, ticket)| ticket)
                .filter(|ticket| ticket.sweep == id && ticket.has_begun());
            let tasks = Vec::from_iter(
                own.filter(|ticket| !ticket.is_written_off() && standings.of(ticket.task) == Standing::Open)
                    .map(|ticket| ticket.task),
            );
            let (state, problem) = self.host_state(id, HostId::new(index))?;
            let slots = member.appraisal.as_ref().map_or(0, |appraisal| appraisal.capacity.slots);
            hosts.push(SweepHost {
                id: host.name.clone(),
                state: Some(state),
                problem,
                slots,
                running: tasks.len(),
                done: member.done,
            });
            running.extend(tasks);
        }
        let sharing = sharing(&live.record, self.dispatcher.ledger().place(id));
        let mut status = SweepStatus { hosts, sharing, ..bare_status(&live.record, standings, running.len()) };
        if live.record.end.is_some() {
            return Some(status);
        }
        (status.state, status.reason) = self.course(id)?;
        let is_foreseeable =
            matches!(status.state, SweepState::Running | SweepState::Waiting) && live.record.behind.is_none();
        match live.outlook.latest.as_ref().filter(|_| is_foreseeable) {
            Some((Ok(forecast), made)) => {
                let mut outlook = outlook(forecast, *made, Moment(status.head.at), live.record.settings.deadline);
                outlook.basis.extend(self.hindrances(id).map(|them| format!("; it counts {them}")));
                status.forecast = Some(outlook);
            }
            Some((Err(Unknown::NoHost), _))
                if self.dispatcher.engine(id).is_some_and(|it| it.homeless().next().is_some()) =>
            {
                status.no_forecast = Some(self.lack_of_hosts(id));
            }
            Some((Err(Unknown::NoHost), _)) => status.no_forecast = Some("waiting for a host".into()),
            Some((Err(unknown @ Unknown::Turn), _)) => status.no_forecast = Some(unknown.to_string()),
            Some(_) => status.no_forecast = is_foreseeable.then(|| "a forecast follows the first result".into()),
            None => status.no_forecast = is_foreseeable.then(|| "a forecast is being made".into()),
        }
        Some(status)
    }

    /// The state of a sweep that is not over, and why.
    fn course(&self, id: SweepId) -> Option<(SweepState, Option<String>)> {
        let (live, engine) = (self.sweeps.get(&id)?, self.dispatcher.engine(id));
        let behind = live
            .record
            .behind
            .map(|other| self.sweeps.get(&other).map_or("that has just ended", |other| &other.record.name));
        let lost_folder =
            if let Whereabouts::Gone(folder) = &live.whereabouts { Some(advice_for(folder)) } else { None };
        let is_stuck = || {
            engine.map_or_else(|| !self.awaits(id, true), |engine| engine.is_at_rest())
                || self.dispatcher.pool(id).slots() == 0
        };
        Some(match (&self.trouble, live.unfetched.values().next(), behind) {
            (Some(trouble), ..) => (SweepState::Paused, Some(trouble.clone())),
            _ if live.is_ending || self.standings(id)?.count(Standing::Open) == 0 => (SweepState::Stopping, None),
            (_, Some(complaint), _) => {
                (SweepState::Paused, Some(format!("{complaint}; it goes on by itself once that is mended")))
            }
            _ if lost_folder.is_some() => (SweepState::Paused, lost_folder),
            _ if live.record.is_paused => (SweepState::Paused, Some("`gleaner resume` lets it go on".into())),
            (.., Some(other)) => {
                (SweepState::Waiting, Some(format!("it follows the sweep {other}, which has some of the same tasks")))
            }
            _ if engine.is_none() && (self.awaits(id, true) || self.dispatcher.pool(id).slots() > 0) => {
                (SweepState::Starting, None)
            }
            _ if is_stuck()
                && self
                    .dispatcher
                    .assignments_of(id)
                    .all(|(_, ticket)| !ticket.has_begun() || self.connection(ticket.worker).is_none()) =>
            {
                (SweepState::Waiting, Some(self.lack_of_hosts(id)))
            }
            _ => self.want_of_turn(id).map_or((SweepState::Running, None), |want| (SweepState::Waiting, Some(want))),
        })
    }
}
