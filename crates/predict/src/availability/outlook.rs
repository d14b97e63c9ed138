//! A host's expected outages, in a form that is quick to read and to copy.

use gleaner_model::Seconds;

use super::forecast::State;
use super::habit::{CELL, cells_between};
use super::{Availability, DAY, OutageForecast};
use crate::capacity::OpenHours;

/// A task is at risk if the host goes off before its end with this chance.
const RISKY: f64 = 1.0 / 3.0;
const BREAKS: usize = 5;
/// A task that should meet more crashes than this is taken to meet just so many, which keeps its time finite.
const MOST_CRASHES: f64 = 10.0;
/// The chance of being up is followed for a long weekend. After that, a host is up for its usual share of every moment.
const FOLLOWED: f64 = 4.0 * DAY;

/// A time in which a host is expected to be off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Break {
    /// When a task that was begun after the break before is at risk. Zero if the host is off now.
    pub start: Seconds,
    /// The median time at which the host is back.
    pub end: Seconds,
    /// The chance that the host goes off at all before `end`.
    pub chance: f64,
}

/// What becomes of a task that saves checkpoints.
#[derive(Clone, Copy, Debug)]
pub struct CheckpointedRun {
    pub end: Seconds,
    /// The chance that it loses none of its work.
    pub chance: f64,
}

impl CheckpointedRun {
    pub fn is_at_risk(&self) -> bool {
        self.chance < 1.0 - RISKY
    }
}

/// When a host is next expected to be off. Times count from when that was estimated.
#[derive(Clone, Copy, Debug)]
pub struct OutageOutlook {
    /// The start, end and chance of each break, in order. Those that are not expected start at infinity.
    breaks: [[f32; 3]; BREAKS],
    /// Crashes alone put a longer task at risk, whenever it begins.
    longest: f32,
    /// The mean length of a crash.
    crash_length: f32,
    /// The shares of the breaks, and of the crashes, that were no closures. A closure costs no task its checkpoint.
    shutdowns: f32,
    vanishings: f32,
}

impl OutageOutlook {
    /// A shorter task is never at risk. Little is lost with it, and no habit is known to the minute.
    pub const SHORT_TASK: Seconds = Seconds(600.0);
    /// With less chance than this that its host lasts, a task is begun only for want of anything better.
    pub const SLIM_CHANCE: f64 = 0.2;

    pub fn breaks(&self) -> impl Iterator<Item = Break> {
        let expected = self.breaks.iter().take_while(|[start, ..]| start.is_finite());
        expected.map(|&[start, end, chance]| Break {
            start: Seconds(start.into()),
            end: Seconds(end.into()),
            chance: chance.into(),
        })
    }

    /// How long a task that begins at `start` can run without being at risk.
    pub fn safe_time(&self, start: Seconds) -> Seconds {
        let until_break = self.next_break(start).map_or(Seconds(f64::INFINITY), |next| next.start - start);
        until_break.min(Seconds(self.longest.into())).max(Self::SHORT_TASK)
    }

    /// The first break that ends after that time.
    pub fn next_break(&self, time: Seconds) -> Option<Break> {
        self.breaks().find(|next| next.end > time)
    }

    /// The first time from `earliest` on at which the host is up, and a task of that length is not at risk. `None` if
    /// the task is too long for every stretch between breaks.
    pub fn first_start(&self, earliest: Seconds, length: Seconds) -> Option<Seconds> {
        let is_up = |start: Seconds| self.next_break(start).is_none_or(|next| next.start > start);
        let mut starts = [earliest].into_iter().chain(self.breaks().map(|it| it.end).filter(|&end| end > earliest));
        let start = starts.find(|&start| is_up(start) && length <= self.safe_time(start))?;
        // After the last break that is known come more like it.
        let fits_between = || self.breaks().take(BREAKS - 1).any(|it| length <= self.safe_time(it.end));
        (length <= Self::SHORT_TASK || self.knows_of(start) || fits_between()).then_some(start)
    }

    /// Whether the next break after that time is known, or that there is none.
    pub fn knows_of(&self, time: Seconds) -> bool {
        self.next_break(time).is_some() || self.breaks().count() < BREAKS
    }

    /// About the chance that the host stays up for that long from `start`.
    pub fn chance_to_last(&self, start: Seconds, length: Seconds) -> f64 {
        let from = if self.knows_of(start) { start } else { self.breaks().next().map_or(start, |first| first.end) };
        let met = self.breaks().filter(|it| it.end > from && it.start < from + length);
        met.map(|it| 1.0 - it.chance).product::<f64>() * (1.0 - RISKY).powf(length.0 / f64::from(self.longest))
    }

    /// How a task that saves checkpoints fares if it begins at `start`. It rests during breaks. But a crash takes all that
    /// it has done, and so does a shutdown that is longer than the `wait` after which it begins again elsewhere.
    pub fn with_checkpoints(&self, start: Seconds, length: Seconds, wait: Seconds) -> CheckpointedRun {
        if length <= Self::SHORT_TASK {
            return CheckpointedRun { end: self.end_with_pauses(start, length, |_| false), chance: 1.0 };
        }
        let crashes = -(1.0 - RISKY).ln() * length.0 * f64::from(self.vanishings / self.longest);
        let chance_of_loss =
            |it: &Break| if it.end - it.start > wait { it.chance * f64::from(self.shutdowns) } else { 0.0 };
        let unharmed_end = self.end_with_pauses(start, length, |_| false);
        let met = self.breaks().filter(|it| it.end > start && it.start < unharmed_end);
        let chance = met.map(|it| 1.0 - chance_of_loss(&it)).product::<f64>() * (-crashes).exp();
        let length = if (-crashes).exp() < 1.0 - RISKY {
            // So many tries fail on average, and each crash stands for a mean uptime and a mean downtime.
            let failed_tries = crashes.min(MOST_CRASHES).exp_m1();
            (length * crashes.min(MOST_CRASHES).recip() + Seconds(self.crash_length.into())) * failed_tries
        } else {
            length
        };
        CheckpointedRun { end: self.end_with_pauses(start, length, |it| chance_of_loss(it) >= RISKY), chance }
    }

    /// When work of that length ends, if it begins at `start`, rests during breaks, and begins anew after some of them.
    fn end_with_pauses(&self, start: Seconds, length: Seconds, is_loss: impl Fn(&Break) -> bool) -> Seconds {
        self.breaks().filter(|it| it.start >= start).fold(start + length, |end, it| match it.start < end {
            true if is_loss(&it) => it.end + length,
            true => end + (it.end - it.start),
            false => end,
        })
    }
}

impl OutageForecast {
    /// When the host is expected to be open from now on, with its declared hours counted too, and its outlook.
    pub(crate) fn expected_now(&self) -> (OpenHours, OutageOutlook) {
        self.expected(Seconds::ZERO, self.state)
    }

    /// The same from a later time on, at which the host is in that state.
    pub(super) fn expected(&self, from: Seconds, state: State) -> (OpenHours, OutageOutlook) {
        let outlook = self.outlook(from, state);
        let back = outlook.breaks().next().filter(|first| first.start == Seconds::ZERO).map(|first| first.end);
        (self.open_hours(from, state, back.unwrap_or_default()), outlook)
    }

    pub(super) fn outlook(&self, from: Seconds, state: State) -> OutageOutlook {
        let habit = self.learned.habit();
        let crashes = &self.learned.crashes;
        let now = self.clock.reading(from);
        let mut breaks = Vec::with_capacity(BREAKS);
        let mut time = now;
        if state.switched_off + state.crashed > 0.5 {
            time = match habit.filter(|_| state.switched_off > state.crashed) {
                Some(habit) => habit.on.time_of(now, 0.5),
                None => now + crashes.time_left(state.age, 0.5),
            };
            breaks.push((now, time, 1.0));
        }
        while let Some(habit) = habit.filter(|_| breaks.len() < BREAKS && time.is_finite()) {
            let start = habit.off.time_of(time, 1.0 - RISKY).max(time + 1.0);
            let end = habit.on.time_of(start, 0.5);
            breaks.push((start, end, 1.0 - habit.off.survival(time, end)));
            time = end;
        }
        let until = |reading: f64| if reading > now { (self.clock.time_until(reading) - from).0 as f32 } else { 0.0 };
        let breaks = std::array::from_fn(|index| {
            breaks
                .get(index)
                .map_or([f32::INFINITY; 3], |&(start, end, chance)| [until(start), until(end), chance as f32])
        });
        let Availability { habitual, sudden, has_closures, .. } = &*self.learned;
        let [shutdowns, vanishings] = [habitual, sudden].map(|seen| match has_closures {
            true => 1.0 - seen.iter().filter(|outage| outage.is_closure).count() as f32 / seen.len().max(1) as f32,
            false => 1.0,
        });
        OutageOutlook {
            breaks,
            longest: (-(1.0 - RISKY).ln() / crashes.rate()) as f32,
            crash_length: crashes.mean_length() as f32,
            shutdowns,
            vanishings,
        }
    }

    /// Follows the chance that the host is up for `FOLLOWED`. It counts for nothing until it is expected `back`.
    fn open_hours(&self, from: Seconds, state: State, back: Seconds) -> OpenHours {
        let Availability { crashes, usual_share, .. } = &*self.learned;
        let habit = self.learned.habit();
        let now = self.clock.reading(from);
        let mut off = state.switched_off;
        let mut memory = 1.0;
        let mut time = Seconds::ZERO;
        let share = crashes.share();
        let fading = crashes.memory(CELL);
        let steps = cells_between(now, now + FOLLOWED).filter(|&(_, length)| length > 0.0).map(|(cell, length)| {
            let start = time;
            time += Seconds(length);
            let before = off;
            off = habit.map_or(0.0, |habit| habit.step(off, cell, length / CELL));
            let mut up = (1.0 - (before + off) / 2.0) * (1.0 - share * (1.0 - memory));
            memory *= fading;
            if state.crashed > 0.0 {
                up *= 1.0 - state.crashed * crashes.survival(state.age + time.0) / crashes.survival(state.age);
            }
            if let Some(hours) = &self.hours {
                up *= (hours.spare_by(from + time) - hours.spare_by(from + start)).0 / length;
            }
            (time, if time <= back { 0.0 } else { up })
        });
        OpenHours::fitted(steps, (usual_share * self.hours.as_ref().map_or(1.0, |hours| hours.usual_share())).max(0.01))
    }
}
