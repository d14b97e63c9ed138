//! What the agent does for the warm interpreters of the Python package.
//!
//! Such an interpreter is started by one task and lent to later ones. It joins each task's process group, so it is sampled,
//! paused and ended with that task. But the task does not reap it, and it ends by itself after a few idle seconds.

use std::fs;
use std::path::{Path, PathBuf};

use gleaner_collectors::Process;
use gleaner_model::{Bytes, Seconds};
use gleaner_protocol::Order;

use crate::platform::processes::variable;

/// A task that may use a warm interpreter has this variable.
const WARM_VARIABLE: &str = "GLEANER_WARM";
/// Its value if the interpreter is also for the sweeps that follow.
const ACROSS_SWEEPS: &[u8] = b"across-sweeps";
/// This variable tells such a task where to write its [`LentUsage`].
pub(super) const USAGE_VARIABLE: &str = "GLEANER_USAGE";

/// What an interpreter has used for a task that does not reap it. Without this, the task's time would be taken for a wait
/// for owners, and its cost would be learned as next to nothing.
#[derive(Debug, Default, PartialEq)]
pub(super) struct LentUsage {
    pub(super) cpu: Seconds,
    pub(super) peak_memory: Bytes,
}

impl LentUsage {
    /// `None` if the task uses no warm interpreter.
    pub(super) fn file_of(order: &Order) -> Option<PathBuf> {
        let is_warm = order.env.iter().any(|(name, _)| name == WARM_VARIABLE);
        is_warm.then(|| Path::new(&order.folder).join("usage"))
    }

    /// Removes the file too, which would otherwise count as an undeclared output.
    pub(super) fn take(order: &Order) -> Self {
        let Some(file) = Self::file_of(order) else { return Self::default() };
        let text = fs::read_to_string(&file).unwrap_or_default();
        // This fails if the task has written none.
        fs::remove_file(&file).ok();
        Self::parse(&text).unwrap_or_default()
    }

    /// The text is microseconds of CPU time, a space, and bytes.
    fn parse(text: &str) -> Option<Self> {
        let (microseconds, bytes) = text.split_once(' ')?;
        let cpu = Seconds(microseconds.parse::<u64>().ok()? as f64 / 1e6);
        Some(Self { cpu, peak_memory: Bytes(bytes.parse().ok()?) })
    }
}

/// Whether the process keeps an interpreter for the next sweep, and so is no stray when one sweep ends.
pub(super) fn waits_for_next_sweep(process: &Process) -> bool {
    variable(process, WARM_VARIABLE).is_some_and(|value| value == ACROSS_SWEEPS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_two_whole_numbers() {
        assert_eq!(LentUsage::parse("1500000 4096"), Some(LentUsage { cpu: Seconds(1.5), peak_memory: Bytes(4096) }));
        for text in ["", "15", "-1 4096", "NaN 4096", "1 2 3"] {
            assert_eq!(LentUsage::parse(text), None, "{text}");
        }
    }
}
