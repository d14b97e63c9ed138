//! Tasks' software environments, from the files here to a build on each host's disk.
//!
//! `files` takes an environment's files as the sweep's inputs are taken, and gives their state for provenance. While a
//! sweep is admitted on a host, `builder` finds or makes a build there from a `parcel` of those files. An order then
//! enters the build through its launcher, which `built` gives. What happens on the host is in `shell/`, so it is the
//! same with an agent and without. Start reading at [`EnvironmentBuilder::build_all`], and then `shell/builds.sh`.

mod builder;
mod built;
mod files;
mod parcel;
mod replies;

pub(crate) use builder::{BuildWatch, EnvironmentBuilder};
pub(crate) use built::BuiltEnvironments;
pub(crate) use files::{environment_part, is_environment_key, take_environments};
use gleaner_protocol::Request;
use gleaner_protocol::shell::call;
use gleaner_transport::Workspace;

const BUILDS_SH: &str = include_str!("shell/builds.sh");
const FOLDER_NAME: &str = "environments";

/// The command that calls a function of `builds.sh`.
fn command<'a>(function: &'a str, arguments: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    ["sh", "-c", BUILDS_SH, "sh", function].into_iter().chain(arguments).map(String::from).collect()
}

/// The same as a request, for a function that needs nothing from `setup`.
fn request(function: &str, argument: &str) -> Request {
    Request::Execute(call("", command(function, [argument])))
}

/// The folder of all environments on the workspace's disk.
fn environments_folder(workspace: &Workspace) -> String {
    format!("{}/{FOLDER_NAME}", workspace.root)
}

/// The request that empties a folder of environments but for those in use. `None` if it is another kind of folder.
pub(crate) fn request_to_clean(folder: &str) -> Option<Request> {
    (folder.rsplit('/').next() == Some(FOLDER_NAME)).then(|| request("clean_environments", folder))
}
