//! Why an attempt ended.
//!
//! An agent reports an [`EndReason`], the scheduler makes it more exact, and the store keeps it. Retries, quarantine and
//! what users are shown all follow from it through the methods here.

use derive_more::{Display, FromStr};
use serde::{Deserialize, Serialize};

/// Why an attempt ended. The names, in lower case, are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, FromStr, Serialize, Deserialize)]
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
}

impl EndReason {
    /// The reasons that users see as a failure of the attempt.
    pub const FAILURES: [Self; 3] = [Self::Failed, Self::Refused, Self::Unrunnable];

    pub fn is_failure(self) -> bool {
        Self::FAILURES.contains(&self)
    }

    /// Whether the attempt counts against its task's `retries`.
    pub fn uses_retry(self) -> bool {
        use EndReason::*;
        match self {
            Failed | Unrunnable => true,
            Succeeded | Refused | Evicted | Checkpointed | Lost | Superseded | Cancelled | Dropped => false,
        }
    }

    /// Whether the attempt counts towards a quarantine of its host. A refusal does not, as it costs next to no time
    /// and the scheduler already keeps the program away from a host that refuses it.
    pub fn counts_against_host(self) -> bool {
        use EndReason::*;
        match self {
            Failed => true,
            Succeeded | Refused | Unrunnable | Evicted | Checkpointed | Lost | Superseded | Cancelled | Dropped => {
                false
            }
        }
    }

    /// Whether the attempt was made to leave its host, so that its task is better off on another.
    pub fn is_eviction(self) -> bool {
        matches!(self, Self::Evicted | Self::Checkpointed)
    }

    /// Whether the attempt left outputs or a checkpoint, which have to be fetched before it is closed.
    pub fn has_files_to_collect(self) -> bool {
        matches!(self, Self::Succeeded | Self::Checkpointed)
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
    use super::EndReason::*;

    #[test]
    fn the_stored_names_do_not_change() {
        let reasons = [Succeeded, Failed, Refused, Unrunnable, Evicted, Checkpointed, Lost, Superseded, Cancelled];
        let names = "succeeded failed refused unrunnable evicted checkpointed lost superseded cancelled";
        for (reason, name) in reasons.into_iter().zip(names.split(' ')) {
            assert_eq!(reason.to_string(), name);
            assert_eq!(name.parse(), Ok(reason));
        }
    }
}
