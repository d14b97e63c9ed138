//! What has been learned of a host's outages, as people would tell it.

use gleaner_model::Seconds;

use super::record::LastSeen;
use super::sorting::apart_in_the_day;
use super::{Availability, DAY, HOUR, Observed, SeenOutage};
use crate::median;

/// Outages whose starts are this close in the day, and their ends too, are told as one routine.
const ALIKE: f64 = 4.0 * HOUR;

#[derive(Clone, Debug)]
pub struct AvailabilitySummary {
    /// The routines of the host's habit, the most frequent first.
    pub routines: Vec<Routine>,
    pub crashes: Option<CrashSummary>,
    /// The share of the time in which the host is expected to be of use, in the long run.
    pub usual_share: f64,
    /// For how long the host had been down when it was last seen, if it was.
    pub down_for: Option<Seconds>,
}

/// Outages that began and ended at about the same times of day.
#[derive(Clone, Debug, PartialEq)]
pub struct Routine {
    /// The median start, after midnight on the host's clock.
    pub start: Seconds,
    pub length: Seconds,
    /// Whether one began on each day of the week, from Monday on.
    pub days: [bool; 7],
    pub count: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct CrashSummary {
    pub count: usize,
    /// The time in which the host was seen to be up.
    pub uptime: Seconds,
    /// The median length, if any crash was seen from start to end.
    pub length: Option<Seconds>,
}

impl AvailabilitySummary {
    /// `None` for a host that was never seen to go off.
    pub fn of(observed: &Observed) -> Option<Self> {
        let Availability { habitual, sudden, uptime, usual_share, .. } = Availability::learn(observed)?;
        let mut groups: Vec<Vec<SeenOutage>> = Vec::new();
        for outage in habitual.into_iter().filter(SeenOutage::is_whole) {
            let is_alike = |first: &SeenOutage| {
                let later = apart_in_the_day(outage.start - first.start);
                later.abs() < ALIKE && (later + outage.length() - first.length()).abs() < ALIKE
            };
            match groups.iter_mut().find(|group| is_alike(&group[0])) {
                Some(group) => group.push(outage),
                None => groups.push(vec![outage]),
            }
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        let length = median(sudden.iter().filter(|crash| crash.is_whole()).map(SeenOutage::length)).map(Seconds);
        Some(Self {
            routines: groups.iter().filter_map(|group| Routine::of(group)).collect(),
            crashes: (!sudden.is_empty()).then_some(CrashSummary {
                count: sudden.len(),
                uptime: Seconds(uptime),
                length,
            }),
            usual_share,
            down_for: match LastSeen::of(observed) {
                Some(LastSeen::Down { span, .. }) => Some(span.length()),
                _ => None,
            },
        })
    }
}

impl Routine {
    fn of(outages: &[SeenOutage]) -> Option<Self> {
        let first = outages.first()?.start;
        let later = |outage: &SeenOutage| apart_in_the_day(outage.start - first);
        let usual_start = median(outages.iter().map(later))?;
        let usual_end = median(outages.iter().map(|outage| later(outage) + outage.length()))?;
        let start = (first + usual_start).rem_euclid(DAY);
        let mut days = [false; 7];
        for outage in outages {
            // 1970 began on a Thursday.
            days[(((outage.start - start) / DAY).round() + 3.0).rem_euclid(7.0) as usize % 7] = true;
        }
        Some(Self { start: Seconds(start), length: Seconds(usual_end - usual_start), days, count: outages.len() })
    }
}
