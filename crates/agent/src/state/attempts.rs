//! The attempts that the agent holds: queued ones, running ones, and results that the service has yet to acknowledge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use gleaner_model::{AttemptId, GpuGrant, GpuSet, Phase, Seconds, SweepId, Urgency};
use gleaner_protocol::{AgentQueue, AttemptReport, Order, Timeouts};

use crate::session::{AttemptResult, Outgoing};

/// A result is spooled once it has waited this long, even if the service is not away.
const LONGEST_UNSPOOLED: Seconds = Seconds(30.0);

/// Keeps each attempt's order and result beside its place in the queue. Both always have the same attempts.
#[derive(Default)]
pub(crate) struct AttemptTable {
    queue: AgentQueue,
    entries: BTreeMap<AttemptId, Entry>,
}

struct Entry {
    order: Arc<Order>,
    began: Option<Instant>,
    result: Option<Arc<AttemptResult>>,
    /// The result is on the disk, or on its way there.
    is_spooled: bool,
    /// The service does not want to hear of the attempt's end.
    is_unwanted: bool,
}

impl Entry {
    fn new(order: Arc<Order>) -> Self {
        Self { order, began: None, result: None, is_spooled: false, is_unwanted: false }
    }
}

impl AttemptTable {
    /// A table with the results that an earlier agent spooled.
    pub(super) fn with_results(spooled: Vec<AttemptResult>) -> Self {
        let mut table = Self::default();
        for result in spooled {
            let order = result.order().clone();
            table.queue.add(order.attempt, order.claim(), Phase::Ended(result.report().end_reason()));
            let entry = Entry { result: Some(result.into()), is_spooled: true, ..Entry::new(order) };
            table.entries.insert(entry.order.attempt, entry);
        }
        table
    }

    pub(crate) fn queue(&self) -> &AgentQueue {
        &self.queue
    }

    pub(super) fn contains(&self, id: AttemptId) -> bool {
        self.entries.contains_key(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether any attempt is queued or running.
    pub(super) fn has_work(&self) -> bool {
        self.entries.values().any(|entry| entry.result.is_none())
    }

    pub(crate) fn of_sweep(&self, sweep: SweepId) -> Vec<AttemptId> {
        self.entries.iter().filter(|(_, entry)| entry.order.sweep == sweep).map(|(&id, _)| id).collect()
    }

    /// The attempt's order, if it is queued or running.
    pub(crate) fn unfinished_order(&self, id: AttemptId) -> Option<&Arc<Order>> {
        self.entries.get(&id).filter(|entry| entry.result.is_none()).map(|entry| &entry.order)
    }

    /// The orders of the attempts that are to start as slots allow, in order.
    pub(crate) fn waiting(&self, is_alone: bool) -> impl Iterator<Item = &Arc<Order>> {
        self.queue.waiting(is_alone).filter_map(|id| self.unfinished_order(id))
    }

    /// Those of the waiting orders that the slots and their sweeps' limits allow now.
    pub(super) fn due(&self, is_alone: bool) -> impl Iterator<Item = &Arc<Order>> {
        self.queue.due(is_alone).filter_map(|(id, _)| self.unfinished_order(id))
    }

    /// The order to start next on this machine.
    pub(super) fn next(&self, is_alone: bool) -> Option<Arc<Order>> {
        self.unfinished_order(self.queue.next(is_alone)?).cloned()
    }

    /// What a new connection is told of each attempt.
    pub(super) fn describe_all(&self) -> Vec<Outgoing> {
        let describe = |(entry, (_, phase)): (&Entry, _)| Outgoing::Held {
            order: entry.order.clone(),
            phase,
            ran: entry.began.map_or(Seconds::ZERO, |began| began.elapsed().into()),
            result: entry.result.clone(),
        };
        self.entries.values().zip(self.queue.inventory()).map(describe).collect()
    }

    pub(super) fn set_slots(&mut self, slots: u32) {
        self.queue.slots = slots;
    }

    pub(super) fn set_open_gpus(&mut self, gpus: GpuSet) {
        self.queue.gpus.set_open(gpus);
    }

    /// Queues an attempt, unless it is known already.
    pub(super) fn add(&mut self, order: Order, urgency: Urgency) {
        if self.queue.add(order.attempt, order.claim(), Phase::Queued(urgency)) {
            self.entries.insert(order.attempt, Entry::new(order.into()));
        }
    }

    /// Adds an attempt that began elsewhere, unless it is known already. Says whether it did.
    pub(super) fn add_running(&mut self, order: Arc<Order>) -> bool {
        let is_new = self.queue.add(order.attempt, order.claim(), Phase::Running);
        if is_new {
            self.entries.insert(order.attempt, Entry::new(order));
        }
        is_new
    }

    pub(super) fn requeue(&mut self, id: AttemptId, urgency: Urgency) {
        self.queue.requeue(id, urgency);
    }

    pub(super) fn renew(&mut self, id: AttemptId, length: Seconds) {
        self.queue.renew(id, length);
    }

    pub(super) fn set_timeouts(&mut self, id: AttemptId, timeouts: Timeouts) {
        if let Some(entry) = self.entries.get_mut(&id) {
            Arc::make_mut(&mut entry.order).set_timeouts(timeouts);
        }
    }

    /// An attempt whose own lease is over after so much silence. Each comes once.
    pub(super) fn pop_lapsed(&mut self, silence: Seconds) -> Option<AttemptId> {
        self.queue.pop_lapsed(silence)
    }

    /// Removes the attempt if it has not started, and says whether it did.
    pub(super) fn recall(&mut self, id: AttemptId) -> bool {
        let was_queued = self.queue.recall(id);
        if was_queued {
            self.entries.remove(&id);
        }
        was_queued
    }

    /// Makes the attempt count as running, and gives its GPUs if it has any.
    pub(super) fn begin(&mut self, id: AttemptId) -> Option<GpuGrant> {
        self.entries.get_mut(&id)?.began = Some(Instant::now());
        self.queue.begin(id);
        self.queue.gpu_grant(id)
    }

    /// Frees the attempt's slots and keeps its result. Gives the result, unless the attempt is unknown.
    pub(super) fn end(&mut self, order: Arc<Order>, report: AttemptReport) -> Option<Arc<AttemptResult>> {
        let entry = self.entries.get_mut(&order.attempt)?;
        self.queue.end(order.attempt, report.end_reason());
        Some(entry.result.insert(AttemptResult::new(order, report).into()).clone())
    }

    pub(super) fn mark_unwanted(&mut self, id: AttemptId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.is_unwanted = true;
        }
    }

    pub(super) fn is_unwanted(&self, id: AttemptId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.is_unwanted)
    }

    /// Removes the attempt. Gives its order if it had ended, and so may have a folder.
    pub(super) fn remove(&mut self, id: AttemptId) -> Option<Arc<Order>> {
        self.queue.forget(id);
        self.entries.remove(&id).filter(|entry| entry.result.is_some()).map(|entry| entry.order)
    }

    /// The results that are to be spooled now: `all` that are not yet, or else those that have waited long.
    pub(super) fn take_unspooled(&mut self, all: bool) -> Vec<Arc<AttemptResult>> {
        let mut due = Vec::new();
        for entry in self.entries.values_mut() {
            if let Some(result) = &entry.result
                && !entry.is_spooled
                && (all || result.age() > LONGEST_UNSPOOLED)
            {
                entry.is_spooled = true;
                due.push(result.clone());
            }
        }
        due
    }
}
