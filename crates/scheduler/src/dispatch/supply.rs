//! Telling engines what hosts offer, and which GPUs and counted resources are left.
//!
//! Only an agent's docket grants GPUs by index, so that it can do so alone. Here its grants are only followed.

use std::cmp::Reverse;

use gleaner_model::{
    AttemptId, Attributes, GpuAllocator, GpuGrant, GpuSet, Gpus, HostId, Instruction, MatchTable, Resource, Seconds,
    SweepId,
};

use super::{Assignment, Dispatcher, Stage, WorkerId};

impl Dispatcher {
    /// What contact with the host has shown.
    pub fn handle_attributes(&mut self, sweep: SweepId, host: HostId, attributes: &Attributes, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        let Some(offer) = tenant.market.assess(attributes) else { return };
        tenant.engine.iter_mut().for_each(|engine| engine.handle_offer(host, &offer, now));
        let before = std::mem::replace(&mut tenant.market.offers[host.index()], offer.clone());
        // An order that is queued there may allow a GPU that the sweep no longer may use.
        if before.gpus | offer.gpus != offer.gpus {
            let outdated =
                self.assignments_of(sweep).filter(|(_, it)| it.host == host && self.gpus_of(it) != Gpus::NONE);
            self.ask_all(outdated.map(|(id, _)| id).collect(), Instruction::Recall, now);
        }
    }

    /// With all that its hosts have shown so far.
    pub fn market(&self, sweep: SweepId) -> Option<&MatchTable> {
        self.tenants.get(&sweep).map(|tenant| &tenant.market)
    }

    /// These of the station's GPUs are for guests just now.
    pub fn handle_gpus(&mut self, id: WorkerId, gpus: GpuSet, now: Seconds) {
        let before = std::mem::replace(&mut self.stations.entry(id).or_default().gpus, gpus);
        self.changed.insert(id);
        let has_lost_one = |ticket: &Assignment| {
            let had = before & self.allowed_gpus(ticket);
            self.gpus_of(ticket) != Gpus::NONE && had & gpus != had
        };
        let due = self.active_at(id).filter(|(_, ticket)| has_lost_one(ticket));
        self.ask_all(due.map(|(id, _)| id).collect(), Instruction::Recall, now);
    }

    pub fn handle_gpu_grant(&mut self, id: AttemptId, grant: GpuGrant) {
        self.amend(id, |ticket| ticket.gpu_grant = Some(grant));
    }

    pub fn gpus_at(&self, id: WorkerId) -> GpuSet {
        self.stations.get(&id).map(|station| station.gpus).unwrap_or_default()
    }

    /// The GPUs that the ticket's agent may grant it.
    pub fn allowed_gpus(&self, ticket: &Assignment) -> GpuSet {
        let Some(tenant) = self.tenants.get(&ticket.sweep) else { return GpuSet::default() };
        let wish = tenant.workload.demand(ticket.task).needs.wish;
        wish.map(|wish| tenant.market.allowed_gpus(wish, ticket.host)).unwrap_or_default()
    }

    fn gpus_of(&self, ticket: &Assignment) -> Gpus {
        self.tenants.get(&ticket.sweep).map_or(Gpus::NONE, |tenant| tenant.workload.gpus(ticket.task))
    }

    /// What its tickets leave of the station's GPUs, if those that have none yet are packed tightly.
    pub fn gpus_left(&self, id: WorkerId) -> GpuAllocator {
        let due = self.active_at(id).filter(|(_, ticket)| !ticket.has_begun() || ticket.stage == Stage::Running);
        let mut devices = GpuAllocator::of(self.gpus_at(id));
        let mut asked = Vec::new();
        for (_, ticket) in due {
            match ticket.gpu_grant {
                Some(grant) => devices.enter(grant),
                None => asked.push((self.gpus_of(ticket), self.allowed_gpus(ticket))),
            }
        }
        asked.sort_by_key(|&(gpus, allowed)| (allowed.count(), Reverse(gpus)));
        // A ticket that finds no room is next for any GPU that it may use.
        let mut awaited = GpuSet::default();
        for (gpus, allowed) in asked {
            if devices.take(gpus, allowed).is_none() {
                awaited = awaited | allowed;
            }
        }
        devices.set_open(devices.open().indexes().filter(|&index| !awaited.contains(index)).collect());
        devices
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
