//! One pass over every task: checks it, and notes what a scheduler needs to know.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Certainty, FileRef, Grid, Host, HostId, Needs, ProgramId, Task, TaskId, Timeout, Workload};

use super::array::TaskArray;
use super::generated;
use super::input_sizes::InputSizes;
use super::listed::ListedTasks;
use crate::dependencies::{DependencyBuilder, FileFlow};
use crate::files::names::ExistingNames;
use crate::growth::{self, Findings, Growth, late_sources};
use crate::hosts::HostIds;
use crate::matching::acceptance::{Acceptance, TaskFacts};
use crate::matching::requirements::RequirementsBuilder;
use crate::source::RecordedLookups;
use crate::sweep::Description;
use crate::{Position, Problems};

/// What is known of a sweep once all of its tasks have been filled in.
pub(crate) struct Expanded {
    pub(crate) workload: Workload,
    pub(crate) flow: FileFlow,
    pub(crate) growth: Growth,
}

/// Fills in and checks each task, and then connects the tasks to each other. If value sources turn out to be late, it
/// gives their indexes instead, and the sweep has to be read again.
pub(crate) fn expand(
    sweep: &mut Description,
    lookups: &mut RecordedLookups,
    findings: &Findings,
    problems: &mut Problems,
) -> Result<Expanded, Vec<usize>> {
    let mut expander = Expander::new(sweep, lookups, problems);
    for array in sweep.tasks.arrays() {
        expander.add_array(array);
    }
    let Expander { mut workload, requirements, dependencies, mut names, listed, .. } = expander;
    listed.describe_in(&mut workload);
    workload.matches = requirements.into_table();

    names.add_outputs(|path| dependencies.has_output_at(path));
    lookups.set_existing_names(names.to_vec());
    sweep.tasks.set_existing_names(names);

    let sweep = &*sweep;
    let feeds = late_sources::feeds(sweep, &dependencies, lookups);
    let named = lookups.named_files_mut().map(|named| {
        let is_left_out = |array: &TaskArray, file: &FileRef| {
            let expander = array.lineage().expander.map(|expander| sweep.tasks.task(expander));
            sweep.placements.at(&file.path).is_some()
                || expander.is_some_and(|expander| !generated::may_read(&expander, file))
                || dependencies.has_writer(file) && !dependencies.comes_with_values(file, array, sweep, &feeds)
        };
        named.survey(&sweep.tasks, is_left_out);
        named.by_index(&sweep.tasks)
    });

    let (flow, wants) = dependencies.connect(sweep, &named.unwrap_or_default(), &feeds, &mut workload, problems);
    let late = late_sources::newly_late(sweep, &feeds, &workload.graph, lookups.rules(), problems);
    if !late.is_empty() {
        return Err(late);
    }
    let growth =
        wants.map(|wants| growth::work_out(sweep, &workload, (&dependencies, &feeds, wants), findings, problems));
    Ok(Expanded { workload, flow, growth: growth.unwrap_or_default() })
}

/// Tasks that agree in all of this share what is learned about their cost.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProgramKey<'a> {
    /// The first index of the tasks' array, if that has parameters: one law of cost needs one set of them.
    array: Option<usize>,
    /// One law of cost also needs one kind of stated cost.
    has_relative_cost: bool,
    command: &'a str,
    executable: String,
}

struct Expander<'a> {
    sweep: &'a Description,
    lookups: &'a mut RecordedLookups,
    problems: &'a mut Problems,
    host_ids: HostIds,
    workload: Workload,
    programs: BTreeMap<ProgramKey<'a>, ProgramId>,
    sizes: InputSizes,
    listed: ListedTasks,
    requirements: RequirementsBuilder<'a>,
    /// `None` if every host accepts every task.
    acceptance: Option<Acceptance<'a>>,
    dependencies: DependencyBuilder,
    names: ExistingNames,
    /// Whether `names` are still to be looked for. A stored sweep has them already.
    looks_for_names: bool,
}

impl<'a> Expander<'a> {
    fn new(sweep: &'a Description, lookups: &'a mut RecordedLookups, problems: &'a mut Problems) -> Self {
        Self {
            host_ids: HostIds::of(&sweep.hosts),
            workload: Workload::default(),
            programs: BTreeMap::new(),
            sizes: InputSizes::default(),
            listed: ListedTasks::default(),
            requirements: RequirementsBuilder::new(&sweep.hosts),
            acceptance: Acceptance::of(&sweep.hosts),
            dependencies: DependencyBuilder::new(&sweep.tasks),
            names: ExistingNames::of(lookups.existing_names().unwrap_or_default()),
            looks_for_names: lookups.existing_names().is_none() && lookups.rules().are_strict(),
            sweep,
            lookups,
            problems,
        }
    }

    fn add_array(&mut self, array: &'a TaskArray) {
        let grid = if array.is_one_of_many() { None } else { array.grid(&mut self.sizes) };
        let first_alike = array.first_alike();
        for index in array.indexes() {
            let alike = first_alike(index);
            if alike < index {
                self.workload.push_like(TaskId::new(alike), array.point(index) as u32);
            } else {
                self.add_task(array, index, grid.clone());
            }
        }
    }

    fn add_task(&mut self, array: &'a TaskArray, index: usize, grid: Option<Arc<Grid>>) {
        let form = array.form();
        let values = array.values(index);
        let mut task = form.fill(array.number(index), &values, self.problems);
        if self.looks_for_names {
            self.names.look_for(&task);
        }
        self.names.apply_to(&mut task);

        if let Some(expander) = array.lineage().expander {
            generated::check_reach(&task, &self.sweep.tasks.task(expander), form.position(), self.problems);
        }

        let (cost, mut needs) = form.demand(&task, &values, &self.host_ids, self.problems);
        self.keep_near_copies(&task, form.position(), &mut needs);
        if let Some(requirements) = form.requirements() {
            needs.requirements = self.requirements.add(requirements, &values, &task, self.problems);
        }
        if let Some(acceptance) = &mut self.acceptance {
            let facts = TaskFacts::of(&task, cost, &needs, self.requirements.gpus(needs.requirements));
            acceptance.narrow(facts, &mut needs, form.position(), self.problems);
        }
        if index == array.indexes().start {
            warn_of_shell_word(&task, form.position(), self.problems);
        }

        let key = ProgramKey {
            array: grid.is_some().then_some(array.indexes().start),
            has_relative_cost: needs.certainty == Certainty::Relative,
            command: form.program(),
            executable: task.argv[0].clone(),
        };
        let next = ProgramId(self.programs.len() as u32);
        let program = *self.programs.entry(key).or_insert(next);
        needs.program = program;
        needs.grid = grid;
        // The timeout of a split is for each chunk, and says nothing of the whole.
        needs.timeout = task.timeout.and_then(Timeout::fixed).filter(|_| needs.division.is_none());
        let id = self.workload.push_at(array.point(index) as u32, cost, needs);
        if values.is_empty() || array.is_one_of_many() {
            self.listed.add(id, program, &task, &mut self.sizes);
        }
        self.dependencies.declare(self.sweep, id, &task, self.problems);
    }

    /// A task that uses a file which cannot be sent runs only on hosts whose disk has a copy.
    fn keep_near_copies(&mut self, task: &Task, position: &Position, needs: &mut Needs) {
        let Description { hosts, placements, .. } = self.sweep;
        let files = task.inputs.iter().map(|file| (file, true)).chain(task.outputs.iter().map(|file| (file, false)));
        for (file, is_input) in files {
            let Some(placement) = placements.of(task, file).filter(|it| !it.only_orders()) else { continue };
            let has_copies = !placement.copies.is_empty();
            let is_bound_to_copies = if is_input {
                let is_only_there = has_copies && !self.lookups.exists(&task.base.join(&file.path));
                is_only_there || !placement.transfer
            } else {
                has_copies && !placement.transfer
            };
            if !is_bound_to_copies {
                continue;
            }
            let has_copy = |host: &Host| host.disk.as_ref().is_some_and(|disk| placement.copy_on(&disk.name).is_some());
            let is_near = |id: &HostId| needs.allows(*id) && has_copy(&hosts[id.index()]);
            let near = Vec::from_iter((0..hosts.len()).map(HostId::new).filter(is_near));
            if near.is_empty() {
                let message = format!("`{}` cannot be sent, and no host that this task may use has a copy", file.path);
                self.problems
                    .error(position.problem(message).suggest("give its <file> a <copy> on such a host's disk"));
            }
            needs.hosts = Some(near);
        }
    }
}

fn warn_of_shell_word(task: &Task, position: &Position, problems: &mut Problems) {
    if let Some(word) = task.argv[1..].iter().find(|word| word.starts_with(":::")) {
        let problem =
            position.problem(format!("GNU parallel's `{word}` is passed to the program, with the words after it"));
        problems.warn(problem.suggest("name a parameter instead, as in: --param x=a,b,c -- echo {x}"));
    }
    if let Some(word) = task.argv[1..].iter().find(|word| [">", ">>", "2>", "<", "|", "&&"].contains(&word.as_str())) {
        let problem = position.problem(format!("`{word}` is passed to the program, as no shell reads the arguments"));
        problems.warn(problem.suggest("use `stdout` or --stdout, or give the whole line as `shell` or --shell"));
    }
}
