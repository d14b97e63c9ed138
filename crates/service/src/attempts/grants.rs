//! Keeping the ledger of counted resources across restarts.

use gleaner_model::{AttemptId, Moment, Seconds};
use gleaner_scheduler::dispatch::{Grant, WorkerId};
use gleaner_store::{GrantRow, StoreError};

use crate::core::Core;
use crate::now;

impl Core {
    /// `None` if the attempt has none.
    pub(crate) fn store_grant(&mut self, attempt: AttemptId, closed: Option<Moment>) -> Option<()> {
        let Grant { station, counts, lease } = self.dispatcher.grant(attempt)?.clone();
        let station = self.stations.get(&station)?;
        let (session, host) = (station.session.clone(), station.host().name);
        self.batch.grants().put(GrantRow { attempt, session, host, counts, lease, closed });
        Some(())
    }

    /// It has to follow the sweeps and the pool, which bring their stations back.
    pub(crate) fn recover_grants(&mut self) -> Result<(), StoreError> {
        for GrantRow { attempt, session, host, counts, lease, closed } in self.service.store.grants().all()? {
            let known = self.stations.iter().find(|(_, station)| station.session == session).map(|(&id, _)| id);
            let station = known.unwrap_or_else(|| {
                self.next_station += 1;
                self.absentees.entry(session).or_insert((WorkerId(self.next_station - 1), host)).0
            });
            let lease = lease - closed.map_or(Seconds::ZERO, |closed| (now() - closed).max(Seconds::ZERO));
            self.dispatcher.handle_stored_grant(attempt, Grant { station, counts, lease }, self.clock());
        }
        Ok(())
    }

    pub(crate) fn station_name(&self, id: WorkerId) -> Option<String> {
        let absent = || self.absentees.values().find(|(other, _)| *other == id).map(|(_, name)| name.clone());
        self.stations.get(&id).map(|station| station.host().name).or_else(absent)
    }
}
