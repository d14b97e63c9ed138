//! What really happened on a host.

use gleaner_model::{History, Moment, Sample, Seconds, Span};
use gleaner_predict::{LoadPath, Random};
use rand::RngExt;

/// Forecasts begin after this share of the time watched, or after `LONGEST_WARM_UP`.
const WARM_UP: f64 = 0.25;
const LONGEST_WARM_UP: Seconds = Seconds(4.0 * Seconds::DAY.0);
/// Samples of a live host do not quite touch.
const SLACK: Seconds = Seconds(5.0);

pub(super) struct RecordedLoad<'a> {
    history: &'a History,
    stretches: Vec<Stretch>,
    /// The samples after the warm-up.
    judged: &'a [Sample],
}

/// Time that was watched without a break.
struct Stretch {
    start: Moment,
    path: LoadPath,
}

impl<'a> RecordedLoad<'a> {
    pub(super) fn of(history: &'a History) -> Self {
        let samples = history.usable_samples().into_iter().map(|sample| (sample.span(), sample.usage.utilization()));
        // A host that is down leaves guests nothing, and that is known, as a gap is not.
        let mut rows: Vec<(Span, f64)> = samples.chain(history.outages.iter().map(|it| (it.span, 1.0))).collect();
        rows.sort_by(|(one, _), (other, _)| one.end.0.total_cmp(&other.end.0));
        let stretches = rows.chunk_by(|(one, _), (next, _)| next.start - one.end <= SLACK).map(|rows| {
            let start = rows[0].0.start;
            let steps = rows.iter().map(|&(span, load)| (span.end - start, load));
            Stretch { start, path: LoadPath::new(steps, 0.0, None) }
        });
        let watched: f64 = history.samples.iter().map(|sample| sample.usage.seconds).sum();
        let mut left = (watched * WARM_UP).min(LONGEST_WARM_UP.0);
        let warm_up = history.samples.iter().take_while(|sample| {
            left -= sample.usage.seconds;
            left > 0.0
        });
        Self { history, stretches: stretches.collect(), judged: &history.samples[warm_up.count()..] }
    }

    pub(super) fn history(&self) -> &History {
        self.history
    }

    pub(super) fn longest_stretch(&self) -> Seconds {
        self.stretches.iter().map(|stretch| stretch.path.extent()).max().unwrap_or_default()
    }

    /// Up to `count` ends of samples, spread evenly over the time watched.
    pub(super) fn moments(&self, count: usize, random: &mut Random) -> Vec<Moment> {
        let spacing = self.judged.iter().map(|sample| sample.usage.seconds).sum::<f64>() / count as f64;
        let mut moments = Vec::new();
        let mut watched = 0.0;
        let mut next = spacing * random.random::<f64>();
        for sample in self.judged {
            watched += sample.usage.seconds;
            if watched > next && moments.len() < count {
                moments.push(sample.end);
                // An even spacing could keep to one time of day.
                next = spacing * (moments.len() as f64 + random.random::<f64>());
            }
        }
        moments
    }

    pub(super) fn can_judge(&self, now: Moment) -> bool {
        self.judged.first().is_some_and(|first| first.end <= now) && self.stretch_at(now).is_some()
    }

    fn stretch_at(&self, now: Moment) -> Option<&Stretch> {
        let stretch = self.stretches[..self.stretches.partition_point(|stretch| stretch.start <= now)].last()?;
        (now - stretch.start < stretch.path.extent()).then_some(stretch)
    }
}

/// How long the hosts took from `now` to have `idle` spare seconds each, on average. `None` if a gap came first.
pub(super) fn outcome(pool: &[&RecordedLoad], now: Moment, idle: Seconds) -> Option<Seconds> {
    let stretches: Vec<&Stretch> = pool.iter().map(|record| record.stretch_at(now)).collect::<Option<_>>()?;
    let spare = |stretch: &Stretch, time: Seconds| {
        stretch.path.spare_by(now - stretch.start + time) - stretch.path.spare_by(now - stretch.start)
    };
    let spare_by = |time| stretches.iter().map(|stretch| spare(stretch, time)).sum::<Seconds>();
    let seen = stretches.iter().map(|stretch| stretch.path.extent() - (now - stretch.start)).min()?;
    let work = idle * pool.len() as f64;
    (spare_by(seen) >= work).then(|| time_to_reach(work, idle, spare_by))
}

/// When `spare_by`, which never falls, reaches `work`. That is no sooner than `earliest`.
pub(super) fn time_to_reach(work: Seconds, earliest: Seconds, spare_by: impl Fn(Seconds) -> Seconds) -> Seconds {
    let mut low = earliest;
    for _ in 0..64 {
        if spare_by(low * 2.0) >= work {
            break;
        }
        low = low * 2.0;
    }
    let mut high = low * 2.0;
    for _ in 0..13 {
        let middle = (low + high) * 0.5;
        if spare_by(middle) < work {
            low = middle;
        } else {
            high = middle;
        }
    }
    (low + high) * 0.5
}
