//! Loading a stored sweep again, after a restart or after its end.

use std::sync::Arc;

use gleaner_model::SweepId;
use gleaner_scheduler::tasks::TaskStates;
use gleaner_spec::Sweep;
use gleaner_store::{Description, Store, StoredSweep, SweepRecord};

use crate::ServiceError;
use crate::data::inputs::InputSnapshot;

/// A sweep as of one commit, with the description that it was made from.
pub(crate) struct Reloaded {
    pub(crate) record: SweepRecord,
    pub(crate) sweep: Arc<Sweep>,
    pub(crate) states: TaskStates,
    pub(crate) description: Description<InputSnapshot>,
}

pub(crate) fn reload(id: SweepId, store: &Store) -> Result<Reloaded, ServiceError> {
    let StoredSweep { record, mut description, numbering, states } =
        store.sweeps().whole(id)?.ok_or_else(ServiceError::sweep_is_forgotten)?;
    let sweep = description.source.load(&description.environment)?;
    if sweep.workload.len() != record.tasks {
        return Err(store
            .damaged(format!("the sweep {} no longer has its {} tasks", record.name, record.tasks))
            .into());
    }
    let sweep = Arc::new(sweep).numbered(numbering).overridden(&record.overrides);
    Ok(Reloaded { record, sweep, states, description })
}
