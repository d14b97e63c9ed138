//! `gleaner fetch`.

use clap::Args;
use gleaner_api::documents::{SweepStatus, count};
use gleaner_model::Bytes;
use gleaner_remote::{FetchMode, Fetched};
use gleaner_report::{printable, sweeps};
use gleaner_service::some_of;
use gleaner_spec::Problem;
use serde_json::json;

use crate::args::{DefaultSweep, resolve_sweep};
use crate::context::{Context, zone};
use crate::exit::{CommandResult, ExitStatus};
use crate::remote::relayed::{self, MirroredSweep, check_fetched};
use crate::terminal::{document, say};

#[derive(Args)]
pub(crate) struct FetchArgs {
    /// Its name or number; by default this folder's latest
    sweep: Option<String>,
    /// Let its outputs replace files that you have made or edited
    #[arg(long)]
    pub(crate) force: bool,
}

pub(crate) async fn fetch(args: FetchArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let sweep = resolve_sweep(&client, args.sweep, DefaultSweep::LatestHere).await?;
    // This comes first, so that a sweep which is said to be over has had all its outputs fetched.
    let status = client.sweep(&sweep).await?;
    let fetched = match MirroredSweep::of(&sweep)? {
        Some(mirrored) => mirrored.fetch(FetchMode::OnRequest).await?,
        None if relayed::get().is_some() => return Err(submitted_elsewhere(&status).into()),
        None => Fetched::default(),
    };
    check_fetched(&fetched, &status.name)?;
    let summary = if status.ended.is_some() { Some(client.summary(&sweep).await?) } else { None };
    if let Some(changes) = summary.as_ref().and_then(|summary| summary.changes.as_ref()) {
        say(&format!("This changed while the sweep ran, so some results are out of date: {changes}."));
    }
    let Fetched { files, bytes, removed, edited, changed_inputs, .. } = &fetched;
    let fields = json!({
        "name": status.name, "number": status.number, "state": status.state,
        "files": files, "bytes": bytes, "removed": removed, "edited": edited, "changed_inputs": changed_inputs,
    });
    context.output.show(|| printable(&text(&fetched)) + &sweeps::headline(&status, &zone()), || document(fields))?;
    Ok(if summary.is_some_and(|summary| summary.mixed) { ExitStatus::OutOfDate } else { ExitStatus::Done })
}

pub(super) fn submitted_elsewhere(SweepStatus { name, folder, .. }: &SweepStatus) -> Problem {
    Problem::new(format!("{name} was not submitted from this machine, so its outputs have no place here"))
        .suggest(format!("they are in {folder} on the server"))
}

fn text(Fetched { files, bytes, removed, edited, .. }: &Fetched) -> String {
    let mut text = match files {
        0 if relayed::get().is_none() => "The service is on this machine, so outputs are in place already.\n".into(),
        0 => "There was nothing new to fetch.\n".into(),
        _ => format!("Fetched {} ({}).\n", count(*files, "file"), Bytes(*bytes)),
    };
    if *removed > 0 {
        text += &format!("Removed {} of earlier results.\n", count(*removed, "file"));
    }
    if !edited.is_empty() {
        text +=
            &format!("Left what you have edited, which --force would replace: {}.\n", some_of(edited.iter().cloned()));
    }
    text
}
