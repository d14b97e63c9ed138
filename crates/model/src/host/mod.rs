//! Hosts and disks, as the user described them.

mod batch;
mod credential;
mod hours;
mod zone;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use batch::{BatchBacklog, BatchQueue, BatchSystem, PilotSize, usable_walltime};
pub use credential::Credential;
pub use hours::{Hours, WeeklyWindow};
use serde::{Deserialize, Serialize};
pub use zone::{ClockChange, Zone};

use crate::{Bytes, Formula, History, Link, Monitor, OwnerLoad, Resource, Seconds, Speed, Value};

/// A host as it was declared. A declared value wins over a measured one, so each is `None` unless the user gave it.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub access: Access,
    /// The host's batch queue. With one, `access` leads to a login host, and tasks run only in the queue's jobs.
    pub batch: Option<BatchQueue>,
    pub disk: Option<Disk>,
    pub cpus: Option<u32>,
    /// This batch host's `cpus` is only a default, so it uses all that its jobs are granted beyond that.
    pub takes_grants: bool,
    pub cores: Option<u32>,
    pub speed: Option<Speed>,
    pub memory: Option<Bytes>,
    /// How many GPUs guests may use.
    pub gpus: Option<u32>,
    pub attributes: BTreeMap<String, Value>,
    /// Which tasks the host takes, if not all.
    pub accepts: Option<Formula>,
    /// The counted resources that are valid on this host.
    pub resources: Vec<Resource>,
    /// Shell text that prepares the tasks' environment.
    pub setup: Option<String>,
    pub lease: Option<Seconds>,
    /// When the host takes guests, if not always.
    pub hours: Option<Hours>,
    /// The zone of the owners' habits: the host's own if it was declared, and otherwise the submitter's.
    pub zone: Zone,
    /// Memory that guests must leave available.
    pub reserve: Option<Bytes>,
    /// An agent binary built for this host.
    pub agent: Option<PathBuf>,
    pub owners: Option<OwnerLoad>,
    pub trace: Option<History>,
    /// The sources of the host's load history. A host that has some is still contacted, for its size and speed.
    pub monitors: Vec<Monitor>,
    /// Why gleaner cannot use this host as it is described.
    pub unusable: Option<String>,
}

impl Host {
    /// The `lease` of a host that declares none.
    pub const USUAL_LEASE: Seconds = Seconds::DAY;

    pub fn local() -> Self {
        Self { name: "local".into(), ..Self::default() }
    }

    /// The names that monitoring may know the host by: its id, and then its ssh server, unless that is only a login
    /// host.
    pub fn names(&self) -> Vec<String> {
        let server = match &self.access {
            Access::Ssh(ssh) if self.batch.is_none() => ssh.server.rsplit('@').next(),
            _ => None,
        };
        [self.name.as_str()].into_iter().chain(server).map(String::from).collect()
    }

    /// How many CPUs guests may use. `usable` is how many the host was found to have for this account.
    pub fn slots(&self, usable: Option<u32>) -> u32 {
        self.cpus.or(self.cores).or(usable).unwrap_or(1).max(1)
    }

    /// Whether the host's load is given, so that forecasts and plans need not contact it.
    pub fn is_described(&self) -> bool {
        self.owners.is_some() || self.trace.is_some()
    }
}

/// How to get a shell on a host. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Access {
    #[default]
    Local,
    Ssh(Ssh),
    Command {
        prefix: Vec<String>,
    },
}

impl Access {
    /// Access to a server with no options, as `--hosts` gives it.
    pub fn ssh(server: &str) -> Self {
        Self::Ssh(Ssh { server: server.into(), ..Ssh::default() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ssh {
    pub server: String,
    pub account: Option<String>,
    pub port: Option<u16>,
    pub config: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub name: String,
    /// A folder on the hosts, absolute or under their home.
    pub datadir: Option<String>,
    /// Where to send large files, if not to the host that needs them.
    pub scp: Option<Ssh>,
    pub link: Link,
    /// The most that the disk's cache of inputs keeps.
    pub cache: Option<Bytes>,
}
