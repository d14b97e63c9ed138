//! Starting the attempts that are due, each on a thread that goes on to the next.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use gleaner_model::AttemptId;
use gleaner_protocol::{AttemptReport, Exit, FromAgent, Order};

use super::batch::Foreman;
use super::budget::Fit;
use super::house::{House, SHUTDOWN_LAG, State};
use super::line::{News, Outgoing};
use super::setting::Setting;
use super::watch::Nudge;
use super::{attempt, excuse, priority};

impl House {
    /// Starts what there is room for.
    pub(super) fn start_due(self: &Arc<Self>, state: &mut State) {
        if state.foreman.is_some() {
            return Foreman::hand_out(self, state, Vec::new());
        }
        self.take_due(state, Vec::new()).into_iter().for_each(|due| self.spawn(state, due));
    }

    /// The service hears of them together with `news`, so it never sees a slot as free that is not.
    fn take_due(&self, state: &mut State, mut news: Vec<(AttemptId, News)>) -> Vec<(Arc<Order>, Arc<Setting>)> {
        self.enforce_leases(state);
        let (is_alone, mut due) = (state.is_alone(), Vec::new());
        while state.closure.is_none()
            && !state.is_ending
            && !state.silence.is_in_doubt()
            && state.disks.full.is_none()
            && let Some(job) = state.docket.next(is_alone).and_then(|id| state.jobs.get_mut(&id))
        {
            let order = job.order.clone();
            let promised = match state.budget.fit(&order, || self.guests.unclaimed_memory()) {
                Fit::Now(promised) => Ok(promised),
                Fit::Never(reason) => Err(AttemptReport::unstarted(Exit::Refused(reason))),
                Fit::Later => break,
            };
            job.began = Some(Instant::now());
            state.docket.start(is_alone);
            let grant = state.docket.gpu_grant(order.attempt);
            if let Some(grant) = grant {
                state.send(Outgoing::Message(FromAgent::GpuGrant(order.attempt, grant)));
            }
            let order = order.granted(grant);
            news.push((order.attempt, News::Began));
            match promised {
                Ok(promised) => {
                    self.guests.admit(&order, promised);
                    due.push((order.clone(), state.settings.get(&order.sweep).cloned().unwrap_or_default()));
                }
                Err(refusal) => news.extend(self.note_end(state, order, refusal)),
            }
        }
        if let Some(line) = state.line.as_ref().filter(|_| !news.is_empty()) {
            line.outbox.tell(news, state.docket.is_well_stocked());
        }
        due
    }

    fn spawn(self: &Arc<Self>, state: &mut State, due: (Arc<Order>, Arc<Setting>)) {
        let (house, order) = (self.clone(), due.0.clone());
        if let Err(error) = thread::Builder::new().spawn(move || house.work(due)) {
            self.guests.dismiss(order.attempt, || ());
            let news = self.note_end(
                state,
                order,
                AttemptReport::unstarted(Exit::Refused(format!("cannot start a thread: {error}"))),
            );
            state.send(Outgoing::Notices(news));
        }
    }

    /// Runs attempts for as long as each one's end makes room for another.
    fn work(self: Arc<Self>, first: (Arc<Order>, Arc<Setting>)) {
        priority::lower_this_thread();
        let mut next = Some(first);
        while let Some((order, setting)) = next {
            self.husks.take(order.folder.as_ref());
            let report = attempt::run(&order, &setting, &self.guests, &self.nudges);
            if matches!(report.exit, Exit::Signal(libc::SIGTERM | libc::SIGHUP | libc::SIGKILL) | Exit::Code(143)) {
                thread::sleep(SHUTDOWN_LAG);
            }
            let report = excuse::review(&self, &order, report);
            let mut state = self.state();
            let news = self.note_end(&mut state, order, report);
            let mut due = self.take_due(&mut state, news);
            next = due.pop();
            due.into_iter().for_each(|due| self.spawn(&mut state, due));
            if state.is_alone() {
                self.spool(&mut state);
                self.nudges.send(Nudge::Look).ok();
            }
        }
    }
}
