//! Telling a user's command or webhook. A call is owed until it succeeds or is given up, so it can come twice.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use gleaner_api::documents::SweepStatus;
use gleaner_model::{Environment, SweepId};
use gleaner_protocol::shell::stderr_summary;
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_store::{StoreError, SweepSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::webhook::Webhook;
use crate::Service;
use crate::context::Context;
use crate::events::Event;
use crate::handle::Presence;
use crate::journal::Journal;

const LONGEST_CALL: Duration = Duration::from_secs(60);
/// Seconds between tries of a webhook. A command is run once, as it may have done half of its work.
const PAUSES: [u64; 5] = [1, 5, 30, 120, 600];

pub(crate) enum Occasion {
    Ended,
    DeadlineInDoubt,
    /// A connection from `host login` has ended. This says which, and what to do.
    LoginEnded(String),
}

impl Occasion {
    fn name(&self) -> &'static str {
        match self {
            Self::Ended => "ended",
            Self::DeadlineInDoubt => "deadline_in_doubt",
            Self::LoginEnded(_) => "login_ended",
        }
    }
}

/// One notification to one recipient. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Call {
    sweep: SweepId,
    target: Recipient,
    document: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Recipient {
    Command { text: String, folder: String, environment: Environment },
    Webhook(String),
}

pub(crate) struct Notifier {
    /// The id of the next call in the store.
    next_id: i64,
    /// The ended logins that each sweep has been told of, by the workers that have not been connected since.
    ended_logins: BTreeMap<(SweepId, WorkerId), String>,
}

/// A call has succeeded, or has been given up.
pub(crate) struct DeliveryReport {
    id: i64,
    sweep: SweepId,
    result: Result<(), String>,
    _presence: Presence,
}

impl Notifier {
    /// `first_id` has to be above that of any call that is still owed.
    pub(crate) fn new(first_id: i64) -> Self {
        Self { next_id: first_id, ended_logins: BTreeMap::new() }
    }

    /// Whether the sweep has yet to hear of that `problem`. Many of its hosts can be behind one gateway.
    pub(crate) fn is_ended_login_news(&mut self, sweep: SweepId, worker: WorkerId, problem: &str) -> bool {
        let is_known = self.ended_logins.iter().any(|(&(told, _), known)| told == sweep && known == problem);
        self.ended_logins.insert((sweep, worker), problem.into());
        !is_known
    }

    /// The worker's login works again, so its next end is news, even if other hosts behind it are still off.
    pub(crate) fn note_connection(&mut self, worker: WorkerId) {
        let own =
            self.ended_logins.iter().find(|&(&(_, waiting), _)| waiting == worker).map(|(_, problem)| problem.clone());
        self.ended_logins.retain(|_, problem| Some(&*problem) != own.as_ref());
    }

    /// Calls the command and the webhook that the settings name, if any.
    pub(crate) fn notify(
        &mut self,
        settings: &SweepSettings,
        environment: &Environment,
        occasion: Occasion,
        status: SweepStatus,
        cx: &mut Context,
    ) {
        let mut document = json!(status);
        // Chat services show a field of this name.
        document["text"] = json!(match &occasion {
            Occasion::Ended => format!("The sweep {} has ended: {}; {}", status.name, status.state, status.counts),
            Occasion::LoginEnded(problem) => format!("The sweep {} cannot reach some hosts: {problem}", status.name),
            Occasion::DeadlineInDoubt => {
                let chance = status.chance.iter().map(|chance| format!(". Its chance is {chance}."));
                let hang = status.hangs.hanging.first().map(|task| format!(" {task}"));
                let details = String::from_iter(chance.chain(hang));
                format!("The deadline of the sweep {} is in doubt: {}{details}", status.name, status.counts)
            }
        });
        document["event"] = json!(occasion.name());
        let command = settings.notify.clone().map(|text| Recipient::Command {
            text,
            folder: status.folder,
            environment: environment.clone(),
        });
        for target in command.into_iter().chain(settings.webhook.clone().map(Recipient::Webhook)) {
            let call = Call { sweep: SweepId(status.number), target, document: document.clone() };
            cx.journal.writes().pool().put_notification(self.next_id, &call);
            deliver(self.next_id, call, &cx.service);
            self.next_id += 1;
        }
    }
}

/// Makes the calls that the last service still owed.
pub(crate) fn redeliver_owed(service: &Service) -> Result<(), StoreError> {
    for (id, call) in service.store.pool().notifications()? {
        deliver(id, call, service);
    }
    Ok(())
}

fn deliver(id: i64, call: Call, service: &Service) {
    let service = service.clone();
    let presence = service.presence();
    tokio::spawn(async move {
        let pauses = if matches!(call.target, Recipient::Webhook(_)) { &PAUSES[..] } else { &[] };
        let mut result = call.make().await;
        for &pause in pauses {
            if result.is_ok() {
                break;
            }
            sleep(Duration::from_secs(pause)).await;
            result = call.make().await;
        }
        if result.is_err() {
            // The reason is in the sweep's notes. It may be what the user's command printed, which is not for the log.
            warn!(sweep = %call.document["name"].as_str().unwrap_or_default(), "a notification failed");
        }
        service.post(Event::Notified(DeliveryReport { id, sweep: call.sweep, result, _presence: presence }));
    });
}

impl DeliveryReport {
    pub(crate) fn record(self, journal: &mut Journal) {
        journal.writes().pool().remove_notification(self.id);
        if let Err(reason) = self.result {
            journal.note(self.sweep, format!("The notification failed: {reason}; check its --notify or --webhook"));
        }
    }
}

impl Call {
    async fn make(&self) -> Result<(), String> {
        let making = async {
            match &self.target {
                Recipient::Command { text, folder, environment } => self.run(text, folder, environment).await,
                Recipient::Webhook(url) => Webhook::parse(url).ok_or("its URL is not one")?.post(&self.document).await,
            }
        };
        timeout(LONGEST_CALL, making).await.unwrap_or_else(|_| Err(format!("it took over {LONGEST_CALL:?}")))
    }

    async fn run(&self, text: &str, folder: &str, environment: &Environment) -> Result<(), String> {
        let fields = [
            ("GLEANER_EVENT", "event"),
            ("GLEANER_SWEEP", "name"),
            ("GLEANER_STATE", "state"),
            ("GLEANER_MESSAGE", "text"),
        ];
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", text]).current_dir(folder).env_clear().envs(environment);
        shell.envs(fields.map(|(name, field)| (name, self.document[field].as_str().unwrap_or_default())));
        let mut child = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| error.to_string())?;
        if let Some(mut input) = child.stdin.take() {
            // The command need not read its input.
            input.write_all(format!("{}\n", self.document).as_bytes()).await.ok();
        }
        let output = child.wait_with_output().await.map_err(|error| error.to_string())?;
        let said = || {
            if output.stderr.is_empty() {
                output.status.to_string()
            } else {
                stderr_summary(&String::from_utf8_lossy(&output.stderr))
            }
        };
        if output.status.success() { Ok(()) } else { Err(said()) }
    }
}
