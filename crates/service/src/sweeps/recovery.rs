//! Loading a stored sweep again, after a restart or after its end.

use std::sync::Arc;

use gleaner_spec::Sweep;
use gleaner_store::{Description, Store, SweepRecord};

use crate::ServiceError;
use crate::data::inputs::InputSnapshot;

/// Loads a stored sweep again. Also returns the description that it was made from.
pub(crate) fn reload(
    record: &SweepRecord,
    store: &Store,
) -> Result<(Arc<Sweep>, Description<InputSnapshot>), ServiceError> {
    let mut description = store.sweeps().description(record.id)?;
    let sweep = description.source.load(&description.environment)?;
    let numbering = store.sweeps().numbering(record)?;
    if sweep.workload.len() != record.tasks || !numbering.fits(record.tasks) {
        return Err(store
            .damaged(format!("the sweep {} no longer has its {} tasks", record.name, record.tasks))
            .into());
    }
    Ok((Arc::new(sweep).numbered(numbering), description))
}
