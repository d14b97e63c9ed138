//! Dependencies, by file and by `after`.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::{FileRef, Task, TaskId, Workload};

use super::lookups::LookupCheck;
use super::sweep::Flow;
use super::waits::{Key, Waits};
use super::{Problem, Problems, Sweep};

/// With gathers counted once, this many is a mistake, not a workflow.
const MOST_DEPENDENCIES: usize = 50_000_000;

/// Paths here are absolute, as tasks from several files can share them.
#[derive(Default)]
pub(super) struct Links {
    ids: BTreeMap<String, TaskId>,
    /// `None` if no task has an `after`.
    groups: Option<BTreeMap<String, Vec<TaskId>>>,
    writers: BTreeMap<String, TaskId>,
    glob_writers: BTreeMap<String, Vec<(FileRef, TaskId)>>,
    /// Tasks with inputs or `after`.
    readers: Vec<TaskId>,
    lookup_check: LookupCheck,
}

impl Links {
    pub(super) fn new(sweep: &Sweep) -> Self {
        Self {
            groups: sweep.blocks.iter().any(|block| !block.form.after.is_empty()).then(BTreeMap::new),
            ..Self::default()
        }
    }

    pub(super) fn declare(&mut self, sweep: &Sweep, id: TaskId, task: &Task, problems: &mut Problems) {
        let form = &sweep.block(id).form;
        if let Some(written) = &form.id {
            match self.ids.entry(task.name.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(id)),
                Entry::Occupied(first) => {
                    let first = sweep.place(*first.get());
                    let problem = written
                        .place
                        .problem(format!("task `{}` is defined twice; the first is at {first}", task.name));
                    problems.errors.add(problem.suggest("in a sweep, put every parameter in the id"));
                }
            }
        }
        if let Some(groups) = &mut self.groups {
            task.groups.iter().for_each(|group| groups.entry(group.clone()).or_default().push(id));
        }
        for output in &task.outputs {
            let file = output.under(&task.base);
            self.lookup_check.add_output(&sweep.lookups, task, output, &file);
            let is_other = |writer: &TaskId| *writer != id;
            if let Some(other) = self.writers_of(&file).into_iter().find(is_other)
                && !problems.errors.has_enough_on(&form.place)
            {
                let (other, this) = (sweep.task(other).label(), task.label());
                let problem = form.place.problem(format!("two tasks write `{}`: `{other}` and `{this}`", output.path));
                problems
                    .errors
                    .add(problem.suggest("give each task an output of its own, with every parameter in its name"));
            }
            self.add_writer(file, id);
        }
        if !task.inputs.is_empty() || !form.after.is_empty() {
            self.readers.push(id);
        }
    }

    fn add_writer(&mut self, file: FileRef, id: TaskId) {
        if file.is_glob {
            self.glob_writers.entry(file.fixed_start().into()).or_default().push((file, id));
        } else {
            self.writers.insert(file.path, id);
        }
    }

    /// Whether an output that is no glob has this very path, or lies inside it.
    pub(super) fn has_output_at(&self, path: &str) -> bool {
        self.writers.contains_key(path) || from(&self.writers, &format!("{path}/")).next().is_some()
    }

    /// Tasks that write `file`, something inside it, or a folder that holds it.
    fn writers_of(&self, file: &FileRef) -> Vec<TaskId> {
        let root = file.root();
        let holders = Path::new(root).ancestors().filter_map(|folder| self.writers.get(folder.to_str()?));
        let start = if file.is_glob { file.fixed_start().to_owned() } else { format!("{root}/") };
        // Nothing says whether an output is a folder, but one that ends like `.csv` hardly is.
        let may_be_folder = |path: &str| {
            Path::new(path).extension().is_none_or(|ending| !ending.to_string_lossy().starts_with(char::is_alphabetic))
        };
        let inside = from(&self.writers, &start)
            .filter(|(path, _)| file.covers(path) || may_be_folder(path) && file.reaches_into(path));
        let inside = inside.map(|(_, writer)| writer);
        let mut writers: Vec<TaskId> = holders.chain(inside).copied().collect();
        if !self.glob_writers.is_empty() {
            let path = file.fixed_start();
            let shorter = (0..=path.len()).filter_map(|length| self.glob_writers.get(path.get(..length)?));
            let near = shorter.chain(from(&self.glob_writers, &start).map(|(_, globs)| globs)).flatten();
            let overlap = |glob: &FileRef| glob == file || glob.covers(&file.path) || file.covers(&glob.path);
            writers.extend(near.filter(|(glob, _)| overlap(glob)).map(|(_, writer)| writer));
        }
        writers
    }

    /// Adds the dependencies to `workload`, and returns what it found out about files.
    pub(super) fn connect(&self, sweep: &Sweep, workload: &mut Workload, problems: &mut Problems) -> Flow {
        let is_output = |path: &Path| !self.writers_of(&FileRef::literal(path.to_string_lossy())).is_empty();
        self.lookup_check.report(&sweep.lookups, is_output, problems);
        let (mut all, mut suppliers, mut products) = (Waits::default(), Waits::default(), BTreeSet::new());
        let mut looked_for = BTreeSet::new();
        for &id in &self.readers {
            let task = sweep.task(id);
            self.add_named_in_after(sweep, id, &mut all, problems);
            for input in &task.inputs {
                let (file, custody) = (input.under(&task.base), sweep.custody(&task, input));
                let writers = || BTreeSet::from_iter(self.writers_of(&file));
                let is_product = all.add(id, Key::File(file.clone()), writers);
                if is_product && custody.is_none_or(|file| !file.only_orders()) {
                    suppliers.add(id, Key::File(file.clone()), writers);
                }
                if task.outputs.iter().any(|output| output.covers(&input.path) || output == input) {
                    let problem =
                        sweep.place(id).problem(format!("`{}` is both an input and an output of one task", input.path));
                    problems.errors.add(problem.suggest("write the result under another name, or narrow the output"));
                }
                let may_be_elsewhere = task.wd.is_some()
                    || sweep.block(id).is_foreign
                    || custody.is_some_and(|file| !file.transfer || !file.copies.is_empty());
                if !is_product && !may_be_elsewhere && looked_for.insert(file.clone()) && !exists(&file) {
                    let problem = sweep
                        .place(id)
                        .problem(format!("the input `{}` does not exist, and no task writes it", input.path));
                    problems.obstacles.add(problem.suggest(format!("it is looked for in {}", task.base.display())));
                }
                products.extend(is_product.then_some(file));
            }
            [&mut all, &mut suppliers].into_iter().for_each(|waits| waits.close(id));
            if all.size > MOST_DEPENDENCIES {
                let problem = sweep.place(id).problem(format!("this makes more than {MOST_DEPENDENCIES} dependencies"));
                problems.errors.add(problem.suggest("let each task read only the files that it needs"));
                return Flow::default();
            }
        }
        workload.graph = all.graph;
        if let Some(problem) = cycle(sweep, workload) {
            problems.errors.add(problem);
        }
        Flow { suppliers: suppliers.graph, products }
    }

    fn add_named_in_after(&self, sweep: &Sweep, id: TaskId, waits: &mut Waits, problems: &mut Problems) {
        let (block, Some(groups)) = (sweep.block(id), &self.groups) else { return };
        let values = block.values(id.index());
        for word in &block.form.after {
            let name = word.fill(&values);
            let named =
                || self.ids.get(&name).into_iter().chain(groups.get(&name).into_iter().flatten()).copied().collect();
            // A sweep whose parameters are faulty has no tasks, and so lacks ids through no fault of `after`.
            if !waits.add(id, Key::Name(name.clone()), named)
                && !problems.errors.has_enough_on(&word.place)
                && sweep.blocks.iter().all(|block| block.len > 0)
            {
                let problem = word.place.problem(format!("there is no task or group `{name}`"));
                problems
                    .errors
                    .add(problem.suggest_among(&name, groups.keys().chain(self.ids.keys()).map(String::as_str)));
            }
        }
    }
}

fn from<'a, T>(paths: &'a BTreeMap<String, T>, start: &'a str) -> impl Iterator<Item = (&'a String, &'a T)> {
    paths.range(start.to_owned()..).take_while(move |(path, _)| path.starts_with(start))
}

fn exists(file: &FileRef) -> bool {
    match file.is_glob {
        true => glob::glob(&file.path).is_ok_and(|mut found| found.next().is_some()),
        false => Path::new(&file.path).exists(),
    }
}

fn cycle(sweep: &Sweep, workload: &Workload) -> Option<Problem> {
    if !workload.has_dependencies() {
        return None;
    }
    let mut is_stuck = vec![true; workload.len()];
    workload.in_order().iter().for_each(|task| is_stuck[task.index()] = false);
    // Each stuck task waits for another stuck one, so walking back must come round.
    let mut task = workload.tasks().find(|task| is_stuck[task.index()])?;
    let (mut walk, mut seen) = (Vec::new(), BTreeSet::new());
    while seen.insert(task) {
        walk.push(task);
        task = *workload.before(task).iter().find(|earlier| is_stuck[earlier.index()])?;
    }
    let ring = walk.iter().skip_while(|&&step| step != task).chain([&task]);
    let mut names: Vec<String> = ring.map(|&step| sweep.task(step).name).collect();
    if names.len() > 20 {
        names.splice(10..names.len() - 5, ["...".into()]);
    }
    let problem = sweep.place(task).problem(format!("tasks wait for each other in a cycle: {}", names.join(" -> ")));
    let (reader, writer) =
        (sweep.task(task), sweep.task(*workload.before(task).iter().find(|earlier| is_stuck[earlier.index()])?));
    let mut pairs = reader.inputs.iter().flat_map(|input| writer.outputs.iter().map(move |output| (input, output)));
    let link = pairs.find(|(input, output)| input.under(&reader.base).covers(&output.under(&writer.base).path));
    Some(problem.suggest(match link {
        Some((input, output)) => format!(
            "the first one's input `{}` takes in the next one's output `{}`; keep them apart",
            input.path, output.path
        ),
        None => "each waits for the next, by `after` or by a file; remove one link".into(),
    }))
}

impl Sweep {
    /// One of its outputs that one of those tasks of the other sweep writes too, with that task.
    pub fn output_shared_with(&self, other: &Self, tasks: impl Iterator<Item = TaskId>) -> Option<(String, TaskId)> {
        let mut links = Links::default();
        for (id, task) in tasks.map(|id| (id, other.task(id))) {
            task.outputs.iter().for_each(|output| links.add_writer(output.under(&task.base), id));
        }
        if links.writers.is_empty() && links.glob_writers.is_empty() {
            return None;
        }
        self.workload.tasks().filter(|&id| self.has_outputs(id)).find_map(|id| {
            let task = self.task(id);
            let mut outputs = task.outputs.iter().map(|output| output.under(&task.base));
            outputs.find_map(|file| links.writers_of(&file).first().map(|&writer| (file.path, writer)))
        })
    }
}
