//! `gleaner simulate`.

use std::path::{Path, PathBuf};

use clap::Args;
use gleaner_model::{Probability, Seconds};
use gleaner_predict::{CapacityEstimator, Costs, Random};
use gleaner_report as report;
use gleaner_scheduler::engine::SchedulerConfig;
use gleaner_scheduler::fairshare::replay::{Discipline, Score};
use gleaner_scheduler::forecast::trial::{Trial, TrialOptions};
use gleaner_scheduler::forecast::what_if::SweepModel;
use gleaner_scheduler::policies::{POLICIES, Policy};
use gleaner_scheduler::simulate::{Beliefs, Detail, Failures, TraceReplay, World};
use gleaner_service::{most_guests, now};
use gleaner_spec::{Problem, swf};
use rand::SeedableRng;

use super::chart::Chart;
use super::flags::Predict;
use super::output::{self, Output, Refusal, Status, columns};
use super::{study, values};

const EXAMPLES: &str = "\
Examples:
  gleaner simulate sweep.xml --at 2027-01-04T09:00
  gleaner simulate sweep.xml --runs 50 --compare auto,ghs,workqueue-replicated
  gleaner simulate sweep.xml --runs 50 --fail-every 12h --cost-error 0.5
  gleaner simulate --swf cluster.swf --queue easy";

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
pub(super) struct Arguments {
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
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    svg: Option<PathBuf>,
    /// In place of a sweep, replay a batch system's log in the Standard Workload Format
    #[arg(long, value_name = "FILE", conflicts_with_all = NOT_FOR_LOGS)]
    swf: Option<PathBuf>,
    /// The queue that the log goes through; auto by default
    #[arg(long, value_name = "NAME", value_parser = values::queues(), requires = "swf", conflicts_with_all = NOT_FOR_LOGS)]
    queue: Option<Discipline>,
    #[command(flatten)]
    predict: Predict,
}

fn deviation(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|sigma| (0.0..=5.0).contains(sigma))
        .ok_or_else(|| "give a number from 0 to 5, such as 0.5".into())
}

pub(super) async fn run(mut arguments: Arguments, output: Output) -> Result<Status, Refusal> {
    if let Some(file) = &arguments.swf {
        return replay(file, arguments.queue.unwrap_or(Discipline::Auto), output);
    }
    // In `--compare sweep.xml` the word is not a policy.
    if let Some(names) = arguments.compare.as_mut().filter(|names| names.contains(['.', '/'])) {
        arguments.predict.input.hosts.files.insert(0, std::mem::take(names).into());
    }
    let mut named = arguments
        .compare
        .iter()
        .flat_map(|names| names.split_terminator(','))
        .map(policy)
        .collect::<Result<Vec<_>, _>>()?;
    // The chosen policy comes first, which makes it the one whose attempts are listed.
    let is_everyone = arguments.compare.is_some() && named.is_empty();
    let chosen = arguments.predict.planning.policy.or(arguments.compare.is_none().then_some(POLICIES[0]));
    named.extend(POLICIES.into_iter().filter(|_| is_everyone));
    named.retain(|policy| chosen.is_none_or(|chosen| chosen.name != policy.name));
    named.splice(..0, chosen);
    let chart = Chart::of(arguments.svg.clone(), output)?;
    let whole = super::args::Reuse { rerun: true, ..Default::default() };
    let (mut study, clock) = study::make(&arguments.predict, None, whole).await?;
    if study.case.workload.file_graph.files.is_empty() {
        // Files are counted, and can be lost, even where they take no time.
        study.case.workload = study.sweep.laden(true);
    }
    let (case, prospects) = (&study.case, study.case.prospects());
    let appraiser = CapacityEstimator::new(most_guests(&case.workload), study.strategy.model);
    let recordings = study.sweep.hosts.iter().map(|host| TraceReplay::of(host, appraiser.clone(), clock.now)).collect();
    let failures = arguments.fail_every.map(|up| Failures { up, down: arguments.repair });
    let world = World::new(
        Beliefs::of(&case.workload, &case.costs, case.workload.tasks()).blurred(arguments.cost_error),
        &prospects,
        &case.pool(),
        Some(Detail { recordings, failures }),
    );

    let told = match arguments.hide_costs {
        true => SweepModel { workload: case.workload.without_costs().into(), costs: Costs::default(), ..case.clone() },
        false => case.clone(),
    };
    let setting = TrialOptions { runs: arguments.runs as usize, forecast_at: arguments.forecast_at };
    let trial = |policy: Policy| {
        let case = SweepModel { config: SchedulerConfig { policy, ..told.config }, ..told.clone() };
        Trial::run(&case, &world, setting, &mut Random::seed_from_u64(told.config.seed))
    };
    // One that cannot take this pool is left out, unless it was asked for.
    let trials =
        named.into_iter().map(trial).enumerate().filter(|(place, trial)| trial.is_ok() || !is_everyone || *place == 0);
    let trials = trials.map(|(_, trial)| trial).collect::<Result<Vec<Trial>, _>>();
    let trials = trials.map_err(|error| Refusal::bad_input([Problem::new(error.to_string())]))?;
    if trials.iter().flat_map(|trial| &trial.runs).any(|run| run.ledger.unfinished > 0) {
        let problem = Problem::new("hosts fail too often for the tasks to finish")
            .suggest("make --fail-every longer than the longest task");
        return Err(Refusal { status: Status::CouldNotRun, problems: vec![problem] });
    }

    let simulated = report::simulate::Simulated {
        sweep: &study.sweep,
        pool: &case.pool(),
        trials: &trials,
        outrun: &world.outrun(&study.sweep.hosts, trials.iter().map(Trial::longest).max().unwrap_or_default()),
        is_comparison: arguments.compare.is_some(),
        costs_are_known: case.costs.cover(&case.workload),
        deadline: study.deadline(),
        clock: &clock,
    };
    output::warn(simulated.warnings().iter());
    let svg = chart.deliver(|| simulated.svg())?;
    output.show(|| svg.unwrap_or_else(|| simulated.text(columns())), || simulated.json())?;
    Ok(Status::Done)
}

fn replay(file: &Path, queue: Discipline, output: Output) -> Result<Status, Refusal> {
    let (log, warnings) = swf::load(file).map_err(Refusal::bad_input)?;
    output::warn(warnings.iter());
    let score = Score::of(&log, &queue.replay(&log));
    output.show(|| report::replay::text(queue, &score), || report::replay::json(queue, &score, now()))?;
    Ok(Status::Done)
}

fn policy(name: &str) -> Result<Policy, Refusal> {
    POLICIES.into_iter().find(|policy| policy.name == name.trim()).ok_or_else(|| {
        let problem = Problem::new(format!("--compare: there is no policy `{name}`"));
        Refusal::bad_input([problem.suggest(format!("choose from {}", POLICIES.map(|policy| policy.name).join(", ")))])
    })
}
