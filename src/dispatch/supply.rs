//! Telling engines what hosts offer, and which GPUs and counted resources are left.
//!
//! Only an agent's docket grants GPUs by index, so that it can do so alone. Here they are just counted.

use std::cmp::Reverse;

use super::{Dispatcher, Instruction, Stage, StationId, Ticket};
use crate::domain::{Attributes, Devices, Gpus, HostId, Market, Resource, Seconds, SweepId};

impl Dispatcher {
    /// What contact with the host has shown.
    pub(crate) fn handle_attributes(&mut self, sweep: SweepId, host: HostId, attributes: &Attributes, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        if let Some(offer) = tenant.market.assess(attributes) {
            tenant.engine.iter_mut().for_each(|engine| engine.handle_offer(host, &offer, now));
            tenant.market.offers[host.index()] = offer;
        }
    }

    /// With all that its hosts have shown so far.
    pub(crate) fn market(&self, sweep: SweepId) -> Option<&Market> {
        self.tenants.get(&sweep).map(|tenant| &tenant.market)
    }

    /// So many of the station's GPUs are for guests just now.
    pub(crate) fn handle_gpus(&mut self, id: StationId, gpus: u32, now: Seconds) {
        let before = std::mem::replace(&mut self.stations.entry(id).or_default().gpus, gpus);
        self.changed.insert(id);
        let due = self.active_at(id).filter(|(_, ticket)| gpus < before && self.gpus_of(ticket) != Gpus::NONE);
        self.ask_all(due.map(|(id, _)| id).collect(), Instruction::Recall, now);
    }

    pub(crate) fn gpus_at(&self, id: StationId) -> u32 {
        self.stations.get(&id).map_or(0, |station| station.gpus)
    }

    fn gpus_of(&self, ticket: &Ticket) -> Gpus {
        self.tenants.get(&ticket.sweep).map_or(Gpus::NONE, |tenant| tenant.workload.gpus(ticket.task))
    }

    /// What its tickets leave of the station's GPUs, if they are packed tightly.
    pub(crate) fn gpus_left(&self, id: StationId) -> Devices {
        let due = self.active_at(id).filter(|(_, ticket)| !ticket.has_begun() || ticket.stage == Stage::Running);
        let mut asked = Vec::from_iter(due.map(|(_, ticket)| self.gpus_of(ticket)));
        asked.sort_by_key(|&gpus| Reverse(gpus));
        let mut devices = Devices::numbered(self.gpus_at(id));
        if asked.into_iter().all(|gpus| devices.take(gpus).is_some()) { devices } else { Devices::default() }
    }

    /// It has to come before the stations that have changed are forgotten.
    pub(super) fn show_supplies(&mut self) {
        let has_news = std::mem::take(&mut self.grants.have_changed) || !self.changed.is_empty();
        let rationed = self.tenants.iter().filter(|(_, tenant)| has_news && tenant.market.is_rationed());
        for sweep in Vec::from_iter(rationed.map(|(&sweep, _)| sweep)) {
            let Some(tenant) = self.tenants.get(&sweep) else { continue };
            let left = |resource: &Resource| i64::from(resource.count) - self.granted(&resource.name);
            let counts = tenant.market.resources.iter().map(left).collect();
            let stations = self.changed.iter().filter_map(|&id| Some((id, self.stations.get(&id)?)));
            let own = stations.flat_map(|(id, station)| {
                station.users.iter().filter(|user| user.0 == sweep).map(move |&(_, host)| (host, id))
            });
            let gpus = Vec::from_iter(own.map(|(host, id)| (host, self.gpus_left(id))));
            if let Some(engine) = self.engine_mut(sweep) {
                engine.handle_supply(gpus, counts);
            }
        }
    }
}
