//! From a task to the order for one attempt on one host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{AttemptId, FilePlacement, FileRef, Gpus, Host, Subject, Task, TaskFolder, Timeout, normalize};
use gleaner_protocol::{EntryKind, Input, InputSource, Order, belongs_to_tools};
use gleaner_scheduler::dispatch::Assignment;
use gleaner_spec::{Sweep, relative_paths};
use gleaner_store::Store;
use gleaner_transport::Workspace;

use crate::attempts::checkpoints::{self, SavedCheckpoint};
use crate::data::gather::{InputError, TaskInputs};
use crate::data::host_cache::{FileToSend, FilesToSend};
use crate::data::in_place;
use crate::data::inputs::{InputEntry, not_outputs};
use crate::data::intermediates::{self, Intermediate};
use crate::data::project::Project;
use crate::data::project::sending::snapshot_folder;
use crate::data::virtual_environments;
use crate::provenance::{has_format_2_digest, inputs_digest, known_parts, named_by};
use crate::submit::version::SweepVersion;

/// Makes the orders for attempts on one host.
pub(crate) struct OrderBuilder<'a> {
    pub(crate) host: &'a Host,
    pub(crate) workspace: &'a Workspace,
    pub(crate) store: &'a Store,
}

/// What an attempt is given, by its path in the task's folder, and what its host is to look at.
struct AttemptInputs {
    sources: BTreeMap<String, InputSource>,
    /// The files that have to be in the host's cache before the attempt begins.
    to_send: FilesToSend,
    subjects: BTreeSet<Subject>,
}

impl AttemptInputs {
    /// Gives the task a link to the virtual environment at `root`, in place of any files from it.
    fn link_environment(&mut self, root: &str, program: &str, task: &Task) {
        let absolute = |path: &str| normalize(&task.base.join(path)).display().to_string();
        self.subjects.insert(Subject::Program { name: Subject::host_text(&absolute(program)), search: None });
        self.sources.retain(|path, _| !Path::new(path).starts_with(root));
        self.sources.insert(root.into(), InputSource::Link(absolute(root)));
    }
}

impl OrderBuilder<'_> {
    /// The order for an attempt, and the files to send before it. `saved` is the task's latest checkpoint.
    pub(crate) fn order(
        &self,
        attempt: AttemptId,
        assignment: &Assignment,
        task: &Task,
        version: &SweepVersion,
        saved: Option<&SavedCheckpoint>,
    ) -> Result<(Order, FilesToSend), InputError> {
        let sweep = &version.sweep;
        let loaded = version.loaded();
        // A chunk has the inputs and the provenance of its whole split.
        let whole = assignment.chunk.map(|_| sweep.task(assignment.task));
        let task_inputs = TaskInputs {
            loaded: &loaded,
            store: self.store,
            inputs: &version.inputs,
            id: assignment.task,
            task: whole.as_ref().unwrap_or(task),
        };
        let needs = &sweep.workload.demand(assignment.task).needs;
        let provenance = known_parts(&task_inputs, self.host)?;
        let digest = inputs_digest(&provenance);
        let named = named_by(task_inputs.task, self.host.setup.as_deref());
        let mut given =
            AttemptInputs { sources: BTreeMap::new(), to_send: FilesToSend::new(), subjects: named.on_host };
        // A file that only orders tasks is neither sent nor fetched.
        let is_real = |file: &&FileRef| !sweep.placement(task, file).is_some_and(FilePlacement::only_orders);
        let project = task_inputs.project()?;
        if let Some(project) = &project {
            self.add_to_project(project, &task_inputs, version, &mut given)?;
        }
        for input in task.inputs.iter().filter(is_real) {
            self.add_input(input, &task_inputs, version, &mut given)?;
        }
        for program in named.relative_programs.iter().chain(task.inputs.iter().map(|input| &input.path)) {
            if let Some(root) = virtual_environments::holding(sweep, task, program) {
                given.link_environment(&root, program, task);
            }
        }
        if let Some(saved) = saved.filter(|saved| can_resume(saved, &task_inputs, &digest)) {
            let folder = checkpoints::folder(self.store.home(), saved.attempt);
            for item in &saved.items {
                self.add_entry(item, folder.clone(), Some(saved.attempt), None, &mut given);
            }
        }
        let folder = format!("{}/{}", self.workspace.session, attempt.0);
        let order = Order {
            attempt,
            sweep: version.id,
            slots: assignment.slots,
            limit: assignment.slots,
            is_urgent: assignment.is_urgent,
            cwd: self.working_folder(task, &folder, given.sources.keys()),
            folder,
            project: project.map(|project| snapshot_folder(&project, &task.base, self.workspace)),
            argv: task.argv.clone(),
            is_shell: task.is_shell,
            launcher: Vec::new(),
            env: self.variables(task, needs.cpus),
            inputs: given.sources.into_iter().map(|(path, source)| Input { path, source }).collect(),
            outputs: task.outputs.iter().filter(is_real).cloned().collect(),
            stdin: task.stdin.clone(),
            stdout: task.stdout.clone(),
            stderr: task.stderr.clone(),
            timeout: task.timeout.and_then(Timeout::fixed),
            timeout_factor: task.timeout.and_then(Timeout::factor),
            time_limit: None,
            expected: None,
            lease: None,
            cpus: needs.cpus,
            gpus: Some(sweep.workload.gpus(assignment.task)).filter(|&gpus| gpus != Gpus::NONE),
            allowed_gpus: None,
            memory: needs.memory,
            checkpoint: task.checkpoint.clone(),
            digest,
            provenance: Some(provenance),
            commit: version.commit.clone(),
            subjects: given.subjects.into_iter().collect(),
        };
        Ok((order, given.to_send))
    }

    /// The variables that the task is given. Its own come last, and so win.
    fn variables(&self, task: &Task, cpus: u32) -> Vec<(String, String)> {
        let mut variables = vec![
            ("GLEANER_TASK".into(), task.name.clone()),
            ("GLEANER_HOST".into(), self.host.name.clone()),
            ("GLEANER_CPUS".into(), cpus.to_string()),
        ];
        variables.extend(task.params.iter().map(|(name, value)| (Task::variable_for(name), value.clone())));
        variables.extend(task.env.iter().cloned());
        variables
    }

    /// Adds what a task is to find in its project besides the snapshot.
    fn add_to_project(
        &self,
        project: &Project,
        task_inputs: &TaskInputs,
        version: &SweepVersion,
        given: &mut AttemptInputs,
    ) -> Result<(), InputError> {
        let task = task_inputs.task;
        if let Some(supplied) = task_inputs.supplied_in_project()? {
            for item in not_outputs(&supplied.items, task) {
                self.add_entry(item, version.scratch.snapshots(), None, None, given);
            }
        }
        // A command such as `sim > results/1` counts on the folder, although what it holds is ignored.
        let named = relative_paths(task);
        let paths = named.files.iter().filter(|file| !file.is_glob).map(|file| &file.path).chain(&named.written);
        let folders = paths.flat_map(|path| Path::new(path).ancestors().take(2)).filter_map(Path::to_str);
        for folder in folders.filter(|folder| !folder.starts_with("..") && !project.has_folder(folder)) {
            let here = task.base.join(folder);
            if !here.is_dir() || belongs_to_tools(&here, true) || task.outputs.iter().any(|it| it.covers(folder)) {
                continue;
            }
            let records = self.store.outputs().at_path(&here.to_string_lossy())?;
            if !records.iter().any(|record| version.identities.contains(&record.task)) {
                given.sources.insert(folder.into(), InputSource::Folder);
            }
        }
        Ok(())
    }

    /// Adds one input: a link to a copy on the host, or else the user's files and the suppliers'.
    fn add_input(
        &self,
        input: &FileRef,
        task_inputs: &TaskInputs,
        version: &SweepVersion,
        given: &mut AttemptInputs,
    ) -> Result<(), InputError> {
        let SweepVersion { sweep, scratch, identities, .. } = version;
        let task = task_inputs.task;
        if task.folder == TaskFolder::InPlace {
            given.subjects.insert(in_place::subject_for(input, task));
            return Ok(());
        }
        // A host gets only chunks of this file.
        if task.split_file() == Some(&input.path) {
            return Ok(());
        }
        let datadir = self.workspace.datadir.as_ref().unwrap_or(&self.workspace.home);
        if let Some(copy) = linked_copy(sweep, task, input, self.host, datadir) {
            given.subjects.insert(Subject::Resident(Subject::host_text(&copy)));
            given.sources.insert(input.path.clone(), InputSource::Link(copy));
            return Ok(());
        }
        if virtual_environments::holding(sweep, task, &input.path).is_some() {
            return Ok(());
        }
        let gathered = task_inputs.gather(input)?;
        let mut remote = intermediates::find(input, task, version, self.store)?;
        remote
            .retain(|(_, whole, _)| whole.maker != identities.of(task_inputs.id) && identities.contains(&whole.maker));
        if gathered.items.is_empty() && gathered.stashed.is_empty() && remote.is_empty() {
            if task.wd.is_none() {
                return Err(InputError::Missing(input.path.clone()));
            }
            // The input can only be in the folder where the task runs.
            let there = input.under(self.working_folder(task, "", [].into_iter()).as_ref());
            let subject = if input.is_glob { Subject::Matches } else { Subject::Resident };
            let path = Subject::host_text(&there.path);
            if !given
                .subjects
                .iter()
                .any(|it| matches!(it, Subject::Program { name, .. } | Subject::File(name) if *name == path))
            {
                given.subjects.insert(subject(path));
            }
        }
        // Python makes its compiled files again, and could take one for current after a quick edit.
        let is_compiled = |item: &&InputEntry| {
            Path::new(&item.path)
                .strip_prefix(input.root())
                .is_ok_and(|inside| inside.iter().any(|name| name == "__pycache__"))
        };
        // The agent opens the program and the standard input itself, and it does not see the snapshot where the task does.
        let is_opened_by_agent =
            Some(&input.path) == task.stdin.as_ref() || normalize(task.argv[0].as_ref()) == Path::new(&input.path);
        let project = task_inputs.project()?.filter(|_| !is_opened_by_agent);
        let is_in_snapshot = |item: &InputEntry| {
            project.as_ref().is_some_and(|project| {
                project.has_folder(&item.path) || project.file(&item.path).is_some_and(|file| file.hash == item.hash)
            })
        };
        for item in not_outputs(&gathered.items, task)
            .chain(not_outputs(&gathered.stashed, task))
            .filter(|item| !is_compiled(item) && !is_in_snapshot(item))
        {
            self.add_entry(item, scratch.snapshots(), None, None, given);
        }
        for (item, whole, path) in remote {
            let maker = whole.attempt;
            self.add_entry(&item, scratch.relayed(maker), Some(maker), Some((whole, path)), given);
        }
        Ok(())
    }

    /// Adds a folder, or a file that is in the folder `from` under its hash. `maker` is the attempt that wrote the
    /// file, and `remote` says where it is on another host, if it has to be relayed from there first.
    fn add_entry(
        &self,
        item: &InputEntry,
        from: PathBuf,
        maker: Option<AttemptId>,
        remote: Option<(Arc<Intermediate>, String)>,
        given: &mut AttemptInputs,
    ) {
        let EntryKind::File { size, executable, modified } = item.kind else {
            given.sources.insert(item.path.clone(), InputSource::Folder);
            return;
        };
        // What an attempt has made has a folder of its own, so that it can go before the sweep ends.
        let folder = maker.map(|maker| format!("{}/", maker.0)).unwrap_or_default();
        let hash = item.hash.clone();
        let name = folder + &hash;
        let source = InputSource::Copy { from: format!("{}/{name}", self.workspace.inputs), executable, modified };
        given
            .to_send
            .insert(name, FileToSend { local: from.join(&hash), hash, size, is_lasting: maker.is_none(), remote });
        given.sources.insert(item.path.clone(), source);
    }

    /// Where the task runs, if its attempt has that `folder` and is given the `placed` paths.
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

/// Whether the task can go on from the checkpoint. One that was made from other inputs than those with this `digest` is
/// of no use, and nor is one with files that the task no longer declares.
fn can_resume(saved: &SavedCheckpoint, task_inputs: &TaskInputs, digest: &str) -> bool {
    let is_declared = |item: &InputEntry| {
        task_inputs.task.checkpoint.as_ref().is_some_and(|it| it.files.iter().any(|file| file.covers(&item.path)))
    };
    saved.items.iter().all(is_declared)
        && match saved.provenance {
            Some(_) => saved.digest == digest,
            None => has_format_2_digest(task_inputs, |own| blake3::Hash::from(own).to_string() == saved.digest),
        }
}

/// Where the file's `<copy>` on this host's disk is, if the user keeps files in `folder` there.
pub(crate) fn copy_of(file: &FilePlacement, host: &Host, folder: &str) -> Option<String> {
    let path = file.copy_on(&host.disk.as_ref()?.name)?;
    Some(normalize(&Path::new(folder).join(path)).display().to_string())
}

/// The copy that a task on this host is given a link to, if it gets one. `folder` is as for `copy_of`.
pub(crate) fn linked_copy(sweep: &Sweep, task: &Task, input: &FileRef, host: &Host, folder: &str) -> Option<String> {
    let file = sweep.placement(task, input)?;
    // A copy of a file that this sweep writes may be out of date, so the new one is sent if it may be.
    copy_of(file, host, folder).filter(|_| !(file.transfer && sweep.is_product(task, input)))
}
