//! All that a report shows of a sweep.

use gleaner_api::documents::charts::Dossier;
use gleaner_scheduler::dispatch::{Outcome, Standing};
use gleaner_store::{AttemptFilter, SweepRecord};

use crate::{Service, ServiceError, blocking};

/// A report has to be small enough to send.
const MOST_LOGS: usize = 200;

impl Service {
    pub async fn dossier(&self, record: SweepRecord) -> Result<Dossier, ServiceError> {
        let (status, summary) = (self.status(record.clone()).await?, self.summary(record.clone()).await?);
        let (timeline, roll) = (self.timeline(record.clone(), 0).await?, self.roll(record).await?);
        blocking(move || {
            let with_logs = |task| -> Result<_, ServiceError> {
                let rows = roll.store.attempts().list(roll.record.id, AttemptFilter::Of(task))?;
                let last = rows.into_iter().rfind(|row| row.outcome == Outcome::Failed);
                let (stdout, stderr) = last.map(|row| (row.stdout.text, row.stderr.text)).unwrap_or_default();
                Ok((task.index(), (roll.task(task)?, stdout, stderr)))
            };
            let failed = roll.standings.tasks(Standing::Failed).take(MOST_LOGS).map(with_logs);
            let labels = roll.sweep.workload.tasks().map(|task| roll.sweep.task(task).label()).collect();
            Ok(Dossier {
                status,
                summary,
                timeline,
                layout: roll.layout()?,
                labels,
                failed: failed.collect::<Result<_, _>>()?,
            })
        })
        .await
    }
}
