//! What a user does to a sweep: pause, resume, cancel, retry and forget.

use gleaner_api::documents::{Accepted, Retry, Selection, SweepStatus};
use gleaner_scheduler::tasks::TaskState;
use gleaner_spec::Problem;
use gleaner_store::SweepRecord;

use super::remove_logs;
use crate::events::ClientRequest;
use crate::provenance::RerunPolicy;
use crate::queries::{present_task_list, status};
use crate::sharing::accounts::check_account;
use crate::submit::origin::check_environment;
use crate::submit::reopen::reopen;
use crate::submit::revision::{Installed, Intent};
use crate::sweeps::folders::follow_folders;
use crate::{Service, ServiceError, blocking};

/// Pauses or resumes a sweep. With `evict`, its running attempts end too.
pub async fn pause(
    service: &Service,
    record: SweepRecord,
    is_paused: bool,
    evict: bool,
) -> Result<SweepStatus, ServiceError> {
    service.request(|reply| ClientRequest::Pause { record, is_paused, evict, reply }).await
}

/// Cancels the selected tasks, or with none selected the whole sweep. That does nothing to a sweep that is over.
pub async fn cancel(service: &Service, record: SweepRecord, selection: Selection) -> Result<SweepStatus, ServiceError> {
    let mut tasks = None;
    if selection != Selection::default() {
        let list = present_task_list(service, record.id).await?;
        tasks = Some(blocking(move || list.select(&selection)).await?);
    }
    service.request(|reply| ClientRequest::Cancel { id: record.id, tasks, reply }).await?;
    status(service, record).await
}

/// Gives another try to those of the selected tasks that failed, were cancelled, or were left open at the end.
pub async fn retry(service: &Service, record: SweepRecord, request: Retry) -> Result<Accepted, ServiceError> {
    let Retry { select, environment, rerun_changed, force, max_fails } = request;
    let environment = check_environment(environment)?;
    let retry = async move |service: Service| {
        follow_folders(&service, Vec::new()).await?;
        let account = record.settings.terms.account.clone();
        service.query(move |view| check_account(account.as_deref(), view.dispatcher)).await??;
        let list = present_task_list(&service, record.id).await?;
        let is_over = record.end.is_some();
        let choose = move || {
            let mut tasks = list.select(&select)?;
            // An open task of a live sweep is chosen too, as it may fail on the old inputs before the retry takes effect.
            let is_open = |task| list.states.is_open(task) || list.states.of(task) == TaskState::Deferred;
            tasks.retain(|&task| {
                is_open(task) || matches!(list.states.of(task), TaskState::Failed | TaskState::Cancelled)
            });
            tasks.sort_unstable();
            let needs_retry = tasks.iter().any(|&task| is_over || !is_open(task));
            Ok::<_, ServiceError>((tasks, needs_retry))
        };
        let (chosen, needs_retry) = blocking(choose).await?;
        let is_cut_short = is_over && record.unknown.is_some() && !record.settings.is_pilot;
        if !needs_retry && !is_cut_short && record.end.as_ref().is_none_or(|end| end.flaws.is_empty()) {
            let problem =
                Problem::new(format!("none of those tasks of the sweep {} has failed or was cancelled", record.name));
            return Err(ServiceError::Conflict(
                problem.suggest("`gleaner run --rerun` runs finished tasks again, and takes the same selection"),
            ));
        }
        let policy = RerunPolicy { changed: rerun_changed, force, ..RerunPolicy::default() };
        let intent = Intent::Retry { chosen, policy, max_fails };
        let Installed { status, notes } = reopen(&service, record.id, intent, environment, Vec::new()).await?;
        Ok(Accepted { sweep: status, joined: !is_over, notes, warnings: Vec::new() })
    };
    service.exclusively(retry).await
}

/// Removes the record of a sweep that is over. Its results stay, and still count as done.
pub async fn forget(service: &Service, record: SweepRecord) -> Result<(), ServiceError> {
    let id = record.id;
    service.exclusively(async |service| service.request(|reply| ClientRequest::Forget(record, reply)).await).await?;
    remove_logs(service, Some(id), false).await
}
