//! Where files are, which are wanted elsewhere, and which of those each disk's link carries next.
//!
//! All of this is empty unless the workload has a file graph.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{
    Bytes, DataFile, Direction, DiskId, FileGraph, FileId, HostId, Link, Location, Seconds, Storage, TaskId, Transfer,
};

/// Times that should be equal may differ by this much, through rounding.
const ROUNDING: Seconds = Seconds(1e-6);
const FIRST: Transfer = Transfer { file: FileId::new(0), direction: Direction::Fetch, disk: DiskId::new(0) };
/// A transfer that was not planned goes first, and holds up all others on its link. So it is charged for waiting
/// behind them, up to this many times its own length.
const MOST_QUEUEING_CHARGED: f64 = 10.0;

#[derive(Clone, Debug)]
pub(in crate::engine) struct TransferScheduler {
    /// The files that have arrived at each place.
    storage: Storage,
    /// The task that makes each file, if one does.
    makers: Arc<[Option<TaskId>]>,
    files: Arc<[DataFile]>,
    wanted: BTreeMap<Transfer, Turn>,
    /// The time at which each transfer that has started should arrive.
    under_way: BTreeMap<Transfer, Seconds>,
    /// The queue of each disk's link.
    links: Vec<LinkQueue>,
    /// The disks whose link may be able to start a transfer.
    to_check: BTreeSet<DiskId>,
    /// Links that are kept free for a file which is about to exist, and until when.
    kept: BTreeSet<(Seconds, DiskId)>,
}

/// A transfer's position in the queue of its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Turn {
    /// An attempt has waited for the transfer since this time, and the present plan does not have it. These go first.
    Needed(Seconds),
    /// The plan starts the transfer at this time.
    Planned(Seconds),
}

#[derive(Clone, Debug, Default)]
struct LinkQueue {
    /// Transfers whose source has the file.
    possible: BTreeSet<(Turn, Transfer)>,
    /// Transfers whose source does not have the file yet.
    coming: BTreeSet<(Turn, Transfer)>,
    /// The bytes of both kinds.
    backlog: u128,
    carrying: Option<Transfer>,
}

impl TransferScheduler {
    pub fn new(file_graph: &FileGraph) -> Self {
        Self {
            storage: file_graph.storage.clone(),
            makers: file_graph.producers().into(),
            files: file_graph.files.clone(),
            wanted: BTreeMap::new(),
            under_way: BTreeMap::new(),
            links: vec![LinkQueue::default(); file_graph.storage.links.len()],
            to_check: BTreeSet::new(),
            kept: BTreeSet::new(),
        }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub(crate) fn take_time(&self) -> bool {
        self.has_files() && self.storage.links.iter().any(Link::takes_time)
    }

    pub fn maker(&self, file: FileId) -> Option<TaskId> {
        self.makers[file.index()]
    }

    /// Each transfer that has started, with the time at which it should arrive.
    pub fn under_way(&self) -> impl Iterator<Item = (Transfer, Seconds)> {
        self.under_way.iter().map(|(&transfer, &arrival)| (transfer, arrival))
    }

    pub fn is_wanted(&self, transfer: Transfer) -> bool {
        self.wanted.contains_key(&transfer)
    }

    /// Those of the files that are not on the host's disk.
    pub fn missing(&self, files: &[FileId], host: HostId) -> impl Iterator<Item = FileId> {
        files.iter().copied().filter(move |&file| !self.storage.has(file, Some(self.storage.disk(host))))
    }

    /// For how long the transfer keeps its link busy.
    pub fn time_for(&self, transfer: Transfer) -> Seconds {
        self.storage.link(transfer.disk).time_for(self.files[transfer.file.index()].size)
    }

    /// About how long it would take from `now` to have those files on the host's disk.
    pub(crate) fn time_to_send(&self, files: &[FileId], host: HostId, now: Seconds) -> Seconds {
        let mut queued = Seconds::ZERO;
        let mut last = now;
        for file in self.missing(files, host) {
            let send = Transfer { file, direction: Direction::Send, disk: self.storage.disk(host) };
            if let Some(&arrival) = self.under_way.get(&send) {
                last = last.max(arrival);
                continue;
            }
            let link = self.storage.link(send.disk);
            let source = self.storage.source(file).and_then(|(location, _)| location);
            let fetch = source.map(|disk| self.time_for(Transfer { disk, ..send }) + self.storage.link(disk).latency);
            queued += self.time_for(send) + fetch.unwrap_or_default();
            let behind_others = self.backlog_beside(send).min(queued * MOST_QUEUEING_CHARGED);
            last = last.max(link.free.max(now) + queued + behind_others + link.latency);
        }
        last - now
    }

    /// The storage as it will be after the transfers that are under way, and those that attempts wait for. Its times
    /// count from `now`.
    pub(crate) fn storage_ahead(&self, now: Seconds) -> Storage {
        let mut storage = self.storage.clone();
        for link in &mut storage.links {
            link.free = (link.free - now).max(Seconds::ZERO);
        }
        for (transfer, arrival) in self.under_way() {
            storage.put(transfer.file, transfer.target(), (arrival - now).max(Seconds::ZERO));
        }
        let mut needed = Vec::from_iter(self.wanted.iter().filter(|(_, turn)| matches!(turn, Turn::Needed(_))));
        needed.sort_by_key(|&(transfer, turn)| (transfer.direction, turn));
        for (&transfer, _) in needed {
            let exists = storage.since(transfer.file, transfer.source()).unwrap_or_default();
            let link = &mut storage.links[transfer.disk.index()];
            link.free = link.free.max(exists) + self.time_for(transfer);
            let arrival = link.free + link.latency;
            storage.put(transfer.file, transfer.target(), arrival);
        }
        storage
    }

    /// When a link that is kept free is next released.
    pub fn timeout(&self) -> Option<Seconds> {
        self.kept.first().map(|&(until, _)| until)
    }

    /// Queues a transfer. One that is wanted already keeps its turn.
    pub fn want(&mut self, transfer: Transfer, turn: Turn) {
        let is_known = self.wanted.contains_key(&transfer) || self.under_way.contains_key(&transfer);
        if is_known || self.storage.has(transfer.file, transfer.target()) {
            return;
        }
        self.wanted.insert(transfer, turn);
        let link = &mut self.links[transfer.disk.index()];
        link.backlog += u128::from(self.files[transfer.file.index()].size.0);
        if self.storage.has(transfer.file, transfer.source()) {
            link.possible.insert((turn, transfer));
        } else {
            link.coming.insert((turn, transfer));
        }
        self.to_check.insert(transfer.disk);
    }

    /// Empties all queues, and returns what was in them.
    pub(crate) fn want_nothing(&mut self) -> BTreeMap<Transfer, Turn> {
        let wanted = self.wanted.clone();
        for &transfer in wanted.keys() {
            self.unwant(transfer);
        }
        wanted
    }

    /// Gives the transfers that are wanted again the order that they had before `want_nothing`.
    pub(crate) fn keep_order(&mut self, former: &BTreeMap<Transfer, Turn>) {
        for (&transfer, &(Turn::Needed(time) | Turn::Planned(time))) in former {
            if self.unwant(transfer).is_some() {
                self.want(transfer, Turn::Needed(time));
            }
        }
    }

    pub(crate) fn note_present(&mut self, file: FileId, location: Location) {
        if !self.storage.has(file, location) {
            self.storage.put(file, location, Seconds::ZERO);
            self.requeue(file, location);
        }
    }

    pub(crate) fn note_absent(&mut self, file: FileId, location: Location) {
        if self.storage.has(file, location) {
            self.storage.remove(file, location);
            self.requeue(file, location);
        }
    }

    /// The inputs of a ready task all exist, so the submitter has those that are not known to be anywhere.
    pub(crate) fn presume_present(&mut self, inputs: &[FileId]) {
        for &file in inputs {
            if self.storage.copies(file).is_empty() {
                self.note_present(file, None);
            }
        }
    }

    /// A file that is wanted, and is only on disks, has to be fetched from one that really has it.
    pub(crate) fn find_source(&mut self, file: FileId) {
        let Some((Some(disk), _)) = self.storage.source(file) else { return };
        let Some(turn) = self.wanted_of(file).map(|(_, turn)| turn).min() else { return };
        let fetch = |disk| Transfer { file, direction: Direction::Fetch, disk };
        let mut from_holders = self.storage.copies(file).iter().filter_map(|&(location, _)| location.map(fetch));
        if from_holders.any(|fetch| self.wanted.contains_key(&fetch) || self.under_way.contains_key(&fetch)) {
            return;
        }
        let in_vain =
            Vec::from_iter(self.wanted_of(file).filter(|(transfer, _)| transfer.direction == Direction::Fetch));
        for (transfer, _) in in_vain {
            self.unwant(transfer);
        }
        self.want(fetch(disk), turn);
    }

    /// Puts the host on the other's disk, and returns whether that is news.
    pub(crate) fn share_disk(&mut self, host: HostId, other: HostId) -> bool {
        let is_news = self.has_files() && self.storage.disk(host) != self.storage.disk(other);
        if is_news {
            self.storage.disks[host.index()] = self.storage.disk(other);
        }
        is_news
    }

    /// Sets the speed of the link to the host's disk. Returns false if the workload has no disks.
    pub(crate) fn set_link(&mut self, host: HostId, link: Link) -> bool {
        let Some(disk) = self.storage.disks.get(host.index()) else { return false };
        let known = &mut self.storage.links[disk.index()];
        *known = Link { free: known.free, ..link };
        true
    }

    /// Starts the next transfer. A link keeps to the plan's order for as long as the plan is on time.
    pub fn poll(&mut self, now: Seconds) -> Option<Transfer> {
        while let Some(&(_, disk)) = self.kept.first().filter(|(until, _)| *until <= now) {
            self.kept.pop_first();
            self.to_check.insert(disk);
        }
        while let Some(disk) = self.to_check.pop_first() {
            let link = &self.links[disk.index()];
            let Some(&(turn, transfer)) = link.possible.first().filter(|_| link.carrying.is_none()) else { continue };
            let time = self.time_for(transfer);
            let margin = ROUNDING + now * 1e-9;
            match link.coming.range((Turn::Planned(now - margin), FIRST)..).next() {
                Some(&(Turn::Planned(due), _)) if Turn::Planned(due) < turn && time > Seconds::ZERO => {
                    self.kept.insert((due + (ROUNDING + due * 1e-9) * 2.0, disk));
                }
                _ => {
                    self.unwant(transfer);
                    self.links[disk.index()].carrying = Some(transfer);
                    self.storage.links[disk.index()].free = now + time;
                    self.under_way.insert(transfer, now + time + self.storage.link(disk).latency);
                    return Some(transfer);
                }
            }
        }
        None
    }

    /// The transfer's last byte is on its way, so its link can take the next.
    pub(crate) fn free_link(&mut self, transfer: Transfer) {
        if self.links[transfer.disk.index()].carrying.take_if(|carried| *carried == transfer).is_some() {
            self.storage.links[transfer.disk.index()].free = Seconds::ZERO;
            self.to_check.insert(transfer.disk);
        }
    }

    /// The transfer has arrived or broken off.
    pub fn end(&mut self, transfer: Transfer) {
        self.free_link(transfer);
        self.under_way.remove(&transfer);
    }

    fn unwant(&mut self, transfer: Transfer) -> Option<Turn> {
        let turn = self.wanted.remove(&transfer)?;
        let link = &mut self.links[transfer.disk.index()];
        link.backlog -= u128::from(self.files[transfer.file.index()].size.0);
        link.possible.remove(&(turn, transfer));
        link.coming.remove(&(turn, transfer));
        self.to_check.insert(transfer.disk);
        Some(turn)
    }

    /// Sorts the file's transfers to and from that place anew, as it has come there or gone.
    fn requeue(&mut self, file: FileId, location: Location) {
        let concerned = self.wanted_of(file).filter(|(transfer, _)| location.is_none_or(|disk| disk == transfer.disk));
        for (transfer, turn) in Vec::from_iter(concerned) {
            self.unwant(transfer);
            self.want(transfer, turn);
        }
    }

    fn wanted_of(&self, file: FileId) -> impl Iterator<Item = (Transfer, Turn)> {
        let from = self.wanted.range(Transfer { file, ..FIRST }..).map(|(&transfer, &turn)| (transfer, turn));
        from.take_while(move |(transfer, _)| transfer.file == file)
    }

    /// How long the link needs for all that is wanted of it, unless that includes this transfer.
    fn backlog_beside(&self, transfer: Transfer) -> Seconds {
        let bytes = if self.is_wanted(transfer) { 0 } else { self.links[transfer.disk.index()].backlog };
        self.storage.link(transfer.disk).time_for(Bytes(bytes.try_into().unwrap_or(u64::MAX)))
    }
}
