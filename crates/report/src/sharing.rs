//! Sweeps' terms, accounts and reservations, for people.

use gleaner_api::documents::{Queue, QueuedSweep, Sharing, Urgent};
use gleaner_model::{Moment, Seconds};
use jiff::tz::TimeZone;

use super::text::table;
use super::{Clock, count};

/// It completes "the sweep has".
pub fn terms(sharing: &Sharing) -> String {
    let parts = [
        Some(format!("priority {}", priority(sharing))),
        Some(format!("share {}", share(sharing))),
        sharing.limit.map(|limit| format!("a limit of {}", count(limit as usize, "slot"))),
        sharing.account.as_ref().map(|name| format!("the account {name}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// Empty if they are what every sweep has at first.
pub(super) fn unusual_terms(sharing: &Sharing) -> String {
    let Sharing { priority, risen_priority, share, deadline_factor, limit, account, urgent, .. } = sharing;
    let is_usual = (*priority, *risen_priority, *share, *deadline_factor, *urgent) == (0, 0, 1.0, 1.0, Urgent::No);
    if is_usual && limit.is_none() && account.is_none() {
        String::new()
    } else {
        format!("It has {}.\n", terms(sharing))
    }
}

fn priority(&Sharing { priority, risen_priority, urgent, .. }: &Sharing) -> String {
    let risen = (risen_priority > priority).then(|| format!(" (risen to {risen_priority})"));
    let urgent = (urgent != Urgent::No).then(|| format!(" (urgent: {urgent})"));
    [priority.to_string()].into_iter().chain(risen).chain(urgent).collect()
}

fn share(&Sharing { share, deadline_factor, .. }: &Sharing) -> String {
    let haste = (deadline_factor > 1.0).then(|| format!(" (times {deadline_factor:.1} for its deadline)"));
    share.to_string() + &haste.unwrap_or_default()
}

fn slots(held: u32, limit: Option<u32>) -> String {
    limit.map_or(held.to_string(), |limit| format!("{held} of at most {limit}"))
}

pub fn queue(queue: &Queue, zone: &TimeZone) -> String {
    let rows = queue.sweeps.iter().map(|QueuedSweep { name, sharing, .. }| {
        let (account, usage) = (sharing.account.clone().unwrap_or_default(), Seconds(sharing.usage).to_string());
        vec![name.clone(), priority(sharing), share(sharing), slots(sharing.slots, sharing.limit), usage, account]
    });
    let sweeps = match queue.sweeps.is_empty() {
        true => "No sweep is live.\n".into(),
        false => table(&["sweep", "priority", "share", "slots", "usage", "account"], rows),
    };
    Vec::from_iter([sweeps].into_iter().chain(accounts(queue)).chain(reservations(queue, zone))).join("\n")
}

pub fn accounts(queue: &Queue) -> Option<String> {
    let rows = queue.accounts.iter().map(|account| {
        let usage = Seconds(account.usage).to_string();
        vec![account.name.clone(), account.share.to_string(), slots(account.slots, account.limit), usage]
    });
    (!queue.accounts.is_empty()).then(|| table(&["account", "share", "slots", "usage"], rows))
}

pub fn reservations(queue: &Queue, zone: &TimeZone) -> Option<String> {
    let clock = Clock { now: Moment(queue.head.at), zone: zone.clone() };
    let rows = queue.reservations.iter().map(|reservation| {
        let at = |time| clock.at(Seconds(time), Seconds(reservation.until.max(-reservation.from)));
        let sweep = reservation.sweep.as_ref().map(|name| format!("the sweep {name}"));
        let whose = sweep.or(reservation.account.as_ref().map(|name| format!("the account {name}")));
        vec![reservation.host.clone(), at(reservation.from), at(reservation.until), whose.unwrap_or("no sweep".into())]
    });
    (!queue.reservations.is_empty()).then(|| table(&["host", "reserved from", "until", "for"], rows))
}
