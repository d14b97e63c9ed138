//! Which guests to pause because they hold up an owner's use of the disk.
//!
//! The idle disk class does nothing on most NVMe disks, and nothing for writes that go through the page cache. So guests
//! that keep a disk busy are paused while an owner waits for one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gleaner_model::{AttemptId, Seconds};

use crate::platform::clock::uptime;
use crate::platform::pressure;
use crate::run::Guests;

const LOOK_INTERVAL: Seconds = Seconds(1.0);
/// An owner is held up if it waits for a disk for this share of the time between two looks.
const STALLED: f64 = 0.2;
/// A guest keeps a disk busy if it moves this many bytes a second. That is a few hundred small reads or writes.
const BUSY_RATE: f64 = 1e6;
/// Guests go on once no owner has been held up for this long, which covers the gaps in a person's work.
const CALM: Seconds = Seconds(10.0);
/// A guest may have needed the disk only for a moment, so it goes on after this long in any case. That time grows by
/// `GROWTH` whenever it is paused again within `RELAPSE`.
const FIRST_PAUSE: Seconds = Seconds(30.0);
const LONGEST_PAUSE: Seconds = Seconds(1920.0);
const GROWTH: f64 = 4.0;
const RELAPSE: Seconds = Seconds(20.0);

#[derive(Default)]
pub(super) struct DiskLimiter {
    last_look: Look,
    /// When an owner was last held up.
    last_stall: Seconds,
    /// The latest pause of each guest that is paused, or has lately been.
    pauses: BTreeMap<AttemptId, Pause>,
}

/// The counters at one time. Those of groups and guests are read only while something on the machine waits for a disk.
#[derive(Default)]
struct Look {
    at: Seconds,
    machine_stall: Option<Seconds>,
    group_stalls: BTreeMap<PathBuf, Seconds>,
    guests_bytes: BTreeMap<AttemptId, u64>,
}

struct Pause {
    length: Seconds,
    end: Seconds,
}

impl DiskLimiter {
    /// The guests that are to be paused now.
    pub(super) fn check(&mut self, guests: &Guests) -> Vec<AttemptId> {
        let now = uptime();
        if now - self.last_look.at >= LOOK_INTERVAL {
            let busy_guests = self.look(guests, now);
            self.note(busy_guests, now);
        }
        self.paused(now)
    }

    /// If an owner has been held up since the last look, the guests that have kept a disk busy meanwhile.
    fn look(&mut self, guests: &Guests, now: Seconds) -> Option<Vec<AttemptId>> {
        let machine_stall = (!guests.is_empty()).then(pressure::machine_stall).flatten();
        let last = std::mem::replace(&mut self.last_look, Look { at: now, machine_stall, ..Look::default() });
        let seconds = now - last.at;
        let is_stalled = |before: Seconds, after: Seconds| after - before >= seconds * STALLED;
        if !is_stalled(last.machine_stall?, machine_stall?) {
            return None;
        }
        self.last_look.group_stalls = pressure::group_stalls();
        self.last_look.guests_bytes = guests.disk_bytes();
        let mut stalled =
            self.last_look.group_stalls.iter().filter(|&(group, &stall)| {
                last.group_stalls.get(group).is_some_and(|&before| is_stalled(before, stall))
            });
        stalled.find(|(group, _)| !pressure::is_gleaners(group))?;
        let is_busy = |&(attempt, bytes): &(&AttemptId, &u64)| {
            last.guests_bytes
                .get(attempt)
                .is_some_and(|&before| bytes.saturating_sub(before) as f64 >= BUSY_RATE * seconds.0)
        };
        Some(self.last_look.guests_bytes.iter().filter(is_busy).map(|(&attempt, _)| attempt).collect())
    }

    fn note(&mut self, busy_guests: Option<Vec<AttemptId>>, now: Seconds) {
        self.pauses.retain(|_, pause| now - pause.end < RELAPSE);
        if let Some(busy_guests) = busy_guests {
            self.last_stall = now;
            for attempt in busy_guests {
                let length = match self.pauses.get(&attempt) {
                    Some(pause) if pause.end > now => continue,
                    Some(pause) => (pause.length * GROWTH).min(LONGEST_PAUSE),
                    None => FIRST_PAUSE,
                };
                self.pauses.insert(attempt, Pause { length, end: now + length });
            }
        } else if now - self.last_stall >= CALM {
            for pause in self.pauses.values_mut() {
                pause.end = pause.end.min(now);
            }
        }
    }

    fn paused(&self, now: Seconds) -> Vec<AttemptId> {
        self.pauses.iter().filter(|(_, pause)| pause.end > now).map(|(&attempt, _)| attempt).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which one guest is paused and goes on, in turn, over ten minutes.
    fn changes(is_owner_held_up: impl Fn(u32) -> bool, needs_the_disk: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut limiter = DiskLimiter::default();
        let mut changes = Vec::new();
        for second in 100..700 {
            let was_paused = changes.len() % 2 == 1;
            let busy_guests = Vec::from_iter((!was_paused && needs_the_disk(second)).then_some(AttemptId(1)));
            limiter.note(is_owner_held_up(second).then_some(busy_guests), Seconds(second.into()));
            if limiter.paused(Seconds(second.into())).is_empty() == was_paused {
                changes.push(second);
            }
        }
        changes
    }

    #[test]
    fn a_guest_is_paused_only_while_both_it_and_an_owner_need_the_disk() {
        assert_eq!(changes(|second| (200..205).contains(&second), |_| true), [200, 214]);
        assert_eq!(changes(|_| false, |_| true), [0; 0]);
        assert_eq!(changes(|_| true, |_| false), [0; 0]);
    }

    #[test]
    fn under_a_busy_owner_one_that_seldom_needs_the_disk_goes_on_and_one_that_always_does_is_tried_ever_less() {
        assert_eq!(changes(|_| true, |second| second % 300 == 0), [300, 330, 600, 630]);
        assert_eq!(changes(|_| true, |_| true), [100, 130, 131, 251, 252]);
    }
}
