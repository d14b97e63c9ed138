//! Where each sweep stands among the others, as documents and in sentences.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gleaner_api::documents::{Account, Head, HostReservation, Queue, QueuedSweep, Sharing, Urgent, count};
use gleaner_model::{Moment, Seconds, SweepId};
use gleaner_scheduler::fairshare::{Preemption, QueuePosition, RISE_EVERY, Reservation, SharePolicy, UsageAccount};
use gleaner_store::SweepRecord;

use super::View;
use crate::now;
use crate::sweeps::live::LiveSweep;

const MOST_HOSTS: usize = 5;
/// A sweep is often without a slot for a moment, and among equals for a task's length.
const BRIEF: Seconds = Seconds(1.0);
const BRIEF_AMONG_EQUALS: Seconds = Seconds::MINUTE;

/// A sweep that is over has no `position`.
pub(crate) fn sharing(record: &SweepRecord, position: Option<&QueuePosition>) -> Sharing {
    let SharePolicy { priority, quota, account, preemption } = record.settings.terms.clone();
    Sharing {
        priority,
        risen_priority: position.map_or(priority, QueuePosition::risen_priority),
        share: quota.share,
        deadline_factor: 1.0 + position.map_or(0.0, QueuePosition::deadline_boost),
        limit: quota.limit,
        account,
        urgent: match preemption {
            None => Urgent::No,
            Some(Preemption::Suspend) => Urgent::Suspend,
            Some(Preemption::Evict) => Urgent::Evict,
        },
        slots: position.map_or(0, |position| position.charges.held as u32),
        usage: position
            .map(|position| position.charges.usage)
            .or(record.usage.map(|usage| usage.at(now())))
            .unwrap_or_default()
            .0,
    }
}

pub(crate) fn queue_document(view: &View) -> Queue {
    let fair_share = view.dispatcher.fair_share();
    let at = now();
    let mut sweeps = Vec::from_iter(view.sweeps.iter().map(|live| QueuedSweep {
        number: live.id().0,
        name: live.name().into(),
        sharing: sharing(live.record(), fair_share.position(live.id())),
    }));
    sweeps.sort_by_key(|QueuedSweep { sharing, .. }| (sharing.urgent == Urgent::No, Reverse(sharing.priority)));
    let accounts = fair_share.accounts().iter().map(|(name, UsageAccount { quota, usage, held, .. })| Account {
        name: name.clone(),
        share: quota.share,
        limit: quota.limit,
        slots: *held as u32,
        usage: usage.0,
    });
    let reservations = view.reservations.iter().map(|(host, reservation)| HostReservation {
        host: host.clone(),
        from: (reservation.from - at).0,
        until: (reservation.until - at).0,
        sweep: reservation.sweep.map(|sweep| view.sweeps.name_of(sweep).into()),
        account: reservation.account.clone(),
    });
    Queue { head: Head::at(at), sweeps, accounts: accounts.collect(), reservations: reservations.collect() }
}

fn rivals_with_slots(view: &View, live: &LiveSweep) -> Vec<SweepId> {
    let has_slots =
        |&other: &SweepId| view.dispatcher.fair_share().position(other).is_some_and(|it| it.charges.held > 0.0);
    live.hosts().rivals(view.dispatcher).into_iter().filter(has_slots).collect()
}

/// What a sweep's forecast counts besides its own tasks and hosts.
pub(super) fn hindrances(view: &View, live: &LiveSweep) -> Option<String> {
    let mut counted =
        Vec::from_iter(rivals_in_words(view, &live.hosts().rivals_for_cpus(view.workers, view.dispatcher)));
    if view.dispatcher.fair_share().is_limited(live.id()) {
        counted.push("its limit".into());
    }
    if barring_reservations(view, live).next().is_some() {
        counted.push("reservations".into());
    }
    (!counted.is_empty()).then(|| counted.join(" and "))
}

pub(super) fn rivals_in_words(view: &View, rivals: &BTreeSet<SweepId>) -> Option<String> {
    let guessed = rivals.iter().filter_map(|&id| view.sweeps.get(id)).filter(|it| !it.forecaster().knows_demand());
    let guessed = Vec::from_iter(guessed.map(LiveSweep::name)).join(", ");
    let caveat = if guessed.is_empty() {
        guessed
    } else {
        format!(" (the length of {guessed} is not known yet, and is guessed)")
    };
    (!rivals.is_empty()).then(|| count(rivals.len(), "other sweep") + &caveat)
}

/// Why a sweep has no slot, if that is for the sake of others.
pub(super) fn explain_lack_of_turn(view: &View, live: &LiveSweep) -> Option<String> {
    let waited = view.dispatcher.fair_share().position(live.id()).filter(|position| position.waited > BRIEF)?.waited;
    if let Some(clause) = explain_turn(view, live).into_iter().next() {
        return Some(clause);
    }
    let rivals = Vec::from_iter(rivals_with_slots(view, live).into_iter().map(|other| view.sweeps.name_of(other)));
    (!rivals.is_empty() && waited > BRIEF_AMONG_EQUALS)
        .then(|| format!("its hosts' slots are taken by {}", rivals.join(", ")))
}

/// What keeps a sweep from having more slots, in clauses.
pub(super) fn explain_turn(view: &View, live: &LiveSweep) -> Vec<String> {
    let Some(position) = view.dispatcher.fair_share().position(live.id()) else { return Vec::new() };
    let mut clauses = Vec::from_iter(explain_limit(view, live.id(), &position.policy));
    clauses.extend(rivals_with_slots(view, live).into_iter().filter_map(|rival| explain_rank(view, position, rival)));
    for (host, reservation) in barring_reservations(view, live).take(MOST_HOSTS) {
        clauses.push(explain_reservation(view, host, reservation));
    }
    clauses.extend(explain_backfill(view, live).take(MOST_HOSTS));
    clauses
}

fn explain_limit(view: &View, id: SweepId, policy: &SharePolicy) -> Option<String> {
    let fair_share = view.dispatcher.fair_share();
    let slots = |limit: Option<u32>| Some(count(limit? as usize, "slot"));
    match (fair_share.allowances(id), &policy.account) {
        ([0.0, _], _) => Some(format!("it is at its limit of {}", slots(policy.quota.limit)?)),
        ([_, 0.0], Some(name)) => Some(format!(
            "its account {name} is at its limit of {}",
            slots(fair_share.accounts().get(name)?.quota.limit)?
        )),
        _ => None,
    }
}

/// `None` unless the rival goes before the sweep that has this `position`.
fn explain_rank(view: &View, position: &QueuePosition, rival: SweepId) -> Option<String> {
    let other = &view.dispatcher.fair_share().position(rival)?.policy;
    let name = view.sweeps.name_of(rival);
    match (position.policy.preemption, other.preemption) {
        (None, Some(_)) => Some(format!("the sweep {name} is urgent, and takes the slots that it needs")),
        (Some(_), None) => None,
        _ if other.priority <= position.risen_priority() => None,
        _ => Some(format!(
            "the sweep {name} goes first, with priority {}; its own is {}, and rises by 1 in each {RISE_EVERY} \
             without a slot",
            other.priority,
            position.risen_priority()
        )),
    }
}

/// The reservations of a sweep's hosts that are not for it, each with what the sweep calls the host.
fn barring_reservations<'a>(
    view: &'a View,
    live: &'a LiveSweep,
) -> impl Iterator<Item = (&'a str, &'a Reservation<Moment>)> {
    let barring = view.reservations.iter().filter(|(_, it)| it.bars(live.id(), &live.record().settings.terms));
    barring.filter_map(|(name, reservation)| {
        let is_it = |worker| view.workers.get(worker).is_some_and(|worker| worker.names().contains(name));
        let (host, _) = live.hosts().iter().find(|(_, host)| is_it(host.worker()))?;
        Some((live.hosts().name(host), reservation))
    })
}

fn explain_reservation(view: &View, host: &str, reservation: &Reservation<Moment>) -> String {
    let whose = match (reservation.sweep, &reservation.account) {
        (Some(sweep), _) => format!(" for the sweep {}", view.sweeps.name_of(sweep)),
        (None, Some(account)) => format!(" for the account {account}"),
        (None, None) => String::new(),
    };
    let wait = reservation.from - now();
    if wait > Seconds::ZERO {
        format!("the host {host} is reserved{whose} in {wait}, and starts only what should end before")
    } else {
        format!("the host {host} is reserved{whose} for {} more", reservation.until - now())
    }
}

/// A clause for each wide task that one of the sweep's hosts keeps slots free for.
fn explain_backfill(view: &View, live: &LiveSweep) -> impl Iterator<Item = String> {
    live.hosts().iter().flat_map(move |(id, host)| {
        view.dispatcher.backfill_heads_at(host.worker()).filter_map(move |head| {
            let owner = view.sweeps.get(head.sweep)?;
            Some(format!(
                "the host {} is gathering {} for {} of the sweep {}, and starts only what should not delay that",
                live.hosts().name(id),
                count(head.reservation.width() as usize, "slot"),
                owner.sweep().task(head.task).label(),
                owner.name()
            ))
        })
    })
}
