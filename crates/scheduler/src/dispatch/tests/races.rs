//! Orders of events that are too rare for seeds to meet. The world leads up to each, and then it is played by hand.

use gleaner_model::{AttemptId, EndReason, Instruction, Needs, Phase, Urgency};

use super::agent::Agent;
use super::driver::sweep_id;
use super::sweep::{Sweep, Task};
use super::world::World;
use crate::dispatch::{Assignment, Command, Stage};

fn one_task_on_two_hosts() -> World {
    let task = Task { needs: Needs { may_copy: true, ..Needs::default() }, ..Task::of(100.0) };
    World::new(vec![Agent::new(1), Agent::new(1)], vec![Sweep::new([0, 1], vec![task])])
}

impl World {
    fn wait_for(&mut self, which: impl Fn(&Assignment) -> bool) -> (AttemptId, Assignment) {
        loop {
            assert!(self.now.0 < 100.0);
            self.step();
            if let Some((id, assignment)) =
                self.dispatcher().assignments_of(sweep_id(0)).find(|(_, assignment)| which(assignment))
            {
                return (id, *assignment);
            }
        }
    }
}

#[test]
fn an_attempt_that_was_written_off_may_finish_before_it_is_recalled() {
    let mut world = one_task_on_two_hosts();
    let (id, Assignment { worker, .. }) =
        world.wait_for(|assignment| assignment.stage == Stage::Queued && assignment.urgency == Urgency::Now);
    let (now, dispatcher) = (world.now, world.dispatcher());
    dispatcher.handle_disconnect(worker, now);
    dispatcher.write_off(worker, false, now);
    dispatcher.handle_connect(worker, &[(id, Phase::Queued(Urgency::Now))].into(), true, now);
    dispatcher.handle_phase(id, Phase::Ended(EndReason::Succeeded), now);
    let commands = dispatcher.poll(now);
    assert!(matches!(commands[..], [Command::Tell(_, Instruction::Recall(_)), Command::Collect(_)]), "{commands:?}");
}

#[test]
fn a_loser_that_finishes_before_it_is_stopped_outweighs_its_rivals_failure() {
    let mut world = one_task_on_two_hosts();
    let (loser, Assignment { host, .. }) = world.wait_for(|assignment| assignment.stage == Stage::Running);
    world.agents[host.index()].slowness = 1000.0;
    world.wait_for(|assignment| assignment.instruction == Some(Instruction::Stop(loser)));
    let (rival, _) = world.dispatcher().assignments_of(sweep_id(0)).find(|&(id, _)| id != loser).unwrap();
    let (now, dispatcher) = (world.now, world.dispatcher());
    dispatcher.handle_staged(rival, Ok(()), now);
    dispatcher.handle_phase(rival, Phase::Running, now);
    dispatcher.handle_phase(loser, Phase::Ended(EndReason::Succeeded), now);
    dispatcher.handle_phase(rival, Phase::Ended(EndReason::Failed), now);
    assert_eq!(dispatcher.tasks(sweep_id(0)).unwrap().open_count(), 1);
    assert!(!dispatcher.poll(now).iter().any(|command| matches!(command, Command::Stage(_))));
}
