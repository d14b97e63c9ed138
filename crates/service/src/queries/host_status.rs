//! How the stations stand, for people and for monitoring.

use std::collections::BTreeMap;

use gleaner_api::documents::{Head, HostList, HostState, HostStatus, SweepStatus};
use gleaner_scheduler::dispatch::{Stage, WorkerId};

use crate::core::Core;
use crate::{Service, ServiceError, now};

pub struct Metrics {
    /// The live ones.
    pub sweeps: Vec<SweepStatus>,
    pub hosts: Vec<HostStatus>,
    /// Attempts since the service began, by outcome.
    pub ended: BTreeMap<String, u64>,
    pub is_troubled: bool,
}

impl Service {
    pub async fn hosts(&self) -> Result<HostList, ServiceError> {
        self.call(|core| Ok(core.host_list())).await
    }

    pub async fn metrics(&self) -> Result<Metrics, ServiceError> {
        self.call(|core| {
            let sweeps = core.sweeps.keys().filter_map(|&sweep| core.status(sweep)).collect();
            Ok(Metrics {
                sweeps,
                hosts: core.host_list().hosts,
                ended: core.ended.clone(),
                is_troubled: core.trouble.is_some(),
            })
        })
        .await
    }
}

impl Core {
    /// With why it is out of use, if it is.
    pub(crate) fn station_state(&self, id: WorkerId) -> Option<(HostState, Option<String>)> {
        let station = self.stations.get(&id)?;
        let holds_work = || self.dispatcher.standby_at(id) > 0 || self.dispatcher.active_at(id).next().is_some();
        let is_leased =
            || (station.was_up || holds_work()) && self.dispatcher.lease_end(id).is_some_and(|end| end > self.clock());
        let closure = station
            .link
            .as_ref()
            .and_then(|link| Some(&link.closure.as_ref()?.reason))
            .or(station.full.as_ref().map(|(reason, _)| reason));
        let refusal = station.link.as_ref().and_then(|link| link.allocation.as_ref()?.refusal());
        Some(match (&station.link, &station.fault) {
            _ if self.is_drained(station) => {
                (HostState::Drained, Some("it takes no new work until `gleaner host enable`".into()))
            }
            (Some(_), _) if refusal.is_some() => (HostState::Unusable, refusal.cloned()),
            (Some(_), _) if closure.is_some() => (HostState::Closed, closure.cloned()),
            (Some(_), _) => (HostState::Connected, None),
            (None, None) => (HostState::Connecting, None),
            (None, Some(fault)) => {
                (if is_leased() { HostState::Disconnected } else { HostState::Lost }, Some(fault.to_string()))
            }
        })
    }

    pub(crate) fn host_list(&self) -> HostList {
        let mut hosts = Vec::from_iter(self.stations.keys().filter_map(|&id| self.host_status(id)));
        hosts.sort_by(|one, other| one.id.cmp(&other.id));
        HostList { head: Head::at(now()), hosts }
    }

    fn host_status(&self, id: WorkerId) -> Option<HostStatus> {
        let station = self.stations.get(&id)?;
        let mut uses = station.users.iter().filter_map(|&(sweep, host)| self.host_state(sweep, host));
        let (state, problem) = uses.find(|(state, _)| *state == HostState::Quarantined).or(self.station_state(id))?;
        let (host, link) = (station.host(), station.link.as_ref());
        let measured = link.map(|link| &link.logbook.measured);
        let running = Vec::from_iter(
            self.dispatcher
                .active_at(id)
                .filter(|(_, ticket)| ticket.stage == Stage::Running)
                .map(|(attempt, _)| attempt),
        );
        Some(HostStatus {
            state,
            problem,
            pooled: station.is_pooled,
            sweeps: station
                .users
                .iter()
                .filter_map(|(sweep, _)| Some(self.sweeps.get(sweep)?.record.name.clone()))
                .collect(),
            slots: link.map_or(0, |link| link.slots),
            yielding: running
                .iter()
                .filter(|attempt| self.attempts.get(attempt).is_some_and(|underway| underway.is_yielding()))
                .count(),
            running: running.len(),
            queued: self.dispatcher.standby_at(id)
                + self.dispatcher.active_at(id).filter(|(_, ticket)| !ticket.has_begun()).count(),
            cores: host.cores.or(measured.map(|measured| measured.machine.cores)),
            speed: host.speed.map(|speed| speed.0).or(measured.map(|measured| measured.machine.speed)),
            memory: host.memory.map(|memory| memory.0).or(measured.and_then(|measured| measured.machine.memory)),
            busy: link
                .filter(|link| link.has_load)
                .and(measured)
                .and_then(|measured| Some(measured.history.0.last()?.usage.utilization())),
            warnings: link
                .iter()
                .flat_map(|link| link.connection.fallback.iter().chain(&link.connection.hello.discourtesies))
                .cloned()
                .collect(),
            pilots: self.pilots(id),
            id: host.name,
        })
    }
}
