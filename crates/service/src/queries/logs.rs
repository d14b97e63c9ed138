//! What a task has printed: from its host while it runs, and from the store or a file afterwards.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gleaner_api::documents::Selection;
use gleaner_model::{AttemptId, SweepId, TaskId};
use gleaner_protocol::MOST_DATA;
use gleaner_scheduler::dispatch::{Outcome, Standing};
use gleaner_store::{AttemptFilter, AttemptRow, Log, ResultVersion, RunRecord};
use gleaner_transport::Connection;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::mpsc::{self, Receiver, Sender};
use utoipa::{IntoParams, ToSchema};

use crate::core::Core;
use crate::data::scratch::log_file;
use crate::{Service, TaskList, blocking};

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
}

/// A running attempt, and its file on its host if that can be reached.
type Tap = (AttemptId, Option<(Arc<Connection>, String)>);

struct Pour {
    roll: Arc<TaskList>,
    task: TaskId,
    stream: Stream,
    last: u64,
    pieces: Sender<Vec<u8>>,
}

impl Service {
    pub fn log(&self, roll: TaskList, task: TaskId, reading: LogQuery) -> Receiver<Vec<u8>> {
        let (service, (pieces, poured)) = (self.clone(), mpsc::channel(2));
        let (stream, last) = (reading.stream.unwrap_or_default(), reading.last.unwrap_or(u64::MAX));
        let (attempt, follow) = (reading.attempt.map(AttemptId), reading.follow.unwrap_or(false));
        let pour = Pour { roll: roll.into(), task, stream, last, pieces };
        tokio::spawn(async move { pour.run(&service, attempt, follow).await });
        poured
    }
}

impl Core {
    /// With whether the task may yet run.
    fn tap(&self, sweep: SweepId, task: TaskId, wanted: Option<AttemptId>, stream: Stream) -> (Option<Tap>, bool) {
        let running = self
            .dispatcher
            .tickets_for(sweep, task)
            .find(|(id, ticket)| ticket.has_begun() && wanted.is_none_or(|wanted| wanted == *id));
        let tap = running.map(|(id, ticket)| {
            let order = self.attempts.get(&id).and_then(|underway| underway.order.as_ref());
            let path =
                order.map(|order| if stream == Stream::Stdout { order.stdout_file() } else { order.stderr_file() });
            (id, self.connection(ticket.worker).cloned().zip(path))
        });
        (tap, self.dispatcher.standings(sweep).is_some_and(|standings| standings.of(task) == Standing::Open))
    }
}

impl Pour {
    /// `None` once nobody is reading.
    async fn run(self, service: &Service, asked: Option<AttemptId>, follow: bool) -> Option<()> {
        let (sweep, task, stream) = (self.roll.record.id, self.task, self.stream);
        let (mut followed, mut offset, mut poured) = (asked, 0, None);
        loop {
            let (tap, is_open) = service.call(move |core| Ok(core.tap(sweep, task, followed, stream))).await.ok()?;
            let rows = || self.roll.store.attempts().list(sweep, AttemptFilter::Of(task)).unwrap_or_default();
            match (tap, followed) {
                (Some((id, file)), _) => {
                    followed = Some(id);
                    while let Some((connection, path)) = &file
                        && let Some(piece) =
                            connection.executor.read(path, offset).await.ok().filter(|piece| !piece.is_empty())
                    {
                        offset += piece.len() as u64;
                        self.pieces.send(piece).await.ok()?;
                    }
                    follow.then_some(())?;
                }
                (None, Some(id)) => {
                    if let Some(row) = rows().into_iter().find(|row| row.assignment.attempt == id) {
                        self.pour_ended(&row, offset).await?;
                    }
                    (follow && asked.is_none()).then_some(())?;
                    (followed, offset, poured) = (None, 0, followed);
                    continue;
                }
                (None, None) if follow && is_open => {}
                (None, None) => {
                    let last = rows()
                        .into_iter()
                        .max_by_key(|row| (row.outcome == Outcome::Done, row.outcome != Outcome::Beaten, row.id));
                    return match last {
                        Some(row) if Some(row.assignment.attempt) == poured => None,
                        Some(row) => self.pour_ended(&row, 0).await,
                        None => self.pour_reused().await,
                    };
                }
            }
            tokio::select! { () = tokio::time::sleep(LOOK_EVERY) => {} () = self.pieces.closed() => return None }
        }
    }

    async fn pour_ended(&self, row: &AttemptRow, offset: u64) -> Option<()> {
        let log = log_file(self.roll.store.home(), self.roll.record.id, row.assignment.attempt);
        let file = self
            .published()
            .filter(|_| row.outcome == Outcome::Done)
            .or((row.has_log && self.stream == Stream::Stdout).then_some(log));
        if let Some(file) = file.filter(|file| file.is_file()) {
            return self.pour_file(file, offset).await;
        }
        let excerpt = if self.stream == Stream::Stdout { &row.stdout } else { &row.stderr };
        let (text, unseen) = (excerpt.text.as_bytes(), excerpt.length.saturating_sub(offset) as usize);
        self.pieces
            .send(if offset == 0 { text } else { &text[text.len().saturating_sub(unseen)..] }.to_vec())
            .await
            .ok()
    }

    async fn pour_reused(&self) -> Option<()> {
        (self.roll.standings.of(self.task) == Standing::Reused).then_some(())?;
        if let Some(file) = self.published() {
            return self.pour_file(file, 0).await;
        }
        let (roll, task) = (self.roll.clone(), self.task);
        let identity = blocking(move || Some(roll.listing.of(&roll, Selection::default()).ok()?.identity(&roll, task)));
        let version = ResultVersion::AsOf(self.roll.record.results_as_of);
        let RunRecord { stdout, stderr, log, .. } =
            self.roll.store.runs().past_result(&identity.await?, version).ok()??.run;
        if let (Some(Log::Of(sweep, attempt)), Stream::Stdout) = (log, self.stream)
            && let Some(file) = Some(log_file(self.roll.store.home(), sweep, attempt)).filter(|file| file.is_file())
        {
            return self.pour_file(file, 0).await;
        }
        self.pieces.send(if self.stream == Stream::Stdout { stdout } else { stderr }.into()).await.ok()
    }

    /// Where the stream is put, if the task names a file for it.
    fn published(&self) -> Option<PathBuf> {
        let task = self.roll.sweep.task(self.task);
        if self.stream == Stream::Stdout { task.stdout } else { task.stderr }.map(|path| task.base.join(path))
    }

    async fn pour_file(&self, path: PathBuf, offset: u64) -> Option<()> {
        let mut file = tokio::fs::File::open(path).await.ok()?;
        let offset = offset.max(file.metadata().await.ok()?.len().saturating_sub(self.last));
        file.seek(std::io::SeekFrom::Start(offset)).await.ok()?;
        loop {
            let mut piece = Vec::new();
            if (&mut file).take(MOST_DATA as u64).read_to_end(&mut piece).await.ok()? == 0 {
                return Some(());
            }
            self.pieces.send(piece).await.ok()?;
        }
    }
}
