use gleaner_model::{AttemptId, Certainty, HostId, Needs, ProgramId, ResourceUsage, Speed, SweepId, TaskId};

use super::what_if::SweepModel;
use super::*;
use crate::fairshare::{Contender, FairShare, HostShare, Projection, SharePolicy};
use crate::scenario::{Scenario, host, volatile};

const OPTIONS: ForecastOptions =
    ForecastOptions { effort: 100_000, method_effort: 0, seed: 0, delay: Seconds::ZERO, abandoned: None };

#[track_caller]
fn assert_agree(one: &Distribution, other: &Distribution, tolerance: f64) {
    for level in [Probability::P10, Probability::P50, Probability::P90] {
        let one = one.quantile(level);
        let other = other.quantile(level);
        assert!((one / other - 1.0).abs() < tolerance, "{level:?}: {one:?} against {other:?}");
    }
}

/// The forecast by a fluid, and by replays.
fn both_ways(model: &SweepModel) -> [Distribution; 2] {
    let engine = model.engine().unwrap().0;
    let load_forecasts = model.load_forecasts();
    let seeds = &mut Random::seed_from_u64(1);
    let beliefs = Beliefs::of(&model.workload, &model.costs, model.workload.tasks());
    let fluid = Fluid::of(&engine, &beliefs, &[], 0.1, Seconds::ZERO).unwrap();
    let drawn = Vec::from_iter((0..2000).map(|_| fluid.draw(&load_forecasts.draw(Seconds::HOUR, seeds), seeds)));
    let world = World::new(beliefs, &load_forecasts, &model.pool(), None);
    [drawn, (0..600).map(|_| world.draw(engine.clone(), seeds).finish().makespan).collect()]
        .map(Distribution::of_samples)
}

fn at_start(model: &SweepModel) -> Result<Forecast, NoForecast> {
    forecast(model.engine().unwrap().0, &model.load_forecasts(), Seconds::ZERO, OPTIONS)
}

fn many(scenario: Scenario, count: usize, cost: f64, certainty: Certainty) -> Scenario {
    (0..count).fold(scenario, |scenario, _| scenario.task(cost, Needs { certainty, ..Needs::default() }, &[]))
}

#[test]
fn formula_fluid_and_replay_agree_on_a_fixed_plan() {
    let model = Scenario::on([volatile(0.3, 40.0), host(2, 2.0, 0.5)]).tasks([20.0; 200]).case("ghs");
    let exact = at_start(&model).unwrap();
    assert_eq!(exact.method, Method::Formula);
    for sampled in both_ways(&model).iter() {
        assert_agree(&exact.distribution, sampled, 0.03);
    }
}

#[test]
fn fluid_and_replay_agree_when_work_moves_and_cost_is_in_doubt() {
    let scenario = many(
        Scenario::on([volatile(0.3, 20.0), host(2, 2.0, 0.5), host(1, 3.0, 0.1)]),
        120,
        20.0,
        Certainty::Guess(0.15),
    );
    for policy in ["auto", "workqueue"] {
        let [fluid, replay] = both_ways(&scenario.case(policy));
        assert_agree(&fluid, &replay, 0.06);
    }
}

#[test]
fn moving_work_shortens_the_tail() {
    let scenario = Scenario::on([volatile(0.4, 60.0); 4]).tasks([30.0; 80]);
    let p90 = |policy| at_start(&scenario.case(policy)).unwrap().distribution.quantile(Probability::P90);
    assert!(p90("auto") < p90("ghs") * 0.9);
}

#[test]
fn a_chain_on_idle_hosts_takes_its_length() {
    let chain = Scenario::on([host(2, 1.0, 0.0)]).tasks([10.0]).task(5.0, Needs::default(), &[0]);
    let forecast = at_start(&chain.case("auto")).unwrap();
    assert_eq!((forecast.distribution.mean(), forecast.cost_share), (Seconds(15.0), None));
}

#[test]
fn a_guess_comes_back_as_its_own_range() {
    let model = many(Scenario::on([host(1, 1.0, 0.0)]), 1, 100.0 * 0.125_f64.exp(), Certainty::Guess(0.5)).case("auto");
    let distribution = at_start(&model).unwrap().distribution;
    assert!((distribution.quantile(Probability::P90).0 / (100.0 * (0.5 * 1.2816_f64).exp()) - 1.0).abs() < 0.05);
}

#[test]
fn it_says_whether_load_or_cost_spreads_it() {
    let share = |job, width| {
        at_start(&many(Scenario::on([volatile(0.4, job)]), 10, 100.0, Certainty::Guess(width)).case("auto"))
            .unwrap()
            .cost_share
    };
    assert!(share(1.0, 0.8).unwrap() > 0.9 && share(300.0, 0.05).unwrap() < 0.2);
}

#[test]
fn a_cost_without_a_unit_has_no_forecast_until_a_task_has_finished_and_then_it_narrows() {
    let model = many(Scenario::on([host(1, 1.0, 0.0)]), 30, 1.0, Certainty::Relative).case("auto");
    assert_eq!(at_start(&model).err(), Some(NoForecast::Cost(30)));
    let mut engine = model.engine().unwrap().0;
    let widths = (1..=20).map(|done| {
        let attempt = engine.poll_start(Seconds(30.0 * f64::from(done - 1))).unwrap();
        let now = Seconds(30.0 * f64::from(done));
        engine.handle_success(attempt.id, Some(ResourceUsage { idle: Seconds(30.0), waiting: Seconds::ZERO }), now);
        let time =
            forecast(engine.clone(), &model.load_forecasts(), now, ForecastOptions { effort: 10_000, ..OPTIONS })
                .unwrap()
                .distribution;
        assert!((time.quantile(Probability::P50).0 / (900.0 - now.0) - 1.0).abs() < 0.2, "after {done}");
        time.quantile(Probability::P90) / time.quantile(Probability::P10)
    });
    let widths = Vec::from_iter(widths);
    assert!(widths[0] > 2.0 && widths[19] < 1.2, "{widths:?}");
}

#[test]
fn the_progress_of_a_running_task_counts() {
    let model = Scenario::on([host(1, 1.0, 0.0)]).tasks([100.0]).case("auto");
    let left_after = |done| {
        let mut engine = model.engine().unwrap().0;
        let attempt = engine.poll_start(Seconds::ZERO).unwrap();
        engine.handle_progress(attempt.id, Seconds(done), Seconds(80.0), Seconds(80.0));
        forecast(engine, &model.load_forecasts(), Seconds(80.0), OPTIONS).unwrap().distribution.mean().0
    };
    assert_eq!([80.0, 40.0].map(left_after), [20.0, 60.0]);
}

#[test]
fn what_if_finds_the_fewest_hosts_what_one_more_buys_and_the_latest_start() {
    let mut model = Scenario::on([1.0, 3.0, 2.0, 4.0].map(|speed| host(1, speed, 0.0))).tasks([12.0; 100]).case("auto");
    model.config.deadline = Some(Seconds(180.0));
    let answer = model.what_if(Probability::P90, OPTIONS).unwrap();
    let median = |time: &Distribution| time.quantile(Probability::P50).0;
    assert_eq!(answer.fewest.unwrap().0, [1, 3].map(HostId::new));
    let (like, larger) = answer.one_more.unwrap();
    assert!(like.index() == 2 && (median(&larger) / median(&answer.all) - 10.0 / 12.0).abs() < 0.03);
    assert!(answer.best_start.0 == Seconds::ZERO && (answer.latest_start.unwrap().0 - 60.0).abs() < 5.0);

    model.config.deadline = Some(Seconds(100.0));
    assert!(model.what_if(Probability::P90, OPTIONS).unwrap().fewest.is_none());
}

/// The forecast at the start, with overheads.
fn with(model: &SweepModel, overheads: &Overheads, effort: usize) -> Forecast {
    let engine = Cow::Owned(model.engine().unwrap().0);
    let options = ForecastOptions { effort, ..OPTIONS };
    forecast_from(engine, &model.load_forecasts(), overheads, Seconds::ZERO, options).unwrap()
}

/// So many first tries and retries have succeeded and failed, and each failure took `time`.
fn failing(first_tries: [u32; 2], retries: [u32; 2], time: f64) -> Overheads {
    let mut tally = AttemptTally::default();
    for (is_retry, [succeeded, failed]) in [(false, first_tries), (true, retries)] {
        for _ in 0..succeeded {
            tally.note_success(is_retry);
        }
        for _ in 0..failed {
            tally.note_failure(is_retry, ResourceUsage { idle: Seconds(time), waiting: Seconds::ZERO }, Speed(1.0));
        }
    }
    let by_program = [(ProgramId::default(), tally)].into();
    Overheads { failures: ObservedFailures { by_program, ..ObservedFailures::default() }, ..Overheads::default() }
}

fn with_retries(tasks: usize, retries: u32) -> Scenario {
    let hosts = Scenario::on([host(4, 1.0, 0.0)]);
    (0..tasks).fold(hosts, |scenario, _| scenario.task(10.0, Needs { retries, ..Needs::default() }, &[]))
}

#[track_caller]
fn assert_median(forecast: &Forecast, expected: f64) {
    let median = forecast.distribution.quantile(Probability::P50).0;
    assert!((median / expected - 1.0).abs() < 0.05, "{median} by {:?}, and not {expected}", forecast.method);
}

#[test]
fn failed_attempts_take_their_time_in_replays_and_in_the_fluid() {
    // Half of all attempts fail after 6 s, so a task takes 16 s.
    let overheads = failing([500, 500], [500, 500], 6.0);
    let model = with_retries(200, 30).case("workqueue");
    let [replayed, fluid] = [200_000, 1000].map(|effort| with(&model, &overheads, effort));
    assert!(matches!((replayed.method, fluid.method), (Method::Replay { .. }, Method::Fluid { .. })));
    assert_median(&replayed, 800.0);
    assert_median(&fluid, 800.0);
    assert!(replayed.failures.unwrap().success.value() > 0.99);
}

#[test]
fn a_task_that_fails_again_and_again_runs_out_of_retries() {
    // A tenth of the tasks fail three times, after 1 s each.
    let forecast = with(&with_retries(200, 2).case("workqueue"), &failing([900, 100], [0, 200], 1.0), 1000);
    let outlook = forecast.failures.unwrap();
    assert!(outlook.success.value() < 0.001 && (outlook.expected_losses - 20.0).abs() < 2.0, "{outlook:?}");
    assert_median(&forecast, (180.0 * 10.0 + 20.0 * 3.0) / 4.0);

    let passing = with(&with_retries(200, 2).case("workqueue"), &failing([900, 100], [100, 0], 1.0), 1000);
    assert!(passing.failures.unwrap().success.value() > 0.98);
}

#[test]
fn timeouts_spoil_the_chance_of_success_and_their_time_is_counted_once_for_each_try() {
    let mut tally = AttemptTally::default();
    for _ in 0..50 {
        tally.note_success(false);
        tally.note_timeout(false, Seconds(8.0));
    }
    let failures = ObservedFailures { by_program: [(ProgramId::default(), tally)].into(), ..Default::default() };
    let overheads = Overheads { failures, ..Overheads::default() };
    let on_one_slot = |cost, retries| {
        let needs = Needs { timeout: Some(Seconds(8.0)), retries, ..Needs::default() };
        let scenario = (0..10).fold(Scenario::on([host(1, 1.0, 0.0)]), |it, _| it.task(cost, needs.clone(), &[]));
        with(&scenario.case("workqueue"), &overheads, 10_000)
    };
    assert_median(&on_one_slot(2.0, 0), 20.0);
    assert_median(&on_one_slot(100.0, 0), 80.0);
    assert_median(&on_one_slot(100.0, 1), 160.0);
    assert!(on_one_slot(2.0, 0).failures.unwrap().success.value() < 0.01);
}

#[test]
fn tasks_that_are_known_to_outlast_their_timeout_spoil_the_chance_before_any_has_failed() {
    let outlook = |cost| {
        let needs = Needs { timeout: Some(Seconds(8.0)), ..Needs::default() };
        let scenario = (0..10).fold(Scenario::on([host(1, 1.0, 0.0)]), |it, _| it.task(cost, needs.clone(), &[]));
        at_start(&scenario.case("auto")).unwrap().failures
    };
    assert!(outlook(7.0).is_none());
    assert!(outlook(9.0).is_some_and(|outlook| outlook.too_long == 10 && outlook.success.value() < 0.01));
}

#[test]
fn a_few_replays_and_many_sketches_give_what_many_replays_do() {
    let hosts = Scenario::on([volatile(0.3, 40.0), host(2, 2.0, 0.5), host(1, 3.0, 0.1)]);
    let model = many(hosts, 20, 100.0, Certainty::Guess(0.8)).case("auto");
    let [few, many] = [6000, 600_000].map(|effort| with(&model, &Overheads::default(), effort));
    assert!(matches!(few.method, Method::Replay { runs: ..40 }), "{:?}", few.method);
    assert_agree(&few.distribution, &many.distribution, 0.15);
}

#[test]
fn a_task_that_runs_out_of_retries_blocks_those_that_wait_for_it() {
    let later = Needs { program: ProgramId(1), ..Needs::default() };
    let chain = with_retries(1, 1).task(1000.0, later, &[0]).case("auto");
    assert_median(&with(&chain, &failing([0, 100], [0, 100], 3.0), 10_000), 6.0);
}

#[test]
fn attempts_that_have_outlasted_quick_failures_count_as_successes() {
    let model = with_retries(100, 0).case("workqueue");
    let mut engine = model.engine().unwrap().0;
    while let Some(attempt) = engine.poll_start(Seconds::ZERO) {
        engine.handle_progress(attempt.id, Seconds(5.0), Seconds(5.0), Seconds(5.0));
    }
    let model = FailureModel::of(&engine, &failing([0, 4], [0, 0], 0.1).failures, false, Seconds(5.0));
    let outlook = model.outlook(0).unwrap();
    assert!(
        (outlook.attempts, outlook.failed) == (8, 4) && (outlook.expected_losses - 48.0).abs() < 4.0,
        "{outlook:?}"
    );
}

/// Each task brings back 100 bytes, over links of those bandwidths.
fn fetching(scenario: Scenario, disks: &[usize], bandwidths: &[u64]) -> (SweepModel, Overheads) {
    let storage = scenario.clone().disks(disks, bandwidths).workload.file_graph.storage;
    let traffic = Traffic { storage, to_send: Bytes(0), output_sizes: [(ProgramId::default(), Bytes(100))].into() };
    (scenario.case("workqueue"), Overheads { traffic, ..Overheads::default() })
}

#[test]
fn observed_outputs_take_as_long_as_a_replay_of_declared_ones() {
    for (tasks, bandwidths) in [(60, [5, 5]), (60, [1000, 1000]), (60, [4, 1000]), (4, [10, 10])] {
        let hosts = || Scenario::on([host(2, 1.0, 0.0); 2]);
        let declared =
            (0..tasks).fold(hosts().disks(&[0, 1], &bandwidths), |it, _| it.stage(10.0, &[], &[(100, true)]));
        let replayed = with(&declared.case("workqueue"), &Overheads::default(), 1000);
        let (model, overheads) = fetching(hosts().tasks(vec![10.0; tasks]), &[0, 1], &bandwidths);
        let observed = with(&model, &overheads, 1000);
        assert_median(&observed, replayed.distribution.quantile(Probability::P50).0);
        assert_eq!(observed.moved, replayed.moved);
    }
}

#[test]
fn a_chain_waits_for_each_output_and_a_slow_link_sends_work_elsewhere() {
    let chain = (1..5).fold(with_retries(1, 0), |scenario, task| scenario.task(10.0, Needs::default(), &[task - 1]));
    let (model, overheads) = fetching(chain, &[0], &[20]);
    assert_median(&with(&model, &overheads, 1000), 5.0 * (10.0 + 5.0));

    // One host does a task in 10 s, and the other gets the inputs for one in 40 s.
    let (model, mut overheads) =
        fetching(Scenario::on([host(1, 1.0, 0.0); 2]).tasks([10.0; 500]), &[0, 1], &[1, 1 << 30]);
    overheads.traffic.output_sizes.clear();
    overheads.traffic.to_send = Bytes(500 * 40);
    assert_median(&with(&model, &overheads, 1000), 500.0 / (1.0 / 10.0 + 1.0 / 40.0));
}

#[test]
fn attempts_that_are_taken_over_count_with_their_progress() {
    let model = Scenario::on([host(2, 1.0, 0.0)]).tasks([100.0; 2]).case("auto");
    let engine = model.engine().unwrap().0;
    let overheads = Overheads::default();
    let mut running = RunningForecast { sweep: SweepId(1), engine, projection: None, overheads, now: Seconds::ZERO };
    running.take_over(&[(0, 80.0), (1, 60.0)].map(|(task, done)| (TaskId::new(task), HostId::new(0), Seconds(done))));
    assert_median(&running.forecast(&model.load_forecasts(), OPTIONS).0.unwrap(), 40.0);
}

#[test]
fn a_task_that_owners_have_stopped_is_expected_to_stay_so_for_as_long_again() {
    let model = many(Scenario::on([host(2, 1.0, 0.0)]), 200, 10.0, Certainty::Exact).case("auto");
    let mut engine = model.engine().unwrap().0;
    assert!(engine.handle_start(AttemptId(0), TaskId::new(0), HostId::new(0), Seconds(-5004.0)));
    engine.handle_progress(AttemptId(0), Seconds(4.0), Seconds(4.0), Seconds(-5000.0));
    engine.handle_progress(AttemptId(0), Seconds(4.0), Seconds(5004.0), Seconds::ZERO);
    for effort in [2000, 200_000] {
        let options = ForecastOptions { effort, ..OPTIONS };
        let made = forecast(engine.clone(), &model.load_forecasts(), Seconds::ZERO, options).unwrap();
        assert_eq!(matches!(made.method, Method::Fluid { .. }), effort == 2000);
        assert_eq!(made.distribution.quantile(Probability::P50).0.round(), 5006.0);
    }
}

#[test]
fn a_sweeps_demand_has_the_share_of_their_time_in_which_its_tasks_compute() {
    let model = Scenario::on([host(2, 1.0, 0.0)]).tasks([6.0; 10]).case("auto");
    let computing = |has_finished: bool, waiting| {
        let usage = ResourceUsage { idle: Seconds(6.0), waiting: Seconds(waiting) };
        let mut engine = model.engine().unwrap().0;
        let first = engine.poll_start(Seconds::ZERO).unwrap();
        let mut overheads = Overheads::default();
        if has_finished {
            engine.handle_success(first.id, Some(usage), usage.idle);
        } else {
            overheads.usage_so_far.insert(ProgramId::default(), usage);
        }
        let running = RunningForecast { sweep: SweepId(0), engine, projection: None, overheads, now: usage.idle };
        let (_, demand) = running.forecast(&model.load_forecasts(), ForecastOptions { effort: 100, ..OPTIONS });
        (demand.computing * 100.0).round()
    };
    assert_eq!([0.0, 4.5, 6.0].map(|waiting| computing(true, waiting)), [100.0, 25.0, 0.0]);
    assert_eq!([0.0, 6.0].map(|waiting| computing(false, waiting)), [100.0, 5.0]);
}

#[test]
fn watching_a_deadline_is_counted_and_takes_only_a_part_of_a_replays_effort() {
    let runs = |deadline| {
        let mut model = many(Scenario::on([volatile(0.3, 20.0); 4]), 24, 10.0, Certainty::Guess(0.3)).case("auto");
        model.config.deadline = deadline;
        let Method::Replay { runs } = at_start(&model).unwrap().method else { panic!("it was not replayed") };
        runs
    };
    let (with, without) = (runs(Some(Seconds(100.0))), runs(None));
    assert!((without * 2 / 3..without * 19 / 20).contains(&with), "{with} runs against {without}");
}

/// A sweep on one idle host with two slots. If its tasks have an `age`, two of them have run for so long.
fn on_two_slots(sweep: i64, tasks: usize, (cost, certainty): (f64, Certainty), age: Option<f64>) -> RunningForecast {
    let engine = many(Scenario::on([host(2, 1.0, 0.0)]), tasks, cost, certainty).case("auto").engine().unwrap().0;
    let overheads = Overheads::default();
    let mut running =
        RunningForecast { sweep: SweepId(sweep), engine, projection: None, overheads, now: Seconds::ZERO };
    if let Some(age) = age {
        running.take_over(&[0, 1].map(|task| (TaskId::new(task), HostId::new(0), Seconds(age))));
    }
    running
}

/// The forecast of ten hours' work on two slots, which the `rival` shares or holds.
fn beside(rival: RunningForecast) -> Forecast {
    let idle = Scenario::on([host(2, 1.0, 0.0)]).case("auto").load_forecasts();
    let held = rival.engine.contending().count() as u32;
    let demand = rival.forecast(&idle, OPTIONS).1;
    let mut shares = FairShare::default();
    let contenders = [(0, None, 0), (1, Some(demand), held)].map(|(sweep, demand, held)| {
        shares.enter(SweepId(sweep), SharePolicy::default(), Seconds::ZERO);
        let hosts = vec![HostShare { machine: 0, slots: 2, held, barred: Vec::new() }];
        (SweepId(sweep), Contender { demand, behind: None, turnover: Seconds::ZERO, hosts })
    });
    let projection = Projection {
        shares,
        now: Seconds::ZERO,
        machines: vec![2],
        shared_cpus: Vec::new(),
        contenders: contenders.into(),
    };
    let own = RunningForecast { projection: Some(projection), ..on_two_slots(0, 20, (3600.0, Certainty::Exact), None) };
    own.forecast(&idle, OPTIONS).0.unwrap()
}

fn hours(forecast: &Forecast) -> [f64; 3] {
    [Probability::P10, Probability::P50, Probability::P90].map(|it| forecast.distribution.quantile(it) / Seconds::HOUR)
}

#[test]
fn a_rival_of_unknown_cost_is_judged_by_the_number_and_the_age_of_its_tasks() {
    let beside_unknown = |tasks, age| beside(on_two_slots(1, tasks, (1.0, Certainty::Relative), Some(age)));
    let few = beside_unknown(4, 5.0);
    let [p10, p50, p90] = hours(&few);
    assert!(few.rests_on_guess && p10 > 10.0 && p50 < 10.5 && (11.0..15.0).contains(&p90), "{:?}", hours(&few));
    let [_, p50, _] = hours(&beside_unknown(5000, 60.0));
    assert!((19.0..22.0).contains(&p50), "it outlasts this one, which has half of the host for {p50} hours");
    // Tasks that have run for a day will not give up their slots soon.
    let [p10, p50, p90] = hours(&beside_unknown(2, 86_400.0));
    assert!(p10 > 10.5 && (20.0..80.0).contains(&p50) && p90 > 2.0 * p50, "{p10} {p50} {p90}");
}

#[test]
fn the_spread_of_a_rivals_end_is_in_the_forecast() {
    let certain = beside(on_two_slots(1, 4, (3600.0, Certainty::Exact), None));
    assert_eq!(hours(&certain).map(|it| (it * 10.0).round()), [120.0; 3]);
    let doubtful = beside(on_two_slots(1, 4, (3600.0, Certainty::Guess(1.0)), None));
    let [p10, _, p90] = hours(&doubtful);
    assert!(!doubtful.rests_on_guess && p10 < 11.2 && p90 > 13.0, "{p10} {p90}");
}

#[test]
fn an_abandoned_forecast_draws_no_future_by_any_method() {
    let model = many(Scenario::on([volatile(0.3, 20.0); 2]), 200, 10.0, Certainty::Guess(0.3)).case("auto");
    let engine = model.engine().unwrap().0;
    let beliefs = Beliefs::of(&model.workload, &model.costs, model.workload.tasks());
    let failures = FailureModel::of(&engine, &ObservedFailures::default(), false, Seconds::ZERO);
    let abandoned = AtomicBool::new(true);
    for effort in [2000, 200_000] {
        let options = ForecastOptions { effort, abandoned: Some(&abandoned), ..OPTIONS };
        let made = sampled(&engine, &model.load_forecasts(), beliefs.clone(), &failures, &[], Seconds::ZERO, options);
        assert_eq!(made.err(), Some(NoForecast::Abandoned));
        assert!(model.what_if(Probability::P90, options).is_none());
    }
}

#[test]
fn a_straggler_holds_up_the_end_for_as_long_again_unless_its_timeout_or_other_work_decides() {
    let quantiles = |cost, most_left: Option<f64>| {
        let model = Scenario::on([host(1, 1.0, 0.0)]).tasks([cost]).case("auto");
        let straggler = Some(Straggler { so_far: Seconds(30.0), most_left: most_left.map(Seconds) });
        let distribution = with(&model, &Overheads { straggler, ..Overheads::default() }, 10_000).distribution;
        [Probability::P50, Probability::P90].map(|level| (distribution.quantile(level).0 / 10.0).round() * 10.0)
    };
    assert_eq!(quantiles(0.3, None), [30.0, 250.0]);
    assert_eq!(quantiles(0.3, Some(50.0)), [30.0, 50.0]);
    assert_eq!(quantiles(1000.0, None), [1000.0, 1000.0]);
}

#[test]
fn a_cheap_forecast_takes_the_method_of_the_one_that_it_is_compared_with() {
    let model = many(Scenario::on([volatile(0.3, 20.0)]), 100, 2.0, Certainty::Guess(0.15)).case("auto");
    let is_replayed = |(effort, method_effort)| {
        let options = ForecastOptions { effort, method_effort, ..OPTIONS };
        let made = forecast(model.engine().unwrap().0, &model.load_forecasts(), Seconds::ZERO, options).unwrap();
        matches!(made.method, Method::Replay { .. })
    };
    assert_eq!([(5000, 0), (5000, 100_000), (100_000, 0)].map(is_replayed), [false, true, true]);
}
