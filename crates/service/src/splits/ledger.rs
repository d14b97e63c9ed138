//! What is finished of a split that has no result yet. A ledger belongs to its task, so a later sweep goes on from it too.
//!
//! Its folder has the two joined streams, and the outputs of the chunks that wait for an earlier one. Files are flushed
//! before the store hears of them. The last chunk is never entered, so a ledger always leaves something to run, and the
//! attempt that runs it gives the task its result.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

use gleaner_api::documents::SplitProgress;
use gleaner_home::private_folder;
use gleaner_model::{
    Bytes, Chunk, Cut, Host, HostId, Provenance, RecordFormat, ResourceUsage, Seconds, Speed, Split, SweepId, Task,
    merge_spans,
};
use gleaner_predict::ChunkCosts;
use gleaner_store::{Contribution, Digest, Store, StoreError};
use gleaner_transport::entropy;
use serde::{Deserialize, Serialize};

use super::joining::{OutputHeader, append, possible_header};
use crate::data::flush::flush;
use crate::data::scratch::{entries_of, remove_folder};
use crate::provenance::inputs_digest;

const FOLDER: &str = "splits";
pub(super) const STREAMS: [&str; 2] = ["stdout", "stderr"];
/// The times of so many chunks are kept: half from the start, which show the start-up, and the others the latest.
const MOST_TIMINGS: usize = 64;

/// The tasks whose ledgers are being changed, and what wakes those who wait for one.
static LOCKED: (Mutex<BTreeSet<Digest>>, Condvar) = (Mutex::new(BTreeSet::new()), Condvar::new());

/// The right to change one task's ledger and its files.
pub(super) struct LedgerLock(Digest);

impl LedgerLock {
    pub(super) fn take(task: Digest) -> Self {
        let locked = LOCKED.0.lock().unwrap_or_else(PoisonError::into_inner);
        LOCKED
            .1
            .wait_while(locked, |locked| locked.contains(&task))
            .unwrap_or_else(PoisonError::into_inner)
            .insert(task);
        Self(task)
    }
}

impl Drop for LedgerLock {
    fn drop(&mut self) {
        LOCKED.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
        LOCKED.1.notify_all();
    }
}

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The sweep that last worked on the split, and what that calls its task and its records.
    sweep: SweepId,
    name: String,
    label: String,
    unit: String,
    prints: bool,
    /// All of the split. Its edition is this ledger's own, and names its folder.
    whole: Chunk,
    /// The hash of the file that is divided, if there is one.
    source: String,
    /// The digest of all the inputs that chunks have to have.
    digest: String,
    /// The output of all that comes before this cut is joined, and has these lengths.
    joined: Cut,
    lengths: [u64; 2],
    /// What the program printed for the header alone is so long.
    header_length: u64,
    /// Some chunk's output has not begun with that, so it may be no header, or one that varies.
    is_header_unsteady: bool,
    first_lines: FirstLines,
    /// The finished chunks that come after a gap.
    waiting: BTreeSet<Chunk>,
    contributions: Vec<Contribution>,
    timings: Vec<Timing>,
    totals: Totals,
}

/// Whether chunks' outputs begin with a header that nothing has shown to be one.
#[derive(Clone, Default, Serialize, Deserialize)]
enum FirstLines {
    #[default]
    Unseen,
    /// So many have all begun with this line.
    Alike(Vec<u8>, usize),
    Differ,
}

/// What one chunk took. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Timing {
    pub(super) host: String,
    pub(super) speed: Speed,
    pub(super) units: u64,
    pub(super) idle: Seconds,
    pub(super) waiting: Seconds,
}

/// What chunks have taken together. This is a stored format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub(super) chunks: usize,
    pub(super) elapsed: Seconds,
    pub(super) idle: Seconds,
    pub(super) cpu: Option<Seconds>,
    pub(super) peak_memory: Option<Bytes>,
}

/// A chunk whose output has come back.
pub(super) struct FinishedChunk {
    pub(super) chunk: Chunk,
    /// The folder that has its two streams.
    pub(super) folder: PathBuf,
    pub(super) contribution: Option<Contribution>,
    pub(super) timing: Timing,
    pub(super) totals: Totals,
}

/// What the loop has to know of a ledger.
#[derive(Clone)]
pub(crate) struct LedgerState {
    pub(crate) finished: Vec<Range<Cut>>,
    pub(crate) progress: SplitProgress,
}

pub(crate) fn folder_of(home: &Path, edition: u64) -> PathBuf {
    home.join(FOLDER).join(edition.to_string())
}

/// The file that has the start of the split's standard output.
pub(crate) fn joined_stdout(home: &Path, edition: u64) -> PathBuf {
    folder_of(home, edition).join(STREAMS[0])
}

impl Ledger {
    /// A ledger with nothing finished, and its folder. The caller goes on to store it.
    pub(super) fn create(whole: Chunk, (source, digest): (String, String), home: &Path) -> io::Result<Self> {
        // An edition is shown in JSON, where numbers have 53 bits.
        let whole = Chunk { edition: entropy() >> 12 | 1, ..whole };
        let folder = folder_of(home, whole.edition);
        private_folder(&folder)?;
        for stream in STREAMS {
            File::create(folder.join(stream))?;
        }
        Ok(Self {
            sweep: SweepId::default(),
            name: String::new(),
            label: String::new(),
            unit: String::new(),
            prints: false,
            whole,
            source,
            digest,
            joined: Cut::default(),
            lengths: [0; 2],
            header_length: 0,
            is_header_unsteady: false,
            first_lines: FirstLines::default(),
            waiting: BTreeSet::new(),
            contributions: Vec::new(),
            timings: Vec::new(),
            totals: Totals::default(),
        })
    }

    pub(crate) fn of(task: &Digest, store: &Store) -> Result<Option<Self>, StoreError> {
        store.splits().ledger(task)
    }

    pub(super) fn take_up(&mut self, sweep: SweepId, task: &Task) {
        self.sweep = sweep;
        self.name.clone_from(&task.name);
        self.label = task.label();
        self.unit = task.split.as_ref().map_or("", Split::noun).into();
        self.prints = task.stdout.is_none();
    }

    pub(super) fn edition(&self) -> u64 {
        self.whole.edition
    }

    /// Whether the chunks were made from the file with that hash, and from inputs with that digest.
    pub(super) fn is_for(&self, (source, digest): &(String, String)) -> bool {
        self.source == *source && self.digest == *digest
    }

    /// Whether a chunk that ran on inputs with this digest belongs with the others.
    pub(super) fn matches(&self, chunk: Chunk, digest: &str) -> bool {
        chunk.edition == self.edition() && digest == self.digest
    }

    /// Whether all that the ledger lists is in its folder, and is nobody else's. A joined file has another link if it was
    /// published, and the service then died before it could store the result.
    pub(super) fn is_intact(&self, home: &Path) -> bool {
        remove_folder(&self.outbox(home));
        let folder = folder_of(home, self.edition());
        let is_whole = |(stream, length): (&str, u64)| {
            fs::metadata(folder.join(stream)).is_ok_and(|file| file.len() >= length && file.nlink() == 1)
        };
        let pieces = self.waiting.iter().flat_map(|&chunk| STREAMS.map(|stream| self.piece(home, chunk).join(stream)));
        STREAMS.into_iter().zip(self.lengths).all(is_whole) && pieces.into_iter().all(|piece| piece.exists())
    }

    /// The folder from which the joined files are published.
    pub(super) fn outbox(&self, home: &Path) -> PathBuf {
        folder_of(home, self.edition()).join("out")
    }

    fn piece(&self, home: &Path, chunk: Chunk) -> PathBuf {
        folder_of(home, self.edition()).join(chunk.start.offset.to_string())
    }

    pub(crate) fn contributions(&self) -> &[Contribution] {
        &self.contributions
    }

    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    fn finished(&self) -> Vec<Range<Cut>> {
        let joined = Some(Cut::default()..self.joined).filter(|span| !span.is_empty());
        merge_spans(joined.into_iter().chain(self.waiting.iter().map(|chunk| chunk.span())))
    }

    pub(super) fn lacks(&self, chunk: Chunk) -> bool {
        self.finished().iter().all(|span| !chunk.overlaps(span))
    }

    pub(super) fn is_complete(&self) -> bool {
        self.joined == self.whole.end
    }

    pub(crate) fn state(&self) -> LedgerState {
        let finished = self.finished();
        let sum = |of: fn(Cut) -> u64| finished.iter().map(|span| of(span.end) - of(span.start)).sum::<u64>();
        let progress = SplitProgress {
            task: self.name.clone(),
            label: self.label.clone(),
            unit: self.unit.clone(),
            total: self.whole.records(),
            done: sum(|cut| cut.record),
            share: sum(|cut| cut.offset) as f64 / self.whole.size() as f64,
            chunks: self.totals.chunks,
            joined: self.lengths[0],
            edition: self.edition(),
            prints: self.prints,
        };
        LedgerState { finished, progress }
    }

    /// What the finished chunks have shown, for a sweep with these hosts.
    pub(super) fn costs(&self, hosts: &[Host]) -> ChunkCosts {
        let mut costs = ChunkCosts::default();
        for &Timing { ref host, speed, units, idle, waiting } in &self.timings {
            let host = hosts.iter().position(|other| other.name == *host).map(HostId::new);
            costs.learn(host, speed, units, ResourceUsage { idle, waiting });
        }
        costs
    }

    /// Enters a chunk that the ledger [lacks](Self::lacks), and joins all that is next in order. Gives the folders that
    /// can go once the ledger is stored.
    pub(super) fn add(&mut self, finished: FinishedChunk, split: &Split, home: &Path) -> io::Result<Vec<PathBuf>> {
        let FinishedChunk { chunk, folder, contribution, timing, totals } = finished;
        let mut spent = Vec::new();
        let written = if chunk.start == self.joined {
            self.join(chunk, &folder, split, home)?;
            while let Some(next) = self.waiting.first().copied().filter(|next| next.start == self.joined) {
                self.waiting.remove(&next);
                spent.push(self.piece(home, next));
                self.join(next, &self.piece(home, next), split, home)?;
            }
            folder_of(home, self.edition())
        } else {
            let piece = self.piece(home, chunk);
            remove_folder(&piece);
            fs::rename(&folder, &piece)?;
            self.waiting.insert(chunk);
            piece
        };
        flush(STREAMS.map(|stream| written.join(stream)).iter().map(PathBuf::as_path), home)?;

        self.contributions.extend(contribution.filter(|new| !self.contributions.contains(new)));
        if self.timings.len() == MOST_TIMINGS {
            self.timings.remove(MOST_TIMINGS / 2);
        }
        self.timings.push(timing);
        let own = self.totals;
        self.totals = Totals {
            chunks: own.chunks + totals.chunks,
            elapsed: own.elapsed + totals.elapsed,
            idle: own.idle + totals.idle,
            cpu: own.cpu.into_iter().chain(totals.cpu).reduce(|one, other| one + other),
            peak_memory: own.peak_memory.max(totals.peak_memory),
        };
        Ok(spent)
    }

    fn join(&mut self, chunk: Chunk, from: &Path, split: &Split, home: &Path) -> io::Result<()> {
        let header = match split {
            _ if chunk.start == Cut::default() => OutputHeader::None,
            Split::Input(RecordFormat { output_header_lines: Some(lines), .. }) => OutputHeader::Lines(*lines),
            _ => OutputHeader::Repeated(self.header_length),
        };
        let folder = folder_of(home, self.edition());
        let (before, piece_length) = (self.lengths[0], fs::metadata(from.join(STREAMS[0]))?.len());
        for (index, (stream, header)) in STREAMS.into_iter().zip([header, OutputHeader::None]).enumerate() {
            self.lengths[index] = append(&folder.join(stream), self.lengths[index], &from.join(stream), header)?;
        }
        self.joined = chunk.end;
        let has_unstated_header =
            matches!(split, Split::Input(RecordFormat { header_lines: 1.., output_header_lines: None, .. }));
        if chunk.records() == 0 {
            self.header_length = self.lengths[0];
        } else if has_unstated_header && self.header_length > 0 && self.lengths[0] - before == piece_length {
            self.is_header_unsteady = true;
        } else if has_unstated_header && self.lengths[0] > before {
            self.first_lines = match (&self.first_lines, possible_header(&folder.join(STREAMS[0]), before)?) {
                (FirstLines::Unseen, Some(line)) => FirstLines::Alike(line, 1),
                (FirstLines::Alike(same, count), Some(line)) if *same == line => FirstLines::Alike(line, count + 1),
                _ => FirstLines::Differ,
            };
        }
        Ok(())
    }

    /// Why the joined output may have a header too many, as a clause.
    pub(super) fn doubt_about_header(&self) -> Option<String> {
        if self.is_header_unsteady {
            return Some("some chunks' output does not begin with what the header alone gave".into());
        }
        let FirstLines::Alike(line, 2..) = &self.first_lines else { return None };
        let line = String::from_iter(String::from_utf8_lossy(line).chars().take(60));
        Some(format!("every chunk's output begins with `{line}`, which the header alone did not give"))
    }
}

/// Forgets what is finished of the task, as the user has given that up.
pub(crate) fn discard(task: &Digest, store: &Store) -> Result<(), StoreError> {
    discard_locked(&LedgerLock::take(*task), store)
}

pub(super) fn discard_locked(LedgerLock(task): &LedgerLock, store: &Store) -> Result<(), StoreError> {
    if let Some(ledger) = Ledger::of(task, store)? {
        store.splits().remove_ledger(task)?;
        remove_folder(&folder_of(store.home(), ledger.edition()));
    }
    Ok(())
}

/// Lets a split go on from the chunks that have the `recorded` provenance, as if they had the `present` one.
pub(crate) fn keep(
    task: &Digest,
    recorded: &Provenance,
    present: &Provenance,
    store: &Store,
) -> Result<(), StoreError> {
    let _lock = LedgerLock::take(*task);
    let Some(mut ledger) = Ledger::of(task, store)? else { return Ok(()) };
    for contribution in ledger.contributions.iter_mut().filter(|it| it.counts_as() == recorded) {
        contribution.kept_for = Some(present.clone());
    }
    ledger.digest = inputs_digest(present);
    store.splits().put_ledger(task, &ledger)
}

/// Discards the ledgers that this sweep, or any, was the last to work on, unless it is live.
pub(crate) fn discard_unused(only: Option<SweepId>, store: &Store) -> Result<(), StoreError> {
    let live = BTreeSet::from_iter(store.sweeps().list(0)?.into_iter().map(|record| record.id));
    let ledgers: BTreeMap<Digest, Ledger> = store.splits().ledgers(only)?;
    ledgers.iter().filter(|(_, ledger)| !live.contains(&ledger.sweep)).try_for_each(|(task, _)| discard(task, store))
}

/// Removes the folders that a crash has left without a ledger. No split may be being set up.
pub(crate) fn remove_abandoned(store: &Store) -> Result<(), StoreError> {
    let ledgers: BTreeMap<Digest, Ledger> = store.splits().ledgers(None)?;
    let wanted = BTreeSet::from_iter(ledgers.values().map(|ledger| folder_of(store.home(), ledger.edition())));
    for folder in entries_of(&store.home().join(FOLDER)).iter().filter(|folder| !wanted.contains(*folder)) {
        remove_folder(folder);
    }
    Ok(())
}

/// How far those splits have come that this sweep has left unfinished.
pub(crate) fn left_by(sweep: SweepId, store: &Store) -> Result<Vec<SplitProgress>, StoreError> {
    let ledgers: BTreeMap<Digest, Ledger> = store.splits().ledgers(Some(sweep))?;
    Ok(ledgers.values().map(|ledger| ledger.state().progress).collect())
}
