//! `gleaner status --watch`.

use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use gleaner_model::Seconds;
use tokio::time::sleep;

use super::client::Client;
use super::existing_store;
use super::follow::wait_for_another;
use super::output::{Output, Refusal, Status, to_stdout};
use super::status::View;

const ON_SCREEN: Duration = Duration::from_secs(1);
const IN_A_LOG: Duration = Duration::from_secs(10);
/// How soon the end is noticed.
const GLANCE: Duration = Duration::from_millis(250);

pub(super) async fn watch(
    client: &Client,
    view: &View,
    interval: Option<Seconds>,
    output: Output,
) -> Result<Status, Refusal> {
    let terminal = Term::stdout();
    let redraws = terminal.is_term() && !console::is_dumb() && !output.is_json;
    let interval = interval.map_or(if redraws { ON_SCREEN } else { IN_A_LOG }, Seconds::duration);
    let (mut between, mut is_over) = (String::new(), view.is_over(client).await?);
    loop {
        let text = view.render(client, output).await?;
        let text = if redraws && !is_over { fitted(&text, terminal.size()) } else { text };
        // In one write, so that it does not flicker.
        if !to_stdout(&(between + &text))? || is_over {
            return Ok(Status::Done);
        }
        between = match (redraws, output.is_json) {
            (true, _) => format!("\r\x1b[{}A\x1b[J", text.lines().count()),
            (false, true) => String::new(),
            (false, false) => "\n".into(),
        };
        let shown = Instant::now();
        while !is_over && shown.elapsed() < interval {
            sleep(GLANCE.min(interval)).await;
            respect_shutdown(client).await?;
            is_over = view.is_over(client).await?;
        }
    }
}

/// Asking would start the service again. That is right only if it left for want of work.
async fn respect_shutdown(client: &Client) -> Result<(), Refusal> {
    if client.is_running().await {
        return Ok(());
    }
    let live = existing_store()?.map(|store| store.sweeps().list(0)).transpose().map_err(Refusal::could_not_run)?;
    if live.is_none_or(|live| live.is_empty()) { Ok(()) } else { wait_for_another(client).await }
}

/// Lines that wrap or scroll away could not be drawn over.
fn fitted(text: &str, (rows, columns): (u16, u16)) -> String {
    let (mut lines, room) = (Vec::from_iter(text.lines()), usize::from(rows).max(3) - 1);
    let more = format!("and {} more lines", (lines.len() + 1).saturating_sub(room));
    if lines.len() > room {
        lines.splice(room - 1.., [more.as_str()]);
    }
    let width = usize::from(columns).max(2) - 1;
    lines.iter().map(|line| format!("{}\n", truncate_str(&line.replace('\t', " "), width, "…"))).collect()
}
