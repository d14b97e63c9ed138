//! A host's outages from now on, given the state that it is in.

use std::ops::Range;
use std::sync::Arc;

use gleaner_model::{Moment, Seconds};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::Exp1;

use super::record::LastSeen;
use super::{Availability, Observed, WEEK};
use crate::load::WallClock;
use crate::{Capacity, LoadPath, Random};

/// So many outages of each kind are drawn at most.
const MOST_DRAWN: usize = 150;

/// Whether a host can be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Up,
    Down,
}

/// How a host goes off, which decides what becomes of its tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutageKind {
    /// An owner sends guests away. They save their checkpoints, and the service hears of that.
    Closure,
    /// The host is shut down in order. Its guests save their checkpoints, but those stay there with it.
    Shutdown,
    /// The host vanishes without warning.
    Crash,
}

/// The chances of the two ways in which a host can be down. They exclude each other.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct State {
    pub switched_off: f64,
    pub crashed: f64,
    /// For how many seconds the crash has lasted, if it is one.
    pub age: f64,
}

#[derive(Debug)]
pub(crate) struct OutageForecast {
    pub(super) learned: Arc<Availability>,
    pub(super) state: State,
    pub(super) clock: WallClock,
    /// When the host is open by its declared hours, if not always.
    pub(super) hours: Option<Arc<LoadPath>>,
}

/// One future's outages of each kind, in order and counted from now.
#[derive(Clone, Default)]
pub(super) struct OutagesByKind {
    pub habitual: Vec<Range<Seconds>>,
    /// What is left of a crash that has begun, if anything.
    pub present: Option<Range<Seconds>>,
    pub sudden: Vec<Range<Seconds>>,
    /// Nothing is drawn after this.
    pub reach: Seconds,
}

impl OutageForecast {
    pub(crate) fn new(learned: Arc<Availability>, observed: &Observed, hours: Option<Arc<LoadPath>>) -> Self {
        let now = observed.span.end;
        let local = |moment: Moment| (moment + observed.zone.offset(moment)).0;
        let (seen, state) = match LastSeen::of(observed) {
            Some(LastSeen::Down { span, unseen_before }) => {
                (span.end, State::down(&learned, local(span.start)..local(span.end), unseen_before.0))
            }
            Some(LastSeen::Up(seen)) => (seen, State::default()),
            None => (now, State::default()),
        };
        let state = state.later(&learned, local(seen)..local(now));
        Self { learned, state, clock: WallClock::new(observed.zone, now), hours }
    }

    /// Draws the outages that begin before `reach`, under the habit of that `choice` from 0 to 1.
    pub(super) fn draw(&self, reach: Seconds, choice: f64, random: &mut Random) -> OutagesByKind {
        let Availability { habits, crashes, .. } = &*self.learned;
        let mut drawn = OutagesByKind { reach, ..OutagesByKind::default() };
        let cause: f64 = random.random();
        if let Some(habit) = habits.as_ref().map(|habits| habits.chosen(choice)) {
            let now = self.clock.reading(Seconds::ZERO);
            let mut start = if cause < self.state.switched_off { now } else { habit.off.time_of(now, random.random()) };
            while self.clock.time_until(start) < reach && drawn.habitual.len() < MOST_DRAWN {
                let end = habit.on.time_of(start, random.random());
                drawn.habitual.push(self.clock.time_until(start)..self.clock.time_until(end).min(reach * 2.0));
                start = habit.off.time_of(end, random.random());
            }
            drawn.reach = drawn.reach.min(self.clock.time_until(start));
        }
        let mut time = Seconds::ZERO;
        if 1.0 - cause <= self.state.crashed {
            time = Seconds(crashes.time_left(self.state.age, random.random()));
            drawn.present = Some(Seconds::ZERO..time);
        }
        let rate = crashes.draw_rate(random).max(1e-15);
        loop {
            let start = time + Seconds(random.sample::<f64, _>(Exp1) / rate);
            if start >= drawn.reach || drawn.sudden.len() == MOST_DRAWN {
                drawn.reach = drawn.reach.min(start);
                return drawn;
            }
            time = start + Seconds(crashes.time_left(0.0, random.random()));
            drawn.sudden.push(start..time);
        }
    }
}

impl State {
    /// The state of a host that has been down for that time, and may have gone up to `unseen_before` sooner.
    fn down(learned: &Availability, down: Range<f64>, unseen_before: f64) -> Self {
        let crashes = &learned.crashes;
        let length = (down.end - down.start).max(0.0);
        let unseen_crash = unseen_before.min(crashes.mean_length());
        // The likelihoods are densities if the start was seen, and chances if it was not.
        let by_habit = learned.habit().map_or(0.0, |habit| {
            let begins = if unseen_before > 0.0 {
                habit.chance_off(0.0, down.start - unseen_before.min(WEEK), down.start)
            } else {
                habit.off.rate(down.start - 1e-3)
            };
            begins * habit.on.survival(down.start, down.end)
        });
        let by_crash = crashes.rate() * unseen_crash.max(1.0) * crashes.survival(length);
        let switched_off = by_habit / (by_habit + by_crash).max(f64::MIN_POSITIVE);
        Self { switched_off, crashed: 1.0 - switched_off, age: length + unseen_crash }
    }

    /// The state at the end of a time in which nobody was looking.
    fn later(self, learned: &Availability, unseen: Range<f64>) -> Self {
        let crashes = &learned.crashes;
        let lag = unseen.end - unseen.start;
        if lag <= 0.0 {
            return self;
        }
        let lasting = self.crashed * crashes.survival(self.age + lag) / crashes.survival(self.age);
        let fresh = (1.0 - lasting) * crashes.share() * (1.0 - crashes.memory(lag));
        let age = if lasting > fresh { self.age + lag } else { lag.min(crashes.mean_length()) };
        let crashed = lasting + fresh;
        let off = learned.habit().map_or(0.0, |habit| habit.chance_off(self.switched_off, unseen.start, unseen.end));
        Self { switched_off: off.min(1.0 - crashed), crashed, age }
    }
}

/// The outages of one drawn future.
#[derive(Clone, Debug)]
pub struct DrawnOutages {
    /// In order, and apart from each other.
    spans: Vec<Range<Seconds>>,
    /// The kind of each of the spans.
    kinds: Vec<OutageKind>,
    /// Nothing is drawn after this. From then on the host is up for its usual share of every moment.
    reach: Seconds,
    forecast: Arc<OutageForecast>,
    /// The time from the forecast to the start of this future.
    delay: Seconds,
}

impl DrawnOutages {
    pub(super) fn new(drawn: OutagesByKind, forecast: Arc<OutageForecast>, random: &mut Random) -> Self {
        let OutagesByKind { habitual, present, mut sudden, reach } = drawn;
        // A host that is switched off cannot crash.
        sudden.retain(|crash| {
            let next = habitual.get(habitual.partition_point(|off| off.end <= crash.start));
            next.is_none_or(|off| off.start > crash.start)
        });
        let mut all = Vec::new();
        for (spans, seen, kind) in [
            (habitual, &forecast.learned.habitual, OutageKind::Shutdown),
            (Vec::from_iter(present.into_iter().chain(sudden)), &forecast.learned.sudden, OutageKind::Crash),
        ] {
            for span in spans.into_iter().filter(|span| span.start < span.end && span.start < reach) {
                let is_closure = forecast.learned.has_closures && seen.choose(random).is_some_and(|it| it.is_closure);
                all.push((span, if is_closure { OutageKind::Closure } else { kind }));
            }
        }
        all.sort_by_key(|(span, _)| span.start);
        all.dedup_by(|(next, _), (last, _)| {
            let overlaps = next.start <= last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        let reach = all.last().map_or(reach, |(last, _)| last.end.max(reach));
        let (spans, kinds) = all.into_iter().unzip();
        Self { spans, kinds, reach, forecast, delay: Seconds::ZERO }
    }

    pub fn spans(&self) -> &[Range<Seconds>] {
        &self.spans
    }

    /// The time after which the host goes off no more.
    pub fn reach(&self) -> Seconds {
        self.reach
    }

    /// The first outage that ends after that time.
    pub fn next(&self, time: Seconds) -> Option<&Range<Seconds>> {
        self.spans.get(self.spans.partition_point(|span| span.end <= time))
    }

    /// The kind of the first outage that ends after that time.
    pub fn next_kind(&self, time: Seconds) -> Option<OutageKind> {
        self.kinds.get(self.spans.partition_point(|span| span.end <= time)).copied()
    }

    /// How often the host has gone off by that time, other than by a closure.
    pub fn losses_by(&self, time: Seconds) -> usize {
        let begun = self.spans.iter().zip(&self.kinds).take_while(|(span, _)| span.start <= time);
        begun.filter(|&(span, &kind)| span.start > Seconds::ZERO && kind != OutageKind::Closure).count()
    }

    /// How often the host has gone off by that time.
    pub fn onsets_by(&self, time: Seconds) -> usize {
        let is_down_at_first = self.spans.first().is_some_and(|first| first.start <= Seconds::ZERO);
        self.spans.partition_point(|span| span.start <= time).saturating_sub(is_down_at_first.into())
    }

    /// The capacity as it would be estimated at that time if the host is up then. It knows nothing of what was drawn.
    pub fn capacity_at(&self, time: Seconds, capacity: Capacity) -> Capacity {
        let expected = (time < self.reach).then(|| self.forecast.expected(self.delay + time, State::default()));
        Capacity { trend: capacity.trend.map(|trend| trend.with_outages(expected)), ..capacity }
    }

    /// The same with only the outlook made anew, which is far quicker than the expected hours.
    pub fn outlook_at(&self, time: Seconds, capacity: Capacity) -> Capacity {
        let outlook = (time < self.reach).then(|| self.forecast.outlook(self.delay + time, State::default()));
        Capacity { trend: capacity.trend.map(|trend| trend.with_outlook(outlook)), ..capacity }
    }

    /// A path whose spare seconds are those in which the host is up.
    pub(crate) fn uptime(&self) -> LoadPath {
        let steps = self.spans.iter().flat_map(|span| [(span.start, 0.0), (span.end, 1.0)]);
        let is_up_at_last = self.spans.last().is_none_or(|last| last.end < self.reach);
        let steps = steps.chain(is_up_at_last.then_some((self.reach, 0.0))).filter(|&(end, _)| end > Seconds::ZERO);
        LoadPath::new(steps, 1.0 - self.forecast.learned.usual_share, None)
    }

    /// The same outages, with times counted from `delay`.
    pub(crate) fn after(self, delay: Seconds) -> Self {
        let later = self.spans.iter().filter(|span| span.end > delay);
        let spans = Vec::from_iter(later.map(|span| (span.start - delay).max(Seconds::ZERO)..span.end - delay));
        let kinds = self.kinds[self.kinds.len() - spans.len()..].to_vec();
        Self { spans, kinds, reach: self.reach - delay, delay: self.delay + delay, ..self }
    }
}
