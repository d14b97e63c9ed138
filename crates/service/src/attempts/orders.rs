//! From a task to the order for one attempt on one host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{AttemptId, FilePlacement, FileRef, Gpus, Host, Subject, Task, normalize};
use gleaner_protocol::{EntryKind, Input, InputSource, Order};
use gleaner_scheduler::dispatch::Assignment;
use gleaner_spec::Sweep;
use gleaner_store::Store;
use gleaner_transport::Workspace;

use crate::attempts::checkpoints::{self, Saved};
use crate::data::gather::{Lack, Reader};
use crate::data::host_cache::{Cargo, Piece};
use crate::data::inputs::{Item, not_outputs};
use crate::data::intermediates::{self, Intermediate};
use crate::data::virtual_environments;
use crate::provenance::{digest_of_format_2, inputs_digest, known_parts, named_by};
use crate::submit::version::SweepVersion;

/// Where an attempt is to run.
pub(crate) struct Site<'a> {
    pub(crate) host: &'a Host,
    pub(crate) workspace: &'a Workspace,
    pub(crate) store: &'a Store,
}

/// What an attempt is given, by its path in the task's folder, and what its host is to look at.
struct Load {
    sources: BTreeMap<String, InputSource>,
    cargo: Cargo,
    subjects: BTreeSet<Subject>,
}

impl Site<'_> {
    pub(crate) fn order(
        &self,
        attempt: AttemptId,
        ticket: &Assignment,
        task: &Task,
        edition: &SweepVersion,
        saved: Option<&Saved>,
    ) -> Result<(Order, Cargo), Lack> {
        let (sweep, loaded) = (&edition.sweep, edition.loaded());
        let reader = Reader { loaded: &loaded, store: self.store, inputs: &edition.inputs, id: ticket.task, task };
        let needs = &sweep.workload.demand(ticket.task).needs;
        let provenance = known_parts(&reader, self.host)?;
        let digest = inputs_digest(&provenance);
        let named = named_by(task, self.host.setup.as_deref());
        let mut load = Load { sources: BTreeMap::new(), cargo: Cargo::new(), subjects: named.on_host };
        let is_real = |file: &&FileRef| !sweep.custody(task, file).is_some_and(FilePlacement::only_orders);
        for input in task.inputs.iter().filter(is_real) {
            self.load_input(input, &reader, edition, &mut load)?;
        }
        for program in named.relative_programs.iter().chain(task.inputs.iter().map(|input| &input.path)) {
            if let Some(root) = virtual_environments::holding(sweep, task, program) {
                let whole = |path: &str| normalize(&task.base.join(path)).display().to_string();
                load.subjects.insert(Subject::Program { name: Subject::host_text(&whole(program)), search: None });
                load.sources.retain(|path, _| !Path::new(path).starts_with(&root));
                load.sources.insert(root.clone(), InputSource::Link(whole(&root)));
            }
        }
        // A checkpoint that was made from other inputs is of no use.
        let is_declared =
            |item: &Item| task.checkpoint.iter().flat_map(|it| &it.files).any(|file| file.covers(&item.path));
        let has_these_inputs = |saved: &Saved| match saved.provenance {
            Some(_) => saved.digest == digest,
            None => digest_of_format_2(&reader, |own| blake3::Hash::from(own).to_string() == saved.digest),
        };
        if let Some(saved) = saved.filter(|saved| saved.items.iter().all(is_declared) && has_these_inputs(saved)) {
            for item in &saved.items {
                self.load(
                    item,
                    checkpoints::folder(self.store.home(), saved.attempt),
                    Some(saved.attempt),
                    None,
                    &mut load,
                );
            }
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
            cwd: self.working_folder(task, &folder, load.sources.keys()),
            folder,
            argv: task.argv.clone(),
            is_shell: task.is_shell,
            env: own
                .map(|(name, value)| (name.into(), value))
                .into_iter()
                .chain(params)
                .chain(task.env.clone())
                .collect(),
            inputs: load.sources.into_iter().map(|(path, source)| Input { path, source }).collect(),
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
            provenance: Some(provenance),
            commit: edition.commit.clone(),
            subjects: load.subjects.into_iter().collect(),
        };
        Ok((order, load.cargo))
    }

    fn load_input(
        &self,
        input: &FileRef,
        reader: &Reader,
        edition: &SweepVersion,
        load: &mut Load,
    ) -> Result<(), Lack> {
        let (SweepVersion { sweep, scratch, identities, .. }, task) = (edition, reader.task);
        let datadir = self.workspace.datadir.as_ref().unwrap_or(&self.workspace.home);
        if let Some(copy) = linked_copy(sweep, task, input, self.host, datadir) {
            load.subjects.insert(Subject::Resident(Subject::host_text(&copy)));
            load.sources.insert(input.path.clone(), InputSource::Link(copy));
            return Ok(());
        }
        if virtual_environments::holding(sweep, task, &input.path).is_some() {
            return Ok(());
        }
        let gathered = reader.gather(input)?;
        let mut remote = intermediates::find(input, task, edition, self.store)?;
        remote.retain(|(_, whole, _)| whole.maker != identities.of(reader.id) && identities.contains(&whole.maker));
        if gathered.items.is_empty() && gathered.held.is_empty() && remote.is_empty() {
            if task.wd.is_none() {
                return Err(Lack::Unreadable(format!("the input `{}` does not exist", input.path)));
            }
            // It can only be in the folder where the task runs.
            let there = input.under(self.working_folder(task, "", [].into_iter()).as_ref());
            let subject = if input.is_glob { Subject::Matches } else { Subject::Resident };
            let path = Subject::host_text(&there.path);
            if !load
                .subjects
                .iter()
                .any(|it| matches!(it, Subject::Program { name, .. } | Subject::File(name) if *name == path))
            {
                load.subjects.insert(subject(path));
            }
        }
        // Python makes these again, and could take one for current after a quick edit.
        let is_compiled = |item: &&Item| {
            Path::new(&item.path)
                .strip_prefix(input.root())
                .is_ok_and(|inside| inside.iter().any(|name| name == "__pycache__"))
        };
        for item in not_outputs(&gathered.items, task)
            .chain(not_outputs(&gathered.held, task))
            .filter(|item| !is_compiled(item))
        {
            self.load(item, scratch.snapshots(), None, None, load);
        }
        for (item, whole, path) in remote {
            let maker = whole.attempt;
            self.load(&item, scratch.relayed(maker), Some(maker), Some((whole, path)), load);
        }
        Ok(())
    }

    fn load(
        &self,
        item: &Item,
        from: PathBuf,
        maker: Option<AttemptId>,
        remote: Option<(Arc<Intermediate>, String)>,
        load: &mut Load,
    ) {
        let EntryKind::File { size, executable, modified } = item.kind else {
            return drop(load.sources.insert(item.path.clone(), InputSource::Folder));
        };
        // What an attempt has made has a folder of its own, so that it can go before the sweep ends.
        let folder = maker.map(|maker| format!("{}/", maker.0)).unwrap_or_default();
        let (name, hash) = (folder + &item.hash, item.hash.clone());
        let source = InputSource::Copy { from: format!("{}/{name}", self.workspace.inputs), executable, modified };
        load.cargo.insert(name, Piece { local: from.join(&hash), hash, size, is_lasting: maker.is_none(), remote });
        load.sources.insert(item.path.clone(), source);
    }

    fn working_folder<'a>(&self, task: &'a Task, folder: &str, placed: impl Iterator<Item = &'a String>) -> String {
        let Some(wd) = &task.wd else {
            // Deep enough that paths which begin with `..` stay inside the attempt's folder.
            let climbs = |path: &String| path.split('/').take_while(|&part| part == "..").count();
            let declared = task.inputs.iter().chain(&task.outputs).map(|file| &file.path);
            let depth = declared.chain(placed).map(climbs).max().unwrap_or(0);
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
pub(crate) fn copy_of(file: &FilePlacement, host: &Host, folder: &str) -> Option<String> {
    let path = file.copy_on(&host.disk.as_ref()?.name)?;
    Some(normalize(&Path::new(folder).join(path)).display().to_string())
}

/// The copy that a task on this host is given a link to, if it gets one. `folder` is as for `copy_of`.
pub(crate) fn linked_copy(sweep: &Sweep, task: &Task, input: &FileRef, host: &Host, folder: &str) -> Option<String> {
    let file = sweep.custody(task, input)?;
    // A copy of a file that this sweep writes may be out of date, so the new one is sent if it may be.
    copy_of(file, host, folder).filter(|_| !(file.transfer && sweep.is_product(task, input)))
}
