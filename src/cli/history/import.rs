//! `gleaner history import`: pairing the sources that were named with the hosts that are meant.

use std::env;
use std::sync::Arc;

use gleaner_collectors::monitoring::candidates;
use gleaner_model::{Access, Host, LoadRecording, LoadSource, Monitor, Seconds};
use gleaner_report as report;
use gleaner_service::monitoring::{self, Depth};
use gleaner_service::now;
use gleaner_spec::{self as spec, Problem, sources};
use gleaner_store::KnownHost;
use jiff::tz::TimeZone;

use super::{duration, recall};
use crate::cli::flags::Hosts;
use crate::cli::output::{self, Output, Refusal, Status};
use crate::cli::{load, open_store};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// A Prometheus server that scrapes node_exporter. $GLEANER_PROMETHEUS_TOKEN is sent as a bearer token
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// Log in to Prometheus with this name and $GLEANER_PROMETHEUS_PASSWORD
    #[arg(long, value_name = "NAME", requires = "prometheus")]
    user: Option<String>,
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
    hosts: Hosts,
}

pub(super) async fn run(arguments: Arguments, output: Output) -> Result<Status, Refusal> {
    let zone = TimeZone::system();
    let (mut sources, mut sweeps, mut errors) = (arguments.servers().map_err(refuse)?, Vec::new(), Vec::new());
    for file in &arguments.hosts.files {
        match spec::load_recordings(file, &zone) {
            Ok(Some(source)) => sources.push(source),
            Ok(None) => sweeps.push(file.clone()),
            Err(problems) => errors.extend(problems.errors.iter().cloned()),
        }
    }
    if !errors.is_empty() {
        return Err(Refusal::bad_input(errors));
    }
    let store = open_store()?;
    let known = store.hosts().known().map_err(Refusal::could_not_run)?;
    let are_named = !sweeps.is_empty() || !arguments.hosts.hosts.is_empty();
    let mut hosts = if are_named { load(&sweeps, &arguments.hosts.command_line())?.hosts } else { Vec::new() };
    for host in hosts.iter_mut().filter(|host| host.access == Access::ssh(&host.name)) {
        host.access = recall(host, &known).map_or(&host.access, |known| &known.host.access).clone();
    }
    if arguments.instance.is_some() && (hosts.len() != 1 || sources.is_empty()) {
        return Err(refuse(Problem::new("--instance needs a source and exactly one host").suggest("add --hosts NAME")));
    }
    if sources.is_empty() {
        hosts.iter_mut().for_each(add_trace);
    } else if are_named {
        assign(sources, &mut hosts, arguments.instance.as_ref());
    } else {
        hosts = whoever_is_meant(sources, &known).map_err(refuse)?;
    }
    if hosts.iter().all(|host| host.monitors.is_empty()) {
        let sources = "name a file of history, --prometheus, --ganglia, or XML with <gridinfo>";
        return Err(refuse(Problem::new("there is nothing to import from").suggest(sources)));
    }

    let harvest = monitoring::gather(&Vec::from_iter(&hosts), &store, Depth::Thorough(arguments.timeout)).await;
    let harvest = harvest.map_err(Refusal::could_not_run)?;
    output::warn(harvest.warnings.iter());
    output.show(|| report::history::imported(&harvest, &zone), || report::history::imported_json(&harvest, now()))?;
    Ok(if harvest.is_incomplete { Status::CouldNotRun } else { Status::Done })
}

fn refuse(problem: Problem) -> Refusal {
    Refusal::bad_input([problem])
}

impl Arguments {
    fn servers(&self) -> Result<Vec<LoadSource>, Problem> {
        let about =
            |flag: &str, problem: Problem| Problem { message: format!("{flag}: {}", problem.message), ..problem };
        let prometheus = self.prometheus.iter().map(|server| {
            // Secrets are not flags, as every user of a shared machine can read those.
            let secret = |name| env::var(name).ok().filter(|secret| !secret.is_empty());
            let credentials = match &self.user {
                Some(user) => sources::credentials(Some(user.clone()), secret("GLEANER_PROMETHEUS_PASSWORD"), None),
                None => sources::credentials(None, None, secret("GLEANER_PROMETHEUS_TOKEN")),
            };
            let server = sources::prometheus(server, credentials?).map_err(|problem| about("--prometheus", problem))?;
            Ok(LoadSource::Prometheus { server, timeout: self.timeout })
        });
        let ganglia = self.ganglia.iter().map(|server| {
            let server = sources::ganglia(server).map_err(|problem| about("--ganglia", problem))?;
            Ok(LoadSource::Ganglia { server, timeout: self.timeout })
        });
        prometheus.chain(ganglia).collect()
    }
}

fn add_trace(host: &mut Host) {
    let Some(trace) = host.trace.take() else { return };
    let source = LoadSource::File { name: "<trace>".into(), recordings: vec![LoadRecording::of(&host.name, trace)] };
    host.monitors.push(Monitor { source: source.into(), instance: None });
}

/// These take the place of the hosts' own sources.
fn assign(sources: Vec<LoadSource>, hosts: &mut [Host], instance: Option<&String>) {
    let monitor = |source: LoadSource| Monitor {
        instance: instance.cloned().or_else(|| source.sole_instance().filter(|_| hosts.len() == 1)),
        source: source.into(),
    };
    let monitors = Vec::from_iter(sources.into_iter().map(monitor));
    hosts.iter_mut().for_each(|host| host.monitors = monitors.clone());
}

/// Servers are asked about the known hosts. Each machine in a file is a known host, or becomes one.
fn whoever_is_meant(sources: Vec<LoadSource>, known: &[KnownHost]) -> Result<Vec<Host>, Problem> {
    let mut hosts = Vec::from_iter(known.iter().map(|known| known.host.clone()));
    if !hosts.iter().any(|host| host.access == Access::Local) {
        hosts.push(Host::local());
    }
    let whose = |what: String| Problem::new(what).suggest("say which with --hosts NAME, or --hosts local");
    for source in sources.into_iter().map(Arc::new) {
        let LoadSource::File { recordings, .. } = &*source else {
            if known.is_empty() {
                return Err(whose(format!("gleaner knows no host yet to ask {source} about")));
            }
            let monitor = Monitor { source, instance: None };
            hosts[..known.len()].iter_mut().for_each(|host| host.monitors.push(monitor.clone()));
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
            let mut owners = Vec::from_iter((0..fits.len()).filter(|&host| fits[host] == [position]));
            if owners.iter().any(|&host| hosts[host].name == *name) {
                owners.retain(|&host| hosts[host].name == *name);
            }
            match owners[..] {
                [host] => hosts[host].monitors.extend(monitors),
                [] if *is_named => {
                    hosts.push(Host { name: name.clone(), access: Access::ssh(name), monitors, ..Host::default() })
                }
                [] => return Err(whose(format!("{source} does not say which host it is about"))),
                _ => return Err(whose(format!("`{name}` in {source} could be any of several hosts"))),
            }
        }
    }
    Ok(hosts)
}
