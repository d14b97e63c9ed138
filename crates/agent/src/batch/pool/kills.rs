//! The tasks whose jobs were killed under them: what they need the next time, and when to give up on them.
//!
//! A kill takes all of a job's tasks, and does not say which one caused it. So a task fails only for a job that it had to
//! itself, and one that has been killed too often beside others gets such a job next.

use std::collections::BTreeMap;

use gleaner_model::{Bytes, PilotSize, SweepId};
use gleaner_protocol::Order;

use crate::batch::dialects::{Kill, KillCause};

/// The least memory for each CPU that is asked for after a kill, and what a job is taken to have had if nobody says.
const MODEST_MEMORY: Bytes = Bytes(1 << 30);
/// A task is given up after so many kills. An unexplained one may be a pre-emption, which is no fault of the task.
const MOST_FOR_MEMORY: u32 = 4;
const MOST_FOR_TIME: u32 = 3;
const MOST_UNEXPLAINED: u32 = 10;

pub(super) struct KillHistory {
    /// The user has said how much memory a job has, so jobs do not grow.
    is_memory_fixed: bool,
    /// By sweep, task and declared memory, so that a task which is given more starts afresh.
    tasks: BTreeMap<(SweepId, u64, Bytes), KilledTask>,
}

struct KilledTask {
    /// How many jobs were killed under the task for the cause of the latest.
    kills: u32,
    latest: Kill,
    /// The latest job, and whether it ran no other task.
    job: PilotSize,
    was_alone: bool,
    /// The memory for each CPU that the task's next job must have.
    memory_a_cpu: Bytes,
    /// Why no job can have more memory than the latest.
    ceiling: Option<String>,
}

impl KilledTask {
    fn is_spent(&self) -> bool {
        match self.latest.cause {
            KillCause::Memory => self.ceiling.is_some() || self.kills >= MOST_FOR_MEMORY,
            KillCause::Time => self.kills >= MOST_FOR_TIME,
            KillCause::Preemption | KillCause::Unknown => self.kills >= MOST_UNEXPLAINED,
        }
    }

    fn is_given_up(&self) -> bool {
        self.is_spent() && self.was_alone
    }
}

fn key(order: &Order) -> (SweepId, u64, Bytes) {
    (order.sweep, order.task_key(), order.memory)
}

impl KillHistory {
    pub(super) fn new(is_memory_fixed: bool) -> Self {
        Self { is_memory_fixed, tasks: BTreeMap::new() }
    }

    /// Notes that the task lost its work in a job of that size.
    pub(super) fn note(&mut self, order: &Order, kill: &Kill, job: PilotSize, was_alone: bool) {
        if kill.cause == KillCause::Preemption {
            return;
        }
        let before = self.tasks.remove(&key(order));
        let kills = 1 + before.as_ref().filter(|it| it.latest.cause == kill.cause).map_or(0, |it| it.kills);
        let (memory_a_cpu, ceiling) = before.map(|it| (it.memory_a_cpu, it.ceiling)).unwrap_or_default();
        let ceiling = ceiling.or_else(|| self.is_memory_fixed.then(|| "raise the queue's `memory`".into()));
        let mut task = KilledTask { kills, latest: kill.clone(), job, was_alone, memory_a_cpu, ceiling };
        if kill.cause == KillCause::Memory && !task.is_spent() {
            let had = if job.memory_a_cpu.0 > 0 { job.memory_a_cpu } else { MODEST_MEMORY };
            task.memory_a_cpu = Bytes(had.0.saturating_mul(2)).max(MODEST_MEMORY);
        }
        self.tasks.insert(key(order), task);
    }

    /// Notes that the batch system will not run a job of that size. Says whether kills had made it so large.
    pub(super) fn note_refusal(&mut self, refused: PilotSize, said: &str) -> bool {
        let mut has_grown = false;
        for task in self.tasks.values_mut().filter(|task| !task.is_given_up()) {
            if task.memory_a_cpu > task.job.memory_a_cpu && task.memory_a_cpu >= refused.memory_a_cpu {
                task.memory_a_cpu = task.job.memory_a_cpu;
                task.ceiling = Some(format!("give it a queue with more memory, since {said}"));
                has_grown = true;
            }
        }
        has_grown
    }

    /// A key is a hash of the task's command, which is not worth making for each waiting order while no job was killed.
    fn get(&self, order: &Order) -> Option<&KilledTask> {
        if self.tasks.is_empty() { None } else { self.tasks.get(&key(order)) }
    }

    pub(super) fn memory_a_cpu(&self, order: &Order) -> Bytes {
        self.get(order).filter(|task| !task.is_given_up()).map_or(Bytes(0), |task| task.memory_a_cpu)
    }

    /// The memory for each CPU with which a job could hold any of these tasks.
    pub(super) fn most_memory_a_cpu(&self) -> Bytes {
        self.tasks.values().filter(|task| !task.is_given_up()).map(|task| task.memory_a_cpu).max().unwrap_or_default()
    }

    pub(super) fn needs_whole_job(&self, order: &Order) -> bool {
        self.get(order).is_some_and(KilledTask::is_spent)
    }

    /// Why the task is not to be tried again, if it is not.
    pub(super) fn objection(&self, order: &Order) -> Option<String> {
        let task = self.get(order).filter(|task| task.is_given_up())?;
        let memory = Bytes(task.job.memory_a_cpu.0.saturating_mul(task.job.cpus.into()));
        let had = if memory.0 > 0 { format!("{memory} and {}", task.job.time) } else { task.job.time.to_string() };
        let advice = match task.latest.cause {
            KillCause::Memory => task.ceiling.as_deref().unwrap_or("give the task a `memory` that is enough"),
            KillCause::Time => "set `walltime` to what the site allows, and give the task a `checkpoint`",
            KillCause::Preemption | KillCause::Unknown => {
                "ask the site why, or give the task more `memory` or a `checkpoint`"
            }
        };
        let jobs = if task.kills == 1 { "its pilot job".into() } else { format!("{} pilot jobs in turn", task.kills) };
        Some(format!("it lost its work in {jobs}; the last had {had} for it alone, and {}; {advice}", task.latest))
    }

    pub(super) fn forget(&mut self, sweep: SweepId) {
        self.tasks.retain(|task, _| task.0 != sweep);
    }
}
