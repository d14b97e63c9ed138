//! The pool: the hosts that `gleaner host add` has given to every sweep. They are measured even while none runs.

use std::sync::Arc;

use gleaner_model::Environment;
use gleaner_spec::{ImportedHosts, Problem};
use gleaner_store::{Store, StoreError};
use tracing::{info, warn};

use crate::ServiceError;
use crate::context::Context;
use crate::workers::Workers;

pub(crate) struct HostPool {
    /// One for each addition, less the hosts that have been removed or added again since.
    imports: Vec<ImportedHosts>,
}

impl HostPool {
    pub(crate) fn recover(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { imports: store.pool().hosts()? })
    }

    pub(crate) fn imports(&self) -> &[ImportedHosts] {
        &self.imports
    }

    /// The new hosts replace any of the same names.
    pub(crate) fn add(&mut self, hosts: ImportedHosts, cx: &mut Context) {
        info!(hosts = hosts.names.len(), "hosts added to the pool");
        self.drop_names(&hosts.names);
        self.imports.push(hosts);
        cx.journal.writes().pool().put(&self.imports);
    }

    pub(crate) fn remove(&mut self, name: String, workers: &mut Workers, cx: &mut Context) -> Result<(), ServiceError> {
        let pooled = || self.imports.iter().flat_map(|import| &import.names).map(String::as_str);
        if pooled().all(|known| known != name) {
            let problem = Problem::new(format!("the pool has no host `{name}`"));
            return Err(ServiceError::Unknown(problem.suggest_among(&name, pooled())));
        }
        info!(host = %name, "host removed from the pool");
        for worker in workers.iter_mut().filter(|worker| worker.names().contains(&name)) {
            worker.set_pooled(false);
            worker.stop_watching();
        }
        self.drop_names(&[name]);
        cx.journal.writes().pool().put(&self.imports);
        workers.retire_unwanted(cx);
        Ok(())
    }

    fn drop_names(&mut self, names: &[String]) {
        for import in &mut self.imports {
            import.names.retain(|name| !names.contains(name));
        }
        self.imports.retain(|import| !import.names.is_empty());
    }

    /// Keeps a worker for each of the pool's hosts, and lets go of those that have left it.
    pub(crate) fn watch(&mut self, environment: &Arc<Environment>, workers: &mut Workers, cx: &Context) {
        let mut hosts = Vec::new();
        for import in &mut self.imports {
            match import.hosts() {
                Ok(imported) => hosts.extend(imported),
                Err(_) => warn!(hosts = ?import.names, "the description of some pooled hosts can no longer be loaded"),
            }
        }
        let pooled = workers.enrol(&hosts, environment, cx);
        for worker in workers.iter_mut() {
            if worker.is_pooled() {
                worker.stop_watching();
            }
            worker.set_pooled(pooled.contains(&worker.id()));
        }
    }
}
