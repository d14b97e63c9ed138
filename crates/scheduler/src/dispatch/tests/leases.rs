//! A task that allows no copies goes to another host only once its first cannot be running it.

use gleaner_model::{Certainty, Needs, Seconds};
use rand::RngExt;

use super::agent::Agent;
use super::driver::{Request, sweep_id, worker};
use super::faults::Fault;
use super::revisions::Edit;
use super::sweep::{Name, Sweep, Task};
use super::world::{Event, World};
use crate::tasks::TaskState;

const SHORTEST_LEASE: f64 = 900.0;

impl World {
    /// Gives hosts leases of an hour, and some tasks lengths that call for more than the shortest lease of their own.
    /// Then it keeps a host away for about as long, while its tasks may run over.
    pub(super) fn stretch(&mut self) {
        self.tick = Seconds(5.0);
        self.agents.iter_mut().for_each(|agent| agent.lease = Seconds::HOUR);
        for sweep in &mut self.sweeps {
            for task in sweep.tasks.iter_mut().take(4) {
                let length = self.random.random_range(100.0..700.0);
                task.cost.0 = length;
                task.takes = Seconds(length * self.random.random_range(0.5..3.0));
            }
            sweep.expand();
        }
        for _ in 0..3 {
            let agent = self.random.random_range(0..self.agents.len());
            let [from, length] = [1000.0, 3000.0].map(|most| Seconds(self.random.random_range(0.0..most)));
            self.at(from, Event::Fault(Fault::Cut(agent, length)));
            self.at(from + length * 0.1, Event::Fault(Fault::Crash(None, Seconds(1.0))));
        }
    }

    /// When the task that agent 0 began first was begun again.
    fn second_start(&self) -> Option<f64> {
        let first = self.runs.iter().find(|run| run.agent == 0).unwrap();
        self.runs.iter().find(|run| run.name == first.name && run.at > first.at).map(|run| run.at.0)
    }
}

fn two_hosts(tasks: Vec<Task>) -> World {
    let mut world = World::new(vec![Agent::new(1), Agent::new(1)], vec![Sweep::new([0, 1], tasks)]);
    world.tick = Seconds(2.0);
    world
}

fn switch_off(world: &mut World, time: f64) {
    world.at(Seconds(time), Event::Fault(Fault::Kill { agent: 0, downtime: Seconds::DAY * 2.0, keeps_results: false }));
}

#[test]
fn a_host_that_is_switched_off_holds_its_task_for_twice_its_expected_time_or_a_quarter_of_an_hour() {
    for (length, at, restarts, lease) in [
        (100.0, 50.0, false, SHORTEST_LEASE..SHORTEST_LEASE + 15.0),
        (100.0, 50.0, true, SHORTEST_LEASE..SHORTEST_LEASE + 30.0),
        (1500.0, 500.0, false, 2000.0..2620.0),
        (1500.0, 1400.0, false, SHORTEST_LEASE..SHORTEST_LEASE + 15.0),
    ] {
        let mut world = two_hosts(vec![Task::of(length); 2]);
        switch_off(&mut world, at);
        if restarts {
            world.at(Seconds(at + 10.0), Event::Fault(Fault::Crash(None, Seconds(1.0))));
        }
        world.run();
        let waited = world.second_start().unwrap() - at;
        assert!(lease.contains(&waited), "{waited} for a task of {length}, at {at}");
    }
}

#[test]
fn a_forecast_is_told_when_each_task_of_a_lost_host_will_be_free() {
    let mut world = two_hosts(vec![Task::of(1500.0); 4]);
    switch_off(&mut world, 500.0);
    let mut held_at = |time: f64| {
        world.run_until(time);
        let now = world.now;
        let held = world.dispatcher().running_forecast(sweep_id(0), |_| None, &[], now).unwrap().overheads.held;
        let mut ends = Vec::from_iter(held.iter().map(|held| (now + held.wait).0));
        ends.sort_by(f64::total_cmp);
        ends
    };
    assert_eq!(held_at(400.0), [0.0; 0]);
    // One task was running, and one was on standby behind it.
    let [running, standby] = held_at(1000.0)[..] else { panic!("two tasks are held") };
    assert!((2500.0..3120.0).contains(&running) && (5500.0..7020.0).contains(&standby), "{running} {standby}");
    world.run();
    assert!((0.0..30.0).contains(&(world.second_start().unwrap() - running.max(3000.0))));
}

#[test]
fn a_task_of_unknown_cost_has_its_hosts_whole_lease() {
    let needs = Needs { certainty: Certainty::Relative, ..Needs::default() };
    let mut world = two_hosts(vec![Task { needs, takes: Seconds(2000.0), ..Task::of(1.0) }; 2]);
    world.at(Seconds(10.0), Event::Fault(Fault::Freeze(Seconds(2500.0))));
    world.run();
    assert_eq!(world.runs.len(), 2);
}

#[test]
fn hosts_get_through_long_queues_while_the_service_sleeps() {
    let mut world = two_hosts(vec![Task::of(300.0); 20]);
    world.agents[0].slowness = 1.5;
    world.at(Seconds(20.0), Event::Fault(Fault::Freeze(Seconds(4600.0))));
    world.run();
    assert!(world.runs.len() == 20 && world.runs.iter().all(|run| run.at.0 < 4600.0));
}

#[test]
fn an_attempt_that_runs_far_over_is_ended_only_if_its_host_is_out_of_reach() {
    let second_start = |away: f64| {
        let mut world = two_hosts(vec![Task { takes: Seconds(2000.0), ..Task::of(10.0) }; 2]);
        world.at(Seconds(20.0), Event::Fault(Fault::Cut(0, Seconds(away))));
        world.run();
        world.second_start()
    };
    assert_eq!(second_start(1.0), None);
    assert!(second_start(3000.0).is_some());
}

#[test]
fn a_task_that_was_cancelled_out_of_reach_waits_for_its_host_even_after_a_restart() {
    let mut world = two_hosts(vec![Task::of(200.0); 2]);
    world.at(Seconds(10.0), Event::Fault(Fault::Cut(0, Seconds(100.0))));
    world.at(Seconds(20.0), Event::Request(Request::Cancel(0, vec![0, 1])));
    world.run_until(30.0);
    assert!(world.dispatcher().tasks(sweep_id(0)).is_none(), "the cancel waits for the host");
    world.at(Seconds(35.0), Event::Request(Request::Revise(0, Edit::Retry(vec![0, 1]))));
    world.at(Seconds(40.0), Event::Fault(Fault::Crash(None, Seconds(1.0))));
    world.run();
    assert!((110.0..125.0).contains(&world.second_start().unwrap()), "{:?}", world.second_start());
}

#[test]
fn a_host_is_given_up_on_the_users_word_only_once_it_has_failed_to_answer() {
    for is_off in [false, true] {
        let mut world = two_hosts(vec![Task::of(100.0); 2]);
        if is_off {
            switch_off(&mut world, 9.0);
        }
        world.at(Seconds(10.0), Event::Fault(Fault::Crash(None, Seconds(1.0))));
        world.run_until(11.0);
        let now = world.now;
        world.dispatcher().write_off(worker(0), true, now);
        assert!(world.dispatcher().all_assignments().all(|assignment| !assignment.is_written_off()));
        world.run();
        assert_eq!(world.second_start().is_some_and(|time| time < 110.0), is_off);
    }
}

#[test]
fn a_cancelled_task_keeps_its_checkpoint_while_the_others_go_on() {
    let needs = Needs { may_move: true, checkpoint_grace: Some(Seconds(2.0)), ..Needs::default() };
    let mut world = two_hosts(vec![Task { needs, ..Task::of(100.0) }; 2]);
    world.at(Seconds(50.0), Event::Request(Request::Cancel(0, vec![0])));
    world.run();
    // The virtual service halves what a task takes when it fetches its checkpoint.
    assert_eq!([0, 1].map(|number| world.task(Name(0, number)).takes.0), [50.0, 100.0]);
    assert_eq!([0, 1].map(|number| world.sweeps[0].state(number)), [TaskState::Cancelled, TaskState::Done]);
}

#[test]
fn a_starved_task_starts_elsewhere_only_when_its_attempt_has_ended() {
    let task = Task { needs: Needs { may_restart: true, ..Needs::default() }, ..Task::of(100.0) };
    let mut world = two_hosts(vec![task; 2]);
    world.agents[0].slowness = 1000.0;
    // Many attempts now take a while to end.
    world.noise = 0.5;
    world.run();
    assert!(world.second_start().is_some() && world.now.0 < 400.0, "{}", world.now);
}
