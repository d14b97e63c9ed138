//! The thread that carries messages to and from pilot jobs, and tells the service how the jobs stand.
//!
//! It never holds the agent's lock while it touches a file, as a file server can hang.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use gleaner_model::Seconds;
use gleaner_protocol::shell::stderr_summary;
use gleaner_protocol::{FromAgent, Order, PilotStatus};

use super::dialects::LOG;
use super::ledger::JobLedger;
use super::mailbox::{FromPilot, LONGEST_POLL_INTERVAL, Mailbox, ToPilot};
use super::nodes_own::NodesOwn;
use super::pool::{EndedAttempt, JobMail};
use super::transfer::LoginHostEnd;
use crate::agent::Agent;
use crate::diagnostics::{warn, warn_of, warn_on_error};
use crate::files::remove_or_warn;
use crate::main_loop::Wakeup;
use crate::platform::clock::uptime;
use crate::state::AgentState;

/// The status is sent this often even with no news, so that forecasts follow a wait as it goes on.
const STATUS_INTERVAL: Seconds = Seconds(2.0);

pub(super) fn run(agent: &Arc<Agent>, wakeups: &Receiver<()>) {
    let (late_sender, late) = mpsc::channel();
    let session = agent.state().record().session().to_owned();
    let mut mailboxes = JobMailboxes { session, jobs: BTreeMap::new(), late: late_sender };
    let mut status = StatusReporter::default();
    loop {
        let mut ended = Vec::new();
        for (order, report) in mailboxes.exchange_all(agent).into_iter().chain(late.try_iter()) {
            refresh_folders(&order);
            let report = agent.excuse_shortage(&order, report);
            ended.push((order, report));
        }
        let mut state = agent.state();
        let Some(pilots) = state.pilots_mut() else { return };
        ended.extend(pilots.pool_mut().check_heartbeats(uptime()));
        // The service must know that CPUs have gone before it hears that their tasks have.
        status.send_if_due(&mut state);
        let updates = Vec::from_iter(ended.into_iter().filter_map(|(order, report)| state.end_attempt(order, report)));
        if !updates.is_empty() && state.link().is_away() {
            agent.wake(Wakeup::Recheck);
        }
        state.start_due_in_pilots(updates);
        drop(state);
        if wakeups.recv_timeout(mailboxes.time_until_poll()) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
        while wakeups.try_recv().is_ok() {}
    }
}

/// NFS remembers names as missing, as after `logs` has looked too early, until their folder is opened again.
fn refresh_folders(order: &Order) {
    let own = order.folders();
    for folder in Path::new(&order.folder).parent().into_iter().chain(own.iter().map(Path::new)) {
        // A folder that cannot be opened has no names to refresh.
        fs::read_dir(folder).ok();
    }
}

struct JobMailboxes {
    session: PathBuf,
    jobs: BTreeMap<u32, JobLink>,
    /// Takes the ended attempts that another thread has had to unpack or to look at.
    late: Sender<EndedAttempt>,
}

/// The login host's end of the exchange with one job.
struct JobLink {
    mailbox: Mailbox<ToPilot, FromPilot>,
    transfers: Option<LoginHostEnd>,
    ledger: JobLedger,
    nodes_own: Arc<NodesOwn>,
}

impl JobLink {
    fn open(session: &Path, number: u32, folder: &Path) -> Self {
        let transfers = LoginHostEnd::of_job(folder);
        Self {
            mailbox: Mailbox::of_login_host(folder),
            ledger: JobLedger::new(session, number, folder),
            nodes_own: NodesOwn::new(transfers.is_none()).into(),
            transfers,
        }
    }
}

impl JobMailboxes {
    /// Writes to each job and reads from it. Gives the attempts that are found to have ended.
    fn exchange_all(&mut self, agent: &Arc<Agent>) -> Vec<EndedAttempt> {
        let mut state = agent.state();
        let Some(pilots) = state.pilots_mut() else { return Vec::new() };
        let Some(jobs_folder) = pilots.jobs_folder().map(Path::to_owned) else { return Vec::new() };
        let mail = pilots.pool_mut().take_mail();
        drop(state);
        mail.into_iter().flat_map(|mail| self.exchange(agent, &jobs_folder, mail)).collect()
    }

    fn exchange(&mut self, agent: &Arc<Agent>, jobs_folder: &Path, mail: JobMail) -> Vec<EndedAttempt> {
        let JobMail { number, mut messages, is_gone } = mail;
        let folder = jobs_folder.join(number.to_string());
        let JobLink { mailbox, transfers, ledger, nodes_own } =
            self.jobs.entry(number).or_insert_with(|| JobLink::open(&self.session, number, &folder));
        for message in &messages {
            if let ToPilot::Start(order) = message {
                ledger.note_start(order.clone());
            }
        }
        if !messages.is_empty() {
            warn_on_error(ledger.write(), format_args!("cannot note a job's tasks in {}", self.session.display()));
        }
        if let Some(transfers) = transfers {
            messages = messages.into_iter().flat_map(|message| transfers.prepare(message)).collect();
        }
        if messages.iter().any(|message| !matches!(message, ToPilot::Heartbeat)) {
            mailbox.note_activity();
        }
        warn_on_error(mailbox.send(messages), format_args!("cannot write to the pilot job in {}", folder.display()));
        let mut received = Vec::new();
        if is_gone || mailbox.time_until_poll().is_zero() {
            match mailbox.receive() {
                Ok(messages) => received = messages,
                Err(error) => warn_of(format_args!("cannot read the pilot job in {}", folder.display()), &error),
            }
        }
        let mut ended = Vec::new();
        for message in received {
            let mut state = agent.state();
            match &message {
                FromPilot::Progress(progress) if !state.link().is_away() => {
                    state.link().send(FromAgent::Progress(progress.clone()));
                }
                FromPilot::Warning(warning) => warn(warning.clone()),
                _ => {}
            }
            let has_files = matches!(message, FromPilot::Ended(..));
            let Some(pilots) = state.pilots_mut() else { continue };
            let attempts = pilots.pool_mut().handle_message(number, message, uptime());
            drop(state);
            for (order, mut report) in attempts {
                ledger.note_end(order.attempt);
                let finish = || mark_and_pass_on(agent, nodes_own, &self.late);
                match transfers.as_ref().filter(|_| has_files) {
                    Some(transfers) => transfers.unpack((order, report), finish()),
                    None if nodes_own.knows(&report.observed) => {
                        nodes_own.mark(&mut report.observed);
                        ended.push((order, report));
                    }
                    None => {
                        // Hashing a large program would hold up every job's mail.
                        let (attempt, on_thread) = ((order.clone(), report.clone()), finish());
                        if agent.spawn(move |_| on_thread(attempt)).is_err() {
                            finish()((order, report));
                        }
                    }
                }
            }
        }
        if is_gone && !transfers.as_ref().is_some_and(LoginHostEnd::is_unpacking) {
            // A job that never started has no log.
            let printed = fs::read_to_string(folder.join(LOG)).ok().filter(|printed| !printed.trim().is_empty());
            if let Some(link) = self.jobs.remove(&number) {
                link.ledger.remove();
            }
            remove_or_warn(&folder);
            if let Some(pilots) = agent.state().pilots_mut() {
                ended.extend(pilots.pool_mut().remove_job(number, printed.as_deref().map(stderr_summary), uptime()));
            }
        }
        ended
    }

    fn time_until_poll(&self) -> Duration {
        self.jobs.values().map(|link| link.mailbox.time_until_poll()).min().unwrap_or(LONGEST_POLL_INTERVAL)
    }
}

/// What another thread does with an ended attempt: it marks the node's own files, and hands it to the mail thread.
fn mark_and_pass_on(
    agent: &Arc<Agent>,
    nodes_own: &Arc<NodesOwn>,
    late: &Sender<EndedAttempt>,
) -> impl Fn(EndedAttempt) + Clone + use<> {
    let (agent, nodes_own, late) = (agent.clone(), nodes_own.clone(), late.clone());
    move |(order, mut report)| {
        nodes_own.mark(&mut report.observed);
        // The mail thread lasts as long as the agent does.
        late.send((order, report)).ok();
        if let Some(pilots) = agent.state().pilots_mut() {
            pilots.wake_mail_thread();
        }
    }
}

/// What the service was last told of the jobs, over which connection, and when.
#[derive(Default)]
struct StatusReporter {
    told: PilotStatus,
    connection: u64,
    time: Seconds,
}

impl StatusReporter {
    fn send_if_due(&mut self, state: &mut AgentState) {
        if state.link().is_away() {
            return;
        }
        let Some(pilots) = state.pilots_mut() else { return };
        let now = uptime();
        let mut status = pilots.pool_mut().take_status(now);
        // The service counts orphans' attempts against the host's CPUs, and would leave as many of the new jobs' idle.
        status.cpus += state.orphaned_slots();
        // That a wait has grown longer is no news.
        let news = PilotStatus { waited: Seconds::ZERO, ..status.clone() };
        let connection = state.link().connection_number();
        if news != self.told || connection != self.connection || now - self.time >= STATUS_INTERVAL {
            *self = Self { told: PilotStatus { waits: Vec::new(), news: Vec::new(), ..news }, connection, time: now };
            state.link().send(FromAgent::Pilots(status));
        }
    }
}
