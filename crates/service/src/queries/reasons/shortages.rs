//! What tasks wait for besides a slot, in sentences: counted resources, GPUs, and fences. A task is *fenced* while an
//! earlier attempt of its own may still be running.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::count;
use gleaner_model::{GpuSet, HostId, Resource, SweepId, TaskId};
use gleaner_protocol::VISIBLE_GPUS;

use crate::queries::View;
use crate::sweeps::live::LiveSweep;
use crate::sweeps::matching::{MOST_HOSTS_NAMED, gpus_in_words};

/// Completes a sentence about a task. `None` unless the task is fenced.
pub(in crate::queries) fn explain_fence(view: &View, sweep: SweepId, task: TaskId) -> Option<String> {
    let (worker, lapse) = view.dispatcher.fenced_by(sweep, task)?;
    let name = view.workers.name_of(worker)?;
    Some(match lapse {
        Some(lapse) => format!(
            "may still be running on {name}, which is out of reach, and waits up to {} for that to end; \
             if you know that nothing runs there, `gleaner host drain --now {name}` lets it go",
            lapse - view.cx.clock()
        ),
        None => format!("waits for an earlier attempt on {name} to end"),
    })
}

/// A whole sentence about the first of a sweep's tasks that is fenced.
pub(crate) fn explain_first_fence(view: &View, sweep: SweepId) -> Option<String> {
    let task = view.dispatcher.fenced(sweep).next()?;
    let label = view.sweeps.get(sweep)?.sweep().task(task).label();
    Some(format!("{label} {}", explain_fence(view, sweep, task)?))
}

/// The resources and GPUs that a task waits for. Each completes a sentence about the task.
pub(in crate::queries) fn explain_task_shortages(view: &View, live: &LiveSweep, task: TaskId) -> Vec<String> {
    let Some(engine) = view.dispatcher.engine(live.id()) else { return Vec::new() };
    let input = engine.planning_input();
    let Some(requirements) = input.workload.requirements(task) else { return Vec::new() };
    let mut clauses = Vec::new();
    for &(resource, wanted) in &requirements.uses {
        let resource = &input.workload.matches.resources[resource];
        if view.dispatcher.granted(&resource.name) + i64::from(wanted) > resource.count.into() {
            clauses.push(format!("waits for {wanted} of `{}`: {}", resource.name, holders(view, resource)));
        }
    }
    let hosts = input.pool.usable().map(|(host, _)| host).filter(|&host| input.run(task, host).is_some());
    let allowed = |host| input.workload.allowed_gpus(task, host);
    let has_gpus_left = |id| {
        let left = live.hosts().get(id).map(|host| view.dispatcher.gpus_left(host.worker()));
        left.is_some_and(|left| left.has(requirements.gpus, allowed(id)))
    };
    if !hosts.clone().any(has_gpus_left) {
        for host in hosts.take(MOST_HOSTS_NAMED) {
            let taken = owners_gpus(view, live, host, allowed(host)).unwrap_or_else(|| {
                let gpus = limit_on_gpus(view, live, host, allowed(host));
                format!("other tasks have {}", gpus.as_deref().unwrap_or("its GPUs"))
            });
            let wanted = gpus_in_words(requirements.gpus);
            clauses.push(format!("waits for {wanted} on {}: {taken}", live.hosts().name(host)));
        }
    }
    clauses
}

/// Who has the resources and GPUs that a sweep uses, in whole sentences.
pub(in crate::queries) fn explain_sweep_shortages(view: &View, live: &LiveSweep) -> Vec<String> {
    let Some(matches) = view.dispatcher.matches(live.id()) else { return Vec::new() };
    let mut sentences = Vec::new();
    let used = BTreeSet::from_iter(matches.requirements.iter().flat_map(|it| &it.uses).map(|&(resource, _)| resource));
    for resource in used.into_iter().map(|resource| &matches.resources[resource]) {
        if view.dispatcher.granted(&resource.name) > 0 {
            sentences.push(format!("Of `{}`, {}.", resource.name, holders(view, resource)));
        }
    }
    if matches.wants_gpus() {
        let of_hosts = live.hosts().iter().filter_map(|(host, _)| {
            let taken = owners_gpus(view, live, host, matches.hosts[host.index()].gpus)?;
            Some(format!("On {}, {taken}.", live.hosts().name(host)))
        });
        sentences.extend(of_hosts.take(MOST_HOSTS_NAMED));
    }
    sentences
}

/// Says how many of the allowed GPUs a host's owners are using. `None` if they use none.
fn owners_gpus(view: &View, live: &LiveSweep, host: HostId, allowed: GpuSet) -> Option<String> {
    let worker = live.hosts().get(host)?.worker();
    let taken = allowed.count() - (allowed & view.dispatcher.gpus_at(worker)).count();
    if taken == 0 || view.workers.connection(worker).is_none() {
        return None;
    }
    let all = limit_on_gpus(view, live, host, allowed);
    let all = all.unwrap_or_else(|| format!("its {}", count(allowed.count() as usize, "GPU")));
    Some(format!("owners are using {taken} of {all}"))
}

/// Names the allowed GPUs, if the host would have more to offer without `CUDA_VISIBLE_DEVICES`.
fn limit_on_gpus(view: &View, live: &LiveSweep, host: HostId, allowed: GpuSet) -> Option<String> {
    let is_limited = allowed.count() < live.hosts().attributes(host, view.workers)?.gpus_unlimited;
    is_limited.then(|| format!("the {} that {VISIBLE_GPUS} allows", count(allowed.count() as usize, "GPU")))
}

/// Says how much of a counted resource is granted, and on which hosts.
fn holders(view: &View, resource: &Resource) -> String {
    let mut holders = BTreeMap::<String, u32>::new();
    for (_, grant) in view.dispatcher.grants() {
        let name = view.workers.name_of(grant.worker).unwrap_or_default();
        let holder = match view.dispatcher.lapse(grant).map(|lapse| lapse - view.cx.clock()) {
            Some(left) => format!("{name} (out of reach, for up to {left} or until `gleaner host drain --now {name}`)"),
            None => name,
        };
        for (_, held) in grant.counts.iter().filter(|(name, _)| *name == resource.name) {
            *holders.entry(holder.clone()).or_default() += held;
        }
    }
    let mut shown = Vec::from_iter(holders.iter().take(MOST_HOSTS_NAMED).map(|(it, held)| format!("{held} on {it}")));
    if holders.len() > MOST_HOSTS_NAMED {
        shown.push("...".into());
    }
    format!("{} of {} are granted: {}", view.dispatcher.granted(&resource.name), resource.count, shown.join(", "))
}
