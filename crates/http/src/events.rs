//! A sweep as it goes, in server-sent events. They are read from the store, so a client that comes back misses none.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, stream};
use gleaner_api::documents::{Head, Health, Note};
use gleaner_service::{Service, ServiceError, now};
use gleaner_store::{AttemptFilter, SweepRecord};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::{Instant, sleep};
use utoipa::IntoParams;

use super::extract::{Asked, TheSweep};
use super::failure::Failure;

const STATUS_EVERY: Duration = Duration::from_millis(200);
/// However fast things happen, they are looked at no more often than this.
const REST: Duration = Duration::from_millis(15);
const ATTEMPTS_AT_ONCE: u32 = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Following {
    /// The id of the last event that was seen, as in `Last-Event-ID`, or `now`. By default it begins with the sweep.
    after: Option<String>,
    /// Only the attempts that failed or printed something.
    notable: Option<bool>,
}

struct Follower {
    service: Service,
    record: SweepRecord,
    is_notable: bool,
    /// The last attempt and the last note that were sent.
    cursor: (i64, i64),
    events: Sender<Event>,
}

/// Follow a sweep. Events are `status` (SweepStatus), `attempt` (AttemptEvent) and `note` (Note). The last is `end`
/// (SweepStatus), `stopping` (Health) if the service stops first, or `failure` (Errors).
#[utoipa::path(
    get, path = "/sweeps/{sweep}/events", params(TheSweep, Following),
    responses((status = 200, description = "Server-sent events", body = String, content_type = "text/event-stream")),
)]
pub(super) async fn follow(
    State(service): State<Service>,
    TheSweep(record): TheSweep,
    Asked(following): Asked<Following>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, Failure> {
    let cursor = match headers.get("last-event-id").and_then(|id| id.to_str().ok()).or(following.after.as_deref()) {
        None => (0, 0),
        Some("now") => (
            service.store.attempts().so_far()?,
            service.store.sweeps().notes(record.id, 0)?.last().map_or(0, |note| note.id),
        ),
        Some(id) => {
            let cursor = id.split_once('.').and_then(|(attempt, note)| attempt.parse().ok().zip(note.parse().ok()));
            cursor.ok_or_else(|| Failure::bad_request(format!("`{id}` is not the id of an event")))?
        }
    };
    let (events, mut sent) = mpsc::channel(16);
    let mut follower = Follower { service, record, is_notable: following.notable.unwrap_or(false), cursor, events };
    tokio::spawn(async move {
        let _presence = follower.service.presence();
        match follower.follow().await {
            Ok(()) => {}
            Err(ServiceError::Stopping) => {
                follower.send("stopping", Health { head: Head::at(now()), status: "stopping".into() }).await;
            }
            Err(error) => follower.send("failure", Failure::from(error).document()).await,
        }
    });
    Ok(Sse::new(stream::poll_fn(move |context| sent.poll_recv(context).map(|event| event.map(Ok))))
        .keep_alive(KeepAlive::default()))
}

impl Follower {
    async fn send(&self, kind: &str, document: impl Serialize) {
        let event = Event::default().event(kind).id(format!("{}.{}", self.cursor.0, self.cursor.1));
        self.events.send(event.data(serde_json::to_string(&document).unwrap_or_default())).await.ok();
    }

    async fn follow(&mut self) -> Result<(), ServiceError> {
        let (mut changes, mut next_status) = (self.service.changes.clone(), Instant::now());
        while !self.events.is_closed() {
            changes.mark_unchanged();
            // Whatever came before its end is in the store once that is.
            let is_over = self.service.find(Some(&self.record.id.0.to_string()))?.end.is_some();
            self.catch_up().await?;
            if is_over || Instant::now() >= next_status {
                self.send(if is_over { "end" } else { "status" }, self.service.status(self.record.clone()).await?)
                    .await;
                next_status = Instant::now() + STATUS_EVERY;
            }
            if is_over {
                break;
            }
            sleep(REST).await;
            self.service
                .stopping
                .run_until_cancelled(changes.changed())
                .await
                .and_then(Result::ok)
                .ok_or(ServiceError::Stopping)?;
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), ServiceError> {
        let store = self.service.store.clone();
        for note in store.sweeps().notes(self.record.id, self.cursor.1)? {
            self.cursor.1 = note.id;
            self.send("note", Note { head: Head::at(note.at), text: note.text }).await;
        }
        loop {
            let (so_far, which) = (
                store.attempts().so_far()?,
                if self.is_notable { AttemptFilter::Notable } else { AttemptFilter::After },
            );
            let rows = store.attempts().list(self.record.id, which(self.cursor.0, ATTEMPTS_AT_ONCE))?;
            let is_all = rows.len() < ATTEMPTS_AT_ONCE as usize;
            if !rows.is_empty() {
                let roll = self.service.roll(self.record.clone()).await?;
                for row in rows {
                    self.cursor.0 = row.id;
                    if let Some(event) = roll.event(row) {
                        self.send("attempt", event).await;
                    }
                }
            }
            if is_all || self.events.is_closed() {
                self.cursor.0 = self.cursor.0.max(so_far);
                return Ok(());
            }
        }
    }
}
