//! Standings, dockets and engines on their own.

use gleaner_model::{AttemptId, GpuSet, Gpus, HostId, Needs, Phase, RunVerdict, Seconds, SweepId, TaskId, Urgency};
use gleaner_protocol::{AgentQueue, Claim};

use crate::dispatch::Standing::{Blocked, Cancelled, Done, Failed, Open, Postponed, Reused};
use crate::dispatch::Standings;
use crate::dispatch::Urgency::{IfAlone, Next, Now};
use crate::scenario::{Scenario, host};

#[test]
fn standings_are_stored_as_runs() {
    let tasks = [vec![Done; 12], vec![Open, Reused, Failed, Failed, Cancelled, Blocked, Postponed]].concat();
    let text = "12d1o1r2f1c1b1p";
    assert_eq!(Standings::from_iter(tasks.clone()).encode(), text);
    let decoded = Standings::decode(text, tasks.len()).unwrap();
    assert_eq!(Vec::from_iter((0..decoded.len()).map(|task| decoded.of(TaskId::new(task)))), tasks);
    assert_eq!((decoded.count(Done), decoded.count(Failed)), (12, 2));
}

#[test]
fn damaged_standings_are_refused() {
    for text in ["", "2d", "4d", "3", "3x", "d", "3d1", "-3d", "3é", "99999999999999999d"] {
        assert!(Standings::decode(text, 3).is_none(), "{text}");
    }
}

/// Attempts are numbered in order, and given as sweep, slots and urgency. A sweep may have two slots, and is
/// urgent if its number is negative.
fn docket(slots: u32, attempts: &[(i64, u32, Urgency)]) -> AgentQueue {
    let mut docket = AgentQueue::default();
    docket.slots = slots;
    for (id, &(sweep, slots, urgency)) in (0..).zip(attempts) {
        docket.add(
            AttemptId(id),
            Claim {
                sweep: SweepId(sweep),
                slots,
                limit: 2,
                is_urgent: sweep < 0,
                allowed_gpus: GpuSet::ALL,
                gpus: Gpus::NONE,
                lease: None,
            },
            Phase::Queued(urgency),
        );
    }
    docket
}

fn starts(docket: &mut AgentQueue, is_alone: bool) -> Vec<u64> {
    std::iter::from_fn(|| docket.start(is_alone)).map(|id| id.0).collect()
}

#[test]
fn a_docket_starts_the_urgent_first_and_standby_work_only_when_alone() {
    let mut docket = docket(4, &[(0, 1, IfAlone), (1, 1, Next), (2, 1, Now), (3, 1, IfAlone), (4, 1, IfAlone)]);
    docket.requeue(AttemptId(4), Next);
    assert_eq!(starts(&mut docket, false), [2, 1, 4]);
    assert_eq!(starts(&mut docket, true), [0]);
}

#[test]
fn a_wide_attempt_holds_up_a_docket_but_a_sweep_at_its_limit_does_not() {
    let mut docket = docket(4, &[(0, 2, Now), (0, 1, Now), (1, 1, Now), (2, 2, Now), (3, 1, Now)]);
    assert_eq!(starts(&mut docket, false), [0, 2]);
    docket.end(AttemptId(0), RunVerdict::Succeeded);
    assert_eq!(starts(&mut docket, false), [1, 3]);
}

#[test]
fn an_urgent_attempt_starts_on_a_full_docket_and_displaces_the_latest() {
    let mut docket = docket(2, &[(0, 1, Now), (1, 1, Now), (2, 1, Now), (-1, 1, IfAlone)]);
    assert_eq!(starts(&mut docket, false), [0, 1]);
    docket.requeue(AttemptId(3), Now);
    assert_eq!((starts(&mut docket, false), docket.displaced(2)), (vec![3], vec![AttemptId(1)]));
    docket.end(AttemptId(3), RunVerdict::Succeeded);
    assert_eq!((starts(&mut docket, false), docket.displaced(2)), (vec![], vec![]));
}

#[test]
fn nothing_takes_an_attempt_that_has_begun_back_into_the_queue() {
    let (mut docket, id) = (docket(1, &[(0, 1, Now), (0, 1, Now)]), AttemptId(0));
    docket.start(false);
    docket.requeue(id, Next);
    assert!(!docket.add(
        id,
        Claim {
            sweep: SweepId(0),
            slots: 1,
            limit: 2,
            is_urgent: false,
            allowed_gpus: GpuSet::ALL,
            gpus: Gpus::NONE,
            lease: None
        },
        Phase::Queued(Now)
    ));
    assert_eq!([id, AttemptId(1)].map(|id| docket.recall(id)), [false, true]);
    assert_eq!(Vec::from_iter(docket.inventory()), [(id, Phase::Running)]);
}

#[test]
fn an_engine_does_not_give_up_a_finished_attempt_on_a_host_that_is_yet_to_be_measured() {
    let copyable = Needs { may_copy: true, ..Needs::default() };
    let mut engine = Scenario::on([host(1, 1.0, 0.0); 2]).task(100.0, copyable, &[]).engine("auto");
    let successor = engine.poll_start(Seconds::ZERO).unwrap();
    let returned = HostId::new(1 - successor.host.index());
    engine.handle_host(returned, None, Seconds::ZERO);
    let finished = engine.handle_start(successor.task, returned, Seconds::ZERO).unwrap();
    engine.handle_exit(finished);
    assert_eq!((engine.poll_start(Seconds(1.0)), engine.poll_cancel()), (None, None));
}
