//! Hosts that go off. Times are hours from a Monday's midnight.

use std::borrow::Cow;
use std::ops::Range;

use gleaner_model::{AttemptId, Host, Hours, OutageCause, Probability, WeeklyWindow};
use gleaner_predict::testing::{at_hour, idle_host_with, office_nights};
use gleaner_predict::{CapacityEstimator, Predictor};
use rand::RngExt;

use super::*;
use crate::forecast::{ForecastOptions, Method, Overheads, forecast, forecast_from};
use crate::leases::HeldTask;

/// The Tuesday of the fourth week.
const TUESDAY: f64 = 22.0 * 24.0;
const HOUR: f64 = 3600.0;

/// A sweep on traced hosts, from some hour on.
struct Lab {
    hosts: Vec<Host>,
    tasks: Scenario,
    start: f64,
}

impl Lab {
    fn new(outages: &[Vec<Range<f64>>], start: f64) -> Self {
        let hosts = outages.iter().map(|outages| idle_host_with(outages, start + 400.0)).collect();
        Self { hosts, tasks: Scenario::on([]), start }
    }

    fn with(self, count: usize, hours: f64, needs: &Needs) -> Self {
        Self { tasks: many(self.tasks, count, hours * HOUR, needs), ..self }
    }

    /// The same hosts with the same future, of whose past outages nothing is known.
    fn without_past(mut self) -> Self {
        for trace in self.hosts.iter_mut().flat_map(|host| &mut host.trace) {
            trace.outages.retain(|outage| outage.span.end > at_hour(self.start));
        }
        self
    }

    /// The same hosts, whose outages are their owners' closures.
    fn closed(mut self) -> Self {
        for outage in self.hosts.iter_mut().flat_map(|host| &mut host.trace).flat_map(|trace| &mut trace.outages) {
            outage.cause = OutageCause::Closed;
        }
        self
    }

    fn model(&self, policy: &str) -> SweepModel {
        let estimate = |host| Some(estimator().estimate(host, None, at_hour(self.start)));
        SweepModel { hosts: self.hosts.iter().map(estimate).collect(), ..self.tasks.case(policy) }
    }

    fn run(&self, policy: &str) -> SimulationLog {
        let model = self.model(policy);
        let recordings = self.hosts.iter().map(|host| TraceReplay::of(host, estimator(), at_hour(self.start)));
        let detail = Detail { recordings: recordings.collect(), failures: None };
        let beliefs = Beliefs::of(&model.workload, &model.costs, model.workload.tasks());
        let load_forecasts = model.load_forecasts();
        let world = World::new(beliefs, &load_forecasts, &model.pool(), Some(detail));
        let mut simulation = world.draw(model.engine().unwrap().0, &mut Random::seed_from_u64(0));
        simulation.list_attempts();
        simulation.run_until(|engine| {
            engine.check();
            false
        });
        let log = simulation.finish();
        assert_eq!(log.unfinished, 0, "{policy}");
        log
    }

    /// The median in hours, and how it was worked out.
    fn forecast(&self, effort: usize) -> (f64, Method) {
        self.forecast_with(effort, Probability::P50, &Overheads::default())
    }

    fn forecast_with(&self, effort: usize, level: Probability, overheads: &Overheads) -> (f64, Method) {
        let model = self.model("auto");
        let options = ForecastOptions { effort, ..ForecastOptions::live(0) };
        let made = forecast_from(
            Cow::Owned(model.engine().unwrap().0),
            &model.load_forecasts(),
            overheads,
            Seconds::ZERO,
            options,
        )
        .unwrap();
        (made.distribution.quantile(level).0 / HOUR, made.method)
    }
}

fn estimator() -> CapacityEstimator {
    CapacityEstimator::new(1, Predictor::Mg1)
}

fn office(seed: u64) -> Vec<Range<f64>> {
    office_nights(42, 1.0, &mut Random::seed_from_u64(seed))
}

/// The start and the length of each attempt on that host, in whole hours.
fn on_host(log: &SimulationLog, host: usize) -> Vec<[f64; 2]> {
    let there = log.attempts.iter().flatten().filter(|attempt| attempt.host.index() == host);
    there.map(|attempt| [attempt.start, attempt.end - attempt.start].map(|time| (time.0 / HOUR).round())).collect()
}

#[test]
fn a_host_that_goes_down_loses_its_attempt_unless_that_saves_a_checkpoint() {
    let run = |needs: Needs| {
        let log = Lab::new(&[vec![102.0..110.0]], 100.0).with(1, 6.0, &needs).run("auto");
        (log.lost, log.wasted.0.round() / HOUR, (log.makespan.0 / HOUR).round())
    };
    assert_eq!(run(Needs::default()), (1, 2.0, 16.0));
    assert_eq!(run(checkpointed()), (0, 0.0, 14.0));
}

fn checkpointed() -> Needs {
    Needs { may_move: true, ..Needs::default() }
}

/// The hours until two tasks of six hours have ended on two hosts, of which one is off from the second hour on.
fn two_tasks(needs: &Needs, back: f64, change: fn(Lab) -> Lab) -> f64 {
    let log = change(Lab::new(&[vec![102.0..100.0 + back], vec![]], 100.0)).with(2, 6.0, needs).run("auto");
    (log.makespan.0 / HOUR * 10.0).round() / 10.0
}

#[test]
fn a_lost_task_that_may_not_be_copied_waits_for_its_lease_or_its_host() {
    // The lost attempt had four hours left, so its lease ends 8.8 hours later.
    assert_eq!(two_tasks(&Needs::default(), 99.0, |lab| lab), 2.0 + 8.8 + 6.0);
    assert_eq!(two_tasks(&Needs::default(), 9.0, |lab| lab), 9.0 + 6.0);
    assert_eq!(two_tasks(&copyable(), 99.0, |lab| lab), 12.0);
    assert_eq!(two_tasks(&Needs::default(), 99.0, Lab::closed), 12.0);
    let with_short_lease = |mut lab: Lab| {
        lab.hosts[0].lease = Some(Seconds::HOUR * 5.0);
        lab
    };
    assert_eq!(two_tasks(&Needs::default(), 99.0, with_short_lease), 2.0 + 5.0 + 6.0);
}

#[test]
fn a_checkpoint_counts_only_if_it_is_collected_before_its_task_begins_again() {
    assert_eq!(two_tasks(&checkpointed(), 99.0, |lab| lab), 16.8);
    assert_eq!(two_tasks(&checkpointed(), 9.0, |lab| lab), 9.0 + 4.0);
    assert_eq!(two_tasks(&checkpointed(), 99.0, Lab::closed), 6.0 + 4.0);
}

/// A host that vanishes for 30 hours after every five or so, at no set time, and that has been up for the last hour.
fn unreliable() -> Vec<Range<f64>> {
    let random = &mut Random::seed_from_u64(3);
    let mut back = TUESDAY - 1.0;
    let mut outages = Vec::new();
    while back > 40.0 {
        let start = back - random.random_range(27.0..33.0);
        outages.insert(0, start..back);
        back = start - random.random_range(1.0..9.0);
    }
    outages
}

#[test]
fn fluids_and_replays_count_the_leases_of_a_lost_hosts_queue() {
    // The steady hosts alone take just over 13 hours. The other's queue is held for over twice its length.
    let p90 = |needs: &Needs, effort| {
        let lab = Lab::new(&[unreliable(), vec![], vec![], vec![]], TUESDAY).with(400, 0.1, needs);
        let (hours, method) = lab.forecast_with(effort, Probability::P90, &Overheads::default());
        assert_eq!(matches!(method, Method::Fluid { .. }), effort == 20_000);
        hours
    };
    let [fluid, replay] = [20_000, 200_000].map(|effort| [Needs::default(), copyable()].map(|it| p90(&it, effort)));
    for [leased, copied] in [fluid, replay] {
        assert!(copied < 13.5 && leased > 1.3 * copied, "{fluid:?} {replay:?}");
    }
    assert!((fluid[0] / replay[0] - 1.0).abs() < 0.15, "{fluid:?} {replay:?}");
}

#[test]
fn fluids_and_replays_agree_on_the_leases_of_a_host_that_is_switched_off_at_night() {
    for (share, tasks) in [(1.0, 300), (0.7, 150)] {
        let nights = office_nights(42, share, &mut Random::seed_from_u64(1));
        let lab = Lab::new(&[nights, vec![], vec![], vec![]], TUESDAY + 15.0).with(tasks, 0.1, &Needs::default());
        let [fluid, replay] = [3000, 200_000].map(|effort| lab.forecast(effort));
        assert!(matches!((fluid.1, replay.1), (Method::Fluid { .. }, Method::Replay { .. })));
        assert!((fluid.0 / replay.0 - 1.0).abs() < 0.04, "{fluid:?} {replay:?}");
    }
}

#[test]
fn a_forecast_waits_for_a_task_that_is_held_now() {
    let mut lab = Lab::new(&[vec![], vec![]], TUESDAY).with(100, 0.01, &Needs::default()).model("auto");
    lab.hosts[0] = None;
    let held = vec![HeldTask { task: TaskId::new(7), host: HostId::new(0), wait: Seconds::HOUR * 5.0 }];
    for effort in [2000, 200_000] {
        let options = ForecastOptions { effort, ..ForecastOptions::live(0) };
        let overheads = Overheads { held: held.clone(), ..Overheads::default() };
        let engine = Cow::Owned(lab.engine().unwrap().0);
        let made = forecast_from(engine, &lab.load_forecasts(), &overheads, Seconds::ZERO, options).unwrap();
        assert_eq!(matches!(made.method, Method::Fluid { .. }), effort == 2000);
        assert_eq!(made.distribution.quantile(Probability::P50).0.round(), 5.01 * HOUR);
    }
}

#[test]
fn a_task_that_is_stopped_for_the_night_goes_on_in_the_morning() {
    // The host is open from 09:00 to 17:00. The task was stopped with an hour left, and it is now 08:00.
    let mut lab = Lab::new(&[vec![]], TUESDAY + 8.0).with(1, 2.0, &Needs::default());
    let windows = (0..7).map(|day| WeeklyWindow { day, from: 9 * 60, to: 17 * 60 }).collect();
    lab.hosts[0].hours = Some(Hours { windows, zone: lab.hosts[0].zone.0.clone() });
    let model = lab.model("auto");
    let mut engine = model.engine().unwrap().0;
    let id = AttemptId(0);
    let hours = |hours: f64| Seconds::HOUR * hours;
    assert!(engine.handle_start(id, TaskId::new(0), HostId::new(0), hours(-16.0)));
    engine.handle_progress(id, hours(1.0), hours(1.0), hours(-15.0));
    engine.handle_progress(id, hours(1.0), hours(16.0), Seconds::ZERO);
    let made = forecast(engine, &model.load_forecasts(), Seconds::ZERO, ForecastOptions::live(0));
    assert_eq!((made.unwrap().distribution.quantile(Probability::P50).0 / HOUR * 10.0).round(), 20.0);
}

#[test]
fn no_policy_starts_a_long_task_just_before_its_host_is_switched_off() {
    let lab = Lab::new(&[office(1), vec![]], TUESDAY + 17.0).with(6, 6.0, &copyable());
    for policy in POLICIES.map(|policy| policy.name) {
        let plan = lab.model(policy).engine().unwrap().1;
        let on_the_office = plan.bars.iter().filter(|bar| bar.host.index() == 0);
        for hour in on_the_office.map(|bar| (17.0 + bar.start.0 / HOUR) % 24.0) {
            assert!((8.0..12.0).contains(&hour), "{policy} plans a start at {hour}");
        }
        assert_eq!(lab.run(policy).lost, 0, "{policy}");
    }
    assert!(lab.without_past().run("auto").lost > 0);
}

#[test]
fn short_tasks_and_those_that_save_checkpoints_still_go_there() {
    let lab = || Lab::new(&[office(1), vec![]], TUESDAY + 15.0);
    assert_eq!(
        on_host(&lab().with(2, 6.0, &Needs::default()).with(2, 1.0, &Needs::default()).run("auto"), 0)[..2],
        [[0.0, 1.0], [1.0, 1.0]]
    );
    assert_eq!(
        on_host(&lab().with(8, 6.0, &Needs { may_move: true, ..Needs::default() }).run("auto"), 0)[0],
        [0.0, 3.0]
    );
}

#[test]
fn a_task_with_checkpoints_is_kept_from_a_shutdown_that_outlasts_its_lease() {
    let friday = || Lab::new(&[office(1), vec![]], TUESDAY + 3.0 * 24.0 + 15.0).with(4, 6.0, &checkpointed());
    let log = friday().run("auto");
    assert_eq!((log.lost, (log.makespan.0 / HOUR).round()), (0, 24.0));
    // With more tasks the host is needed, but for a whole one, on Monday.
    let many = friday().with(8, 6.0, &checkpointed());
    let [planned, real] = [many.model("auto").engine().unwrap().1.makespan(), many.run("auto").makespan];
    assert!((planned - real).0.abs() < HOUR, "{planned} {real}");
    let is_at_risk = |lab: Lab, lease: Seconds| {
        let pool = lab.model("auto").pool();
        let outlook = pool.get(HostId::new(0)).unwrap().outlook().unwrap();
        outlook.with_checkpoints(Seconds::ZERO, Seconds::HOUR * 6.0, lease).is_at_risk()
    };
    assert!(is_at_risk(friday(), Seconds::DAY));
    assert!(!is_at_risk(friday(), Seconds::DAY * 4.0) && !is_at_risk(friday().closed(), Seconds::DAY));
}

#[test]
fn plans_count_the_work_that_crashes_take_from_a_task_with_checkpoints() {
    // The host stays up for five hours on average, so few tries of ten hours come to their end.
    let lab = Lab::new(&[unreliable(), vec![]], TUESDAY).with(3, 10.0, &checkpointed());
    let plan = lab.model("auto").engine().unwrap().1;
    assert!(plan.bars.iter().all(|bar| bar.host.index() == 1), "{:?}", plan.bars);
    assert_eq!((plan.makespan().0 / HOUR).round(), 30.0);
}

#[test]
fn a_task_that_waits_for_the_morning_starts_that_night_if_the_host_stays_on() {
    let mut nights = office(1);
    nights.retain(|night| night.start < TUESDAY);
    let lab = Lab::new(&[nights], TUESDAY + 17.0).with(1, 6.0, &Needs::default());
    for policy in ["auto", "ghs", "workqueue", "apples"] {
        let [[start, 6.0]] = on_host(&lab.run(policy), 0)[..] else { panic!("{policy}") };
        assert!((1.0..=3.0).contains(&start), "{policy}: {start}");
    }
}

#[test]
fn a_task_that_is_too_long_for_every_host_is_tried_until_one_is_left_on() {
    let mut nights = office(1);
    nights.retain(|night| !(TUESDAY + 24.0..TUESDAY + 48.0).contains(&night.start));
    let lab = Lab::new(&[nights, office(2)], TUESDAY + 9.0).with(2, 12.0, &copyable());
    assert!(lab.run("auto").makespan.0 < 60.0 * HOUR);
}

#[test]
fn a_long_task_is_not_kept_waiting_for_one_steady_host_among_many_that_seldom_crash() {
    let crashes = |host: u32| (0..8).map(|turn| f64::from(61 * turn + 5 * host)).map(|hour| hour..hour + 1.0).collect();
    let hosts = Vec::from_iter((1..=8).map(crashes).chain([vec![]]));
    assert_eq!(Lab::new(&hosts, TUESDAY).with(9, 30.0, &Needs::default()).run("auto").makespan.0.round(), 30.0 * HOUR);
}

/// This prints the figures of `docs/outages.md`.
#[test]
fn knowing_the_habits_loses_less_work_and_ends_no_later() {
    let mut totals = [[0.0; 2]; 2];
    for seed in 0..12 {
        let random = &mut Random::seed_from_u64(seed);
        let hosts = Vec::from_iter((0..6).map(|host| if host < 4 { office_nights(42, 0.85, random) } else { vec![] }));
        let lab = Lab::new(&hosts, TUESDAY + random.random_range(0.0..72.0));
        let lab = (0..30).fold(lab, |lab, _| lab.with(1, random.random_range(1.0..8.0), &restartable()));
        let logs = [lab.run("auto"), lab.without_past().run("auto")];
        for ([waste, makespan], log) in totals.iter_mut().zip(logs) {
            *waste += log.waste() / 12.0;
            *makespan += log.makespan.0 / HOUR / 12.0;
        }
    }
    println!("waste and hours, with the habits known and not: {totals:.3?}");
    let [[waste, makespan], [blind_waste, blind_makespan]] = totals;
    assert!(waste < blind_waste / 3.0 && makespan < blind_makespan * 1.02, "{totals:?}");
}

#[test]
fn forecasts_count_the_nights_and_a_host_that_is_off_from_its_return() {
    // Each host has 14 hours of work. That is 6 today, and the rest on Wednesday until 16:30.
    let offices = [office(1), office(2), office(3)];
    let (by_day, method) = Lab::new(&offices, TUESDAY + 12.0).with(840, 0.05, &copyable()).forecast(20_000);
    assert!(matches!(method, Method::Fluid { .. }) && (by_day - 28.5).abs() < 1.0, "{by_day}");
    // The steady host does 10 hours alone, and the other 20 are shared by four.
    let lab = Lab::new(&[&offices[..], &[vec![]]].concat(), TUESDAY + 22.5).with(300, 0.1, &copyable());
    for effort in [20_000, 400_000] {
        let (by_night, method) = lab.forecast(effort);
        assert_eq!(matches!(method, Method::Replay { .. }), effort > 20_000);
        assert!((by_night - 15.0).abs() < 0.5, "{by_night} by {method:?}");
    }
}

#[test]
fn a_fluid_allows_for_the_work_that_is_lost() {
    let random = &mut Random::seed_from_u64(1);
    let mut flapping = || {
        let starts = (0..200).map(|turn| f64::from(turn) * 3.7 + random.random_range(0.0..3.0));
        Vec::from_iter(starts.map(|start| start..start + 0.3))
    };
    let hosts = [flapping(), flapping()];
    let lab = |needs: Needs| Lab::new(&hosts, TUESDAY).with(120, 0.5, &needs);
    let (lost, Method::Fluid { .. }) = lab(Needs::default()).forecast(2000) else { panic!("no fluid") };
    let (replayed, Method::Replay { .. }) = lab(Needs::default()).forecast(60_000) else { panic!("no replay") };
    let (saved, _) = lab(checkpointed()).closed().forecast(2000);
    let (crashed, _) = lab(checkpointed()).forecast(2000);
    let (crashed_in_replays, _) = lab(checkpointed()).forecast(60_000);
    assert!((crashed_in_replays / replayed - 1.0).abs() < 0.03 && crashed == lost, "{crashed} {crashed_in_replays}");
    assert!((lost / replayed - 1.0).abs() < 0.03 && lost > saved * 1.05, "{lost} {replayed} {saved}");
}

#[test]
fn a_first_plan_uses_a_host_that_is_back_in_time_and_has_a_bound_that_no_run_beats() {
    // The steady host alone takes 24 hours. The other can begin a task after 15.5.
    let lab = Lab::new(&[office(1), vec![]], TUESDAY + 17.0).with(4, 6.0, &Needs::default());
    let plan = lab.model("auto").engine().unwrap().1;
    assert_eq!(plan.bars.iter().filter(|bar| bar.host.index() == 0).count(), 1);
    let makespan = lab.run("auto").makespan;
    assert!((plan.makespan() / makespan - 1.0).abs() < 0.05 && makespan.0 < 23.0 * HOUR, "{makespan}");
    assert_eq!((plan.lower_bound.0 / HOUR).round(), 12.0);
}
