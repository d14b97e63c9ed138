//! The commands. [`run`] says where each one is.
//!
//! Those in `sweeps` are clients of the service. Those in `planning` and `setup` do their work in this process, and
//! `hosts` has both kinds.

pub(crate) mod agent;
pub(crate) mod dashboard;
pub(crate) mod hosts;
pub(crate) mod planning;
pub(crate) mod service;
pub(crate) mod setup;
pub(crate) mod sweeps;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::{Command, HostCommand};
use crate::context::Context;
use crate::exit::{CommandError, CommandResult};
use crate::logging::Logging;

/// Each host takes three pipes, and the usual soft limit is 1024 files or fewer.
const OPEN_FILES_WANTED: u64 = 10240;

pub(crate) fn run(command: Command, context: Context) -> CommandResult {
    // The service starts its own log. An agent's environment is a host's, where a bad GLEANER_LOG must not stop it.
    if !matches!(command, Command::Serve(_) | Command::Agent(_)) {
        Logging::from_environment(context.verbosity)?.start_in_command();
    }
    match command {
        Command::Run(args) => block_on(sweeps::run::run(args, context)),
        Command::Submit(args) => block_on(sweeps::run::submit(args, context)),
        Command::Wait(args) => block_on(sweeps::run::wait(args, context)),
        Command::Fetch(args) => block_on(sweeps::fetch::fetch(args, context)),
        Command::Status(args) => block_on(sweeps::status::status(args, context)),
        Command::Why(args) => block_on(sweeps::status::why(args, context)),
        Command::Logs(args) => block_on(sweeps::logs::logs(args, context)),
        Command::Results(args) => block_on(sweeps::results::results(args, context)),
        Command::Pause(args) => block_on(sweeps::control::pause(args, context)),
        Command::Resume { sweep } => block_on(sweeps::control::resume(sweep, context)),
        Command::Cancel(args) => block_on(sweeps::control::cancel(args, context)),
        Command::Retry(args) => block_on(sweeps::control::retry(args, context)),
        Command::Clean(args) => block_on(sweeps::clean::clean(args, context)),
        Command::Queue => block_on(sweeps::sharing::queue(context)),
        Command::Set(args) => block_on(sweeps::set::set(args, context)),
        Command::Account(args) => block_on(sweeps::sharing::account(args, context)),

        Command::Check(args) => planning::check::check(&args, context),
        Command::Forecast(args) => block_on(planning::forecast::forecast(args, context)),
        Command::Plan(args) => block_on(planning::forecast::plan(args, context)),
        Command::Simulate(args) => block_on(planning::simulate::simulate(args, context)),
        Command::Backtest(args) => planning::backtest::backtest(&args, context),

        Command::Host(HostCommand::List(args)) => block_on(hosts::inspect::list(args, context)),
        Command::Host(HostCommand::Doctor(args)) => block_on(hosts::inspect::doctor(args, context)),
        Command::Host(HostCommand::Add(args)) => block_on(hosts::pool::add(args, context)),
        Command::Host(HostCommand::Remove { names }) => block_on(hosts::pool::remove(&names, context)),
        Command::Host(HostCommand::Drain { names, now }) => block_on(hosts::pool::drain(&names, now, context)),
        Command::Host(HostCommand::Enable { names }) => block_on(hosts::pool::enable(&names, context)),
        Command::Host(HostCommand::Login(args)) => block_on(hosts::login::log_in(args, context)),
        Command::Host(HostCommand::Logout(args)) => block_on(hosts::login::log_out(args, context)),
        Command::Host(HostCommand::Reserve(args)) => block_on(hosts::reservations::reserve(args, context)),
        Command::Host(HostCommand::Release { names }) => block_on(hosts::reservations::release(&names, context)),
        Command::History(command) => block_on(hosts::history::run(command, context)),

        Command::Init(args) => setup::init::init(args, context),
        Command::Completions { shell } => setup::manual::completions(shell, context),
        Command::Man => setup::manual::man(context),

        Command::Ui(args) => block_on(dashboard::ui(args, context)),
        Command::Report(args) => block_on(dashboard::report(args, context)),
        Command::Serve(args) => service::serve(args, context),
        Command::Service(command) => setup::systemd::run(command, context),
        Command::Shutdown => block_on(service::shutdown(context)),
        Command::Agent(command) => agent::run(command),
    }
}

fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(CommandError::could_not_run)?;
    let result = runtime.block_on(command);
    // A forecast that is still being made is of no use now.
    runtime.shutdown_background();
    result
}

fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(OPEN_FILES_WANTED).max(limit.current.unwrap_or(0));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }) {
        tracing::warn!(wanted, %error, "cannot raise the limit on open files");
    }
}
