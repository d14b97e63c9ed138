//! When a slot or a link is free, with the gaps that bookings have left.

use gleaner_model::Seconds;

/// Beyond this many gaps the shortest is forgotten, so that a long plan takes linear time.
const MOST_GAPS: usize = 48;

#[derive(Clone)]
pub(crate) struct FreeIntervals {
    /// The start and the end of each idle gap, in order of time.
    gaps: Vec<(f64, f64)>,
    /// When the last booking ends.
    free: f64,
}

impl FreeIntervals {
    pub(super) fn free_from(time: Seconds) -> Self {
        Self { gaps: Vec::new(), free: time.0 }
    }

    /// The earliest start from `ready` on for a booking of `length`, and the idle time that it leaves before it.
    #[inline]
    pub(super) fn opening(&self, ready: Seconds, length: Seconds) -> (Seconds, Seconds) {
        let mut since = self.free;
        for &(start, end) in self.gaps.iter().rev().take_while(|&&(_, end)| ready.0 + length.0 <= end) {
            if start + length.0 <= end {
                since = start;
            }
        }
        let start = if since > ready.0 { since } else { ready.0 };
        (Seconds(start), Seconds(start - since))
    }

    /// Books the interval, which lies in a gap or after the last booking.
    pub(super) fn take(&mut self, Seconds(start): Seconds, Seconds(end): Seconds) {
        if start > self.free {
            self.gaps.push((self.free, start));
        } else if let Some(gap) = self.gaps.iter().rposition(|gap| gap.0 <= start && end <= gap.1) {
            let (from, until) = self.gaps[gap];
            self.gaps.splice(gap..=gap, [(from, start), (end, until)].into_iter().filter(|(from, until)| from < until));
        }
        self.free = self.free.max(end);
        if self.gaps.len() > MOST_GAPS
            && let Some(shortest) = (0..self.gaps.len()).min_by_key(|&gap| Seconds(self.gaps[gap].1 - self.gaps[gap].0))
        {
            self.gaps.remove(shortest);
        }
    }
}
