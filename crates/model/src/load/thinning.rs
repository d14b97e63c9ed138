//! The older history is, the coarser it is kept.

use super::{History, Sample, Span};
use crate::{Moment, Seconds};

/// Up to each age, the length that samples are added up to. Anything older is dropped.
const GRAINS: [(Seconds, Seconds); 3] =
    [(days(2.0), Seconds::MINUTE), (days(42.0), Seconds(300.0)), (History::KEPT, Seconds::HOUR)];

const fn days(count: f64) -> Seconds {
    Seconds(count * Seconds::DAY.0)
}

impl History {
    /// How much load prediction looks at.
    pub const RECALLED: Seconds = days(35.0);
    pub const KEPT: Seconds = days(400.0);

    /// Each stretch before `newest` with the length of its samples, the latest first.
    pub fn grains(newest: Moment) -> [(Span, Seconds); 3] {
        let mut start = newest;
        GRAINS.map(|(age, grain)| {
            let end = std::mem::replace(&mut start, newest - age);
            (Span { start, end }, grain)
        })
    }

    /// Joins neighbours that end in the same minute, five minutes or hour, but never across a gap.
    pub fn thinned(samples: impl IntoIterator<Item = Sample>, newest: Moment) -> Self {
        let slot = |sample: &Sample| {
            let (_, grain) = GRAINS.iter().find(|(age, _)| newest - sample.end < *age)?;
            Some((*grain, (sample.end.0 / grain.0).ceil()))
        };
        let mut thinned: Vec<Sample> = Vec::new();
        for sample in samples.into_iter().filter(|sample| slot(sample).is_some()) {
            match thinned.last_mut() {
                Some(last) if slot(last) == slot(&sample) && sample.span().start - last.end <= Sample::JITTER => {
                    let both = Span { start: last.span().start, end: sample.end };
                    last.usage += sample.usage;
                    *last = last.over(both);
                }
                _ => thinned.push(sample),
            }
        }
        Self(thinned)
    }
}

#[cfg(test)]
mod tests {
    use gleaner_collectors::Usage;

    use super::*;

    fn minutes(ends: impl IntoIterator<Item = u32>) -> Vec<Sample> {
        let usage = |minute| Usage { seconds: 60.0, busy: f64::from(minute % 2) * 60.0, jobs: 1.0, ..Usage::default() };
        ends.into_iter().map(|minute| Sample { end: Moment(f64::from(minute) * 60.0), usage: usage(minute) }).collect()
    }

    #[test]
    fn years_of_minutes_become_a_bounded_history_with_the_same_sums() {
        let newest = Moment(days(500.0).0);
        let history = History::thinned(minutes(1..=500 * 1440), newest);
        assert_eq!(history.0.len(), 2 * 1440 + 40 * 288 + 358 * 24);
        let sum = |field: fn(&Usage) -> f64| history.0.iter().map(|sample| field(&sample.usage)).sum::<f64>();
        assert_eq!(
            [sum(|u| u.seconds), sum(|u| u.busy), sum(|u| u.jobs)],
            [days(400.0).0, days(200.0).0, 400.0 * 1440.0]
        );
        assert_eq!(History::thinned(history.0.clone(), newest), history);
    }

    #[test]
    fn a_gap_stays_unknown() {
        let history = History::thinned(minutes((1..=20).chain(22..=60)), Moment(days(100.0).0));
        let spans = Vec::from_iter(history.0.iter().map(|sample| (sample.span().start.0 / 60.0, sample.end.0 / 60.0)));
        assert_eq!(spans, [(0.0, 20.0), (21.0, 60.0)]);
    }
}
