//! What a user does to the sharing of hosts: sweeps' priorities and shares, accounts, and reservations.

use gleaner_api::documents::{AccountChange, NO_ACCOUNT, Queue, Reserve, SharingChange, SweepStatus};
use gleaner_spec::{Problem, deadline};
use gleaner_store::SweepRecord;
use jiff::tz::TimeZone;

use crate::events::{ClientRequest, NewReservation};
use crate::queries::find;
use crate::submit::origin::check_name;
use crate::{Service, ServiceError, now};

pub async fn change_sharing(
    service: &Service,
    record: SweepRecord,
    change: SharingChange,
) -> Result<SweepStatus, ServiceError> {
    // A revision that is under way would bring back the old policy.
    service
        .exclusively(async |service| service.request(|reply| ClientRequest::ChangeSharing(record, change, reply)).await)
        .await
}

/// Opens the account, if it is new.
pub async fn change_account(service: &Service, name: String, change: AccountChange) -> Result<Queue, ServiceError> {
    check_name(&name)?;
    if name == NO_ACCOUNT {
        return Err(Problem::new(format!("`{NO_ACCOUNT}` stands for no account"))
            .suggest("choose another name")
            .into());
    }
    service.request(|reply| ClientRequest::ChangeAccount(name, change, reply)).await
}

pub async fn remove_account(service: &Service, name: String) -> Result<Queue, ServiceError> {
    // A submission that is under way may be for this account.
    service.exclusively(async |service| service.request(|reply| ClientRequest::RemoveAccount(name, reply)).await).await
}

pub async fn reserve(service: &Service, host: String, request: Reserve) -> Result<Queue, ServiceError> {
    let (from, until) = deadline::period(request.from.as_deref(), &request.until, now(), &TimeZone::system())?;
    let sweep = request.sweep.map(|name| find(service, Some(&name))).transpose()?;
    let account = request.account.filter(|name| name != NO_ACCOUNT);
    if sweep.is_some() && account.is_some() {
        return Err(Problem::new("a host is reserved for a sweep or for an account, not both")
            .suggest("give only one of --sweep and --account")
            .into());
    }
    service.request(|reply| ClientRequest::Reserve(NewReservation { host, from, until, sweep, account }, reply)).await
}

/// Ends all of a host's reservations.
pub async fn release(service: &Service, host: String) -> Result<Queue, ServiceError> {
    service.request(|reply| ClientRequest::EndReservations(host, reply)).await
}
