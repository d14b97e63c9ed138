//! `gleaner queue` and `account`, and the flags that say how a sweep shares hosts.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gleaner_api::documents::{AccountChange, SharingChange, Urgent};
use gleaner_report::sharing;

use crate::context::{self, Context};
use crate::exit::CommandResult;

const HEADING: &str = "Among other sweeps";

#[derive(Args)]
pub(crate) struct SharingArgs {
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
pub(crate) struct AccountArgs {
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

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share: &f64| share.is_finite()).ok_or("give a number, such as 3 or 0.5")
}

/// A limit as the API takes it, where 0 stands for none.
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

impl SharingArgs {
    pub(crate) fn change(&self) -> SharingChange {
        let &Self { priority, share, limit, urgent, .. } = self;
        SharingChange { priority, share, limit, account: self.account.clone(), urgent }
    }
}

pub(crate) async fn queue(context: Context) -> CommandResult {
    let queue = context.client()?.queue().await?;
    context.output.show(|| sharing::queue(&queue, &context::zone()), || &queue)
}

pub(crate) async fn account(
    AccountArgs { name, share, limit, remove }: AccountArgs,
    context: Context,
) -> CommandResult {
    let client = context.client()?;
    let queue = match &name {
        None => client.queue().await?,
        Some(name) if remove => client.remove_account(name).await?,
        Some(name) => client.change_account(name, &AccountChange { share, limit }).await?,
    };
    context.output.show(|| sharing::accounts(&queue).unwrap_or("There is no account.\n".into()), || &queue)
}
