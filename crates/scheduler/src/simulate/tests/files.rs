//! Runs in which files move.

use gleaner_model::Bytes;

use super::*;
use crate::policies::ExecutionMode;
use crate::scenario::workflow;

fn starts(log: &SimulationLog) -> Vec<f64> {
    log.attempts.iter().flatten().map(|entry| entry.start.0).collect()
}

#[test]
fn a_shared_input_is_sent_once_to_each_disk_and_a_slot_is_free_while_outputs_come_back() {
    let mut scenario = Scenario::on([host(1, 1.0, 0.0); 2]).disks(&[0, 0], &[10]).given(200);
    scenario.workload.file_graph.storage.links[0].latency = Seconds(1.0);
    let case = (0..4).fold(scenario, |scenario, _| scenario.stage(100.0, &[0], &[(30, true)])).case("ghs");
    let log = Conditions::default().run(&case);
    assert_eq!((starts(&log), log.makespan, log.moved), (vec![21.0, 21.0, 121.0, 121.0], Seconds(228.0), Bytes(320)));
}

#[test]
fn a_plan_sends_the_next_input_while_a_task_runs_and_a_queue_cannot() {
    let scenario = Scenario::on([host(1, 1.0, 0.0)])
        .disks(&[0], &[1])
        .given(50)
        .given(50)
        .stage(100.0, &[0], &[])
        .stage(100.0, &[1], &[]);
    assert_eq!(
        ["heft", "workqueue"].map(|name| starts(&Conditions::default().run(&scenario.case(name)))),
        [[50.0, 150.0], [50.0, 200.0]]
    );
}

#[test]
fn a_file_that_is_not_downloaded_stays_where_it_is_read() {
    let run = |is_downloaded| {
        let scenario =
            Scenario::on([host(1, 1.0, 0.0); 2]).disks(&[0, 1], &[1, 1]).stage(10.0, &[], &[(500, is_downloaded)]);
        let log = Conditions::default().run(&scenario.stage(10.0, &[0], &[]).case("auto"));
        (log.makespan.0, log.moved.0)
    };
    assert_eq!([false, true].map(run), [(20.0, 0), (520.0, 500)]);
}

#[test]
fn a_file_that_is_lost_with_its_host_is_made_again() {
    let made = |is_downloaded| {
        let scenario = Scenario::on([host(1, 1.0, 0.0)]).disks(&[0], &[1000]).stage(1.0, &[], &[(5, is_downloaded)]);
        let failures = Some(Failures { up: Seconds(100.0), down: Seconds(10.0) });
        let log = Conditions { failures, ..Conditions::default() }.run(&scenario.stage(400.0, &[0], &[]).case("auto"));
        assert!(log.unfinished == 0 && log.lost > 2);
        log.attempts
            .unwrap()
            .iter()
            .filter(|entry| entry.task.index() == 0 && entry.outcome == SimulatedOutcome::Done)
            .count()
    };
    assert!(made(false) > 2 && made(true) == 1);
}

#[test]
fn auto_moves_the_rest_of_a_graph_off_a_host_that_is_taken() {
    let scenario = Scenario::on([host(1, 1.0, 0.0); 3]).disks(&[0, 1, 2], &[100; 3]).stage(20.0, &[], &[(100, false)]);
    let scenario = (0..9).fold(scenario, |scenario, _| scenario.stage(100.0, &[0], &[(100, false)]));
    let scenario = scenario.stage(20.0, &Vec::from_iter(1..10), &[]);
    let [auto, heft] = ["auto", "heft"].map(|name| taken(0, 60.0).run(&scenario.case(name)).makespan.0);
    assert!(auto < 600.0 && heft > 86_400.0, "{auto} {heft}");
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn on_idle_hosts_a_run_is_its_plan(seed: u64) {
        let scenario = workflow(seed, 0.0);
        for policy in POLICIES.iter().filter(|policy| matches!(policy.mode, ExecutionMode::Fixed | ExecutionMode::Adaptive)) {
            let case = scenario.case(policy.name);
            let (plan, log) = (case.engine().unwrap().1, Conditions::default().run(&case));
            prop_assert!((log.makespan - plan.makespan()).0.abs() < 1e-3, "{} {:?} {:?}", policy.name, log, plan);
            prop_assert_eq!(log.attempts.unwrap().len(), plan.bars.len() + plan.duplicates.len());
        }
    }

    #[test]
    fn whatever_is_late_or_lost_a_workflow_ends_and_no_task_runs_before_its_inputs_were_made(seed: u64, fails: bool) {
        let scenario = workflow(seed, 0.4);
        for policy in POLICIES {
            let mut case = scenario.case(policy.name);
            case.config.budget.0 = 20_000;
            let failures = fails.then_some(Failures { up: Seconds(1500.0), down: Seconds(60.0) });
            let log = Conditions { failures, cost_error: 0.5, seed, ..Conditions::default() }.run(&case);
            let entries = log.attempts.unwrap();
            let done_by = |task: TaskId, time| entries.iter().any(|it| (it.task, it.outcome) == (task, SimulatedOutcome::Done) && it.end <= time);
            prop_assert!(log.unfinished == 0 && case.workload.tasks().all(|task| done_by(task, log.makespan)), "{}", policy.name);
            prop_assert!(entries.iter().all(|entry| case.workload.before(entry.task).iter().all(|&it| done_by(it, entry.start))));
        }
    }
}
