//! The command line's grammar. Doc comments on commands and flags are the text of `--help` and of the manual page.
//!
//! [`Command`] lists the commands. A command's own flags stand beside its code in `commands`, and those that several
//! share are in this folder.

mod examples;
mod failures;
mod planning;
mod rerun;
mod selection;
mod sweep;
pub(crate) mod values;

use clap::{ArgAction, Parser, Subcommand};
pub(crate) use examples::grammar;
pub(crate) use failures::FailureArgs;
pub(crate) use planning::{ChangeArgs, PlanningArgs, PredictionArgs, ReuseArgs};
pub(crate) use rerun::RerunArgs;
pub(crate) use selection::{DefaultSweep, SelectionArgs, resolve_sweep};
pub(crate) use sweep::{HostArgs, SweepArgs, load_sweep, origin};

use crate::commands::hosts::{history, login, pool, reservations};
use crate::commands::planning::{backtest, check, forecast, simulate};
use crate::commands::setup::{init, systemd};
use crate::commands::sweeps::{clean, control, fetch, logs, results, run, set, sharing, status};
use crate::commands::{agent, dashboard, service};

/// Runs parameter sweeps on the spare cycles of shared machines, and says when they will finish.
#[derive(Parser)]
#[command(name = "gleaner", version, max_term_width = 110)]
pub(crate) struct Cli {
    /// Print one JSON document on stdout, and everything else on stderr
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Log details, on stderr and in the log of a service that this starts; -vv for all of them
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// Use the service on this ssh server. Paths still mean what they mean here
    #[arg(long, global = true, value_name = "NAME", env = "GLEANER_SERVER", hide_env_values = true)]
    pub(crate) server: Option<String>,
    /// An ssh config file for --server and --hosts, as with ssh -F
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) ssh_config: Option<String>,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Measure, forecast, plan, run and fetch. Run again, it does only what is left
    Run(run::RunArgs),
    /// Validate and expand a sweep, without contacting any host
    Check(check::CheckArgs),
    /// Say when a sweep would finish, or with no arguments, when the live one will
    Forecast(forecast::ForecastArgs),
    /// Show which tasks would run where, and why each host is used or left out
    Plan(forecast::PlanArgs),
    /// Run a sweep in virtual time, under recorded or modelled load, and compare policies
    Simulate(simulate::SimulateArgs),
    /// Hand a sweep to the service and return, or add tasks to a live one
    Submit(run::SubmitArgs),
    /// Show the sweeps, or one sweep, or its tasks
    Status(status::StatusArgs),
    /// Follow a sweep to its end, and exit as `run` would
    Wait(run::WaitArgs),
    /// Bring the outputs of a sweep that runs on a --server to this machine
    Fetch(fetch::FetchArgs),
    /// Print what tasks have printed
    Logs(logs::LogsArgs),
    /// Give a row for each task: its parameters, how it ran, and values from its output
    Results(results::ResultsArgs),
    /// Say why a sweep or a task is where it is
    Why(SelectionArgs),
    /// Open the dashboard in a browser
    Ui(dashboard::UiArgs),
    /// Write a sweep's charts and failures to one HTML file, to send to a colleague
    Report(dashboard::ReportArgs),
    /// Start no more of a sweep's tasks
    Pause(control::PauseArgs),
    /// Let a paused sweep go on
    Resume {
        /// Its name or number; by default the one that is live
        sweep: Option<String>,
    },
    /// Give up a sweep, or some of its tasks. What is done stays
    #[command(mut_args(SelectionArgs::of_the_live_sweep))]
    Cancel(SelectionArgs),
    /// Run failed and cancelled tasks again, with the sweep's files and inputs as they are now
    Retry(control::RetryArgs),
    /// Show the live sweeps' priorities, shares and usage, with accounts and reservations
    Queue,
    /// Change a live sweep's deadline or share of the hosts, or its tasks' timeout, retries, memory or priority
    Set(set::SetArgs),
    /// List, open, change or close accounts, whose sweeps have a share and a limit together
    Account(sharing::AccountArgs),
    /// Look at hosts, and change which are used
    #[command(subcommand)]
    Host(HostCommand),
    /// Bring in hosts' load history from existing monitoring, or write it out
    #[command(subcommand)]
    History(history::HistoryCommand),
    /// Replay load history, and say how good each model's forecasts would have been
    Backtest(backtest::BacktestArgs),
    /// Remove the folders that sweeps have kept on hosts, their long logs and their checkpoints
    Clean(clean::CleanArgs),
    /// Run the service in the foreground. Other commands start one by themselves when they need it
    Serve(service::ServeArgs),
    /// Install the service under systemd, so that it runs while you are logged out
    #[command(subcommand)]
    Service(systemd::ServiceCommand),
    /// Stop the service. Hosts go on with what they hold
    Shutdown,
    /// Write a commented sweep to begin from, with your ssh aliases as hosts to choose among
    Init(init::InitArgs),
    /// Print a script that completes gleaner's commands and flags in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man,
    #[command(subcommand, hide = true)]
    Agent(agent::AgentCommand),
}

impl Command {
    /// Whether --ssh-config has a use without --server.
    pub(crate) fn reads_ssh_config(&self) -> bool {
        let hosts = match self {
            Self::Init(_) | Self::Host(HostCommand::Add(_) | HostCommand::Login(_) | HostCommand::Logout(_)) => {
                return true;
            }
            Self::Run(run::RunArgs { submit: args, .. }) | Self::Submit(args) => &args.sweep.hosts,
            Self::Check(args) => &args.sweep.hosts,
            Self::Forecast(args) => &args.prediction.sweep.hosts,
            Self::Plan(args) => &args.prediction.sweep.hosts,
            Self::Simulate(args) => &args.prediction.sweep.hosts,
            Self::History(history::HistoryCommand::Import(args)) => &args.hosts,
            Self::Host(HostCommand::List(hosts) | HostCommand::Doctor(hosts))
            | Self::History(history::HistoryCommand::Export { hosts, .. }) => hosts,
            _ => return false,
        };
        !hosts.hosts.is_empty()
    }
}

#[derive(Subcommand)]
pub(crate) enum HostCommand {
    /// Measure the hosts given, or show what is known of all hosts used so far
    List(HostArgs),
    /// Connect to the hosts given, or to all used so far, and say what is wrong with them
    Doctor(HostArgs),
    /// Give hosts to every live sweep and to later ones that name none, and keep measuring them
    Add(pool::AddHostsArgs),
    /// Take hosts out of the pool that `add` makes
    Remove {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
    },
    /// Give hosts no new work from any sweep
    Drain {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
        /// Also move their running tasks, or give those up if a host is out of reach
        #[arg(long)]
        now: bool,
    },
    /// Keep hosts for a period: for one sweep or account, or else free of all sweeps
    Reserve(reservations::ReserveArgs),
    /// End hosts' reservations
    Release {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
    },
    /// Answer a host's or a gateway's password or code once, and keep that connection for all sweeps
    Login(login::LoginArgs),
    /// End the connections that `login` has kept
    Logout(login::LoginArgs),
    /// End a drain or a quarantine, and try the hosts again at once
    Enable {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
    },
}
