//! `gleaner results`.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use gleaner_api::documents::{Message, ResultPage};
use gleaner_report::results::Sheet;
use gleaner_spec::Problem;
use serde::Serialize;

use crate::args::{DefaultSweep, SelectionArgs};
use crate::context::Context;
use crate::exit::{CommandResult, ExitStatus};
use crate::terminal;

#[derive(Args)]
pub(crate) struct ResultsArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Add these values from each task's JSON or key=value output; a.b is b within a
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    value: Vec<String>,
    /// Add every value that is found
    #[arg(long)]
    all_values: bool,
    /// Print CSV, with times in seconds and memory in bytes
    #[arg(long)]
    csv: bool,
}

#[derive(Serialize)]
struct ResultsDocument<'a> {
    #[serde(flatten)]
    page: &'a ResultPage,
    warnings: Vec<Message>,
}

pub(crate) async fn results(args: ResultsArgs, context: Context) -> CommandResult {
    let ResultsArgs { selection, value: values, all_values, csv } = args;
    // clap sees no conflict with a global flag that comes before the command.
    if csv && context.output.is_json {
        return Err(Problem::new("--csv does not go with --json").suggest("choose one").into());
    }
    let client = context.client()?;
    let (sweep, selection) = selection.resolve(&client, DefaultSweep::Latest).await?;
    let page = client.results(&sweep, &selection, &values, all_values).await?;
    let sheet = Sheet::new(&page, &values, all_values);
    let warnings = sheet.warnings();
    context.output.show(
        || if csv { sheet.csv() } else { sheet.table() },
        || ResultsDocument { page: &page, warnings: warnings.iter().map(Message::from).collect() },
    )?;
    // Warnings come after the table, which would scroll them away.
    terminal::warn(&warnings);
    Ok(ExitStatus::Done)
}
