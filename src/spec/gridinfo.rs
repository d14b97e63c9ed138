//! `<gridinfo>`: what is known about hosts' owners without measuring.

use std::collections::BTreeMap;

use super::reader::Reader;
use super::schema::retirement;
use super::xml::Element;
use super::{Document, Problem, quantity, trace, within};
use crate::domain::{Host, Owners, Seconds, ServiceTime};

pub(super) fn read(documents: &[Document], hosts: &mut [Host], reader: &mut Reader) {
    let positions: BTreeMap<String, usize> =
        hosts.iter().enumerate().map(|(index, host)| (host.name.clone(), index)).collect();
    for (element, _, base) in within(documents, "gridinfo") {
        let (owners, trace) = match element.name.as_str() {
            "mg1" => (owners(element, reader), None),
            "trace" => {
                let file = reader.named_file(element, "file", base);
                (
                    None,
                    file.and_then(|(text, name)| {
                        trace::parse(&text, &name, &reader.surroundings.zone, &mut reader.problems)
                    }),
                )
            }
            name => {
                let unread = || format!("this version of gleaner does not read <{name}>, and measures hosts itself");
                let message = retirement(name).or_else(|| ["prometheus", "ganglia"].contains(&name).then(unread));
                message.into_iter().for_each(|message| reader.problems.warnings.add(element.place.problem(message)));
                continue;
            }
        };
        let Some(name) = reader.required(element, "host", quantity::name) else { continue };
        let Some(host) = positions.get(&name).map(|&index| &mut hosts[index]) else {
            let place = element.attribute("host").map_or(&element.place, |host| &host.place);
            let problem = place.problem(format!("there is no host `{name}`"));
            reader.problems.errors.add(problem.suggest_among(&name, positions.keys().map(String::as_str)));
            continue;
        };
        if host.is_described() {
            let problem = element.place.problem(format!("the load of `{name}` is described twice"));
            reader.problems.errors.add(problem.suggest("keep one <mg1> or <trace> for each host"));
        }
        (host.owners, host.trace) = (owners, trace);
    }
}

fn owners(element: &Element, reader: &mut Reader) -> Option<Owners> {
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
        return Some(Owners::NONE);
    }
    let service = if is_pareto { pareto(element, reader) } else { gamma(element, utilization, reader) };
    Some(Owners { utilization: utilization?, service: service? })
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
