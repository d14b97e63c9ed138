//! `<storage>`, `<compute>` and `<gridinfo>`: disks, hosts, and what is known of their owners' load. Start at [`read`].

mod batch;
mod gridinfo;
pub mod sources;

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_model::{Access, Bytes, Disk, Host, HostId, Hours, Link, Speed, Ssh, Zone, normalize};
use jiff::tz::TimeZone;

use crate::matching::declarations;
use crate::source::{Document, section_children};
use crate::values::hours;
use crate::xml::Element;
use crate::xml::reader::{Reader, Scope, find};
use crate::xml::schema::{OTHER_BATCH_SYSTEMS, retirement};
use crate::xml::template::Template;
use crate::{Position, Problem, Problems, quantity};

/// The elements that say how to get a shell on a host.
const CONNECTIONS: [&str; 4] = ["ssh", "command", "local", "globus"];

pub(crate) type DisksByName = BTreeMap<String, Disk>;

/// Finds a sweep's hosts by the names that other elements call them.
pub(crate) struct HostIds(BTreeMap<String, HostId>);

impl HostIds {
    pub(crate) fn of(hosts: &[Host]) -> Self {
        Self(hosts.iter().enumerate().map(|(index, host)| (host.name.clone(), HostId::new(index))).collect())
    }

    /// The host of that name. That there is none is an error at `position`.
    fn named(&self, name: &str, position: &Position, problems: &mut Problems) -> Option<HostId> {
        let found = self.0.get(name).copied();
        if found.is_none() && !problems.errors.has_enough_on(position) {
            problems.error(unknown_host(name, position, self.0.keys().map(String::as_str)));
        }
        found
    }

    /// The host that `word` names once it is filled in with `values`.
    pub(crate) fn named_by(&self, word: &Template, values: &[String], problems: &mut Problems) -> Option<HostId> {
        self.named(&word.fill(values), &word.position, problems)
    }
}

pub(crate) fn unknown_host<'a>(
    name: &str,
    position: &Position,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Problem {
    position.problem(format!("there is no host `{name}`")).suggest_among(name, known)
}

pub(crate) fn read_disks(documents: &[Document], reader: &mut Reader) -> DisksByName {
    let mut disks = DisksByName::new();
    for (element, _, base) in section_children(documents, "storage").filter(|(element, ..)| element.name == "disk") {
        let link = Link {
            bandwidth: reader.optional(&[element], "bandwidth", bandwidth),
            latency: reader.optional(&[element], "latency", quantity::duration).unwrap_or_default(),
            ..Link::default()
        };
        for child in &element.children {
            if let Some(message) = retirement(&child.name) {
                let problem = child.position.problem(message);
                reader.problems.warn(problem.suggest("until then, files go through each host's own connection"));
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
    let bytes = quantity::size(text)?;
    if bytes.0 == 0 {
        return Err(Problem::new("a link with no bandwidth would never move a file")
            .suggest("give bytes a second, such as 100M"));
    }
    Ok(bytes)
}

/// The disk that an element's `disk` attribute names.
pub(crate) fn disk_named<'d>(scope: &Scope, disks: &'d DisksByName, reader: &mut Reader) -> Option<&'d Disk> {
    let name = reader.optional(scope, "disk", quantity::name)?;
    let found = disks.get(&name);
    if found.is_none() {
        let problem = find(scope, "disk")?.position.problem(format!("there is no disk `{name}`"));
        reader.problems.error(problem.suggest_among(&name, disks.keys().map(String::as_str)));
    }
    found
}

/// The hosts that the documents' `<compute>` elements define.
pub(crate) fn read(documents: &[Document], disks: &DisksByName, reader: &mut Reader) -> Vec<Host> {
    let elements = section_children(documents, "compute").filter(|(element, ..)| element.name == "host");
    elements.filter_map(|(element, compute, base)| host(element, compute, base, disks, reader)).collect()
}

/// Adds what other elements say about hosts, which may be imported ones: `<resource>`, and all of `<gridinfo>`.
pub(crate) fn add_resources_and_load(documents: &[Document], hosts: &mut [Host], reader: &mut Reader) {
    declarations::add_resources(documents, hosts, reader);
    gridinfo::read(documents, hosts, reader);
}

fn host(element: &Element, compute: &Element, base: &Path, disks: &DisksByName, reader: &mut Reader) -> Option<Host> {
    let scope = &[element, compute];
    let mut connections = element.children.iter().filter(|child| CONNECTIONS.contains(&child.name.as_str()));
    let connection = connections.next();
    if let Some(second) = connections.next() {
        reader.problems.error(second.position.problem("a host has one way in").suggest("make this a host of its own"));
    }
    // APST's files say `processors`, and say it on the connection.
    let cpus = [Some(element), connection, Some(compute)].into_iter().flatten().find_map(|giver| {
        let name = if giver.attribute("cpus").is_some() { "cpus" } else { "processors" };
        reader.optional(&[giver], name, quantity::cpus)
    });
    let has_own_cpus = cpus.is_some();
    let (batch, cpus) = match batch::read(element, cpus, reader) {
        Some((queue, cpus)) => (Some(queue), Some(cpus)),
        None => (None, cpus),
    };
    let zone = reader.optional(scope, "timezone", time_zone).unwrap_or_else(|| reader.context.zone.clone());
    let mut host = Host {
        access: connection.and_then(|connection| access(connection, compute, base, reader)).unwrap_or_default(),
        disk: disk_named(scope, disks, reader).cloned(),
        cpus,
        takes_grants: batch.is_some() && !has_own_cpus,
        cores: reader.optional(scope, "cores", quantity::cpus),
        speed: reader.optional(scope, "speed", quantity::speed).map(Speed),
        memory: reader.optional(scope, "memory", quantity::size),
        gpus: reader.optional(scope, "gpus", declarations::gpus),
        attributes: declarations::attributes(scope, reader),
        accepts: declarations::accepts(scope, reader),
        setup: reader.optional(scope, "setup", quantity::text).filter(|setup| !setup.trim().is_empty()),
        lease: reader.optional(scope, "lease", quantity::positive_duration),
        hours: reader
            .optional(scope, "available", hours::parse)
            .map(|openings| Hours { windows: openings, zone: zone.clone() }),
        zone: Zone(zone),
        reserve: reader.optional(scope, "reserve", quantity::size),
        agent: reader.optional(scope, "agent", quantity::name).map(|path| reader.path(base, &path)),
        unusable: why_unusable(element, &mut reader.problems),
        batch,
        ..Host::default()
    };
    if let Some(queue) = &host.batch {
        // A batch job has no owner to make way for.
        host.hours = None;
        host.gpus = (queue.gpus > 0).then(|| queue.gpus * queue.jobs);
    }
    host.name = reader.required(element, "id", quantity::name).filter(|name| reader.claim(element, name))?;
    Some(host)
}

/// A zone of the time zone database, or a rule as in `TZ`.
fn time_zone(text: &str) -> Result<TimeZone, Problem> {
    let name = text.trim();
    let unknown = || Problem::new(format!("`{name}` is no time zone")).suggest("give a name such as Europe/Berlin");
    // In a bare rule such as `UTC+2` the sign means the opposite of what most people take it for.
    let rule = || TimeZone::posix(name).ok().filter(|_| name.contains(','));
    TimeZone::get(name).ok().or_else(rule).ok_or_else(unknown)
}

/// Why the host cannot be used, with a warning, if it is reached through a service that gleaner lacks. Using such a
/// host anyway would put work on a login node.
fn why_unusable(host: &Element, problems: &mut Problems) -> Option<String> {
    for child in &host.children {
        let reason = if OTHER_BATCH_SYSTEMS.split(' ').any(|name| name == child.name) {
            Some(format!("this version of gleaner cannot submit to <{}>", child.name))
        } else {
            retirement(&child.name)
        };
        if let Some(reason) = reason {
            problems.warn(child.position.problem(format!("this host is left out: {reason}")));
            return Some(reason);
        }
    }
    None
}

fn access(connection: &Element, compute: &Element, base: &Path, reader: &mut Reader) -> Option<Access> {
    match connection.name.as_str() {
        "ssh" => ssh(&[connection, compute], base, reader).map(Access::Ssh),
        "command" => {
            reader.required(connection, "prefix", quantity::name)?;
            let mut prefix = reader.words(connection.attribute("prefix")?);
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

/// Checks a server's or an account's name, which must reach ssh as one word and not as an option.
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
