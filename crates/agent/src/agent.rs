//! What the agent's threads share, and the threads that run attempts.

use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use gleaner_protocol::{AttemptReport, Exit, Order, ProducedFiles, WorkerConfig};

use crate::batch::{PilotManager, leaves_orphans};
use crate::diagnostics::warn_of;
use crate::files::{FileThread, FolderPool, disk};
use crate::main_loop::{Shutdown, Wakeup};
use crate::platform::{KILL_GRACE, POLL_INTERVAL, SHUTDOWN_LAG, priority};
use crate::run::{self, Guests};
use crate::session::{AgentRecord, AttemptResult};
use crate::state::{AgentState, DueAttempt};

/// A thread that holds the lock on the state may call `Guests`, which has a lock of its own, but not the reverse.
pub(crate) struct Agent {
    state: Mutex<AgentState>,
    guests: Arc<Guests>,
    files: FileThread,
    folders: Arc<FolderPool>,
    wake_main_loop: Sender<Wakeup>,
    wake_gpu_watcher: Sender<()>,
}

impl Agent {
    /// `spooled` are the results that an earlier agent of this session left.
    pub(crate) fn new(
        record: AgentRecord,
        spooled: Vec<AttemptResult>,
        wake_main_loop: Sender<Wakeup>,
        wake_gpu_watcher: Sender<()>,
    ) -> io::Result<Arc<Self>> {
        let guests = Arc::new(Guests::default());
        let files = FileThread::start()?;
        let folders = Arc::new(FolderPool::default());
        let state = Mutex::new(AgentState::new(record, spooled, guests.clone(), files.clone(), folders.clone()));
        Ok(Arc::new(Self { state, guests, files, folders, wake_main_loop, wake_gpu_watcher }))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, AgentState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn guests(&self) -> &Arc<Guests> {
        &self.guests
    }

    pub(crate) fn files(&self) -> &FileThread {
        &self.files
    }

    /// Runs `work` on a thread of its own. This fails where the user may have no more threads.
    pub(crate) fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) -> io::Result<()> {
        let agent = self.clone();
        thread::Builder::new().spawn(move || work(&agent))?;
        Ok(())
    }

    pub(crate) fn wake(&self, wakeup: Wakeup) {
        // This fails only once the main loop has ended, and has nothing more to do.
        self.wake_main_loop.send(wakeup).ok();
    }

    /// Takes new limits from the service. The first that name a batch queue make this a login host for good.
    pub(crate) fn configure(self: &Arc<Self>, state: &mut AgentState, config: WorkerConfig) {
        if let Some(queue) = &config.batch
            && !state.is_login_host()
        {
            match PilotManager::start(self, queue, state.record().session()) {
                Ok(manager) => state.become_login_host(manager),
                Err(error) => {
                    warn_of("cannot start the threads for pilot jobs", &error);
                    state.begin_shutdown();
                }
            }
        }
        state.set_config(config);
        self.wake(Wakeup::CheckOwners);
        // The watcher lives as long as the agent does.
        self.wake_gpu_watcher.send(()).ok();
    }

    /// Starts the attempts that there is room for. It is to be called after any change that may have made room.
    pub(crate) fn start_due(self: &Arc<Self>, state: &mut AgentState) {
        if state.is_login_host() {
            return state.start_due_in_pilots(Vec::new());
        }
        for due in state.take_due(Vec::new()) {
            self.start_on_new_thread(state, due);
        }
    }

    fn start_on_new_thread(self: &Arc<Self>, state: &mut AgentState, due: DueAttempt) {
        let order = due.order.clone();
        if let Err(error) = self.spawn(move |agent| agent.run_attempts(due)) {
            self.guests.remove(order.attempt, || ());
            let refusal = AttemptReport::unstarted(Exit::Refused(format!("cannot start a thread: {error}")));
            let update = state.end_attempt(order, refusal);
            state.link().send_updates(Vec::from_iter(update), false);
        }
    }

    /// Runs attempts on this thread for as long as each one's end makes room for another.
    fn run_attempts(self: &Arc<Self>, first: DueAttempt) {
        priority::lower_this_thread();
        let mut next = Some(first);
        while let Some(DueAttempt { order, environment }) = next {
            self.folders.reuse_as(order.folder.as_ref());
            let report = run::run_attempt(&order, &environment, &self.guests, || self.wake(Wakeup::Recheck));
            if matches!(report.exit, Exit::Signal(libc::SIGTERM | libc::SIGHUP | libc::SIGKILL) | Exit::Code(143)) {
                thread::sleep(SHUTDOWN_LAG);
            }
            let report = self.excuse_shortage(&order, report);
            let mut state = self.state();
            let update = state.end_attempt(order, report);
            let mut due = state.take_due(Vec::from_iter(update));
            next = due.pop();
            for other in due {
                self.start_on_new_thread(&mut state, other);
            }
            if state.link().is_away() {
                state.spool_results();
                self.wake(Wakeup::Recheck);
            }
        }
    }

    /// Turns a failure for want of disk space or memory into an eviction, which uses up no retry, unless the task keeps
    /// causing that want itself. The caller must not hold the lock.
    pub(crate) fn excuse_shortage(&self, order: &Order, mut report: AttemptReport) -> AttemptReport {
        if report.fault().is_none() || matches!(report.exit, Exit::Stopped | Exit::TimedOut | Exit::Overran(_)) {
            return report;
        }
        if let Exit::Evicted(_) = report.exit {
            // The task may have saved only as much as there was room for.
            if !report.produced.saved.is_empty() && disk::full_folder_of(order).is_some() {
                report.produced.saved.clear();
            }
        } else if let Some(folder) = full_folder(order, &report.exit) {
            let written = disk::free_space_of(order);
            // The room that this has made must not hide from other attempts that there was none.
            disk::note_full(&folder);
            report.exit = self.state().disks_mut().exit_after_full_disk(order, folder, written);
            report.produced = ProducedFiles::default();
        } else if matches!(report.exit, Exit::Signal(libc::SIGKILL) | Exit::Code(137)) {
            let size = report.peak_memory.unwrap_or(order.memory);
            if let Some(exit) = self.state().memory_mut().exit_if_oom_killed(order, size) {
                report.exit = exit;
                report.produced.saved.clear();
            }
        }
        report
    }

    /// Makes the main loop end, after which it calls `shut_down`.
    pub(crate) fn begin_shutdown(&self) {
        self.state().begin_shutdown();
        self.wake(Wakeup::Recheck);
    }

    /// Ends every guest, after its checkpoint if it saves one, and leaves on the disk only what a later agent needs.
    pub(crate) fn shut_down(&self, Shutdown { reason, checkpoint_time }: Shutdown) {
        let saving = self.guests.attempts(|order| order.checkpoint.is_some());
        if !saving.is_empty() {
            self.guests.evict_all(|order| order.checkpoint.is_some(), reason, checkpoint_time);
            for id in self.guests.attempts(|order| order.checkpoint.is_none()) {
                self.guests.stop(id, Exit::Stopped);
            }
        }
        // Their ends must be noted before they can be spooled. A process that cannot be killed never has one.
        let began = Instant::now();
        let has_time_left = |order: &Arc<Order>| {
            let grace = order.checkpoint.as_ref().map_or(Duration::MAX, |checkpoint| checkpoint.grace.duration());
            began.elapsed() < grace.min(checkpoint_time).saturating_add(2 * KILL_GRACE)
        };
        while saving.iter().any(|&id| self.state().attempts().unfinished_order(id).is_some_and(has_time_left)) {
            thread::sleep(POLL_INTERVAL);
        }
        self.guests.end_all();
        self.state().spool_results();
        self.files.wait_until_idle();
        let session = self.state().record().session().to_owned();
        if !leaves_orphans(&session) {
            self.state().record_mut().clean_up();
        }
    }
}

/// A folder on the disk that was full for the attempt. It lies outside the attempt's own, which is about to go.
fn full_folder(order: &Order, exit: &Exit) -> Option<PathBuf> {
    let Exit::DiskFull(folder) = exit else { return disk::full_folder_of(order) };
    Path::new(folder).ancestors().find(|folder| !folder.starts_with(&order.folder)).map(PathBuf::from)
}
