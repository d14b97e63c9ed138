use gleaner_model::{TaskId, scatter};
use gleaner_spec::testing::sweep;
use rand::SeedableRng;

use super::*;
use crate::Random;
use crate::testing::host;

const HERE: HostId = HostId::new(0);

fn workload(params: &str, cost: &str) -> Workload {
    sweep(&format!("<tasks><sweep>{params}<task executable='sim' {cost}/></sweep></tasks>")).workload.as_ref().clone()
}

fn busy(seconds: f64) -> ResourceUsage {
    ResourceUsage { idle: Seconds(seconds), waiting: Seconds::ZERO }
}

/// After the first `count` scattered tasks, each of which takes `time` of its position on two hosts in turn.
fn after(workload: &Workload, count: usize, mut time: impl FnMut(usize, usize) -> ResourceUsage) -> Costs {
    let mut costs = Costs::default();
    let capacity = host(1, 1.0, 0.0);
    let mut tasks = Vec::from_iter(0..workload.len());
    tasks.sort_by_key(|&task| scatter(task as u32));
    for (turn, &task) in tasks[..count].iter().enumerate() {
        let placed = PlacedTask { demand: &workload.demands()[task], host: HostId::new(turn % 2), capacity: &capacity };
        costs.learn(placed, time(task, turn % 2));
    }
    costs.refit(&workload.demands()[0].needs, &[], Purpose::Forecast);
    costs
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() < tolerance, "{found} is not near {expected}");
}

#[test]
fn cost_is_learned_from_numbers_and_labels_and_a_seed_drops_out() {
    let params = "<param name='n' range='10..100' step='10'/><param name='method' values='exact fast'/><param name='seed' range='1..25'/>";
    let truth = |task: usize| ((task / 50 + 1) as f64).powi(2) * if (task / 25).is_multiple_of(2) { 4.0 } else { 1.0 };
    let workload = workload(params, "");
    let random = &mut Random::seed_from_u64(1);
    let costs = after(&workload, 40, |task, _| busy(truth(task) * Lognormal::factor(0.1).draw(random)));
    for (task, demand) in workload.demands().iter().enumerate() {
        assert_near(costs.work(demand).0, truth(task), 0.15);
    }
    assert_near(costs.belief(&Vec::from_iter(workload.demands())).spread, 0.12, 0.35);
}

#[test]
fn each_host_has_its_own_speed_for_a_program() {
    let workload = workload("<param name='seed' range='1..99'/>", "");
    let costs = after(&workload, 20, |_, host| busy([10.0, 30.0][host]));
    let time = |id| costs.idle_time(&workload.demands()[50], HostId::new(id), &host(1, 1.0, 0.0)).0;
    assert_near(time(0), 10.0, 0.06);
    assert_near(time(1), 30.0, 0.06);
}

#[test]
fn tasks_that_are_still_running_undo_the_bias_of_those_that_finish_first() {
    let workload = workload("<param name='seed' range='1..400'/>", "");
    let capacity = host(1, 1.0, 0.0);
    let mut costs = Costs::default();
    let mut running = Vec::new();
    let random = &mut Random::seed_from_u64(3);
    for demand in &workload.demands()[..180] {
        let placed = PlacedTask { demand, host: HERE, capacity: &capacity };
        match (Lognormal { mean: 100.0, spread: 0.6 }).draw(random) {
            time @ ..80.0 => {
                costs.learn(placed, busy(time));
            }
            _ => running.push((placed, Seconds(80.0))),
        }
    }
    let mut mean_with = |running| {
        costs.refit(&workload.demands()[0].needs, running, Purpose::Forecast);
        costs.work(&workload.demands()[90]).0
    };
    assert!(mean_with(&[]) < 60.0);
    assert_near(mean_with(&running), 100.0, 0.12);
}

#[test]
fn a_fast_host_does_not_shorten_a_wait() {
    let workload = workload("<param name='seed' range='1..99'/>", "");
    let costs = after(&workload, 30, |_, _| ResourceUsage { idle: Seconds(10.0), waiting: Seconds(8.0) });
    let demand = &workload.demands()[50];
    let fast = host(1, 2.0, 0.0);
    assert_near(costs.idle_time(demand, HERE, &fast).0, 9.0, 0.02);
    assert_near(costs.waiting(&demand.needs, &fast), 8.0 / 9.0, 1e-6);
}

#[test]
fn a_stated_time_is_exact_until_tasks_say_otherwise() {
    let workload = workload("<param name='seed' range='1..99'/>", "cost='10s'");
    let demand = &workload.demands()[50];
    assert_eq!(after(&workload, 9, |_, _| busy(10.0)).source(&demand.needs), Some(CostSource::Stated));
    assert_near(after(&workload, 3, |_, _| busy(300.0)).work(demand).0, 300.0, 0.1);

    let mut costs = Costs::default();
    costs.refit(&demand.needs, &[(PlacedTask { demand, host: HERE, capacity: &host(1, 1.0, 0.0) }, Seconds(50.0))], Purpose::Forecast);
    assert!(costs.work(demand) > Work(45.0));
}

#[test]
fn an_earlier_sweep_gives_the_law_for_new_values_but_yields_to_a_new_claim() {
    let run = |n: u32| PastRun {
        params: vec![("n".into(), n.to_string())],
        host: None,
        stated: Work(5.0),
        had_unit: true,
        speed: Speed(2.0),
        usage: busy(f64::from(n * n) / 2.0),
        is_same: true,
    };
    let last_cost = |cost| {
        let workload = workload("<param name='n' range='20..40'/>", cost);
        Costs::from_past_runs(&workload, |_| (1..=20).map(run).collect()).work(workload.demand(TaskId::new(20))).0
    };
    for cost in ["", "cost='5s'", "cost='1s..1h'"] {
        assert_near(last_cost(cost), 1600.0, 0.2);
    }
    assert_eq!(last_cost("cost='7s'"), 7.0);
}
