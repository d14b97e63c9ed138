//! The optimizer, the two randomized searches, and the bound.

use super::*;
use crate::policies::progress::SearchProgress;

const SEARCHES: [&str; 3] = ["auto", "genetic", "annealing"];

#[test]
fn every_search_improves_with_its_budget_and_never_worsens() {
    let scenario = random_matrix(60, 5, 1);
    for name in SEARCHES {
        let budgets = [0, 100_000, 150_000, 200_000, 400_000, 1_000_000];
        let makespans = budgets.map(|steps| plan_with(&scenario, name, &[], steps, 0).makespan());
        assert!(makespans.is_sorted_by(|one, next| one >= next), "{name}: {makespans:?}");
        assert!(makespans[5] < makespans[0] * 0.97, "{name}: {makespans:?}");
    }
}

#[test]
fn a_search_follows_its_seed() {
    let scenario = random_matrix(150, 8, 2);
    for name in SEARCHES {
        let [one, again, other] = [1, 1, 2].map(|seed| plan_with(&scenario, name, &[], 300_000, seed).bars);
        assert!(one == again && one != other, "{name}");
    }
}

#[test]
fn the_optimizer_comes_within_a_percent_of_the_bound() {
    let plan = plan_with(&random_matrix(256, 8, 3), "auto", &[], 2_000_000, 0);
    assert!(plan.makespan() < plan.lower_bound * 1.01, "{} over {}", plan.makespan(), plan.lower_bound);
}

#[test]
fn the_optimizer_finds_an_even_split_that_trades_of_two_tasks_miss() {
    let scenario = Scenario::on([host(1, 1.0, 0.0); 2]).tasks([9.0, 9.0, 6.0, 6.0, 6.0, 4.0, 4.0, 20.0]);
    assert_eq!(scenario.plan("auto").makespan(), Seconds(32.0));
}

#[test]
fn a_search_stops_near_the_bound_or_when_it_has_long_gained_nothing() {
    let mut progress = SearchProgress::new(Seconds(110.0), Seconds(100.0), Steps(u64::MAX), Steps(1000));
    progress.spend(500);
    assert!(progress.record(105.0));
    progress.spend(3000);
    assert!(progress.should_continue());
    progress.spend(1000);
    assert!(!progress.should_continue());
    assert!(!SearchProgress::new(Seconds(100.01), Seconds(100.0), Steps(u64::MAX), Steps(1000)).should_continue());
}

#[test]
fn the_bound_is_the_relaxation_or_whole_tasks_or_the_critical_path() {
    let bound = |scenario: Scenario| scenario.plan("workqueue").lower_bound.0;
    // The relaxation gives host 0 the first two tasks and a third of the third.
    let split = bound(matrix(&[vec![2.0, 9.0], vec![2.0, 8.0], vec![3.0, 4.5], vec![9.0, 2.0]]));
    assert!((4.99..=5.0).contains(&split), "{split}");
    assert!((bound(Scenario::on([host(4, 1.0, 0.0); 2]).tasks([10.0; 9])) - 20.0).abs() < 1e-6);
    let chain =
        Scenario::on([host(2, 1.0, 0.0), host(2, 2.0, 0.0)]).tasks([2.0, 6.0]).task(8.0, Needs::default(), &[1]);
    assert!((bound(chain) - 7.0).abs() < 1e-6);
}
