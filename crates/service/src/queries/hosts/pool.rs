//! The part of the snapshot that all sweeps have in common: the hosts, their load, and who has which share of them.

use std::collections::BTreeMap;

use gleaner_api::documents::{Head, HostList, Queue};

use super::host_status::host_list;
use super::load::{Guest, running_guests};
use super::roster::Roster;
use crate::queries::View;
use crate::queries::queue_position::queue_document;
use crate::queries::snapshot::Part;
use crate::{Service, ServiceError, now};

pub(crate) struct PoolSnapshot {
    pub(in crate::queries) hosts: HostList,
    pub(in crate::queries) queue: Queue,
    pub(in crate::queries) roster: Roster,
    pub(in crate::queries) guests: Vec<Guest>,
    /// Attempts since the service began, by outcome.
    pub(in crate::queries) ended_attempts: BTreeMap<String, u64>,
}

impl PoolSnapshot {
    pub(in crate::queries) fn empty() -> Self {
        let head = Head::at(now());
        Self {
            hosts: HostList { head, hosts: Vec::new() },
            queue: Queue { head, sweeps: Vec::new(), accounts: Vec::new(), reservations: Vec::new() },
            roster: Roster::default(),
            guests: Vec::new(),
            ended_attempts: BTreeMap::new(),
        }
    }

    pub(in crate::queries) fn of(view: &View) -> Self {
        Self {
            hosts: host_list(view),
            queue: queue_document(view),
            roster: Roster::of(view),
            guests: running_guests(view),
            ended_attempts: view.attempts.ended_counts().clone(),
        }
    }
}

pub async fn hosts(service: &Service) -> Result<HostList, ServiceError> {
    Ok(service.recent_snapshot(Part::Pool).await?.pool().hosts.clone())
}

pub async fn queue(service: &Service) -> Result<Queue, ServiceError> {
    Ok(service.recent_snapshot(Part::Pool).await?.pool().queue.clone())
}
