//! A virtual service round a real dispatcher. It stores all that a batch of commands implies, and only then sends.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, GpuGrant, GpuSet, HostId, Phase, RunVerdict, Seconds, SweepId, TaskId};
use gleaner_predict::{Capacity, Costs};
use gleaner_protocol::Claim;
use rand::RngExt;

use super::agent::{Job, Order};
use super::faults::CrashPoint;
use super::sweep::{Flaw, Name, Task};
use super::world::{Event, World};
use crate::dispatch::{Assignment, Collected, Command, Dispatcher, Outcome, Standing, WorkerId};
use crate::engine::{Engine, SchedulerConfig};
use crate::fairshare::SharePolicy;
use crate::policies::Steps;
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
    Staged(AttemptId, Result<(), RunVerdict>),
    Fetched(usize, AttemptId),
    Planned(usize),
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
    Retry(usize),
    Add(usize, Vec<Task>),
    Drain(usize),
    Terms(usize, SharePolicy),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) name: Name,
    pub(super) host: HostId,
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
    /// Engines that are being made, with the changes to the standings that they know of.
    planning: BTreeMap<usize, (Engine, u64)>,
}

pub(super) fn sweep_id(sweep: usize) -> SweepId {
    SweepId(sweep as i64)
}

pub(super) fn station(agent: usize) -> WorkerId {
    WorkerId(agent as u32)
}

impl World {
    fn service(&mut self) -> &mut Service {
        self.service.as_mut().unwrap()
    }

    pub(super) fn dispatcher(&mut self) -> &mut Dispatcher {
        &mut self.service().dispatcher
    }

    pub(super) fn restart(&mut self) {
        let (now, (frozen_until, doom, published, heard, planning)) = (self.now, Default::default());
        let mut dispatcher = Dispatcher::new(self.next_attempt);
        for (at, agent) in self.agents.iter().enumerate() {
            dispatcher.handle_terms(station(at), agent.docket.slots, agent.lease);
            dispatcher.handle_reservations(station(at), agent.reservations.clone());
        }
        self.accounts
            .iter()
            .for_each(|(name, quota)| dispatcher.handle_account(name.clone(), *quota, Seconds::ZERO, now));
        for (index, sweep) in self.sweeps.iter().enumerate() {
            dispatcher.handle_sharing(sweep_id(index), sweep.terms.clone(), Seconds::ZERO, now);
            dispatcher.handle_sweep(sweep_id(index), sweep.footing(), Some, now);
            for (&id, row) in self.rows.iter().filter(|(_, row)| row.name.0 == index) {
                let placed = (sweep.id(row.name.1), row.host, row.slots);
                dispatcher.handle_stored(id, sweep_id(index), placed, sweep.longest_lease, now);
            }
            dispatcher.handle_pause(sweep_id(index), sweep.is_paused, now);
        }
        self.grants.iter().for_each(|(&id, grant)| dispatcher.handle_stored_grant(id, grant.clone(), now));
        self.service = Some(Service { dispatcher, frozen_until, doom, published, heard, planning });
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
                self.dispatcher().handle_unreachable(station(agent), now);
                self.remind(REDIAL_AFTER.max(self.tick), notice);
            }
            Notice::Dial(agent) => self.connect(agent),
            Notice::Broken(agent) => {
                self.service().heard.retain(|&(other, _)| other != agent);
                self.dispatcher().handle_disconnect(station(agent), now);
                self.remind(FIRST_REDIAL_AFTER, Notice::Dial(agent));
            }
            Notice::Measured(agent) => (0..self.sweeps.len()).for_each(|sweep| self.measure(sweep, agent)),
            Notice::Report(agent, Report::Phase(id, phase)) => {
                self.service().heard.extend((phase == Phase::Ended(RunVerdict::Succeeded)).then_some((agent, id)));
                self.dispatcher().handle_phase(id, phase, now);
            }
            Notice::Report(agent, Report::Closed(is_closed)) => {
                self.dispatcher().handle_closed(station(agent), is_closed, now)
            }
            Notice::Report(agent, Report::Gpus(gpus)) => self.dispatcher().handle_gpus(station(agent), gpus, now),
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
                if let Some((engine, changes)) = planning.remove(&sweep)
                    && dispatcher.standings(sweep_id(sweep)).is_some_and(|standings| standings.changes == changes)
                {
                    dispatcher.handle_engine(sweep_id(sweep), engine, now);
                }
            }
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
                let ran = self.now - job.course.unwrap().0;
                dispatcher.handle_progress(id, ran * agent.slowness.recip(), ran, self.now);
            }
        }
    }

    /// A request is a batch of its own, as it may change the ids of tasks.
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
            Request::Cancel(sweep, places) => {
                places.iter().for_each(|&place| self.task(Name(sweep, place)).was_cancelled = true);
                let tasks = places.iter().map(|&place| self.sweeps[sweep].id(place)).collect();
                self.dispatcher().handle_cancel(sweep_id(sweep), tasks, now);
                self.store_standings(sweep_id(sweep));
            }
            Request::Retry(sweep) => {
                self.sweeps[sweep].retry();
                self.revise(sweep, Vec::new());
            }
            Request::Add(sweep, tasks) => self.revise(sweep, tasks),
            Request::Terms(sweep, terms) => {
                self.sweeps[sweep].terms = terms.clone();
                if self.dispatcher().standings(sweep_id(sweep)).is_some() {
                    self.dispatcher().handle_sharing(sweep_id(sweep), terms, Seconds::ZERO, now);
                }
            }
            Request::Drain(agent) => self.dispatcher().handle_evict(|ticket| ticket.worker == station(agent), now),
        }
        self.carry_out();
    }

    fn revise(&mut self, sweep: usize, tasks: Vec<Task>) {
        let (now, added, was_over) = (self.now, tasks.len(), self.dispatcher().standings(sweep_id(sweep)).is_none());
        self.sweeps[sweep].add(tasks);
        let (footing, is_paused) = (self.sweeps[sweep].footing(), self.sweeps[sweep].is_paused);
        self.service().planning.remove(&sweep);
        let terms = self.sweeps[sweep].terms.clone();
        self.dispatcher().handle_sharing(sweep_id(sweep), terms, Seconds::ZERO, now);
        self.dispatcher().handle_sweep(sweep_id(sweep), footing, |task| Some(TaskId::new(task.index() + added)), now);
        for (host, at) in self.sweeps[sweep].agents.clone().into_iter().enumerate() {
            let attributes = self.attributes(at);
            self.dispatcher().handle_attributes(sweep_id(sweep), HostId::new(host), &attributes, now);
        }
        if was_over {
            self.dispatcher().handle_pause(sweep_id(sweep), is_paused, now);
            (0..self.agents.len()).for_each(|agent| self.measure(sweep, agent));
        }
    }

    fn connect(&mut self, at: usize) {
        let (now, agent, service) = (self.now, &mut self.agents[at], self.service.as_mut().unwrap());
        (agent.is_connected, agent.silent_since) = (true, None);
        service.heard.extend(agent.jobs.keys().filter(|&&id| agent.has_result(id)).map(|&id| (at, id)));
        service.dispatcher.handle_connect(station(at), &agent.docket.inventory().collect(), agent.works_alone, now);
        service.dispatcher.handle_closed(station(at), agent.is_closed, now);
        if agent.gpus > 0 {
            self.report_gpus(at);
        }
        self.remind(self.agents[at].latency * 4.0, Notice::Measured(at));
    }

    fn measure(&mut self, sweep: usize, at: usize) {
        let (now, agent) = (self.now, &self.agents[at]);
        let slots = agent.docket.slots.min(self.sweeps[sweep].limit);
        let capacity = Capacity { launch: agent.latency * 2.0, ..host(slots, 1.0, 0.0) };
        if let Some(host) = self.sweeps[sweep].agents.iter().position(|&other| other == at) {
            let attributes = self.attributes(at);
            self.dispatcher().handle_attributes(sweep_id(sweep), HostId::new(host), &attributes, now);
            self.dispatcher().handle_host(sweep_id(sweep), HostId::new(host), Some(capacity), now);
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
        self.check_publishing(name);
        Collected::Published { took: None, elapsed }
    }

    fn carry_out(&mut self) {
        let now = self.now;
        let commands = self.dispatcher().poll(now);
        commands.iter().filter(|_| self.is_traced).for_each(|command| println!("        {command:?}"));
        commands.iter().for_each(|command| self.check_command(command));
        let doom = self.service().doom.filter(|(point, _)| commands.iter().any(|command| point.strikes(command)));
        if doom.is_none_or(|(point, _)| point == CrashPoint::BeforeSending) {
            commands.iter().for_each(|command| self.store(command));
        }
        if let Some((_, downtime)) = doom {
            return self.crash(downtime);
        }
        commands.iter().for_each(|command| self.send(command));
        for command in &commands {
            if let Command::Close(id, ticket, _) = *command {
                self.order(ticket.worker.0 as usize, Order::Forget(id));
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
                let ticket = *self.dispatcher().assignment(id).unwrap();
                self.rows.insert(id, Row { name: self.name(&ticket), host: ticket.host, slots: ticket.slots });
                self.next_attempt = id.0 + 1;
                let grant = self.dispatcher().grant(id).cloned();
                self.grants.extend(grant.map(|grant| (id, grant)));
            }
            Command::Release(id) => _ = self.grants.remove(&id),
            Command::Close(id, ticket, outcome) => {
                let grant = self.dispatcher().grant(id).cloned();
                self.grants.extend(grant.map(|grant| (id, grant)));
                let Some(Row { name, .. }) = self.rows.remove(&id) else { return };
                let sweep = &mut self.sweeps[name.0];
                match outcome {
                    Outcome::Done => sweep.settle(ticket.task, Standing::Done),
                    Outcome::Failed => sweep.settle(ticket.task, Standing::Failed),
                    _ => {}
                }
                sweep.tasks[name.1].is_recorded |= outcome == Outcome::Done;
                self.unwanted.extend((sweep.standing(name.1) != Standing::Open).then_some(id));
            }
            Command::StoreLease(sweep, lease) => self.sweeps[sweep.0 as usize].longest_lease = Some(lease),
            Command::Judge(sweep, _) => self.store_standings(sweep),
            _ => {}
        }
    }

    fn store_standings(&mut self, sweep: SweepId) {
        if let Some(standings) = self.dispatcher().standings(sweep).cloned() {
            self.sweeps[sweep.0 as usize].standings = standings;
        }
    }

    fn send(&mut self, command: &Command) {
        match *command {
            Command::Stage(id) => {
                let (at, name) = self.whereabouts(id);
                // A missing program is found out now as often as at the start.
                let refusal = self.agents[at].defect.filter(|&verdict| verdict == RunVerdict::Refused && id.0 % 2 == 0);
                self.task(name).met_broken_host |= refusal.is_some();
                let delay = self.agents[at].latency * self.random.random_range(0.0..200.0 * self.noise + 0.1);
                self.remind(delay, Notice::Staged(id, refusal.map_or(Ok(()), Err)));
            }
            Command::Send(id, urgency) => {
                let (at, name) = self.whereabouts(id);
                let ticket @ Assignment { sweep, slots, is_urgent, .. } = *self.dispatcher().assignment(id).unwrap();
                let claim = Claim {
                    sweep,
                    slots,
                    limit: self.sweeps[name.0].limit,
                    is_urgent,
                    gpus: self.wish(name).gpus,
                    allowed_gpus: self.dispatcher().allowed_gpus(&ticket),
                    lease: Some(ticket.lease()),
                };
                self.order(at, Order::Run(id, Job { name, claim, course: None }, urgency));
            }
            Command::Tell(station, instruction) => self.order(station.0 as usize, Order::Tell(instruction)),
            Command::Collect(id) => {
                let (at, _) = self.whereabouts(id);
                let delay = self.agents[at].latency * self.random.random_range(2.0..200.0 * self.noise + 2.1);
                self.remind(delay, Notice::Fetched(at, id));
            }
            Command::Hurry(_)
            | Command::Release(_)
            | Command::Close(..)
            | Command::Judge(..)
            | Command::StoreLease(..) => {}
        }
    }

    fn whereabouts(&self, id: AttemptId) -> (usize, Name) {
        let Row { name, host, .. } = self.rows[&id];
        (self.sweeps[name.0].agents[host.index()], name)
    }

    /// Removes a sweep that is over, and makes an engine for one that lacks it.
    fn tend(&mut self, index: usize) {
        let (id, sweep) = (sweep_id(index), &self.sweeps[index]);
        let Service { dispatcher, planning, .. } = self.service.as_mut().unwrap();
        if dispatcher.is_over(id) {
            dispatcher.remove_sweep(id);
        }
        let lacks_engine = dispatcher.engine(id).is_none() && !planning.contains_key(&index);
        let Some(standings) = dispatcher.standings(id).filter(|_| lacks_engine) else { return };
        let pool = dispatcher.pool(id);
        if pool.usable().next().is_some() {
            let tactics =
                SchedulerConfig { policy: sweep.policy, budget: Steps(500), seed: 0, deadline: None, is_frugal: false };
            let success = |task| standings.of(task).success();
            let made = Engine::resume(sweep.workload.clone(), pool, Costs::default(), tactics, success, self.now);
            planning.insert(index, (made.unwrap().0, standings.changes));
            self.remind(TIME_TO_PLAN, Notice::Planned(index));
        }
    }
}
