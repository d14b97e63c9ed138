//! The commands. This is where the clock, the environment and the terminal come in.

mod args;
mod backtest;
mod chart;
mod client;
mod examples;
mod flags;
mod follow;
mod history;
mod hosts;
mod init;
mod logs;
mod manual;
mod output;
mod pool;
mod predict;
mod progress;
mod replay;
mod results;
mod run;
mod serve;
mod sharing;
mod simulate;
mod ssh_config;
mod status;
mod steer;
mod study;
mod ui;
mod values;
mod watch;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use args::{AgentCommand, Cli, Command, HostCommand};
use clap::FromArgMatches;
use flags::Input;
use gleaner_agent as agent;
use gleaner_api::documents::Origin;
use gleaner_protocol as protocol;
use gleaner_report as report;
use gleaner_service as service;
use gleaner_service::own_environment;
use gleaner_spec::{CommandLine, Problem, SourcePart, Sweep, SweepSource};
use gleaner_store::Store;
use output::{Output, Refusal, Status};

use crate::logging::Logging;

pub(crate) fn main() -> ExitCode {
    let (output, result) =
        match examples::grammar().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => {
                let output = Output { is_json: cli.json };
                (output, start(cli, output))
            }
            Err(error) => {
                let is_json = env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
                if !is_json || !error.use_stderr() {
                    error.exit();
                }
                let message = error.to_string();
                let message = message
                    .split("\n  [subcommands")
                    .next()
                    .unwrap_or_default()
                    .split("\n\nUsage")
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .trim();
                (Output { is_json }, Err(Refusal::bad_input([Problem::new(message)])))
            }
        };
    ExitCode::from(result.unwrap_or_else(|refusal| output.refuse(&refusal)) as u8)
}

fn start(cli: Cli, output: Output) -> Result<Status, Refusal> {
    // An agent gets its environment from a host's login, where a bad GLEANER_LOG must not stop it.
    if let Command::Agent(command) = cli.command {
        return be_agent(command);
    }
    let logging = Logging::from_environment(cli.verbose).map_err(|problem| Refusal::bad_input([problem]))?;
    if let Command::Serve(arguments) = cli.command {
        return serve::serve(arguments, logging, output);
    }
    logging.start_in_command();
    client::VERBOSITY.store(cli.verbose, std::sync::atomic::Ordering::Relaxed);
    dispatch(cli.command, output)
}

fn dispatch(command: Command, output: Output) -> Result<Status, Refusal> {
    match command {
        Command::Agent(command) => be_agent(command),
        Command::Check { dot, input } => check(&input, dot, output),
        Command::Run { detach: false, submit } => block_on(run::run(submit, output)),
        Command::Run { submit, .. } | Command::Submit(submit) => block_on(run::submit(submit, output)),
        Command::Wait(arguments) => block_on(run::wait(arguments, output)),
        Command::Status(arguments) => block_on(status::status(arguments, output)),
        Command::Why(target) => block_on(status::why(target, output)),
        Command::Logs(arguments) => block_on(logs::logs(arguments, output)),
        Command::Results(arguments) => block_on(results::results(arguments, output)),
        Command::Pause { sweep, now } => block_on(steer::pause(sweep, "pause", now, output)),
        Command::Resume { sweep } => block_on(steer::pause(sweep, "resume", false, output)),
        Command::Cancel(target) => block_on(steer::cancel(target, output)),
        Command::Retry { target, changes, force } => block_on(steer::retry(target, changes.decision(), force, output)),
        Command::Ui(arguments) => block_on(ui::ui(arguments, output)),
        Command::Report(arguments) => block_on(ui::report(arguments, output)),
        Command::Queue => block_on(sharing::queue(output)),
        Command::Set(arguments) => block_on(sharing::set(arguments, output)),
        Command::Account(arguments) => block_on(sharing::account(arguments, output)),
        Command::Serve(_) => Ok(Status::Done),
        Command::Shutdown => block_on(serve::shutdown(output)),
        Command::Init(arguments) => init::init(arguments, output),
        Command::Completions { shell } => manual::completions(shell, output),
        Command::Man => manual::man(output),
        Command::Forecast(arguments) => block_on(predict::forecast(arguments, output)),
        Command::Plan { svg, pilot, reuse, predict } => block_on(predict::plan(predict, svg, pilot, reuse, output)),
        Command::Simulate(arguments) => block_on(simulate::run(arguments, output)),
        Command::Host(HostCommand::List(hosts)) => block_on(hosts::list(hosts, output)),
        Command::Host(HostCommand::Doctor(hosts)) => block_on(hosts::doctor(hosts, output)),
        Command::Host(HostCommand::Add(hosts)) => block_on(pool::add(hosts, output)),
        Command::Host(HostCommand::Remove { names }) => block_on(pool::change(names, "remove", false, output)),
        Command::Host(HostCommand::Drain { names, now }) => block_on(pool::change(names, "drain", now, output)),
        Command::Host(HostCommand::Enable { names }) => block_on(pool::change(names, "enable", false, output)),
        Command::Host(HostCommand::Reserve(arguments)) => block_on(sharing::reserve(arguments, output)),
        Command::Host(HostCommand::Release { names }) => block_on(sharing::release(names, output)),
        Command::History(command) => block_on(history::run(command, output)),
        Command::Backtest(arguments) => backtest::run(&arguments, output),
        Command::Clean { sweep, forget, cache, logs } => block_on(steer::clean(sweep, forget, cache, logs, output)),
    }
}

fn block_on(command: impl Future<Output = Result<Status, Refusal>>) -> Result<Status, Refusal> {
    // Each host takes three pipes, and the usual soft limit is 1024 files or fewer.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(10240).max(files.current.unwrap_or(0));
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: Some(wanted), ..files },
    )
    .ok();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Refusal::could_not_run)?;
    let result = runtime.block_on(command);
    // A forecast that is still being made is of no use now.
    runtime.shutdown_background();
    result
}

fn be_agent(command: AgentCommand) -> Result<Status, Refusal> {
    let done = match command {
        AgentCommand::Greet => writeln!(io::stdout(), "{}", protocol::GREETING),
        AgentCommand::Attach { session } => agent::attach(&session),
        AgentCommand::Live { session } => agent::live(&session),
        AgentCommand::GlideIn { walltime } => agent::glide_in(gleaner_model::Seconds(walltime)),
        AgentCommand::Guard => agent::keep_guard(),
        AgentCommand::Describe => agent::describe(),
    };
    done.map(|()| Status::Done).map_err(Refusal::could_not_run)
}

fn check(input: &Input, dot: bool, output: Output) -> Result<Status, Refusal> {
    if input.hosts.files.is_empty() && input.command_line().is_empty() {
        return Err(no_tasks());
    }
    let sweep = load(&input.hosts.files, &input.command_line())?;
    output::warn(sweep.notes.obstacles.iter());
    let dot = dot.then(|| report::dot::text(&sweep));
    let text = || dot.clone().unwrap_or_else(|| report::check::text(&sweep));
    output.show(text, || report::check::json(&sweep, dot.as_deref(), usize::MAX, service::now()))?;
    Ok(Status::Done)
}

fn part(files: &[PathBuf], flags: CommandLine) -> Result<SourcePart, Refusal> {
    let folder = env::current_dir()
        .map_err(|error| Refusal::could_not_run(format!("cannot use the working folder: {error}")))?;
    Ok(SourcePart { folder, files: files.to_vec(), flags })
}

/// For the service, which reads the files itself, but cannot read this command's standard input.
fn origin(files: &[PathBuf], flags: CommandLine) -> Result<Origin, Refusal> {
    let (part, environment) = (part(files, flags)?, own_environment());
    let text = |path: &PathBuf| {
        path.to_str()
            .map(String::from)
            .ok_or_else(|| Refusal::bad_input([Problem::new(format!("the name of {} is not UTF-8", path.display()))]))
    };
    let (texts, files) =
        (SweepSource::private_texts(&part, &environment), part.files.iter().map(text).collect::<Result<_, _>>()?);
    Ok(Origin {
        xml: None,
        folder: Some(text(&part.folder)?),
        files,
        flags: part.flags,
        texts,
        environment: Some(environment),
    })
}

/// With no host named, it has the pool's.
fn load(files: &[PathBuf], line: &CommandLine) -> Result<Sweep, Refusal> {
    let (mut source, environment) = (SweepSource::of(part(files, line.clone())?), own_environment());
    source.borrow(
        existing_store().ok().flatten().and_then(|store| store.pool().hosts().ok()).unwrap_or_default(),
        &environment,
    );
    let loaded = source.load(&environment);
    let notes = loaded.as_ref().map_or_else(|problems| problems, |sweep| &sweep.notes);
    output::warn(notes.warnings.iter());
    loaded.map_err(|problems| Refusal::bad_input(problems.errors.iter().cloned()))
}

/// For commands that would have nothing to do without tasks.
fn load_tasks(input: &Input) -> Result<Sweep, Refusal> {
    let sweep = load(&input.hosts.files, &input.command_line())?;
    if sweep.workload.len() == 0 { Err(no_tasks()) } else { Ok(sweep) }
}

fn no_tasks() -> Refusal {
    Refusal::bad_input([service::no_tasks()])
}

fn open_store() -> Result<Store, Refusal> {
    Store::open(&state_folder()?).map_err(Refusal::could_not_run)
}

/// For commands that only read it, and should leave no trace where there is none.
fn existing_store() -> Result<Option<Store>, Refusal> {
    state_folder().ok().filter(|home| Store::file_in(home).exists()).map(|_| open_store()).transpose()
}

fn state_folder() -> Result<PathBuf, Refusal> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let state = || variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    let home = variable("GLEANER_HOME").or_else(|| Some(state()?.join("gleaner")));
    let home = home.ok_or_else(|| Refusal::could_not_run("there is no home folder; set GLEANER_HOME"))?;
    let home = std::path::absolute(home).map_err(Refusal::could_not_run)?;
    Ok(gleaner_model::normalize(&home))
}
