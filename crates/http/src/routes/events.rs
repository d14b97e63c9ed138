//! A sweep as it goes, in server-sent events. They are read from the store, so a client that comes back misses none.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, stream};
use gleaner_api::documents::{Head, Health, Note};
use gleaner_service::{Service, ServiceError, now, queries};
use gleaner_store::{AttemptFilter, SweepRecord};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::{Instant, sleep};
use utoipa::IntoParams;

use crate::error::ApiError;
use crate::extract::{QueryParams, SweepInPath};

const STATUS_EVERY: Duration = Duration::from_millis(200);
/// However fast things happen, the store is read no more often than this.
const POLL_INTERVAL: Duration = Duration::from_millis(15);
const ATTEMPTS_AT_ONCE: u32 = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct EventsQuery {
    /// The id of the last event that was seen, as in `Last-Event-ID`, or `now`. By default it begins with the sweep.
    after: Option<String>,
    /// Only the attempts that failed or printed something.
    notable: Option<bool>,
}

/// The store's ids of the last attempt and the last note that were sent. Written as `ATTEMPT.NOTE`, it is an event's id.
#[derive(Clone, Copy, Default)]
struct Cursor {
    attempt: i64,
    note: i64,
}

impl Cursor {
    fn parse(id: &str) -> Option<Self> {
        let (attempt, note) = id.split_once('.')?;
        Some(Self { attempt: attempt.parse().ok()?, note: note.parse().ok()? })
    }
}

/// Sends one client the events of one sweep.
struct EventSender {
    service: Service,
    record: SweepRecord,
    only_notable: bool,
    cursor: Cursor,
    events: Sender<Event>,
}

/// Follow a sweep. Events are `status` (SweepStatus), `attempt` (AttemptEvent) and `note` (Note). The last is `end`
/// (SweepStatus), `stopping` (Health) if the service stops first, or `failure` (Errors).
#[utoipa::path(
    get, path = "/sweeps/{sweep}/events", params(SweepInPath, EventsQuery),
    responses((status = 200, description = "Server-sent events", body = String, content_type = "text/event-stream")),
)]
pub(crate) async fn follow(
    State(service): State<Service>,
    SweepInPath(record): SweepInPath,
    QueryParams(query): QueryParams<EventsQuery>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, ApiError> {
    let cursor = match headers.get("last-event-id").and_then(|id| id.to_str().ok()).or(query.after.as_deref()) {
        None => Cursor::default(),
        Some("now") => Cursor {
            attempt: service.store.attempts().so_far()?,
            note: service.store.sweeps().notes(record.id, 0)?.last().map_or(0, |note| note.id),
        },
        Some(id) => Cursor::parse(id).ok_or_else(|| {
            ApiError::bad_input(format!("`{id}` is not the id of an event; give one such as 12.3, or `now`"))
        })?,
    };
    let (events, mut receiver) = mpsc::channel(16);
    let sender = EventSender { service, record, only_notable: query.notable.unwrap_or(false), cursor, events };
    tokio::spawn(sender.run());
    let stream = stream::poll_fn(move |context| receiver.poll_recv(context).map(|event| event.map(Ok)));
    Ok(Sse::new(stream).keep_alive(KeepAlive::default()))
}

impl EventSender {
    async fn run(mut self) {
        let _presence = self.service.presence();
        match self.follow().await {
            Ok(()) => {}
            Err(ServiceError::Stopping) => self.send("stopping", Health::new(now(), Health::STOPPING)).await,
            Err(error) => self.send("failure", ApiError::from(error).document()).await,
        }
    }

    /// Returns when the sweep is over or the client has gone.
    async fn follow(&mut self) -> Result<(), ServiceError> {
        let mut changes = self.service.changes.clone();
        let mut next_status = Instant::now();
        while !self.events.is_closed() {
            changes.mark_unchanged();
            // This is read first: once a sweep's end is in the store, so is everything that came before it.
            let is_over = queries::find(&self.service, Some(&self.record.id.0.to_string()))?.end.is_some();
            self.send_new_notes().await?;
            self.send_new_attempts().await?;
            if is_over {
                self.send("end", queries::status(&self.service, self.record.clone()).await?).await;
                break;
            }
            if Instant::now() >= next_status {
                self.send("status", queries::status(&self.service, self.record.clone()).await?).await;
                next_status = Instant::now() + STATUS_EVERY;
            }
            sleep(POLL_INTERVAL).await;
            let Some(Ok(())) = self.service.stopping.run_until_cancelled(changes.changed()).await else {
                return Err(ServiceError::Stopping);
            };
        }
        Ok(())
    }

    async fn send_new_notes(&mut self) -> Result<(), ServiceError> {
        let notes = self.service.store.sweeps().notes(self.record.id, self.cursor.note)?;
        for note in notes {
            self.cursor.note = note.id;
            self.send("note", Note { head: Head::at(note.at), text: note.text }).await;
        }
        Ok(())
    }

    async fn send_new_attempts(&mut self) -> Result<(), ServiceError> {
        let store = self.service.store.clone();
        let filter = if self.only_notable { AttemptFilter::Notable } else { AttemptFilter::After };
        loop {
            let newest = store.attempts().so_far()?;
            let rows = store.attempts().list(self.record.id, filter(self.cursor.attempt, ATTEMPTS_AT_ONCE))?;
            let is_last_batch = rows.len() < ATTEMPTS_AT_ONCE as usize;
            if !rows.is_empty() {
                // A list that is older than the rows would take their tasks for open, and their output for withdrawn.
                let tasks = queries::present_task_list(&self.service, self.record.id).await?;
                for row in rows {
                    self.cursor.attempt = row.id;
                    if let Some(event) = tasks.event(row) {
                        self.send("attempt", event).await;
                    }
                }
            }
            if is_last_batch || self.events.is_closed() {
                // The attempts that the filter left out need not be read again.
                self.cursor.attempt = self.cursor.attempt.max(newest);
                return Ok(());
            }
        }
    }

    async fn send(&self, kind: &str, document: impl Serialize) {
        let event = Event::default().event(kind).id(format!("{}.{}", self.cursor.attempt, self.cursor.note));
        match event.json_data(document) {
            // This fails only if the client has gone, which `follow` notices.
            Ok(event) => _ = self.events.send(event).await,
            Err(error) => tracing::error!(kind, %error, "cannot write an event"),
        }
    }
}
