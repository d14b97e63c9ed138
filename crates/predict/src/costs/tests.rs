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
    costs.refit(
        &demand.needs,
        &[(PlacedTask { demand, host: HERE, capacity: &host(1, 1.0, 0.0) }, Seconds(50.0))],
        Purpose::Forecast,
    );
    assert!(costs.work(demand) > Work(45.0));
}

/// What the tasks take in all, in each of 200 futures, in rising order.
fn totals(costs: &Costs, demands: &[TaskDemand]) -> Vec<f64> {
    let capacity = host(1, 1.0, 0.0);
    let random = &mut Random::seed_from_u64(5);
    let mut total = |future| -> f64 {
        let placed = demands.iter().map(|demand| PlacedTask { demand, host: HERE, capacity: &capacity });
        placed.map(|task| costs.draw(task, Seconds::ZERO, future, random).0).sum()
    };
    let mut totals = Vec::from_iter((0..200).map(&mut total));
    totals.sort_by(f64::total_cmp);
    totals
}

#[track_caller]
fn assert_total_is_held(costs: &Costs, workload: &Workload, truth: f64, widest: f64) {
    let totals = totals(costs, workload.demands());
    let (low, high) = (totals[10], totals[190]);
    assert!((low..high).contains(&truth) && high < low * widest, "{truth} against {low}..{high}");
    assert_near(workload.demands().iter().map(|demand| costs.work(demand).0).sum(), totals[100], 0.15);
}

fn labels(name: &str, count: usize) -> String {
    format!("<param name='{name}' values='{}'/>", Vec::from_iter((0..count).map(|n| format!("{name}{n}"))).join(" "))
}

/// Times from milliseconds to years, by instance and by chance, before any cutoff.
fn solver_times(solvers: usize, instances: usize) -> Vec<f64> {
    let random = &mut Random::seed_from_u64(7);
    let hardness = Vec::from_iter((0..instances).map(|_| Lognormal { mean: 9000.0, spread: 3.0 }.draw(random)));
    (0..solvers * instances).map(|task| hardness[task % instances] * Lognormal::factor(1.0).draw(random)).collect()
}

#[test]
fn a_programs_own_cutoff_is_found_and_hard_instances_are_known_for_the_next_solver() {
    let workload = workload(&(labels("solver", 4) + &labels("instance", 200)), "");
    let times = Vec::from_iter(solver_times(4, 200).iter().map(|time| time.min(600.0)));
    let costs = after(&workload, 400, |task, _| busy(times[task]));
    assert_total_is_held(&costs, &workload, times.iter().sum(), 1.5);

    let mut by_prediction = Vec::from_iter(0..workload.len());
    by_prediction.sort_by_key(|&task| costs.work(&workload.demands()[task]));
    let cut_off = |tasks: &[usize]| tasks.iter().filter(|&&task| times[task] == 600.0).count();
    assert!(cut_off(&by_prediction[..200]) <= 2 && cut_off(&by_prediction[700..]) > 80);
    assert!(costs.work(&workload.demands()[by_prediction[799]]).0 < 610.0);
}

#[test]
fn a_cutoff_in_seconds_is_no_sooner_on_a_fast_host() {
    let workload = workload(&labels("instance", 300), "");
    let times = solver_times(1, 300);
    let hosts = [1.0, 3.0].map(|speed| host(1, speed, 0.0));
    let placed = |task: usize, on: usize| PlacedTask {
        demand: &workload.demands()[task],
        host: HostId::new(on),
        capacity: &hosts[on],
    };
    let mut costs = Costs::default();
    for (task, time) in times.iter().enumerate().take(100) {
        costs.learn(placed(task, task % 2), busy((time / hosts[task % 2].speed.0).min(60.0)));
    }
    costs.refit(&workload.demands()[0].needs, &[], Purpose::Forecast);
    for on in [0, 1] {
        assert_near(costs.time_exceeded_with(placed(200, on), Seconds::ZERO, Probability::new(0.01)).0, 60.0, 0.02);
        assert_near(costs.given_progress(placed(200, on), Seconds(55.0)).0, 60.0, 0.02);
    }
}

#[test]
fn tasks_that_their_timeout_ended_count_as_longer_and_none_is_expected_to_outlast_it() {
    let workload = workload(&labels("instance", 300), "timeout='60s'");
    let times = solver_times(1, 300);
    let capacity = host(1, 1.0, 0.0);
    let mut costs = Costs::default();
    for (demand, &time) in workload.demands().iter().zip(&times).take(150) {
        let task = PlacedTask { demand, host: HERE, capacity: &capacity };
        let _ = if time < 60.0 { costs.learn(task, busy(time)) } else { costs.learn_timeout(task, Seconds(60.0)) };
    }
    costs.refit(&workload.demands()[0].needs, &[], Purpose::Forecast);
    assert_total_is_held(&costs, &workload, times.iter().map(|time| time.min(60.0)).sum(), 1.5);
}

#[test]
fn two_modes_that_no_parameter_explains_keep_their_own_mean() {
    let workload = workload("<param name='seed' range='1..1000'/>", "");
    let random = &mut Random::seed_from_u64(2);
    let mut time = |_| if random.random_bool(0.7) { 0.5 } else { 200.0 } * Lognormal::factor(0.3).draw(random);
    let times = Vec::from_iter((0..1000).map(&mut time));
    let costs = after(&workload, 300, |task, _| busy(times[task]));
    assert_total_is_held(&costs, &workload, times.iter().sum(), 1.6);
}

#[test]
fn a_few_widely_spread_times_do_not_promise_far_more_than_the_longest() {
    let workload = workload("<param name='seed' range='1..100'/>", "");
    let mut times = [0.01, 0.02, 3.0, 0.001, 100.0, 40.0].into_iter();
    let costs = after(&workload, 6, |_, _| busy(times.next().unwrap()));
    let each = totals(&costs, workload.demands())[100] / 100.0;
    assert!((10.0..200.0).contains(&each), "{each}");
}

#[test]
fn a_lone_task_that_is_far_overdue_may_take_much_longer_but_not_years() {
    let workload = workload("<param name='seed' range='1..1'/>", "cost='1s'");
    let capacity = host(1, 1.0, 0.0);
    let task = PlacedTask { demand: &workload.demands()[0], host: HERE, capacity: &capacity };
    let mut costs = Costs::default();
    costs.refit(&task.demand.needs, &[(task, Seconds(10.0))], Purpose::Forecast);
    let random = &mut Random::seed_from_u64(1);
    let mut times = Vec::from_iter((0..200).map(|future| costs.draw(task, Seconds(10.0), future, random)));
    times.sort();
    assert!(times[0].0 >= 10.0 && times[180].0 > 20.0 && times[199].0 < 1500.0, "{times:?}");
}

#[test]
fn two_parameters_that_matter_only_together_are_learned() {
    let workload = workload(&(labels("model", 3) + &labels("data", 4) + "<param name='seed' range='1..30'/>"), "");
    let truth = |task: usize| if (task / 120 + task / 30 % 4).is_multiple_of(3) { 50.0 } else { 5.0 };
    let random = &mut Random::seed_from_u64(1);
    let costs = after(&workload, 70, |task, _| busy(truth(task) * Lognormal::factor(0.1).draw(random)));
    for (task, demand) in workload.demands().iter().enumerate() {
        assert_near(costs.work(demand).0, truth(task), 0.2);
    }
}

#[test]
fn equal_times_at_the_top_of_a_law_are_no_ceiling() {
    let workload = workload("<param name='n' range='1..20'/><param name='seed' range='1..5'/>", "");
    let capacity = host(1, 1.0, 0.0);
    let mut costs = Costs::default();
    for (task, demand) in workload.demands().iter().enumerate().take(40) {
        costs.learn(PlacedTask { demand, host: HERE, capacity: &capacity }, busy((task / 5 + 1) as f64));
    }
    costs.refit(&workload.demands()[0].needs, &[], Purpose::Forecast);
    assert_near(costs.work(&workload.demands()[99]).0, 20.0, 0.1);
}

#[test]
fn listed_tasks_are_told_apart_by_their_arguments() {
    let tasks = String::from_iter((1..=60).map(|n| format!("<task executable='sim' arguments='--size {n}'/>")));
    let workload = sweep(&format!("<tasks>{tasks}</tasks>")).workload.clone();
    let costs = after(&workload, 12, |task, _| busy(((task + 1) as f64).powi(2)));
    assert_near(costs.work(&workload.demands()[49]).0, 2500.0, 0.1);
}

#[test]
fn a_time_is_this_machines_on_a_measured_host_and_that_at_speed_one_on_a_declared_one() {
    let workload = workload("<param name='seed' range='1..9'/>", "cost='20s'");
    let costs = Costs::from_past_runs(&workload, Some(Speed(1.6)), |_| Vec::new());
    let demand = &workload.demands()[0];
    let time = |speed, is_speed_measured| {
        costs.idle_time(demand, HERE, &Capacity { is_speed_measured, ..host(1, speed, 0.0) }).0.round()
    };
    assert_eq!([time(1.6, true), time(3.2, true), time(2.0, false)], [20.0, 10.0, 10.0]);
    assert!(costs.belief(&[demand]).doubt > 0.1);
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
        is_of_this_sweep: false,
        outcome: RunOutcome::Finished,
    };
    let last_cost = |cost| {
        let workload = workload("<param name='n' range='20..40'/>", cost);
        Costs::from_past_runs(&workload, None, |_| (1..=20).map(run).collect()).work(workload.demand(TaskId::new(20))).0
    };
    for cost in ["", "cost='5s'", "cost='1s..1h'"] {
        assert_near(last_cost(cost), 1600.0, 0.2);
    }
    assert_eq!(last_cost("cost='7s'"), 7.0);
}

/// A past run of the task with that seed. Every ninth task takes 30 s, and the others 3 s.
fn past_run(seed: u32, is_same: bool, outcome: RunOutcome) -> PastRun {
    let time = match outcome {
        RunOutcome::Finished if seed.is_multiple_of(9) => 30.0,
        RunOutcome::Finished => 3.0,
        RunOutcome::TimedOut => 10.0,
        RunOutcome::Failed => 0.01,
    };
    let params = vec![("seed".into(), seed.to_string())];
    let usage = busy(time * (1.0 + f64::from(seed % 5) / 100.0));
    PastRun {
        params,
        host: None,
        stated: Work(1.0),
        had_unit: false,
        speed: Speed(1.0),
        usage,
        is_same,
        is_of_this_sweep: false,
        outcome,
    }
}

fn recalling(past_runs: Vec<PastRun>) -> (Costs, f64) {
    let workload = workload("<param name='seed' range='1..63'/>", "");
    let costs = Costs::from_past_runs(&workload, None, |_| past_runs.clone());
    let total = workload.demands().iter().map(|demand| costs.work(demand).0).sum();
    (costs, total)
}

#[test]
fn the_tasks_that_were_retried_after_an_edit_do_not_stand_for_all() {
    for outcome in [RunOutcome::TimedOut, RunOutcome::Failed] {
        let first =
            |seed: u32| past_run(seed, false, if seed.is_multiple_of(9) { outcome } else { RunOutcome::Finished });
        let retried = (1..=7).map(|turn| past_run(9 * turn, true, RunOutcome::Finished));
        assert_near(recalling(retried.chain((1..=63).map(first)).collect()).1, 56.0 * 3.0 + 7.0 * 30.0, 0.35);
    }
}

#[test]
fn a_fresh_sample_after_an_edit_replaces_the_runs_from_before() {
    let slower = |seed| PastRun { usage: busy(300.0), ..past_run(seed, false, RunOutcome::Finished) };
    let fresh = (1..=8).map(|seed| past_run(seed, true, RunOutcome::Finished));
    assert_near(recalling(fresh.chain((1..=63).map(slower)).collect()).1, 63.0 * 3.0, 0.2);
}

#[test]
fn a_run_that_timed_out_needs_more_than_it_had_and_one_that_failed_tells_no_time() {
    let with = |outcome| {
        let run = |seed: u32| past_run(seed, true, if seed.is_multiple_of(2) { outcome } else { RunOutcome::Finished });
        recalling((1..=63).filter(|seed: &u32| !seed.is_multiple_of(9)).map(run).collect())
    };
    assert!(with(RunOutcome::TimedOut).1 > 63.0 * 7.5);
    let (costs, total) = with(RunOutcome::Failed);
    assert_near(total, 63.0 * 3.0, 0.1);
    assert_eq!(costs.past_failures(), 0);
    assert_eq!(recalling((1..=5).map(|seed| past_run(seed, true, RunOutcome::Failed)).collect()).0.past_failures(), 5);
}

#[test]
fn running_tasks_that_wait_are_believed_as_they_get_on() {
    let workload = workload("<param name='seed' range='1..9'/>", "cost='100s'");
    let demand = &workload.demands()[0];
    let shares = [0.5, 50.0].map(|time| {
        let mut costs = Costs::default();
        costs.note_running(demand, ResourceUsage { idle: Seconds(time), waiting: Seconds(time) });
        costs.waiting(&demand.needs, &host(1, 1.0, 0.5))
    });
    assert!(shares[0] < 0.1 && shares[1] > 0.9, "{shares:?}");
}

#[test]
fn a_few_tasks_of_an_edited_script_outweigh_many_from_before() {
    let workload = workload("<param name='seed' range='1..63'/>", "");
    let asleep = ResourceUsage { idle: Seconds(1.0), waiting: Seconds(1.0) };
    let before = (1..=27).map(|seed| PastRun { usage: asleep, ..past_run(seed, false, RunOutcome::Finished) });
    let (mut costs, _) = recalling(before.collect());
    let capacity = host(1, 1.0, 0.0);
    for demand in workload.demands()[27..].iter().step_by(9) {
        costs.learn(PlacedTask { demand, host: HERE, capacity: &capacity }, busy(5.0));
    }
    let needs = &workload.demands()[0].needs;
    costs.refit(needs, &[], Purpose::Forecast);
    assert_eq!(costs.source(needs), Some(CostSource::Learned { finished: 4, recalled: 0, alike: 27 }));
    assert_eq!(costs.waiting(needs, &capacity), 0.0);
    assert_total_is_held(&costs, &workload, 63.0 * 5.0, 1.5);
}

#[test]
fn running_tasks_that_are_not_overdue_foretell_no_longer_kind_of_task() {
    let workload = workload("<param name='seed' range='1..100'/>", "");
    let capacity = host(1, 1.0, 0.0);
    for finished in 9..15 {
        let steady = after(&workload, finished, |task, _| busy(2.0 + (task % 5) as f64 / 100.0));
        for done in [0.05, 1.0, 1.9] {
            let running = workload.demands()[..4].iter();
            let running = running.map(|demand| (PlacedTask { demand, host: HERE, capacity: &capacity }, Seconds(done)));
            let mut costs = steady.clone();
            costs.refit(&workload.demands()[0].needs, &Vec::from_iter(running), Purpose::Forecast);
            let p95 = totals(&costs, workload.demands())[190];
            assert!(p95 < 230.0, "{p95} with {finished} finished, and others {done} s old");
        }
    }
}
