//! When to list the queue. Jobs say themselves when they start and leave, so a site's scheduler can be asked seldom.

use gleaner_model::Seconds;

/// After a change the interval starts at the shortest, and doubles up to the longest.
const SHORTEST_INTERVAL: Seconds = Seconds(1.0);
const LONGEST_INTERVAL: Seconds = Seconds(120.0);
/// However often jobs come and go, listings are this far apart on average, once a first `BURST` of them is used up.
const MEAN_INTERVAL: Seconds = Seconds(30.0);
const BURST: f64 = 20.0;

pub(super) struct ListingSchedule {
    /// When a job last came or went.
    last_change: Seconds,
    last_listing: Option<Seconds>,
    /// When the listings so far would have been over, had they been `MEAN_INTERVAL` apart.
    paid_until: Seconds,
}

impl ListingSchedule {
    pub(super) fn new(now: Seconds) -> Self {
        Self { last_change: now, last_listing: None, paid_until: now }
    }

    pub(super) fn note_change(&mut self, now: Seconds) {
        self.last_change = now;
    }

    pub(super) fn note_listing(&mut self, now: Seconds) {
        self.last_listing = Some(now);
        self.paid_until = (self.paid_until.max(now) + MEAN_INTERVAL).min(now + MEAN_INTERVAL * (BURST + 1.0));
    }

    /// A user waits for the listings that show the last jobs gone, so while the pool `is_closing` there is no mean to keep.
    pub(super) fn is_due(&self, is_closing: bool, now: Seconds) -> bool {
        let Some(listed) = self.last_listing else { return true };
        now - listed >= (listed - self.last_change).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
            && (is_closing || self.paid_until - now <= MEAN_INTERVAL * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_is_listed_seldom_however_often_it_changes() {
        let listings_in_an_hour = |change_every: u32| {
            let mut schedule = ListingSchedule::new(Seconds::ZERO);
            let mut listings = 0;
            for second in 0..3600 {
                let now = Seconds(second.into());
                if second % change_every == 0 {
                    schedule.note_change(now);
                }
                if schedule.is_due(false, now) {
                    schedule.note_listing(now);
                    listings += 1;
                }
            }
            listings
        };
        assert_eq!([1, 3600].map(listings_in_an_hour), [140, 37]);
    }
}
