//! The pilot jobs of an earlier agent that was killed. They leave when they find their orders gone, but one that is cut off
//! goes on for a while. The service starts a task again once it hears that the agent lacks it, so this agent holds such a
//! job's attempts as running until they have ended, or must have.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io, thread};

use gleaner_model::Seconds;
use gleaner_protocol::{AttemptReport, Order};

use super::ledger::JobLedger;
use super::mailbox::{LEFT, LONGEST_POLL_INTERVAL, ORDERS};
use super::manager::jobs_folder_for;
use super::pilot::{LONGEST_SILENCE, LeaveReason, PATIENCE_WHILE_BUSY};
use crate::agent::Agent;
use crate::files::{entries, remove_or_warn};
use crate::main_loop::Wakeup;
use crate::platform::KILL_GRACE;
use crate::platform::clock::uptime;
use crate::session::AgentRecord;

/// The orphaned jobs that may still be running tasks.
pub(crate) struct OrphanedJobs(Vec<OrphanedJob>);

struct OrphanedJob {
    ledger: JobLedger,
    /// When its pilot has ended its tasks, even if it has heard nothing.
    deadline: Seconds,
}

impl OrphanedJobs {
    /// Sends away the jobs of the record's earlier agent, and gives them a moment to end their tasks.
    pub(crate) fn dismiss(record: &AgentRecord) -> Self {
        let (busy, idle): (Vec<_>, Vec<_>) = JobLedger::read_all(record.session()).partition(may_run_tasks);
        idle.into_iter().for_each(JobLedger::remove);
        let mut orphans = Self(busy.into_iter().map(OrphanedJob::dismiss).collect());
        let left_behind = Vec::from_iter(record.folders().filter_map(jobs_folder_for).filter(|it| it.exists()));
        for folder in &left_behind {
            let is_busy = |path: &Path| orphans.0.iter().any(|job| job.ledger.job_folder() == path);
            entries(folder).filter(|path| !is_busy(path)).for_each(|path| remove_or_warn(&path));
        }
        if !left_behind.is_empty() {
            thread::sleep(2 * LONGEST_POLL_INTERVAL + KILL_GRACE);
        }
        orphans.take_ended().into_iter().for_each(OrphanedJob::remove);
        for folder in &left_behind {
            // This fails while it holds the folder of a job that has not answered.
            fs::remove_dir(folder).ok();
        }
        orphans
    }

    /// Makes the jobs' attempts the agent's own, and starts a thread that ends them as evicted when the time has come.
    pub(crate) fn adopt(mut self, agent: &Arc<Agent>) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut adopted = Vec::from_iter(self.0.iter().flat_map(|job| job.ledger.running()).cloned());
        // The others have results, as a ledger notes an end late.
        adopted.retain(|order| agent.state().adopt_orphan(order));
        agent.spawn(move |agent| {
            while !self.0.is_empty() {
                thread::sleep(LONGEST_POLL_INTERVAL);
                for job in self.take_ended() {
                    let evicted = AttemptReport::unstarted(LeaveReason::LostContact.exit());
                    let orders = Vec::from_iter(adopted.extract_if(.., |order| job.runs(order)));
                    job.remove();
                    let mut state = agent.state();
                    state.end_orphans(orders, &evicted);
                    agent.start_due(&mut state);
                    agent.wake(Wakeup::Recheck);
                }
            }
        })
    }

    fn take_ended(&mut self) -> Vec<OrphanedJob> {
        self.0.extract_if(.., |job| uptime() >= job.deadline || has_left(job.ledger.job_folder())).collect()
    }
}

impl OrphanedJob {
    /// Removes the job's orders. Its folder stays, so that its pilot can say there that it has left.
    fn dismiss(ledger: JobLedger) -> Self {
        let orders = Vec::from_iter(entries(ledger.job_folder()).filter(|it| it.file_stem() == Some(ORDERS.as_ref())));
        let age = |file| Some(fs::metadata(file).ok()?.modified().ok()?.elapsed().unwrap_or_default());
        let wait = time_to_end(orders.iter().filter_map(age).min().unwrap_or_default().into());
        orders.iter().for_each(|file| remove_or_warn(file));
        Self { ledger, deadline: uptime() + wait }
    }

    fn runs(&self, order: &Order) -> bool {
        self.ledger.running().any(|own| own.attempt == order.attempt)
    }

    fn remove(self) {
        remove_or_warn(self.ledger.job_folder());
        self.ledger.remove();
    }
}

/// For how long a job can still run tasks, if its last order is of this age and is now taken away. It may have read that
/// order just now, unless it had run out of patience before.
fn time_to_end(age: Seconds) -> Seconds {
    LONGEST_SILENCE.min(LONGEST_SILENCE + PATIENCE_WHILE_BUSY - age)
}

fn has_left(job_folder: &Path) -> bool {
    // NFS remembers a name as missing, but not a folder's listing.
    entries(job_folder).any(|path| path.ends_with(LEFT))
}

/// A job's folder is removed only once the job is gone.
fn may_run_tasks(ledger: &JobLedger) -> bool {
    let folder = ledger.job_folder();
    ledger.running().next().is_some() && folder.try_exists().unwrap_or(true) && !has_left(folder)
}

/// Whether the session has jobs that may still be running tasks, of which its next agent has to know.
pub(crate) fn leaves_orphans(session: &Path) -> bool {
    JobLedger::read_all(session).any(|ledger| may_run_tasks(&ledger))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_job_is_waited_for_until_it_has_left_or_cannot_be_running() {
        let session = tempfile::tempdir().unwrap();
        let job = |number: u32, minutes: u64| {
            let folder = session.path().join(number.to_string());
            fs::create_dir(&folder).unwrap();
            let written = SystemTime::now() - Duration::from_secs(60 * minutes);
            File::create(folder.join("orders.3")).unwrap().set_modified(written).unwrap();
            let mut ledger = JobLedger::new(session.path(), number, &folder);
            ledger.note_start(crate::examples::order(number.into()).into());
            ledger.write().unwrap();
            OrphanedJob::dismiss(ledger)
        };
        let mut orphans = OrphanedJobs(vec![job(1, 0), job(2, 6), job(3, 11)]);
        assert_eq!(entries(session.path().join("1")).count(), 0);
        let mut ended = || {
            let ended = orphans.take_ended();
            let attempts = Vec::from_iter(ended.iter().flat_map(|job| job.ledger.running()).map(|it| it.attempt.0));
            ended.into_iter().for_each(OrphanedJob::remove);
            attempts
        };
        assert_eq!(ended(), [3]);
        for number in [2, 1] {
            assert!(leaves_orphans(session.path()));
            fs::write(session.path().join(number.to_string()).join(LEFT), "").unwrap();
            assert_eq!(ended(), [number]);
        }
        assert!(!leaves_orphans(session.path()));
    }
}
