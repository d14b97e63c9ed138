//! The service's side of batch hosts: it tells their agents what work waits, and hears how their pilot jobs stand.

use gleaner_api::documents::count;
use gleaner_model::{BatchBacklog, Host, Moment, Seconds, TaskFolder};
use gleaner_protocol::{PilotDemand, PilotStatus, Request, ToAgent};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_spec::Sweep;
use gleaner_transport::{Connection, RequestError};

use crate::now;
use crate::queries::View;

const SEND_DEMAND_EVERY: Seconds = Seconds(0.5);
/// The user is told of a wait in the batch system's queue once it is this long.
const LONG_WAIT: Seconds = Seconds(10.0);

/// A connected batch host's pilot jobs, and the work that it was last told of.
#[derive(Default)]
pub(crate) struct Allocation {
    status: PilotStatus,
    demand: PilotDemand,
    demand_sent: Option<Moment>,
}

impl Allocation {
    pub(crate) fn status(&self) -> &PilotStatus {
        &self.status
    }

    /// Why the host cannot be used for now.
    pub(super) fn refusal(&self) -> Option<&String> {
        self.status.last_error.as_ref().filter(|_| self.status.has_given_up)
    }

    pub(super) fn backlog_slots(&self) -> f64 {
        self.demand.backlog.slots
    }

    pub(super) fn send_demand(&mut self, demand: PilotDemand, connection: &Connection) {
        // The agent counts a backlog down as tasks start, so one that is not empty is worth telling again.
        if demand != self.demand || !demand.backlog.is_empty() {
            connection.executor.tell(ToAgent::Demand(demand));
        }
        self.demand = demand;
        self.demand_sent = Some(now());
    }

    /// Returns what somebody who follows a sweep on this host should hear of the change.
    pub(super) fn update(&mut self, mut status: PilotStatus) -> Vec<String> {
        let mut news = std::mem::take(&mut status.news);
        let before = std::mem::replace(&mut self.status, status);
        let status = &self.status;
        news.extend(status.advice.iter().filter(|_| status.advice != before.advice).flatten().cloned());
        let has_waited_long = |status: &PilotStatus| status.running == 0 && status.waited >= LONG_WAIT;
        news.extend(match (&before.last_error, &status.last_error) {
            (None, Some(trouble)) => Some(format!("{trouble}; it will be tried again")),
            _ if has_waited_long(status) && !has_waited_long(&before) => {
                let reason = status.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
                Some(format!("waiting in the queue with {}{reason}", count(status.queued as usize, "pilot job")))
            }
            _ => None,
        });
        news
    }
}

/// Whether this is a batch host whose nodes do not share its disk. It knows that once it has admitted a sweep.
pub(crate) async fn transfers_files(host: &Host, connection: &Connection) -> Result<bool, RequestError> {
    Ok(host.batch.is_some() && !connection.executor.ask(Request::TransfersFiles).await?.is_empty())
}

/// Why such a host is of no use to the sweep, if it is not. What keeps single tasks from it shows in their jobs.
pub(crate) fn objection_to_transfer(sweep: &Sweep) -> Option<String> {
    let (need, advice) = if sweep.are_all_folders(TaskFolder::InPlace) {
        ("tasks cannot run in place there", "use `--project`, or declare the tasks' files")
    } else if sweep.has_environments() {
        ("an `environment` that is built there would not reach them", "have the host's `setup` provide the software")
    } else {
        return None;
    };
    Some(format!("its nodes do not share the login host's disk, so {need}; {advice}"))
}

/// What a batch host could start if it had more CPUs. `None` for other hosts, and for one that has just been told.
pub(crate) fn demand_if_due(id: WorkerId, view: &View) -> Option<PilotDemand> {
    let worker = view.workers.get(id)?;
    if worker.allocation()?.demand_sent.is_some_and(|sent| now() - sent < SEND_DEMAND_EVERY) {
        return None;
    }
    let waits = &worker.measured()?.batch_waits;
    let in_force = Vec::from_iter(view.reservations.of(worker).filter(|it| it.from <= now() && now() < it.until));
    let mut backlog = BatchBacklog::default();
    for (sweep, host) in worker.users() {
        let (Some(live), Some(engine)) = (view.sweeps.get(sweep), view.dispatcher.engine(sweep)) else { continue };
        if !live.is_held() && !in_force.iter().any(|it| it.bars(sweep, &live.record().settings.terms)) {
            let own = engine.backlog_for(host, waits.left());
            backlog =
                backlog.and(view.dispatcher.fair_share().allowances(sweep).into_iter().fold(own, BatchBacklog::within));
        }
    }
    let in_transit = view.dispatcher.active_at(id).filter(|(_, it)| !it.is_sent()).map(|(_, it)| it.slots).sum();
    Some(PilotDemand { backlog, in_transit, wait: waits.usual() })
}
