//! `gleaner host list` and `gleaner host doctor`.

use gleaner_api::documents::HostList;
use gleaner_model::{History, Host};
use gleaner_predict::{Capacity, Measured, Predictor};
use gleaner_report as report;
use gleaner_report::hosts::Entry;
use gleaner_service::{self as service, ProbeResult, now};
use gleaner_store::Store;

use super::client::Client;
use super::flags::Hosts;
use super::output::{self, Output, Refusal, Status};
use super::{load, open_store};

pub(super) async fn list(arguments: Hosts, output: Output) -> Result<Status, Refusal> {
    let store = open_store()?;
    let mut known =
        if names_none(&arguments) { store.hosts().known().map_err(Refusal::could_not_run)? } else { Vec::new() };
    if known.is_empty() {
        return visit(&arguments, &store, output, report::hosts::list).await.map(|_| Status::Done);
    }
    for host in &mut known {
        host.measured.queueing.waits = store.waits().of(host.key).map_err(Refusal::could_not_run)?;
        host.measured.history = store.history().of(host.key, History::RECALLED).map_err(Refusal::could_not_run)?;
    }
    let entries: Vec<Entry> = known
        .iter()
        .map(|known| Entry { is_measured: known.was_contacted, ..entry(&known.host, Some(&known.measured), None) })
        .collect();
    let client = Client::new()?;
    let watched =
        if client.is_running().await { client.get::<HostList>(&["hosts"], &[]).await?.hosts } else { Vec::new() };
    let drained = store.pool().drained().map_err(Refusal::could_not_run)?;
    let text = || {
        let idle = drained
            .iter()
            .filter(|&name| watched.iter().all(|host| host.id != *name))
            .map(|name| report::printable(&format!("{name} is drained.\n")));
        let live =
            (!watched.is_empty()).then(|| format!("\nThe service is watching:\n{}", report::sweeps::hosts(&watched)));
        report::hosts::list(&entries) + &live.into_iter().chain(idle).collect::<String>()
    };
    output.show(text, || report::hosts::with_states(report::hosts::json(&entries, now()), &watched, &drained))?;
    Ok(Status::Done)
}

pub(super) async fn doctor(arguments: Hosts, output: Output) -> Result<Status, Refusal> {
    let all_answered = visit(&arguments, &open_store()?, output, report::hosts::doctor).await?;
    Ok(if all_answered { Status::Done } else { Status::CouldNotRun })
}

fn names_none(arguments: &Hosts) -> bool {
    arguments.files.is_empty() && arguments.hosts.is_empty()
}

/// Visits the hosts named, or else those used so far, or else this machine. True if all answered.
async fn visit(
    arguments: &Hosts,
    store: &Store,
    output: Output,
    text: fn(&[Entry]) -> String,
) -> Result<bool, Refusal> {
    let sweep = load(&arguments.files, &arguments.command_line())?;
    let mut known =
        if names_none(arguments) { store.hosts().known().map_err(Refusal::could_not_run)? } else { Vec::new() };
    // A name from an imported file is not a machine that the user has asked to log in to.
    known.retain(|known| known.was_contacted);
    output::warn(service::monitoring::consult(&sweep, store).await.iter());
    let hosts: Vec<&Host> =
        if known.is_empty() { sweep.hosts.iter().collect() } else { known.iter().map(|known| &known.host).collect() };
    let findings = service::survey(&hosts, &sweep, store, service::own_environment().into()).await;
    let entries = hosts
        .iter()
        .zip(&findings)
        .map(|(host, finding)| entry(host, finding.as_ref().ok().map(|visit| &visit.measured), Some(finding)));
    let entries: Vec<Entry> = entries.collect();
    output.show(|| text(&entries), || report::hosts::json(&entries, now()))?;
    Ok(findings.iter().all(Result::is_ok))
}

/// The plain fit for the whole machine, so that the figures are what was measured.
fn entry<'a>(host: &'a Host, measured: Option<&Measured>, finding: Option<&'a ProbeResult>) -> Entry<'a> {
    let capacity = measured.map(|measured| {
        let whole = Host { cpus: Some(host.cores.unwrap_or(measured.machine.cores)), ..host.clone() };
        let of = |host| Capacity::of(host, Some(measured), u32::MAX, Predictor::Mg1, now());
        if host.batch.is_some() { of(host) } else { Capacity { slots: of(host).slots, ..of(&whole) } }
    });
    Entry {
        host,
        cores: host.cores.or(measured.map(|measured| measured.machine.cores)),
        attributes: measured.map(|measured| measured.attributes(host)),
        is_measured: true,
        capacity,
        finding,
    }
}
