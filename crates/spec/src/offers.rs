//! What hosts declare for matching: `<attribute>`, `accepts` and `<resource>`.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Formula, Gpus, Host, Resource, Value};

use super::expression::{ExpressionForm, Role, attribute_name, datum};
use super::reader::{Reader, Scope, find};
use super::template::Template;
use super::{Document, Problem, quantity, within};

/// These have a place of their own, where they also count for scheduling.
const ON_THE_HOST: [(&str, &str); 6] =
    [("name", "id"), ("cpus", "cpus"), ("cores", "cores"), ("memory", "memory"), ("speed", "speed"), ("gpus", "gpus")];

pub(super) fn gpus(text: &str) -> Result<u32, Problem> {
    let wrong = || quantity::refuse(text, &format!("a number of GPUs from 0 to {}", Gpus::MOST), "2");
    quantity::count(text).ok().filter(|&gpus| gpus <= Gpus::MOST).ok_or_else(wrong)
}

/// A host's own win over those of its `<compute>`.
pub(super) fn attributes(scope: &Scope, reader: &mut Reader) -> BTreeMap<String, Value> {
    let elements = scope.iter().rev().flat_map(|element| element.children_named("attribute"));
    let read = |element| {
        let name = reader.required(element, "name", declarable);
        let value = reader.required(element, "value", quantity::text)?;
        Some((name?, datum(&value)))
    };
    elements.filter_map(read).collect()
}

fn declarable(name: &str) -> Result<String, Problem> {
    let Some((_, own)) = ON_THE_HOST.into_iter().find(|&(taken, _)| taken == name) else { return attribute_name(name) };
    Err(Problem::new(format!("`{name}` is built in")).suggest(format!("give the <host> {own}=\"...\"")))
}

pub(super) fn accepts(scope: &Scope, reader: &mut Reader) -> Option<Formula> {
    let form = ExpressionForm::read(find(scope, "accepts")?, Role::Accepts, &[], reader)?;
    form.check_names(&BTreeSet::new(), &mut reader.problems);
    Some(form.formula(&form.data(&[]), &mut reader.problems))
}

/// Each host keeps those that are valid on it, so one that is lent to another sweep brings them along.
pub(super) fn add_resources(documents: &[Document], hosts: &mut [Host], reader: &mut Reader) {
    for (element, ..) in within(documents, "compute").filter(|(element, ..)| element.name == "resource") {
        let name = reader.required(element, "id", resource_name).filter(|name| reader.claim(element, name));
        let count = reader.required(element, "count", quantity::count);
        let words = element.attribute("host").map(|named| Template::list(named, &[], reader));
        let mut valid = BTreeSet::new();
        for word in words.iter().flatten() {
            let (name, known) = (word.fill(&[]), hosts.iter().map(|host| host.name.as_str()));
            if known.clone().all(|other| other != name) {
                let problem = word.place.problem(format!("there is no host `{name}`"));
                reader.problems.errors.add(problem.suggest_among(&name, known));
            }
            valid.insert(name);
        }
        let Some((name, count)) = name.zip(count) else { continue };
        for host in hosts.iter_mut().filter(|host| words.is_none() || valid.contains(&host.name)) {
            host.resources.push(Resource { name: name.clone(), count });
        }
    }
}

fn resource_name(text: &str) -> Result<String, Problem> {
    match text.contains(|letter: char| letter.is_whitespace() || letter == '=') {
        true => Err(Problem::new(format!("`{text}` is not one word")).suggest("leave out spaces and `=`")),
        false => quantity::name(text),
    }
}
