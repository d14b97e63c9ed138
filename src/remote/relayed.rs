//! A command that runs on a server for a client. Its working folder is in the client's mirror.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gleaner_api::documents::count;
use gleaner_model::SweepId;
use gleaner_remote::{FetchMode, Fetched, Relayed};
use gleaner_service::{blocking, some_of};
use gleaner_spec::{Problem, SourcePart};
use serde::de::IgnoredAny;

use crate::context::open_store;
use crate::exit::{CommandError, ExitStatus};
use crate::terminal::say;

/// While a sweep is followed, its outputs are fetched this often, as long as that takes at most a fifth of the time.
const FETCH_INTERVAL: Duration = Duration::from_secs(2);

static RELAYED: OnceLock<Relayed> = OnceLock::new();

/// Makes this process such a command.
pub(crate) fn begin() -> Result<(), CommandError> {
    let relayed = Relayed::from_relay().map_err(CommandError::could_not_run)?;
    let invocation = &RELAYED.get_or_init(|| relayed).invocation;
    console::set_colors_enabled(invocation.has_colors[0]);
    console::set_colors_enabled_stderr(invocation.has_colors[1]);
    Ok(())
}

/// `None` if the command was typed on this machine.
pub(crate) fn get() -> Option<&'static Relayed> {
    RELAYED.get()
}

/// The text with the client's own paths in place of the mirror's, and with commands as the user has to type them.
pub(crate) fn for_user(text: &str) -> Cow<'_, str> {
    let Some(relayed) = get() else { return text.into() };
    let text = text.replace(&format!("{}/", relayed.root.display()), "/");
    match &relayed.invocation.typed_server {
        Some(server) => text.replace("`gleaner ", &format!("`gleaner --server {server} ")).into(),
        None => text.into(),
    }
}

/// A sweep that this command's client has submitted, and whose files are therefore the client's.
#[derive(Clone)]
pub(crate) struct MirroredSweep {
    relayed: &'static Relayed,
    parts: Arc<[SourcePart]>,
}

impl MirroredSweep {
    /// `None` for any other sweep. `sweep` is its number.
    pub(crate) fn of(sweep: &str) -> Result<Option<Self>, CommandError> {
        let Some((relayed, number)) = get().zip(sweep.parse().ok()) else { return Ok(None) };
        let parts = open_store()?.sweeps().description::<IgnoredAny>(SweepId(number))?.source.parts;
        let is_ours = parts.iter().any(|part| part.folder.starts_with(&relayed.root));
        Ok(is_ours.then(|| Self { relayed, parts: parts.into() }))
    }

    /// Has the client send the sweep's files as they are now.
    pub(crate) async fn send(&self) -> Result<(), CommandError> {
        let Self { relayed, parts } = self.clone();
        Ok(blocking(move || relayed.send(&parts)).await?)
    }

    /// Has the client send this command's files again, and says whether the user has changed any.
    pub(crate) async fn send_again(&self) -> Result<bool, CommandError> {
        let relayed = self.relayed;
        Ok(blocking(|| relayed.send_again()).await?)
    }

    pub(crate) async fn fetch(&self, mode: FetchMode) -> Result<Fetched, CommandError> {
        let Self { relayed, parts } = self.clone();
        Ok(blocking(move || relayed.fetch(&parts, mode)).await?)
    }

    /// Fetches outputs as they come, for as long as `following` takes.
    pub(crate) async fn fetch_while<T>(sweep: Option<&Self>, following: impl Future<Output = T>) -> T {
        let Some(sweep) = sweep else { return following.await };
        let fetch_for_ever = async {
            let mut pause = FETCH_INTERVAL;
            loop {
                tokio::time::sleep(pause).await;
                let began = Instant::now();
                // Whatever goes wrong here goes wrong again in the last fetch, which reports it.
                if let Err(error) = sweep.fetch(FetchMode::Meanwhile).await {
                    tracing::debug!(problems = ?error.problems, "cannot fetch the outputs so far");
                }
                pause = FETCH_INTERVAL.max(4 * began.elapsed());
            }
        };
        tokio::select! { ended = following => ended, never = fetch_for_ever => never }
    }
}

/// Tells the user which of their inputs the sweep has not seen, and fails if some outputs could not be fetched.
pub(crate) fn check_fetched(fetched: &Fetched, sweep: &str) -> Result<(), CommandError> {
    let names = |paths: &[String]| some_of(paths.iter().cloned());
    if !fetched.changed_inputs.is_empty() {
        say(&format!(
            "This has changed here since it was sent: {}. Run the sweep again to see which results are out of date.",
            names(&fetched.changed_inputs)
        ));
    }
    if fetched.in_the_way.is_empty() {
        return Ok(());
    }
    let problem = Problem::new(format!(
        "{} would replace what you have made or edited, and stayed on the server: {}",
        count(fetched.in_the_way.len(), "output"),
        names(&fetched.in_the_way)
    ));
    let advice = format!("move yours away and run `gleaner fetch {sweep}`, or add --force to that to replace them");
    Err(CommandError::new(ExitStatus::CouldNotRun, problem.suggest(advice)))
}
