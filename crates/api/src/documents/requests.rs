//! What clients send.

use std::collections::BTreeMap;

use gleaner_spec::{ClientLookups, CommandLine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SharingChange;

/// Tasks and hosts: XML, XML files and flags, which merge.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    pub xml: Option<String>,
    /// XML files that come with the request. Files of those names in `folder` are never read in their place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub documents: Vec<NamedText>,
    /// XML files, relative to `folder`.
    pub files: Vec<String>,
    pub flags: CommandLine,
    /// Where paths are relative to, and outputs go: an absolute path on the service's machine, or the name of an uploaded folder.
    pub folder: Option<String>,
    /// Texts that stand in for files, by path.
    pub texts: BTreeMap<String, String>,
    /// For `${NAME}`, ssh, and tasks on the service's machine. By default, the service's own.
    pub environment: Option<BTreeMap<String, String>>,
    /// What a command with `--server` has looked up on its own machine. `folder` is then in that machine's mirror.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<ClientLookups>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedText {
    /// A file's name, without a folder. Messages give it with a hash of the text, as in `sweep.xml (3fa9c1)`.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submission {
    pub sweep: Origin,
    /// If a live sweep has this name, the tasks are added to it.
    pub name: Option<String>,
    pub policy: Option<String>,
    pub model: Option<String>,
    /// Seconds of search for a plan.
    #[schema(minimum = 0, maximum = 600)]
    pub budget: Option<f64>,
    pub seed: Option<u64>,
    /// Such as `8h`, `fri 17:00` or ISO 8601.
    pub deadline: Option<String>,
    /// For a deadline that is a time of day, as in `Europe/Paris`. By default, that of the environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    pub frugal: bool,
    pub sharing: SharingChange,
    /// Run tasks again even if they are done.
    pub rerun: bool,
    /// Run only these again, with the tasks that read their outputs. It takes the place of `rerun`.
    pub rerun_only: Selection,
    /// Whether finished tasks run again if what they ran with has changed. Without it, such a change is an error.
    pub rerun_changed: Option<bool>,
    /// Outputs may replace the files that are in their way now, even if gleaner did not write them.
    pub force: bool,
    /// Run only so many tasks, spread over the parameters.
    pub pilot: Option<u32>,
    /// Stop once so many tasks have failed, or with 0 never. By default, it stops if its first tasks all fail alike.
    pub max_fails: Option<u32>,
    /// End the sweep when no host can run what is left, and do not wait for one.
    pub attended: bool,
    /// Another sweep is likely to follow at once, so hosts stay connected for at least ten seconds after this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more_follow: bool,
    /// Shell text to run when the sweep ends or its deadline comes into doubt.
    pub notify: Option<String>,
    /// A URL to post to on those occasions.
    pub webhook: Option<String>,
}

impl Submission {
    /// Whether every task is to run again.
    pub fn reruns_all(&self) -> bool {
        self.rerun && self.rerun_only == Selection::default()
    }
}

/// A task has to match each part that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Any of these ids.
    pub tasks: Vec<String>,
    /// Each is `NAME=VALUE`. Values for one name are alternatives.
    pub r#where: Vec<String>,
    /// Any of these.
    pub groups: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    pub select: Selection,
    /// In place of the one that the sweep was submitted with.
    pub environment: Option<BTreeMap<String, String>>,
    /// These three are as in a submission.
    pub rerun_changed: Option<bool>,
    pub force: bool,
    pub max_fails: Option<u32>,
}

/// What is not given stays as it is.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsChange {
    /// As in a submission, or `none`.
    pub deadline: Option<String>,
    /// For a time of day, as the variable `TZ` would name it. By default, the service's own.
    pub zone: Option<String>,
    /// As in a submission.
    pub max_fails: Option<u32>,
    /// The tasks that the fields below are for. By default, all that the sweep has now.
    pub select: Selection,
    /// Such as `2h`, `5x` or `none`. It holds for attempts that are running too.
    pub timeout: Option<String>,
    pub retries: Option<u32>,
    /// Such as `8G`.
    pub memory: Option<String>,
    /// Among the sweep's own tasks, the highest goes first.
    pub priority: Option<i32>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pause {
    /// Also end the running attempts, with a checkpoint where they can give one.
    pub now: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Also move its running tasks, or give them up if it is out of reach.
    pub now: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostsToAdd {
    pub hosts: Origin,
    /// Give them to this live sweep alone, and not to the pool.
    pub sweep: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Clean {
    /// Only what this sweep has kept.
    pub sweep: Option<String>,
    /// Also empty each disk's cache of inputs. Live sweeps keep what they have.
    pub cache: bool,
    /// Also remove the long logs of tasks that count as done. Those that declare no output then have to run again.
    pub logs: bool,
    /// For ssh. By default, the service's own.
    pub environment: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// Only if the service was started on demand, and has nothing to do.
    pub if_idle: bool,
}
