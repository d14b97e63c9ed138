//! What the service knows of one attempt's lease: for how long its agent may go on with it after last hearing from the
//! service.
//!
//! The service must never count on a shorter lease than the agent has. So a longer one counts as soon as it is sent,
//! and a shorter one only once the agent has confirmed it.

use gleaner_model::{Renewal, Seconds};

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::dispatch) struct Lease {
    /// What the agent was last told, or zero if it may not have heard.
    told: Seconds,
    /// The longest lease that the agent may be going by.
    longest: Seconds,
    /// The number of the latest renewal.
    serial: u32,
    /// The agent has yet to confirm the latest renewal.
    is_unconfirmed: bool,
}

impl Lease {
    /// The lease that goes with an order.
    pub fn first(length: Seconds) -> Self {
        Self { told: length, longest: length, ..Self::default() }
    }

    /// For an attempt that was sent before a restart, with a lease of at most this length.
    pub fn at_most(longest: Seconds) -> Self {
        Self { longest, ..Self::default() }
    }

    pub fn told(&self) -> Seconds {
        self.told
    }

    pub fn longest(&self) -> Seconds {
        self.longest
    }

    /// The renewal that the agent is to be sent for a lease of that length.
    pub fn renewal(&self, length: Seconds) -> Renewal {
        Renewal { serial: self.serial.wrapping_add(1), length }
    }

    pub(crate) fn note_sent(&mut self, Renewal { serial, length }: Renewal) {
        *self = Self { told: length, longest: self.longest.max(length), serial, is_unconfirmed: true };
    }

    pub(crate) fn note_confirmed(&mut self, serial: u32) {
        if serial == self.serial && self.told > Seconds::ZERO {
            self.longest = self.told;
            self.is_unconfirmed = false;
        }
    }

    /// A renewal that was on its way when the connection broke has to be sent again.
    pub(crate) fn forget_unconfirmed(&mut self) {
        if self.is_unconfirmed {
            self.told = Seconds::ZERO;
        }
    }
}
