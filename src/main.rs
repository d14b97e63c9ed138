//! gleaner runs parameter sweeps on the spare cycles of shared machines.
//!
//! This crate is the command, where the environment and the terminal come in. `args` is its grammar, `commands` carries
//! each command out, and `terminal` prints. Start at [`commands::run`]. `docs/architecture.md` describes the crates below.

mod args;
mod commands;
mod context;
mod exit;
mod logging;
mod terminal;

use std::env;
use std::process::ExitCode;

use args::Cli;
use clap::FromArgMatches;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use context::Context;
use exit::CommandError;
use gleaner_spec::Problem;
use terminal::Output;

fn main() -> ExitCode {
    let status =
        match args::grammar().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)).map_err(with_tip) {
            Ok(Cli { json, verbose, command }) => {
                let output = Output { is_json: json };
                commands::run(command, Context { output, verbosity: verbose })
                    .unwrap_or_else(|error| output.fail(&error))
            }
            Err(error) if error.use_stderr() && asks_for_json() => Output { is_json: true }.fail(&usage_error(&error)),
            Err(error) => error.exit(),
        };
    ExitCode::from(status as u8)
}

/// For `run python train.py --lr 1`, clap would advise putting `--` before `--lr`.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let takes_command = error.get(ContextKind::Usage).is_some_and(|usage| usage.to_string().contains("-- <COMMAND>"));
    if error.kind() == ErrorKind::UnknownArgument && takes_command && error.get(ContextKind::Suggested).is_some() {
        let tip = "if it is for your program, put `--` before the program's name, as in: gleaner run -- ./sim --fast";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// Whether a command line that does not parse has `--json` before the user's own command.
fn asks_for_json() -> bool {
    env::args_os().take_while(|word| word != "--").any(|word| word == "--json")
}

/// clap's message without the usage that follows it.
fn usage_error(error: &clap::Error) -> CommandError {
    let mut message = error.to_string();
    for trailer in ["\n  [subcommands", "\n\nUsage"] {
        if let Some(start) = message.find(trailer) {
            message.truncate(start);
        }
    }
    Problem::new(message.trim_start_matches("error: ").trim()).into()
}
