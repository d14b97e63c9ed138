//! The builds of a sweep's environments on one host, and how an attempt enters one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Subject, Task};
use gleaner_protocol::{InputSource, Order};
use gleaner_spec::EnvironmentKind;
use gleaner_transport::Workspace;

/// Hosts that differ in many packages are told by the first few.
const PACKAGES_NAMED: usize = 3;

/// Each build, by its tasks' folder and their `environment` as it was written.
#[derive(Default)]
pub(crate) struct BuiltEnvironments(BTreeMap<(Arc<Path>, Option<String>), BuiltEnvironment>);

pub(super) struct BuiltEnvironment {
    pub(super) name: String,
    pub(super) kind: EnvironmentKind,
    /// The build's folder on the host.
    pub(super) folder: String,
    /// What it puts on the `PATH`, and each package's version. Neither is known of an image.
    pub(super) programs: BTreeSet<String>,
    pub(super) packages: BTreeMap<String, String>,
}

impl BuiltEnvironments {
    /// Adds the build for this task, and for all that name the same environment.
    pub(super) fn insert(&mut self, task: Task, built: BuiltEnvironment) {
        self.0.insert((task.base, task.environment), built);
    }

    /// Makes the order for an attempt of the task run in its environment, if it has one.
    pub(crate) fn enter(&self, order: &mut Order, task: &Task, workspace: &Workspace) {
        let Some(built) = self.0.get(&(task.base.clone(), task.environment.clone())) else { return };
        // The environment's part of the provenance stands for its programs. The host would find its own in their place.
        order.subjects.retain(|subject| match subject {
            Subject::Program { name, .. } if built.kind.is_image() => name.contains('/'),
            Subject::Program { name, search: None } => !built.programs.contains(name),
            Subject::Variable(name) => !["VIRTUAL_ENV", "CONDA_PREFIX"].contains(&name.as_str()),
            _ => true,
        });
        let own_variables = Vec::from_iter(task.env.iter().map(|(name, _)| name.as_str())).join(" ");
        let mut launcher = vec!["/bin/sh".into(), format!("{}/run", built.folder), built.name.clone(), own_variables];
        if built.kind.is_image() {
            launcher.extend(order.gpus.map(|_| "--nv".into()));
            launcher.extend(folders_to_mount(order, workspace).into_iter().map(mount_option));
        }
        launcher.push("--".into());
        order.launcher = launcher;
    }

    /// For each environment whose packages have other versions in `other`: its name, and the versions here and there.
    pub(crate) fn differences(&self, other: &Self) -> Vec<(&str, [String; 2])> {
        let mut found = Vec::new();
        for (own, other) in self.0.iter().filter_map(|(key, own)| Some((own, other.0.get(key)?))) {
            let differs = |name: &&String| other.packages.get(*name).is_some_and(|it| *it != own.packages[*name]);
            let names = Vec::from_iter(own.packages.keys().filter(differs).take(PACKAGES_NAMED));
            let listed = |built: &BuiltEnvironment| {
                Vec::from_iter(names.iter().map(|&name| format!("{name} {}", built.packages[name]))).join(", ")
            };
            if !names.is_empty() {
                found.push((own.name.as_str(), [listed(own), listed(other)]));
            }
        }
        found
    }
}

/// The paths on the host that the task's files are in, none of which is inside another.
fn folders_to_mount<'a>(order: &'a Order, workspace: &'a Workspace) -> Vec<&'a str> {
    let linked = order.inputs.iter().filter_map(|input| match &input.source {
        InputSource::Link(target) => Some(target),
        _ => None,
    });
    let all = BTreeSet::from_iter([&workspace.root, &order.cwd].into_iter().chain(&workspace.datadir).chain(linked));
    let mut outermost: Vec<&str> = Vec::new();
    for path in all {
        if !outermost.iter().any(|outer| Path::new(path).starts_with(outer)) {
            outermost.push(path);
        }
    }
    outermost
}

/// `--bind` cannot take a path with a comma or a colon. This option's value is a line of CSV.
fn mount_option(path: &str) -> String {
    let path = path.replace('"', "\"\"");
    format!("--mount=type=bind,\"source={path}\",\"destination={path}\"")
}
