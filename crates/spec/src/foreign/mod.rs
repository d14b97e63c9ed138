//! Other systems' workflows, which can be studied but not run. Each becomes a document of gleaner's own, and is then
//! checked like any other. Start at [`parse`].

mod dax;
mod wfformat;

use std::collections::{BTreeMap, BTreeSet};

use crate::xml::template::{escape_variables, join};
use crate::xml::{self, Attribute, Element};
use crate::{Position, Problem, Problems};

/// A task as the workflow gives it.
struct WorkflowJob {
    position: Position,
    id: String,
    program: String,
    seconds: Option<f64>,
    cpus: Option<f64>,
    memory: Option<f64>,
    parents: Vec<String>,
    /// Each file's name, and its size in bytes.
    inputs: Vec<(String, f64)>,
    outputs: Vec<(String, f64)>,
}

/// A file's tree, and whether the file is another system's.
pub(crate) fn parse(text: &str, name: &str, problems: &mut Problems) -> Result<(Element, bool), Problem> {
    let (format, jobs) = if name.ends_with(".json") || text.trim_start().starts_with(['{', '[']) {
        ("WfFormat", wfformat::read(text, name, problems)?)
    } else {
        match xml::parse(text, name, problems)? {
            root if root.name == xml::DAX_ROOT => ("Pegasus DAX", dax::read(&root, problems)),
            root => return Ok((root, false)),
        }
    };
    let position = Position::whole(name);
    let problem = position.problem(format!("a {format} workflow cannot be run, as it holds no programs and no data"));
    problems.obstacle(problem.suggest("study it with check, plan, forecast or simulate"));
    Ok((document(&jobs, position), true))
}

/// The size of each file that the jobs write, by its name and then by its writer's id.
type Writers<'a> = BTreeMap<&'a str, BTreeMap<&'a str, f64>>;

/// What a `<file>` element will say.
struct WorkflowFile<'a> {
    size: f64,
    /// The position of a job that names the file.
    position: &'a Position,
    is_output: bool,
}

/// The jobs as an `<apst>` element. An output that some task reads stays where it was made, and the others come back.
fn document(jobs: &[WorkflowJob], position: Position) -> Element {
    let mut writers = Writers::new();
    for job in jobs {
        for (file, size) in &job.outputs {
            writers.entry(file).or_default().insert(&job.id, *size);
        }
    }
    // Several tasks may write files of one name, each in a folder of its own.
    let output_path = |file: &str, writer: &str| match writers[file].len() {
        1 => plain(file),
        _ => format!("{}/{}", plain(writer), plain(file)),
    };
    let mut files = BTreeMap::<String, WorkflowFile>::new();
    let mut read = BTreeSet::new();
    let mut tasks = Element::new("tasks", position.clone());
    for job in jobs {
        let mut inputs = Vec::new();
        for &(ref file, size) in &job.inputs {
            let suppliers = suppliers(job, file, &writers);
            inputs.extend(suppliers.iter().map(|supplier| output_path(file, supplier)));
            if suppliers.is_empty() {
                // If tasks write the file too, a `%` marks this as its first version.
                let path = plain(file) + if writers.contains_key(file.as_str()) { "%" } else { "" };
                let given = WorkflowFile { size, position: &job.position, is_output: false };
                let known = files.entry(path.clone()).or_insert(given);
                known.size = known.size.max(size);
                inputs.push(path);
            }
        }
        let mut outputs = Vec::new();
        for &(ref file, size) in &job.outputs {
            let path = output_path(file, &job.id);
            files.insert(path.clone(), WorkflowFile { size, position: &job.position, is_output: true });
            outputs.push(path);
        }
        tasks.children.push(task(job, &inputs, &outputs));
        read.extend(inputs);
    }
    let mut section = Element::new("files", position.clone());
    for (path, file) in files {
        let download = if file.is_output && read.contains(&path) { "no" } else { "yes" };
        let attributes =
            [("id", Some(path)), ("size", Some(file.size.to_string())), ("download", Some(download.into()))];
        section.children.push(element("file", file.position, attributes));
    }
    Element { children: vec![section, tasks], ..Element::new("apst", position) }
}

/// The ids of the jobs whose version of `file` the job reads: its only writer, or else those of its writers that are
/// the job's parents.
fn suppliers<'a>(job: &'a WorkflowJob, file: &str, writers: &Writers<'a>) -> Vec<&'a str> {
    match writers.get(file) {
        Some(writers) if writers.len() == 1 => writers.keys().copied().filter(|&writer| writer != job.id).collect(),
        Some(writers) => job.parents.iter().map(String::as_str).filter(|parent| writers.contains_key(parent)).collect(),
        None => Vec::new(),
    }
}

fn task(job: &WorkflowJob, inputs: &[String], outputs: &[String]) -> Element {
    let attributes = [
        ("id", Some(escape_variables(&job.id))),
        ("executable", Some(plain(job.program.rsplit('/').find(|part| !part.is_empty()).unwrap_or("task")))),
        ("cost", job.seconds.map(|seconds| format!("{seconds}s"))),
        ("cpus", job.cpus.map(|cpus| cpus.ceil().max(1.0).to_string())),
        ("memory", job.memory.map(|bytes| bytes.to_string())),
        ("after", Some(join(job.parents.iter().map(|parent| escape_variables(parent))))),
        ("input", Some(inputs.join(" "))),
        ("output", Some(outputs.join(" "))),
        ("replicate", Some("yes".into())),
    ];
    element("task", &job.position, attributes)
}

fn element<const N: usize>(name: &str, position: &Position, attributes: [(&str, Option<String>); N]) -> Element {
    let attribute = |(name, value): (&str, Option<String>)| Some(Attribute::new(name, value?, position.clone()));
    Element {
        attributes: attributes.into_iter().filter_map(attribute).collect(),
        ..Element::new(name, position.clone())
    }
}

/// A name as one part of a path that no rule of quoting, globbing or substitution touches.
fn plain(name: &str) -> String {
    let is_dots = name.bytes().all(|letter| letter == b'.');
    let letters = name.chars().map(|letter| match letter {
        _ if letter.is_alphanumeric() || "_-+=,:@#.".contains(letter) && !is_dots => letter.to_string(),
        _ => format!("%{:02X}", u32::from(letter)),
    });
    if name.is_empty() { "%00".into() } else { letters.collect() }
}

/// The amount, or zero with a warning. Generators of workflows are known to draw times and sizes below zero.
fn at_least_zero(amount: f64, what: &str, position: &Position, problems: &mut Problems) -> f64 {
    if amount < 0.0 {
        let problem = Position::whole(&position.source).problem(format!("a `{what}` below zero counts as zero"));
        problems.warn(problem.suggest("correct such values if they matter to the study"));
    }
    amount.max(0.0)
}
