//! The snapshot: how the live sweeps and the hosts stood a moment ago, for clients that must not wait for the loop.
//!
//! The loop publishes it before it replies to a change, when a sweep ends, and at its ticks, but never for each task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_api::documents::{HostStatus, SweepStatus};
use gleaner_model::SweepId;
use tokio::sync::watch;

use super::View;
use super::host_status::host_list;
use super::status::live_status;
use crate::{Service, ServiceError, Unstored};

/// How long the loop goes without a routine snapshot, in multiples of the time that the last one took.
const REST_FOR_WORK: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct StatusSnapshot {
    sweeps: BTreeMap<SweepId, SweepStatus>,
    hosts: Vec<HostStatus>,
    ended_attempts: BTreeMap<String, u64>,
    store_error: Option<Unstored>,
}

impl StatusSnapshot {
    /// `None` unless the sweep was live.
    pub(super) fn sweep(&self, id: SweepId) -> Option<&SweepStatus> {
        self.sweeps.get(&id)
    }

    pub(crate) fn store_error(&self) -> Option<&Unstored> {
        self.store_error.as_ref()
    }
}

#[derive(Default)]
pub(crate) struct SnapshotPublisher {
    latest: watch::Sender<Arc<StatusSnapshot>>,
    is_expired: bool,
    rest_until: Option<Instant>,
}

impl SnapshotPublisher {
    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<StatusSnapshot>> {
        self.latest.subscribe()
    }

    /// Whether a new snapshot is to follow the next commit.
    pub(crate) fn is_expired(&self) -> bool {
        self.is_expired
    }

    pub(crate) fn expire(&mut self) {
        self.is_expired = true;
    }

    /// With very many hosts and sweeps, snapshots take long, and so become rarer.
    pub(crate) fn expire_if_affordable(&mut self) {
        self.is_expired |= self.rest_until.is_none_or(|until| until <= Instant::now());
    }

    pub(crate) fn publish(&mut self, view: &View) {
        let began = Instant::now();
        let snapshot = StatusSnapshot {
            sweeps: view.sweeps.ids().into_iter().filter_map(|id| Some((id, live_status(view, id)?))).collect(),
            hosts: host_list(view).hosts,
            ended_attempts: view.attempts.ended_counts().clone(),
            store_error: view.cx.journal.check().err(),
        };
        self.is_expired = false;
        // On a busy machine one snapshot can take long for no reason of its own.
        self.rest_until = Some(began + (began.elapsed() * REST_FOR_WORK).min(LONGEST_REST));
        self.latest.send_replace(snapshot.into());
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
        sweeps: snapshot.sweeps.values().cloned().collect(),
        hosts: snapshot.hosts.clone(),
        ended: snapshot.ended_attempts.clone(),
        is_troubled: snapshot.store_error.is_some(),
    })
}
