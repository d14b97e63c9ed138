//! What a task has printed: from its host while it runs, and from the store or a file afterwards.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gleaner_api::documents::Selection;
use gleaner_model::{AttemptId, EndReason, SweepId, TaskId};
use gleaner_protocol::MOST_DATA;
use gleaner_scheduler::tasks::TaskState;
use gleaner_store::{AttemptFilter, AttemptRow, ResultVersion, RunRecord, StdoutLog, StoreError};
use gleaner_transport::Connection;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tracing::warn;
use utoipa::{IntoParams, ToSchema};

use super::View;
use crate::data::scratch::log_file;
use crate::splits::ledger::joined_stdout;
use crate::{Service, ServiceError, TaskList, blocking};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    stream: Option<Stream>,
    /// By default, the one that runs or that settled the task.
    attempt: Option<u64>,
    /// Go on through each attempt until the task is over.
    follow: Option<bool>,
    /// Only this many bytes from the end are wanted. More come if the attempt still runs, or printed 64K or less.
    last: Option<u64>,
    /// Leave out so many bytes at the start.
    from: Option<u64>,
    /// Of a divisible load, give only what is joined of this edition, which its progress names.
    edition: Option<u64>,
}

/// How a task stands, as far as its log is concerned.
struct Progress {
    running: Option<RunningLog>,
    may_yet_run: bool,
}

struct RunningLog {
    attempt: AttemptId,
    /// The connection to the attempt's host and the path there, if that can be reached.
    file: Option<(Arc<Connection>, String)>,
}

/// Why a log was not sent to its end.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("nobody is reading")]
    ReaderGone,
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] std::io::Error),
}

struct LogSender {
    list: Arc<TaskList>,
    task: TaskId,
    stream: Stream,
    /// How many bytes from the end of a file are wanted.
    last: u64,
    chunks: Sender<Vec<u8>>,
}

/// Streams what a task has printed. Dropping the receiver ends that.
pub fn log(service: &Service, list: TaskList, task: TaskId, query: LogQuery) -> Receiver<Vec<u8>> {
    let (chunks, receiver) = mpsc::channel(2);
    let stream = query.stream.unwrap_or_default();
    let sender = LogSender { list: list.into(), task, stream, last: query.last.unwrap_or(u64::MAX), chunks };
    let service = service.clone();
    tokio::spawn(async move {
        match sender.answer(&service, query).await {
            Ok(()) | Err(Interruption::ReaderGone | Interruption::Service(ServiceError::Stopping)) => {}
            Err(error) => warn!(sweep = %sender.list.record.name, %error, "cannot send a task's log"),
        }
    });
    receiver
}

/// Looks for the `wanted` attempt of a task, or for any.
fn progress(view: &View, sweep: SweepId, task: TaskId, wanted: Option<AttemptId>, stream: Stream) -> Progress {
    let mut assignments = view.dispatcher.assignments_for(sweep, task);
    let running = assignments.find(|(id, assignment)| assignment.has_begun() && wanted.is_none_or(|it| it == *id));
    let running = running.map(|(attempt, assignment)| {
        let order = view.attempts.get(attempt).and_then(|attempt| attempt.order());
        let path = order.map(|order| if stream == Stream::Stdout { order.stdout_file() } else { order.stderr_file() });
        RunningLog { attempt, file: view.workers.connection(assignment.worker).cloned().zip(path) }
    });
    let may_yet_run = view.dispatcher.tasks(sweep).is_some_and(|states| states.is_open(task));
    Progress { running, may_yet_run }
}

impl LogSender {
    async fn answer(&self, service: &Service, query: LogQuery) -> Result<(), Interruption> {
        let LogQuery { attempt, edition, .. } = query;
        let follow = query.follow.unwrap_or(false);
        let mut offset = query.from.unwrap_or(0);
        let is_joined = self.list.sweep.is_split(self.task) && attempt.is_none() && self.stream == Stream::Stdout;
        if is_joined && (self.list.states.is_open(self.task) || edition.is_some()) {
            let is_open;
            (offset, is_open) = self.send_joined(service, offset, edition, follow).await?;
            if is_open || edition.is_some() {
                return Ok(());
            }
        }
        self.run(service, attempt.map(AttemptId), follow, offset).await
    }

    /// Sends what is joined of a split's output from `offset` on. Gives the offset after that, and whether the task is
    /// still open.
    async fn send_joined(
        &self,
        service: &Service,
        mut offset: u64,
        mut edition: Option<u64>,
        follow: bool,
    ) -> Result<(u64, bool), Interruption> {
        let (sweep, task) = (self.list.record.id, self.task);
        loop {
            let look = move |view: &View| {
                let progress = view.sweeps.get(sweep).and_then(|live| live.splits().progress_of(task));
                (
                    progress.map(|it| (it.edition, it.joined)),
                    view.dispatcher.tasks(sweep).is_some_and(|it| it.is_open(task)),
                )
            };
            let (joined, is_open) = service.query(look).await?;
            if let Some((present, length)) = joined {
                // What has been sent is void if the split has begun again.
                if *edition.get_or_insert(present) != present {
                    return Ok((offset, true));
                }
                // The file is gone if the split has just ended, and the next look finds that out.
                if let Ok(file) = tokio::fs::File::open(joined_stdout(self.list.store.home(), present)).await {
                    offset = self.send_part(file, offset..length).await?;
                }
            }
            if !follow || !is_open {
                return Ok((offset, is_open));
            }
            tokio::select! {
                () = tokio::time::sleep(LOOK_EVERY) => {}
                () = self.chunks.closed() => return Err(Interruption::ReaderGone),
            }
        }
    }

    async fn run(
        &self,
        service: &Service,
        asked: Option<AttemptId>,
        follow: bool,
        mut offset: u64,
    ) -> Result<(), Interruption> {
        let &Self { task, stream, .. } = self;
        let sweep = self.list.record.id;
        let ended = || self.list.store.attempts().list(sweep, AttemptFilter::Of(task));
        // The log of a settled task is all here, so it need not wait for the loop.
        let is_settled = !self.list.states.is_open(task) && !self.list.running.contains_key(&task);
        let mut followed = asked;
        let mut last_sent = None;
        loop {
            let progress = if is_settled {
                Progress { running: None, may_yet_run: false }
            } else {
                service.query(move |view| progress(view, sweep, task, followed, stream)).await?
            };
            match (progress.running, followed) {
                (Some(running), _) => {
                    followed = Some(running.attempt);
                    if let Some((connection, path)) = &running.file {
                        offset = self.send_from_host(connection, path, offset).await?;
                    }
                    if !follow {
                        return Ok(());
                    }
                }
                (None, Some(id)) => {
                    if let Some(row) = ended()?.into_iter().find(|row| row.assignment.attempt == id) {
                        self.send_ended(&row, offset).await?;
                    }
                    if !follow || asked.is_some() {
                        return Ok(());
                    }
                    last_sent = followed.take();
                    offset = 0;
                    continue;
                }
                (None, None) if follow && progress.may_yet_run => {}
                (None, None) => {
                    let weight = |row: &AttemptRow| {
                        let is_failed_chunk = row.assignment.chunk.is_some() && row.end.was_last_try;
                        (
                            row.end.reason == EndReason::Succeeded,
                            is_failed_chunk,
                            row.end.reason != EndReason::Superseded,
                            row.id,
                        )
                    };
                    return match ended()?.into_iter().max_by_key(weight) {
                        Some(row) if Some(row.assignment.attempt) == last_sent => Ok(()),
                        Some(row) => {
                            self.send_ended(&row, if row.end.reason == EndReason::Succeeded { offset } else { 0 }).await
                        }
                        None => self.send_reused().await,
                    };
                }
            }
            tokio::select! {
                () = tokio::time::sleep(LOOK_EVERY) => {}
                () = self.chunks.closed() => return Err(Interruption::ReaderGone),
            }
        }
    }

    async fn send(&self, chunk: Vec<u8>) -> Result<(), Interruption> {
        self.chunks.send(chunk).await.map_err(|_| Interruption::ReaderGone)
    }

    /// Sends what a running attempt has printed from `offset` on, and returns the offset after that.
    async fn send_from_host(&self, connection: &Connection, path: &str, mut offset: u64) -> Result<u64, Interruption> {
        // A file that cannot be read has just gone with its attempt or its host, which the next look finds out.
        while let Ok(chunk) = connection.executor.read(path, offset).await
            && !chunk.is_empty()
        {
            offset += chunk.len() as u64;
            self.send(chunk).await?;
        }
        Ok(offset)
    }

    async fn send_ended(&self, row: &AttemptRow, offset: u64) -> Result<(), Interruption> {
        let log = log_file(self.list.store.home(), self.list.record.id, row.assignment.attempt);
        let file = self
            .published()
            .filter(|_| row.end.reason == EndReason::Succeeded)
            .or((row.has_log && self.stream == Stream::Stdout).then_some(log));
        if let Some(file) = file.filter(|file| file.is_file()) {
            return self.send_file(file, offset).await;
        }
        let excerpt = if self.stream == Stream::Stdout { &row.stdout } else { &row.stderr };
        let text = excerpt.text.as_bytes();
        let unseen = if offset == 0 { text.len() } else { excerpt.length.saturating_sub(offset) as usize };
        self.send(text[text.len().saturating_sub(unseen)..].to_vec()).await
    }

    /// Sends what the task printed in an earlier sweep, if its result comes from one.
    async fn send_reused(&self) -> Result<(), Interruption> {
        if self.list.states.of(self.task) != TaskState::Reused {
            return Ok(());
        }
        if let Some(file) = self.published() {
            return self.send_file(file, 0).await;
        }
        let list = self.list.clone();
        let task = self.task;
        let identity =
            blocking(move || list.listing.of(&list, Selection::default()).map(|it| it.identity(&list, task)));
        let version = ResultVersion::AsOf(self.list.record.results_as_of);
        let identity = identity.await?;
        let Some(result) = self.list.store.runs().past_result(&identity, version)? else { return Ok(()) };
        let RunRecord { stdout, stderr, log, .. } = result.run;
        if let (Some(StdoutLog::Of(sweep, attempt)), Stream::Stdout) = (log, self.stream)
            && let Some(file) = Some(log_file(self.list.store.home(), sweep, attempt)).filter(|file| file.is_file())
        {
            return self.send_file(file, 0).await;
        }
        self.send(if self.stream == Stream::Stdout { stdout } else { stderr }.into()).await
    }

    /// Where the stream is put, if the task names a file for it.
    fn published(&self) -> Option<PathBuf> {
        let task = self.list.sweep.task(self.task);
        if self.stream == Stream::Stdout { task.stdout } else { task.stderr }.map(|path| task.base.join(path))
    }

    async fn send_file(&self, path: PathBuf, offset: u64) -> Result<(), Interruption> {
        let file = tokio::fs::File::open(path).await?;
        let length = file.metadata().await?.len();
        self.send_part(file, offset..length).await.map(drop)
    }

    /// Gives the offset after what it has sent.
    async fn send_part(&self, mut file: tokio::fs::File, part: Range<u64>) -> Result<u64, Interruption> {
        let mut offset = part.start.max(part.end.saturating_sub(self.last));
        file.seek(std::io::SeekFrom::Start(offset)).await?;
        loop {
            let mut chunk = Vec::new();
            let wanted = part.end.saturating_sub(offset).min(MOST_DATA as u64);
            if (&mut file).take(wanted).read_to_end(&mut chunk).await? == 0 {
                return Ok(offset);
            }
            offset += chunk.len() as u64;
            self.send(chunk).await?;
        }
    }
}
