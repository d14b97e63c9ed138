//! A sweep's attempts in columns. No task is filled in for it, so it is quick however many there are.

use std::collections::BTreeMap;

use gleaner_api::documents::charts::{AttemptColumns, Curve, Timeline};
use gleaner_api::documents::{AttemptState, Head};
use gleaner_model::{AttemptId, Seconds};
use gleaner_store::SweepRecord;

use super::snapshot::Part;
use crate::attempts::state_of;
use crate::{Service, ServiceError, blocking, now};

const MOST_ATTEMPTS_AT_ONCE: u32 = 500_000;

struct Row {
    /// The ordinal of the attempt's task.
    task: usize,
    host: usize,
    slots: u32,
    outcome: AttemptState,
    is_copy: bool,
    times: [f64; 4],
    yielded: f64,
}

/// Gives each name a number.
#[derive(Default)]
struct Names(BTreeMap<String, usize>);

/// The attempts that are running, and those that have ended since the cursor `after`.
pub async fn timeline(service: &Service, record: SweepRecord, after: i64) -> Result<Timeline, ServiceError> {
    let SweepRecord { id, submitted, .. } = record;
    let snapshot = service.recent_snapshot(Part::Tasks(id)).await?;
    let store = service.store.clone();
    blocking(move || {
        let (revision, first) = store.charts().get(id)?;
        // The revision is read first, so a client that gets a newer numbering sees a new revision next time.
        let numbering = store.sweeps().numbering(&record)?;
        let live = snapshot.tasks(id);
        let forecast = match live {
            Some(live) => live.forecast.as_ref().map(|(it, made)| Curve::of(&it.distribution, *made - submitted)),
            None => first,
        };
        let running = live.iter().flat_map(|live| &live.running);
        let running = running.flat_map(|(&task, all)| all.iter().map(move |one| (one.number, (task, one))));
        let mut running = BTreeMap::from_iter(running);
        let mut names = Names::default();
        let mut ended = AttemptColumns::default();
        let mut next = after;
        let mut visited = 0;
        store.charts().stays(id, after, MOST_ATTEMPTS_AT_ONCE, |stay| {
            running.remove(&stay.attempt.0);
            next = stay.id;
            visited += 1;
            let Some(task) = numbering.ordinal(stay.task) else { return };
            let row = Row {
                task,
                host: names.number(stay.host),
                slots: stay.slots,
                outcome: state_of(stay.end),
                is_copy: stay.is_copy,
                times: stay.times.map(|time| (time - submitted).0),
                yielded: stay.yielded.0,
            };
            ended.chunks.extend(stay.chunk.map(|chunk| (ended.task.len(), chunk.share())));
            row.add_to(&mut ended);
        })?;
        let mut columns = AttemptColumns::default();
        let present = (now() - submitted).0;
        for (task, attempt) in running.into_values() {
            // The snapshot can be older than the client's last look at the store.
            if store.attempts().has_ended(id, task, AttemptId(attempt.number))? {
                continue;
            }
            let Some(task) = numbering.ordinal(task) else { continue };
            let row = Row {
                task,
                host: names.number(&attempt.host),
                slots: attempt.slots,
                outcome: attempt.outcome,
                is_copy: attempt.copy,
                times: [attempt.assigned, attempt.start, present, present],
                yielded: attempt.yielded.unwrap_or(0.0),
            };
            row.add_to(&mut columns);
        }
        let head = Head::at(submitted);
        let more = visited == MOST_ATTEMPTS_AT_ONCE;
        Ok(Timeline { head, revision, next, more, hosts: names.in_order(), ended, running: columns, forecast })
    })
    .await
}

impl Row {
    fn add_to(self, columns: &mut AttemptColumns) {
        let [assigned, start, end, collected] = self.times.map(|time| brief(Seconds(time)));
        columns.task.push(self.task);
        columns.host.push(self.host);
        columns.slots.push(self.slots);
        columns.outcome.push(self.outcome);
        columns.copy.push(self.is_copy);
        columns.assigned.push(assigned);
        columns.start.push(start);
        columns.end.push(end);
        columns.collected.push(collected);
        columns.yielded.push(brief(Seconds(self.yielded)));
    }
}

impl Names {
    fn number(&mut self, name: &str) -> usize {
        let next = self.0.len();
        self.0.get(name).copied().unwrap_or_else(|| *self.0.entry(name.into()).or_insert(next))
    }

    fn in_order(self) -> Vec<String> {
        BTreeMap::from_iter(self.0.into_iter().map(|(name, number)| (number, name))).into_values().collect()
    }
}

/// Rounds to the millisecond, which halves its length as JSON.
pub(crate) fn brief(time: Seconds) -> f64 {
    (time.0 * 1e3).round() / 1e3
}
