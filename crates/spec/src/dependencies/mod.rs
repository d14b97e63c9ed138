//! Which tasks wait for which, by their files and by `after`.
//!
//! Expansion declares each task to a [`DependencyBuilder`], which then connects them all. `writers` finds the tasks
//! that write a path, `gates` keeps the graph small, and [`FileFlow`] is what the sweep keeps about its files.

mod flow;
mod gates;
mod writers;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::slice;

pub(crate) use flow::FileFlow;
use gates::{GateBuilder, WaitKey};
use gleaner_model::{FileRef, Task, TaskFolder, TaskId, Workload};
pub(crate) use writers::Writers;

use crate::params::value_source::ValueSourceCheck;
use crate::sweep::Description;
use crate::tasks::TaskSet;
use crate::xml::template::fill_words;
use crate::{Problem, Problems};

/// With gathers counted once, this many is a mistake, not a workflow.
const MOST_DEPENDENCIES: usize = 50_000_000;

pub(crate) struct DependencyBuilder {
    /// The tasks that have an `id`, by that.
    ids: BTreeMap<String, TaskId>,
    /// The tasks of each group. `None` if no task has an `after`, as groups are then not needed.
    groups: Option<BTreeMap<String, Vec<TaskId>>>,
    writers: Writers,
    /// The tasks that have inputs or an `after`.
    readers: Vec<TaskId>,
    value_source_check: ValueSourceCheck,
}

impl DependencyBuilder {
    pub(crate) fn new(tasks: &TaskSet) -> Self {
        Self {
            ids: BTreeMap::new(),
            groups: tasks.forms().any(|form| !form.after().is_empty()).then(BTreeMap::new),
            writers: Writers::default(),
            readers: Vec::new(),
            value_source_check: ValueSourceCheck::default(),
        }
    }

    /// Notes the task's id, groups and outputs. An id or an output that another task has is an error.
    pub(crate) fn declare(&mut self, sweep: &Description, id: TaskId, task: &Task, problems: &mut Problems) {
        let form = sweep.tasks.form(id);
        if let Some(written) = form.id().filter(|_| task.is_named) {
            match self.ids.entry(task.name.clone()) {
                Entry::Vacant(entry) => {
                    entry.insert(id);
                }
                Entry::Occupied(first) => {
                    let advice = advice_on_clash(&sweep.tasks, &task.name, id, *first.get());
                    let first = sweep.tasks.form(*first.get()).position();
                    let message = format!("task `{}` is defined twice; the first is at {first}", task.name);
                    problems.error(written.position.problem(message).suggest(advice.unwrap_or("rename one".into())));
                }
            }
        }
        if let Some(groups) = &mut self.groups {
            for group in &task.groups {
                groups.entry(group.clone()).or_default().push(id);
            }
        }
        for output in &task.outputs {
            let file = output.under(&task.base);
            self.value_source_check.add_output(&sweep.value_sources, task, output, &file);
            if let Some(other) = self.writers.of(&file).into_iter().find(|&writer| writer != id) {
                refuse_shared_output(&sweep.tasks, output, id, other, problems);
            }
            self.writers.insert(file, id);
        }
        if !task.inputs.is_empty() || !form.after().is_empty() {
            self.readers.push(id);
        }
    }

    /// Whether a declared output that is no glob has this very path, or lies inside it.
    pub(crate) fn has_output_at(&self, path: &str) -> bool {
        self.writers.has_output_at(path)
    }

    /// Whether some task's declared output may be that absolute path or glob, a part of it, or a folder that holds it.
    pub(crate) fn has_writer(&self, file: &FileRef) -> bool {
        !self.writers.of(file).is_empty() || self.writers.has_glob_that_may_meet(file)
    }

    /// Adds the dependencies to `workload`, and returns how files pass between its tasks. Call this once every task is
    /// declared.
    pub(crate) fn connect(&self, sweep: &Description, workload: &mut Workload, problems: &mut Problems) -> FileFlow {
        let is_output = |path: &Path| !self.writers.of(&FileRef::literal(path.to_string_lossy())).is_empty();
        self.value_source_check.report(&sweep.value_sources, is_output, problems);

        // `suppliers` has only those of `all` dependencies along which a real file passes.
        let mut all = GateBuilder::default();
        let mut suppliers = GateBuilder::default();
        let mut products = BTreeSet::new();
        let mut looked_for = BTreeSet::new();
        for &id in &self.readers {
            let task = sweep.tasks.task(id);
            let array = sweep.tasks.array(id);
            let position = array.form().position();
            let position_of = |file| array.form().position_of(file, &array.values(id.index()));
            self.add_named_in_after(&sweep.tasks, id, &mut all, problems);
            if task.folder == TaskFolder::Project {
                // In a project, a task finds all that was written by the tasks that it waits for.
                self.add_named_in_after(&sweep.tasks, id, &mut suppliers, &mut Problems::default());
            }
            for input in &task.inputs {
                let file = input.under(&task.base);
                let placement = sweep.placements.of(&task, input);
                let writers = || BTreeSet::from_iter(self.writers.of(&file));
                let is_product = all.add(id, WaitKey::File(file.clone()), writers);
                if is_product && placement.is_none_or(|file| !file.only_orders()) {
                    suppliers.add(id, WaitKey::File(file.clone()), writers);
                }
                if task.outputs.iter().any(|output| output.covers(&input.path) || output == input) {
                    let problem = position_of(input)
                        .problem(format!("`{}` is both an input and an output of one task", input.path));
                    problems.error(problem.suggest("write the result under another name, or narrow the output"));
                }
                let may_be_elsewhere = task.wd.is_some()
                    || array.is_foreign()
                    || placement.is_some_and(|file| !file.transfer || !file.copies.is_empty());
                if is_product {
                    products.insert(file);
                } else if !may_be_elsewhere && looked_for.insert(file.clone()) && !exists(&file) {
                    let problem = position_of(input)
                        .problem(format!("the input `{}` does not exist, and no task writes it", input.path));
                    let origin = array.form().origin_of(input, &array.values(id.index()));
                    let origin = origin.map(|origin| format!("{origin}; ")).unwrap_or_default();
                    problems.obstacle(problem.suggest(format!("{origin}it is looked for in {}", task.base.display())));
                }
            }
            all.finish_task(id);
            suppliers.finish_task(id);
            if all.size() > MOST_DEPENDENCIES {
                let problem = position.problem(format!("this makes more than {MOST_DEPENDENCIES} dependencies"));
                problems.error(problem.suggest("let each task read only the files that it needs"));
                return FileFlow::default();
            }
        }
        workload.graph = all.into_graph();
        if let Some(cycle) = find_cycle(workload) {
            problems.error(describe_cycle(&sweep.tasks, &cycle));
        }
        FileFlow::new(suppliers.into_graph(), products)
    }

    fn add_named_in_after(&self, tasks: &TaskSet, id: TaskId, gates: &mut GateBuilder, problems: &mut Problems) {
        let Some(groups) = &self.groups else { return };
        let array = tasks.array(id);
        let values = array.values(id.index());
        let names = |word| fill_words(slice::from_ref(word), &values).into_iter().map(move |name| (word, name));
        for (word, name) in array.form().after().iter().flat_map(names) {
            let named =
                || self.ids.get(&name).into_iter().chain(groups.get(&name).into_iter().flatten()).copied().collect();
            let is_known = gates.add(id, WaitKey::Name(name.clone()), named);
            // A sweep whose parameters are faulty has no tasks, and so lacks ids through no fault of `after`.
            if !is_known
                && !problems.errors.has_enough_on(&word.position)
                && tasks.arrays().iter().all(|array| !array.indexes().is_empty())
            {
                let problem = word.position.problem(format!("there is no task or group `{name}`"));
                problems.error(problem.suggest_among(&name, groups.keys().chain(self.ids.keys()).map(String::as_str)));
            }
        }
    }
}

/// What to do about a text that two tasks share, if they are of one `<task>`.
fn advice_on_clash(tasks: &TaskSet, text: &str, id: TaskId, other: TaskId) -> Option<String> {
    let array = Some(tasks.array(id)).filter(|array| array.indexes().contains(&other.index()))?;
    array.form().advice_on_clash(text, &array.values(id.index()), &array.values(other.index()))
}

fn refuse_shared_output(tasks: &TaskSet, output: &FileRef, id: TaskId, other: TaskId, problems: &mut Problems) {
    let form = tasks.form(id);
    let position = form.position_of(output, &tasks.array(id).values(id.index()));
    // One flag has one cause, and more examples of it would add nothing.
    if problems.errors.has_enough_on(position) || position.is_flag() && problems.errors.has_any_on(position) {
        return;
    }
    let advice = advice_on_clash(tasks, &output.path, id, other).unwrap_or_else(|| {
        if form.is_a_line() { "let each line name its own file, as with `>`" } else { "give each an output of its own" }
            .into()
    });
    let (other, this) = (tasks.task(other).label(), tasks.task(id).label());
    problems
        .error(position.problem(format!("two tasks write `{}`: `{other}` and `{this}`", output.path)).suggest(advice));
}

fn exists(file: &FileRef) -> bool {
    if file.is_glob {
        glob::glob(&file.path).is_ok_and(|mut found| found.next().is_some())
    } else {
        Path::new(&file.path).exists()
    }
}

/// Tasks of which each waits for the next. The last is the first again, so there are at least two.
fn find_cycle(workload: &Workload) -> Option<Vec<TaskId>> {
    if !workload.has_dependencies() {
        return None;
    }
    let mut is_stuck = vec![true; workload.len()];
    for task in workload.in_order() {
        is_stuck[task.index()] = false;
    }
    // Each stuck task waits for another stuck one, so walking back must come round.
    let mut task = workload.tasks().find(|task| is_stuck[task.index()])?;
    let mut walk = Vec::new();
    let mut seen = BTreeSet::new();
    while seen.insert(task) {
        walk.push(task);
        task = *workload.before(task).iter().find(|earlier| is_stuck[earlier.index()])?;
    }
    Some(walk.into_iter().skip_while(|&step| step != task).chain([task]).collect())
}

fn describe_cycle(tasks: &TaskSet, cycle: &[TaskId]) -> Problem {
    let mut names: Vec<String> = cycle.iter().map(|&step| tasks.task(step).name).collect();
    if names.len() > 20 {
        names.splice(10..names.len() - 5, ["...".into()]);
    }
    let position = tasks.form(cycle[0]).position();
    let problem = position.problem(format!("tasks wait for each other in a cycle: {}", names.join(" -> ")));
    let reader = tasks.task(cycle[0]);
    let writer = tasks.task(cycle[1]);
    let mut pairs = reader.inputs.iter().flat_map(|input| writer.outputs.iter().map(move |output| (input, output)));
    let link = pairs.find(|(input, output)| input.under(&reader.base).covers(&output.under(&writer.base).path));
    problem.suggest(match link {
        Some((input, output)) => format!(
            "the first one's input `{}` takes in the next one's output `{}`; keep them apart",
            input.path, output.path
        ),
        None => "each waits for the next, by `after` or by a file; remove one link".into(),
    })
}
