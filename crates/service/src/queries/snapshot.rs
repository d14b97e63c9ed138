//! The snapshot: how the live sweeps and the hosts stood after a recent commit. Clients read it, so that a slow commit
//! or a long replanning does not keep them waiting.
//!
//! The loop publishes all of it before it replies to a change, when a sweep ends, and at its ticks, but never for each
//! task. A client can also ask for one [`Part`] to be renewed. The store is behind the snapshot only while it cannot
//! be written, and no part of the snapshot goes back in time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_api::documents::{HostStatus, SweepStatus};
use gleaner_model::SweepId;
use tokio::sync::watch;

use super::View;
use super::hosts::pool::PoolSnapshot;
use super::status::live_status;
use super::task_list::TasksSnapshot;
use crate::events::Waiter;
use crate::{Service, ServiceError, Unstored};

/// How long the loop goes without a routine snapshot, in multiples of the time that the last one took.
const REST_FOR_WORK: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Snapshot {
    statuses: Arc<BTreeMap<SweepId, SweepStatus>>,
    tasks: BTreeMap<SweepId, Arc<TasksSnapshot>>,
    pool: Arc<PoolSnapshot>,
    store_error: Option<Unstored>,
}

/// A part of the snapshot that can be renewed alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Tasks(SweepId),
    Pool,
}

impl Snapshot {
    /// `None` unless the sweep was live.
    pub(super) fn status(&self, id: SweepId) -> Option<&SweepStatus> {
        self.statuses.get(&id)
    }

    /// `None` unless the sweep was live.
    pub(super) fn tasks(&self, id: SweepId) -> Option<&Arc<TasksSnapshot>> {
        self.tasks.get(&id)
    }

    pub(super) fn pool(&self) -> &PoolSnapshot {
        &self.pool
    }

    pub(crate) fn store_error(&self) -> Option<&Unstored> {
        self.store_error.as_ref()
    }
}

pub(crate) struct SnapshotPublisher {
    latest: watch::Sender<Snapshot>,
    is_expired: bool,
    rest_until: Option<Instant>,
    /// The parts that clients wait to have renewed, and those clients.
    wanted: BTreeSet<Part>,
    waiters: Vec<Waiter>,
}

impl SnapshotPublisher {
    /// Its snapshot has no sweeps and no hosts until the first `publish`.
    pub(crate) fn new() -> Self {
        let pool = PoolSnapshot::empty().into();
        let empty = Snapshot { statuses: Arc::default(), tasks: BTreeMap::new(), pool, store_error: None };
        Self {
            latest: watch::Sender::new(empty),
            is_expired: true,
            rest_until: None,
            wanted: BTreeSet::new(),
            waiters: Vec::new(),
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Snapshot> {
        self.latest.subscribe()
    }

    pub(crate) fn expire(&mut self) {
        self.is_expired = true;
    }

    /// With very many hosts and sweeps, snapshots take long, and so become rarer.
    pub(crate) fn expire_if_affordable(&mut self) {
        self.is_expired |= self.rest_until.is_none_or(|until| until <= Instant::now());
    }

    pub(crate) fn want(&mut self, part: Part, waiter: Waiter) {
        self.wanted.insert(part);
        self.waiters.push(waiter);
    }

    /// Renews what has expired or is wanted. Call it just after a commit.
    pub(crate) fn publish(&mut self, view: &View) {
        let wanted = std::mem::take(&mut self.wanted);
        if self.is_expired {
            self.renew_all(view);
        } else {
            for part in wanted {
                self.renew(part, view);
            }
        }
        self.waiters.clear();
    }

    fn renew_all(&mut self, view: &View) {
        let began = Instant::now();
        let ids = view.sweeps.ids();
        let snapshot = Snapshot {
            statuses: Arc::new(ids.iter().filter_map(|&id| Some((id, live_status(view, id)?))).collect()),
            tasks: ids.iter().filter_map(|&id| Some((id, TasksSnapshot::of(view, id)?.into()))).collect(),
            pool: PoolSnapshot::of(view).into(),
            store_error: view.cx.journal.check().err(),
        };
        self.is_expired = false;
        // On a busy machine one snapshot can take long for no reason of its own.
        self.rest_until = Some(began + (began.elapsed() * REST_FOR_WORK).min(LONGEST_REST));
        self.latest.send_replace(snapshot);
    }

    fn renew(&self, part: Part, view: &View) {
        match part {
            Part::Tasks(id) => {
                // A sweep that begins or ends expires the whole snapshot, so only a live one can have changed.
                if let Some(tasks) = TasksSnapshot::of(view, id) {
                    self.latest.send_modify(|snapshot| drop(snapshot.tasks.insert(id, tasks.into())));
                }
            }
            Part::Pool => {
                let pool = PoolSnapshot::of(view);
                self.latest.send_modify(|snapshot| snapshot.pool = pool.into());
            }
        }
    }
}

pub struct Metrics {
    /// The live sweeps.
    pub sweeps: Vec<SweepStatus>,
    pub hosts: Vec<HostStatus>,
    /// Attempts since the service began, by outcome.
    pub ended: BTreeMap<String, u64>,
    /// The store cannot be written.
    pub is_troubled: bool,
}

pub fn metrics(service: &Service) -> Result<Metrics, ServiceError> {
    let snapshot = service.snapshot()?;
    Ok(Metrics {
        sweeps: snapshot.statuses.values().cloned().collect(),
        hosts: snapshot.pool.hosts.hosts.clone(),
        ended: snapshot.pool.ended_attempts.clone(),
        is_troubled: snapshot.store_error.is_some(),
    })
}
