//! Reading samples: the latest ones, their sum, and the load that guests would have felt.

use gleaner_collectors::Usage;
use gleaner_model::{Sample, Seconds};

/// Guests on some of a machine's cores feel only the load that the other cores cannot absorb.
#[derive(Clone, Copy, Debug)]
pub struct CoreSharing {
    pub cores: u32,
    pub guests: u32,
}

impl CoreSharing {
    /// The share of a CPU that each guest loses when owners keep that share of the machine `busy`.
    pub fn felt(self, busy: f64) -> f64 {
        (1.0 - f64::from(self.cores) * (1.0 - busy) / f64::from(self.guests)).clamp(0.0, 1.0)
    }

    /// The mean load that guests would have felt, if there are samples.
    pub fn felt_over(self, samples: &[Sample]) -> Option<f64> {
        let seconds: f64 = samples.iter().map(|sample| sample.usage.seconds).sum();
        let lost: f64 =
            samples.iter().map(|sample| self.felt(sample.usage.share_denied()) * sample.usage.seconds).sum();
        (seconds > 0.0).then(|| lost / seconds)
    }
}

/// The samples that end within `span` of the last one.
pub fn latest(samples: &[Sample], span: Seconds) -> &[Sample] {
    let Some(last) = samples.last() else { return samples };
    &samples[samples.partition_point(|sample| sample.end <= last.end - span)..]
}

pub(crate) fn total(samples: &[Sample]) -> Usage {
    let mut total = Usage::default();
    for sample in samples.iter() {
        total += sample.usage;
    }
    total
}
