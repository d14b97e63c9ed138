//! Carries out what users ask. Each change is stored, and shown in the snapshot, before its reply is sent.

use gleaner_api::documents::{HostList, Queue, SharingChange, SweepStatus};
use gleaner_model::{SweepId, TaskId};
use gleaner_scheduler::fairshare::Reservation;
use gleaner_spec::Problem;
use gleaner_store::SweepRecord;
use tracing::{debug, info};

use super::Core;
use crate::events::{ClientRequest, NewReservation, Reply};
use crate::queries::hosts::host_status::{host_list, id_of};
use crate::queries::queue_position::queue_document;
use crate::queries::status::live_status;
use crate::sharing::accounts::{changed_policy, check_account};
use crate::submit::revision::SweepCopy;
use crate::sweeps::live::LiveSweep;
use crate::{ServiceError, Unstored};

fn send<T>(reply: Reply<T>, result: Result<T, ServiceError>) {
    if reply.send(result).is_err() {
        debug!("a client went away before its reply");
    }
}

impl Core {
    pub(super) fn handle_request(&mut self, request: ClientRequest) {
        match request {
            ClientRequest::BeginRevision(id, reply) => {
                send(reply, Ok(self.sweeps.get_mut(id).is_some_and(LiveSweep::begin_revision)));
            }
            ClientRequest::Install(prepared, reply) => self.change(reply, |core| Ok(core.install(*prepared))),
            ClientRequest::HoldForFolder(id, folder_state, reply) => self.change(reply, |core| {
                if let Some(live) = core.sweeps.get_mut(id) {
                    live.note_folder_away(folder_state);
                }
                Ok(())
            }),
            ClientRequest::Pause { record, is_paused, evict, reply } => {
                self.change(reply, |core| core.pause(&record, is_paused, evict));
            }
            ClientRequest::Cancel { id, tasks, reply } => self.change(reply, |core| {
                core.cancel(id, tasks);
                Ok(())
            }),
            ClientRequest::Forget(record, reply) => self.change(reply, |core| core.forget(&record)),
            ClientRequest::AddToPool(hosts, environment, reply) => self.change(reply, |core| {
                core.pool.add(hosts, &mut core.cx);
                core.pool.watch(&environment.into(), &mut core.workers, &core.cx);
                Ok(SweepCopy::of_all(&core.view()))
            }),
            ClientRequest::RemoveFromPool(name, reply) => self.change(reply, |core| {
                core.pool.remove(name, &mut core.workers, &mut core.cx)?;
                Ok(host_list(&core.view()))
            }),
            ClientRequest::Drain { host, evict, reply } => self.change(reply, |core| core.drain(host, evict)),
            ClientRequest::Enable(host, reply) => self.change(reply, |core| core.enable(host)),
            ClientRequest::ChangeSharing(record, change, reply) => {
                self.change(reply, |core| core.change_sharing(&record, &change));
            }
            ClientRequest::ChangeAccount(name, change, reply) => self.change(reply, |core| {
                core.accounts.change(name, &change, &mut core.sweeps, &mut core.cx)?;
                Ok(queue_document(&core.view()))
            }),
            ClientRequest::RemoveAccount(name, reply) => self.change(reply, |core| {
                core.accounts.remove(name, &core.sweeps, &core.reservations, &mut core.cx)?;
                Ok(queue_document(&core.view()))
            }),
            ClientRequest::Reserve(reservation, reply) => self.change(reply, |core| core.reserve(reservation)),
            ClientRequest::EndReservations(host, reply) => self.change(reply, |core| {
                core.reservations.remove(&host, &core.workers, &mut core.cx)?;
                Ok(queue_document(&core.view()))
            }),
            ClientRequest::ShutDown { if_idle, reply } => {
                let stops = !if_idle || self.is_idle() && self.cx.service.presences() <= 1;
                if stops {
                    info!("a client has asked the service to stop");
                    self.cx.service.stopping.cancel();
                }
                send(reply, Ok(stops));
            }
        }
    }

    /// Makes a change, and replies once that would outlast a power cut.
    fn change<T>(&mut self, reply: Reply<T>, apply: impl FnOnce(&mut Self) -> Result<T, ServiceError>) {
        let result = self.cx.journal.check().map_err(ServiceError::from).and_then(|()| apply(self));
        if result.is_ok() {
            self.cx.journal.require_sync();
            self.snapshot.expire();
            self.settle();
            if let Err(unstored) = self.cx.journal.check() {
                return send(reply, Err(Unstored { is_pending: true, ..unstored }.into()));
            }
        }
        send(reply, result);
    }

    fn status_of(&self, record: &SweepRecord) -> Result<SweepStatus, ServiceError> {
        live_status(&self.view(), record.id).ok_or_else(|| ServiceError::sweep_is_over(record))
    }

    fn pause(&mut self, record: &SweepRecord, is_paused: bool, evict: bool) -> Result<SweepStatus, ServiceError> {
        let live = self.sweeps.active(record.id).ok_or_else(|| ServiceError::sweep_is_over(record))?;
        info!(sweep = %live.name(), "sweep {}", if is_paused { "paused" } else { "resumed" });
        live.update_record(&mut self.cx, |record| record.is_paused = is_paused);
        live.apply_holds(&mut self.cx);
        self.cx.dispatcher.handle_evict(|assignment| evict && assignment.sweep == record.id, self.cx.clock());
        self.status_of(record)
    }

    fn cancel(&mut self, id: SweepId, tasks: Option<Vec<TaskId>>) {
        self.apply_commands();
        let Some(live) = self.sweeps.active(id) else { return };
        let is_whole = tasks.is_none();
        let tasks = tasks.unwrap_or_else(|| live.sweep().workload.tasks().collect());
        info!(sweep = %live.name(), tasks = tasks.len(), "{} cancelled", if is_whole { "sweep" } else { "tasks" });
        live.update_record(&mut self.cx, |record| record.is_cancelled |= is_whole);
        self.cx.dispatcher.handle_cancel(id, tasks, self.cx.clock());
    }

    fn forget(&mut self, record: &SweepRecord) -> Result<(), ServiceError> {
        if self.sweeps.get(record.id).is_some() {
            let problem = Problem::new(format!("the sweep {} is not over", record.name));
            return Err(ServiceError::Conflict(
                problem.suggest(format!("wait for it, or `gleaner cancel {}` first", record.name)),
            ));
        }
        info!(sweep = %record.name, "sweep forgotten");
        self.cx.journal.writes().sweeps().forget(record.id);
        self.checkpoints.discard_unused(Some(record.id), &self.sweeps, &mut self.cx);
        self.cx.service.last_ended().release(record.id);
        self.cx.journal.writes().results().drop_unused_results();
        Ok(())
    }

    fn drain(&mut self, name: String, evict: bool) -> Result<HostList, ServiceError> {
        let ids = self.workers.called(&name, self.cx.store())?;
        // A name that only a sweep has given would not find the pool's host in a plan, or after a restart.
        let pooled = ids.iter().filter_map(|&id| self.workers.get(id)).filter(|worker| worker.is_pooled());
        let in_pool = Vec::from_iter(pooled.map(|worker| id_of(&self.view(), worker)));
        let Self { workers, sweeps, cx, .. } = self;
        info!(host = %name, evict, "host drained");
        for name in in_pool.into_iter().chain([name]) {
            workers.drain(name, cx);
        }
        for &id in &ids {
            sweeps.refresh_users(id, workers, cx);
        }
        cx.dispatcher.handle_evict(|assignment| evict && ids.contains(&assignment.worker), cx.clock());
        if evict {
            for id in ids {
                cx.dispatcher.write_off(id, true, cx.clock());
                cx.dispatcher.handle_nothing_runs(id);
            }
        }
        Ok(host_list(&self.view()))
    }

    fn enable(&mut self, name: String) -> Result<HostList, ServiceError> {
        let Self { workers, sweeps, cx, .. } = self;
        let unwritable = |error| ServiceError::Folder(cx.store().home().into(), error);
        // A host that a gateway has kept from its first visit is known by nothing else.
        let was_held_back = cx.service.dialer().clear_refusals(&name).map_err(unwritable)?;
        let ids = match workers.called(&name, cx.store()) {
            Err(ServiceError::Unknown(_)) if was_held_back => Vec::new(),
            other => other?,
        };
        info!(host = %name, "host enabled");
        workers.enable(name, &ids, cx);
        for (sweep, host) in ids.into_iter().flat_map(|id| workers.users_of(id)) {
            cx.dispatcher.handle_pardon(sweep, host, cx.clock());
            if let Some(hosts) = sweeps.active_hosts(sweep) {
                hosts.retry_admission(host, workers, cx);
                hosts.refresh(host, workers, cx);
            }
        }
        Ok(host_list(&self.view()))
    }

    fn change_sharing(&mut self, record: &SweepRecord, change: &SharingChange) -> Result<SweepStatus, ServiceError> {
        check_account(change.account.as_deref(), &self.cx.dispatcher)?;
        let live = self.sweeps.active(record.id).ok_or_else(|| ServiceError::sweep_is_over(record))?;
        let policy = changed_policy(&live.record().settings.terms, change)?;
        info!(sweep = %live.name(), priority = policy.priority, share = policy.quota.share, "sharing changed");
        live.update_record(&mut self.cx, |record| record.settings.terms = policy);
        self.accounts.apply_policy(live.record(), &mut self.cx);
        self.status_of(record)
    }

    fn reserve(&mut self, new: NewReservation) -> Result<Queue, ServiceError> {
        let NewReservation { host, from, until, sweep, account } = new;
        check_account(account.as_deref(), &self.cx.dispatcher)?;
        if let Some(record) = sweep.as_ref().filter(|record| self.sweeps.get(record.id).is_none()) {
            return Err(ServiceError::sweep_is_over(record));
        }
        let reservation = Reservation { from, until, sweep: sweep.map(|record| record.id), account };
        self.reservations.add(host, reservation, &self.workers, &mut self.cx)?;
        Ok(queue_document(&self.view()))
    }
}
