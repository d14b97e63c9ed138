//! `gleaner host list` and `gleaner host doctor`. Both probe hosts from this process.

use gleaner_api::documents::HostState;
use gleaner_model::{History, Host, Zone};
use gleaner_predict::{AvailabilitySummary, Capacity, Measured, Observed, Predictor, Presence};
use gleaner_report as report;
use gleaner_report::hosts::HostRow;
use gleaner_service::{self as service, ProbeResult, now};
use gleaner_store::{KnownHost, Store};
use jiff::tz::TimeZone;

use crate::args::HostArgs;
use crate::context::{Context, open_store};
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::terminal::{self, Output};

pub(crate) async fn list(args: HostArgs, context: Context) -> CommandResult {
    let store = open_store()?;
    let known = if args.is_empty() { known_hosts(&store)? } else { Vec::new() };
    if !known.is_empty() {
        return list_known(known, &store, context).await;
    }
    probe(&args, &store, context.output, report::hosts::list).await?;
    Ok(ExitStatus::Done)
}

pub(crate) async fn doctor(args: HostArgs, context: Context) -> CommandResult {
    let all_answered = probe(&args, &open_store()?, context.output, report::hosts::doctor).await?;
    Ok(if all_answered { ExitStatus::Done } else { ExitStatus::CouldNotRun })
}

/// Shows what the store knows, and what the service says if one runs. No host is contacted.
async fn list_known(mut known: Vec<KnownHost>, store: &Store, context: Context) -> CommandResult {
    for host in &mut known {
        host.measured.batch_waits.waits = store.waits().of(host.key)?;
        host.measured.history = store.history().of(host.key, History::RECALLED)?;
    }
    let client = context.client()?;
    let watched = if client.is_running().await { client.hosts().await?.hosts } else { Vec::new() };
    let entries = Vec::from_iter(known.iter().map(|known| {
        // The store shows that an outage is over only with the next sample of load.
        let mut states = watched.iter().filter(|host| host.goes_by(&known.host.name)).map(|host| host.state);
        let is_up = |state| matches!(state, HostState::Connected | HostState::Reserved);
        let presence = states.any(is_up).then_some(Presence::Up);
        HostRow { is_measured: known.was_contacted, ..entry(&known.host, Some(&known.measured), None, presence) }
    }));
    let drained = store.pool().drained()?;
    let text = || {
        let mut text = report::hosts::list(&entries);
        if !watched.is_empty() {
            text += &format!("\nThe service is watching:\n{}", report::sweeps::hosts(&watched));
        }
        for name in drained.iter().filter(|&name| watched.iter().all(|host| !host.goes_by(name))) {
            text += &report::printable(&format!("{name} is drained.\n"));
        }
        text
    };
    context.output.show(text, || report::hosts::with_states(report::hosts::json(&entries, now()), &watched, &drained))
}

/// Probes and shows the hosts named, or else those used so far, or else this machine. True if all answered.
async fn probe(
    args: &HostArgs,
    store: &Store,
    output: Output,
    text: fn(&[HostRow]) -> String,
) -> Result<bool, CommandError> {
    let sweep = args.load()?;
    let mut known = if args.is_empty() { known_hosts(store)? } else { Vec::new() };
    // A name from an imported file is not a machine that the user has asked to log in to.
    known.retain(|known| known.was_contacted);
    terminal::warn(service::monitoring::import_for_sweep(&sweep, store).await.iter());
    let hosts: Vec<&Host> =
        if known.is_empty() { sweep.hosts.iter().collect() } else { known.iter().map(|known| &known.host).collect() };
    let results = service::probe_hosts(&hosts, &sweep, store, service::own_environment().into()).await;
    let mut entries = Vec::new();
    for (host, result) in hosts.iter().zip(&results) {
        let mut row = entry(host, result.as_ref().ok().map(|probe| &probe.measured), Some(result), None);
        // A host's habit may be why it does not answer.
        if let (Err(_), Some(known)) = (result, store.hosts().contacted(host)?) {
            row.availability = availability(host, &store.history().of(known.key, History::RECALLED)?, None);
        }
        entries.push(row);
    }
    output.show(|| text(&entries), || report::hosts::json(&entries, now()))?;
    Ok(results.iter().all(Result::is_ok))
}

/// The hosts that the store knows. It does not keep their zones, so their habits are told in the submitter's.
fn known_hosts(store: &Store) -> Result<Vec<KnownHost>, CommandError> {
    let mut known = store.hosts().known()?;
    for known in &mut known {
        known.host.zone = Zone(TimeZone::system());
    }
    Ok(known)
}

fn availability(host: &Host, history: &History, presence: Option<Presence>) -> Option<AvailabilitySummary> {
    AvailabilitySummary::of(&Observed { presence, ..Observed::of(host, history, now()) })
}

/// A host's row. Its load is the plain M/G/1 fit for the whole machine, so that the figures are what was measured.
fn entry<'a>(
    host: &'a Host,
    measured: Option<&Measured>,
    finding: Option<&'a ProbeResult>,
    presence: Option<Presence>,
) -> HostRow<'a> {
    let capacity = measured.map(|measured| {
        let whole = Host { cpus: Some(host.cores.unwrap_or(measured.machine.cores)), ..host.clone() };
        let of = |host| Capacity::of(host, Some(measured), u32::MAX, Predictor::Mg1, now());
        if host.batch.is_some() { of(host) } else { Capacity { slots: of(host).slots, ..of(&whole) } }
    });
    HostRow {
        host,
        cores: host.cores.or(measured.map(|measured| measured.machine.cores)),
        attributes: measured.map(|measured| measured.attributes(host)),
        is_measured: true,
        capacity,
        availability: host
            .trace
            .as_ref()
            .or(measured.map(|it| &it.history))
            .and_then(|it| availability(host, it, presence)),
        probe_result: finding,
    }
}
