//! From a task to the order for one attempt on one host.

use std::collections::BTreeMap;
use std::path::Path;

use super::inputs::{Inputs, not_outputs};
use crate::actuators::Workspace;
use crate::domain::{AttemptId, Bytes, Custody, FileRef, Host, Task, normalize};
use crate::protocol::{Input, Kind, Order, Source};
use crate::spec::Sweep;

/// Each of these libraries starts a thread for every core unless told otherwise.
const THREAD_LIMITS: [&str; 7] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
];

/// Where an attempt is to run.
pub(super) struct Site<'a> {
    pub(super) host: &'a Host,
    pub(super) workspace: &'a Workspace,
}

/// The snapshots that an order needs on the host's disk: each one's size, by hash.
pub(super) type Cargo = BTreeMap<String, Bytes>;

impl Site<'_> {
    pub(super) fn order(
        &self,
        attempt: AttemptId,
        task: &Task,
        cpus: u32,
        sweep: &Sweep,
        snapshots: &Inputs,
    ) -> Result<(Order, Cargo), String> {
        let is_real = |file: &&FileRef| !sweep.custody(task, file).is_some_and(Custody::only_orders);
        let (mut inputs, mut cargo) = (BTreeMap::new(), Cargo::new());
        for input in task.inputs.iter().filter(is_real) {
            if let Some(copy) = sweep
                .custody(task, input)
                .and_then(|file| self.copy_of(file))
                .filter(|_| !is_sent_on(sweep, task, input))
            {
                inputs.insert(input.path.clone(), Source::Link(copy));
                continue;
            }
            let found = snapshots.find(task, input)?;
            if found.is_empty() && task.wd.is_none() {
                return Err(format!("the input `{}` does not exist", input.path));
            }
            for item in not_outputs(&found, task) {
                let source = match item.kind {
                    Kind::Folder => Source::Folder,
                    Kind::File { size, executable } => {
                        cargo.insert(item.hash.clone(), size);
                        Source::Copy { from: format!("{}/{}", self.workspace.inputs, item.hash), executable }
                    }
                };
                inputs.insert(item.path.clone(), source);
            }
        }
        let folder = format!("{}/{}", self.workspace.session, attempt.0);
        let own = [
            ("GLEANER_TASK", task.name.clone()),
            ("GLEANER_HOST", self.host.name.clone()),
            ("GLEANER_CPUS", cpus.to_string()),
        ];
        let params = task.params.iter().map(|(name, value)| (Task::variable_for(name), value.clone()));
        let order = Order {
            attempt,
            cwd: self.working_folder(task, &folder),
            folder,
            argv: task.argv.clone(),
            env: own
                .map(|(name, value)| (name.into(), value))
                .into_iter()
                .chain(params)
                .chain(task.env.clone())
                .collect(),
            default_env: THREAD_LIMITS.map(|name| (name.into(), cpus.to_string())).into(),
            inputs: inputs.into_iter().map(|(path, source)| Input { path, source }).collect(),
            outputs: task.outputs.iter().filter(is_real).cloned().collect(),
            stdin: task.stdin.clone(),
            stdout: task.stdout.clone(),
            stderr: task.stderr.clone(),
            timeout: task.timeout,
            cpus,
        };
        Ok((order, cargo))
    }

    fn working_folder(&self, task: &Task, folder: &str) -> String {
        let Some(wd) = &task.wd else {
            // Deep enough that paths which begin with `..` stay inside the attempt's folder.
            let climbs = |file: &FileRef| file.path.split('/').take_while(|&part| part == "..").count();
            let depth = task.inputs.iter().chain(&task.outputs).map(climbs).max().unwrap_or(0);
            return format!("{folder}/task{}", "/_".repeat(depth));
        };
        let path = match wd.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Path::new(&self.workspace.home).join(rest.trim_start_matches('/')),
            None => task.base.join(wd),
        };
        normalize(&path).display().to_string()
    }

    /// Where the file's `<copy>` on this host's disk is.
    pub(super) fn copy_of(&self, file: &Custody) -> Option<String> {
        let path = file.copy_on(&self.host.disk.as_ref()?.name)?;
        let folder = self.workspace.datadir.as_ref().unwrap_or(&self.workspace.home);
        Some(normalize(&Path::new(folder).join(path)).display().to_string())
    }
}

/// A copy of a file that this sweep writes may be out of date, so the new one is sent if it may be.
fn is_sent_on(sweep: &Sweep, task: &Task, input: &FileRef) -> bool {
    sweep.is_product(task, input) && sweep.custody(task, input).is_none_or(|file| file.transfer)
}
