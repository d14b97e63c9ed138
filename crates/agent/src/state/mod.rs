//! All that the agent holds under its one lock, and the rules that join the parts: what the service's instructions do,
//! when an attempt starts, and what follows from its end. Start reading at [`AgentState::take_due`].
//!
//! Work on attempts' files is handed to the `FileThread`, so that a slow disk does not hold the lock.

mod attempts;
mod link;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use attempts::AttemptTable;
use gleaner_model::{AttemptId, BatchBacklog, GpuSet, Instruction, Phase, Seconds, SweepId, Urgency};
use gleaner_protocol::{
    AttemptReport, Exit, FromAgent, Hello, KeptFolder, Order, Timeouts, Unavailability, WorkerConfig,
};
use link::ServiceLink;

use crate::batch::{BatchCommand, PilotManager};
use crate::diagnostics::warn_on_error;
use crate::files::disk::DiskState;
use crate::files::{self, FileThread, FolderPool};
use crate::owners::{MemoryBudget, MemoryFit};
use crate::platform::clock::{time_asleep, uptime};
use crate::run::{Guests, TaskEnvironment};
use crate::session::{AgentRecord, AttachedService, AttemptResult, Outbox, Outgoing, PendingUpdate};

/// A new agent waits this long for its configuration.
const FIRST_LEASE: Seconds = Seconds(60.0);

pub(crate) struct AgentState {
    attempts: AttemptTable,
    link: ServiceLink,
    config: Arc<WorkerConfig>,
    /// The uptime at which the configuration came, from which its closed hours are counted.
    configured_at: Seconds,
    /// What each admitted sweep's `setup` left for its tasks. It is empty on a login host.
    environments: BTreeMap<SweepId, Arc<TaskEnvironment>>,
    record: AgentRecord,
    memory: MemoryBudget,
    disks: DiskState,
    /// Why no attempt starts, as the service was last told.
    unavailability: Option<Unavailability>,
    /// Set only on the login host of a batch queue, where every attempt runs in a pilot job.
    pilots: Option<PilotManager>,
    /// The slots of the attempts that jobs of an earlier agent may be running.
    orphaned_slots: u32,
    is_shutting_down: bool,
    guests: Arc<Guests>,
    files: FileThread,
    folders: Arc<FolderPool>,
}

/// An attempt that counts as running, and needs a thread to run it.
pub(crate) struct DueAttempt {
    pub(crate) order: Arc<Order>,
    pub(crate) environment: Arc<TaskEnvironment>,
}

impl AgentState {
    pub(crate) fn new(
        record: AgentRecord,
        spooled: Vec<AttemptResult>,
        guests: Arc<Guests>,
        files: FileThread,
        folders: Arc<FolderPool>,
    ) -> Self {
        Self {
            attempts: AttemptTable::with_results(spooled),
            link: ServiceLink::new(),
            config: WorkerConfig { lease: FIRST_LEASE, ..WorkerConfig::default() }.into(),
            configured_at: uptime(),
            environments: BTreeMap::new(),
            record,
            memory: MemoryBudget::default(),
            disks: DiskState::default(),
            unavailability: None,
            pilots: None,
            orphaned_slots: 0,
            is_shutting_down: false,
            guests,
            files,
            folders,
        }
    }

    // The parts, each of which has its own rules.

    pub(crate) fn attempts(&self) -> &AttemptTable {
        &self.attempts
    }

    pub(crate) fn link(&self) -> &ServiceLink {
        &self.link
    }

    pub(crate) fn record(&self) -> &AgentRecord {
        &self.record
    }

    pub(crate) fn record_mut(&mut self) -> &mut AgentRecord {
        &mut self.record
    }

    pub(crate) fn memory_mut(&mut self) -> &mut MemoryBudget {
        &mut self.memory
    }

    pub(crate) fn disks_mut(&mut self) -> &mut DiskState {
        &mut self.disks
    }

    pub(crate) fn pilots_mut(&mut self) -> Option<&mut PilotManager> {
        self.pilots.as_mut()
    }

    // The connection.

    /// Makes this the agent's one connection, and tells it all that the agent holds. Gives the connection's number.
    pub(crate) fn connect(&mut self, hello: &Hello, outbox: Outbox, client: AttachedService) -> u64 {
        let held = self.attempts.describe_all();
        outbox.send(Outgoing::Message(FromAgent::Hello(Hello {
            unavailability: self.unavailability.clone(),
            uptime: Some(uptime()),
            time_asleep: time_asleep(),
            sweeps: self.record.sweeps().collect(),
            held_attempts: held.len(),
            ..hello.clone()
        })));
        for attempt in held {
            outbox.send(attempt);
        }
        self.link.connect(outbox, client)
    }

    pub(crate) fn note_contact(&mut self) {
        self.link.note_contact();
    }

    /// The connection has ended. Without work the agent ends too, and the client is kept waiting for that.
    pub(crate) fn hang_up(&mut self) {
        if self.attempts.has_work() {
            self.link.disconnect();
        } else {
            self.begin_shutdown();
        }
    }

    // Limits, from the service and from the owners.

    /// The configuration, and the uptime at which it came.
    pub(crate) fn config(&self) -> (Arc<WorkerConfig>, Seconds) {
        (self.config.clone(), self.configured_at)
    }

    /// Closes all slots, until the `OwnerGuard` has found how many the new configuration allows.
    pub(crate) fn set_config(&mut self, config: WorkerConfig) {
        self.attempts.set_slots(0);
        self.config = config.into();
        self.configured_at = uptime();
    }

    /// Sets how many slots may be filled, and whether any attempt may start at all.
    pub(crate) fn set_availability(&mut self, slots: u32, unavailability: Option<Unavailability>) {
        // Pilot jobs take no more attempts than they have CPUs for.
        let is_unlimited = self.is_login_host() && self.config.takes_grants && slots > 0;
        self.attempts.set_slots(if is_unlimited { u32::MAX } else { slots });
        if self.unavailability != unavailability {
            self.unavailability = unavailability.clone();
            self.link.send(FromAgent::Unavailable(unavailability));
        }
    }

    /// Why there is too little disk space or memory to start an attempt, if that is so.
    pub(crate) fn shortage(&self, has_guests: bool) -> Option<String> {
        self.disks.shortage().or_else(|| self.memory.shortage(has_guests))
    }

    /// Sets the GPUs that attempts may be granted. The service hears if that is a change, or if it `must_hear`.
    pub(crate) fn set_open_gpus(&mut self, gpus: GpuSet, must_hear: bool) {
        // The GPUs of pilot jobs have no owners, whatever is seen of the login host's own.
        let gpus = if self.is_login_host() { self.config.gpus } else { gpus };
        let before = self.attempts.queue().gpus.open();
        self.attempts.set_open_gpus(gpus);
        let open = self.attempts.queue().gpus.open();
        if open != before || must_hear {
            for (id, grant) in self.attempts.queue().gpu_grants() {
                self.link.send(FromAgent::GpuGrant(id, grant));
            }
            self.link.send(FromAgent::Gpus(open));
        }
    }

    // Sweeps.

    pub(crate) fn environment(&self, sweep: SweepId) -> Option<Arc<TaskEnvironment>> {
        self.environments.get(&sweep).cloned()
    }

    pub(crate) fn set_environment(&mut self, sweep: SweepId, environment: TaskEnvironment) {
        self.environments.insert(sweep, environment.into());
    }

    /// Forgets a sweep whose attempts and folder have gone.
    pub(crate) fn remove_sweep(&mut self, sweep: SweepId) {
        self.environments.remove(&sweep);
        self.record.remove_sweep(sweep);
        // What tasks left running outside their groups is not to outlast the work.
        if self.environments.is_empty() && self.attempts.is_empty() {
            self.guests.kill_strays();
        }
    }

    // The service's instructions.

    pub(crate) fn enqueue(&mut self, order: Order, urgency: Urgency) {
        self.attempts.add(order, urgency);
    }

    pub(crate) fn apply_instruction(&mut self, instruction: Instruction) {
        if let Some(pilots) = &mut self.pilots {
            pilots.forward(instruction);
        }
        match instruction {
            Instruction::Requeue(id, urgency) => self.attempts.requeue(id, urgency),
            Instruction::Renew(id, renewal) => {
                self.attempts.renew(id, renewal.length);
                self.link.send(FromAgent::Renewed(id, renewal.serial));
            }
            Instruction::Recall(id) | Instruction::Stop(id) | Instruction::Evict(id) if self.attempts.recall(id) => {
                self.link.send_updates(vec![(id, PendingUpdate::Dropped)], false);
            }
            Instruction::Recall(_) => {}
            Instruction::Stop(id) => self.guests.stop(id, Exit::Stopped),
            Instruction::Evict(id) => self.guests.evict_as_told(id),
            Instruction::Discard(id) => self.discard(id),
        }
    }

    pub(crate) fn set_timeouts(&mut self, id: AttemptId, timeouts: Timeouts) {
        if let Some(pilots) = &mut self.pilots {
            pilots.forward_timeouts(id, timeouts.clone());
        }
        self.attempts.set_timeouts(id, timeouts.clone());
        self.guests.set_timeouts(id, timeouts);
    }

    /// Drops the attempt, and removes its folder or moves what is to be kept. A running attempt is stopped first.
    pub(crate) fn forget(&mut self, id: AttemptId, keep: Option<KeptFolder>) {
        if self.attempts.queue().phase(id) == Some(Phase::Running) {
            self.attempts.mark_unwanted(id);
            if let Some(pilots) = &mut self.pilots {
                pilots.forward(Instruction::Stop(id));
            }
            self.guests.stop(id, Exit::Stopped);
        } else if let Some(order) = self.attempts.remove(id) {
            let folders = self.folders.clone();
            self.files.run(move || match keep {
                Some(keep) => files::keep_attempt_folder(&order.folder, &keep),
                None => folders.recycle(order.folder.as_ref()),
            });
        }
    }

    /// Forgets the attempt, and says so once it is gone. Until then, the service takes it to hold its counted resources.
    fn discard(&mut self, id: AttemptId) {
        self.forget(id, None);
        if !self.attempts.contains(id) {
            self.link.send(FromAgent::Discarded(id));
        }
    }

    // Starting and ending attempts.

    /// Makes the attempts that there is room for count as running, and gives them. The service hears of them together
    /// with `updates`, so it never sees a slot as free that is not.
    pub(crate) fn take_due(&mut self, mut updates: Vec<(AttemptId, PendingUpdate)>) -> Vec<DueAttempt> {
        self.enforce_leases();
        let is_alone = self.link.is_away();
        let mut due = Vec::new();
        while self.is_open()
            && !self.link.are_leases_in_doubt()
            && !self.disks.is_full()
            && let Some(order) = self.attempts.next(is_alone)
        {
            let promised = match self.memory.fit(&order, || self.guests.unclaimed_memory()) {
                MemoryFit::Now(promised) => Ok(promised),
                MemoryFit::Never(reason) => Err(reason),
                MemoryFit::Later => break,
            };
            let grant = self.attempts.begin(order.attempt);
            if let Some(grant) = grant {
                self.link.send(FromAgent::GpuGrant(order.attempt, grant));
            }
            let order = order.granted(grant);
            updates.push((order.attempt, PendingUpdate::Began));
            match promised {
                Ok(promised) => {
                    self.guests.add(&order, promised);
                    due.push(DueAttempt { environment: self.environment(order.sweep).unwrap_or_default(), order });
                }
                Err(reason) => updates.extend(self.end_attempt(order, AttemptReport::unstarted(Exit::Refused(reason)))),
            }
        }
        self.link.send_updates(updates, self.attempts.queue().has_long_backlog());
        due
    }

    /// As `take_due`, on a login host: gives pilot jobs the attempts that they have room for.
    pub(crate) fn start_due_in_pilots(&mut self, mut updates: Vec<(AttemptId, PendingUpdate)>) {
        self.enforce_leases();
        let is_alone = self.link.is_away();
        let now = uptime();
        while self.is_open()
            && let Some(pilots) = &mut self.pilots
            && let Some((order, refusal)) = pilots.start_next(self.attempts.due(is_alone), now)
        {
            self.attempts.begin(order.attempt);
            updates.push((order.attempt, PendingUpdate::Began));
            if let Some(reason) = refusal {
                updates.extend(self.end_attempt(order, AttemptReport::unstarted(Exit::Refused(reason))));
            }
        }
        self.link.send_updates(updates, false);
    }

    fn is_open(&self) -> bool {
        self.unavailability.is_none() && !self.is_shutting_down
    }

    /// Takes in an attempt's end. Gives the update for the service, unless it is not to hear of this one.
    pub(crate) fn end_attempt(
        &mut self,
        order: Arc<Order>,
        report: AttemptReport,
    ) -> Option<(AttemptId, PendingUpdate)> {
        let id = order.attempt;
        // A task that the agent's own end has killed is lost, and has not failed. If asked to end, it may also exit with 0.
        let is_lost = self.is_shutting_down && !matches!(report.exit, Exit::Evicted(_));
        let result = self.attempts.end(order, report)?;
        if is_lost || self.attempts.is_unwanted(id) {
            self.discard(id);
            return None;
        }
        Some((id, PendingUpdate::Ended(result)))
    }

    /// Writes to the disk the results that the service is not about to take.
    pub(crate) fn spool_results(&mut self) {
        for result in self.attempts.take_unspooled(self.link.is_away() || self.is_shutting_down) {
            // The result stays in memory, so a failure costs it only if this agent ends before the service is back.
            self.files.run(move || {
                warn_on_error(result.write(), format_args!("cannot spool a result in {}", result.order().folder));
            });
        }
    }

    // Leases, and the agent's own end.

    /// Drops the queued attempts whose own leases have run out, and evicts the running ones.
    fn enforce_leases(&mut self) {
        let silence = self.link.silence();
        while let Some(id) = self.attempts.pop_lapsed(silence) {
            // The first reason that a guest is given is the one that is reported.
            self.guests.evict(id, "its lease ran out while the service was away", Duration::MAX);
            self.apply_instruction(Instruction::Evict(id));
        }
    }

    /// Whether the service has been silent for as long as the whole host's lease.
    pub(crate) fn has_lease_run_out(&mut self) -> bool {
        self.link.silence() >= self.config.lease
    }

    /// The time until the service's silence could next call for something.
    pub(crate) fn time_until_next_lapse(&mut self) -> Duration {
        let lease = self.config.lease;
        let shortest = self.attempts.queue().shortest_lease().map_or(lease, |shortest| shortest.min(lease));
        self.link.time_until_away().min((shortest - self.link.silence()).duration())
    }

    /// Begins the shutdown if the lease has run out, or if there is neither a connection nor work.
    pub(crate) fn shut_down_if_abandoned(&mut self) {
        if self.has_lease_run_out() || self.link.has_hung_up() && !self.attempts.has_work() {
            self.begin_shutdown();
        }
    }

    /// Forgets every attempt, and begins the shutdown.
    pub(crate) fn dismiss(&mut self) {
        self.begin_shutdown();
        for sweep in Vec::from_iter(self.record.sweeps()) {
            for id in self.attempts.of_sweep(sweep) {
                self.forget(id, None);
            }
        }
    }

    /// From now on no attempt starts, and no connection is taken.
    pub(crate) fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    // Pilot jobs.

    /// From now on, no task runs on this machine.
    pub(crate) fn become_login_host(&mut self, pilots: PilotManager) {
        self.pilots = Some(pilots);
    }

    /// Takes on an attempt that a job of an earlier agent may be running. Says whether it was unknown.
    pub(crate) fn adopt_orphan(&mut self, order: &Arc<Order>) -> bool {
        let is_new = self.attempts.add_running(order.clone());
        self.orphaned_slots += if is_new { order.slots } else { 0 };
        is_new
    }

    /// Ends such attempts, and tells the service.
    pub(crate) fn end_orphans(&mut self, orders: Vec<Arc<Order>>, report: &AttemptReport) {
        self.orphaned_slots -= orders.iter().map(|order| order.slots).sum::<u32>();
        let updates = orders.into_iter().filter_map(|order| self.end_attempt(order, report.clone())).collect();
        self.link.send_updates(updates, false);
    }

    pub(crate) fn orphaned_slots(&self) -> u32 {
        self.orphaned_slots
    }

    pub(crate) fn is_login_host(&self) -> bool {
        self.pilots.is_some()
    }

    /// What to ask of the batch system next, if anything.
    pub(crate) fn next_batch_command(&mut self) -> Option<BatchCommand> {
        let pilots = self.pilots.as_mut()?;
        let mut demand = pilots.demand(&self.attempts, self.link.is_away());
        if self.unavailability.is_some() {
            demand.backlog = BatchBacklog::default();
        }
        pilots.next_command(demand, if self.is_shutting_down { 0 } else { self.config.slots }, self.config.takes_grants)
    }
}

#[cfg(test)]
mod tests;
