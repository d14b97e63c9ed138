//! A host's `available` hours, as a clock that stands still while the host is closed.

use gleaner_model::{Hours, Moment, Seconds, Span};

use crate::LoadPath;

/// Hours are followed for this long. After that, a host is open for its usual share of every moment.
const FOLLOWED: Seconds = Seconds(8.0 * 7.0 * 86400.0);
/// The openings and closings that planning knows of.
const CHANGES: usize = 12;
/// Where a host is open only by chance, a chance that differs this much from the mean since the last change is a change.
const CLEAR_CHANGE: f64 = 0.3;

/// A path in which the spare seconds are the open ones. `None` if the host never closes.
pub fn open_time(hours: &Hours, now: Moment) -> Option<LoadPath> {
    let closed = hours.closed_within(Span { start: now, end: now + FOLLOWED });
    let share = closed.iter().map(|span| span.length()).sum::<Seconds>() / FOLLOWED;
    let steps = closed.iter().flat_map(|span| [(span.start - now, 0.0), (span.end - now, 1.0)]);
    let steps = steps.filter(|&(end, _)| end > Seconds::ZERO);
    (!closed.is_empty()).then(|| LoadPath::new(steps, share, None))
}

/// The next few openings and closings of a host, in a form that is quick to copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenHours {
    /// Times from now, each with the open seconds up to then.
    changes: [(f32, f32); CHANGES],
    usual_share: f32,
}

impl OpenHours {
    pub(super) fn of(open: &LoadPath, now: Seconds) -> Self {
        let mut times = open.step_ends_after(now);
        let mut last = now;
        let changes = std::array::from_fn(|_| {
            last = times.next().unwrap_or(last);
            ((last - now).0 as f32, (open.spare_by(last) - open.spare_by(now)).0 as f32)
        });
        Self { changes, usual_share: open.usual_share() as f32 }
    }

    /// The hours that are nearest to `steps`, each of which is an end and the chance of being open until then.
    pub(crate) fn fitted(steps: impl Iterator<Item = (Seconds, f64)>, usual_share: f64) -> Self {
        let mut changes = Vec::with_capacity(CHANGES);
        let mut last_change = (0.0, 0.0);
        let mut time = 0.0;
        let mut open = 0.0;
        for (end, chance) in steps {
            let mean = if time > last_change.0 { (open - last_change.1) / (time - last_change.0) } else { chance };
            if (chance - mean).abs() > CLEAR_CHANGE || mean == 0.0 && chance > 0.0 {
                last_change = (time, open);
                changes.push(last_change);
                if changes.len() == CHANGES {
                    break;
                }
            }
            open += (end.0 - time) * chance;
            time = end.0;
        }
        changes.resize(CHANGES, (time, open));
        let changes = std::array::from_fn(|index| (changes[index].0 as f32, changes[index].1 as f32));
        Self { changes, usual_share: usual_share as f32 }
    }

    /// The share of the time until `horizon` in which the host is open.
    pub(super) fn share(&self, horizon: Seconds) -> f64 {
        let time = horizon.0.max(1e-3);
        self.follow(time, |turn| turn, self.usual_share.into()) / time
    }

    /// When the host has been open for so long.
    pub(super) fn time_for(&self, open: Seconds) -> Seconds {
        Seconds(self.follow(open.0, |(time, open)| (open, time), 1.0 / f64::from(self.usual_share)))
    }

    /// The first `y` at `x`, with the changes seen as points `(x, y)`, and `slope` after the last.
    fn follow(&self, x: f64, view: fn((f64, f64)) -> (f64, f64), slope: f64) -> f64 {
        let mut from = (0.0, 0.0);
        for to in self.changes.map(|(time, open)| view((time.into(), open.into()))) {
            if x <= to.0 {
                return if to.0 > from.0 { from.1 + (to.1 - from.1) * (x - from.0) / (to.0 - from.0) } else { from.1 };
            }
            from = to;
        }
        from.1 + (x - from.0) * slope
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::WeeklyWindow;

    use super::*;

    #[test]
    fn work_waits_for_the_night_and_the_quick_form_agrees_with_the_exact_one() {
        let nights = (0..7).map(|day| WeeklyWindow { day, from: 18 * 60, to: 30 * 60 }).collect();
        let open = open_time(&Hours { windows: nights, zone: jiff::tz::TimeZone::UTC }, Moment(12.0 * 3600.0)).unwrap();
        let hours = |count: f64| Seconds::HOUR * count;
        let half_busy = LoadPath::new([(hours(9.0), 0.5)], 0.0, None).within(Some(open.clone().into()));
        assert_eq!([1.0, 10.5, 11.5].map(|idle| half_busy.end(hours(1.0), hours(idle))), [8.0, 18.0, 31.0].map(hours));
        assert_eq!(half_busy.after(hours(20.0)).end(Seconds::ZERO, hours(1.0)), hours(11.0));

        let quick = OpenHours::of(&open, hours(7.0));
        assert_eq!([0.0, 11.0, 12.0].map(|open| quick.time_for(hours(open))), [0.0, 11.0, 24.0].map(hours));
        assert_eq!([1.0, 22.0].map(|horizon| quick.share(hours(horizon))), [1.0, 0.5]);
        assert!((quick.share(hours(2400.0)) - 0.5).abs() < 0.01);
    }
}
