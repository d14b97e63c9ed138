//! The service's side of batch hosts: it says what work waits for them, and learns how long their queues make it wait.

use gleaner_api::documents::{Pilots, count};
use gleaner_model::{BatchBacklog, Moment, Seconds};
use gleaner_protocol::{PilotDemand, PilotStatus, ToAgent};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_store::ReservationRecord;

use crate::core::Core;
use crate::now;
use crate::sweeps::live::Live;

const TELL_EVERY: Seconds = Seconds(0.5);
const WORTH_A_WORD: Seconds = Seconds(10.0);

/// A connected batch host's pilot jobs, and the work that it was last told of.
#[derive(Default)]
pub(crate) struct Allocation {
    pub(crate) status: PilotStatus,
    demand: PilotDemand,
    told: Option<Moment>,
}

impl Allocation {
    /// Why the host cannot be used for now.
    pub(crate) fn refusal(&self) -> Option<&String> {
        self.status.trouble.as_ref().filter(|_| self.status.has_given_up)
    }
}

/// What somebody who follows the sweep should hear of a change.
fn remark(before: &PilotStatus, status: &PilotStatus) -> Option<String> {
    let is_long = |status: &PilotStatus| status.running == 0 && status.waited >= WORTH_A_WORD;
    match (&before.trouble, &status.trouble) {
        (None, Some(trouble)) => Some(format!("{trouble}; it will be tried again")),
        _ if is_long(status) && !is_long(before) => {
            let reason = status.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            Some(format!("waiting in the queue with {}{reason}", count(status.queued as usize, "pilot job")))
        }
        _ => None,
    }
}

impl Core {
    /// Tells a batch host what it could start if it had more CPUs.
    pub(crate) fn send_demand(&mut self, id: WorkerId) -> Option<()> {
        let station = self.stations.get_mut(&id)?;
        let link = station.link.as_mut()?;
        let allocation = link.allocation.as_mut().filter(|it| it.told.is_none_or(|told| now() - told >= TELL_EVERY))?;
        let is_in_force =
            |(name, it): &&ReservationRecord| station.names.contains(name) && it.from <= now() && now() < it.until;
        let reservations = Vec::from_iter(self.bookings.iter().filter(is_in_force).map(|(_, it)| it));
        let queueing = &link.logbook.measured.queueing;
        let backlogs = station.users.iter().filter_map(|&(sweep, host)| {
            let is_barred = |live: &Live| reservations.iter().any(|it| it.bars(sweep, &live.record.settings.terms));
            let live = self.sweeps.get(&sweep).filter(|live| !live.is_held() && !is_barred(live))?;
            let backlog =
                self.dispatcher.engine(sweep)?.backlog_for(host, queueing.left(), &live.edition.sweep.workload);
            Some(self.dispatcher.ledger().allowances(sweep).into_iter().fold(backlog, BatchBacklog::within))
        });
        let backlog = backlogs.fold(BatchBacklog::default(), BatchBacklog::and);
        let in_transit = self.dispatcher.active_at(id).filter(|(_, it)| !it.is_sent()).map(|(_, it)| it.slots).sum();
        let demand = PilotDemand { backlog, in_transit, wait: queueing.usual() };
        // The agent counts a backlog down as tasks start, so one that is not empty is worth telling again.
        if demand != allocation.demand || !backlog.is_empty() {
            link.connection.executor.tell(ToAgent::Demand(demand));
        }
        (allocation.demand, allocation.told) = (demand, Some(now()));
        Some(())
    }

    pub(crate) fn hear_of_fleet(&mut self, id: WorkerId, status: PilotStatus) -> Option<()> {
        let busy: u32 = self.dispatcher.active_at(id).map(|(_, ticket)| ticket.slots).sum();
        let station = self.stations.get_mut(&id)?;
        let (host, link) = (station.host(), station.link.as_mut()?);
        let (allocation, cpus) = (link.allocation.as_mut()?, status.cpus.min(link.slots));
        let wanted = (f64::from(busy) + allocation.demand.backlog.slots).min(link.slots.into()).max(1.0);
        link.logbook.note_fleet(&host, &status, (f64::from(cpus) / wanted).min(1.0), &self.service.store);
        let before = std::mem::replace(&mut allocation.status, status.clone());
        self.dispatcher.handle_slots(id, cpus, self.clock());
        if let Some(remark) = remark(&before, &status).map(|remark| format!("{}: {remark}", host.name)) {
            self.users_of(id).into_iter().for_each(|(sweep, _)| self.note(sweep, remark.clone()));
        }
        self.refresh_users(id);
        Some(())
    }

    pub(crate) fn pilots(&self, id: WorkerId) -> Option<Pilots> {
        let station = self.stations.get(&id)?;
        let link = station.link.as_ref()?;
        let (PilotStatus { running, cpus, queued, waited, reason, trouble, .. }, queueing) =
            (link.allocation.as_ref()?.status.clone(), &link.logbook.measured.queueing);
        Some(Pilots {
            system: station.host().batch?.system.to_string(),
            running,
            cpus,
            queued,
            waited: waited.0,
            expected_wait: queueing.left().0,
            known_waits: queueing.waits.len(),
            reason,
            trouble,
        })
    }

    /// What `why` says of a batch host.
    pub(crate) fn explain_pilots(&self, id: WorkerId, name: &str) -> Option<String> {
        let pilots = self.pilots(id)?;
        let mut said = format!("On {name}, {} has {pilots}", pilots.system);
        if pilots.queued > 0 {
            let basis = match pilots.known_waits {
                0 => "which is a guess".into(),
                waits => format!("judging by {}", count(waits, "earlier wait")),
            };
            said += &format!("; the next should start in about {}, {basis}", Seconds(pilots.expected_wait));
        }
        Some(said + &pilots.trouble.map(|trouble| format!("; {trouble}")).unwrap_or_default() + ".")
    }
}
