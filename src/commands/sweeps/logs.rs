//! `gleaner logs`.

use std::io::{self, Write};

use clap::Args;
use gleaner_api::client::{Client, LogOptions, OutputStream};
use gleaner_api::documents::TaskState;
use serde_json::json;

use crate::args::{DefaultSweep, SelectionArgs};
use crate::context::Context;
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::terminal::{document, say, write_to_reader};

#[derive(Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Go on printing until the task is over, and then go on to the next
    #[arg(long, short)]
    follow: bool,
    /// Only their standard output
    #[arg(long)]
    stdout: bool,
    /// Only their standard error, on this command's standard output
    #[arg(long, conflicts_with = "stdout")]
    stderr: bool,
    /// Only the tasks that failed
    #[arg(long)]
    failed: bool,
}

pub(crate) async fn logs(args: LogsArgs, context: Context) -> CommandResult {
    let LogsArgs { selection, follow, stdout: only_stdout, stderr: only_stderr, failed } = args;
    let client = context.client()?;
    let (sweep, selection) = selection.resolve(&client, DefaultSweep::Latest).await?;
    let states: &[TaskState] = if failed { &[TaskState::Failed] } else { &[] };
    let mut tasks = client.tasks(&sweep, &selection, states).await?.tasks;
    let needs_headings = tasks.len() != 1;
    let are_all_skipped = !tasks.is_empty() && tasks.iter().all(|task| task.state == TaskState::Skipped);
    tasks.retain(|task| follow || !task.attempts.is_empty() || task.state == TaskState::Reused);
    if are_all_skipped {
        say("Those tasks are skipped, and so print nothing. `gleaner why` gives the reason.");
    } else if tasks.is_empty() {
        say("None of those tasks has begun. `gleaner why` says what they wait for, and --follow waits for them.");
    }
    let reader = LogReader { client: &client, sweep: &sweep, follow, only_stdout, only_stderr };

    if context.output.is_json {
        let mut entries = Vec::new();
        for task in &tasks {
            let mut stdout = Vec::new();
            let mut stderr = Vec::new();
            reader.copy_both(&task.id, &mut stdout, &mut stderr).await?;
            let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
            entries.push(json!({ "id": task.id, "state": task.state, "stdout": stdout, "stderr": stderr }));
        }
        return context.output.show(String::new, || document(json!({ "tasks": entries })));
    }
    let mut stderr: Box<dyn Write> = if only_stderr { Box::new(io::stdout()) } else { Box::new(io::stderr()) };
    for task in &tasks {
        if needs_headings {
            say(&format!("==> {} <==", task.label));
        }
        if !reader.copy_both(&task.id, &mut io::stdout(), &mut stderr).await? {
            break;
        }
    }
    Ok(ExitStatus::Done)
}

struct LogReader<'a> {
    client: &'a Client,
    sweep: &'a str,
    follow: bool,
    only_stdout: bool,
    only_stderr: bool,
}

impl LogReader<'_> {
    /// Copies those of a task's two streams that are wanted, side by side. False once nobody is reading.
    async fn copy_both(
        &self,
        task: &str,
        stdout: &mut impl Write,
        stderr: &mut impl Write,
    ) -> Result<bool, CommandError> {
        let (stdout_is_read, stderr_is_read) = tokio::try_join!(
            self.copy(task, OutputStream::Stdout, stdout),
            self.copy(task, OutputStream::Stderr, stderr)
        )?;
        Ok(stdout_is_read && stderr_is_read)
    }

    async fn copy(&self, task: &str, stream: OutputStream, to: &mut impl Write) -> Result<bool, CommandError> {
        let is_left_out = match stream {
            OutputStream::Stdout => self.only_stderr,
            OutputStream::Stderr => self.only_stdout,
        };
        if is_left_out {
            return Ok(true);
        }
        let broke_off = |error| {
            tracing::debug!(%error, "a log broke off");
            CommandError::could_not_run(
                "the service stopped in the middle of the log; the same command starts it again",
            )
        };
        let cannot_write = |error| CommandError::could_not_run(format!("cannot write the log: {error}"));
        let options = LogOptions { stream, attempt: None, follow: self.follow, from: None, edition: None };
        let mut log = self.client.log(self.sweep, task, &options).await?;
        while let Some(piece) = log.next().await.map_err(broke_off)? {
            if !write_to_reader(to, &piece).map_err(cannot_write)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
