//! `gleaner queue`, `set` and `account`, and `gleaner host reserve` and `release`.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gleaner_api::documents::{AccountChange, Queue, Reserve, SharingChange, SweepStatus, Urgent};
use gleaner_report::sharing;
use gleaner_service::now;
use gleaner_spec::{Problem, deadline};
use jiff::tz::TimeZone;
use reqwest::Method;

use super::client::Client;
use super::output::{Output, Refusal, Status};
use super::steer::pick;

const HEADING: &str = "Among other sweeps";

#[derive(Args)]
pub(super) struct Terms {
    /// Free slots go to the highest; 0 by default. It rises while a sweep has no slot
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = HEADING)]
    priority: Option<i32>,
    /// Sweeps of one priority get slots in proportion to this; 1 by default
    #[arg(long, value_name = "N", value_parser = share, help_heading = HEADING)]
    share: Option<f64>,
    /// The most slots that it may hold at once, or `none`
    #[arg(long, value_name = "SLOTS", value_parser = limit, help_heading = HEADING)]
    limit: Option<u32>,
    /// Count it towards this account's share and limit, or towards `none`
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    account: Option<String>,
    /// Take slots at once from sweeps that are not urgent, and suspend their tasks or evict them
    #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "suspend")]
    #[arg(value_parser = urgencies(), help_heading = HEADING)]
    urgent: Option<Urgent>,
}

#[derive(Args)]
pub(super) struct Set {
    /// Its name or number; by default the one that is live
    sweep: Option<String>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
pub(super) struct Account {
    /// The one to open or change; with none, all are listed
    name: Option<String>,
    /// Its sweeps together get slots in proportion to this; 1 by default
    #[arg(long, value_name = "N", value_parser = share, requires = "name")]
    share: Option<f64>,
    /// The most slots that they may hold at once, or `none`
    #[arg(long, value_name = "SLOTS", value_parser = limit, requires = "name")]
    limit: Option<u32>,
    /// Close it, and forget its usage
    #[arg(long, requires = "name", conflicts_with_all = ["share", "limit"])]
    remove: bool,
}

#[derive(Args)]
pub(super) struct Reservation {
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

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share: &f64| share.is_finite()).ok_or("give a number, such as 3 or 0.5")
}

/// As the API takes it.
fn limit(text: &str) -> Result<u32, &'static str> {
    match text.parse() {
        Ok(slots @ 1..) => Ok(slots),
        _ if text == "none" => Ok(0),
        _ => Err("give a number above 0, or `none`; `gleaner pause` gives a sweep no slots"),
    }
}

fn urgencies() -> impl TypedValueParser<Value = Urgent> {
    PossibleValuesParser::new(["suspend", "evict", "no"]).map(|word| match word.as_str() {
        "suspend" => Urgent::Suspend,
        "evict" => Urgent::Evict,
        _ => Urgent::No,
    })
}

impl Terms {
    pub(super) fn change(&self) -> SharingChange {
        let &Self { priority, share, limit, urgent, .. } = self;
        SharingChange { priority, share, limit, account: self.account.clone(), urgent }
    }
}

pub(super) async fn queue(output: Output) -> Result<Status, Refusal> {
    let queue: Queue = Client::new()?.get(&["queue"], &[]).await?;
    output.show(|| sharing::queue(&queue, &TimeZone::system()), || &queue).map(|()| Status::Done)
}

pub(super) async fn set(Set { sweep, terms }: Set, output: Output) -> Result<Status, Refusal> {
    if terms.change() == SharingChange::default() {
        let advice = "give --priority, --share, --limit, --account or --urgent; `gleaner queue` shows them";
        return Err(Refusal::bad_input([Problem::new("there is nothing to change").suggest(advice)]));
    }
    let client = Client::new()?;
    let status: SweepStatus =
        client.post(&["sweeps", &pick(&client, sweep, true).await?, "sharing"], &terms.change()).await?;
    output
        .show(|| format!("{} has {}.\n", status.name, sharing::terms(&status.sharing)), || &status)
        .map(|()| Status::Done)
}

pub(super) async fn account(
    Account { name, share, limit, remove }: Account,
    output: Output,
) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let queue: Queue = match &name {
        None => client.get(&["queue"], &[]).await?,
        Some(name) if remove => client.fetch(client.request(Method::DELETE, &["accounts", name])).await?,
        Some(name) => client.post(&["accounts", name], &AccountChange { share, limit }).await?,
    };
    output
        .show(|| sharing::accounts(&queue).unwrap_or("There is no account.\n".into()), || &queue)
        .map(|()| Status::Done)
}

pub(super) async fn reserve(arguments: Reservation, output: Output) -> Result<Status, Refusal> {
    let Reservation { names, from, until, sweep, account } = arguments;
    // The service may be in another time zone.
    let period = deadline::period(from.as_deref(), &until, now(), &TimeZone::system());
    let (from, until) = period.map_err(|problem| Refusal::bad_input([problem]))?;
    let request = Reserve { from: Some(format!("{:.3}", from.0)), until: format!("{:.3}", until.0), sweep, account };
    change_hosts(&names, "reserve", &request, output).await
}

pub(super) async fn release(names: Vec<String>, output: Output) -> Result<Status, Refusal> {
    change_hosts(&names, "release", &serde_json::json!({}), output).await
}

async fn change_hosts(
    names: &[String],
    verb: &str,
    body: &impl serde::Serialize,
    output: Output,
) -> Result<Status, Refusal> {
    let client = Client::new()?;
    for name in names {
        client.post::<Queue>(&["hosts", name, verb], body).await?;
    }
    let queue: Queue = client.get(&["queue"], &[]).await?;
    let text = || sharing::reservations(&queue, &TimeZone::system()).unwrap_or("No host is reserved.\n".into());
    output.show(text, || &queue).map(|()| Status::Done)
}
