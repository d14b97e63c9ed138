//! What happened in a simulated run.

use std::collections::BTreeSet;

use gleaner_model::{Bytes, Chunk, EndReason, HostId, Seconds, TaskId, Work};

#[derive(Clone, Debug, Default)]
pub struct SimulationLog {
    /// When the last task's outputs were back.
    pub makespan: Seconds,
    /// The attempts in the order in which they ended, if they were asked for.
    pub attempts: Option<Vec<SimulatedAttempt>>,
    pub hosts: BTreeSet<HostId>,
    /// The work of the attempts that served a purpose, and of the others.
    pub useful: Work,
    pub wasted: Work,
    pub lost: usize,
    /// How many chunks of splits were finished.
    pub chunks: usize,
    pub moved: Bytes,
    /// Tasks that never finished, as when hosts fail too often.
    pub unfinished: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SimulatedAttempt {
    pub task: TaskId,
    pub chunk: Option<Chunk>,
    pub host: HostId,
    pub slot: u32,
    /// The start and end of the attempt's process, so without the time for moving files.
    pub start: Seconds,
    pub end: Seconds,
    pub outcome: SimulatedOutcome,
}

/// How a simulated attempt ended, in the words of `gleaner simulate`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SimulatedOutcome {
    Done,
    Cancelled,
    /// The attempt's host failed.
    Lost,
    /// The attempt saved a checkpoint, from which the task went on elsewhere.
    Moved,
    /// The attempt was starved, and its task began again elsewhere.
    Stopped,
    /// The attempt ran only to save a transfer.
    Duplicate,
}

impl From<EndReason> for SimulatedOutcome {
    fn from(reason: EndReason) -> Self {
        match reason {
            EndReason::Succeeded | EndReason::ChunkDone => Self::Done,
            EndReason::Superseded | EndReason::Cancelled => Self::Cancelled,
            EndReason::Checkpointed => Self::Moved,
            EndReason::Evicted => Self::Stopped,
            // Only a forecast has tasks fail, and it lists no attempts. So these have ended with their hosts.
            EndReason::Lost | EndReason::Dropped | EndReason::Failed | EndReason::Refused | EndReason::Unrunnable => {
                Self::Lost
            }
        }
    }
}

impl SimulationLog {
    pub(super) fn note(&mut self, entry: SimulatedAttempt, work: Work, now: Seconds) {
        if let Some(attempts) = &mut self.attempts {
            attempts.push(entry);
        }
        self.hosts.insert(entry.host);
        self.lost += usize::from(entry.outcome == SimulatedOutcome::Lost);
        match entry.outcome {
            SimulatedOutcome::Done => {
                self.useful += work;
                self.chunks += usize::from(entry.chunk.is_some());
                self.makespan = now;
            }
            SimulatedOutcome::Moved | SimulatedOutcome::Duplicate => self.useful += work,
            SimulatedOutcome::Cancelled | SimulatedOutcome::Stopped | SimulatedOutcome::Lost => self.wasted += work,
        }
    }

    /// Wasted work as a share of the useful.
    pub fn waste(&self) -> f64 {
        if self.useful.0 > 0.0 { self.wasted / self.useful } else { 0.0 }
    }
}
