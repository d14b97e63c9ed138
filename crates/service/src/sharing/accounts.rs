//! Sweeps' terms and accounts: changing them, and keeping their usage across restarts.

use std::ops::RangeInclusive;

use gleaner_api::documents::{AccountChange, NO_ACCOUNT, Queue, SharingChange, SweepStatus, Urgent};
use gleaner_model::{Seconds, SweepId};
use gleaner_scheduler::fairshare::{Preemption, Quota, SharePolicy};
use gleaner_spec::Problem;
use gleaner_store::{AccountRecord, StoreError, SweepRecord, UsageRecord};

use crate::core::Core;
use crate::submit::origin::check_name;
use crate::sweeps::control::is_over;
use crate::{Service, ServiceError, now};

const PRIORITIES: RangeInclusive<i32> = -1000..=1000;
const SHARES: RangeInclusive<f64> = 0.001..=1e6;
/// A crash loses at most this much of the usage.
const SAVE_EVERY: Seconds = Seconds(10.0);

pub(crate) fn changed_terms(old: &SharePolicy, change: &SharingChange) -> Result<SharePolicy, Problem> {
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

impl Service {
    pub async fn change_sharing(
        &self,
        record: SweepRecord,
        change: SharingChange,
    ) -> Result<SweepStatus, ServiceError> {
        let apply = move |core: &mut Core| {
            core.check_account(change.account.as_deref())?;
            let live = core.sweeps.get_mut(&record.id).filter(|live| live.last_standings.is_none() && !live.is_ending);
            let live = live.ok_or_else(|| is_over(&record))?;
            live.record.settings.terms = changed_terms(&live.record.settings.terms, &change)?;
            core.batch.sweeps().put(&live.record);
            core.show_terms(record.id);
            core.status(record.id).ok_or_else(|| is_over(&record))
        };
        // A revision that is under way would bring back the old terms.
        self.in_turn(async |service| service.change(apply).await).await
    }

    /// Opens it, if it is new.
    pub async fn change_account(&self, name: String, change: AccountChange) -> Result<Queue, ServiceError> {
        check_name(&name)?;
        if name == NO_ACCOUNT {
            return Err(Problem::new(format!("`{NO_ACCOUNT}` stands for no account"))
                .suggest("choose another name")
                .into());
        }
        self.change(move |core| {
            let old = core.dispatcher.ledger().accounts().get(&name).map(|account| account.quota).unwrap_or_default();
            let quota = changed_quota(old, change.share, change.limit)?;
            core.dispatcher.handle_account(name, quota, Seconds::ZERO, core.clock());
            core.save_usage();
            core.terms_changed += 1;
            Ok(core.queue())
        })
        .await
    }

    pub async fn remove_account(&self, name: String) -> Result<Queue, ServiceError> {
        let remove = move |core: &mut Core| {
            core.check_account(Some(&name))?;
            let is_its = |account: &Option<String>| account.as_ref() == Some(&name);
            if let Some(live) = core.sweeps.values().find(|live| is_its(&live.record.settings.terms.account)) {
                let problem = Problem::new(format!("the sweep {} is in the account {name}", live.record.name));
                return Err(ServiceError::Conflict(problem.suggest("move it out with `gleaner set --account none`")));
            }
            if let Some((host, _)) = core.bookings.iter().find(|(_, reservation)| is_its(&reservation.account)) {
                let problem = Problem::new(format!("{host} is reserved for the account {name}"));
                return Err(ServiceError::Conflict(problem.suggest("end that with `gleaner host release`")));
            }
            core.dispatcher.change_ledger(|ledger| ledger.close_account(&name), core.clock());
            core.batch.sharing().put_account(name, None);
            Ok(core.queue())
        };
        self.in_turn(async |service| service.change(remove).await).await
    }
}

impl Core {
    /// A mistyped name must not open an account, which would have a share of its own.
    pub(crate) fn check_account(&self, name: Option<&str>) -> Result<(), ServiceError> {
        let accounts = self.dispatcher.ledger().accounts();
        let Some(name) = name.filter(|&name| name != NO_ACCOUNT && !accounts.contains_key(name)) else { return Ok(()) };
        let unknown = Problem::new(format!("there is no account `{name}`"));
        Err(ServiceError::Unknown(match accounts.is_empty() {
            true => unknown.suggest("`gleaner account NAME` opens one"),
            false => unknown.suggest_among(name, accounts.keys().map(String::as_str)),
        }))
    }

    /// Tells the dispatcher.
    pub(crate) fn show_terms(&mut self, id: SweepId) {
        if let Some(SweepRecord { settings, usage, .. }) = self.sweeps.get(&id).map(|live| &live.record) {
            let usage = usage.map_or(Seconds::ZERO, |usage| usage.at(now()));
            self.dispatcher.handle_sharing(id, settings.terms.clone(), usage, self.clock());
            self.terms_changed += 1;
        }
    }

    pub(crate) fn recover_accounts(&mut self) -> Result<(), StoreError> {
        for (name, AccountRecord { quota, usage }) in self.service.store.sharing().accounts()? {
            self.dispatcher.handle_account(name, quota, usage.at(now()), self.clock());
        }
        Ok(())
    }

    pub(crate) fn tend_usage(&mut self) {
        if !self.sweeps.is_empty() && self.trouble.is_none() && self.clock() - self.usage_saved >= SAVE_EVERY {
            self.save_usage();
        }
    }

    pub(crate) fn save_usage(&mut self) {
        let (ledger, at) = (self.dispatcher.ledger(), now());
        for (name, account) in ledger.accounts() {
            self.batch.sharing().put_account(
                name.clone(),
                Some(AccountRecord { quota: account.quota, usage: UsageRecord(account.usage, at) }),
            );
        }
        for (place, live) in self.sweeps.iter_mut().filter_map(|(&id, live)| Some((ledger.place(id)?, live))) {
            live.record.usage = Some(UsageRecord(place.tab.usage, at));
            self.batch.sweeps().put(&live.record);
        }
        self.usage_saved = self.clock();
    }
}
