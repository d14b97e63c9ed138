//! `<gridinfo>`: what is known about hosts' owners without measuring.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Host, Monitor, OwnerLoad, Seconds, ServiceTime};

use super::reader::Reader;
use super::schema::retirement;
use super::xml::Element;
use super::{Document, Problem, quantity, sources, trace, within};

type Positions = BTreeMap<String, usize>;

pub(super) fn read(documents: &[Document], hosts: &mut [Host], reader: &mut Reader) {
    let positions: Positions = hosts.iter().enumerate().map(|(index, host)| (host.name.clone(), index)).collect();
    let mut general = Vec::new();
    for (element, _, base) in within(documents, "gridinfo") {
        match element.name.as_str() {
            "mg1" | "trace" => {
                let host = position(element, &positions, reader).map(|index| &mut hosts[index]);
                describe(element, base, host, reader);
            }
            "prometheus" | "ganglia" | "sadf" => {
                let source = sources::read(element, base, reader).map(Arc::new);
                let instance = reader.optional(&[element], "instance", quantity::name);
                if element.attribute("host").or(element.attribute("instance")).is_none() {
                    general.extend(source);
                } else if let Some((index, source)) = position(element, &positions, reader).zip(source) {
                    hosts[index]
                        .monitors
                        .push(Monitor { instance: instance.or_else(|| source.sole_instance()), source });
                }
            }
            name => {
                retirement(name).into_iter().for_each(|text| reader.problems.warnings.add(element.place.problem(text)))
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

fn position(element: &Element, positions: &Positions, reader: &mut Reader) -> Option<usize> {
    let name = reader.required(element, "host", quantity::name)?;
    let place = &element.attribute("host")?.place;
    reader.problems.keep(positions.get(&name).copied().ok_or_else(|| {
        place.problem(format!("there is no host `{name}`")).suggest_among(&name, positions.keys().map(String::as_str))
    }))
}

/// The element is checked even if its host is unknown.
fn describe(element: &Element, base: &Path, host: Option<&mut Host>, reader: &mut Reader) {
    let owners = if element.name == "mg1" { owners(element, reader) } else { None };
    let file = if element.name == "trace" { reader.named_file(element, "file", base) } else { None };
    let recorded = file.and_then(|(text, name)| {
        Some((trace::parse(&text, &name, &reader.surroundings.zone, reader.papers.rules, &mut reader.problems)?, name))
    });
    let Some(host) = host else { return };
    if host.is_described() {
        let problem = element.place.problem(format!("the load of `{}` is described twice", host.name));
        reader.problems.errors.add(problem.suggest("keep one <mg1> or <trace> for each host"));
    }
    host.owners = owners;
    host.trace =
        recorded.and_then(|(recordings, file)| reader.problems.keep(trace::pick(recordings, &host.names(), &file)));
}

fn owners(element: &Element, reader: &mut Reader) -> Option<OwnerLoad> {
    let utilization = reader.required(element, "utilization", utilization);
    let is_pareto = match element.attribute("service") {
        Some(_) => reader.optional(&[element], "service", is_pareto)?,
        None => false,
    };
    let foreign: &[&str] = if is_pareto { &["arrival-rate", "service-deviation"] } else { &["shape", "min", "max"] };
    for attribute in foreign.iter().filter_map(|name| element.attribute(name)) {
        let problem =
            attribute.place.problem(format!("`{}` does not go with this kind of service time", attribute.name));
        let kinds =
            "give `arrival-rate` and `service-deviation`, or else service=\"pareto\" with `shape`, `min` and `max`";
        reader.problems.errors.add(problem.suggest(kinds));
    }
    if utilization == Some(0.0) {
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
    let (max, min) = (reader.required(element, "max", quantity::positive_duration)?, min?);
    if max.0 <= min.0 * 1.001 {
        let problem = element.place.problem(format!("`max` ({max}) is not above `min` ({min})"));
        reader.problems.errors.add(problem.suggest("for jobs of one length, use service-deviation=\"0s\""));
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
