//! Reading sweeps back from the store, after a restart or after their end.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::TaskId;
use gleaner_scheduler::dispatch::{Outcome, Standing, Standings};
use gleaner_spec::Sweep;
use gleaner_store::{Description, Store, StoreError, SweepRecord};

use crate::ServiceError;
use crate::data::inputs::Snapshot;

/// Loads a stored sweep again. Also returns the description that it was made from.
pub(crate) fn reload(record: &SweepRecord, store: &Store) -> Result<(Arc<Sweep>, Description<Snapshot>), ServiceError> {
    let mut description = store.sweeps().description(record.id)?;
    let sweep = description.source.load(&description.environment)?;
    match sweep.workload.len() == record.tasks {
        true => Ok((sweep.into(), description)),
        false => {
            Err(store.damaged(format!("the sweep {} no longer has its {} tasks", record.name, record.tasks)).into())
        }
    }
}

/// The stored states of a sweep's tasks, and how often each has failed. Which tasks are blocked may have to be worked out again.
pub(crate) fn stored_standings(
    record: &SweepRecord,
    store: &Store,
) -> Result<(Standings, BTreeMap<TaskId, u32>), StoreError> {
    let (encoded, last) = store.sweeps().standings(record.id)?;
    let mut failures = BTreeMap::new();
    let mut standings = Standings::decode(&encoded, record.tasks)
        .ok_or_else(|| store.damaged(format!("the tasks of the sweep {} do not add up", record.name)))?;
    for (task, outcome) in store.attempts().outcomes(record.id, last)? {
        match outcome {
            Outcome::Done => standings.set(task, Standing::Done),
            Outcome::Failed => standings.set(task, Standing::Failed),
            Outcome::Retried => *failures.entry(task).or_default() += 1,
            _ => {}
        }
    }
    Ok((standings, failures))
}
