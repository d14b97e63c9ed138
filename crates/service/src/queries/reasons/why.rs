//! `gleaner why`: why a sweep or a task is where it is, in sentences. Those about a task lack their subject until
//! `why` puts the task's label before them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gleaner_api::documents::rows::TaskReason;
use gleaner_api::documents::{Head, Pilots, Selection, SweepHost, SweepState, SweepStatus, Why, count};
use gleaner_model::{AttemptId, HostId, Seconds, SweepId, TaskId, Urgency};
use gleaner_scheduler::dispatch::{Assignment, Stage, Trust};
use gleaner_scheduler::engine::Engine;
use gleaner_scheduler::tasks;
use gleaner_store::{AttemptFilter, SweepRecord};
use tokio::time::timeout;

use super::parts::explain_parts;
use super::shortages::{explain_fence, explain_first_fence, explain_sweep_shortages, explain_task_shortages};
use super::task_reasons::{TaskExplainer, explain_failure};
use crate::queries::hosts::host_status::{cause_of_stop, pilots};
use crate::queries::queue_position::explain_turn;
use crate::queries::report_data::troubles;
use crate::queries::status::live_status;
use crate::queries::{View, status, task_list};
use crate::sweeps::hosts::HostUse;
use crate::sweeps::live::LiveSweep;
use crate::sweeps::matching::{mismatch, shortfall};
use crate::sweeps::troubles::hanging_task;
use crate::{Service, ServiceError, TaskList, blocking, now};

const MOST_TASKS: usize = 10;
/// How many failed tasks are explained along with a whole sweep.
const MOST_FAILURES: usize = 3;
const MOST_HOSTS: usize = 20;
/// Only the loop knows what an open task waits for. If that is busy for longer than this, the answer says less.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(1);
/// The loop looks at so many places in line, over all hosts, for the tasks of one question.
const MOST_PLACES: usize = 200_000;
const BUSY: &str = "The service is busy with its store or with a plan, and can say more once that is done.";

/// With nothing selected, the answer is about the sweep as a whole.
pub async fn why(service: &Service, record: SweepRecord, selection: Selection) -> Result<Why, ServiceError> {
    let is_whole = selection == Selection::default();
    let list = task_list(service, record.id).await?;
    let (list, tasks) = blocking(move || list.select(&selection).map(|tasks| (list, tasks))).await?;
    let sweep = list.record.name.clone();
    let reasons = if is_whole {
        let of_tasks = move || explain_failures(&list).map(|failures| [failures, explain_parts(&list)].concat());
        [explain_sweep(service, record).await?, blocking(of_tasks).await?].concat()
    } else if tasks.is_empty() {
        vec![format!("No task matches; `gleaner status {sweep} --tasks` lists them all.")]
    } else {
        explain_selection(service, list, tasks).await?
    };
    Ok(Why { head: Head::at(now()), sweep, reasons })
}

async fn explain_sweep(service: &Service, record: SweepRecord) -> Result<Vec<String>, ServiceError> {
    let id = record.id;
    if record.end.is_some() {
        return Ok(explain_status(&status(service, record).await?));
    }
    let answer = timeout(TIME_TO_EXPLAIN, service.query(move |view| explain_live_sweep(view, id))).await;
    if let Ok(Ok(Some(reasons))) = answer {
        return Ok(reasons);
    }
    let mut reasons = explain_status(&status(service, record).await?);
    reasons.extend(answer.is_err().then(|| BUSY.into()));
    Ok(reasons)
}

/// A few of the failed tasks, with as many causes as can be, and how many more there are.
fn explain_failures(list: &TaskList) -> Result<Vec<String>, ServiceError> {
    let rows = list.store.attempts().list(list.record.id, AttemptFilter::Troubled)?;
    let failures = troubles(list, &rows, tasks::TaskState::Failed);
    let mut causes = BTreeSet::new();
    let (firsts, others): (Vec<_>, Vec<_>) = failures.iter().partition(|failure| causes.insert(&failure.cause));
    let shown = firsts.into_iter().chain(others).take(MOST_FAILURES);
    let mut sentences = Vec::from_iter(shown.map(|it| format!("{} {}.", it.label, explain_failure(it))));
    if failures.len() > MOST_FAILURES {
        sentences.push(format!(
            "Those and {} more failed, for {} in all; `gleaner status {} --state failed` lists them.",
            failures.len() - MOST_FAILURES,
            count(causes.len(), "cause"),
            list.record.name
        ));
    }
    Ok(sentences)
}

async fn explain_selection(service: &Service, list: TaskList, tasks: Vec<TaskId>) -> Result<Vec<String>, ServiceError> {
    let shown = Vec::from_iter(tasks.iter().copied().take(MOST_TASKS));
    let (list, reasons) = explain_tasks(service, list, shown.clone()).await?;
    let was_loop_busy = reasons.contains(&None);
    let mut sentences = Vec::new();
    for (task, reason) in shown.into_iter().zip(reasons) {
        let label = list.sweep.task(task).label();
        let clauses = reason.map_or_else(|| vec![format!("is {}", list.state(task))], |reason| reason.clauses);
        sentences.extend(clauses.iter().map(|clause| format!("{label} {clause}.")));
    }
    if tasks.len() > MOST_TASKS {
        sentences.push(format!(
            "{} more match; `gleaner status` with the same selection lists them.",
            tasks.len() - MOST_TASKS
        ));
    }
    sentences.extend(was_loop_busy.then(|| BUSY.into()));
    Ok(sentences)
}

/// The reason for each of the tasks, or `None` where the loop was too busy to give it. It hands the list back.
pub(in crate::queries) async fn explain_tasks(
    service: &Service,
    list: TaskList,
    tasks: Vec<TaskId>,
) -> Result<(TaskList, Vec<Option<TaskReason>>), ServiceError> {
    let id = list.record.id;
    let (list, tasks, known) = blocking(move || {
        let mut explainer = TaskExplainer::new(&list);
        let known: Result<Vec<_>, _> = tasks.iter().map(|&task| explainer.explain(task)).collect();
        known.map(|known| (list, tasks, known))
    })
    .await?;
    let open = BTreeSet::from_iter(tasks.iter().zip(&known).filter(|(_, it)| it.is_none()).map(|(&task, _)| task));
    let mut of_loop = BTreeMap::new();
    if !open.is_empty() {
        let question = service.query(move |view| explain_open_tasks(view, id, &open));
        of_loop = timeout(TIME_TO_EXPLAIN, question).await.unwrap_or(Ok(of_loop))?;
    }
    let mut answer = |task| Some(TaskReason { clauses: of_loop.remove(&task)?, ..TaskReason::default() });
    let reasons = tasks.into_iter().zip(known).map(|(task, known)| known.or_else(|| answer(task))).collect();
    Ok((list, reasons))
}

fn state_and_reason(status: &SweepStatus) -> String {
    match &status.reason {
        Some(reason) => format!("{}: {reason}", status.state),
        None => status.state.to_string(),
    }
}

fn explain_status(status: &SweepStatus) -> Vec<String> {
    let mut reasons = vec![
        format!("{} {} {}.", status.name, status.state.verb(), state_and_reason(status)),
        format!("Tasks: {}.", status.counts),
    ];
    reasons.extend(status.splits.iter().map(|split| format!("{} has {split} done.", split.label)));
    reasons.extend(status.standing.notices.iter().cloned());
    reasons.extend(status.standing.verdict.iter().map(|verdict| verdict.sentence.clone()));
    let problems = status.hosts.iter().filter_map(|host| {
        let state = host.state.map_or("out of use".into(), |state| state.to_string());
        Some(format!("{} is {state}: {}.", host.id, host.problem.as_ref()?))
    });
    reasons.extend(problems.take(MOST_HOSTS));
    reasons
}

/// `None` unless the sweep is live.
fn explain_live_sweep(view: &View, id: SweepId) -> Option<Vec<String>> {
    let live = view.sweeps.get(id)?;
    let status = live_status(view, id)?;
    let mut reasons = explain_status(&status);
    for clause in explain_turn(view, live) {
        if status.reason.as_ref() != Some(&clause) {
            reasons.push(format!("It is held back, as {clause}."));
        }
    }
    let of_hosts = live
        .hosts()
        .iter()
        .flat_map(|(host_id, host)| explain_host(view, id, host_id, host, live.hosts().name(host_id)));
    reasons.extend(of_hosts.take(MOST_HOSTS));
    let has_unplaceable = view.dispatcher.engine(id).is_some_and(|engine| engine.unplaceable().next().is_some());
    if has_unplaceable && status.state == SweepState::Running {
        reasons.push(format!("Some tasks cannot start: {}.", live.explain_lack_of_hosts(view.workers, view.cx)));
    }
    let obstacle = live.sweep().pending_parts().iter().find_map(|part| live.growth().obstacle_to(part));
    reasons.extend(obstacle.map(|obstacle| format!("It cannot grow: {obstacle}.")));
    reasons.extend(explain_first_fence(view, id).map(|sentence| sentence + "."));
    reasons.extend(explain_sweep_shortages(view, live));
    Some(reasons)
}

/// What slows a sweep on one of its hosts.
fn explain_host(view: &View, sweep: SweepId, id: HostId, host: &HostUse, name: &str) -> Vec<String> {
    let worker = host.worker();
    let mut sentences = Vec::new();
    let next_break = host.estimate().and_then(|estimate| estimate.capacity.outlook()?.breaks().next());
    if let Some(time) = next_break.map(|next| next.start).filter(|&time| time < gleaner_model::Seconds::DAY) {
        sentences.push(format!("{name} is expected to go off in {time}, so longer tasks may not start there."));
    }
    if matches!(view.dispatcher.trust(sweep, id), Trust::Suspect(_)) {
        sentences.push(format!("Several tasks in a row failed on {name}, so it waits while one is tried elsewhere."));
    }
    let own = view.dispatcher.active_at(worker).filter(|(_, assignment)| assignment.sweep == sweep);
    let yielding = own.filter(|&(id, _)| view.attempts.is_yielding(id)).count();
    if yielding > 0 {
        let cause = cause_of_stop(view, worker);
        sentences.push(format!("On {name}, {} stopped while {cause}.", count(yielding, "task")));
    }
    let spare = host.estimate().map_or(1.0, |estimate| estimate.capacity.spare_now());
    if let Some(pilots) = pilots(view, worker) {
        sentences.push(explain_pilots(&pilots, name));
    } else if yielding == 0 && spare < 0.5 {
        sentences.push(format!("On {name}, owners leave each task {:.0}% of a CPU just now.", spare * 100.0));
    }
    let rivals = view.dispatcher.rivals(sweep, worker).filter_map(|other| Some(view.sweeps.get(other)?.name()));
    let rivals = Vec::from_iter(rivals);
    if !rivals.is_empty() {
        sentences.push(format!("{name} is shared with {}.", rivals.join(", ")));
    }
    if view.workers.connection(worker).is_none() {
        let assignments = view.dispatcher.assignments_of(sweep).map(|(_, assignment)| assignment);
        let held = Vec::from_iter(assignments.filter(|it| it.worker == worker && !it.is_written_off()));
        if let Some(last) = held.iter().max_by_key(|assignment| view.dispatcher.held_until(assignment)) {
            let absence = explain_absence(view, last, name);
            sentences.push(format!("{name} holds {}, {absence}.", count(held.len(), "task")));
        }
    }
    sentences
}

fn explain_pilots(pilots: &Pilots, name: &str) -> String {
    let mut sentence = format!("On {name}, {} has {pilots}", pilots.system);
    if pilots.queued > 0 {
        let basis = match pilots.known_waits {
            0 => "which is a guess".into(),
            waits => format!("judging by {}", count(waits, "earlier wait")),
        };
        sentence += &format!("; the next should start in about {}, {basis}", Seconds(pilots.expected_wait));
    }
    if let Some(trouble) = &pilots.trouble {
        sentence += &format!("; {trouble}");
    }
    sentence + "."
}

fn explain_absence(view: &View, assignment: &Assignment, name: &str) -> String {
    let left = view.dispatcher.held_until(assignment).map_or(Seconds::ZERO, |end| end - view.cx.clock());
    format!(
        "and may be at work out of reach; what may not run twice at once waits up to {} for it; \
         if you know that nothing runs there, `gleaner host drain --now {name}` ends the wait",
        left.max(Seconds::ZERO)
    )
}

/// Where some tasks stand in their sweep's queues. It takes one pass, however many tasks are asked about.
#[derive(Default)]
struct Places {
    /// For each task that is in line, its host and the number of tasks ahead of it there.
    in_line: BTreeMap<TaskId, (HostId, usize)>,
    unplaceable: BTreeSet<TaskId>,
}

impl Places {
    fn of(tasks: &BTreeSet<TaskId>, engine: &Engine, live: &LiveSweep) -> Self {
        let hosts = Vec::from_iter(live.hosts().iter().map(|(host, _)| host));
        let mut in_line = BTreeMap::new();
        for &host in &hosts {
            let line = engine.next_up(host).take(MOST_PLACES / hosts.len()).enumerate();
            let missing = tasks.len() - in_line.len();
            let is_missing = |(_, task): &(usize, TaskId)| tasks.contains(task) && !in_line.contains_key(task);
            for (ahead, task) in Vec::from_iter(line.filter(is_missing).take(missing)) {
                in_line.insert(task, (host, ahead));
            }
        }
        Self { in_line, unplaceable: engine.unplaceable().filter(|task| tasks.contains(task)).collect() }
    }
}

/// The clauses for each of some tasks that wait for no other.
fn explain_open_tasks(view: &View, id: SweepId, tasks: &BTreeSet<TaskId>) -> BTreeMap<TaskId, Vec<String>> {
    let live = view.sweeps.get(id).zip(live_status(view, id));
    let engine = view.dispatcher.engine(id).zip(view.sweeps.get(id));
    let places = engine.map(|(engine, live)| Places::of(tasks, engine, live)).unwrap_or_default();
    let explain = |task| match &live {
        Some((live, status)) if live.states(view.dispatcher).is_some_and(|states| states.is_open(task)) => {
            explain_open_task(view, live, status, &places, task)
        }
        _ => vec!["stopped waiting or running a moment ago".into()],
    };
    tasks.iter().map(|&task| (task, explain(task))).collect()
}

fn explain_open_task(
    view: &View,
    live: &LiveSweep,
    status: &SweepStatus,
    places: &Places,
    task: TaskId,
) -> Vec<String> {
    let id = live.id();
    let assignments = view.dispatcher.assignments_for(id, task).filter(|(_, assignment)| !assignment.is_written_off());
    let mut of_attempts = Vec::new();
    let split = live.sweep().task(task).split;
    let progress = live.splits().progress_of(task).map(|progress| format!("has {progress} done"));
    for (attempt, assignment) in assignments.take(MOST_HOSTS) {
        let clause = explain_attempt(view, attempt, assignment, live.hosts().name(assignment.host));
        of_attempts.extend(clause.map(|clause| match split.as_ref().zip(assignment.chunk) {
            Some((split, chunk)) => format!("has a chunk of {}, which {clause}", split.describe(chunk)),
            None => clause,
        }));
        if let Some(hanging) = live.watch().hang(attempt).map(|hang| hanging_task(live, hang)) {
            of_attempts.push(format!("may hang: {}; `{}` ends it", hanging.reason, hanging.command));
        }
    }
    if !of_attempts.is_empty() {
        return progress.into_iter().chain(of_attempts).collect();
    }
    let is_planned = status.state != SweepState::Paused;
    let Some(engine) = view.dispatcher.engine(id).filter(|_| is_planned) else {
        return vec![format!("waits, as its sweep is {}", state_and_reason(status))];
    };
    if let Some(fence) = explain_fence(view, id, task) {
        return vec![fence];
    }
    if split.is_some() && !places.unplaceable.contains(&task) {
        return match progress {
            Some(progress) => vec![progress, "waits for a slot that no undivided task wants".into()],
            None => vec!["is being read, to find where it can be cut".into()],
        };
    }
    let is_unplaceable = places.unplaceable.contains(&task);
    let shortages = if is_unplaceable { Vec::new() } else { explain_task_shortages(view, live, task) };
    if !shortages.is_empty() {
        return shortages;
    }
    if let Some(&(host_id, ahead)) = places.in_line.get(&task)
        && let Some(((_, host), host_status)) = live.hosts().iter().zip(&status.hosts).nth(host_id.index())
    {
        let obstacles = explain_turn(view, live).into_iter();
        let obstacles = obstacles.map(|clause| format!("is held back with its sweep, as {clause}"));
        return [explain_place_in_line(view, ahead, host, host_status)].into_iter().chain(obstacles).collect();
    }
    if !is_unplaceable {
        return vec!["waits for a slot".into()];
    }
    let obstacles = status.hosts.iter().enumerate().take(MOST_HOSTS).map(|(index, host)| {
        let problem = host.problem.as_deref();
        format!("cannot run on {}: {}", host.id, explain_misfit(view, live, engine, task, HostId::new(index), problem))
    });
    obstacles.collect()
}

fn explain_place_in_line(view: &View, ahead: usize, host: &HostUse, status: &SweepHost) -> String {
    let SweepHost { id: name, slots, running, problem, .. } = status;
    let there = match (problem, pilots(view, host.worker())) {
        (Some(problem), _) => format!("but {problem}"),
        (None, Some(pilots)) => format!("which has {pilots}"),
        (None, None) => format!("where its sweep is using {running} of {}", count(*slots as usize, "slot")),
    };
    match ahead {
        0 => format!("waits for a slot, and is next on {name}, {there}"),
        _ => format!("waits for a slot, behind {} planned for {name}, {there}", count(ahead, "task")),
    }
}

/// Why a task cannot run on a host. `problem` is why that host is out of use, if it is.
fn explain_misfit(
    view: &View,
    live: &LiveSweep,
    engine: &Engine,
    task: TaskId,
    host: HostId,
    problem: Option<&str>,
) -> String {
    if let Some(mismatch) = mismatch(live.sweep(), task, host, live.hosts().attributes(host, view.workers).as_ref()) {
        return mismatch;
    }
    let needs = &live.sweep().workload.demand(task).needs;
    match engine.planning_input().pool.get(host) {
        _ if !needs.allows(host) => {
            "it is not among the task's hosts, or has no copy of a file that cannot be sent".into()
        }
        None => problem.unwrap_or("it is not connected yet").into(),
        Some(capacity) => shortfall(needs, capacity, "it")
            .unwrap_or("the task could not be started there before; `gleaner status` with its id says why".into()),
    }
}

/// `None` for an attempt that only stands by.
fn explain_attempt(view: &View, id: AttemptId, assignment: &Assignment, host: &str) -> Option<String> {
    let begun = view.attempts.get(id).and_then(|attempt| Some((attempt, attempt.began()?)));
    Some(match (assignment.stage, begun) {
        _ if view.workers.connection(assignment.worker).is_none() => {
            format!("is with {host}, which is disconnected {}", explain_absence(view, assignment, host))
        }
        (Stage::Running, _) if assignment.is_leaving() => {
            format!("has been asked to end on {host}, and runs nowhere else until it has")
        }
        (Stage::Running, Some((attempt, began))) => {
            let mut clause = format!("has been running on {host} for {}", now() - began);
            if let Some(yielded) = attempt.yielded().filter(|yielded| yielded.0 >= 1.0) {
                clause += &format!(", and has made way for owners for {yielded}");
            }
            if attempt.is_yielding() {
                clause += &format!("; it is stopped while {}", cause_of_stop(view, assignment.worker));
            }
            clause
        }
        (Stage::Ended(_) | Stage::Collecting(_), _) => {
            format!("has ended on {host}, and its outputs are being fetched")
        }
        _ if assignment.urgency == Urgency::IfAlone => return None,
        _ => format!("is about to start on {host}, once its inputs are there"),
    })
}
