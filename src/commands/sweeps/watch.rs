//! `gleaner status --watch`.

use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use gleaner_api::client::Client;
use gleaner_model::Seconds;
use tokio::time::sleep;

use super::status::StatusView;
use crate::context::existing_store;
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::terminal::{Output, to_stdout, wait_for_next_service};

const INTERVAL_ON_SCREEN: Duration = Duration::from_secs(1);
const INTERVAL_IN_A_LOG: Duration = Duration::from_secs(10);
/// How soon the end of a sweep is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn watch(
    client: &Client,
    view: &StatusView,
    interval: Option<Seconds>,
    output: Output,
) -> CommandResult {
    let terminal = Term::stdout();
    let redraws = terminal.is_term() && !console::is_dumb() && !output.is_json;
    let interval = interval.map_or(if redraws { INTERVAL_ON_SCREEN } else { INTERVAL_IN_A_LOG }, Seconds::duration);
    let mut separator = String::new();
    let mut is_over = view.is_over(client).await?;
    loop {
        let text = view.render(client, output).await?;
        let text = if redraws && !is_over { fit_to_screen(&text, terminal.size()) } else { text };
        // The separator and the text go in one write, so that the screen does not flicker.
        if !to_stdout(&(separator + &text))? || is_over {
            return Ok(ExitStatus::Done);
        }
        separator = match (redraws, output.is_json) {
            // This moves up over the text, and erases it.
            (true, _) => format!("\r\x1b[{}A\x1b[J", text.lines().count()),
            (false, true) => String::new(),
            (false, false) => "\n".into(),
        };
        let shown = Instant::now();
        while !is_over && shown.elapsed() < interval {
            sleep(POLL_INTERVAL.min(interval)).await;
            respect_shutdown(client).await?;
            is_over = view.is_over(client).await?;
        }
    }
}

/// A request would start a stopped service again. That is right only if the service left for want of work.
async fn respect_shutdown(client: &Client) -> Result<(), CommandError> {
    if !client.is_running().await
        && let Some(store) = existing_store()?
        && !store.sweeps().list(0)?.is_empty()
    {
        wait_for_next_service(client).await?;
    }
    Ok(())
}

/// Lines that wrap or scroll away could not be drawn over.
fn fit_to_screen(text: &str, (rows, columns): (u16, u16)) -> String {
    let mut lines = Vec::from_iter(text.lines());
    let room = usize::from(rows).max(3) - 1;
    let more = format!("and {} more lines", (lines.len() + 1).saturating_sub(room));
    if lines.len() > room {
        lines.splice(room - 1.., [more.as_str()]);
    }
    let width = usize::from(columns).max(2) - 1;
    lines.iter().map(|line| format!("{}\n", truncate_str(&line.replace('\t', " "), width, "…"))).collect()
}
