//! What goes wrong, and the worlds that a seed gives.

use gleaner_model::{EndReason, Needs, Seconds};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};

use super::agent::Agent;
use super::driver::{Notice, Report, Request};
use super::revisions::Edit;
use super::sweep::{Flaw, Sweep, Task};
use super::world::{Event, World};
use crate::dispatch::Command;
use crate::fairshare::{Preemption, Quota, Reservation, SharePolicy};
use crate::policies::POLICIES;

/// A little more than tasks that may be copied wait for their host.
const LEASE: Seconds = Seconds(22.0);
const FOR_GOOD: Seconds = Seconds::DAY;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// With no point, at once.
    Crash(Option<CrashPoint>, Seconds),
    Freeze(Seconds),
    Cut(usize, Seconds),
    Kill {
        agent: usize,
        downtime: Seconds,
        keeps_results: bool,
    },
    Close(usize, Seconds),
    Open(usize),
    /// Its owner needs the memory.
    Evict(usize),
    FillDisk(Seconds),
    /// An owner begins or stops using this GPU of that agent.
    UseGpu(usize, u32, bool),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CrashPoint {
    BeforeStoring,
    AfterPublishing,
    BeforeSending,
}

impl CrashPoint {
    pub(super) fn strikes(self, command: &Command) -> bool {
        self != Self::AfterPublishing
            || matches!(command, Command::Close(_, _, end) if end.reason == EndReason::Succeeded)
    }
}

impl World {
    pub(super) fn inflict(&mut self, fault: Fault) {
        let now = self.now;
        match (fault, &mut self.service) {
            (Fault::Crash(Some(point), downtime), Some(service)) => service.doom = Some((point, downtime)),
            (Fault::Crash(None, downtime), Some(_)) => self.crash(downtime),
            (Fault::Freeze(length), Some(service)) if service.frozen_until < now => {
                service.frozen_until = now + length;
                self.remind(length, Notice::Thawed);
                (0..self.agents.len()).for_each(|agent| self.fall_silent(agent));
            }
            (Fault::Crash(..) | Fault::Freeze(_), _) => {}
            (Fault::Cut(agent, length), _) => {
                self.agents[agent].away_until = self.agents[agent].away_until.max(now + length);
                self.cut(agent);
            }
            (Fault::Kill { agent, downtime, keeps_results }, _) => {
                self.agents[agent].lose(keeps_results);
                self.inflict(Fault::Cut(agent, downtime));
            }
            (Fault::Close(agent, length), _) => {
                self.set_closed(agent, true);
                self.after(length, Event::Fault(Fault::Open(agent)));
            }
            (Fault::Open(agent), _) => self.set_closed(agent, false),
            (Fault::Evict(agent), _) => {
                let running = Vec::from_iter(self.agents[agent].running().map(|(id, _)| id));
                running.into_iter().for_each(|id| self.evict(agent, id));
                self.work(agent);
            }
            (Fault::UseGpu(agent, gpu, is_used), _) => self.use_gpu(agent, gpu, is_used),
            (Fault::FillDisk(length), _) => self.disk_full_until = now + length,
        }
    }

    fn set_closed(&mut self, agent: usize, is_closed: bool) {
        self.agents[agent].is_closed = is_closed;
        self.report(agent, Report::Closed(is_closed));
        self.work(agent);
    }
}

/// Each has all that those before it have.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum FaultMix {
    /// The service crashes and freezes.
    Outages,
    /// Connections, hosts, disks and tasks fail.
    Failures,
    /// Users pause and cancel sweeps, retry tasks, and add and remove tasks and hosts.
    Everything,
    /// Sweeps have terms, which change, and hosts are reserved.
    Rivalry,
}

impl FaultMix {
    /// Agent 0 can run any task of any sweep, and always comes back.
    pub(super) fn world(self, seed: u64) -> World {
        let mut dice = Dice { random: Random::seed_from_u64(seed), mix: self };
        let agents = Vec::from_iter((0..dice.random.random_range(1..=4)).map(|index| dice.agent(index == 0)));
        let sweeps = (0..dice.pick(if self == Self::Rivalry { &[2, 3, 4] } else { &[1, 1, 2, 3] }))
            .map(|_| dice.sweep(agents.len()))
            .collect();
        let mut world = World::new(agents, sweeps);
        world.noise = dice.pick(&[0.0, 0.05, 0.2]);
        if self == Self::Rivalry {
            world.accounts.push(("lab".into(), dice.terms().quota));
            world.sweeps.iter_mut().for_each(|sweep| sweep.terms = dice.terms());
            world.agents.iter_mut().for_each(|agent| agent.reservations.push(dice.reservation()));
        }
        // Faults come in bursts, so that one meets the recovery from another.
        let mut time = Seconds::ZERO;
        for _ in 0..dice.random.random_range(4..40) {
            time += dice.time(&[0.05, 0.5, 1.0, 4.0]);
            let event = dice.mishap(&world);
            world.at(time, event);
        }
        world.random = dice.random;
        world
    }
}

struct Dice {
    random: Random,
    mix: FaultMix,
}

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    /// Within half of one of those.
    fn time(&mut self, scales: &[f64]) -> Seconds {
        Seconds(self.pick(scales) * self.random.random_range(0.5..1.5))
    }

    fn fails(&mut self, chance: f64) -> bool {
        self.mix > FaultMix::Outages && self.random.random_bool(chance)
    }

    fn agent(&mut self, is_sound: bool) -> Agent {
        Agent {
            latency: self.time(&[0.001, 0.025, 0.05]),
            lease: if self.mix == FaultMix::Outages { FOR_GOOD } else { LEASE },
            slowness: self.pick(&[1.0, 1.0, 1.0, 5.0]),
            works_alone: !self.fails(0.1),
            defect: (!is_sound && self.fails(0.2))
                .then(|| self.pick(&[EndReason::Failed, EndReason::Failed, EndReason::Refused])),
            ..Agent::new(self.random.random_range(1 + u32::from(is_sound)..=3))
        }
    }

    fn sweep(&mut self, agents: usize) -> Sweep {
        let mut own = Vec::from_iter((0..agents).filter(|&agent| agent == 0 || self.random.random_bool(0.8)));
        let turn = self.random.random_range(0..own.len());
        own.rotate_left(turn);
        let (count, scales): (usize, &[f64]) =
            self.pick(&[(8, &[2.0, 8.0][..]), (24, &[0.3, 2.0]), (48, &[0.05, 0.1, 0.5])]);
        let (is_plain, count) = (self.random.random_bool(0.5), self.random.random_range(count / 2..=count));
        let tasks = (0..count).map(|number| self.task(if is_plain { 0 } else { number }, scales)).collect();
        let policy = if self.random.random_bool(0.5) { POLICIES[0] } else { self.pick(&POLICIES) };
        Sweep { limit: self.pick(&[2, 3, 3]), policy, ..Sweep::new(own, tasks) }
    }

    fn terms(&mut self) -> SharePolicy {
        SharePolicy {
            priority: self.pick(&[0, 0, 1]),
            quota: Quota { share: self.pick(&[1.0, 3.0]), limit: self.pick(&[None, None, Some(1), Some(3)]) },
            account: self.pick(&[None, Some("lab")]).map(String::from),
            preemption: self.pick(&[None, None, Some(Preemption::Suspend), Some(Preemption::Evict)]),
        }
    }

    fn reservation(&mut self) -> Reservation {
        let (from, account) = (self.time(&[2.0, 20.0]), self.terms().account);
        Reservation { from, until: from + self.time(&[1.0, 10.0]), sweep: None, account }
    }

    /// It may wait for some of the first `earlier` tasks.
    fn task(&mut self, earlier: usize, scales: &[f64]) -> Task {
        let flaw =
            if self.fails(0.12) { self.pick(&[Flaw::FailsOnce, Flaw::Fails, Flaw::LacksOutput]) } else { Flaw::None };
        let replicate = self.pick(&[Some(true), None, None, Some(false)]);
        let may_move = self.fails(0.2);
        let needs = Needs {
            cpus: self.pick(&[1, 1, 1, 1, 1, 2]),
            retries: self.pick(&[0, 0, 1, 3]).max(u32::from(flaw == Flaw::FailsOnce)),
            may_copy: replicate == Some(true),
            may_restart: replicate.is_none(),
            may_move,
            checkpoint_grace: may_move.then_some(Seconds(2.0)),
            ..Needs::default()
        };
        let after = (0..earlier).filter(|_| self.random.random_bool(0.5 / earlier as f64)).collect();
        let task = Task::of(self.time(scales).0);
        Task { takes: task.takes * self.pick(&[1.0, 1.0, 1.0, 3.0]), needs, after, flaw, ..task }
    }

    /// Tasks to add to a sweep that began with so many.
    fn more_tasks(&mut self, earlier: usize) -> Vec<Task> {
        (0..3).map(|_| self.task(earlier, &[0.1, 2.0])).collect()
    }

    /// The numbers of about one of those shares of so many tasks.
    fn some_of(&mut self, tasks: usize, shares: &[f64]) -> Vec<usize> {
        let share = self.pick(shares);
        (0..tasks).filter(|_| self.random.random_bool(share)).collect()
    }

    fn mishap(&mut self, world: &World) -> Event {
        use CrashPoint::{AfterPublishing, BeforeSending, BeforeStoring};
        let (agent, sweep) =
            (self.random.random_range(0..world.agents.len()), self.random.random_range(0..world.sweeps.len()));
        let (tasks, length) = (world.sweeps[sweep].tasks.len(), self.time(&[0.2, 0.2, 2.0, 5.0, 20.0]));
        let point = self.pick(&[None, Some(BeforeStoring), Some(AfterPublishing), Some(BeforeSending)]);
        let kinds = match self.mix {
            FaultMix::Outages => 3,
            FaultMix::Failures => 11,
            FaultMix::Everything => 22,
            FaultMix::Rivalry => 25,
        };
        let fault = match self.random.random_range(0..kinds) {
            0 | 1 => Fault::Crash(point, length),
            2 => Fault::Freeze(length),
            3..=5 => Fault::Cut(agent, length),
            6 if agent > 0 && self.fails(0.4) => Fault::Cut(agent, FOR_GOOD),
            6 | 7 => Fault::Kill { agent, downtime: length, keeps_results: self.random.random_bool(0.5) },
            8 => Fault::Close(agent, length),
            9 => Fault::Evict(agent),
            10 => Fault::FillDisk(length),
            kind => {
                return Event::Request(match kind {
                    11 => Request::Pause(sweep, length),
                    12 | 13 => Request::Cancel(sweep, self.some_of(tasks, &[0.2, 0.5, 1.0])),
                    14 | 15 => Request::Revise(sweep, Edit::Retry(self.some_of(tasks, &[0.5, 1.0]))),
                    16 | 17 => Request::Revise(sweep, Edit::Append(self.more_tasks(tasks))),
                    18 => Request::Revise(sweep, Edit::Prepend(self.more_tasks(tasks))),
                    19 => Request::Revise(sweep, Edit::Remove(self.some_of(tasks, &[0.1, 0.3]))),
                    20 => Request::Revise(sweep, Edit::ToggleHost(agent)),
                    21 => Request::Drain(agent),
                    _ => Request::Terms(sweep, self.terms()),
                });
            }
        };
        Event::Fault(fault)
    }
}
