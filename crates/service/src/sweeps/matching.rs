//! Hosts' attributes on their way to plans, and why a task and a host do not match.

use std::sync::Arc;

use gleaner_api::documents::count;
use gleaner_model::{
    Access, Attributes, Environment, Gpus, Host, HostId, MatchTable, Mismatch, Needs, SweepId, TaskId, Workload,
};
use gleaner_predict::{Capacity, Measured, Pool};
use gleaner_protocol::{Request, VISIBLE_GPUS};
use gleaner_spec::Sweep;
use gleaner_transport::{Connection, RequestError};

pub(crate) const MOST_HOSTS_NAMED: usize = 5;

pub(crate) fn attributes(host: &Host, measured: Option<&Measured>) -> Attributes {
    measured.map_or_else(|| Attributes::of(host, None), |measured| measured.attributes(host))
}

/// The values of `CUDA_VISIBLE_DEVICES` that hold for an admitted sweep on a host: what its tasks would inherit there,
/// and what its `setup` makes of that.
pub(crate) async fn gpu_lists(
    connection: &Connection,
    sweep: SweepId,
    host: &Host,
    environment: &Environment,
) -> Result<Vec<String>, RequestError> {
    // This machine's agent has the variables of whoever started it, and they say nothing of this sweep.
    let mut lists = match host.access {
        Access::Local => Vec::from_iter(environment.get(VISIBLE_GPUS).cloned()),
        _ => connection.hello.platform.gpu_lists.clone(),
    };
    if host.gpus.is_some() || !connection.hello.platform.gpus.is_empty() {
        lists.extend(connection.executor.ask(Request::VisibleGpus(sweep)).await?);
    }
    Ok(lists)
}

/// Matches the sweep's requirements with its hosts. `measured` gives what is known of each host, by its position.
pub(crate) fn match_table<'a>(sweep: &Sweep, measured: impl Fn(usize) -> Option<&'a Measured>) -> MatchTable {
    let mut matches = sweep.workload.matches.clone();
    let assess = |(index, _)| matches.match_host(&attributes(&sweep.hosts[index], measured(index)));
    matches.hosts = matches.hosts.iter().enumerate().filter_map(assess).collect();
    matches
}

pub(crate) fn with_matches(mut workload: Arc<Workload>, matches: MatchTable) -> Arc<Workload> {
    if workload.matches.hosts != matches.hosts {
        Arc::make_mut(&mut workload).matches = matches;
    }
    workload
}

/// Why a task cannot run on a host, in words that complete "the task cannot run on this host:".
pub(crate) fn mismatch(sweep: &Sweep, task: TaskId, host: HostId, attributes: Option<&Attributes>) -> Option<String> {
    sweep.refusal(task, host).or_else(|| {
        let requirements = sweep.workload.requirements(task)?;
        let attributes = attributes?;
        Some(match sweep.workload.matches.mismatch(requirements, attributes)? {
            Mismatch::Clause(formula, clause) => format!("the task requires {}", formula.cite(clause, attributes)),
            Mismatch::Gpus { has, allowed } if allowed < has => {
                format!(
                    "the task needs {}, and {VISIBLE_GPUS} allows it {allowed} of the host's {has}",
                    gpus_in_words(requirements.gpus)
                )
            }
            Mismatch::Gpus { has, .. } => {
                format!("the task needs {}, and it has {has}", gpus_in_words(requirements.gpus))
            }
            Mismatch::NotValid(resource) => {
                format!("the task uses `{}`, and that <resource> is for other hosts", resource.name)
            }
        })
    })
}

pub(crate) fn gpus_in_words(gpus: Gpus) -> String {
    if gpus < Gpus::ONE { format!("{gpus} of a GPU") } else { count(gpus.devices() as usize, "GPU") }
}

/// What a task needs that the host is too small for, with the numbers. `host` is what to call that.
pub(crate) fn shortfall(needs: &Needs, capacity: &Capacity, host: &str) -> Option<String> {
    if needs.cpus > capacity.slots {
        return Some(format!("the task needs {} CPUs, and {host} has {}", needs.cpus, capacity.slots));
    }
    let memory = capacity.memory.filter(|_| capacity.width(needs).is_none())?;
    Some(format!("the task needs {} of memory, and {host} has {memory}", needs.memory))
}

/// What to tell the user of a task that no host of the `pool` can run. `attributes` gives those of each host in use.
pub(crate) fn advice(
    sweep: &Sweep,
    task: TaskId,
    pool: &Pool,
    attributes: impl Fn(HostId) -> Option<Attributes>,
) -> String {
    let needs = &sweep.workload.demand(task).needs;
    let mut said = Vec::new();
    let mut is_too_large = false;
    for (id, host) in (0..).map(HostId::new).zip(&sweep.hosts) {
        if let Some(mismatch) = attributes(id).and_then(|attributes| mismatch(sweep, task, id, Some(&attributes))) {
            said.push(format!("on {}, {mismatch}", host.name));
        } else if needs.allows(id) {
            let shortfall = pool.get(id).and_then(|capacity| shortfall(needs, capacity, &host.name));
            is_too_large |= shortfall.is_some();
            said.extend(shortfall);
            said.extend(pool.get(id).is_none().then(|| format!("{} is out of use", host.name)));
        }
    }
    let unnamed = said.len().saturating_sub(MOST_HOSTS_NAMED);
    said.truncate(MOST_HOSTS_NAMED);
    said.extend((unnamed > 0).then(|| format!("and so on for {}", count(unnamed, "more host"))));
    said.extend(is_too_large.then(|| "ask for less, or give it a larger host".into()));
    if said.is_empty() { "`gleaner why` with its id says what keeps it from each host".into() } else { said.join("; ") }
}
