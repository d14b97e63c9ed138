//! The attempts that run on this machine, as the agent's other threads see them: here they are sampled, paused, evicted
//! and stopped.
//!
//! A task leads its own process group. Its pid stays reserved until it is reaped, which happens only after it has left
//! this table, so a signal can never reach a stranger.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, thread};

use gleaner_collectors::{ContentionSample, Process, Snapshot, Usage};
use gleaner_model::{AttemptId, Seconds};
use gleaner_protocol::{Activity, ActivityMeter, AttemptProgress, Exit, Order, Timeouts};
use rustix::process::{Pid, Signal, WaitOptions, getpid, waitpid};

use super::checkpoint::{self, CheckpointFiles};
use super::cpu_wait::{CpuSample, CpuWait};
use super::spawn::ProcessSpec;
use super::warm::waits_for_next_sweep;
use super::watchdog::Watchdog;
use crate::diagnostics::warn_of;
use crate::platform::cores::{self, Cpus};
use crate::platform::processes::{self, TaskProcesses, is_builder, is_task_child, signal_each};
use crate::platform::{KILL_GRACE, POLL_INTERVAL};

/// A guest that is found asleep keeps this share of its demand, so a moment's rest gives its CPU to no other.
const DEMAND_KEPT: f64 = 0.9;
/// A process can fork just as it is being paused, so its task's processes are listed again, up to this often.
const MOST_PAUSE_PASSES: usize = 5;

#[derive(Default)]
pub(crate) struct Guests {
    table: Mutex<BTreeMap<AttemptId, Guest>>,
    /// True once no process may start. It is read-locked while a child exists that the table does not show.
    is_closed: RwLock<bool>,
    /// The CPUs that a task starts on, once guests have been kept from any.
    cpus: Mutex<Option<Cpus>>,
}

struct Guest {
    order: Arc<Order>,
    /// The task's processes and when the first one started, once it has.
    started: Option<(TaskProcesses, Instant)>,
    has_exited: bool,
    /// The order's timeouts, by the service's latest word.
    timeouts: Timeouts,
    /// The time that owners have taken from the task, by which its timeout is longer.
    credit: Seconds,
    activity: ActivityMeter,
    /// The task's wait for a CPU, by a clock that stands still in a pause.
    cpu_wait: CpuWait,
    /// How many threads the task has lately wanted to run.
    cpu_demand: f64,
    pause: Option<Pause>,
    /// The length of the pauses that are over.
    paused_before: Duration,
    /// The bytes that the task is expected to take.
    promised_memory: u64,
    /// The bytes that it had at the latest sample.
    resident_memory: u64,
    /// Why the task has been told to end, if it has.
    stopped: Option<Exit>,
    /// The thread that waits for the task's checkpoint, and the time by which that must be whole.
    saving: Option<JoinHandle<Option<CheckpointFiles>>>,
    save_by: Option<Instant>,
}

struct Pause {
    since: Instant,
    members: Vec<Process>,
}

/// What is known of a guest when it leaves the table.
#[derive(Default)]
pub(crate) struct GuestOutcome {
    /// Why the task was ended, if it was.
    pub(super) stopped: Option<Exit>,
    pub(super) cpu_wait: CpuWait,
    pub(super) paused: Seconds,
}

/// Where a guest stands that is still in the table.
#[derive(Default)]
pub(super) struct GuestStatus {
    /// The time since the task started, less what it has spent paused or waiting for a CPU that owners had.
    pub(super) own_time: Duration,
    pub(super) is_paused: bool,
    /// The task has been told to end.
    pub(super) is_stopped: bool,
    /// The task has been asked for a checkpoint, and still has time for that.
    pub(super) is_saving: bool,
}

/// The memory that would be freed if one guest left.
pub(crate) struct GuestMemory {
    pub(crate) order: Arc<Order>,
    pub(crate) size: u64,
    pub(crate) is_leaving: bool,
}

impl Guest {
    fn processes(&self) -> Option<TaskProcesses> {
        self.started.map(|(processes, _)| processes)
    }

    /// Whether the task has started, has not exited, and has not been told to end.
    fn is_active(&self) -> bool {
        self.started.is_some() && self.stopped.is_none() && !self.has_exited
    }

    /// When the task times out, if it goes on as now.
    fn deadline(&self) -> Option<Instant> {
        let (_, started) = self.started.filter(|_| self.is_active() && self.pause.is_none())?;
        started.checked_add(self.time_allowed()?.duration().saturating_add(self.paused_before))
    }

    /// For how long the task may run, pauses aside.
    fn time_allowed(&self) -> Option<Seconds> {
        match &self.timeouts.predicted {
            // A prediction leaves out every wait for a CPU, also one for other guests, so its limit must too.
            Some(limit) => Some(limit.time + self.credit.max(self.activity.starved())),
            None => Some(self.timeouts.fixed? + self.credit),
        }
    }

    fn paused_for(&self) -> Duration {
        self.paused_before + self.pause.as_ref().map_or(Duration::ZERO, |pause| pause.since.elapsed())
    }

    fn resume(&mut self) {
        self.paused_before = self.paused_for();
        if let Some(pause) = self.pause.take()
            && let Some(processes) = self.processes()
        {
            // Children go first, so that no parent finds one stopped.
            signal_each(pause.members.iter().rev(), Signal::CONT);
            processes.signal_group(Signal::CONT);
        }
    }

    /// Notes why the task is to end, and resumes it for that. Gives its processes, unless it has none yet or was told
    /// before, in which case the first reason stands.
    fn mark_stopped(&mut self, why: Exit) -> Option<TaskProcesses> {
        if self.stopped.is_some() {
            return None;
        }
        self.stopped = Some(why);
        self.resume();
        self.processes()
    }

    fn is_out_of_time_to_save(&self) -> bool {
        self.save_by.is_some_and(|time| time <= Instant::now())
    }
}

impl Guests {
    fn table(&self) -> MutexGuard<'_, BTreeMap<AttemptId, Guest>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table().is_empty()
    }

    /// The attempts whose orders are wanted.
    pub(crate) fn attempts(&self, is_wanted: impl Fn(&Order) -> bool) -> Vec<AttemptId> {
        self.table().iter().filter(|(_, guest)| is_wanted(&guest.order)).map(|(&attempt, _)| attempt).collect()
    }

    // A guest's life, in order. All but `add` are called by the attempt's own thread.

    /// Adds an attempt before its thread starts, so that it can be stopped from now on.
    pub(crate) fn add(&self, order: &Arc<Order>, promised_memory: u64) {
        let guest = Guest {
            order: order.clone(),
            started: None,
            has_exited: false,
            timeouts: order.timeouts(),
            credit: Seconds::ZERO,
            activity: ActivityMeter::default(),
            cpu_wait: CpuWait::default(),
            cpu_demand: order.cpus.into(),
            pause: None,
            paused_before: Duration::ZERO,
            promised_memory,
            resident_memory: 0,
            stopped: None,
            saving: None,
            save_by: None,
        };
        self.table().insert(order.attempt, guest);
    }

    /// Starts the task's first process, unless the attempt has been stopped meanwhile.
    pub(super) fn start(&self, attempt: AttemptId, spec: &ProcessSpec) -> io::Result<TaskProcesses> {
        let is_closed = self.is_closed.read().unwrap_or_else(PoisonError::into_inner);
        if *is_closed || self.table().get(&attempt).is_none_or(|guest| guest.stopped.is_some()) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if let Some(cpus) = &*self.cpus.lock().unwrap_or_else(PoisonError::into_inner) {
            // The process inherits them from this thread.
            cores::set_affinity(0, cpus);
        }
        let processes = TaskProcesses::new(attempt, spec.spawn()?);
        if let Some(guest) = self.table().get_mut(&attempt) {
            guest.started = Some((processes, Instant::now()));
            if guest.stopped.is_some() {
                processes.signal_group(Signal::KILL);
            }
        }
        Ok(processes)
    }

    pub(super) fn status(&self, attempt: AttemptId) -> GuestStatus {
        let table = self.table();
        let Some(guest) = table.get(&attempt) else {
            return GuestStatus { is_stopped: true, ..GuestStatus::default() };
        };
        let elapsed = guest.started.map_or(Duration::ZERO, |(_, started)| started.elapsed());
        GuestStatus {
            own_time: elapsed.saturating_sub(guest.paused_for()).saturating_sub(guest.cpu_wait.waited().duration()),
            is_paused: guest.pause.is_some(),
            is_stopped: guest.stopped.is_some(),
            is_saving: guest.saving.as_ref().is_some_and(|saving| !saving.is_finished()),
        }
    }

    /// Notes that the leader has exited, and waits for a checkpoint under way. Gives its files if they are whole.
    pub(super) fn await_checkpoint(&self, attempt: AttemptId) -> Option<CheckpointFiles> {
        let mut table = self.table();
        let guest = table.get_mut(&attempt)?;
        guest.has_exited = true;
        let saving = guest.saving.take()?;
        drop(table);
        saving.join().ok()?
    }

    /// Takes the attempt out of the table, and then runs `reap`, before any other thread could reap its leader.
    pub(crate) fn remove<T>(&self, attempt: AttemptId, reap: impl FnOnce() -> T) -> (GuestOutcome, T) {
        let _unlisted_child = self.is_closed.read();
        let guest = self.table().remove(&attempt);
        let outcome = guest.map(|mut guest| {
            guest.resume();
            GuestOutcome { paused: guest.paused_for().into(), stopped: guest.stopped, cpu_wait: guest.cpu_wait }
        });
        (outcome.unwrap_or_default(), reap())
    }

    // Sampling.

    /// Visits each guest that has processes in the snapshot.
    fn with_members(&self, snapshot: &Snapshot, mut visit: impl FnMut(&mut Guest, &[Process])) {
        let tasks = Vec::from_iter(self.table().values().filter_map(Guest::processes));
        for (task, members) in tasks.iter().zip(TaskProcesses::members_of_each(&tasks, snapshot)) {
            if !members.is_empty()
                && let Some(guest) = self.table().get_mut(&task.attempt())
            {
                visit(guest, &members);
            }
        }
    }

    /// Notes each task's memory, activity and wait for a CPU, and lengthens its timeout by the time that owners took from it.
    /// Other agents on this machine run guests in `other_slots`, which can hold these up too.
    pub(crate) fn sample(&self, snapshot: &Snapshot, owners: &Usage, other_slots: u32) {
        let mut unpaused = 0;
        let mut wanted_cpus = other_slots;
        for guest in self.table().values().filter(|guest| guest.pause.is_none()) {
            unpaused += 1;
            wanted_cpus = guest.order.cpus.max(1).saturating_add(wanted_cpus);
        }
        let cores = f64::from(snapshot.cores);
        let contention = CpuWait::contention(owners, snapshot.cores, wanted_cpus);
        let lost = 1.0 - (cores * (1.0 - owners.utilization()) / f64::from(unpaused).clamp(1.0, cores)).min(1.0);
        self.with_members(snapshot, |guest, members| {
            guest.resident_memory = members.iter().map(|member| member.resident).sum();
            let Some((_, started)) = guest.started.filter(|_| guest.pause.is_none()) else { return };
            let ran = Seconds::from(started.elapsed().saturating_sub(guest.paused_before));
            let sample = CpuSample::of(members);
            if sample.is_runnable {
                guest.credit += Seconds(owners.seconds).min(ran - guest.cpu_wait.ran()).max(Seconds::ZERO) * lost;
            }
            guest.activity.note(ran, sample.cpu, sample.is_runnable, || processes::bytes_written(members));
            guest.cpu_wait.note(ran, sample, guest.order.cpus.max(1), contention);
        });
    }

    /// How far each task had come at the latest sample.
    pub(crate) fn progress(&self) -> Vec<AttemptProgress> {
        let progress = |(&attempt, guest): (_, &Guest)| {
            let paused = guest.paused_for().into();
            let activity = guest.activity.activity();
            AttemptProgress {
                attempt,
                ran: guest.cpu_wait.ran() + paused,
                yielded: guest.cpu_wait.surely_waited() + paused,
                is_yielding: guest.pause.is_some(),
                // A task of several threads can use a whole CPU and still be held up by owners.
                activity: Activity { own_time: activity.own_time.min(guest.cpu_wait.ran() - guest.credit), ..activity },
            }
        };
        self.table().iter().map(progress).filter(|progress| progress.ran > Seconds::ZERO).collect()
    }

    /// The bytes that guests are expected to take yet.
    pub(crate) fn unclaimed_memory(&self) -> u64 {
        let unclaimed = |guest: &Guest| guest.promised_memory.saturating_sub(guest.resident_memory);
        self.table().values().map(unclaimed).fold(0, u64::saturating_add)
    }

    pub(crate) fn memory_use(&self, snapshot: &Snapshot) -> Vec<GuestMemory> {
        let mut all = Vec::new();
        self.with_members(snapshot, |guest, members| {
            let size = members.iter().map(Process::own_memory).sum();
            all.push(GuestMemory { order: guest.order.clone(), size, is_leaving: !guest.is_active() });
        });
        all
    }

    pub(crate) fn pids(&self) -> BTreeMap<AttemptId, Vec<i32>> {
        self.of_each(|members| members.iter().map(|member| member.pid).collect())
    }

    /// The bytes that each guest has moved to and from disks.
    pub(crate) fn disk_bytes(&self) -> BTreeMap<AttemptId, u64> {
        self.of_each(|members| processes::disk_bytes(members).unwrap_or(0))
    }

    /// Something about the present processes of each guest that has any.
    fn of_each<T>(&self, measure: impl Fn(&[Process]) -> T) -> BTreeMap<AttemptId, T> {
        let mut measures = BTreeMap::new();
        if let Ok(snapshot) = Snapshot::take() {
            self.with_members(&snapshot, |guest, members| {
                measures.insert(guest.order.attempt, measure(members));
            });
        }
        measures
    }

    /// Reaps orphans that were handed to the agent and have exited. Its own helpers are waited for where they are started.
    pub(crate) fn reap_orphans(&self, snapshot: &Snapshot) {
        let Ok(_no_unlisted_child) = self.is_closed.try_write() else { return };
        let leaders = Vec::from_iter(self.table().values().filter_map(Guest::processes).map(TaskProcesses::leader));
        let agent = getpid().as_raw_pid();
        let zombies = snapshot.processes.iter().filter(|process| process.zombie && is_task_child(process, agent));
        for orphan in zombies.filter_map(|process| Pid::from_raw(process.pid)).filter(|pid| !leaders.contains(pid)) {
            // This fails only if the orphan has been reaped since the snapshot.
            waitpid(Some(orphan), WaitOptions::NOHANG).ok();
        }
    }

    // Pausing, which makes way for owners and for urgent attempts.

    /// Has tasks start on these CPUs from now on.
    pub(crate) fn start_on(&self, cpus: Cpus) {
        *self.cpus.lock().unwrap_or_else(PoisonError::into_inner) = Some(cpus);
    }

    pub(crate) fn note_cpu_demand(&self, sight: &ContentionSample) {
        self.with_members(&sight.guests, |guest, members| {
            let threads: u32 = members.iter().filter_map(|member| sight.runnable.get(&member.pid)).sum();
            if guest.pause.is_none() {
                guest.cpu_demand = (guest.cpu_demand * DEMAND_KEPT).max(threads.into());
            }
        });
    }

    /// The threads that the guests which are not paused want to run.
    pub(crate) fn cpu_demand(&self) -> u32 {
        let table = self.table();
        let unpaused = table.values().filter(|guest| guest.pause.is_none());
        unpaused.map(|guest| guest.cpu_demand).sum::<f64>().round() as u32
    }

    /// Lets the oldest guests run that fit in `limit` CPUs, and pauses the rest. A limit of 0 pauses even those that
    /// sleep. Those that are leaving must run. Says whether any is paused, but for the `displaced`, which always are.
    /// There is a `watchdog` for as long as any guest is paused.
    pub(crate) fn limit_cpus(
        &self,
        limit: Option<u32>,
        displaced: &[AttemptId],
        watchdog: &mut Option<Watchdog>,
    ) -> bool {
        let mut table = self.table();
        let mut active = Vec::from_iter(table.values_mut().filter(|guest| guest.is_active()));
        active.sort_by_key(|guest| guest.started.map(|(_, started)| started));
        let mut cpus_left = limit.unwrap_or(u32::MAX);
        let mut to_pause = Vec::new();
        let mut is_any_paused = false;
        for guest in active {
            let is_displaced = displaced.contains(&guest.order.attempt);
            let demand = guest.cpu_demand.round() as u32;
            if demand <= cpus_left && limit != Some(0) && !is_displaced {
                cpus_left -= demand;
                guest.resume();
            } else {
                is_any_paused |= !is_displaced;
                if guest.pause.is_none() {
                    to_pause.extend(guest.processes());
                }
            }
        }
        drop(table);
        if !is_any_paused && displaced.is_empty() {
            *watchdog = None;
        } else if !to_pause.is_empty() {
            if watchdog.is_none() {
                match Watchdog::start() {
                    Ok(started) => *watchdog = Some(started),
                    Err(error) => warn_of("cannot start the watchdog for paused tasks", &error),
                }
            }
            for _ in 0..MOST_PAUSE_PASSES {
                if !self.pause(&to_pause, watchdog) {
                    break;
                }
            }
        }
        is_any_paused
    }

    /// Stops the tasks' processes. Says whether it found one that was not stopped yet.
    fn pause(&self, tasks: &[TaskProcesses], watchdog: &mut Option<Watchdog>) -> bool {
        let members_of_each = match Snapshot::take() {
            Ok(snapshot) => TaskProcesses::members_of_each(tasks, &snapshot),
            // Without `/proc`, only each task's group can be signalled.
            Err(_) => vec![Vec::new(); tasks.len()],
        };
        let mut table = self.table();
        let mut has_found = false;
        for (task, mut members) in tasks.iter().zip(members_of_each) {
            let Some(guest) = table.get_mut(&task.attempt()).filter(|guest| guest.is_active()) else { continue };
            let pause = guest.pause.get_or_insert_with(|| Pause { since: Instant::now(), members: Vec::new() });
            members.retain(|member| pause.members.iter().all(|known| known.pid != member.pid));
            if let Some(watchdog) = watchdog {
                watchdog.watch(&members);
            }
            task.signal_group(Signal::STOP);
            signal_each(&members, Signal::STOP);
            has_found |= !members.is_empty();
            pause.members.extend(members);
        }
        has_found
    }

    // Ending.

    /// Ends all of the attempt's processes: TERM, then KILL. A task that is saving gets no more time.
    pub(crate) fn stop(self: &Arc<Self>, attempt: AttemptId, why: Exit) {
        let mut table = self.table();
        let Some(guest) = table.get_mut(&attempt) else { return };
        guest.save_by = Some(Instant::now());
        let Some(task) = guest.mark_stopped(why) else { return };
        let guests = self.clone();
        if thread::Builder::new().spawn(move || guests.terminate(task)).is_err() {
            task.signal_group(Signal::KILL);
        }
    }

    fn terminate(&self, task: TaskProcesses) {
        let mut escaped = task.members();
        escaped.retain(|process| !task.is_in_group(process));
        for signal in [Signal::TERM, Signal::KILL] {
            // The lock is held until the signal is sent, so that the leader is not reaped meanwhile.
            let table = self.table();
            if table.contains_key(&task.attempt()) {
                task.signal_group(signal);
            }
            drop(table);
            signal_each(&escaped, signal);
            thread::sleep(KILL_GRACE);
        }
    }

    /// Ends the attempt through no fault of its own. If it saves checkpoints, it has its grace to do so, up to `most`.
    /// A second call can only shorten that time.
    pub(crate) fn evict(self: &Arc<Self>, attempt: AttemptId, reason: &str, most: Duration) {
        let why = Exit::Evicted(reason.into());
        let mut table = self.table();
        // A task that has just finished keeps its result.
        let Some(guest) = table.get_mut(&attempt).filter(|guest| !guest.has_exited) else { return };
        let Some(grace) = guest.order.checkpoint.as_ref().map(|checkpoint| checkpoint.grace.duration()) else {
            drop(table);
            return self.stop(attempt, why);
        };
        if let Some(time) = Instant::now().checked_add(grace.min(most)) {
            guest.save_by = Some(guest.save_by.map_or(time, |earlier| earlier.min(time)));
        }
        let Some(task) = guest.mark_stopped(why) else { return };
        let guests = self.clone();
        let order = guest.order.clone();
        let is_late = move || guests.table().get(&attempt).is_none_or(Guest::is_out_of_time_to_save);
        match thread::Builder::new().spawn(move || checkpoint::take(&order, task, is_late)) {
            Ok(saving) => guest.saving = Some(saving),
            Err(error) => {
                warn_of("cannot start a thread to wait for a checkpoint", &error);
                task.signal_group(Signal::KILL);
            }
        }
    }

    /// Evicts at the service's wish, and so with all of the task's grace.
    pub(crate) fn evict_as_told(self: &Arc<Self>, attempt: AttemptId) {
        self.evict(attempt, "it is to go on elsewhere or later", Duration::MAX);
    }

    /// Evicts each attempt whose order is wanted.
    pub(crate) fn evict_all(self: &Arc<Self>, is_wanted: impl Fn(&Order) -> bool, reason: &str, most: Duration) {
        for attempt in self.attempts(is_wanted) {
            self.evict(attempt, reason, most);
        }
    }

    pub(crate) fn set_timeouts(&self, attempt: AttemptId, timeouts: Timeouts) {
        if let Some(guest) = self.table().get_mut(&attempt) {
            guest.timeouts = timeouts;
        }
    }

    /// When the first task times out, if all go on as now.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.table().values().filter_map(Guest::deadline).min()
    }

    pub(crate) fn stop_overdue(self: &Arc<Self>) {
        let is_overdue = |guest: &&Guest| guest.deadline().is_some_and(|deadline| deadline <= Instant::now());
        let ending = |guest: &Guest| {
            (guest.order.attempt, guest.timeouts.predicted.clone().map_or(Exit::TimedOut, Exit::Overran))
        };
        let overdue = Vec::from_iter(self.table().values().filter(is_overdue).map(ending));
        for (attempt, exit) in overdue {
            self.stop(attempt, exit);
        }
    }

    /// Ends every descendant of the agent, and lets no more start.
    pub(crate) fn end_all(&self) {
        *self.is_closed.write().unwrap_or_else(PoisonError::into_inner) = true;
        let descendants =
            || processes::trees(|process| process.parent == getpid().as_raw_pid() && !is_builder(process));
        for signal in [Signal::TERM, Signal::KILL, Signal::KILL] {
            let began = Instant::now();
            for task in self.table().values().filter_map(Guest::processes) {
                task.signal_group(signal);
            }
            signal_each(&descendants(), signal);
            while began.elapsed() < KILL_GRACE {
                if descendants().is_empty() && self.table().values().all(|guest| guest.started.is_none()) {
                    return;
                }
                thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Kills what tasks have left behind in sessions or groups of their own, unless a task is running.
    pub(crate) fn kill_strays(&self) {
        let agent = getpid().as_raw_pid();
        if self.is_empty() {
            let is_stray = |process: &Process| {
                is_task_child(process, agent) && !is_builder(process) && !waits_for_next_sweep(process)
            };
            signal_each(&processes::trees(is_stray), Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use gleaner_protocol::TimeLimit;

    use super::*;

    /// The whole seconds allowed to a task that has had no CPU for four, in which owners used `busy` of two cores' eight.
    fn time_allowed_after(order: &Order, runnable: bool, busy: f64) -> u64 {
        let guests = Guests::default();
        guests.add(&Arc::new(order.clone()), 0);
        let task = TaskProcesses::new(AttemptId(0), Pid::from_raw(i32::MAX).unwrap());
        let started = Instant::now().checked_sub(Duration::from_secs(4)).unwrap();
        guests.table().get_mut(&AttemptId(0)).unwrap().started = Some((task, started));
        let processes = vec![
            Process { pid: i32::MAX, ..Process::default() },
            Process { pid: i32::MAX - 1, parent: i32::MAX, runnable, ..Process::default() },
        ];
        guests.sample(
            &Snapshot { at: 0.0, cores: 2, idle: 0.0, processes },
            &Usage { seconds: 4.0, busy, ..Usage::default() },
            0,
        );
        guests.table()[&AttemptId(0)].time_allowed().unwrap().duration().as_secs()
    }

    #[test]
    fn time_taken_by_owners_lengthens_a_timeout_only_for_a_task_that_wants_a_cpu() {
        let order = Order { timeout: Some(Seconds(10.0)), ..crate::examples::order(0) };
        let cases = [(true, 4.0), (true, 3.0), (true, 2.0), (false, 4.0)];
        assert_eq!(cases.map(|(runnable, busy)| time_allowed_after(&order, runnable, busy)), [14, 12, 10, 10]);
    }

    #[test]
    fn any_wait_for_a_cpu_lengthens_a_limit_that_comes_from_a_prediction() {
        let time_limit = Some(TimeLimit { time: Seconds(10.0), basis: String::new() });
        let order = Order { time_limit, ..crate::examples::order(0) };
        assert!(time_allowed_after(&order, true, 4.0) >= 14 && time_allowed_after(&order, true, 0.0) >= 14);
        assert_eq!(time_allowed_after(&order, false, 4.0), 10);
    }

    #[test]
    fn what_is_learned_of_a_task_does_not_depend_on_its_gpus() {
        let order = Arc::new(crate::examples::order(0));
        let granted = order.clone().granted(Some(gleaner_model::GpuGrant::default()));
        assert!(granted.env != order.env && granted.task_key() == order.task_key());
    }
}
