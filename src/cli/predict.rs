//! `gleaner forecast` and `gleaner plan`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::args::Predict;
use super::output::{self, Output, Refusal, Status};
use super::{deadline, load_tasks, open_store};
use crate::domain::{Host, Plan, Seconds};
use crate::engine::Engine;
use crate::predict::{Costs, Pool};
use crate::report::plan::Planned;
use crate::report::{self, Clock, count};
use crate::schedule::{Effort, Situation};
use crate::service::{self, Finding, Strategy};
use crate::spec::{Problem, Sweep, quantity};

/// About a second of simulation.
const EFFORT: usize = 1_200_000;

/// A sweep, its hosts as they are, and a plan for them.
struct Study {
    sweep: Sweep,
    pool: Pool,
    plan: Plan,
    strategy: Strategy,
    absences: Vec<Option<String>>,
    clock: Clock,
    deadline: Option<Seconds>,
}

pub(super) async fn forecast(arguments: Predict, output: Output) -> Result<Status, Refusal> {
    let study = Study::make(&arguments).await?;
    let (planned, forecast) = (study.planned(), study.forecast());
    output.show(
        || report::forecast::text(&planned, &forecast, study.deadline, &study.clock),
        || report::forecast::json(&planned, &forecast, study.deadline, &study.clock),
    )?;
    Ok(Status::Done)
}

pub(super) async fn plan(arguments: Predict, svg: Option<PathBuf>, output: Output) -> Result<Status, Refusal> {
    let prints_svg = svg.as_deref() == Some(Path::new("-"));
    if prints_svg && output.is_json {
        return Err(Refusal::bad_input([
            Problem::new("--svg and --json cannot both use stdout").suggest("give --svg a file name")
        ]));
    }
    let file = svg.filter(|_| !prints_svg);
    // `--svg sweep.xml` is an easy slip, and must not cost the user that file.
    if let Some(file) =
        file.as_ref().filter(|file| file.is_file() && file.extension().is_none_or(|extension| extension != "svg"))
    {
        let problem = Problem::new(format!("--svg would replace {}", file.display()));
        return Err(Refusal::bad_input([problem.suggest("give it a name that ends in .svg")]));
    }
    let study = Study::make(&arguments).await?;
    let planned = study.planned();
    if let Some(file) = file {
        let unwritable = |error| Refusal::could_not_run(format!("cannot write {}: {error}", file.display()));
        std::fs::write(&file, report::svg::gantt(&planned)).map_err(unwritable)?;
    }
    let outlook = study.deadline.and_then(|deadline| Some((study.forecast().ok()?.distribution, deadline)));
    let columns = console::Term::stdout().size_checked().map_or(100, |(_, columns)| usize::from(columns));
    let text = || {
        let chance = outlook.iter().map(|(distribution, deadline)| {
            format!("\n{}\n", report::forecast::deadline_line(distribution, *deadline, &study.clock))
        });
        report::plan::text(&planned, &study.clock, columns) + &chance.collect::<String>()
    };
    let chance = outlook.as_ref().map(|(distribution, deadline)| distribution.chance_by(*deadline));
    output.show(
        || if prints_svg { report::svg::gantt(&planned) } else { text() },
        || report::plan::json(&planned, chance, &study.clock),
    )?;
    Ok(Status::Done)
}

impl Study {
    async fn make(arguments: &Predict) -> Result<Self, Refusal> {
        let zone = TimeZone::system();
        let at = arguments.at.as_deref().map(|text| quantity::moment(text, &zone)).transpose();
        let at = at.map_err(|problem| {
            Refusal::bad_input([Problem { message: format!("--at: {}", problem.message), ..problem }])
        })?;
        let clock = || Clock { now: at.unwrap_or_else(service::now), zone: zone.clone() };
        let deadline = |clock: &Clock| {
            let deadline = arguments.planning.deadline.as_deref().map(|text| deadline::parse(text, clock));
            deadline.transpose().map_err(|problem| Refusal::bad_input([problem]))
        };
        // A slip in it should not have to wait for the hosts.
        deadline(&clock())?;
        let (sweep, strategy) = (load_tasks(&arguments.input)?, arguments.planning.strategy());
        let findings = visit_undescribed(&sweep).await?;

        let clock = clock();
        let pool = service::pool_of(&sweep, &findings, strategy.model, clock.now);
        let absence = |(host, finding): (&Host, &Option<Finding>)| {
            host.unusable.clone().or_else(|| Some(finding.as_ref()?.as_ref().err()?.to_string()))
        };
        let absences: Vec<Option<String>> = sweep.hosts.iter().zip(&findings).map(absence).collect();
        let situation = Situation { workload: &sweep.workload, pool: &pool, costs: &Costs::default(), running: &[] };
        refuse_if_stranded(&sweep, &situation)?;
        let plan = (strategy.policy.plan)(&situation, Effort { steps: strategy.budget, seed: strategy.seed })
            .map_err(|error| Refusal::bad_input([Problem::new(error.to_string())]))?;
        Ok(Self { deadline: deadline(&clock)?, sweep, pool, plan, strategy, absences, clock })
    }

    fn planned(&self) -> Planned<'_> {
        let Self { sweep, pool, plan, strategy, absences, .. } = self;
        let costs_are_known = Costs::default().cover(&sweep.workload);
        Planned { sweep, pool, plan, strategy: *strategy, absences, costs_are_known }
    }

    fn forecast(&self) -> Result<crate::forecast::Forecast, crate::forecast::Unknown> {
        let engine = Engine::new(
            Arc::new(self.sweep.workload.clone()),
            self.pool.clone(),
            Costs::default(),
            &self.strategy.policy,
            &self.plan,
        );
        crate::forecast::forecast(&engine, Seconds::ZERO, EFFORT, self.strategy.seed)
    }
}

/// A finding for each host, which is `None` for one that needs no visit.
async fn visit_undescribed(sweep: &Sweep) -> Result<Vec<Option<Finding>>, Refusal> {
    let needs_visit = |host: &&Host| !host.is_described() && host.unusable.is_none();
    let hosts: Vec<&Host> = sweep.hosts.iter().filter(needs_visit).collect();
    let mut findings = Vec::new();
    if !hosts.is_empty() {
        output::to_stderr(&format!("Measuring {}...\n", count(hosts.len(), "host")));
        findings = service::survey(&hosts, sweep, &open_store()?).await;
    }
    let warnings = hosts.iter().zip(&findings).filter_map(|(host, finding)| {
        Some(Problem::new(format!("{} is left out: {}", host.name, finding.as_ref().err()?)))
    });
    output::warn(Vec::from_iter(warnings).iter());
    let mut findings = findings.into_iter();
    Ok(sweep.hosts.iter().map(|host| if needs_visit(&host) { findings.next() } else { None }).collect())
}

fn refuse_if_stranded(sweep: &Sweep, situation: &Situation) -> Result<(), Refusal> {
    if situation.pool.slots() == 0 {
        return Err(Refusal::could_not_run("no host can be used"));
    }
    let Some(task) = sweep.workload.tasks().find(|&task| !situation.has_host_for(task)) else { return Ok(()) };
    let problem = sweep.place(task).problem(format!("no usable host can run `{}`", sweep.task(task).label()));
    Err(Refusal {
        status: Status::CouldNotRun,
        problems: vec![problem.suggest("check its `host`, `cpus` and `memory` against the hosts'")],
    })
}
