//! A virtual agent round a real queue.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, EndReason, Instruction, Phase, Seconds, Urgency};
use gleaner_protocol::{AgentQueue, Claim};

use super::driver::Report;
use super::sweep::{Flaw, Name};
use super::world::{Event, Run, World};
use crate::fairshare::Reservation;

const TIME_TO_DIE: Seconds = Seconds(2.0);
const ALONE_AFTER: Seconds = Seconds(3.0);

#[derive(Clone, Copy, Debug)]
pub(super) enum Order {
    Run(AttemptId, Job, Urgency),
    Tell(Instruction),
    Forget(AttemptId),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) name: Name,
    pub(super) claim: Claim,
    /// When it began, and how it ends if it is left to itself.
    pub(super) fate: Option<(Seconds, EndReason)>,
}

#[derive(Default)]
pub(super) struct Agent {
    pub(super) queue: AgentQueue,
    pub(super) jobs: BTreeMap<AttemptId, Job>,
    pub(super) gpus: u32,
    /// The GPUs that owners are using.
    pub(super) owned: BTreeSet<u32>,
    /// Discarded attempts that have yet to end.
    pub(super) dying: BTreeSet<AttemptId>,
    /// One way.
    pub(super) latency: Seconds,
    pub(super) lease: Seconds,
    /// Tasks take this many times longer than the service expects.
    pub(super) slowness: f64,
    pub(super) works_alone: bool,
    /// How every task ends there, if it is broken.
    pub(super) defect: Option<EndReason>,
    pub(super) is_closed: bool,
    pub(super) is_connected: bool,
    /// When its latest message arrives.
    pub(super) busy_until: Seconds,
    pub(super) away_until: Seconds,
    pub(super) silent_since: Option<Seconds>,
    /// When it is to wake for the end of an attempt's lease.
    pub(super) alarm: Option<Seconds>,
    /// As the service has stored them.
    pub(super) reservations: Vec<Reservation>,
    /// When each running attempt ends, and since when those that are displaced have been.
    pub(super) ends: BTreeMap<AttemptId, Seconds>,
    pub(super) suspended: BTreeMap<AttemptId, Seconds>,
}

impl Agent {
    pub(super) fn new(slots: u32) -> Self {
        let mut agent =
            Self { latency: Seconds(0.001), lease: Seconds::DAY, slowness: 1.0, works_alone: true, ..Self::default() };
        agent.queue.slots = slots;
        agent
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (AttemptId, &Job)> {
        self.queue.inventory().filter(|&(_, phase)| phase == Phase::Running).map(|(id, _)| (id, &self.jobs[&id]))
    }

    pub(super) fn working(&self) -> impl Iterator<Item = &Job> {
        self.running().filter(|(id, _)| !self.suspended.contains_key(id)).map(|(_, job)| job)
    }

    pub(super) fn has_result(&self, id: AttemptId) -> bool {
        self.queue.phase(id) == Some(Phase::Ended(EndReason::Succeeded))
    }

    /// As when it is killed.
    pub(super) fn lose(&mut self, keeps_results: bool) {
        let lost = self.queue.inventory().filter(|(_, phase)| !keeps_results || !matches!(phase, Phase::Ended(_)));
        Vec::from_iter(lost).into_iter().for_each(|(id, _)| self.forget(id));
    }

    fn forget(&mut self, id: AttemptId) {
        self.queue.forget(id);
        self.jobs.remove(&id);
        self.dying.remove(&id);
    }
}

impl World {
    pub(super) fn receive(&mut self, at: usize, order: Order) {
        use Instruction::{Discard, Evict, Recall, Renew, Requeue, Stop};
        let agent = &mut self.agents[at];
        match order {
            Order::Run(id, job, urgency) => {
                if agent.queue.add(id, job.claim, Phase::Queued(urgency)) {
                    agent.jobs.insert(id, job);
                }
            }
            Order::Tell(Requeue(id, urgency)) => agent.queue.requeue(id, urgency),
            Order::Tell(Renew(id, renewal)) => {
                agent.queue.renew(id, renewal.length);
                self.report(at, Report::Renewed(id, renewal.serial));
            }
            Order::Tell(Recall(id) | Stop(id) | Evict(id)) if agent.queue.recall(id) => {
                agent.jobs.remove(&id);
                self.report(at, Report::Phase(id, Phase::Dropped));
            }
            Order::Tell(Recall(_)) => {}
            Order::Tell(Stop(id)) => self.end_slowly(at, id, EndReason::Lost),
            Order::Tell(Evict(id)) => self.evict_slowly(at, id),
            Order::Tell(Discard(id)) | Order::Forget(id) => {
                self.check_discarding(at, id);
                if self.agents[at].running().any(|(other, _)| other == id) {
                    self.agents[at].dying.insert(id);
                    self.unwanted.insert(id);
                    return self.after(TIME_TO_DIE, Event::Death(at, id, EndReason::Lost));
                }
                self.agents[at].forget(id);
                if matches!(order, Order::Tell(_)) && self.grants.contains_key(&id) {
                    self.report(at, Report::Discarded(id));
                }
            }
        }
        self.work(at);
    }

    /// The attempt goes on running for a while, in which its task must start nowhere else.
    fn end_slowly(&mut self, at: usize, id: AttemptId, reason: EndReason) {
        let time = if self.is_unlucky() { TIME_TO_DIE } else { Seconds::ZERO };
        self.after(time, Event::Death(at, id, reason));
    }

    fn evict_slowly(&mut self, at: usize, id: AttemptId) {
        if let Some(&Job { name, .. }) = self.agents[at].jobs.get(&id) {
            let reason = self.task(name).eviction();
            self.end_slowly(at, id, reason);
        }
    }

    pub(super) fn die(&mut self, at: usize, id: AttemptId, reason: EndReason) {
        self.finish(at, id, reason);
        self.work(at);
    }

    pub(super) fn evict(&mut self, at: usize, id: AttemptId) {
        if let Some(&Job { name, .. }) = self.agents[at].jobs.get(&id) {
            let reason = self.task(name).eviction();
            self.finish(at, id, reason);
        }
    }

    pub(super) fn exit(&mut self, at: usize, id: AttemptId) {
        let agent = &self.agents[at];
        let is_due = agent.ends.get(&id).is_some_and(|&end| end <= self.now) && !agent.suspended.contains_key(&id);
        if let Some((_, reason)) = agent.jobs.get(&id).and_then(|job| job.fate).filter(|_| is_due) {
            self.finish(at, id, reason);
            self.work(at);
        }
    }

    fn finish(&mut self, at: usize, id: AttemptId, reason: EndReason) {
        if self.agents[at].dying.contains(&id) {
            self.agents[at].forget(id);
            self.report(at, Report::Discarded(id));
        } else if self.agents[at].queue.phase(id) == Some(Phase::Running) {
            self.agents[at].queue.end(id, reason);
            self.report(at, Report::Phase(id, Phase::Ended(reason)));
        }
    }

    pub(super) fn fall_silent(&mut self, at: usize) {
        let since = *self.agents[at].silent_since.get_or_insert(self.now);
        for delay in [ALONE_AFTER, self.agents[at].lease] {
            self.at(self.now.max(since + delay), Event::Wake(at));
        }
    }

    /// Minds the lease, and starts what is due.
    pub(super) fn work(&mut self, at: usize) {
        let agent = &mut self.agents[at];
        let is_silent_for = |time| agent.silent_since.is_some_and(|since| self.now >= since + time);
        let (is_alone, is_expired) = (!agent.is_connected || is_silent_for(ALONE_AFTER), is_silent_for(agent.lease));
        if is_expired || !agent.is_connected && !agent.works_alone {
            agent.lose(agent.works_alone);
            return self.cut(at);
        }
        self.enforce_leases(at);
        while !self.agents[at].is_closed
            && let Some(id) = self.agents[at].queue.start(is_alone)
        {
            self.begin(at, id);
        }
        self.suspend_displaced(at);
    }

    fn enforce_leases(&mut self, at: usize) {
        let Some(since) = self.agents[at].silent_since else { return };
        while let Some(id) = self.agents[at].queue.pop_lapsed(self.now - since + Seconds(1e-6)) {
            if self.agents[at].queue.recall(id) {
                self.agents[at].jobs.remove(&id);
                self.report(at, Report::Phase(id, Phase::Dropped));
            } else {
                self.evict_slowly(at, id);
            }
        }
        let next = self.agents[at].queue.shortest_lease().map(|length| since + length);
        if let Some(next) = next.filter(|&next| self.agents[at].alarm.replace(next) != Some(next)) {
            self.at(next, Event::Wake(at));
        }
    }

    fn suspend_displaced(&mut self, at: usize) {
        let agent = &mut self.agents[at];
        let displaced = agent.queue.displaced(agent.queue.slots);
        displaced.iter().for_each(|&id| _ = agent.suspended.entry(id).or_insert(self.now));
        for (id, since) in Vec::from_iter(agent.suspended.extract_if(.., |id, _| !displaced.contains(id))) {
            let end = self.agents[at].ends[&id] + (self.now - since);
            self.agents[at].ends.insert(id, end.max(self.now));
            self.at(end.max(self.now), Event::Exit(at, id));
        }
    }

    fn begin(&mut self, at: usize, id: AttemptId) {
        let Agent { defect, slowness, .. } = self.agents[at];
        let name = self.agents[at].jobs[&id].name;
        self.check_beginning(id, name);
        let is_first = self.runs.iter().all(|run| run.name != name);
        let task = self.task(name);
        task.met_broken_host |= defect.is_some();
        let fails = task.flaw == Flaw::Fails || task.flaw == Flaw::FailsOnce && is_first;
        let reason = defect.unwrap_or(if fails { EndReason::Failed } else { EndReason::Succeeded });
        let time = if defect.is_some() { Seconds(0.01) } else { task.takes * slowness };
        self.agents[at].jobs.entry(id).and_modify(|job| job.fate = Some((self.now, reason)));
        self.runs.push(Run { name, agent: at, at: self.now });
        if let Some(grant) = self.agents[at].queue.gpu_grant(id) {
            self.report(at, Report::GpuGrant(id, grant));
        }
        self.report(at, Report::Phase(id, Phase::Running));
        self.agents[at].ends.insert(id, self.now + time);
        self.after(time, Event::Exit(at, id));
    }
}
