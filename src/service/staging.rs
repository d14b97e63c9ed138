//! Making an attempt's order, and putting its inputs on its host.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::collect::Saved;
use super::core::Core;
use super::edition::Edition;
use super::members::Admission;
use super::orders::{Cargo, Site};
use super::{blocking, now};
use crate::actuators::{Connection, Trouble, Workspace, entropy};
use crate::dispatch::{Ticket, Urgency, Verdict};
use crate::domain::{AttemptId, Seconds, Task};
use crate::protocol::{Order, Request};

/// For one attempt.
pub(super) const TRANSFERS_AT_ONCE: usize = 16;
/// The megabytes of a host's disk that are taken for attempts which only stand by.
pub(super) const ROOM_AHEAD: u32 = 1024;
const FULL_DISK_REST: Seconds = Seconds(15.0);

/// Dropping it gives up the transfers, and frees the room that they took.
pub(super) struct Staging {
    hurry: CancellationToken,
    _stop: DropGuard,
    room: Option<OwnedSemaphorePermit>,
}

impl Staging {
    pub(super) fn hurry(&self) {
        self.hurry.cancel();
    }
}

#[derive(Clone)]
struct Shipment {
    id: AttemptId,
    ticket: Ticket,
    limit: u32,
    edition: Arc<Edition>,
    workspace: Arc<Workspace>,
    saved: Option<Saved>,
}

type Staged = Result<(Order, Option<OwnedSemaphorePermit>), (Trouble, Verdict)>;

impl Core {
    pub(super) fn stage(&mut self, id: AttemptId, ticket: Ticket) -> Option<()> {
        let live = self.sweeps.get(&ticket.sweep)?;
        let (member, edition) = (&live.members[ticket.host.index()], live.edition.clone());
        let Admission::Granted(workspace) = &member.admission else {
            return Some(self.dispatcher.handle_staged(id, Err(Verdict::Stopped), self.clock()));
        };
        let (task, saved) =
            (edition.sweep.task(ticket.task), live.checkpoints.get(&edition.identities[ticket.task.index()]).cloned());
        let limit = member.appraisal.as_ref().map_or(ticket.slots, |appraisal| appraisal.capacity.slots);
        let shipment = Shipment { id, ticket, limit, edition, workspace: workspace.clone(), saved };
        if task.inputs.is_empty() && shipment.saved.is_none() {
            return self.staged(id, shipment.order(&task).map(|(order, _)| (order, None)));
        }
        let (connection, ahead) =
            (self.connection(ticket.station)?.clone(), self.stations.get(&ticket.station)?.ahead.clone());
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

    fn staged(&mut self, id: AttemptId, staged: Staged) -> Option<()> {
        let (station, underway) = (self.dispatcher.ticket(id)?.station, self.attempts.get_mut(&id)?);
        match staged {
            Ok((order, room)) => {
                underway.order = Some(order.into());
                underway.staging.iter_mut().zip([room]).for_each(|(staging, room)| staging.room = room);
                self.dispatcher.handle_staged(id, Ok(()), self.clock());
            }
            // Either way the host goes out of use, and its attempts are taken back.
            Err((Trouble::Lost, _)) => self.connection(station)?.close(),
            Err((trouble, _)) if trouble.is_full_disk() => {
                self.stations.get_mut(&station)?.full =
                    Some((format!("its disk is full ({trouble})"), now() + FULL_DISK_REST));
                self.refresh_users(station);
            }
            Err((trouble, verdict)) => {
                underway.fault = Some(trouble.to_string());
                self.dispatcher.handle_staged(id, Err(verdict), self.clock());
            }
        }
        Some(())
    }
}

impl Shipment {
    fn order(&self, task: &Task) -> Result<(Order, Cargo), (Trouble, Verdict)> {
        let site = Site { host: &self.edition.sweep.hosts[self.ticket.host.index()], workspace: &self.workspace };
        let order = site.order(self.id, &self.ticket, task, &self.edition, self.saved.as_ref());
        order
            .map(|(order, cargo)| (Order { limit: self.limit, ..order }, cargo))
            .map_err(|reason| (Trouble::Failed(reason), Verdict::Failed))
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
        let this = self.clone();
        let (order, mut cargo) = blocking(move || this.order(&task)).await?;
        cargo.retain(|hash, _| !self.edition.sending(&self.workspace.disk, hash).initialized());
        let megabytes = cargo.values().map(|(_, size)| size.0 >> 20).sum::<u64>().min(ROOM_AHEAD.into());
        let room =
            hurry.run_until_cancelled(rooms.clone().acquire_many_owned(megabytes as u32)).await.and_then(Result::ok);
        match self.send(cargo, connection).await {
            Err(Trouble::Failed(reason)) => {
                Err((Trouble::Failed(format!("cannot send its inputs: {reason}")), Verdict::Refused))
            }
            sent => sent.map(|()| (order, room)).map_err(|lost| (lost, Verdict::Stopped)),
        }
    }

    /// Each file appears whole, as an earlier service may have sent it, and tasks may be reading it.
    async fn send(&self, cargo: Cargo, connection: &Connection) -> Result<(), Trouble> {
        let send = |(hash, (local, size)): (String, (PathBuf, _))| async move {
            let (once, to) =
                (self.edition.sending(&self.workspace.disk, &hash), format!("{}/{hash}", self.workspace.inputs));
            let put = || async {
                if connection.worker.ask(Request::Absent(vec![to.clone()])).await?.is_empty() {
                    return Ok(());
                }
                let from = format!("{to}.{:x}", entropy());
                if let Err(trouble) = connection.put(&local, &from, size).await {
                    return connection.worker.ask(Request::Remove(vec![from])).await.and(Err(trouble));
                }
                connection.worker.ask(Request::Move { from, to: to.clone(), replace: true }).await.map(drop)
            };
            once.get_or_try_init(put).await.map(drop)
        };
        stream::iter(cargo).map(send).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }
}
