//! Which of a sweep's hosts are drained, before the sweep has workers. A drain holds for a machine under all its names.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_api::documents::drafts::DrainedHost;
use gleaner_model::Host;
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Store, StoreError};

use crate::queries::View;
use crate::workers::route_to;

pub struct Drains {
    names: BTreeSet<String>,
    /// The hosts of the pool and of live sweeps, each with its names. One that is reached alike would share its worker.
    in_use: Vec<(Host, Vec<String>)>,
}

impl Drains {
    /// As a service would have them that runs no sweep.
    pub fn stored(store: &Store) -> Result<Self, StoreError> {
        let names = store.pool().drained()?;
        let imports = if names.is_empty() { Vec::new() } else { store.pool().hosts()? };
        // The service leaves out a description that can no longer be loaded, too.
        let pooled = imports.into_iter().flat_map(|mut import| import.hosts().unwrap_or_default());
        Ok(Self { names, in_use: pooled.map(|host| (host.clone(), host.names())).collect() })
    }

    pub(in crate::queries) fn of(view: &View) -> Self {
        let in_use = view.workers.iter().map(|worker| (worker.host(), worker.names().iter().cloned().collect()));
        Self { names: view.workers.drained().clone(), in_use: in_use.collect() }
    }

    pub(in crate::queries) fn among(&self, sweep: &Sweep) -> Vec<DrainedHost> {
        if self.names.is_empty() {
            return Vec::new();
        }
        // Hosts that are reached alike pair off in order, as they do with workers.
        let mut unclaimed = Vec::from_iter(self.in_use.iter().map(|(host, names)| (route_to(host), names)));
        let mut drained = Vec::new();
        for host in &sweep.hosts {
            let route = route_to(host);
            let mut names = host.names();
            if let Some(position) = unclaimed.iter().position(|(other, _)| *other == route) {
                names.extend(unclaimed.remove(position).1.iter().cloned());
            }
            if let Some(drained_as) = names.into_iter().find(|name| self.names.contains(name)) {
                drained.push(DrainedHost { id: host.name.clone(), drained_as });
            }
        }
        drained
    }

    /// The sweep with its drained hosts marked as of no use, and a warning for each. Fails if that leaves none.
    pub fn leave_out(&self, sweep: &Arc<Sweep>) -> Result<(Arc<Sweep>, Vec<Problem>), Problem> {
        let drained = self.among(sweep);
        let advice = |host: &DrainedHost| format!("`gleaner host enable {}` ends that", host.drained_as);
        match &drained[..] {
            [] => return Ok((sweep.clone(), Vec::new())),
            [only] if sweep.hosts.len() == 1 => {
                let problem =
                    Problem::new(format!("the sweep cannot start, as its only host, {}, is drained", only.id));
                return Err(problem.suggest(advice(only)));
            }
            all if all.len() == sweep.hosts.len() => {
                let problem =
                    Problem::new(format!("the sweep cannot start, as all its {} hosts are drained", all.len()));
                return Err(problem.suggest(format!("`gleaner host enable {}` frees one", all[0].drained_as)));
            }
            _ => {}
        }
        let mut marked = Sweep::clone(sweep);
        for host in marked.hosts.iter_mut().filter(|host| drained.iter().any(|it| it.id == host.name)) {
            host.unusable = Some("it is drained".into());
        }
        let warn =
            |host: &DrainedHost| Problem::new(format!("{} is left out: it is drained", host.id)).suggest(advice(host));
        Ok((marked.into(), drained.iter().map(warn).collect()))
    }
}
