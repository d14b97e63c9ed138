//! A short visit to each host, to measure it without running anything.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::contact::Contact;
use crate::actuators::{Dialer, Fault, Trouble};
use crate::domain::{Host, Moment, TaskId, Workload};
use crate::predict::{Appraisal, Appraiser, Measured, Model};
use crate::spec::Sweep;
use crate::store::Store;

/// About three seconds.
const PROBE_SAMPLES: usize = 2;
/// A sweep of many different programs is not worth checking for in advance.
const MOST_PROGRAMS_CHECKED: usize = 50;

pub(crate) struct Visit {
    pub(crate) measured: Measured,
    pub(crate) fallback: Option<String>,
    pub(crate) discourtesies: Vec<String>,
    pub(crate) missing_programs: Vec<String>,
    /// Where its scratch folders go.
    pub(crate) folder: String,
    /// The same for hosts that share files.
    pub(crate) disk: String,
}

pub(crate) type Finding = Result<Visit, Fault>;

/// Visits the hosts all at once, and adds what it sees to their history.
pub(crate) async fn survey(hosts: &[&Host], sweep: &Sweep, store: &Store) -> Vec<Finding> {
    let dialer = Dialer::new(store.home());
    let (programs, _) = programs(sweep, &Vec::from_iter(sweep.workload.tasks()));
    join_all(hosts.iter().map(|host| visit(host, &programs, &dialer, store))).await
}

async fn visit(host: &Host, programs: &[String], dialer: &Dialer, store: &Store) -> Finding {
    let mut contact = Contact::open(host, dialer, store).await?;
    let connection = contact.connection.clone();
    let missing = match contact.probe(PROBE_SAMPLES).await {
        true => connection.worker.missing(programs.to_vec()).await,
        false => Err(Trouble::Lost),
    };
    let measured = contact.measured.clone();
    let fault = contact.close().await;
    Ok(Visit {
        measured,
        fallback: connection.fallback.clone(),
        discourtesies: connection.hello.discourtesies.clone(),
        missing_programs: missing.map_err(|_| fault)?,
        folder: connection.workspace.root.clone(),
        disk: connection.workspace.disk.clone(),
    })
}

/// The programs that these tasks expect hosts to have, and whether every task runs one of them.
pub(super) fn programs(sweep: &Sweep, tasks: &[TaskId]) -> (Vec<String>, bool) {
    let mut seen = BTreeSet::new();
    let examples = tasks.iter().filter(|&&task| seen.insert(sweep.workload.demand(task).needs.program));
    let mut examples = examples.map(|&task| sweep.task(task));
    let (mut programs, mut are_all) = (BTreeSet::new(), true);
    for task in examples.by_ref().take(MOST_PROGRAMS_CHECKED) {
        let program = &task.argv[0];
        let is_sent = program.contains('/') && !program.starts_with(['/', '~']);
        if is_sent || task.env.iter().any(|(name, _)| name == "PATH") {
            are_all = false;
        } else {
            programs.insert(program.clone());
        }
    }
    (Vec::from_iter(programs), are_all && examples.next().is_none())
}

/// How many CPUs the tasks could keep busy at once.
pub(crate) fn most_guests(workload: &Workload) -> u32 {
    workload.demands().iter().fold(0, |cpus, demand| demand.needs.cpus.saturating_add(cpus))
}

/// `findings` has an entry for each host, which is `None` if it was not visited.
pub(crate) fn appraise(
    sweep: &Sweep,
    workload: &Workload,
    findings: &[Option<Finding>],
    model: Model,
    now: Moment,
) -> Vec<Option<Appraisal>> {
    let guests = most_guests(workload);
    let appraise = |(host, finding): (&Host, &Option<Finding>)| {
        let measured = match finding {
            Some(visit) => Some(&visit.as_ref().ok()?.measured),
            None => None,
        };
        host.unusable.is_none().then(|| Appraiser::new(guests, model).appraise(host, measured, now))
    };
    sweep.hosts.iter().zip(findings).map(appraise).collect()
}
