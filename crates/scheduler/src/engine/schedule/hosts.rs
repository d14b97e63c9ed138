//! The sweep's hosts: what each can do now, and which of them the sweep holds back from.

use std::collections::BTreeSet;

use gleaner_model::{HostId, Needs, ProgramId, Seconds};
use gleaner_predict::{Capacity, Pool};

/// Tasks that were put off are looked at again once their host is expected to stay up this much longer.
const MUCH_LONGER: Seconds = Seconds(1800.0);

#[derive(Clone, Debug)]
pub(in crate::engine) struct Hosts {
    pool: Pool,
    /// Hosts that the first plan left out as too unpredictable. They take work only if they clearly help.
    unreliable: BTreeSet<HostId>,
    /// Hosts that a frugal sweep does without, or `None` until it has been able to choose.
    spared: Option<BTreeSet<HostId>>,
    /// Programs that a host refused and another ran.
    missing_programs: BTreeSet<(HostId, ProgramId)>,
    /// The slots of the hosts that are usable and not spared.
    slots_in_use: usize,
    /// For each host, when it was estimated and how long it should stay up. Empty unless some host goes off.
    estimates: Vec<EstimateTimes>,
    /// The usable hosts by `EstimateTimes::safe_until`. Empty unless some host goes off.
    by_safety: BTreeSet<(Seconds, HostId)>,
}

/// Times on the engine's clock.
#[derive(Clone, Copy, Debug, Default)]
struct EstimateTimes {
    /// When the host's capacity was estimated. The times of its outlook count from this.
    made: Seconds,
    /// A task that would end later is at risk.
    safe_until: Seconds,
    /// The earliest that `safe_until` has been since tasks that were put off were last looked at.
    looked_at: Seconds,
}

impl Hosts {
    /// With none of so many hosts usable yet.
    pub fn new(hosts: usize) -> Self {
        Self {
            pool: Pool(vec![None; hosts]),
            unreliable: BTreeSet::new(),
            spared: None,
            missing_programs: BTreeSet::new(),
            slots_in_use: 0,
            estimates: Vec::new(),
            by_safety: BTreeSet::new(),
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// `None` while the host cannot be used.
    pub fn capacity(&self, host: HostId) -> Option<&Capacity> {
        self.pool.get(host)
    }

    pub fn usable(&self) -> impl Iterator<Item = HostId> {
        self.pool.usable().map(|(host, _)| host)
    }

    /// The number of slots that a task with those needs takes on the host.
    pub fn width(&self, host: HostId, needs: &Needs) -> u32 {
        self.capacity(host).and_then(|capacity| capacity.width(needs)).unwrap_or(1)
    }

    pub(crate) fn slots_in_use(&self) -> usize {
        self.slots_in_use
    }

    pub(crate) fn is_unreliable(&self, host: HostId) -> bool {
        self.unreliable.contains(&host)
    }

    pub fn is_spared(&self, host: HostId) -> bool {
        self.spared.as_ref().is_some_and(|spared| spared.contains(&host))
    }

    /// Whether a frugal sweep has chosen its hosts.
    pub(crate) fn has_chosen(&self) -> bool {
        self.spared.is_some()
    }

    pub fn lacks(&self, host: HostId, program: ProgramId) -> bool {
        self.missing_programs.contains(&(host, program))
    }

    pub fn is_any_program_missing(&self) -> bool {
        !self.missing_programs.is_empty()
    }

    /// Begins again with this pool. Only what is known of missing programs stays.
    pub fn reset(&mut self, pool: Pool, now: Seconds) {
        self.pool = pool;
        self.unreliable.clear();
        self.spared = None;
        self.count_slots();
        self.estimates.clear();
        self.by_safety.clear();
        if self.pool.usable().any(|(_, capacity)| capacity.outlook().is_some()) {
            self.begin_to_note_estimates(now);
        }
    }

    pub(crate) fn does_any_go_off(&self) -> bool {
        !self.estimates.is_empty()
    }

    /// The usable hosts, with those that should stay up longest first. There are none unless some host goes off.
    pub(crate) fn safest(&self) -> impl Iterator<Item = HostId> {
        self.by_safety.iter().rev().map(|&(_, host)| host)
    }

    /// How long ago the capacity of a host that goes off was estimated.
    pub(crate) fn age_of_estimate(&self, host: HostId, now: Seconds) -> Seconds {
        self.estimates.get(host.index()).map_or(Seconds::ZERO, |times| (now - times.made).max(Seconds::ZERO))
    }

    /// Notes that the host's capacity is of this time. Returns whether it is now expected to stay up much longer.
    pub(crate) fn note_estimate(&mut self, host: HostId, now: Seconds) -> bool {
        let safe_time = self.capacity(host).and_then(Capacity::outlook).map(|it| it.safe_time(Seconds::ZERO));
        let Some(times) = self.estimates.get_mut(host.index()) else {
            if safe_time.is_some() {
                self.begin_to_note_estimates(now);
            }
            return false;
        };
        self.by_safety.remove(&(times.safe_until, host));
        let safe_until = now + safe_time.unwrap_or(Seconds(f64::INFINITY));
        let stays_on = safe_until > times.looked_at + MUCH_LONGER;
        let looked_at = if stays_on { safe_until } else { times.looked_at.min(safe_until) };
        *times = EstimateTimes { made: now, safe_until, looked_at };
        if self.capacity(host).is_some() {
            self.by_safety.insert((safe_until, host));
        }
        stays_on
    }

    fn begin_to_note_estimates(&mut self, now: Seconds) {
        self.estimates = vec![EstimateTimes::default(); self.pool.0.len()];
        for host in (0..self.pool.0.len()).map(HostId::new) {
            self.note_estimate(host, now);
        }
    }

    /// Returns the capacity that the host had. If its number of slots changes, a frugal sweep spares the host until it
    /// is needed.
    pub(crate) fn set_capacity(&mut self, host: HostId, capacity: Option<Capacity>) -> Option<Capacity> {
        let before = std::mem::replace(&mut self.pool.0[host.index()], capacity);
        if slots_of(before) != slots_of(capacity) {
            if let Some(spared) = &mut self.spared {
                spared.insert(host);
            }
            self.count_slots();
        }
        before
    }

    /// Takes each host's load as it will be on average over that time.
    pub(crate) fn average_over(&mut self, horizon: Seconds) {
        for capacity in self.pool.0.iter_mut().flatten() {
            *capacity = capacity.over(horizon);
        }
    }

    pub(crate) fn set_unreliable(&mut self, hosts: BTreeSet<HostId>) {
        self.unreliable = hosts;
    }

    /// Returns whether that changes anything.
    pub(crate) fn set_spared(&mut self, hosts: BTreeSet<HostId>) -> bool {
        let has_changed = self.spared.replace(hosts) != self.spared;
        self.count_slots();
        has_changed
    }

    pub(crate) fn stop_sparing(&mut self, host: HostId) {
        if let Some(spared) = &mut self.spared {
            spared.remove(&host);
        }
        self.count_slots();
    }

    pub(crate) fn note_missing(&mut self, host: HostId, program: ProgramId) {
        self.missing_programs.insert((host, program));
    }

    fn count_slots(&mut self) {
        let in_use = self.pool.usable().filter(|&(host, _)| !self.is_spared(host));
        self.slots_in_use = in_use.map(|(_, capacity)| capacity.slots as usize).sum();
    }
}

pub(in crate::engine) fn slots_of(capacity: Option<Capacity>) -> usize {
    capacity.map_or(0, |capacity| capacity.slots as usize)
}
