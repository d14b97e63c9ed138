//! Workers: the agents that the service stays connected to. Hosts of several sweeps that are reached in the same way
//! share one worker.
//!
//! `Workers`, here, says which exist. `worker` has the state of one, `supervisor` keeps it connected, and `load_recorder`
//! records its host's load, and the outages that `outage_recorder` finds.
//! `pool` has the hosts that every new sweep gets, and `probe` visits a host without a worker.

pub(crate) mod batch_hosts;
pub(crate) mod load_recorder;
pub(crate) mod login;
pub mod monitoring;
mod outage_recorder;
pub(crate) mod pool;
pub(crate) mod probe;
mod supervisor;
pub(crate) mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gleaner_model::{AttemptId, Credential, Environment, Host, HostId, Moment, Seconds, SweepId};
use gleaner_protocol::ToAgent;
use gleaner_scheduler::dispatch::{Grant, WorkerId};
use gleaner_scheduler::fairshare::SharedCpus;
use gleaner_spec::Problem;
use gleaner_store::{GrantRow, Store, StoreError};
use gleaner_transport::Connection;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, warn};

use self::worker::Worker;
use crate::context::Context;
use crate::{ServiceError, now};

const TIME_TO_HANG_UP: Duration = Duration::from_secs(25);

pub(crate) struct Workers {
    /// The store's identity, which begins the names of its agents' sessions on hosts.
    identity: String,
    workers: BTreeMap<WorkerId, Worker>,
    /// Workers that no sweep has named since the restart, and that may hold counted resources, by their sessions.
    absent: BTreeMap<String, AbsentWorker>,
    /// One for each worker, and for each retired one that is still hanging up.
    supervisors: JoinSet<()>,
    /// The names of the hosts that are to get no new work.
    drained: BTreeSet<String>,
    next_id: u32,
}

struct AbsentWorker {
    id: WorkerId,
    name: String,
}

impl Workers {
    pub(crate) fn recover(store: &Store) -> Result<Self, StoreError> {
        Ok(Self {
            identity: store.sweeps().identity()?,
            workers: BTreeMap::new(),
            absent: BTreeMap::new(),
            supervisors: JoinSet::new(),
            drained: store.pool().drained()?,
            next_id: 0,
        })
    }

    pub(crate) fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    pub(crate) fn get_mut(&mut self, id: WorkerId) -> Option<&mut Worker> {
        self.workers.get_mut(&id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Worker> {
        self.workers.values()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Worker> {
        self.workers.values_mut()
    }

    /// The other workers in use that are on this one's machine.
    pub(crate) fn on_machine_of(&self, id: WorkerId) -> impl Iterator<Item = &Worker> {
        let machine = self.get(id).and_then(Worker::machine_id);
        self.iter().filter(move |other| machine.is_some() && other.id() != id && other.machine_id() == machine)
    }

    /// The workers in use on each machine, by the machine's id.
    pub(crate) fn by_machine(&self) -> BTreeMap<&str, Vec<WorkerId>> {
        let mut machines = BTreeMap::<_, Vec<_>>::new();
        for (machine, id) in self.iter().filter_map(|worker| Some((worker.machine_id()?, worker.id()))) {
            machines.entry(machine).or_default().push(id);
        }
        machines
    }

    /// The CPUs of these workers, which are on one machine.
    pub(crate) fn shared_cpus(&self, hosts: Vec<WorkerId>) -> SharedCpus<WorkerId> {
        let measured = hosts.iter().find_map(|&id| self.get(id)?.measured());
        SharedCpus { spare: measured.map_or(f64::INFINITY, |measured| measured.spare_cpus(now())), hosts }
    }

    /// The slots of the workers on this one's machine that `sweep` does not use, and that are at work for others.
    pub(crate) fn slots_beside(&self, id: WorkerId, sweep: SweepId, cx: &Context) -> u32 {
        let others = self.on_machine_of(id).filter(|other| other.users().all(|(user, _)| user != sweep));
        let at_work = others.filter(|other| cx.dispatcher.active_at(other.id()).next().is_some());
        at_work.map(Worker::slots).fold(0, u32::saturating_add)
    }

    pub(crate) fn ids(&self) -> Vec<WorkerId> {
        self.workers.keys().copied().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub(crate) fn connection(&self, id: WorkerId) -> Option<&Arc<Connection>> {
        self.get(id)?.connection()
    }

    /// The name of a worker's host, even if it is known only from a stored grant.
    pub(crate) fn name_of(&self, id: WorkerId) -> Option<String> {
        let absent = || Some(self.absent.values().find(|absent| absent.id == id)?.name.clone());
        self.get(id).map(Worker::name).or_else(absent)
    }

    /// Sends a message after the next commit. A worker that is not connected is brought up to date when it is.
    pub(crate) fn send(&self, id: WorkerId, message: ToAgent, cx: &mut Context) {
        if let Some(connection) = self.connection(id) {
            cx.journal.send_after_commit(connection.clone(), message);
        }
    }

    /// Records what a try to connect has shown of an outage, once the worker knows how it went.
    pub(crate) fn record_try(&mut self, id: WorkerId, store: &Store) {
        let witnesses = Vec::from_iter(self.iter().filter(|other| other.id() != id).filter_map(Worker::heard));
        if let Some(worker) = self.get_mut(id) {
            worker.record_try(&witnesses, store);
        }
    }

    /// Finds or makes a worker for each host. Two hosts of one list never share one, as the user meant them as two.
    pub(crate) fn enrol(&mut self, hosts: &[Host], environment: &Arc<Environment>, cx: &Context) -> Vec<WorkerId> {
        let known = BTreeMap::from_iter(self.iter().map(|worker| (worker.session().to_owned(), worker.id())));
        let mut repeats: BTreeMap<String, u32> = BTreeMap::new();
        let mut ids = Vec::new();
        for host in hosts {
            let route = route_to(host);
            let repeat = repeats.entry(route.clone()).and_modify(|count| *count += 1).or_default();
            let hash = blake3::hash(format!("{route}{repeat}").as_bytes());
            let session = format!("{}-{}", self.identity, &hash.to_hex()[..8]);
            let id = known.get(&session).copied().unwrap_or_else(|| self.add(session, host, environment, cx));
            if let Some(worker) = self.get_mut(id) {
                worker.describe(host, environment, cx.store());
            }
            ids.push(id);
        }
        ids
    }

    fn add(&mut self, session: String, host: &Host, environment: &Arc<Environment>, cx: &Context) -> WorkerId {
        let id = match self.absent.remove(&session) {
            Some(absent) => absent.id,
            None => self.new_id(),
        };
        while self.supervisors.try_join_next().is_some() {}
        let (worker, target) = Worker::new(id, session.clone(), host, environment);
        if host.unusable.is_none() {
            self.supervisors.spawn(supervisor::supervise(cx.service.clone(), id, session, target));
        }
        self.workers.insert(id, worker);
        id
    }

    fn new_id(&mut self) -> WorkerId {
        self.next_id += 1;
        WorkerId(self.next_id - 1)
    }

    /// The sweeps that use a worker, each with its own id for the host.
    pub(crate) fn users_of(&self, id: WorkerId) -> impl Iterator<Item = (SweepId, HostId)> {
        self.get(id).into_iter().flat_map(Worker::users)
    }

    pub(crate) fn add_user(&mut self, id: WorkerId, sweep: SweepId, host: HostId) {
        if let Some(worker) = self.get_mut(id) {
            worker.add_user(sweep, host);
        }
    }

    pub(crate) fn remove_user(&mut self, sweep: SweepId) {
        for worker in self.iter_mut() {
            worker.remove_user(sweep);
        }
    }

    /// Ends the sessions of the workers that nothing uses or measures, and that hold nothing.
    pub(crate) fn retire_unwanted(&mut self, cx: &mut Context) {
        let is_unwanted = |worker: &&Worker| {
            worker.users().next().is_none()
                && !worker.is_pooled()
                && !cx.dispatcher.has_strays(worker.id(), cx.clock())
                && (!worker.is_watched() || self.is_drained(worker))
        };
        for id in Vec::from_iter(self.iter().filter(is_unwanted).map(Worker::id)) {
            self.retire(id, cx);
        }
    }

    fn retire(&mut self, id: WorkerId, cx: &mut Context) {
        if let Some(mut worker) = self.workers.remove(&id) {
            debug!(host = %worker.name(), "worker retired");
            worker.disconnect(cx);
        }
    }

    /// Ends every session, as the service stops.
    pub(crate) async fn hang_up(&mut self, cx: &mut Context) {
        for id in self.ids() {
            self.retire(id, cx);
        }
        if timeout(TIME_TO_HANG_UP, std::mem::take(&mut self.supervisors).join_all()).await.is_err() {
            warn!("some connections did not close in time");
        }
    }

    /// Has every agent drop its work. This cannot wait for a commit, as there is no store any more.
    pub(crate) fn dismiss(&self) {
        for connection in self.iter().filter_map(Worker::connection) {
            connection.executor.tell(ToAgent::Dismiss);
        }
    }

    pub(crate) fn reconnect_those_without(&mut self, credential: Credential) {
        for worker in self.iter_mut().filter(|worker| login::is_lost(credential, &worker.environment())) {
            worker.reconnect_now();
        }
    }

    /// The workers that go by a name. There are none for a host that is known, but not in use.
    pub(crate) fn called(&self, name: &str, store: &Store) -> Result<Vec<WorkerId>, ServiceError> {
        let mut known = self.drained.clone();
        known.extend(self.iter().flat_map(|worker| worker.names().iter().cloned()));
        known.extend(store.hosts().known()?.into_iter().flat_map(|known| known.host.names()));
        if !known.contains(name) {
            let problem = Problem::new(format!("no host `{name}` has been used"));
            return Err(ServiceError::Unknown(problem.suggest_among(name, known.iter().map(String::as_str))));
        }
        let present = self.iter().filter(|worker| worker.names().contains(name)).map(Worker::id);
        let absent = self.absent.values().filter(|absent| absent.name == name).map(|absent| absent.id);
        Ok(present.chain(absent).collect())
    }

    /// All the names of the host that goes by this one.
    pub(crate) fn aliases(&self, name: &str, store: &Store) -> Result<Vec<String>, ServiceError> {
        let workers = self.called(name, store)?.into_iter().filter_map(|id| self.get(id));
        Ok(workers.flat_map(|worker| worker.names().iter().cloned()).chain([name.into()]).collect())
    }

    /// The names by which hosts have been drained.
    pub(crate) fn drained(&self) -> &BTreeSet<String> {
        &self.drained
    }

    pub(crate) fn is_drained(&self, worker: &Worker) -> bool {
        !worker.names().is_disjoint(&self.drained)
    }

    pub(crate) fn drain(&mut self, name: String, cx: &mut Context) {
        cx.journal.writes().pool().drain(name.clone(), true);
        self.drained.insert(name);
    }

    /// Ends the drain of a name and of its workers under all their names, and tries those again at once.
    pub(crate) fn enable(&mut self, name: String, ids: &[WorkerId], cx: &mut Context) {
        // A host that has no worker may have been drained by its other name.
        let stored = cx.store().hosts().known().unwrap_or_default().into_iter().map(|known| known.host.names());
        let mut names = Vec::from_iter(stored.filter(|names| ids.is_empty() && names.contains(&name)).flatten());
        names.push(name);
        for worker in self.iter_mut().filter(|worker| ids.contains(&worker.id())) {
            names.extend(worker.names().iter().cloned());
            worker.end_full_disk_rest();
            worker.reconnect_now();
        }
        for name in names {
            if self.drained.remove(&name) {
                cx.journal.writes().pool().drain(name, false);
            }
        }
    }

    /// Journals the counted resources that an attempt holds, if any, so that they stay counted across a restart.
    pub(crate) fn store_grant(&self, attempt: AttemptId, closed: Option<Moment>, cx: &mut Context) {
        let Some(Grant { worker: id, counts, lease }) = cx.dispatcher.grant(attempt).cloned() else { return };
        let Some(worker) = self.get(id) else { return };
        let row = GrantRow { attempt, session: worker.session().into(), host: worker.name(), counts, lease, closed };
        cx.journal.writes().grants().put(row);
    }

    /// Gives the stored grants back to the dispatcher. Call it once the pool and the sweeps have their workers.
    pub(crate) fn recover_grants(&mut self, cx: &mut Context) -> Result<(), StoreError> {
        for GrantRow { attempt, session, host, counts, lease, closed } in cx.store().grants().all()? {
            let present = self.iter().find(|worker| worker.session() == session).map(Worker::id);
            let id = present.unwrap_or_else(|| {
                let id = self.new_id();
                self.absent.entry(session).or_insert(AbsentWorker { id, name: host }).id
            });
            let lease = lease - closed.map_or(Seconds::ZERO, |closed| (now() - closed).max(Seconds::ZERO));
            cx.dispatcher.handle_stored_grant(attempt, Grant { worker: id, counts, lease }, cx.clock());
        }
        Ok(())
    }
}

/// How a host is reached. A restarted service finds its agents by a hash of this, so it is a stored format.
pub(crate) fn route_to(host: &Host) -> String {
    let agent = host.agent.as_ref().map(|path| path.display().to_string());
    let mut route = serde_json::json!([host.access, agent, host.unusable]).to_string();
    if let Some(queue) = &host.batch {
        route += &serde_json::json!(queue).to_string();
    }
    route
}
