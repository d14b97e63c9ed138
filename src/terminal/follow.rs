//! Following a sweep to its end, through restarts of the service, and relaying what its tasks print.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use gleaner_api::client::{Client, ClientError, EventsFrom, LogOptions, OutputStream, SweepEvent};
use gleaner_api::documents::{AttemptEvent, AttemptState, Printed, SweepStatus, count};
use tokio::time::sleep;

use super::Output;
use super::progress::Progress;
use super::tag::LineTagger;
use crate::exit::CommandError;

/// A service that has stopped may be making way for another.
const TIME_TO_RESTART: Duration = Duration::from_secs(3);

/// How a sweep that is followed is shown.
#[derive(Clone, Copy, Default)]
pub(crate) struct FollowStyle {
    /// There is no progress, and no news but of what has gone wrong.
    pub(crate) is_quiet: bool,
    /// What tasks print comes in the order of the sweep's files, and not in that of their ends.
    pub(crate) keeps_order: bool,
    pub(crate) tags_lines: bool,
}

pub(crate) struct Follower<'a> {
    client: &'a Client,
    progress: Progress,
    style: FollowStyle,
    /// The attempt that was relayed of each task, by its number. Unless the order is kept, only the tasks whose result
    /// is what they print are here.
    relayed: BTreeMap<usize, Option<u64>>,
    /// The label of the first such task of which a second result was relayed.
    relayed_twice: Option<String>,
    /// While the order is kept: the last task that has had its turn, and those that have printed and wait for theirs.
    last_passed: Option<usize>,
    unrelayed: BTreeSet<usize>,
    /// The number of reused tasks whose long logs are gone.
    removed: usize,
    /// What has been printed of a split that had not ended.
    streamed: Option<Streamed>,
}

struct Streamed {
    edition: u64,
    bytes: u64,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(client: &'a Client, output: Output, style: FollowStyle) -> Self {
        Self {
            client,
            progress: Progress::new(output, style.is_quiet),
            style,
            relayed: BTreeMap::new(),
            relayed_twice: None,
            last_passed: None,
            unrelayed: BTreeSet::new(),
            removed: 0,
            streamed: None,
        }
    }

    /// Prints a line of news, unless the style is quiet.
    pub(crate) fn say(&self, line: &str) {
        self.progress.say(line);
    }

    /// A way to [`Self::say`] a line from another tokio task.
    pub(crate) fn announcer(&self) -> impl Fn(&str) + Send + use<> {
        self.progress.announcer()
    }

    /// Shows progress and failures from now until the sweep ends.
    pub(crate) async fn wait(&mut self, sweep: &str) -> Result<(), CommandError> {
        self.follow(sweep, EventsFrom::Now).await
    }

    /// Shows the whole sweep until it ends, with what its tasks print.
    pub(crate) async fn relay(&mut self, sweep: &str) -> Result<(), CommandError> {
        self.follow(sweep, EventsFrom::Beginning).await
    }

    async fn follow(&mut self, sweep: &str, from: EventsFrom) -> Result<(), CommandError> {
        let relays = from == EventsFrom::Beginning;
        let mut events = self.client.events(sweep, from);
        loop {
            match events.next().await? {
                SweepEvent::Status(status) => {
                    self.progress.update(&status);
                    if relays {
                        self.relay_joined(sweep, &status).await;
                    }
                    if relays && self.style.keeps_order {
                        // A service that is stopping says so in the next event, and its successor is asked again.
                        match self.relay_in_order(sweep).await {
                            Err(Interruption::BetweenTasks(error)) => tracing::debug!(%error, "cannot read a page"),
                            other => other?,
                        }
                    }
                }
                SweepEvent::Note(note) => self.say(&note.text),
                SweepEvent::Attempt(event) => match event.attempt.outcome {
                    AttemptState::Failed | AttemptState::Retried => self.progress.show_failure(&event),
                    AttemptState::Done if relays && self.style.keeps_order => self.note_unrelayed(&event),
                    AttemptState::Done if relays => self.relay_task(sweep, &Printed::from(*event)).await?,
                    _ => {}
                },
                SweepEvent::Stopping => wait_for_next_service(self.client).await?,
                SweepEvent::Failure(errors) => return Err(CommandError::could_not_run(ClientError::Refused(errors))),
                SweepEvent::End => return Ok(()),
            }
        }
    }

    /// Prints what is joined so far of a split's output. Beside other tasks it waits for its end, or theirs would land in
    /// the middle of it. Whatever fails here is made up for by the next call, or by that end.
    async fn relay_joined(&mut self, sweep: &str, status: &SweepStatus) {
        let [split] = &status.splits[..] else { return };
        let sent = self.streamed.as_ref().map_or(0, |streamed| streamed.bytes);
        let is_alone = status.counts.total == 1 && self.relayed.is_empty() && !self.style.tags_lines;
        let has_begun_again = self.streamed.as_ref().is_some_and(|streamed| streamed.edition != split.edition);
        if !split.prints || !is_alone || split.joined <= sent || has_begun_again {
            return;
        }
        let options = LogOptions {
            stream: OutputStream::Stdout,
            attempt: None,
            follow: false,
            from: Some(sent),
            edition: Some(split.edition),
        };
        let Ok(mut log) = self.client.log(sweep, &split.task, &options).await else { return };
        while let Ok(Some(piece)) = log.next().await {
            self.progress.relay_piece(&piece);
            self.streamed.get_or_insert(Streamed { edition: split.edition, bytes: 0 }).bytes += piece.len() as u64;
        }
    }

    fn note_unrelayed(&mut self, event: &AttemptEvent) {
        let has_printed = !(event.stdout.is_empty() && event.stderr.is_empty());
        if has_printed && self.relayed.get(&event.task_number) != Some(&Some(event.attempt.number)) {
            self.unrelayed.insert(event.task_number);
        }
    }

    /// Prints what the next tasks in the sweep's order have printed, as far as they have ended.
    async fn relay_in_order(&mut self, sweep: &str) -> Result<(), Interruption> {
        loop {
            let page = self.client.printed(sweep, self.last_passed).await.map_err(Interruption::BetweenTasks)?;
            for printed in &page.tasks {
                self.unrelayed.remove(&printed.task_number);
                if self.relayed.get(&printed.task_number) != Some(&printed.attempt) {
                    self.relay_task(sweep, printed).await.map_err(Interruption::WithinTask)?;
                }
            }
            self.last_passed = page.after;
            if !page.more {
                return Ok(());
            }
        }
    }

    /// Prints what has had to wait for the sweep's end: what its reused tasks printed when they ran, and in order, all
    /// that follows the first of those.
    pub(crate) async fn relay_rest(&mut self, sweep: &str) -> Result<(), CommandError> {
        if self.style.keeps_order {
            self.relay_in_order(sweep).await?;
            // Another command may have retried or added tasks in places that were passed by then.
            if !self.unrelayed.is_empty() {
                self.last_passed = None;
                self.relay_in_order(sweep).await?;
            }
        } else {
            let mut reused = self.client.reused(sweep).await?;
            while let Some(printed) = reused.next().await.map_err(|error| broke_off("the reused tasks", &error))? {
                self.relay_task(sweep, &printed).await?;
            }
        }
        if self.removed > 0 {
            let tasks = count(self.removed, "reused task");
            self.progress.warn(&format!("What {tasks} printed has been removed, and is not printed again"));
        }
        Ok(())
    }

    async fn relay_task(&mut self, sweep: &str, printed: &Printed) -> Result<(), CommandError> {
        let is_result = (printed.only_prints || printed.edition.is_some()) && !printed.stdout.is_empty();
        if is_result || self.style.keeps_order {
            let earlier = self.relayed.insert(printed.task_number, printed.attempt);
            if is_result && earlier.is_some() {
                self.relayed_twice.get_or_insert_with(|| printed.label.clone());
            }
        }
        let mut sent = 0;
        if let Some(Streamed { edition, bytes }) = self.streamed.take_if(|_| !printed.stdout.is_empty()) {
            if printed.edition == Some(edition) {
                sent = bytes;
            } else {
                self.relayed_twice.get_or_insert_with(|| printed.label.clone());
            }
        }
        let tag = self.style.tags_lines.then_some(printed.tag.as_str());
        let mut stdout = LineTagger::new(tag);
        if printed.stdout_removed {
            self.removed += 1;
        } else if printed.stdout_cut {
            // The whole of it is too long for a document.
            let options = LogOptions {
                stream: OutputStream::Stdout,
                attempt: printed.attempt,
                follow: false,
                from: Some(sent),
                edition: None,
            };
            let mut log = self.client.log(sweep, &printed.task, &options).await?;
            while let Some(piece) = log.next().await.map_err(|error| broke_off(&printed.label, &error))? {
                self.progress.relay_piece(&stdout.piece(&piece));
            }
        }
        let stdout = stdout.last_piece(if printed.stdout_cut {
            &[]
        } else {
            printed.stdout.as_bytes().get(sent as usize..).unwrap_or_default()
        });
        let stderr = LineTagger::new(tag).last_piece(printed.stderr.as_bytes());
        self.progress.relay_rest(&stdout, &String::from_utf8_lossy(&stderr));
        Ok(())
    }

    /// Clears the bar. Gives the label of a task that printed two results, of which the first is therefore out of date,
    /// and says whether all that tasks printed could be written.
    pub(crate) fn finish(self) -> (Option<String>, io::Result<()>) {
        (self.relayed_twice, self.progress.finish())
    }
}

/// Why tasks could not all be relayed in order.
enum Interruption {
    /// Nothing is lost, and the next try goes on from there.
    BetweenTasks(ClientError),
    WithinTask(CommandError),
}

impl From<Interruption> for CommandError {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::BetweenTasks(error) => error.into(),
            Interruption::WithinTask(error) => error,
        }
    }
}

fn broke_off(printer: &str, error: &ClientError) -> CommandError {
    tracing::debug!(%error, "an answer broke off");
    CommandError::could_not_run(format!("what {printer} printed broke off; `gleaner logs` shows it"))
}

/// Gives another service time to take over from one that has stopped. If none does, the user has shut it down.
pub(crate) async fn wait_for_next_service(client: &Client) -> Result<(), CommandError> {
    sleep(TIME_TO_RESTART).await;
    let stopped =
        "the service was shut down; hosts go on with what they hold, and `gleaner wait` takes the sweep up again";
    if client.is_running().await { Ok(()) } else { Err(CommandError::could_not_run(stopped)) }
}
