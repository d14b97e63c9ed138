//! Hosts' attributes on their way to plans, and why a task and a host do not match.

use std::sync::Arc;

use gleaner_api::documents::count;
use gleaner_model::{
    Access, Attributes, Environment, Gpus, Host, HostId, MatchTable, Mismatch, SweepId, TaskId, Workload,
};
use gleaner_predict::Measured;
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
            Mismatch::NotValid(resource) => format!("`{}` is not valid there", resource.name),
        })
    })
}

pub(crate) fn gpus_in_words(gpus: Gpus) -> String {
    if gpus < Gpus::ONE { format!("{gpus} of a GPU") } else { count(gpus.devices() as usize, "GPU") }
}

/// What to tell the user of a task that no host can run. `attributes` gives those of each host that is in use.
pub(crate) fn advice(sweep: &Sweep, task: TaskId, attributes: impl Fn(HostId) -> Option<Attributes>) -> String {
    let said = sweep.hosts.iter().enumerate().filter_map(|(index, host)| {
        let id = HostId::new(index);
        Some(format!("on {}, {}", host.name, mismatch(sweep, task, id, Some(&attributes(id)?))?))
    });
    match Vec::from_iter(said.take(MOST_HOSTS_NAMED)) {
        said if said.is_empty() => "check its `host`, `cpus` and `memory` against the hosts'".into(),
        said => said.join("; "),
    }
}
