//! How large a split's next chunk is, when it is sent ahead, and which chunks are taken back.
//!
//! A *lane* is the slots that one chunk takes. The work that is left is shared among the lanes so that all would end
//! together, at each host's predicted rate and link. A lane then gets a part of its share, as in factoring (Hummel,
//! Schonberg and Flynn), so chunks shrink towards the end, and later ones make up for what was mispredicted.

use std::collections::BTreeMap;

use gleaner_model::{AttemptId, Bytes, Chunk, DiskId, Division, HostId, Seconds, TaskId};
use gleaner_predict::Capacity;

use crate::engine::schedule::{Attempt, Schedule, SplitState};

/// The first chunks are these parts of a lane's even share, in turn. Two sizes tell the start-up from the rate.
const PROBE_SHARES: [f64; 2] = [1.0 / 64.0, 1.0 / 512.0];
/// A host's chunk is at most so many times the largest that it has finished, or the second figure if that was mostly
/// start-up. So a wrong rate costs little, and each chunk can be sent while the one before it runs.
const GROWTH: [f64; 2] = [8.0, 32.0];
/// The part of its share that a lane gets at once.
const PART_OF_SHARE: f64 = 0.3;
/// No chunk is made shorter than this many start-ups, unless that is more than the lane's share.
const FEWEST_STARTUPS: f64 = 12.0;
/// The same holds for this time. To stage and collect a chunk takes round trips, which the start-up of a quick program hides.
const SHORTEST_CHUNK: Seconds = Seconds(0.5);
/// A longer chunk than this many start-ups would save next to nothing, and lose more if its host went away. It may still
/// be as long as the time below, so that a load of days is not cut into millions of chunks.
const MOST_STARTUPS: f64 = 400.0;
const ALWAYS_SHORT_ENOUGH: Seconds = Seconds(120.0);
/// This bounds what a chunk takes of a host's disk.
const MOST_BYTES: u64 = 256 << 20;
/// A chunk is planned to take at most this part of a timeout, of a batch job, or of the time until its host goes off.
const PART_OF_LIMIT: f64 = 0.3;
/// A chunk is taken back only if that should end it in this part of the time that it would still need.
const WORTH_TAKING_BACK: f64 = 0.7;
/// A chunk is sent ahead when its predecessor has this many times the transfer's time left.
const LEAD: f64 = 2.0;
/// The splits are looked at again after this part of the time that is left.
const REVIEW_SHARE: f64 = 0.1;
const SHORTEST_REVIEW: Seconds = Seconds(0.2);
/// With more lanes than this, the expected end is worked out again only when this part of the time to it has passed.
const MANY_LANES: usize = 64;
const STALE_AFTER: f64 = 0.01;

/// How fast one lane of a host gets through a split, with the host's owners and its link.
#[derive(Clone, Copy)]
struct Pace {
    /// The time of a chunk besides that of its units.
    startup: Seconds,
    units_a_second: f64,
}

#[derive(Clone, Copy)]
struct Lane {
    host: HostId,
    pace: Pace,
    /// The time until the lane is through with its attempt, and with the chunk that was sent ahead for it.
    busy: Seconds,
    attempt: Option<AttemptId>,
    ahead: Option<Chunk>,
}

/// What a review of one split has decided.
#[derive(Default)]
pub(in crate::engine) struct ChunkReview {
    pub to_evict: Option<AttemptId>,
    /// Chunks that were sent ahead, and are to be cut again for other hosts.
    pub to_recall: Vec<Chunk>,
    /// The hosts to send a chunk ahead to, each with the time until it will have a slot for that.
    pub to_feed: Vec<(HostId, Seconds)>,
    pub again_after: Option<Seconds>,
}

/// One look at a split.
pub(in crate::engine) struct ChunkSizer<'a> {
    schedule: &'a Schedule,
    task: TaskId,
    split: &'a SplitState,
    now: Seconds,
}

impl Pace {
    fn time_for(self, units: u64) -> Seconds {
        self.startup + Seconds(units as f64 / self.units_a_second)
    }
}

/// The time in which the lanes would together do so many more units. `None` if there are no lanes.
fn time_to_share(units: u64, lanes: impl Iterator<Item = Lane>) -> Option<Seconds> {
    let mut starts = Vec::from_iter(lanes.map(|lane| (lane.busy + lane.pace.startup, lane.pace.units_a_second)));
    starts.sort_by_key(|&(start, _)| start);
    let mut end = None;
    let mut rate = 0.0;
    let mut head_start = 0.0;
    for (start, own_rate) in starts {
        if end.is_some_and(|end| end <= start) {
            break;
        }
        rate += own_rate;
        head_start += start.0 * own_rate;
        end = Some(Seconds((units as f64 + head_start) / rate));
    }
    end
}

impl<'a> ChunkSizer<'a> {
    /// `None` unless the split has its setup and may start chunks.
    pub fn of(schedule: &'a Schedule, task: TaskId, now: Seconds) -> Option<Self> {
        let split = schedule.splits.get(task).filter(|_| schedule.is_under_way(task))?;
        Some(Self { schedule, task, split, now })
    }

    fn division(&self) -> Division {
        self.schedule.needs(self.task).division.unwrap_or_default()
    }

    /// The hosts that may be given new chunks, each with how many it runs at once.
    fn hosts(&self) -> Vec<(HostId, &'a Capacity, u32)> {
        let Self { schedule, task, split, .. } = *self;
        let usable = schedule.hosts.pool().usable().filter(|&(host, _)| schedule.may_use(task, host));
        let mut hosts = Vec::from_iter(usable.map(|(host, capacity)| {
            let for_gpus = schedule.workload.tasks_that_fit_gpus(schedule.needs(task), host);
            (host, capacity, (capacity.slots / schedule.width(task, host)).min(for_gpus))
        }));
        if hosts.iter().any(|&(host, ..)| !split.is_suspect(host)) {
            hosts.retain(|&(host, ..)| !split.is_suspect(host));
        }
        hosts
    }

    /// The pace over the next `horizon`, if the host's link is shared by so many lanes. `None` while costs are unknown.
    fn pace(&self, host: HostId, capacity: &Capacity, on_link: u32, horizon: Seconds) -> Option<Pace> {
        let time = self.schedule.chunk_time(self.task, host)?;
        let load = capacity.trend.as_ref().map_or(capacity.queue.utilization(), |trend| trend.load(horizon));
        let slowdown = time.waiting + (1.0 - time.waiting) / (1.0 - load).max(1e-4);
        let bandwidth = self.split.setup().link(host).and_then(|(_, link)| link.bandwidth);
        let over_link = bandwidth.map_or(f64::INFINITY, |bytes| bytes.0.max(1) as f64 / f64::from(on_link.max(1)));
        Some(Pace {
            startup: capacity.launch + time.startup * slowdown,
            units_a_second: (1.0 / (time.a_unit.0 * slowdown).max(1e-18)).min(over_link),
        })
    }

    /// How many lanes share each link that takes time.
    fn lanes_by_link(&self, hosts: &[(HostId, &Capacity, u32)]) -> impl Fn(HostId) -> u32 + use<'a> {
        let setup = self.split.setup();
        let mut by_disk: BTreeMap<DiskId, u32> = BTreeMap::new();
        for &(host, _, lanes) in hosts {
            if let Some((disk, _)) = setup.link(host) {
                *by_disk.entry(disk).or_default() += lanes;
            }
        }
        move |host| setup.link(host).and_then(|(disk, _)| by_disk.get(&disk).copied()).unwrap_or(1)
    }

    /// The lanes that the sweep has or may take, with their pace over that time. There are none while costs are unknown.
    fn lanes(&self, horizon: Seconds) -> Vec<Lane> {
        let Self { schedule, task, split, now } = *self;
        let hosts = self.hosts();
        let on_link = self.lanes_by_link(&hosts);
        let mut lanes = Vec::new();
        for (host, capacity, count) in hosts {
            let Some(pace) = self.pace(host, capacity, on_link(host), horizon) else { continue };
            let occupied = schedule.slots.on(host).filter(|(_, usage)| usage.attempt.is_some());
            let mut slots =
                Vec::from_iter(occupied.map(|(slot, usage)| (schedule.free_after(slot, now), usage.attempt)));
            let mut empty =
                Vec::from_iter(schedule.slots.empty_on(host).map(|(slot, _)| schedule.free_after(slot, now)));
            empty.sort();
            // A host that is closed for now is counted on from when it opens, which its pace allows for.
            slots.extend(empty.into_iter().take(schedule.slots.free_on(host) as usize).map(|busy| (busy, None)));
            slots.sort();
            let width = schedule.width(task, host) as usize;
            let mut ahead = split.ahead().iter().filter(|&&(to, _)| to == host).map(|&(_, chunk)| chunk);
            for &(busy, attempt) in slots.iter().skip(width - 1).step_by(width).take(count as usize) {
                let ahead = ahead.next();
                let busy = busy + ahead.map_or(Seconds::ZERO, |chunk| pace.time_for(chunk.size()));
                lanes.push(Lane { host, pace, busy, attempt, ahead });
            }
        }
        lanes
    }

    /// The lanes, with their pace over about the time that the split still needs.
    fn lanes_to_the_end(&self) -> Vec<Lane> {
        let guess = || time_to_share(self.split.uncut_units(), self.lanes(Seconds::HOUR).into_iter());
        let horizon = self.split.expected_end().map(|(end, _)| end - self.now).or_else(guess);
        self.lanes(horizon.unwrap_or_default().max(Seconds(1.0)))
    }

    /// The time at which all that is uncut should be done, with when that was worked out. `None` while costs are unknown.
    pub fn expected_end(&self) -> Option<(Seconds, Seconds)> {
        let is_fresh = |&(end, made): &(Seconds, Seconds)| self.now - made <= (end - made) * STALE_AFTER;
        let known = self.split.expected_end().filter(|_| self.schedule.hosts.slots_in_use() > MANY_LANES);
        known.filter(is_fresh).or_else(|| {
            let left = time_to_share(self.split.uncut_units(), self.lanes_to_the_end().into_iter())?;
            Some((self.now + left, self.now))
        })
    }

    /// A chunk for the host that has been cut already: one that is to be tried again, or that was sent ahead.
    pub fn waiting_chunk(&self, host: HostId) -> Option<Chunk> {
        let has_other_host = |failed_on| self.hosts().iter().any(|&(other, ..)| other != failed_on);
        let is_trusted = || self.hosts().iter().any(|&(trusted, ..)| trusted == host);
        let mut to_retry = self.split.to_retry();
        let retry =
            to_retry.find(|&(_, on)| if has_other_host(on) { on != host && is_trusted() } else { is_trusted() });
        let ahead = || self.split.ahead().iter().find(|&&(to, _)| to == host).map(|&(_, chunk)| chunk);
        retry.map(|(chunk, _)| chunk).or_else(ahead)
    }

    /// A new chunk for a lane of the host that is free after `wait`. `end` is the [expected end](Self::expected_end).
    /// `None` if other lanes would finish the split sooner without this one.
    pub fn new_chunk(&self, host: HostId, wait: Seconds, end: Option<Seconds>) -> Option<Chunk> {
        let Self { split, now, .. } = *self;
        let span = split.next_uncut()?;
        let hosts = self.hosts();
        let &(_, capacity, _) = hosts.iter().find(|&&(other, capacity, _)| other == host && !capacity.is_closed())?;
        let most = self.most_units(host, hosts.iter().map(|&(.., lanes)| f64::from(lanes)).sum());
        let on_link = self.lanes_by_link(&hosts)(host);
        let pace_over = |horizon| self.pace(host, capacity, on_link, horizon);
        let Some((left, pace)) = end.and_then(|end| Some((end - now, pace_over(end - now)?))) else {
            return Some(split.extent().cut(span, most));
        };

        let smallest = split.extent().cut(span, 1);
        let own_end = wait + pace.time_for(smallest.size());
        // With no attempt out, nothing would bring the engine back to the lanes that this one was passed over for.
        let is_sooner = |lane: &Lane| lane.host != host && lane.busy + lane.pace.time_for(smallest.size()) < own_end;
        let can_count_on =
            |lane: &Lane| lane.attempt.is_some() || self.schedule.has_room_for_chunk(self.task, lane.host);
        if own_end > left && self.lanes(left).iter().any(|lane| is_sooner(lane) && can_count_on(lane)) {
            return None;
        }
        let share = (left - wait - pace.startup).max(Seconds::ZERO);
        let shortest = (pace.startup * FEWEST_STARTUPS).max(SHORTEST_CHUNK);
        let longest = (pace.startup * MOST_STARTUPS).max(ALWAYS_SHORT_ENOUGH);
        let part = (share * PART_OF_SHARE).max(shortest).min(longest);
        let time = if share - part < shortest * 0.5 { share } else { part }.min(self.time_limit(capacity, wait));
        let rate = if time < share { pace_over(wait + time).unwrap_or(pace) } else { pace }.units_a_second;
        Some(split.extent().cut(span, ((time.0 * rate).ceil() as u64).min(most)))
    }

    /// The most units in the host's next chunk, whatever its pace, in a pool of so many lanes.
    fn most_units(&self, host: HostId, lanes: f64) -> u64 {
        let extent = self.split.extent();
        let probe =
            |turn: usize| extent.whole().size() as f64 / lanes.max(1.0) * PROBE_SHARES[turn % PROBE_SHARES.len()];
        let proven = match self.split.largest_on(host).zip(self.schedule.chunk_time(self.task, host)) {
            Some((units, time)) => {
                (units as f64 * GROWTH[usize::from(time.of(units) < time.startup * 2.0)]).max(probe(0))
            }
            None => probe(self.split.cut_count()),
        };
        let allowed = self.division().largest.unwrap_or(if extent.is_file() { MOST_BYTES } else { u64::MAX });
        (proven.ceil() as u64).min(allowed)
    }

    /// The longest that a chunk should take which begins on the host after `wait`.
    fn time_limit(&self, capacity: &Capacity, wait: Seconds) -> Seconds {
        let until_off = capacity.outlook().map(|outlook| outlook.safe_time(wait));
        let limits = [self.division().timeout, capacity.longest, until_off].into_iter().flatten();
        limits.min().map_or(Seconds(f64::INFINITY), |limit| limit * PART_OF_LIMIT)
    }

    pub fn review(&self) -> ChunkReview {
        let lanes = self.lanes_to_the_end();
        let is_stranded = |&&(_, chunk): &&(HostId, Chunk)| lanes.iter().all(|lane| lane.ahead != Some(chunk));
        let mut review = ChunkReview {
            to_recall: self.split.ahead().iter().filter(is_stranded).map(|&(_, chunk)| chunk).collect(),
            ..ChunkReview::default()
        };
        let Some(left) = time_to_share(self.split.uncut_units(), lanes.iter().copied()) else { return review };
        if review.to_recall.is_empty() {
            self.take_back_straggler(&lanes, left, &mut review);
        }
        // Once all is cut, the chunks that run decide the end.
        let soonest = lanes.iter().filter(|lane| lane.attempt.is_some()).map(|lane| lane.busy).min();
        let mut again_after = left.max(soonest.unwrap_or_default()) * REVIEW_SHARE;
        for lane in lanes.iter().filter(|lane| lane.ahead.is_none() && self.split.next_uncut().is_some()) {
            match self.time_until_sending(lane, &lanes, left) {
                Some(wait) if wait > Seconds::ZERO => again_after = again_after.min(wait),
                Some(_) => review.to_feed.push((lane.host, lane.busy)),
                None => {}
            }
        }
        review.again_after = Some(again_after.max(SHORTEST_REVIEW));
        review
    }

    fn chunk_attempt(&self, lane: &Lane) -> Option<(&'a Attempt, Chunk)> {
        let attempt = self.schedule.attempts.get(lane.attempt?).filter(|attempt| attempt.task == self.task)?;
        Some((attempt, attempt.chunk.filter(|_| !attempt.is_cancelled && !attempt.is_leaving)?))
    }

    /// How long the sending of the lane's next chunk can wait. It is sent no sooner than need be, as a later decision on
    /// its size is a better one. `None` if nothing is to be sent ahead.
    fn time_until_sending(&self, lane: &Lane, lanes: &[Lane], left: Seconds) -> Option<Seconds> {
        let (disk, link) = self.split.setup().link(lane.host)?;
        let (_, running) = self.chunk_attempt(lane).filter(|(attempt, _)| attempt.has_begun)?;
        let share = (left - lane.busy).0 * lane.pace.units_a_second;
        let next =
            (running.size() as f64 * GROWTH[0]).min(share).min(self.most_units(lane.host, lanes.len() as f64) as f64);
        let is_on_link = |other: &&Lane| self.split.setup().link(other.host).is_some_and(|(it, _)| it == disk);
        // Other lanes' chunks may be ahead of this one on the link.
        let crowding = (lanes.iter().filter(is_on_link).count() as f64).sqrt();
        (next >= 1.0).then(|| lane.busy - (link.latency + link.time_for(Bytes(next as u64)) * crowding) * LEAD)
    }

    /// Takes back the chunk that would end last, if the other lanes would end it much sooner and are about to lack work.
    fn take_back_straggler(&self, lanes: &[Lane], left: Seconds, review: &mut ChunkReview) {
        let Self { schedule, task, split, now } = *self;
        let own =
            lanes.iter().enumerate().filter(|(_, lane)| lane.ahead.is_some() || self.chunk_attempt(lane).is_some());
        let Some((position, last)) = own.max_by_key(|(_, lane)| lane.busy) else { return };
        let others = || lanes.iter().enumerate().filter(|&(other, _)| other != position).map(|(_, lane)| *lane);
        let is_worthwhile = |chunk: Chunk, overrun: f64| {
            let weighted = |units: u64| (units as f64 * overrun) as u64;
            let smallest = split.extent().cut(&chunk.span(), 1);
            let alone = others().map(|lane| lane.busy + lane.pace.time_for(weighted(smallest.size()))).min();
            let shared = time_to_share(split.uncut_units() + weighted(chunk.size()), others());
            // While others have plenty to do, waiting costs nothing, and the host may recover.
            let is_urgent = |shared| split.uncut_units() == 0 || left < shared * 0.8;
            shared
                .zip(alone)
                .is_some_and(|(shared, alone)| is_urgent(shared) && shared.max(alone) < last.busy * WORTH_TAKING_BACK)
        };
        if let Some(chunk) = last.ahead {
            review.to_recall.extend(is_worthwhile(chunk, 1.0).then_some(chunk));
        } else if let Some((attempt, chunk)) = self.chunk_attempt(last).filter(|_| schedule.needs(task).can_escape()) {
            // A chunk that is merely late may hold costly records, which would be as slow elsewhere.
            let overrun = if attempt.is_starved() { 1.0 } else { schedule.chunk_overrun(attempt, now) };
            let is_in_trouble = attempt.is_starved() || attempt.stalled_since.is_some() || overrun > 1.0;
            let is_held_up = schedule.hosts.capacity(attempt.host).is_some_and(|host| host.spare_now() < 0.5);
            review.to_evict = ((is_in_trouble || is_held_up) && is_worthwhile(chunk, overrun)).then_some(attempt.id);
        }
    }
}
