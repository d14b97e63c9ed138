//! What clients send.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SharingChange;
use crate::spec::CommandLine;

/// Tasks and hosts: XML, XML files and flags, which merge.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Origin {
    pub(crate) xml: Option<String>,
    /// XML files, relative to `folder`.
    pub(crate) files: Vec<String>,
    pub(crate) flags: CommandLine,
    /// Where paths are relative to, and outputs go: an absolute path on the service's machine, or the name of an uploaded folder.
    pub(crate) folder: Option<String>,
    /// Texts that stand in for files, by path.
    pub(crate) texts: BTreeMap<String, String>,
    /// For `${NAME}`, ssh, and tasks on the service's machine. By default, the service's own.
    pub(crate) environment: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Submission {
    pub(crate) sweep: Origin,
    /// If a live sweep has this name, the tasks are added to it.
    pub(crate) name: Option<String>,
    pub(crate) policy: Option<String>,
    pub(crate) model: Option<String>,
    /// Seconds of search for a plan.
    #[schema(minimum = 0, maximum = 600)]
    pub(crate) budget: Option<f64>,
    pub(crate) seed: Option<u64>,
    /// Such as `8h`, `fri 17:00` or ISO 8601.
    pub(crate) deadline: Option<String>,
    pub(crate) frugal: bool,
    pub(crate) sharing: SharingChange,
    /// Run tasks again even if they are done.
    pub(crate) rerun: bool,
    /// Whether finished tasks run again if what they ran with has changed. Without it, such a change is an error.
    pub(crate) rerun_changed: Option<bool>,
    /// Outputs may replace the files that are in their way now, even if gleaner did not write them.
    pub(crate) force: bool,
    /// Run only so many tasks, spread over the parameters.
    pub(crate) pilot: Option<u32>,
    /// End the sweep when no host can run what is left, and do not wait for one.
    pub(crate) attended: bool,
    /// Shell text to run when the sweep ends or its deadline comes into doubt.
    pub(crate) notify: Option<String>,
    /// A URL to post to on those occasions.
    pub(crate) webhook: Option<String>,
}

/// A task has to match each part that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Selection {
    /// Any of these ids.
    pub(crate) tasks: Vec<String>,
    /// Each is `NAME=VALUE`. Values for one name are alternatives.
    pub(crate) r#where: Vec<String>,
    /// Any of these.
    pub(crate) groups: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retry {
    pub(crate) select: Selection,
    /// In place of the one that the sweep was submitted with.
    pub(crate) environment: Option<BTreeMap<String, String>>,
    /// These two are as in a submission.
    pub(crate) rerun_changed: Option<bool>,
    pub(crate) force: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Pause {
    /// Also end the running attempts, with a checkpoint where they can give one.
    pub(crate) now: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Drain {
    /// Also move its running tasks, or give them up if it is out of reach.
    pub(crate) now: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HostsToAdd {
    pub(crate) hosts: Origin,
    /// Give them to this live sweep alone, and not to the pool.
    pub(crate) sweep: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Clean {
    /// Only what this sweep has kept.
    pub(crate) sweep: Option<String>,
    /// Also empty each disk's cache of inputs. Live sweeps keep what they have.
    pub(crate) cache: bool,
    /// Also remove the long logs of tasks that count as done. Those that declare no output then have to run again.
    pub(crate) logs: bool,
    /// For ssh. By default, the service's own.
    pub(crate) environment: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Shutdown {
    /// Only if the service was started on demand, and has nothing to do.
    pub(crate) if_idle: bool,
}
