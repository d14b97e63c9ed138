use super::*;
use crate::domain::{Certainty, Needs, Probability};
use crate::engine::Ending;
use crate::predict::Capacity;
use crate::scenario::{Scenario, host, volatile};

fn assert_agree(one: &Distribution, other: &Distribution, tolerance: f64) {
    for level in [Probability::P10, Probability::P50, Probability::P90] {
        let (one, other) = (one.quantile(level), other.quantile(level));
        assert!((one / other - 1.0).abs() < tolerance, "{level:?}: {one:?} against {other:?}");
    }
}

fn fluid_of(engine: &Engine) -> Distribution {
    let fluid = fluid::Fluid::of(engine).unwrap();
    sample(engine, 2000, &mut Random::seed_from_u64(1), |world| fluid.draw(world))
}

fn replay_of(engine: &Engine) -> Distribution {
    replayed(engine, Seconds::ZERO, 1000, &mut Random::seed_from_u64(2))
}

fn at_start(engine: &Engine) -> Result<Forecast, Unknown> {
    forecast(engine, Seconds::ZERO, 100_000, 0)
}

#[test]
fn formula_fluid_and_replay_agree_on_a_fixed_plan() {
    let engine = Scenario::on([volatile(0.3, 40.0), host(2, 2.0, 0.5)]).tasks([20.0; 200]).engine("ghs");
    let exact = at_start(&engine).unwrap();
    assert_eq!(exact.method, Method::Formula);
    assert_agree(&exact.distribution, &replay_of(&engine), 0.025);
    assert_agree(&exact.distribution, &fluid_of(&engine), 0.025);
}

#[test]
fn fluid_and_replay_agree_when_work_moves_and_load_is_in_doubt() {
    let engine = Scenario::on([Capacity { doubt: 0.1, ..volatile(0.3, 20.0) }, host(2, 2.0, 0.5)])
        .tasks([20.0; 400])
        .engine("auto");
    assert_agree(&replay_of(&engine), &fluid_of(&engine), 0.025);
}

#[test]
fn moving_work_shortens_the_tail() {
    let scenario = Scenario::on([volatile(0.4, 60.0); 4]).tasks([30.0; 80]);
    let p90 = |policy| at_start(&scenario.engine(policy)).unwrap().distribution.quantile(Probability::P90);
    assert!(p90("auto") < p90("ghs") * 0.9);
}

#[test]
fn a_chain_on_idle_hosts_takes_its_length() {
    let chain = Scenario::on([host(2, 1.0, 0.0)]).tasks([10.0]).task(5.0, Needs::default(), &[0]);
    let distribution = at_start(&chain.engine("auto")).unwrap().distribution;
    assert_eq!((distribution.mean(), distribution.deviation()), (Seconds(15.0), Seconds::ZERO));
}

#[test]
fn a_guess_comes_back_as_its_own_range() {
    let (cost, guess) = (100.0 * 0.125_f64.exp(), Needs { certainty: Certainty::Guess(0.5), ..Needs::default() });
    let distribution =
        at_start(&Scenario::on([host(1, 1.0, 0.0)]).task(cost, guess, &[]).engine("auto")).unwrap().distribution;
    assert!((distribution.quantile(Probability::P90).0 / (100.0 * (0.5 * 1.2816_f64).exp()) - 1.0).abs() < 0.04);
}

#[test]
fn a_cost_without_a_unit_has_no_forecast_until_a_task_has_finished() {
    let relative = Needs { certainty: Certainty::Relative, ..Needs::default() };
    let mut engine = (0..11)
        .fold(Scenario::on([host(1, 1.0, 0.0)]), |scenario, _| scenario.task(1.0, relative.clone(), &[]))
        .engine("auto");
    assert_eq!(at_start(&engine).err(), Some(Unknown::Cost(11)));
    let first = engine.poll_start(Seconds::ZERO).unwrap();
    engine.handle_end(first.id, Ending::Done(Some(Seconds(30.0))), Seconds(30.0));
    let mean = forecast(&engine, Seconds(30.0), 100_000, 0).unwrap().distribution.mean();
    assert!((mean.0 / 300.0 - 1.0).abs() < 0.05);
}
