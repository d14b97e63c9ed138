//! What holds for every policy, over generated pools.

use gleaner_model::Bytes;
use gleaner_model::testing::seeded;
use gleaner_predict::Capacity;
use proptest::prelude::*;

use super::*;
use crate::policies::bound::Bound;
use crate::policies::placement::{PlanningContext, Timeline, priorities};

/// A scenario and what is running. Each kind of constraint is in only some, so that the plain paths are tried too.
fn generate(seed: u64, most_tasks: usize, most_slots: u32) -> (Scenario, Vec<Bar>) {
    let random = &mut Random::seed_from_u64(seed);
    let [wide, pinned, costed, ranked, linked, busy] =
        [(); 6].map(|()| if random.random_bool(0.4) { 0.4 } else { 0.0 });
    let hosts = random.random_range(1..=4);
    let mut scenario = Scenario::on((0..hosts).map(|_| Capacity {
        memory: Some(Bytes(random.random_range(4..12))),
        launch: Seconds(random.random_range(0.0..2.0)),
        ..host(random.random_range(1..=most_slots), random.random_range(0.5..3.0), random.random_range(0.0..0.6))
    }));
    let mut running = Vec::new();
    for (host, capacity) in scenario.pool.usable() {
        for slot in 0..capacity.slots {
            let bar = taken(host.index(), slot, 300.0 * random.random::<f64>().powi(2));
            running.extend(random.random_bool(busy).then_some(bar));
        }
    }
    if random.random_bool(0.2) {
        scenario.pool.0[0] = None;
    }
    for index in 0..random.random_range(1..=most_tasks) {
        let mut some = |count, chance| Vec::from_iter((0..count).filter(|_| random.random_bool(chance)));
        let allowed = some(hosts, 0.6);
        let named = some(hosts, 2.0 * costed);
        let after = some(index, linked / 2.0);
        let needs = Needs {
            cpus: if random.random_bool(wide) { random.random_range(1..=3) } else { 1 },
            memory: Bytes(if random.random_bool(wide) { random.random_range(1..7) } else { 0 }),
            hosts: random.random_bool(pinned).then(|| allowed.into_iter().map(HostId::new).collect()),
            host_costs: named
                .iter()
                .map(|&host| (HostId::new(host), Seconds(random.random_range(1.0..99.0))))
                .collect(),
            priority: random.random_bool(ranked).into(),
            ..Needs::default()
        };
        scenario = scenario.task(random.random_range(0.0..100.0), needs, &after);
    }
    (scenario, running)
}

pub(super) fn check(input: &PlanningInput, plan: &Plan) {
    let workload = input.workload;
    let mut tasks = Vec::from_iter(plan.bars.iter().map(|bar| bar.task));
    tasks.sort();
    assert!(tasks.into_iter().eq(workload.tasks().filter(|&task| input.has_host_for(task))));
    for (position, bar) in plan.bars.iter().enumerate() {
        let run = input.run(bar.task, bar.host).unwrap();
        assert!(bar.width == run.width && bar.end == bar.start + run.mean && bar.start >= Seconds::ZERO);
        assert!(bar.slot + bar.width <= input.pool.get(bar.host).unwrap().slots);
        let shares_a_slot = |other: &&Bar| {
            other.host == bar.host && other.slot < bar.slot + bar.width && bar.slot < other.slot + other.width
        };
        let mut earlier = input.running.iter().chain(&plan.bars[..position]).filter(shares_a_slot);
        assert!(earlier.all(|other| other.end <= bar.start));
        for (other_position, other) in plan.bars.iter().enumerate() {
            let is_awaited = workload.before(bar.task).iter().any(|&task| task == other.task);
            assert!(!is_awaited || (other.end <= bar.start && other_position < position));
        }
    }
    for (index, selection) in plan.selections.iter().enumerate() {
        let host = HostId::new(index);
        let is_used = plan.bars.iter().chain(&plan.duplicates).any(|bar| bar.host == host);
        let fits = |task, host| input.run(task, host).is_some();
        let is_only_host = |task| input.pool.usable().all(|(other, _)| fits(task, other) == (other == host));
        let holds = match selection {
            HostSelection::Needed => is_used && workload.tasks().any(is_only_host),
            HostSelection::Used | HostSelection::Helps { .. } => is_used,
            HostSelection::Unused | HostSelection::Hinders { .. } | HostSelection::Outrun => !is_used,
            HostSelection::Outranked | HostSelection::Unsuitable => !workload.tasks().any(|task| fits(task, host)),
            HostSelection::Absent => input.pool.get(host).is_none(),
            // Only an engine says this, and no policy.
            HostSelection::Running => false,
        };
        assert!(holds, "{selection:?}");
    }
}

/// The tasks that can be placed after `done`, and each one's offers.
fn choices(input: &PlanningInput, timeline: &Timeline, done: &[TaskId]) -> Vec<(TaskId, Vec<Bar>)> {
    let workload = input.workload;
    let is_ready =
        |task: &TaskId| !done.contains(task) && workload.before(*task).iter().all(|first| done.contains(first));
    let offers = |task| {
        let runs = input.pool.usable().filter_map(|(host, _)| Some((host, input.run(task, host)?)));
        runs.map(|(host, run)| timeline.earliest_bar(task, timeline.ready(task), host, run.width, run.mean)).collect()
    };
    workload.tasks().filter(is_ready).map(|task| (task, offers(task))).collect()
}

/// The published loop, which looks at every task on every host in every round.
fn textbook(input: &PlanningInput, merit: fn(f64, f64) -> f64) -> Vec<Bar> {
    let mut timeline = Timeline::new(input);
    let priorities = priorities(input.workload);
    let mut done = Vec::new();
    let mut bars = Vec::new();
    loop {
        let mut choices = choices(input, &timeline, &done);
        for (_, offers) in &mut choices {
            offers.sort_by_key(|bar| bar.end);
        }
        let chosen = choices.into_iter().rev().max_by_key(|(task, offers)| {
            let [best, second] = [0, 1].map(|rank| offers.get(rank).map_or(f64::INFINITY, |bar| bar.end.0));
            (priorities[task.index()], Seconds(merit(best, second)))
        });
        let Some((task, offers)) = chosen else { return bars };
        done.push(task);
        bars.extend(offers.first().inspect(|bar| timeline.book(bar)));
    }
}

/// The shortest makespan over every order and every choice of hosts.
fn optimum(input: &PlanningInput, timeline: &Timeline, done: &[TaskId]) -> Seconds {
    let ends = choices(input, timeline, done).into_iter().flat_map(|(task, offers)| {
        let done = [done, &[task]].concat();
        let after = |bar: &Bar| {
            let mut timeline = timeline.clone();
            timeline.book(bar);
            bar.end.max(optimum(input, &timeline, &done))
        };
        if offers.is_empty() { vec![optimum(input, timeline, &done)] } else { offers.iter().map(after).collect() }
    });
    ends.min().unwrap_or_default()
}

/// As it is before a plan caps it at its own makespan.
fn bound(input: &PlanningInput) -> Seconds {
    let context = PlanningContext::of(input);
    Bound::of(&context, context.suitable(), Steps(u64::MAX)).time * (1.0 - 1e-9)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_plan_is_sound_and_no_shorter_than_the_bound(seed: u64) {
        let (scenario, running) = generate(seed, 24, 4);
        let bound = within(&scenario, &running, bound);
        for policy in POLICIES {
            let plan = plan_with(&scenario, policy.name, &running, 120_000, seed);
            within(&scenario, &running, |input| check(input, &plan));
            prop_assert!(bound <= plan.makespan(), "{}", policy.name);
        }
    }

    #[test]
    fn the_greedy_policies_give_the_textbooks_plans(seed: u64) {
        let (scenario, running) = generate(seed, 30, 3);
        let merits: [fn(f64, f64) -> f64; 3] = [|best, _| -best, |best, _| best, |best, second| second - best];
        for (name, merit) in ["min-min", "max-min", "sufferage"].into_iter().zip(merits) {
            let mut expected = within(&scenario, &running, |input| textbook(input, merit));
            if scenario.workload.has_waits() {
                expected.sort_by_key(|bar| (bar.start, bar.end));
            }
            prop_assert_eq!(plan_with(&scenario, name, &running, 0, 0).bars, expected, "{}", name);
        }
    }

    #[test]
    fn the_bound_is_never_above_the_optimum(seed: u64) {
        let (scenario, running) = generate(seed, 5, 2);
        let optimum = within(&scenario, &running, |input| optimum(input, &Timeline::new(input), &[]));
        prop_assert!(within(&scenario, &running, bound) <= optimum);
    }
}
