//! Stopping guests where they are, and letting them go on.

use std::time::{Duration, Instant};

use gleaner_collectors::{Process, Sight, Snapshot};
use gleaner_model::AttemptId;
use rustix::process::{Signal, kill_process_group};

use super::{Guest, Guests};
use crate::family::{Family, signal_each};
use crate::guard::Guard;

/// A guest that is found asleep keeps this much of its appetite, so a moment's rest gives its CPU to no other.
const APPETITE_KEPT: f64 = 0.9;
/// A process can fork just as it is being stopped, so its family is listed again, up to this often.
const MOST_PASSES: usize = 5;

pub(super) struct Pause {
    since: Instant,
    members: Vec<Process>,
}

impl Guest {
    pub(super) fn paused_for(&self) -> Duration {
        self.paused_before + self.pause.as_ref().map_or(Duration::ZERO, |pause| pause.since.elapsed())
    }

    pub(super) fn wake(&mut self) {
        self.paused_before = self.paused_for();
        if let Some((pause, (leader, _))) = self.pause.take().zip(self.leader) {
            // Children first, so that no parent finds one stopped.
            signal_each(pause.members.iter().rev(), Signal::CONT);
            kill_process_group(leader, Signal::CONT).ok();
        }
    }
}

impl Guests {
    pub(crate) fn note_appetites(&self, sight: &Sight) {
        self.with_members(&sight.guests, |guest, members| {
            let threads: u32 = members.iter().filter_map(|member| sight.runnable.get(&member.pid)).sum();
            if guest.pause.is_none() {
                guest.appetite = (guest.appetite * APPETITE_KEPT).max(threads.into());
            }
        });
    }

    /// The threads that those which are not stopped want to run.
    pub(crate) fn appetite(&self) -> u32 {
        self.register().values().filter(|guest| guest.pause.is_none()).map(|guest| guest.appetite).sum::<f64>().round()
            as u32
    }

    /// Lets the oldest guests run that fit in so many CPUs, and stops the rest. With none, it stops even those that
    /// sleep. Those that are leaving must run. Says whether any is stopped, but for the `displaced`, which always are.
    pub(crate) fn confine(&self, limit: Option<u32>, displaced: &[AttemptId], guard: &mut Option<Guard>) -> bool {
        let mut register = self.register();
        let mut staying = Vec::from_iter(register.iter_mut().filter(|(_, guest)| guest.is_staying()));
        staying.sort_by_key(|(_, guest)| guest.leader.map(|(_, started)| started));
        let (mut left, mut due, mut is_any_stopped) = (limit.unwrap_or(u32::MAX), Vec::new(), false);
        for (&attempt, guest) in staying {
            let is_displaced = displaced.contains(&attempt);
            match left.checked_sub(guest.appetite.round() as u32).filter(|_| limit != Some(0) && !is_displaced) {
                Some(rest) => {
                    left = rest;
                    guest.wake();
                }
                None => {
                    is_any_stopped |= !is_displaced;
                    due.extend(guest.family(attempt).filter(|_| guest.pause.is_none()));
                }
            }
        }
        drop(register);
        if !is_any_stopped && displaced.is_empty() {
            *guard = None;
        } else if !due.is_empty() {
            *guard = guard.take().or_else(|| Guard::post().ok());
            (0..MOST_PASSES).find(|_| !self.pause(&due, guard));
        }
        is_any_stopped
    }

    /// Says whether it found a process that was not stopped yet.
    fn pause(&self, families: &[Family], guard: &mut Option<Guard>) -> bool {
        let sorted = Snapshot::take().map_or(vec![Vec::new(); families.len()], |all| Family::sort(families, &all));
        let (mut register, mut has_found) = (self.register(), false);
        for (family, mut members) in families.iter().zip(sorted) {
            let Some(guest) = register.get_mut(&family.attempt).filter(|guest| guest.is_staying()) else { continue };
            let pause = guest.pause.get_or_insert_with(|| Pause { since: Instant::now(), members: Vec::new() });
            members.retain(|member| pause.members.iter().all(|known| known.pid != member.pid));
            guard.iter_mut().for_each(|guard| guard.entrust(&members));
            kill_process_group(family.leader, Signal::STOP).ok();
            signal_each(&members, Signal::STOP);
            has_found |= !members.is_empty();
            pause.members.extend(members);
        }
        has_found
    }
}
