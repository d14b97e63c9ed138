//! A short session with each host, to measure it without running anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use gleaner_model::{Environment, Host, Seconds, SweepId, TaskId, Workload};
use gleaner_predict::{Availability, Measured, Observed};
use gleaner_protocol::{FromAgent, Request, ToAgent, WorkerConfig};
use gleaner_spec::Sweep;
use gleaner_store::Store;
use gleaner_transport::{ConnectError, Connection, Dialer, Inbox, RequestError, Retryability, entropy};

use crate::data::fetch::store_failure;
use crate::now;
use crate::sweeps::matching::gpu_lists;
use crate::workers::batch_hosts::{objection_to_transfer, transfers_files};
use crate::workers::load_recorder::LoadRecorder;

/// How many samples of load a probe waits for. They take about three seconds.
const PROBE_SAMPLES: usize = 2;
/// A sweep of many different programs is not worth checking for in advance.
const MOST_PROGRAMS_CHECKED: usize = 50;

/// What a probe has found out about a host.
pub struct HostProbe {
    pub measured: Measured,
    /// Why the host has no agent, if it is driven by a plain shell.
    pub fallback: Option<String>,
    /// Why tasks there could get in the owners' way, or why the host takes no work just now.
    pub warnings: Vec<String>,
    pub missing_programs: Vec<String>,
    /// Where the host's scratch folders go.
    pub folder: String,
    /// The marker of the host's disk, which is the same for hosts that share files.
    pub disk: String,
    /// This is a batch host whose nodes do not share its disk.
    pub transfers_files: bool,
}

pub type ProbeResult = Result<HostProbe, ConnectError>;

/// Probes the hosts all at once, and adds what is seen to their history.
pub async fn probe_hosts(
    hosts: &[&Host],
    sweep: &Sweep,
    store: &Store,
    environment: Arc<Environment>,
) -> Vec<ProbeResult> {
    let dialer = Dialer::new(store.home());
    let run = visit_name();
    let (programs, _) = programs(sweep, sweep.workload.tasks());
    let visits = hosts.iter().map(|&host| async {
        let measure = async |connection: &Connection, inbox: &mut Inbox| {
            measure(host, connection, inbox, &run, &programs, &environment, store).await
        };
        let mut probe = with_session(host, &dialer, environment.clone(), measure).await?;
        probe.warnings.extend(probe.transfers_files.then(|| objection_to_transfer(sweep)).flatten());
        Ok(probe)
    });
    join_all(Vec::from_iter(visits)).await
}

/// What was last measured of a host whose probe has failed in this way, if it has gone off before and is expected back.
pub(crate) fn measured_before_outage(host: &Host, error: &ConnectError, store: &Store) -> Option<Measured> {
    let recorder = LoadRecorder::recall(host, store).filter(|it| error.may_be_outage() && it.is_expected_back())?;
    Availability::learn(&Observed::of(host, &recorder.measured.history, now())).map(|_| recorder.measured)
}

fn visit_name() -> String {
    format!("visit-{:012x}", entropy() >> 16)
}

/// Does `work` on the host in a session of its own, and waits until the host has tidied up.
pub(crate) async fn with_session<T>(
    host: &Host,
    dialer: &Dialer,
    environment: Arc<Environment>,
    work: impl AsyncFnOnce(&Connection, &mut Inbox) -> Result<T, RequestError>,
) -> Result<T, ConnectError> {
    if let Some(reason) = &host.unusable {
        return Err(ConnectError::new(reason, Retryability::Lasting));
    }
    let (connection, mut inbox) = dialer.connect(host, &visit_name(), environment).await?;
    let done = work(&connection, &mut inbox).await;
    connection.close();
    match (done, inbox.end.await) {
        // The session's end says why the connection was lost.
        (Err(RequestError::Lost), Ok(cause)) => Err(cause),
        (done, _) => done.map_err(|error| ConnectError::new(error.to_string(), Retryability::Passing)),
    }
}

/// `run` names the probe's folders on the host, and `programs` are looked for there.
async fn measure(
    host: &Host,
    connection: &Connection,
    inbox: &mut Inbox,
    run: &str,
    programs: &[String],
    environment: &Environment,
    store: &Store,
) -> Result<HostProbe, RequestError> {
    let mut recorder = LoadRecorder::open(host, connection, store).map_err(store_failure)?;
    connection.executor.tell(ToAgent::Configure(WorkerConfig {
        lease: Seconds::HOUR,
        reserve: host.reserve,
        batch: host.batch.clone().map(Box::new),
        takes_grants: host.takes_grants,
        ..WorkerConfig::default()
    }));
    let (workspace, missing_programs) =
        connection.admit((SweepId::default(), run), host, environment, programs.to_vec()).await?;
    let mut samples = if connection.hello.measures_load { PROBE_SAMPLES } else { 0 };
    let mut unavailability = connection.hello.unavailability.clone();
    let mut advice = host.batch.is_none().then(Vec::new);
    while samples > 0 || advice.is_none() {
        match inbox.messages.recv().await.ok_or(RequestError::Lost)? {
            FromAgent::Load(usage) => {
                recorder.add(usage, store);
                samples = samples.saturating_sub(1);
            }
            FromAgent::Pilots(status) => advice = status.advice,
            FromAgent::Unavailable(news) => unavailability = news,
            _ => {}
        }
    }
    let mut measured = recorder.measured.clone();
    measured.platform.gpu_lists = gpu_lists(connection, SweepId::default(), host, environment).await?;
    recorder.save(store);
    let transfers_files = transfers_files(host, connection).await?;
    connection.executor.ask(Request::Release(SweepId::default())).await?;
    let closed = unavailability.map(|unavailability| format!("it takes no work just now: {}", unavailability.reason));
    let warnings = connection.hello.warnings.iter().chain(&connection.hello.minor_warnings);
    let discourtesies = warnings.cloned().chain(closed).chain(advice.into_iter().flatten()).collect();
    Ok(HostProbe {
        measured,
        fallback: connection.fallback.clone(),
        warnings: discourtesies,
        missing_programs,
        folder: workspace.root,
        disk: workspace.disk,
        transfers_files,
    })
}

/// The programs that these tasks expect hosts to have, and whether every task runs one of them.
pub(crate) fn programs(sweep: &Sweep, tasks: impl Iterator<Item = TaskId>) -> (Vec<String>, bool) {
    let mut seen = BTreeSet::new();
    let examples = tasks.filter(|&task| seen.insert(sweep.workload.demand(task).needs.program));
    let mut examples = examples.map(|task| sweep.task(task));
    let mut programs = BTreeSet::new();
    let mut are_all = true;
    for task in examples.by_ref().take(MOST_PROGRAMS_CHECKED) {
        let program = &task.argv[0];
        let is_sent = program.contains('/') && !program.starts_with(['/', '~']);
        if is_sent || task.environment.is_some() || task.env.iter().any(|(name, _)| name == "PATH") {
            are_all = false;
        } else {
            programs.insert(program.clone());
        }
    }
    let are_all = are_all && !programs.is_empty() && examples.next().is_none();
    (Vec::from_iter(programs), are_all)
}

/// How many CPUs the tasks could keep busy at once.
pub fn most_guests(workload: &Workload) -> u32 {
    workload.demands().iter().fold(0, |cpus, demand| demand.needs.cpus.saturating_add(cpus))
}
