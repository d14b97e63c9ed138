//! All that the agent holds: queued attempts, running ones and results, under one lock.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use gleaner_model::{AttemptId, Instruction, Phase, Seconds, SweepId, Urgency};
use gleaner_protocol::{AgentQueue, AttemptReport, Exit, FromAgent, KeptFolder, Order, Unavailability, WorkerConfig};

use super::batch::Foreman;
use super::budget::Budget;
use super::clock::uptime;
use super::disk::Disks;
use super::files::clear_away;
use super::guests::{GLANCE, GRACE, Guests};
use super::husks::Husks;
use super::lease::{Contact, Silence};
use super::line::{Line, News, Outgoing};
use super::memory::Kills;
use super::remains::Record;
use super::setting::Setting;
use super::spool::Finished;
use super::watch::{Farewell, Nudge};

/// A service that has been silent for this long counts as away.
pub(super) const AWAY: Duration = Duration::from_secs(3);
/// A new agent waits this long for its terms.
const FIRST_LEASE: Seconds = Seconds(60.0);
/// A result is written down once it has waited this long, or at once if the service is away.
const UNSPOOLED: Seconds = Seconds(30.0);
/// When a machine shuts down, its tasks may be signalled a moment before their agent.
pub(super) const SHUTDOWN_LAG: Duration = Duration::from_millis(300);

type Chore = Box<dyn FnOnce() + Send>;

pub(super) struct House {
    state: Mutex<State>,
    pub(super) guests: Arc<Guests>,
    pub(super) nudges: Sender<Nudge>,
    /// New terms have come.
    pub(super) gpu_nudges: Sender<()>,
    /// File work has a thread of its own, so that a slow disk delays nothing else.
    chores: Sender<Chore>,
    pub(super) husks: Arc<Husks>,
}

pub(super) struct State {
    pub(super) docket: AgentQueue,
    pub(super) jobs: BTreeMap<AttemptId, Job>,
    pub(super) settings: BTreeMap<SweepId, Arc<Setting>>,
    pub(super) record: Record,
    pub(super) line: Option<Line>,
    /// How many there have been.
    pub(super) connections: u64,
    pub(super) heard: Contact,
    pub(super) silence: Silence,
    /// With the uptime at which they came.
    pub(super) terms: (Arc<WorkerConfig>, Seconds),
    pub(super) budget: Budget,
    pub(super) disks: Disks,
    pub(super) kills: Kills,
    pub(super) closure: Option<Unavailability>,
    /// Only on the login host of a batch queue, where it has every attempt run in a job.
    pub(super) foreman: Option<Foreman>,
    pub(super) is_ending: bool,
}

pub(super) struct Job {
    pub(super) order: Arc<Order>,
    pub(super) began: Option<Instant>,
    pub(super) finished: Option<Arc<Finished>>,
    is_spooled: bool,
    /// Nobody wants to hear of its end.
    is_forgotten: bool,
}

impl State {
    pub(super) fn is_alone(&self) -> bool {
        self.line.is_none() || self.heard.elapsed() >= AWAY
    }

    pub(super) fn send(&self, outgoing: Outgoing) {
        self.line.iter().zip([outgoing]).for_each(|(line, outgoing)| line.outbox.send(outgoing));
    }

    /// Until it hears this, the service takes a discarded attempt to hold its counted resources.
    fn confirm_if_gone(&self, id: AttemptId) {
        if !self.jobs.contains_key(&id) {
            self.send(Outgoing::Message(FromAgent::Discarded(id)));
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.jobs.values().any(|job| job.finished.is_none())
    }
}

impl House {
    pub(super) fn new(
        record: Record,
        spooled: Vec<Finished>,
        nudges: Sender<Nudge>,
        gpu_nudges: Sender<()>,
    ) -> io::Result<Arc<Self>> {
        let (chores, due) = mpsc::channel::<Chore>();
        thread::Builder::new().spawn(move || due.into_iter().for_each(|chore| chore()))?;
        let (mut docket, mut jobs) = (AgentQueue::default(), BTreeMap::new());
        for finished in spooled {
            let order = finished.order.clone();
            docket.add(order.attempt, order.claim(), Phase::Ended(finished.report.verdict()));
            jobs.insert(
                order.attempt,
                Job { order, began: None, finished: Some(finished.into()), is_spooled: true, is_forgotten: false },
            );
        }
        let (heard, terms) =
            (Contact::now(), (WorkerConfig { lease: FIRST_LEASE, ..WorkerConfig::default() }.into(), uptime()));
        let state = State {
            docket,
            jobs,
            settings: BTreeMap::new(),
            record,
            line: None,
            connections: 0,
            heard,
            silence: Silence::default(),
            terms,
            budget: Budget::default(),
            disks: Disks::default(),
            kills: Kills::default(),
            closure: None,
            foreman: None,
            is_ending: false,
        };
        Ok(Arc::new(Self {
            state: Mutex::new(state),
            guests: Arc::default(),
            nudges,
            gpu_nudges,
            chores,
            husks: Arc::default(),
        }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Chores are done in order.
    pub(super) fn later(&self, chore: impl FnOnce() + Send + 'static) {
        self.chores.send(Box::new(chore)).ok();
    }

    pub(super) fn queue(&self, state: &mut State, order: Order, urgency: Urgency) {
        if state.docket.add(order.attempt, order.claim(), Phase::Queued(urgency)) {
            state.jobs.insert(
                order.attempt,
                Job { order: order.into(), began: None, finished: None, is_spooled: false, is_forgotten: false },
            );
        }
    }

    pub(super) fn obey(&self, state: &mut State, instruction: Instruction) {
        state.foreman.iter_mut().for_each(|foreman| foreman.pass_on(instruction));
        match instruction {
            Instruction::Requeue(id, urgency) => state.docket.requeue(id, urgency),
            Instruction::Renew(id, renewal) => {
                state.docket.renew(id, renewal.length);
                state.send(Outgoing::Message(FromAgent::Renewed(id, renewal.serial)));
            }
            Instruction::Recall(id) | Instruction::Stop(id) | Instruction::Evict(id) if state.docket.recall(id) => {
                state.jobs.remove(&id);
                state.send(Outgoing::Notices(vec![(id, News::Dropped)]));
            }
            Instruction::Recall(_) => {}
            Instruction::Stop(id) => self.guests.stop(id, Exit::Stopped),
            Instruction::Evict(id) => self.guests.evict_as_told(id),
            Instruction::Discard(id) => {
                self.forget(state, id, None);
                state.confirm_if_gone(id);
            }
        }
    }

    pub(super) fn forget(&self, state: &mut State, id: AttemptId, keep: Option<KeptFolder>) {
        if state.docket.phase(id) == Some(Phase::Running) {
            state.jobs.entry(id).and_modify(|job| job.is_forgotten = true);
            state.foreman.iter_mut().for_each(|foreman| foreman.pass_on(Instruction::Stop(id)));
            return self.guests.stop(id, Exit::Stopped);
        }
        state.docket.forget(id);
        if let Some(job) = state.jobs.remove(&id).filter(|job| job.finished.is_some()) {
            let husks = self.husks.clone();
            self.later(move || {
                if keep.is_some() || husks.keep(job.order.folder.as_ref()).is_none() {
                    clear_away(&job.order.folder, keep);
                }
            });
        }
    }

    /// While it is closed, no attempt starts.
    pub(super) fn set_closure(self: &Arc<Self>, state: &mut State, closure: Option<Unavailability>) {
        if state.closure != closure {
            state.closure = closure.clone();
            state.send(Outgoing::Message(FromAgent::Closure(closure)));
        }
        self.start_due(state);
    }

    pub(super) fn note_end(
        &self,
        state: &mut State,
        order: Arc<Order>,
        report: AttemptReport,
    ) -> Vec<(AttemptId, News)> {
        let (id, verdict) = (order.attempt, report.verdict());
        // A task that the agent's own end has killed is lost, and has not failed. If asked to end, it may also exit with 0.
        let is_lost = state.is_ending && !matches!(report.exit, Exit::Evicted(_));
        let finished = Arc::new(Finished::new(order, report));
        state.docket.end(id, verdict);
        let Some(job) = state.jobs.get_mut(&id) else { return Vec::new() };
        job.finished = Some(finished.clone());
        if job.is_forgotten || is_lost {
            self.forget(state, id, None);
            state.confirm_if_gone(id);
            return Vec::new();
        }
        vec![(id, News::Ended(finished))]
    }

    /// Writes down the results that the service is not about to take.
    pub(super) fn spool(&self, state: &mut State) {
        let is_due = state.is_alone() || state.is_ending;
        for job in state.jobs.values_mut().filter(|job| !job.is_spooled) {
            if let Some(finished) = job.finished.clone().filter(|finished| is_due || finished.age() > UNSPOOLED) {
                job.is_spooled = true;
                self.later(move || drop(finished.write()));
            }
        }
    }

    pub(super) fn end(&self) {
        self.state().is_ending = true;
        self.nudges.send(Nudge::Look).ok();
    }

    /// Ends every guest, after its checkpoint if it saves one, and puts the disk in order.
    pub(super) fn close_down(&self, Farewell { reason, time }: Farewell) {
        let saving = self.guests.attempts(|guest| guest.order.checkpoint.is_some());
        if !saving.is_empty() {
            saving.iter().for_each(|&id| self.guests.evict(id, reason, time));
            let others = self.guests.attempts(|guest| guest.order.checkpoint.is_none());
            others.into_iter().for_each(|id| self.guests.stop(id, Exit::Stopped));
        }
        // Their ends must be noted before they can be written down. A process that cannot be killed never has one.
        let patience = |job: &Job| job.order.checkpoint.as_ref().map_or(time, |it| it.grace.duration().min(time));
        let began = Instant::now();
        let is_awaited =
            |job: &Job| job.finished.is_none() && began.elapsed() < patience(job).saturating_add(2 * GRACE);
        while saving.iter().any(|id| self.state().jobs.get(id).is_some_and(is_awaited)) {
            thread::sleep(GLANCE);
        }
        self.guests.end_all();
        self.spool(&mut self.state());
        self.finish_chores();
        self.state().record.leave();
    }

    pub(super) fn finish_chores(&self) {
        let (done, finished) = mpsc::channel();
        self.later(move || _ = done.send(()));
        finished.recv().ok();
    }
}
