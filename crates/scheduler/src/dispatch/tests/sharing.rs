//! Priorities, shares, limits, promises, reservations and urgency, through the real dispatcher.

mod properties;

use gleaner_model::{Needs, Probability, Seconds};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::agent::Agent;
use super::driver::{Request, sweep_id};
use super::sweep::{Sweep, Task};
use super::world::{Event, Run, World};
use crate::engine::Engine;
use crate::fairshare::{Preemption, Quota, RISE_EVERY, Reservation, SharePolicy};
use crate::forecast::ForecastOptions;
use crate::policies::POLICIES;
use crate::scenario::{Scenario, host};

fn tasks(count: usize, seconds: f64) -> Vec<Task> {
    vec![Task::of(seconds); count]
}

/// Each is within half of the mean.
fn uneven(count: usize, mean: f64, seed: u64) -> Vec<Task> {
    let mut random = Random::seed_from_u64(seed);
    (0..count).map(|_| Task::of(mean * random.random_range(0.5..1.5))).collect()
}

fn wide(cpus: u32, seconds: f64) -> Task {
    Task { needs: Needs { cpus, ..Needs::default() }, ..Task::of(seconds) }
}

fn quota(share: f64, limit: Option<u32>) -> SharePolicy {
    SharePolicy { quota: Quota { share, limit }, ..SharePolicy::default() }
}

fn in_lab(terms: SharePolicy) -> SharePolicy {
    SharePolicy { account: Some("lab".into()), ..terms }
}

/// Every sweep has every agent. The fault simulations check the invariants, which would take most of the time here.
fn world(slots: &[u32], sweeps: impl IntoIterator<Item = (SharePolicy, Vec<Task>)>) -> World {
    let sweep = |(terms, tasks)| Sweep { terms, ..Sweep::new(0..slots.len(), tasks) };
    let mut world =
        World::new(slots.iter().copied().map(Agent::new).collect(), sweeps.into_iter().map(sweep).collect());
    world.is_checked = false;
    world
}

impl World {
    fn runs_of(&self, sweep: usize) -> impl Iterator<Item = (&Run, &Task)> {
        let own = self.runs.iter().filter(move |run| run.name.0 == sweep);
        own.map(move |run| (run, &self.sweeps[sweep].tasks[run.name.1]))
    }

    fn cpu_time(&self, sweep: usize) -> Seconds {
        self.runs_of(sweep).map(|(run, task)| task.takes.min(self.now - run.at) * task.needs.cpus.into()).sum()
    }

    fn slots_of(&self, sweep: usize) -> u32 {
        let working = self.agents.iter().flat_map(Agent::working);
        working.filter(|job| job.name.0 == sweep).map(|job| job.claim.slots).sum()
    }

    fn end_of(&self, sweep: usize) -> Seconds {
        self.runs_of(sweep).map(|(run, task)| run.at + task.takes).max().unwrap()
    }

    fn arrives(&mut self, sweep: usize, time: f64) {
        self.sweeps[sweep].is_paused = true;
        self.at(Seconds(time), Event::Request(Request::Resume(sweep)));
    }

    /// Long queues on the agents only make a test slow.
    fn without_standby(mut self) -> Self {
        self.agents.iter_mut().for_each(|agent| agent.works_alone = false);
        self
    }

    fn use_policy(&mut self, name: &str) {
        let policy = POLICIES.into_iter().find(|policy| policy.name == name).unwrap();
        self.sweeps.iter_mut().for_each(|sweep| sweep.policy = policy);
    }

    /// The median of each sweep's forecast, once each has the others'.
    fn forecast_ends(&mut self) -> Vec<Seconds> {
        let (now, mut known) = (self.now, vec![(Seconds::ZERO, None); self.sweeps.len()]);
        let idle = Scenario::on(self.agents.iter().map(|_| host(1, 1.0, 0.0))).case("auto").load_forecasts();
        for sweep in (0..2).flat_map(|_| 0..self.sweeps.len()).collect::<Vec<_>>() {
            let underway = self
                .dispatcher()
                .running_forecast(sweep_id(sweep), |other| known[other.0 as usize].1.clone(), &[], now)
                .unwrap();
            let (forecast, appetite) =
                underway.forecast(&idle, ForecastOptions { effort: 100, ..ForecastOptions::live(0) });
            known[sweep] =
                (now + forecast.map_or(Seconds::DAY, |it| it.distribution.quantile(Probability::P50)), Some(appetite));
        }
        known.into_iter().map(|(end, _)| end).collect()
    }
}

#[test]
fn an_account_has_its_share_however_many_sweeps_it_has() {
    let terms = [in_lab(quota(2.0, None)), in_lab(SharePolicy::default()), SharePolicy::default()];
    let mut world = world(&[4], terms.map(|terms| (terms, uneven(250, 1.0, 0)))).without_standby();
    world.run_until(90.0);
    for (sweep, expected) in [120.0, 60.0, 180.0].into_iter().enumerate() {
        assert!((world.cpu_time(sweep).0 / expected - 1.0).abs() < 0.05, "{sweep}: {}", world.cpu_time(sweep));
    }
}

#[test]
fn a_low_priority_waits_until_it_has_risen() {
    let high = SharePolicy { priority: 1, ..SharePolicy::default() };
    let mut world = world(&[2], [(high, tasks(160, 10.0)), (SharePolicy::default(), tasks(5, 10.0))]).without_standby();
    world.run_until(RISE_EVERY.0 + 100.0);
    let starts = Vec::from_iter(world.runs_of(1).map(|(run, _)| run.at - RISE_EVERY));
    assert!(matches!(starts[..], [Seconds(0.0..11.0)]), "{starts:?}");
}

#[test]
fn short_tasks_fill_the_gap_before_a_wide_one_and_long_ones_do_not() {
    let sweeps = [tasks(1, 20.0), vec![wide(3, 5.0)], tasks(3, 30.0), tasks(30, 2.0)];
    let mut world = world(&[3], sweeps.map(|tasks| (SharePolicy::default(), tasks)));
    [(1, 1.0), (2, 2.0), (3, 2.0)].into_iter().for_each(|(sweep, time)| world.arrives(sweep, time));
    world.run_until(21.0);
    assert_eq!([1, 2, 3].map(|sweep| world.runs_of(sweep).count()), [1, 0, 18]);
}

#[test]
fn a_sweep_fills_the_gap_before_its_own_wide_task() {
    let mut world =
        world(&[2], [(SharePolicy::default(), [tasks(5, 3.0), vec![wide(2, 10.0), Task::of(20.0)]].concat())]);
    world.use_policy("workqueue");
    world.run();
    assert!(world.end_of(0) < Seconds(31.0), "{}", world.end_of(0));
}

#[test]
fn a_task_that_outlasts_its_prediction_is_evicted_when_a_reservation_begins() {
    let mut world = world(&[1], [(SharePolicy::default(), vec![Task { takes: Seconds(10.0), ..Task::of(1.0) }])]);
    world.agents[0].reservations.push(Reservation {
        from: Seconds(5.0),
        until: Seconds(8.0),
        sweep: None,
        account: None,
    });
    world.run();
    assert_eq!(Vec::from_iter(world.runs.iter().map(|run| run.at.0 as u32)), [0, 8]);
}

#[test]
fn an_urgent_sweep_suspends_or_evicts_only_as_much_as_it_needs() {
    for (preemption, runs) in [(Preemption::Suspend, 3), (Preemption::Evict, 5)] {
        let urgent = SharePolicy { preemption: Some(preemption), ..SharePolicy::default() };
        let mut world = world(
            &[3],
            [(SharePolicy { priority: 9, ..SharePolicy::default() }, tasks(3, 20.0)), (urgent, tasks(2, 5.0))],
        );
        world.arrives(1, 2.0);
        world.run_until(3.0);
        assert_eq!([0, 1].map(|sweep| world.slots_of(sweep)), [1, 2]);
        world.run_until(8.0);
        assert_eq!((world.slots_of(0), world.runs_of(0).count()), (3, runs), "{preemption:?}");
    }
}

#[test]
fn an_attempt_that_is_suspended_for_an_urgent_sweep_is_not_forecast_to_stall_as_well() {
    let urgent = SharePolicy { preemption: Some(Preemption::Suspend), ..SharePolicy::default() };
    let mut world = world(&[1], [(SharePolicy::default(), tasks(1, 200.0)), (urgent, tasks(1, 100.0))]);
    world.arrives(1, 2.0);
    world.run_until(50.0);
    let later = world.now + Seconds(40.0);
    let dispatcher = world.dispatcher();
    let (id, _) = dispatcher.assignments_of(sweep_id(0)).next().unwrap();
    dispatcher.handle_progress(id, Seconds(2.0), later, later);
    let stall = |engine: &Engine| engine.stall(engine.attempts().next().unwrap(), later);
    assert!(stall(dispatcher.engine(sweep_id(0)).unwrap()) >= Seconds(40.0));
    assert_eq!(stall(&dispatcher.running_forecast(sweep_id(0), |_| None, &[], later).unwrap().engine), Seconds::ZERO);
}

#[test]
fn forecasts_count_the_others_terms_and_ends() {
    let (high, urgent) = (
        SharePolicy { priority: 1, ..SharePolicy::default() },
        SharePolicy { preemption: Some(Preemption::Suspend), ..SharePolicy::default() },
    );
    for (terms, is_reserved) in [SharePolicy::default(), quota(3.0, None), quota(1.0, Some(1)), high, urgent]
        .into_iter()
        .zip([true, false, false, false, false])
    {
        let mut world =
            world(&[2, 2], [(terms.clone(), uneven(60, 1.0, 1)), (SharePolicy::default(), uneven(100, 1.5, 2))]);
        let reservation = Reservation { from: Seconds(10.0), until: Seconds(30.0), sweep: None, account: None };
        world.agents[0].reservations.extend(is_reserved.then_some(reservation));
        world.run_until(3.0);
        let forecast = world.forecast_ends();
        world.run();
        for (sweep, forecast) in forecast.into_iter().enumerate() {
            let end = world.end_of(sweep);
            assert!((forecast / end - 1.0).abs() < 0.03, "{terms:?}: {sweep} was to end at {forecast}, not {end}");
        }
    }
}

#[test]
fn a_deadline_is_met_with_no_more_of_a_shared_host_than_it_needs() {
    let mut world = world(&[4], [0, 1].map(|seed| (SharePolicy::default(), uneven(120, 1.0, seed)))).without_standby();
    let deadline = Seconds(42.0);
    for time in (1..20).map(|step| f64::from(step) * 2.0) {
        world.run_until(time);
        let (end, now) = (world.forecast_ends()[0], world.now);
        world.dispatcher().change_fair_share(
            |fair_share| fair_share.boost_for_deadline(sweep_id(0), (end - now) / (deadline - now)),
            now,
        );
    }
    world.run();
    // With equal shares it would take 60 s, and alone 30.
    assert!((deadline * 0.9..deadline).contains(&world.end_of(0)), "{}", world.end_of(0));
}
