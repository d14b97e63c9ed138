//! What the dispatcher is for, one case at a time.

use gleaner_model::{EndReason, HostId, Needs, Seconds};

use super::agent::Agent;
use super::driver::{Request, sweep_id};
use super::faults::Fault;
use super::revisions::Edit;
use super::sweep::{Flaw, Name, Sweep, Task};
use super::world::{Event, World};
use crate::dispatch::Trust;
use crate::tasks::TaskState;

fn tasks(count: usize, seconds: f64) -> Vec<Task> {
    vec![Task::of(seconds); count]
}

fn one_sweep<const HOSTS: usize>(agents: [Agent; HOSTS], tasks: Vec<Task>) -> World {
    World::new(agents.into(), vec![Sweep::new(0..HOSTS, tasks)])
}

/// With a round trip of 50 ms.
fn distant() -> Agent {
    Agent { latency: Seconds(0.025), ..Agent::new(1) }
}

fn broken() -> Agent {
    Agent { defect: Some(EndReason::Failed), ..Agent::new(1) }
}

impl World {
    fn runs_at(&self, agent: usize) -> usize {
        self.runs.iter().filter(|run| run.agent == agent).count()
    }

    fn trust(&mut self, host: usize) -> Trust {
        self.dispatcher().trust(sweep_id(0), HostId::new(host))
    }
}

#[test]
fn two_sweeps_share_a_worker_evenly_whatever_the_length_of_their_tasks() {
    let sweeps = vec![Sweep::new([0], tasks(100, 1.0)), Sweep::new([0], tasks(40, 3.0))];
    let mut world = World::new(vec![Agent::new(4)], sweeps);
    for time in [5.5, 10.5, 20.5, 30.5] {
        world.run_until(time);
        let slots = [0, 1].map(|sweep| world.agents[0].running().filter(|(_, job)| job.name.0 == sweep).count());
        assert_eq!(slots, [2, 2], "at {time}");
    }
}

#[test]
fn hosts_work_through_their_queues_while_the_service_is_away() {
    for fault in [Fault::Freeze(Seconds::MINUTE), Fault::Crash(None, Seconds::MINUTE)] {
        let mut world = one_sweep([Agent::new(2), Agent::new(1)], tasks(60, 2.0));
        world.at(Seconds(3.0), Event::Fault(fault));
        world.run_until(62.0);
        assert_eq!((world.runs.len(), world.sweeps[0].states.count(TaskState::Done)), (60, 3), "{fault:?}");
        world.run();
        assert!(world.runs.len() == 60 && world.now < Seconds(64.0), "{fault:?}");
    }
}

#[test]
fn short_tasks_do_not_wait_for_the_round_trip() {
    let mut world = one_sweep([distant()], tasks(300, 0.02));
    world.run();
    // They take 6 s, and a round trip for each would add 15.
    assert!(world.now < Seconds(7.5), "{}", world.now);
}

#[test]
fn tasks_that_were_sent_ahead_are_taken_back_from_behind_a_long_one() {
    let mut world = one_sweep([distant(), distant()], tasks(200, 0.02));
    world.task(Name(0, 100)).takes = Seconds::MINUTE;
    world.run_until(10.0);
    assert_eq!(world.sweeps[0].states.count(TaskState::Done), 199);
}

#[test]
fn a_host_that_comes_late_gets_a_queue() {
    let mut world = one_sweep([Agent::new(1), Agent { away_until: Seconds(5.0), ..Agent::new(1) }], tasks(100, 2.0));
    world.run_until(9.0);
    assert!(world.agents[1].jobs.len() > 40, "{}", world.agents[1].jobs.len());
}

#[test]
fn a_restarted_service_gives_a_host_its_whole_lease() {
    let mut world = one_sweep([Agent { lease: Seconds::MINUTE, ..Agent::new(1) }, Agent::new(1)], tasks(2, 150.0));
    world.at(Seconds(100.0), Event::Fault(Fault::Cut(0, Seconds(30.0))));
    world.at(Seconds(100.0), Event::Fault(Fault::Crash(None, Seconds(1.0))));
    world.run_until(125.0);
    assert!(world.dispatcher().all_assignments().all(|assignment| !assignment.is_written_off()));
    world.run();
    assert_eq!(world.runs.len(), 2);
}

#[test]
fn a_broken_host_is_quarantined_for_a_while_and_its_failures_run_again() {
    let mut world = one_sweep([Agent::new(1), broken()], tasks(80, 10.0));
    world.run_until(5.0);
    assert!(matches!(world.trust(1), Trust::Suspect(_)), "no task of its has succeeded elsewhere yet");
    world.run_until(100.0);
    let (trust, failures) = (world.trust(1), world.runs_at(1));
    let Trust::Quarantined { until } = trust else { panic!("{trust:?}") };
    assert_eq!((failures, world.sweeps[0].states.count(TaskState::Failed)), (5, 0));

    world.at(Seconds(101.0), Event::Request(Request::Revise(0, Edit::Append(tasks(1, 10.0)))));
    world.agents[1].defect = None;
    world.run_until(until.0 - 1.0);
    assert_eq!(world.runs_at(1), failures);
    world.run();
    assert!(world.runs.iter().any(|run| run.agent == 1 && run.at >= until));
    assert_eq!(world.sweeps[0].states.count(TaskState::Done), 81);
}

#[test]
fn neither_a_restart_nor_an_addition_gives_a_failing_task_new_tries() {
    let needs = Needs { retries: 2, ..Needs::default() };
    let mut world = one_sweep([Agent::new(1)], vec![Task { flaw: Flaw::Fails, needs, ..Task::of(2.0) }]);
    world.at(Seconds(2.5), Event::Request(Request::Revise(0, Edit::Append(tasks(1, 0.1)))));
    world.at(Seconds(3.5), Event::Fault(Fault::Crash(None, Seconds(0.1))));
    world.at(Seconds(5.0), Event::Request(Request::Revise(0, Edit::Prepend(tasks(1, 0.1)))));
    world.run();
    assert_eq!(world.runs.iter().filter(|run| run.name == Name(0, 0)).count(), 3);
    assert_eq!(world.sweeps[0].states.snapshot().states, "1f2d");
}

#[test]
fn bad_tasks_do_not_ban_a_good_host() {
    let bad = Task { flaw: Flaw::Fails, ..Task::of(2.0) };
    let mut world = one_sweep([Agent::new(1), Agent::new(1)], [vec![bad; 16], tasks(40, 1.0)].concat());
    let mut trusts = Vec::new();
    for step in 1..120 {
        world.run_until(f64::from(step) * 0.5);
        trusts.extend([world.trust(0), world.trust(1)]);
    }
    assert!(trusts.iter().any(|trust| matches!(trust, Trust::Suspect(_))));
    assert!(!trusts.iter().any(|trust| matches!(trust, Trust::Quarantined { .. })));
    assert_eq!(world.sweeps[0].states.snapshot().states, "40d16f");
    assert!(world.runs_at(0).min(world.runs_at(1)) > 20);
}

#[test]
fn a_result_that_arrives_as_its_task_is_cancelled_frees_those_that_wait_for_it() {
    let mut world = one_sweep([Agent::new(1)], vec![Task::of(1.0), Task { after: vec![0], ..Task::of(1.0) }]);
    world.disk_full_until = Seconds(3.0);
    world.at(Seconds(2.0), Event::Request(Request::Cancel(0, vec![0])));
    world.run();
    assert_eq!(world.sweeps[0].states.snapshot().states, "2d");
}
