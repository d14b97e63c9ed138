//! The CPU time of guests: every descendant of any gleaner process, children included.
//!
//! Priority cannot tell guests from owners, because owners can be niced too.

use std::collections::BTreeMap;

use crate::snapshot::{Process, ProcessKey, Snapshot};

#[derive(Default)]
pub(crate) struct Guests {
    known: BTreeMap<ProcessKey, Process>,
    /// Time already counted for guests that have exited, which has yet to show in their parents.
    unsettled: f64,
}

impl Guests {
    /// CPU seconds that guests used since the previous snapshot.
    pub(crate) fn advance(&mut self, snapshot: &Snapshot) -> f64 {
        self.advance_under(snapshot, |process| process.gleaner)
    }

    /// CPU seconds used since the previous snapshot by the processes that `is_root` picks, and by their descendants.
    pub(crate) fn advance_under(&mut self, snapshot: &Snapshot, is_root: impl Fn(&Process) -> bool) -> f64 {
        let guests = snapshot.trees(is_root);
        let (mut own, mut reaped) = (0.0, 0.0);
        for guest in &guests {
            let before = self.known.remove(&guest.key()).unwrap_or_default();
            own += guest.own - before.own;
            reaped += guest.reaped - before.reaped;
        }
        // An exited child's whole time moves to its parent, but part of it was counted while it
        // ran. The move can show one snapshot late, as /proc is not read in an instant.
        let exited: f64 = self.known.values().map(|gone| gone.own + gone.reaped).sum();
        let fresh = reaped - self.unsettled - exited;
        self.unsettled = (-fresh).clamp(0.0, exited);
        self.known = guests.into_iter().map(|guest| (guest.key(), *guest)).collect();
        own + fresh.max(0.0)
    }

    pub(crate) fn contains(&self, process: &Process) -> bool {
        self.known.contains_key(&process.key())
    }
}
