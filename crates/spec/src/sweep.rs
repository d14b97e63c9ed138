//! A checked sweep, which is what the rest of gleaner asks about tasks and their files.

mod overrides;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{
    Chunk, FilePlacement, FileRef, Graph, Host, HostId, Neighbours, Numbering, Split, Task, TaskFolder, TaskId,
    Workload, normalize,
};
pub use overrides::{TaskOverride, TaskSetting};

use crate::command::named_files::NamedFiles;
use crate::dependencies::{FileFlow, Writers};
use crate::files::{self, Placements};
use crate::growth::Growth;
use crate::matching::acceptance::TaskFacts;
use crate::params::value_source::ValueSource;
use crate::source::RecordedLookups;
use crate::tasks::TaskSet;
use crate::tasks::array::TaskArray;
use crate::tasks::expansion::Expanded;
use crate::tasks::form::TaskForm;
use crate::{Position, Problems, Program};

/// A sweep as its documents describe it, before its tasks are filled in and checked.
pub(crate) struct Description {
    pub(crate) hosts: Vec<Host>,
    pub(crate) placements: Placements,
    pub(crate) tasks: TaskSet,
    /// The files and globs that parameters took their values from.
    pub(crate) value_sources: Vec<ValueSource>,
}

/// Tasks are made on demand, so a sweep's size in memory hardly depends on what they hold.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub hosts: Vec<Host>,
    /// The tasks as a scheduler sees them.
    pub workload: Arc<Workload>,
    /// The warnings and obstacles that reading found. There are no errors.
    pub notes: Problems,
    /// The absolute paths of its XML files, one to a line. They name the sweep from one run to the next.
    pub files: Arc<str>,
    tasks: Arc<TaskSet>,
    placements: Arc<Placements>,
    flow: FileFlow,
    growth: Arc<Growth>,
    named_files: Arc<NamedFiles>,
    paths_read: Arc<BTreeSet<PathBuf>>,
    /// The workload without the `overrides`.
    declared: Arc<Workload>,
    overrides: Arc<[TaskOverride]>,
}

impl Sweep {
    pub(crate) fn of(description: Description, expanded: Expanded, files: &str, lookups: &mut RecordedLookups) -> Self {
        let Expanded { workload, flow, growth } = expanded;
        let Description { hosts, placements, tasks, .. } = description;
        let named_files = lookups.named_files_mut().map(|named| named.by_index(&tasks)).unwrap_or_default().into();
        let workload = Arc::new(workload);
        Self {
            hosts,
            declared: workload.clone(),
            overrides: Arc::default(),
            workload,
            notes: Problems::default(),
            files: files.into(),
            tasks: tasks.into(),
            placements: placements.into(),
            flow,
            growth: growth.into(),
            named_files,
            paths_read: Arc::new(lookups.paths_read().map(normalize).collect()),
        }
    }

    /// The same sweep with the ids of that numbering, which [`fits`](Numbering::fits) it. A sweep that has just been
    /// read has a plain one. Overrides name tasks by their ids, so they have to be given again.
    pub fn numbered(self: Arc<Self>, numbering: Numbering) -> Arc<Self> {
        if numbering == *self.workload.numbering() {
            return self;
        }
        let workload = Arc::new(self.declared.numbered(numbering.clone()));
        Arc::new(Self {
            hosts: self.hosts.clone(),
            flow: self.flow.with_ids(|task| numbering.id(self.workload.ordinal(task))),
            declared: workload.clone(),
            overrides: Arc::default(),
            workload,
            notes: self.notes.clone(),
            files: self.files.clone(),
            tasks: self.tasks.clone(),
            placements: self.placements.clone(),
            growth: self.growth.clone(),
            named_files: self.named_files.clone(),
            paths_read: self.paths_read.clone(),
        })
    }

    /// The id that the task had when the sweep was read, by which `tasks` knows it.
    pub(crate) fn as_read(&self, id: TaskId) -> TaskId {
        TaskId::new(self.workload.ordinal(id))
    }

    /// The present id of the task that had this one when the sweep was read.
    pub(crate) fn id_of(&self, as_read: TaskId) -> TaskId {
        self.workload.numbering().id(as_read.index())
    }

    pub(crate) fn array_of(&self, id: TaskId) -> &TaskArray {
        self.tasks.array(self.as_read(id))
    }

    pub(crate) fn growth(&self) -> &Growth {
        &self.growth
    }

    // One task.

    /// The task, whose inputs include the files that its command names. A project holds those that are inside it.
    pub fn task(&self, id: TaskId) -> Task {
        let mut task = self.tasks.task(self.as_read(id));
        task.timeout = self.overridden_timeout(id).unwrap_or(task.timeout);
        let mut named = self.files_named_by(id, &task);
        named.retain(|file| task.folder != TaskFolder::Project || Path::new(&file.path).starts_with(".."));
        if !named.is_empty() {
            named.retain(|file| task.inputs.iter().all(|input| file.is_glob || !input.covers(&file.path)));
            // In `cat data/*` with the input `data/{x}`, the user has said which of those files this task is to have.
            let program = normalize(Path::new(&task.argv[0]));
            let declared = Vec::from_iter(task.inputs.iter().filter(|input| Path::new(&input.path) != program));
            let narrows = |input: &FileRef, file: &FileRef| {
                file.covers(&input.path) || file.is_glob && input.is_glob && file.root() == input.root()
            };
            named.retain(|file| !declared.iter().any(|input| narrows(input, file)));
            task.inputs.extend(named);
            task.inputs.sort();
            task.inputs.dedup();
        }
        task
    }

    /// Whether the task is a divisible load. This is cheaper than making the task.
    pub fn is_split(&self, id: TaskId) -> bool {
        self.tasks.form(self.as_read(id)).is_split()
    }

    /// The task as the attempt for one chunk of it runs. Its streams go to no file, as they have yet to be joined.
    pub fn chunk(&self, id: TaskId, chunk: Chunk) -> Task {
        let mut task = Task { stdout: None, stderr: None, outputs: Vec::new(), ..self.task(id) };
        if let Some(numbers @ Split::Numbers { .. }) = &task.split {
            let Task { argv, env, params, .. } = self.tasks.task_within(self.as_read(id), numbers.bounds_of(chunk));
            task = Task { argv, env, params, ..task };
        }
        task
    }

    /// The files, folders and globs that words of the task's command named when the sweep was read.
    pub fn files_named_by(&self, id: TaskId, task: &Task) -> Vec<FileRef> {
        self.named_files.of_task(self.tasks.array_index(self.as_read(id)), task)
    }

    fn has_named_files(&self, id: TaskId) -> bool {
        self.named_files.has_any(self.tasks.array_index(self.as_read(id)))
    }

    pub fn name(&self, id: TaskId) -> String {
        self.tasks.task(self.as_read(id)).name
    }

    /// The task's `folder`. This is cheaper than making the task.
    pub fn folder_kind(&self, id: TaskId) -> TaskFolder {
        self.tasks.form(self.as_read(id)).folder()
    }

    /// The position of the task's `<task>` element.
    pub fn position(&self, id: TaskId) -> &Position {
        self.tasks.form(self.as_read(id)).position()
    }

    /// False only if the task has no input and no output. This is cheaper than making the task.
    pub fn names_files(&self, id: TaskId) -> bool {
        self.tasks.form(self.as_read(id)).names_files() || self.has_named_files(id)
    }

    /// False only if the task has no input.
    pub fn has_inputs(&self, id: TaskId) -> bool {
        self.tasks.form(self.as_read(id)).has_inputs() || self.has_named_files(id)
    }

    /// Whether the task has the same inputs as the one `before` it, as all of them are named by words that do not vary.
    /// This is cheaper than making the tasks, and may be false although they have.
    pub fn has_inputs_of(&self, id: TaskId, before: TaskId) -> bool {
        let array = self.tasks.array_index(self.as_read(id));
        array == self.tasks.array_index(self.as_read(before))
            && !self.tasks.arrays()[array].form().has_inputs()
            && !self.named_files.varies(array)
    }

    /// False only if the task declares no output.
    pub fn declares_outputs(&self, id: TaskId) -> bool {
        self.tasks.form(self.as_read(id)).has_outputs()
    }

    /// False only if the task has no output. In a project, whatever a task writes is one.
    pub fn has_outputs(&self, id: TaskId) -> bool {
        self.declares_outputs(id) || self.folder_kind(id) == TaskFolder::Project
    }

    /// The columns of its tables that the task does not use. It still has them in its environment.
    pub fn unused_columns(&self, id: TaskId) -> &[String] {
        self.tasks.array(self.as_read(id)).unused_columns()
    }

    /// Whether one of the task's ranges takes an end or its step from that column.
    pub fn bounds_a_range(&self, id: TaskId, column: &str) -> bool {
        self.tasks.array(self.as_read(id)).bounds_a_range(column)
    }

    /// The program that the task is a run of. This looks at the program's file.
    pub fn program(&self, id: TaskId) -> Program {
        Program::of(&self.task(id), self.tasks.form(self.as_read(id)).program())
    }

    /// Why the host's `accepts` keeps the task out, if it does.
    pub fn refusal(&self, task: TaskId, host: HostId) -> Option<String> {
        let accepts = self.hosts[host.index()].accepts.as_ref()?;
        let demand = self.workload.demand(task);
        TaskFacts::of(&self.task(task), demand.cost, &demand.needs, self.workload.gpus(task)).refusal(accepts)
    }

    // All tasks.

    /// The first task in the sweep's files, which must have one.
    pub fn first_task(&self) -> TaskId {
        self.workload.numbering().id(0)
    }

    /// The `max-fails` of `<tasks>`, where 0 stands for `none`.
    pub fn max_fails(&self) -> Option<u32> {
        self.tasks.max_fails()
    }

    /// The ordinals of the tasks that each `<task>` stands for, in order.
    pub fn task_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.tasks.arrays().iter().map(|array| array.indexes()).filter(|indexes| !indexes.is_empty())
    }

    /// False only if the task has no `environment`.
    pub fn has_environment(&self, id: TaskId) -> bool {
        self.tasks.form(self.as_read(id)).environment_varies().is_some()
    }

    pub fn has_environments(&self) -> bool {
        self.tasks.forms().any(|form| form.environment_varies().is_some())
    }

    /// One task for each `environment` that tasks name.
    pub fn tasks_by_environment(&self) -> Vec<TaskId> {
        let mut seen = BTreeSet::new();
        let mut examples = Vec::new();
        for array in self.tasks.arrays() {
            let Some(varies) = array.form().environment_varies() else { continue };
            for index in array.indexes().take(if varies { usize::MAX } else { 1 }) {
                let Task { base, environment, .. } = self.tasks.task(TaskId::new(index));
                if environment.is_some() && seen.insert((base, environment)) {
                    examples.push(self.workload.numbering().id(index));
                }
            }
        }
        examples
    }

    /// The tasks that are divisible loads, in the order of the sweep's files.
    pub fn splits(&self) -> impl Iterator<Item = TaskId> {
        let arrays = self.tasks.arrays().iter().filter(|array| array.form().is_split());
        arrays.flat_map(|array| array.indexes()).map(|ordinal| self.workload.numbering().id(ordinal))
    }

    /// The files that the splits in that project divide, if all its tasks are splits and none needs those files whole.
    pub fn files_only_divided_in(&self, project: &Path) -> BTreeSet<String> {
        let is_inside = |form: &TaskForm| form.folder() == TaskFolder::Project && **form.base() == *project;
        if self.tasks.forms().any(|form| is_inside(form) && !form.is_split()) {
            return BTreeSet::new();
        }
        let (mut divided, mut named) = (BTreeSet::new(), BTreeSet::new());
        for task in self.splits().filter(|&id| is_inside(self.tasks.form(self.as_read(id)))).map(|id| self.task(id)) {
            let files = crate::relative_paths(&task).files.into_iter().chain(task.inputs.iter().cloned());
            named.extend(files.filter(|file| task.split_file() != Some(&file.path)));
            divided.extend(task.split_file().map(String::from));
        }
        divided.retain(|file| !named.iter().any(|name| name.covers(file)));
        divided
    }

    pub fn has_checkpoints(&self) -> bool {
        self.tasks.forms().any(TaskForm::has_checkpoint)
    }

    /// The families of the sweep's tasks. A family is a folder and the names of some parameters, so tasks of different
    /// families are never the same task. This is a stored format.
    pub fn families(&self) -> BTreeSet<String> {
        self.tasks.forms().map(TaskForm::family).collect()
    }

    /// The sweep's families, and those that it would have without its unused columns. Only a sweep that had one of them
    /// can have left a result for this one.
    pub fn related_families(&self) -> BTreeSet<String> {
        let bare = self.tasks.arrays().iter().map(|array| array.form().family_without(array.unused_columns()));
        bare.chain(self.families()).collect()
    }

    /// The folders that the tasks' paths are relative to.
    pub fn folders(&self) -> BTreeSet<Arc<Path>> {
        let own = self.tasks.arrays().iter().filter(|array| !array.is_foreign());
        own.map(|array| array.form().base().clone()).collect()
    }

    /// The folders of the tasks that run in that kind of folder.
    pub fn folders_of_kind(&self, kind: TaskFolder) -> BTreeSet<Arc<Path>> {
        self.tasks.forms().filter(|form| form.folder() == kind).map(|form| form.base().clone()).collect()
    }

    /// Whether every task runs in that kind of folder.
    pub fn are_all_folders(&self, kind: TaskFolder) -> bool {
        self.tasks.forms().all(|form| form.folder() == kind)
    }

    /// All that the commands of the tasks in that project name.
    pub fn files_named_in(&self, project: &Path) -> BTreeSet<&FileRef> {
        let forms = self.tasks.forms().enumerate();
        let own = forms.filter(|(_, form)| form.folder() == TaskFolder::Project && **form.base() == *project);
        own.flat_map(|(array, _)| self.named_files.of_array(array)).collect()
    }

    /// Whether the sweep was read from the file at this absolute path, as from its XML or a table.
    pub fn was_read_from(&self, path: &Path) -> bool {
        self.paths_read.contains(path)
    }

    /// False only if no two tasks are alike in all but their indexes.
    pub fn may_repeat_a_task(&self) -> bool {
        let is_nameless = |form: &TaskForm| form.id().is_none() && !form.has_outputs();
        let nameless = Vec::from_iter(self.tasks.arrays().iter().filter(|array| is_nameless(array.form())));
        nameless.len() > 1 || nameless.iter().any(|array| array.may_repeat_values())
    }

    /// Those of these absolute paths that no task of the sweep declares as an output.
    pub fn undeclared_among(&self, mut paths: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let mut writers = Writers::default();
        for id in self.workload.tasks().filter(|&id| !paths.is_empty() && self.declares_outputs(id)) {
            let task = self.task(id);
            for output in &task.outputs {
                writers.insert(output.under(&task.base), id);
            }
        }
        paths.retain(|path| writers.of(&FileRef::literal(path.to_string_lossy())).is_empty());
        paths
    }

    /// One of this sweep's outputs that one of those `tasks` of the `other` sweep writes too, with that task.
    pub fn output_shared_with(&self, other: &Self, tasks: impl Iterator<Item = TaskId>) -> Option<(String, TaskId)> {
        let mut writers = Writers::default();
        for id in tasks {
            let task = other.task(id);
            for output in &task.outputs {
                writers.insert(output.under(&task.base), id);
            }
        }
        if writers.is_empty() {
            return None;
        }
        for id in self.workload.tasks().filter(|&id| self.declares_outputs(id)) {
            let task = self.task(id);
            for file in task.outputs.iter().map(|output| output.under(&task.base)) {
                if let Some(&writer) = writers.of(&file).first() {
                    return Some((file.path, writer));
                }
            }
        }
        None
    }

    // Where files are kept.

    /// Whether the sweep has a `<file>`.
    pub fn describes_files(&self) -> bool {
        !self.placements.is_empty()
    }

    /// What `<files>` says about one of a task's files.
    pub fn placement(&self, task: &Task, file: &FileRef) -> Option<&FilePlacement> {
        self.placements.of(task, file)
    }

    /// Whether `<files>` has a file that is not downloaded, and that may go to its readers.
    pub fn keeps_files_remote(&self) -> bool {
        self.placements.has_remote_files()
    }

    /// Whether this output, by its absolute path, stays on a host only until its last reader is done.
    pub fn is_temporary(&self, path: &str) -> bool {
        let is_passed_on = |file: &FilePlacement| !file.download && file.transfer && file.copies.is_empty();
        self.placements.at(path).is_some_and(is_passed_on) && self.flow.is_read_whole(path)
    }

    /// The names of the disks, indexed by `DiskId`. A host that names no disk has one of its own, under its own name.
    pub fn disk_names(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let mut names = Vec::new();
        for host in &self.hosts {
            match &host.disk {
                Some(disk) if seen.insert(&disk.name) => names.push(disk.name.as_str()),
                Some(_) => {}
                None => names.push(host.name.as_str()),
            }
        }
        names
    }

    /// The workload with its file graph. To build that takes a look at every file, so it is left out if no link takes
    /// time, unless it is wanted `regardless`.
    pub fn workload_with_files(&self, regardless: bool) -> Arc<Workload> {
        let mut workload = self.workload.clone();
        if regardless || self.hosts.iter().flat_map(|host| &host.disk).any(|disk| disk.link.takes_time()) {
            let file_graph = files::graph::build(self);
            if !file_graph.files.is_empty() {
                Arc::make_mut(&mut workload).file_graph = file_graph;
            }
        }
        workload
    }

    // How files pass from task to task.

    /// The tasks whose outputs this one reads.
    pub fn suppliers(&self, id: TaskId) -> Neighbours<'_> {
        self.flow.suppliers().before(id)
    }

    /// The graph of which tasks read which tasks' outputs. Unlike the workload's, it leaves out `after`.
    pub fn supplier_graph(&self) -> &Graph {
        self.flow.suppliers()
    }

    /// Those of the task's suppliers whose readers are all done.
    pub fn spent_suppliers(&self, id: TaskId, is_done: impl Fn(TaskId) -> bool) -> BTreeSet<TaskId> {
        self.flow.spent_suppliers(id, is_done)
    }

    /// Whether another task writes this input, or a part of it.
    pub fn is_product(&self, task: &Task, input: &FileRef) -> bool {
        self.flow.is_product(&input.under(&task.base))
    }
}
