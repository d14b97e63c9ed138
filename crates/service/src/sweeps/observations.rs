//! What a sweep's attempts have shown besides their cost: how often they fail, and how large their outputs are.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Bytes, EndReason, HostId, ProgramId, ResourceUsage, Seconds, Speed, Storage, TaskId};
use gleaner_scheduler::forecast::{AttemptTally, ObservedFailures, Overheads, Traffic};
use gleaner_spec::Sweep;
use gleaner_store::{Store, StoreError};
use tracing::warn;

use crate::data::inputs::files_of;
use crate::submit::version::LoadedSweep;

/// So many attempts of an earlier run are read, and so many finished tasks' outputs are sized, for each program and in all.
const ATTEMPTS_RECALLED: u32 = 2000;
const SIZED_A_PROGRAM: u64 = 20;
const SIZED_IN_ALL: usize = 400;

#[derive(Clone, Default)]
pub(crate) struct Observations {
    /// A host's failures are kept apart, as they may turn out to be its own fault.
    tallies: BTreeMap<(ProgramId, HostId), AttemptTally>,
    total: AttemptTally,
    /// The attempts of the run that finished the tasks which were done before this version.
    earlier: AttemptTally,
    /// The tasks whose next attempt is a retry.
    retrying: BTreeSet<TaskId>,
    /// For each program, a number of finished tasks, and the bytes that they brought back in all.
    outputs: BTreeMap<ProgramId, (u64, u64)>,
}

/// An attempt that has ended.
#[derive(Clone, Copy)]
pub(crate) struct EndedAttempt {
    pub(crate) task: TaskId,
    pub(crate) program: ProgramId,
    pub(crate) host: HostId,
}

impl Observations {
    /// What the tasks that are `done` already show. Their outputs are sized only if some of the `links` take time.
    pub(crate) fn recall(loaded: &LoadedSweep, done: &[TaskId], links: &Storage, store: &Store) -> Self {
        let mut recalled = Self::default();
        let Some(&example) = done.last() else { return recalled };
        match transient_failures(loaded, example, store) {
            Ok(tally) => recalled.earlier = tally,
            Err(error) => warn!(%error, "cannot read how often tasks have failed before"),
        }
        if links.links.iter().any(|link| link.bandwidth.is_some()) {
            let sweep = &loaded.sweep;
            for &task in done.iter().step_by(done.len().div_ceil(SIZED_IN_ALL)) {
                let program = sweep.workload.demand(task).needs.program;
                if sweep.has_outputs(task) && recalled.outputs.get(&program).is_none_or(|it| it.0 < SIZED_A_PROGRAM) {
                    recalled.note_outputs(program, size_of_outputs(sweep, task));
                }
            }
        }
        recalled
    }

    pub(crate) fn note_outputs(&mut self, program: ProgramId, size: Bytes) {
        let (tasks, bytes) = self.outputs.entry(program).or_default();
        *tasks += 1;
        *bytes = bytes.saturating_add(size.0);
    }

    pub(crate) fn note_success(&mut self, EndedAttempt { task, program, host }: EndedAttempt) {
        let is_retry = self.retrying.remove(&task);
        self.tallies.entry((program, host)).or_default().note_success(is_retry);
        self.total.note_success(is_retry);
    }

    /// Notes a failure that `took` so long on a host of that speed.
    pub(crate) fn note_failure(&mut self, attempt: EndedAttempt, took: ResourceUsage, speed: Speed) {
        let is_retry = !self.retrying.insert(attempt.task);
        self.tallies.entry((attempt.program, attempt.host)).or_default().note_failure(is_retry, took, speed);
        self.total.note_failure(is_retry, took, speed);
    }

    /// Notes an attempt that was ended by its timeout. Returns whether it was a retry.
    pub(crate) fn note_timeout(&mut self, attempt: EndedAttempt, timeout: Seconds) -> bool {
        let is_retry = !self.retrying.insert(attempt.task);
        self.tallies.entry((attempt.program, attempt.host)).or_default().note_timeout(is_retry, timeout);
        self.total.note_timeout(is_retry, timeout);
        is_retry
    }

    /// Forgets the attempts on a host that has been found to be at fault.
    pub(crate) fn forget_host(&mut self, faulty: HostId) {
        self.tallies.retain(|&(_, host), _| host != faulty);
        self.total = AttemptTally::default();
        for &tally in self.tallies.values() {
            self.total += tally;
        }
    }

    /// The attempts of all programs, since this version of the sweep began.
    pub(crate) fn total(&self) -> AttemptTally {
        self.total
    }

    /// What a forecast is to allow for. `to_send` are the inputs that its workload does not show.
    pub(crate) fn overheads(&self, links: Storage, to_send: Bytes) -> Overheads {
        let mut by_program = BTreeMap::<ProgramId, AttemptTally>::new();
        for (&(program, _), &tally) in &self.tallies {
            *by_program.entry(program).or_default() += tally;
        }
        let sizes = self.outputs.iter().map(|(&program, &(tasks, bytes))| (program, Bytes(bytes / tasks)));
        let output_sizes = sizes.filter(|(_, size)| size.0 > 0).collect();
        Overheads {
            failures: ObservedFailures { by_program, earlier: self.earlier },
            traffic: Traffic { storage: links, to_send, output_sizes },
            ..Overheads::default()
        }
    }
}

/// The attempts of the sweep that finished the `example`. Tasks that ran out of retries there are left out, since the
/// user may have mended what was wrong with them. The others' failures passed by themselves, and will come again.
fn transient_failures(loaded: &LoadedSweep, example: TaskId, store: &Store) -> Result<AttemptTally, StoreError> {
    let mut tally = AttemptTally::default();
    let result = store.results().current(&loaded.identities.of(example))?;
    let Some(sweep) = result.and_then(|result| result.sweep) else { return Ok(tally) };
    let outcomes = store.attempts().latest_outcomes(sweep, ATTEMPTS_RECALLED)?;
    let successes = outcomes.iter().filter(|it| it.end.reason == EndReason::Succeeded);
    let mut recovered = BTreeSet::from_iter(successes.map(|outcome| outcome.task));
    for outcome in outcomes.iter().filter(|outcome| outcome.end.was_last_try) {
        recovered.remove(&outcome.task);
    }
    let mut retrying = BTreeSet::new();
    for outcome in outcomes.iter().rev().filter(|outcome| recovered.contains(&outcome.task)) {
        if outcome.end.reason == EndReason::Succeeded {
            tally.note_success(retrying.remove(&outcome.task));
        } else if outcome.end.reason.uses_retry() {
            let waiting = (outcome.idle - outcome.cpu.unwrap_or(outcome.idle)).max(Seconds::ZERO);
            let took = ResourceUsage { idle: outcome.idle, waiting };
            tally.note_failure(!retrying.insert(outcome.task), took, Speed(1.0));
        }
    }
    Ok(tally)
}

/// The size of a finished task's outputs here. It is only for an estimate, so what cannot be read counts as empty.
fn size_of_outputs(sweep: &Sweep, id: TaskId) -> Bytes {
    let task = sweep.task(id);
    let files = task.outputs.iter().flat_map(|output| files_of(output, &task.base).unwrap_or_default());
    let statuses = files.filter_map(|(_, path)| path.metadata().ok());
    statuses.filter(|status| status.is_file()).map(|status| Bytes(status.len())).sum()
}
