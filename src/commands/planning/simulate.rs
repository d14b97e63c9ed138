//! `gleaner simulate`.

use std::path::{Path, PathBuf};

use clap::Args;
use gleaner_model::{Probability, Seconds};
use gleaner_predict::{CapacityEstimator, Costs, Random};
use gleaner_report as report;
use gleaner_scheduler::fairshare::replay::{Discipline, Score};
use gleaner_scheduler::forecast::trial::{Trial, TrialOptions};
use gleaner_scheduler::forecast::what_if::SweepModel;
use gleaner_scheduler::policies::{POLICIES, Policy};
use gleaner_scheduler::simulate::{Beliefs, Detail, Failures, TraceReplay, World};
use gleaner_service::{most_guests, now};
use gleaner_spec::{Problem, swf};
use rand::SeedableRng;

use super::preview;
use crate::args::{PredictionArgs, ReuseArgs, values};
use crate::context::Context;
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::terminal::{self, ChartDestination, Output, columns};

const EXAMPLES: &str = "\
Examples:
  gleaner simulate sweep.xml --at 2027-01-04T09:00
  gleaner simulate sweep.xml --runs 50 --compare auto,ghs,workqueue-replicated
  gleaner simulate sweep.xml --runs 50 --fail-every 12h --cost-error 0.5
  gleaner simulate --swf cluster.swf --queue easy";

/// The ids of the arguments that do not go with `--swf`.
const NOT_FOR_LOGS: [&str; 12] = [
    "files",
    "hosts",
    "command",
    "shell",
    "policy",
    "runs",
    "compare",
    "fail_every",
    "cost_error",
    "hide_costs",
    "forecast_at",
    "svg",
];

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct SimulateArgs {
    /// Run it this many times, and give the distribution
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: u32,
    /// Compare these policies under the same load; with no names, all of them
    #[arg(long, value_name = "A,B", num_args = 0..=1, default_missing_value = "")]
    compare: Option<String>,
    /// Hosts fail at random, after this long on average
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    fail_every: Option<Seconds>,
    /// How long a host that has failed stays away, on average
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::positive_duration, requires = "fail_every")]
    repair: Seconds,
    /// Each task's true cost is off by a lognormal factor whose logarithm has this deviation
    #[arg(long, value_name = "SIGMA", default_value_t = 0.0, value_parser = deviation)]
    cost_error: f64,
    /// Tasks take what their costs say, but the policy is not told, and has to learn
    #[arg(long)]
    hide_costs: bool,
    /// Also give the live forecast that is made when this share of the tasks is done, such as 10%
    #[arg(long, value_name = "SHARE", value_parser = values::chance)]
    forecast_at: Option<Probability>,
    /// Also write the chart to this file; with no name, print it instead of the text
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", value_parser = values::path())]
    pub(crate) svg: Option<PathBuf>,
    /// In place of a sweep, replay a batch system's log in the Standard Workload Format
    #[arg(long, value_name = "FILE", value_parser = values::path(), conflicts_with_all = NOT_FOR_LOGS)]
    pub(crate) swf: Option<PathBuf>,
    /// The queue that the log goes through; auto by default
    #[arg(long, value_name = "NAME", value_parser = values::queues(), requires = "swf", conflicts_with_all = NOT_FOR_LOGS)]
    queue: Option<Discipline>,
    #[command(flatten)]
    pub(crate) prediction: PredictionArgs,
}

fn deviation(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|sigma| (0.0..=5.0).contains(sigma)).ok_or("give a number from 0 to 5, such as 0.5")
}

impl SimulateArgs {
    /// Whether `--compare` was given without names.
    fn compares_all(&self) -> bool {
        self.compare.as_ref().is_some_and(String::is_empty)
    }

    /// The policies to try. That of `--policy` comes first, which makes it the one whose attempts are listed.
    fn policies(&self) -> Result<Vec<Policy>, Problem> {
        let chosen = self.prediction.planning.policy;
        let mut policies = match &self.compare {
            None => return Ok(vec![chosen.unwrap_or(POLICIES[0])]),
            Some(_) if self.compares_all() => POLICIES.to_vec(),
            Some(names) => names.split_terminator(',').map(policy_named).collect::<Result<_, _>>()?,
        };
        if let Some(chosen) = chosen {
            policies.retain(|policy| policy.name != chosen.name);
            policies.insert(0, chosen);
        }
        Ok(policies)
    }
}

pub(crate) async fn simulate(mut args: SimulateArgs, context: Context) -> CommandResult {
    let output = context.output;
    if let Some(file) = &args.swf {
        return replay_log(file, args.queue.unwrap_or(Discipline::Auto), output);
    }
    // In `--compare sweep.xml` the word is a file, and not a policy.
    if let Some(names) = args.compare.as_mut().filter(|names| names.contains(['.', '/'])) {
        args.prediction.sweep.hosts.files.insert(0, std::mem::take(names).into());
    }
    let policies = args.policies()?;
    let chart = ChartDestination::of(args.svg.clone(), output)?;
    let every_task = ReuseArgs { rerun: true, ..ReuseArgs::default() };
    let (mut preview, clock) = preview::of_arguments(&args.prediction, None, every_task, context).await?;
    if let Some(note) = preview.note_on_growth() {
        crate::terminal::say(&note);
    }
    if preview.model.workload.file_graph.files.is_empty() {
        // Files are counted, and can be lost, even where they take no time.
        preview.model.workload = preview.sweep.workload_with_files(true);
    }
    let model = &preview.model;
    let hosts = &preview.sweep.hosts;
    let load_forecasts = model.load_forecasts();
    let estimator = CapacityEstimator::new(most_guests(&model.workload), preview.strategy.model);
    let recordings = hosts.iter().map(|host| TraceReplay::of(host, estimator.clone(), clock.now)).collect();
    let failures = args.fail_every.map(|up| Failures { up, down: args.repair });
    let true_costs = Beliefs::of(&model.workload, &model.costs, model.workload.tasks()).blurred(args.cost_error);
    let world = World::new(true_costs, &load_forecasts, &model.pool(), Some(Detail { recordings, failures }));

    let trials = run_trials(&args, &policies, model, &world)?;
    let simulated = report::simulate::Simulated {
        sweep: &preview.sweep,
        pool: &model.pool(),
        trials: &trials,
        outrun: &world.outrun(hosts, trials.iter().map(Trial::longest).max().unwrap_or_default()),
        is_comparison: args.compare.is_some(),
        costs_are_known: model.costs.are_timed_for(&model.workload),
        deadline: preview.deadline(),
        clock: &clock,
    };
    terminal::warn(simulated.warnings().iter());
    let svg = chart.deliver(|| simulated.svg())?;
    output.show(|| svg.unwrap_or_else(|| simulated.text(columns())), || simulated.json())
}

/// Runs each policy in the same world, from the same seed.
fn run_trials(
    args: &SimulateArgs,
    policies: &[Policy],
    model: &SweepModel,
    world: &World,
) -> Result<Vec<Trial>, CommandError> {
    let mut known_to_policy = model.clone();
    if args.hide_costs {
        known_to_policy.workload = model.workload.without_costs().into();
        known_to_policy.costs = Costs::default();
    }
    let options = TrialOptions { runs: args.runs as usize, forecast_at: args.forecast_at };
    let mut trials = Vec::new();
    for (position, &policy) in policies.iter().enumerate() {
        known_to_policy.config.policy = policy;
        match Trial::run(&known_to_policy, world, options, &mut Random::seed_from_u64(model.config.seed)) {
            Ok(trial) => trials.push(trial),
            // A policy that cannot take this pool is left out, unless it was asked for.
            Err(error) if args.compares_all() && position > 0 => {
                tracing::debug!(policy = policy.name, %error, "leaving a policy out");
            }
            Err(error) => return Err(Problem::new(error.to_string()).into()),
        }
    }
    if trials.iter().flat_map(|trial| &trial.runs).any(|run| run.log.unfinished > 0) {
        let problem =
            Problem::new("hosts fail too often for the tasks to finish").suggest(if args.fail_every.is_some() {
                "make --fail-every longer than the longest task"
            } else {
                "give long tasks a `checkpoint`, or add a host that stays on"
            });
        return Err(CommandError::new(ExitStatus::CouldNotRun, problem));
    }
    Ok(trials)
}

/// `--swf`: puts a batch system's log through a queue.
fn replay_log(file: &Path, queue: Discipline, output: Output) -> CommandResult {
    let (log, warnings) = swf::load(file).map_err(CommandError::bad_input)?;
    terminal::warn(warnings.iter());
    let score = Score::of(&log, &queue.replay(&log));
    output.show(|| report::replay::text(queue, &score), || report::replay::json(queue, &score, now()))
}

fn policy_named(name: &str) -> Result<Policy, Problem> {
    POLICIES.into_iter().find(|policy| policy.name == name.trim()).ok_or_else(|| {
        let problem = Problem::new(format!("--compare: there is no policy `{name}`"));
        problem.suggest(format!("choose from {}", POLICIES.map(|policy| policy.name).join(", ")))
    })
}
