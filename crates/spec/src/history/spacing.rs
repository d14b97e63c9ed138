//! How much time each row of a trace stands for.

use gleaner_collectors::Usage;
use gleaner_model::{History, Moment, Outage, Sample};

/// A gap of more than this many usual spacings is time that nobody watched.
const LONG_GAP: f64 = 3.0;
/// The usual spacing is the median of this many gaps on either side.
const NEIGHBOURS: usize = 5;
/// The time that a lone row is taken to cover, in seconds.
const LONE_ROW: f64 = 300.0;

#[derive(Clone, Copy)]
pub(super) struct TraceRow {
    pub(super) end: Moment,
    /// The owners' share of the machine, or `None` if the host was down.
    pub(super) busy: Option<f64>,
    /// The seconds that the row covers, if it says.
    pub(super) interval: Option<f64>,
    /// The owners' jobs, as in [`Usage`]: their number, and the sums of their lengths and of the squares of those.
    pub(super) jobs: [f64; 3],
}

/// The rows as samples and outages, in order of time. Rows of one time become their mean, or are down if any is.
pub(super) fn history(mut points: Vec<TraceRow>) -> History {
    points.sort_by(|one, other| one.end.0.total_cmp(&other.end.0));
    let mean = |rows: &[TraceRow]| TraceRow {
        busy: rows.iter().map(|row| row.busy).sum::<Option<f64>>().map(|sum| sum / rows.len() as f64),
        ..rows[0]
    };
    if points.windows(2).any(|pair| pair[0].end == pair[1].end) {
        points = points.chunk_by(|one, other| one.end == other.end).map(mean).collect();
    }
    let gaps: Vec<f64> = points.windows(2).map(|pair| (pair[1].end - pair[0].end).0).collect();
    let mut samples = Vec::with_capacity(points.len());
    let mut outages = Vec::new();
    for (index, &TraceRow { end, busy, interval, jobs }) in points.iter().enumerate() {
        let gap = index.checked_sub(1).map(|before| gaps[before]);
        let seconds = match interval {
            Some(interval) => gap.map_or(interval, |gap| gap.min(interval)),
            None => covered(gap, &gaps[index.saturating_sub(NEIGHBOURS)..(index + NEIGHBOURS).min(gaps.len())]),
        };
        let [jobs, job_seconds, job_squares] = jobs;
        let usage =
            Usage { seconds, busy: busy.unwrap_or_default() * seconds, jobs, job_seconds, job_squares, withheld: 0.0 };
        let sample = Sample { end, usage };
        match busy {
            Some(_) => samples.push(sample),
            None => outages.push(Outage::down(sample.span())),
        }
    }
    History { samples, outages: Outage::joined(outages) }
}

/// The seconds that a row covers: the `gap` before it, unless that is long beside the gaps `near` it.
fn covered(gap: Option<f64>, near: &[f64]) -> f64 {
    // Nearly always the gap is short beside every neighbour, and no median is needed.
    if let Some(gap) = gap
        && near.iter().all(|&other| gap <= LONG_GAP * other)
    {
        return gap;
    }
    let mut near = near.to_vec();
    near.sort_by(f64::total_cmp);
    let usual = near.get(near.len().saturating_sub(1) / 2).copied().unwrap_or(LONE_ROW);
    gap.filter(|&gap| gap <= LONG_GAP * usual).unwrap_or(usual)
}
