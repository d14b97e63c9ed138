//! How a command names a sweep that the service knows, and some of its tasks.

use clap::{Arg, Args};
use gleaner_api::client::Client;
use gleaner_api::documents::{ErrorCode, Selection};
use gleaner_spec::Problem;

use crate::context::working_folder;
use crate::exit::CommandError;

/// Which sweep is meant when none is named.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DefaultSweep {
    Latest,
    /// The latest of the working folder, or of all if that has none.
    LatestHere,
    /// The live sweep, or the latest if none is live. Commands that change a sweep do not guess among several.
    OnlyLive,
}

/// A sweep, and some of its tasks.
#[derive(Args)]
pub(crate) struct SelectionArgs {
    /// Its name or number; by default the latest
    sweep: Option<String>,
    /// Only the tasks with these ids
    #[arg(value_name = "TASK")]
    tasks: Vec<String>,
    /// Only the tasks with this value; several for one name are alternatives
    #[arg(long = "where", value_name = "NAME=VALUE")]
    conditions: Vec<String>,
    /// Only the tasks in this group
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
}

impl SelectionArgs {
    /// For `mut_args` of a command whose default is [`DefaultSweep::OnlyLive`]. `mut_arg` would put the sweep last.
    pub(crate) fn of_the_live_sweep(arg: Arg) -> Arg {
        if arg.get_id() == "sweep" { arg.help("Its name or number; by default the one that is live") } else { arg }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sweep.is_none() && self.tasks.is_empty() && self.conditions.is_empty() && self.group.is_empty()
    }

    /// The sweep's number, and the selection. A first word that names no sweep may name a task of the default one.
    pub(crate) async fn resolve(
        self,
        client: &Client,
        default: DefaultSweep,
    ) -> Result<(String, Selection), CommandError> {
        let mut selection = Selection { tasks: self.tasks, r#where: self.conditions, groups: self.group };
        let Some(first_word) = self.sweep else { return Ok((default_sweep(client, default).await?, selection)) };
        let no_such_sweep = match client.sweep(&first_word).await {
            Err(error) if error.code() == Some(ErrorCode::NotFound) => error,
            found => return Ok((found?.number.to_string(), selection)),
        };
        match default_sweep(client, default).await {
            Ok(sweep) if client.task(&sweep, &first_word).await.is_ok() => {
                selection.tasks.insert(0, first_word);
                Ok((sweep, selection))
            }
            // The word was most likely meant as a sweep, so that is the error to show.
            _ => Err(no_such_sweep.into()),
        }
    }
}

/// The number of the sweep that is named, or else of the default one.
pub(crate) async fn resolve_sweep(
    client: &Client,
    name: Option<String>,
    default: DefaultSweep,
) -> Result<String, CommandError> {
    match name {
        Some(name) => Ok(client.sweep(&name).await?.number.to_string()),
        None => default_sweep(client, default).await,
    }
}

async fn default_sweep(client: &Client, default: DefaultSweep) -> Result<String, CommandError> {
    if default == DefaultSweep::LatestHere
        && let Ok(folder) = working_folder()
        && let Some(latest) = client.latest_sweep_in(&folder.to_string_lossy()).await?.sweeps.last()
    {
        return Ok(latest.number.to_string());
    }
    let sweeps = client.sweeps(1).await?.sweeps;
    let Some(latest) = sweeps.last() else {
        return Err(Problem::new("there is no sweep yet")
            .suggest("`gleaner submit` or `gleaner run` begins one")
            .into());
    };
    let live = Vec::from_iter(sweeps.iter().filter(|sweep| sweep.ended.is_none()));
    match (default, &live[..]) {
        (DefaultSweep::Latest | DefaultSweep::LatestHere, _) | (DefaultSweep::OnlyLive, []) => {
            Ok(latest.number.to_string())
        }
        (DefaultSweep::OnlyLive, [only]) => Ok(only.number.to_string()),
        (DefaultSweep::OnlyLive, several) => {
            let names = Vec::from_iter(several.iter().map(|sweep| sweep.name.as_str())).join(", ");
            Err(Problem::new("several sweeps are live").suggest(format!("name one of {names}")).into())
        }
    }
}
