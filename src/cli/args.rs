//! The command line's grammar.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};
use gleaner_model::Probability;

use super::flags::{Hosts, Input, Planning, Predict};
use super::steer::Target;
use super::values::{chance, pilot};

/// Runs parameter sweeps on the spare cycles of shared machines, and says when they will finish.
#[derive(Parser)]
#[command(name = "gleaner", version, max_term_width = 110)]
pub(super) struct Cli {
    /// Print one JSON document on stdout, and everything else on stderr
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Log details, on stderr and in the log of a service that this starts; -vv for all of them
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(super) verbose: u8,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Measure, forecast, plan, run and fetch. Run again, it does only what is left
    Run {
        /// Leave the sweep running in the service, as `submit` does
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        submit: Submit,
    },
    /// Validate and expand a sweep, without contacting any host
    Check {
        /// Print the graph of tasks in Graphviz's language
        #[arg(long)]
        dot: bool,
        #[command(flatten)]
        input: Input,
    },
    /// Say when a sweep would finish, or when a live one will
    Forecast(Forecast),
    /// Show which tasks would run where, and why each host is used or left out
    Plan {
        /// Also write the Gantt chart to this file; with no name, print it instead of the text
        #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
        svg: Option<PathBuf>,
        /// First run this many tasks, spread over the parameters, and plan the rest from what they took
        #[arg(long, value_name = "N", value_parser = pilot())]
        pilot: Option<usize>,
        #[command(flatten)]
        reuse: Reuse,
        #[command(flatten)]
        predict: Predict,
    },
    /// Run a sweep in virtual time, under recorded or modelled load, and compare policies
    Simulate(super::simulate::Arguments),
    /// Hand a sweep to the service and return, or add tasks to a live one
    Submit(Submit),
    /// Show the sweeps, or one sweep, or its tasks
    Status(super::status::Arguments),
    /// Follow a sweep to its end, and exit as `run` would
    Wait(super::run::Wait),
    /// Print what tasks have printed
    Logs(super::logs::Arguments),
    /// Give a row for each task: its parameters, how it ran, and values from its output
    Results(super::results::Arguments),
    /// Say why a sweep or a task is where it is
    Why(Target),
    /// Open the dashboard in a browser
    Ui(super::ui::Ui),
    /// Write a sweep's charts and failures to one HTML file, to send to a colleague
    Report(super::ui::Report),
    /// Start no more of a sweep's tasks
    Pause {
        /// Its name or number; by default the one that is live
        sweep: Option<String>,
        /// Also end its running tasks, with a checkpoint where they can give one
        #[arg(long)]
        now: bool,
    },
    /// Let a paused sweep go on
    Resume {
        /// Its name or number; by default the one that is live
        sweep: Option<String>,
    },
    /// Give up a sweep, or some of its tasks. What is done stays
    Cancel(Target),
    /// Run failed and cancelled tasks again, with the sweep's files and inputs as they are now
    Retry {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        changes: Changes,
        /// Let outputs replace the files that are in their way now, even if gleaner did not write them
        #[arg(long)]
        force: bool,
    },
    /// Show the live sweeps' priorities, shares and usage, with accounts and reservations
    Queue,
    /// Change a live sweep's priority, share, limit, account or urgency
    Set(super::sharing::Set),
    /// List, open, change or close accounts, whose sweeps have a share and a limit together
    Account(super::sharing::Account),
    /// Look at hosts, and change which are used
    #[command(subcommand)]
    Host(HostCommand),
    /// Bring in hosts' load history from existing monitoring, or write it out
    #[command(subcommand)]
    History(super::history::Command),
    /// Replay load history, and say how good each model's forecasts would have been
    Backtest(super::backtest::Arguments),
    /// Remove the folders that sweeps have kept on hosts, their long logs and their checkpoints
    Clean {
        /// Only this sweep's
        sweep: Option<String>,
        /// Also remove its record. Its results stay, and still count as done
        #[arg(long, requires = "sweep")]
        forget: bool,
        /// Also empty each disk's cache of inputs
        #[arg(long)]
        cache: bool,
        /// Also remove what finished tasks printed beyond 64K. Those that declare no output then run again
        #[arg(long)]
        logs: bool,
    },
    /// Run the service in the foreground. Other commands start one by themselves when they need it
    Serve(super::serve::Arguments),
    /// Stop the service. Hosts go on with what they hold
    Shutdown,
    /// Write a commented sweep to begin from, with your ssh aliases as hosts to choose among
    Init(super::init::Arguments),
    /// Print a script that completes gleaner's commands and flags in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man,
    #[command(subcommand, hide = true)]
    Agent(AgentCommand),
}

#[derive(Subcommand)]
pub(super) enum HostCommand {
    /// Measure the hosts given, or show what is known of all hosts used so far
    List(Hosts),
    /// Connect to the hosts given, or to all used so far, and say what is wrong with them
    Doctor(Hosts),
    /// Give hosts to every live sweep and to later ones that name none, and keep measuring them
    Add(HostsToChange),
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
    Reserve(super::sharing::Reservation),
    /// End hosts' reservations
    Release {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
    },
    /// End a drain or a quarantine, and try the hosts again at once
    Enable {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub(super) struct HostsToChange {
    /// XML files, or ssh servers or aliases, or `local`; 4/NAME gives it 4 slots
    #[arg(value_name = "HOST", value_delimiter = ',', required_unless_present = "more")]
    pub(super) hosts: Vec<String>,
    #[arg(long = "hosts", value_name = "A,B", value_delimiter = ',', hide = true)]
    pub(super) more: Vec<String>,
    /// An ssh config file, as with ssh -F
    #[arg(long, value_name = "FILE")]
    pub(super) ssh_config: Option<String>,
    /// Shell text that prepares the environment on each
    #[arg(long, value_name = "TEXT")]
    pub(super) setup: Option<String>,
    /// Give them to this live sweep alone
    #[arg(long, value_name = "NAME")]
    pub(super) sweep: Option<String>,
}

/// Called only by gleaner itself.
#[derive(Subcommand)]
pub(super) enum AgentCommand {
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
    },
    /// End the processes named on stdin, once that closes
    Guard,
    Describe,
}

#[derive(Args)]
pub(super) struct Submit {
    /// What to call the sweep. If a live one has this name, the tasks are added to it
    #[arg(long, value_name = "NAME")]
    pub(super) name: Option<String>,
    /// Shell text to run when the sweep ends or its deadline comes into doubt
    #[arg(long, value_name = "TEXT")]
    pub(super) notify: Option<String>,
    /// A URL to post JSON to on those occasions
    #[arg(long, value_name = "URL")]
    pub(super) webhook: Option<String>,
    /// Run every task again, even those that are done
    #[arg(long, conflicts_with = "keep")]
    pub(super) rerun: bool,
    #[command(flatten)]
    pub(super) changes: Changes,
    /// Let outputs replace the files that are in their way now, even if gleaner did not write them
    #[arg(long)]
    pub(super) force: bool,
    /// Run only this many tasks, spread over the parameters, and forecast the rest from what they took
    #[arg(long, value_name = "N", value_parser = pilot())]
    pub(super) pilot: Option<usize>,
    #[command(flatten)]
    pub(super) terms: super::sharing::Terms,
    #[command(flatten)]
    pub(super) planning: Planning,
    #[command(flatten)]
    pub(super) input: Input,
}

#[derive(Args)]
pub(super) struct Forecast {
    /// First run this many tasks, spread over the parameters, and forecast the rest from what they took
    #[arg(long, value_name = "N", value_parser = pilot())]
    pub(super) pilot: Option<usize>,
    /// Also give the fewest hosts that meet the deadline, what one more would buy, and the best time to start
    #[arg(long)]
    pub(super) what_if: bool,
    /// How sure those answers are to be; 90% by default. It implies --what-if
    #[arg(long, value_name = "CHANCE", value_parser = chance)]
    pub(super) confidence: Option<Probability>,
    #[command(flatten)]
    pub(super) reuse: Reuse,
    #[command(flatten)]
    pub(super) predict: Predict,
}

/// What becomes of finished tasks if their inputs, programs, `setup` or variables have changed.
#[derive(Args, Clone, Copy, Default)]
pub(super) struct Changes {
    /// Run finished tasks again if what they ran with has changed
    #[arg(long, conflicts_with = "keep")]
    rerun_changed: bool,
    /// Keep finished tasks' results although what they ran with has changed. This is remembered
    #[arg(long)]
    keep: bool,
}

impl Changes {
    /// Whether they run again, if the user has said.
    pub(super) fn decision(self) -> Option<bool> {
        (self.rerun_changed || self.keep).then_some(self.rerun_changed)
    }
}

/// Which finished tasks a forecast or a plan leaves out.
#[derive(Args, Clone, Copy, Default)]
pub(super) struct Reuse {
    /// Count every task, even those that are done
    #[arg(long, conflicts_with = "keep")]
    pub(super) rerun: bool,
    #[command(flatten)]
    pub(super) changes: Changes,
}
