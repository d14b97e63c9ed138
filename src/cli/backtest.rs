//! `gleaner backtest`.

use super::output::{Output, Refusal, Status};

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn run(_arguments: &Arguments, _output: Output) -> Result<Status, Refusal> {
    Err(Refusal::could_not_run("not built"))
}
