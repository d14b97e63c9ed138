//! `<storage>` and `<compute>`.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_model::{Access, Bytes, Disk, Host, Hours, Link, Speed, Ssh, normalize};

use super::reader::{Reader, Scope, find};
use super::schema::{OTHER_BATCH_SYSTEMS, retirement};
use super::template::Template;
use super::xml::Element;
use super::{Document, Problem, batch, hours, offers, quantity, within};

pub(super) type Disks = BTreeMap<String, Disk>;

pub(super) fn disks(documents: &[Document], reader: &mut Reader) -> Disks {
    let mut disks = Disks::new();
    for (element, _, base) in within(documents, "storage").filter(|(element, ..)| element.name == "disk") {
        let link = Link {
            bandwidth: reader.optional(&[element], "bandwidth", bandwidth),
            latency: reader.optional(&[element], "latency", quantity::duration).unwrap_or_default(),
            ..Link::default()
        };
        for child in &element.children {
            if let Some(message) = retirement(&child.name) {
                let problem = child.place.problem(message);
                reader
                    .problems
                    .warnings
                    .add(problem.suggest("until then, files go through each host's own connection"));
            }
        }
        let scp = element.children_named("scp").next().and_then(|scp| ssh(&[scp], base, reader));
        let cache = reader.optional(&[element], "cache", quantity::size);
        let is_remote = element.children.iter().any(|child| child.name != "local");
        let datadir = reader.optional(&[element], "datadir", quantity::name).map(|folder| {
            // On a remote disk a relative folder is under the home there, as it is for scp.
            if is_remote || folder.starts_with('~') {
                folder
            } else {
                normalize(&base.join(folder)).display().to_string()
            }
        });
        if let Some(name) = reader.required(element, "id", quantity::name).filter(|name| reader.claim(element, name)) {
            disks.insert(name.clone(), Disk { name, datadir, scp, link, cache });
        }
    }
    disks
}

fn bandwidth(text: &str) -> Result<Bytes, Problem> {
    let none = || {
        Problem::new("a link with no bandwidth would never move a file").suggest("give bytes a second, such as 100M")
    };
    Some(quantity::size(text)?).filter(|bytes| bytes.0 > 0).ok_or_else(none)
}

/// The disk that an element's `disk` attribute names.
pub(super) fn disk_named<'d>(scope: &Scope, disks: &'d Disks, reader: &mut Reader) -> Option<&'d Disk> {
    let name = reader.optional(scope, "disk", quantity::name)?;
    let unknown = find(scope, "disk")?.place.problem(format!("there is no disk `{name}`"));
    reader.problems.keep(disks.get(&name).ok_or_else(|| unknown.suggest_among(&name, disks.keys().map(String::as_str))))
}

pub(super) fn read(documents: &[Document], disks: &Disks, reader: &mut Reader) -> Vec<Host> {
    let elements = within(documents, "compute").filter(|(element, ..)| element.name == "host");
    elements.filter_map(|(element, compute, base)| host(element, compute, base, disks, reader)).collect()
}

fn host(element: &Element, compute: &Element, base: &Path, disks: &Disks, reader: &mut Reader) -> Option<Host> {
    let scope = &[element, compute];
    let mut ways =
        element.children.iter().filter(|child| ["ssh", "command", "local", "globus"].contains(&child.name.as_str()));
    let way = ways.next();
    if let Some(second) = ways.next() {
        reader
            .problems
            .errors
            .add(second.place.problem("a host has one way in").suggest("make this a host of its own"));
    }
    let cpus = [Some(element), way, Some(compute)].into_iter().flatten().find_map(|giver| {
        let name = if giver.attribute("cpus").is_some() { "cpus" } else { "processors" };
        reader.optional(&[giver], name, quantity::cpus)
    });
    let (batch, cpus) =
        batch::read(element, cpus, reader).map_or((None, cpus), |(queue, cpus)| (Some(queue), Some(cpus)));
    let host = Host {
        access: way.and_then(|way| access(way, compute, base, reader)).unwrap_or_default(),
        disk: disk_named(scope, disks, reader).cloned(),
        cpus,
        cores: reader.optional(scope, "cores", quantity::cpus),
        speed: reader.optional(scope, "speed", quantity::speed).map(Speed),
        memory: reader.optional(scope, "memory", quantity::size),
        gpus: reader.optional(scope, "gpus", offers::gpus),
        attributes: offers::attributes(scope, reader),
        accepts: offers::accepts(scope, reader),
        setup: reader.optional(scope, "setup", quantity::text).filter(|setup| !setup.trim().is_empty()),
        lease: reader.optional(scope, "lease", quantity::positive_duration),
        hours: reader
            .optional(scope, "available", hours::parse)
            .map(|openings| Hours { openings, zone: reader.surroundings.zone.clone() }),
        reserve: reader.optional(scope, "reserve", quantity::size),
        agent: reader.optional(scope, "agent", quantity::name).map(|path| reader.path(base, &path)),
        unusable: impediment(scope).map(|problem| {
            reader
                .problems
                .warnings
                .add(Problem { message: format!("this host is left out: {}", problem.message), ..problem.clone() });
            problem.message
        }),
        ..Host::default()
    };
    let name = reader.required(element, "id", quantity::name).filter(|name| reader.claim(element, name))?;
    Some(Host {
        name,
        hours: host.hours.filter(|_| batch.is_none()),
        gpus: host.gpus.filter(|_| batch.is_none()),
        batch,
        ..host
    })
}

/// Using such a host anyway would put work on a login node.
fn impediment(scope: &Scope) -> Option<Problem> {
    scope[0].children.iter().find_map(|child| {
        let is_batch = OTHER_BATCH_SYSTEMS.split(' ').any(|name| name == child.name);
        let batch = is_batch.then(|| format!("this version of gleaner cannot submit to <{}>", child.name));
        retirement(&child.name).or(batch).map(|message| child.place.problem(message))
    })
}

fn access(way: &Element, compute: &Element, base: &Path, reader: &mut Reader) -> Option<Access> {
    match way.name.as_str() {
        "ssh" => ssh(&[way, compute], base, reader).map(Access::Ssh),
        "command" => {
            reader.required(way, "prefix", quantity::name)?;
            let mut prefix: Vec<String> =
                Template::list(way.attribute("prefix")?, &[], reader).iter().map(|word| word.fill(&[])).collect();
            let program = prefix.first_mut()?;
            if program.contains('/') {
                *program = reader.path(base, program).display().to_string();
            }
            Some(Access::Command { prefix })
        }
        _ => None,
    }
}

fn ssh(scope: &Scope, base: &Path, reader: &mut Reader) -> Option<Ssh> {
    let account = reader.optional(scope, "account", ssh_word);
    let port = reader.optional(scope, "port", quantity::port);
    let config = reader.optional(scope, "config", quantity::name).map(|path| reader.path(base, &path));
    Some(Ssh { server: reader.required(scope[0], "server", ssh_word)?, account, port, config })
}

pub fn ssh_word(text: &str) -> Result<String, Problem> {
    let word = quantity::name(text.trim())?;
    if word.starts_with('-') || word.contains("@-") {
        Err(Problem::new(format!("ssh would read `{word}` as an option")).suggest("put options in an ssh config file"))
    } else if word
        .contains(|letter: char| letter.is_whitespace() || letter.is_control() || "'\"`$;&|<>(){}".contains(letter))
    {
        Err(Problem::new(format!("`{word}` is not one name")).suggest("give one name or alias, as you would to ssh"))
    } else {
        Ok(word)
    }
}
