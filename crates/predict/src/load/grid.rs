//! Samples of any lengths, as cells of one length.

use gleaner_model::{Moment, Sample, Seconds};

use super::{CoreSharing, latest, total};

/// Cell lengths, in seconds. Long history gets long cells.
const LENGTHS: [f64; 4] = [300.0, 60.0, 10.0, 1.5];
const ENOUGH_CELLS: f64 = 200.0;
const FEWEST_CELLS: usize = 6;
/// Older history is forgotten.
const REMEMBERED: Seconds = Seconds(35.0 * Seconds::DAY.0);
pub(super) const CELLS_A_DAY: usize = (Seconds::DAY.0 / LENGTHS[0]) as usize;
pub(super) const CELLS_AN_HOUR: usize = CELLS_A_DAY / 24;

/// The load that guests would have felt, up to the last sample. Positions count cells from the start.
#[derive(Debug)]
pub(super) struct Grid {
    cell: Seconds,
    end: Moment,
    /// Each cell's load. Unknown cells hold a stand-in, so that a future can run through them.
    loads: Vec<f64>,
    is_known: Vec<bool>,
    /// The sum of the loads before each position.
    sums: Vec<f64>,
    keeps_time: bool,
}

impl Grid {
    /// The grid of the last five weeks. `None` if there is too little history.
    pub(super) fn of(history: &[Sample], crowding: CoreSharing) -> Option<Self> {
        let samples = latest(history, REMEMBERED);
        let first = samples.first()?;
        let last = samples.last()?;
        let watched = total(samples).seconds;
        let finest = watched / samples.len() as f64 / 2.0;
        let cell = LENGTHS.windows(2).find(|pair| watched >= ENOUGH_CELLS * pair[0] || pair[1] < finest);
        let cell = Seconds(cell.map_or(LENGTHS[3], |pair| pair[0]));
        let keeps_time = cell.0 == LENGTHS[0] && watched >= ENOUGH_CELLS * cell.0;
        let cells = if keeps_time {
            let span = (last.end - first.end + Seconds(first.usage.seconds)).min(REMEMBERED);
            cells(samples, crowding, cell, (span / cell).round() as usize)
        } else {
            cells(&without_gaps(samples), crowding, cell, (watched / cell.0).round() as usize)
        };
        let known: Vec<f64> = cells.iter().flatten().copied().collect();
        (known.len() >= FEWEST_CELLS).then(|| {
            let loads = filled(&cells, &known);
            let is_known = cells.iter().map(Option::is_some).collect();
            Self { cell, end: last.end, sums: running_sums(&loads), loads, is_known, keeps_time }
        })
    }

    /// The length of a cell.
    pub(super) fn cell(&self) -> Seconds {
        self.cell
    }

    /// When the last cell ends.
    pub(super) fn end(&self) -> Moment {
        self.end
    }

    /// Whether a position tells the time of day. History too short to show a cycle has its gaps cut out instead.
    pub(super) fn keeps_time(&self) -> bool {
        self.keeps_time
    }

    pub(super) fn loads(&self) -> &[f64] {
        &self.loads
    }

    /// Whether any sample touches that cell.
    pub(super) fn is_known(&self, cell: usize) -> bool {
        self.is_known[cell]
    }

    pub(super) fn len(&self) -> usize {
        self.loads.len()
    }

    pub(super) fn known(&self) -> impl Iterator<Item = f64> {
        self.loads.iter().zip(&self.is_known).filter_map(|(&load, &is_known)| is_known.then_some(load))
    }

    pub(super) fn sums(&self) -> &[f64] {
        &self.sums
    }

    /// The mean load of whole cells, if most of them are known.
    pub(super) fn known_mean(&self, from: usize, to: usize) -> Option<f64> {
        let known = self.is_known.get(from..to)?.iter().filter(|&&is_known| is_known).count();
        (2 * known > to - from).then(|| self.mean(from, to))
    }

    pub(super) fn mean(&self, from: usize, to: usize) -> f64 {
        (self.sums[to] - self.sums[from]) / (to - from) as f64
    }

    /// The sum of the load up to a position that is within the grid.
    pub(super) fn sum_to(&self, position: f64) -> f64 {
        let whole = (position as u32 as usize).min(self.len() - 1);
        // The next sum is in the same cache line, and the cell's load is not. Drawing futures waits mostly for memory.
        self.sums[whole] + (position - f64::from(whole as u32)) * (self.sums[whole + 1] - self.sums[whole])
    }
}

pub(super) fn running_sums(loads: &[f64]) -> Vec<f64> {
    let mut sums = Vec::with_capacity(loads.len() + 1);
    let mut sum = 0.0;
    sums.push(sum);
    sums.extend(loads.iter().map(|load| {
        sum += load;
        sum
    }));
    sums
}

/// The `count` cells that end with the last sample, oldest first. A cell that no sample touches is `None`.
pub(super) fn cells(samples: &[Sample], crowding: CoreSharing, cell: Seconds, count: usize) -> Vec<Option<f64>> {
    let Some(last) = samples.last() else { return vec![None; count] };
    let mut sums = vec![(0.0, 0.0); count];
    let per_second = 1.0 / cell.0;
    for sample in latest(samples, cell * count as f64) {
        let to = count as f64 - (last.end - sample.end).0 * per_second;
        let from = (to - sample.usage.seconds * per_second).max(0.0);
        let load = crowding.felt(sample.usage.share_denied());
        for index in (from as u32..count as u32).take_while(|&index| f64::from(index) < to) {
            let share = to.min(f64::from(index + 1)) - from.max(f64::from(index));
            let (covered, lost) = &mut sums[index as usize];
            *covered += share;
            *lost += share * load;
        }
    }
    sums.into_iter().map(|(covered, lost)| (covered > 1e-6).then(|| lost / covered)).collect()
}

fn without_gaps(samples: &[Sample]) -> Vec<Sample> {
    let joined = samples.iter().scan(Moment(0.0), |end, sample| {
        *end = *end + Seconds(sample.usage.seconds);
        Some(Sample { end: *end, ..*sample })
    });
    joined.collect()
}

/// The cells with their gaps filled. A gap is taken to be like the same time of another week, or else of another day,
/// or else like any known time.
fn filled(cells: &[Option<f64>], known: &[f64]) -> Vec<f64> {
    let mut any = known.iter().copied().cycle();
    let mut stand_in = |index: usize| {
        let others = [-7, 7, -14, 14, -1, 1, -2, 2, -3, 3].into_iter();
        let mut others =
            others.filter_map(|days| *cells.get(index.checked_add_signed(days * CELLS_A_DAY as isize)?)?);
        others.next().or_else(|| any.next()).unwrap_or_default()
    };
    cells.iter().enumerate().map(|(index, cell)| cell.unwrap_or_else(|| stand_in(index))).collect()
}
