//! Which sweep gets the next free slot: by urgency, then priority, then its account's share, then its own.
//!
//! Shares are kept by weighted fair queueing, so they hold over time even on one slot. The weights follow usage over
//! the last days.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{Seconds, SweepId};

use super::{Quota, SharePolicy};

/// While a sweep holds no slot, its priority rises by one in this time.
pub const RISE_EVERY: Seconds = Seconds(600.0);
/// A deadline adds at most this many times a sweep's share, and aims to be met with this margin.
const MOST_BOOST: f64 = 15.0;
const MARGIN: f64 = 1.05;
/// A lead in virtual time is worked off over about this many tasks in a row.
const LOOKAHEAD_TASKS: f64 = 3.0;
const SHORTEST_TASK: Seconds = Seconds(0.001);
/// Usage decays by half in this time.
const HALF_LIFE: Seconds = Seconds::DAY;
/// Usage well below this, for each share, hardly counts.
const NEGLIGIBLE_USAGE: Seconds = Seconds(12.0 * 3600.0);

/// The standing of every sweep and account in the queue for slots.
#[derive(Clone, Debug, Default)]
pub struct FairShare {
    sweeps: BTreeMap<SweepId, QueuePosition>,
    accounts: BTreeMap<String, UsageAccount>,
    /// The time up to which usage has been charged.
    now: Seconds,
}

/// One sweep's standing in the queue.
#[derive(Clone, Debug, Default)]
pub struct QueuePosition {
    pub policy: SharePolicy,
    pub charges: UsageAccount,
    /// The time since the sweep last held a slot, or had no use for one.
    pub waited: Seconds,
    /// Whether the sweep has no use for a slot, as in a pause.
    is_idle: bool,
    /// The slots that the sweep has been given, and how long it has held them in all.
    taken: f64,
    spent: Seconds,
}

impl QueuePosition {
    /// The sweep's priority, aged by its wait.
    pub fn risen_priority(&self) -> i32 {
        self.policy.priority.saturating_add((self.waited / RISE_EVERY) as i32)
    }

    /// How many times its share the sweep gets besides, to meet a deadline.
    pub fn deadline_boost(&self) -> f64 {
        self.charges.boost
    }

    /// Whether a deadline could raise the sweep's share further.
    pub fn can_boost_further(&self) -> bool {
        self.charges.boost < MOST_BOOST
    }

    /// Whether the sweep is urgent, and its priority. Shares count only within one class.
    fn class(&self) -> (bool, i32) {
        (self.policy.preemption.is_some(), self.policy.priority)
    }
}

impl FairShare {
    /// The sweep's standing, if it is in the queue.
    pub fn position(&self, sweep: SweepId) -> Option<&QueuePosition> {
        self.sweeps.get(&sweep)
    }

    pub fn accounts(&self) -> &BTreeMap<String, UsageAccount> {
        &self.accounts
    }

    /// Takes in a sweep, or changes its share policy. `usage` is what one that is taken in has had before.
    pub fn enter(&mut self, sweep: SweepId, terms: SharePolicy, usage: Seconds) {
        let old = self.sweeps.remove(&sweep);
        let mut position = old.unwrap_or(QueuePosition {
            charges: UsageAccount { usage, ..UsageAccount::default() },
            is_idle: true,
            ..QueuePosition::default()
        });
        position.charges.quota = terms.quota;
        position.policy = terms;
        // The sweep starts level with those that it competes with.
        let least = |times: &mut dyn Iterator<Item = f64>| times.reduce(f64::min).unwrap_or_default();
        let busy = || self.sweeps.values().filter(|other| !other.is_idle);
        let outer = least(&mut busy().map(|other| self.competitor(other).virtual_time));
        let siblings = || busy().filter(|other| other.policy.account == position.policy.account);
        let inner = least(&mut siblings().map(|other| other.charges.virtual_time));
        let has_siblings = siblings().next().is_some();
        position.charges.virtual_time = if position.policy.account.is_some() { inner } else { outer };
        if let Some(name) = position.policy.account.clone().filter(|_| !has_siblings) {
            self.accounts.entry(name).or_default().virtual_time = outer;
        }
        self.sweeps.insert(sweep, position);
        self.total_accounts();
    }

    pub fn leave(&mut self, sweep: SweepId) {
        self.sweeps.remove(&sweep);
        self.total_accounts();
    }

    /// Adds an account, or changes its quota. `usage` is what an account that is new here has had before.
    pub(crate) fn open_account(&mut self, name: String, quota: Quota, usage: Seconds) {
        self.accounts.entry(name).or_insert(UsageAccount { usage, ..UsageAccount::default() }).quota = quota;
    }

    /// Removes an account, which no sweep may be in.
    pub fn close_account(&mut self, name: &str) {
        self.accounts.remove(name);
    }

    /// Adjusts the share of a sweep that is forecast to need `lateness` times the time that it has left. Zero takes its
    /// extra share away.
    pub fn boost_for_deadline(&mut self, sweep: SweepId, lateness: f64) {
        if let Some(QueuePosition { charges: tab, .. }) = self.sweeps.get_mut(&sweep) {
            // A sweep's pace grows more slowly than its weight, but a power of 2 could swing to and fro for ever.
            tab.boost = ((1.0 + tab.boost) * (lateness * MARGIN).powf(1.5) - 1.0).clamp(0.0, MOST_BOOST);
        }
        self.total_accounts();
    }

    /// Works out each account's slots and deadline boost from those of its sweeps.
    fn total_accounts(&mut self) {
        for account in self.accounts.values_mut() {
            account.held = 0.0;
            account.boost = 0.0;
        }
        for QueuePosition { policy: terms, charges: tab, .. } in self.sweeps.values() {
            if let Some(account) = terms.account.as_ref().and_then(|name| self.accounts.get_mut(name)) {
                account.held += tab.held;
                account.boost = account.boost.max(tab.boost);
            }
        }
    }

    /// Charges each sweep and account for the slots that it has held since the last call.
    pub fn advance(&mut self, now: Seconds) {
        let time = (now - self.now).max(Seconds::ZERO);
        self.now += time;
        for account in self.accounts.values_mut() {
            account.advance(time);
        }
        for position in self.sweeps.values_mut() {
            position.charges.advance(time);
            position.spent += time * position.charges.held;
            position.waited =
                if position.is_idle || position.charges.held > 0.0 { Seconds::ZERO } else { position.waited + time };
        }
    }

    /// Notes how many slots the sweep holds, and whether it has no use for more.
    pub fn hold(&mut self, sweep: SweepId, slots: f64, is_idle: bool) {
        let Some(position) = self.sweeps.get_mut(&sweep) else { return };
        let more = slots - std::mem::replace(&mut position.charges.held, slots);
        position.is_idle = is_idle;
        if slots > 0.0 {
            position.waited = Seconds::ZERO;
        }
        if let Some(account) = position.policy.account.as_ref().and_then(|name| self.accounts.get_mut(name)) {
            account.held += more;
        }
    }

    /// Which of the `candidates` gets the next slot.
    pub fn first(&self, candidates: &[SweepId]) -> Option<SweepId> {
        if let [only] = candidates {
            return Some(*only);
        }
        let positions = || candidates.iter().filter_map(|&sweep| Some((sweep, self.position(sweep)?)));
        // Waiting only ever draws a sweep level, or it would undo the shares of equals whose tasks are long.
        let (is_urgent, top) = positions().map(|(_, position)| position.class()).max()?;
        // Slots that are held now will be for a while yet. Without counting that, sweeps would take all in turns.
        let lookahead = positions()
            .map(|(_, position)| position.spent * position.taken.max(1.0).recip())
            .fold(SHORTEST_TASK, Ord::max)
            * LOOKAHEAD_TASKS;
        let level =
            positions().filter(|(_, position)| position.class().0 == is_urgent && position.risen_priority() >= top);
        let rank = |(_, position): &(_, &QueuePosition)| {
            (
                self.competitor(position).virtual_time_after(lookahead),
                position.charges.virtual_time_after(lookahead),
                Reverse(position.waited),
            )
        };
        level.min_by_key(rank).map(|(sweep, _)| sweep)
    }

    /// Notes that the sweep is given slots, and now holds `held`. Only the sweeps of its class that are `waiting` can
    /// claim them back; the others' virtual time is brought up to its own.
    pub fn serve(&mut self, sweep: SweepId, held: f64, waiting: impl Fn(SweepId) -> bool) {
        if let Some(position) = self.sweeps.get_mut(&sweep) {
            position.taken += (held - position.charges.held).max(0.0);
        }
        self.hold(sweep, held, false);
        let Some(position) = self.sweeps.get(&sweep).filter(|_| self.sweeps.len() > 1) else { return };
        let outer = self.competitor(position).virtual_time;
        let inner = position.charges.virtual_time;
        let class = position.class();
        let account = position.policy.account.clone();
        let is_owed = |other: SweepId, position: &QueuePosition| position.class() == class && waiting(other);
        for (name, charges) in &mut self.accounts {
            let mut members = self.sweeps.iter().filter(|(_, position)| position.policy.account.as_ref() == Some(name));
            if !members.any(|(&other, position)| is_owed(other, position)) {
                charges.virtual_time = charges.virtual_time.max(outer);
            }
        }
        for (_, position) in self.sweeps.iter_mut().filter(|(other, position)| !is_owed(**other, position)) {
            match &position.policy.account {
                None => position.charges.virtual_time = position.charges.virtual_time.max(outer),
                own if *own == account => position.charges.virtual_time = position.charges.virtual_time.max(inner),
                Some(_) => {}
            }
        }
    }

    /// How many more slots the sweep's own limit leaves it, and how many its account's.
    pub fn allowances(&self, sweep: SweepId) -> [f64; 2] {
        let own = |position: &QueuePosition| {
            [position.charges.allowance(), self.account(position).map_or(f64::INFINITY, UsageAccount::allowance)]
        };
        self.position(sweep).map_or([f64::INFINITY; 2], own)
    }

    /// The widest task that the sweep may start. One that is wider than a limit runs alone, as it could never run
    /// otherwise.
    pub fn widest(&self, sweep: SweepId) -> u32 {
        let limited =
            self.position(sweep).into_iter().flat_map(|position| [&position.charges, self.competitor(position)]);
        limited.filter(|charges| charges.held > 0.0).map(|charges| charges.allowance() as u32).min().unwrap_or(u32::MAX)
    }

    pub fn is_limited(&self, sweep: SweepId) -> bool {
        self.allowances(sweep).iter().any(|allowance| allowance.is_finite())
    }

    /// Forgets all but usage, for a projection, which takes nobody to wait.
    pub(super) fn reset(&mut self) {
        for position in self.sweeps.values_mut() {
            position.charges.virtual_time = 0.0;
            position.charges.held = 0.0;
            position.waited = Seconds::ZERO;
            position.spent = Seconds::ZERO;
        }
        for account in self.accounts.values_mut() {
            account.virtual_time = 0.0;
            account.held = 0.0;
        }
    }

    fn account(&self, position: &QueuePosition) -> Option<&UsageAccount> {
        self.accounts.get(position.policy.account.as_ref()?)
    }

    /// What the sweep competes as: its account, or itself if it has none.
    fn competitor<'a>(&'a self, position: &'a QueuePosition) -> &'a UsageAccount {
        self.account(position).unwrap_or(&position.charges)
    }
}

/// What is left of usage after that time.
pub fn decayed(usage: Seconds, time: Seconds) -> Seconds {
    usage * (-time.0.max(0.0) / HALF_LIFE.0).exp2()
}

/// What one sweep or account has had, set against its share.
#[derive(Clone, Debug, Default)]
pub struct UsageAccount {
    pub quota: Quota,
    /// The slot-seconds used, which decay.
    pub usage: Seconds,
    /// The slots held now. Only a projection has parts of one.
    pub held: f64,
    /// How many times its share it gets besides, to meet a deadline.
    boost: f64,
    /// The virtual time of fair queueing: the slot-seconds that it has had for each unit of weight, and those that it
    /// passed up. Only differences matter.
    virtual_time: f64,
}

impl UsageAccount {
    /// The weight in fair queueing. Those whose usage is in proportion to their shares are weighed by those alone, so
    /// that is where they settle. The root lets one that has had much go on slowly, and not wait until a newcomer has
    /// caught up.
    fn weight(&self) -> f64 {
        self.quota.share * (1.0 + self.boost) / (1.0 + self.usage / (NEGLIGIBLE_USAGE * self.quota.share)).sqrt()
    }

    fn advance(&mut self, time: Seconds) {
        self.virtual_time += self.held * time.0 / self.weight();
        let lifetime = HALF_LIFE * std::f64::consts::LOG2_E;
        self.usage = decayed(self.usage, time) + lifetime * (self.held * -(-(time / lifetime)).exp_m1());
    }

    /// The virtual time if the slots held now were kept for `time`. The least goes first.
    fn virtual_time_after(&self, time: Seconds) -> Seconds {
        Seconds(self.virtual_time + self.held * time.0 / self.weight())
    }

    /// How many more slots the limit allows.
    fn allowance(&self) -> f64 {
        self.quota.limit.map_or(f64::INFINITY, |limit| (f64::from(limit) - self.held).max(0.0))
    }
}
