//! A host's habit, as two hazards that repeat every week: that of being switched off, and that of being switched on.
//!
//! Each is a life table. For a quarter of an hour of the week, it is the switches that were seen then over the days
//! on which the host was there to be switched. So a host that is still on after all its usual times is expected to stay
//! on, and one that is off on Friday night to stay off until Monday, with no rule for either.

use statrs::function::gamma::ln_gamma;

use super::sorting::{apart_in_the_day, bell};
use super::{DAY, HOUR, Record, SeenOutage, WEEK};

pub(super) const CELL: f64 = 900.0;
const CELLS_A_DAY: usize = (DAY / CELL) as usize;
pub(super) const CELLS: usize = 7 * CELLS_A_DAY;
/// A week begins on Monday at 04:00, so that a late night belongs to the day before.
const FIRST_WEEK_BEGAN: f64 = 4.0 * DAY + 4.0 * HOUR;
/// Habits change, so what was seen this long ago counts half.
const HALF_LIFE: f64 = 21.0 * DAY;
/// However regular a host has been, it is taken to have departed from its habit on this much of a day. That is less
/// for being switched on, since an owner needs the machine and only forgets to switch it off.
const DAYS_LEFT_ON: f64 = 0.2;
const DAYS_LEFT_OFF: f64 = 0.1;
/// On days of a kind on which a host never came back, it is taken to have done so this often.
const UNSEEN_RETURNS: f64 = 0.03;
/// How long an outage of a habit is taken to last before any is seen to end.
const UNSEEN_OUTAGE: f64 = 12.0 * HOUR;
/// The deviation of the blur on the times of day: for a single switch, and at most.
const FIRST_BLUR: f64 = 0.75 * HOUR;
const WIDEST_BLUR: f64 = 2.0 * HOUR;

/// Each day's group, from Monday on.
type Groups = [usize; 7];

/// The ways in which the days of the week may differ, each with its prior chance.
const GROUPINGS: [(Groups, f64); 3] = [([0; 7], 0.3), ([0, 0, 0, 0, 0, 1, 1], 0.6), ([0, 1, 2, 3, 4, 5, 6], 0.1)];
/// A way whose chance is under this share of the best one's is dropped.
const LEAST_ODDS: f64 = 0.02;
/// What a day of another group counts for.
const OTHER_GROUP: f64 = 0.002;
/// The shape of the gamma distribution of a group's hazard, against that of all days. Below 1, groups differ widely.
const GROUP_SHAPE: f64 = 0.5;

/// The habits that a host may have, one for each way in which its days may differ. A few days cannot tell them apart.
/// Each has its odds against the likeliest.
#[derive(Debug)]
pub(super) struct Habits(Vec<(Habit, f64)>);

#[derive(Debug)]
pub(super) struct Habit {
    pub off: WeeklyHazard,
    pub on: WeeklyHazard,
}

impl Habits {
    /// `None` if none of the outages was seen to begin.
    pub(super) fn learn(record: &Record, outages: &[SeenOutage]) -> Option<Self> {
        let starts = Vec::from_iter(outages.iter().filter(|it| it.is_start_seen()).map(|it| it.start));
        let ends = Vec::from_iter(outages.iter().filter(|it| it.is_end_seen).map(|it| it.end));
        if starts.is_empty() {
            return None;
        }
        let up = record.up.iter().map(|stretch| (stretch.start.0, stretch.end.0));
        let down = outages.iter().map(|outage| (outage.start, outage.end));
        let off = LifeTable::of(&starts, up, record.end);
        let on = LifeTable::of(&ends, down, record.end);
        // At a time of day at which the host was never seen off, it comes back at its mean rate on such days.
        let unseen_returns = if ends.is_empty() { 1.0 } else { UNSEEN_RETURNS };
        let mut habits = Vec::from(GROUPINGS.map(|(groups, prior)| {
            let returns = std::array::from_fn(|day| on.mean_chance(&groups, day, unseen_returns));
            let off_hazard = off.hazard(&groups, DAYS_LEFT_ON, [0.0; 7]);
            let habit = Habit { off: off_hazard, on: on.hazard(&groups, DAYS_LEFT_OFF, returns) };
            (habit, prior.ln() + off.evidence_for(&groups) + on.evidence_for(&groups))
        }));
        let best = habits.iter().map(|&(_, evidence)| evidence).fold(f64::MIN, f64::max);
        habits.retain_mut(|(_, weight)| {
            *weight = (*weight - best).exp();
            *weight >= LEAST_ODDS
        });
        (!habits.is_empty()).then_some(Self(habits))
    }

    pub(super) fn likeliest(&self) -> &Habit {
        &self.0.iter().fold(&self.0[0], |best, next| if next.1 > best.1 { next } else { best }).0
    }

    /// Each habit in proportion to its chance, for a `choice` from 0 to 1.
    pub(super) fn chosen(&self, choice: f64) -> &Habit {
        let mut rest = choice * self.0.iter().map(|(_, odds)| odds).sum::<f64>();
        let chosen = self.0.iter().find(|(_, odds)| {
            rest -= odds;
            rest < 0.0
        });
        chosen.map_or_else(|| self.likeliest(), |(habit, _)| habit)
    }
}

impl Habit {
    /// The chance of being off at the end of a `share` of that cell, given the chance at its start.
    pub(super) fn step(&self, off: f64, cell: usize, share: f64) -> f64 {
        let goes = f64::from(self.off.chances[cell % CELLS]) * share;
        let comes = f64::from(self.on.chances[cell % CELLS]) * share;
        // A host that goes in this cell has half of the cell to come back in.
        off * (1.0 - comes) + (1.0 - off) * goes * (1.0 - comes / 2.0)
    }

    /// The chance of being off at `until`, given the chance at `from`. The past is forgotten within weeks.
    pub(super) fn chance_off(&self, off: f64, from: f64, until: f64) -> f64 {
        let from = from + ((until - from) / WEEK - 1.0).floor().max(0.0) * WEEK;
        cells_between(from, until).fold(off, |off, (cell, length)| self.step(off, cell, length / CELL))
    }

    /// The share of the time in which the habit leaves the host on, in the long run.
    pub(super) fn usual_share(&self) -> f64 {
        let mut off = 0.0;
        let mut share = 0.0;
        for cell in 0..2 * CELLS {
            off = self.step(off, cell, 1.0);
            share += if cell < CELLS { 0.0 } else { (1.0 - off) / CELLS as f64 };
        }
        share
    }
}

/// A hazard that repeats every week.
#[derive(Debug)]
pub(super) struct WeeklyHazard {
    /// The chance of a switch in each cell.
    chances: Vec<f32>,
    /// The hazard up to the start of each cell, and then that of the whole week.
    sums: Vec<f32>,
}

impl WeeklyHazard {
    fn new(chances: Vec<f32>) -> Self {
        let mut sums = vec![0.0];
        for (cell, chance) in chances.iter().enumerate() {
            sums.push(sums[cell] - (-chance).ln_1p());
        }
        Self { chances, sums }
    }

    /// The switches a second at that time.
    pub(super) fn rate(&self, time: f64) -> f64 {
        -f64::from(-self.chances[cell_of(time)]).ln_1p() / CELL
    }

    /// The chance of no switch between those times.
    pub(super) fn survival(&self, from: f64, until: f64) -> f64 {
        (self.up_to(from) - self.up_to(until)).exp().min(1.0)
    }

    /// The time by which the chance of no switch since `from` has fallen to `survival`. It may be infinite.
    pub(super) fn time_of(&self, from: f64, survival: f64) -> f64 {
        let a_week = f64::from(self.sums[CELLS]);
        let goal = self.up_to(from) - survival.ln();
        if a_week < 1e-6 || !goal.is_finite() {
            return f64::INFINITY;
        }
        let weeks = (goal / a_week).floor();
        let rest = goal - weeks * a_week;
        let cell = self.sums.partition_point(|&sum| f64::from(sum) <= rest).clamp(1, CELLS) - 1;
        let [before, after] = [cell, cell + 1].map(|cell| f64::from(self.sums[cell]));
        let within = if after > before { (rest - before) / (after - before) } else { 0.0 };
        (FIRST_WEEK_BEGAN + weeks * WEEK + (cell as f64 + within) * CELL).max(from)
    }

    /// The hazard from the first week up to that time.
    fn up_to(&self, time: f64) -> f64 {
        let cells = (time - FIRST_WEEK_BEGAN) / CELL;
        let [before, after] = [0, 1].map(|next| f64::from(self.sums[cell_of(time) + next]));
        (cells / CELLS as f64).floor() * f64::from(self.sums[CELLS])
            + before
            + (after - before) * (cells - cells.floor())
    }
}

/// For each cell of the week: the switches, and the days on which one could have come. Older days count less.
struct LifeTable {
    switches: Vec<f64>,
    at_risk: Vec<f64>,
}

impl LifeTable {
    /// `stretches` are the times in which the host was in the state that the switches end.
    fn of(times: &[f64], stretches: impl Iterator<Item = (f64, f64)>, now: f64) -> Self {
        let mut switches = vec![0.0; CELLS];
        let mut at_risk = vec![0.0; CELLS];
        let number = |time: f64| ((time - FIRST_WEEK_BEGAN) / CELL).floor() as i64;
        // A switch on the edge of two cells belongs to the one that it ends.
        let last_number = |time: f64| number(time - 1e-3);
        let count = |counts: &mut [f64], number: i64| {
            let age = now - FIRST_WEEK_BEGAN - number as f64 * CELL;
            counts[number.rem_euclid(CELLS as i64) as usize] += (-age / HALF_LIFE).exp2();
        };
        for &time in times {
            count(&mut switches, last_number(time));
        }
        for (start, end) in stretches {
            for number in number(start)..=last_number(end) {
                count(&mut at_risk, number);
            }
        }
        let blur = blur_for(times);
        Self { switches: blurred(&switches, blur), at_risk: blurred(&at_risk, blur) }
    }

    /// The hazard if the days of a group are alike. It is as if on `prior_days` more days, the chance of a switch in
    /// every cell had been that day's `prior_chances`.
    fn hazard(&self, groups: &Groups, prior_days: f64, prior_chances: [f64; 7]) -> WeeklyHazard {
        let chance = |cell: usize| {
            let own = cell / CELLS_A_DAY;
            let mut switches = 0.0;
            let mut at_risk = prior_days;
            for (day, alike) in (cell % CELLS_A_DAY..CELLS).step_by(CELLS_A_DAY).enumerate() {
                let weight = if groups[day] == groups[own] { 1.0 } else { OTHER_GROUP };
                switches += weight * self.switches[alike];
                at_risk += weight * self.at_risk[alike];
            }
            ((switches + prior_days * prior_chances[own]) / at_risk).min(0.99) as f32
        };
        WeeklyHazard::new((0..CELLS).map(chance).collect())
    }

    /// The mean chance of a switch in a cell of that day's group, with so many more in the time of an unseen outage.
    fn mean_chance(&self, groups: &Groups, day: usize, unseen_switches: f64) -> f64 {
        let [switches, at_risk] =
            [&self.switches, &self.at_risk].map(|counts| sum_of_group(counts, groups, groups[day]));
        ((switches + unseen_switches) / (at_risk + UNSEEN_OUTAGE / CELL)).min(0.5)
    }

    /// The logarithm of the likelihood that days differ in those groups. As in the log-rank test, it compares each
    /// group's switches with those that the group would have had if all days were alike.
    fn evidence_for(&self, groups: &Groups) -> f64 {
        let mut expected = vec![0.0; CELLS];
        for time in 0..CELLS_A_DAY {
            let alike = || (time..CELLS).step_by(CELLS_A_DAY);
            let switches: f64 = alike().map(|cell| self.switches[cell]).sum();
            let at_risk: f64 = alike().map(|cell| self.at_risk[cell]).sum();
            for cell in alike() {
                expected[cell] = switches * self.at_risk[cell] / at_risk.max(1e-9);
            }
        }
        let of_group = |group: usize| {
            let [seen, expected] = [&self.switches, &expected].map(|counts| sum_of_group(counts, groups, group));
            ln_gamma(GROUP_SHAPE + seen) - ln_gamma(GROUP_SHAPE) + GROUP_SHAPE * GROUP_SHAPE.ln()
                - (GROUP_SHAPE + seen) * (GROUP_SHAPE + expected).ln()
        };
        (0..7).map(of_group).sum()
    }
}

fn sum_of_group(counts: &[f64], groups: &Groups, group: usize) -> f64 {
    counts.chunks(CELLS_A_DAY).zip(groups).filter(|&(_, &its)| its == group).flat_map(|(day, _)| day).sum()
}

/// How far the next switch may be from the times of day that were seen: about as far as those are from each other.
fn blur_for(times: &[f64]) -> f64 {
    let nearest = |(index, time): (usize, &f64)| {
        let others = times.iter().enumerate().filter(|&(other, _)| other != index);
        others.map(|(_, other)| apart_in_the_day(time - other).abs()).reduce(f64::min)
    };
    let mut distances = Vec::from_iter(times.iter().enumerate().filter_map(nearest));
    distances.sort_by(f64::total_cmp);
    let usual = distances.get(distances.len() / 2).copied().unwrap_or_default();
    (1.5 * usual + FIRST_BLUR / times.len().max(1) as f64).min(WIDEST_BLUR)
}

/// The week's counts, each spread over its neighbours by a normal distribution with that deviation in seconds.
fn blurred(counts: &[f64], deviation: f64) -> Vec<f64> {
    let reach = (3.0 * deviation / CELL).ceil() as usize;
    let kernel = Vec::from_iter((0..=2 * reach).map(|tap| bell((tap as f64 - reach as f64) * CELL, deviation)));
    let whole: f64 = kernel.iter().sum();
    let wrapped = [&counts[CELLS - reach..], counts, &counts[..reach]].concat();
    let mean = |near: &[f64]| near.iter().zip(&kernel).map(|(count, weight)| count * weight).sum::<f64>() / whole;
    wrapped.windows(kernel.len()).map(mean).collect()
}

fn cell_of(time: f64) -> usize {
    (((time - FIRST_WEEK_BEGAN) / CELL).floor().rem_euclid(CELLS as f64) as usize).min(CELLS - 1)
}

/// Each cell from `from` to `until`, with the seconds of it that lie between them. Cells count on past a week's end.
pub(super) fn cells_between(from: f64, until: f64) -> impl Iterator<Item = (usize, f64)> {
    let first_began = from - (from - FIRST_WEEK_BEGAN).rem_euclid(CELL);
    let first = cell_of(from);
    (0..((until - first_began) / CELL).ceil() as usize).map(move |index| {
        let began = first_began + index as f64 * CELL;
        (first + index, ((began + CELL).min(until) - began.max(from)).max(0.0))
    })
}
