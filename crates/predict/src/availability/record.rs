//! When a host was seen up and down, on its wall clock.

use gleaner_model::{Moment, Outage, OutageCause, Sample, Seconds, Span};

use super::{Observed, Presence};

/// Samples and outages that are this close follow each other. Monitoring often has a row for ten minutes.
const SLACK: Seconds = Seconds(900.0);
/// An agent works through a shorter loss of its connection, and nothing is lost.
const SHORTEST_UNREACHABLE: Seconds = Seconds(120.0);
/// An outage with so much of its time outside the declared hours tells nothing that those do not.
const MOSTLY: f64 = 0.9;
/// Only the latest outages are learned from, as each is compared with all others.
const MOST_OUTAGES: usize = 200;

#[derive(Clone, Copy, Debug)]
pub(super) struct SeenOutage {
    pub start: f64,
    pub end: f64,
    /// The unwatched seconds before `start`, in which the outage may have begun. Zero if its start was seen, and
    /// infinite if the host had never been seen up.
    pub unseen_before: f64,
    /// Whether the host was seen to come back at `end`. If not, it may have stayed away.
    pub is_end_seen: bool,
    /// Whether an owner had closed the host, so that it was still heard.
    pub is_closure: bool,
}

impl SeenOutage {
    pub(super) fn length(&self) -> f64 {
        self.end - self.start
    }

    pub(super) fn is_start_seen(&self) -> bool {
        self.unseen_before == 0.0
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_start_seen() && self.is_end_seen
    }
}

pub(super) struct Record {
    /// The stretches in which the host was up, in order.
    pub up: Vec<Span>,
    /// The outages in order. The last may still go on.
    pub outages: Vec<SeenOutage>,
    /// The seconds of `up` that lie outside the declared hours.
    closed: f64,
    /// When the host was last seen, up or down.
    pub end: f64,
}

/// What was last seen of a host.
pub(super) enum LastSeen {
    Up(Moment),
    /// The host was down throughout `span`, and had last been seen up so long before that.
    Down {
        span: Span,
        unseen_before: Seconds,
    },
}

impl Record {
    /// `None` if there is no outage to learn from, as when the host was down only before it was first seen up.
    pub(super) fn of(observed: &Observed) -> Option<Self> {
        let Observed { history, span, zone, hours, .. } = *observed;
        let all = Vec::from_iter(history.outages_within(span).filter(matters).map(|outage| outage.span));
        let closures = history.outages_within(span).filter(|outage| outage.cause == OutageCause::Closed);
        let closures = Vec::from_iter(closures.map(|outage| outage.span));
        let closed = hours.filter(|_| !all.is_empty()).zip(history.extent().and_then(|extent| extent.within(span)));
        let closed = closed.map_or_else(Vec::new, |(hours, watched)| hours.closed_within(watched));
        let is_news = |outage: &Span| total(&outage.without(&closed)) > outage.length().0 * (1.0 - MOSTLY);
        let mut news = Vec::from_iter(all.iter().copied().filter(is_news));
        if news.is_empty() {
            return None;
        }
        let mut start = span.start;
        if let Some(last_dropped) = news.len().checked_sub(MOST_OUTAGES + 1) {
            start = news[last_dropped].end;
            news.drain(..=last_dropped);
        }
        let samples = &history.until(span.end)[history.until(start).len()..];
        let watched = Span::joined(samples.iter().map(Sample::span), SLACK);
        let up = Vec::from_iter(watched.iter().flat_map(|stretch| stretch.without(&all)));

        let lasting = match LastSeen::of(observed) {
            Some(LastSeen::Down { span, .. }) => news.last().filter(|last| last.start == span.start),
            _ => None,
        };
        let local = |moment: Moment| moment + zone.offset(moment);
        let seen = |&outage: &Span| {
            let before = up.partition_point(|stretch| stretch.start < outage.start);
            let next_up = up.get(before).map_or(span.end, |stretch| stretch.start);
            let start = local(outage.start).0;
            SeenOutage {
                start,
                // An outage in the hour that is repeated in autumn still has a length.
                end: local(outage.end).0.max(start + 1.0),
                unseen_before: unseen_before(outage.start, up[..before].last().map(|stretch| stretch.end)).0,
                is_end_seen: next_up - outage.end <= SLACK && lasting != Some(&outage),
                is_closure: closures.contains(&outage),
            }
        };
        let outages = Vec::from_iter(news.iter().map(seen));
        if lasting.is_none() && outages.iter().all(|outage| outage.unseen_before.is_infinite()) {
            return None;
        }
        let last = [up.last(), all.last()].into_iter().flatten().copied().reduce(Span::hull)?;
        Some(Self {
            outages,
            closed: total(&up) - up.iter().map(|stretch| total(&stretch.without(&closed))).sum::<f64>(),
            up: up
                .iter()
                .filter_map(|it| {
                    Some(Span { start: local(it.start), end: local(it.end) }).filter(|it| it.start < it.end)
                })
                .collect(),
            end: local(last.end).0,
        })
    }

    /// The seconds in which the host was seen to be up within its declared hours.
    pub(super) fn uptime(&self) -> f64 {
        (total(&self.up) - self.closed).max(0.0)
    }
}

impl LastSeen {
    /// `None` if nothing was seen.
    pub(super) fn of(observed: &Observed) -> Option<Self> {
        let Observed { history, span, presence, .. } = *observed;
        let now = span.end;
        let sampled = history.until(now).last().map(|sample| sample.end);
        let latest = history.outages_within(span).next_back().map(|outage| outage.span);
        let down = |span: Span| {
            let last_up = history.until(span.start + SLACK).last().map(|sample| sample.end);
            Self::Down { span, unseen_before: unseen_before(span.start, last_up) }
        };
        match presence {
            Some(Presence::Up) => Some(Self::Up(now)),
            // A host that is closed still has samples, and its outage is stored only now and then.
            Some(Presence::Down) => {
                let lasting = latest.filter(|outage| now - outage.end <= SLACK);
                Some(down(Span { start: lasting.map_or(now, |outage| outage.start), end: now }))
            }
            None => match latest.filter(|outage| sampled.is_none_or(|sampled| sampled <= outage.end)) {
                Some(outage) => Some(down(outage)),
                None => sampled.map(Self::Up),
            },
        }
    }
}

fn matters(outage: &Outage) -> bool {
    outage.cause != OutageCause::Unreachable || outage.span.length() >= SHORTEST_UNREACHABLE
}

/// The unwatched time before an outage. It has no end if the host was never seen up before it.
fn unseen_before(start: Moment, last_up: Option<Moment>) -> Seconds {
    let unseen = last_up.map_or(Seconds(f64::INFINITY), |last_up| start - last_up);
    if unseen > SLACK { unseen } else { Seconds::ZERO }
}

fn total(spans: &[Span]) -> f64 {
    spans.iter().map(|span| span.length().0).sum()
}
