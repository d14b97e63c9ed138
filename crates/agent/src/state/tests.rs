use std::sync::mpsc;
use std::thread;

use gleaner_model::{EndReason, Renewal};

use super::*;
use crate::agent::Agent;
use crate::platform::POLL_INTERVAL;

#[test]
fn silence_ends_only_the_attempts_whose_own_leases_have_run_out() {
    let folder = tempfile::tempdir().unwrap();
    let (record, _) = AgentRecord::take_over(&folder.path().join("sessions/own")).unwrap();
    let agent = Agent::new(record, Vec::new(), mpsc::channel().0, mpsc::channel().0).unwrap();
    let fall_silent_for = |seconds: u64| {
        let mut state = agent.state();
        state.link.pretend_silence(Duration::from_secs(seconds));
        agent.start_due(&mut state);
    };
    let phases = || Vec::from_iter((0..4).map(|id| agent.state().attempts.queue().phase(AttemptId(id))));
    agent.state().set_availability(1, None);
    for id in 0..4 {
        let own = folder.path().join(id.to_string()).display().to_string();
        let order = Order {
            cwd: format!("{own}/task"),
            folder: own,
            argv: ["sleep", "20"].map(String::from).into(),
            lease: Some(Seconds(10.0)),
            ..crate::examples::order(id)
        };
        agent.state().enqueue(order, Urgency::IfAlone);
    }
    for (id, length) in [(2, 40.0), (3, 5.0)] {
        let renewal = Renewal { serial: 1, length: Seconds(length) };
        agent.state().apply_instruction(Instruction::Renew(AttemptId(id), renewal));
    }

    let queued = Some(Phase::Queued(Urgency::IfAlone));
    fall_silent_for(6);
    assert_eq!(phases(), [Some(Phase::Running), queued, queued, None]);
    let evicted = Some(Phase::Ended(EndReason::Evicted));
    let wait_until_evicted = |id: usize| {
        assert!((0..1000).any(|_| {
            thread::sleep(POLL_INTERVAL);
            phases()[id] == evicted
        }));
    };
    fall_silent_for(11);
    wait_until_evicted(0);
    assert_eq!(phases(), [evicted, None, Some(Phase::Running), None]);
    fall_silent_for(41);
    wait_until_evicted(2);
}
