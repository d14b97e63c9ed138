//! Telling the user of tasks that wait because an earlier attempt of theirs may still be running.

use std::sync::Arc;

use gleaner_model::{SweepId, TaskId};
use gleaner_scheduler::dispatch::Identify;

use crate::core::Core;
use crate::submit::version::SweepVersion;

/// Names the edition's tasks by their identities.
pub(crate) fn identify(edition: &SweepVersion) -> Identify {
    let identities = edition.identities.clone();
    Arc::new(move |task| blake3::Hash::from(identities.of(task)).to_string())
}

impl Core {
    /// It completes a sentence about the task. `None` unless an earlier attempt holds the task back.
    pub(crate) fn explain_fence(&self, sweep: SweepId, task: TaskId) -> Option<String> {
        let (station, lapse) = self.dispatcher.fenced_by(sweep, task)?;
        let name = self.station_name(station)?;
        Some(match lapse {
            Some(lapse) => format!(
                "may still be running on {name}, which is out of reach, and waits up to {} for that to end; \
                 if you know that nothing runs there, `gleaner host drain --now {name}` lets it go",
                lapse - self.clock()
            ),
            None => format!("waits for an earlier attempt on {name} to end"),
        })
    }

    /// The same in a whole sentence, for the first of the sweep's tasks that is held back.
    pub(crate) fn explain_fences(&self, sweep: SweepId) -> Option<String> {
        let task = self.dispatcher.fenced(sweep).next()?;
        let label = self.sweeps.get(&sweep)?.edition.sweep.task(task).label();
        Some(format!("{label} {}", self.explain_fence(sweep, task)?))
    }

    /// Tells whoever follows the sweep, once, as the wait can be long.
    pub(crate) fn tell_of_fences(&mut self, sweep: SweepId) {
        if self.sweeps.get(&sweep).is_some_and(|live| !live.has_told_of_fences)
            && let Some(note) = self.explain_fences(sweep)
            && let Some(live) = self.sweeps.get_mut(&sweep)
        {
            live.has_told_of_fences = true;
            self.note(sweep, note);
        }
    }
}
