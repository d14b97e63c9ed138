//! The agents that the service keeps. Hosts of several sweeps that are reached in the same way share one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{Access, Environment, Host, HostId, Moment, Seconds, Span, SweepId};
use gleaner_protocol::{FromAgent, HeldAttempt, Request, ToAgent, Unavailability, WorkerConfig};
use gleaner_scheduler::dispatch::{Locality, WorkerId};
use gleaner_transport::{ConnectError, Connection, Retryability};
use tokio::sync::{Semaphore, watch};

use crate::attempts::staging::ROOM_AHEAD;
use crate::core::Core;
use crate::now;
use crate::workers::batch_hosts::Allocation;
use crate::workers::logbook::Logbook;
use crate::workers::supervisor::keep;

const USUAL_LEASE: Seconds = Seconds::DAY;
/// Hours are told as times from now, so they are told again this often, and never further ahead than this.
const TERMS_LAST: Seconds = Seconds(600.0);
const FURTHEST_HOURS: Seconds = Seconds(60.0 * Seconds::DAY.0);

pub(crate) struct Station {
    pub(crate) session: String,
    /// As it was last described.
    directions: watch::Sender<(Host, Arc<Environment>)>,
    /// All that it has been called.
    pub(crate) names: BTreeSet<String>,
    pub(crate) users: BTreeSet<(SweepId, HostId)>,
    pub(crate) is_pooled: bool,
    /// It is measured until then even if nothing uses it.
    pub(crate) watched_until: Moment,
    pub(crate) link: Option<Link>,
    pub(crate) fault: Option<ConnectError>,
    /// It is not connected, and is expected soon.
    pub(crate) is_awaited: bool,
    pub(crate) was_up: bool,
    /// Its disk was full, and is not tried again before then.
    pub(crate) full: Option<(String, Moment)>,
    /// For the inputs of attempts that only stand by: whose turn it is, and how many more megabytes they may take.
    pub(crate) ahead: Arc<(Semaphore, Arc<Semaphore>)>,
}

pub(crate) struct Link {
    pub(crate) connection: Arc<Connection>,
    pub(crate) logbook: Logbook,
    pub(crate) closure: Option<Unavailability>,
    /// Only for a batch host.
    pub(crate) allocation: Option<Allocation>,
    pub(crate) has_load: bool,
    pub(crate) slots: u32,
    terms_sent: Moment,
}

impl Station {
    pub(crate) fn host(&self) -> Host {
        self.directions.borrow().0.clone()
    }

    pub(crate) fn environment(&self) -> Arc<Environment> {
        self.directions.borrow().1.clone()
    }

    /// Tries again at once, if it is not connected.
    pub(crate) fn hail(&mut self) {
        if self.link.is_none() && !self.directions.is_closed() {
            (self.fault, self.is_awaited) = (None, true);
            self.directions.send_modify(|_| ());
        }
    }
}

impl Core {
    /// A station for each host. Two hosts of one list are never the same station, as the user meant them as two.
    pub(crate) fn stations_for(&mut self, hosts: &[Host], environment: &Arc<Environment>) -> Vec<WorkerId> {
        let mut known = BTreeMap::from_iter(self.stations.iter().map(|(&id, station)| (station.session.clone(), id)));
        let mut repeats: BTreeMap<String, u32> = BTreeMap::new();
        let station = |host: &Host| {
            // A restarted service finds its agents by this, so it is a stored format.
            let way = serde_json::json!([
                host.access,
                host.agent.as_ref().map(|path| path.display().to_string()),
                host.unusable
            ])
            .to_string()
                + &host.batch.as_ref().map(|queue| serde_json::json!(queue).to_string()).unwrap_or_default();
            let repeat = repeats.entry(way.clone()).and_modify(|count| *count += 1).or_default();
            let session =
                format!("{}-{}", self.identity, &blake3::hash(format!("{way}{repeat}").as_bytes()).to_hex()[..8]);
            let id = *known.entry(session.clone()).or_insert_with(|| self.add_station(session, host, environment));
            self.stations.entry(id).and_modify(|station| {
                station.names.extend(host.names());
                station.directions.send_replace((host.clone(), environment.clone()));
                station.hail();
                station
                    .link
                    .iter_mut()
                    .filter(|_| !host.monitors.is_empty())
                    .for_each(|link| link.logbook.reread(&self.service.store));
            });
            id
        };
        hosts.iter().map(station).collect()
    }

    fn add_station(&mut self, session: String, host: &Host, environment: &Arc<Environment>) -> WorkerId {
        let id = self.absentees.remove(&session).map_or(WorkerId(self.next_station), |(id, _)| id);
        let (directions, followed) = watch::channel((host.clone(), environment.clone()));
        self.next_station += 1;
        while self.keepers.try_join_next().is_some() {}
        if host.unusable.is_none() {
            self.keepers.spawn(keep(self.service.clone(), id, session.clone(), followed));
        }
        let station = Station {
            fault: host.unusable.as_ref().map(|reason| ConnectError::new(reason, Retryability::Lasting)),
            session,
            directions,
            names: BTreeSet::new(),
            users: BTreeSet::new(),
            is_pooled: false,
            watched_until: now(),
            link: None,
            is_awaited: false,
            was_up: false,
            full: None,
            ahead: Arc::new((Semaphore::new(1), Arc::new(Semaphore::new(ROOM_AHEAD as usize)))),
        };
        self.stations.insert(id, station);
        id
    }

    /// Ends its session.
    pub(crate) fn retire(&mut self, id: WorkerId) {
        let Some(station) = self.stations.remove(&id) else { return };
        station.link.into_iter().for_each(|mut link| link.logbook.save(&self.service.store));
        self.dispatcher.handle_disconnect(id, self.clock());
    }

    pub(crate) fn retire_unwanted(&mut self) {
        let is_unwanted = |(id, station): &(&WorkerId, &Station)| {
            station.users.is_empty()
                && !station.is_pooled
                && !self.dispatcher.has_strays(**id, self.clock())
                && (station.watched_until <= now() || !station.was_up || self.is_drained(station))
        };
        let unwanted = Vec::from_iter(self.stations.iter().filter(is_unwanted).map(|(&id, _)| id));
        unwanted.into_iter().for_each(|id| self.retire(id));
    }

    pub(crate) fn is_drained(&self, station: &Station) -> bool {
        !station.names.is_disjoint(&self.drained)
    }

    pub(crate) fn tend_stations(&mut self) {
        self.retire_unwanted();
        for id in Vec::from_iter(self.stations.keys().copied()) {
            let Some(station) = self.stations.get_mut(&id) else { continue };
            let has_room_again = station.full.take_if(|(_, until)| *until <= now()).is_some();
            if station.link.as_ref().is_some_and(|link| now() - link.terms_sent > TERMS_LAST) {
                self.send_terms(id);
            }
            self.send_demand(id);
            if has_room_again {
                self.refresh_users(id);
            }
        }
    }

    /// The most slots and the longest lease that any sweep gives it, and the hours and the reserve that all allow.
    pub(crate) fn send_terms(&mut self, id: WorkerId) -> Option<()> {
        let gpus = self.gpus_wanted_at(id);
        let station = self.stations.get_mut(&id)?;
        let hosts = station
            .users
            .iter()
            .filter_map(|(sweep, host)| Some(&self.sweeps.get(sweep)?.edition.sweep.hosts[host.index()]));
        let (latest, machine) = (station.host(), station.link.as_ref().map(|link| link.logbook.measured.machine));
        let hosts = Vec::from_iter(hosts.chain(station.users.is_empty().then_some(&latest)));
        let slots = hosts.iter().map(|host| host.slots(machine.map(|machine| machine.usable_cpus))).max()?;
        let (lease, start) = (hosts.iter().map(|host| host.lease.unwrap_or(USUAL_LEASE)).max()?, now());
        let granted = station.link.as_ref().and_then(|link| Some(link.allocation.as_ref()?.status.cpus));
        self.dispatcher.handle_terms(id, slots.min(granted.unwrap_or(slots)), lease);
        let locality = match latest.access {
            _ if latest.batch.is_some() => Locality::Batch,
            Access::Local => Locality::Local,
            _ => Locality::Remote,
        };
        self.dispatcher.handle_locality(id, locality);

        let ahead = Span { start, end: start + (lease + Seconds::DAY * 7.0).min(FURTHEST_HOURS) };
        let hours = hosts.iter().filter_map(|host| host.hours.as_ref());
        let open = hours.fold(vec![ahead], |open, hours| {
            open.into_iter().flat_map(|span| span.without(&hours.closed_within(span))).collect()
        });
        let closed = ahead.without(&open).into_iter().map(|span| (span.start - start, span.end - start)).collect();
        let reserve = hosts.iter().filter_map(|host| host.reserve).max();
        let terms = WorkerConfig { slots, gpus, lease, closed, reserve, batch: latest.batch.clone().map(Box::new) };
        let link = station.link.as_mut()?;
        (link.slots, link.terms_sent) = (slots, start);
        link.connection.executor.tell(ToAgent::Terms(terms));
        Some(())
    }

    /// Keeps the longest lease of the sweep's attempts, which a restarted service takes each of them to have.
    pub(crate) fn store_lease(&mut self, sweep: SweepId, lease: Seconds) {
        if let Some(live) = self.sweeps.get_mut(&sweep) {
            live.record.longest_lease = Some(lease);
            self.batch.sweeps().put(&live.record);
        }
    }

    pub(crate) fn connected(&mut self, id: WorkerId, connection: Arc<Connection>, holdings: Vec<HeldAttempt>) {
        self.obey();
        let Some(station) = self.stations.get_mut(&id) else { return };
        let Ok(logbook) = Logbook::open(&station.host(), &connection, &self.service.store).inspect_err(|error| {
            station.fault = Some(ConnectError::new(error.to_string(), Retryability::Passing));
        }) else {
            return connection.close();
        };
        let (closure, works_alone) = (connection.hello.closure.clone(), connection.fallback.is_none());
        let link = Link {
            connection: connection.clone(),
            logbook,
            closure: closure.clone(),
            allocation: station.host().batch.map(|_| Allocation::default()),
            has_load: false,
            slots: 0,
            terms_sent: now(),
        };
        (station.link, station.fault, station.was_up) = (Some(link), None, true);
        let is_stale = |sweep: &SweepId| !station.users.iter().any(|user| user.0 == *sweep);
        for sweep in connection.hello.sweeps.iter().copied().filter(is_stale) {
            let (connection, presence) = (connection.clone(), self.service.presence());
            tokio::spawn(async move { (connection.executor.ask(Request::Release(sweep)).await, presence) });
        }
        self.send_terms(id);
        let inventory = holdings.into_iter().map(|holding| self.take_note_of(holding)).collect();
        self.dispatcher.handle_connect(id, &inventory, works_alone, self.clock());
        self.dispatcher.handle_closed(id, closure.is_some(), self.clock());
        self.users_of(id).into_iter().for_each(|(sweep, host)| self.admit(sweep, host));
    }

    pub(crate) fn disconnected(&mut self, id: WorkerId) {
        self.obey();
        let Some(station) = self.stations.get_mut(&id) else { return };
        station.link.take().into_iter().for_each(|mut link| link.logbook.save(&self.service.store));
        station.is_awaited = true;
        self.dispatcher.handle_disconnect(id, self.clock());
        self.users_of(id).into_iter().for_each(|(sweep, host)| self.expel(sweep, host));
    }

    /// A try to connect has failed or, with `was_reached`, a session has ended.
    pub(crate) fn faulted(&mut self, id: WorkerId, fault: ConnectError, is_awaited: bool, was_reached: bool) {
        let Some(station) = self.stations.get_mut(&id) else { return };
        (station.fault, station.is_awaited) = (Some(fault), is_awaited && station.was_up);
        if !was_reached {
            self.dispatcher.handle_unreachable(id, self.clock());
        }
        self.refresh_users(id);
    }

    pub(crate) fn hear(&mut self, id: WorkerId, message: FromAgent) {
        let Some(link) = self.stations.get_mut(&id).and_then(|station| station.link.as_mut()) else { return };
        match message {
            FromAgent::Notices(notices) => {
                notices.into_iter().for_each(|(attempt, notice)| self.notice(attempt, notice))
            }
            FromAgent::Strides(strides) => strides.into_iter().for_each(|stride| self.stride(stride)),
            // An agent may sample its login host once before it has its terms.
            FromAgent::Load(_) if link.allocation.is_some() => {}
            FromAgent::Load(usage) => {
                link.logbook.add(usage, &self.service.store);
                link.has_load = true;
                self.refresh_users(id);
            }
            FromAgent::Closure(closure) => {
                link.closure = closure;
                let is_closed = link.closure.is_some();
                self.dispatcher.handle_closed(id, is_closed, self.clock());
                self.refresh_users(id);
            }
            FromAgent::Fleet(status) => _ = self.hear_of_fleet(id, status),
            FromAgent::Gpus(gpus) => self.dispatcher.handle_gpus(id, gpus, self.clock()),
            FromAgent::GpuGrant(attempt, grant) => self.dispatcher.handle_gpu_grant(attempt, grant),
            FromAgent::Discarded(attempt) => self.dispatcher.handle_discarded(attempt),
            FromAgent::Renewed(attempt, serial) => self.dispatcher.handle_renewed(attempt, serial),
            FromAgent::Hello(_) | FromAgent::Holding(_) | FromAgent::Answer(..) => {}
        }
    }

    pub(crate) fn users_of(&self, id: WorkerId) -> Vec<(SweepId, HostId)> {
        self.stations.get(&id).into_iter().flat_map(|station| &station.users).copied().collect()
    }

    pub(crate) fn refresh_users(&mut self, id: WorkerId) {
        self.users_of(id).into_iter().for_each(|(sweep, host)| _ = self.refresh(sweep, host));
    }

    pub(crate) fn connection(&self, id: WorkerId) -> Option<&Arc<Connection>> {
        Some(&self.stations.get(&id)?.link.as_ref()?.connection)
    }
}
