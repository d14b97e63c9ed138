//! Making an attempt's order, and putting its inputs on its host.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use gleaner_model::{AttemptId, RunVerdict, Seconds, Task, Urgency};
use gleaner_protocol::{AttemptReport, Order};
use gleaner_scheduler::dispatch::{Assignment, Outcome};
use gleaner_transport::{Connection, RequestError, Workspace};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::attempts::checkpoints::Saved;
use crate::attempts::orders::Site;
use crate::core::Core;
use crate::data::gather::Lack;
use crate::data::host_cache::{Cargo, Hitch};
use crate::data::parking;
use crate::data::publish::Publisher;
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::Whereabouts;
use crate::sweeps::members::Admission;
use crate::{Service, blocking, now};

/// For one attempt.
pub(crate) const TRANSFERS_AT_ONCE: usize = 16;
/// The megabytes of a host's disk that are taken for attempts which only stand by.
pub(crate) const ROOM_AHEAD: u32 = 1024;
const FULL_DISK_REST: Seconds = Seconds(15.0);

/// Dropping it gives up the transfers, and frees the room that they took.
pub(crate) struct Staging {
    hurry: CancellationToken,
    _stop: DropGuard,
    room: Option<OwnedSemaphorePermit>,
}

impl Staging {
    pub(crate) fn hurry(&self) {
        self.hurry.cancel();
    }
}

#[derive(Clone)]
struct Shipment {
    service: Service,
    id: AttemptId,
    ticket: Assignment,
    limit: u32,
    edition: Arc<SweepVersion>,
    workspace: Arc<Workspace>,
    saved: Option<Saved>,
    /// For the parked results of the task's suppliers, if it has any suppliers.
    publisher: Option<Publisher>,
}

type Staged = Result<(Order, Option<OwnedSemaphorePermit>), (Hitch, RunVerdict)>;

impl Core {
    pub(crate) fn stage(&mut self, id: AttemptId, ticket: Assignment) -> Option<()> {
        let live = self.sweeps.get(&ticket.sweep)?;
        let (member, edition) = (&live.members[ticket.host.index()], live.edition.clone());
        let Admission::Granted(workspace) = &member.admission else {
            self.dispatcher.handle_staged(id, Err(RunVerdict::Stopped), self.clock());
            return Some(());
        };
        let (task, saved) =
            (edition.sweep.task(ticket.task), self.checkpoints.get(&edition.identities.of(ticket.task)).cloned());
        let limit = member.appraisal.as_ref().map_or(ticket.slots, |appraisal| appraisal.capacity.slots);
        let has_suppliers = !edition.sweep.supply().awaited_by(ticket.task).is_empty();
        let publisher = has_suppliers.then(|| self.publisher(live));
        let (service, workspace) = (self.service.clone(), workspace.clone());
        let shipment = Shipment { service, id, ticket, limit, edition, workspace, saved, publisher };
        if task.inputs.is_empty() && shipment.saved.is_none() {
            return self.staged(id, shipment.order(&task).map(|(order, _)| (order, None)));
        }
        let (connection, ahead) =
            (self.connection(ticket.worker)?.clone(), self.stations.get(&ticket.worker)?.ahead.clone());
        let (stop, hurry, service) = (CancellationToken::new(), CancellationToken::new(), self.service.clone());
        let staging = Staging { hurry: hurry.clone(), _stop: stop.clone().drop_guard(), room: None };
        if ticket.urgency != Urgency::IfAlone {
            staging.hurry();
        }
        self.attempts.get_mut(&id)?.staging = Some(staging);
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let staged = shipment.deliver(task, &connection, &ahead, &hurry).await;
            service.post(move |core| _ = core.staged(id, staged));
        }));
        Some(())
    }

    /// Takes what the attempt's end says of the files on its disk.
    pub(crate) fn review_files(
        &mut self,
        ticket: &Assignment,
        report: Option<&AttemptReport>,
        outcome: Outcome,
    ) -> Option<()> {
        let live = self.sweeps.get(&ticket.sweep)?;
        if let Some(workspace) = live.members.get(ticket.host.index())?.workspace()
            && report.is_some_and(AttemptReport::lacks_input)
        {
            live.edition.pins.doubt(&workspace.disk);
        }
        (outcome == Outcome::Done).then_some(())?;
        self.note_link(ticket.sweep, ticket.host);
        report
            .and_then(|report| report.peak_memory)
            .into_iter()
            .for_each(|peak| self.dispatcher.handle_memory(ticket, peak, self.clock()));
        self.clear_after(ticket.sweep, ticket.task)
    }

    fn staged(&mut self, id: AttemptId, staged: Staged) -> Option<()> {
        let &Assignment { worker: station, sweep, task, host, .. } = self.dispatcher.assignment(id)?;
        self.note_link(sweep, host);
        let underway = self.attempts.get_mut(&id)?;
        match staged {
            Ok((order, room)) => {
                underway.order = Some(order.into());
                underway.staging.iter_mut().zip([room]).for_each(|(staging, room)| staging.room = room);
                self.dispatcher.handle_staged(id, Ok(()), self.clock());
            }
            Err((Hitch::Gone(file), verdict)) => {
                let reason = format!("its output cannot be had from {}", file.host);
                underway.fault = Some(format!("its input {} cannot be had from {}", file.path, file.host));
                // If its maker has run again since, the next attempt finds the new file.
                let is_expected = !self.is_latest(sweep, &file) || self.remake(sweep, task, &file.maker, &reason);
                let verdict = if is_expected { RunVerdict::Stopped } else { verdict };
                self.dispatcher.handle_staged(id, Err(verdict), self.clock());
            }
            Err((Hitch::Removed(maker, fault), verdict)) => {
                underway.fault = Some(fault);
                let is_expected = self.remake(sweep, task, &maker, "its output has been removed");
                let verdict = if is_expected { RunVerdict::Stopped } else { verdict };
                self.dispatcher.handle_staged(id, Err(verdict), self.clock());
            }
            Err((Hitch::Folder(whereabouts), verdict)) => {
                self.look_for_folder(sweep, whereabouts);
                self.dispatcher.handle_staged(id, Err(verdict), self.clock());
            }
            // Either way the host goes out of use, and its attempts are taken back.
            Err((Hitch::Trouble(RequestError::Lost), _)) => self.connection(station)?.close(),
            Err((Hitch::Trouble(trouble), _)) if trouble.is_full_disk() => {
                self.stations.get_mut(&station)?.full =
                    Some((format!("its disk is full ({trouble})"), now() + FULL_DISK_REST));
                self.refresh_users(station);
            }
            Err((Hitch::Trouble(trouble), verdict)) => {
                underway.fault = Some(trouble.to_string());
                self.dispatcher.handle_staged(id, Err(verdict), self.clock());
            }
        }
        Some(())
    }
}

impl Shipment {
    fn order(&self, task: &Task) -> Result<(Order, Cargo), (Hitch, RunVerdict)> {
        let site = Site {
            host: &self.edition.sweep.hosts[self.ticket.host.index()],
            workspace: &self.workspace,
            store: &self.service.store,
        };
        let failure = |reason: String| (RequestError::Failed(reason).into(), RunVerdict::Failed);
        if let Some(publisher) = &self.publisher {
            let whereabouts = self.edition.folders.whereabouts();
            if whereabouts != Whereabouts::InPlace {
                return Err((Hitch::Folder(whereabouts), RunVerdict::Stopped));
            }
            let suppliers = self.edition.sweep.suppliers(self.ticket.task);
            let parked = parking::deliver(&self.edition.loaded(), suppliers.iter().copied(), publisher);
            if let Some((_, reason)) = parked.map_err(|error| failure(error.to_string()))?.first() {
                return Err(failure(format!("one of its inputs could not be put in place: {reason}")));
            }
        }
        match site.order(self.id, &self.ticket, task, &self.edition, self.saved.as_ref()) {
            Ok((order, cargo)) => Ok((Order { limit: self.limit, ..order }, cargo)),
            Err(ref lack @ Lack::Removed { maker, .. }) => {
                Err((Hitch::Removed(maker, lack.to_string()), RunVerdict::Failed))
            }
            Err(lack) => Err(failure(lack.to_string())),
        }
    }

    /// Until it is hurried it waits its turn, so that it takes little from attempts that are wanted now.
    async fn deliver(
        self,
        task: Task,
        connection: &Connection,
        (turns, rooms): &(Semaphore, Arc<Semaphore>),
        hurry: &CancellationToken,
    ) -> Staged {
        let _turn = hurry.run_until_cancelled(turns.acquire()).await;
        // Its suppliers' files are listed from the store.
        if self.publisher.is_some() {
            self.service.stored().await;
        }
        let this = self.clone();
        let (order, mut cargo) = blocking(move || this.order(&task)).await?;
        cargo.retain(|name, _| !self.edition.pins.has(&self.workspace.disk, name));
        let megabytes = cargo.values().map(|piece| piece.size.0 >> 20).sum::<u64>().min(ROOM_AHEAD.into());
        let room =
            hurry.run_until_cancelled(rooms.clone().acquire_many_owned(megabytes as u32)).await.and_then(Result::ok);
        let send = |piece| self.service.send(piece, &self.edition, connection, &self.workspace);
        match stream::iter(cargo).map(send).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await {
            Ok(()) => Ok((order, room)),
            Err(Hitch::Trouble(RequestError::Failed(reason))) => {
                Err((RequestError::Failed(format!("cannot send its inputs: {reason}")).into(), RunVerdict::Refused))
            }
            Err(hitch) => Err((hitch, RunVerdict::Failed)),
        }
    }
}
