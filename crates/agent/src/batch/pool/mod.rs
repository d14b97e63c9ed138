//! A batch host's pilot jobs: how many to have, which runs which attempt, and what becomes of them as messages and
//! listings come in. Time is an argument, and nothing here does I/O.
//!
//! The command thread calls [`PilotPool::next_command`], and brings its outcome to `handle_submission`,
//! `handle_listing` or `handle_inquiry`.
//! The mail thread calls `take_mail`, `handle_message`, `remove_job` and `check_heartbeats`.

mod job;
mod kills;
mod listing;
mod memory;
mod walltime;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{AttemptId, BatchQueue, BatchSystem, Gpus, PilotSize, Seconds, SweepId};
use gleaner_protocol::{AttemptReport, Order, PilotDemand, PilotStatus, SweepSetup};
use job::{HANDOVER, PilotJob, cpus_within};
use kills::KillHistory;
use listing::ListingSchedule;
use memory::MemoryCeiling;
use walltime::WalltimeEstimator;

use super::dialects::{JobState, Kill, KillCause, ListedJob, NodeSize, SiteSurvey};
use super::mailbox::{FromPilot, ToPilot};
use super::pilot::LeaveReason;

/// One more CPU is worth a job if it would have this much to do.
const WORTHWHILE: Seconds = Seconds(10.0);
/// Where the user gave no wall time, a job has this many times what its longest task needs.
const WALLTIME_MARGIN: f64 = 1.5;
/// After so many failures in a row, the host counts as unusable between tries.
const QUICK_TRIES: u32 = 3;
const SHORT_BACKOFF: Seconds = Seconds(1.0);
const LONGEST_BACKOFF: Seconds = Seconds(600.0);
/// New jobs wait this long for cancelled strays to go. One whose node is cut off can stay in the queue far longer.
const WAIT_FOR_STRAYS: Seconds = Seconds(10.0);

pub(super) type EndedAttempt = (Arc<Order>, AttemptReport);

/// The number of the job that is to run an attempt, or why none ever can.
pub(super) type Placement = Result<u32, String>;

#[derive(Debug, PartialEq)]
pub(crate) enum BatchCommand {
    Submit(PilotSize),
    /// Cancels the jobs with these ids.
    Cancel(Vec<String>),
    List,
    /// Asks why the job with this number and id was killed.
    Inquire {
        number: u32,
        id: String,
    },
}

/// What is to be written to one job.
pub(super) struct JobMail {
    pub(super) number: u32,
    pub(super) messages: Vec<ToPilot>,
    /// The job has left the queue, so it is to be read once more and then removed.
    pub(super) is_gone: bool,
}

pub(super) struct PilotPool {
    queue: BatchQueue,
    /// The jobs by a number of our own, which names each one's folder.
    jobs: BTreeMap<u32, PilotJob>,
    sweeps: BTreeMap<SweepId, Arc<SweepSetup>>,
    walltimes: WalltimeEstimator,
    kills: KillHistory,
    memory: MemoryCeiling,
    /// What the largest task needed when a job was last asked for.
    largest_need: PilotSize,
    /// What the latest dry run found.
    survey: Option<SiteSurvey>,
    /// A job may not ask for all that a whole node has, as where the site keeps cores or memory for the system.
    is_whole_node_refused: bool,
    /// What the service is yet to hear of jobs that were killed.
    news: Vec<String>,
    /// The ids of jobs with this host's name that are not among `jobs`, as after a crash. `None` until the queue has been
    /// listed.
    strays: Option<Vec<String>>,
    /// Since when every listing has shown strays.
    strays_since: Option<Seconds>,
    listings: ListingSchedule,
    has_listing_failed: bool,
    /// Since when more CPUs have been asked for than there are tasks for.
    surplus_since: Option<Seconds>,
    is_submitting: bool,
    backoff: SubmitBackoff,
    /// The queue waits that the service has yet to hear of.
    waits: Vec<Seconds>,
}

/// Keeps a batch system that refuses or loses jobs from being asked too often.
struct SubmitBackoff {
    failures: u32,
    last_error: Option<String>,
    /// No job is submitted before this.
    until: Seconds,
}

impl SubmitBackoff {
    fn new(now: Seconds) -> Self {
        Self { failures: 0, last_error: None, until: now }
    }

    /// Jobs that fail together count once.
    fn note_failure(&mut self, error: String, now: Seconds) {
        self.last_error = Some(error);
        if now >= self.until {
            self.failures += 1;
            let long = |extra: u32| (Seconds::MINUTE * f64::from(1 << extra.min(8))).min(LONGEST_BACKOFF);
            self.until = now + self.failures.checked_sub(QUICK_TRIES).map_or(SHORT_BACKOFF, long);
        }
    }

    /// Makes the next failure count as the last of the quick tries, at least.
    fn skip_quick_tries(&mut self, now: Seconds) {
        if self.failures < QUICK_TRIES {
            self.failures = QUICK_TRIES - 1;
            self.until = now;
        }
    }

    fn is_over(&self, now: Seconds) -> bool {
        now >= self.until
    }

    fn has_given_up(&self, now: Seconds) -> bool {
        self.failures >= QUICK_TRIES && !self.is_over(now)
    }
}

impl PilotPool {
    pub(super) fn new(queue: BatchQueue, now: Seconds) -> Self {
        Self {
            walltimes: WalltimeEstimator::new(&queue),
            kills: KillHistory::new(queue.memory.is_some()),
            memory: MemoryCeiling::default(),
            largest_need: PilotSize::default(),
            news: Vec::new(),
            survey: None,
            is_whole_node_refused: false,
            queue,
            jobs: BTreeMap::new(),
            sweeps: BTreeMap::new(),
            strays: None,
            strays_since: None,
            listings: ListingSchedule::new(now),
            has_listing_failed: false,
            surplus_since: None,
            is_submitting: false,
            backoff: SubmitBackoff::new(now),
            waits: Vec::new(),
        }
    }

    pub(super) fn walltimes(&self) -> &WalltimeEstimator {
        &self.walltimes
    }

    pub(super) fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Whether nothing of this host's is known to be in the queue.
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
            && !self.is_submitting
            && self.strays.as_ref().map_or(self.has_listing_failed, Vec::is_empty)
    }

    /// How the jobs stand. Each wait that has ended is in one status only.
    pub(super) fn take_status(&mut self, now: Seconds) -> PilotStatus {
        let speeds = Vec::from_iter(self.jobs.values().filter_map(PilotJob::speed));
        let waiting = Vec::from_iter(self.jobs.values().filter_map(PilotJob::waiting));
        let (since, reason) = waiting.first().copied().unwrap_or((now, None));
        let obstacle = self.survey.as_ref().filter(|_| speeds.is_empty() && !waiting.is_empty());
        let obstacle = obstacle.and_then(|survey| survey.obstacle.as_deref());
        PilotStatus {
            running: speeds.len() as u32,
            cpus: self.jobs.values().filter(|job| job.speed().is_some()).map(|job| job.size().cpus).sum(),
            queued: waiting.len() as u32,
            waited: now - since,
            reason: reason.or(obstacle).map(String::from),
            last_error: self.backoff.last_error.clone(),
            has_given_up: self.backoff.has_given_up(now) && self.jobs.is_empty(),
            speed: (!speeds.is_empty()).then(|| speeds.iter().sum::<f64>() / speeds.len() as f64),
            waits: std::mem::take(&mut self.waits),
            news: std::mem::take(&mut self.news),
            advice: self.survey.as_ref().map(|survey| survey.advice.clone()),
        }
    }

    pub(super) fn set_survey(&mut self, survey: SiteSurvey) {
        self.survey = Some(survey);
    }

    /// Whether jobs' files are transferred, once the batch system has been asked.
    pub(super) fn transfers_files(&self) -> Option<bool> {
        self.survey.as_ref().map(|survey| survey.transfers_files)
    }

    // Sweeps.

    /// A new submission may have mended what was wrong, so it ends the backoff.
    pub(super) fn add_sweep(&mut self, setup: SweepSetup, now: Seconds) {
        if self.sweeps.get(&setup.sweep).is_none_or(|known| **known != setup) {
            for job in self.jobs.values_mut() {
                job.forget_sweep(setup.sweep);
            }
            self.sweeps.insert(setup.sweep, setup.into());
        }
        self.backoff = SubmitBackoff::new(now);
    }

    pub(super) fn remove_sweep(&mut self, sweep: SweepId) {
        self.sweeps.remove(&sweep);
        self.walltimes.forget(sweep);
        self.kills.forget(sweep);
        if self.sweeps.is_empty() {
            self.memory = MemoryCeiling::default();
        }
    }

    pub(super) fn has_sweep(&self, sweep: SweepId) -> bool {
        self.sweeps.contains_key(&sweep)
    }

    pub(super) fn has_sweeps(&self) -> bool {
        !self.sweeps.is_empty()
    }

    pub(super) fn sweep_folders(&self) -> impl Iterator<Item = &str> {
        self.sweeps.values().map(|setup| setup.folder.as_str())
    }

    // Which job runs which attempt.

    /// What a job must have for the attempt to start in it.
    pub(super) fn need(&self, order: &Order) -> PilotSize {
        self.within_reach(self.walltimes.need(order))
            .with(PilotSize { memory_a_cpu: self.kills.memory_a_cpu(order), ..PilotSize::default() })
    }

    /// The need without any memory that no job can have.
    pub(super) fn within_reach(&self, need: PilotSize) -> PilotSize {
        self.memory.within_reach(need)
    }

    /// The first of the orders that need not wait any longer. One that waits for CPUs keeps a job from those behind it.
    pub(super) fn place_next<'a>(
        &self,
        orders: impl Iterator<Item = &'a Arc<Order>>,
        now: Seconds,
    ) -> Option<(Arc<Order>, Placement)> {
        let open = Vec::from_iter(self.jobs.iter().filter(|(_, job)| job.free_cpus() > 0));
        let mut reserved = BTreeSet::new();
        for order in orders {
            if reserved.len() >= open.len() {
                break;
            }
            let objection = self.walltimes.objection(order).or_else(|| self.kills.objection(order));
            if let Some(objection) = objection.or_else(|| self.memory.objection(self.walltimes.need(order))) {
                return Some((order.clone(), Err(objection)));
            }
            if self.jobs.values().any(|job| job.has_just_lost(order, now)) {
                continue;
            }
            let need = self.need(order);
            let is_exclusive = self.kills.needs_whole_job(order);
            let fitting = open.iter().filter(|(number, job)| {
                !reserved.contains(number) && job.can_hold(need, now) && job.has_free(need.gpus)
            });
            // Filling the fullest job lets the others fall idle, and go.
            let ready = fitting
                .clone()
                .filter(|(_, job)| job.free_cpus() >= if is_exclusive { job.size().cpus } else { need.cpus });
            if let Some(&(&number, _)) = ready.min_by_key(|(_, job)| job.free_cpus()) {
                return Some((order.clone(), Ok(number)));
            }
            if let Some(&(number, _)) = fitting.max_by_key(|(_, job)| job.free_cpus()) {
                reserved.insert(number);
            }
        }
        None
    }

    /// Gives the order to the job with this number.
    pub(super) fn start(&mut self, number: u32, order: Arc<Order>, now: Seconds) {
        if let Some(job) = self.jobs.get_mut(&number) {
            let setup = self.sweeps.get(&order.sweep);
            let is_exclusive = self.kills.needs_whole_job(&order);
            job.start_attempt(order, setup, is_exclusive, now);
        }
    }

    /// Sends the message to the job that runs the attempt, if one does.
    pub(super) fn send_to_job_of(&mut self, attempt: AttemptId, message: ToPilot) {
        if let Some(job) = self.jobs.values_mut().find(|job| job.runs(attempt)) {
            job.send(message);
        }
    }

    // How many jobs to have, and so what to ask of the batch system.

    /// `limit` is in CPUs. With none, all jobs go.
    pub(super) fn next_command(&mut self, demand: PilotDemand, limit: u32, now: Seconds) -> Option<BatchCommand> {
        self.dismiss_unwanted_jobs(demand, limit, now);
        let mut to_cancel = Vec::new();
        for job in self.jobs.values_mut() {
            if job.take_due_cancellation(now) {
                to_cancel.push(job.id().to_owned());
            }
        }
        // Once strays have been cancelled, only another listing shows whether any are left.
        if let Some(strays) = self.strays.take_if(|strays| !strays.is_empty()) {
            to_cancel.extend(strays);
        }
        if !to_cancel.is_empty() {
            return Some(BatchCommand::Cancel(to_cancel));
        }
        if let Some((&number, job)) = self.jobs.iter().find(|(_, job)| job.needs_inquiry()) {
            return Some(BatchCommand::Inquire { number, id: job.id().into() });
        }
        if (self.has_jobs() || self.strays.is_none()) && self.listings.is_due(limit == 0, now) {
            return Some(BatchCommand::List);
        }
        let are_strays_stuck = self.strays_since.is_some_and(|since| now - since >= WAIT_FOR_STRAYS);
        if self.strays.is_none() && !are_strays_stuck || !self.backoff.is_over(now) {
            return None;
        }
        let size = self.wanted_job(demand, limit, now)?;
        self.largest_need = demand.backlog.largest;
        self.is_submitting = true;
        Some(BatchCommand::Submit(size))
    }

    /// The job to ask for a task of that size. It also holds the tasks that have outgrown a job, as the service does not
    /// know what those need, and sends them only once a job runs.
    pub(super) fn job_for(&self, need: PilotSize) -> PilotSize {
        let need = need.with(PilotSize {
            memory_a_cpu: self.kills.most_memory_a_cpu(),
            time: self.walltimes.longest_need(),
            ..PilotSize::default()
        });
        let time = self.queue.walltime.unwrap_or_else(|| self.queue.usual_walltime().max(need.time * WALLTIME_MARGIN));
        let usual = PilotSize {
            cpus: self.queue.cpus,
            memory_a_cpu: self.queue.memory_a_cpu().unwrap_or_default(),
            time,
            gpus: Gpus::whole(self.queue.gpus),
        };
        let size = PilotSize { time, gpus: Gpus::whole(self.queue.gpus.max(need.gpus.devices())), ..usual.with(need) };
        let Some(node) = self.whole_node().filter(|_| !self.is_whole_node_refused) else { return size };
        // Memory is asked for by the job, so it takes asking for all of a node's CPUs to have memory for them.
        PilotSize { cpus: cpus_within(node.memory, size.memory_a_cpu, node.cpus).max(size.cpus), ..size }
    }

    pub(super) fn whole_node(&self) -> Option<NodeSize> {
        self.survey.as_ref()?.whole_node
    }

    /// One more job, if there will still be work for it when it starts, or if no job can hold the largest task.
    fn wanted_job(&self, demand: PilotDemand, limit: u32, now: Seconds) -> Option<PilotSize> {
        let PilotDemand { backlog, wait, .. } = demand;
        let least_charge = self.whole_node().map_or(1, |node| node.cpus.min(limit).max(1));
        let room = limit.saturating_sub(self.jobs.values().map(|job| job.charged_cpus().max(least_charge)).sum());
        if backlog.is_empty()
            || room < backlog.largest.cpus.max(least_charge)
            || self.jobs.len() >= self.queue.jobs as usize
        {
            return None;
        }
        let filled = |job: &PilotJob| backlog.slots_filled(job.size().cpus, job.size().gpus);
        let free = self.jobs.values().map(|job| backlog.slots_filled(job.free_cpus(), job.free_gpus()));
        let unserved = backlog.slots - free.sum::<f64>();
        let left =
            backlog.work - self.jobs.values().filter_map(|job| self.work_taken_on(job, filled(job), wait, now)).sum();
        let useful = if backlog.has_unknown_costs {
            unserved
        } else {
            unserved.min(backlog.slots * (left / backlog.work.max(Seconds(1e-9)))).min(left / WORTHWHILE)
        };
        let coming: f64 = self.jobs.values().filter(|job| job.waiting().is_some()).map(filled).sum();
        let is_lacking = !self.jobs.values().any(|job| job.can_hold(backlog.largest, now));
        let size = self.job_for(backlog.largest);
        let size = self.memory.narrowed(PilotSize { cpus: size.cpus.min(room), ..size }, backlog.largest);
        let gpus = size.gpus.devices() + self.jobs.values().map(|job| job.size().gpus.devices()).sum::<u32>();
        let has_room_for_gpus = gpus <= self.queue.gpus.saturating_mul(self.queue.jobs);
        (has_room_for_gpus && (is_lacking || useful > coming)).then_some(size)
    }

    /// The waiting work that the job will have taken on when a new one starts after `wait`, if it is running.
    fn work_taken_on(&self, job: &PilotJob, slots: f64, wait: Seconds, now: Seconds) -> Option<Seconds> {
        let span = wait.min(job.time_left(now)?).max(Seconds::ZERO);
        let busy = job.attempts().map(|(order, began)| {
            let left = self.walltimes.expected(order).map_or(span, |expected| *began + expected - now);
            // A task that is overdue may go on for as long again.
            left.max(left * -1.0).min(span) * f64::from(order.slots)
        });
        Some((span * slots - busy.sum()).max(Seconds::ZERO))
    }

    /// A place in the queue is hard to get back, so waiting jobs are given up only once there has long been no task for them.
    fn dismiss_unwanted_jobs(&mut self, demand: PilotDemand, limit: u32, now: Seconds) {
        let PilotDemand { backlog, mut in_transit, wait } = demand;
        let running = self.jobs.values().filter(|job| job.speed().is_some());
        let is_full = running.map(PilotJob::charged_cpus).sum::<u32>() >= limit;
        let mut queued_cpus = 0.0;
        let mut surplus = Vec::new();
        let mut unwanted = Vec::new();
        for (&number, job) in &self.jobs {
            // A job is not idle while a task's inputs are on their way to it.
            let idle = job.idle_time(now).filter(|_| in_transit == 0);
            in_transit = in_transit.saturating_sub(job.free_cpus());
            // A job that cannot hold what waits takes the place of one that could.
            let is_in_the_way = !backlog.is_empty() && !job.can_hold(backlog.largest, now);
            if limit == 0 || idle.is_some_and(|idle| idle > self.queue.idle || is_in_the_way && idle > HANDOVER) {
                unwanted.push(number);
            } else if is_full && job.waiting().is_some() {
                // Running jobs were given more than they asked for.
                unwanted.push(number);
            } else if job.waiting().is_some() {
                if queued_cpus >= backlog.slots {
                    surplus.push(number);
                }
                queued_cpus += backlog.slots_filled(job.size().cpus, job.size().gpus);
            }
        }
        if surplus.is_empty() {
            self.surplus_since = None;
        } else if now - *self.surplus_since.get_or_insert(now) > self.queue.idle {
            unwanted.extend(surplus);
        }
        for number in unwanted {
            let Some(job) = self.jobs.get_mut(&number).filter(|job| !job.is_leaving()) else { continue };
            // A job that is withdrawn would have waited longer still, which is news if that is longer than expected.
            if let Some((since, _)) = job.waiting()
                && now - since > wait
            {
                self.waits.push(now - since);
            }
            job.dismiss(now);
            self.listings.note_change(now);
        }
    }

    // What the batch system answers.

    /// Takes in a submission that began at `since`, and gave the job's id or the system's refusal.
    pub(super) fn handle_submission(
        &mut self,
        number: u32,
        size: PilotSize,
        id: Result<String, String>,
        since: Seconds,
    ) {
        self.listings.note_change(since);
        self.is_submitting = false;
        match id {
            Ok(id) => {
                self.jobs.insert(number, PilotJob::queued(id, size, since));
            }
            Err(said) => {
                // A submission that times out may still have been taken.
                self.strays = None;
                self.strays_since = None;
                self.note_refusal(size, format!("{} refuses the job: {said}", self.queue.system), since);
            }
        }
    }

    /// If jobs are refused for a task's size or for having grown, the tasks that made them grow are given up, and not the host.
    fn note_refusal(&mut self, size: PilotSize, error: String, now: Seconds) {
        if self.whole_node().is_some() && !std::mem::replace(&mut self.is_whole_node_refused, true) {
            return;
        }
        let is_declared =
            size.memory_a_cpu > self.kills.most_memory_a_cpu() && Some(size.memory_a_cpu) > self.queue.memory_a_cpu();
        if is_declared && self.memory.note_refusal(size, self.largest_need, &error) {
            self.backoff = SubmitBackoff::new(now);
            return;
        }
        self.backoff.note_failure(error.clone(), now);
        let is_long = size.time > self.queue.usual_walltime();
        if self.backoff.has_given_up(now)
            && (self.kills.note_refusal(size, &error)
                || is_long && self.walltimes.note_refusal(size.time * (1.0 / WALLTIME_MARGIN), &error))
        {
            self.backoff = SubmitBackoff::new(now);
        }
    }

    pub(super) fn handle_inquiry(&mut self, number: u32, kill: Kill) {
        if let Some(job) = self.jobs.get_mut(&number) {
            job.set_kill(kill);
        }
    }

    /// Takes in a listing of the queue. Every job in `jobs` was submitted before the listing began.
    pub(super) fn handle_listing(&mut self, listing: Result<Vec<ListedJob>, String>, now: Seconds) {
        let system = self.queue.system;
        self.listings.note_listing(now);
        self.has_listing_failed = listing.is_err();
        let mut listing = match listing {
            Ok(listing) => BTreeMap::from_iter(listing.into_iter().map(|listed| (listed.id, listed.state))),
            Err(said) => return self.backoff.note_failure(format!("{system} does not list its queue: {said}"), now),
        };
        let mut refusals = Vec::new();
        for job in self.jobs.values_mut() {
            let state = listing.remove(job.id());
            if job.note_listing(state.as_ref(), now) {
                self.listings.note_change(now);
            }
            let is_hopeless = state.as_ref().is_some_and(|state| job.is_hopeless(state, now));
            match state {
                // HTCondor puts a job that it has evicted without warning back in the queue. Others' listings may be stale.
                Some(JobState::Waiting(_)) if system == BatchSystem::Condor && job.is_quiet(now) => job.dismiss(now),
                Some(JobState::Waiting(reason)) => job.set_waiting_reason(reason),
                Some(JobState::Stuck(said) | JobState::Blocked(said)) if is_hopeless => {
                    let PilotSize { cpus, time, .. } = job.size();
                    let error = format!("{system} will not start a job with cpus={cpus} and walltime={time}: {said}");
                    refusals.push((job.size(), error));
                    job.dismiss(now);
                }
                // HTCondor holds a job that it has killed.
                Some(JobState::Stuck(_)) if job.is_quiet(now) => job.dismiss(now),
                Some(JobState::Stuck(said) | JobState::Blocked(said)) => job.set_waiting_reason(Some(said)),
                Some(JobState::Started | JobState::Ended) | None => {}
            }
        }
        // Jobs that are stuck together count once, and several listings have agreed, so no quick try is worth making.
        if let Some((size, error)) = refusals.pop() {
            self.backoff.skip_quick_tries(now);
            self.note_refusal(size, error, now);
        }
        listing.retain(|_, state| *state != JobState::Ended);
        self.strays_since = (!listing.is_empty()).then(|| self.strays_since.unwrap_or(now));
        self.strays = Some(listing.into_keys().collect());
    }

    // What the pilots say, and are told.

    pub(super) fn has_mail(&self) -> bool {
        self.jobs.values().any(PilotJob::has_mail)
    }

    /// The unsent messages of every job, also of one that has none.
    pub(super) fn take_mail(&mut self) -> Vec<JobMail> {
        let take = |(&number, job): (_, &mut PilotJob)| JobMail {
            number,
            messages: job.take_mail(),
            is_gone: job.is_gone() && !job.needs_inquiry(),
        };
        self.jobs.iter_mut().map(take).collect()
    }

    /// Takes in a message from the job with this number. Gives the attempts that have ended with it.
    pub(super) fn handle_message(&mut self, number: u32, message: FromPilot, now: Seconds) -> Vec<EndedAttempt> {
        let Some(job) = self.jobs.get_mut(&number) else { return Vec::new() };
        job.mark_heard(now);
        match message {
            FromPilot::Hello { speed, grant } => {
                self.waits.extend(job.mark_running(speed, grant, now));
                Vec::new()
            }
            FromPilot::Ended(id, report) => {
                let was_proven = job.is_proven();
                let Some(order) = job.end_attempt(id, now) else { return Vec::new() };
                // The pilot is about to say that it leaves, and its free CPU must get no task meanwhile.
                if report.exit == LeaveReason::EndedBySystem.exit() {
                    job.dismiss(now);
                    if report.produced.saved.is_empty() {
                        job.add_victim(order.clone(), now);
                    }
                } else if report.exit == LeaveReason::OutOfMemory.exit() {
                    let kill = Kill { cause: KillCause::Memory, said: None };
                    self.kills.note(&order, &kill, job.size(), job.attempts().next().is_none());
                    self.news.push(format!("the pilot job {} {kill}", job.id()));
                }
                if !was_proven {
                    self.backoff = SubmitBackoff::new(now);
                }
                self.walltimes.note(&order, &report);
                vec![(order, *report)]
            }
            FromPilot::Leaving(fault) => {
                job.mark_leaving(now);
                self.listings.note_change(now);
                if let Some(fault) = fault {
                    self.backoff.note_failure(format!("in a pilot job, {fault}"), now);
                }
                job.evict_attempts("has left")
            }
            FromPilot::Progress(_) | FromPilot::Warning(_) => Vec::new(),
        }
    }

    /// Removes a job that is gone, once its last messages are read. `printed` is the end of its output.
    pub(super) fn remove_job(&mut self, number: u32, printed: Option<String>, now: Seconds) -> Vec<EndedAttempt> {
        let Some(mut job) = self.jobs.remove(&number) else { return Vec::new() };
        if job.is_unheard() {
            let cause = printed.as_deref().unwrap_or(match (self.transfers_files(), self.queue.system) {
                (Some(true), _) => "it was cancelled, or its files could not be transferred",
                (_, BatchSystem::Condor) => {
                    "it was cancelled, or the nodes do not share the disk; give the queue `transfer=\"yes\"` if they do not"
                }
                _ => "it was cancelled, or the nodes do not share the disk; a `disk` can name a `datadir` that they do",
            });
            self.backoff.note_failure(format!("the job {} ended before it was heard from: {cause}", job.id()), now);
        } else if job.is_proven() {
            // The job's place may be what a refused one lacked.
            self.backoff = SubmitBackoff::new(now);
        }
        let (kill, victims) = job.take_victims();
        for order in victims.iter().filter(|order| self.sweeps.contains_key(&order.sweep)) {
            self.kills.note(order, &kill, job.size(), victims.len() == 1);
        }
        if !victims.is_empty() {
            self.news.push(format!("the pilot job {} {kill}", job.id()));
        }
        job.evict_attempts(&kill.to_string())
    }

    /// Shows jobs that the login host is alive, and gives up on those that do not show the same.
    pub(super) fn check_heartbeats(&mut self, now: Seconds) -> Vec<EndedAttempt> {
        let mut ended = Vec::new();
        for job in self.jobs.values_mut() {
            if job.has_fallen_silent(now) {
                for (order, report) in job.evict_attempts("has fallen silent") {
                    job.add_victim(order.clone(), now);
                    ended.push((order, report));
                }
                job.dismiss(now);
            } else {
                job.send_heartbeat_if_due(now);
                if job.has_just_gone_quiet(now) {
                    self.listings.note_change(now);
                }
            }
        }
        ended
    }
}

#[cfg(test)]
mod tests;
