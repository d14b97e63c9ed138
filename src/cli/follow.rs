//! Following a sweep's events to its end, through restarts of the service.

use std::time::Duration;

use gleaner_api::documents::{AttemptEvent, AttemptState, Errors, Note, SweepStatus};
use reqwest::Method;
use tokio::time::sleep;

use super::client::Client;
use super::output::Refusal;
use super::progress::Display;
use super::replay::pass_on_log;

/// A service that has stopped may be making way for another.
const TIME_TO_RESTART: Duration = Duration::from_secs(3);
const REST: Duration = Duration::from_millis(50);

/// With `passes_on`, it begins with the sweep and prints what tasks print.
pub(super) async fn follow(
    client: &Client,
    sweep: &str,
    passes_on: bool,
    display: &mut Display,
) -> Result<(), Refusal> {
    let mut after = (if passes_on { "0.0" } else { "now" }).to_owned();
    loop {
        let request =
            client.request(Method::GET, &["sweeps", sweep, "events"]).query(&[("notable", "true"), ("after", &after)]);
        let (mut response, mut unread) = (client.send(request).await?, Vec::new());
        while let Ok(Some(piece)) = response.chunk().await {
            unread.extend_from_slice(&piece);
            let whole = unread.windows(2).rposition(|pair| pair == b"\n\n").map_or(0, |end| end + 2);
            for event in String::from_utf8_lossy(&Vec::from_iter(unread.drain(..whole))).split("\n\n") {
                let field = |name: &str| event.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
                let (Some(kind), Some(id), Some(data)) = (field("event"), field("id"), field("data")) else { continue };
                match kind {
                    "end" => return Ok(()),
                    "stopping" => wait_for_another(client).await?,
                    "failure" => {
                        let errors = serde_json::from_str(data).into_iter().flat_map(|errors: Errors| errors.errors);
                        return Err(Refusal::could_not_run(String::from_iter(
                            errors.take(1).map(|error| error.message),
                        )));
                    }
                    "status" => {
                        serde_json::from_str(data).iter().for_each(|status: &SweepStatus| display.update(status))
                    }
                    "note" => serde_json::from_str(data).iter().for_each(|note: &Note| display.say(&note.text)),
                    _ => {
                        let Ok(event) = serde_json::from_str::<AttemptEvent>(data) else { continue };
                        show(client, sweep, &event, passes_on, display).await?;
                    }
                }
                after = id.into();
            }
        }
        sleep(REST).await;
    }
}

async fn show(
    client: &Client,
    sweep: &str,
    event: &AttemptEvent,
    passes_on: bool,
    display: &mut Display,
) -> Result<(), Refusal> {
    if passes_on && event.attempt.outcome == AttemptState::Done && event.only_prints && !event.stdout.is_empty() {
        display.note_printer(event);
    }
    match event.attempt.outcome {
        AttemptState::Failed | AttemptState::Retried => display.failed(event),
        AttemptState::Done if passes_on && event.stdout_cut => {
            pass_on_log(client, (sweep, &event.task, Some(event.attempt.number)), &event.label, display).await?;
            display.pass_on(&[], &event.stderr, true);
        }
        AttemptState::Done if passes_on => display.pass_on(event.stdout.as_bytes(), &event.stderr, true),
        _ => {}
    }
    Ok(())
}

pub(super) async fn wait_for_another(client: &Client) -> Result<(), Refusal> {
    sleep(TIME_TO_RESTART).await;
    let stopped =
        "the service was shut down; hosts go on with what they hold, and `gleaner wait` takes the sweep up again";
    if client.is_running().await { Ok(()) } else { Err(Refusal::could_not_run(stopped)) }
}
