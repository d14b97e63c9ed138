//! Flags that several commands share: those that describe a sweep, and those that say how to plan it.

use std::path::PathBuf;

use clap::Args;
use gleaner_api::documents::Submission;
use gleaner_model::{Moment, Seconds};
use gleaner_predict::Predictor;
use gleaner_scheduler::policies::{POLICIES, Policy};
use gleaner_service::Strategy;
use gleaner_spec::{CommandLine, deadline};
use jiff::tz::TimeZone;

use super::output::Refusal;
use super::values::{duration, models, policies};

#[derive(Args)]
pub(super) struct Predict {
    /// Take this as now: Unix seconds or ISO 8601
    #[arg(long, value_name = "TIME")]
    pub(super) at: Option<String>,
    #[command(flatten)]
    pub(super) planning: Planning,
    #[command(flatten)]
    pub(super) input: Input,
}

#[derive(Args)]
pub(super) struct Planning {
    /// Aim to finish by then, and give the chance: 8h, 17:00, 'fri 17:00' or ISO 8601
    #[arg(long, value_name = "WHEN")]
    pub(super) deadline: Option<String>,
    /// Use as few hosts as the deadline allows, and more only if it comes into doubt
    #[arg(long, requires = "deadline")]
    frugal: bool,
    /// How tasks are given to hosts; auto by default
    #[arg(long, value_name = "NAME", value_parser = policies())]
    pub(super) policy: Option<Policy>,
    /// How owners' load is predicted; auto by default
    #[arg(long, value_name = "NAME", value_parser = models())]
    model: Option<Predictor>,
    /// About how long to search for the best plan; 0.5s by default
    #[arg(long, value_name = "TIME", value_parser = duration)]
    budget: Option<Seconds>,
    /// For simulations and randomized searches
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Planning {
    pub(super) fn strategy(&self, now: Moment) -> Result<Strategy, Refusal> {
        let deadline = self.deadline.as_deref().map(|text| deadline::parse(text, now, &TimeZone::system())).transpose();
        Ok(Strategy {
            policy: self.policy.unwrap_or(POLICIES[0]),
            model: self.model.unwrap_or_default(),
            budget: self.budget.unwrap_or(Strategy::USUAL_BUDGET),
            seed: self.seed.unwrap_or_default(),
            deadline: deadline.map_err(|problem| Refusal::bad_input([problem]))?.map(|deadline| now + deadline),
            is_frugal: self.frugal,
        })
    }

    pub(super) fn fill(&self, submission: Submission) -> Submission {
        let (policy, model) =
            (self.policy.map(|policy| policy.name.into()), self.model.map(|model| model.name().into()));
        let (budget, deadline) = (self.budget.map(|budget| budget.0), self.deadline.clone());
        Submission { policy, model, budget, seed: self.seed, deadline, frugal: self.frugal, ..submission }
    }

    pub(super) fn has_more_than_a_deadline(&self) -> bool {
        self.frugal || self.policy.is_some() || self.model.is_some() || self.budget.is_some() || self.seed.is_some()
    }
}

#[derive(Args)]
pub(super) struct Hosts {
    /// XML files, which merge into one sweep
    #[arg(value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// ssh servers or aliases, or `local`; 4/NAME gives it 4 slots
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Without XML")]
    pub(super) hosts: Vec<String>,
    /// An ssh config file for --hosts, as with ssh -F
    #[arg(long, value_name = "FILE", requires = "hosts", help_heading = "Without XML")]
    ssh_config: Option<String>,
    /// Shell text that prepares the environment on each of --hosts
    #[arg(long, value_name = "TEXT", requires = "hosts", help_heading = "Without XML")]
    setup: Option<String>,
}

#[derive(Args)]
pub(super) struct Input {
    #[command(flatten)]
    pub(super) hosts: Hosts,
    #[command(flatten)]
    task: TaskFlags,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Without XML")]
struct TaskFlags {
    /// A parameter: x=1..9, x=0.1..0.5:0.1, x=a,b,c, x='data/*.csv' or x=@lines.txt. Commas inside
    /// brackets or quotes do not split a value
    #[arg(long, value_name = "NAME=VALUES")]
    param: Vec<String>,
    /// A CSV file with a column for each parameter
    #[arg(long, value_name = "FILE")]
    table: Vec<String>,
    /// The encoding of --table and @ files that are not Unicode, such as latin1
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// A file, folder or glob that each task reads
    #[arg(long, value_name = "PATH")]
    input: Vec<String>,
    /// A file, folder or glob that each task writes
    #[arg(long, value_name = "PATH")]
    output: Vec<String>,
    /// Where each task's standard output goes, instead of the terminal
    #[arg(long, value_name = "PATH")]
    stdout: Option<String>,
    /// A task's time on an idle host: 90s, or a guess such as 5m..3h
    #[arg(long, value_name = "TIME")]
    cost: Option<String>,
    /// End an attempt that takes longer
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// How many more attempts a failing task gets
    #[arg(long, value_name = "N")]
    retries: Option<String>,
    /// How many GPUs each task gets, or a share of one such as 0.5
    #[arg(long, value_name = "N")]
    gpus: Option<String>,
    /// What a host must be like: "memory >= 16G and arch == 'x86_64'"
    #[arg(long, value_name = "EXPRESSION")]
    requires: Option<String>,
    /// The files that a task saves when asked, and the signal that asks: 'state.bin SIGUSR1'
    #[arg(long, value_name = "FILES")]
    checkpoint: Option<String>,
    /// Let copies of a slow task run side by side; safe only if tasks write nothing but their outputs
    #[arg(long)]
    replicate: bool,
    /// Run this with sh, in place of a command
    #[arg(long, value_name = "TEXT", conflicts_with = "command")]
    shell: Option<String>,
    /// The program and its arguments; {NAME} is a parameter
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Hosts {
    pub(super) fn command_line(&self) -> CommandLine {
        let (hosts, ssh_config, setup) = (self.hosts.clone(), self.ssh_config.clone(), self.setup.clone());
        CommandLine { hosts, ssh_config, setup, ..CommandLine::default() }
    }
}

impl Input {
    pub(super) fn command_line(&self) -> CommandLine {
        let TaskFlags {
            param,
            table,
            encoding,
            input,
            output,
            stdout,
            cost,
            timeout,
            retries,
            gpus,
            requires,
            checkpoint,
            replicate,
            shell,
            command,
        } = self.task.clone();
        CommandLine {
            params: param,
            tables: table,
            encoding,
            inputs: input,
            outputs: output,
            stdout,
            cost,
            timeout,
            retries,
            gpus,
            requires,
            checkpoint,
            replicate,
            shell,
            command,
            ..self.hosts.command_line()
        }
    }
}
