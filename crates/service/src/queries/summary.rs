//! How a sweep went, with its failures.

use std::collections::BTreeMap;

use gleaner_api::documents::{Summary, SweepStatus, Trouble};
use gleaner_scheduler::dispatch::{Outcome, Standing};
use gleaner_store::{AttemptFilter, AttemptRow, SweepRecord};

use crate::{Service, ServiceError, TaskList, blocking};

const STDERR_LINES_KEPT: usize = 10;

impl Service {
    pub async fn summary(&self, record: SweepRecord) -> Result<Summary, ServiceError> {
        let (status, roll) = (self.status(record.clone()).await?, self.roll(record).await?);
        blocking(move || roll.summary(status)).await
    }
}

impl TaskList {
    fn summary(&self, status: SweepStatus) -> Result<Summary, ServiceError> {
        let (record, counts, rows) =
            (&self.record, status.counts, self.store.attempts().list(self.record.id, AttemptFilter::Troubled)?);
        let latest = |outcome, standing| {
            let rows =
                rows.iter().filter(|row| row.outcome == outcome && self.standings.of(row.assignment.task) == standing);
            BTreeMap::from_iter(rows.map(|row| (row.assignment.task, row)))
                .into_values()
                .map(|row| self.trouble(row))
                .collect()
        };
        let promised = |level: usize| record.promise.map(|(_, quantiles)| (quantiles[level] - record.submitted).0);
        let flaws = record.end.as_ref().map(|end| end.flaws.clone()).unwrap_or_default();
        Ok(Summary {
            head: self.head(),
            number: status.number,
            name: status.name,
            state: status.state,
            reason: status.reason,
            bad_input: record
                .end
                .as_ref()
                .and_then(|end| end.fault.as_ref())
                .is_some_and(|&(_, is_bad_input)| is_bad_input),
            done: counts.done,
            reused: counts.reused,
            failed: counts.failed,
            blocked: counts.blocked + if record.end.is_some() { counts.waiting } else { 0 },
            interrupted: counts.cancelled,
            postponed: counts.postponed,
            copies: self.store.attempts().copies(record.id)?,
            elapsed: status.ended.unwrap_or_default() - status.submitted,
            first_forecast: promised(1),
            first_forecast_p10: promised(0),
            first_forecast_p90: promised(2),
            outdated: flaws.outdated,
            changes: flaws.changes,
            mixed: flaws.is_mixed,
            parked: flaws.parked.len(),
            failures: latest(Outcome::Failed, Standing::Failed),
            undeclared: latest(Outcome::Done, Standing::Done),
            hosts: status.hosts,
        })
    }

    fn trouble(&self, row: &AttemptRow) -> Trouble {
        let task = self.sweep.task(row.assignment.task);
        let lines: Vec<&str> = row.stderr.text.trim_end().lines().collect();
        let tail = lines[lines.len().saturating_sub(STDERR_LINES_KEPT)..].join("\n");
        Trouble {
            label: task.label(),
            task: task.name,
            host: row.assignment.host.clone(),
            reason: row.reason.clone(),
            stderr: tail[tail.floor_char_boundary(tail.len().saturating_sub(4096))..].to_owned(),
            files: row.undeclared.clone(),
            kept: row.kept.clone(),
        }
    }
}
