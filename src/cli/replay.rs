//! Passing on what tasks printed: as they end, and again for those that a sweep reuses.

use gleaner_api::documents::{Printed, count};
use reqwest::Method;

use super::client::Client;
use super::output::Refusal;
use super::progress::Display;

/// Prints what the sweep's reused tasks printed when they ran.
pub(super) async fn replay(client: &Client, sweep: &str, display: &mut Display) -> Result<(), Refusal> {
    let broke_off = || Refusal::could_not_run("what the reused tasks printed broke off; `gleaner logs` shows it");
    let mut response = client.send(client.request(Method::GET, &["sweeps", sweep, "reused"])).await?;
    let mut unread = Vec::new();
    let mut removed = 0;
    while let Some(piece) = response.chunk().await.map_err(|_| broke_off())? {
        unread.extend_from_slice(&piece);
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for printed in serde_json::Deserializer::from_slice(&Vec::from_iter(unread.drain(..whole))).into_iter() {
            let printed: Printed = printed.map_err(|_| broke_off())?;
            let is_cut = printed.stdout_cut;
            if printed.stdout_removed {
                removed += 1;
            } else if is_cut {
                pass_on_log(client, (sweep, &printed.task, None), &printed.label, display).await?;
            }
            display.pass_on(if is_cut { &[] } else { printed.stdout.as_bytes() }, &printed.stderr, true);
        }
    }
    if removed > 0 {
        display
            .say(&format!("What {} printed has been removed, and is not printed again", count(removed, "reused task")));
    }
    Ok(())
}

/// Prints the standard output of a sweep's task that is too long for an event: that of one attempt, or of its result.
pub(super) async fn pass_on_log(
    client: &Client,
    (sweep, task, attempt): (&str, &str, Option<u64>),
    label: &str,
    display: &mut Display,
) -> Result<(), Refusal> {
    let broke_off = |_| Refusal::could_not_run(format!("what {label} printed broke off; `gleaner logs` shows it"));
    let request = client.request(Method::GET, &["sweeps", sweep, "tasks", task, "log"]);
    let mut log = client.send(request.query(&Vec::from_iter(attempt.map(|attempt| ("attempt", attempt))))).await?;
    while let Some(piece) = log.chunk().await.map_err(broke_off)? {
        display.pass_on(&piece, "", false);
    }
    Ok(())
}
