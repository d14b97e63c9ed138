use gleaner_model::{Certainty, HostId, Needs, ResourceUsage};

use super::what_if::SweepModel;
use super::*;
use crate::scenario::{Scenario, host, volatile};

const OPTIONS: ForecastOptions = ForecastOptions { effort: 100_000, seed: 0, delay: Seconds::ZERO };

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
    let fluid = Fluid::of(&engine, &beliefs, 0.1, Seconds::ZERO).unwrap();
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
