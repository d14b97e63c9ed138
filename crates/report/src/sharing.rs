//! Sweeps' share policies, accounts and reservations, for people.

use gleaner_api::documents::{Queue, QueuedSweep, Sharing, Urgent};
use gleaner_model::{Moment, Seconds};
use jiff::tz::TimeZone;

use crate::render::text::table;
use crate::{Clock, count};

/// A sweep's priority, share, limit and account, as words that complete "the sweep has".
pub fn share_policy(sharing: &Sharing) -> String {
    let parts = [
        Some(format!("priority {}", priority(sharing))),
        Some(format!("share {}", share(sharing))),
        sharing.limit.map(|limit| format!("a limit of {}", count(limit as usize, "slot"))),
        sharing.account.as_ref().map(|name| format!("the account {name}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// A sentence on the sweep's share policy, or nothing if that is what every sweep has at first.
pub(super) fn unusual_policy(sharing: &Sharing) -> String {
    let Sharing { priority, risen_priority, share, deadline_factor, limit, account, urgent, .. } = sharing;
    let is_usual = (*priority, *risen_priority, *share, *deadline_factor, *urgent) == (0, 0, 1.0, 1.0, Urgent::No);
    if is_usual && limit.is_none() && account.is_none() {
        String::new()
    } else {
        format!("It has {}.\n", share_policy(sharing))
    }
}

fn priority(&Sharing { priority, risen_priority, urgent, .. }: &Sharing) -> String {
    let mut text = priority.to_string();
    if risen_priority > priority {
        text += &format!(" (risen to {risen_priority})");
    }
    if urgent != Urgent::No {
        text += &format!(" (urgent: {urgent})");
    }
    text
}

fn share(&Sharing { share, deadline_factor, .. }: &Sharing) -> String {
    if deadline_factor > 1.0 {
        format!("{share} (times {deadline_factor:.1} for its deadline)")
    } else {
        share.to_string()
    }
}

fn slots(held: u32, limit: Option<u32>) -> String {
    limit.map_or(held.to_string(), |limit| format!("{held} of at most {limit}"))
}

pub fn queue(queue: &Queue, zone: &TimeZone) -> String {
    let rows = queue.sweeps.iter().map(|QueuedSweep { name, sharing, .. }| {
        let account = sharing.account.clone().unwrap_or_default();
        let usage = Seconds(sharing.usage).to_string();
        vec![name.clone(), priority(sharing), share(sharing), slots(sharing.slots, sharing.limit), usage, account]
    });
    let sweeps = if queue.sweeps.is_empty() {
        "No sweep is live.\n".into()
    } else {
        table(&["sweep", "priority", "share", "slots", "usage", "account"], rows)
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
