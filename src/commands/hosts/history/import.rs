//! `gleaner history import`: pairing the sources that were named with the hosts that are meant.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use gleaner_collectors::monitoring::candidates;
use gleaner_model::{Access, Host, LoadRecording, LoadSource, Monitor, Seconds, Zone};
use gleaner_report as report;
use gleaner_service::monitoring::{self, ImportDepth};
use gleaner_service::now;
use gleaner_spec::{self as spec, Problem, sources};
use gleaner_store::KnownHost;

use super::{find_known, is_bare_name};
use crate::args::values::{about_flag, duration, path};
use crate::args::{HostArgs, load_sweep};
use crate::context::{self, open_store, variable};
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::terminal::{self, Output};

pub(crate) const PROMETHEUS_SECRETS: [&str; 2] = ["GLEANER_PROMETHEUS_TOKEN", "GLEANER_PROMETHEUS_PASSWORD"];

#[derive(Args)]
pub(crate) struct ImportArgs {
    /// A Prometheus server that scrapes node_exporter. $GLEANER_PROMETHEUS_TOKEN is sent as a bearer token
    #[arg(long, value_name = "URL")]
    pub(crate) prometheus: Option<String>,
    /// Log in to Prometheus with this name and $GLEANER_PROMETHEUS_PASSWORD
    #[arg(long, value_name = "NAME", requires = "prometheus")]
    user: Option<String>,
    /// Trust Prometheus if it has this certificate, or one that this has signed
    #[arg(long, value_name = "FILE", requires = "prometheus", value_parser = path())]
    pub(crate) certificate: Option<PathBuf>,
    /// A gmond or gmetad server, which has only the present load
    #[arg(long, value_name = "HOST[:PORT]")]
    ganglia: Option<String>,
    /// What the source calls the one host that is named
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// How long to wait for each server
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Seconds,
    #[command(flatten)]
    pub(crate) hosts: HostArgs,
}

pub(super) async fn import(args: ImportArgs, output: Output) -> CommandResult {
    let zone = context::zone();
    let mut sources = args.servers()?;
    let mut sweep_files = Vec::new();
    let mut errors = Vec::new();
    for file in &args.hosts.files {
        match spec::load_recordings(file, &zone) {
            Ok(Some(source)) => sources.push(source),
            Ok(None) => sweep_files.push(file.clone()),
            Err(problems) => errors.extend(problems.errors.iter().cloned()),
        }
    }
    if !errors.is_empty() {
        return Err(CommandError::bad_input(errors));
    }
    let store = open_store()?;
    let known = store.hosts().known()?;
    let are_named = !sweep_files.is_empty() || !args.hosts.hosts.is_empty();
    let mut hosts = if are_named { load_sweep(&sweep_files, args.hosts.command_line())?.hosts } else { Vec::new() };
    for host in hosts.iter_mut().filter(|host| is_bare_name(host)) {
        if let Some(known) = find_known(host, &known) {
            host.access = known.host.access.clone();
        }
    }
    if args.instance.is_some() && (hosts.len() != 1 || sources.is_empty()) {
        return Err(Problem::new("--instance needs a source and exactly one host").suggest("add --hosts NAME").into());
    }
    if sources.is_empty() {
        for host in &mut hosts {
            add_trace_as_source(host);
        }
    } else if are_named {
        replace_sources(&mut hosts, sources, args.instance.as_ref());
    } else {
        hosts = infer_hosts(sources, &known)?;
        for host in &mut hosts {
            host.zone = Zone(zone.clone());
        }
    }
    if hosts.iter().all(|host| host.monitors.is_empty()) {
        let sources = "name a file of history, --prometheus, --ganglia, or XML with <gridinfo>";
        return Err(Problem::new("there is nothing to import from").suggest(sources).into());
    }

    let imported = monitoring::gather(&Vec::from_iter(&hosts), &store, ImportDepth::Thorough(args.timeout)).await;
    let imported = imported.map_err(CommandError::could_not_run)?;
    terminal::warn(imported.warnings.iter());
    output.show(|| report::history::imported(&imported, &zone), || report::history::imported_json(&imported, now()))?;
    Ok(if imported.is_incomplete { ExitStatus::CouldNotRun } else { ExitStatus::Done })
}

impl ImportArgs {
    fn servers(&self) -> Result<Vec<LoadSource>, Problem> {
        let mut servers = Vec::new();
        if let Some(server) = &self.prometheus {
            // Secrets are not flags, as every user of a shared machine can read those.
            let [token, password] = PROMETHEUS_SECRETS.map(|name| variable(name).filter(|secret| !secret.is_empty()));
            let credentials = match &self.user {
                Some(user) => sources::credentials(Some(user.clone()), password, None)?,
                None => sources::credentials(None, None, token)?,
            };
            let mut server = sources::prometheus(server, credentials).map_err(about_flag("--prometheus"))?;
            if let Some(file) = &self.certificate {
                let unreadable = |error| Problem::new(format!("cannot read {}: {error}", file.display()));
                let pem = fs::read_to_string(file).map_err(unreadable);
                server = pem.and_then(|pem| sources::trusting(server, pem)).map_err(about_flag("--certificate"))?;
            }
            servers.push(LoadSource::Prometheus { server, timeout: self.timeout });
        }
        if let Some(server) = &self.ganglia {
            let server = sources::ganglia(server).map_err(about_flag("--ganglia"))?;
            servers.push(LoadSource::Ganglia { server, timeout: self.timeout });
        }
        Ok(servers)
    }
}

fn add_trace_as_source(host: &mut Host) {
    let Some(trace) = host.trace.take() else { return };
    let source = LoadSource::File { name: "<trace>".into(), recordings: vec![LoadRecording::of(&host.name, trace)] };
    host.monitors.push(Monitor { source: source.into(), instance: None });
}

/// Gives every host `sources` in place of its own.
fn replace_sources(hosts: &mut [Host], sources: Vec<LoadSource>, instance: Option<&String>) {
    let monitor = |source: LoadSource| Monitor {
        instance: instance.cloned().or_else(|| source.sole_instance().filter(|_| hosts.len() == 1)),
        source: source.into(),
    };
    let monitors = Vec::from_iter(sources.into_iter().map(monitor));
    for host in hosts {
        host.monitors = monitors.clone();
    }
}

/// The hosts to import for when none is named. Servers are asked about the known hosts.
/// Each machine in a file is a known host, or becomes one.
fn infer_hosts(sources: Vec<LoadSource>, known: &[KnownHost]) -> Result<Vec<Host>, Problem> {
    let mut hosts = Vec::from_iter(known.iter().map(|known| known.host.clone()));
    if !hosts.iter().any(|host| host.access == Access::Local) {
        hosts.push(Host::local());
    }
    let which_host = |what: String| Problem::new(what).suggest("say which with --hosts NAME, or --hosts local");
    for source in sources.into_iter().map(Arc::new) {
        let LoadSource::File { recordings, .. } = &*source else {
            if known.is_empty() {
                return Err(which_host(format!("gleaner knows no host yet to ask {source} about")));
            }
            let monitor = Monitor { source, instance: None };
            for host in &mut hosts[..known.len()] {
                host.monitors.push(monitor.clone());
            }
            continue;
        };
        if recordings.is_empty() {
            let problem = Problem::new(format!("{source} holds no CPU load"));
            return Err(problem.suggest("gleaner reads the total of all CPUs, as from `sadf -d -- -u`"));
        }
        let instances = Vec::from_iter(recordings.iter().map(|recording| &recording.instance));
        let fits = Vec::from_iter(hosts.iter().map(|host| candidates(&monitoring::names(host), &instances)));
        for (position, LoadRecording { instance, is_named, .. }) in recordings.iter().enumerate() {
            let name = &instance.name;
            let monitors = vec![Monitor { source: source.clone(), instance: Some(name.clone()) }];
            let mut matches = Vec::from_iter((0..fits.len()).filter(|&host| fits[host] == [position]));
            if matches.iter().any(|&host| hosts[host].name == *name) {
                matches.retain(|&host| hosts[host].name == *name);
            }
            match matches[..] {
                [host] => hosts[host].monitors.extend(monitors),
                [] if *is_named || could_name_a_host(name) => {
                    hosts.push(Host { name: name.clone(), access: Access::ssh(name), monitors, ..Host::default() })
                }
                [] => {
                    return Err(which_host(format!(
                        "{source} does not say which host it is about, and no host is known as `{name}`"
                    )));
                }
                _ => return Err(which_host(format!("`{name}` in {source} could be any of several hosts"))),
            }
        }
    }
    Ok(hosts)
}

/// Whether the stem of a file's name will do as a host's name. What stands for standard input does not.
fn could_name_a_host(stem: &str) -> bool {
    stem.starts_with(|first: char| first.is_ascii_alphanumeric())
        && stem.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}
