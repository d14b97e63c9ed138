use gleaner_collectors::Usage;
use gleaner_model::Sample;

use super::*;

/// A row a minute; `None` is a gap.
fn minutes(loads: impl IntoIterator<Item = Option<f64>>) -> History {
    let sample = |(index, busy): (usize, Option<f64>)| {
        let usage = Usage { seconds: 60.0, busy: busy? * 60.0, ..Usage::default() };
        Some(Sample { end: Moment(60.0 * (index + 1) as f64), usage })
    };
    Vec::from_iter(loads.into_iter().enumerate().filter_map(sample)).into()
}

#[test]
fn an_outcome_follows_the_load_and_is_unknown_across_a_gap() {
    let histories = [minutes([Some(0.0), Some(0.5), Some(1.0), Some(0.0), None, Some(0.0)]), minutes([Some(0.0); 6])];
    let [broken, idle] = histories.each_ref().map(RecordedLoad::of);
    let outcome =
        |pool: &[&RecordedLoad], work| recorded::outcome(pool, Moment(60.0), Seconds(work)).map(|end| end.0.round());
    assert_eq!([15.0, 60.0, 100.0].map(|work| outcome(&[&broken], work)), [Some(30.0), Some(150.0), None]);
    assert_eq!(outcome(&[&broken, &idle], 60.0), Some(90.0));
}

#[test]
fn a_score_is_of_log_time_and_counts_what_was_held() {
    let forecast = Distribution::of_samples((100..=200).map(|time| Seconds(time.into())).collect());
    let mut score = Score::default();
    score.add(&forecast, Seconds(150.0), 0.5);
    let loss = 0.1 * (150.0_f64 / 110.0).ln() + 0.1 * (190.0_f64 / 150.0).ln();
    assert!((score.loss() - 100.0 * loss / 3.0).abs() < 1e-9);
    score.add(&forecast, Seconds(300.0), 0.5);
    assert_eq!(
        [score.coverage(), score.median_error(), score.observed(0.4), score.observed(0.9)],
        [0.5, 0.5, 0.0, 0.5]
    );
}

#[test]
fn no_forecast_sees_the_future() {
    let histories = [0.2, 0.9].map(|later| minutes((0..600).map(|row| Some(if row < 300 { 0.2 } else { later }))));
    let scorer = Scorer { lengths: &[], zone: &Zone::default(), memory: None, random: Random::seed_from_u64(0) };
    for predictor in Predictor::ALL {
        let load_forecasts = histories
            .each_ref()
            .map(|history| scorer.load_forecast(&RecordedLoad::of(history), predictor, Moment(18030.0)));
        let [calm, stormy] =
            load_forecasts.map(|forecast| (forecast.load(Seconds::HOUR), forecast.doubt(Seconds::HOUR)));
        assert_eq!(calm, stormy);
    }
}

#[test]
fn lengths_suit_the_history() {
    let lengths = |rows| suitable_lengths(&[RecordedLoad::of(&minutes(vec![Some(0.1); rows]))]);
    assert_eq!(lengths(1), [Seconds(10.0)]);
    assert_eq!(lengths(60), [10.0, 60.0, 300.0].map(Seconds));
    assert_eq!(lengths(20000), [1.0, 4.0, 12.0].map(|hours| Seconds::HOUR * hours));
}

#[test]
fn pools_are_only_of_hosts_watched_at_one_time() {
    let histories = [0, 50, 200].map(|start| minutes((0..start + 100).map(|row| (row >= start).then_some(0.1))));
    let records = histories.each_ref().map(RecordedLoad::of);
    let mut random = Random::seed_from_u64(0);
    let pools: Vec<_> = (0..100).filter_map(|_| draw_pool(&records, &mut random)).collect();
    assert!(!pools.is_empty() && pools.iter().all(|(pool, now)| pool.len() == 2 && (4500.0..6000.0).contains(&now.0)));
}
