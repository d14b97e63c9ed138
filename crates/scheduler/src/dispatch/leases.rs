//! Each attempt's own lease: for how long its agent may go on with it after last hearing from the service.
//!
//! The agent ends or drops an attempt whose lease has run out, so after that the task can go to another host. A lease
//! follows the time by which the attempt should be over. A host that is switched off therefore holds its tasks only
//! about as long as they would have taken, and one that works alone still gets through its queue.
//!
//! The service must never count on a shorter lease than the agent has. So a longer one counts as soon as it is sent,
//! and a shorter one only once the agent has confirmed it.

use gleaner_model::{AttemptId, Instruction, Renewal, Seconds, SweepId};

use super::ticket::Grip;
use super::{Assignment, Command, Dispatcher, Stage, Station, WorkerId};

/// A lease is this many times as long as its attempt should need to end, but not under the shortest.
const LEASE_FACTOR: f64 = 2.0;
const SHORTEST_LEASE: Seconds = Seconds(15.0 * Seconds::MINUTE.0);
/// Expectations change all the time. So a lease is given this much longer than it need be, and is shortened only when
/// it is too long by the second factor.
const HEADROOM: f64 = 1.1;
const TOO_LONG: f64 = 1.3;
/// A station's leases are reviewed this often, and later by this much for each of its tickets.
const REVIEW_EVERY: Seconds = Seconds(1.0);
const REVIEW_DELAY_A_TICKET: Seconds = Seconds(0.002);
const REVIEW_STORED_EVERY: Seconds = Seconds(10.0);
/// An agent needs this long to notice that a lease has ended, and to kill a task that ignores TERM.
const TIME_TO_KILL: Seconds = Seconds(5.0);
/// When a batch host's login machine goes away, its pilot jobs go on for up to this long.
const TIME_FOR_PILOTS: Seconds = Seconds(330.0);
const UNKNOWN: Seconds = Seconds(f64::INFINITY);

/// Where a station's tasks run, as far as leases depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Locality {
    /// On the service's own machine, which is never out of reach.
    Local,
    #[default]
    Remote,
    /// In batch jobs, on other machines than the agent's.
    Batch,
}

/// What the service knows of one attempt's lease.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lease {
    /// What the agent was last told, or zero if it may not have heard.
    told: Seconds,
    /// The longest that the agent may be going by.
    pub(super) longest: Seconds,
    /// The number of the latest renewal, and whether the agent has yet to confirm it.
    serial: u32,
    is_in_doubt: bool,
}

impl Lease {
    /// For an attempt that was sent before a restart, with a lease of at most this length.
    pub(super) fn at_most(longest: Seconds) -> Self {
        Self { longest, ..Self::default() }
    }

    /// A renewal that was on its way when the connection broke has to be sent again.
    pub(super) fn forget_unconfirmed(&mut self) {
        if self.is_in_doubt {
            self.told = Seconds::ZERO;
        }
    }
}

impl Assignment {
    /// The lease that goes with its order.
    pub fn lease(&self) -> Seconds {
        self.lease.told
    }
}

impl Station {
    /// The lease for an attempt that should be over after `end`.
    fn lease_for(&self, end: Seconds, headroom: f64) -> Seconds {
        (end * (LEASE_FACTOR * headroom)).max(SHORTEST_LEASE).min(self.lease)
    }
}

impl Dispatcher {
    pub fn handle_locality(&mut self, id: WorkerId, locality: Locality) {
        self.stations.entry(id).or_default().locality = locality;
    }

    /// The agent has taken in the renewal of that number.
    pub fn handle_renewed(&mut self, id: AttemptId, serial: u32) {
        if self.tickets.get(&id).is_some_and(|ticket| ticket.lease.serial == serial && ticket.lease.told.0 > 0.0) {
            self.amend(id, |ticket| {
                ticket.lease.longest = ticket.lease.told;
                ticket.lease.is_in_doubt = false;
            });
        }
    }

    /// From when the attempt cannot be running, if its station stays out of reach. `None` while that is connected.
    pub fn held_until(&self, ticket: &Assignment) -> Option<Seconds> {
        let station = self.stations.get(&ticket.worker).filter(|station| station.link.is_none())?;
        Some(station.disconnected + self.time_alone(ticket))
    }

    /// The longest that the attempt's processes can outlast the agent's last contact with the service.
    pub(super) fn time_alone(&self, ticket: &Assignment) -> Seconds {
        let grace = self.needs(ticket).and_then(|needs| needs.checkpoint_grace).unwrap_or_default();
        let lease = match self.stations.get(&ticket.worker) {
            Some(station @ Station { locality: Locality::Local, .. }) => ticket.lease.longest.max(station.lease),
            Some(Station { locality: Locality::Batch, .. }) => ticket.lease.longest + TIME_FOR_PILOTS,
            _ => ticket.lease.longest,
        };
        lease + grace + TIME_TO_KILL
    }

    /// The lease for a ticket that is about to be sent.
    pub(super) fn first_lease(&mut self, ticket: &Assignment, now: Seconds) -> Lease {
        let (time, share) = self.time_needed(ticket, now);
        let needs_own_lease = self.needs_own_lease(ticket);
        let station = self.stations.entry(ticket.worker).or_default();
        let wait = if ticket.stands_by() { station.queue_time } else { Seconds::ZERO };
        station.queue_time += time * share;
        let length = station.lease_for(if needs_own_lease { wait + time } else { UNKNOWN }, HEADROOM);
        Lease { told: length, longest: length, ..Lease::default() }
    }

    pub(super) fn review_leases(&mut self, now: Seconds) {
        let is_due =
            |station: &Station| station.link.is_some_and(|link| link.works_alone) && station.next_review <= now;
        for id in Vec::from_iter(self.stations.iter().filter(|(_, station)| is_due(station)).map(|(&id, _)| id)) {
            self.review_leases_at(id, now);
        }
        if self.next_stored_review <= now {
            self.next_stored_review = now + REVIEW_STORED_EVERY;
            for sweep in Vec::from_iter(self.tenants.keys().copied()) {
                self.shorten_stored_lease(sweep);
            }
        }
    }

    /// Goes through the station's attempts in the order in which it would run them alone.
    fn review_leases_at(&mut self, id: WorkerId, now: Seconds) {
        let ids = self.ids_at(id);
        let mut queue_time = Seconds::ZERO;
        for &attempt in &ids {
            let Some(&ticket) = self.tickets.get(&attempt) else { continue };
            if !matches!(ticket.stage, Stage::Queued | Stage::Running) {
                continue;
            }
            let (time, share) = self.time_needed(&ticket, now);
            let wait = if ticket.holds_slots() { Seconds::ZERO } else { queue_time };
            queue_time += time * share;
            // A sweep that is being planned anew knows no costs for the moment, and its leases stand meanwhile.
            if self.engine(ticket.sweep).is_some() {
                let end = if self.needs_own_lease(&ticket) { wait + time } else { UNKNOWN };
                self.renew(attempt, &ticket, end);
            }
        }
        let station = self.stations.entry(id).or_default();
        station.queue_time = queue_time;
        station.next_review = now + REVIEW_EVERY + REVIEW_DELAY_A_TICKET * ids.len() as f64;
    }

    /// Tells the agent a new lease, unless the present one suits an attempt that should be over after `end`.
    fn renew(&mut self, id: AttemptId, ticket: &Assignment, end: Seconds) {
        let Some(station) = self.stations.get(&ticket.worker) else { return };
        if (station.lease_for(end, 1.0)..=station.lease_for(end, TOO_LONG)).contains(&ticket.lease.told) {
            return;
        }
        let length = station.lease_for(end, HEADROOM);
        let serial = ticket.lease.serial.wrapping_add(1);
        let lease = Lease { told: length, longest: ticket.lease.longest.max(length), serial, is_in_doubt: true };
        self.amend(id, |ticket| ticket.lease = lease);
        self.tell(ticket.worker, Instruction::Renew(id, Renewal { serial, length }));
    }

    /// A short lease can cost work, so an attempt has one only where that could free its task for another host.
    fn needs_own_lease(&self, ticket: &Assignment) -> bool {
        let has_other_host = self.tenants.get(&ticket.sweep).is_some_and(|tenant| tenant.berths.len() > 1);
        has_other_host && self.waits_for_lease(ticket)
    }

    /// Whether the ticket's task would have to wait for the ticket's lease, were its station out of reach.
    fn waits_for_lease(&self, ticket: &Assignment) -> bool {
        !self.is_local(ticket.worker) && !self.may_copy(ticket) && !ticket.is_written_off()
    }

    fn is_local(&self, id: WorkerId) -> bool {
        self.stations.get(&id).is_some_and(|station| station.locality == Locality::Local)
    }

    /// How long the attempt should still take once it runs, and the share of its host's slots that it takes.
    fn time_needed(&self, ticket: &Assignment, now: Seconds) -> (Seconds, f64) {
        if self.is_local(ticket.worker) {
            return (UNKNOWN, 1.0);
        }
        let attempt = if let Grip::Attempt(attempt) = ticket.grip { Some(attempt) } else { None };
        let time =
            self.engine(ticket.sweep).and_then(|engine| engine.time_allowed(ticket.task, ticket.host, attempt, now));
        let capacity = self.berth(ticket.sweep, ticket.host).and_then(|berth| berth.capacity);
        let slots = capacity.map_or(1, |capacity| capacity.slots.max(1));
        (time.unwrap_or(UNKNOWN), f64::from(ticket.slots.max(1)) / f64::from(slots))
    }

    /// A restarted service knows only the longest of each sweep's leases, so that is stored before any passes it.
    pub(super) fn lengthen_stored_lease(&mut self, ticket: &Assignment) {
        let is_longer =
            self.tenants.get(&ticket.sweep).is_some_and(|tenant| ticket.lease.longest > tenant.stored_lease);
        if is_longer && self.waits_for_lease(ticket) {
            self.store_lease(ticket.sweep, ticket.lease.longest);
        }
    }

    fn shorten_stored_lease(&mut self, sweep: SweepId) {
        let waiting = self.assignments_of(sweep).filter(|(_, ticket)| self.waits_for_lease(ticket));
        let longest = waiting.map(|(_, ticket)| ticket.lease.longest).max().unwrap_or_default();
        if self.tenants.get(&sweep).is_some_and(|tenant| tenant.stored_lease > longest * TOO_LONG) {
            self.store_lease(sweep, longest);
        }
    }

    fn store_lease(&mut self, sweep: SweepId, length: Seconds) {
        if let Some(tenant) = self.tenants.get_mut(&sweep) {
            tenant.stored_lease = length;
        }
        // A batch of standby tickets has ever longer leases, of which only the last matters.
        self.commands.retain(|command| !matches!(command, Command::StoreLease(other, _) if *other == sweep));
        self.commands.push_back(Command::StoreLease(sweep, length));
    }
}
