//! One pass over every task: checks it, and notes what a scheduler needs to know.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_model::{Certainty, FileRef, Host, HostId, Needs, ProgramId, Task, TaskId, Work, Workload, normalize};

use super::acceptance::{Acceptance, Applicant};
use super::links::Links;
use super::names::ExistingNames;
use super::source::Papers;
use super::task_form::TaskForm;
use super::template::Template;
use super::wishes::Wishes;
use super::{Problems, Sweep};

/// The key among a source's glob matches under which its `ExistingNames` are stored.
const EXISTING_NAMES: &str = "names that exist";

pub(super) fn expand(sweep: &mut Sweep, papers: &mut Papers, problems: &mut Problems) {
    let hosts: HostNames =
        sweep.hosts.iter().enumerate().map(|(index, host)| (host.name.as_str(), HostId::new(index))).collect();
    let mut workload = Workload::default();
    let mut programs = BTreeMap::new();
    let mut links = Links::new(sweep);
    let (mut wishes, mut acceptance) = (Wishes::new(&sweep.hosts), Acceptance::of(&sweep.hosts));
    let stored_names = papers.matches.remove(EXISTING_NAMES);
    let looks_for_names = stored_names.is_none() && papers.rules.are_strict();
    let mut names = ExistingNames::of(stored_names.into_iter().flatten());
    for block in &sweep.blocks {
        let (grid, first_alike) = (block.grid(), block.first_alike());
        for position in block.first..block.first + block.len {
            let point = position - block.first;
            let model = block.first + first_alike(point as u64) as usize;
            if model < position {
                workload.push_like(TaskId::new(model), point as u32);
                continue;
            }
            let values = block.values(position);
            let mut task = block.form.fill(position, &values, problems);
            if looks_for_names {
                names.look_for(&task);
            }
            names.apply_to(&mut task);
            let (cost, mut needs) = demand(&block.form, &values, &hosts, problems);
            keep_near_copies(sweep, &task, &block.form, &mut needs, papers, problems);
            needs.wish = block.form.wish.as_ref().and_then(|form| wishes.add(form, &values, &task, problems));
            if let Some(acceptance) = &mut acceptance {
                let applicant = Applicant::of(&task, cost, &needs, wishes.gpus(needs.wish));
                acceptance.narrow(applicant, &mut needs, &block.form.place, problems);
            }
            if position == block.first {
                notice_unsent_files(&task, &block.form, problems);
                notice_shell_words(&task, &block.form, problems);
            }
            let next = ProgramId(programs.len() as u32);
            // One law of cost needs one set of parameters, and one kind of stated cost.
            let family = (grid.as_ref().map(|_| block.first), needs.certainty == Certainty::Relative);
            let program = *programs.entry((family, &block.form.program, task.argv[0].clone())).or_insert(next);
            let replicate = block.form.replicate.get(&values, problems);
            let needs = Needs {
                program,
                grid: grid.clone(),
                may_copy: replicate == Some(true),
                // A task that runs in place would find the files that its stopped attempt left half written.
                may_restart: replicate.is_none() && task.wd.is_none(),
                may_move: task.checkpoint.is_some() && task.wd.is_none(),
                checkpoint_grace: task.checkpoint.as_ref().map(|checkpoint| checkpoint.grace),
                ..needs
            };
            let id = workload.push_at(block.point(position) as u32, cost, needs);
            links.declare(sweep, id, &task, problems);
        }
    }
    names.add_outputs(|path| links.has_output_at(path));
    papers.matches.insert(EXISTING_NAMES.into(), names.found.iter().cloned().collect());
    sweep.existing_names = names;
    workload.matches = wishes.into_market();
    sweep.flow = links.connect(sweep, &mut workload, problems);
    sweep.workload = workload.into();
}

type HostNames<'a> = BTreeMap<&'a str, HostId>;

fn demand(form: &TaskForm, values: &[String], hosts: &HostNames, problems: &mut Problems) -> (Work, Needs) {
    let mut allowed: Vec<HostId> =
        form.hosts.iter().filter_map(|word| host_named(word, values, hosts, problems)).collect();
    allowed.sort();
    allowed.dedup();
    let host_costs = form
        .host_costs
        .iter()
        .filter_map(|(host, cost)| Some((host_named(host, values, hosts, problems)?, cost.get(values, problems)?)));
    let host_costs = Vec::from_iter(host_costs.collect::<BTreeMap<_, _>>());
    let typical =
        host_costs.iter().map(|(_, time)| Work(time.0)).sum::<Work>() * (1.0 / host_costs.len().max(1) as f64);
    let unstated = if host_costs.is_empty() { (Work(1.0), Certainty::Relative) } else { (typical, Certainty::Exact) };
    let (cost, certainty) = match form.cost.get(values, problems) {
        // A bare number has no scale to set beside times, so the times stand alone.
        Some((_, Certainty::Relative)) if !host_costs.is_empty() => unstated,
        stated => stated.unwrap_or(unstated),
    };
    let needs = Needs {
        certainty,
        host_costs,
        hosts: (!form.hosts.is_empty()).then_some(allowed),
        cpus: form.cpus.get(values, problems).unwrap_or(1),
        memory: form.memory.get(values, problems).unwrap_or_default(),
        priority: form.priority.get(values, problems).unwrap_or(0),
        retries: form.retries.get(values, problems).unwrap_or(0),
        ..Needs::default()
    };
    (cost, needs)
}

fn host_named(word: &Template, values: &[String], hosts: &HostNames, problems: &mut Problems) -> Option<HostId> {
    let name = word.fill(values);
    let found = hosts.get(name.as_str()).copied();
    if found.is_none() && !problems.errors.has_enough_on(&word.place) {
        let problem = word.place.problem(format!("there is no host `{name}`"));
        problems.errors.add(problem.suggest_among(&name, hosts.keys().copied()));
    }
    found
}

/// The commonest first mistake is `python sim.py` without `sim.py` among the inputs.
fn notice_unsent_files(task: &Task, form: &TaskForm, problems: &mut Problems) {
    let is_unsent = |word: &&String| {
        let path = normalize(Path::new(word));
        let is_declared = task.inputs.iter().chain(&task.outputs).any(|file| file.covers(&path.to_string_lossy()));
        path.is_relative() && !is_declared && task.base.join(path).is_file()
    };
    if let Some(word) = task.argv[1..].iter().find(is_unsent).filter(|_| task.wd.is_none()) {
        let problem =
            form.place.problem(format!("`{word}` is a file here, but tasks will not find it, as it is not an input"));
        problems.warnings.add(problem.suggest("if they read it, add it to `input` or --input"));
    }
}

fn notice_shell_words(task: &Task, form: &TaskForm, problems: &mut Problems) {
    if let Some(word) = task.argv[1..].iter().find(|word| [">", ">>", "2>", "<", "|", "&&"].contains(&word.as_str())) {
        let problem = form.place.problem(format!("`{word}` is passed to the program, as no shell reads the arguments"));
        problems
            .warnings
            .add(problem.suggest("use `stdout` or --stdout, or give the whole line as `shell` or --shell"));
    }
}

/// A task that uses a file which cannot be sent runs only on hosts whose disk has a copy.
fn keep_near_copies(
    sweep: &Sweep,
    task: &Task,
    form: &TaskForm,
    needs: &mut Needs,
    papers: &mut Papers,
    problems: &mut Problems,
) {
    let mut is_here = |file: &FileRef| papers.exists(&task.base.join(&file.path));
    let files = task.inputs.iter().map(|file| (file, true)).chain(task.outputs.iter().map(|file| (file, false)));
    for (file, is_input) in files {
        let Some(custody) = sweep.custody(task, file).filter(|custody| !custody.only_orders()) else { continue };
        let is_only_there = is_input && !custody.copies.is_empty() && !is_here(file);
        if custody.transfer && !is_only_there || !is_input && custody.copies.is_empty() {
            continue;
        }
        let has_copy = |host: &Host| host.disk.as_ref().is_some_and(|disk| custody.copy_on(&disk.name).is_some());
        let near = (0..sweep.hosts.len())
            .map(HostId::new)
            .filter(|&id| needs.allows(id) && has_copy(&sweep.hosts[id.index()]));
        let near: Vec<HostId> = near.collect();
        if near.is_empty() {
            let problem = form
                .place
                .problem(format!("`{}` cannot be sent, and no host that this task may use has a copy", file.path));
            problems.errors.add(problem.suggest("give its <file> a <copy> on such a host's disk"));
        }
        needs.hosts = Some(near);
    }
}
