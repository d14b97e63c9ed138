//! Hosts and disks, as the user described them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{BatchQueue, Bytes, Formula, History, Hours, Link, Monitor, OwnerLoad, Resource, Seconds, Speed, Value};

/// A declared value wins over a measured one, so each is `None` unless the user gave it.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub access: Access,
    /// With one, `access` leads to a login host, and tasks run only in the queue's jobs.
    pub batch: Option<BatchQueue>,
    pub disk: Option<Disk>,
    pub cpus: Option<u32>,
    pub cores: Option<u32>,
    pub speed: Option<Speed>,
    pub memory: Option<Bytes>,
    /// How many guests may use.
    pub gpus: Option<u32>,
    pub attributes: BTreeMap<String, Value>,
    /// The tasks that it takes, if not all.
    pub accepts: Option<Formula>,
    /// Those that are valid on it.
    pub resources: Vec<Resource>,
    /// Shell text that prepares the tasks' environment.
    pub setup: Option<String>,
    pub lease: Option<Seconds>,
    /// When it takes guests, if not always.
    pub hours: Option<Hours>,
    /// Memory that guests must leave available.
    pub reserve: Option<Bytes>,
    /// An agent binary built for this host.
    pub agent: Option<PathBuf>,
    pub owners: Option<OwnerLoad>,
    pub trace: Option<History>,
    /// Sources of its history. Such a host is still contacted, for its size and speed.
    pub monitors: Vec<Monitor>,
    /// Why gleaner cannot use this host as it is described.
    pub unusable: Option<String>,
}

impl Host {
    pub fn local() -> Self {
        Self { name: "local".into(), ..Self::default() }
    }

    /// Its id, and then the name of its ssh server, unless that is only a login host.
    pub fn names(&self) -> Vec<String> {
        let server = match &self.access {
            Access::Ssh(ssh) if self.batch.is_none() => ssh.server.rsplit('@').next(),
            _ => None,
        };
        [self.name.as_str()].into_iter().chain(server).map(String::from).collect()
    }

    /// How many CPUs guests may use, where so many were found usable.
    pub fn slots(&self, usable: Option<u32>) -> u32 {
        self.cpus.or(self.cores).or(usable).unwrap_or(1).max(1)
    }

    /// Its load is given, so forecasts and plans need not contact it.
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
    /// As `--hosts` gives it, with no options.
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
    /// The most that its cache keeps.
    pub cache: Option<Bytes>,
}
