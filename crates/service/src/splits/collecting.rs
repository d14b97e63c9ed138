//! Bringing a chunk's output back, and with the last chunk the whole split's result.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_home::private_folder;
use gleaner_model::{Bytes, Chunk, Provenance, ResourceUsage, Speed, Task, normalize};
use gleaner_protocol::{AttemptReport, EntryKind, Excerpt, Exit, Order, ProducedFiles};
use gleaner_store::Contribution;
use gleaner_transport::RequestError;

use super::ledger::{FinishedChunk, Ledger, LedgerLock, LedgerState, STREAMS, Timing, Totals, folder_of};
use crate::blocking;
use crate::data::fetch::{FetchError, FetchedResult, Fetcher};
use crate::data::publish::PendingOutputs;
use crate::data::scratch::{log_file, logs, remove_folder};

/// These programs exit with 1 if no line matches, which for one chunk of a file is no failure.
const SEARCHERS: [&str; 6] = ["grep", "egrep", "fgrep", "zgrep", "rg", "pcregrep"];

/// What came of a chunk's output.
pub(crate) enum CollectedChunk {
    /// The ledger now stands so, with this chunk or with another that did the same records.
    Entered(LedgerState),
    /// The chunk is of a ledger that is gone, or ran on other inputs than the ledger's.
    Void,
    /// The chunk was the last. The fetcher has the order and the report that one process would have had.
    Joined { whole: Box<Fetcher>, result: Box<FetchedResult>, others: Vec<Contribution> },
}

/// Makes a success of a chunk in which `grep` or the like has found nothing. Returns whether it did.
pub(crate) fn excuse_lack_of_match(order: &Order, report: &mut AttemptReport) -> bool {
    let program = match &order.argv[..] {
        [_, _, text] if order.is_shell => {
            let last = shlex::split(text).unwrap_or_default();
            let last = last.rsplit(|word| word == "|").next().unwrap_or_default();
            last.first()
                .filter(|_| !last.iter().any(|word| word == "&&" || word == "||" || word.ends_with(';')))
                .cloned()
        }
        argv => argv.first().cloned(),
    };
    let is_searcher = program.is_some_and(|it| SEARCHERS.contains(&it.rsplit('/').next().unwrap_or_default()));
    let is_excused = is_searcher && report.exit == Exit::Code(1) && report.stderr.length == 0;
    if is_excused {
        report.exit = Exit::Code(0);
    }
    is_excused
}

impl Fetcher {
    /// Fetches what the chunk printed, which took `usage` on a host of that speed, and enters it in the ledger.
    pub(crate) async fn chunk(
        &self,
        chunk: Chunk,
        usage: ResourceUsage,
        speed: Speed,
    ) -> Result<CollectedChunk, FetchError> {
        if let Some(file) = self.report.produced.in_project.iter().find(|entry| entry.kind != EntryKind::Folder) {
            let reason = format!("it wrote `{}`, but only what chunks print can be joined", file.path);
            return Err(RequestError::Failed(reason).into());
        }
        let task = self.version.sweep.task(self.assignment.task);
        let folder = self.version.scratch.incoming(self.order.attempt);
        private_folder(&folder)?;
        let AttemptReport { stdout, stderr, .. } = &*self.report;
        // As for any task, only the end of a long standard error is kept unless it has a file.
        let streams =
            [(stdout, self.order.stdout_file(), true), (stderr, self.order.stderr_file(), task.stderr.is_some())];
        for (name, (excerpt, remote, is_wanted_whole)) in STREAMS.into_iter().zip(streams) {
            if excerpt.is_partial && is_wanted_whole {
                self.connection.get(&remote, &folder.join(name), Bytes(excerpt.length)).await?;
            } else {
                tokio::fs::write(folder.join(name), &excerpt.text).await?;
            }
        }
        let this = self.clone();
        blocking(move || {
            let collected = this.enter(this.finished_chunk(chunk, folder.clone(), usage, speed), &task);
            remove_folder(&folder);
            collected
        })
        .await
    }

    fn contribution(&self) -> Option<Contribution> {
        let parts = self.order.provenance.as_ref()?.0.iter().chain(&self.report.observed);
        Some(Contribution {
            host: self.host().name.clone(),
            provenance: Provenance(parts.cloned().collect()),
            kept_for: None,
        })
    }

    fn finished_chunk(&self, chunk: Chunk, folder: PathBuf, usage: ResourceUsage, speed: Speed) -> FinishedChunk {
        let &AttemptReport { elapsed, cpu, peak_memory, .. } = &*self.report;
        let ResourceUsage { idle, waiting } = usage;
        let units = if chunk.records() == 0 { 0 } else { chunk.size() };
        FinishedChunk {
            chunk,
            folder,
            contribution: self.contribution(),
            timing: Timing { host: self.host().name.clone(), speed, units, idle, waiting },
            totals: Totals { chunks: 1, elapsed, idle, cpu, peak_memory },
        }
    }

    fn enter(&self, finished: FinishedChunk, task: &Task) -> Result<CollectedChunk, FetchError> {
        let (identity, home) = (self.identity(), self.store.home());
        let _lock = LedgerLock::take(identity);
        let ledger = Ledger::of(&identity, &self.store)?.filter(|it| it.matches(finished.chunk, &self.order.digest));
        let Some((mut ledger, split)) = ledger.filter(|ledger| ledger.is_intact(home)).zip(task.split.as_ref()) else {
            return Ok(CollectedChunk::Void);
        };
        if !ledger.lacks(finished.chunk) {
            return Ok(CollectedChunk::Entered(ledger.state()));
        }
        let spent = ledger.add(finished, split, home)?;
        if ledger.is_complete() {
            return self.publish_joined(&ledger, task);
        }
        self.store.splits().put_ledger(&identity, &ledger)?;
        for folder in spent {
            remove_folder(&folder);
        }
        Ok(CollectedChunk::Entered(ledger.state()))
    }

    /// Puts the joined streams in their files, or where a task's printed output is kept. The ledger's own stay as they
    /// are until the result is stored, so this can be done again.
    fn publish_joined(&self, ledger: &Ledger, task: &Task) -> Result<CollectedChunk, FetchError> {
        if let Some(doubt) = ledger.doubt_about_header() {
            let advice =
                "add --output-header-lines 1 if the program prints a header of one line, or 0 if it prints none";
            return Err(RequestError::Failed(format!("{doubt} ({advice})")).into());
        }
        let home = self.store.home();
        let folder = folder_of(home, ledger.edition());
        let mut pending = PendingOutputs::new(self.identity(), task, ledger.outbox(home));
        private_folder(&pending.folder)?;
        for (stream, path) in STREAMS.into_iter().zip([&task.stdout, &task.stderr]) {
            if let Some(path) = path {
                link_or_copy(&folder.join(stream), &pending.folder.join(stream))?;
                pending.pieces.push((stream.into(), normalize(&task.base.join(path))));
            }
        }
        let [stdout, stderr] = STREAMS.map(|stream| folder.join(stream));
        let Totals { elapsed, idle, cpu, peak_memory, .. } = ledger.totals();
        let report = AttemptReport {
            stdout: if task.stdout.is_some() { Excerpt::default() } else { end_of(&stdout)? },
            stderr: end_of(&stderr)?,
            elapsed,
            cpu,
            peak_memory,
            yielded: Some(elapsed - idle.min(elapsed)),
            // What one chunk has read of a project does not say what the others have.
            produced: ProducedFiles::default(),
            ..AttemptReport::clone(&self.report)
        };
        if report.stdout.is_partial {
            private_folder(&logs(home, self.version.id))?;
            link_or_copy(&stdout, &log_file(home, self.version.id, self.order.attempt))?;
        }
        let order = Order { outputs: task.outputs.clone(), stderr: task.stderr.clone(), ..Order::clone(&self.order) };
        let whole = Self { order: Arc::new(order), report: Arc::new(report), ..self.clone() };
        let result = whole.publish_or_park(pending, task)?;
        let own = self.contribution();
        let others = ledger.contributions().iter().filter(|&other| Some(other) != own.as_ref()).cloned().collect();
        Ok(CollectedChunk::Joined { whole: whole.into(), result: result.into(), others })
    }
}

fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    // Mostly there is nothing to remove, and if that fails the copy says why.
    fs::remove_file(to).ok();
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}

fn end_of(stream: &Path) -> io::Result<Excerpt> {
    let mut file = File::open(stream)?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(Excerpt::LONGEST + 1)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Excerpt::of_tail(&bytes, length))
}
