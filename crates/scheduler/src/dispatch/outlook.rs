//! What a sweep's forecast is made from.

use std::collections::BTreeMap;

use gleaner_model::{HostId, Seconds, SweepId};

use super::{Dispatcher, Tenant, WorkerId};
use crate::fairshare::{Contender, HostShare, Projection, SlotDemand};
use crate::forecast::RunningForecast;

impl Dispatcher {
    /// The other sweeps that want the station's slots.
    pub fn rivals(&self, sweep: SweepId, station: WorkerId) -> impl Iterator<Item = SweepId> {
        let users = self.stations.get(&station).into_iter().flat_map(|station| &station.users);
        let is_at_work = |&(other, host): &(SweepId, HostId)| {
            self.tenants.get(&other).is_some_and(|tenant| !tenant.is_paused)
                && self.berth(other, host).is_some_and(|berth| berth.capacity.is_some())
        };
        users.copied().filter(move |user| user.0 != sweep && is_at_work(user)).map(|(other, _)| other)
    }

    /// `appetite` is each sweep's by its latest forecast.
    pub fn underway(
        &self,
        sweep: SweepId,
        appetite: impl Fn(SweepId) -> Option<SlotDemand>,
        now: Seconds,
    ) -> Option<RunningForecast> {
        let engine = self.engine(sweep)?.left_alone(now);
        Some(RunningForecast { sweep, engine, projection: self.projection(sweep, appetite, now), now })
    }

    /// `None` if there is no rival, limit or reservation to slow the sweep.
    fn projection(
        &self,
        sweep: SweepId,
        appetite: impl Fn(SweepId) -> Option<SlotDemand>,
        now: Seconds,
    ) -> Option<Projection> {
        let is_contested = |id| {
            let bar = self.stations.get(&id).and_then(|station| self.next_bar(sweep, station, now));
            bar.is_some() || self.rivals(sweep, id).next().is_some()
        };
        let mut stations = self.tenants.get(&sweep)?.berths.iter().map(|berth| berth.station);
        (self.ledger.is_limited(sweep) || stations.any(is_contested)).then_some(())?;
        let machines = BTreeMap::from_iter(self.stations.keys().copied().zip(0..));
        let contenders =
            self.tenants.iter().filter(|&(&id, tenant)| id == sweep || !tenant.is_paused).map(|(&id, tenant)| {
                (
                    id,
                    Contender {
                        appetite: appetite(id),
                        turnover: self.turnover(id, now),
                        seats: self.seats(id, tenant, &machines, now),
                    },
                )
            });
        let machines = self.stations.values().map(|station| station.slots).collect();
        Some(Projection { ledger: self.ledger.clone(), now, machines, contenders: contenders.collect() })
    }

    /// The mean time that its running tasks have left.
    fn turnover(&self, sweep: SweepId, now: Seconds) -> Seconds {
        let holding = self.assignments_of(sweep).filter(|(_, ticket)| ticket.holds_slots());
        let times = Vec::from_iter(holding.filter_map(|(_, ticket)| self.job_left(ticket, now)?.predicted));
        times.iter().copied().sum::<Seconds>() * (times.len().max(1) as f64).recip()
    }

    fn seats(
        &self,
        sweep: SweepId,
        tenant: &Tenant,
        machines: &BTreeMap<WorkerId, usize>,
        now: Seconds,
    ) -> Vec<HostShare> {
        let seat = |(host, id): (HostId, WorkerId)| {
            let is_spared = tenant.engine.as_ref().is_some_and(|engine| engine.is_spared(host));
            let (station, capacity) = (self.stations.get(&id)?, self.usable(sweep, host).filter(|_| !is_spared)?);
            let own = self.active_at(id).filter(|(_, ticket)| ticket.sweep == sweep && ticket.holds_slots());
            let seat = HostShare {
                machine: *machines.get(&id)?,
                slots: capacity.slots,
                held: own.map(|(_, ticket)| ticket.slots).sum(),
                barred: self.bars(sweep, station, now).map(|(from, until)| (from - now, until - now)).collect(),
            };
            Some((station.users.len(), seat))
        };
        let hosts = tenant.berths.iter().enumerate().map(|(host, berth)| (HostId::new(host), berth.station));
        let mut seats = Vec::from_iter(hosts.filter_map(seat));
        seats.sort_by_key(|&(users, _)| users);
        seats.into_iter().map(|(_, seat)| seat).collect()
    }
}
