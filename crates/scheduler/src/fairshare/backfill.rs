//! Backfilling: slots are reserved for the job that is first in line, and others fill the gaps round it.

use gleaner_model::Seconds;

const NEVER: Seconds = Seconds(f64::INFINITY);
/// Jobs may pass though they should delay the first in line, by this share of its response time in all. A delay that
/// a long job does not notice spares a short one hours.
const SLACK: f64 = 0.01;
/// Predictions are trusted until the jobs that passed have held it up for this share of its response time.
const GRACE: f64 = 0.5;
/// Where jobs have limits, others can go on passing by those, so little is lost by distrusting predictions soon.
const GRACE_WITH_LIMITS: Seconds = Seconds::HOUR;

/// A job as backfilling sees it. For one that runs, the times are what is left.
#[derive(Clone, Copy, Debug)]
pub struct BackfillJob {
    pub width: u32,
    /// When the job began to wait, or to run.
    pub since: Seconds,
    pub predicted: Option<Seconds>,
    /// The time by which the job is sure to be over.
    pub limit: Option<Seconds>,
}

/// What may start on a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AvailableSlots {
    pub slots: u32,
    /// A job that takes more slots than this has to be over `within` that time.
    spare: u32,
    within: Seconds,
    /// Whether a job's limit has to say so, and not just a prediction.
    is_firm: bool,
    /// The time after which the machine is reserved for another.
    closes: Seconds,
}

impl AvailableSlots {
    /// That many slots, with no conditions.
    pub fn of(slots: u32) -> Self {
        Self { slots, spare: u32::MAX, within: NEVER, is_firm: false, closes: NEVER }
    }

    /// The same slots, until the machine is another's after `closes`.
    pub fn closing(self, closes: Seconds) -> Self {
        Self { closes, ..self }
    }

    /// Whether a backfill reservation holds some of the slots.
    pub(crate) fn is_reserved(&self) -> bool {
        self.spare < u32::MAX
    }

    /// Whether a job may fit the slots, and still not be admitted.
    pub fn is_conditional(&self) -> bool {
        self.is_reserved() || self.closes < NEVER
    }

    /// Whether the job may start. One of unknown length never passes another, but may start before the machine closes.
    pub(crate) fn admits(&self, job: BackfillJob) -> bool {
        let time = if self.is_firm { job.limit } else { job.predicted };
        job.width <= self.slots
            && (job.width <= self.spare || time.is_some_and(|time| time <= self.within))
            && job.predicted.is_none_or(|time| time <= self.closes)
    }
}

/// The slots that are kept for the job that is first in line. Others pass it on the strength of predictions, until they
/// alone have held it up for a while. From then on nothing starts that could delay it, so it starts however wrong the
/// predictions are.
#[derive(Clone, Copy, Debug)]
pub struct BackfillReservation {
    first: BackfillJob,
    made: Seconds,
    /// When the first job would have started had nothing passed it, once that time has come.
    due: Option<Seconds>,
    is_firm: bool,
}

impl BackfillReservation {
    pub fn new(first: BackfillJob, now: Seconds) -> Self {
        Self { first, made: now, due: None, is_firm: false }
    }

    /// A reservation that trusts no prediction, which is EASY backfilling.
    pub(super) fn firm(first: BackfillJob, now: Seconds) -> Self {
        Self { is_firm: true, ..Self::new(first, now) }
    }

    pub fn width(&self) -> u32 {
        self.first.width
    }

    /// The slots that the reservation leaves for other jobs, of the `free` ones.
    pub(crate) fn available_slots(&mut self, free: u32, running: &[BackfillJob], now: Seconds) -> AvailableSlots {
        let BackfillJob { width, since, predicted, limit } = self.first;
        let lent: u32 = running.iter().filter(|job| job.since >= self.made).map(|job| job.width).sum();
        self.due = self.due.or((free + lent >= width).then_some(now));
        let late = self.due.map_or(Seconds::ZERO, |due| now - due);
        let response = now - late - since + predicted.unwrap_or_default();
        self.is_firm |= late > (response * GRACE).min(limit.map_or(NEVER, |_| GRACE_WITH_LIMITS));
        let is_firm = self.is_firm;
        let Some((wait, spare)) = opening(width, free, running, |job| if is_firm { job.limit } else { job.predicted })
        else {
            return AvailableSlots::of(0);
        };
        let slack = if is_firm { Seconds::ZERO } else { ((response + wait) * SLACK - late).max(Seconds::ZERO) };
        AvailableSlots { spare, within: wait + slack, is_firm, ..AvailableSlots::of(free) }
    }
}

/// The shadow time and the extra slots: how long until `width` slots are free, and how many more are free by then.
/// `None` if there is no telling.
fn opening(
    width: u32,
    mut free: u32,
    running: &[BackfillJob],
    left: impl Fn(&BackfillJob) -> Option<Seconds>,
) -> Option<(Seconds, u32)> {
    let mut ends = Vec::from_iter(running.iter().filter_map(|job| Some((left(job)?, job.width))));
    ends.sort_unstable();
    let mut wait = Seconds::ZERO;
    for (end, slots) in ends {
        if free >= width && end > wait {
            break;
        }
        wait = end;
        free += slots;
    }
    Some((wait, free.checked_sub(width)?))
}
