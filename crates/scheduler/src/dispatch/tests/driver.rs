//! A virtual service round a real dispatcher. It stores all that a batch of commands implies, and only then sends.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, EndReason, GpuGrant, GpuSet, Phase, Seconds, SweepId};
use gleaner_predict::Capacity;
use gleaner_protocol::Claim;
use rand::RngExt;

use super::agent::{Job, Order};
use super::faults::CrashPoint;
use super::revisions::{Edit, Prepared};
use super::sweep::{Flaw, Name};
use super::world::{Event, World};
use crate::dispatch::{Assignment, Collected, Command, Dispatcher, StoredAssignment, WorkerId};
use crate::engine::PlanReply;
use crate::fairshare::SharePolicy;
use crate::scenario::host;

const FIRST_REDIAL_AFTER: Seconds = Seconds(0.2);
const REDIAL_AFTER: Seconds = Seconds(1.5);
const TIME_TO_PLAN: Seconds = Seconds(0.05);

#[derive(Clone, Copy, Debug)]
pub(super) enum Notice {
    Tick,
    Thawed,
    Dial(usize),
    Broken(usize),
    Measured(usize),
    Report(usize, Report),
    Staged(AttemptId, Result<(), EndReason>),
    Fetched(usize, AttemptId),
    Planned(usize),
    Prepared(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Report {
    Phase(AttemptId, Phase),
    Closed(bool),
    Gpus(GpuSet),
    GpuGrant(AttemptId, GpuGrant),
    Discarded(AttemptId),
    Renewed(AttemptId, u32),
}

/// From a user.
#[derive(Clone, Debug)]
pub(super) enum Request {
    Pause(usize, Seconds),
    Resume(usize),
    Cancel(usize, Vec<usize>),
    Revise(usize, Edit),
    Drain(usize),
    Terms(usize, SharePolicy),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) name: Name,
    pub(super) agent: usize,
    pub(super) slots: u32,
}

/// All that a crash loses.
pub(super) struct Service {
    pub(super) dispatcher: Dispatcher,
    pub(super) frozen_until: Seconds,
    /// Where it will crash, and for how long it then stays down.
    pub(super) doom: Option<(CrashPoint, Seconds)>,
    pub(super) published: BTreeSet<Name>,
    /// The results that it has heard of over each present connection.
    pub(super) heard: BTreeSet<(usize, AttemptId)>,
    /// The plans that are being made, oldest first, and the revisions that are being prepared.
    planning: Vec<(usize, PlanReply)>,
    pub(super) revising: BTreeMap<usize, Prepared>,
}

pub(super) fn sweep_id(sweep: usize) -> SweepId {
    SweepId(sweep as i64)
}

pub(super) fn worker(agent: usize) -> WorkerId {
    WorkerId(agent as u32)
}

impl World {
    pub(super) fn service(&mut self) -> &mut Service {
        self.service.as_mut().unwrap()
    }

    pub(super) fn dispatcher(&mut self) -> &mut Dispatcher {
        &mut self.service().dispatcher
    }

    pub(super) fn restart(&mut self) {
        let now = self.now;
        let mut dispatcher = Dispatcher::new(self.next_attempt);
        for (at, agent) in self.agents.iter().enumerate() {
            dispatcher.handle_worker_config(worker(at), agent.queue.slots, agent.lease);
            dispatcher.handle_reservations(worker(at), agent.reservations.clone());
        }
        self.accounts
            .iter()
            .for_each(|(name, quota)| dispatcher.handle_account(name.clone(), *quota, Seconds::ZERO, now));
        for (index, sweep) in self.sweeps.iter().enumerate() {
            dispatcher.handle_share_policy(sweep_id(index), sweep.terms.clone(), Seconds::ZERO, now);
            dispatcher.handle_sweep(sweep_id(index), sweep.definition(), sweep.states.clone(), now);
            dispatcher.handle_pause(sweep_id(index), sweep.is_paused, now);
            let stored = self.rows.iter().filter(|(_, row)| row.name.0 == index).map(|(&id, row)| StoredAssignment {
                chunk: None,
                id,
                task: sweep.id(row.name.1).unwrap(),
                host: sweep.host(row.agent).unwrap(),
                slots: row.slots,
            });
            dispatcher.handle_stored_assignments(sweep_id(index), stored, sweep.longest_lease, now);
        }
        for (&id, grant) in &self.grants {
            dispatcher.handle_stored_grant(id, grant.clone(), now);
        }
        self.service = Some(Service {
            dispatcher,
            frozen_until: Seconds::ZERO,
            doom: None,
            published: BTreeSet::new(),
            heard: BTreeSet::new(),
            planning: Vec::new(),
            revising: BTreeMap::new(),
        });
        self.remind(self.tick, Notice::Tick);
        for agent in 0..self.agents.len() {
            let delay = self.agents[agent].latency * self.random.random_range(2.0..20.0);
            self.remind(delay, Notice::Dial(agent));
        }
        self.carry_out();
    }

    pub(super) fn remind(&mut self, delay: Seconds, notice: Notice) {
        self.after(delay, Event::Notice(notice));
    }

    pub(super) fn notice(&mut self, notice: Notice) {
        let now = self.now;
        match notice {
            Notice::Tick => {
                self.follow_progress();
                self.dispatcher().handle_tick(now);
                self.remind(self.tick, Notice::Tick);
            }
            Notice::Thawed => {
                self.agents.iter_mut().filter(|agent| agent.is_connected).for_each(|agent| agent.silent_since = None)
            }
            Notice::Dial(agent) if now < self.agents[agent].away_until => {
                self.dispatcher().handle_unreachable(worker(agent), now);
                self.remind(REDIAL_AFTER.max(self.tick), notice);
            }
            Notice::Dial(agent) => self.connect(agent),
            Notice::Broken(agent) => {
                self.service().heard.retain(|&(other, _)| other != agent);
                self.dispatcher().handle_disconnect(worker(agent), now);
                self.remind(FIRST_REDIAL_AFTER, Notice::Dial(agent));
            }
            Notice::Measured(agent) => (0..self.sweeps.len()).for_each(|sweep| self.measure(sweep, agent)),
            Notice::Report(agent, Report::Phase(id, phase)) => {
                self.service().heard.extend((phase == Phase::Ended(EndReason::Succeeded)).then_some((agent, id)));
                self.dispatcher().handle_phase(id, phase, now);
            }
            Notice::Report(agent, Report::Closed(is_closed)) => {
                self.dispatcher().handle_closed(worker(agent), is_closed, now)
            }
            Notice::Report(agent, Report::Gpus(gpus)) => self.dispatcher().handle_gpus(worker(agent), gpus, now),
            Notice::Report(_, Report::GpuGrant(id, grant)) => self.dispatcher().handle_gpu_grant(id, grant),
            Notice::Report(_, Report::Discarded(id)) => self.dispatcher().handle_discarded(id),
            Notice::Report(_, Report::Renewed(id, serial)) => self.dispatcher().handle_renewed(id, serial),
            Notice::Staged(id, staged) => self.dispatcher().handle_staged(id, staged, now),
            Notice::Fetched(agent, id) => {
                let collected = self.fetch(agent, id);
                self.dispatcher().handle_collected(id, collected, now);
            }
            Notice::Planned(sweep) => {
                let Service { dispatcher, planning, .. } = self.service();
                let (_, reply) = planning.remove(planning.iter().position(|(other, _)| *other == sweep).unwrap());
                dispatcher.handle_plan(sweep_id(sweep), reply, now).transpose().unwrap();
            }
            Notice::Prepared(sweep) => return self.apply_revision(sweep),
        }
        // Sometimes several events make one batch.
        if !self.is_unlucky() {
            self.carry_out();
        }
    }

    fn follow_progress(&mut self) {
        let dispatcher = &mut self.service.as_mut().unwrap().dispatcher;
        for agent in self.agents.iter().filter(|agent| agent.is_connected) {
            for (id, job) in agent.running() {
                let ran = self.now - job.fate.unwrap().0;
                dispatcher.handle_progress(id, ran * agent.slowness.recip(), ran, self.now);
            }
        }
    }

    /// A request is a batch of its own.
    pub(super) fn serve(&mut self, request: Request) {
        let now = self.now;
        self.carry_out();
        if self.service.is_none() {
            return self.at(now, Event::Request(request));
        }
        match request {
            Request::Pause(sweep, _) | Request::Resume(sweep) => {
                let is_paused = matches!(request, Request::Pause(..));
                self.sweeps[sweep].is_paused = is_paused;
                self.dispatcher().handle_pause(sweep_id(sweep), is_paused, now);
                if let Request::Pause(_, length) = request {
                    self.after(length, Event::Request(Request::Resume(sweep)));
                }
            }
            Request::Cancel(sweep, numbers) => {
                for &number in &numbers {
                    self.task(Name(sweep, number)).was_cancelled = true;
                }
                let tasks = numbers.iter().filter_map(|&number| self.sweeps[sweep].id(number)).collect();
                self.dispatcher().handle_cancel(sweep_id(sweep), tasks, now);
            }
            // A sweep is revised by one request at a time.
            Request::Revise(sweep, _) if self.service().revising.contains_key(&sweep) => {
                self.after(Seconds(0.1), Event::Request(request));
            }
            Request::Revise(sweep, edit) => self.prepare(sweep, edit),
            Request::Terms(sweep, terms) => {
                self.sweeps[sweep].terms = terms.clone();
                if self.dispatcher().tasks(sweep_id(sweep)).is_some() {
                    self.dispatcher().handle_share_policy(sweep_id(sweep), terms, Seconds::ZERO, now);
                }
            }
            Request::Drain(agent) => {
                self.dispatcher().handle_evict(|assignment| assignment.worker == worker(agent), now)
            }
        }
        self.carry_out();
    }

    fn connect(&mut self, at: usize) {
        let (now, agent, service) = (self.now, &mut self.agents[at], self.service.as_mut().unwrap());
        (agent.is_connected, agent.silent_since) = (true, None);
        service.heard.extend(agent.jobs.keys().filter(|&&id| agent.has_result(id)).map(|&id| (at, id)));
        service.dispatcher.handle_connect(worker(at), &agent.queue.inventory().collect(), agent.works_alone, now);
        service.dispatcher.handle_closed(worker(at), agent.is_closed, now);
        if agent.gpus > 0 {
            self.report_gpus(at);
        }
        self.remind(self.agents[at].latency * 4.0, Notice::Measured(at));
    }

    pub(super) fn measure(&mut self, sweep: usize, at: usize) {
        let (now, agent) = (self.now, &self.agents[at]);
        let slots = agent.queue.slots.min(self.sweeps[sweep].limit);
        let capacity = Capacity { launch: agent.latency * 2.0, ..host(slots, 1.0, 0.0) };
        if let Some(host) = self.sweeps[sweep].host(at) {
            let attributes = self.attributes(at);
            self.dispatcher().handle_attributes(sweep_id(sweep), host, &attributes, now);
            self.dispatcher().handle_host(sweep_id(sweep), host, Some(capacity), now);
        }
    }

    fn fetch(&mut self, at: usize, id: AttemptId) -> Collected {
        let agent = &self.agents[at];
        let is_possible = agent.is_connected && self.now >= self.disk_full_until;
        let Some(&Job { name, .. }) = agent.jobs.get(&id).filter(|_| is_possible) else { return Collected::Later };
        let (has_result, task) = (agent.has_result(id), self.task(name));
        if !has_result {
            task.takes = task.takes * 0.5;
            return Collected::Saved(task.cost * 0.5);
        }
        if task.flaw == Flaw::LacksOutput {
            return Collected::Failed;
        }
        let elapsed = task.takes;
        // The result is of no use to a sweep that has lost the host meanwhile, so its task runs again.
        if self.sweeps[name.0].host(at).is_some() {
            self.check_publishing(name);
        }
        Collected::Published { usage: None, elapsed }
    }

    pub(super) fn carry_out(&mut self) {
        let now = self.now;
        let commands = self.dispatcher().poll(now);
        commands.iter().filter(|_| self.is_traced).for_each(|command| println!("        {command:?}"));
        commands.iter().for_each(|command| self.check_command(command));
        let doom = self.service().doom.filter(|(point, _)| commands.iter().any(|command| point.strikes(command)));
        if doom.is_none_or(|(point, _)| point == CrashPoint::BeforeSending) {
            // Whether a closed attempt is still wanted depends on all that the batch stores.
            let closed = commands.iter().filter_map(|command| match *command {
                Command::Close(id, ..) => Some((id, *self.rows.get(&id)?)),
                _ => None,
            });
            let closed = Vec::from_iter(closed);
            commands.iter().for_each(|command| self.store(command));
            for (id, Row { name, agent, .. }) in closed {
                if !self.sweeps[name.0].state(name.1).is_open() || self.sweeps[name.0].host(agent).is_none() {
                    self.unwanted.insert(id);
                }
            }
        }
        if let Some((_, downtime)) = doom {
            return self.crash(downtime);
        }
        commands.iter().for_each(|command| self.send(command));
        for command in &commands {
            if let Command::Close(id, assignment, _) = *command {
                self.order(assignment.worker.0 as usize, Order::Forget(id));
            }
        }
        if self.is_checked {
            self.check_service();
        }
        (0..self.sweeps.len()).for_each(|sweep| self.tend(sweep));
    }

    fn store(&mut self, command: &Command) {
        match *command {
            Command::Stage(id) => {
                let assignment = *self.dispatcher().assignment(id).unwrap();
                self.rows.insert(
                    id,
                    Row { name: self.name(&assignment), agent: assignment.worker.0 as usize, slots: assignment.slots },
                );
                self.next_attempt = id.0 + 1;
                let grant = self.dispatcher().grant(id).cloned();
                self.grants.extend(grant.map(|grant| (id, grant)));
            }
            Command::Release(id) => _ = self.grants.remove(&id),
            Command::Close(id, assignment, end) => {
                let grant = self.dispatcher().grant(id).cloned();
                self.grants.extend(grant.map(|grant| (id, grant)));
                let Some(Row { name, .. }) = self.rows.remove(&id) else { return };
                self.check_end(name, end);
                let sweep = &mut self.sweeps[name.0];
                if end.reason != EndReason::Dropped {
                    sweep.store_end(assignment.task, end);
                }
                sweep.tasks[name.1].is_recorded |= end.reason == EndReason::Succeeded;
            }
            Command::StoreLease(sweep, lease) => self.sweeps[sweep.0 as usize].longest_lease = Some(lease),
            Command::StoreTasks(sweep, ref snapshot) => self.sweeps[sweep.0 as usize].store_snapshot(snapshot.clone()),
            _ => {}
        }
    }

    fn send(&mut self, command: &Command) {
        match *command {
            Command::SetUpSplit(..) | Command::SendAhead(..) => panic!("no task here is divided"),
            Command::Stage(id) => {
                let (at, name) = self.agent_and_name(id);
                // A missing program is found out now as often as at the start.
                let refusal = self.agents[at].defect.filter(|&reason| reason == EndReason::Refused && id.0 % 2 == 0);
                self.task(name).met_broken_host |= refusal.is_some();
                let delay = self.agents[at].latency * self.random.random_range(0.0..200.0 * self.noise + 0.1);
                self.remind(delay, Notice::Staged(id, refusal.map_or(Ok(()), Err)));
            }
            Command::Send(id, urgency) => {
                let (at, name) = self.agent_and_name(id);
                let assignment @ Assignment { sweep, slots, is_urgent, .. } =
                    *self.dispatcher().assignment(id).unwrap();
                let claim = Claim {
                    sweep,
                    slots,
                    limit: self.sweeps[name.0].limit,
                    is_urgent,
                    gpus: self.requirements(name).gpus,
                    allowed_gpus: self.dispatcher().allowed_gpus(&assignment),
                    lease: Some(assignment.lease()),
                };
                self.order(at, Order::Run(id, Job { name, claim, fate: None }, urgency));
            }
            Command::Tell(worker, instruction) => self.order(worker.0 as usize, Order::Tell(instruction)),
            Command::Collect(id) => {
                let (at, _) = self.agent_and_name(id);
                let delay = self.agents[at].latency * self.random.random_range(2.0..200.0 * self.noise + 2.1);
                self.remind(delay, Notice::Fetched(at, id));
            }
            Command::Hurry(_)
            | Command::Release(_)
            | Command::Close(..)
            | Command::TrustChanged(..)
            | Command::StoreTasks(..)
            | Command::StoreLease(..) => {}
        }
    }

    fn agent_and_name(&self, id: AttemptId) -> (usize, Name) {
        (self.rows[&id].agent, self.rows[&id].name)
    }

    /// Removes a sweep that is over, and has a plan made for one that needs it.
    fn tend(&mut self, index: usize) {
        self.grow_if_due(index);
        let (id, now) = (sweep_id(index), self.now);
        let Service { dispatcher, planning, revising, .. } = self.service();
        if dispatcher.is_over(id) && !revising.contains_key(&index) {
            dispatcher.remove_sweep(id);
        }
        if let Some(request) = dispatcher.request_plan(id, now) {
            planning.push((index, request.solve()));
            self.remind(TIME_TO_PLAN, Notice::Planned(index));
        }
    }
}
