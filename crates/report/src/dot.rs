//! A sweep's graph in Graphviz's language.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::TaskId;
use gleaner_spec::{PartKind, Sweep};

use crate::{count, printable};

/// More tasks than this of one `<sweep>` are drawn as one node.
const MOST_DRAWN: usize = 8;

pub fn text(sweep: &Sweep) -> String {
    let mut text = String::from("digraph sweep {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n");
    // Each node is known by its first task.
    let mut nodes = Vec::with_capacity(sweep.workload.len());
    for tasks in sweep.task_ranges() {
        let label = |task: usize| quoted(&sweep.task(TaskId::new(task)).label());
        if tasks.len() > MOST_DRAWN {
            let first = label(tasks.start);
            let last = label(tasks.end - 1);
            let all = count(tasks.len(), "task");
            text +=
                &format!("  t{} [shape=box3d, style=solid, label=\"{first}\\n...\\n{last}\\n{all}\"];\n", tasks.start);
            nodes.resize(tasks.end, tasks.start);
        } else {
            text.extend(tasks.clone().map(|task| format!("  t{task} [label=\"{}\"];\n", label(task))));
            nodes.extend(tasks);
        }
    }
    let mut edges = BTreeSet::new();
    let mut joins = BTreeMap::new();
    for gate in sweep.workload.graph.gates() {
        let [from, to] =
            [&gate.earlier, &gate.later].map(|tasks| BTreeSet::from_iter(tasks.iter().map(|task| nodes[task.index()])));
        if from.len() > 1 && to.len() > 1 {
            joins.entry(from).or_insert_with(BTreeSet::new).extend(to);
        } else {
            edges.extend(from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))));
        }
    }
    text.extend(edges.iter().map(|(from, to)| format!("  t{from} -> t{to};\n")));
    for (join, (from, to)) in joins.iter().enumerate() {
        text += &format!("  j{join} [shape=point];\n");
        text.extend(from.iter().map(|from| format!("  t{from} -> j{join} [arrowhead=none];\n")));
        text.extend(to.iter().map(|to| format!("  j{join} -> t{to};\n")));
    }
    let adding = sweep.pending_parts().iter().filter(|part| part.kind() != PartKind::Condition);
    let mut parts = BTreeMap::new();
    let mut dashed = BTreeSet::new();
    for part in adding {
        let number = parts.len();
        let (number, _) = *parts.entry(&part.position).or_insert((number, part));
        dashed.extend(sweep.awaited_by(part).map(|task| format!("t{} -> p{number}", nodes[task.index()])));
    }
    for task in sweep.workload.tasks() {
        let number = sweep.deferred_by(task).and_then(|part| parts.get(&part.position));
        dashed.extend(number.map(|(number, _)| format!("p{number} -> t{}", nodes[task.index()])));
    }
    text.extend(
        parts
            .values()
            .map(|(number, part)| format!("  p{number} [style=dashed, label=\"{}\"];\n", quoted(&part.subject()))),
    );
    text.extend(dashed.iter().map(|edge| format!("  {edge} [style=dashed];\n")));
    text + "}\n"
}

/// Text for a label, in which Graphviz reads escapes and entities.
fn quoted(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n")
}
