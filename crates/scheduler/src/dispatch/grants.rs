//! The ledger of counted resources, for all sweeps.
//!
//! A grant is made with its ticket and stored with it. It lasts until its attempt is known not to run, which can be
//! long after the ticket is closed, and after the sweep is over.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Instruction, Phase, Seconds};

use super::fences::FENCE_PREFIX;
use super::{Assignment, Command, Dispatcher, Stage, WorkerId};

/// When its lease has ended, an agent still lets its tasks save their checkpoints.
const LAST_RITES: Seconds = Seconds(60.0);

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub station: WorkerId,
    /// By the resource's name.
    pub counts: Vec<(String, u32)>,
    /// The longest that its agent may have been told to go on alone.
    pub lease: Seconds,
}

#[derive(Default)]
pub(super) struct Grants {
    by_attempt: BTreeMap<AttemptId, Grant>,
    totals: BTreeMap<String, i64>,
    /// Since the engines were last told.
    pub(super) have_changed: bool,
    /// How many fences there are, and whether one has ended since tasks were last let go.
    pub(super) fences: i64,
    pub(super) has_fence_ended: bool,
}

impl Grants {
    fn count(&mut self, grant: &Grant, sign: i64) {
        for (name, count) in &grant.counts {
            self.add(name, sign * i64::from(*count));
        }
        self.have_changed = true;
    }

    /// Changes how much of the resource is granted.
    pub(super) fn add(&mut self, name: &str, change: i64) {
        let total = self.totals.entry(name.into()).or_default();
        *total += change;
        if *total == 0 {
            self.totals.remove(name);
        }
        if name.starts_with(FENCE_PREFIX) {
            self.fences += change;
            self.has_fence_ended |= change < 0;
        }
    }
}

impl Dispatcher {
    pub fn grant(&self, id: AttemptId) -> Option<&Grant> {
        self.grants.by_attempt.get(&id)
    }

    pub fn grants(&self) -> impl Iterator<Item = (AttemptId, &Grant)> {
        self.grants.by_attempt.iter().map(|(&id, grant)| (id, grant))
    }

    /// To all sweeps together.
    pub fn granted(&self, resource: &str) -> i64 {
        self.grants.totals.get(resource).copied().unwrap_or(0)
    }

    /// One that was stored and never released. Its agent may have heard from the service until a moment ago.
    pub fn handle_stored_grant(&mut self, id: AttemptId, grant: Grant, now: Seconds) {
        self.stations.entry(grant.station).or_default().disconnected = now;
        self.enter_grant(id, grant);
    }

    /// Its agent was told to discard it, and no process of it is left.
    pub fn handle_discarded(&mut self, id: AttemptId) {
        if !self.tickets.contains_key(&id) {
            self.release(id);
        }
    }

    /// Nothing runs there any more, as its tasks end with the connection or the user says so.
    pub fn handle_forfeit(&mut self, station: WorkerId) {
        if !self.is_connected(station) {
            self.granted_at(station).into_iter().for_each(|id| self.release(id));
        }
    }

    /// Whether the ticket's task uses any.
    pub(super) fn needs_grant(&self, ticket: &Assignment) -> bool {
        self.tenants.get(&ticket.sweep).is_some_and(|tenant| tenant.workload.uses_resources(ticket.task))
    }

    pub(super) fn make_grant(&mut self, id: AttemptId, ticket: &Assignment) -> Option<()> {
        let workload = &self.tenants.get(&ticket.sweep)?.workload;
        let uses = workload.wish(ticket.task).map(|wish| &wish.uses).filter(|uses| !uses.is_empty())?;
        let counts = uses.iter().map(|&(resource, count)| (workload.matches.resources[resource].name.clone(), count));
        let lease = self.stations.get(&ticket.worker)?.lease;
        self.enter_grant(id, Grant { station: ticket.worker, counts: counts.collect(), lease });
        Some(())
    }

    /// Adds to what the attempt holds.
    pub(super) fn extend_grant(&mut self, id: AttemptId, mut grant: Grant) {
        if let Some(before) = self.grants.by_attempt.remove(&id) {
            self.grants.count(&before, -1);
            grant.counts.extend(before.counts);
            grant.lease = grant.lease.max(before.lease);
        }
        self.enter_grant(id, grant);
    }

    fn enter_grant(&mut self, id: AttemptId, grant: Grant) {
        self.grants.count(&grant, 1);
        self.grants.by_attempt.insert(id, grant);
    }

    pub(super) fn release(&mut self, id: AttemptId) {
        if let Some(grant) = self.grants.by_attempt.remove(&id) {
            self.grants.count(&grant, -1);
            self.commands.push_back(Command::Release(id));
        }
    }

    /// The ticket is being closed. If its agent may yet run it, that has to say when it no longer does.
    pub(super) fn wind_up_grant(&mut self, id: AttemptId, ticket: &Assignment) {
        match ticket.stage {
            Stage::Queued | Stage::Running if self.grant(id).is_some() => {
                self.tell(ticket.worker, Instruction::Discard(id))
            }
            _ => self.release(id),
        }
    }

    /// `inventory` is all that the station's agent holds.
    pub(super) fn reconcile_grants(&mut self, station: WorkerId, inventory: &BTreeMap<AttemptId, Phase>) {
        let may_run = |id: &AttemptId| matches!(inventory.get(id), Some(Phase::Queued(_) | Phase::Running));
        self.granted_at(station).into_iter().filter(|id| !may_run(id)).for_each(|id| self.release(id));
    }

    /// A shorter lease may never reach the agent, and one that it does hear of comes with the end of closed tickets.
    pub(super) fn lengthen_leases(&mut self, station: WorkerId, lease: Seconds) {
        let open =
            self.grants.by_attempt.iter_mut().filter(|(id, it)| it.station == station && self.tickets.contains_key(id));
        open.for_each(|(_, grant)| grant.lease = grant.lease.max(lease));
    }

    /// When its agent will have ended its attempt, if that stays out of reach.
    pub fn lapse(&self, grant: &Grant) -> Option<Seconds> {
        let station = self.stations.get(&grant.station).filter(|station| station.link.is_none())?;
        Some(station.disconnected + grant.lease + LAST_RITES)
    }

    pub(super) fn release_lapsed(&mut self, now: Seconds) {
        let lapsed = self.grants().filter(|(_, grant)| self.lapse(grant).is_some_and(|lapse| lapse <= now));
        Vec::from_iter(lapsed.map(|(id, _)| id)).into_iter().for_each(|id| self.release(id));
    }

    fn granted_at(&self, station: WorkerId) -> Vec<AttemptId> {
        self.grants().filter(|(_, grant)| grant.station == station).map(|(id, _)| id).collect()
    }
}
