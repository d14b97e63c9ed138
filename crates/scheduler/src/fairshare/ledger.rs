//! Which sweep gets the next free slot: by urgency, then priority, then its account's share, then its own.
//!
//! Shares are kept by weighted fair queueing, so they hold over time even on one slot. The weights follow usage over
//! the last days.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{Seconds, SweepId};

use super::{Quota, SharePolicy, UsageAccount};

/// While a sweep holds no slot, its priority rises by one in this time.
pub const RISE_EVERY: Seconds = Seconds(600.0);
/// A deadline adds at most this many times a sweep's share, and aims to be met with this margin.
const MOST_HASTE: f64 = 15.0;
const MARGIN: f64 = 1.05;
/// A lead is worked off over about this many tasks in a row.
const STINTS: f64 = 3.0;
const SHORTEST_STINT: Seconds = Seconds(0.001);

#[derive(Clone, Debug, Default)]
pub struct FairShare {
    sweeps: BTreeMap<SweepId, QueuePosition>,
    accounts: BTreeMap<String, UsageAccount>,
    /// Tabs are up to date as of this.
    now: Seconds,
}

/// One sweep's.
#[derive(Clone, Debug, Default)]
pub struct QueuePosition {
    pub terms: SharePolicy,
    pub tab: UsageAccount,
    /// Since it last held a slot, or had no use for one.
    pub waited: Seconds,
    /// It has no use for one, as in a pause.
    is_idle: bool,
    /// The slots that it has been given, and how long it has held them in all.
    taken: f64,
    spent: Seconds,
}

impl QueuePosition {
    pub fn risen_priority(&self) -> i32 {
        self.terms.priority.saturating_add((self.waited / RISE_EVERY) as i32)
    }

    /// A deadline adds this many times its share.
    pub fn haste(&self) -> f64 {
        self.tab.haste
    }

    pub fn could_hasten(&self) -> bool {
        self.tab.haste < MOST_HASTE
    }

    fn class(&self) -> (bool, i32) {
        (self.terms.preemption.is_some(), self.terms.priority)
    }
}

impl FairShare {
    pub fn place(&self, sweep: SweepId) -> Option<&QueuePosition> {
        self.sweeps.get(&sweep)
    }

    pub fn accounts(&self) -> &BTreeMap<String, UsageAccount> {
        &self.accounts
    }

    /// Takes in a sweep, or changes its terms. `usage` is what one that is taken in has had before.
    pub fn enter(&mut self, sweep: SweepId, terms: SharePolicy, usage: Seconds) {
        let old = self.sweeps.remove(&sweep);
        let mut place = old.unwrap_or(QueuePosition {
            tab: UsageAccount { usage, ..UsageAccount::default() },
            is_idle: true,
            ..QueuePosition::default()
        });
        (place.tab.quota, place.terms) = (terms.quota, terms);
        // It starts level with those that it competes with.
        let least = |leads: &mut dyn Iterator<Item = f64>| leads.reduce(f64::min).unwrap_or_default();
        let busy = || self.sweeps.values().filter(|other| !other.is_idle);
        let outer = least(&mut busy().map(|other| self.party(other).lead));
        let siblings = || busy().filter(|other| other.terms.account == place.terms.account);
        let (inner, has_siblings) = (least(&mut siblings().map(|other| other.tab.lead)), siblings().next().is_some());
        place.tab.lead = if place.terms.account.is_some() { inner } else { outer };
        if let Some(name) = place.terms.account.clone().filter(|_| !has_siblings) {
            self.accounts.entry(name).or_default().lead = outer;
        }
        self.sweeps.insert(sweep, place);
        self.add_up();
    }

    pub fn leave(&mut self, sweep: SweepId) {
        self.sweeps.remove(&sweep);
        self.add_up();
    }

    /// `usage` is what an account that is new here has had before.
    pub fn open_account(&mut self, name: String, quota: Quota, usage: Seconds) {
        self.accounts.entry(name).or_insert(UsageAccount { usage, ..UsageAccount::default() }).quota = quota;
    }

    /// No sweep may be in it.
    pub fn close_account(&mut self, name: &str) {
        self.accounts.remove(name);
    }

    /// The sweep is forecast to need this many times the time that it has left. Zero takes its haste away.
    pub fn hasten(&mut self, sweep: SweepId, lateness: f64) {
        if let Some(QueuePosition { tab, .. }) = self.sweeps.get_mut(&sweep) {
            // Its pace grows more slowly than its weight, but a power of 2 could swing to and fro for ever.
            tab.haste = ((1.0 + tab.haste) * (lateness * MARGIN).powf(1.5) - 1.0).clamp(0.0, MOST_HASTE);
        }
        self.add_up();
    }

    fn add_up(&mut self) {
        self.accounts.values_mut().for_each(|account| (account.held, account.haste) = (0.0, 0.0));
        for QueuePosition { terms, tab, .. } in self.sweeps.values() {
            if let Some(account) = terms.account.as_ref().and_then(|name| self.accounts.get_mut(name)) {
                (account.held, account.haste) = (account.held + tab.held, account.haste.max(tab.haste));
            }
        }
    }

    /// Charges each for the slots that it has held since the last call.
    pub fn advance(&mut self, now: Seconds) {
        let time = (now - self.now).max(Seconds::ZERO);
        self.now += time;
        self.accounts.values_mut().for_each(|account| account.advance(time));
        for place in self.sweeps.values_mut() {
            place.tab.advance(time);
            place.spent += time * place.tab.held;
            place.waited = if place.is_idle || place.tab.held > 0.0 { Seconds::ZERO } else { place.waited + time };
        }
    }

    pub fn hold(&mut self, sweep: SweepId, slots: f64, is_idle: bool) {
        let Some(place) = self.sweeps.get_mut(&sweep) else { return };
        let more = slots - std::mem::replace(&mut place.tab.held, slots);
        place.is_idle = is_idle;
        if slots > 0.0 {
            place.waited = Seconds::ZERO;
        }
        if let Some(account) = place.terms.account.as_ref().and_then(|name| self.accounts.get_mut(name)) {
            account.held += more;
        }
    }

    /// The one of those to ask next.
    pub fn first(&self, hungry: &[SweepId]) -> Option<SweepId> {
        if let [only] = hungry {
            return Some(*only);
        }
        let places = || hungry.iter().filter_map(|&sweep| Some((sweep, self.place(sweep)?)));
        // Waiting only ever draws a sweep level, or it would undo the shares of equals whose tasks are long.
        let (is_urgent, top) = places().map(|(_, place)| place.class()).max()?;
        // Slots that are held now will be for a while yet. Without counting that, sweeps would take all in turns.
        let stint =
            places().map(|(_, place)| place.spent * place.taken.max(1.0).recip()).fold(SHORTEST_STINT, Ord::max)
                * STINTS;
        let level = places().filter(|(_, place)| place.class().0 == is_urgent && place.risen_priority() >= top);
        let rank = |(_, place): &(_, &QueuePosition)| {
            (self.party(place).lead_after(stint), place.tab.lead_after(stint), Reverse(place.waited))
        };
        level.min_by_key(rank).map(|(sweep, _)| sweep)
    }

    /// The sweep is given slots, and now holds so many. Only those of its class that are `waiting` can claim them back.
    pub fn serve(&mut self, sweep: SweepId, held: f64, waiting: impl Fn(SweepId) -> bool) {
        self.sweeps.entry(sweep).and_modify(|place| place.taken += (held - place.tab.held).max(0.0));
        self.hold(sweep, held, false);
        let Some(place) = self.sweeps.get(&sweep).filter(|_| self.sweeps.len() > 1) else { return };
        let (outer, inner) = (self.party(place).lead, place.tab.lead);
        let (class, account) = (place.class(), place.terms.account.clone());
        let is_owed = |other: SweepId, place: &QueuePosition| place.class() == class && waiting(other);
        for (name, tab) in &mut self.accounts {
            let mut members = self.sweeps.iter().filter(|(_, place)| place.terms.account.as_ref() == Some(name));
            if !members.any(|(&other, place)| is_owed(other, place)) {
                tab.lead = tab.lead.max(outer);
            }
        }
        for (_, place) in self.sweeps.iter_mut().filter(|(other, place)| !is_owed(**other, place)) {
            match &place.terms.account {
                None => place.tab.lead = place.tab.lead.max(outer),
                own if *own == account => place.tab.lead = place.tab.lead.max(inner),
                Some(_) => {}
            }
        }
    }

    /// How many more slots its own limit leaves it, and its account's.
    pub fn allowances(&self, sweep: SweepId) -> [f64; 2] {
        let own = |place: &QueuePosition| {
            [place.tab.allowance(), self.account(place).map_or(f64::INFINITY, UsageAccount::allowance)]
        };
        self.place(sweep).map_or([f64::INFINITY; 2], own)
    }

    /// The widest task that it may start. One that is wider than a limit runs alone, as it could never run otherwise.
    pub fn widest(&self, sweep: SweepId) -> u32 {
        let tabs = self.place(sweep).into_iter().flat_map(|place| [&place.tab, self.party(place)]);
        tabs.filter(|tab| tab.held > 0.0).map(|tab| tab.allowance() as u32).min().unwrap_or(u32::MAX)
    }

    pub fn is_limited(&self, sweep: SweepId) -> bool {
        self.allowances(sweep).iter().any(|allowance| allowance.is_finite())
    }

    /// For a projection, which has no use for the past but as usage, and takes nobody to wait.
    pub(super) fn start_afresh(&mut self) {
        for place in self.sweeps.values_mut() {
            (place.tab.lead, place.tab.held, place.waited, place.spent) = Default::default();
        }
        self.accounts.values_mut().for_each(|account| (account.lead, account.held) = (0.0, 0.0));
    }

    fn account(&self, place: &QueuePosition) -> Option<&UsageAccount> {
        self.accounts.get(place.terms.account.as_ref()?)
    }

    /// A sweep with no account competes with accounts as if it were one.
    fn party<'a>(&'a self, place: &'a QueuePosition) -> &'a UsageAccount {
        self.account(place).unwrap_or(&place.tab)
    }
}
