//! What must hold after every event, and at the end.

use std::collections::BTreeSet;

use gleaner_model::{AttemptEnd, AttemptId, EndReason, Urgency};

use super::driver::sweep_id;
use super::sweep::{Flaw, Name};
use super::world::World;
use crate::dispatch::cluster::Binding;
use crate::dispatch::{Assignment, Command, Dispatcher, Stage};
use crate::fairshare::SharePolicy;
use crate::tasks::{TaskState, TaskStates};

impl World {
    pub(super) fn name(&self, assignment: &Assignment) -> Name {
        Name(assignment.sweep.0 as usize, self.sweeps[assignment.sweep.0 as usize].number(assignment.task))
    }

    pub(super) fn check_agents(&self) {
        for agent in &self.agents {
            let mut taken = vec![0; self.sweeps.len()];
            agent.working().for_each(|job| taken[job.name.0] += job.claim.slots);
            assert!(taken.iter().sum::<u32>() <= agent.queue.slots, "a host is overbooked");
            assert!(taken.iter().zip(&self.sweeps).all(|(&taken, sweep)| taken <= sweep.limit), "a sweep has too much");
        }
    }

    /// Never at once unless copies are allowed. Every process counts, even one whose attempt was cancelled or closed.
    pub(super) fn check_beginning(&self, id: AttemptId, name: Name) {
        let tasks = &self.sweeps[name.0].tasks;
        let has_passed = |&first: &usize| tasks[first].is_recorded || tasks[first].is_skipped;
        let mut pending = self.sweeps[name.0].order.iter().filter_map(|&number| tasks[number].expansion.as_ref());
        let is_decided = !tasks[name.1].is_skipped && !pending.any(|expansion| expansion.defers(name.1));
        assert!(tasks[name.1].after.iter().all(has_passed) && is_decided, "{name:?} begins too soon");
        let running = self.agents.iter().flat_map(|agent| agent.running());
        let own = running.filter(|(_, job)| job.name == name);
        assert!(tasks[name.1].needs.may_copy || own.count() <= 1, "{name:?} runs twice at once, as {id:?}");
    }

    pub(super) fn check_discarding(&self, at: usize, id: AttemptId) {
        if self.agents[at].has_result(id) && !self.unwanted.contains(&id) {
            let name @ Name(sweep, number) = self.agents[at].jobs[&id].name;
            assert_eq!(self.sweeps[sweep].tasks[number].flaw, Flaw::LacksOutput, "{id:?} of {name:?} is discarded");
        }
    }

    /// Only a crash before the result is recorded can make it be put in number again.
    pub(super) fn check_publishing(&mut self, name: Name) {
        let is_first = self.service.as_mut().unwrap().published.insert(name);
        assert!(is_first && !self.task(name).is_recorded, "{name:?} is published twice");
    }

    /// A task fails for good just when it has failed once more than its retries allow, whatever happened in between.
    pub(super) fn check_end(&mut self, name: Name, end: AttemptEnd) {
        let task = self.task(name);
        // This does not ask `uses_retry`, so that a mistake there shows.
        let is_failure = {
            use EndReason::*;
            match end.reason {
                Failed | Unrunnable => true,
                Succeeded | ChunkDone | Refused | Evicted | Checkpointed | Lost | Superseded | Cancelled | Dropped => {
                    false
                }
            }
        };
        task.failures += u32::from(is_failure);
        let is_out_of_tries = is_failure && task.failures > task.needs.retries;
        assert!(is_out_of_tries || !end.was_last_try, "{name:?} is given up after {} failures", task.failures);
        // A task goes on while a copy of it runs, or a result of it is being collected.
        let has_no_rival = !task.needs.may_copy && task.flaw == Flaw::Fails;
        assert!(
            end.was_last_try || !(is_out_of_tries && has_no_rival),
            "{name:?} goes on after {} failures",
            task.failures
        );
    }

    pub(super) fn check_command(&self, command: &Command) {
        let (service, &Command::Stage(id)) = (self.service.as_ref().unwrap(), command) else { return };
        let assignment = service.dispatcher.assignment(id).unwrap();
        let name = self.name(assignment);
        let is_its_result = |&(at, other): &(usize, AttemptId)| {
            service.dispatcher.assignment(other).is_some()
                && self.agents[at].jobs.get(&other).is_some_and(|job| job.name == name)
        };
        assert!(!service.heard.iter().any(is_its_result), "{name:?} is begun again as {id:?}");
        assert!(service.dispatcher.cluster.task_state(assignment).is_open(), "{id:?} is not needed");
        assert!(!self.sweeps[name.0].is_paused, "{id:?} is issued in a pause");
        let reservations = self.agents[assignment.worker.0 as usize].reservations.iter();
        let mut present =
            reservations.filter(|reservation| (reservation.from..reservation.until).contains(&assignment.since));
        assert!(
            !present.any(|it| it.bars(assignment.sweep, &self.sweeps[name.0].terms)),
            "{id:?} is on a reserved host"
        );
        if assignment.urgency == Urgency::Now {
            let is_due = |other: &Assignment| {
                other.stage == Stage::Running || !other.has_begun() && other.urgency == Urgency::Now
            };
            let due = service
                .dispatcher
                .active_at(assignment.worker)
                .filter(|(_, other)| is_due(other) && other.is_urgent >= assignment.is_urgent);
            let slots = self.agents[assignment.worker.0 as usize].queue.slots;
            assert!(due.map(|(_, other)| other.slots).sum::<u32>() <= slots, "{id:?} has no slot");
            let SharePolicy { quota, account, .. } = &self.sweeps[name.0].terms;
            let is_within = |limit: Option<u32>, counts: &dyn Fn(usize) -> bool| {
                let holding = service.dispatcher.all_assignments().filter(|other| other.holds_slots());
                let held: u32 = holding.filter(|other| counts(self.name(other).0)).map(|other| other.slots).sum();
                limit.is_none_or(|limit| held <= limit.max(assignment.slots))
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
        let assignments = dispatcher.cluster.assignments.all().map(|(id, assignment)| (id, self.name(assignment)));
        assert!(assignments.eq(self.rows.iter().map(|(&id, row)| (id, row.name))), "the store has other attempts");
        for (index, sweep) in self.sweeps.iter().enumerate() {
            let live = dispatcher.tasks(sweep_id(index)).unwrap_or(&sweep.states);
            for (task, &number) in sweep.workload.tasks().zip(&sweep.order) {
                let kept = |states: &TaskStates| (states.of(task).as_stored(), states.failures(task));
                let name = Name(index, number);
                assert_eq!(kept(live), kept(&sweep.states), "a restart would change {name:?}");
                assert_eq!(live.of(task).has_result(), sweep.tasks[number].is_recorded, "the result of {name:?}");
            }
        }
    }

    pub(super) fn check_the_end(&self) {
        for (index, sweep) in self.sweeps.iter().enumerate() {
            let first_states = sweep.first_states();
            assert!(sweep.due_to_expand(&sweep.states).is_empty(), "sweep {index} has not grown");
            for (number, task) in sweep.order.iter().map(|&number| (number, &sweep.tasks[number])) {
                let is_bad = matches!(task.flaw, Flaw::Fails | Flaw::LacksOutput);
                let is_right = match sweep.state(number) {
                    TaskState::Done | TaskState::Reused => !is_bad && !task.is_skipped,
                    state @ (TaskState::Deferred | TaskState::Skipped) => {
                        sweep.id(number).is_some_and(|id| first_states.of(id) == state)
                    }
                    TaskState::Failed => is_bad || task.met_broken_host,
                    TaskState::Cancelled => task.was_cancelled,
                    TaskState::Blocked => task.after.iter().any(|&first| !sweep.state(first).has_result()),
                    _ => false,
                };
                assert!(is_right, "{:?} ends {:?}", Name(index, number), sweep.state(number));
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
    pub(super) fn all_assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.cluster.assignments.all().map(|(_, assignment)| assignment)
    }

    fn check_indexes(&self) {
        let (assignments, workers) = (&self.cluster.assignments, &self.cluster.workers);
        for assignment in self.all_assignments() {
            assert_eq!(workers.get(assignment.worker).unwrap().host_in(assignment.sweep), Some(assignment.host));
        }
        let mut by_sweep = 0;
        for &sweep in self.cluster.sweeps.keys() {
            let holding = self.assignments_of(sweep).filter(|(_, assignment)| assignment.holds_slots());
            assert_eq!(assignments.slots_held(sweep), holding.map(|(_, assignment)| assignment.slots).sum::<u32>());
            by_sweep += self.assignments_of(sweep).filter(|(_, assignment)| assignment.sweep == sweep).count();
        }
        let mut by_worker = 0;
        for (id, _) in workers.all() {
            by_worker += assignments.standby_at(id).filter(|(_, it)| it.worker == id && it.is_standby()).count();
            by_worker += assignments.active_at(id).filter(|(_, it)| it.worker == id && !it.is_standby()).count();
        }
        assert_eq!([by_sweep, by_worker], [assignments.len(); 2]);
    }

    fn check_engines(&self) {
        for (&id, sweep) in &self.cluster.sweeps {
            sweep.engine().check();
            let attempts = sweep.engine().attempts().map(|attempt| (attempt.id, attempt.task, attempt.host));
            let started =
                self.cluster.assignments.all().filter(|(_, it)| it.sweep == id && it.binding == Binding::Started);
            assert!(attempts.eq(started.map(|(id, it)| (id, it.task, it.host))), "the engine has other attempts");
        }
    }
}
