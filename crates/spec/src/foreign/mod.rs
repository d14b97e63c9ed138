//! Other systems' workflows, which can be studied but not run. Each becomes a document of gleaner's own, and is then
//! checked like any other.

mod dax;
mod wfformat;

use std::collections::{BTreeMap, BTreeSet};

use super::xml::{self, Attribute, Element};
use super::{Position, Problem, Problems};

/// A task as the workflow gives it.
struct Job {
    place: Position,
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
pub(super) fn parse(text: &str, name: &str, problems: &mut Problems) -> Result<(Element, bool), Problem> {
    let (format, jobs) = if name.ends_with(".json") || text.trim_start().starts_with(['{', '[']) {
        ("WfFormat", wfformat::read(text, name, problems)?)
    } else {
        match xml::parse(text, name, problems)? {
            root if root.name == xml::DAX_ROOT => ("Pegasus DAX", dax::read(&root, problems)),
            root => return Ok((root, false)),
        }
    };
    let place = Position::whole(name);
    let problem = place.problem(format!("a {format} workflow cannot be run, as it holds no programs and no data"));
    problems.obstacles.add(problem.suggest("study it with check, plan, forecast or simulate"));
    Ok((document(&jobs, place), true))
}

/// A file that some task reads stays where it was made, and the others come back.
fn document(jobs: &[Job], place: Position) -> Element {
    let mut writers = BTreeMap::<&str, BTreeMap<&str, f64>>::new();
    for (job, (file, size)) in jobs.iter().flat_map(|job| job.outputs.iter().map(move |output| (job, output))) {
        writers.entry(file).or_default().insert(&job.id, *size);
    }
    // Several tasks may write files of one name, each in a folder of its own.
    let path = |file: &str, writer: &str| match writers[file].len() {
        1 => plain(file),
        _ => format!("{}/{}", plain(writer), plain(file)),
    };
    let (mut files, mut read) = (BTreeMap::<String, (f64, &Position, bool)>::new(), BTreeSet::new());
    let mut tasks = Element::new("tasks", place.clone());
    for job in jobs {
        let mut inputs = Vec::new();
        for (file, size) in &job.inputs {
            let makers = writers.get(file.as_str());
            let made: Vec<&str> = match makers {
                Some(makers) if makers.len() == 1 => makers.keys().copied().filter(|&maker| maker != job.id).collect(),
                Some(makers) => job.parents.iter().map(String::as_str).filter(|it| makers.contains_key(it)).collect(),
                None => Vec::new(),
            };
            inputs.extend(made.iter().map(|maker| path(file, maker)));
            if made.is_empty() {
                // Its first version, if tasks write it too.
                inputs.push(plain(file) + if makers.is_some() { "%" } else { "" });
                let known = files.entry(inputs[inputs.len() - 1].clone()).or_insert((*size, &job.place, false));
                known.0 = known.0.max(*size);
            }
        }
        let outputs = Vec::from_iter(job.outputs.iter().map(|(file, _)| path(file, &job.id)));
        files.extend(
            outputs.iter().zip(&job.outputs).map(|(path, (_, size))| (path.clone(), (*size, &job.place, true))),
        );
        tasks.children.push(task(job, &inputs, &outputs));
        read.extend(inputs);
    }
    let mut root = Element::new("apst", place.clone());
    let files = files.into_iter().map(|(path, (size, place, is_made))| {
        let download = if is_made && read.contains(&path) { "no" } else { "yes" };
        element(
            "file",
            place,
            [("id", Some(path)), ("size", Some(size.to_string())), ("download", Some(download.into()))],
        )
    });
    root.children = vec![Element { children: files.collect(), ..Element::new("files", place) }, tasks];
    root
}

fn task(job: &Job, inputs: &[String], outputs: &[String]) -> Element {
    let literal = |text: &str| text.replace("${", "$${");
    let parents = job.parents.iter().map(|parent| format!("'{}'", literal(parent).replace('\'', r"'\''")));
    let attributes = [
        ("id", Some(literal(&job.id))),
        ("executable", Some(plain(job.program.rsplit('/').find(|part| !part.is_empty()).unwrap_or("task")))),
        ("cost", job.seconds.map(|seconds| format!("{seconds}s"))),
        ("cpus", job.cpus.map(|cpus| cpus.ceil().max(1.0).to_string())),
        ("memory", job.memory.map(|bytes| bytes.to_string())),
        ("after", Some(Vec::from_iter(parents).join(" "))),
        ("input", Some(inputs.join(" "))),
        ("output", Some(outputs.join(" "))),
        ("replicate", Some("yes".into())),
    ];
    element("task", &job.place, attributes)
}

fn element<const N: usize>(name: &str, place: &Position, attributes: [(&str, Option<String>); N]) -> Element {
    let attribute = |(name, value): (&str, Option<String>)| {
        Some(Attribute { name: name.into(), value: value?, place: place.clone(), written: None })
    };
    Element { attributes: attributes.into_iter().filter_map(attribute).collect(), ..Element::new(name, place.clone()) }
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

/// Generators of workflows are known to draw times and sizes below zero.
fn at_least_zero(amount: f64, what: &str, place: &Position, problems: &mut Problems) -> f64 {
    if amount < 0.0 {
        problems.warnings.add(Position::whole(&place.source).problem(format!("a `{what}` below zero counts as zero")));
    }
    amount.max(0.0)
}
