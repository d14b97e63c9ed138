//! `<gridinfo>`: what is known about hosts' owners without measuring.

use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Host, Monitor, OwnerLoad, Seconds, ServiceTime};

use super::HostIds;
use crate::history::trace;
use crate::source::{Document, section_children};
use crate::xml::Element;
use crate::xml::reader::Reader;
use crate::xml::schema::retirement;
use crate::{Problem, quantity, sources};

pub(super) fn read(documents: &[Document], hosts: &mut [Host], reader: &mut Reader) {
    let ids = HostIds::of(hosts);
    // The sources that name no host, and so are asked about every host.
    let mut general = Vec::new();
    for (element, _, base) in section_children(documents, "gridinfo") {
        match element.name.as_str() {
            "mg1" | "trace" => {
                let host = host_index(element, &ids, reader).map(|index| &mut hosts[index]);
                describe(element, base, host, reader);
            }
            "prometheus" | "ganglia" | "sadf" => {
                let source = sources::read(element, base, reader).map(Arc::new);
                let instance = reader.optional(&[element], "instance", quantity::name);
                if element.attribute("host").or(element.attribute("instance")).is_none() {
                    general.extend(source);
                } else if let (Some(index), Some(source)) = (host_index(element, &ids, reader), source) {
                    let instance = instance.or_else(|| source.sole_instance());
                    hosts[index].monitors.push(Monitor { instance, source });
                }
            }
            name => {
                if let Some(message) = retirement(name) {
                    reader.problems.warn(element.position.problem(message));
                }
            }
        }
    }
    // A host's own element for a server corrects what matching by name would find there.
    for host in hosts {
        let own = Vec::from_iter(host.monitors.iter().map(|monitor| monitor.source.to_string()));
        let others = general.iter().filter(|source| !own.contains(&source.to_string()));
        host.monitors.extend(others.map(|source| Monitor { source: source.clone(), instance: None }));
    }
}

/// The index of the host that the element's `host` names.
fn host_index(element: &Element, ids: &HostIds, reader: &mut Reader) -> Option<usize> {
    let name = reader.required(element, "host", quantity::name)?;
    Some(ids.named(&name, &element.attribute("host")?.position, &mut reader.problems)?.index())
}

/// Gives the host the load that an `<mg1>` or a `<trace>` describes. The element is checked even if its host is
/// unknown.
fn describe(element: &Element, base: &Path, host: Option<&mut Host>, reader: &mut Reader) {
    let owners = if element.name == "mg1" { owners(element, reader) } else { None };
    let file = if element.name == "trace" { reader.named_file(element, "file", base) } else { None };
    let recorded = file.and_then(|(text, name)| {
        Some((trace::parse(&text, &name, &reader.context.zone, reader.lookups.rules(), &mut reader.problems)?, name))
    });
    let Some(host) = host else { return };
    if host.is_described() {
        let problem = element.position.problem(format!("the load of `{}` is described twice", host.name));
        reader.problems.error(problem.suggest("keep one <mg1> or <trace> for each host"));
    }
    host.owners = owners;
    host.trace =
        recorded.and_then(|(recordings, file)| reader.problems.record(trace::pick(recordings, &host.names(), &file)));
}

fn owners(element: &Element, reader: &mut Reader) -> Option<OwnerLoad> {
    let utilization = reader.required(element, "utilization", utilization);
    let is_pareto = match element.attribute("service") {
        Some(_) => reader.optional(&[element], "service", is_pareto)?,
        None => false,
    };
    let misplaced: &[&str] = if is_pareto { &["arrival-rate", "service-deviation"] } else { &["shape", "min", "max"] };
    for attribute in misplaced.iter().filter_map(|name| element.attribute(name)) {
        let problem =
            attribute.position.problem(format!("`{}` does not go with this kind of service time", attribute.name));
        let kinds =
            "give `arrival-rate` and `service-deviation`, or else service=\"pareto\" with `shape`, `min` and `max`";
        reader.problems.error(problem.suggest(kinds));
    }
    if utilization == Some(0.0) {
        // An idle host needs no service time, but one that is given must still be well formed.
        reader.optional(&[element], "arrival-rate", quantity::number);
        reader.optional(&[element], "service-deviation", quantity::duration);
        return Some(OwnerLoad::NONE);
    }
    let service = if is_pareto { pareto(element, reader) } else { gamma(element, utilization, reader) };
    Some(OwnerLoad { utilization: utilization?, service: service? })
}

fn gamma(element: &Element, utilization: Option<f64>, reader: &mut Reader) -> Option<ServiceTime> {
    let rate = reader.required(element, "arrival-rate", arrival_rate);
    let deviation = reader.required(element, "service-deviation", quantity::duration)?;
    Some(ServiceTime::Gamma { mean: Seconds(utilization? / rate?), deviation })
}

fn pareto(element: &Element, reader: &mut Reader) -> Option<ServiceTime> {
    let shape = reader.required(element, "shape", shape);
    let min = reader.required(element, "min", quantity::positive_duration);
    let max = reader.required(element, "max", quantity::positive_duration)?;
    let min = min?;
    if max.0 <= min.0 * 1.001 {
        let problem = element.position.problem(format!("`max` ({max}) is not above `min` ({min})"));
        reader.problems.error(problem.suggest("for jobs of one length, use service-deviation=\"0s\""));
        return None;
    }
    Some(ServiceTime::Pareto { shape: shape?, min, max })
}

fn utilization(text: &str) -> Result<f64, Problem> {
    let never = || Problem::new("at full utilization no guest would ever finish").suggest("give a value below 1");
    Some(quantity::share(text)?).filter(|&share| share < 1.0).ok_or_else(never)
}

fn arrival_rate(text: &str) -> Result<f64, Problem> {
    let none = || Problem::new("a busy host needs arrivals").suggest("give jobs a second, such as 0.005");
    Some(quantity::number(text)?).filter(|&rate| rate >= 1e-12).ok_or_else(none)
}

fn shape(text: &str) -> Result<f64, Problem> {
    let wrong = || Problem::new(format!("`{text}` is not from 0.05 to 20")).suggest("process lifetimes are near 1.1");
    Some(quantity::number(text)?).filter(|shape| (0.05..=20.0).contains(shape)).ok_or_else(wrong)
}

fn is_pareto(text: &str) -> Result<bool, Problem> {
    match text.trim().to_lowercase().as_str() {
        "pareto" => Ok(true),
        "gamma" => Ok(false),
        _ => Err(Problem::new(format!("`{text}` is no kind of service time"))
            .suggest_among(text, ["gamma", "pareto"].into_iter())),
    }
}
