use std::collections::BTreeSet;

use gleaner_model::testing::seeded;
use gleaner_model::{AttemptEnd, EndReason, Needs, ResourceUsage};
use gleaner_predict::{Capacity, Evidence};
use proptest::prelude::*;

use super::decide::speculation::MOST_COPIES_EVER;
use super::*;
use crate::policies::POLICIES;
use crate::scenario::{Scenario, host, scenarios, workflow};
use crate::tasks::TaskRevision;

impl Engine {
    /// Panics if the state contradicts itself.
    pub(crate) fn check(&self) {
        let Schedule { tasks, attempts, queues, slots, workload, .. } = &self.schedule;
        assert_eq!(self.tally().left, self.unfinished().count());
        assert_eq!(attempts.contender_count(), self.contending().count());
        for task in workload.tasks() {
            let state = tasks.state(task);
            let has_passed = |state: TaskState| state.has_result() || state == TaskState::Skipped;
            let is_met = workload.before(task).iter().all(|&earlier| has_passed(tasks.state(earlier)));
            assert_eq!(tasks.has_dependencies_met(task), is_met);
            assert!(is_met || !matches!(state, TaskState::Ready | TaskState::Held), "{task:?} is ready too soon");
            assert!(!is_met || !matches!(state, TaskState::Waiting | TaskState::Blocked), "{task:?} waits for nothing");
            assert_eq!(state == TaskState::Running, attempts.has_contender(task), "{task:?} is {state:?}");
            let running = self.contenders_of(task).filter(|attempt| !attempt.has_exited);
            let may_copy = workload.demand(task).needs.may_copy;
            assert!(running.count() <= 1 || may_copy, "a task that may not be copied runs twice at once");
        }
        let shared = queues.shared_lines(|_| true).flat_map(|line| line.tasks());
        let mut queued =
            Vec::from_iter(self.slot_queues().flat_map(|(.., queue)| queue).chain(shared).chain(queues.unplaceable()));
        queued.sort();
        assert_eq!(queued, Vec::from_iter(self.states().tasks(TaskState::Ready).filter(|_| self.is_planned())));
        for attempt in attempts.all() {
            // What it has read may have been lost since.
            assert!(
                tasks.has_dependencies_met(attempt.task) || attempt.has_begun || attempt.is_cancelled,
                "started too soon"
            );
            assert!(workload.demand(attempt.task).needs.allows(attempt.host));
            if let Some(run) = self.planning_input().run(attempt.task, attempt.host)
                && !attempt.has_exited
                && !slots.is_unseated(attempt.host, attempt.id)
            {
                let held = slots.on(attempt.host).filter(|(_, usage)| usage.attempt == Some(attempt.id));
                assert_eq!(held.count(), run.width as usize, "a slot is overbooked");
            }
        }
    }
}

fn starts(engine: &mut Engine, now: f64) -> Vec<Attempt> {
    let attempts = Vec::from_iter(std::iter::from_fn(|| engine.poll_start(Seconds(now))));
    attempts.iter().for_each(|attempt| engine.handle_begin(attempt.id, Seconds(now)));
    attempts
}

/// Host 0 finishes each task in its planned 10 s, and host 1 never finishes its first.
fn tasks_done_beside_a_stalled_host(policy: &str) -> usize {
    let mut engine = Scenario::on([host(1, 1.0, 0.0); 2]).tasks([10.0; 8]).engine(policy);
    let (mut now, mut running) = (0.0, starts(&mut engine, 0.0));
    while let Some(attempt) = running.iter().find(|attempt| attempt.host.index() == 0) {
        now += 10.0;
        engine.handle_end(attempt.id, EndReason::Succeeded, Seconds(now));
        running = starts(&mut engine, now);
    }
    engine.tally().done
}

#[test]
fn only_the_default_policy_takes_work_from_a_host_that_is_behind() {
    assert_eq!(["auto", "ghs"].map(tasks_done_beside_a_stalled_host), [7, 4]);
}

#[test]
fn a_slow_host_takes_work_only_once_the_fast_one_is_well_behind() {
    let mut engine = Scenario::on([host(1, 10.0, 0.0), host(1, 1.0, 0.0)]).tasks([100.0; 2]).engine("auto");
    assert_eq!(starts(&mut engine, 0.0).len(), 1);
    let mut reviews = std::iter::from_fn(|| {
        let now = engine.poll_timeout()?;
        Some((now, engine.poll_start(now)))
    });
    let (when, _) = reviews.find(|(_, attempt)| attempt.is_some()).unwrap();
    assert!((100.0..300.0).contains(&when.0), "{when}");
}

#[test]
fn a_loss_uses_no_retry_and_a_failure_blocks_only_what_waits_for_it() {
    let once_more = Needs { retries: 1, priority: 1, ..Needs::default() };
    let scenario =
        Scenario::on([host(1, 1.0, 0.0)]).task(1.0, once_more, &[]).task(1.0, Needs::default(), &[0]).tasks([1.0]);
    let mut engine = scenario.engine("auto");
    let ends =
        [EndReason::Lost, EndReason::Failed, EndReason::Lost, EndReason::Failed, EndReason::Succeeded].map(|ending| {
            let attempt = starts(&mut engine, 0.0)[0];
            engine.handle_end(attempt.id, ending, Seconds::ZERO).unwrap()
        });
    assert_eq!(ends.map(|end| end.was_last_try), [false, false, false, true, false]);
    assert_eq!(engine.tally(), Tally { done: 1, failed: 1, blocked: 1, left: 0 });
}

#[test]
fn a_batch_host_gets_evicted_tasks_again_but_none_that_outlast_its_jobs() {
    let evidence = Evidence::Queued { waits: 0, wait: Seconds::ZERO };
    let cluster = Capacity { longest: Some(Seconds(50.0)), evidence, ..host(2, 10.0, 0.0) };
    let mut engine = Scenario::on([cluster, host(1, 1.0, 0.0)]).tasks([100.0, 1000.0]).engine("min-min");
    let places = |attempts: &[Attempt]| Vec::from_iter(attempts.iter().map(|it| (it.task.index(), it.host.index())));
    let backlog = engine.backlog_for(HostId::new(0), Seconds::ZERO);
    assert_eq!((backlog.slots, backlog.work), (1.0, Seconds(10.0)));

    let first = starts(&mut engine, 0.0);
    assert_eq!(places(&first), [(0, 0), (1, 1)]);
    engine.handle_end(first[0].id, EndReason::Evicted, Seconds(1.0));
    assert_eq!(places(&starts(&mut engine, 1.0)), [(0, 0)]);
}

#[test]
fn a_copy_outlives_the_loss_of_the_host_that_it_was_copied_from() {
    let copyable = Needs { may_copy: true, ..Needs::default() };
    let mut engine = Scenario::on([host(1, 1.0, 0.0); 2]).task(100.0, copyable, &[]).engine("auto");
    let first = starts(&mut engine, 0.0)[0];
    engine.handle_progress(first.id, Seconds(1.0), Seconds(30.0), Seconds(30.0));
    let copy = starts(&mut engine, 30.0)[0];
    engine.handle_host(first.host, None, Seconds(31.0));
    starts(&mut engine, 31.0);
    assert_ne!(engine.poll_cancel(), Some(copy.id));
    engine.handle_end(first.id, EndReason::Lost, Seconds(31.0));
    assert_eq!(engine.handle_end(copy.id, EndReason::Succeeded, Seconds(130.0)), Some(EndReason::Succeeded.into()));
}

#[test]
fn copies_stop_replacing_each_other_when_every_host_is_far_slower_than_predicted() {
    let copyable = Needs { may_copy: true, ..Needs::default() };
    let mut engine = Scenario::on([host(1, 1.0, 0.0); 4]).task(100.0, copyable, &[]).engine("auto");
    let mut begun = 0;
    for now in (0..2000).map(|step| Seconds(f64::from(step) * 10.0)) {
        for Attempt { id, started, .. } in Vec::from_iter(engine.attempts().copied()) {
            engine.handle_progress(id, (now - started) * 0.01, now - started, now);
        }
        begun += starts(&mut engine, now.0).len() as u32;
        while let Some(loser) = engine.poll_cancel() {
            engine.handle_end(loser, EndReason::Lost, now);
        }
    }
    assert_eq!(begun, 1 + MOST_COPIES_EVER);
}

#[test]
fn a_refused_task_tries_each_host_once() {
    let mut engine = Scenario::on([host(1, 1.0, 0.0); 3]).tasks([1.0]).engine("auto");
    let mut tried = Vec::new();
    while let Some(attempt) = engine.poll_start(Seconds::ZERO) {
        tried.push((attempt.host.index(), engine.handle_end(attempt.id, EndReason::Refused, Seconds::ZERO).unwrap()));
    }
    let last = AttemptEnd { reason: EndReason::Unrunnable, was_last_try: true };
    assert_eq!(tried, [(0, EndReason::Refused.into()), (1, EndReason::Refused.into()), (2, last)]);
    assert_eq!(engine.tally().failed, 1);
}

/// Ends the one attempt that starts next, and gives its task.
fn step(engine: &mut Engine, ending: EndReason) -> usize {
    let [attempt] = starts(engine, 0.0)[..] else { panic!("not one attempt") };
    engine.handle_end(attempt.id, ending, Seconds::ZERO);
    engine.check();
    attempt.task.index()
}

#[test]
fn a_lost_output_is_made_again_only_when_it_is_needed_and_so_are_its_own_lost_inputs() {
    let chain =
        (0..3).fold(Scenario::on([host(1, 1.0, 0.0)]).tasks([1.0]), |it, last| it.task(1.0, Needs::default(), &[last]));
    let (mut engine, done) = (chain.engine("auto"), EndReason::Succeeded);
    assert_eq!([(); 3].map(|()| step(&mut engine, done)), [0, 1, 2]);
    engine.handle_loss(TaskId::new(1), Seconds::ZERO);
    assert_eq!(engine.tally().done, 3);
    engine.handle_loss(TaskId::new(2), Seconds::ZERO);
    assert_eq!([(); 3].map(|()| step(&mut engine, done)), [1, 2, 3]);
    assert_eq!(engine.tally(), Tally { done: 4, ..Tally::default() });
}

#[test]
fn a_reader_that_has_begun_needs_a_lost_output_only_if_it_starts_again() {
    let mut engine = Scenario::on([host(1, 1.0, 0.0)]).tasks([1.0]).task(1.0, Needs::default(), &[0]).engine("ghs");
    step(&mut engine, EndReason::Succeeded);
    let reader = starts(&mut engine, 0.0)[0];
    engine.handle_loss(TaskId::new(0), Seconds::ZERO);
    assert_eq!((engine.poll_cancel(), engine.tally().done), (None, 1));
    engine.handle_end(reader.id, EndReason::Lost, Seconds::ZERO);
    assert_eq!(step(&mut engine, EndReason::Failed), 0);
    assert_eq!(engine.tally(), Tally { done: 0, failed: 1, blocked: 1, left: 0 });
}

#[test]
fn a_failure_blocks_a_whole_gather_and_a_pardon_frees_it() {
    let mut scenario = Scenario::on([host(1, 1.0, 0.0)]).tasks([9.0, 5.0, 1.0, 1.0, 1.0]);
    let gate = scenario.workload.graph.add_gate([0, 1].map(TaskId::new).into());
    [2, 3].into_iter().for_each(|task| scenario.workload.graph.wait_at(TaskId::new(task), gate));
    let mut engine = scenario.engine("heft");
    assert_eq!(
        [EndReason::Failed, EndReason::Succeeded, EndReason::Succeeded].map(|it| step(&mut engine, it)),
        [0, 1, 4]
    );
    assert_eq!(engine.tally(), Tally { done: 2, failed: 1, blocked: 2, left: 0 });
    engine.handle_pardon(TaskId::new(0), Seconds::ZERO);
    assert_eq!([(); 3].map(|()| step(&mut engine, EndReason::Succeeded)), [0, 2, 3]);
}

#[test]
fn memory_that_was_seen_counts_like_memory_that_was_declared() {
    for policy in ["auto", "workqueue"] {
        let hosts = [4, 16].map(|memory| Capacity { memory: Some(Bytes(memory)), ..host(4, 1.0, 0.0) });
        let mut engine = Scenario::on(hosts).tasks([1.0; 16]).engine(policy);
        engine.handle_memory(ProgramId(0), Bytes(7), Seconds::ZERO);
        assert_eq!(Vec::from_iter(starts(&mut engine, 0.0).iter().map(|it| it.host.index())), [1, 1], "{policy}");
        engine.check();
    }
}

#[test]
fn what_is_found_out_about_disks_links_and_caches_changes_the_plan() {
    use gleaner_model::Link;
    let first_host = |tell: fn(&mut Engine)| {
        let scenario = Scenario::on([host(1, 1.0, 0.0), host(1, 2.0, 0.0)]).disks(&[0, 1], &[10, 1]);
        let mut engine = scenario.given(1000).stage(10.0, &[0], &[]).engine("auto");
        tell(&mut engine);
        engine.poll_start(Seconds::ZERO).unwrap().host.index()
    };
    assert_eq!(first_host(|_| {}), 0);
    assert_eq!(first_host(|engine| engine.handle_link(HostId::new(1), Link::default())), 1);
    assert_eq!(first_host(|engine| engine.handle_disk(HostId::new(1), HostId::new(0), Seconds::ZERO)), 1);
    assert_eq!(first_host(|engine| engine.handle_staged(TaskId::new(0), HostId::new(1))), 1);
}

#[test]
fn added_tasks_and_hosts_join_an_engine_that_keeps_its_attempts_and_its_count_of_failures() {
    let once_more = Needs { retries: 1, ..Needs::default() };
    let small = Scenario::on([host(1, 1.0, 0.0)]).task(10.0, once_more, &[]);
    let mut engine = small.engine("auto");
    step(&mut engine, EndReason::Failed);
    let running = starts(&mut engine, 0.0)[0];

    let larger = Scenario { pool: Scenario::on([host(1, 1.0, 0.0); 2]).pool, ..small }.tasks([10.0]);
    let case = larger.case("auto");
    let ids = [Some(HostId::new(0))];
    let revision = TaskRevision::new(engine.states().clone(), TaskStates::all_open(&case.workload));
    let setup = EngineSetup { workload: case.workload, hosts: 2, costs: case.costs, config: case.config };
    let stale = Engine::unplanned(setup.clone(), TaskStates::all_open(&setup.workload), Seconds(1.0))
        .request_plan(larger.pool.clone(), Seconds(1.0));
    engine.revise(setup, revision.catch_up(engine.states(), &ids), &ids, Seconds(1.0));
    assert_eq!(engine.poll_start(Seconds(1.0)), None);
    let request = engine.request_plan(larger.pool, Seconds(1.0));
    assert!(engine.handle_plan(stale.solve()).is_none());
    engine.handle_plan(request.solve()).unwrap().unwrap();

    let [added] = starts(&mut engine, 1.0)[..] else { panic!("not one attempt") };
    assert_eq!((added.task, added.host), (TaskId::new(1), HostId::new(1)));
    engine.check();
    assert!(engine.handle_end(running.id, EndReason::Failed, Seconds(2.0)).unwrap().was_last_try);
}

#[test]
fn a_batch_host_that_gives_up_one_task_still_gets_the_others() {
    let cluster = Capacity { evidence: Evidence::Queued { waits: 0, wait: Seconds::ZERO }, ..host(1, 1.0, 0.0) };
    let mut engine = Scenario::on([cluster, host(1, 1.0, 0.0)]).tasks([10.0; 8]).engine("workqueue");
    let mut first = starts(&mut engine, 0.0);
    first.sort_by_key(|attempt| attempt.host);
    engine.handle_end(first[0].id, EndReason::Refused, Seconds::ZERO);
    engine.handle_success(first[1].id, None, Seconds(10.0));
    for attempt in starts(&mut engine, 10.0) {
        engine.handle_success(attempt.id, None, Seconds(20.0));
    }
    assert_eq!(starts(&mut engine, 20.0).len(), 2);
}

#[test]
fn a_revision_gives_a_host_that_lacked_the_program_another_chance() {
    let scenario = Scenario::on([host(1, 1.0, 0.0); 2]).tasks([10.0; 8]);
    let mut engine = scenario.engine("workqueue");
    let [refused, elsewhere] = starts(&mut engine, 0.0)[..] else { panic!("not two attempts") };
    engine.handle_end(refused.id, EndReason::Refused, Seconds::ZERO);
    engine.handle_success(elsewhere.id, None, Seconds(10.0));
    // The refused task succeeds on the other host, which shows that the first lacks the program.
    for attempt in starts(&mut engine, 10.0) {
        engine.handle_success(attempt.id, None, Seconds(20.0));
    }
    let [again] = starts(&mut engine, 20.0)[..] else { panic!("the host that lacks the program got a task") };
    engine.handle_success(again.id, None, Seconds(30.0));

    let ids = [0, 1].map(|host| Some(HostId::new(host)));
    let case = scenario.case("workqueue");
    let revision = TaskRevision::new(engine.states().clone(), TaskStates::all_open(&case.workload));
    let setup = EngineSetup { workload: case.workload, hosts: 2, costs: case.costs, config: case.config };
    engine.revise(setup, revision.catch_up(engine.states(), &ids), &ids, Seconds(30.0));
    let request = engine.request_plan(scenario.pool, Seconds(30.0));
    engine.handle_plan(request.solve()).unwrap().unwrap();
    assert_eq!(starts(&mut engine, 30.0).len(), 2);
}

#[test]
fn a_revision_forgets_how_much_memory_a_program_took() {
    let scenario = Scenario::on([Capacity { memory: Some(Bytes(4000)), ..host(4, 1.0, 0.0) }]).tasks([10.0; 8]);
    let mut engine = scenario.engine("workqueue");
    engine.handle_memory(ProgramId::default(), Bytes(4000), Seconds::ZERO);
    let [alone] = starts(&mut engine, 0.0)[..] else { panic!("tasks that fill the memory ran side by side") };
    engine.handle_success(alone.id, None, Seconds(10.0));

    let case = scenario.case("workqueue");
    let states = engine.states().clone();
    let setup = EngineSetup { workload: case.workload, hosts: 1, costs: case.costs, config: case.config };
    engine.revise(setup, states, &[Some(HostId::new(0))], Seconds(10.0));
    let request = engine.request_plan(scenario.pool, Seconds(10.0));
    engine.handle_plan(request.solve()).unwrap().unwrap();
    assert_eq!(starts(&mut engine, 10.0).len(), 4);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_plan_follows_the_order_of_the_tasks_and_not_their_ids(
        scenario in prop_oneof![scenarios(), any::<u64>().prop_map(|seed| workflow(seed, 0.2))],
        policy in 0..POLICIES.len(),
    ) {
        let bars = |scenario: &Scenario| {
            let (_, plan) = scenario.case(POLICIES[policy].name).engine().unwrap();
            Vec::from_iter(plan.bars.iter().map(|bar| (scenario.workload.ordinal(bar.task), bar.host, bar.start)))
        };
        prop_assert_eq!(bars(&scenario), bars(&scenario.after_edits()));
    }

    #[test]
    fn whatever_fails_or_drops_out_every_task_is_settled_once(
        scenario in scenarios(),
        policy in 0..POLICIES.len(),
        mishaps in prop::collection::vec((0..99_usize, 0..8), 0..40),
        was_edited: bool,
    ) {
        let scenario = if was_edited { scenario.after_edits() } else { scenario };
        let mut engine = scenario.engine(POLICIES[policy].name);
        let (mut mishaps, mut settled, mut now) = (mishaps.into_iter(), BTreeSet::new(), Seconds::ZERO);
        loop {
            starts(&mut engine, now.0);
            engine.check();
            let running: Vec<Attempt> = engine.attempts().copied().collect();
            if running.is_empty() {
                break;
            }
            now += Seconds(7.0);
            let (pick, mishap) = mishaps.next().unwrap_or((0, 7));
            let Attempt { id, task, host, .. } = running[pick % running.len()];
            if mishap == 0 {
                engine.handle_host(host, None, now);
                running.iter().filter(|attempt| attempt.host == host).for_each(|attempt| _ = engine.handle_end(attempt.id, EndReason::Lost, now));
                engine.check();
                engine.handle_host(host, scenario.pool.0[host.index()], now);
                continue;
            }
            let end = match [EndReason::Lost, EndReason::Failed, EndReason::Refused].get(mishap as usize - 1) {
                Some(&reason) => engine.handle_end(id, reason, now),
                None => engine.handle_success(id, Some(ResourceUsage { idle: now, waiting: Seconds::ZERO }), now),
            };
            if end.is_some_and(|end| end.reason == EndReason::Succeeded || end.was_last_try) {
                prop_assert!(settled.insert(task));
            }
            prop_assert_eq!(engine.handle_end(id, EndReason::Failed, now), None);
        }
        prop_assert_eq!((engine.tally().left, engine.is_at_rest()), (0, true));
    }
}
