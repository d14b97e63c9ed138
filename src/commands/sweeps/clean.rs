//! `gleaner clean`.

use std::path::Path;

use clap::Args;
use gleaner_api::client::Client;
use gleaner_api::documents::{Clean, Cleaned, count};
use gleaner_model::Bytes;
use gleaner_report::printable;
use gleaner_service::{blocking, own_environment};

use crate::context::Context;
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::remote::relayed;

#[derive(Args)]
pub(crate) struct CleanArgs {
    /// Only this sweep's
    sweep: Option<String>,
    /// Also remove its record. Its results stay, and still count as done
    #[arg(long, requires = "sweep")]
    forget: bool,
    /// Also empty each disk's cache of inputs, and remove the environments that no live sweep uses. With --server, also
    /// remove its copies of the files that you have here
    #[arg(long)]
    cache: bool,
    /// Also remove what finished tasks printed beyond 64K. Those that declare no output then run again
    #[arg(long)]
    logs: bool,
}

pub(crate) async fn clean(CleanArgs { sweep, forget, cache, logs }: CleanArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let request = Clean { sweep, cache, logs, environment: Some(own_environment()) };
    let cleaned = client.clean(&request).await?;
    let is_clean = cleaned.hosts.iter().all(|host| host.problem.is_none());
    if forget
        && is_clean
        && let Some(sweep) = &request.sweep
    {
        client.forget(sweep).await?;
    }
    let of_mirror = if cache { clean_mirror(&client).await? } else { String::new() };
    client.shut_down_if_idle().await;
    context.output.show(|| text(&request, &cleaned) + &of_mirror, || &cleaned)?;
    Ok(if is_clean { ExitStatus::Done } else { ExitStatus::CouldNotRun })
}

/// Removes a server's copies of its client's files, and says what it has done.
async fn clean_mirror(client: &Client) -> Result<String, CommandError> {
    let Some(relayed) = relayed::get() else { return Ok(String::new()) };
    let live = client.sweeps(0).await?.sweeps;
    // A live sweep's tasks read each other's outputs from the mirror.
    if let Some(sweep) = live.iter().find(|sweep| Path::new(&sweep.folder).starts_with(&relayed.root)) {
        return Ok(format!("The server keeps its copies of your files, as {} is live.\n", sweep.name));
    }
    let freed = Bytes(blocking(|| relayed.clean()).await?);
    Ok(format!("Removed the server's copies of your files ({freed}). Outputs that you have not fetched stay.\n"))
}

fn text(request: &Clean, cleaned: &Cleaned) -> String {
    let mut text = String::new();
    let and_cache = if request.cache { ", and its cache" } else { "" };
    for host in &cleaned.hosts {
        text += &match &host.problem {
            None => format!("{}: removed what {} kept{and_cache}\n", host.id, count(host.runs.unwrap_or(0), "run")),
            Some(reason) => format!("{}: not cleaned: {reason}\n", host.id),
        };
    }
    let of_sweep = request.sweep.as_ref().map(|sweep| format!(" of {sweep}")).unwrap_or_default();
    text += &format!("Removed any long logs and checkpoints{of_sweep} that are no longer needed.\n");
    let undone: usize = cleaned.hosts.iter().map(|host| host.undone).sum();
    if undone > 0 {
        let tasks = count(undone, "task");
        text += &format!("The kept folders held all that {tasks} made, so the next run does that work again.\n");
    }
    printable(&text)
}
