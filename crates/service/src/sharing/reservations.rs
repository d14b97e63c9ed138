//! Keeping hosts for a period, for one sweep or account or for none.

use gleaner_api::documents::{NO_ACCOUNT, Queue, Reserve};
use gleaner_scheduler::fairshare::Reservation;
use gleaner_spec::{Problem, deadline};
use gleaner_store::ReservationRecord;
use jiff::tz::TimeZone;

use crate::core::Core;
use crate::sweeps::control::is_over;
use crate::{Service, ServiceError, now};

impl Service {
    pub async fn reserve(&self, host: String, request: Reserve) -> Result<Queue, ServiceError> {
        let (from, until) = deadline::period(request.from.as_deref(), &request.until, now(), &TimeZone::system())?;
        let record = request.sweep.map(|name| self.find(Some(&name))).transpose()?;
        let account = request.account.filter(|name| name != NO_ACCOUNT);
        if record.is_some() && account.is_some() {
            return Err(Problem::new("a host is reserved for a sweep or for an account, not both").into());
        }
        self.change(move |core| {
            core.check_account(account.as_deref())?;
            if let Some(record) = record.as_ref().filter(|record| !core.sweeps.contains_key(&record.id)) {
                return Err(is_over(record));
            }
            let (names, new) =
                (core.aliases(&host)?, Reservation { from, until, sweep: record.map(|it| it.id), account });
            let overlaps =
                |(other, old): &ReservationRecord| names.contains(other) && old.from < until && from < old.until;
            if core.bookings.iter().any(overlaps) {
                let problem = Problem::new(format!("{host} is reserved for some of that time already"));
                return Err(ServiceError::Conflict(
                    problem.suggest("`gleaner queue` shows when, and `gleaner host release` ends it"),
                ));
            }
            core.bookings.insert(core.bookings.partition_point(|(_, old)| old.from <= from), (host, new));
            core.store_bookings();
            Ok(core.queue())
        })
        .await
    }

    /// Ends all of its reservations.
    pub async fn release(&self, host: String) -> Result<Queue, ServiceError> {
        self.change(move |core| {
            let names = core.aliases(&host).unwrap_or(vec![host.clone()]);
            if core.bookings.extract_if(.., |(other, _)| names.contains(other)).count() == 0 {
                let reserved = core.bookings.iter().map(|(host, _)| host.as_str());
                return Err(ServiceError::Unknown(
                    Problem::new(format!("{host} is not reserved")).suggest_among(&host, reserved),
                ));
            }
            core.store_bookings();
            Ok(core.queue())
        })
        .await
    }
}

impl Core {
    /// All that the host is called.
    fn aliases(&self, name: &str) -> Result<Vec<String>, ServiceError> {
        let stations = self.stations_called(name)?.into_iter().filter_map(|id| self.stations.get(&id));
        Ok(stations.flat_map(|station| station.names.iter().cloned()).chain([name.into()]).collect())
    }

    /// A reservation ends with its period, or with its sweep.
    pub(crate) fn tend_bookings(&mut self) {
        let is_over = |(_, Reservation { until, sweep, .. }): &mut ReservationRecord| {
            *until <= now() || sweep.is_some_and(|sweep| !self.sweeps.contains_key(&sweep))
        };
        if self.bookings.extract_if(.., is_over).count() > 0 {
            self.store_bookings();
        }
    }

    fn store_bookings(&mut self) {
        self.batch.sharing().put_reservations(&self.bookings);
        self.show_bookings();
        self.terms_changed += 1;
    }

    /// Tells the dispatcher, which knows hosts as stations and has a clock of its own.
    pub(crate) fn show_bookings(&mut self) {
        for (&id, station) in &self.stations {
            let own = self.bookings.iter().filter(|(host, _)| station.names.contains(host));
            let reservations = own.map(|(_, Reservation { from, until, sweep, account })| Reservation {
                from: *from - self.origin,
                until: *until - self.origin,
                sweep: *sweep,
                account: account.clone(),
            });
            self.dispatcher.handle_reservations(id, reservations.collect());
        }
    }
}
