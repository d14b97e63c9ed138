//! `gleaner logs`.

use std::io::{self, ErrorKind, Write};

use clap::Args;
use gleaner_api::documents::TaskState;
use gleaner_report::{self as report, printable};
use gleaner_service::now;
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::output::{Output, Refusal, Status, to_stderr};
use super::status::tasks;
use super::steer::{Target, query};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: Target,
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

pub(super) async fn logs(
    Arguments { target, follow, stdout, stderr, failed }: Arguments,
    output: Output,
) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let (sweep, selection) = target.resolve(&client, false).await?;
    let (_, mut tasks) = tasks(
        &client,
        &sweep,
        query(selection).into_iter().chain(failed.then(|| ("state", "failed".into()))).collect(),
    )
    .await?;
    let (is_one, mut documents) = (tasks.len() == 1, Vec::new());
    tasks.retain(|task| follow || !task.attempts.is_empty() || task.state == TaskState::Reused);
    if tasks.is_empty() {
        to_stderr("None of those tasks has begun.\n");
    }
    for task in &tasks {
        let log = Log { client: &client, sweep: &sweep, task: &task.id, follow };
        if output.is_json {
            let mut texts = [Vec::new(), Vec::new()];
            log.copy("stdout", !stderr, &mut texts[0]).await.and(log.copy("stderr", !stdout, &mut texts[1]).await)?;
            let [stdout, stderr] = texts.map(|text| String::from_utf8_lossy(&text).into_owned());
            documents.push(json!({ "id": task.id, "state": task.state, "stdout": stdout, "stderr": stderr }));
            continue;
        }
        to_stderr(&if is_one { String::new() } else { printable(&format!("==> {} <==\n", task.label)) });
        let (mut out, mut errors): (_, Box<dyn Write>) =
            (io::stdout(), if stderr { Box::new(io::stdout()) } else { Box::new(io::stderr()) });
        if tokio::try_join!(log.copy("stdout", !stderr, &mut out), log.copy("stderr", !stdout, &mut errors))?
            != (true, true)
        {
            break;
        }
    }
    output.show(String::new, || report::document(now(), json!({ "tasks": documents }))).map(|()| Status::Done)
}

struct Log<'a> {
    client: &'a Client,
    sweep: &'a str,
    task: &'a str,
    follow: bool,
}

impl Log<'_> {
    /// False once nobody is reading.
    async fn copy(&self, stream: &str, is_wanted: bool, to: &mut impl Write) -> Result<bool, Refusal> {
        if !is_wanted {
            return Ok(true);
        }
        let request = self.client.request(Method::GET, &["sweeps", self.sweep, "tasks", self.task, "log"]);
        let mut response =
            self.client.send(request.query(&[("stream", stream), ("follow", &self.follow.to_string())])).await?;
        while let Some(piece) = response
            .chunk()
            .await
            .map_err(|_| Refusal::could_not_run("the service stopped in the middle of the log"))?
        {
            match to.write_all(&piece).and_then(|()| to.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(false),
                written => written.map_err(|error| Refusal::could_not_run(format!("cannot write the log: {error}")))?,
            }
        }
        Ok(true)
    }
}
