//! WfCommons' WfFormat, from version 1.5 on.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Job, at_least_zero};
use crate::text::Lines;
use crate::{Position, Problem, Problems};

#[derive(Deserialize)]
#[serde(expecting = "a WfFormat instance")]
struct Instance<'a> {
    #[serde(borrow)]
    workflow: Workflow<'a>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Workflow<'a> {
    #[serde(borrow)]
    specification: Option<Section<'a>>,
    execution: Option<Section<'a>>,
    /// Where older versions have theirs.
    #[serde(alias = "jobs")]
    tasks: Option<IgnoredAny>,
}

/// Its entries are read one by one, so that each has its place.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct Section<'a> {
    #[serde(borrow)]
    tasks: Vec<&'a RawValue>,
    files: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
struct Task {
    id: String,
    name: Option<String>,
    parents: Option<Vec<String>>,
    children: Option<Vec<String>>,
    input_files: Option<Vec<String>>,
    output_files: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a file")]
struct File {
    id: String,
    size_in_bytes: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
struct Run {
    id: String,
    runtime_in_seconds: f64,
    core_count: Option<f64>,
    memory_in_bytes: Option<f64>,
    command: Option<Command>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Command {
    program: Option<String>,
}

pub(super) fn read(text: &str, name: &str, problems: &mut Problems) -> Result<Vec<Job>, Problem> {
    let mut lines = Lines::new(text, name);
    let start = lines.place(0);
    let Instance { workflow } = serde_json::from_str(text).map_err(|error| misread(&error, &start))?;
    let specification = workflow.specification.ok_or_else(|| match workflow.tasks {
        Some(_) => start
            .problem("this WfFormat is older than version 1.5")
            .suggest("convert it with WfFormat's wfcommons-migrate-instance.py"),
        None => start.problem("`workflow` has no `specification`"),
    })?;
    let tasks: Vec<(Task, Position)> = entries(&specification.tasks, text, &mut lines, problems);
    let files: Vec<(File, Position)> = entries(&specification.files.unwrap_or_default(), text, &mut lines, problems);
    let runs: Vec<(Run, Position)> = entries(&workflow.execution.unwrap_or_default().tasks, text, &mut lines, problems);
    let is_whole = tasks.len() == specification.tasks.len();

    let sizes = BTreeMap::from_iter(
        files.iter().map(|(file, place)| (&file.id, at_least_zero(file.size_in_bytes, "sizeInBytes", place, problems))),
    );
    let mut jobs = Vec::from_iter(tasks.iter().map(|(task, place)| {
        let mut sized = |files: &Option<Vec<String>>| {
            let unlisted = files.iter().flatten().find(|file| !sizes.contains_key(file)).filter(|_| !sizes.is_empty());
            unlisted.into_iter().for_each(|file| {
                problems.warnings.add(start.problem(format!("`{file}` is not among the `files`, and counts as empty")))
            });
            files.iter().flatten().map(|file| (file.clone(), sizes.get(file).copied().unwrap_or(0.0))).collect()
        };
        Job {
            place: place.clone(),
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
    let positions =
        BTreeMap::from_iter(tasks.iter().enumerate().map(|(position, (task, _))| (task.id.as_str(), position)));
    let position = |id: &str, place: &Position, problems: &mut Problems| {
        let found = positions.get(id).copied();
        if found.is_none() && is_whole {
            problems
                .errors
                .add(place.problem(format!("there is no task `{id}`")).suggest_among(id, positions.keys().copied()));
        }
        found
    };
    for (task, place) in &tasks {
        for child in task.children.iter().flatten().filter_map(|child| position(child, place, problems)) {
            jobs[child].parents.push(task.id.clone());
        }
    }
    for (run, place) in runs {
        let Some(job) = position(&run.id, &place, problems).map(|position| &mut jobs[position]) else { continue };
        job.seconds = Some(at_least_zero(run.runtime_in_seconds, "runtimeInSeconds", &place, problems));
        (job.cpus, job.memory) = (run.core_count, run.memory_in_bytes);
        // Some systems put a whole script there.
        let program = run.command.and_then(|command| command.program).filter(|it| it.split_whitespace().count() == 1);
        job.program = program.unwrap_or(std::mem::take(&mut job.program));
    }
    // Without all tasks, others would name parents that seem not to exist.
    Ok(if is_whole { jobs } else { Vec::new() })
}

/// Each is a slice of `text`.
fn entries<'a, T: Deserialize<'a>>(
    raw: &[&'a RawValue],
    text: &str,
    lines: &mut Lines,
    problems: &mut Problems,
) -> Vec<(T, Position)> {
    let entry = |raw: &&'a RawValue| {
        let place = lines.place(raw.get().as_ptr().addr() - text.as_ptr().addr());
        Some((problems.keep(serde_json::from_str(raw.get()).map_err(|error| misread(&error, &place)))?, place))
    };
    raw.iter().filter_map(entry).collect()
}

/// Of JSON that begins at `start`.
fn misread(error: &serde_json::Error, start: &Position) -> Problem {
    let (line, column) = (error.line().max(1) as u32 - 1, error.column().max(1) as u32);
    let place = Position {
        line: start.line + line,
        column: if line == 0 { start.column + column - 1 } else { column },
        ..start.clone()
    };
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    match error.is_data() {
        true => place.problem(format!("this is not WfFormat: {}", cause.replace("f64", "a number"))),
        false => place.problem(format!("malformed JSON: {cause}")),
    }
}
