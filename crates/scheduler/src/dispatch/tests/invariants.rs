//! What must hold after every event, and at the end.

use std::collections::BTreeSet;

use gleaner_model::{AttemptId, Urgency};

use super::driver::sweep_id;
use super::sweep::{Flaw, Name};
use super::world::World;
use crate::dispatch::ticket::Grip;
use crate::dispatch::{Assignment, Command, Dispatcher, Stage, Standing};
use crate::fairshare::SharePolicy;

impl World {
    pub(super) fn name(&self, ticket: &Assignment) -> Name {
        Name(ticket.sweep.0 as usize, self.sweeps[ticket.sweep.0 as usize].place(ticket.task))
    }

    pub(super) fn check_agents(&self) {
        for agent in &self.agents {
            let mut taken = vec![0; self.sweeps.len()];
            agent.working().for_each(|job| taken[job.name.0] += job.claim.slots);
            assert!(taken.iter().sum::<u32>() <= agent.docket.slots, "a host is overbooked");
            assert!(taken.iter().zip(&self.sweeps).all(|(&taken, sweep)| taken <= sweep.limit), "a sweep has too much");
        }
    }

    /// Never at once unless copies are allowed. Every process counts, even one whose attempt was cancelled or closed.
    pub(super) fn check_beginning(&self, id: AttemptId, name: Name) {
        let tasks = &self.sweeps[name.0].tasks;
        assert!(tasks[name.1].after.iter().all(|&first| tasks[first].is_recorded), "{name:?} begins too soon");
        let running = self.agents.iter().flat_map(|agent| agent.running());
        let own = running.filter(|(_, job)| job.name == name);
        assert!(tasks[name.1].needs.may_copy || own.count() <= 1, "{name:?} runs twice at once, as {id:?}");
    }

    pub(super) fn check_discarding(&self, at: usize, id: AttemptId) {
        if self.agents[at].has_result(id) && !self.unwanted.contains(&id) {
            let name @ Name(sweep, place) = self.agents[at].jobs[&id].name;
            assert_eq!(self.sweeps[sweep].tasks[place].flaw, Flaw::LacksOutput, "{id:?} of {name:?} is discarded");
        }
    }

    /// Only a crash before the result is recorded can make it be put in place again.
    pub(super) fn check_publishing(&mut self, name: Name) {
        let is_first = self.service.as_mut().unwrap().published.insert(name);
        assert!(is_first && !self.task(name).is_recorded, "{name:?} is published twice");
    }

    pub(super) fn check_command(&self, command: &Command) {
        let (service, &Command::Stage(id)) = (self.service.as_ref().unwrap(), command) else { return };
        let ticket = service.dispatcher.assignment(id).unwrap();
        let name = self.name(ticket);
        let is_its_result = |&(at, other): &(usize, AttemptId)| {
            service.dispatcher.assignment(other).is_some()
                && self.agents[at].jobs.get(&other).is_some_and(|job| job.name == name)
        };
        assert!(!service.heard.iter().any(is_its_result), "{name:?} is begun again as {id:?}");
        assert_eq!(service.dispatcher.standing(ticket), Standing::Open, "{id:?} is not needed");
        assert!(!self.sweeps[name.0].is_paused, "{id:?} is issued in a pause");
        let reservations = self.agents[ticket.worker.0 as usize].reservations.iter();
        let mut present =
            reservations.filter(|reservation| (reservation.from..reservation.until).contains(&ticket.since));
        assert!(!present.any(|it| it.bars(ticket.sweep, &self.sweeps[name.0].terms)), "{id:?} is on a reserved host");
        if ticket.urgency == Urgency::Now {
            let is_due = |other: &Assignment| {
                other.stage == Stage::Running || !other.has_begun() && other.urgency == Urgency::Now
            };
            let due = service
                .dispatcher
                .active_at(ticket.worker)
                .filter(|(_, other)| is_due(other) && other.is_urgent >= ticket.is_urgent);
            let slots = self.agents[ticket.worker.0 as usize].docket.slots;
            assert!(due.map(|(_, other)| other.slots).sum::<u32>() <= slots, "{id:?} has no slot");
            let SharePolicy { quota, account, .. } = &self.sweeps[name.0].terms;
            let is_within = |limit: Option<u32>, counts: &dyn Fn(usize) -> bool| {
                let holding = service.dispatcher.tickets.values().filter(|other| other.holds_slots());
                let held: u32 = holding.filter(|other| counts(self.name(other).0)).map(|other| other.slots).sum();
                limit.is_none_or(|limit| held <= limit.max(ticket.slots))
            };
            let common =
                self.accounts.iter().find(|(name, _)| Some(name) == account.as_ref()).and_then(|it| it.1.limit);
            assert!(is_within(quota.limit, &|sweep| sweep == name.0), "{id:?} passes its sweep's limit");
            assert!(
                is_within(common, &|sweep| self.sweeps[sweep].terms.account == *account),
                "{id:?} passes its account's"
            );
        }
    }

    pub(super) fn check_service(&self) {
        let dispatcher = &self.service.as_ref().unwrap().dispatcher;
        dispatcher.check_indexes();
        dispatcher.check_engines();
        assert!(dispatcher.poll_timeout().is_none_or(|due| due > self.now), "the driver would spin");
        let tickets = dispatcher.tickets.iter().map(|(id, ticket)| (id, self.name(ticket)));
        assert!(tickets.eq(self.rows.iter().map(|(id, row)| (id, row.name))), "the store has other attempts");
        for (index, sweep) in self.sweeps.iter().enumerate() {
            let standings = dispatcher.standings(sweep_id(index)).unwrap_or(&sweep.standings);
            for (place, task) in sweep.tasks.iter().enumerate() {
                let standing = standings.of(sweep.id(place));
                assert_eq!(standing, sweep.standing(place), "a restart would change {:?}", Name(index, place));
                assert_eq!(standing == Standing::Done, task.is_recorded, "the result of {:?}", Name(index, place));
            }
        }
    }

    pub(super) fn check_the_end(&self) {
        for (index, sweep) in self.sweeps.iter().enumerate() {
            for (place, task) in sweep.tasks.iter().enumerate() {
                let is_bad = matches!(task.flaw, Flaw::Fails | Flaw::LacksOutput);
                let is_right = match sweep.standing(place) {
                    Standing::Done => !is_bad,
                    Standing::Failed => is_bad || task.met_broken_host,
                    Standing::Cancelled => task.was_cancelled,
                    Standing::Blocked => task.after.iter().any(|&first| sweep.standing(first) != Standing::Done),
                    _ => false,
                };
                assert!(is_right, "{:?} ends {:?}", Name(index, place), sweep.standing(place));
            }
        }
    }

    /// The engine may choose to copy or restart the others.
    pub(super) fn check_that_nothing_ran_twice(&self) {
        let mut seen = BTreeSet::new();
        for name in self.runs.iter().map(|run| run.name) {
            assert!(seen.insert(name) || self.sweeps[name.0].tasks[name.1].needs.can_escape(), "{name:?} ran twice");
        }
    }
}

impl Dispatcher {
    fn check_indexes(&self) {
        for (&id, ticket) in &self.tickets {
            let (tenant, station) = (&self.tenants[&ticket.sweep], &self.stations[&ticket.worker]);
            assert!(tenant.tickets.contains(&(ticket.task, id)));
            assert!(if ticket.stands_by() { &station.standby } else { &station.active }.contains(&id));
            assert!(station.users.contains(&(ticket.sweep, ticket.host)));
            if let Grip::Attempt(attempt) = ticket.grip {
                assert_eq!(tenant.attempts.get(&attempt), Some(&id));
            }
        }
        for (&sweep, tenant) in &self.tenants {
            let holding = self.assignments_of(sweep).filter(|(_, ticket)| ticket.holds_slots());
            assert_eq!(tenant.held, holding.map(|(_, ticket)| ticket.slots).sum::<u32>());
        }
        let by_task: usize = self.tenants.values().map(|tenant| tenant.tickets.len()).sum();
        let by_station: usize = self.stations.values().map(|at| at.standby.len() + at.active.len()).sum();
        assert_eq!([by_task, by_station], [self.tickets.len(); 2]);
    }

    fn check_engines(&self) {
        for tenant in self.tenants.values() {
            let Some(engine) = &tenant.engine else { continue };
            engine.check();
            assert!(engine.unfinished().eq(tenant.standings.tasks(Standing::Open)), "the engine has other tasks open");
            assert_eq!(engine.tally().done, tenant.standings.count(Standing::Done));
            let attempts = engine.attempts().map(|attempt| (attempt.id, attempt.task, attempt.host));
            let tickets = tenant.attempts.iter().map(|(&own, id)| (own, self.tickets[id].task, self.tickets[id].host));
            assert!(attempts.eq(tickets), "the engine has other attempts");
        }
    }
}
