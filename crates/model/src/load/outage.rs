//! Times in which a host was seen to be of no use. Time that nobody watched is no outage, but unknown.

use super::{History, Span};
use crate::{Moment, Seconds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outage {
    pub span: Span,
    pub cause: OutageCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutageCause {
    /// The host did not answer, though others did. It may have gone on working.
    Unreachable,
    /// The host answered but took no work, for a reason that its declared hours do not give.
    Closed,
    /// The host was not running, as a trace says or a restart has shown.
    Down,
}

impl OutageCause {
    pub const ALL: [Self; 3] = [Self::Unreachable, Self::Closed, Self::Down];

    /// The cause's name in the store and in JSON. It never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Closed => "closed",
            Self::Down => "down",
        }
    }
}

impl Outage {
    /// A gap this short comes from clocks and rounding.
    const JITTER: Seconds = Seconds(2.0);
    /// The most outages that are kept for one host.
    const MOST: usize = 5000;

    pub fn down(span: Span) -> Self {
        Self { span, cause: OutageCause::Down }
    }

    /// The outages in order, with those that touch or overlap made one. That one has the gravest of their causes.
    pub fn joined(outages: impl IntoIterator<Item = Self>) -> Vec<Self> {
        Self::joined_within(outages, |_| Self::JITTER)
    }

    /// The outages as they are kept when a history ends at `newest`. Those that are too old for forecasts are joined
    /// where they are closer than samples of that age are long, and the oldest are dropped.
    pub fn thinned(outages: impl IntoIterator<Item = Self>, newest: Moment) -> Vec<Self> {
        let [.., (coarse, resolution)] = History::resolutions(newest);
        let kept = outages.into_iter().filter(|outage| outage.span.end > coarse.start);
        let mut thinned = Self::joined_within(kept, |start| if start < coarse.end { resolution } else { Self::JITTER });
        thinned.split_off(thinned.len().saturating_sub(Self::MOST))
    }

    /// Joins each outage to the one before, if that ends within the `reach` of its start.
    fn joined_within(outages: impl IntoIterator<Item = Self>, reach: impl Fn(Moment) -> Seconds) -> Vec<Self> {
        let mut outages = Vec::from_iter(outages.into_iter().filter(|outage| outage.span.start < outage.span.end));
        outages.sort_by(|one, other| one.span.start.0.total_cmp(&other.span.start.0));
        outages.dedup_by(|next, last| {
            let joins = next.span.start - last.span.end <= reach(next.span.start);
            if joins {
                *last = Self { span: last.span.hull(next.span), cause: last.cause.max(next.cause) };
            }
            joins
        });
        outages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_are_joined_more_coarsely_with_age_and_then_dropped() {
        let newest = Moment(0.0) + Seconds::DAY * 500.0;
        let outage = |days_ago: f64, from: f64, to: f64, cause| {
            let day = newest - Seconds::DAY * days_ago;
            Outage { span: Span { start: day + Seconds(from), end: day + Seconds(to) }, cause }
        };
        let pair = |days_ago| {
            [outage(days_ago, 0.0, 600.0, OutageCause::Unreachable), outage(days_ago, 900.0, 1e3, OutageCause::Down)]
        };
        let overlapping = outage(1.0, 500.0, 700.0, OutageCause::Down);
        let thinned = Outage::thinned([1.0, 100.0, 401.0].into_iter().flat_map(pair).chain([overlapping]), newest);
        let expected = [(100.0, 0.0, 1e3), (1.0, 0.0, 700.0), (1.0, 900.0, 1e3)];
        assert_eq!(thinned, expected.map(|(days_ago, from, to)| outage(days_ago, from, to, OutageCause::Down)));
        assert_eq!(Outage::thinned(thinned.clone(), newest), thinned);
    }
}
