//! Hosts for the tests of this crate and of those above it.

use std::ops::Range;

use gleaner_collectors::Usage;
use gleaner_model::{History, Host, Moment, Outage, OwnerLoad, Sample, Seconds, ServiceTime, Span, Speed};
use rand::RngExt;

use crate::{Capacity, Evidence, OwnerQueue, Random};

/// With owner jobs of about ten seconds.
pub fn host(slots: u32, speed: f64, utilization: f64) -> Capacity {
    Capacity { slots, speed: Speed(speed), ..volatile(utilization, 10.0) }
}

/// One slot of speed 1, with exponential owner jobs of that mean length.
pub fn volatile(utilization: f64, job: f64) -> Capacity {
    let queue = OwnerQueue::new(OwnerLoad {
        utilization,
        service: ServiceTime::Gamma { mean: Seconds(job), deviation: Seconds(job) },
    });
    Capacity {
        slots: 1,
        speed: Speed(1.0),
        is_speed_measured: false,
        memory: None,
        queue,
        doubt: 0.0,
        trend: None,
        present: None,
        launch: Seconds::ZERO,
        longest: None,
        lease: Host::USUAL_LEASE,
        evidence: Evidence::Declared,
    }
}

/// A Monday's midnight in UTC, from which generated histories count their hours.
pub const MONDAY: Moment = Moment(1_704_067_200.0);

pub fn at_hour(hour: f64) -> Moment {
    MONDAY + Seconds::HOUR * hour
}

/// The outages, in hours, of an office machine that is switched off on that share of working days.
pub fn office_nights(days: u32, share: f64, random: &mut Random) -> Vec<Range<f64>> {
    let night = |day: u32| {
        let back = day + if day % 7 == 4 { 3 } else { 1 };
        let off = f64::from(24 * day) + random.random_range(17.5..18.5);
        let on = f64::from(24 * back) + random.random_range(8.0..9.0);
        (day % 7 < 5 && random.random_bool(share)).then_some(off..on)
    };
    (0..days).filter_map(night).collect()
}

/// A host of one CPU with no owners, whose trace lasts for so many hours and has those outages.
pub fn idle_host_with(outages: &[Range<f64>], hours: f64) -> Host {
    let whole = Span { start: MONDAY, end: at_hour(hours) };
    let spans = outages.iter().filter_map(|it| Span { start: at_hour(it.start), end: at_hour(it.end) }.within(whole));
    let row =
        |row: u32| Sample { end: at_hour(f64::from(row) / 2.0), usage: Usage { seconds: 1800.0, ..Usage::default() } };
    let rows = (1..=(2.0 * hours).ceil() as u32).map(row).filter_map(|row| Some(row.over(row.span().within(whole)?)));
    let mut trace = History { samples: rows.collect(), outages: Outage::joined(spans.map(Outage::down)) };
    trace.samples = trace.usable_samples();
    Host { trace: Some(trace), ..Host::default() }
}
