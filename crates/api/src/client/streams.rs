//! Answers that are read as they arrive: a task's log, what reused tasks printed, and a sweep's events.

use std::ops::Deref;
use std::time::Duration;

use memchr::memmem;
use reqwest::{Method, Response};
use tokio::time::sleep;

use super::ClientError;
use super::connection::Connection;
use crate::documents::{AttemptEvent, Errors, Note, Printed, SweepStatus};

const RECONNECT_DELAY: Duration = Duration::from_millis(50);

pub struct LogStream(pub(super) Response);

impl LogStream {
    pub async fn next(&mut self) -> Result<Option<impl Deref<Target = [u8]> + use<>>, ClientError> {
        self.0.chunk().await.map_err(ClientError::BrokeOff)
    }
}

/// Cuts an answer into records, each of which ends with a separator.
struct Records {
    response: Response,
    separator: &'static [u8],
    buffer: Vec<u8>,
    /// How much of the buffer has been given out.
    consumed: usize,
}

impl Records {
    fn new(response: Response, separator: &'static [u8]) -> Self {
        Self { response, separator, buffer: Vec::new(), consumed: 0 }
    }

    async fn next(&mut self) -> Result<Option<&[u8]>, ClientError> {
        loop {
            let start = self.consumed;
            if let Some(length) = memmem::find(&self.buffer[start..], self.separator) {
                self.consumed += length + self.separator.len();
                return Ok(Some(&self.buffer[start..start + length]));
            }
            self.buffer.drain(..start);
            self.consumed = 0;
            let Some(piece) = self.response.chunk().await.map_err(ClientError::BrokeOff)? else { return Ok(None) };
            self.buffer.extend_from_slice(&piece);
        }
    }
}

/// What a sweep's reused tasks printed when they ran.
pub struct ReusedStream(Records);

impl ReusedStream {
    pub(super) fn new(response: Response) -> Self {
        Self(Records::new(response, b"\n"))
    }

    pub async fn next(&mut self) -> Result<Option<Printed>, ClientError> {
        self.0.next().await?.map(serde_json::from_slice).transpose().map_err(ClientError::BadDocument)
    }
}

#[derive(Debug)]
pub enum SweepEvent {
    Status(Box<SweepStatus>),
    Attempt(Box<AttemptEvent>),
    Note(Note),
    End,
    /// The service is stopping. Asking for the next event starts another, unless one has taken over by then.
    Stopping,
    Failure(Errors),
}

/// Where an [`EventStream`] begins.
#[derive(Clone, Copy, PartialEq)]
pub enum EventsFrom {
    Beginning,
    Now,
}

/// A sweep's events, of whose attempts only those that failed or printed something are given. None is missed or
/// repeated when the service restarts.
pub struct EventStream<'a> {
    connection: &'a Connection,
    sweep: &'a str,
    /// The id of the last event that was given, after which a new request goes on.
    cursor: String,
    records: Option<Records>,
}

impl<'a> EventStream<'a> {
    pub(super) fn new(connection: &'a Connection, sweep: &'a str, from: EventsFrom) -> Self {
        let cursor = match from {
            EventsFrom::Beginning => "0.0",
            EventsFrom::Now => "now",
        };
        Self { connection, sweep, cursor: cursor.into(), records: None }
    }

    pub async fn next(&mut self) -> Result<SweepEvent, ClientError> {
        loop {
            let records = match &mut self.records {
                Some(records) => records,
                None => self.records.insert(self.connect().await?),
            };
            match records.next().await {
                Ok(Some(record)) => {
                    if let Some((id, event)) = parse_event(&String::from_utf8_lossy(record)) {
                        self.cursor = id.into();
                        return Ok(event);
                    }
                }
                ended => {
                    tracing::debug!(error = ended.err().map(tracing::field::display), "the events broke off");
                    self.records = None;
                    sleep(RECONNECT_DELAY).await;
                }
            }
        }
    }

    async fn connect(&self) -> Result<Records, ClientError> {
        let request = self.connection.request(Method::GET, &["sweeps", self.sweep, "events"]);
        let response = self.connection.send(request.query(&[("notable", "true"), ("after", &self.cursor)])).await?;
        Ok(Records::new(response, b"\n\n"))
    }
}

/// The id and the event in a server-sent record. `None` for a keep-alive, and for what this version cannot read.
fn parse_event(record: &str) -> Option<(&str, SweepEvent)> {
    let field = |name: &str| record.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let kind = field("event")?;
    let data = field("data")?;
    let event = match kind {
        "status" => serde_json::from_str(data).map(SweepEvent::Status),
        "attempt" => serde_json::from_str(data).map(SweepEvent::Attempt),
        "note" => serde_json::from_str(data).map(SweepEvent::Note),
        "failure" => serde_json::from_str(data).map(SweepEvent::Failure),
        "end" => Ok(SweepEvent::End),
        "stopping" => Ok(SweepEvent::Stopping),
        _ => return None,
    };
    let event = event.inspect_err(|error| tracing::warn!(kind, %error, "skipping an event that cannot be read"));
    Some((field("id")?, event.ok()?))
}
