//! The models on generated histories.

use gleaner_collectors::Usage;
use gleaner_model::{Probability, Seconds};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::{Distribution, LoadPath, Random};

pub(super) const ALONE: CoreSharing = CoreSharing { cores: 1, guests: 1 };
const HOUR: Seconds = Seconds::HOUR;
/// A day, in rows of five minutes.
const DAY: usize = 288;

pub(super) fn series(seconds: f64, loads: impl IntoIterator<Item = f64>) -> Vec<Sample> {
    let sample = |(index, busy)| Sample {
        end: Moment(seconds * (index + 1) as f64),
        usage: Usage { seconds, busy: busy * seconds, ..Usage::default() },
    };
    loads.into_iter().enumerate().map(sample).collect()
}

/// Five-minute rows of `load`, with a little noise.
fn noisy(rows: usize, load: impl Fn(usize) -> f64) -> Vec<Sample> {
    let mut random = Random::seed_from_u64(1);
    series(300.0, (0..rows).map(|row| load(row) + random.random_range(0.0..0.04)))
}

/// Busy from nine to five on the first five days of each week.
fn office(row: usize) -> f64 {
    if row / DAY % 7 < 5 && (9..17).contains(&(row % DAY / 12)) { 0.8 } else { 0.05 }
}

/// Busy and free by turns, for two hours on average.
fn spells(rows: usize, seed: u64) -> Vec<Sample> {
    let mut random = Random::seed_from_u64(seed);
    let mut is_busy = false;
    let mut next = |_| {
        is_busy ^= random.random_bool(1.0 / 24.0);
        if is_busy { 0.9 } else { 0.1 }
    };
    series(300.0, (0..rows).map(&mut next))
}

fn after(history: &[Sample], wait: Seconds, predictor: Predictor) -> LoadForecast {
    let now = history.last().map_or(Moment(0.0), |last| last.end) + wait;
    LoadModel::learn(history, None, ALONE, predictor, now).forecast(history, now)
}

fn auto(history: &[Sample]) -> LoadForecast {
    after(history, Seconds::ZERO, Predictor::Auto)
}

fn futures(hosts: &[LoadForecast], horizon: Seconds) -> impl Iterator<Item = Vec<LoadPath>> {
    let pool = PoolForecast::new(hosts.iter().cloned().map(Some).collect());
    let mut random = Random::seed_from_u64(2);
    (0..400).map(move |_| pool.draw(horizon, &mut random).into_iter().flatten().collect())
}

/// The distribution of the pool's mean spare time.
fn spare(hosts: &[LoadForecast], horizon: Seconds) -> Distribution {
    let mean = |paths: Vec<LoadPath>| {
        paths.iter().map(|path| path.spare_by(horizon)).sum::<Seconds>() * (1.0 / paths.len() as f64)
    };
    Distribution::of_samples(futures(hosts, horizon).map(mean).collect())
}

fn median_load(forecast: &LoadForecast, horizon: Seconds) -> f64 {
    1.0 - spare(std::slice::from_ref(forecast), horizon).quantile(Probability::P50) / horizon
}

#[track_caller]
fn expect(forecast: &LoadForecast, horizon: Seconds, load: f64) {
    let found = [forecast.load(horizon), median_load(forecast, horizon)];
    assert!(found.iter().all(|found| (found - load).abs() < 0.12), "{found:?} is not {load}");
}

#[test]
fn a_first_busy_spell_is_expected_to_last_about_as_long_again_by_plans_and_by_futures() {
    let forecast = auto(&noisy(2 * DAY, |row| if row < 2 * DAY - 60 { 0.1 } else { 0.95 }));
    let horizon = HOUR * 10.0;
    let planned = forecast.load(horizon);
    let drawn = 1.0 - spare(std::slice::from_ref(&forecast), horizon).mean() / horizon;
    assert!(
        forecast.load(HOUR) > 0.7 && (0.4..0.75).contains(&planned) && (drawn - planned).abs() < 0.15,
        "{planned} and {drawn}"
    );
}

#[test]
fn the_working_day_is_foreseen_while_the_host_is_still_idle() {
    let forecast = auto(&noisy(4 * DAY + 8 * 12, office));
    assert_eq!(forecast.basis(), ForecastBasis::DailyCycle);
    expect(&forecast, HOUR * 0.5, 0.07);
    expect(&forecast, HOUR * 8.0, 0.7);
}

#[test]
fn the_weekend_is_foreseen_on_friday_evening_and_its_end_on_sunday() {
    let evening = |day: usize| auto(&noisy(day * DAY + 20 * 12, office));
    assert_eq!(evening(25).basis(), ForecastBasis::WeeklyCycle);
    expect(&evening(25), HOUR * 48.0, 0.07);
    expect(&evening(27), HOUR * 48.0, 0.32);
}

#[test]
fn a_new_level_is_followed_at_once_and_trusted_more_as_it_lasts() {
    let history = noisy(15 * DAY, |row| if row < 14 * DAY { 0.1 } else { 0.7 });
    let model = LoadModel::learn(&history[..14 * DAY], None, ALONE, Predictor::Auto, history[14 * DAY - 1].end);
    let forecast = |rows: usize| model.forecast(&history[..14 * DAY + rows], history[14 * DAY + rows - 1].end);
    assert!(forecast(1).load(Seconds::MINUTE) > 0.5);
    assert!(forecast(1).load(HOUR) + 0.2 < forecast(72).load(HOUR));
    expect(&auto(&history), HOUR * 6.0, 0.7);
}

#[test]
fn a_minute_of_short_samples_is_enough_to_see_a_host_turn_busy() {
    let mut history = spells(14 * DAY, 3);
    history.truncate(history.iter().rposition(|sample| sample.usage.utilization() < 0.5).unwrap() + 1);
    let before = auto(&history);
    let end = history[history.len() - 1].end;
    history.extend(series(1.5, [0.9; 40]).iter().map(|sample| Sample { end: end + Seconds(sample.end.0), ..*sample }));
    expect(&before, Seconds::MINUTE * 5.0, 0.12);
    expect(&auto(&history), Seconds::MINUTE * 5.0, 0.88);
}

#[test]
fn a_spell_that_nears_its_usual_length_is_expected_to_end() {
    // Seven hours keep to no day.
    let into_spell =
        |rows: usize| auto(&noisy(40 * 84 + rows, |row| if row % 84 < 36 { 0.9 } else { 0.1 })).load(HOUR * 2.0);
    assert!(into_spell(6) > into_spell(30) + 0.15, "{} {}", into_spell(6), into_spell(30));
}

#[test]
fn a_gap_is_not_idle_time() {
    let mut history = noisy(10 * DAY, |_| 0.6);
    history.retain(|sample| sample.end.0 % Seconds::DAY.0 < 4.0 * HOUR.0);
    expect(&auto(&history), Seconds::DAY, 0.6);
    expect(&auto(&history[history.len() - 60..]), HOUR * 2.0, 0.6);
}

#[test]
fn stale_history_keeps_to_the_clock_and_grows_doubtful() {
    let history = noisy(21 * DAY + 2 * 12, office);
    let later = |hours: f64| after(&history, HOUR * hours, Predictor::Auto);
    expect(&later(0.0), HOUR * 2.0, 0.07);
    assert!(median_load(&later(33.0), HOUR * 2.0) > 0.7);
    assert!(later(24.0 * 70.0).doubt(HOUR) > 2.0 * later(0.0).doubt(HOUR));
}

#[test]
fn doubt_narrows_as_history_grows() {
    let probe = series(1.5, [0.3; 2]);
    let histories = [probe, series(1.5, [0.3; 40]), series(60.0, [0.3; 60]), series(60.0, [0.3; 14400])];
    let doubts = histories.each_ref().map(|history| auto(history).doubt(HOUR));
    assert!(doubts.is_sorted_by(|wide, narrow| wide > narrow) && doubts[0] > 0.2 && doubts[3] < 0.06, "{doubts:?}");
    let bases = histories.each_ref().map(|history| auto(history).basis());
    assert_eq!(
        bases,
        [ForecastBasis::Probe, ForecastBasis::ShortHistory, ForecastBasis::ShortHistory, ForecastBasis::History]
    );
    assert_eq!(auto(&[]).basis(), ForecastBasis::Nothing);
}

#[test]
fn a_probe_is_wide_and_heeds_the_boot_counters() {
    let history = series(1.0, [0.0, 0.0]);
    let now = Moment(2.0);
    let probe = |boot| LoadModel::learn(&history, Some(boot), ALONE, Predictor::Auto, now).forecast(&history, now);
    assert!(probe(0.0).doubt(HOUR) > 0.05);
    assert!(probe(0.8).load(HOUR) > probe(0.0).load(HOUR) + 0.1);
}

#[test]
fn spare_cores_absorb_each_sample_on_its_own() {
    let history = series(300.0, (0..DAY * 4).map(|row| (row % 2) as f64));
    let now = Moment(4.0 * Seconds::DAY.0);
    let model = LoadModel::learn(&history, None, CoreSharing { cores: 2, guests: 1 }, Predictor::Auto, now);
    expect(&model.forecast(&history, now), HOUR * 4.0, 0.5);
}

#[test]
fn hosts_that_moved_together_widen_the_pool() {
    let deviation = |seed: fn(u64) -> u64| {
        let hosts: Vec<LoadForecast> = (0..40).map(|host| auto(&spells(14 * DAY, seed(host)))).collect();
        spare(&hosts, HOUR * 6.0).deviation()
    };
    assert!(deviation(|_| 1) > deviation(|host| host) * 2.0);
}

#[test]
fn intervals_hold_about_four_outcomes_in_five() {
    let history = spells(40 * DAY, 5);
    let holds = |&row: &usize| {
        let outcome = Seconds(history[row..row + 48].iter().map(|sample| 300.0 - sample.usage.busy).sum());
        let predicted = spare(&[auto(&history[row - 10 * DAY..row])], HOUR * 4.0);
        (predicted.quantile(Probability::P10)..=predicted.quantile(Probability::P90)).contains(&outcome)
    };
    let held = (0..150).map(|case| 10 * DAY + 55 * case).filter(holds).count();
    assert!((108..=135).contains(&held), "{held} of 150");
}

#[test]
fn a_days_interval_narrows_with_more_hosts_only_if_they_are_unrelated() {
    let unrelated = Vec::from_iter((0..100).map(|host| auto(&spells(7 * DAY, host))));
    let width = |hosts: &[LoadForecast]| {
        let spare = spare(hosts, Seconds::DAY);
        spare.quantile(Probability::P90) - spare.quantile(Probability::P10)
    };
    let one = width(&unrelated[..1]);
    let alike = vec![unrelated[0].clone(); 30];
    let [few, many, alike] = [&unrelated[..6], &unrelated, &alike].map(|hosts| width(hosts) / one);
    assert!((0.3..0.7).contains(&few) && (0.07..0.25).contains(&many) && alike > 0.7, "{few}, {many} and {alike}");
}

#[test]
fn intervals_widen_from_minutes_to_days_and_faster_than_chance_alone_would_widen_them() {
    let hosts = Vec::from_iter((0..6).map(|host| auto(&spells(14 * DAY, host))));
    let widths = [0.25, 2.0, 24.0, 96.0].map(|hours| {
        let spare = spare(&hosts, HOUR * hours);
        spare.quantile(Probability::P90) - spare.quantile(Probability::P10)
    });
    // Independent spells would double the width in four times the time.
    assert!(widths.is_sorted() && widths[3] > widths[2] * 2.5, "{widths:?}");
}

#[test]
fn the_coming_days_may_be_busier_than_any_so_far() {
    // Any two days of this history are busy for 40% to 46% of the time.
    let forecast = auto(&series(300.0, (0..40 * 84).map(|row| if row % 84 < 36 { 1.0 } else { 0.0 })));
    let horizon = Seconds::DAY * 2.0;
    let load = |level| 1.0 - spare(std::slice::from_ref(&forecast), horizon).quantile(level) / horizon;
    let [high, usual] = [Probability::P10, Probability::P50].map(load);
    assert!(high > 0.52 && (0.36..0.48).contains(&usual), "{usual}, and up to {high}");
}

#[test]
fn a_host_that_was_saturated_for_its_few_hours_is_not_written_off_for_weeks() {
    let hosts = [auto(&series(300.0, [1.0; 72]))];
    let ends = futures(&hosts, Seconds::DAY).map(|paths| paths[0].end(Seconds::ZERO, HOUR * 12.0));
    let median = Distribution::of_samples(ends.collect()).quantile(Probability::P50);
    assert!(Seconds::DAY < median && median < Seconds::DAY * 5.0, "{median:?}");
}

#[test]
fn a_day_that_runs_above_the_daily_cycle_is_expected_to_stay_above_it() {
    let mut random = Random::seed_from_u64(4);
    let mut level = 0.0;
    let cycle = |row: usize| 0.4 + 0.2 * (row as f64 / DAY as f64 * std::f64::consts::TAU).sin();
    let wandering = |row: usize| {
        level = 0.998 * level + random.random_range(-0.003..0.003);
        cycle(row) + if row < 10 * DAY - 144 { level } else { 0.15 }
    };
    let forecast = auto(&series(300.0, (0..10 * DAY).map(wandering)));
    let usual = (0..48).map(cycle).sum::<f64>() / 48.0;
    let planned = forecast.load(HOUR * 4.0) - usual;
    let drawn = median_load(&forecast, HOUR * 4.0) - usual;
    assert!(planned > 0.05 && (0.1..0.17).contains(&drawn), "{planned} and {drawn}");
}

#[test]
fn splices_keep_working_days_out_of_the_weekend() {
    let forecast = auto(&noisy(25 * DAY + 20 * 12, office));
    let spare = spare(&[forecast], HOUR * 48.0).quantile(Probability::new(0.2));
    assert!(spare > HOUR * 48.0 * 0.88, "{spare:?}");
}

#[test]
fn measured_jobs_vary_short_tasks_and_are_not_counted_twice_in_long_ones() {
    let unmeasured = noisy(4 * DAY, |_| 0.3);
    let jobs = |sample: &Sample| {
        let usage = Usage { jobs: 9.0, job_seconds: 90.0, job_squares: 1800.0, ..sample.usage };
        Sample { usage, ..*sample }
    };
    let measured: Vec<Sample> = unmeasured.iter().map(jobs).collect();
    let deviation = |history: &[Sample], idle: Seconds| {
        let hosts = [auto(history)];
        let mut random = Random::seed_from_u64(3);
        let ends = futures(&hosts, idle).map(|paths| paths[0].draw_end(Seconds::ZERO, idle, &mut random));
        let ends = Distribution::of_samples(ends.collect());
        (ends.quantile(Probability::P90) - ends.quantile(Probability::P10)) / idle
    };
    assert!(deviation(&measured, Seconds(30.0)) > 5.0 * deviation(&unmeasured, Seconds(30.0)));
    assert!(deviation(&measured, HOUR * 4.0) < deviation(&unmeasured, HOUR * 4.0) + 0.03);
}

#[test]
fn mg1_is_exact_and_nws_follows_its_best_predictor() {
    let stepped = noisy(2 * DAY, |row| if row < 2 * DAY - 12 { 0.1 } else { 0.7 });
    let mg1 = after(&stepped, Seconds::ZERO, Predictor::Mg1);
    assert!((mg1.load(HOUR) - 0.145).abs() < 0.005 && mg1.doubt(HOUR) == 0.0);
    expect(&after(&stepped, Seconds::ZERO, Predictor::Nws), HOUR, 0.72);

    let flickering = after(&noisy(2 * DAY, |row| 0.2 + 0.4 * (row % 2) as f64), Seconds::ZERO, Predictor::Nws);
    assert!((flickering.load(HOUR) - 0.42).abs() < 0.02 && (flickering.doubt(HOUR) - 0.2).abs() < 0.02);
}

fn odd_time() -> impl Strategy<Value = f64> {
    prop::sample::select(vec![0.0, 1e-9, 1.5, 60.0, 300.0, 3600.0, 1e6, 1e13])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn odd_histories_give_sound_figures(
        runs in prop::collection::vec((odd_time(), odd_time(), 0..3_u8, 1..150_usize), 0..5),
        wait in odd_time(),
        horizon in prop_oneof![odd_time(), Just(f64::INFINITY)],
        predictor in prop::sample::select(Predictor::ALL.to_vec()),
    ) {
        let mut history = Vec::new();
        let mut end = Moment(1.7e9);
        for (seconds, spacing, halves, rows) in runs {
            let usage = Usage { seconds, busy: seconds * f64::from(halves) / 2.0, ..Usage::default() };
            for _ in 0..rows {
                end = end + Seconds(spacing);
                history.push(Sample { end, usage });
            }
        }
        let forecast = after(&history, Seconds(wait), predictor);
        let horizon = Seconds(horizon);
        prop_assert!((0.0..1.0).contains(&forecast.load(horizon)) && (0.0..1.0).contains(&forecast.doubt(horizon)));
        for paths in futures(&[forecast], horizon).take(10) {
            let end = paths[0].end(Seconds::ZERO, HOUR);
            prop_assert!(end.0.is_finite() && end > HOUR * 0.999, "{end:?}");
        }
    }
}

#[test]
fn cpus_that_guests_are_kept_from_count_as_load_though_owners_leave_them_idle() {
    let two_guests = CoreSharing { cores: 4, guests: 2 };
    let load = |predictor, share: f64| {
        let mut history = series(5.0, [0.25; 2000]);
        for sample in &mut history {
            sample.usage = sample.usage.with_guests_kept_to(share);
        }
        let now = history[1999].end;
        LoadModel::learn(&history, None, two_guests, predictor, now).forecast(&history, now).load(Seconds(10.0))
    };
    for predictor in Predictor::ALL {
        let loads = [1.0, 0.25, 0.0].map(|share| load(predictor, share));
        assert!(loads[0] < 0.02 && (loads[1] - 0.5).abs() < 0.02 && loads[2] > 0.97, "{predictor:?}: {loads:?}");
    }
}

#[test]
fn no_future_gives_guests_more_than_the_cores_that_they_share() {
    let crowded = CoreSharing { cores: 2, guests: 8 };
    for samples in [0, 2, 200] {
        let history = series(1.5, vec![0.0; samples]);
        let now = Moment(1.5 * samples as f64);
        let forecast = LoadModel::learn(&history, None, crowded, Predictor::Auto, now).forecast(&history, now);
        assert!((0.75..0.8).contains(&forecast.load(HOUR)), "{samples}: {}", forecast.load(HOUR));
        let pool = PoolForecast::new(vec![Some(forecast)]);
        let random = &mut Random::seed_from_u64(0);
        let spare = (0..200).filter_map(|_| Some(pool.draw(HOUR, random).pop()??.spare_by(HOUR) / HOUR));
        assert!((0.24..0.2501).contains(&spare.fold(0.0, f64::max)), "{samples}");
    }
}
