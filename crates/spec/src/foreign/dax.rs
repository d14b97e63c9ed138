//! Pegasus DAX, versions 2 and 3, with the `runtime` and `size` that its workflow generator adds.

use std::collections::BTreeMap;

use super::{Job, at_least_zero};
use crate::xml::Element;
use crate::{Position, Problems, quantity};

pub(super) fn read(root: &Element, problems: &mut Problems) -> Vec<Job> {
    for inner in root.children.iter().filter(|child| ["dax", "dag"].contains(&child.name.as_str())) {
        let problem =
            inner.place.problem(format!("<{}> holds another workflow, which gleaner does not open", inner.name));
        problems.errors.add(problem.suggest("give that workflow by itself, or make this a <job> with a runtime"));
    }
    let mut jobs = Vec::from_iter(root.children_named("job").filter_map(|element| job(element, problems)));
    let positions = BTreeMap::from_iter(jobs.iter().enumerate().map(|(position, job)| (job.id.clone(), position)));
    let mut named = |element: &Element| {
        let id = required(element, &["ref"], problems)?;
        let found = positions.get(&id).copied();
        if found.is_none() {
            let problem = element.place.problem(format!("there is no job `{id}`"));
            problems.errors.add(problem.suggest_among(&id, positions.keys().map(String::as_str)));
        }
        Some((found?, id))
    };
    for child in root.children_named("child") {
        let parents = Vec::from_iter(child.children_named("parent").filter_map(&mut named).map(|(_, id)| id));
        named(child).into_iter().for_each(|(position, _)| jobs[position].parents.extend_from_slice(&parents));
    }
    jobs
}

fn job(element: &Element, problems: &mut Problems) -> Option<Job> {
    let (id, program) = (required(element, &["id"], problems), required(element, &["name"], problems));
    let mut setting = |key: &str| {
        let is_it = |profile: &&Element| {
            [("namespace", "pegasus"), ("key", key)].iter().all(|(name, value)| text(profile, name) == Some(value))
        };
        let profile =
            element.children_named("profile").find(is_it).map(|profile| (profile.text.as_str(), &profile.place));
        let (value, place) = element.attribute(key).map(|given| (given.value.as_str(), &given.place)).or(profile)?;
        amount(value, key, place, problems)
    };
    let (seconds, cpus, megabytes) = (setting("runtime"), setting("cores"), setting("memory"));
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for uses in element.children_named("uses") {
        let Some(name) = required(uses, &["file", "name"], problems) else { continue };
        let size = uses.attribute("size").and_then(|size| amount(&size.value, "size", &size.place, problems));
        let file = (name, size.unwrap_or(0.0));
        match text(uses, "link").map(str::to_lowercase).as_deref() {
            Some("input") => inputs.push(file),
            Some("output" | "checkpoint") => outputs.push(file),
            Some("inout") => [&mut inputs, &mut outputs].into_iter().for_each(|files| files.push(file.clone())),
            None | Some("none") => {}
            Some(other) => {
                let problem = uses.place.problem(format!("`{other}` is not a kind of link"));
                problems
                    .errors
                    .add(problem.suggest_among(other, ["input", "output", "inout", "checkpoint", "none"].into_iter()));
            }
        }
    }
    let (place, memory) = (element.place.clone(), megabytes.map(|megabytes| megabytes * f64::from(1 << 20)));
    Some(Job { place, id: id?, program: program?, seconds, cpus, memory, parents: Vec::new(), inputs, outputs })
}

fn text<'a>(element: &'a Element, name: &str) -> Option<&'a str> {
    element.attribute(name).map(|attribute| attribute.value.trim())
}

/// Versions differ in what they call it.
fn required(element: &Element, names: &[&str], problems: &mut Problems) -> Option<String> {
    let found = names.iter().find_map(|name| text(element, name)).filter(|text| !text.is_empty());
    let missing = || element.place.problem(format!("<{}> needs `{}`", element.name, names.join("` or `")));
    problems.keep(found.map(String::from).ok_or_else(missing))
}

fn amount(text: &str, name: &str, place: &Position, problems: &mut Problems) -> Option<f64> {
    let (sign, digits) = text.trim().strip_prefix('-').map_or((1.0, text), |digits| (-1.0, digits));
    let wrong = |_| {
        place.problem(format!("`{name}`: `{}` is not a plain number", text.trim())).suggest("write it as 12 or 12.5")
    };
    let number = problems.keep(quantity::number(digits).map_err(wrong))?;
    Some(at_least_zero(sign * number, name, place, problems))
}
