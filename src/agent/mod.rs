//! The agent: gleaner itself, run on each host with its standard streams joined to the submitter.
//!
//! It uses plain threads. Priority belongs to a thread on Linux, so each attempt's thread lowers its
//! own and the task inherits it, while the threads that sample and answer stay responsive.

mod attempt;
mod files;
mod guests;
mod headway;
mod priority;
mod remains;
mod staging;
mod watch;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use gleaner_collectors::{Machine, Snapshot};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub(crate) use remains::tidy;

use crate::protocol::{Answer, Call, Frame, FromAgent, GREETING, Hello, Request};
use guests::Guests;
use watch::Nudge;

/// Frames on their way to the submitter. It is short, so a slow reader holds up work and not memory.
#[derive(Clone)]
struct Outbox(SyncSender<Vec<u8>>);

impl Outbox {
    fn answer(&self, id: u64, result: io::Result<(Answer, Vec<u8>)>) {
        let (answer, data) =
            result.map_or_else(|error| (Err(error.to_string()), Vec::new()), |(answer, data)| (Ok(answer), data));
        // If nobody is writing any more, the agent is about to end.
        self.0.send(Frame::encode(&FromAgent::Answer(id, answer), &data)).ok();
    }
}

/// Serves until the connection closes, the lease runs out or a signal comes, then ends every guest.
pub(crate) fn serve(session: &Path) -> io::Result<()> {
    let discourtesies = priority::leave_the_owners_session();
    remains::record(session)?;
    remains::tidy_after_others(session);
    let machine = Machine::measure();
    let first = Snapshot::take().ok();

    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    writeln!(output, "{GREETING}")?;
    output.write_all(&Frame::encode(
        &FromAgent::Hello(Hello { machine, measures: first.is_some(), discourtesies }),
        &[],
    ))?;

    let guests = Arc::new(Guests::default());
    let (outbox, frames) = mpsc::sync_channel(4);
    let (nudges, nudged) = mpsc::channel();
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    until_done(&nudges, move || _ = signals.forever().next())?;
    until_done(&nudges, move || drop(frames.iter().try_for_each(|frame: Vec<u8>| output.write_all(&frame))))?;
    let desk = Desk { guests: guests.clone(), outbox: Outbox(outbox.clone()), nudges: nudges.clone() };
    until_done(&nudges, move || drop(desk.answer_calls()))?;

    watch::run(first, &guests, &Outbox(outbox), &nudged);
    guests.end_all();
    Ok(())
}

/// Runs `work` on a thread of its own. The agent ends when it does.
fn until_done(nudges: &Sender<Nudge>, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let nudges = nudges.clone();
    thread::Builder::new().spawn(move || {
        work();
        nudges.send(Nudge::End).ok();
    })?;
    Ok(())
}

struct Desk {
    guests: Arc<Guests>,
    outbox: Outbox,
    nudges: Sender<Nudge>,
}

impl Desk {
    fn answer_calls(self) -> io::Result<()> {
        // File work has a thread of its own, so that a slow disk cannot delay a `Stop`.
        let (file_calls, pending) = mpsc::channel();
        let outbox = self.outbox.clone();
        thread::Builder::new().spawn(move || do_file_work(&pending, &outbox))?;

        let mut input = BufReader::new(io::stdin().lock());
        loop {
            let Frame { message: Call { id, request }, data } = Frame::read(&mut input)?;
            let done = || Ok((Answer::Done, Vec::new()));
            match request {
                Request::Renew(lease) => {
                    self.nudges.send(Nudge::Lease(lease)).ok();
                    self.outbox.answer(id, done());
                }
                Request::Stop(attempt) => {
                    self.guests.stop(attempt, crate::protocol::Exit::Stopped);
                    self.outbox.answer(id, done());
                }
                Request::Run(order) => {
                    self.guests.admit(&order);
                    let (guests, outbox, nudges) = (self.guests.clone(), self.outbox.clone(), self.nudges.clone());
                    thread::Builder::new().spawn(move || {
                        let report = attempt::run(&order, &guests, &nudges);
                        outbox.answer(id, Ok((Answer::Ended(Box::new(report)), Vec::new())));
                    })?;
                }
                request => drop(file_calls.send((id, request, data))),
            }
        }
    }
}

fn do_file_work(calls: &Receiver<(u64, Request, Vec<u8>)>, outbox: &Outbox) {
    for (id, request, data) in calls {
        outbox.answer(id, files::answer(request, &data));
    }
}
