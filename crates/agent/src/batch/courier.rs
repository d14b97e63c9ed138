//! The thread that carries letters to and from jobs, and tells the service how they stand.
//!
//! It never holds the house's lock while it touches a file, as a file server can hang.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use gleaner_model::Seconds;
use gleaner_protocol::shell::last_words;
use gleaner_protocol::{FromAgent, Order, PilotStatus};

use super::Foreman;
use super::dialects::LOG;
use super::fleet::End;
use super::mail::{FromGlidein, LONGEST_REST, Mailbox, ToGlidein};
use crate::clock::uptime;
use crate::excuse;
use crate::files::remove;
use crate::house::{House, State};
use crate::line::Outgoing;
use crate::watch::Nudge;

/// Even with no news, so that forecasts follow a wait as it goes on.
const REPORT_EVERY: Seconds = Seconds(2.0);

/// One job's part in a round.
struct Stop {
    number: u32,
    folder: PathBuf,
    letters: Vec<ToGlidein>,
    is_gone: bool,
}

#[derive(Default)]
struct Courier {
    mailboxes: BTreeMap<u32, Mailbox<ToGlidein, FromGlidein>>,
    /// What the service was last told, over which connection, and when.
    told: (PilotStatus, u64, Seconds),
}

pub(super) fn run(house: &House, calls: &Receiver<()>) {
    let mut courier = Courier::default();
    loop {
        let stops = stops(&mut house.state());
        let review = |(order, report): End| {
            refresh_folders(&order);
            (order.clone(), excuse::review(house, &order, report))
        };
        let mut ends = Vec::from_iter(stops.into_iter().flat_map(|stop| courier.call_at(stop, house)).map(review));
        let mut state = house.state();
        ends.extend(state.foreman.iter_mut().flat_map(|foreman| foreman.fleet.keep_in_touch(uptime())));
        // The service must know that CPUs have gone before it hears that their tasks have.
        courier.report(&mut state);
        let news =
            Vec::from_iter(ends.into_iter().flat_map(|(order, report)| house.note_end(&mut state, order, report)));
        if !news.is_empty() && state.is_alone() {
            house.nudges.send(Nudge::Look).ok();
        }
        Foreman::hand_out(house, &mut state, news);
        drop(state);
        calls.recv_timeout(courier.mailboxes.values().map(Mailbox::rest).min().unwrap_or(LONGEST_REST)).ok();
        calls.try_iter().for_each(drop);
    }
}

/// NFS remembers names as missing, as after `logs` has looked too early, until their folder is opened again.
fn refresh_folders(order: &Order) {
    let (session, own) = (Path::new(&order.folder).parent(), order.folders());
    session.into_iter().chain(own.iter().map(Path::new)).for_each(|folder| drop(fs::read_dir(folder)));
}

fn stops(state: &mut State) -> Vec<Stop> {
    let Some(Foreman { fleet, base: Some(base), .. }) = &mut state.foreman else { return Vec::new() };
    let stops = fleet.jobs.iter_mut().map(|(&number, job)| Stop {
        number,
        folder: base.join(number.to_string()),
        letters: std::mem::take(&mut job.outbox),
        is_gone: job.is_gone,
    });
    stops.collect()
}

impl Courier {
    fn call_at(&mut self, Stop { number, folder, letters, is_gone }: Stop, house: &House) -> Vec<End> {
        let mailbox = self.mailboxes.entry(number).or_insert_with(|| Mailbox::of_login_host(&folder));
        if letters.iter().any(|letter| !matches!(letter, ToGlidein::Pulse)) {
            mailbox.stir();
        }
        mailbox.send(letters).ok();
        let is_due = is_gone || mailbox.rest().is_zero();
        let letters = if is_due { mailbox.receive().unwrap_or_default() } else { Vec::new() };
        let mut ends = Vec::new();
        for letter in letters {
            let mut state = house.state();
            if let (FromGlidein::Strides(strides), false) = (&letter, state.is_alone()) {
                state.send(Outgoing::Message(FromAgent::Strides(strides.clone())));
            }
            ends.extend(state.foreman.as_mut().map_or(Vec::new(), |it| it.fleet.hear(number, letter, uptime())));
        }
        if is_gone {
            let printed = fs::read_to_string(folder.join(LOG)).ok().filter(|printed| !printed.trim().is_empty());
            self.mailboxes.remove(&number);
            remove(&folder).ok();
            let bury = |foreman: &mut Foreman| foreman.fleet.bury(number, printed.as_deref().map(last_words), uptime());
            ends.extend(house.state().foreman.as_mut().map_or(Vec::new(), bury));
        }
        ends
    }

    fn report(&mut self, state: &mut State) {
        let (is_alone, now) = (state.is_alone(), uptime());
        let Some(foreman) = state.foreman.as_mut().filter(|_| !is_alone) else { return };
        let status = foreman.fleet.status(now);
        let (gist, (told, connection, time)) = (PilotStatus { waited: Seconds::ZERO, ..status.clone() }, &self.told);
        if gist != *told || state.connections != *connection || now - *time >= REPORT_EVERY {
            self.told = (PilotStatus { waits: Vec::new(), ..gist }, state.connections, now);
            state.send(Outgoing::Message(FromAgent::Fleet(status)));
        }
    }
}
