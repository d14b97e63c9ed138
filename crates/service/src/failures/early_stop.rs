//! Tells a sweep in which nothing works from one that has some bad tasks.
//!
//! A sweep's first tasks mostly share the first value of its outer parameter, so their failures show little. Once a
//! few have failed alike, *witnesses* from all over the sweep go to the front of its queues. The sweep is broken only if
//! those fail in the same way too, on every host. One success, or one failure of another kind, ends the suspicion.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{HostId, Seconds, TaskId};
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_spec::Sweep;
use gleaner_store::AttemptRow;

use super::FailureCause;
use crate::submit::pilot::sample;

/// So many tasks have to fail alike before witnesses are called.
const FAILURES_TO_SUSPECT: usize = 5;
/// The witnesses that are spread evenly are the square root of the tasks that are ready, within these bounds.
const FEWEST_WITNESSES: usize = 8;
const MOST_WITNESSES: usize = 32;
/// So many tasks are looked through for values of parameters that no witness has yet.
const MOST_CANDIDATES: usize = 2000;
/// An attempt that has run for so many times the longest failure, and this much more, may be going to succeed.
const TIMES_LONGEST: f64 = 1.5;
const LEEWAY: Seconds = Seconds(1.0);
/// To stop saves little if fewer tasks are left than have failed, and they would fail within this time in all.
const WORTH_SAVING: Seconds = Seconds(60.0);

#[derive(Default)]
pub(crate) struct EarlyStop {
    is_ruled_out: bool,
    /// The cause that all failures so far have had.
    cause: Option<FailureCause>,
    /// The tasks that have used their last try.
    failed: BTreeSet<TaskId>,
    /// The hosts on which an attempt has failed.
    hosts: BTreeSet<HostId>,
    longest_failure: Seconds,
    /// Empty until they are called.
    witnesses: Vec<TaskId>,
}

/// How a sweep stands, besides its failures.
pub(crate) struct Circumstances {
    /// The witnesses that may yet run.
    pub(crate) possible_witnesses: Vec<TaskId>,
    /// The hosts in use that could run some witness.
    pub(crate) hosts: Vec<HostId>,
    /// The longest time for which an attempt that is under way has run.
    pub(crate) oldest_attempt: Seconds,
    pub(crate) open_tasks: usize,
}

impl EarlyStop {
    /// Notes an attempt that has failed on `host`.
    pub(crate) fn note_failure(&mut self, row: &AttemptRow, host: HostId, sweep: &Sweep) {
        let task = row.assignment.task;
        if self.is_ruled_out || !sweep.workload.has(task) {
            return;
        }
        self.hosts.insert(host);
        // A host that lacks the program says nothing of the task, which goes on to another.
        if !row.end.reason.uses_retry() {
            return;
        }
        let cause = FailureCause::of(row, &sweep.task(task));
        // In many searches, most tasks are expected to time out.
        self.is_ruled_out = cause.is_timeout() || self.cause.as_ref().is_some_and(|first| !first.is_like(&cause));
        self.cause = Some(cause);
        self.longest_failure = self.longest_failure.max(row.exited - row.began);
        if row.end.was_last_try {
            self.failed.insert(task);
        }
    }

    /// Whether more failures of the same kind could stop the sweep. One with few tasks left ends among its witnesses.
    pub(crate) fn is_possible(&self, states: &TaskStates) -> bool {
        !self.is_ruled_out && self.failed.len() + states.open_count() > FAILURES_TO_SUSPECT + FEWEST_WITNESSES
    }

    /// The tasks whose ends will decide, or none while the sweep is not under suspicion.
    pub(crate) fn witnesses(&mut self, sweep: &Sweep, states: &TaskStates) -> &[TaskId] {
        self.is_ruled_out |= states.count(TaskState::Done) > 0;
        if !self.is_ruled_out && self.witnesses.is_empty() && self.failed.len() >= FAILURES_TO_SUSPECT {
            let program = |task| sweep.workload.demand(task).needs.program;
            let failing = BTreeSet::from_iter(self.failed.iter().copied().map(program));
            // An earlier result that is still valid shows that the program works as it is.
            self.is_ruled_out = states.tasks(TaskState::Reused).any(|task| failing.contains(&program(task)));
            self.witnesses = choose_witnesses(sweep, &sweep.workload.sorted(states.tasks(TaskState::Ready)));
            self.witnesses.extend(states.tasks(TaskState::Running));
            // With no other task to try, the sweep ends by itself.
            self.is_ruled_out |= self.witnesses.is_empty();
        }
        if self.is_ruled_out { &[] } else { &self.witnesses }
    }

    /// The number of tasks that have failed alike, if that shows the sweep to be broken. Ask once there are witnesses.
    pub(crate) fn verdict(&self, now: &Circumstances) -> Option<usize> {
        let is_proven = now.possible_witnesses.iter().all(|task| self.failed.contains(task))
            && now.hosts.iter().all(|host| self.hosts.contains(host))
            && now.oldest_attempt <= self.longest_failure * TIMES_LONGEST + LEEWAY;
        let is_worth_it =
            now.open_tasks > self.failed.len() || self.longest_failure * now.open_tasks as f64 > WORTH_SAVING;
        (is_proven && is_worth_it).then_some(self.failed.len())
    }
}

/// Tasks from all over the `ready` ones, which are in the order of the sweep's files. Among them are the last, and if
/// there are few of those, one of each program and one with each value of a parameter.
fn choose_witnesses(sweep: &Sweep, ready: &[TaskId]) -> Vec<TaskId> {
    let spread = ready.len().isqrt().clamp(FEWEST_WITNESSES, MOST_WITNESSES).min(ready.len());
    let mut chosen = BTreeSet::from_iter(sample(ready, spread).into_iter().chain(ready.last().copied()));

    // For each parameter, and for the program under the name `None`, a task with each of its values.
    let mut examples = BTreeMap::<Option<String>, BTreeMap<String, TaskId>>::new();
    let mut programs = BTreeSet::new();
    let is_first_of_program = |task: &TaskId| programs.insert(sweep.workload.demand(*task).needs.program);
    let firsts = Vec::from_iter(ready.iter().copied().filter(is_first_of_program).take(MOST_CANDIDATES));
    for task in chosen.iter().copied().chain(sample(ready, MOST_CANDIDATES.min(ready.len()))).chain(firsts) {
        let program = (None, sweep.workload.demand(task).needs.program.0.to_string());
        let params = sweep.task(task).params.into_iter().map(|(name, value)| (Some(name), value));
        for (name, value) in params.chain([program]) {
            examples.entry(name).or_default().entry(value).or_insert(task);
        }
    }
    for of_values in examples.into_values().filter(|of_values| of_values.len() <= 2 * spread) {
        chosen.extend(of_values.into_values());
    }
    Vec::from_iter(chosen)
}

#[cfg(test)]
mod tests {
    use gleaner_spec::testing::sweep;

    use super::*;

    #[test]
    fn the_witnesses_are_few_but_have_each_program_each_of_few_values_and_the_last_task() {
        let sweep = sweep(
            "<tasks><task executable='prepare'/><sweep><param name='seed' range='1..50'/><param name='n' range='1..20'/>
            <task executable='sim'/></sweep></tasks>",
        );
        let ready = Vec::from_iter(sweep.workload.tasks());
        let chosen = choose_witnesses(&sweep, &ready);
        let values = BTreeSet::from_iter(chosen.iter().filter_map(|&task| sweep.task(task).params.pop()));
        assert_eq!((values.len(), chosen[0], chosen.last()), (20, ready[0], ready.last()));
        assert!(chosen.len() < 70, "{}", chosen.len());
    }

    #[test]
    fn a_sweep_is_broken_only_once_no_witness_host_or_running_attempt_could_show_otherwise() {
        let watch = EarlyStop {
            failed: (0..10).map(TaskId::new).collect(),
            hosts: [HostId::new(0)].into(),
            longest_failure: Seconds(2.0),
            ..EarlyStop::default()
        };
        let verdict = |witness, host, oldest_attempt, open_tasks| {
            watch.verdict(&Circumstances {
                possible_witnesses: vec![TaskId::new(witness)],
                hosts: vec![HostId::new(host)],
                oldest_attempt: Seconds(oldest_attempt),
                open_tasks,
            })
        };
        assert_eq!(verdict(9, 0, 2.0, 90), Some(10));
        assert_eq!(
            [verdict(10, 0, 2.0, 90), verdict(9, 1, 2.0, 90), verdict(9, 0, 5.0, 90), verdict(9, 0, 2.0, 4)],
            [None; 4]
        );
    }
}
