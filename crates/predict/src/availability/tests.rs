//! Outages and summer time, on generated histories. Times are hours from a Monday's midnight.

use std::ops::Range;

use gleaner_collectors::Usage;
use gleaner_model::{Sample, Seconds, WeeklyWindow};
use jiff::tz::TimeZone;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::*;
use crate::testing::{MONDAY, at_hour, idle_host_with, office_nights};
use crate::{CapacityEstimate, CapacityEstimator, LoadPath, PoolForecast, Predictor, Random};

const WEEKS: f64 = 168.0;

fn seeded(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

fn estimate(host: &Host, now: Moment) -> CapacityEstimate {
    CapacityEstimator::new(1, Predictor::Mg1).estimate(host, None, now)
}

fn futures(hosts: &[CapacityEstimate], count: usize) -> Vec<Vec<LoadPath>> {
    let pool = PoolForecast::new(hosts.iter().map(|host| Some(host.load_forecast.clone())).collect());
    let random = &mut seeded(2);
    (0..count).map(|_| pool.draw(Seconds::DAY * 2.0, random).into_iter().flatten().collect()).collect()
}

fn is_off(path: &LoadPath, hours: f64) -> bool {
    let time = Seconds::HOUR * hours;
    path.outages().and_then(|outages| outages.next(time)).is_some_and(|outage| outage.start <= time)
}

/// The chances that the host is off so many hours after `now`, in tenths.
fn tenths_off<const N: usize>(host: &Host, now: Moment, later: [f64; N]) -> [u32; N] {
    let futures = futures(&[estimate(host, now)], 1000);
    later.map(|hours| (futures.iter().filter(|paths| is_off(&paths[0], hours)).count() as f64 / 100.0).round() as u32)
}

#[test]
fn an_office_machine_is_off_at_night_and_until_monday() {
    let host = idle_host_with(&office_nights(28, 1.0, &mut seeded(1)), 4.0 * WEEKS);
    let thursday_noon = at_hour(3.0 * WEEKS + 84.0);
    // Thursday 16:00 and 23:00, Friday noon, Saturday and Sunday noon, and Monday noon.
    let [afternoon, night, friday, saturday, sunday, monday] =
        tenths_off(&host, thursday_noon, [4.0, 11.0, 24.0, 48.0, 72.0, 96.0]);
    assert!(afternoon.max(friday).max(monday) == 0 && night.min(saturday).min(sunday) >= 9);

    let capacity = estimate(&host, thursday_noon).capacity;
    let breaks = capacity.outlook().unwrap().breaks().map(|it| [it.start, it.end].map(|time| time / Seconds::HOUR));
    for (found, expected) in breaks.flatten().zip([6.0, 20.5, 30.0, 92.5]) {
        assert!((found - expected).abs() < 0.5, "{found} for {expected}");
    }
    assert!((capacity.time_for(Seconds::HOUR * 8.0) / Seconds::HOUR - 22.5).abs() < 1.0);
}

#[test]
fn the_present_state_says_what_tonight_will_be() {
    let mut nights = office_nights(28, 1.0, &mut seeded(1));
    let wednesday = 3.0 * WEEKS + 48.0;
    let switched_off = idle_host_with(&nights, 4.0 * WEEKS);
    nights.retain(|night| !(wednesday..wednesday + 24.0).contains(&night.start));
    let left_on = idle_host_with(&nights, 4.0 * WEEKS);
    let late = at_hour(wednesday + 23.0);
    assert_eq!(tenths_off(&switched_off, late, [0.0, 7.0, 11.0]), [10, 10, 0]);
    assert_eq!(tenths_off(&left_on, late, [0.0, 7.0, 11.0]), [0, 0, 0]);
    let safe_hours = |host| estimate(host, late).capacity.outlook().unwrap().safe_time(Seconds::ZERO) / Seconds::HOUR;
    assert!(safe_hours(&switched_off) < 0.2 && safe_hours(&left_on) > 18.0);
}

#[test]
fn one_night_off_suggests_a_habit_and_one_short_outage_does_not() {
    let night = idle_host_with(&[18.0..32.5], 36.0);
    let [off_tonight] = tenths_off(&night, at_hour(36.0), [12.0]);
    assert!((6..=9).contains(&off_tonight), "{off_tonight}");
    assert_eq!(tenths_off(&idle_host_with(&[14.0..15.0], 36.0), at_hour(36.0), [2.5, 12.0]), [0, 0]);
}

#[test]
fn a_gap_is_no_outage_and_the_future_of_a_trace_is_not_seen() {
    let mut host = idle_host_with(&[500.0..510.0], 600.0);
    host.trace.as_mut().unwrap().samples.retain(|sample| (sample.end - MONDAY).0 % DAY > 8.0 * HOUR);
    let CapacityEstimate { capacity, load_forecast } = estimate(&host, at_hour(490.0));
    assert!(capacity.trend.is_none() && load_forecast.outages().is_none());
}

#[test]
fn declared_hours_are_not_learned_again() {
    let nights = Vec::from_iter((0..14).map(|day| f64::from(24 * day + 18)..f64::from(24 * day + 32)));
    let days = (0..7).map(|day| WeeklyWindow { day, from: 8 * 60, to: 18 * 60 }).collect();
    let hours = Some(Hours { windows: days, zone: TimeZone::UTC });
    let now = at_hour(13.0 * 24.0 + 12.0);
    let day_of_work =
        |host: Host| estimate(&Host { hours: hours.clone(), ..host }, now).capacity.time_for(Seconds::DAY);
    assert_eq!(day_of_work(idle_host_with(&nights, 2.0 * WEEKS)), day_of_work(idle_host_with(&[], 2.0 * WEEKS)));

    // Outages that reach into the open hours take only that part from them.
    let longer = Vec::from_iter(nights.iter().map(|night| night.start - 3.0..night.end));
    let host = Host { hours: hours.clone(), ..idle_host_with(&longer, 2.0 * WEEKS) };
    let futures = futures(&[estimate(&host, now)], 200);
    let open = futures.iter().map(|paths| paths[0].spare_by(Seconds::DAY) / Seconds::HOUR).sum::<f64>() / 200.0;
    assert!((open - 7.0).abs() < 0.3, "{open}");
}

#[test]
fn hosts_that_have_gone_off_together_do_so_again() {
    let agreement = |seeds: [u64; 2]| {
        let hosts = seeds.map(|seed| idle_host_with(&office_nights(28, 0.5, &mut seeded(seed)), 4.0 * WEEKS));
        let futures = futures(&hosts.map(|host| estimate(&host, at_hour(3.0 * WEEKS + 36.0))), 400);
        futures.iter().filter(|paths| is_off(&paths[0], 12.0) == is_off(&paths[1], 12.0)).count() as f64 / 400.0
    };
    assert!(agreement([3, 3]) > 0.95 && agreement([3, 4]) < 0.7);
}

#[test]
fn the_summary_tells_routines_from_crashes() {
    let mut outages = office_nights(21, 1.0, &mut seeded(1));
    outages.extend([34.0..34.5, 2.0 * WEEKS + 62.0..2.0 * WEEKS + 64.0]);
    let host = idle_host_with(&outages, 3.0 * WEEKS);
    let observed = Observed::of(&host, host.trace.as_ref().unwrap(), at_hour(3.0 * WEEKS));
    let summary = AvailabilitySummary::of(&observed).unwrap();
    let told = summary.routines.iter().map(|it| {
        let hours = |time: Seconds| (time / Seconds::HOUR / 2.0).round() * 2.0;
        (hours(it.start), hours(it.length), it.days.map(u8::from), it.count)
    });
    let expected = [(18.0, 14.0, [1, 1, 1, 1, 0, 0, 0], 12), (18.0, 62.0, [0, 0, 0, 0, 1, 0, 0], 2)];
    assert_eq!(Vec::from_iter(told), expected);
    assert_eq!(summary.crashes.map(|it| (it.count, it.length)), Some((2, Some(Seconds::HOUR * 1.25))));
    assert!(summary.down_for.is_some_and(|time| (53.0..55.0).contains(&(time / Seconds::HOUR))));
}

/// Outages for six weeks, of which each is drawn by `outage` for its day, or not at all.
fn daily(random: &mut Random, outage: impl Fn(u32, &mut Random) -> Option<Range<f64>>) -> Vec<Range<f64>> {
    let on_its_day =
        |day: u32| outage(day % 7, random).map(|it| f64::from(24 * day) + it.start..f64::from(24 * day) + it.end);
    (0..42).filter_map(on_its_day).collect()
}

/// Outages for six weeks, with exponential times of those means up and down.
fn at_random(up: f64, down: f64, random: &mut Random) -> Vec<Range<f64>> {
    let mut time = 0.0;
    let outages = std::iter::repeat_with(|| {
        let start = time + up * random.sample::<f64, _>(Exp1);
        time = start + down * random.sample::<f64, _>(Exp1);
        start..time
    });
    outages.take_while(|outage| outage.start < 6.0 * WEEKS).collect()
}

fn generated(kind: &str, random: &mut Random) -> Vec<Range<f64>> {
    match kind {
        "nights" | "lab" => office_nights(42, random.random_range(0.6..1.0), random),
        "lunch" => daily(random, |day, random| {
            let start = random.random_range(11.8..12.6);
            (day < 5 && random.random_bool(0.85)).then(|| start..start + random.random_range(0.7..1.3))
        }),
        "weekends" => daily(random, |day, random| {
            (day == 4 && random.random_bool(0.9))
                .then(|| random.random_range(15.0..19.0)..random.random_range(80.0..82.0))
        }),
        "night shift" => daily(random, |_, random| {
            random.random_bool(0.9).then(|| random.random_range(6.0..7.0)..random.random_range(21.0..22.0))
        }),
        "laptops" => at_random(random.random_range(2.0..10.0), random.random_range(2.0..10.0), random),
        _ => at_random(120.0, 5.0, random),
    }
}

/// When hosts that have been of use for `spare_by` any time have had 24 hours each, on average.
fn end_of_a_days_work(spare_by: impl Fn(f64) -> f64) -> f64 {
    let mut early = 0.0;
    let mut late = 3.0 * WEEKS;
    while late - early > 0.01 {
        let middle = early.midpoint(late);
        if spare_by(middle) < 24.0 { early = middle } else { late = middle }
    }
    late
}

/// Of so many forecasts for six hosts: the shares of outcomes from p10 to p90 and by p90, the median's mean error, and
/// the error of a forecast that counts on the hosts to stay on.
fn calibration(kind: &str, days_seen: Range<f64>, cases: u32) -> [f64; 4] {
    let random = &mut seeded(5);
    let mut sums = [0.0; 4];
    for _ in 0..cases {
        let now = 24.0 * random.random_range(days_seen.clone());
        let mut pool = Vec::from_iter((0..6).map(|_| generated(kind, random)));
        if kind == "lab" {
            pool = vec![pool[0].clone(); 6];
        }
        let lost = |outage: &Range<f64>, time: f64| (outage.end.min(now + time) - outage.start.max(now)).max(0.0);
        let truth = end_of_a_days_work(|time| time - pool.iter().flatten().map(|it| lost(it, time)).sum::<f64>() / 6.0);
        let hosts = Vec::from_iter(pool.iter().map(|outages| estimate(&idle_host_with(outages, now), at_hour(now))));
        let mut ends = Vec::from_iter(futures(&hosts, 100).iter().map(|paths| {
            end_of_a_days_work(|time| {
                paths.iter().map(|path| path.open_by(Seconds::HOUR * time).0).sum::<f64>() / 6.0 / HOUR
            })
        }));
        ends.sort_by(f64::total_cmp);
        let is_by_p90 = truth <= ends[90] + 0.02;
        let is_held = is_by_p90 && truth >= ends[9] - 0.02;
        let figures = [is_held.into(), is_by_p90.into(), (ends[50] / truth - 1.0).abs(), 1.0 - 24.0 / truth];
        for (sum, figure) in sums.iter_mut().zip(figures) {
            *sum += figure / f64::from(cases);
        }
    }
    sums
}

/// This prints the figures of `docs/outages.md`.
#[test]
fn chances_come_true_for_many_kinds_of_habit() {
    let mut misses = Vec::new();
    for kind in ["nights", "lab", "lunch", "weekends", "night shift", "laptops", "crashes"] {
        let [early, late] = [3.0..7.0, 14.0..21.0].map(|days_seen| calibration(kind, days_seen, 150));
        println!("{kind:<12} {:3.0?} {:3.0?}", early.map(|it| 100.0 * it), late.map(|it| 100.0 * it));
        let [held, by_p90, error, error_if_ignored] = late;
        if held < 0.7 || by_p90 < 0.82 || error > error_if_ignored + 0.005 {
            misses.push(kind);
        }
    }
    assert_eq!(misses, [""; 0]);
}

/// An office in Berlin that is busy from nine to five, and whose machine is off from 22:00 to 06:00, until `now`.
fn office_in_berlin(now: Moment) -> Host {
    let zone = Zone(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    let mut history = History::default();
    for end in (0..21 * 288).rev().map(|row| now - Seconds(300.0) * f64::from(row)) {
        let start = end - Seconds(300.0);
        let hour = (start + zone.offset(start)).0.rem_euclid(DAY) / HOUR;
        let busy = if (9.0..17.0).contains(&hour) { 270.0 } else { 15.0 };
        if (6.0..22.0).contains(&hour) {
            history.samples.push(Sample { end, usage: Usage { seconds: 300.0, busy, ..Usage::default() } });
        } else {
            history.outages.push(gleaner_model::Outage::down(Span { start, end }));
        }
    }
    history.outages = gleaner_model::Outage::joined(history.outages);
    Host { trace: Some(history), zone, ..Host::default() }
}

/// The changes of 2024, each at 01:00 UTC on a Sunday, and the hours by which Berlin is ahead after each.
const CHANGES: [(Moment, f64); 2] = [(Moment(1_711_846_800.0), 2.0), (Moment(1_729_990_800.0), 1.0)];

#[test]
fn habits_follow_the_wall_clock_across_both_changes() {
    for (change, ahead) in CHANGES {
        // From Saturday noon in UTC, and from Sunday noon, to each side of Sunday 22:00 and of Monday 06:00 in Berlin.
        for hours_after in [-13.0, 11.0] {
            let now = change + Seconds::HOUR * hours_after;
            let later = [21.5, 22.5, 29.5, 30.5].map(|hour| hour - ahead - 1.0 - hours_after);
            assert_eq!(tenths_off(&office_in_berlin(now), now, later), [0, 10, 10, 0], "{change:?} {hours_after}");
        }
    }
}

#[test]
fn cycles_of_load_follow_the_wall_clock_across_both_changes() {
    for (change, ahead) in CHANGES {
        // On Monday at 07:00 in Berlin, the office is idle for two more hours, and then busy.
        let now = change + Seconds::HOUR * (30.0 - ahead);
        let forecast =
            CapacityEstimator::new(1, Predictor::Auto).estimate(&office_in_berlin(now), None, now).load_forecast;
        let [idle, then_busy] = [2.0, 3.0].map(|hours| forecast.load(Seconds::HOUR * hours));
        assert!(idle < 0.2 && 3.0 * then_busy - 2.0 * idle > 0.6, "{change:?}: {idle} {then_busy}");
    }
}

#[test]
fn a_drawn_load_is_moved_by_a_change_that_is_still_to_come() {
    for ((change, _), moved) in CHANGES.into_iter().zip([-1.0, 1.0]) {
        let now = change - Seconds::HOUR * 4.0;
        let mut host = office_in_berlin(now);
        let history = host.trace.as_mut().unwrap();
        history.outages.clear();
        let offset = host.zone.offset(now).0 as i32;
        let unchanging =
            Host { zone: Zone(TimeZone::fixed(jiff::tz::Offset::from_seconds(offset).unwrap())), ..host.clone() };
        let [real, unchanged] = [host, unchanging].map(|host| {
            let estimate = CapacityEstimator::new(1, Predictor::Auto).estimate(&host, None, now);
            futures(&[estimate], 1).remove(0).remove(0)
        });
        let spare = |path: &LoadPath, from: f64| {
            path.spare_by(Seconds::HOUR * (from + 6.0)) - path.spare_by(Seconds::HOUR * from)
        };
        assert!((spare(&real, 8.0 + moved) - spare(&unchanged, 8.0)).0.abs() < 1.0);
        assert!((spare(&real, 8.0) - spare(&unchanged, 8.0)).0.abs() > 60.0);
    }
}
