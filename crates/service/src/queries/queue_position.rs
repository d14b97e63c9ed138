//! Where each sweep stands among the others, as documents and in sentences.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gleaner_api::documents::{Account, Head, HostReservation, Queue, QueuedSweep, Sharing, Urgent, count};
use gleaner_model::{Moment, Seconds, SweepId};
use gleaner_scheduler::fairshare::{Preemption, QueuePosition, RISE_EVERY, Reservation, SharePolicy, UsageAccount};
use gleaner_store::SweepRecord;

use crate::core::Core;
use crate::{Service, ServiceError, now};

const MOST_HOSTS: usize = 5;
/// A sweep is often without a slot for a moment, and among equals for a task's length.
const BRIEF: Seconds = Seconds(1.0);
const BRIEF_AMONG_EQUALS: Seconds = Seconds::MINUTE;

impl Service {
    pub async fn queue(&self) -> Result<Queue, ServiceError> {
        self.call(|core| Ok(core.queue())).await
    }
}

/// One that is over has no place.
pub(crate) fn sharing(record: &SweepRecord, place: Option<&QueuePosition>) -> Sharing {
    let SharePolicy { priority, quota, account, preemption } = record.settings.terms.clone();
    Sharing {
        priority,
        risen_priority: place.map_or(priority, QueuePosition::risen_priority),
        share: quota.share,
        deadline_factor: 1.0 + place.map_or(0.0, QueuePosition::haste),
        limit: quota.limit,
        account,
        urgent: match preemption {
            None => Urgent::No,
            Some(Preemption::Suspend) => Urgent::Suspend,
            Some(Preemption::Evict) => Urgent::Evict,
        },
        slots: place.map_or(0, |place| place.tab.held as u32),
        usage: place.map(|place| place.tab.usage).or(record.usage.map(|usage| usage.at(now()))).unwrap_or_default().0,
    }
}

impl Core {
    pub(crate) fn queue(&self) -> Queue {
        let (ledger, at) = (self.dispatcher.ledger(), now());
        let mut sweeps = Vec::from_iter(self.sweeps.iter().map(|(&id, live)| QueuedSweep {
            number: id.0,
            name: live.record.name.clone(),
            sharing: sharing(&live.record, ledger.place(id)),
        }));
        sweeps.sort_by_key(|QueuedSweep { sharing, .. }| (sharing.urgent == Urgent::No, Reverse(sharing.priority)));
        let accounts = ledger.accounts().iter().map(|(name, UsageAccount { quota, usage, held, .. })| Account {
            name: name.clone(),
            share: quota.share,
            limit: quota.limit,
            slots: *held as u32,
            usage: usage.0,
        });
        let reservations = self.bookings.iter().map(|(host, reservation)| HostReservation {
            host: host.clone(),
            from: (reservation.from - at).0,
            until: (reservation.until - at).0,
            sweep: reservation.sweep.map(|sweep| self.name_of(sweep).into()),
            account: reservation.account.clone(),
        });
        Queue { head: Head::at(at), sweeps, accounts: accounts.collect(), reservations: reservations.collect() }
    }

    fn name_of(&self, sweep: SweepId) -> &str {
        self.sweeps.get(&sweep).map_or("a sweep that is over", |live| &live.record.name)
    }

    /// The other sweeps that want slots of its hosts.
    pub(crate) fn rivals(&self, id: SweepId) -> BTreeSet<SweepId> {
        let members = self.sweeps.get(&id).into_iter().flat_map(|live| &live.members);
        members.flat_map(|member| self.dispatcher.rivals(id, member.station)).collect()
    }

    fn rivals_with_slots(&self, id: SweepId) -> impl Iterator<Item = SweepId> {
        let has_slots =
            |&other: &SweepId| self.dispatcher.ledger().place(other).is_some_and(|place| place.tab.held > 0.0);
        self.rivals(id).into_iter().filter(has_slots)
    }

    /// What its forecast counts beside its own tasks and hosts.
    pub(crate) fn hindrances(&self, id: SweepId) -> Option<String> {
        let rivals = self.rivals(id);
        let is_endless = |other: &&SweepId| self.sweeps.get(other).is_some_and(|live| live.outlook.appetite.is_none());
        let endless = Vec::from_iter(rivals.iter().filter(is_endless).map(|&other| self.name_of(other))).join(", ");
        let caveat = if endless.is_empty() { endless } else { format!(" (taking {endless} never to end)") };
        let counted = [
            (!rivals.is_empty()).then(|| count(rivals.len(), "other sweep") + &caveat),
            self.dispatcher.ledger().is_limited(id).then(|| "its limit".into()),
            self.bars(id).next().map(|_| "reservations".into()),
        ];
        Some(Vec::from_iter(counted.into_iter().flatten()).join(" and ")).filter(|all| !all.is_empty())
    }

    /// Why it has no slot, if that is for others' sake.
    pub(crate) fn want_of_turn(&self, id: SweepId) -> Option<String> {
        let waited = self.dispatcher.ledger().place(id).filter(|place| place.waited > BRIEF)?.waited;
        let rivals = Vec::from_iter(self.rivals_with_slots(id).map(|other| self.name_of(other)));
        let taken = (!rivals.is_empty()).then(|| format!("its hosts' slots are taken by {}", rivals.join(", ")));
        self.explain_turn(id).into_iter().next().or(taken.filter(|_| waited > BRIEF_AMONG_EQUALS))
    }

    /// What keeps it from having more slots, in clauses.
    pub(crate) fn explain_turn(&self, id: SweepId) -> Vec<String> {
        let Some(place) = self.dispatcher.ledger().place(id) else { return Vec::new() };
        let reserved = self.bars(id).take(MOST_HOSTS).map(|(host, reservation)| self.explain_bar(host, reservation));
        let outranked = self.rivals_with_slots(id).filter_map(|other| self.explain_rank(place, other));
        let pledged = self.explain_pledges(id).take(MOST_HOSTS);
        self.explain_limit(id, place).into_iter().chain(outranked).chain(reserved).chain(pledged).collect()
    }

    fn explain_limit(&self, id: SweepId, QueuePosition { terms, .. }: &QueuePosition) -> Option<String> {
        let ledger = self.dispatcher.ledger();
        let slots = |limit: Option<u32>| Some(count(limit? as usize, "slot"));
        match (ledger.allowances(id), &terms.account) {
            ([0.0, _], _) => Some(format!("it is at its limit of {}", slots(terms.quota.limit)?)),
            ([_, 0.0], Some(name)) => Some(format!(
                "its account {name} is at its limit of {}",
                slots(ledger.accounts().get(name)?.quota.limit)?
            )),
            _ => None,
        }
    }

    fn explain_rank(&self, place: &QueuePosition, rival: SweepId) -> Option<String> {
        let (own, other, name) = (&place.terms, &self.dispatcher.ledger().place(rival)?.terms, self.name_of(rival));
        match (own.preemption, other.preemption) {
            (None, Some(_)) => Some(format!("the sweep {name} is urgent, and takes the slots that it needs")),
            (Some(_), None) => None,
            _ => (other.priority > place.risen_priority()).then(|| {
                format!(
                    "the sweep {name} goes first, with priority {}; its own is {}, and rises by 1 in each {RISE_EVERY} without a slot",
                    other.priority,
                    place.risen_priority()
                )
            }),
        }
    }

    /// The reservations of its hosts that are not for it, with what it calls each host.
    fn bars(&self, id: SweepId) -> impl Iterator<Item = (&str, &Reservation<Moment>)> {
        self.bookings.iter().filter_map(move |(name, reservation)| {
            let live = self.sweeps.get(&id).filter(|live| reservation.bars(id, &live.record.settings.terms))?;
            let is_it = |station| self.stations.get(station).is_some_and(|station| station.names.contains(name));
            let host = live.members.iter().position(|member| is_it(&member.station))?;
            Some((live.edition.sweep.hosts.get(host)?.name.as_str(), reservation))
        })
    }

    fn explain_bar(&self, host: &str, Reservation { from, until, sweep, account }: &Reservation<Moment>) -> String {
        let sweep = sweep.map(|sweep| format!(" for the sweep {}", self.name_of(sweep)));
        let whose = sweep.or(account.as_ref().map(|name| format!(" for the account {name}"))).unwrap_or_default();
        match *from - now() {
            wait if wait > Seconds::ZERO => {
                format!("the host {host} is reserved{whose} in {wait}, and starts only what should end before")
            }
            _ => format!("the host {host} is reserved{whose} for {} more", *until - now()),
        }
    }

    fn explain_pledges(&self, id: SweepId) -> impl Iterator<Item = String> {
        let hosts =
            self.sweeps.get(&id).into_iter().flat_map(|live| live.members.iter().zip(&live.edition.sweep.hosts));
        hosts.flat_map(move |(member, host)| {
            self.dispatcher.pledges_at(member.station).filter_map(move |pledge| {
                let task = self.sweeps.get(&pledge.sweep)?.edition.sweep.task(pledge.task).label();
                let (slots, whose) = (count(pledge.promise.width() as usize, "slot"), self.name_of(pledge.sweep));
                Some(format!(
                    "the host {} is gathering {slots} for {task} of the sweep {whose}, and starts only what should not delay that",
                    host.name
                ))
            })
        })
    }
}
