//! One round of giving free slots to sweeps, in the ledger's order.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{HostId, Seconds, SweepId};

use super::{Dispatcher, WorkerId};

/// The sweeps that have had their turn, and are waiting for a wide task to fit their account's limit, with its width.
type Earmarks = BTreeMap<SweepId, u32>;

impl Dispatcher {
    /// Asks the sweep that is first for an attempt until none has any. Gives the stations that have changed.
    pub(super) fn take_turns(&mut self, now: Seconds) -> BTreeSet<WorkerId> {
        self.settle_accounts(now);
        self.mind_reservations(now);
        let working = self.tenants.iter().filter(|(_, tenant)| tenant.is_working());
        let mut hungry = Vec::from_iter(working.map(|(&sweep, _)| sweep));
        let (mut stirred, mut earmarks) = (BTreeSet::new(), Earmarks::new());
        loop {
            stirred.extend(&self.changed);
            self.count_rooms(now);
            let Some(sweep) = self.ledger.first(&hungry) else { return stirred };
            let allowance = self.allowance(sweep, &earmarks);
            let attempt = self.engine_mut(sweep).and_then(|engine| {
                engine.handle_allowance(allowance);
                engine.poll_start(now)
            });
            if let Some(attempt) = attempt {
                self.start(sweep, attempt, now);
                self.charge(sweep, |other| hungry.contains(&other) || earmarks.contains_key(&other));
            } else if stirred.iter().filter_map(|&station| self.pledge(sweep, station, now)).count() == 0 {
                // With a fresh pledge it would have another turn, to fill the gap.
                hungry.retain(|&other| other != sweep);
                earmarks.extend(self.earmark(sweep).map(|width| (sweep, width)));
            }
        }
    }

    /// Brings the ledger up to date.
    pub(super) fn settle_accounts(&mut self, now: Seconds) {
        self.ledger.advance(now);
        for (&sweep, tenant) in &self.tenants {
            self.ledger.hold(sweep, tenant.held.into(), !tenant.is_working());
        }
    }

    fn charge(&mut self, sweep: SweepId, is_waiting: impl Fn(SweepId) -> bool) {
        let held = self.tenants.get(&sweep).map_or(0, |tenant| tenant.held);
        let pledges = || self.stations.values().flat_map(|station| station.pledges.values());
        let is_waiting = |other| is_waiting(other) || pledges().any(|pledge| pledge.sweep == other);
        self.ledger.serve(sweep, held.into(), is_waiting);
    }

    /// Otherwise the other sweeps of an account could keep it at its limit, and a wide task from ever starting.
    fn earmark(&self, sweep: SweepId) -> Option<u32> {
        let [own, account] = self.ledger.allowances(sweep);
        let tenant = self.tenants.get(&sweep).filter(|_| account.is_finite())?;
        let (engine, held) = (tenant.engine.as_ref()?, tenant.held);
        let wide = tenant.berths.iter().enumerate().filter_map(|(host, berth)| {
            let pledged = self.pledges_at(berth.station).find(|pledge| pledge.sweep == sweep);
            let task = pledged.map(|pledge| pledge.task).or_else(|| engine.held_up(HostId::new(host)))?;
            Some(engine.width(task, HostId::new(host)))
        });
        wide.filter(|&width| held == 0 || f64::from(width) <= own).max()
    }

    fn allowance(&self, sweep: SweepId, earmarks: &Earmarks) -> u32 {
        let account = |sweep| self.ledger.place(sweep).map(|place| &place.terms.account);
        let earmarked = earmarks.iter().filter(|&(&other, _)| account(other) == account(sweep));
        let left = |(_, &width): (_, &u32)| (self.ledger.allowances(sweep)[1] - f64::from(width)) as u32;
        earmarked.map(left).fold(self.ledger.widest(sweep), u32::min)
    }
}
