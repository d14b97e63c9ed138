//! WfCommons' WfFormat, from version 1.5 on.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{WorkflowJob, at_least_zero};
use crate::text::LineCounter;
use crate::{Position, Problem, Problems};

#[derive(Deserialize)]
#[serde(expecting = "a WfFormat instance")]
struct WfInstance<'a> {
    #[serde(borrow)]
    workflow: WfWorkflow<'a>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct WfWorkflow<'a> {
    #[serde(borrow)]
    specification: Option<WfSection<'a>>,
    execution: Option<WfSection<'a>>,
    /// Where versions before 1.5 have their tasks.
    #[serde(alias = "jobs")]
    tasks: Option<IgnoredAny>,
}

/// A section's entries are kept raw and read one by one, so that each has its position.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct WfSection<'a> {
    #[serde(borrow)]
    tasks: Vec<&'a RawValue>,
    files: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
struct WfTask {
    id: String,
    name: Option<String>,
    parents: Option<Vec<String>>,
    children: Option<Vec<String>>,
    input_files: Option<Vec<String>>,
    output_files: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a file")]
struct WfFile {
    id: String,
    size_in_bytes: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
struct WfRun {
    id: String,
    runtime_in_seconds: f64,
    core_count: Option<f64>,
    memory_in_bytes: Option<f64>,
    command: Option<WfCommand>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct WfCommand {
    program: Option<String>,
}

pub(super) fn read(text: &str, name: &str, problems: &mut Problems) -> Result<Vec<WorkflowJob>, Problem> {
    let mut lines = LineCounter::new(text, name);
    let start = lines.position(0);
    let WfInstance { workflow } = serde_json::from_str(text).map_err(|error| misread(&error, &start))?;
    let specification = workflow.specification.ok_or_else(|| match workflow.tasks {
        Some(_) => start
            .problem("this WfFormat is older than version 1.5")
            .suggest("convert it with WfFormat's wfcommons-migrate-instance.py"),
        None => start.problem("`workflow` has no `specification`").suggest("add one that lists the `tasks`"),
    })?;
    let tasks: Vec<(WfTask, Position)> = entries(&specification.tasks, text, &mut lines, problems);
    let files: Vec<(WfFile, Position)> = entries(&specification.files.unwrap_or_default(), text, &mut lines, problems);
    let runs: Vec<(WfRun, Position)> =
        entries(&workflow.execution.unwrap_or_default().tasks, text, &mut lines, problems);
    let is_complete = tasks.len() == specification.tasks.len();

    let sizes = BTreeMap::from_iter(
        files
            .iter()
            .map(|(file, position)| (&file.id, at_least_zero(file.size_in_bytes, "sizeInBytes", position, problems))),
    );
    let mut jobs = Vec::from_iter(tasks.iter().map(|(task, position)| {
        let mut sized = |files: &Option<Vec<String>>| {
            let unlisted = files.iter().flatten().find(|file| !sizes.contains_key(file)).filter(|_| !sizes.is_empty());
            if let Some(file) = unlisted {
                let problem = start.problem(format!("`{file}` is not among the `files`, and counts as empty"));
                problems.warn(problem.suggest("list it there with its `sizeInBytes`, if its transfer should count"));
            }
            files.iter().flatten().map(|file| (file.clone(), sizes.get(file).copied().unwrap_or(0.0))).collect()
        };
        WorkflowJob {
            position: position.clone(),
            id: task.id.clone(),
            program: task.name.clone().unwrap_or_default(),
            seconds: None,
            cpus: None,
            memory: None,
            parents: task.parents.clone().unwrap_or_default(),
            inputs: sized(&task.input_files),
            outputs: sized(&task.output_files),
        }
    }));
    let indexes = BTreeMap::from_iter(tasks.iter().enumerate().map(|(index, (task, _))| (task.id.as_str(), index)));
    let index_of = |id: &str, position: &Position, problems: &mut Problems| {
        let found = indexes.get(id).copied();
        if found.is_none() && is_complete {
            problems
                .error(position.problem(format!("there is no task `{id}`")).suggest_among(id, indexes.keys().copied()));
        }
        found
    };
    for (task, position) in &tasks {
        for child in task.children.iter().flatten().filter_map(|child| index_of(child, position, problems)) {
            jobs[child].parents.push(task.id.clone());
        }
    }
    for (run, position) in runs {
        let Some(job) = index_of(&run.id, &position, problems).map(|index| &mut jobs[index]) else { continue };
        job.seconds = Some(at_least_zero(run.runtime_in_seconds, "runtimeInSeconds", &position, problems));
        job.cpus = run.core_count;
        job.memory = run.memory_in_bytes;
        // Some systems put a whole script where the program belongs.
        if let Some(program) = run.command.and_then(|command| command.program)
            && program.split_whitespace().count() == 1
        {
            job.program = program;
        }
    }
    // Without all tasks, others would name parents that seem not to exist.
    Ok(if is_complete { jobs } else { Vec::new() })
}

/// Parses each entry, and gives it with its position. Each of `raw` is a slice of `text`, so its address gives its
/// offset.
fn entries<'a, T: Deserialize<'a>>(
    raw: &[&'a RawValue],
    text: &str,
    lines: &mut LineCounter,
    problems: &mut Problems,
) -> Vec<(T, Position)> {
    let entry = |raw: &&'a RawValue| {
        let position = lines.position(raw.get().as_ptr().addr() - text.as_ptr().addr());
        Some((problems.record(serde_json::from_str(raw.get()).map_err(|error| misread(&error, &position)))?, position))
    };
    raw.iter().filter_map(entry).collect()
}

/// The problem for an error in JSON that begins at `start`.
fn misread(error: &serde_json::Error, start: &Position) -> Problem {
    let position = start.advanced_by(error.line().max(1) as u32, error.column().max(1) as u32);
    // serde_json gives the cause only as text, with its own position at the end.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    if error.is_data() {
        let problem = position.problem(format!("this is not WfFormat: {}", cause.replace("f64", "a number")));
        problem
            .suggest("JSON is read as a workflow in WfFormat 1.5; if tasks are to read the file, name it with --input")
    } else {
        position.problem(format!("malformed JSON: {cause}")).suggest("look for a missing quote, comma or bracket here")
    }
}
