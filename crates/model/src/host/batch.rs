//! A batch system's queue as the user described it, and the work that waits for it.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Gpus, Seconds};

/// Short jobs are let in soonest, and most queues allow this much.
const USUAL_WALLTIME: Seconds = Seconds::HOUR;
/// The end of a job is kept for checkpoints, and for the time that the system counted before the job's script began.
const MARGIN_SHARE: f64 = 0.1;
const LONGEST_MARGIN: Seconds = Seconds(300.0);

/// The part of a wall time in which tasks run.
pub fn usable_walltime(walltime: Seconds) -> Seconds {
    walltime - (walltime * MARGIN_SHARE).min(LONGEST_MARGIN)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum BatchSystem {
    Slurm,
    #[display("HTCondor")]
    Condor,
    #[display("Grid Engine")]
    Sge,
    #[display("PBS")]
    Pbs,
}

/// Where pilot jobs are submitted, and what each asks for. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchQueue {
    pub system: BatchSystem,
    pub name: Option<String>,
    pub account: Option<String>,
    /// Without one, jobs are made long enough for their tasks.
    pub walltime: Option<Seconds>,
    pub cpus: u32,
    pub memory: Option<Bytes>,
    /// The most jobs that may be in the queue at once, running or not.
    pub jobs: u32,
    /// How long a job is kept that has nothing to do.
    pub idle: Seconds,
    /// Grid Engine's name for CPUs that share a node.
    pub parallel_environment: Option<String>,
    pub options: Vec<String>,
    /// Shell text that makes the system's commands work on the login host.
    pub setup: Option<String>,
    /// The GPUs of one job. It is left out if zero, as a queue's JSON is part of what identifies its host.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub gpus: u32,
    /// Whether HTCondor transfers jobs' files, as their nodes share no disk with the login host. By default the pool's
    /// machines show which it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<bool>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl BatchQueue {
    pub fn usual_walltime(&self) -> Seconds {
        self.walltime.unwrap_or(USUAL_WALLTIME)
    }

    pub fn memory_a_cpu(&self) -> Option<Bytes> {
        self.memory.map(|memory| Bytes(memory.0.div_ceil(self.cpus.max(1).into())))
    }
}

/// The CPUs, memory, GPUs and time that a task needs, or that a pilot job has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PilotSize {
    pub cpus: u32,
    /// The memory for each CPU, or zero if none was stated.
    pub memory_a_cpu: Bytes,
    pub time: Seconds,
    /// A job has whole ones.
    #[serde(default)]
    pub gpus: Gpus,
}

impl PilotSize {
    pub fn of_task(slots: u32, memory: Bytes, gpus: Gpus, time: Seconds) -> Self {
        Self { cpus: slots, memory_a_cpu: Bytes(memory.0 / u64::from(slots.max(1))), time, gpus }
    }

    pub fn holds(self, other: Self) -> bool {
        self.with(other) == self
    }

    /// The smallest size that holds both this one and `other`.
    pub fn with(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory_a_cpu: self.memory_a_cpu.max(other.memory_a_cpu),
            time: self.time.max(other.time),
            gpus: self.gpus.max(other.gpus),
        }
    }
}

/// Tasks that a batch host could start if it had the CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchBacklog {
    /// The slots that the tasks would take if all ran at once.
    pub slots: f64,
    /// The seconds of one slot that the tasks of known cost would take.
    pub work: Seconds,
    pub has_unknown_costs: bool,
    pub largest: PilotSize,
    /// The thousandths of a GPU that the tasks need for each slot, on average.
    #[serde(default)]
    pub gpus_a_slot: f64,
}

impl BatchBacklog {
    /// The backlog of `count` tasks that each need `size` to start, and should take `time`.
    pub fn of(count: f64, size: PilotSize, time: Option<Seconds>) -> Self {
        let slots = count * f64::from(size.cpus);
        let gpus_a_slot = f64::from(size.gpus.0) / f64::from(size.cpus.max(1));
        Self {
            slots,
            gpus_a_slot,
            work: time.unwrap_or_default() * slots,
            has_unknown_costs: time.is_none(),
            largest: size,
        }
    }

    pub fn and(self, other: Self) -> Self {
        let slots = self.slots + other.slots;
        let gpus = self.gpus_a_slot * self.slots + other.gpus_a_slot * other.slots;
        Self {
            slots,
            gpus_a_slot: if slots > 0.0 { gpus / slots } else { 0.0 },
            work: self.work + other.work,
            has_unknown_costs: self.has_unknown_costs || other.has_unknown_costs,
            largest: self.largest.with(other.largest),
        }
    }

    /// The same backlog, if at most `slots` slots may be used for it.
    pub fn within(self, slots: f64) -> Self {
        if slots > 0.0 { Self { slots: self.slots.min(slots), ..self } } else { Self::default() }
    }

    /// The backlog after a task that takes `slots` slots has started.
    pub fn less(self, slots: u32) -> Self {
        let left = self.slots - f64::from(slots);
        if left > 0.0 { Self { slots: left, work: self.work * (left / self.slots), ..self } } else { Self::default() }
    }

    /// How many of these CPUs the tasks could use, with only these GPUs beside them.
    pub fn slots_filled(&self, cpus: u32, gpus: Gpus) -> f64 {
        let cpus = f64::from(cpus);
        if self.gpus_a_slot > 0.0 { cpus.min(f64::from(gpus.0) / self.gpus_a_slot) } else { cpus }
    }

    pub fn is_empty(&self) -> bool {
        self.slots <= 0.0
    }
}
