//! `--server`. Here the command is typed, and `errand` says what it needs of this machine. On the server it is carried out as
//! any other is, and asks this machine for things by way of `relayed`.

mod errand;
pub(crate) mod relayed;

use std::env;
use std::path::PathBuf;

use gleaner_remote::{RemoteError, Server, Visit};
use gleaner_spec::Problem;

use crate::args::{Cli, Command};
use crate::commands::dashboard;
use crate::context::{Context, state_paths};
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::logging::Logging;
use crate::terminal::say;

/// The server that is to carry out the command, if there is one.
pub(crate) fn server_for(cli: &Cli) -> Option<Server> {
    let is_about_this_machine = match &cli.command {
        Command::Init(_) | Command::Completions { .. } | Command::Man | Command::Agent(_) => true,
        Command::Serve(args) => args.on_demand,
        _ => false,
    };
    let name =
        cli.server.clone().filter(|name| !name.is_empty() && !is_about_this_machine && relayed::get().is_none())?;
    let file_in = |variable| env::var_os(variable).filter(|file| !file.is_empty()).map(PathBuf::from);
    let ssh_config = file_in("GLEANER_SERVER_CONFIG").or_else(|| cli.ssh_config.as_ref().map(PathBuf::from));
    Some(Server { name, ssh_config, program: file_in("GLEANER_SERVER_PROGRAM") })
}

pub(crate) fn run(server: &Server, command: &Command, context: Context) -> CommandResult {
    Logging::from_environment(context.verbosity)?.start_in_command();
    if !server.name.chars().all(|letter| letter.is_alphanumeric() || "._-@:/%".contains(letter)) {
        let problem = Problem::new(format!("`{}` cannot be a server", server.name));
        return Err(problem.suggest("name one ssh server or alias, as in lab or me@lab.example.org").into());
    }
    let errand = errand::of(command, server, context)?;
    let show = |tunnel| {
        if let Command::Ui(args) = command {
            dashboard::show_tunnel(&tunnel, args, &server.name, context);
        }
    };
    let visit = Visit::open(server, errand, &state_paths()?.home, say).map_err(|error| match error {
        RemoteError::Disconnected => broke_off(server, "the same command goes on from where it was"),
        error => error.into(),
    })?;
    let code = visit.run(show).map_err(|error| match error {
        RemoteError::Disconnected => broke_off(server, "sweeps go on there, and `gleaner wait` follows one again"),
        error => error.into(),
    })?;
    ExitStatus::of_code(code)
        .ok_or_else(|| CommandError::could_not_run(format!("gleaner ended on {} with status {code}", server.name)))
}

fn broke_off(server: &Server, advice: &str) -> CommandError {
    let problem = Problem::new(format!("the connection to {} broke off", server.name)).suggest(advice);
    CommandError::new(ExitStatus::CouldNotRun, problem)
}
