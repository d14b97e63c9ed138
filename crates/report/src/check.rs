//! What `check` shows: a sweep with its tasks expanded.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{FileRef, Gate, Moment, RecordBoundary, RecordFormat, Split, Task, TaskId};
use gleaner_spec::{PartKind, PendingPart, Sweep};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{count, document, printable, problems};

const TASKS_SHOWN: usize = 3;
/// With more pairs than this, a gate is listed once, and not in the `after` of each of its tasks.
const MOST_PAIRS: usize = 100_000;

pub fn text(sweep: &Sweep) -> String {
    let total = sweep.workload.len();
    let names: Vec<&str> = sweep.hosts.iter().take(8).map(|host| host.name.as_str()).collect();
    let more = if sweep.hosts.len() > names.len() { ", ..." } else { "" };
    let mut text = format!(
        "{}{} on {} ({}{more})\n",
        count(total, "task"),
        if sweep.unknown().is_some() { " so far" } else { "" },
        count(sweep.hosts.len(), "host"),
        names.join(", ")
    );
    for id in sweep.workload.tasks().filter(|id| id.index() < TASKS_SHOWN || id.index() + 1 == total) {
        if id.index() > TASKS_SHOWN {
            text += "  ...\n";
        }
        text += &line(&sweep.task(id));
    }
    printable(&(text + &growth(sweep)))
}

fn line(task: &Task) -> String {
    // Quoting fails only for a NUL byte, which no program could be given.
    let command = shlex::try_join(task.argv.iter().map(String::as_str)).unwrap_or_default();
    let outputs =
        if task.outputs.is_empty() { String::new() } else { format!("  -> {}", paths(&task.outputs).join(" ")) };
    let split = division(task).map(|division| format!("  [{division}]")).unwrap_or_default();
    format!("  {}: {command}{split}{outputs}\n", task.label())
}

/// What only a run can tell of the sweep, and how many of its tasks are known to be skipped.
fn growth(sweep: &Sweep) -> String {
    let mut text = String::new();
    let mut parts = Vec::from_iter(sweep.pending_parts());
    // One element may have a part for each of thousands of tasks.
    parts.sort_by_key(|part| &part.position);
    for alike in parts.chunk_by(|one, next| one.position == next.position) {
        let part = alike[0];
        let awaited = Vec::from_iter(sweep.awaited_by(part));
        let cause = match (&awaited[..], sweep.parts_awaited_by(part).next()) {
            (_, Some(other)) => other.subject(),
            ([], None) => "the others".into(),
            ([only], None) => sweep.task(*only).label(),
            ([first, ..], None) => format!("{}, such as {}", count(awaited.len(), "task"), sweep.task(*first).label()),
        };
        let more = if alike.len() > 1 { format!(", and {} more like it", alike.len() - 1) } else { String::new() };
        text += &format!("{}: not known until after {cause}: {}{more}\n", part.position, part.subject());
    }
    let mut shown = BTreeSet::new();
    let stand_ins = Vec::from_iter(sweep.stand_ins().iter().filter(|stand_in| shown.insert(&stand_in.position)));
    if !stand_ins.is_empty() {
        text += "The tasks to come are like:\n";
        text.extend(stand_ins.iter().map(|stand_in| line(&stand_in.task)));
    }
    if sweep.rests_on_results() {
        text += "This goes by the results of an earlier run. `run --dry-run` says whether those still hold.\n";
    }
    if let Some(first) = sweep.skipped().next() {
        let (skipped, reason) = (count(sweep.skipped().count(), "task"), sweep.skip_reason(first).unwrap_or_default());
        text += &format!("It skips {skipped}, such as {}: {reason}\n", sweep.task(first).label());
    }
    text
}

fn pending_part(sweep: &Sweep, part: &PendingPart) -> Value {
    json!({
        "kind": match part.kind() {
            PartKind::Values => "values",
            PartKind::Expansion => "expands",
            PartKind::Condition => "if",
            PartKind::Rounds => "repeat",
        },
        "subject": part.subject(),
        "file": &*part.position.source,
        "line": part.position.line,
        "after": Vec::from_iter(sweep.awaited_by(part).map(|task| sweep.name(task))),
    })
}

/// How the task is cut into chunks, in words, if it is a split.
fn division(task: &Task) -> Option<String> {
    let Split::Input(RecordFormat { boundary, header_lines, .. }) = task.split.as_ref()? else {
        return Some("in chunks of its range".into());
    };
    let records = match boundary {
        RecordBoundary::Unstated => "lines, or the sequences of FASTA or FASTQ".into(),
        RecordBoundary::Lines(1) => "lines".into(),
        RecordBoundary::Lines(lines) => format!("records of {lines} lines"),
        RecordBoundary::Start(text) => format!("records that begin with `{text}`"),
        RecordBoundary::CsvRows => "rows".into(),
    };
    let header = Some(*header_lines as usize).filter(|&lines| lines > 0);
    let header = header.map(|lines| format!(", each under a header of {}", count(lines, "line"))).unwrap_or_default();
    Some(format!("in chunks of {}, cut between {records}{header}", task.split_file()?))
}

fn paths(files: &[FileRef]) -> Vec<&str> {
    files.iter().map(|file| file.path.as_str()).collect()
}

/// The sweep's document, which lists the first `most` tasks.
pub fn json<'a>(sweep: &'a Sweep, dot: Option<&str>, most: usize, at: Moment) -> impl Serialize + use<'a> {
    /// Written one task at a time, as a million of them would not fit in memory as values.
    struct Tasks<'a>(&'a Sweep, usize);

    impl Serialize for Tasks<'_> {
        fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.collect_seq(self.0.workload.tasks().take(self.1).map(|id| task(self.0, id)))
        }
    }

    #[derive(Serialize)]
    struct Check<'a> {
        #[serde(flatten)]
        rest: Value,
        tasks: Tasks<'a>,
    }

    let hosts: Vec<Value> = sweep.hosts.iter().map(|host| json!({ "id": host.name })).collect();
    let warnings: Vec<Value> =
        sweep.notes.warnings.iter().chain(sweep.notes.obstacles.iter()).map(problems::json).collect();
    let names = |tasks: &[TaskId]| Vec::from_iter(tasks.iter().map(|&task| sweep.name(task)));
    let gathers = sweep.workload.graph.gates().iter().filter(|gate| is_gather(gate));
    let gathers =
        Vec::from_iter(gathers.map(|gate| json!({ "tasks": names(&gate.later), "after": names(&gate.earlier) })));
    let mut rest = document(
        at,
        json!({ "task_count": sweep.workload.len(), "hosts": hosts, "warnings": warnings, "gathers": gathers }),
    );
    rest["pending"] = sweep.pending_parts().iter().map(|part| pending_part(sweep, part)).collect();
    if let Some(dot) = dot {
        rest["dot"] = json!(dot);
    }
    Check { rest, tasks: Tasks(sweep, most) }
}

/// Whether the gate joins so many tasks to so many others that it is listed on its own.
fn is_gather(gate: &Gate) -> bool {
    gate.later.len() > 1 && gate.earlier.len() * gate.later.len() > MOST_PAIRS
}

fn task(sweep: &Sweep, id: TaskId) -> Value {
    let task = sweep.task(id);
    let graph = &sweep.workload.graph;
    let gates = graph.awaited_by(id).iter().map(|&gate| graph.gate(gate)).filter(|gate| !is_gather(gate));
    let earlier = BTreeSet::from_iter(gates.flat_map(|gate| &gate.earlier));
    let mut document = json!({
        "id": task.name,
        "argv": task.argv,
        "params": BTreeMap::from_iter(task.params.iter().cloned()),
        "inputs": paths(&task.inputs),
        "outputs": paths(&task.outputs),
        "deferred": sweep.deferred_by(id).is_some(),
        "skipped": sweep.skip_reason(id),
        "after": Vec::from_iter(earlier.into_iter().map(|&earlier| sweep.name(earlier))),
    });
    if let Some(division) = division(&task) {
        document["split"] = division.into();
    }
    document
}
