//! Telling a user's command or webhook. A call is owed until it succeeds or is given up, so it can come twice.

use std::process::Stdio;
use std::time::Duration;

use gleaner_api::documents::SweepStatus;
use gleaner_collectors::monitoring::http_client;
use gleaner_model::{Environment, SweepId};
use gleaner_protocol::shell::last_words;
use gleaner_store::SweepSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::core::Core;

const LONGEST_CALL: Duration = Duration::from_secs(60);
/// Seconds between tries of a webhook. A command is run once, as it may have done half of its work.
const PAUSES: [u64; 5] = [1, 5, 30, 120, 600];

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Occasion {
    Ended,
    DeadlineInDoubt,
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call {
    sweep: SweepId,
    target: Target,
    document: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    Command { text: String, folder: String, environment: Environment },
    Webhook(String),
}

impl Core {
    pub(crate) fn notify(&mut self, sweep: SweepId, occasion: Occasion, status: SweepStatus) {
        if let Some(live) = self.sweeps.get(&sweep) {
            self.notify_with(live.record.settings.clone(), &live.edition.environment.clone(), occasion, status);
        }
    }

    pub(crate) fn notify_with(
        &mut self,
        settings: SweepSettings,
        environment: &Environment,
        occasion: Occasion,
        status: SweepStatus,
    ) {
        let (sweep, mut document) = (SweepId(status.number), json!(status));
        // Chat services show a field of this name.
        document["text"] = json!(match occasion {
            Occasion::Ended => format!("The sweep {} has ended: {}; {}", status.name, status.state, status.counts),
            Occasion::DeadlineInDoubt =>
                format!("The deadline of the sweep {} is in doubt: {}", status.name, status.counts),
        });
        document["event"] = json!(occasion);
        let command = settings.notify.map(|text| Target::Command {
            text,
            folder: status.folder,
            environment: environment.clone(),
        });
        for target in command.into_iter().chain(settings.webhook.map(Target::Webhook)) {
            let (id, call) = (self.next_call, Call { sweep, target, document: document.clone() });
            self.next_call += 1;
            self.batch.pool().owe(id, &call);
            self.deliver(id, call);
        }
    }

    pub(crate) fn deliver(&mut self, id: i64, call: Call) {
        let (service, presence) = (self.service.clone(), self.service.presence());
        tokio::spawn(async move {
            let mut made = call.make().await;
            for pause in PAUSES.into_iter().filter(|_| matches!(call.target, Target::Webhook(_))) {
                if made.is_err() {
                    sleep(Duration::from_secs(pause)).await;
                    made = call.make().await;
                }
            }
            service.post(move |core| {
                core.batch.pool().settle(id);
                made.err()
                    .into_iter()
                    .for_each(|reason| core.note(call.sweep, format!("The notification failed: {reason}")));
                drop(presence);
            });
        });
    }
}

impl Call {
    async fn make(&self) -> Result<(), String> {
        let making = async {
            match &self.target {
                Target::Command { text, folder, environment } => self.run(text, folder, environment).await,
                // Its URL often holds a secret.
                Target::Webhook(url) => self.post(url).await.map_err(|error| error.without_url().to_string()),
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
            // It need not read that.
            input.write_all(format!("{}\n", self.document).as_bytes()).await.ok();
        }
        let output = child.wait_with_output().await.map_err(|error| error.to_string())?;
        let said = || {
            if output.stderr.is_empty() {
                output.status.to_string()
            } else {
                last_words(&String::from_utf8_lossy(&output.stderr))
            }
        };
        if output.status.success() { Ok(()) } else { Err(said()) }
    }

    async fn post(&self, url: &str) -> reqwest::Result<()> {
        let request =
            http_client(url.starts_with("https")).build()?.post(url).header("content-type", "application/json");
        let response = request.body(self.document.to_string()).send().await?;
        response.error_for_status().map(drop)
    }
}
