//! Which elements and attributes exist, and where. A task's attributes are listed in `tasks/form.rs`.

use super::Element;
use crate::Problems;
use crate::tasks::form;

const HOST: &str = "disk cpus processors cores speed memory setup available timezone reserve lease agent gpus accepts";
const SSH_OPTIONS: &str = "account port config";
const BATCH: &str = "account walltime cpus gpus memory jobs idle options setup";

/// The elements that take a task's attributes: the task itself, and those that give it defaults.
const TASK_SCOPES: [&str; 4] = ["task", "sweep", "repeat", "tasks"];

/// The batch systems that APST's files may name, and that gleaner cannot submit to.
pub(crate) const OTHER_BATCH_SYSTEMS: &str = "lsf loadleveler dqs";

/// An element's attributes and children, as lists of names. `None` for elements that describe
/// another system, whose attributes are that system's business.
fn grammar(element: &str) -> Option<(&'static [&'static str], &'static [&'static str])> {
    Some(match element {
        "apst" => (&[], &["storage compute gridinfo files tasks"]),
        "storage" => (&[], &["disk"]),
        "disk" => (&["id datadir bandwidth latency cache"], &["scp local gridftp gass srb"]),
        "scp" => (&["server", SSH_OPTIONS], &[]),
        "compute" => (&[HOST, SSH_OPTIONS], &["host attribute resource"]),
        "host" => (&["id", HOST], &["ssh command local globus slurm condor sge pbs attribute", OTHER_BATCH_SYSTEMS]),
        "attribute" => (&["name value"], &[]),
        "resource" => (&["id count host"], &[]),
        "slurm" => (&["queue partition", BATCH], &[]),
        "condor" => (&["transfer", BATCH], &[]),
        "sge" => (&["queue pe", BATCH], &[]),
        "pbs" => (&["queue", BATCH], &[]),
        "ssh" => (&["server processors cpus", SSH_OPTIONS], &[]),
        "command" => (&["prefix processors cpus"], &[]),
        "local" => (&["processors cpus"], &[]),
        "gridinfo" => (&[], &["mg1 trace prometheus ganglia sadf nws mds"]),
        "mg1" => (&["host utilization arrival-rate service-deviation service shape min max"], &[]),
        "trace" => (&["host file encoding"], &[]),
        "prometheus" => (&["server host instance timeout user password token certificate"], &[]),
        "ganglia" => (&["server host instance timeout"], &[]),
        "sadf" => (&["file host instance"], &[]),
        "files" => (&["transfer download"], &["file"]),
        "file" => (&["id size transfer download"], &["copy"]),
        "copy" => (&["disk file"], &[]),
        "tasks" => (&["max-fails"], &["task sweep repeat env"]),
        "sweep" => (&[], &["param zip table match sample task sweep repeat env"]),
        "repeat" => (&["until most"], &["task sweep repeat env"]),
        "zip" => (&[], &["param table match sample"]),
        "sample" => (&["count seed"], &["param"]),
        "param" => (&["name values range step glob lines encoding uniform loguniform int choice"], &[]),
        "match" => (&["pattern"], &[]),
        "table" => (&["file encoding"], &[]),
        "task" => (&["commands encoding"], &["env cost"]),
        "env" => (&["name value"], &[]),
        "cost" => (&["host value"], &[]),
        _ => return None,
    })
}

pub(crate) fn check(root: &Element, problems: &mut Problems) {
    if root.name == "apst" {
        check_inside(root, problems);
    } else {
        let problem = root.position.problem(format!("the top element is <{}>", root.name));
        problems.error(problem.suggest("put everything inside <apst>"));
    }
}

fn check_inside(element: &Element, problems: &mut Problems) {
    let Some((attributes, children)) = grammar(&element.name) else { return };
    let takes_task_attributes = TASK_SCOPES.contains(&element.name.as_str());
    let known = names(attributes).chain(form::attribute_names().filter(|_| takes_task_attributes));
    for attribute in &element.attributes {
        if !known.clone().any(|name| name == attribute.name) {
            let problem =
                attribute.position.problem(format!("<{}> has no attribute `{}`", element.name, attribute.name));
            problems.error(problem.suggest_among(&attribute.name, known.clone()));
        }
    }
    for child in &element.children {
        if names(children).any(|name| name == child.name) {
            check_inside(child, problems);
            continue;
        }
        let problem = child.position.problem(format!("<{}> cannot hold <{}>", element.name, child.name));
        let holds_it =
            |name: &&str| grammar(name).is_some_and(|(_, inner)| names(inner).any(|name| name == child.name));
        problems.error(match names(children).find(holds_it) {
            Some(holder) => problem.suggest(format!("put it inside <{holder}>")),
            None => problem.suggest_among(&child.name, names(children)),
        });
    }
}

pub(crate) fn has_attribute(element: &str, attribute: &str) -> bool {
    grammar(element).is_some_and(|(attributes, _)| names(attributes).any(|name| name == attribute))
}

fn names(lists: &'static [&'static str]) -> impl Iterator<Item = &'static str> + Clone {
    lists.iter().flat_map(|list| list.split_ascii_whitespace())
}

/// What to say about one of the grid services of APST's day, if `element` names one.
pub(crate) fn retirement(element: &str) -> Option<String> {
    let replacement = match element {
        "globus" => "<ssh server=\"...\"/>",
        "gridftp" | "gass" | "srb" => "<scp server=\"...\"/>",
        "nws" | "mds" => "gleaner's own measurements (the default), or <prometheus>, <ganglia> or <trace> for history",
        _ => return None,
    };
    Some(format!("<{element}> is a retired service; use {replacement}"))
}
