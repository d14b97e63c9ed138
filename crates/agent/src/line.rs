//! The way back to the service. Sending never waits, so a service that has frozen holds up no work.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use gleaner_model::{AttemptId, Phase, Seconds};
use gleaner_protocol::{AttemptReport, AttemptUpdate, Excerpt, Frame, FromAgent, GREETING, HeldAttempt, Order};

use super::door::Caller;
use super::files::Answer;
use super::spool::Finished;

/// News of short tasks is gathered for this long, as the service stores a whole batch for the price of one.
const GATHERING: Duration = Duration::from_millis(30);

/// What attempts printed is read only as it is sent, so that a backlog takes little memory.
pub(super) enum Outgoing {
    Message(FromAgent),
    Answer(u64, Answer),
    Holding(Arc<Order>, Phase, Seconds, Option<Arc<Finished>>),
    Notices(Vec<(AttemptId, News)>),
}

pub(super) enum News {
    Began,
    Dropped,
    Ended(Arc<Finished>),
}

#[derive(Clone)]
pub(super) struct Outbox {
    /// With whether it may wait for more.
    queue: Sender<(Outgoing, bool)>,
    writer: Thread,
    unsent: Arc<AtomicUsize>,
}

pub(super) struct Line {
    /// Each connection has a higher one.
    pub(super) number: u64,
    pub(super) outbox: Outbox,
    pub(super) caller: Caller,
}

impl Outbox {
    pub(super) fn new(output: File) -> io::Result<Self> {
        let ((queue, queued), unsent) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
        let left = unsent.clone();
        let write = move || -> io::Result<()> {
            let mut output = BufWriter::with_capacity(1 << 16, output);
            writeln!(output, "{GREETING}")?;
            for (outgoing, may_wait) in queued {
                output.write_all(&encode(outgoing))?;
                if left.fetch_sub(1, Ordering::SeqCst) == 1 {
                    output.flush()?;
                    if may_wait {
                        thread::park_timeout(GATHERING);
                    }
                }
            }
            Ok(())
        };
        Ok(Self { queue, unsent, writer: thread::Builder::new().spawn(write)?.thread().clone() })
    }

    pub(super) fn send(&self, outgoing: Outgoing) {
        self.post(outgoing, false);
    }

    pub(super) fn tell(&self, news: Vec<(AttemptId, News)>, may_wait: bool) {
        self.post(Outgoing::Notices(news), may_wait);
    }

    fn post(&self, outgoing: Outgoing, may_wait: bool) {
        self.unsent.fetch_add(1, Ordering::SeqCst);
        // If nobody is writing any more, the next connection is told everything anyway.
        self.queue.send((outgoing, may_wait)).ok();
        if !may_wait {
            self.writer.unpark();
        }
    }

    /// The service is keeping up.
    pub(super) fn is_clear(&self) -> bool {
        self.unsent.load(Ordering::SeqCst) < 256
    }
}

fn encode(outgoing: Outgoing) -> Vec<u8> {
    let notice = |(id, news)| match news {
        News::Began => (id, AttemptUpdate::Began),
        News::Dropped => (id, AttemptUpdate::Dropped),
        News::Ended(finished) => (id, AttemptUpdate::Ended(Box::new(told(&finished)))),
    };
    let message = match outgoing {
        Outgoing::Answer(id, Ok((lines, data))) => return Frame::encode(&FromAgent::Answer(id, Ok(lines)), &data),
        Outgoing::Answer(id, Err(reason)) => FromAgent::Answer(id, Err(reason)),
        Outgoing::Message(message) => message,
        Outgoing::Notices(news) => FromAgent::Notices(news.into_iter().map(notice).collect()),
        Outgoing::Holding(order, phase, ran, finished) => FromAgent::Holding(Box::new(HeldAttempt {
            order: Order::clone(&order),
            phase,
            ran,
            report: finished.as_deref().map(told),
        })),
    };
    Frame::encode(&message, &[])
}

fn told(finished: &Finished) -> AttemptReport {
    let Finished { order, report, .. } = finished;
    let is_published = order.stdout.is_some() && report.fault().is_none();
    let stdout = if is_published { Excerpt::default() } else { excerpt(&order.stdout_file()).unwrap_or_default() };
    AttemptReport {
        age: finished.age(),
        stdout,
        stderr: excerpt(&order.stderr_file()).unwrap_or_default(),
        ..report.clone()
    }
}

fn excerpt(path: &str) -> io::Result<Excerpt> {
    let (length, mut tail) = (std::fs::metadata(path)?.len(), Vec::new());
    if length > 0 {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(length.saturating_sub(Excerpt::LONGEST + 1)))?;
        file.take(Excerpt::LONGEST + 1).read_to_end(&mut tail)?;
    }
    Ok(Excerpt::of_tail(&tail, length))
}
