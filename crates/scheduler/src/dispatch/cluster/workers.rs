//! The workers: whether each can be reached, what it offers, and who may use it.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{GpuSet, HostId, Seconds, SweepId, TaskId};

use crate::fairshare::{BackfillReservation, Reservation};

/// One agent. The hosts of several sweeps can name the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId(pub u32);

/// Where a worker's tasks run, as far as leases depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Locality {
    /// On the service's own machine, which is never out of reach.
    Local,
    #[default]
    Remote,
    /// In batch jobs, on other machines than the agent's.
    Batch,
}

/// Whether the service can talk to a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::dispatch) enum Reach {
    /// With `works_alone`, the worker's attempts go on if the connection breaks.
    Connected {
        works_alone: bool,
    },
    /// No try to connect has failed since the connection broke or the service started.
    #[default]
    Expected,
    /// The same, but the user has said that the worker is gone. That counts once a try has failed, since a service that
    /// has just started has yet to connect to hosts that are well.
    SaidToBeGone,
    Unreachable,
}

/// A wide task that a worker's slots are being kept for, while shorter tasks are backfilled.
#[derive(Clone, Copy, Debug)]
pub struct BackfillHead {
    pub sweep: SweepId,
    pub task: TaskId,
    pub reservation: BackfillReservation,
    pub(in crate::dispatch) host: HostId,
}

#[derive(Default)]
pub(in crate::dispatch) struct Worker {
    reach: Reach,
    /// When the agent may last have heard from the service, if it is not connected.
    last_contact: Seconds,
    /// The agent may be at work on attempts that were closed without its hearing.
    has_strays: bool,
    /// The longest lease that an attempt on this worker is given.
    lease: Seconds,
    locality: Locality,
    /// The slots for all sweeps together.
    slots: u32,
    /// The GPUs that no owner is using.
    gpus: GpuSet,
    /// The worker starts nothing for now, as outside its hours.
    is_closed: bool,
    /// The sweeps that use the worker, each with its own id for the host.
    users: BTreeSet<(SweepId, HostId)>,
    /// When the worker last had a free slot, or an attempt began or ended there.
    last_turnover: Seconds,
    /// The head of the urgent sweeps' tasks under `true`, and that of the others' under `false`.
    backfill_heads: BTreeMap<bool, BackfillHead>,
    reservations: Vec<Reservation>,
}

#[derive(Default)]
pub(in crate::dispatch) struct Workers {
    by_id: BTreeMap<WorkerId, Worker>,
    /// The workers whose available slots have to be counted again.
    changed: BTreeSet<WorkerId>,
    /// No reservation that the engines have yet to meet begins before this.
    next_reservation: Option<Seconds>,
}

impl Worker {
    pub fn reach(&self) -> Reach {
        self.reach
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.reach, Reach::Connected { .. })
    }

    /// Whether the worker is connected, and has an agent that would go on without the connection.
    pub fn has_agent(&self) -> bool {
        self.reach == Reach::Connected { works_alone: true }
    }

    /// When the agent may last have heard from the service. `None` while it is connected.
    pub(crate) fn silent_since(&self) -> Option<Seconds> {
        (!self.is_connected()).then_some(self.last_contact)
    }

    pub fn has_strays(&self) -> bool {
        self.has_strays
    }

    pub fn lease(&self) -> Seconds {
        self.lease
    }

    pub fn locality(&self) -> Locality {
        self.locality
    }

    pub fn slots(&self) -> u32 {
        self.slots
    }

    pub fn gpus(&self) -> GpuSet {
        self.gpus
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn users(&self) -> impl Iterator<Item = (SweepId, HostId)> {
        self.users.iter().copied()
    }

    /// The sweep's id for this worker's host, if the sweep uses it.
    pub(crate) fn host_in(&self, sweep: SweepId) -> Option<HostId> {
        self.users().find(|&(user, _)| user == sweep).map(|(_, host)| host)
    }

    pub(crate) fn last_turnover(&self) -> Seconds {
        self.last_turnover
    }

    pub(crate) fn backfill_heads(&self) -> impl Iterator<Item = &BackfillHead> {
        self.backfill_heads.values()
    }

    pub(crate) fn has_backfill_head(&self, is_urgent: bool) -> bool {
        self.backfill_heads.contains_key(&is_urgent)
    }

    pub fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }

    pub fn connect(&mut self, works_alone: bool, now: Seconds) {
        self.reach = Reach::Connected { works_alone };
        self.has_strays = false;
        self.last_turnover = now;
    }

    /// Returns whether the worker works alone, or `None` if it was not connected.
    pub fn disconnect(&mut self, now: Seconds) -> Option<bool> {
        let Reach::Connected { works_alone } = self.reach else { return None };
        self.reach = Reach::Expected;
        self.last_contact = now;
        Some(works_alone)
    }

    /// After a restart, the agent may have heard from the service until a moment ago.
    pub(crate) fn presume_contact(&mut self, now: Seconds) {
        self.last_contact = now;
    }

    /// A try to connect has failed. Returns whether the user had said that the worker is gone.
    pub(crate) fn note_unreachable(&mut self) -> bool {
        !self.is_connected() && std::mem::replace(&mut self.reach, Reach::Unreachable) == Reach::SaidToBeGone
    }

    pub(crate) fn note_said_to_be_gone(&mut self) {
        if self.reach == Reach::Expected {
            self.reach = Reach::SaidToBeGone;
        }
    }

    /// An attempt that the agent may have was closed.
    pub(crate) fn note_closed_attempt(&mut self) {
        self.has_strays |= self.reach == Reach::Unreachable;
    }

    pub(crate) fn note_turnover(&mut self, now: Seconds) {
        self.last_turnover = now;
    }

    pub(crate) fn set_lease(&mut self, lease: Seconds) {
        self.lease = lease;
    }

    pub(crate) fn set_locality(&mut self, locality: Locality) {
        self.locality = locality;
    }

    /// Returns the number of slots that the worker had.
    pub fn set_slots(&mut self, slots: u32) -> u32 {
        std::mem::replace(&mut self.slots, slots)
    }

    /// Returns the GPUs that the worker had.
    pub(crate) fn set_gpus(&mut self, gpus: GpuSet) -> GpuSet {
        std::mem::replace(&mut self.gpus, gpus)
    }

    pub(crate) fn set_closed(&mut self, is_closed: bool) {
        self.is_closed = is_closed;
    }

    pub(crate) fn take_backfill_head(&mut self, is_urgent: bool) -> Option<BackfillHead> {
        self.backfill_heads.remove(&is_urgent)
    }

    pub(crate) fn set_backfill_head(&mut self, is_urgent: bool, head: BackfillHead) {
        self.backfill_heads.insert(is_urgent, head);
    }
}

impl Workers {
    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.by_id.get(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.by_id.iter().map(|(&id, worker)| (id, worker))
    }

    pub(crate) fn is_connected(&self, id: WorkerId) -> bool {
        self.get(id).is_some_and(Worker::is_connected)
    }

    pub fn changed(&self) -> impl Iterator<Item = WorkerId> {
        self.changed.iter().copied()
    }

    /// The worker, which is added if it is new.
    pub fn entry(&mut self, id: WorkerId) -> &mut Worker {
        self.by_id.entry(id).or_default()
    }

    /// The same, for a change that bears on the slots which sweeps may take there.
    pub fn change(&mut self, id: WorkerId) -> &mut Worker {
        self.mark_changed(id);
        self.entry(id)
    }

    pub(crate) fn mark_changed(&mut self, id: WorkerId) {
        self.changed.insert(id);
    }

    pub(crate) fn mark_all_changed(&mut self) {
        self.changed.extend(self.by_id.keys());
    }

    pub(crate) fn pop_changed(&mut self) -> Option<WorkerId> {
        self.changed.pop_first()
    }

    /// Has the sweep use just these workers, which are its hosts in order.
    pub(crate) fn set_users(&mut self, sweep: SweepId, workers: &[WorkerId]) {
        for worker in self.by_id.values_mut() {
            worker.users.retain(|&(user, _)| user != sweep);
        }
        for (host, &id) in workers.iter().enumerate() {
            self.entry(id).users.insert((sweep, HostId::new(host)));
        }
    }

    /// Keeps no more slots for the sweep's tasks. Returns the sweep's hosts where some were kept.
    pub(crate) fn drop_backfill_heads(&mut self, sweep: SweepId) -> Vec<HostId> {
        let all = self.by_id.values_mut();
        let dropped = all.flat_map(|worker| worker.backfill_heads.extract_if(.., |_, head| head.sweep == sweep));
        dropped.map(|(_, head)| head.host).collect()
    }

    pub(crate) fn set_reservations(&mut self, id: WorkerId, reservations: Vec<Reservation>) {
        self.next_reservation = reservations.iter().map(|it| it.from).chain(self.next_reservation).min();
        self.change(id).reservations = reservations;
    }

    /// Has all slots counted again if a reservation has begun. Until the next tick, engines would otherwise go by what
    /// they were told before it did.
    pub(crate) fn notice_reservations(&mut self, now: Seconds) {
        if self.next_reservation.is_some_and(|from| from <= now) {
            let all = self.by_id.values().flat_map(|worker| &worker.reservations);
            self.next_reservation = all.map(|it| it.from).filter(|&from| from > now).min();
            self.mark_all_changed();
        }
    }
}
