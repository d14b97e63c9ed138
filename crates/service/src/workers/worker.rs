//! One worker: how to reach it, who uses it, and what its agent has said in the present session.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_api::documents::HostState;
use gleaner_collectors::Usage;
use gleaner_model::{Access, Environment, GpuSet, Host, HostId, Moment, Outage, Seconds, Span, SweepId};
use gleaner_predict::Measured;
use gleaner_protocol::{PilotDemand, PilotStatus, Request, ToAgent, Unavailability, WorkerConfig};
use gleaner_scheduler::dispatch::{Locality, WorkerId};
use gleaner_store::{HostKey, Store};
use gleaner_transport::{ConnectError, Connection, Retryability};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use crate::attempts::staging::PrefetchBudget;
use crate::context::Context;
use crate::now;
use crate::workers::batch_hosts::Allocation;
use crate::workers::load_recorder::{LoadRecorder, booted};
use crate::workers::outage_recorder::OutageRecorder;
use crate::workers::supervisor::Target;

/// An agent is told its hours as times from now, so it is configured again this often.
const CONFIG_LASTS: Seconds = Seconds(600.0);
const FURTHEST_HOURS: Seconds = Seconds(60.0 * Seconds::DAY.0);
/// A host whose disk was full is left alone for this long.
const FULL_DISK_REST: Seconds = Seconds(15.0);
/// Load history as recent as this stands in for a probe.
const FRESH_HISTORY: Seconds = Seconds(300.0);

pub(crate) struct Worker {
    id: WorkerId,
    /// The name by which the agent is found again on its host.
    session: String,
    /// The host as it was last described. Dropping this ends the connection supervisor.
    target: watch::Sender<Target>,
    /// Every name that a sweep or the pool has given the host.
    names: BTreeSet<String>,
    users: BTreeSet<(SweepId, HostId)>,
    is_pooled: bool,
    /// The host's load is measured until then, even if nothing uses it.
    watched_until: Moment,
    online: Option<Online>,
    /// The host's history while it is not connected, once it has been found to be away.
    last_contact: Option<LoadRecorder>,
    outage_recorder: OutageRecorder,
    /// Why the last session ended, or the last try to connect failed.
    error: Option<ConnectError>,
    /// The worker is not connected, and is expected back soon.
    is_awaited: bool,
    was_connected: bool,
    full_disk: Option<FullDisk>,
    prefetch: Arc<PrefetchBudget>,
}

/// What holds only while a worker is connected.
struct Online {
    connection: Arc<Connection>,
    load_recorder: LoadRecorder,
    /// Why the agent starts no tasks for now.
    unavailability: Option<Unavailability>,
    /// Only a batch host has one.
    allocation: Option<Allocation>,
    /// The agent has reported its host's load in this session.
    has_load: bool,
    /// The slots that the agent was last configured with, those of other workers on its machine, and when.
    slots: u32,
    other_slots: u32,
    configured: Moment,
    /// The agent was told to use all that its pilot jobs are granted, even beyond `slots`.
    takes_grants: bool,
}

struct FullDisk {
    reason: String,
    rest_until: Moment,
}

impl Worker {
    /// Also returns what the worker's connection supervisor is to follow.
    pub(super) fn new(
        id: WorkerId,
        session: String,
        host: &Host,
        environment: &Arc<Environment>,
    ) -> (Self, watch::Receiver<Target>) {
        let (target, followed) = watch::channel(Target { host: host.clone(), environment: environment.clone() });
        let worker = Self {
            id,
            session,
            target,
            names: BTreeSet::new(),
            users: BTreeSet::new(),
            is_pooled: false,
            watched_until: now(),
            online: None,
            last_contact: None,
            outage_recorder: OutageRecorder::default(),
            error: host.unusable.as_ref().map(|reason| ConnectError::new(reason, Retryability::Lasting)),
            is_awaited: false,
            was_connected: false,
            full_disk: None,
            prefetch: Arc::default(),
        };
        (worker, followed)
    }

    pub(crate) fn id(&self) -> WorkerId {
        self.id
    }

    pub(super) fn session(&self) -> &str {
        &self.session
    }

    pub(crate) fn host(&self) -> Host {
        self.target.borrow().host.clone()
    }

    pub(crate) fn name(&self) -> String {
        self.target.borrow().host.name.clone()
    }

    pub(crate) fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    pub(super) fn environment(&self) -> Arc<Environment> {
        self.target.borrow().environment.clone()
    }

    /// Takes a new description of the host, and connects at once if it is not connected.
    pub(super) fn describe(&mut self, host: &Host, environment: &Arc<Environment>, store: &Store) {
        self.names.extend(host.names());
        self.target.send_replace(Target { host: host.clone(), environment: environment.clone() });
        self.reconnect_now();
        if let Some(online) = &mut self.online
            && !host.monitors.is_empty()
        {
            online.load_recorder.reread(store);
        }
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = (SweepId, HostId)> {
        self.users.iter().copied()
    }

    pub(super) fn add_user(&mut self, sweep: SweepId, host: HostId) {
        self.users.insert((sweep, host));
    }

    pub(super) fn remove_user(&mut self, sweep: SweepId) {
        self.users.retain(|&(user, _)| user != sweep);
    }

    pub(crate) fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    pub(super) fn set_pooled(&mut self, is_pooled: bool) {
        self.is_pooled = is_pooled;
    }

    /// Whether the worker is kept for the sake of its host's load history.
    pub(super) fn is_watched(&self) -> bool {
        self.was_connected && self.watched_until > now()
    }

    pub(crate) fn watch_until_at_least(&mut self, until: Moment) {
        if until > self.watched_until {
            self.watched_until = until;
        }
    }

    pub(super) fn stop_watching(&mut self) {
        self.watched_until = now();
    }

    pub(crate) fn connection(&self) -> Option<&Arc<Connection>> {
        Some(&self.online.as_ref()?.connection)
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Cuts short the connection supervisor's pause, if the worker is not connected.
    pub(super) fn reconnect_now(&mut self) {
        if self.online.is_none() && !self.target.is_closed() {
            self.error = None;
            self.is_awaited = true;
            self.target.send_modify(|_| ());
        }
    }

    /// Begins a session. Returns false, having closed the connection, if the host's history cannot be read.
    pub(crate) fn connect(&mut self, connection: &Arc<Connection>, cx: &Context) -> bool {
        let host = self.host();
        let load_recorder = match LoadRecorder::open(&host, connection, cx.store()) {
            Ok(load_recorder) => load_recorder,
            Err(error) => {
                warn!(host = %host.name, %error, "cannot use a host without its record in the store");
                self.error = Some(ConnectError::new(error.to_string(), Retryability::Passing));
                connection.close();
                return false;
            }
        };
        info!(host = %host.name, has_agent = connection.has_agent(), "host connected");
        self.online = Some(Online {
            connection: connection.clone(),
            load_recorder,
            unavailability: connection.hello.unavailability.clone(),
            allocation: host.batch.map(|_| Allocation::default()),
            has_load: false,
            slots: 0,
            other_slots: 0,
            configured: now(),
            takes_grants: false,
        });
        self.error = None;
        self.was_connected = true;
        self.last_contact = None;
        self.release_ended_sweeps(connection, cx);
        true
    }

    /// Has the agent remove the folders of sweeps that ended while it was out of reach.
    fn release_ended_sweeps(&self, connection: &Arc<Connection>, cx: &Context) {
        for &sweep in connection.hello.sweeps.iter().filter(|&&sweep| self.users().all(|(user, _)| user != sweep)) {
            let connection = connection.clone();
            let presence = cx.service.presence();
            let host = self.name();
            tokio::spawn(async move {
                if let Err(error) = connection.executor.ask(Request::Release(sweep)).await {
                    debug!(%host, %error, "an ended sweep's folder stays until the next session");
                }
                drop(presence);
            });
        }
    }

    pub(crate) fn disconnect(&mut self, cx: &mut Context) {
        let closure = self.outage_recorder.note_disconnection(now());
        self.record(closure, cx.store());
        if let Some(mut online) = self.online.take() {
            online.load_recorder.save(cx.store());
            self.last_contact = Some(online.load_recorder);
        }
        self.is_awaited = true;
        cx.dispatcher.handle_disconnect(self.id, cx.clock());
    }

    pub(crate) fn error(&self) -> Option<&ConnectError> {
        self.error.as_ref()
    }

    /// Notes why the worker is not connected. With `is_awaited`, the next try comes soon.
    pub(crate) fn fail(&mut self, error: ConnectError, is_awaited: bool) {
        // A host that is switched off fails for hours, and only the first time is news.
        if self.error.is_none() {
            info!(host = %self.name(), cause = %error, "host not connected");
        } else {
            debug!(host = %self.name(), cause = %error, "host still not connected");
        }
        self.error = Some(error);
        self.is_awaited = is_awaited && self.was_connected;
    }

    /// The time in which a remote host has been heard without a break, which shows that the network was up.
    pub(super) fn heard(&self) -> Option<Span> {
        self.outage_recorder.heard().filter(|_| self.target.borrow().host.access != Access::Local)
    }

    /// Records what the latest try to connect, good or bad, has shown of an outage. The `witnesses` are the times in
    /// which other hosts have been heard.
    pub(super) fn record_try(&mut self, witnesses: &[Span], store: &Store) {
        let host = self.host();
        let outage = if let Some(booted) = self.connection().map(|connection| booted(&host, connection)) {
            let time_asleep = self.connection().map_or(Seconds::ZERO, |connection| connection.hello.time_asleep);
            let sleep = booted.and_then(|booted| self.outage_recorder.note_sleep(booted, time_asleep, now()));
            self.record(sleep, store);
            self.outage_recorder.note_connection(booted, witnesses, now())
        } else if host.access != Access::Local && self.error.as_ref().is_some_and(ConnectError::may_be_outage) {
            if self.last_contact.is_none() {
                self.last_contact = LoadRecorder::recall(&host, store);
            }
            self.outage_recorder.note_failure(witnesses, now())
        } else {
            self.outage_recorder.note_refusal();
            None
        };
        self.record(outage, store);
    }

    fn note_word(&mut self, store: &Store) {
        let closure = self.outage_recorder.note_word(self.is_closed_by_owner(), now());
        self.record(closure, store);
    }

    fn record(&mut self, outage: Option<Outage>, store: &Store) {
        let recorder = self.online.as_mut().map(|online| &mut online.load_recorder).or(self.last_contact.as_mut());
        if let Some((recorder, outage)) = recorder.zip(outage) {
            recorder.add_outage(outage, store);
        }
    }

    fn is_closed_by_owner(&self) -> bool {
        self.unavailability().is_some_and(|unavailability| unavailability.is_requested)
    }

    /// What was last measured of a host that is in an outage, if it is expected back.
    pub(crate) fn measured_before_outage(&self) -> Option<&Measured> {
        let recorder = match &self.online {
            Some(online) => Some(&online.load_recorder).filter(|_| self.is_closed_by_owner()),
            None => self.last_contact.as_ref().filter(|_| self.error.as_ref().is_none_or(ConnectError::may_be_outage)),
        };
        Some(&recorder.filter(|recorder| recorder.is_expected_back())?.measured)
    }

    /// The worker's state whatever the sweep, with why it is out of use, if it is.
    pub(crate) fn state(&self, is_drained: bool, cx: &Context) -> (HostState, Option<String>) {
        if is_drained {
            return (HostState::Drained, Some("it takes no new work until `gleaner host enable`".into()));
        }
        if self.online.is_none() {
            return match &self.error {
                None => (HostState::Connecting, None),
                Some(error) if self.is_within_lease(cx) => (HostState::Disconnected, Some(error.to_string())),
                Some(error) => (HostState::Lost, Some(error.to_string())),
            };
        }
        if let Some(refusal) = self.allocation().and_then(Allocation::refusal) {
            return (HostState::Unusable, Some(refusal.clone()));
        }
        let full_disk = self.full_disk.as_ref().map(|full| &full.reason);
        match self.unavailability().map(|it| &it.reason).or(full_disk) {
            Some(reason) => (HostState::Closed, Some(reason.clone())),
            None => (HostState::Connected, None),
        }
    }

    /// Whether the agent may still be at work although it is out of reach.
    fn is_within_lease(&self, cx: &Context) -> bool {
        let holds_work = cx.dispatcher.standby_at(self.id) > 0 || cx.dispatcher.active_at(self.id).next().is_some();
        (self.was_connected || holds_work) && cx.dispatcher.lease_end(self.id).is_some_and(|end| end > cx.clock())
    }

    /// Whether plans may count on the worker. They may outside its hours, as they know those.
    pub(crate) fn can_be_planned_for(&self) -> bool {
        self.online.is_some() && self.full_disk.is_none() && self.unavailability().is_none_or(|it| it.is_scheduled)
    }

    pub(crate) fn unavailability(&self) -> Option<&Unavailability> {
        self.online.as_ref()?.unavailability.as_ref()
    }

    pub(crate) fn set_unavailability(&mut self, unavailability: Option<Unavailability>, cx: &mut Context) {
        let Some(online) = &mut self.online else { return };
        cx.dispatcher.handle_closed(self.id, unavailability.is_some(), cx.clock());
        online.unavailability = unavailability;
        self.note_word(cx.store());
    }

    pub(crate) fn rest_for_full_disk(&mut self, reason: String) {
        self.full_disk = Some(FullDisk { reason, rest_until: now() + FULL_DISK_REST });
    }

    /// Returns whether a rest has just ended.
    pub(crate) fn end_full_disk_rest_if_due(&mut self) -> bool {
        self.full_disk.take_if(|full| full.rest_until <= now()).is_some()
    }

    pub(super) fn end_full_disk_rest(&mut self) {
        self.full_disk = None;
    }

    pub(crate) fn prefetch_budget(&self) -> &Arc<PrefetchBudget> {
        &self.prefetch
    }

    /// The host's key in the store, while it is connected.
    pub(crate) fn key(&self) -> Option<HostKey> {
        Some(self.online.as_ref()?.load_recorder.key)
    }

    pub(crate) fn measured(&self) -> Option<&Measured> {
        Some(&self.online.as_ref()?.load_recorder.measured)
    }

    pub(crate) fn add_load(&mut self, usage: Usage, store: &Store) {
        let is_closed = self.is_closed_by_owner();
        if let Some(online) = &mut self.online {
            online.load_recorder.add(usage, store);
            if !is_closed {
                online.load_recorder.save_if_back(store);
            }
            online.has_load = true;
            self.note_word(store);
        }
    }

    /// The share of the host that its owners use, if that has been measured in this session.
    pub(crate) fn owner_utilization(&self) -> Option<f64> {
        let online = self.online.as_ref().filter(|online| online.has_load)?;
        Some(online.load_recorder.measured.history.samples.last()?.usage.utilization())
    }

    /// Whether a first measurement of the load is on its way, and no recent history stands in for it.
    pub(crate) fn awaits_load(&self) -> bool {
        self.online.as_ref().is_some_and(|online| {
            let latest = online.load_recorder.measured.history.samples.last();
            let is_fresh = latest.is_some_and(|latest| now() - latest.end < FRESH_HISTORY);
            online.connection.hello.measures_load && !online.has_load && !is_fresh
        })
    }

    pub(crate) fn slots(&self) -> u32 {
        let Some(online) = &self.online else { return 0 };
        let granted = online.allocation.as_ref().filter(|_| online.takes_grants).map_or(0, |it| it.status().cpus);
        online.slots.max(granted)
    }

    /// The slots of other workers on this one's machine, as its agent was last told.
    pub(crate) fn other_slots(&self) -> u32 {
        self.online.as_ref().map_or(0, |online| online.other_slots)
    }

    /// The id of the machine whose CPUs the worker's guests share with others', while some sweep uses it.
    pub(super) fn machine_id(&self) -> Option<&str> {
        self.measured().filter(|_| !self.users.is_empty())?.machine_id(&self.target.borrow().host)
    }

    pub(crate) fn is_config_due(&self) -> bool {
        self.online.as_ref().is_some_and(|online| now() - online.configured > CONFIG_LASTS)
    }

    /// Gives the dispatcher and the agent the most slots and the longest lease that any user's description of the host
    /// has, and the hours and the reserve that all of them allow.
    pub(crate) fn configure(&mut self, descriptions: &[&Host], gpus: GpuSet, other_slots: u32, cx: &mut Context) {
        let latest = self.host();
        let hosts = if self.users.is_empty() { &[&latest] } else { descriptions };
        let usable_cpus = self.measured().map(|measured| measured.machine.usable_cpus);
        let Some(slots) = hosts.iter().map(|host| host.slots(usable_cpus)).max() else { return };
        let lease = hosts.iter().map(|host| host.lease.unwrap_or(Host::USUAL_LEASE)).max().unwrap_or(Host::USUAL_LEASE);
        let granted = self.allocation().map_or(slots, |allocation| allocation.status().cpus);
        let takes_grants = hosts.iter().any(|host| host.takes_grants);
        cx.dispatcher.handle_worker_config(self.id, if takes_grants { granted } else { slots.min(granted) }, lease);
        let locality = match latest.access {
            _ if latest.batch.is_some() => Locality::Batch,
            Access::Local => Locality::Local,
            _ => Locality::Remote,
        };
        cx.dispatcher.handle_locality(self.id, locality);

        let Some(online) = &mut self.online else { return };
        online.slots = slots;
        online.takes_grants = takes_grants;
        online.other_slots = other_slots;
        online.configured = now();
        let closed = closed_hours(hosts, online.configured, (lease + Seconds::DAY * 7.0).min(FURTHEST_HOURS));
        let reserve = hosts.iter().filter_map(|host| host.reserve).max();
        let config = WorkerConfig {
            slots,
            other_slots,
            gpus,
            lease,
            closed,
            reserve,
            batch: latest.batch.clone().map(Box::new),
            takes_grants,
        };
        online.connection.executor.tell(ToAgent::Configure(config));
    }

    pub(crate) fn allocation(&self) -> Option<&Allocation> {
        self.online.as_ref()?.allocation.as_ref()
    }

    pub(crate) fn send_demand(&mut self, demand: PilotDemand) {
        if let Some(Online { allocation: Some(allocation), connection, .. }) = &mut self.online {
            allocation.send_demand(demand, connection);
        }
    }

    /// Takes a batch host's report on its pilot jobs.
    pub(crate) fn update_pilots(&mut self, status: PilotStatus, cx: &mut Context) {
        let host = self.host();
        let Some(Online { allocation: Some(allocation), load_recorder, slots, takes_grants, .. }) = &mut self.online
        else {
            return;
        };
        let slots = if *takes_grants { status.cpus.max(*slots) } else { *slots };
        let busy: u32 = cx.dispatcher.active_at(self.id).map(|(_, assignment)| assignment.slots).sum();
        let cpus = status.cpus.min(slots);
        let wanted = (f64::from(busy) + allocation.backlog_slots()).min(slots.into()).max(1.0);
        load_recorder.note_pilots(&host, &status, (f64::from(cpus) / wanted).min(1.0), cx.store());
        let news = allocation.update(status);
        cx.dispatcher.handle_slots(self.id, cpus, cx.clock());
        for news in news {
            // The news may quote what `setup` printed in a job.
            info!(host = %host.name, "pilot jobs fail or wait long; the notes of the host's sweeps say why");
            for (sweep, _) in self.users() {
                cx.journal.note(sweep, format!("{}: {news}", host.name));
            }
        }
    }
}

/// The periods within `horizon` in which any of the descriptions closes the host, as times from `start`.
fn closed_hours(hosts: &[&Host], start: Moment, horizon: Seconds) -> Vec<(Seconds, Seconds)> {
    let whole = Span { start, end: start + horizon };
    let mut open = vec![whole];
    for hours in hosts.iter().filter_map(|host| host.hours.as_ref()) {
        open = open.into_iter().flat_map(|span| span.without(&hours.closed_within(span))).collect();
    }
    whole.without(&open).into_iter().map(|span| (span.start - start, span.end - start)).collect()
}
