use std::sync::Arc;

use gleaner_model::testing::seeded;
use gleaner_model::{AttemptEnd, EndReason, HostId, Needs, TaskId, Work, Workload};
use proptest::prelude::*;

use super::TaskState::*;
use super::*;

const HOST: HostId = HostId::new(0);

/// Each task waits for those in its list, and has two retries.
fn workload(after: &[Vec<usize>]) -> Arc<Workload> {
    let mut workload = Workload::default();
    for earlier in after {
        let task = workload.push(Work(1.0), Needs { retries: 2, ..Needs::default() });
        workload.graph.wait_for(task, earlier.iter().copied().map(TaskId::new).collect());
    }
    workload.into()
}

fn table(after: &[Vec<usize>]) -> TaskTable {
    let workload = workload(after);
    TaskTable::new(workload.clone(), TaskStates::all_open(&workload))
}

fn all(states: &TaskStates) -> Vec<TaskState> {
    states.tasks_where(|_| true).map(|task| states.of(task)).collect()
}

#[test]
fn a_failure_blocks_all_that_depend_on_it_and_a_pardon_frees_them_for_one_more_try() {
    let mut table = table(&[vec![], vec![0], vec![0, 1], vec![]]);
    let first = TaskId::new(0);
    assert_eq!(table.fail(first).blocked.len(), 2);
    assert_eq!(all(table.states()), [Failed, Blocked, Blocked, Ready]);

    assert_eq!(table.pardon(first).ready, [first]);
    assert_eq!(all(table.states()), [Ready, Waiting, Waiting, Ready]);
    assert!(!table.is_out_of_tries(first));
    table.count_setback(first, HOST, EndReason::Failed);
    assert!(table.is_out_of_tries(first));
}

#[test]
fn a_result_that_comes_after_a_cancellation_frees_the_tasks_that_were_blocked() {
    let mut table = table(&[vec![], vec![0], vec![1]]);
    assert_eq!(table.cancel(TaskId::new(0)).blocked.len(), 2);
    assert_eq!(table.finish(TaskId::new(0)).ready, [TaskId::new(1)]);
    assert_eq!(all(table.states()), [Done, Ready, Waiting]);
}

#[test]
fn a_snapshot_keeps_its_form_and_is_refused_for_another_number_of_tasks() {
    let states = TaskStates::from_iter([Done, Done, Failed, Running, Held, Reused, Postponed, Cancelled, Blocked]);
    let snapshot = states.snapshot();
    assert_eq!(snapshot.states, "2d1f2o1r1p1c1b");
    assert_eq!(TaskStates::recover(&snapshot, 9, []).unwrap().snapshot(), snapshot);
    assert!([8, 10].iter().all(|&tasks| TaskStates::recover(&snapshot, tasks, []).is_none()));
}

#[test]
fn a_damaged_snapshot_is_refused() {
    for text in ["", "2d", "4d", "3", "3z", "d", "3d1", "-3d", "3é", "99999999999999999d"] {
        assert!(
            TaskStates::recover(&TaskSnapshot { states: text.into(), failures: Vec::new() }, 3, []).is_none(),
            "{text}"
        );
    }
}

#[test]
fn recovery_counts_failures_on_both_sides_of_a_snapshot_and_no_refusal() {
    let mut table = table(&[vec![]]);
    let task = TaskId::new(0);
    table.count_setback(task, HOST, EndReason::Failed);
    let ends = [EndReason::Lost, EndReason::Unrunnable, EndReason::Evicted, EndReason::Refused]
        .map(|reason| (task, AttemptEnd::from(reason)));
    let recovered = TaskStates::recover(&table.states().snapshot(), 1, ends).unwrap();
    assert_eq!(recovered.failures(task), 2);
}

#[test]
fn recovery_counts_the_failures_of_a_task_that_was_still_blocked_in_the_snapshot() {
    let ends =
        [(0, EndReason::Succeeded), (1, EndReason::Failed)].map(|(task, reason)| (TaskId::new(task), reason.into()));
    let states = TaskStates::recover(&TaskStates::from_iter([Cancelled, Blocked]).snapshot(), 2, ends).unwrap();
    let table = TaskTable::new(workload(&[vec![], vec![0]]), states);
    assert_eq!((all(table.states()), table.states().failures(TaskId::new(1))), (vec![Done, Ready], 1));
}

#[test]
fn each_kind_of_revision_reopens_only_its_own_tasks() {
    let before = TaskStates::from_iter([Done, Failed, Cancelled, Postponed]);
    let third = [TaskId::new(2)];
    let revised = |reopening| {
        let found = TaskStates::from_iter([Reused, Waiting, Waiting, Waiting, Waiting]);
        let workload = workload(&vec![vec![]; 5]);
        let revision = TaskRevision::carrying_over(before.clone(), found, reopening, |_| None, &workload);
        all(revision.states())
    };
    assert_eq!(revised(Reopening::All), [Done, Ready, Ready, Ready, Ready]);
    assert_eq!(revised(Reopening::Postponed), [Done, Failed, Cancelled, Ready, Ready]);
    assert_eq!(revised(Reopening::Chosen(&third)), [Done, Failed, Ready, Postponed, Ready]);
    assert_eq!(revised(Reopening::None), [Done, Failed, Cancelled, Postponed, Ready]);
}

#[test]
fn a_revision_catches_up_with_ends_and_failures_but_not_with_a_withdrawn_result_or_a_dropped_task() {
    let mut table = table(&vec![vec![]; 4]);
    let without_last = TaskStates::from_iter([Waiting, Waiting, Waiting, Dropped]);
    let mut revision = TaskRevision::new(table.states().clone(), without_last);
    revision.withdraw([TaskId::new(1)]);

    let _ = [0, 1, 3].map(|task| table.finish(TaskId::new(task)));
    table.count_setback(TaskId::new(2), HOST, EndReason::Failed);
    let after = revision.catch_up(table.states(), &[Some(HOST)]);
    assert_eq!(all(&after), [Done, Waiting, Waiting, Dropped]);
    assert_eq!(after.failures(TaskId::new(2)), 1);
}

#[test]
fn a_retry_gives_its_tasks_all_their_tries_whatever_failed_while_it_was_prepared() {
    let mut table = table(&vec![vec![]; 4]);
    let before = table.states().clone();
    let chosen = [0, 1].map(TaskId::new);
    let revision =
        TaskRevision::carrying_over(before.clone(), before, Reopening::Chosen(&chosen), |_| None, table.workload());
    for (failed, tried) in [(0, 1), (2, 3)] {
        let _ = table.fail(TaskId::new(failed));
        table.count_setback(TaskId::new(tried), HOST, EndReason::Failed);
    }
    let after = revision.catch_up(table.states(), &[Some(HOST)]);
    assert_eq!(all(&after), [Ready, Ready, Failed, Ready]);
    assert_eq!([1, 3].map(|task| after.failures(TaskId::new(task))), [0, 1]);
}

#[test]
fn a_dropped_task_counts_in_no_total_and_stays_dropped_whatever_its_attempts_did() {
    let snapshot = TaskStates::from_iter([Waiting, Dropped, Dropped, Waiting]).snapshot();
    assert_eq!(snapshot.states, "1o2x1o");
    let last_try = AttemptEnd { reason: EndReason::Failed, was_last_try: true };
    let ends = [(0, EndReason::Succeeded.into()), (1, EndReason::Succeeded.into()), (2, last_try)];
    let states = TaskStates::recover(&snapshot, 4, ends.map(|(task, end)| (TaskId::new(task), end))).unwrap();
    assert_eq!(all(&states), [Done, Dropped, Dropped, Waiting]);
    assert_eq!((states.task_count(), states.tally()), (2, Tally { done: 1, left: 1, ..Tally::default() }));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn after_any_transitions_the_table_is_the_one_that_its_snapshot_gives(
        edges in prop::collection::vec(prop::collection::btree_set(0..99_usize, 0..3), 1..12),
        steps in prop::collection::vec((0..99_usize, 0..4), 0..40),
    ) {
        let earlier = |(task, picks): (usize, &std::collections::BTreeSet<usize>)| {
            Vec::from_iter(std::collections::BTreeSet::from_iter(picks.iter().filter_map(|pick| pick.checked_rem(task))))
        };
        let after = Vec::from_iter(edges.iter().enumerate().map(earlier));
        let mut table = table(&after);
        for (pick, kind) in steps {
            let task = TaskId::new(pick % after.len());
            let _ = match (table.state(task), kind) {
                (Ready, 0) => table.fail(task),
                (Ready | Waiting | Blocked, 1) => table.cancel(task),
                (Failed, _) => table.pardon(task),
                (Done, 0) => {
                    let _ = table.redo(task);
                    table.requeue(task)
                }
                _ => table.finish(task),
            };
            let recovered = TaskStates::recover(&table.states().snapshot(), after.len(), []).unwrap();
            prop_assert_eq!(all(table.states()), all(TaskTable::new(workload(&after), recovered).states()));
        }
    }
}
