//! The sweep that somebody in a folder most likely means.

use std::path::Path;

use gleaner_api::documents::{Head, SweepList};
use gleaner_store::SweepRecord;

use super::status;
use crate::{Service, ServiceError, blocking, now};

/// The latest sweep that is in the folder or was submitted from it, or else that of the nearest folder above it that
/// has one. The list is empty if none has.
pub async fn latest_in(service: &Service, folder: String) -> Result<SweepList, ServiceError> {
    let store = service.store.clone();
    let records = blocking(move || store.sweeps().list(usize::MAX)).await?;
    let is_of = |record: &SweepRecord, folder: &Path| {
        record.submitted_from.iter().chain([&record.folder]).any(|own| Path::new(own) == folder)
    };
    let latest = Path::new(&folder).ancestors().find_map(|folder| records.iter().rfind(|record| is_of(record, folder)));
    let mut sweeps = Vec::new();
    if let Some(record) = latest {
        sweeps.push(status(service, record.clone()).await?);
    }
    Ok(SweepList { head: Head::at(now()), sweeps })
}
