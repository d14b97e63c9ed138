//! The preview of what a pilot has left for later.

use std::sync::Arc;

use gleaner_spec::Problem;
use gleaner_store::{Description, SweepRecord};

use super::hosts::drains::Drains;
use super::preview::{SweepPreview, tasks_left, visit_undescribed};
use super::status;
use super::unsubmitted::beside_live_sweeps;
use crate::data::inputs::InputSnapshot;
use crate::provenance::RerunPolicy;
use crate::{Service, ServiceError, Strategy, apart, now};

/// Previews the run that would follow a pilot, if it began now beside the live sweeps. Tasks that have been run since
/// do not count.
pub async fn preview_rest(service: &Service, record: SweepRecord) -> Result<SweepPreview, ServiceError> {
    let status = status(service, record.clone()).await?;
    if !status.standing.pilot || status.ended.is_none() {
        let problem = Problem::new(format!("the sweep {} is not a pilot that is over", record.name));
        return Err(ServiceError::Conflict(problem.suggest("its status has the forecast of what it is running")));
    }
    let drains = service.query(Drains::of).await?;
    let store = service.store.clone();
    let policy = record.settings.terms.clone();
    let preview = apart(async move || {
        let Description::<InputSnapshot> { mut source, environment, .. } = store.sweeps().description(record.id)?;
        let mut sweep = Arc::new(source.load(&environment)?);
        let (left, _) = tasks_left(sweep.clone(), store.clone(), environment.clone(), RerunPolicy::default()).await?;
        let mut findings = Vec::new();
        if left.as_ref().is_none_or(|left| !left.is_empty()) {
            (sweep, _) = drains.leave_out(&sweep).map_err(ServiceError::Conflict)?;
            (findings, _) = visit_undescribed(&sweep, &store, environment.clone()).await;
        }
        let mut preview =
            SweepPreview::of(sweep, left, Strategy::of(&record.settings), &findings, Some(&store), now())?;
        preview.count_caches(&store, environment).await?;
        Ok::<_, ServiceError>(preview)
    })
    .await?;
    service.query(move |view| beside_live_sweeps(preview, policy, view)).await
}
