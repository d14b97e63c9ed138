//! How fast a connection moves large files.

use std::time::Instant;

use gleaner_model::Bytes;

/// The latest stretch of time in which transfers followed each other with no gap. Those that overlap share the link.
#[derive(Default)]
pub(super) struct BandwidthMeter {
    stretch: Option<(Instant, Instant)>,
    bytes: u64,
    has_new_sample: bool,
}

impl BandwidthMeter {
    pub(super) fn note(&mut self, bytes: u64, began: Instant, ended: Instant) {
        let overlapped = self.stretch.filter(|&(_, end)| began < end);
        self.bytes = bytes.saturating_add(overlapped.map_or(0, |_| self.bytes));
        self.stretch = Some((overlapped.map_or(began, |(start, _)| start.min(began)), ended));
        self.has_new_sample = true;
    }

    /// The bytes moved in a second, if something has been moved since the last call.
    pub(super) fn take(&mut self) -> Option<Bytes> {
        let (start, end) = self.stretch.filter(|_| std::mem::take(&mut self.has_new_sample))?;
        Some(Bytes((self.bytes as f64 / (end - start).as_secs_f64().max(1e-3)).ceil() as u64))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn transfers_that_overlap_add_up_and_a_gap_begins_anew() {
        let (mut meter, origin) = (BandwidthMeter::default(), Instant::now());
        let at = |seconds| origin + Duration::from_secs(seconds);
        meter.note(100, at(1), at(2));
        meter.note(300, at(0), at(4));
        assert_eq!([meter.take(), meter.take()], [Some(Bytes(100)), None]);
        meter.note(50, at(9), at(10));
        assert_eq!(meter.take(), Some(Bytes(50)));
    }
}
