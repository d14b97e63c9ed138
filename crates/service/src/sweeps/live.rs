//! A sweep that is not over: taking it up, and making its engine once there are hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_api::documents::count;
use gleaner_model::{AttemptId, HostId, Plan, SweepId, TaskId, Work};
use gleaner_predict::CapacityEstimator;
use gleaner_scheduler::dispatch::{Footing, Standing, Standings};
use gleaner_scheduler::engine::Engine;
use gleaner_scheduler::policies::TooManyHosts;
use gleaner_store::SweepRecord;

use crate::core::Core;
use crate::submit::version::SweepVersion;
use crate::sweeps::ending::Check;
use crate::sweeps::folders::Whereabouts;
use crate::sweeps::forecasts::Outlook;
use crate::sweeps::matching::with_market;
use crate::sweeps::members::{Admission, Member};
use crate::sweeps::profiles::Recorder;
use crate::{Strategy, blocking};

/// Once one host is ready, the others get this long before work starts without them.
const HEAD_START: Duration = Duration::from_millis(1500);
/// Less would be over before a better plan had made up for the wait.
const WORTH_A_PROBE: Work = Work(15.0);

pub(crate) struct Live {
    pub(crate) record: SweepRecord,
    pub(crate) edition: Arc<SweepVersion>,
    /// By host id.
    pub(crate) members: Vec<Member>,
    /// Whether the plan depends on load, and so is worth a probe's delay.
    pub(crate) needs_probe: bool,
    pub(crate) outlook: Outlook,
    pub(crate) recorder: Recorder,
    /// For its first engine: how often each task failed before the service was restarted.
    pub(crate) failures: BTreeMap<TaskId, u32>,
    /// Attempts whose outputs have nowhere to go, with why.
    pub(crate) unfetched: BTreeMap<AttemptId, String>,
    /// What it last found of its folders. It is held unless they are in place.
    pub(crate) whereabouts: Whereabouts,
    /// The user has been told that a result is parked.
    pub(crate) has_parked: bool,
    /// Suppliers that run again, after readers may have been given their earlier outputs.
    pub(crate) remade: BTreeSet<TaskId>,
    pub(crate) check: Check,
    /// What its final check found changed, each time that it had tasks run again.
    pub(crate) extra_rounds: Vec<Option<String>>,
    /// Why it has to end with tasks open, and whether the fault lies with the input.
    pub(crate) fault: Option<(String, bool)>,
    first_host: Option<Instant>,
    is_planning: bool,
    /// It must not end, as a new form of it is being made.
    pub(crate) is_revising: bool,
    /// How its tasks stood when it left the dispatcher.
    pub(crate) last_standings: Option<Standings>,
    pub(crate) is_ending: bool,
    pub(crate) has_told_of_fences: bool,
}

impl Live {
    pub(crate) fn is_held(&self) -> bool {
        self.record.is_paused
            || self.record.behind.is_some()
            || !self.unfetched.is_empty()
            || self.whereabouts != Whereabouts::InPlace
    }
}

fn is_worth_a_probe(SweepVersion { sweep, costs, .. }: &SweepVersion) -> bool {
    let work = || sweep.workload.demands().iter().map(|demand| costs.work(demand)).sum::<Work>();
    costs.cover(&sweep.workload) && work() >= WORTH_A_PROBE
}

impl Core {
    /// Takes up a sweep, or a new form of a live one. Without `renumber`, it comes from the store after a restart.
    pub(crate) fn take_up(
        &mut self,
        record: SweepRecord,
        edition: SweepVersion,
        standings: Standings,
        renumber: Option<&[Option<TaskId>]>,
    ) {
        let (id, edition, strategy) = (record.id, Arc::new(edition), Strategy::of(&record.settings));
        let has_work = standings.count(Standing::Open) > 0;
        let mut former = self.sweeps.remove(&id);
        former.iter_mut().for_each(|former| former.recorder.save(&former.edition.sweep, &self.service.store));
        self.stations.values_mut().for_each(|station| station.users.retain(|user| user.0 != id));

        // A sweep with nothing to do disturbs no host.
        let hosts = if has_work || former.is_some() || renumber.is_none() { &edition.sweep.hosts[..] } else { &[] };
        let (stations, tallies) = (
            self.stations_for(hosts, &edition.environment),
            self.service.store.attempts().tallies(id).unwrap_or_default(),
        );
        let members = stations.iter().zip(hosts).map(|(&station, host)| {
            let before =
                former.as_ref().and_then(|former| former.members.iter().find(|member| member.station == station));
            Member {
                station,
                admission: Admission::Pending,
                gpu_lists: Vec::new(),
                appraiser: CapacityEstimator::new(edition.most_guests, strategy.model),
                appraisal: None,
                was_used: before.map_or(tallies.contains_key(&host.name), |before| before.was_used),
                told: before.and_then(|before| before.told),
                done: tallies.get(&host.name).copied().unwrap_or_default(),
            }
        });
        let members = members.collect();
        let extra_rounds = former.as_ref().map(|former| former.extra_rounds.clone()).unwrap_or_default();
        let unfetched = former.map(|former| former.unfetched).unwrap_or_default();
        let live = Live {
            needs_probe: is_worth_a_probe(&edition) || !strategy.policy.mode.takes_latecomers(),
            outlook: Outlook::default(),
            recorder: Recorder::new(&edition.sweep.workload),
            edition: edition.clone(),
            failures: BTreeMap::new(),
            whereabouts: Whereabouts::InPlace,
            has_parked: false,
            remade: BTreeSet::new(),
            check: Check::Due,
            extra_rounds,
            fault: None,
            first_host: None,
            is_planning: false,
            is_revising: false,
            last_standings: None,
            is_ending: false,
            has_told_of_fences: false,
            record,
            members,
            unfetched,
        };
        let identify = crate::sweeps::fences::identify(&edition);
        let footing =
            Footing { workload: edition.sweep.workload.clone(), standings, stations: stations.clone(), identify };
        let is_held = live.is_held();
        self.sweeps.insert(id, live);
        self.show_terms(id);
        self.show_bookings();
        self.dispatcher.handle_sweep(id, footing, |task| renumber?.get(task.index()).copied().flatten(), self.clock());
        self.dispatcher.handle_pause(id, is_held, self.clock());
        for (host, station) in stations.into_iter().enumerate().map(|(host, station)| (HostId::new(host), station)) {
            self.stations.entry(station).and_modify(|station| _ = station.users.insert((id, host)));
            self.send_terms(station);
            self.admit(id, host);
            self.refresh(id, host);
        }
    }

    /// Unless the policy can give latecomers work, it waits for all hosts.
    pub(crate) fn plan_if_ready(&mut self, id: SweepId) -> Option<()> {
        let live = self
            .sweeps
            .get(&id)
            .filter(|live| !live.is_planning && live.fault.is_none() && live.record.behind.is_none())?;
        let standings = self
            .dispatcher
            .standings(id)
            .filter(|standings| self.dispatcher.engine(id).is_none() && standings.count(Standing::Open) > 0)?;
        let (pool, strategy) =
            (Some(self.dispatcher.pool(id)).filter(|pool| pool.slots() > 0)?, Strategy::of(&live.record.settings));
        let has_waited = strategy.policy.mode.takes_latecomers()
            && live.first_host.is_some_and(|first| first.elapsed() >= HEAD_START);
        let (is_ready, clock, tactics) =
            (has_waited || !self.awaits(id, true), self.clock(), strategy.tactics(self.origin));
        let live = self.sweeps.get_mut(&id)?;
        live.first_host.get_or_insert_with(Instant::now);
        live.is_planning = is_ready;
        let (edition, standings, service) =
            is_ready.then(|| (live.edition.clone(), standings.clone(), self.service.clone()))?;
        let market = self.dispatcher.market(id)?.clone();
        tokio::spawn(async move {
            let (sweep, costs, changes) = (edition.sweep.clone(), edition.costs.clone(), standings.changes);
            let store = service.store.clone();
            let made = blocking(move || {
                let workload = with_market(crate::data::links::laden_for_running(&sweep, &store), market);
                Engine::resume(workload, pool, costs, tactics, |task| standings.of(task).success(), clock)
            })
            .await;
            service.post(move |core| _ = core.planned(&edition, changes, made));
        });
        Some(())
    }

    fn planned(
        &mut self,
        edition: &Arc<SweepVersion>,
        changes: u64,
        made: Result<(Engine, Plan), TooManyHosts>,
    ) -> Option<()> {
        let id = edition.id;
        let live = self.sweeps.get_mut(&id).filter(|live| Arc::ptr_eq(&live.edition, edition))?;
        live.is_planning = false;
        let standings = self.dispatcher.standings(id).filter(|standings| standings.changes == changes)?;
        let (mut engine, plan) = match made {
            Ok(made) => made,
            Err(error) => {
                live.fault = Some((error.to_string(), true));
                let held = self.dispatcher.assignments_of(id).map(|(_, ticket)| ticket.task).collect();
                self.dispatcher.handle_cancel(id, held, self.clock());
                return None;
            }
        };
        std::mem::take(&mut live.failures)
            .into_iter()
            .for_each(|(task, failures)| engine.handle_past_failures(task, failures));
        for task in
            standings.tasks(Standing::Open).filter(|_| !self.checkpoints.is_empty() && edition.sweep.has_checkpoints())
        {
            self.checkpoints
                .get(&edition.identities.of(task))
                .into_iter()
                .for_each(|saved| engine.handle_checkpoint(task, saved.work));
        }
        let pool = engine.planning_input().pool;
        let (tasks, hosts) = (count(standings.count(Standing::Open), "task"), count(pool.usable().count(), "host"));
        self.note(id, format!("Running {tasks} on {hosts} ({})", count(pool.slots(), "slot")));
        self.keep_plan(edition, plan, engine.knows_costs());
        self.dispatcher.handle_engine(id, engine, self.clock());
        self.show_disks(id);
        self.obey();
        self.dispatcher.handle_tick(self.clock());
        self.tend_outlook(id)
    }
}
