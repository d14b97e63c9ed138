//! What hosts declare for matching: `<attribute>`, `accepts` and `<resource>`.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Formula, Gpus, Host, Resource, Value};

use super::expression::{ExpressionForm, ExpressionRole, attribute_name, datum};
use crate::hosts::unknown_host;
use crate::source::{Document, section_children};
use crate::xml::reader::{Reader, Scope, find};
use crate::{Problem, quantity};

/// The built-in attributes that an `<attribute>` cannot set, each with the attribute of `<host>` that does. There they
/// also count for scheduling.
const ON_THE_HOST: [(&str, &str); 6] =
    [("name", "id"), ("cpus", "cpus"), ("cores", "cores"), ("memory", "memory"), ("speed", "speed"), ("gpus", "gpus")];

pub(crate) fn gpus(text: &str) -> Result<u32, Problem> {
    let wrong = || quantity::refuse(text, &format!("a number of GPUs from 0 to {}", Gpus::MOST), "2");
    quantity::count(text).ok().filter(|&gpus| gpus <= Gpus::MOST).ok_or_else(wrong)
}

/// The `<attribute>` elements of a host. Its own win over those of its `<compute>`.
pub(crate) fn attributes(scope: &Scope, reader: &mut Reader) -> BTreeMap<String, Value> {
    let mut attributes = BTreeMap::new();
    for element in scope.iter().rev().flat_map(|element| element.children_named("attribute")) {
        let name = reader.required(element, "name", declarable);
        let value = reader.required(element, "value", quantity::text);
        if let (Some(name), Some(value)) = (name, value) {
            attributes.insert(name, datum(&value));
        }
    }
    attributes
}

fn declarable(name: &str) -> Result<String, Problem> {
    let Some((_, own)) = ON_THE_HOST.into_iter().find(|&(taken, _)| taken == name) else { return attribute_name(name) };
    Err(Problem::new(format!("`{name}` is built in")).suggest(format!("give the <host> {own}=\"...\"")))
}

pub(crate) fn accepts(scope: &Scope, reader: &mut Reader) -> Option<Formula> {
    let form = ExpressionForm::read(find(scope, "accepts")?, ExpressionRole::Accepts, &[], reader)?;
    form.check_names(&BTreeSet::new(), &mut reader.problems);
    Some(form.formula(&[], &mut reader.problems))
}

/// Gives each host the `<resource>` elements that are valid on it, so a host that another sweep imports brings them
/// along.
pub(crate) fn add_resources(documents: &[Document], hosts: &mut [Host], reader: &mut Reader) {
    for (element, ..) in section_children(documents, "compute").filter(|(element, ..)| element.name == "resource") {
        let name = reader.required(element, "id", resource_name).filter(|name| reader.claim(element, name));
        let count = reader.required(element, "count", quantity::count);
        let mut is_valid = vec![element.attribute("host").is_none(); hosts.len()];
        if let Some(named) = element.attribute("host") {
            let known = hosts.iter().map(|host| host.name.as_str());
            for name in reader.words(named) {
                match known.clone().position(|other| other == name) {
                    Some(index) => is_valid[index] = true,
                    None => reader.problems.error(unknown_host(&name, &named.position, known.clone())),
                }
            }
        }
        let (Some(name), Some(count)) = (name, count) else { continue };
        for (host, _) in hosts.iter_mut().zip(is_valid).filter(|&(_, is_valid)| is_valid) {
            host.resources.push(Resource { name: name.clone(), count });
        }
    }
}

fn resource_name(text: &str) -> Result<String, Problem> {
    if text.contains(|letter: char| letter.is_whitespace() || letter == '=') {
        return Err(Problem::new(format!("`{text}` is not one word")).suggest("leave out spaces and `=`"));
    }
    quantity::name(text)
}
