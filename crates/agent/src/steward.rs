//! The agent's rounds on the owners' behalf: whether guests are welcome, and to how many CPUs and how much memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gleaner_collectors::{Banner, Lookout, Snapshot};
use gleaner_model::Seconds;
use gleaner_protocol::{Exit, Unavailability};

use super::away::Requests;
use super::clock::{thread_time, uptime};
use super::disk;
use super::guard::Guard;
use super::house::{House, State};
use super::memory::Supply;
use super::yielding::Governor;

/// Between rounds: while guests may hold owners up, while they only need memory, and with none running.
const WARY: Duration = Duration::from_millis(125);
const BUSY: Duration = Duration::from_millis(250);
const IDLE: Duration = Duration::from_millis(750);
/// Rounds take at most one part in so many of a CPU.
const THRIFT: u32 = 30;
const CHECK_DISKS_EVERY: Seconds = Seconds(2.0);

pub(super) struct Steward {
    /// Only where priority does not protect owners.
    lookout: Option<Lookout>,
    /// Those that guests may run on, once that is known.
    cpus: u32,
    governor: Governor,
    guard: Option<Guard>,
    banner: Banner,
    requests: Requests,
    disks_checked: Seconds,
}

impl Steward {
    pub(super) fn new(has_priority: bool) -> Self {
        Self {
            lookout: (!has_priority).then(Lookout::default),
            cpus: 0,
            governor: Governor::default(),
            guard: None,
            banner: Banner::default(),
            requests: Requests::new(),
            disks_checked: Seconds::ZERO,
        }
    }

    /// Returns the time until the next round.
    pub(super) fn make_round(&mut self, house: &Arc<House>) -> Duration {
        let (began, guests, has_guests) = (thread_time(), &house.guests, !house.guests.is_empty());
        let (terms, came) = house.state().terms.clone();
        let is_out_of_hours = terms.closed.iter().any(|&(from, to)| (from..to).contains(&(uptime() - came)));
        let request = terms.batch.is_none().then(|| self.requests.current()).flatten();
        if let Some(reason) = &request {
            guests.attempts(|_| true).into_iter().for_each(|id| guests.evict(id, reason, Duration::MAX));
        } else if is_out_of_hours {
            let saving = guests.attempts(|guest| guest.order.checkpoint.is_some());
            saving.into_iter().for_each(|id| guests.evict(id, "the host's available hours are over", Duration::MAX));
        }
        let is_wary = self.watch_owners(house, has_guests && !is_out_of_hours);
        let limit = if is_out_of_hours { Some(0) } else { self.governor.limit };
        let displaced = house.state().docket.displaced(terms.slots);
        let is_any_stopped = guests.confine(limit, &displaced, &mut self.guard);
        self.banner.show(guests.appetite());
        keep_reserve(house, Supply::read(terms.reserve).filter(|_| terms.batch.is_none()));
        self.check_disks(house);

        let mut state = house.state();
        // Newer terms have a round of their own coming, and nothing may start before it.
        if state.terms.1 == came {
            state.docket.slots = if is_any_stopped { 0 } else { terms.slots.min(limit.unwrap_or(u32::MAX)) };
            let closure = closure(&state, request, is_out_of_hours, limit, !guests.is_empty());
            house.set_closure(&mut state, closure);
        }
        // The agent competes with owners too, and guests that are all stopped can do no harm.
        let wait = match (guests.is_empty() || limit == Some(0), is_wary) {
            (true, _) => IDLE,
            (false, true) => WARY,
            (false, false) => BUSY,
        };
        wait.max((thread_time().saturating_sub(began) * THRIFT).min(IDLE))
    }

    /// Says whether that needs doing.
    fn watch_owners(&mut self, house: &House, has_guests: bool) -> bool {
        let Some(lookout) = &mut self.lookout else { return false };
        let is_limited = self.governor.limit.is_some();
        if !(is_limited || has_guests && Lookout::is_anyone_waiting(self.cpus)) {
            lookout.rest();
            self.governor.rest();
        } else if let Ok(sight) = lookout.look() {
            house.guests.note_appetites(&sight);
            if let Some(contest) = sight.contest {
                self.cpus = contest.cpus;
                self.governor.note(contest, sight.guests.at);
            }
        }
        is_limited || has_guests
    }

    /// It keeps the count of kills fresh too. Disks are a chore, because a file server that hangs must not hold up the rounds.
    fn check_disks(&mut self, house: &Arc<House>) {
        let mut state = house.state();
        if state.disks.is_being_checked || uptime() - self.disks_checked < CHECK_DISKS_EVERY {
            return;
        }
        (state.disks.is_being_checked, self.disks_checked) = (true, uptime());
        state.kills.has_just_happened();
        let (own, before) = (house.clone(), state.disks.full.clone());
        let folders = Vec::from_iter(state.record.folders.values().map(PathBuf::from));
        house.later(move || {
            let still = before.clone().filter(|folder| !disk::has_room(folder));
            let full = still.or_else(|| folders.into_iter().find(|folder| disk::is_full(folder)));
            let disks = &mut own.state().disks;
            disks.is_being_checked = false;
            if disks.full == before {
                disks.full = full;
            }
        });
    }
}

fn keep_reserve(house: &House, supply: Option<Supply>) {
    let guests = &house.guests;
    house.state().budget.note(supply);
    let Some(supply) = supply.filter(|supply| supply.room < 0 && !guests.is_empty()) else { return };
    let lodgers = Snapshot::take().map_or(Vec::new(), |snapshot| guests.lodgers(&snapshot));
    // With half of the reserve gone, there is no time for checkpoints.
    let time = if supply.room < -supply.reserve / 2 { Duration::ZERO } else { Duration::MAX };
    lodgers.iter().filter(|lodger| lodger.is_leaving).for_each(|lodger| guests.evict(lodger.order.attempt, "", time));
    let evictions = house.state().budget.evictions(lodgers);
    for (attempt, exit) in evictions {
        match exit {
            Exit::Evicted(reason) => guests.evict(attempt, &reason, time),
            exit => guests.stop(attempt, exit),
        }
    }
}

fn closure(
    state: &State,
    request: Option<String>,
    is_out_of_hours: bool,
    limit: Option<u32>,
    has_guests: bool,
) -> Option<Unavailability> {
    let expected = |reason: &str| Unavailability { reason: reason.into(), is_scheduled: true };
    let sudden = |reason| Unavailability { reason, is_scheduled: false };
    let want = || state.disks.full.as_deref().map(disk::complaint).or_else(|| state.budget.want(has_guests));
    (request.map(sudden))
        .or_else(|| is_out_of_hours.then(|| expected(Unavailability::OUT_OF_HOURS)))
        .or_else(|| want().map(sudden))
        // The service then takes back what is queued here, and may find it another host.
        .or_else(|| (limit == Some(0) && !has_guests).then(|| expected("its owners need every CPU")))
}
