//! Agent queues and engines on their own.

use gleaner_model::Urgency::{IfAlone, Next, Now};
use gleaner_model::{AttemptId, EndReason, GpuSet, Gpus, HostId, Needs, Phase, Seconds, SweepId, Urgency};
use gleaner_protocol::{AgentQueue, Claim};

use crate::scenario::{Scenario, host};

/// Attempts are numbered in order, and given as sweep, slots and urgency. A sweep may have two slots, and is
/// urgent if its number is negative.
fn queue(slots: u32, attempts: &[(i64, u32, Urgency)]) -> AgentQueue {
    let mut queue = AgentQueue::default();
    queue.slots = slots;
    for (id, &(sweep, slots, urgency)) in (0..).zip(attempts) {
        queue.add(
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
    queue
}

fn starts(queue: &mut AgentQueue, is_alone: bool) -> Vec<u64> {
    std::iter::from_fn(|| queue.start(is_alone)).map(|id| id.0).collect()
}

#[test]
fn a_queue_starts_the_urgent_first_and_standby_work_only_when_alone() {
    let mut queue = queue(4, &[(0, 1, IfAlone), (1, 1, Next), (2, 1, Now), (3, 1, IfAlone), (4, 1, IfAlone)]);
    queue.requeue(AttemptId(4), Next);
    assert_eq!(starts(&mut queue, false), [2, 1, 4]);
    assert_eq!(starts(&mut queue, true), [0]);
}

#[test]
fn a_wide_attempt_holds_up_a_queue_but_a_sweep_at_its_limit_does_not() {
    let mut queue = queue(4, &[(0, 2, Now), (0, 1, Now), (1, 1, Now), (2, 2, Now), (3, 1, Now)]);
    assert_eq!(starts(&mut queue, false), [0, 2]);
    queue.end(AttemptId(0), EndReason::Succeeded);
    assert_eq!(starts(&mut queue, false), [1, 3]);
}

#[test]
fn an_urgent_attempt_starts_on_a_full_queue_and_displaces_the_latest() {
    let mut queue = queue(2, &[(0, 1, Now), (1, 1, Now), (2, 1, Now), (-1, 1, IfAlone)]);
    assert_eq!(starts(&mut queue, false), [0, 1]);
    queue.requeue(AttemptId(3), Now);
    assert_eq!((starts(&mut queue, false), queue.displaced(2)), (vec![3], vec![AttemptId(1)]));
    queue.end(AttemptId(3), EndReason::Succeeded);
    assert_eq!((starts(&mut queue, false), queue.displaced(2)), (vec![], vec![]));
}

#[test]
fn nothing_takes_an_attempt_that_has_begun_back_into_the_queue() {
    let (mut queue, id) = (queue(1, &[(0, 1, Now), (0, 1, Now)]), AttemptId(0));
    queue.start(false);
    queue.requeue(id, Next);
    assert!(!queue.add(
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
    assert_eq!([id, AttemptId(1)].map(|id| queue.recall(id)), [false, true]);
    assert_eq!(Vec::from_iter(queue.inventory()), [(id, Phase::Running)]);
}

#[test]
fn an_engine_does_not_give_up_a_finished_attempt_on_a_host_that_is_yet_to_be_measured() {
    let copyable = Needs { may_copy: true, ..Needs::default() };
    let mut engine = Scenario::on([host(1, 1.0, 0.0); 2]).task(100.0, copyable, &[]).engine("auto");
    let successor = engine.poll_start(Seconds::ZERO).unwrap();
    let returned = HostId::new(1 - successor.host.index());
    engine.handle_host(returned, None, Seconds::ZERO);
    let finished = AttemptId(9);
    assert!(engine.handle_start(finished, successor.task, returned, Seconds::ZERO));
    engine.handle_exit(finished);
    assert_eq!((engine.poll_start(Seconds(1.0)), engine.poll_cancel()), (None, None));
}
