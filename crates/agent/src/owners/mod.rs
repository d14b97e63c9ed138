//! Protects the host's owners: whether guests are welcome, and to how many CPUs, how much memory and which GPUs.
//!
//! Start reading at [`OwnerGuard::check`], which the main loop calls several times a second. `gpus` has a thread of its
//! own, and `sampler` measures the owners' load for the service's forecasts.

mod away;
mod cpu_limit;
mod disk_limit;
pub(crate) mod gpus;
mod hyperthreads;
mod memory_budget;
mod sampler;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use away::AwayRequests;
use cpu_limit::CpuLimiter;
use disk_limit::DiskLimiter;
use gleaner_collectors::{ContentionMonitor, GuestAnnouncement, Snapshot};
use gleaner_model::Seconds;
use gleaner_protocol::{Exit, Unavailability};
use hyperthreads::CoreKeeper;
pub(crate) use memory_budget::{MemoryBudget, MemoryFit};
pub(crate) use sampler::LoadSampler;

use crate::agent::Agent;
use crate::platform::clock::{thread_time, uptime};
use crate::platform::memory::{MemoryGauge, MemorySupply};
use crate::platform::scope;
use crate::run::Watchdog;

/// The time between checks: while guests may hold owners up, while they only need memory, and with none running.
const INTERVAL_WHILE_CONTENDING: Duration = Duration::from_millis(125);
const INTERVAL_WHILE_BUSY: Duration = Duration::from_millis(250);
const INTERVAL_WHILE_IDLE: Duration = Duration::from_millis(750);
/// Checks take at most one part in so many of a CPU.
const CPU_SHARE_DIVISOR: u32 = 30;
/// While owners need every CPU, checks and samples each take at most one part in so many of one, unless that would put
/// checks or samples further apart than these. The service gives up on an agent that sends no sample for 20 s.
const CPU_SHARE_DIVISOR_WHILE_PAUSED: u32 = 300;
const LONGEST_BETWEEN_CHECKS: Duration = Duration::from_secs(4);
const LONGEST_BETWEEN_SAMPLES: Duration = Duration::from_secs(10);
const DISK_CHECK_INTERVAL: Seconds = Seconds(2.0);

pub(crate) struct OwnerGuard {
    /// Watches who waits for a CPU. It is needed only where priority does not protect owners.
    lookout: Option<ContentionMonitor>,
    /// The CPUs that guests may run on, once that is known.
    cpus: u32,
    limiter: CpuLimiter,
    core_keeper: CoreKeeper,
    disk_limiter: DiskLimiter,
    memory_gauge: MemoryGauge,
    watchdog: Option<Watchdog>,
    /// Shows other users' agents how many threads this one's guests want to run.
    banner: GuestAnnouncement,
    away_requests: AwayRequests,
    disks_checked: Seconds,
}

impl OwnerGuard {
    /// `has_priority` says that priority alone keeps guests from holding owners up.
    pub(crate) fn new(has_priority: bool) -> Self {
        Self {
            lookout: (!has_priority).then(ContentionMonitor::default),
            cpus: 0,
            limiter: CpuLimiter::default(),
            core_keeper: CoreKeeper::default(),
            disk_limiter: DiskLimiter::default(),
            memory_gauge: MemoryGauge::default(),
            watchdog: None,
            banner: GuestAnnouncement::default(),
            away_requests: AwayRequests::new(),
            disks_checked: Seconds::ZERO,
        }
    }

    /// The CPUs that guests may have so as not to hold owners up, or `None` while they may have them all.
    pub(crate) fn cpu_limit(&self) -> Option<u32> {
        self.limiter.limit().into_iter().chain(self.core_keeper.cpu_limit()).min()
    }

    /// Pauses, resumes and evicts guests as the owners need, and sets how many may start. Returns the time until the
    /// next check.
    pub(crate) fn check(&mut self, agent: &Arc<Agent>) -> Duration {
        let began = thread_time();
        let guests = agent.guests();
        let had_guests = !guests.is_empty();
        let (config, configured_at) = agent.state().config();
        let is_login_host = config.batch.is_some();
        let is_out_of_hours = config.closed.iter().any(|&(from, to)| (from..to).contains(&(uptime() - configured_at)));
        let away_request = if is_login_host { None } else { self.away_requests.current() };
        if let Some(reason) = &away_request {
            guests.evict_all(|_| true, reason, Duration::MAX);
        } else if is_out_of_hours {
            // A task that saves no checkpoint is only paused, so that its work is not lost.
            guests.evict_all(|order| order.checkpoint.is_some(), "the host's available hours are over", Duration::MAX);
        }
        let is_contending = self.watch_cpu_contention(agent, had_guests && !is_out_of_hours);
        let limit = if is_out_of_hours { Some(0) } else { self.limiter.limit() };
        let mut displaced = agent.state().attempts().queue().displaced(config.slots);
        displaced.extend(self.disk_limiter.check(guests));
        self.core_keeper.check(guests);
        let is_any_paused = guests.limit_cpus(limit, &displaced, &mut self.watchdog);
        self.banner.show(guests.cpu_demand());
        keep_memory_reserve(
            agent,
            if is_login_host { None } else { self.memory_gauge.read(config.reserve) },
            limit != Some(0),
        );
        self.check_disk_space(agent);

        let mut state = agent.state();
        // A newer configuration has a check of its own coming, and nothing may start before that.
        if state.config().1 == configured_at {
            let has_guests = !guests.is_empty();
            let scheduled =
                |reason: &str| Some(Unavailability { reason: reason.into(), is_scheduled: true, is_requested: false });
            let sudden = |reason, is_requested| Some(Unavailability { reason, is_scheduled: false, is_requested });
            let unavailability = if let Some(reason) = away_request {
                sudden(reason, true)
            } else if is_out_of_hours {
                scheduled(Unavailability::OUT_OF_HOURS)
            } else if let Some(reason) = state.shortage(has_guests) {
                sudden(reason, false)
            } else if limit == Some(0) && !has_guests {
                // The service then takes back what is queued here, and may find it another host.
                scheduled("its owners need every CPU")
            } else {
                None
            };
            let slots = if is_any_paused { 0 } else { config.slots.min(limit.unwrap_or(u32::MAX)) };
            state.set_availability(slots, unavailability);
            agent.start_due(&mut state);
        }
        // The agent competes with owners too, and guests that are all paused can do no harm.
        let interval = if guests.is_empty() || limit == Some(0) {
            INTERVAL_WHILE_IDLE
        } else if is_contending {
            INTERVAL_WHILE_CONTENDING
        } else {
            INTERVAL_WHILE_BUSY
        };
        let cost = thread_time().saturating_sub(began);
        interval
            .max((cost * CPU_SHARE_DIVISOR).min(INTERVAL_WHILE_IDLE))
            .max(rest_for_owners(self.limiter.limit(), cost).min(LONGEST_BETWEEN_CHECKS))
    }

    /// Shows the limiter how owners and guests share the CPUs. Says whether guests may be holding owners up.
    fn watch_cpu_contention(&mut self, agent: &Agent, has_guests: bool) -> bool {
        let Some(lookout) = &mut self.lookout else { return false };
        let is_limited = self.limiter.limit().is_some();
        if !(is_limited || has_guests && ContentionMonitor::is_anyone_waiting(self.cpus)) {
            lookout.reset();
            self.limiter.note_no_contention();
        } else if is_limited && lookout.glance().is_some_and(|left| self.limiter.stays_closed_with(left)) {
            lookout.reset();
        } else if let Ok(sight) = lookout.sample() {
            agent.guests().note_cpu_demand(&sight);
            if let Some(contest) = sight.contention {
                self.cpus = contest.cpus;
                self.limiter.note(contest, sight.guests.at);
            }
        }
        is_limited || has_guests
    }

    /// Looks at the disks on the file thread, as a file server that hangs must not hold up these checks. The count of
    /// the kernel's kills is read just as often.
    fn check_disk_space(&mut self, agent: &Arc<Agent>) {
        if uptime() - self.disks_checked < DISK_CHECK_INTERVAL {
            return;
        }
        let mut state = agent.state();
        let Some(mut check) = state.disks_mut().begin_check() else { return };
        self.disks_checked = uptime();
        state.memory_mut().count_oom_kills();
        let folders = Vec::from_iter(state.record().folders().map(PathBuf::from));
        let own = agent.clone();
        agent.files().run(move || {
            check.run(folders);
            own.state().disks_mut().end_check(check);
        });
    }
}

/// The least time between two pieces of the agent's own work that each `cost` so much, under a limit on guests' CPUs.
fn rest_for_owners(cpu_limit: Option<u32>, cost: Duration) -> Duration {
    match cpu_limit {
        Some(0) => cost * CPU_SHARE_DIVISOR_WHILE_PAUSED,
        _ => Duration::ZERO,
    }
}

/// Evicts guests if the owners' reserve of memory is being used. They can take more only if they `may_run`.
fn keep_memory_reserve(agent: &Agent, supply: Option<MemorySupply>, may_run: bool) {
    let guests = agent.guests();
    agent.state().memory_mut().note(supply);
    if let Some(supply) = supply.filter(|_| may_run) {
        scope::limit_guest_memory(supply);
    }
    let Some(supply) = supply.filter(|supply| supply.room < 0 && !guests.is_empty()) else { return };
    let memory_use = Snapshot::take().map_or(Vec::new(), |snapshot| guests.memory_use(&snapshot));
    // With half of the reserve gone, there is no time for checkpoints.
    let time = if supply.room < -supply.reserve / 2 { Duration::ZERO } else { Duration::MAX };
    for guest in memory_use.iter().filter(|guest| guest.is_leaving) {
        // A guest that is leaving has its reason already, so this only shortens its time.
        guests.evict(guest.order.attempt, "", time);
    }
    let evictions = agent.state().memory_mut().evictions(memory_use);
    for (attempt, exit) in evictions {
        match exit {
            Exit::Evicted(reason) => guests.evict(attempt, &reason, time),
            exit => guests.stop(attempt, exit),
        }
    }
}
