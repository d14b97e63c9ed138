//! The commands. This is where the clock, the environment and the terminal come in.

mod args;
mod backtest;
mod chart;
mod deadline;
mod history;
mod hosts;
mod output;
mod predict;
mod progress;
mod run;
mod simulate;
mod study;
mod values;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::spec::{CommandLine, Part, Problem, Source, Sweep};
use crate::store::Store;
use crate::{agent, protocol, report, service};
use args::{AgentCommand, Cli, Command, HostCommand, Input};
use output::{Output, Refusal, Status};

pub(crate) fn main() -> ExitCode {
    let (output, result) = match Cli::try_parse() {
        Ok(cli) => {
            let output = Output { is_json: cli.json };
            (output, dispatch(cli.command, output))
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

fn dispatch(command: Command, output: Output) -> Result<Status, Refusal> {
    match command {
        Command::Agent(command) => be_agent(command),
        Command::Check { dot, input } => check(&input, dot, output),
        Command::Run(arguments) => block_on(run::run(arguments, output)),
        Command::Forecast(arguments) => block_on(predict::forecast(arguments, output)),
        Command::Plan { svg, pilot, predict } => block_on(predict::plan(predict, svg, pilot, output)),
        Command::Simulate(arguments) => block_on(simulate::run(arguments, output)),
        Command::Host(HostCommand::List(hosts)) => block_on(hosts::list(hosts, output)),
        Command::Host(HostCommand::Doctor(hosts)) => block_on(hosts::doctor(hosts, output)),
        Command::History(command) => block_on(history::run(command, output)),
        Command::Backtest(arguments) => backtest::run(&arguments, output),
        Command::Clean => block_on(hosts::clean(output)),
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
    match command {
        AgentCommand::Greet => writeln!(io::stdout(), "{}", protocol::GREETING).map_err(Refusal::could_not_run)?,
        AgentCommand::Serve { session } => agent::serve(&session).map_err(Refusal::could_not_run)?,
        AgentCommand::Tidy { session } => _ = agent::tidy(&session),
    }
    Ok(Status::Done)
}

fn check(input: &Input, dot: bool, output: Output) -> Result<Status, Refusal> {
    if input.hosts.files.is_empty() && input.command_line().is_empty() {
        return Err(no_tasks());
    }
    let sweep = load(&input.hosts.files, &input.command_line())?;
    output::warn(sweep.notes.obstacles.iter());
    let dot = dot.then(|| report::dot::text(&sweep));
    let text = || dot.clone().unwrap_or_else(|| report::check::text(&sweep));
    output.show(text, || report::check::json(&sweep, dot.as_deref(), service::now()))?;
    Ok(Status::Done)
}

fn load(files: &[PathBuf], line: &CommandLine) -> Result<Sweep, Refusal> {
    let folder = env::current_dir()
        .map_err(|error| Refusal::could_not_run(format!("cannot use the working folder: {error}")))?;
    let environment = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let loaded = Source::of(Part { folder, files: files.to_vec(), flags: line.clone() }).load(&environment);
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
    let example = "name an XML file that has <tasks>, or give a command: gleaner run --param x=1..9 -- echo {x}";
    Refusal::bad_input([Problem::new("there are no tasks").suggest(example)])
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
    Ok(crate::domain::normalize(&home))
}
