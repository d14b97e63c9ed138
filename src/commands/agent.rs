//! `gleaner agent`: the hidden commands by which this same program is run on hosts and servers. None uses tokio.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Subcommand;
use gleaner_agent as agent;
use gleaner_model::Seconds;
use gleaner_protocol as protocol;

use crate::context::state_paths;
use crate::exit::{CommandError, CommandResult, ExitStatus};

/// Called only by gleaner itself.
#[derive(Subcommand)]
pub(crate) enum AgentCommand {
    Greet,
    Attach {
        session: PathBuf,
    },
    Live {
        session: PathBuf,
    },
    /// Run tasks inside a batch job that lasts for so many seconds
    GlideIn {
        walltime: f64,
        /// The job's folder is on a disk that this node does not share
        #[arg(long)]
        transfer: bool,
    },
    /// End the processes named on stdin, once that closes
    Guard,
    Describe,
    /// Be the relay of a client with --server
    Attend {
        /// Only print the relay's greeting
        #[arg(long)]
        greet: bool,
        /// Do not hand over to the release that has the state folder
        #[arg(long)]
        stay: bool,
    },
    /// Carry out the command that a relay gives
    Relayed,
}

pub(super) fn run(command: AgentCommand) -> CommandResult {
    let done = match command {
        AgentCommand::Greet => writeln!(io::stdout(), "{}", protocol::GREETING),
        AgentCommand::Attach { session } => agent::attach(&session),
        AgentCommand::Live { session } => agent::live(&session),
        AgentCommand::GlideIn { walltime, transfer } => agent::run_pilot_job(Seconds(walltime), transfer),
        AgentCommand::Guard => agent::run_watchdog(),
        AgentCommand::Describe => agent::describe_environment(),
        AgentCommand::Attend { greet: true, .. } => writeln!(io::stdout(), "{}", gleaner_remote::GREETING),
        AgentCommand::Attend { stay, .. } => {
            let reason = |error: CommandError| String::from_iter(error.problems.into_iter().map(|it| it.message));
            gleaner_remote::attend(state_paths().map_err(reason), stay)
        }
        AgentCommand::Relayed => Err(io::Error::other("a relay's command cannot be another of these")),
    };
    done.map_err(CommandError::could_not_run)?;
    Ok(ExitStatus::Done)
}
