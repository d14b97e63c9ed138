//! Plans with dependencies and transfers.

use gleaner_model::testing::seeded;
use gleaner_model::{Direction, DiskId, FileId};
use proptest::prelude::*;

use super::*;
use crate::scenario::workflow;

fn idle(count: usize) -> Scenario {
    Scenario::on(vec![host(1, 1.0, 0.0); count])
}

fn sent(plan: &Plan) -> usize {
    plan.transfers.iter().filter(|shipment| shipment.transfer.direction == Direction::Send).count()
}

#[test]
fn heft_starts_the_longest_chain_first_and_fills_the_gap_that_it_leaves() {
    let on = |host| Needs { hosts: Some(vec![HostId::new(host)]), ..Needs::default() };
    let scenario = idle(2).task(10.0, on(0), &[]).task(10.0, on(1), &[0]).task(8.0, on(1), &[]).task(1.0, on(0), &[]);
    let plan = scenario.plan("heft");
    assert_eq!((plan.makespan(), scenario.plan("ghs").makespan()), (Seconds(20.0), Seconds(28.0)));
    assert_eq!(plan.critical_path(&scenario.workload), [0, 1].map(TaskId::new));
}

#[test]
fn mcp_takes_the_earliest_start_and_heft_the_earliest_end() {
    let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, 10.0, 0.0)]).tasks([100.0, 90.0]);
    assert_eq!(["heft", "mcp"].map(|name| scenario.plan(name).makespan().0), [19.0, 90.0]);
}

#[test]
fn dsc_keeps_each_chain_on_a_host_of_its_own() {
    let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, 1.0, 0.0)]).disks(&[0, 1], &[1, 1]);
    let scenario = scenario.stage(10.0, &[], &[(500, false)]).stage(10.0, &[], &[(500, false)]);
    let plan = scenario.stage(10.0, &[0], &[]).stage(10.0, &[1], &[]).plan("dsc");
    assert_eq!((plan.makespan(), sent(&plan), plan.duplicates.len()), (Seconds(20.0), 0, 0));
}

#[test]
fn a_task_is_duplicated_only_where_that_beats_the_transfer_and_is_safe() {
    let fork = |size| {
        idle(2).disks(&[0, 1], &[1, 1]).stage(5.0, &[], &[(size, false)]).stage(50.0, &[0], &[]).stage(50.0, &[0], &[])
    };
    for name in ["heft", "mcp", "genetic", "auto"] {
        let plan = fork(100).plan(name);
        assert_eq!((plan.makespan().0.round(), plan.duplicates.len(), sent(&plan)), (55.0, 1, 0), "{name}");
    }
    let mut unsafe_to_copy = idle(2).disks(&[0, 1], &[1, 1]).tasks([5.0]).task(50.0, Needs::default(), &[0]).task(
        50.0,
        Needs::default(),
        &[0],
    );
    unsafe_to_copy.workload.file_graph = fork(100).workload.file_graph;
    assert_eq!(unsafe_to_copy.plan("auto").makespan(), Seconds(105.0));
    assert!(idle(2).stage(5.0, &[], &[]).tasks([9.0]).plan("heft").duplicates.is_empty());
}

/// Two disks of two hosts, and eight tasks for each of two large files.
fn two_families() -> Scenario {
    let scenario = idle(4).disks(&[0, 0, 1, 1], &[1, 1]).given(100).given(100);
    (0..16).fold(scenario, |scenario, task| scenario.stage(60.0, &[task / 8], &[]))
}

#[test]
fn tasks_that_share_an_input_are_kept_on_one_disk() {
    for name in ["ghs", "genetic", "auto"] {
        let plan = two_families().plan(name);
        assert_eq!((plan.makespan(), sent(&plan)), (Seconds(340.0), 2), "{name}");
    }
}

#[test]
fn xsufferage_gives_a_disk_first_to_the_tasks_whose_file_is_there() {
    let mut scenario = idle(4).disks(&[0, 0, 1, 1], &[1, 1]).given(100).stage(30.0, &[], &[]).stage(30.0, &[], &[]);
    scenario.workload.file_graph.storage.put(FileId::new(0), Some(DiskId::new(0)), Seconds::ZERO);
    let scenario = scenario.stage(30.0, &[0], &[]).stage(30.0, &[0], &[]);
    assert_eq!(["xsufferage", "sufferage"].map(|name| scenario.plan(name).makespan().0), [30.0, 60.0]);
}

#[test]
fn auto_finds_the_order_that_the_critical_path_misses() {
    let scenario = idle(2).tasks([3.0, 3.0, 2.0, 2.0, 2.0]).task(1.0, Needs::default(), &[0, 1, 2, 3, 4]);
    assert_eq!(["heft", "auto", "genetic"].map(|name| scenario.plan(name).makespan().0), [8.0, 7.0, 7.0]);
}

fn check_files(scenario: &Scenario, plan: &Plan) {
    let file_graph = &scenario.workload.file_graph;
    let all = || plan.bars.iter().chain(&plan.duplicates);
    let disk = |bar: &Bar| Some(file_graph.storage.disk(bar.host));
    let has = |file, location, time| {
        file_graph.storage.has(file, location)
            || all().any(|bar| disk(bar) == location && bar.end <= time && file_graph.outputs(bar.task).contains(&file))
            || plan
                .transfers
                .iter()
                .any(|it| (it.transfer.file, it.transfer.target()) == (file, location) && it.arrival <= time)
    };
    for bar in all() {
        assert!(file_graph.inputs(bar.task).iter().all(|&file| has(file, disk(bar), bar.start)));
        assert!(file_graph.downloads(bar.task).all(|file| has(file, None, plan.makespan())));
        let overlaps = |other: &&Bar| {
            (other.host, other.slot) == (bar.host, bar.slot) && other.start < bar.end && bar.start < other.end
        };
        assert_eq!(all().filter(overlaps).count(), 1);
    }
    for (position, shipment) in plan.transfers.iter().enumerate() {
        assert!(has(shipment.transfer.file, shipment.transfer.source(), shipment.start));
        let mut earlier =
            plan.transfers[..position].iter().filter(|other| other.transfer.disk == shipment.transfer.disk);
        assert!(earlier.all(|other| other.end <= shipment.start && other.transfer != shipment.transfer));
    }
    for duplicate in &plan.duplicates {
        let is_sent =
            |file| plan.transfers.iter().any(|it| (it.transfer.file, it.transfer.target()) == (file, disk(duplicate)));
        let is_read =
            |file| all().any(|bar| disk(bar) == disk(duplicate) && file_graph.inputs(bar.task).contains(&file));
        assert!(file_graph.outputs(duplicate.task).iter().any(|&file| is_read(file) && !is_sent(file)));
    }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn files_are_where_plans_need_them_and_no_rule_beats_auto(seed: u64) {
        let scenario = workflow(seed, 0.0);
        let auto = plan_with(&scenario, "auto", &[], 0, 0).makespan();
        for policy in POLICIES {
            let plan = plan_with(&scenario, policy.name, &[], 60_000, seed);
            within(&scenario, &[], |input| properties::check(input, &plan));
            check_files(&scenario, &plan);
            let is_rule = ["heft", "mcp", "dsc", "min-min", "max-min", "sufferage", "xsufferage"].contains(&policy.name);
            prop_assert!(!is_rule || auto <= plan.makespan(), "{}", policy.name);
        }
    }
}
