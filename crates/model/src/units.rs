//! Quantities with types of their own, so that work is never added to time.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::time::Duration;

use derive_more::{Add, AddAssign, Sub, SubAssign, Sum};
use serde::{Deserialize, Serialize};

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sub, SubAssign, Sum, Serialize, Deserialize)]
        pub struct $name(pub f64);

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        // A total order, so that quantities sort and serve as keys. Adding zero makes -0 equal 0.
        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                (self.0 + 0.0).total_cmp(&(other.0 + 0.0))
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $name {}
    };
}

quantity!(
    /// A length of time, or a time counted from the start of a plan or a run.
    Seconds
);
quantity!(
    /// Seconds on an idle host of speed 1.
    Work
);
quantity!(
    /// Work done in a second.
    Speed
);

impl Seconds {
    pub const ZERO: Self = Self(0.0);
    pub const MINUTE: Self = Self(60.0);
    pub const HOUR: Self = Self(3600.0);
    pub const DAY: Self = Self(86400.0);

    /// The same time as a `Duration`. It saturates at zero and at a century, which a clock can still add.
    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.0.min(36500.0 * Self::DAY.0)).unwrap_or_default()
    }
}

impl From<Duration> for Seconds {
    fn from(duration: Duration) -> Self {
        Self(duration.as_secs_f64())
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let in_units = |unit: f64| (self.0 / unit).round() as u64;
        let (whole, minutes, hours) = (in_units(1.0), in_units(60.0), in_units(3600.0));
        match self.0 {
            ..=0.0 => write!(out, "0s"),
            ..0.9995 => write!(out, "{:.0}ms", self.0 * 1000.0),
            ..9.95 => write!(out, "{}s", (self.0 * 10.0).round() / 10.0),
            _ if whole < 60 => write!(out, "{whole}s"),
            _ if whole < 3600 => write!(out, "{}m{:02}s", whole / 60, whole % 60),
            _ if minutes < 48 * 60 => write!(out, "{}h{:02}m", minutes / 60, minutes % 60),
            _ => write!(out, "{}d{:02}h", hours / 24, hours % 24),
        }
    }
}

impl Div<Speed> for Work {
    type Output = Seconds;
    fn div(self, speed: Speed) -> Seconds {
        Seconds(self.0 / speed.0)
    }
}

impl Div<Seconds> for Work {
    type Output = Speed;
    fn div(self, time: Seconds) -> Speed {
        Speed(self.0 / time.0)
    }
}

/// A point on the submitter's clock, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Moment(pub f64);

impl Add<Seconds> for Moment {
    type Output = Self;
    fn add(self, time: Seconds) -> Self {
        Self(self.0 + time.0)
    }
}

impl Sub<Seconds> for Moment {
    type Output = Self;
    fn sub(self, time: Seconds) -> Self {
        Self(self.0 - time.0)
    }
}

impl Sub for Moment {
    type Output = Seconds;
    fn sub(self, earlier: Self) -> Seconds {
        Seconds(self.0 - earlier.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
pub struct Probability(f64);

impl Probability {
    pub const P10: Self = Self(0.1);
    pub const P50: Self = Self(0.5);
    pub const P90: Self = Self(0.9);
    pub const P99: Self = Self(0.99);

    pub fn new(value: f64) -> Self {
        Self(value.clamp(0.0, 1.0))
    }

    pub fn value(self) -> f64 {
        self.0
    }
}

impl fmt::Display for Probability {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // A model never earns a plain "100%".
        match self.0 {
            ..0.01 => write!(out, "under 1%"),
            ..=0.99 => write!(out, "{:.0}%", self.0 * 100.0),
            _ => write!(out, "over 99%"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

impl std::iter::Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        Self(sizes.fold(0, |sum, size| size.0.saturating_add(sum)))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog(1024) as usize).min(4);
        let amount = self.0 as f64 / 1024_f64.powi(power as i32);
        write!(out, "{}{}", (amount * 10.0).round() / 10.0, ["B", "K", "M", "G", "T"][power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_into_the_next_unit() {
        let shown = [0.0, 0.25, 0.9999, 2.54, 59.6, 3599.7, 9000.0, 200_000.0].map(|time| Seconds(time).to_string());
        assert_eq!(shown, ["0s", "250ms", "1s", "2.5s", "1m00s", "1h00m", "2h30m", "2d08h"]);
    }
}
