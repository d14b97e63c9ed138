//! Pegasus DAX, versions 2 and 3, with the `runtime` and `size` that its workflow generator adds.

use std::collections::BTreeMap;

use super::{WorkflowJob, at_least_zero};
use crate::xml::Element;
use crate::{Position, Problems, quantity};

pub(super) fn read(root: &Element, problems: &mut Problems) -> Vec<WorkflowJob> {
    for inner in root.children.iter().filter(|child| ["dax", "dag"].contains(&child.name.as_str())) {
        let problem =
            inner.position.problem(format!("<{}> holds another workflow, which gleaner does not open", inner.name));
        problems.error(problem.suggest("give that workflow by itself, or make this a <job> with a runtime"));
    }
    let mut jobs = Vec::from_iter(root.children_named("job").filter_map(|element| job(element, problems)));
    let indexes = BTreeMap::from_iter(jobs.iter().enumerate().map(|(index, job)| (job.id.clone(), index)));
    let mut named = |element: &Element| {
        let id = required(element, &["ref"], problems)?;
        let found = indexes.get(&id).copied();
        if found.is_none() {
            let problem = element.position.problem(format!("there is no job `{id}`"));
            problems.error(problem.suggest_among(&id, indexes.keys().map(String::as_str)));
        }
        Some((found?, id))
    };
    for child in root.children_named("child") {
        let parents = Vec::from_iter(child.children_named("parent").filter_map(&mut named).map(|(_, id)| id));
        if let Some((index, _)) = named(child) {
            jobs[index].parents.extend(parents);
        }
    }
    jobs
}

fn job(element: &Element, problems: &mut Problems) -> Option<WorkflowJob> {
    let id = required(element, &["id"], problems);
    let program = required(element, &["name"], problems);
    // A setting is an attribute of the job, or the text of one of its profiles.
    let mut setting = |key: &str| {
        let is_it = |profile: &&Element| {
            [("namespace", "pegasus"), ("key", key)].iter().all(|(name, value)| text(profile, name) == Some(value))
        };
        let profile =
            element.children_named("profile").find(is_it).map(|profile| (profile.text.as_str(), &profile.position));
        let (value, position) =
            element.attribute(key).map(|given| (given.value.as_str(), &given.position)).or(profile)?;
        amount(value, key, position, problems)
    };
    let seconds = setting("runtime");
    let cpus = setting("cores");
    let memory = setting("memory").map(|megabytes| megabytes * f64::from(1 << 20));
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    for uses in element.children_named("uses") {
        let Some(name) = required(uses, &["file", "name"], problems) else { continue };
        let size = uses.attribute("size").and_then(|size| amount(&size.value, "size", &size.position, problems));
        let file = (name, size.unwrap_or(0.0));
        match text(uses, "link").map(str::to_lowercase).as_deref() {
            Some("input") => inputs.push(file),
            Some("output" | "checkpoint") => outputs.push(file),
            Some("inout") => {
                inputs.push(file.clone());
                outputs.push(file);
            }
            None | Some("none") => {}
            Some(other) => {
                let problem = uses.position.problem(format!("`{other}` is not a kind of link"));
                problems.error(
                    problem.suggest_among(other, ["input", "output", "inout", "checkpoint", "none"].into_iter()),
                );
            }
        }
    }
    let position = element.position.clone();
    Some(WorkflowJob {
        position,
        id: id?,
        program: program?,
        seconds,
        cpus,
        memory,
        parents: Vec::new(),
        inputs,
        outputs,
    })
}

fn text<'a>(element: &'a Element, name: &str) -> Option<&'a str> {
    element.attribute(name).map(|attribute| attribute.value.trim())
}

/// The value of an attribute that must be there, under any of the `names` that versions of DAX give it.
fn required(element: &Element, names: &[&str], problems: &mut Problems) -> Option<String> {
    let found = names.iter().find_map(|name| text(element, name)).filter(|text| !text.is_empty());
    let missing = || {
        let problem = element.position.problem(format!("<{}> needs `{}`", element.name, names.join("` or `")));
        problem.suggest(format!("add {}=\"...\"", names[0]))
    };
    problems.record(found.map(String::from).ok_or_else(missing))
}

fn amount(text: &str, name: &str, position: &Position, problems: &mut Problems) -> Option<f64> {
    let (sign, digits) = text.trim().strip_prefix('-').map_or((1.0, text), |digits| (-1.0, digits));
    let wrong = |_| {
        position.problem(format!("`{name}`: `{}` is not a plain number", text.trim())).suggest("write it as 12 or 12.5")
    };
    let number = problems.record(quantity::number(digits).map_err(wrong))?;
    Some(at_least_zero(sign * number, name, position, problems))
}
