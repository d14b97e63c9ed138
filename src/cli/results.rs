//! `gleaner results`.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use gleaner_api::documents::{Message, ResultPage};
use gleaner_report::results::Sheet;
use gleaner_spec::Problem;
use serde::Serialize;

use super::client::Client;
use super::output::{self, Output, Refusal, Status};
use super::steer::{Target, query};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: Target,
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
struct Document<'a> {
    #[serde(flatten)]
    page: &'a ResultPage,
    warnings: Vec<Message>,
}

pub(super) async fn results(
    Arguments { target, value, all_values, csv }: Arguments,
    output: Output,
) -> Result<Status, Refusal> {
    // clap sees no conflict with a global flag that comes before the command.
    if csv && output.is_json {
        return Err(Refusal::bad_input([Problem::new("--csv does not go with --json").suggest("choose one")]));
    }
    let client = Client::new()?;
    let (sweep, selection) = target.resolve(&client, false).await?;
    let mut conditions = query(selection);
    conditions.extend(value.iter().map(|name| ("value", name.clone())));
    conditions.extend([("all_values", all_values.to_string()), ("limit", "10000".into())]);

    let page = every_page(&client, &sweep, &conditions).await?;
    let sheet = Sheet::new(&page, &value, all_values);
    let warnings = sheet.warnings();
    output.show(
        || if csv { sheet.csv() } else { sheet.table() },
        || Document { page: &page, warnings: warnings.iter().map(Message::from).collect() },
    )?;
    // After the table, which would scroll them away.
    output::warn(warnings.iter());
    Ok(Status::Done)
}

async fn every_page(client: &Client, sweep: &str, conditions: &[(&str, String)]) -> Result<ResultPage, Refusal> {
    let path = ["sweeps", sweep, "results"];
    let mut whole: ResultPage = client.get(&path, conditions).await?;
    while let Some(offset) = whole.next {
        let page: ResultPage = client.get(&path, &[conditions, &[("offset", offset.to_string())]].concat()).await?;
        page.param_names.iter().for_each(|name| whole.note_param(name));
        whole.value_names.extend(page.value_names);
        whole.results.extend(page.results);
        (whole.total, whole.next) = (page.total, page.next);
    }
    Ok(whole)
}
