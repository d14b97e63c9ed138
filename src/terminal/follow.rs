//! Following a sweep to its end, through restarts of the service, and relaying what its tasks print.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::time::Duration;

use gleaner_api::client::{Client, ClientError, EventsFrom, LogOptions, OutputStream, SweepEvent};
use gleaner_api::documents::{AttemptEvent, AttemptState, count};
use tokio::time::sleep;

use super::Output;
use super::progress::Progress;
use crate::exit::CommandError;

/// A service that has stopped may be making way for another.
const TIME_TO_RESTART: Duration = Duration::from_secs(3);

pub(crate) struct Follower<'a> {
    client: &'a Client,
    progress: Progress,
    /// A hash of the id of each task that declares no output, and whose printed result has been relayed.
    relayed: BTreeSet<u64>,
    /// The label of the first such task of which a second result was relayed.
    relayed_twice: Option<String>,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(client: &'a Client, output: Output) -> Self {
        Self { client, progress: Progress::new(output), relayed: BTreeSet::new(), relayed_twice: None }
    }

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
        let mut events = self.client.events(sweep, from);
        loop {
            match events.next().await? {
                SweepEvent::Status(status) => self.progress.update(&status),
                SweepEvent::Note(note) => self.say(&note.text),
                SweepEvent::Attempt(event) => match event.attempt.outcome {
                    AttemptState::Failed | AttemptState::Retried => self.progress.show_failure(&event),
                    AttemptState::Done if from == EventsFrom::Beginning => self.relay_attempt(sweep, &event).await?,
                    _ => {}
                },
                SweepEvent::Stopping => wait_for_next_service(self.client).await?,
                SweepEvent::Failure(errors) => return Err(CommandError::could_not_run(ClientError::Refused(errors))),
                SweepEvent::End => return Ok(()),
            }
        }
    }

    async fn relay_attempt(&mut self, sweep: &str, event: &AttemptEvent) -> Result<(), CommandError> {
        if event.only_prints && !event.stdout.is_empty() {
            let is_first = self.relayed.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(&event.task));
            if !is_first && self.relayed_twice.is_none() {
                self.relayed_twice = Some(event.label.clone());
            }
        }
        if event.stdout_cut {
            self.relay_log(sweep, &event.task, Some(event.attempt.number), &event.label).await?;
        }
        self.progress.relay_rest(if event.stdout_cut { &[] } else { event.stdout.as_bytes() }, &event.stderr);
        Ok(())
    }

    /// Prints what the sweep's reused tasks printed when they ran.
    pub(crate) async fn relay_reused(&mut self, sweep: &str) -> Result<(), CommandError> {
        let mut reused = self.client.reused(sweep).await?;
        let mut removed = 0;
        while let Some(printed) = reused.next().await.map_err(|error| broke_off("the reused tasks", &error))? {
            if printed.stdout_removed {
                removed += 1;
            } else if printed.stdout_cut {
                self.relay_log(sweep, &printed.task, None, &printed.label).await?;
            }
            self.progress.relay_rest(if printed.stdout_cut { &[] } else { printed.stdout.as_bytes() }, &printed.stderr);
        }
        if removed > 0 {
            let tasks = count(removed, "reused task");
            self.say(&format!("What {tasks} printed has been removed, and is not printed again"));
        }
        Ok(())
    }

    /// Prints a standard output that is too long for an event: that of one attempt, or else of the task's result.
    async fn relay_log(
        &mut self,
        sweep: &str,
        task: &str,
        attempt: Option<u64>,
        label: &str,
    ) -> Result<(), CommandError> {
        let options = LogOptions { stream: OutputStream::Stdout, attempt, follow: false };
        let mut log = self.client.log(sweep, task, &options).await?;
        while let Some(piece) = log.next().await.map_err(|error| broke_off(label, &error))? {
            self.progress.relay_piece(&piece);
        }
        Ok(())
    }

    /// Clears the bar. Gives the label of a task that printed two results, of which the first is therefore out of date,
    /// and says whether all that tasks printed could be written.
    pub(crate) fn finish(self) -> (Option<String>, io::Result<()>) {
        (self.relayed_twice, self.progress.finish())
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
