//! `gleaner set`, as far as it changes a live sweep's deadline, its `max-fails` and its tasks' settings.

use gleaner_api::documents::{Accepted, Message, Selection, SettingsChange, count};
use gleaner_model::{Bytes, HostId, Seconds, SweepId, TaskId};
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::{Problem, TaskOverride, TaskSetting, deadline, zone_named};
use gleaner_store::SweepRecord;

use crate::queries::task_list::select_some;
use crate::queries::{View, present_task_list};
use crate::submit::reopen::reopen;
use crate::submit::revision::{Installed, Intent, NewSettings};
use crate::sweeps::hosts::HostUse;
use crate::{Service, ServiceError, TaskList, blocking, now};

pub async fn change_settings(
    service: &Service,
    record: SweepRecord,
    change: SettingsChange,
) -> Result<Accepted, ServiceError> {
    let task_settings = task_settings(&change)?;
    let mut new = sweep_settings(&change)?;
    if task_settings.is_empty() && change.select != Selection::default() {
        let problem = Problem::new("tasks are selected, but nothing is given for them");
        return Err(problem
            .suggest("give a timeout, retries, memory or a priority; the rest is for a whole sweep")
            .into());
    }
    if task_settings.is_empty() && new.notes.is_empty() {
        let advice = "give a deadline, max_fails, a timeout, retries, memory or a priority";
        return Err(Problem::new("there is nothing to change").suggest(advice).into());
    }
    let has_passed = new.deadline.flatten().is_some_and(|deadline| deadline < now());
    let warnings = Vec::from_iter(has_passed.then(|| Message::from(&Problem::new("the deadline has passed already"))));

    let set = async move |service: Service| {
        let id = record.id;
        let list = present_task_list(&service, id).await?;
        if list.record.end.is_some() {
            let problem = Problem::new(format!("the sweep {} is over, so its settings cannot change", record.name));
            let advice = "run its command again with the new flags or attributes, which does only what is left";
            return Err(ServiceError::Conflict(problem.suggest(advice)));
        }
        if let Some(&TaskSetting::Memory(memory)) = task_settings.iter().find(|it| matches!(it, TaskSetting::Memory(_)))
        {
            service.query(move |view| check_memory(memory, id, view)).await??;
        }
        let add_overrides = move || {
            let tasks = select_some(&list.sweep, &change.select)?;
            for setting in task_settings {
                new.overrides.push(
                    TaskOverride::new(tasks.iter().copied(), setting).for_all(change.select == Selection::default()),
                );
                new.notes.push(describe(setting, &tasks, &list));
            }
            Ok::<_, ServiceError>(new)
        };
        let intent = Intent::Set(blocking(add_overrides).await?);
        let Installed { status, notes } = reopen(&service, id, intent, None, Vec::new()).await?;
        Ok(Accepted { sweep: status, joined: true, notes, warnings })
    };
    service.exclusively(set).await
}

fn task_settings(change: &SettingsChange) -> Result<Vec<TaskSetting>, Problem> {
    let about = |flag: &'static str| {
        move |problem: Problem| Problem { message: format!("{flag}: {}", problem.message), ..problem }
    };
    let timeout = change.timeout.as_deref().map(TaskSetting::timeout).transpose().map_err(about("--timeout"))?;
    let memory = change.memory.as_deref().map(TaskSetting::memory).transpose().map_err(about("--memory"))?;
    let all = [timeout, change.retries.map(TaskSetting::Retries), memory, change.priority.map(TaskSetting::Priority)];
    Ok(all.into_iter().flatten().collect())
}

fn sweep_settings(change: &SettingsChange) -> Result<NewSettings, Problem> {
    let mut new = NewSettings { max_fails: change.max_fails, ..NewSettings::default() };
    match change.deadline.as_deref() {
        Some(text) if text.trim().eq_ignore_ascii_case("none") => {
            new.deadline = Some(None);
            new.notes.push("The sweep now has no deadline".into());
        }
        Some(text) => {
            let left = deadline::parse(text, now(), &zone_named(change.zone.as_deref()))?;
            new.deadline = Some(Some(now() + left));
            new.notes.push(format!("The deadline is now in {}", left.max(Seconds::ZERO)));
        }
        None => {}
    }
    new.notes.extend(change.max_fails.map(|most| match most {
        0 => "The sweep now goes on however many tasks fail".into(),
        _ => format!("The sweep now stops at {}", count(most as usize, "failed task")),
    }));
    Ok(new)
}

/// Refuses more memory than any of the sweep's hosts has, as `run` would end at once with the tasks left undone.
fn check_memory(memory: Bytes, sweep: SweepId, view: &View) -> Result<(), Problem> {
    let Some(live) = view.sweeps.get(sweep) else { return Ok(()) };
    // A host that is out of use just now has no estimate, but its size is still known.
    let size_of = |(id, host): (HostId, &HostUse)| {
        let measured = || Some(Bytes(view.workers.get(host.worker())?.measured()?.machine.memory?));
        let estimated = host.estimate().and_then(|estimate| estimate.capacity.memory);
        Some((estimated.or(live.sweep().hosts[id.index()].memory).or_else(measured)?, id))
    };
    let sizes = live.hosts().iter().map(size_of);
    // A host whose size is not known yet may do.
    match sizes.collect::<Option<Vec<_>>>().and_then(|sizes| sizes.into_iter().max()) {
        Some((most, host)) if most < memory => {
            let host = live.hosts().name(host);
            let problem = format!("--memory: a task would need {memory}, and the largest host, {host}, has {most}");
            Err(Problem::new(problem).suggest("give less, or first add a larger host with `gleaner host add`"))
        }
        _ => Ok(()),
    }
}

/// A sentence on what the setting is now, and on the tasks that it comes too late for.
fn describe(setting: TaskSetting, tasks: &[TaskId], list: &TaskList) -> String {
    let value = match setting {
        TaskSetting::Timeout { fixed: Some(time), .. } => format!("a timeout of {time}"),
        TaskSetting::Timeout { factor: Some(factor), .. } => format!("a timeout of {factor}x the predicted time"),
        TaskSetting::Timeout { .. } => "no timeout".into(),
        TaskSetting::Retries(1) => "1 retry".into(),
        TaskSetting::Retries(retries) => format!("{retries} retries"),
        TaskSetting::Memory(memory) => format!("{memory} of memory"),
        TaskSetting::Priority(priority) => format!("the priority {priority}"),
    };
    let verb = |tasks: usize| if tasks == 1 { "has" } else { "have" };
    let mut sentence = format!("{} now {} {value}", count(tasks.len(), "task"), verb(tasks.len()));
    let running = tasks.iter().filter(|task| list.running.contains_key(task)).count();
    if running > 0 && matches!(setting, TaskSetting::Timeout { .. }) {
        sentence += &format!(", which holds for {} too", count(running, "running task"));
    }
    let failed = tasks.iter().filter(|&&task| list.states.of(task) == TaskState::Failed).count();
    if failed > 0 {
        let name = &list.record.name;
        sentence += &format!("; {failed} {} failed already, and `gleaner retry {name}` runs those again", verb(failed));
    }
    sentence
}
