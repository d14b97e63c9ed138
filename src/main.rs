//! gleaner runs parameter sweeps on the spare cycles of shared machines.
//!
//! This crate is the command, where the environment and the terminal come in. `args` is its grammar, `commands` carries
//! each command out, `remote` has a server do that, and `terminal` prints. Start at [`commands::run`]. `docs/architecture.md` describes the crates below.

mod args;
mod commands;
mod context;
mod exit;
mod logging;
mod remote;
mod terminal;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use args::{Cli, Command};
use clap::FromArgMatches;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use commands::agent::AgentCommand;
use context::Context;
use exit::{CommandError, CommandResult, ExitStatus};
use gleaner_spec::Problem;
use terminal::Output;

fn main() -> ExitCode {
    ExitCode::from(carry_out(&Vec::from_iter(env::args_os())) as u8)
}

/// `words` is a command line, with the program's name.
fn carry_out(words: &[OsString]) -> ExitStatus {
    let parsed = args::grammar().try_get_matches_from(words).and_then(|matches| Cli::from_arg_matches(&matches));
    match parsed.map_err(with_tip) {
        Ok(cli) => {
            let output = Output { is_json: cli.json };
            let context = Context { output, verbosity: cli.verbose };
            run(cli, context).unwrap_or_else(|error| output.fail(&error))
        }
        Err(error) if error.use_stderr() && asks_for_json(words) => Output { is_json: true }.fail(&usage_error(&error)),
        Err(error) => error.exit(),
    }
}

/// Carries out the command here, or has a server do that.
fn run(cli: Cli, context: Context) -> CommandResult {
    if matches!(cli.command, Command::Agent(AgentCommand::Relayed)) && remote::relayed::get().is_none() {
        remote::relayed::begin()?;
        return Ok(carry_out(&Vec::from_iter(context::typed_words().into_iter().map(OsString::from))));
    }
    if let Some(server) = remote::server_for(&cli) {
        return remote::run(&server, &cli.command, context);
    }
    if cli.ssh_config.is_some() && !cli.command.reads_ssh_config() && remote::relayed::get().is_none() {
        return Err(Problem::new("--ssh-config is for --hosts or --server, and neither is given").into());
    }
    commands::run(cli.command, context)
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
fn asks_for_json(words: &[OsString]) -> bool {
    words.iter().take_while(|&word| word != "--").any(|word| word == "--json")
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
