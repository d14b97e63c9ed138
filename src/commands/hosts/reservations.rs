//! `gleaner host reserve` and `gleaner host release`.

use clap::Args;
use gleaner_api::client::Client;
use gleaner_api::documents::Reserve;
use gleaner_report::sharing;
use gleaner_service::now;
use gleaner_spec::deadline;

use crate::context::{self, Context};
use crate::exit::CommandResult;
use crate::terminal::Output;

#[derive(Args)]
pub(crate) struct ReserveArgs {
    #[arg(required = true, value_name = "HOST")]
    names: Vec<String>,
    /// When it begins: 2h, 9:00, 'fri 9:00' or ISO 8601; now by default
    #[arg(long, value_name = "WHEN")]
    from: Option<String>,
    /// When it ends. A duration or a time of day counts from its beginning
    #[arg(long, value_name = "WHEN")]
    until: String,
    /// Only this live sweep may use them then
    #[arg(long, value_name = "NAME")]
    sweep: Option<String>,
    /// Only this account's sweeps may
    #[arg(long, value_name = "NAME", conflicts_with = "sweep")]
    account: Option<String>,
}

pub(crate) async fn reserve(args: ReserveArgs, context: Context) -> CommandResult {
    let ReserveArgs { names, from, until, sweep, account } = args;
    // The service may be in another time zone, so it gets Unix seconds.
    let (from, until) = deadline::period(from.as_deref(), &until, now(), &context::zone())?;
    let request = Reserve { from: Some(format!("{:.3}", from.0)), until: format!("{:.3}", until.0), sweep, account };
    let client = context.client()?;
    for name in &names {
        client.reserve(name, &request).await?;
    }
    show_reservations(&client, context.output).await
}

pub(crate) async fn release(names: &[String], context: Context) -> CommandResult {
    let client = context.client()?;
    for name in names {
        client.release(name).await?;
    }
    show_reservations(&client, context.output).await
}

async fn show_reservations(client: &Client, output: Output) -> CommandResult {
    let queue = client.queue().await?;
    let text = || sharing::reservations(&queue, &context::zone()).unwrap_or("No host is reserved.\n".into());
    output.show(text, || &queue)
}
