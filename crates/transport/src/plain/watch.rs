//! Watches a running task on a host with no agent: what it does, and whether it is out of time. Each look is a login,
//! so they come ever more rarely.

use std::future::pending;
use std::time::{Duration, Instant};

use gleaner_model::{AttemptId, Seconds};
use gleaner_protocol::shell::call;
use gleaner_protocol::{ActivityMeter, AttemptProgress, Exit, Order, Timeouts};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::debug;

use super::runner::ScriptRunner;

/// A look follows after a quarter of the time that the task has run, within these bounds.
const SHORTEST_INTERVAL: Seconds = Seconds(5.0);
const LONGEST_INTERVAL: Seconds = Seconds(120.0);
const LONGEST_LOOK: Duration = Duration::from_secs(20);

/// The variable by which a look finds an attempt's processes.
pub(super) fn mark_of(attempt: AttemptId) -> String {
    format!("GLEANER_ATTEMPT={}", attempt.0)
}

pub(super) struct TaskWatch<'a> {
    runner: &'a ScriptRunner,
    order: &'a Order,
    /// The order's timeouts, by the service's latest word.
    timeouts: watch::Receiver<Timeouts>,
    report: &'a (dyn Fn(AttemptProgress) + Sync),
    meter: ActivityMeter,
}

impl<'a> TaskWatch<'a> {
    pub(super) fn new(
        runner: &'a ScriptRunner,
        order: &'a Order,
        timeouts: watch::Receiver<Timeouts>,
        report: &'a (dyn Fn(AttemptProgress) + Sync),
    ) -> Self {
        Self { runner, order, timeouts, report, meter: ActivityMeter::default() }
    }

    /// How the attempt ends if it is out of time after running for `ran`.
    pub(super) fn verdict(&self, ran: Seconds) -> Option<Exit> {
        let Timeouts { fixed, predicted, .. } = self.timeouts.borrow().clone();
        match predicted {
            Some(limit) => (ran - self.meter.starved() >= limit.time).then_some(Exit::Overran(limit)),
            None => fixed.filter(|&timeout| ran >= timeout).map(|_| Exit::TimedOut),
        }
    }

    /// Returns when a task that `began` then is out of time, which may be never.
    pub(super) async fn until_out_of_time(&mut self, began: Instant) -> Exit {
        tokio::select! {
            () = until_fixed_timeout(self.timeouts.clone(), began) => Exit::TimedOut,
            exit = self.look_again_and_again(began) => exit,
        }
    }

    async fn look_again_and_again(&mut self, began: Instant) -> Exit {
        let mut looked = Seconds::ZERO;
        loop {
            let mut due = looked + (looked * 0.25).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
            // A limit is judged on a fresh look, which may show that the task was only starved.
            if let Some(limit) = &self.timeouts.borrow_and_update().predicted {
                due = due.min(limit.time + self.meter.starved()).max(looked + SHORTEST_INTERVAL);
            }
            let new_limit = until_changed(&mut self.timeouts);
            if timeout(due.duration().saturating_sub(began.elapsed()), new_limit).await.is_ok() {
                continue;
            }
            looked = began.elapsed().into();
            self.look(looked).await;
            if let Some(exit) = self.verdict(looked) {
                return exit;
            }
        }
    }

    /// A look that fails shows nothing, and the attempt's own login finds out whether the host is lost.
    async fn look(&mut self, ran: Seconds) {
        let attempt = self.order.attempt;
        let script = call("activity", [mark_of(attempt)]);
        let Ok(Ok(printed)) = timeout(LONGEST_LOOK, self.runner.execute(&script)).await else {
            return debug!(host = %self.runner.host(), attempt = attempt.0, "cannot look at a running task");
        };
        let printed = String::from_utf8_lossy(&printed);
        let [milliseconds, runnable, written] = Vec::from_iter(printed.split_whitespace())[..] else { return };
        let Ok(milliseconds) = milliseconds.parse::<u64>() else { return };
        self.meter.note(ran, Duration::from_millis(milliseconds).into(), runnable == "1", || written.parse().ok());
        let activity = self.meter.activity();
        (self.report)(AttemptProgress { attempt, ran, yielded: self.meter.starved(), is_yielding: false, activity });
    }
}

/// Returns when a task that `began` then has reached its fixed timeout, as that is by then.
async fn until_fixed_timeout(mut timeouts: watch::Receiver<Timeouts>, began: Instant) {
    loop {
        let fixed = timeouts.borrow_and_update().fixed.map_or(Duration::MAX, Seconds::duration);
        if timeout(fixed.saturating_sub(began.elapsed()), until_changed(&mut timeouts)).await.is_err() {
            return;
        }
    }
}

async fn until_changed(timeouts: &mut watch::Receiver<Timeouts>) {
    if timeouts.changed().await.is_err() {
        pending::<()>().await;
    }
}
