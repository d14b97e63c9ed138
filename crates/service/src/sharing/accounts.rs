//! Sweeps' share policies and accounts: changing them, and keeping their usage across restarts.

use std::ops::RangeInclusive;

use gleaner_api::documents::{AccountChange, NO_ACCOUNT, SharingChange, Urgent};
use gleaner_model::Seconds;
use gleaner_scheduler::dispatch::Dispatcher;
use gleaner_scheduler::fairshare::{Preemption, Quota, SharePolicy};
use gleaner_spec::Problem;
use gleaner_store::{AccountRecord, StoreError, SweepRecord, UsageRecord};
use tracing::info;

use crate::context::Context;
use crate::sharing::reservations::Reservations;
use crate::sweeps::LiveSweeps;
use crate::{ServiceError, now};

const PRIORITIES: RangeInclusive<i32> = -1000..=1000;
const SHARES: RangeInclusive<f64> = 0.001..=1e6;
/// A crash loses at most this much of the usage.
const SAVE_EVERY: Seconds = Seconds(10.0);

pub(crate) fn changed_policy(old: &SharePolicy, change: &SharingChange) -> Result<SharePolicy, Problem> {
    let priority = change.priority.unwrap_or(old.priority);
    if !PRIORITIES.contains(&priority) {
        return Err(Problem::new(format!("the priority {priority} is out of range")).suggest("give -1000 to 1000"));
    }
    Ok(SharePolicy {
        priority,
        quota: changed_quota(old.quota, change.share, change.limit)?,
        account: change.account.as_ref().or(old.account.as_ref()).filter(|&name| name != NO_ACCOUNT).cloned(),
        preemption: match change.urgent {
            None => old.preemption,
            Some(Urgent::No) => None,
            Some(Urgent::Suspend) => Some(Preemption::Suspend),
            Some(Urgent::Evict) => Some(Preemption::Evict),
        },
    })
}

fn changed_quota(old: Quota, share: Option<f64>, limit: Option<u32>) -> Result<Quota, Problem> {
    match share.unwrap_or(old.share) {
        share if SHARES.contains(&share) => Ok(Quota { share, limit: limit.or(old.limit).filter(|&limit| limit > 0) }),
        share => Err(Problem::new(format!("the share {share} is out of range")).suggest("give 0.001 to 1000000")),
    }
}

/// A mistyped name must not open an account, which would have a share of its own.
pub(crate) fn check_account(name: Option<&str>, dispatcher: &Dispatcher) -> Result<(), ServiceError> {
    let accounts = dispatcher.fair_share().accounts();
    let Some(name) = name.filter(|&name| name != NO_ACCOUNT && !accounts.contains_key(name)) else { return Ok(()) };
    let unknown = Problem::new(format!("there is no account `{name}`"));
    Err(ServiceError::Unknown(if accounts.is_empty() {
        unknown.suggest("`gleaner account NAME` opens one")
    } else {
        unknown.suggest_among(name, accounts.keys().map(String::as_str))
    }))
}

/// Keeps the dispatcher's fair-share ledger and the store in step. The accounts themselves are in that ledger.
pub(crate) struct Accounts {
    changes: u64,
    /// When usage was last journalled, by the dispatcher's clock.
    usage_saved: Seconds,
}

impl Accounts {
    pub(crate) fn recover(cx: &mut Context) -> Result<Self, StoreError> {
        for (name, AccountRecord { quota, usage }) in cx.store().sharing().accounts()? {
            cx.dispatcher.handle_account(name, quota, usage.at(now()), cx.clock());
        }
        Ok(Self { changes: 0, usage_saved: Seconds::ZERO })
    }

    /// How often an account or a sweep's share policy has changed, which makes forecasts stale.
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    /// Gives the dispatcher a sweep's share policy and past usage.
    pub(crate) fn apply_policy(&mut self, record: &SweepRecord, cx: &mut Context) {
        let usage = record.usage.map_or(Seconds::ZERO, |usage| usage.at(now()));
        cx.dispatcher.handle_share_policy(record.id, record.settings.terms.clone(), usage, cx.clock());
        self.changes += 1;
    }

    /// Opens the account, if it is new.
    pub(crate) fn change(
        &mut self,
        name: String,
        change: &AccountChange,
        sweeps: &mut LiveSweeps,
        cx: &mut Context,
    ) -> Result<(), Problem> {
        let old = cx.dispatcher.fair_share().accounts().get(&name).map(|account| account.quota).unwrap_or_default();
        let quota = changed_quota(old, change.share, change.limit)?;
        info!(account = %name, share = quota.share, limit = quota.limit, "account changed");
        cx.dispatcher.handle_account(name, quota, Seconds::ZERO, cx.clock());
        self.save_usage(sweeps, cx);
        self.changes += 1;
        Ok(())
    }

    pub(crate) fn remove(
        &mut self,
        name: String,
        sweeps: &LiveSweeps,
        reservations: &Reservations,
        cx: &mut Context,
    ) -> Result<(), ServiceError> {
        check_account(Some(&name), &cx.dispatcher)?;
        let is_it = |account: &Option<String>| account.as_ref() == Some(&name);
        if let Some(live) = sweeps.iter().find(|live| is_it(&live.record().settings.terms.account)) {
            let problem = Problem::new(format!("the sweep {} is in the account {name}", live.name()));
            return Err(ServiceError::Conflict(problem.suggest("move it out with `gleaner set --account none`")));
        }
        if let Some((host, _)) = reservations.iter().find(|(_, reservation)| is_it(&reservation.account)) {
            let problem = Problem::new(format!("{host} is reserved for the account {name}"));
            return Err(ServiceError::Conflict(problem.suggest("end that with `gleaner host release`")));
        }
        info!(account = %name, "account removed");
        cx.dispatcher.change_fair_share(|fair_share| fair_share.close_account(&name), cx.clock());
        cx.journal.writes().sharing().put_account(name, None);
        self.changes += 1;
        Ok(())
    }

    pub(crate) fn save_usage_if_due(&mut self, sweeps: &mut LiveSweeps, cx: &mut Context) {
        if !sweeps.is_empty() && !cx.journal.is_failing() && cx.clock() - self.usage_saved >= SAVE_EVERY {
            self.save_usage(sweeps, cx);
        }
    }

    /// Journals what each account and each sweep has used.
    pub(crate) fn save_usage(&mut self, sweeps: &mut LiveSweeps, cx: &mut Context) {
        let at = now();
        for (name, account) in cx.dispatcher.fair_share().accounts() {
            let record = AccountRecord { quota: account.quota, usage: UsageRecord(account.usage, at) };
            cx.journal.writes().sharing().put_account(name.clone(), Some(record));
        }
        for live in sweeps.iter_mut() {
            if let Some(position) = cx.dispatcher.fair_share().position(live.id()) {
                let usage = UsageRecord(position.charges.usage, at);
                live.update_record(cx, |record| record.usage = Some(usage));
            }
        }
        self.usage_saved = cx.clock();
    }
}
