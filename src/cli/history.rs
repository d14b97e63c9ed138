//! `gleaner history import` and `gleaner history export`.

use super::output::{Output, Refusal, Status};

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) async fn run(command: Command, _output: Output) -> Result<Status, Refusal> {
    match command {}
}
