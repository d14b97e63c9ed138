//! Which tasks wait for which, by their files and by `after`.
//!
//! Expansion declares each task to a [`DependencyBuilder`], which then connects them all. `writers` finds the tasks
//! that write a path, `gates` keeps the graph small, and [`FileFlow`] is what the sweep keeps about its files.

mod flow;
mod gates;
mod wants;
mod writers;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::slice;

pub(crate) use flow::FileFlow;
use gates::{GateBuilder, WaitKey};
use gleaner_model::{FileRef, Task, TaskFolder, TaskId, Workload};
pub(crate) use wants::{Lack, Missing, Wants};
pub(crate) use writers::Writers;

use crate::command::named_files::NamedFiles;
use crate::growth::late_sources::Feeds;
use crate::growth::lineage::Round;
use crate::growth::ordering;
use crate::params::value_source::ValueSourceCheck;
use crate::source::RecordedLookups;
use crate::sweep::Description;
use crate::tasks::TaskSet;
use crate::tasks::array::TaskArray;
use crate::xml::template::fill_words;
use crate::{Position, Problem, Problems};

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
            self.value_source_check.add_output(&sweep.value_sources, id, task, &file);
            // The branches of a choice may write one file. If both run after all, the second fails when it publishes.
            let is_other_branch = |writer: TaskId| {
                let other = sweep.tasks.form(writer);
                form.condition().is_some() && other.condition().is_some() && other.position() != form.position()
            };
            if let Some(other) = self.writers.of(&file).into_iter().find(|&it| it != id && !is_other_branch(it)) {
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

    /// The tasks whose declared outputs may be that absolute path or glob, a part of it, or a folder that holds it.
    pub(crate) fn writers_of(&self, file: &FileRef) -> Vec<TaskId> {
        self.writers.of(file)
    }

    pub(crate) fn ids(&self) -> &BTreeMap<String, TaskId> {
        &self.ids
    }

    /// The tasks whose outputs reach each value source.
    pub(crate) fn feeds(&self, lookups: &mut RecordedLookups) -> Feeds {
        self.value_source_check
            .feeds(|path| !self.writers.of(&FileRef::literal(path.to_string_lossy())).is_empty(), lookups)
    }

    /// Whether the file is from the tasks that the array's values are from. Its tasks wait for those anyway, so a word
    /// that names the file makes it an input, as with a glob over the user's own files.
    pub(crate) fn comes_with_values(
        &self,
        file: &FileRef,
        array: &TaskArray,
        sweep: &Description,
        feeds: &Feeds,
    ) -> bool {
        let lineage = array.lineage();
        let late = lineage.sources.iter().filter(|&&source| sweep.value_sources[source].is_late());
        let feeds = Vec::from_iter(late.filter_map(|source| feeds.get(source)));
        let is_origin =
            |writer: &TaskId| lineage.expander == Some(*writer) || feeds.iter().any(|it| it.contains(writer));
        let writers = if lineage.is_grown { self.writers.of(file) } else { Vec::new() };
        !writers.is_empty() && writers.iter().all(is_origin)
    }

    /// The tasks that a name in `after` stands for, and whether they are of that very `round`. In a round, a name that
    /// all rounds have stands for that one's tasks.
    pub(crate) fn named_from(&self, name: &str, round: Option<Round>, tasks: &TaskSet) -> (BTreeSet<TaskId>, bool) {
        let group = self.groups.as_ref().and_then(|groups| groups.get(name));
        let named = BTreeSet::from_iter(self.ids.get(name).into_iter().chain(group.into_iter().flatten()).copied());
        let Some(round) = round else { return (named, false) };
        let own =
            BTreeSet::from_iter(named.iter().copied().filter(|&it| tasks.array(it).lineage().round == Some(round)));
        if own.is_empty() { (named, false) } else { (own, true) }
    }

    /// Adds the dependencies to `workload`, and returns how files pass between its tasks. Call this once every task is
    /// declared. If the sweep may grow, what its tasks lack is not reported, but is among the wants that this gives.
    pub(crate) fn connect(
        &self,
        sweep: &Description,
        named: &NamedFiles,
        feeds: &Feeds,
        workload: &mut Workload,
        problems: &mut Problems,
    ) -> (FileFlow, Option<Wants>) {
        let may_grow = sweep.tasks.may_grow();
        let mut wants = Wants::default();
        // `suppliers` has only those of `all` dependencies along which a real file passes.
        let mut all = GateBuilder::default();
        let mut suppliers = GateBuilder::default();
        let mut products = BTreeSet::new();
        let mut looked_for = BTreeMap::new();
        let names_files = |id: &TaskId| may_grow && named.has_any(sweep.tasks.array_index(*id));
        let mut readers =
            Vec::from_iter(workload.tasks().take(if may_grow { usize::MAX } else { 0 }).filter(names_files));
        readers.extend(&self.readers);
        readers.sort_unstable();
        readers.dedup();
        for id in readers {
            let mut task = sweep.tasks.task(id);
            let array = sweep.tasks.array(id);
            let position = array.form().position();
            let position_of = |file| array.form().position_of(file, &array.values(id.index()));
            for (name, position, is_known) in self.add_named_in_after(&sweep.tasks, id, &mut all) {
                let round = array.lineage().round;
                let is_in_own_round = round.is_some() && self.named_from(&name, round, &sweep.tasks).1;
                if may_grow && !is_in_own_round {
                    wants.add_name(&name, self.ids.contains_key(&name), id);
                }
                if !is_known {
                    wants.lacks.push(Lack { task: id, missing: Missing::Name(name), position: position.clone() });
                }
            }
            if task.folder == TaskFolder::Project {
                // In a project, a task finds all that was written by the tasks that it waits for.
                self.add_named_in_after(&sweep.tasks, id, &mut suppliers);
            }
            if names_files(&id) {
                let named = named.of_task(sweep.tasks.array_index(id), &task);
                wants.add_files(named.iter().map(|file| file.under(&task.base)), id);
                task.inputs.extend(named.into_iter().filter(|file| self.has_writer(&file.under(&task.base))));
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
                // A file that has a writer can have no other, but a folder can.
                if may_grow && (file.is_glob || !self.writers.has_literal(&file.path)) {
                    wants.add_files([file.clone()], id);
                }
                if is_product {
                    products.insert(file);
                } else if !may_be_elsewhere && (may_grow || !looked_for.contains_key(&file)) {
                    let missing = match *looked_for.entry(file.clone()).or_insert_with(|| exists(&file)) {
                        false => Missing::File(file, input.clone()),
                        true if may_grow => Missing::Writer(file, input.clone()),
                        true => continue,
                    };
                    wants.lacks.push(Lack { task: id, missing, position: position_of(input).clone() });
                }
            }
            if !may_grow {
                for lack in wants.lacks.drain(..) {
                    self.report(lack, &sweep.tasks, problems);
                }
            }
            all.finish_task(id);
            suppliers.finish_task(id);
            if all.size() > MOST_DEPENDENCIES {
                let problem = position.problem(format!("this makes more than {MOST_DEPENDENCIES} dependencies"));
                problems.error(problem.suggest("let each task read only the files that it needs"));
                return (FileFlow::default(), None);
            }
        }
        workload.graph = all.into_graph();
        let mut suppliers = suppliers.into_graph();
        if may_grow {
            ordering::add_to(&mut workload.graph, &mut suppliers, sweep, feeds);
        }
        let cycle = find_cycle(workload);
        if let Some(cycle) = &cycle {
            problems.error(describe_cycle(&sweep.tasks, cycle));
        }
        (FileFlow::new(suppliers, products), Some(wants).filter(|_| may_grow && cycle.is_none()))
    }

    /// Gives each name with its position, and whether any task has it.
    fn add_named_in_after<'t>(
        &self,
        tasks: &'t TaskSet,
        id: TaskId,
        gates: &mut GateBuilder,
    ) -> Vec<(String, &'t Position, bool)> {
        let array = tasks.array(id);
        let round = array.lineage().round;
        let values = if array.form().after().is_empty() { Vec::new() } else { array.values(id.index()) };
        let mut names = Vec::new();
        for word in array.form().after() {
            for name in fill_words(slice::from_ref(word), &values) {
                let is_known =
                    gates.add(id, WaitKey::Name(name.clone(), round), || self.named_from(&name, round, tasks).0);
                // The first round has none before it.
                let is_of_no_round = round.is_some_and(|round| round.number == 1)
                    && word.placeholders().any(|it| it.param().counts_as_empty("0"));
                names.push((name, &word.position, is_known || is_of_no_round));
            }
        }
        names
    }

    /// Reports that a task names what nothing gives.
    pub(crate) fn report(&self, Lack { task, missing, position }: Lack, tasks: &TaskSet, problems: &mut Problems) {
        let array = tasks.array(task);
        match missing {
            Missing::File(_, input) if !problems.obstacles.has_enough_on(&position) => {
                let problem =
                    position.problem(format!("the input `{}` does not exist, and no task writes it", input.path));
                let origin = array.form().origin_of(&input, &array.values(task.index()));
                let origin = origin.map(|origin| format!("{origin}; ")).unwrap_or_default();
                let expander = tasks.pending_expansions().first().map(|it| tasks.task(it.task).label());
                let or_after = expander
                    .map(|it| format!("; if a task that `{it}` expands to writes it, wait for `{it}` with `after`"));
                let folder = array.form().base().display();
                problems.obstacle(
                    problem.suggest(format!("{origin}it is looked for in {folder}{}", or_after.unwrap_or_default())),
                );
            }
            // A sweep whose parameters are faulty has no tasks, and so lacks ids through no fault of `after`.
            Missing::Name(name)
                if !problems.errors.has_enough_on(&position)
                    && tasks
                        .arrays()
                        .iter()
                        .all(|array| !array.indexes().is_empty() || array.lineage().has_no_tasks()) =>
            {
                let known = self.groups.iter().flat_map(BTreeMap::keys).chain(self.ids.keys());
                let problem = position.problem(format!("there is no task or group `{name}`"));
                problems.error(problem.suggest_among(&name, known.map(String::as_str)));
            }
            _ => {}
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
