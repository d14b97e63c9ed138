//! Virtual time, and the connections between the service and its agents.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{AttemptId, EndReason, Seconds};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::agent::{Agent, Order};
use super::driver::{Notice, Report, Request, Row, Service};
use super::faults::Fault;
use super::sweep::{Name, Sweep, Task};
use crate::dispatch::Grant;
use crate::fairshare::Quota;

/// Far longer than any world needs.
const PATIENCE: Seconds = Seconds(80_000.0);
const MOST_TICKS: f64 = 15_000.0;

#[derive(Clone, Debug)]
pub(super) enum Event {
    Fault(Fault),
    Request(Request),
    /// It waits while the service is frozen, and is lost when that crashes.
    Notice(Notice),
    Restart,
    Order(usize, Order),
    Exit(usize, AttemptId),
    /// An attempt that was told to end does so.
    Death(usize, AttemptId, EndReason),
    /// The agent looks at its clock.
    Wake(usize),
}

/// An attempt that has begun.
pub(super) struct Run {
    pub(super) name: Name,
    pub(super) agent: usize,
    pub(super) at: Seconds,
}

pub(super) struct World {
    pub(super) now: Seconds,
    pub(super) random: Random,
    pub(super) agents: Vec<Agent>,
    /// `None` while it is down.
    pub(super) service: Option<Service>,
    /// The store: sweeps, open attempts, a number that no attempt has had, and who holds licences.
    pub(super) sweeps: Vec<Sweep>,
    pub(super) accounts: Vec<(String, Quota)>,
    pub(super) rows: BTreeMap<AttemptId, Row>,
    pub(super) next_attempt: u64,
    pub(super) grants: BTreeMap<AttemptId, Grant>,
    /// Attempts that were closed when their task was no longer open.
    pub(super) unwanted: BTreeSet<AttemptId>,
    pub(super) runs: Vec<Run>,
    pub(super) disk_full_until: Seconds,
    /// The chance that a message is late, that it is repeated, and that the service is slow to poll.
    pub(super) noise: f64,
    /// Between the service's ticks.
    pub(super) tick: Seconds,
    pub(super) is_traced: bool,
    /// The service is checked after every batch.
    pub(super) is_checked: bool,
    events: BTreeMap<(Seconds, u64), Event>,
    scheduled: u64,
}

impl World {
    pub(super) fn new(agents: Vec<Agent>, mut sweeps: Vec<Sweep>) -> Self {
        for (key, sweep) in sweeps.iter_mut().enumerate() {
            sweep.key = key;
        }
        Self {
            now: Seconds::ZERO,
            random: Random::seed_from_u64(0),
            agents,
            service: None,
            sweeps,
            accounts: Vec::new(),
            rows: BTreeMap::new(),
            next_attempt: 0,
            grants: BTreeMap::new(),
            unwanted: BTreeSet::new(),
            runs: Vec::new(),
            disk_full_until: Seconds::ZERO,
            noise: 0.0,
            tick: Seconds(0.2),
            is_traced: false,
            is_checked: true,
            events: [((Seconds::ZERO, 0), Event::Restart)].into(),
            scheduled: 0,
        }
    }

    pub(super) fn task(&mut self, Name(sweep, number): Name) -> &mut Task {
        &mut self.sweeps[sweep].tasks[number]
    }

    pub(super) fn after(&mut self, delay: Seconds, event: Event) {
        self.at(self.now + delay, event);
    }

    pub(super) fn at(&mut self, time: Seconds, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    /// Until every sweep is over and every agent has been cleared.
    pub(super) fn run(&mut self) {
        while !self.is_quiet() {
            assert!(self.now < PATIENCE.min(self.tick * MOST_TICKS), "it never ends: {}", self.describe());
            self.step();
        }
        self.check_the_end();
    }

    pub(super) fn run_until(&mut self, time: f64) {
        while self.now.0 < time {
            self.step();
        }
    }

    fn is_quiet(&self) -> bool {
        self.service
            .as_ref()
            .is_some_and(|service| service.dispatcher.cluster.sweeps.is_empty() && service.revising.is_empty())
            && self.grants.is_empty()
            && self.agents.iter().all(|agent| agent.jobs.is_empty() || agent.away_until > PATIENCE)
            && !self.events.values().any(|event| matches!(event, Event::Request(_) | Event::Order(..)))
    }

    pub(super) fn step(&mut self) {
        let ((time, turn), event) = self.events.pop_first().unwrap();
        self.now = time;
        let put_off = match (&event, &self.service) {
            (Event::Notice(_) | Event::Request(_), Some(service)) => service.frozen_until,
            (Event::Request(_), None) => time + Seconds(1.0),
            _ => time,
        };
        if put_off > time {
            self.events.insert((put_off, turn), event);
            return;
        }
        if self.is_traced && !matches!(event, Event::Notice(Notice::Tick)) {
            println!("{:.3} {event:?}", time.0);
        }
        match event {
            Event::Fault(fault) => self.inflict(fault),
            Event::Request(request) => self.serve(request),
            Event::Notice(notice) => self.notice(notice),
            Event::Restart => self.restart(),
            Event::Order(agent, order) => self.receive(agent, order),
            Event::Exit(agent, id) => self.exit(agent, id),
            Event::Death(agent, id, reason) => self.die(agent, id, reason),
            Event::Wake(agent) => self.work(agent),
        }
        self.check_agents();
        self.check_resources();
    }

    pub(super) fn order(&mut self, agent: usize, order: Order) {
        self.transmit(agent, Event::Order(agent, order));
    }

    pub(super) fn report(&mut self, agent: usize, report: Report) {
        let event = Event::Notice(Notice::Report(agent, report));
        if self.transmit(agent, event.clone()) && matches!(report, Report::Phase(..)) && self.is_unlucky() {
            self.at(self.agents[agent].busy_until + Seconds(1.0), event);
        }
    }

    /// A late message holds up those behind it. False if there is no connection.
    fn transmit(&mut self, to: usize, event: Event) -> bool {
        let delay = Seconds(if self.is_unlucky() { self.random.random_range(0.0..1.5) } else { 0.0 });
        let copies = 1 + usize::from(self.is_unlucky());
        let agent = &mut self.agents[to];
        if !agent.is_connected {
            return false;
        }
        agent.busy_until = agent.busy_until.max(self.now + agent.latency + delay);
        (0..copies).for_each(|_| self.at(self.agents[to].busy_until, event.clone()));
        true
    }

    pub(super) fn is_unlucky(&mut self) -> bool {
        self.random.random_bool(self.noise)
    }

    /// What is on its way is lost, and the service takes a while to notice.
    pub(super) fn cut(&mut self, agent: usize) {
        if std::mem::take(&mut self.agents[agent].is_connected) {
            self.events.retain(|_, event| {
                !matches!(event, Event::Order(end, _) | Event::Notice(Notice::Report(end, _)) if *end == agent)
            });
            let delay = Seconds(self.random.random_range(0.0..1.0));
            self.after(delay, Event::Notice(Notice::Broken(agent)));
            self.fall_silent(agent);
            self.work(agent);
        }
    }

    pub(super) fn crash(&mut self, downtime: Seconds) {
        self.service = None;
        (0..self.agents.len()).for_each(|agent| self.cut(agent));
        self.events.retain(|_, event| !matches!(event, Event::Notice(_)));
        self.after(downtime, Event::Restart);
    }

    fn describe(&self) -> String {
        let states =
            Vec::from_iter(self.sweeps.iter().map(|sweep| (sweep.policy.name, sweep.states.snapshot().states)));
        format!(
            "{states:?} {:?}",
            self.service.as_ref().map(|service| Vec::from_iter(service.dispatcher.all_assignments()))
        )
    }
}
