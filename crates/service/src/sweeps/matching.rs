//! Hosts' attributes on their way to plans, and why a task and a host do not match.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_api::documents::count;
use gleaner_model::{
    Access, Attributes, Environment, GpuSet, Gpus, Host, HostId, MatchTable, Mismatch, Platform, Resource, SweepId,
    TaskId, Workload,
};
use gleaner_predict::Measured;
use gleaner_protocol::{Request, VISIBLE_GPUS};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_spec::Sweep;
use gleaner_transport::{Connection, RequestError};

use crate::core::Core;

const MOST_HOSTS_NAMED: usize = 5;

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

/// With what was measured of each host, by its position.
pub(crate) fn market_of<'a>(sweep: &Sweep, measured: impl Fn(usize) -> Option<&'a Measured>) -> MatchTable {
    let mut market = sweep.workload.matches.clone();
    let assess = |(index, _)| market.assess(&attributes(&sweep.hosts[index], measured(index)));
    market.offers = market.offers.iter().enumerate().filter_map(assess).collect();
    market
}

pub(crate) fn with_market(mut workload: Arc<Workload>, market: MatchTable) -> Arc<Workload> {
    if workload.matches.offers != market.offers {
        Arc::make_mut(&mut workload).matches = market;
    }
    workload
}

/// It completes "the task cannot run on this host:".
pub(crate) fn mismatch(sweep: &Sweep, task: TaskId, host: HostId, attributes: Option<&Attributes>) -> Option<String> {
    sweep.refusal(task, host).or_else(|| {
        let (wish, attributes) = (sweep.workload.wish(task)?, attributes?);
        Some(match sweep.workload.matches.mismatch(wish, attributes)? {
            Mismatch::Clause(formula, clause) => format!("the task requires {}", formula.cite(clause, attributes)),
            Mismatch::Gpus { has, allowed } if allowed < has => {
                format!(
                    "the task needs {}, and {VISIBLE_GPUS} allows it {allowed} of the host's {has}",
                    called(wish.gpus)
                )
            }
            Mismatch::Gpus { has, .. } => format!("the task needs {}, and it has {has}", called(wish.gpus)),
            Mismatch::NotValid(resource) => format!("`{}` is not valid there", resource.name),
        })
    })
}

fn called(gpus: Gpus) -> String {
    if gpus < Gpus::ONE { format!("{gpus} of a GPU") } else { count(gpus.devices() as usize, "GPU") }
}

/// For a task that no host can run. `attributes` gives those of each host that is in use.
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

impl Core {
    /// `None` unless the host is connected.
    pub(crate) fn attributes(&self, sweep: SweepId, host: HostId) -> Option<Attributes> {
        let live = self.sweeps.get(&sweep)?;
        let member = live.members.get(host.index())?;
        let measured = &self.stations.get(&member.station)?.link.as_ref()?.logbook.measured;
        let platform = Platform { gpu_lists: member.gpu_lists.clone(), ..measured.platform.clone() };
        Some(Attributes::of(&live.edition.sweep.hosts[host.index()], Some((&measured.machine, &platform))))
    }

    pub(crate) fn show_attributes(&mut self, sweep: SweepId, host: HostId) -> Option<()> {
        self.dispatcher.handle_attributes(sweep, host, &self.attributes(sweep, host)?, self.clock());
        Some(())
    }

    /// The GPUs that any sweep which asks for some may use there.
    pub(crate) fn gpus_wanted_at(&self, station: WorkerId) -> GpuSet {
        let askers = self.users_of(station).into_iter();
        let askers = askers.filter(|&(sweep, _)| self.dispatcher.market(sweep).is_some_and(MatchTable::wants_gpus));
        let allowed = askers.filter_map(|(sweep, host)| Some(self.attributes(sweep, host)?.gpus));
        allowed.fold(GpuSet::default(), |all, more| all | more)
    }

    /// What a task that has a host waits for besides a slot. Each completes a sentence about the task.
    pub(crate) fn explain_shortages(&self, id: SweepId, task: TaskId) -> Vec<String> {
        let (Some(engine), Some(live)) = (self.dispatcher.engine(id), self.sweeps.get(&id)) else { return Vec::new() };
        let situation = engine.planning_input();
        let Some(wish) = situation.workload.wish(task) else { return Vec::new() };
        let short = wish.uses.iter().filter_map(|&(resource, wanted)| {
            let resource = &situation.workload.matches.resources[resource];
            let is_short = self.dispatcher.granted(&resource.name) + i64::from(wanted) > resource.count.into();
            is_short.then(|| format!("waits for {wanted} of `{}`: {}", resource.name, self.holders(resource)))
        });
        let hosts = situation.pool.usable().map(|(host, _)| host).filter(|&host| situation.run(task, host).is_some());
        let station = |host: HostId| live.members[host.index()].station;
        let allowed = |host| situation.workload.allowed_gpus(task, host);
        let lacks_gpus =
            !hosts.clone().any(|host| self.dispatcher.gpus_left(station(host)).has(wish.gpus, allowed(host)));
        let gpus = hosts.filter(|_| lacks_gpus).take(MOST_HOSTS_NAMED).map(|host| {
            let taken = self.owners_gpus(id, host, allowed(host)).unwrap_or_else(|| {
                match self.limit_on_gpus(id, host, allowed(host)) {
                    Some(limit) => format!("other tasks have {limit}"),
                    None => "other tasks have its GPUs".into(),
                }
            });
            format!("waits for {} on {}: {taken}", called(wish.gpus), live.edition.sweep.hosts[host.index()].name)
        });
        short.chain(gpus).collect()
    }

    /// The same for a whole sweep, in whole sentences.
    pub(crate) fn explain_rations(&self, id: SweepId) -> Vec<String> {
        let (Some(market), Some(live)) = (self.dispatcher.market(id), self.sweeps.get(&id)) else { return Vec::new() };
        let uses = BTreeSet::from_iter(market.wishes.iter().flat_map(|wish| &wish.uses).map(|&(resource, _)| resource));
        let used = uses.into_iter().map(|resource| &market.resources[resource]);
        let used = used.filter(|resource| self.dispatcher.granted(&resource.name) > 0);
        let gpus = live.edition.sweep.hosts.iter().enumerate().filter(|_| market.wants_gpus());
        let gpus = gpus.filter_map(|(index, host)| {
            let allowed = market.offers[index].gpus;
            Some(format!("On {}, {}.", host.name, self.owners_gpus(id, HostId::new(index), allowed)?))
        });
        let counts = used.map(|resource| format!("Of `{}`, {}.", resource.name, self.holders(resource)));
        counts.chain(gpus.take(MOST_HOSTS_NAMED)).collect()
    }

    /// `None` if they have none of the allowed ones.
    fn owners_gpus(&self, sweep: SweepId, host: HostId, allowed: GpuSet) -> Option<String> {
        let station = self.sweeps.get(&sweep)?.members.get(host.index())?.station;
        self.connection(station)?;
        let taken = allowed.count() - (allowed & self.dispatcher.gpus_at(station)).count();
        let all = self.limit_on_gpus(sweep, host, allowed);
        let all = all.unwrap_or_else(|| format!("its {}", count(allowed.count() as usize, "GPU")));
        (taken > 0).then(|| format!("owners are using {taken} of {all}"))
    }

    /// Names the allowed GPUs, if the host would have more to offer without `CUDA_VISIBLE_DEVICES`.
    fn limit_on_gpus(&self, sweep: SweepId, host: HostId, allowed: GpuSet) -> Option<String> {
        let is_limited = allowed.count() < self.attributes(sweep, host)?.gpus_unlimited;
        is_limited.then(|| format!("the {} that {VISIBLE_GPUS} allows", count(allowed.count() as usize, "GPU")))
    }

    fn holders(&self, resource: &Resource) -> String {
        let mut holders = BTreeMap::<String, u32>::new();
        for (_, grant) in self.dispatcher.grants() {
            let name = self.station_name(grant.station).unwrap_or_default();
            let holder = match self.dispatcher.lapse(grant).map(|lapse| lapse - self.clock()) {
                Some(left) => {
                    format!("{name} (out of reach, for up to {left} or until `gleaner host drain --now {name}`)")
                }
                None => name,
            };
            for (_, held) in grant.counts.iter().filter(|(name, _)| *name == resource.name) {
                *holders.entry(holder.clone()).or_default() += held;
            }
        }
        let shown = holders.iter().take(MOST_HOSTS_NAMED).map(|(holder, held)| format!("{held} on {holder}"));
        let (granted, more) =
            (self.dispatcher.granted(&resource.name), (holders.len() > MOST_HOSTS_NAMED).then(|| "...".into()));
        format!("{granted} of {} are granted: {}", resource.count, Vec::from_iter(shown.chain(more)).join(", "))
    }
}
