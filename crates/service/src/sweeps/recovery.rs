//! Reading sweeps back from the store, after a restart or after their end.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{HostId, TaskId};
use gleaner_scheduler::dispatch::{Outcome, Standing, Standings};
use gleaner_spec::Sweep;
use gleaner_store::{Description, Flaws, Store, StoreError, SweepEnd, SweepRecord};

use crate::core::Core;
use crate::data::inputs::{Inputs, Snapshot};
use crate::data::parking;
use crate::data::scratch::Scratch;
use crate::queries::status::stored_status;
use crate::submit::version::{Loaded, SweepVersion};
use crate::sweeps::notify::Occasion;
use crate::{ServiceError, now};

/// With the description that it was made from.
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

/// With how often each open task has failed. Which tasks are blocked may have to be worked out again.
pub(crate) fn stored_standings(
    record: &SweepRecord,
    store: &Store,
) -> Result<(Standings, BTreeMap<TaskId, u32>), StoreError> {
    let ((encoded, last), mut failures) = (store.sweeps().standings(record.id)?, BTreeMap::new());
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

impl Core {
    pub(crate) fn recover(&mut self) -> Result<(), ServiceError> {
        let store = self.service.store.clone();
        let records = store.sweeps().list(0)?;
        Scratch::sweep_up(store.home(), &Vec::from_iter(records.iter().map(|record| record.id)));
        self.recover_accounts()?;
        self.recover_checkpoints()?;
        parking::sweep_up(&store)?;
        self.watch_pool(&crate::own_environment().into());
        for record in records {
            match self.resume(record.clone(), &store) {
                Err(error @ ServiceError::Input(_)) => {
                    let fault = Some((format!("it could not be taken up again: {error}"), false));
                    let end = Some(SweepEnd { at: now(), fault, hosts: Vec::new(), flaws: Flaws::default() });
                    let record = SweepRecord { end, ..record };
                    self.batch.sweeps().put(&record);
                    self.batch.sweeps().shed(record.id, true);
                    let Description::<Snapshot> { environment, .. } = store.sweeps().description(record.id)?;
                    let status = stored_status(&record, &store)?;
                    self.notify_with(record.settings, &environment, Occasion::Ended, status);
                }
                other => other?,
            }
        }
        self.recover_grants()?;
        store.pool().owed()?.into_iter().for_each(|(id, call)| self.deliver(id, call));
        self.release_waiting();
        Ok(())
    }

    fn resume(&mut self, record: SweepRecord, store: &Store) -> Result<(), ServiceError> {
        let (id, (sweep, Description { environment, snapshot, .. })) = (record.id, reload(&record, store)?);
        let (mut standings, failures) = stored_standings(&record, store)?;
        standings.reconsider(&sweep.workload);
        let (scratch, tickets) = (Scratch::of(store.home(), id), store.attempts().open(id)?);
        scratch.make()?;
        let inputs = Inputs::snapshotted(&scratch, snapshot).into();
        let edition = SweepVersion::new(&record, Loaded::of(sweep.clone()), &standings, inputs, environment, store)?;
        let lease = record.longest_lease;
        self.take_up(record, edition, standings, None);
        let hosts: BTreeMap<&String, HostId> =
            sweep.hosts.iter().enumerate().map(|(index, host)| (&host.name, HostId::new(index))).collect();
        for ticket in tickets {
            if let Some(&host) = hosts.get(&ticket.host) {
                self.dispatcher.handle_stored(
                    ticket.attempt,
                    id,
                    (ticket.task, host, ticket.slots),
                    lease,
                    self.clock(),
                );
            }
        }
        self.sweeps.entry(id).and_modify(|live| live.failures = failures);
        // Its hosts may not have heard of the pause.
        self.dispatcher.handle_pause(id, self.sweeps.get(&id).is_some_and(|live| live.is_held()), self.clock());
        Ok(())
    }
}
