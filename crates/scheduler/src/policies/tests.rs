mod graphs;
mod library;
mod properties;
mod searches;

use gleaner_model::{HostSelection, Needs};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::forecast::{ForecastOptions, forecast};
use crate::scenario::{Scenario, host, volatile};

/// A task for each row, with that time on each of as many idle hosts.
fn matrix(rows: &[Vec<f64>]) -> Scenario {
    rows.iter().fold(Scenario::on(vec![host(1, 1.0, 0.0); rows[0].len()]), |scenario, row| {
        let host_costs = row.iter().enumerate().map(|(host, &time)| (HostId::new(host), Seconds(time))).collect();
        scenario.task(row.iter().sum::<f64>() / row.len() as f64, Needs { host_costs, ..Needs::default() }, &[])
    })
}

fn random_matrix(tasks: usize, hosts: usize, seed: u64) -> Scenario {
    let mut random = Random::seed_from_u64(seed);
    let mut row = || {
        let size = random.random_range(1.0..100.0);
        Vec::from_iter((0..hosts).map(|_| size * random.random_range(1.0..10.0)))
    };
    matrix(&Vec::from_iter((0..tasks).map(|_| row())))
}

fn within<T>(scenario: &Scenario, running: &[Bar], look: impl FnOnce(&PlanningInput) -> T) -> T {
    look(&PlanningInput { workload: &scenario.workload, pool: &scenario.pool, costs: &Costs::default(), running })
}

fn plan_with(scenario: &Scenario, name: &str, running: &[Bar], steps: u64, seed: u64) -> Plan {
    let policy = POLICIES.iter().find(|policy| policy.name == name).unwrap();
    within(scenario, running, |input| (policy.plan)(input, SearchBudget { steps: Steps(steps), seed }).unwrap())
}

fn taken(host: usize, slot: u32, until: f64) -> Bar {
    let task = TaskId::default();
    let host = HostId::new(host);
    Bar { task, host, slot, width: 1, start: Seconds::ZERO, end: Seconds(until) }
}

fn counts(plan: &Plan) -> Vec<usize> {
    (0..plan.selections.len()).map(|host| plan.bars.iter().filter(|bar| bar.host.index() == host).count()).collect()
}

#[test]
fn work_is_in_proportion_to_spare_speed() {
    let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, 4.0, 0.5), host(2, 2.0, 0.25)]).tasks([100.0; 600]);
    assert_eq!(counts(&scenario.plan("ghs")), [100, 200, 300]);
}

#[test]
fn a_swap_mends_what_longest_first_gets_wrong() {
    let scenario = Scenario::on([host(1, 1.0, 0.0); 2]).tasks([3.0, 3.0, 2.0, 2.0, 2.0]);
    assert_eq!(scenario.plan("ghs").makespan(), Seconds(6.0));
}

#[test]
fn a_volatile_host_is_left_out_of_a_fixed_plan() {
    let scenario = Scenario::on([volatile(0.1, 5.0), volatile(0.1, 5.0), volatile(0.1, 5.0), volatile(0.6, 3000.0)])
        .tasks([60.0; 40]);
    for policy in ["ghs", "ghs-optimal"] {
        let plan = scenario.plan(policy);
        assert!(
            matches!(plan.selections[3], HostSelection::Hinders { with: Some(with), without } if with > without),
            "{policy}"
        );
        assert!(
            matches!(plan.selections[0], HostSelection::Helps { with, without: Some(without) } if with < without),
            "{policy}"
        );
        assert_eq!(counts(&plan)[3], 0);
    }
}

#[test]
fn each_host_gets_its_reason() {
    let only_on = |host| Needs { hosts: Some(vec![HostId::new(host)]), ..Needs::default() };
    let wide = Needs { cpus: 2, ..Needs::default() };
    let mut scenario =
        Scenario::on([host(1, 1.0, 0.0), host(2, 1.0, 0.0), host(2, 0.01, 0.0), host(1, 9.0, 0.0), host(1, 1.0, 0.0)]);
    scenario.pool.0[4] = None;
    let selections = scenario.task(10.0, only_on(0), &[]).task(10.0, wide, &[]).plan("ghs").selections;
    assert!(
        matches!(
            selections[..],
            [
                HostSelection::Needed,
                HostSelection::Helps { .. },
                HostSelection::Outrun,
                HostSelection::Unsuitable,
                HostSelection::Absent
            ]
        ),
        "{selections:?}"
    );
}

#[test]
fn higher_priority_goes_first_and_lends_itself_to_what_it_waits_for() {
    let urgent = Needs { priority: 5, ..Needs::default() };
    let plan = Scenario::on([host(1, 1.0, 0.0)]).tasks([9.0, 1.0]).task(1.0, urgent, &[1]).plan("ghs");
    assert_eq!(Vec::from_iter(plan.bars.iter().map(|bar| bar.task.index())), [1, 2, 0]);
}

#[test]
fn the_heuristic_is_near_the_exhaustive_search_and_never_better() {
    for seed in 0..6 {
        let hosts = (0..7)
            .map(|index| f64::from((seed * 31 + index * 17) % 11) / 10.0)
            .map(|mix| volatile(0.05 + 0.6 * mix, 3.0 * 1000_f64.powf(mix)));
        let scenario = Scenario::on(hosts).tasks((0..30).map(|task| f64::from(20 + (task * 37 + seed) % 180)));
        let mean = |policy| {
            let mut case = scenario.case(policy);
            case.config.budget = Steps(20_000_000);
            let options = ForecastOptions { effort: 0, ..ForecastOptions::live(0) };
            forecast(case.engine().unwrap().0, &case.load_forecasts(), Seconds::ZERO, options)
                .unwrap()
                .distribution
                .mean()
        };
        assert!((0.999..1.03).contains(&(mean("ghs") / mean("ghs-optimal"))), "seed {seed}");
    }
}

#[test]
fn the_exhaustive_search_refuses_a_large_pool() {
    let Scenario { workload, pool } = Scenario::on([host(1, 1.0, 0.0); 15]).tasks([1.0]);
    assert!(
        (POLICIES.iter().find(|policy| policy.name == "ghs-optimal").unwrap().plan)(
            &PlanningInput { workload: &workload, pool: &pool, costs: &Costs::default(), running: &[] },
            SearchBudget { steps: Steps(0), seed: 0 }
        )
        .is_err()
    );
}
