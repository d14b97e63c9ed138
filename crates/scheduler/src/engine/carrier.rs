//! Where files are, which are wanted elsewhere, and which of those each link carries next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{
    Bytes, DataFile, Direction, DiskId, FileGraph, FileId, Location, Seconds, Storage, TaskId, Transfer,
};

/// Times that should be equal may differ by this much, through rounding.
const ROUNDING: Seconds = Seconds(1e-6);
const FIRST: Transfer = Transfer { file: FileId::new(0), way: Direction::Fetch, disk: DiskId::new(0) };

#[derive(Clone, Debug)]
pub(super) struct TransferScheduler {
    /// Only what has arrived is in it.
    pub(super) storage: Storage,
    pub(super) makers: Arc<[Option<TaskId>]>,
    files: Arc<[DataFile]>,
    wanted: BTreeMap<Transfer, Turn>,
    /// With the time at which each should arrive.
    pub(super) under_way: BTreeMap<Transfer, Seconds>,
    /// By disk.
    lines: Vec<Line>,
    stirred: BTreeSet<DiskId>,
    /// Links that are kept free for a file which is about to exist, and until when.
    kept: BTreeSet<(Seconds, DiskId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    /// An attempt waits for it, and it is no part of the present plan. These go first, in order of their times.
    Needed(Seconds),
    Planned(Seconds),
}

#[derive(Clone, Debug, Default)]
struct Line {
    /// Transfers whose source has the file, and the others.
    possible: BTreeSet<(Turn, Transfer)>,
    coming: BTreeSet<(Turn, Transfer)>,
    /// The bytes of both.
    backlog: u128,
    carrying: Option<Transfer>,
}

impl TransferScheduler {
    pub(super) fn new(freight: &FileGraph) -> Self {
        let (storage, makers, files) = (freight.storage.clone(), freight.makers().into(), freight.files.clone());
        let (lines, (wanted, under_way, stirred, kept)) =
            (vec![Line::default(); storage.links.len()], Default::default());
        Self { storage, makers, files, wanted, under_way, lines, stirred, kept }
    }

    /// One that is wanted already keeps its turn.
    pub(super) fn want(&mut self, transfer: Transfer, turn: Turn) {
        let is_known = self.wanted.contains_key(&transfer) || self.under_way.contains_key(&transfer);
        if !is_known && !self.storage.has(transfer.file, transfer.target()) {
            self.wanted.insert(transfer, turn);
            let line = &mut self.lines[transfer.disk.index()];
            line.backlog += u128::from(self.files[transfer.file.index()].size.0);
            let is_possible = self.storage.has(transfer.file, transfer.source());
            if is_possible { &mut line.possible } else { &mut line.coming }.insert((turn, transfer));
            self.stirred.insert(transfer.disk);
        }
    }

    fn unwant(&mut self, transfer: Transfer) -> Option<Turn> {
        let (turn, line) = (self.wanted.remove(&transfer)?, &mut self.lines[transfer.disk.index()]);
        line.backlog -= u128::from(self.files[transfer.file.index()].size.0);
        _ = line.possible.remove(&(turn, transfer)) || line.coming.remove(&(turn, transfer));
        self.stirred.insert(transfer.disk);
        Some(turn)
    }

    /// Gives what was wanted.
    pub(super) fn want_nothing(&mut self) -> BTreeMap<Transfer, Turn> {
        let wanted = self.wanted.clone();
        wanted.keys().for_each(|&transfer| _ = self.unwant(transfer));
        wanted
    }

    /// Those that are wanted again keep the order that they had then.
    pub(super) fn keep_order(&mut self, former: &BTreeMap<Transfer, Turn>) {
        for (&transfer, &(Turn::Needed(time) | Turn::Planned(time))) in former {
            if self.unwant(transfer).is_some() {
                self.want(transfer, Turn::Needed(time));
            }
        }
    }

    pub(super) fn wanted(&self) -> impl Iterator<Item = (Transfer, Turn)> {
        self.wanted.iter().map(|(&transfer, &turn)| (transfer, turn))
    }

    pub(super) fn is_wanted(&self, transfer: Transfer) -> bool {
        self.wanted.contains_key(&transfer)
    }

    fn wanted_of(&self, file: FileId) -> impl Iterator<Item = (Transfer, Turn)> {
        let from = self.wanted.range(Transfer { file, ..FIRST }..).map(|(&transfer, &turn)| (transfer, turn));
        from.take_while(move |(transfer, _)| transfer.file == file)
    }

    /// The file has come to that spot, or gone from it.
    pub(super) fn note(&mut self, file: FileId, spot: Location, is_there: bool) {
        if self.storage.has(file, spot) != is_there {
            if is_there {
                self.storage.put(file, spot, Seconds::ZERO)
            } else {
                self.storage.remove(file, spot)
            }
            let concerned = self.wanted_of(file).filter(|(transfer, _)| spot.is_none_or(|disk| disk == transfer.disk));
            for (transfer, turn) in Vec::from_iter(concerned) {
                self.unwant(transfer);
                self.want(transfer, turn);
            }
        }
    }

    /// A file that is wanted, and is only on disks, has to be fetched from one that really has it.
    pub(super) fn find_source(&mut self, file: FileId) {
        let Some((Some(disk), _)) = self.storage.source(file) else { return };
        let Some(turn) = self.wanted_of(file).map(|(_, turn)| turn).min() else { return };
        let fetch = |disk| Transfer { file, way: Direction::Fetch, disk };
        let mut holders = self.storage.copies(file).iter().filter_map(|&(spot, _)| spot.map(fetch));
        if !holders.any(|fetch| self.wanted.contains_key(&fetch) || self.under_way.contains_key(&fetch)) {
            let vain = Vec::from_iter(self.wanted_of(file).filter(|(transfer, _)| transfer.way == Direction::Fetch));
            vain.into_iter().for_each(|(transfer, _)| _ = self.unwant(transfer));
            self.want(fetch(disk), turn);
        }
    }

    pub(super) fn time_for(&self, transfer: Transfer) -> Seconds {
        self.storage.link(transfer.disk).time_for(self.files[transfer.file.index()].size)
    }

    /// How long the link needs for all that is wanted of it, unless that includes this transfer.
    pub(super) fn backlog_beside(&self, transfer: Transfer) -> Seconds {
        let bytes = if self.wanted.contains_key(&transfer) { 0 } else { self.lines[transfer.disk.index()].backlog };
        self.storage.link(transfer.disk).time_for(Bytes(bytes.try_into().unwrap_or(u64::MAX)))
    }

    /// A link keeps to the plan's order for as long as the plan is on time.
    pub(super) fn poll(&mut self, now: Seconds) -> Option<Transfer> {
        while let Some(&(_, disk)) = self.kept.first().filter(|(until, _)| *until <= now) {
            self.kept.pop_first();
            self.stirred.insert(disk);
        }
        while let Some(disk) = self.stirred.pop_first() {
            let line = &self.lines[disk.index()];
            let Some(&(turn, transfer)) = line.possible.first().filter(|_| line.carrying.is_none()) else { continue };
            let (time, margin) = (self.time_for(transfer), ROUNDING + now * 1e-9);
            match line.coming.range((Turn::Planned(now - margin), FIRST)..).next() {
                Some(&(Turn::Planned(due), _)) if Turn::Planned(due) < turn && time > Seconds::ZERO => {
                    self.kept.insert((due + (ROUNDING + due * 1e-9) * 2.0, disk));
                }
                _ => {
                    self.unwant(transfer);
                    self.lines[disk.index()].carrying = Some(transfer);
                    self.storage.links[disk.index()].free = now + time;
                    self.under_way.insert(transfer, now + time + self.storage.link(disk).latency);
                    return Some(transfer);
                }
            }
        }
        None
    }

    pub(super) fn timeout(&self) -> Option<Seconds> {
        self.kept.first().map(|&(until, _)| until)
    }

    pub(super) fn free_link(&mut self, transfer: Transfer) {
        if self.lines[transfer.disk.index()].carrying.take_if(|carried| *carried == transfer).is_some() {
            self.storage.links[transfer.disk.index()].free = Seconds::ZERO;
            self.stirred.insert(transfer.disk);
        }
    }
}
