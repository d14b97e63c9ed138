//! Why an attempt ended.
//!
//! An agent reports an [`EndReason`], the scheduler makes it more exact, and the store keeps it. Retries, quarantine and
//! what users are shown all follow from it through the methods here. Their matches name every reason, so that the
//! compiler asks what a new one means.

use derive_more::{Display, FromStr};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use self::EndReason::*;

/// Why an attempt ended. The names, in lower case, are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromStr, VariantArray, Serialize, Deserialize)]
#[display(rename_all = "lowercase")]
pub enum EndReason {
    /// The task exited with 0 and wrote its outputs.
    Succeeded,
    /// The task ran and gave no result, as with an exit code other than 0, a timeout or a missing output.
    Failed,
    /// The host could not run the task, as when the program is missing there. Another host may be able to.
    Refused,
    /// The host refused the task, and no other host was left to try.
    Unrunnable,
    /// The attempt had to leave its host, for an owner or for another sweep, and saved nothing.
    Evicted,
    /// The attempt had to leave its host, and saved a checkpoint first.
    Checkpointed,
    /// The attempt was stopped, or went away with its host, through no fault of the task.
    Lost,
    /// Another attempt of the same task had won, or was sure to.
    Superseded,
    /// The task was no longer wanted.
    Cancelled,
    /// The attempt never began. Such an end is not stored.
    Dropped,
    /// The attempt's chunk is finished and its output kept, but its task has other chunks left.
    ChunkDone,
}

/// Who is to blame for an attempt that users see as failed.
#[derive(Clone, Copy, PartialEq)]
enum Blame {
    /// The attempt uses one of its task's `retries`.
    Task,
    /// The attempt uses a retry, and counts towards a quarantine of its host too.
    TaskOrHost,
    /// The attempt counts against neither. A refusal costs next to no time, and the scheduler already keeps the program
    /// away from a host that refuses it.
    Neither,
}

impl EndReason {
    /// `None` unless the attempt failed.
    fn blame(self) -> Option<Blame> {
        match self {
            Failed => Some(Blame::TaskOrHost),
            Unrunnable => Some(Blame::Task),
            Refused => Some(Blame::Neither),
            Succeeded | Evicted | Checkpointed | Lost | Superseded | Cancelled | Dropped | ChunkDone => None,
        }
    }

    /// The reasons that users see as a failure of the attempt.
    pub fn failures() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied().filter(|reason| reason.is_failure())
    }

    pub fn is_failure(self) -> bool {
        self.blame().is_some()
    }

    /// Whether the attempt counts against its task's `retries`.
    pub fn uses_retry(self) -> bool {
        matches!(self.blame(), Some(Blame::Task | Blame::TaskOrHost))
    }

    /// Whether the attempt counts towards a quarantine of its host.
    pub fn counts_against_host(self) -> bool {
        self.blame() == Some(Blame::TaskOrHost)
    }

    /// Whether the attempt was made to leave its host, so that its task is better off on another.
    pub fn is_eviction(self) -> bool {
        match self {
            Evicted | Checkpointed => true,
            Succeeded | Failed | Refused | Unrunnable | Lost | Superseded | Cancelled | Dropped | ChunkDone => false,
        }
    }

    /// Whether the attempt left outputs or a checkpoint, which have to be fetched before it is closed.
    pub fn has_files_to_collect(self) -> bool {
        match self {
            Succeeded | Checkpointed => true,
            Failed | Refused | Unrunnable | Evicted | Lost | Superseded | Cancelled | Dropped | ChunkDone => false,
        }
    }
}

/// An attempt's end as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptEnd {
    pub reason: EndReason,
    /// Whether the attempt used its task's last try, so that the task failed.
    pub was_last_try: bool,
}

impl From<EndReason> for AttemptEnd {
    fn from(reason: EndReason) -> Self {
        Self { reason, was_last_try: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_names_do_not_change() {
        let names = Vec::from_iter(EndReason::VARIANTS.iter().map(EndReason::to_string));
        let stored =
            "succeeded failed refused unrunnable evicted checkpointed lost superseded cancelled dropped chunkdone";
        assert_eq!(names.join(" "), stored);
        for (name, &reason) in names.iter().zip(EndReason::VARIANTS) {
            assert_eq!(name.parse(), Ok(reason));
        }
    }
}
