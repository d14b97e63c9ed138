//! The greedy policies and the queues, on cases worked by hand, and at sizes where they take short cuts.

use super::*;

/// Task, host and end, in the plan's order.
fn outline(plan: &Plan) -> Vec<(usize, usize, f64)> {
    plan.bars.iter().map(|bar| (bar.task.index(), bar.host.index(), bar.end.0)).collect()
}

#[test]
fn each_greedy_rule_picks_its_own_first_task() {
    let scenario = matrix(&[vec![2.0, 3.0], vec![4.0, 20.0], vec![7.0, 8.0]]);
    assert_eq!(outline(&scenario.plan("min-min")), [(0, 0, 2.0), (1, 0, 6.0), (2, 1, 8.0)]);
    assert_eq!(outline(&scenario.plan("max-min")), [(2, 0, 7.0), (1, 0, 11.0), (0, 1, 3.0)]);
    assert_eq!(outline(&scenario.plan("sufferage")), [(1, 0, 4.0), (0, 1, 3.0), (2, 0, 11.0)]);
    assert_eq!(scenario.plan("apples").bars, scenario.plan("min-min").bars);
}

#[test]
fn a_queue_is_blind_to_speed_and_hands_out_tasks_as_listed_or_longest_first() {
    let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, 4.0, 0.0)]).tasks([4.0, 8.0, 16.0, 12.0]);
    assert_eq!(outline(&scenario.plan("workqueue")), [(0, 0, 4.0), (1, 1, 2.0), (2, 1, 6.0), (3, 0, 16.0)]);
    assert_eq!(outline(&scenario.plan("workqueue-replicated")), [(2, 0, 16.0), (3, 1, 3.0), (1, 1, 5.0), (0, 1, 6.0)]);
}

#[test]
fn a_queue_passes_over_what_is_not_ready_or_not_allowed() {
    let elsewhere = Needs { hosts: Some(vec![HostId::new(1)]), ..Needs::default() };
    let scenario =
        Scenario::on([host(1, 1.0, 0.0); 2]).task(5.0, elsewhere, &[]).task(1.0, Needs::default(), &[0]).tasks([2.0]);
    assert_eq!(outline(&scenario.plan("workqueue")), [(2, 0, 2.0), (0, 1, 5.0), (1, 0, 6.0)]);
}

#[test]
fn every_policy_starts_with_the_urgent_task_and_what_it_waits_for() {
    let urgent = Needs { priority: 5, ..Needs::default() };
    let scenario = Scenario::on([host(1, 1.0, 0.0)]).tasks([9.0, 1.0, 3.0]).task(2.0, urgent, &[2]);
    for policy in POLICIES {
        assert_eq!(outline(&scenario.plan(policy.name))[..2], [(2, 0, 3.0), (3, 0, 5.0)], "{}", policy.name);
    }
}

#[test]
fn every_policy_plans_round_what_is_running() {
    let scenario = Scenario::on([host(2, 1.0, 0.0)]).tasks([10.0; 200]);
    for policy in POLICIES {
        let plan = plan_with(&scenario, policy.name, &[taken(0, 0, 1000.0)], 1_000_000, 0);
        assert_eq!(plan.makespan(), Seconds(1500.0), "{}", policy.name);
        assert!((plan.lower_bound.0 - 1500.0).abs() < 1e-6, "{}", policy.name);
    }
}

#[test]
fn an_unused_host_is_outrun_only_if_no_task_would_end_sooner_there() {
    let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, 0.5, 0.0), host(1, 2.0, 0.0)]).tasks([8.0]);
    assert_eq!(
        scenario.plan("workqueue").selections,
        [HostSelection::Used, HostSelection::Outrun, HostSelection::Unused]
    );
    assert_eq!(
        scenario.plan("min-min").selections,
        [HostSelection::Outrun, HostSelection::Outrun, HostSelection::Used]
    );
}

#[test]
fn a_sweep_too_large_to_compare_in_full_is_still_planned_well() {
    let hosts = (0..700).map(|index| host(1, 1.0 + f64::from(index % 7) / 2.0, 0.0));
    let scenario = Scenario::on(hosts).tasks((0..30_000).map(|task| f64::from(20 + task * 37 % 180)));
    let plan = plan_with(&scenario, "sufferage", &[], 0, 0);
    assert_eq!(plan.bars.len(), 30_000);
    assert!(plan.makespan() < plan.lower_bound * 1.02, "{} over {}", plan.makespan(), plan.lower_bound);
}

#[test]
fn no_policy_minds_costs_of_nothing_or_beyond_counting_or_an_empty_pool() {
    for policy in POLICIES {
        for costs in [&[][..], &[0.0], &[0.0; 5], &[0.0, 1e-320, 3.0], &[1e308, 1e308, 1e308, 1.0]] {
            let mut scenario = Scenario::on([host(2, 0.5, 0.0), host(1, 1.0, 0.0)]).tasks(costs.iter().copied());
            assert_eq!(scenario.plan(policy.name).bars.len(), costs.len(), "{} {costs:?}", policy.name);
            scenario.pool.0.fill(None);
            let plan = scenario.plan(policy.name);
            assert_eq!((plan.bars, plan.selections), (vec![], vec![HostSelection::Absent; 2]), "{}", policy.name);
        }
    }
}
