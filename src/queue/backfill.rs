//! Keeping slots for the job that is first in line, and filling the gaps round it.

use crate::domain::Seconds;

const NEVER: Seconds = Seconds(f64::INFINITY);
/// A job may pass though it should delay the first in line by this share of that one's response time. A delay that a
/// long job does not notice spares a short one hours.
const SLACK: f64 = 0.01;
/// Predictions are trusted until the first in line is late by this share of its response time, or by the most.
const GRACE: f64 = 0.25;
const MOST_GRACE: Seconds = Seconds::HOUR;

/// For one that runs, the times are what is left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) width: u32,
    pub(crate) predicted: Option<Seconds>,
    /// It is sure to be over by then.
    pub(crate) limit: Option<Seconds>,
}

/// What may start on a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Room {
    pub(crate) slots: u32,
    /// A job that takes more slots than this has to be over `within` that time.
    spare: u32,
    within: Seconds,
    /// Its limit has to say so, and not just a prediction.
    is_firm: bool,
    /// The machine is another's after this long.
    closes: Seconds,
}

impl Room {
    pub(crate) fn of(slots: u32) -> Self {
        Self { slots, spare: u32::MAX, within: NEVER, is_firm: false, closes: NEVER }
    }

    pub(crate) fn closing(self, closes: Seconds) -> Self {
        Self { closes, ..self }
    }

    /// A job may fit its slots, and still not be admitted.
    pub(crate) fn is_conditional(&self) -> bool {
        self.spare < u32::MAX || self.closes < NEVER
    }

    /// A job of unknown length never passes another, but may try its luck before the machine closes.
    pub(crate) fn admits(&self, job: Job) -> bool {
        let time = if self.is_firm { job.limit } else { job.predicted };
        job.width <= self.slots
            && (job.width <= self.spare || time.is_some_and(|time| time <= self.within))
            && job.predicted.is_none_or(|time| time <= self.closes)
    }
}

/// To the first in line: once it is overdue, nothing starts that could delay it. So it waits at most for the jobs
/// that run by then, however wrong the predictions are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Promise {
    pub(crate) width: u32,
    slack: Seconds,
    overdue: Seconds,
}

impl Promise {
    pub(crate) fn new(first: Job, waited: Seconds, free: u32, running: &[Job], now: Seconds) -> Self {
        let Some((wait, _)) = opening(first.width, free, running, |job| job.predicted) else {
            return Self::firm(first.width);
        };
        let response = waited + wait + first.predicted.unwrap_or_default();
        Self { width: first.width, slack: response * SLACK, overdue: now + wait + (response * GRACE).min(MOST_GRACE) }
    }

    /// One that trusts no prediction, which is EASY backfilling.
    pub(super) fn firm(width: u32) -> Self {
        Self { width, slack: Seconds::ZERO, overdue: NEVER * -1.0 }
    }

    /// What is left for the others.
    pub(crate) fn room(&self, free: u32, running: &[Job], now: Seconds) -> Room {
        let is_firm = now >= self.overdue;
        match opening(self.width, free, running, |job| if is_firm { job.limit } else { job.predicted }) {
            Some((wait, spare)) if is_firm => Room { spare, within: wait, is_firm, ..Room::of(free) },
            Some((wait, spare)) => Room { spare, within: wait + self.slack, ..Room::of(free) },
            None => Room::of(0),
        }
    }
}

/// How long until `width` slots are free, and how many more are free by then. `None` if there is no telling.
fn opening(
    width: u32,
    mut free: u32,
    running: &[Job],
    left: impl Fn(&Job) -> Option<Seconds>,
) -> Option<(Seconds, u32)> {
    let mut ends = Vec::from_iter(running.iter().filter_map(|job| Some((left(job)?, job.width))));
    ends.sort_unstable();
    let mut wait = Seconds::ZERO;
    for (end, slots) in ends {
        if free >= width && end > wait {
            break;
        }
        (wait, free) = (end, free + slots);
    }
    Some((wait, free.checked_sub(width)?))
}
