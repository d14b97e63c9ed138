//! Writes to the service on a thread of its own. Sending never waits, so a service that has frozen holds up no work.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use gleaner_model::{AttemptId, Phase, Seconds};
use gleaner_protocol::{
    AgentOutput, AttemptReport, AttemptUpdate, Excerpt, Frame, FromAgent, GREETING, HeldAttempt, Order, RemoteError,
};

use super::spool::AttemptResult;
use crate::diagnostics;

/// Updates on short tasks are gathered for this long, as the service stores a whole batch for the price of one.
const GATHERING_TIME: Duration = Duration::from_millis(30);
/// With so many messages unsent, the service is not keeping up.
const BACKED_UP: usize = 256;

/// A message that waits to be sent. What attempts printed is read only as it is sent, so that a backlog takes little
/// memory.
#[expect(clippy::large_enum_variant, reason = "most are messages, and none waits for long")]
pub(crate) enum Outgoing {
    Message(FromAgent),
    Answer(u64, Result<Answer, RemoteError>),
    Held { order: Arc<Order>, phase: Phase, ran: Seconds, result: Option<Arc<AttemptResult>> },
    Updates(Vec<(AttemptId, PendingUpdate)>),
}

/// An `AttemptUpdate` that does not yet hold what the task printed.
pub(crate) enum PendingUpdate {
    Began,
    Dropped,
    Ended(Arc<AttemptResult>),
}

/// The lines of an answer, and the data of its frame.
#[derive(Default)]
pub(crate) struct Answer {
    pub(super) lines: Vec<String>,
    pub(super) data: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Outbox {
    /// Takes each message, with whether the writer may then pause to gather more.
    queue: Sender<(Outgoing, bool)>,
    writer: Thread,
    unsent: Arc<AtomicUsize>,
}

impl Outbox {
    pub(super) fn start(output: File) -> io::Result<Self> {
        let (queue, queued) = mpsc::channel();
        let unsent = Arc::new(AtomicUsize::new(0));
        let own_unsent = unsent.clone();
        // A write fails only when the connection has ended, which its reader notices too.
        let writer = thread::Builder::new().spawn(move || write_all(output, queued, &own_unsent))?;
        Ok(Self { queue, unsent, writer: writer.thread().clone() })
    }

    pub(crate) fn send(&self, outgoing: Outgoing) {
        self.push(outgoing, false);
    }

    pub(crate) fn send_updates(&self, updates: Vec<(AttemptId, PendingUpdate)>, may_wait: bool) {
        self.push(Outgoing::Updates(updates), may_wait);
    }

    fn push(&self, outgoing: Outgoing, may_wait: bool) {
        self.unsent.fetch_add(1, Ordering::SeqCst);
        // If nobody is writing any more, the next connection is told everything anyway.
        self.queue.send((outgoing, may_wait)).ok();
        if !may_wait {
            self.writer.unpark();
        }
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.unsent.load(Ordering::SeqCst) >= BACKED_UP
    }
}

fn write_all(output: File, queued: Receiver<(Outgoing, bool)>, unsent: &AtomicUsize) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, output);
    writeln!(output, "{GREETING}")?;
    for (outgoing, may_wait) in queued {
        for warning in diagnostics::take_unsent() {
            output.write_all(&Frame::encode(&AgentOutput::Warning(warning), &[]))?;
        }
        output.write_all(&encode(outgoing))?;
        if unsent.fetch_sub(1, Ordering::SeqCst) == 1 {
            output.flush()?;
            if may_wait {
                thread::park_timeout(GATHERING_TIME);
            }
        }
    }
    Ok(())
}

fn encode(outgoing: Outgoing) -> Vec<u8> {
    let complete = |(id, update)| match update {
        PendingUpdate::Began => (id, AttemptUpdate::Began),
        PendingUpdate::Dropped => (id, AttemptUpdate::Dropped),
        PendingUpdate::Ended(result) => (id, AttemptUpdate::Ended(Box::new(full_report(&result)))),
    };
    let mut data = Vec::new();
    let message = match outgoing {
        Outgoing::Message(message) => message,
        Outgoing::Answer(id, Ok(answer)) => {
            data = answer.data;
            FromAgent::Answer(id, Ok(answer.lines))
        }
        Outgoing::Answer(id, Err(error)) => FromAgent::Answer(id, Err(error)),
        Outgoing::Updates(updates) => FromAgent::Updates(updates.into_iter().map(complete).collect()),
        Outgoing::Held { order, phase, ran, result } => {
            let report = result.as_deref().map(full_report);
            FromAgent::Held(Box::new(HeldAttempt { order: Order::clone(&order), phase, ran, report }))
        }
    };
    Frame::encode(&AgentOutput::Message(message), &data)
}

/// The result's report with its age, and the end of what the task printed.
fn full_report(result: &AttemptResult) -> AttemptReport {
    let order = result.order();
    let is_published = order.stdout.is_some() && result.report().fault().is_none();
    AttemptReport {
        age: result.age(),
        stdout: if is_published { Excerpt::default() } else { excerpt(&order.stdout_file()) },
        stderr: excerpt(&order.stderr_file()),
        ..result.report().clone()
    }
}

fn excerpt(path: &str) -> Excerpt {
    read_excerpt(path).unwrap_or_else(|error| {
        // An attempt that never started has no such file.
        if error.kind() != io::ErrorKind::NotFound {
            diagnostics::warn_of(format_args!("cannot read {path}"), &error);
        }
        Excerpt::default()
    })
}

fn read_excerpt(path: &str) -> io::Result<Excerpt> {
    let length = std::fs::metadata(path)?.len();
    let mut tail = Vec::new();
    if length > 0 {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(length.saturating_sub(Excerpt::LONGEST + 1)))?;
        file.take(Excerpt::LONGEST + 1).read_to_end(&mut tail)?;
    }
    Ok(Excerpt::of_tail(&tail, length))
}
