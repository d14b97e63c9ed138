//! One pilot job as the login host knows it: queued, then running, then leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{
    AttemptId, Bytes, GpuAllocator, GpuGrant, GpuSet, Gpus, PilotSize, Seconds, SweepId, usable_walltime,
};
use gleaner_protocol::{AttemptReport, Exit, Order, SweepSetup};

use super::EndedAttempt;
use crate::batch::dialects::{JobGrant, JobState, Kill};
use crate::batch::mailbox::{HEARTBEAT_INTERVAL, ToPilot};
use crate::batch::pilot::{LONGEST_SILENCE, TIME_FOR_LAST_CHECKPOINTS};

/// A job that leaves by itself counts as completed, so it has this long to do that before it is cancelled.
const TIME_TO_LEAVE: Seconds = Seconds(3.0);
const CANCEL_AGAIN_AFTER: Seconds = Seconds(10.0);
/// A job that is to get a task has it within this time.
pub(super) const HANDOVER: Seconds = Seconds(2.0);
/// A task waits this long to learn why its job was killed, so that it does not start in another that is as small.
const LONGEST_INQUIRY: Seconds = Seconds(60.0);
/// A job that listings have shown counts as gone once they have lacked it for this long.
const MISSED_FOR: Seconds = Seconds(5.0);
/// A job that none has shown gets this long, as some sites answer from a cache that is a minute old.
const UNLISTED_FOR: Seconds = Seconds(150.0);
/// A listing is believed against a running job only after this long without its heartbeat.
const QUIET_FOR: Seconds = Seconds(3.0 * HEARTBEAT_INTERVAL.0);
/// A waiting job is given up once listings have shown it as stuck, or as blocked, for this long.
const STUCK_FOR: Seconds = Seconds(3.0);
const BLOCKED_FOR: Seconds = Seconds(300.0);

pub(super) struct PilotJob {
    /// The batch system's id for the job.
    id: String,
    /// The size that was asked for, and once the job runs, the size that it has.
    size: PilotSize,
    /// The CPUs that the job keeps from others, which can be more than it has memory for.
    charged_cpus: u32,
    stage: Stage,
    /// The attempts that the job runs, with when each began.
    attempts: BTreeMap<AttemptId, (Arc<Order>, Seconds)>,
    /// The job's GPUs, numbered from 0 in the order in which its system names them, and what each attempt has of them.
    gpus: GpuAllocator,
    gpu_grants: BTreeMap<AttemptId, GpuGrant>,
    outbox: Vec<ToPilot>,
    /// The sweeps that the pilot has been told of.
    sweeps: BTreeSet<SweepId>,
    /// A task has ended in the job, so there is nothing wrong with such jobs.
    is_proven: bool,
    /// The job is no longer in the queue, but its last messages may be unread.
    is_gone: bool,
    was_listed: bool,
    /// Since when listings have said that the job cannot start.
    stuck_since: Option<Seconds>,
    /// Since when listings have lacked the job.
    missing_since: Option<Seconds>,
    /// The job's one attempt is to have it to itself.
    is_exclusive: bool,
    /// The orders whose work was lost when the job was killed, with when that was.
    victims: Vec<(Arc<Order>, Seconds)>,
    /// Why the job was killed, once the batch system has been asked.
    kill: Option<Kill>,
}

enum Stage {
    Queued {
        since: Seconds,
        reason: Option<String>,
    },
    Running(Running),
    Leaving {
        cancel_at: Seconds,
        /// The pilot has said that it leaves, or the job has been cancelled.
        is_ending: bool,
    },
}

struct Running {
    /// The speed of the job's node.
    speed: f64,
    /// When the pilot stops running tasks.
    until: Seconds,
    last_heard: Seconds,
    last_heartbeat: Seconds,
    /// The job was quiet at the last look.
    was_quiet: bool,
    /// When the job started, or a task last ended in it.
    freed: Seconds,
    /// The job has had no task yet.
    is_fresh: bool,
}

/// How many of `cpus` CPUs can each have `memory_a_cpu` of the memory.
pub(super) fn cpus_within(memory: Bytes, memory_a_cpu: Bytes, cpus: u32) -> u32 {
    memory.0.checked_div(memory_a_cpu.0).map_or(cpus, |most| most.min(cpus.into()) as u32)
}

impl PilotJob {
    pub(super) fn queued(id: String, size: PilotSize, since: Seconds) -> Self {
        Self {
            id,
            size,
            charged_cpus: size.cpus,
            stage: Stage::Queued { since, reason: None },
            attempts: BTreeMap::new(),
            gpus: GpuAllocator::of(GpuSet::from_iter(0..size.gpus.devices())),
            gpu_grants: BTreeMap::new(),
            outbox: Vec::new(),
            sweeps: BTreeSet::new(),
            is_proven: false,
            is_gone: false,
            was_listed: false,
            stuck_since: None,
            missing_since: None,
            is_exclusive: false,
            victims: Vec::new(),
            kill: None,
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn size(&self) -> PilotSize {
        self.size
    }

    pub(super) fn charged_cpus(&self) -> u32 {
        self.charged_cpus
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven
    }

    pub(super) fn is_gone(&self) -> bool {
        self.is_gone
    }

    /// Whether the job has gone with tasks in it, and the batch system has yet to be asked why.
    pub(super) fn needs_inquiry(&self) -> bool {
        self.is_gone && self.kill.is_none() && !(self.attempts.is_empty() && self.victims.is_empty())
    }

    /// Whether this task lost its work in the job a moment ago.
    pub(super) fn has_just_lost(&self, order: &Order, now: Seconds) -> bool {
        self.victims.iter().any(|(victim, at)| now - *at < LONGEST_INQUIRY && victim.task_key() == order.task_key())
    }

    pub(super) fn add_victim(&mut self, order: Arc<Order>, now: Seconds) {
        self.victims.push((order, now));
    }

    pub(super) fn set_kill(&mut self, kill: Kill) {
        self.kill = Some(kill);
    }

    /// Why the job was killed, and the orders whose work went with it.
    pub(super) fn take_victims(&mut self) -> (Kill, Vec<Arc<Order>>) {
        let running = self.attempts.values().cloned();
        (self.kill.take().unwrap_or_default(), self.victims.drain(..).chain(running).map(|(order, _)| order).collect())
    }

    /// Whether the pilot has yet to say that it has started, and has not been dismissed. The job may be gone.
    pub(super) fn is_unheard(&self) -> bool {
        matches!(self.stage, Stage::Queued { .. })
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.stage, Stage::Leaving { .. })
    }

    /// Since when the job has waited in the queue and the batch system's reason, if it still waits.
    pub(super) fn waiting(&self) -> Option<(Seconds, Option<&str>)> {
        match &self.stage {
            Stage::Queued { since, reason } if !self.is_gone => Some((*since, reason.as_deref())),
            _ => None,
        }
    }

    fn running(&self) -> Option<&Running> {
        match &self.stage {
            Stage::Running(running) if !self.is_gone => Some(running),
            _ => None,
        }
    }

    /// The speed of the job's node, if the job is running.
    pub(super) fn speed(&self) -> Option<f64> {
        self.running().map(|running| running.speed)
    }

    /// For how long the job goes on running tasks, if it is running.
    pub(super) fn time_left(&self, now: Seconds) -> Option<Seconds> {
        self.running().map(|running| running.until - now)
    }

    /// For how long the job has been running without a task, if it is.
    pub(super) fn idle_time(&self, now: Seconds) -> Option<Seconds> {
        self.running().filter(|_| self.attempts.is_empty()).map(|running| now - running.freed)
    }

    /// The CPUs that could take a task now, which is none unless the job is running.
    pub(super) fn free_cpus(&self) -> u32 {
        let taken = self.attempts.values().map(|(order, _)| order.slots).sum();
        let is_open = self.running().is_some() && (!self.is_exclusive || self.attempts.is_empty());
        if is_open { self.size.cpus.saturating_sub(taken) } else { 0 }
    }

    pub(super) fn free_gpus(&self) -> Gpus {
        let taken = self.attempts.values().filter_map(|(order, _)| order.gpus).map(|gpus| gpus.0).sum();
        Gpus(self.size.gpus.0.saturating_sub(taken))
    }

    pub(super) fn has_free(&self, gpus: Gpus) -> bool {
        self.gpus.has(gpus, GpuSet::ALL)
    }

    /// Whether the job could run such a task, once it has started and enough of its CPUs are free.
    pub(super) fn can_hold(&self, need: PilotSize, now: Seconds) -> bool {
        let time = match &self.stage {
            Stage::Leaving { .. } => return false,
            Stage::Queued { .. } => usable_walltime(self.size.time),
            // Otherwise a task that needs all of a short job's time could miss every job by a moment.
            Stage::Running(running) if running.is_fresh => running.until - running.freed.max(now - HANDOVER),
            Stage::Running(running) => running.until - now,
        };
        !self.is_gone && PilotSize { time, ..self.size }.holds(need)
    }

    /// The orders that the job runs, with when each began.
    pub(super) fn attempts(&self) -> impl Iterator<Item = &(Arc<Order>, Seconds)> {
        self.attempts.values()
    }

    pub(super) fn runs(&self, attempt: AttemptId) -> bool {
        self.attempts.contains_key(&attempt)
    }

    pub(super) fn send(&mut self, message: ToPilot) {
        self.outbox.push(message);
    }

    pub(super) fn has_mail(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub(super) fn take_mail(&mut self) -> Vec<ToPilot> {
        std::mem::take(&mut self.outbox)
    }

    /// Whether the job is running, and has missed several heartbeats.
    pub(super) fn is_quiet(&self, now: Seconds) -> bool {
        matches!(&self.stage, Stage::Running(running) if now - running.last_heard > QUIET_FOR)
    }

    /// Says once for each spell that the job is quiet, which a listing may explain.
    pub(super) fn has_just_gone_quiet(&mut self, now: Seconds) -> bool {
        let is_quiet = self.is_quiet(now);
        let Stage::Running(running) = &mut self.stage else { return false };
        !std::mem::replace(&mut running.was_quiet, is_quiet) && is_quiet
    }

    /// Whether the job has yet to start, and has been in that state for too long to hope that it will.
    pub(super) fn is_hopeless(&self, state: &JobState, now: Seconds) -> bool {
        let patience = if matches!(state, JobState::Blocked(_)) { BLOCKED_FOR } else { STUCK_FOR };
        self.is_unheard() && self.stuck_since.is_some_and(|since| now - since >= patience)
    }

    /// Takes in the job's state in a listing, or its absence. Says whether another listing should soon confirm it.
    pub(super) fn note_listing(&mut self, state: Option<&JobState>, now: Seconds) -> bool {
        if let Some(state) = state {
            self.is_gone |= *state == JobState::Ended;
            self.was_listed = true;
            self.missing_since = None;
            let is_stuck = matches!(state, JobState::Stuck(_) | JobState::Blocked(_));
            let is_news = is_stuck && self.stuck_since.is_none();
            self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
            return is_news;
        }
        let is_news = self.missing_since.is_none() && self.was_listed;
        let patience = if self.was_listed { MISSED_FOR } else { UNLISTED_FOR };
        let is_long_missed = now - *self.missing_since.get_or_insert(now) >= patience;
        self.is_gone |= match self.stage {
            Stage::Queued { .. } => is_long_missed,
            Stage::Running(_) => is_long_missed && self.is_quiet(now),
            Stage::Leaving { is_ending, .. } => is_ending,
        };
        is_news && !self.is_gone
    }

    pub(super) fn set_waiting_reason(&mut self, said: Option<String>) {
        if let Stage::Queued { reason, .. } = &mut self.stage {
            *reason = said;
        }
    }

    /// Notes that the pilot has started. Gives how long the job waited, unless it had been dismissed by then.
    pub(super) fn mark_running(&mut self, speed: f64, grant: JobGrant, now: Seconds) -> Option<Seconds> {
        let Stage::Queued { since, .. } = self.stage else { return None };
        self.accept(grant);
        let until = now + usable_walltime(self.size.time);
        self.stage = Stage::Running(Running {
            speed,
            until,
            last_heard: now,
            last_heartbeat: now,
            was_quiet: false,
            freed: now,
            is_fresh: true,
        });
        Some(now - since)
    }

    /// Takes all the CPUs that the job was given, as far as each then has the memory that was asked for.
    fn accept(&mut self, grant: JobGrant) {
        let PilotSize { cpus: asked, memory_a_cpu, .. } = self.size;
        self.charged_cpus = grant.cpus.unwrap_or(asked).max(asked);
        let memory = grant.memory.map_or(memory_a_cpu.0.saturating_mul(asked.into()), |memory| memory.0);
        self.size.cpus = cpus_within(Bytes(memory), memory_a_cpu, self.charged_cpus).max(asked);
        self.size.memory_a_cpu = memory_a_cpu.max(Bytes(memory / u64::from(self.size.cpus.max(1))));
    }

    pub(super) fn mark_heard(&mut self, now: Seconds) {
        if let Stage::Running(running) = &mut self.stage {
            running.last_heard = now;
        }
    }

    pub(super) fn has_fallen_silent(&self, now: Seconds) -> bool {
        matches!(&self.stage, Stage::Running(running) if now - running.last_heard > LONGEST_SILENCE)
    }

    pub(super) fn send_heartbeat_if_due(&mut self, now: Seconds) {
        if let Stage::Running(running) = &mut self.stage
            && now - running.last_heartbeat >= HEARTBEAT_INTERVAL
        {
            running.last_heartbeat = now;
            self.outbox.push(ToPilot::Heartbeat);
        }
    }

    /// The pilot is told of the sweep again before its next task, as the sweep's setup has changed.
    pub(super) fn forget_sweep(&mut self, sweep: SweepId) {
        self.sweeps.remove(&sweep);
    }

    /// Sends the pilot an order, after its sweep's `setup` if that is new to it.
    pub(super) fn start_attempt(
        &mut self,
        order: Arc<Order>,
        setup: Option<&Arc<SweepSetup>>,
        is_exclusive: bool,
        now: Seconds,
    ) {
        self.is_exclusive = is_exclusive;
        if let Some(setup) = setup
            && self.sweeps.insert(order.sweep)
        {
            self.outbox.push(ToPilot::Admit(setup.clone()));
        }
        if let Stage::Running(running) = &mut self.stage {
            running.is_fresh = false;
        }
        self.attempts.insert(order.attempt, (order.clone(), now));
        // An empty grant keeps a task that needs no GPU from those of the others.
        let grant =
            self.gpus.take(order.gpus.unwrap_or_default(), GpuSet::ALL).filter(|_| self.size.gpus != Gpus::NONE);
        self.gpu_grants.extend(grant.map(|grant| (order.attempt, grant)));
        self.outbox.push(ToPilot::Start(order.granted(grant)));
    }

    /// Frees the attempt's CPUs. Gives its order, unless it had been given up already.
    pub(super) fn end_attempt(&mut self, attempt: AttemptId, now: Seconds) -> Option<Arc<Order>> {
        if let Stage::Running(running) = &mut self.stage {
            running.freed = now;
        }
        let (order, _) = self.attempts.remove(&attempt)?;
        if let Some(grant) = self.gpu_grants.remove(&attempt) {
            self.gpus.release(grant);
        }
        self.is_proven = true;
        Some(order)
    }

    /// Gives up the job's attempts as evicted, which uses up no retry. `fate` completes "its pilot job".
    pub(super) fn evict_attempts(&mut self, fate: &str) -> Vec<EndedAttempt> {
        let evicted = AttemptReport::unstarted(Exit::Evicted(format!("its pilot job {} {fate}", self.id)));
        std::mem::take(&mut self.attempts).into_values().map(|(order, _)| (order, evicted.clone())).collect()
    }

    /// Tells the pilot to leave. The job is cancelled if it has not done so in time.
    pub(super) fn dismiss(&mut self, now: Seconds) {
        let notice = match self.stage {
            Stage::Leaving { .. } => return,
            Stage::Queued { .. } => Seconds::ZERO,
            Stage::Running(_) if self.attempts.is_empty() => TIME_TO_LEAVE,
            Stage::Running(_) => TIME_TO_LEAVE + TIME_FOR_LAST_CHECKPOINTS,
        };
        self.outbox.push(ToPilot::Leave);
        self.stage = Stage::Leaving { cancel_at: now + notice, is_ending: false };
    }

    /// Notes that the pilot has said that it leaves.
    pub(super) fn mark_leaving(&mut self, now: Seconds) {
        self.stage = Stage::Leaving { cancel_at: now + TIME_TO_LEAVE, is_ending: true };
    }

    /// Says whether to cancel the job now. If it stays in the queue, that is due again later.
    pub(super) fn take_due_cancellation(&mut self, now: Seconds) -> bool {
        match &mut self.stage {
            Stage::Leaving { cancel_at, is_ending } if *cancel_at <= now && !self.is_gone => {
                *cancel_at = now + CANCEL_AGAIN_AFTER;
                *is_ending = true;
                true
            }
            _ => false,
        }
    }
}
