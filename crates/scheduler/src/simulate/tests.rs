mod files;
mod outages;
mod resources;

use std::collections::BTreeSet;

use gleaner_model::testing::seeded;
use gleaner_model::{HostId, Needs, TaskId};
use gleaner_predict::LoadPath;
use proptest::prelude::*;
use rand::SeedableRng;

use super::*;
use crate::forecast::what_if::SweepModel;
use crate::policies::POLICIES;
use crate::scenario::{Scenario, host, scenarios, volatile};

fn copyable() -> Needs {
    Needs { may_copy: true, ..Needs::default() }
}

fn restartable() -> Needs {
    Needs { may_restart: true, ..Needs::default() }
}

#[derive(Default)]
struct Conditions {
    failures: Option<Failures>,
    cost_error: f64,
    /// A host, and when an owner takes it without warning, for a day.
    takeover: Option<(usize, f64)>,
    seed: u64,
}

impl Conditions {
    /// Checks the engine after every event.
    fn run(self, case: &SweepModel) -> SimulationLog {
        let (load_forecasts, seeds) = (case.load_forecasts(), &mut Random::seed_from_u64(self.seed));
        let beliefs = Beliefs::of(&case.workload, &case.costs, case.workload.tasks()).blurred(self.cost_error);
        let detail = Detail { recordings: Vec::new(), failures: self.failures };
        let (world, mut paths) = (
            World::new(beliefs, &load_forecasts, &case.pool(), Some(detail)),
            load_forecasts.draw(Seconds::HOUR, seeds),
        );
        if let Some((host, time)) = self.takeover {
            paths[host] = Some(LoadPath::new([(Seconds(time), 0.0), (Seconds::DAY, 1.0)], 0.0, None));
        }
        let mut simulation = world.with_load_paths(case.engine().unwrap().0, Seconds::ZERO, paths, seeds);
        simulation.list_attempts();
        simulation.run_until(|engine| {
            engine.check();
            false
        });
        simulation.finish()
    }
}

fn taken(host: usize, time: f64) -> Conditions {
    Conditions { takeover: Some((host, time)), ..Conditions::default() }
}

fn many(scenario: Scenario, count: usize, cost: f64, needs: &Needs) -> Scenario {
    (0..count).fold(scenario, |scenario, _| scenario.task(cost, needs.clone(), &[]))
}

#[test]
fn a_task_on_a_host_that_is_taken_is_copied_only_if_that_is_safe() {
    let makespan = |needs, policy| {
        taken(1, 250.0).run(&many(Scenario::on([host(1, 1.0, 0.0); 2]), 10, 100.0, &needs).case(policy)).makespan.0
    };
    assert_eq!(makespan(copyable(), "auto"), 800.0);
    assert_eq!(makespan(copyable(), "workqueue-replicated"), 800.0);
    assert_eq!([makespan(Needs::default(), "auto"), makespan(copyable(), "workqueue")], [86450.0; 2]);
    assert_eq!(makespan(copyable(), "ghs"), 86650.0);
}

#[test]
fn a_starved_task_begins_again_elsewhere_once_it_has_been_stopped() {
    let run = |policy| {
        taken(1, 250.0).run(&many(Scenario::on([host(1, 1.0, 0.0); 2]), 10, 100.0, &restartable()).case(policy))
    };
    let log = run("auto");
    let entries = log.attempts.as_ref().unwrap();
    let [stopped] = Vec::from_iter(entries.iter().filter(|entry| entry.outcome != SimulatedOutcome::Done))[..] else {
        panic!("{entries:?}")
    };
    let again = entries.iter().rfind(|entry| entry.task == stopped.task).unwrap();
    assert_eq!((stopped.outcome, stopped.host.index(), again.host.index()), (SimulatedOutcome::Stopped, 1, 0));
    assert!(again.start >= stopped.end);
    assert_eq!((log.makespan.0, log.wasted.0.round()), (800.0, 50.0));
    assert_eq!(run("workqueue-replicated").makespan.0, 86450.0);
}

#[test]
fn a_task_that_is_not_starved_stays_even_if_a_faster_host_falls_idle() {
    let only_first = Needs { hosts: Some(vec![HostId::new(0)]), priority: 1, ..restartable() };
    let scenario = Scenario::on([host(1, 10.0, 0.0), host(1, 1.0, 0.0)]).task(1000.0, only_first, &[]);
    for policy in ["auto", "workqueue"] {
        let case = many(scenario.clone(), 30, 100.0, &restartable()).case(policy);
        for seed in 0..10 {
            let log = Conditions { cost_error: 1.0, seed, ..Conditions::default() }.run(&case);
            assert_eq!(log.wasted.0, 0.0, "{policy} with seed {seed}");
        }
    }
}

#[test]
fn no_task_is_stopped_over_and_over_among_hosts_that_all_starve_it() {
    let case = many(Scenario::on([volatile(0.9, 3000.0); 12]), 2, 1000.0, &restartable()).case("auto");
    let most_stops = |seed| {
        let entries = Conditions { seed, ..Conditions::default() }.run(&case).attempts.unwrap();
        let stops =
            |task| entries.iter().filter(|it| it.task == task && it.outcome == SimulatedOutcome::Stopped).count();
        case.workload.tasks().map(stops).max().unwrap()
    };
    assert_eq!((0..40).map(most_stops).max(), Some(3));
}

#[test]
fn nothing_is_copied_or_given_to_a_slow_host_while_all_goes_to_plan() {
    let case = many(Scenario::on([host(1, 4.0, 0.0), host(1, 4.0, 0.0), host(1, 0.5, 0.0)]), 5, 100.0, &copyable());
    let (auto, blind) =
        (Conditions::default().run(&case.case("auto")), Conditions::default().run(&case.case("workqueue-replicated")));
    assert_eq!((auto.makespan.0, auto.waste(), auto.hosts.len()), (75.0, 0.0, 2));
    assert!(blind.waste() > 0.05);
}

#[test]
fn a_host_whose_owner_comes_seldom_and_stays_long_is_used_for_tasks_that_can_escape() {
    let mean = |needs: Needs, policy| {
        let case = many(Scenario::on([host(2, 1.0, 0.1), volatile(0.6, 20_000.0)]), 18, 100.0, &needs).case(policy);
        (0..60).map(|seed| Conditions { seed, ..Conditions::default() }.run(&case).makespan.0).sum::<f64>() / 60.0
    };
    assert!(mean(copyable(), "auto") < 1.03 * mean(copyable(), "workqueue-replicated"));
    assert!(mean(copyable(), "auto") < 0.8 * mean(Needs::default(), "auto"));
}

#[test]
fn apples_moves_waiting_work_only_when_it_plans_again() {
    let log =
        taken(1, 50.0).run(&many(Scenario::on([host(1, 1.0, 0.0); 2]), 8, 100.0, &Needs::default()).case("apples"));
    let starts =
        log.attempts.unwrap().into_iter().filter(|entry| entry.host.index() == 0).map(|entry| entry.start.0.round());
    assert_eq!(Vec::from_iter(starts.take(5)), [0.0, 100.0, 200.0, 300.0, 500.0]);
}

#[test]
fn a_frugal_sweep_uses_few_hosts_and_calls_up_more_when_one_is_taken() {
    let mut case = many(Scenario::on([host(1, 1.0, 0.0); 8]), 60, 100.0, &copyable()).case("auto");
    (case.config.deadline, case.config.is_frugal) = (Some(Seconds(2300.0)), true);
    let [calm, troubled] = [Conditions::default(), taken(0, 350.0)].map(|conditions| conditions.run(&case));
    assert_eq!((calm.hosts.len(), calm.makespan.0), (3, 2000.0));
    assert!((4..=5).contains(&troubled.hosts.len()) && troubled.makespan.0 <= 2300.0, "{troubled:?}");
}

#[test]
fn a_deadline_is_met_more_often_when_it_is_aimed_at() {
    let scenario = many(Scenario::on([volatile(0.1, 100.0); 8]), 5, 100.0, &copyable());
    let on_time = |deadline| {
        let mut case = scenario.case("auto");
        case.config.deadline = deadline;
        (0..300).filter(|&seed| Conditions { seed, ..Conditions::default() }.run(&case).makespan.0 <= 120.0).count()
    };
    let (aimed, unaimed) = (on_time(Some(Seconds(120.0))), on_time(None));
    assert!(aimed > unaimed + 10, "{aimed} against {unaimed}");
}

#[test]
fn a_starved_task_goes_on_elsewhere_from_its_checkpoint_only_if_that_pays() {
    let run = |other_speed| {
        let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, other_speed, 0.0)]);
        let case = scenario.task(1000.0, Needs { may_move: true, ..Needs::default() }, &[]).case("auto");
        let log = taken(0, 600.0).run(&case);
        (Vec::from_iter(log.attempts.iter().flatten().map(|entry| (entry.host.index(), entry.outcome))), log)
    };
    let (attempts, log) = run(0.8);
    assert_eq!(attempts, [(0, SimulatedOutcome::Moved), (1, SimulatedOutcome::Done)]);
    let second = log.attempts.as_ref().unwrap()[1];
    assert_eq!(((second.end - second.start).0.round(), log.useful.0.round(), log.waste()), (500.0, 1000.0, 0.0));
    assert_eq!(run(0.002).0, [(0, SimulatedOutcome::Done)]);
}

#[test]
fn a_task_that_outlasts_every_host_is_given_up() {
    let failures = Some(Failures { up: Seconds(1.0), down: Seconds(1.0) });
    let log = Conditions { failures, ..Conditions::default() }
        .run(&Scenario::on([host(1, 1.0, 0.0)]).tasks([1000.0]).case("auto"));
    assert_eq!(log.unfinished, 1);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn under_every_policy_each_task_finishes_once_within_its_constraints(
        scenario in scenarios(),
        seed in 0..1000_u64,
        fails in any::<bool>(),
        deadline in prop::option::weighted(0.4, (1.0..2000.0, any::<bool>())),
    ) {
        for policy in POLICIES {
            let mut case = scenario.case(policy.name);
            (case.config.deadline, case.config.is_frugal) = (deadline.map(|(time, _)| Seconds(time)), deadline.is_some_and(|(_, is_frugal)| is_frugal));
            let failures = fails.then_some(Failures { up: Seconds(400.0), down: Seconds(60.0) });
            let entries = Conditions { failures, cost_error: 0.5, seed, ..Conditions::default() }.run(&case).attempts.unwrap();
            let done = Vec::from_iter(entries.iter().filter(|entry| entry.outcome == SimulatedOutcome::Done));
            prop_assert_eq!(done.len(), case.workload.len(), "{}", policy.name);
            prop_assert_eq!(BTreeSet::from_iter(done.iter().map(|entry| entry.task)).len(), done.len());
            for entry in &entries {
                let needs = &case.workload.demand(entry.task).needs;
                let is_ready = |earlier: &TaskId| done.iter().any(|other| other.task == *earlier && other.end <= entry.start);
                prop_assert!(needs.allows(entry.host) && case.workload.before(entry.task).iter().all(is_ready));
                let beside = || entries.iter().filter(|other| other.start <= entry.start && entry.start < other.end);
                let cpus: u32 = beside().filter(|other| other.host == entry.host).map(|other| case.workload.demand(other.task).needs.cpus).sum();
                prop_assert!(cpus <= scenario.pool.get(entry.host).unwrap().slots, "{} overbooks", policy.name);
                prop_assert!(needs.may_copy || beside().filter(|other| other.task == entry.task).count() <= 1);
            }
        }
    }
}
