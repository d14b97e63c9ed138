//! From a task to the order for one attempt on one host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cargo::{Cargo, Piece};
use super::checkpoints::{self, Saved};
use super::edition::Edition;
use super::inputs::{Item, not_outputs};
use super::intermediates::{self, Intermediate};
use crate::actuators::Workspace;
use crate::dispatch::Ticket;
use crate::domain::{AttemptId, Custody, FileRef, Gpus, Host, Task, normalize};
use crate::protocol::{Input, Kind, Order, Source};
use crate::spec::Sweep;
use crate::store::Store;

/// Where an attempt is to run.
pub(super) struct Site<'a> {
    pub(super) host: &'a Host,
    pub(super) workspace: &'a Workspace,
    pub(super) store: &'a Store,
}

impl Site<'_> {
    pub(super) fn order(
        &self,
        attempt: AttemptId,
        ticket: &Ticket,
        task: &Task,
        edition: &Edition,
        saved: Option<&Saved>,
    ) -> Result<(Order, Cargo), String> {
        let Edition { sweep, inputs: snapshots, scratch, .. } = edition;
        let (needs, digest) = (
            &sweep.workload.demand(ticket.task).needs,
            blake3::Hash::from(snapshots.digest(sweep, task, self.store)?).to_string(),
        );
        let is_real = |file: &&FileRef| !sweep.custody(task, file).is_some_and(Custody::only_orders);
        let (mut inputs, mut cargo) = (BTreeMap::new(), Cargo::new());
        for input in task.inputs.iter().filter(is_real) {
            if let Some(copy) = sweep
                .custody(task, input)
                .and_then(|file| {
                    copy_of(file, self.host, self.workspace.datadir.as_ref().unwrap_or(&self.workspace.home))
                })
                .filter(|_| !is_sent_on(sweep, task, input))
            {
                inputs.insert(input.path.clone(), Source::Link(copy));
                continue;
            }
            let found = snapshots.find(task, input)?;
            let remote = intermediates::find(input, task, edition, self.store).map_err(|error| error.to_string())?;
            if found.is_empty() && remote.is_empty() && task.wd.is_none() {
                return Err(format!("the input `{}` does not exist", input.path));
            }
            inputs.extend(
                not_outputs(&found, task).map(|item| self.load(item, scratch.snapshots(), None, None, &mut cargo)),
            );
            for (item, whole, path) in
                remote.into_iter().filter(|(_, whole, _)| whole.maker != edition.identities.of(ticket.task))
            {
                let maker = whole.attempt;
                inputs.extend([self.load(&item, scratch.relayed(maker), Some(maker), Some((whole, path)), &mut cargo)]);
            }
        }
        // A checkpoint that was made from other inputs is of no use.
        let is_declared =
            |item: &Item| task.checkpoint.iter().flat_map(|it| &it.files).any(|file| file.covers(&item.path));
        if let Some(saved) = saved.filter(|saved| saved.digest == digest && saved.items.iter().all(is_declared)) {
            inputs.extend(saved.items.iter().map(|item| {
                self.load(
                    item,
                    checkpoints::folder(self.store.home(), saved.attempt),
                    Some(saved.attempt),
                    None,
                    &mut cargo,
                )
            }));
        }
        let folder = format!("{}/{}", self.workspace.session, attempt.0);
        let own = [
            ("GLEANER_TASK", task.name.clone()),
            ("GLEANER_HOST", self.host.name.clone()),
            ("GLEANER_CPUS", needs.cpus.to_string()),
        ];
        let params = task.params.iter().map(|(name, value)| (Task::variable_for(name), value.clone()));
        let order = Order {
            attempt,
            sweep: edition.id,
            slots: ticket.slots,
            limit: ticket.slots,
            is_urgent: ticket.is_urgent,
            cwd: self.working_folder(task, &folder),
            folder,
            argv: task.argv.clone(),
            env: own
                .map(|(name, value)| (name.into(), value))
                .into_iter()
                .chain(params)
                .chain(task.env.clone())
                .collect(),
            inputs: inputs.into_iter().map(|(path, source)| Input { path, source }).collect(),
            outputs: task.outputs.iter().filter(is_real).cloned().collect(),
            stdin: task.stdin.clone(),
            stdout: task.stdout.clone(),
            stderr: task.stderr.clone(),
            timeout: task.timeout,
            expected: None,
            lease: None,
            cpus: needs.cpus,
            gpus: Some(sweep.workload.gpus(ticket.task)).filter(|&gpus| gpus != Gpus::NONE),
            allowed_gpus: None,
            memory: needs.memory,
            checkpoint: task.checkpoint.clone(),
            digest,
        };
        Ok((order, cargo))
    }

    fn load(
        &self,
        item: &Item,
        from: PathBuf,
        maker: Option<AttemptId>,
        remote: Option<(Arc<Intermediate>, String)>,
        cargo: &mut Cargo,
    ) -> (String, Source) {
        let Kind::File { size, executable } = item.kind else { return (item.path.clone(), Source::Folder) };
        // What an attempt has made has a folder of its own, so that it can go before the sweep ends.
        let folder = maker.map(|maker| format!("{}/", maker.0)).unwrap_or_default();
        let (name, hash) = (folder + &item.hash, item.hash.clone());
        let source = Source::Copy { from: format!("{}/{name}", self.workspace.inputs), executable };
        cargo.insert(name, Piece { local: from.join(&hash), hash, size, is_lasting: maker.is_none(), remote });
        (item.path.clone(), source)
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
}

/// Where the file's `<copy>` on this host's disk is, if the user keeps files in `folder` there.
pub(super) fn copy_of(file: &Custody, host: &Host, folder: &str) -> Option<String> {
    let path = file.copy_on(&host.disk.as_ref()?.name)?;
    Some(normalize(&Path::new(folder).join(path)).display().to_string())
}

/// A copy of a file that this sweep writes may be out of date, so the new one is sent if it may be.
fn is_sent_on(sweep: &Sweep, task: &Task, input: &FileRef) -> bool {
    sweep.is_product(task, input) && sweep.custody(task, input).is_none_or(|file| file.transfer)
}
