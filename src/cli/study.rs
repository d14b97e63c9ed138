//! What `forecast`, `plan` and `simulate` share: a sweep, its hosts as they are, and what is known of its costs.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::args::{Planning, Predict};
use super::output::{self, Output, Refusal, Status};
use super::{deadline, existing_store, load_tasks, open_store, run};
use crate::domain::{Host, HostId, Plan, Seconds, TaskId, Verdict};
use crate::engine::Engine;
use crate::forecast::what_if::Case;
use crate::predict::{Costs, Pool};
use crate::report::plan::Planned;
use crate::report::{Clock, count};
use crate::schedule::Situation;
use crate::service::{self, Finding, Redo, Strategy};
use crate::spec::{Problem, Sweep, quantity};

pub(super) struct Study {
    pub(super) sweep: Arc<Sweep>,
    pub(super) case: Case,
    /// After a pilot, the tasks that are left. The case knows each by its position here.
    left: Option<Vec<TaskId>>,
    strategy: Strategy,
    absences: Vec<Option<String>>,
    pub(super) clock: Clock,
}

/// A study with its first plan.
pub(super) struct Scheme {
    pub(super) engine: Engine,
    pub(super) plan: Plan,
    pool: Pool,
    absences: Vec<Option<String>>,
}

impl Study {
    /// With `pilot`, that many tasks are run first.
    pub(super) async fn make(arguments: &Predict, pilot: Option<usize>) -> Result<Self, Refusal> {
        let zone = TimeZone::system();
        let at = arguments.at.as_deref().map(|text| quantity::moment(text, &zone)).transpose();
        let at = at.map_err(|problem| {
            Refusal::bad_input([Problem { message: format!("--at: {}", problem.message), ..problem }])
        })?;
        let clock = || Clock { now: at.unwrap_or_else(service::now), zone: zone.clone() };
        // A slip in it should not have to wait for the hosts.
        let strategy = strategy(&arguments.planning, &clock())?;
        let sweep = Arc::new(load_tasks(&arguments.input)?);
        let left = match pilot {
            Some(count) => Some(run_pilot(&sweep, strategy, count).await?),
            None => None,
        };
        Self::of(sweep, left, &arguments.planning, clock).await
    }

    pub(super) async fn of(
        sweep: Arc<Sweep>,
        left: Option<Vec<TaskId>>,
        planning: &Planning,
        clock: impl Fn() -> Clock,
    ) -> Result<Self, Refusal> {
        let findings = visit_undescribed(&sweep).await?;
        let clock = clock();
        let strategy = strategy(planning, &clock)?;
        let whole = sweep.laden(false);
        let workload = left.as_ref().map_or_else(|| whole.clone(), |left| whole.subset(left).into());
        let original = |position: usize| left.as_ref().map_or(TaskId::new(position), |left| left[position]);
        // What a pilot has just measured counts, whatever is taken as now.
        let known_by = if left.is_some() { service::now() } else { clock.now };
        let costs = existing_store()?
            .map_or_else(Costs::default, |store| service::recall(&sweep, &workload, original, &store, known_by));
        let hosts = service::appraise(&sweep, &workload, &findings, strategy.model, clock.now);
        let case = Case { workload, costs, hosts, tactics: strategy.tactics(clock.now) };
        refuse_if_stranded(&sweep, &case, original)?;
        let absence = |(host, finding): (&Host, &Option<Finding>)| {
            host.unusable.clone().or_else(|| Some(finding.as_ref()?.as_ref().err()?.to_string()))
        };
        let absences = sweep.hosts.iter().zip(&findings).map(absence).collect();
        Ok(Self { sweep, case, left, strategy, absences, clock })
    }

    pub(super) fn deadline(&self) -> Option<Seconds> {
        self.case.tactics.deadline
    }

    /// Its plan has the sweep's own ids.
    pub(super) fn scheme(&self) -> Result<Scheme, Refusal> {
        let (engine, mut plan) =
            self.case.engine().map_err(|error| Refusal::bad_input([Problem::new(error.to_string())]))?;
        if let Some(left) = &self.left {
            plan.bars.iter_mut().chain(&mut plan.duplicates).for_each(|bar| bar.task = left[bar.task.index()]);
        }
        if self.strategy.is_frugal {
            // The policy was shown only the hosts in use.
            plan.verdicts
                .iter_mut()
                .filter(|verdict| **verdict == Verdict::Needed)
                .for_each(|verdict| *verdict = Verdict::Used);
        }
        let spared = |host| engine.is_spared(HostId::new(host)).then(|| "the deadline can be met without it".into());
        let absences =
            self.absences.iter().enumerate().map(|(host, absence)| absence.clone().or_else(|| spared(host))).collect();
        Ok(Scheme { pool: engine.situation().pool.clone(), engine, plan, absences })
    }

    pub(super) fn planned<'a>(&'a self, scheme: &'a Scheme) -> Planned<'a> {
        let (Scheme { pool, plan, absences, .. }, costs_are_known) =
            (scheme, self.case.costs.cover(&self.case.workload));
        Planned {
            sweep: &self.sweep,
            pool,
            plan,
            freight: &self.case.workload.freight,
            strategy: self.strategy,
            absences,
            costs_are_known,
        }
    }
}

pub(super) fn strategy(planning: &Planning, clock: &Clock) -> Result<Strategy, Refusal> {
    let deadline = planning.deadline.as_deref().map(|text| deadline::parse(text, clock)).transpose();
    Ok(planning
        .strategy(deadline.map_err(|problem| Refusal::bad_input([problem]))?.map(|deadline| clock.now + deadline)))
}

/// Gives the tasks that are left.
async fn run_pilot(sweep: &Arc<Sweep>, strategy: Strategy, count: usize) -> Result<Vec<TaskId>, Refusal> {
    let redo = Redo { changed: Some(false), pilot: Some(count), ..Redo::default() };
    // The forecast is this command's result, so what tasks print goes to stderr.
    let summary = run::carry_out(sweep, strategy, redo, Output { is_json: true }).await?;
    match run::status(&summary) {
        Status::Done => Ok(summary.postponed),
        status => {
            Err(Refusal { status, problems: vec![Problem::new("the pilot did not succeed, so there is no forecast")] })
        }
    }
}

/// A finding for each host, which is `None` for one that needs no visit.
async fn visit_undescribed(sweep: &Sweep) -> Result<Vec<Option<Finding>>, Refusal> {
    let needs_visit = |host: &&Host| !host.is_described() && host.unusable.is_none();
    let hosts: Vec<&Host> = sweep.hosts.iter().filter(needs_visit).collect();
    let mut findings = Vec::new();
    if !hosts.is_empty() {
        output::to_stderr(&format!("Measuring {}...\n", count(hosts.len(), "host")));
        let store = open_store()?;
        output::warn(service::monitoring::consult(sweep, &store).await.iter());
        findings = service::survey(&hosts, sweep, &store).await;
    }
    let warnings = hosts.iter().zip(&findings).filter_map(|(host, finding)| {
        Some(Problem::new(format!("{} is left out: {}", host.name, finding.as_ref().err()?)))
    });
    output::warn(Vec::from_iter(warnings).iter());
    let mut findings = findings.into_iter();
    Ok(sweep.hosts.iter().map(|host| if needs_visit(&host) { findings.next() } else { None }).collect())
}

fn refuse_if_stranded(sweep: &Sweep, case: &Case, original: impl Fn(usize) -> TaskId) -> Result<(), Refusal> {
    let situation = Situation { workload: &case.workload, pool: &case.pool(), costs: &case.costs, running: &[] };
    if situation.pool.slots() == 0 {
        return Err(Refusal::could_not_run("no host can be used"));
    }
    let Some(task) =
        case.workload.tasks().find(|&task| !situation.has_host_for(task)).map(|task| original(task.index()))
    else {
        return Ok(());
    };
    let problem = sweep.place(task).problem(format!("no usable host can run `{}`", sweep.task(task).label()));
    Err(Refusal {
        status: Status::CouldNotRun,
        problems: vec![problem.suggest("check its `host`, `cpus` and `memory` against the hosts'")],
    })
}
