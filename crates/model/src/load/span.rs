//! Stretches of time, and what is left of one without others.

use crate::{Moment, Seconds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: Moment,
    pub end: Moment,
}

impl Span {
    pub fn length(self) -> Seconds {
        self.end - self.start
    }

    pub fn within(self, other: Self) -> Option<Self> {
        let (start, end) = (Moment(self.start.0.max(other.start.0)), Moment(self.end.0.min(other.end.0)));
        (start < end).then_some(Self { start, end })
    }

    /// The shortest span that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: Moment(self.start.0.min(other.start.0)), end: Moment(self.end.0.max(other.end.0)) }
    }

    /// The spans, which must be in the order of their starts, with those that are at most `reach` apart made one.
    pub fn joined(spans: impl IntoIterator<Item = Self>, reach: Seconds) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for next in spans {
            match joined.last_mut() {
                Some(last) if (next.start - last.end).0 <= reach.0 => *last = last.hull(next),
                _ => joined.push(next),
            }
        }
        joined
    }

    /// The span's parts that lie outside all of `others`, which must be in order of time.
    pub fn without(mut self, others: &[Self]) -> Vec<Self> {
        let mut parts = Vec::new();
        let first = others.partition_point(|other| other.end <= self.start);
        for other in others[first..].iter().take_while(|other| other.start < self.end) {
            parts.push(Self { start: self.start, end: other.start });
            self.start = Moment(self.start.0.max(other.end.0));
        }
        parts.push(self);
        parts.retain(|part| part.start < part.end);
        parts
    }
}
