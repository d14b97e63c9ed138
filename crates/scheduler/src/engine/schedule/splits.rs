//! Which ranges of each split are finished, are out with hosts, have failed or are still to be cut.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gleaner_model::{Chunk, Cut, DiskId, Extent, HostId, Link, Seconds, Storage, TaskId, Workload, merge_spans};
use gleaner_predict::ChunkCosts;

/// A split cuts no more chunks once so many have used all their tries, or more of them than have succeeded.
const MOST_GIVEN_UP: usize = 10;
/// Chunks have shown a split's costs once those are in less doubt than this.
const DOUBT_TO_BELIEVE: f64 = 0.3;

/// What a driver has found out about a split, without which no chunk can be cut.
#[derive(Clone, Debug)]
pub struct SplitSetup {
    pub extent: Extent,
    /// The ranges whose output is kept already, in order.
    pub finished: Vec<Range<Cut>>,
    /// What earlier chunks have shown.
    pub costs: ChunkCosts,
    /// The hosts' disks and their links. A host that this lacks gets its chunks in no time.
    pub storage: Storage,
    /// The sweep is a pilot, so chunks run only until they have shown what the rest would cost.
    pub is_pilot: bool,
}

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Splits {
    /// The workload's splits, with the highest priority first.
    tasks: Vec<TaskId>,
    by_task: BTreeMap<TaskId, SplitState>,
    /// The splits whose setup the driver has been asked for.
    requested: BTreeSet<TaskId>,
    /// The hosts that may have a slot for a chunk, as no other task has taken it.
    offers: BTreeSet<HostId>,
    /// Chunks that are to be sent ahead, until the driver polls them.
    to_send: Vec<(TaskId, HostId, Chunk)>,
    /// When the splits have to be looked at even if no slot comes free.
    next_review: Option<Seconds>,
}

#[derive(Clone, Debug)]
pub(in crate::engine) struct SplitState {
    setup: SplitSetup,
    /// The ranges that are still to be cut, in order.
    uncut: Vec<Range<Cut>>,
    /// The chunks that have been sent ahead to a host, and wait for a slot there.
    ahead: Vec<(HostId, Chunk)>,
    /// The chunks that have failed. Each is tried again whole, so that a failure always names the same records.
    failed: BTreeMap<Chunk, FailedChunk>,
    /// The size of the largest chunk that each host has finished.
    largest: BTreeMap<HostId, u64>,
    /// The hosts on which a chunk has failed and none has succeeded.
    suspects: BTreeSet<HostId>,
    cut_count: usize,
    /// When the split was expected to end, with when that was worked out.
    expected_end: Option<(Seconds, Seconds)>,
}

#[derive(Clone, Copy, Debug)]
struct FailedChunk {
    /// Where the chunk last failed.
    host: HostId,
    tries_left: u32,
    is_out: bool,
}

impl SplitSetup {
    /// For a split of which nothing has run.
    pub fn new(extent: Extent, storage: Storage) -> Self {
        Self { extent, finished: Vec::new(), costs: ChunkCosts::default(), storage, is_pilot: false }
    }

    /// Whether the finished chunks say enough of the others to replace a cost that was stated or recalled.
    pub(in crate::engine) fn knows_costs(&self) -> bool {
        self.costs.belief(self.extent.whole().size()).is_some_and(|belief| belief.doubt < DOUBT_TO_BELIEVE)
    }

    /// The link to the host, with its disk, if sending a chunk there takes time.
    pub fn link(&self, host: HostId) -> Option<(DiskId, Link)> {
        let disk = *self.storage.disks.get(host.index()).filter(|_| self.extent.is_file())?;
        Some((disk, self.storage.link(disk))).filter(|(_, link)| link.takes_time())
    }

    pub fn units_left(&self) -> u64 {
        self.extent.whole().size().saturating_sub(self.finished.iter().map(size_of).sum())
    }
}

fn size_of(span: &Range<Cut>) -> u64 {
    span.end.offset - span.start.offset
}

impl Splits {
    pub fn new(workload: &Workload) -> Self {
        let demands = workload.demands().iter().zip(0..).filter(|(demand, _)| demand.needs.division.is_some());
        let mut tasks = Vec::from_iter(demands.map(|(_, ordinal)| workload.numbering().id(ordinal)));
        tasks.sort_by_key(|&task| std::cmp::Reverse(workload.demand(task).needs.priority));
        Self { tasks, ..Self::default() }
    }

    /// All of the workload's splits, in the order in which they get slots.
    pub fn tasks(&self) -> &[TaskId] {
        &self.tasks
    }

    pub fn get(&self, task: TaskId) -> Option<&SplitState> {
        self.by_task.get(&task)
    }

    pub fn get_mut(&mut self, task: TaskId) -> Option<&mut SplitState> {
        self.by_task.get_mut(&task)
    }

    /// Whether the driver has neither given the split's setup nor been asked for it.
    pub fn lacks_setup(&self, task: TaskId) -> bool {
        !self.by_task.contains_key(&task) && !self.requested.contains(&task)
    }

    pub fn awaits_setup(&self) -> bool {
        !self.requested.is_empty()
    }

    pub fn note_requested(&mut self, task: TaskId) {
        self.requested.insert(task);
    }

    /// The caller goes on to [`SplitState::renew_uncut`].
    pub fn set_up(&mut self, task: TaskId, setup: SplitSetup) {
        let state = SplitState {
            setup,
            uncut: Vec::new(),
            ahead: Vec::new(),
            failed: BTreeMap::new(),
            largest: BTreeMap::new(),
            suspects: BTreeSet::new(),
            cut_count: 0,
            expected_end: None,
        };
        self.by_task.insert(task, state);
        self.requested.remove(&task);
    }

    /// Forgets a split that is over, or whose input is being made again.
    pub fn forget(&mut self, task: TaskId) {
        self.by_task.remove(&task);
        self.requested.remove(&task);
    }

    pub fn offer(&mut self, host: HostId) {
        if !self.by_task.is_empty() {
            self.offers.insert(host);
        }
    }

    pub fn first_offer(&self) -> Option<HostId> {
        self.offers.first().copied()
    }

    pub fn decline(&mut self, host: HostId) {
        self.offers.remove(&host);
    }

    pub fn set_link(&mut self, host: HostId, link: Link) {
        for SplitState { setup: SplitSetup { storage, .. }, .. } in self.by_task.values_mut() {
            if let Some(disk) = storage.disks.get(host.index()) {
                storage.links[disk.index()] = link.or(storage.links[disk.index()]);
            }
        }
    }

    /// Keeps a chunk that has just been cut for that host, and has the driver send it.
    pub fn send_ahead(&mut self, task: TaskId, host: HostId, chunk: Chunk) {
        if let Some(split) = self.get_mut(task) {
            split.take(chunk);
            split.ahead.push((host, chunk));
            self.to_send.push((task, host, chunk));
        }
    }

    pub fn pop_to_send(&mut self) -> Option<(TaskId, HostId, Chunk)> {
        (!self.to_send.is_empty()).then(|| self.to_send.remove(0))
    }

    pub fn next_review(&self) -> Option<Seconds> {
        self.next_review
    }

    /// Has the splits reviewed at that time, if not sooner.
    pub fn review_by(&mut self, at: Seconds) {
        self.next_review = Some(self.next_review.map_or(at, |due| due.min(at)));
    }

    pub fn take_due_review(&mut self, now: Seconds) -> bool {
        self.next_review.take_if(|due| *due <= now).is_some()
    }
}

impl SplitState {
    pub fn setup(&self) -> &SplitSetup {
        &self.setup
    }

    pub fn extent(&self) -> &Extent {
        &self.setup.extent
    }

    pub fn costs_mut(&mut self) -> &mut ChunkCosts {
        &mut self.setup.costs
    }

    /// The range that the next chunk is cut from. The earliest goes first, so that output can be joined as it comes.
    pub fn next_uncut(&self) -> Option<&Range<Cut>> {
        self.uncut.first().filter(|_| !self.is_hopeless() && !self.has_had_its_pilot())
    }

    pub fn has_had_its_pilot(&self) -> bool {
        self.setup.is_pilot && self.setup.knows_costs()
    }

    pub fn uncut_units(&self) -> u64 {
        self.uncut.iter().map(size_of).sum()
    }

    pub fn cut_count(&self) -> usize {
        self.cut_count
    }

    pub fn ahead(&self) -> &[(HostId, Chunk)] {
        &self.ahead
    }

    pub fn largest_on(&self, host: HostId) -> Option<u64> {
        self.largest.get(&host).copied()
    }

    pub fn is_suspect(&self, host: HostId) -> bool {
        self.suspects.contains(&host)
    }

    /// The chunks that wait for another try, each with the host on which it last failed.
    pub fn to_retry(&self) -> impl Iterator<Item = (Chunk, HostId)> {
        let waiting = self.failed.iter().filter(|(_, failed)| failed.tries_left > 0 && !failed.is_out);
        waiting.filter(|_| !self.is_hopeless()).map(|(&chunk, failed)| (chunk, failed.host))
    }

    pub fn given_up(&self) -> usize {
        self.failed.values().filter(|failed| failed.tries_left == 0).count()
    }

    /// Whether so many chunks have failed that the others would too.
    fn is_hopeless(&self) -> bool {
        let given_up = self.given_up();
        given_up >= MOST_GIVEN_UP || given_up > self.setup.costs.finished()
    }

    /// Whether some range waits for a slot.
    pub fn has_waiting_work(&self) -> bool {
        self.next_uncut().is_some() || !self.ahead.is_empty() || self.to_retry().next().is_some()
    }

    pub fn is_complete(&self) -> bool {
        self.setup.units_left() == 0
    }

    pub fn expected_end(&self) -> Option<(Seconds, Seconds)> {
        self.expected_end
    }

    pub fn set_expected_end(&mut self, end_and_when: Option<(Seconds, Seconds)>) {
        self.expected_end = end_and_when;
    }

    /// Hands out a chunk that has failed before, was sent ahead, or begins the first uncut range.
    pub fn take(&mut self, chunk: Chunk) {
        if let Some(failed) = self.failed.get_mut(&chunk) {
            failed.is_out = true;
        } else if let Some(position) = self.ahead.iter().position(|&(_, ahead)| ahead == chunk) {
            self.ahead.remove(position);
        } else if let Some(first) = self.uncut.first_mut() {
            debug_assert_eq!(first.start, chunk.start);
            first.start = chunk.end;
            self.uncut.retain(|span| !span.is_empty());
            self.cut_count += 1;
        }
    }

    /// Takes back a chunk that was sent ahead. The caller goes on to [`Self::renew_uncut`].
    pub fn recall(&mut self, chunk: Chunk) {
        self.ahead.retain(|&(_, ahead)| ahead != chunk);
    }

    /// Works out what is left to cut, given the chunks that attempts have.
    pub fn renew_uncut(&mut self, out: &[Chunk]) {
        let SplitSetup { extent, finished, .. } = &self.setup;
        let is_covered = |chunk: &Chunk| finished.iter().any(|span| chunk.overlaps(span));
        self.failed.retain(|chunk, _| !is_covered(chunk));
        for (chunk, failed) in &mut self.failed {
            failed.is_out = out.contains(chunk);
        }
        let is_hopeless = self.is_hopeless();
        self.ahead.retain(|(_, chunk)| !is_covered(chunk) && !is_hopeless);
        let chunks = out.iter().chain(self.failed.keys()).chain(self.ahead.iter().map(|(_, chunk)| chunk));
        let taken = merge_spans(chunks.map(|chunk| chunk.span()).chain(finished.iter().cloned()));
        let whole = extent.whole();
        let starts = [whole.start].into_iter().chain(taken.iter().map(|span| span.end));
        let ends = taken.iter().map(|span| span.start).chain([whole.end]);
        self.uncut = starts.zip(ends).map(|(start, end)| start..end).filter(|span| !span.is_empty()).collect();
        self.expected_end = None;
    }

    /// The caller goes on to [`Self::renew_uncut`].
    pub fn set_finished(&mut self, finished: Vec<Range<Cut>>) {
        self.setup.finished = finished;
    }

    pub fn add_finished(&mut self, chunk: Chunk) {
        self.setup.finished = merge_spans(self.setup.finished.iter().cloned().chain([chunk.span()]));
        self.failed.remove(&chunk);
    }

    /// Whether the chunk's output is kept.
    pub fn has_finished(&self, chunk: Chunk) -> bool {
        self.setup.finished.iter().any(|span| span.start <= chunk.start && chunk.end <= span.end)
    }

    pub fn note_success(&mut self, host: HostId, chunk: Chunk) {
        let largest = self.largest.entry(host).or_default();
        *largest = chunk.size().max(*largest);
        self.suspects.remove(&host);
    }

    /// Counts a failure, and returns whether that was the chunk's last try. A host that has yet to finish a chunk may be
    /// broken, so a first failure there uses no retry if the chunk `could_go_elsewhere`.
    pub fn note_failure(&mut self, chunk: Chunk, host: HostId, retries: u32, could_go_elsewhere: bool) -> bool {
        let tries_left = match self.failed.get(&chunk) {
            Some(earlier) => {
                // The chunk has failed twice, so its first host was not to blame.
                self.suspects.remove(&earlier.host);
                earlier.tries_left.saturating_sub(1)
            }
            None if could_go_elsewhere && !self.largest.contains_key(&host) => {
                self.suspects.insert(host);
                retries.saturating_add(1)
            }
            None => retries,
        };
        self.failed.insert(chunk, FailedChunk { host, tries_left, is_out: false });
        tries_left == 0
    }
}
