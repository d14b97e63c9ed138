//! How many CPUs guests may have, where priority does not settle that.
//!
//! Owners are held up if they keep more threads runnable than they get CPUs. Guests are to blame for as much of
//! that as they use themselves.

use std::collections::VecDeque;

use gleaner_collectors::Contention;

/// An owner must want a CPU at every look for this many seconds, so a blip stops nobody.
const WINDOW: f64 = 1.0;
const FEWEST_LOOKS: usize = 3;
/// The CPUs that rounding can seem to take from owners on two cores. It grows with their root.
const NOISE: f64 = 0.1;
/// Guests of the lowest priority still take over half of this share of what owners want.
const TOLERATED: f64 = 0.025;
/// A CPU counts as free though this much of it is used.
const BACKGROUND: f64 = 0.3;
/// There must be room for this many seconds before the limit is raised. That doubles whenever owners are back within
/// `RELAPSE`.
const LEAST_PATIENCE: f64 = 2.0;
const MOST_PATIENCE: f64 = 64.0;
const RELAPSE: f64 = 20.0;

#[derive(Default)]
pub(super) struct CpuLimiter {
    /// The CPUs that guests may have, or `None` while they may have them all.
    limit: Option<u32>,
    /// The latest looks, which cover `WINDOW`.
    window: VecDeque<Contention>,
    /// What owners lack even while CPUs are idle, as when they are pinned to others.
    stuck: f64,
    /// For how many seconds there must be room before the limit is raised.
    patience: f64,
    /// Since when there has been more room than the limit, and the least of it.
    calm: Option<(f64, u32)>,
    /// When the limit was last raised, unless it has been lowered since.
    raised: Option<f64>,
}

impl CpuLimiter {
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit
    }

    /// Notes that nobody was waiting for a CPU.
    pub(super) fn note_no_contention(&mut self) {
        self.window.clear();
        self.stuck = 0.0;
    }

    /// Takes in that owners have `left` so many CPUs. Says whether that settles it: no guest may run, and none could.
    pub(super) fn stays_closed_with(&mut self, left: f64) -> bool {
        let stays_closed = self.limit == Some(0) && left < BACKGROUND;
        if stays_closed {
            self.calm = None;
        }
        stays_closed
    }

    /// Takes in one look at how the CPUs were shared. `now` is in seconds, from any origin.
    pub(super) fn note(&mut self, contest: Contention, now: f64) {
        let Some(Contention { cpus, wanted, owners, ours, spare, .. }) = self.summed_with(contest) else { return };
        let lack = (f64::from(wanted) - owners).max(0.0);
        self.stuck = if spare > 0.5 { lack } else { self.stuck.min(lack) };
        let harm = (lack - self.stuck).min(ours);
        if harm > (NOISE * (f64::from(cpus) / 2.0).sqrt()).max(TOLERATED * f64::from(wanted)) {
            return self.lower(((ours - harm).round() as u32).min(self.limit.unwrap_or(cpus).saturating_sub(1)), now);
        }
        // The second term counts CPUs that another gleaner's guests have taken meanwhile.
        let room =
            ((ours + spare + BACKGROUND) as u32).max(cpus.saturating_sub(wanted.max((owners + BACKGROUND) as u32)));
        let (since, least) = self.calm.unwrap_or((now, room));
        self.calm = self.limit.filter(|&limit| room > limit).map(|_| (since, least.min(room)));
        if let Some((_, room)) = self.calm.take_if(|_| now - since >= self.patience) {
            self.limit = Some(room).filter(|&room| room < cpus);
            self.raised = Some(now);
            self.window.clear();
        }
    }

    fn lower(&mut self, limit: u32, now: f64) {
        let is_relapse = self.raised.take().map(|raised| now - raised < RELAPSE);
        self.patience = match is_relapse {
            Some(true) => (2.0 * self.patience).min(MOST_PATIENCE),
            Some(false) => LEAST_PATIENCE,
            None => self.patience.max(LEAST_PATIENCE),
        };
        self.limit = Some(limit);
        self.calm = None;
        self.window.clear();
    }

    /// The mean uses and the least demand in the window, once that is full.
    fn summed_with(&mut self, latest: Contention) -> Option<Contention> {
        self.window.push_back(latest);
        let length = |window: &VecDeque<Contention>| window.iter().map(|contest| contest.seconds).sum::<f64>();
        while self.window.len() > FEWEST_LOOKS && length(&self.window) - self.window[0].seconds >= WINDOW {
            self.window.pop_front();
        }
        let seconds = Some(length(&self.window)).filter(|&all| all >= WINDOW && self.window.len() >= FEWEST_LOOKS)?;
        let mean = |used: fn(&Contention) -> f64| self.window.iter().map(|one| used(one) * one.seconds / seconds).sum();
        Some(Contention {
            seconds,
            cpus: latest.cpus,
            wanted: self.window.iter().map(|contest| contest.wanted).min()?,
            owners: mean(|contest| contest.owners),
            ours: mean(|contest| contest.ours),
            spare: mean(|contest| contest.spare),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Eight CPUs full of guests. `served` gives what owners get, from their threads and the guests that run.
    /// Returns each change of the limit, with its second.
    fn changes(threads: impl Fn(f64) -> u32, served: impl Fn(f64, f64) -> f64) -> Vec<(u32, Option<u32>)> {
        let (mut limiter, mut changes) = (CpuLimiter::default(), Vec::new());
        for now in (1..=480).map(|look| f64::from(look) / 8.0) {
            let (before, wanted, guests) = (limiter.limit, threads(now), f64::from(limiter.limit.unwrap_or(8)));
            let owners = served(wanted.into(), guests);
            let ours = guests.min(8.0 - owners);
            limiter.note(Contention { seconds: 0.125, cpus: 8, wanted, owners, ours, spare: 8.0 - owners - ours }, now);
            changes.extend((limiter.limit != before).then_some((now as u32, limiter.limit)));
        }
        changes
    }

    fn equally(owners: f64, guests: f64) -> f64 {
        owners * (8.0 / (owners + guests)).min(1.0)
    }

    #[test]
    fn as_many_guests_as_needed_make_way_until_the_owner_has_gone() {
        let visit = |threads| move |now| if (10.0..30.0).contains(&now) { threads } else { 0 };
        assert_eq!(changes(visit(8), equally), [(10, Some(0)), (32, Some(1)), (35, None)]);
        assert_eq!(changes(visit(3), equally), [(10, Some(5)), (32, Some(6)), (35, None)]);
    }

    #[test]
    fn a_glance_settles_nothing_while_a_guest_runs_or_could() {
        let with_limit = |limit| CpuLimiter { limit, calm: Some((0.0, 1)), ..CpuLimiter::default() };
        assert!(!with_limit(Some(1)).stays_closed_with(0.0) && !with_limit(Some(0)).stays_closed_with(0.9));
        let mut limiter = with_limit(Some(0));
        assert!(limiter.stays_closed_with(0.1) && limiter.calm.is_none());
    }

    #[test]
    fn neither_blips_nor_owners_that_priority_serves_stop_anybody() {
        assert_eq!(changes(|now| if now % 2.0 < 0.7 { 8 } else { 0 }, equally), []);
        assert_eq!(changes(|_| 8, |owners, _| owners * 0.985), []);
    }

    #[test]
    fn owners_who_cannot_use_the_freed_cpus_stop_guests_only_once() {
        assert_eq!(changes(|_| 4, |_, _| 1.0), [(1, Some(4)), (4, Some(7))]);
    }

    #[test]
    fn an_owner_who_keeps_coming_back_is_soon_left_in_peace() {
        let changes = changes(|now| if now % 8.0 < 3.0 { 8 } else { 0 }, equally);
        assert!(matches!(changes.last(), Some((..20, Some(0)))), "{changes:?}");
    }
}
