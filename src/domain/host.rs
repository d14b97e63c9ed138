//! Hosts and disks, as the user described them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Bytes, Formula, History, Hours, Link, Monitor, Owners, Resource, Seconds, Speed, Value};

/// A declared value wins over a measured one, so each is `None` unless the user gave it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) access: Access,
    pub(crate) disk: Option<Disk>,
    pub(crate) cpus: Option<u32>,
    pub(crate) cores: Option<u32>,
    pub(crate) speed: Option<Speed>,
    pub(crate) memory: Option<Bytes>,
    /// How many guests may use.
    pub(crate) gpus: Option<u32>,
    pub(crate) attributes: BTreeMap<String, Value>,
    /// The tasks that it takes, if not all.
    pub(crate) accepts: Option<Formula>,
    /// Those that are valid on it.
    pub(crate) resources: Vec<Resource>,
    /// Shell text that prepares the tasks' environment.
    pub(crate) setup: Option<String>,
    pub(crate) lease: Option<Seconds>,
    /// When it takes guests, if not always.
    pub(crate) hours: Option<Hours>,
    /// Memory that guests must leave available.
    pub(crate) reserve: Option<Bytes>,
    /// An agent binary built for this host.
    pub(crate) agent: Option<PathBuf>,
    pub(crate) owners: Option<Owners>,
    pub(crate) trace: Option<History>,
    /// Sources of its history. Such a host is still contacted, for its size and speed.
    pub(crate) monitors: Vec<Monitor>,
    /// Why gleaner cannot use this host as it is described.
    pub(crate) unusable: Option<String>,
}

impl Host {
    pub(crate) fn local() -> Self {
        Self { name: "local".into(), ..Self::default() }
    }

    /// Its id, and then the name of its ssh server.
    pub(crate) fn names(&self) -> Vec<String> {
        let server = match &self.access {
            Access::Ssh(ssh) => ssh.server.rsplit('@').next(),
            _ => None,
        };
        [self.name.as_str()].into_iter().chain(server).map(String::from).collect()
    }

    /// How many CPUs guests may use, where so many were found usable.
    pub(crate) fn slots(&self, usable: Option<u32>) -> u32 {
        self.cpus.or(self.cores).or(usable).unwrap_or(1).max(1)
    }

    /// Its load is given, so forecasts and plans need not contact it.
    pub(crate) fn is_described(&self) -> bool {
        self.owners.is_some() || self.trace.is_some()
    }
}

/// How to get a shell on a host. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Access {
    #[default]
    Local,
    Ssh(Ssh),
    Command {
        prefix: Vec<String>,
    },
}

impl Access {
    /// As `--hosts` gives it, with no options.
    pub(crate) fn ssh(server: &str) -> Self {
        Self::Ssh(Ssh { server: server.into(), ..Ssh::default() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ssh {
    pub(crate) server: String,
    pub(crate) account: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) config: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    pub(crate) name: String,
    /// A folder on the hosts, absolute or under their home.
    pub(crate) datadir: Option<String>,
    /// Where to send large files, if not to the host that needs them.
    pub(crate) scp: Option<Ssh>,
    pub(crate) link: Link,
    /// The most that its cache keeps.
    pub(crate) cache: Option<Bytes>,
}
