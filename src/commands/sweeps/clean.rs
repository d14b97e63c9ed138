//! `gleaner clean`.

use clap::Args;
use gleaner_api::documents::{Clean, Cleaned, count};
use gleaner_report::printable;
use gleaner_service::own_environment;

use crate::context::Context;
use crate::exit::{CommandResult, ExitStatus};

#[derive(Args)]
pub(crate) struct CleanArgs {
    /// Only this sweep's
    sweep: Option<String>,
    /// Also remove its record. Its results stay, and still count as done
    #[arg(long, requires = "sweep")]
    forget: bool,
    /// Also empty each disk's cache of inputs, and remove the environments that no live sweep uses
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
    client.shut_down_if_idle().await;
    context.output.show(|| text(&request, &cleaned), || &cleaned)?;
    Ok(if is_clean { ExitStatus::Done } else { ExitStatus::CouldNotRun })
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
