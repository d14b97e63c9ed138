//! `gleaner results`.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use gleaner_api::documents::{Message, ResultPage, ResultQuery};
use gleaner_report::results::Sheet;
use gleaner_spec::Problem;
use serde::Serialize;

use crate::args::{DefaultSweep, SelectionArgs};
use crate::context::{Context, working_folder};
use crate::exit::{CommandResult, ExitStatus};
use crate::terminal;

#[derive(Args)]
pub(crate) struct ResultsArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Show these values from each task's output, in place of those that tasks share; a.b is b within a
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    value: Vec<String>,
    /// Show every value that is found
    #[arg(long)]
    all_values: bool,
    /// Sort by these parameters, columns or values; --sort=-score puts the highest first
    #[arg(long, value_name = "NAME", value_delimiter = ',', allow_hyphen_values = true, value_parser = sort_key)]
    sort: Vec<String>,
    /// Only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// One row of means for the tasks that differ only in these parameters, such as a seed
    #[arg(long, value_name = "PARAM", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    mean_over: Vec<String>,
    /// Every sweep of this name, as one table
    #[arg(long)]
    all: bool,
    /// Print CSV, with times in seconds and memory in bytes
    #[arg(long)]
    csv: bool,
}

/// A key may begin with a dash, so the flag after a bare `--sort` would be taken for one.
fn sort_key(text: &str) -> Result<String, &'static str> {
    if text.starts_with("--") || text.trim_start_matches('-').is_empty() {
        return Err("give a column's name, as in --sort loss or --sort=-score");
    }
    Ok(text.into())
}

#[derive(Serialize)]
struct ResultsDocument<'a> {
    #[serde(flatten)]
    page: &'a ResultPage,
    warnings: Vec<Message>,
}

pub(crate) async fn results(args: ResultsArgs, context: Context) -> CommandResult {
    let ResultsArgs { selection, value: values, all_values, sort, top, mean_over, all, csv } = args;
    // clap sees no conflict with a global flag that comes before the command.
    if csv && context.output.is_json {
        return Err(Problem::new("--csv does not go with --json").suggest("choose one").into());
    }
    let client = context.client()?;
    let (sweep, selection) = selection.resolve(&client, DefaultSweep::LatestHere).await?;
    let shared_values = values.is_empty() && !all_values;
    let query =
        ResultQuery { values, all_values, shared_values, all, mean_over, sort, top: top.map(|top| top as usize) };
    let page = client.results(&sweep, &selection, &query).await?;
    let sheet = Sheet::new(&page, &query);
    let warnings = sheet.warnings();
    let shown = context.output.render(
        || if csv { sheet.csv() } else { sheet.table() },
        || ResultsDocument { page: &page, warnings: warnings.iter().map(Message::from).collect() },
    )?;
    // The caption and the warnings come after the table, which would scroll them away, and on standard error, where
    // they spoil no CSV. A table that nobody reads needs no caption.
    if terminal::to_stdout(&shown)? {
        terminal::say(&sheet.caption(&working_folder().unwrap_or_default()));
    }
    terminal::warn(&warnings);
    Ok(ExitStatus::Done)
}
