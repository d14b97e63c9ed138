//! Reservations: hosts that are kept for a period, for one sweep or account or for none.

use gleaner_model::Moment;
use gleaner_scheduler::fairshare::Reservation;
use gleaner_spec::Problem;
use gleaner_store::{ReservationRecord, Store, StoreError};
use tracing::info;

use crate::context::Context;
use crate::sweeps::LiveSweeps;
use crate::workers::Workers;
use crate::workers::worker::Worker;
use crate::{ServiceError, now};

pub(crate) struct Reservations {
    /// Each with the name that the user gave its host, in the order in which they begin.
    all: Vec<ReservationRecord>,
    changes: u64,
}

impl Reservations {
    pub(crate) fn recover(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { all: store.sharing().reservations()?, changes: 0 })
    }

    /// How often the reservations have changed, which makes forecasts stale.
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &ReservationRecord> {
        self.all.iter()
    }

    pub(crate) fn of(&self, worker: &Worker) -> impl Iterator<Item = &Reservation<Moment>> {
        self.iter().filter(|(host, _)| worker.names().contains(host)).map(|(_, reservation)| reservation)
    }

    pub(crate) fn add(
        &mut self,
        host: String,
        new: Reservation<Moment>,
        workers: &Workers,
        cx: &mut Context,
    ) -> Result<(), ServiceError> {
        let names = workers.aliases(&host, cx.store())?;
        if self.iter().any(|(other, old)| names.contains(other) && old.from < new.until && new.from < old.until) {
            let problem = Problem::new(format!("{host} is reserved for some of that time already"));
            return Err(ServiceError::Conflict(
                problem.suggest("`gleaner queue` shows when, and `gleaner host release` ends it"),
            ));
        }
        info!(%host, "host reserved");
        self.all.insert(self.all.partition_point(|(_, old)| old.from <= new.from), (host, new));
        self.save(workers, cx);
        Ok(())
    }

    /// Ends all of a host's reservations.
    pub(crate) fn remove(&mut self, host: &str, workers: &Workers, cx: &mut Context) -> Result<(), ServiceError> {
        let names = match workers.aliases(host, cx.store()) {
            Err(ServiceError::Unknown(_)) => vec![host.to_owned()],
            other => other?,
        };
        if self.all.extract_if(.., |(other, _)| names.contains(other)).count() == 0 {
            let reserved = self.all.iter().map(|(host, _)| host.as_str());
            let problem = Problem::new(format!("{host} is not reserved"));
            return Err(ServiceError::Unknown(problem.suggest_among(host, reserved)));
        }
        info!(%host, "host's reservations ended");
        self.save(workers, cx);
        Ok(())
    }

    /// A reservation ends with its period, or with its sweep.
    pub(crate) fn expire(&mut self, sweeps: &LiveSweeps, workers: &Workers, cx: &mut Context) {
        let is_over = |(_, Reservation { until, sweep, .. }): &mut ReservationRecord| {
            *until <= now() || sweep.is_some_and(|sweep| sweeps.get(sweep).is_none())
        };
        if self.all.extract_if(.., is_over).count() > 0 {
            self.save(workers, cx);
        }
    }

    fn save(&mut self, workers: &Workers, cx: &mut Context) {
        cx.journal.writes().sharing().put_reservations(&self.all);
        self.apply(workers, cx);
        self.changes += 1;
    }

    /// Tells the dispatcher, which knows hosts as workers and has a clock of its own.
    pub(crate) fn apply(&self, workers: &Workers, cx: &mut Context) {
        let origin = cx.clock_origin();
        for worker in workers.iter() {
            let reservations = self.of(worker).map(|Reservation { from, until, sweep, account }| Reservation {
                from: *from - origin,
                until: *until - origin,
                sweep: *sweep,
                account: account.clone(),
            });
            cx.dispatcher.handle_reservations(worker.id(), reservations.collect());
        }
    }
}
