//! When a live sweep takes its next step of growth, and what keeps its pending parts from being settled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_spec::{PendingPart, Problem, Sweep};
use tracing::warn;

use super::{Fault, LiveSweep};
use crate::ServiceError;
use crate::context::Context;
use crate::events::Event;
use crate::submit::growth::{GrowthOutcome, GrowthRequest, grow};
use crate::sweeps::folders::FolderState;

/// A step reads the whole sweep again. While slots have other tasks to take, it is followed by a rest of so many times
/// its own length, in which more parts fall due.
const REST_IF_BUSY: u32 = 10;
/// The same for a look at which parts are due.
const REST_AFTER_LOOK: u32 = 50;
const REST_BEFORE_ANOTHER_TRY: Duration = Duration::from_secs(1);

/// This outlasts the sweep's versions.
#[derive(Default)]
pub(crate) struct GrowthState {
    /// When the step that is under way began.
    began: Option<Instant>,
    /// When the latest step ended, and how long it took.
    latest: Option<(Instant, Duration)>,
    next_look: Option<Instant>,
    /// Why the latest step has to be tried again, if it has.
    delay: Option<String>,
    stuck: BTreeMap<String, Problem>,
    starts_afresh: bool,
}

impl GrowthState {
    /// Why the part cannot be settled, although it is due.
    pub(crate) fn obstacle_to(&self, part: &PendingPart) -> Option<String> {
        self.stuck.get(part.key()).map(Problem::in_one_line)
    }

    /// Why the sweep cannot take its next step just now, if it cannot.
    pub(crate) fn delay(&self) -> Option<&str> {
        self.delay.as_deref()
    }

    /// For a version whose files and results have just been looked at anew.
    pub(super) fn forget_obstacles(&mut self) {
        self.stuck.clear();
    }

    /// A task has run again, and may have given something else.
    pub(super) fn doubt_findings(&mut self) {
        self.starts_afresh = true;
    }

    fn has_work(&self, sweep: &Sweep, states: &TaskStates) -> bool {
        let due = || sweep.due_parts(|task| states.of(task).has_result());
        sweep.may_grow() && (self.starts_afresh || due().iter().any(|part| !self.stuck.contains_key(part.key())))
    }

    fn is_resting(&self, states: &TaskStates) -> bool {
        let rest = |took: Duration| match states.count(TaskState::Ready) + states.count(TaskState::Held) {
            _ if self.delay.is_some() => REST_BEFORE_ANOTHER_TRY,
            _ if states.open_count() == 0 => Duration::ZERO,
            0 => took,
            _ => took * REST_IF_BUSY,
        };
        self.latest.is_some_and(|(ended, took)| ended.elapsed() < rest(took))
            || states.open_count() > 0 && self.next_look.is_some_and(|next| Instant::now() < next)
    }
}

impl LiveSweep {
    pub(crate) fn growth(&self) -> &GrowthState {
        &self.growth
    }

    fn is_meant_to_grow(&self) -> bool {
        let record = &self.record;
        !(record.is_cancelled
            || record.stopped.is_some()
            || record.settings.is_pilot
            || self.fault.is_some()
            || self.is_ending())
    }

    /// Whether the sweep is about to get a new version for its findings, and so must not end.
    pub(crate) fn is_growing(&self, states: &TaskStates) -> bool {
        self.growth.began.is_some() || self.is_meant_to_grow() && self.growth.has_work(self.sweep(), states)
    }

    pub(crate) fn grow_if_due(&mut self, cx: &Context) {
        let id = self.id();
        let Some(states) = cx.dispatcher.tasks(id).filter(|_| self.sweep().may_grow()) else { return };
        let is_occupied = self.growth.began.is_some() || self.is_being_revised || cx.journal.is_failing();
        let is_away = self.record.behind.is_some() || self.folder_state != FolderState::InPlace;
        if is_occupied || is_away || !self.is_meant_to_grow() || self.growth.is_resting(states) {
            return;
        }
        let began = Instant::now();
        let has_work = self.growth.has_work(self.sweep(), states);
        self.growth.next_look = Some(began + began.elapsed() * REST_AFTER_LOOK);
        if !has_work {
            return;
        }
        self.growth.began = Some(began);
        let request = GrowthRequest { stuck: self.growth.stuck.clone(), starts_afresh: self.growth.starts_afresh };
        self.growth.starts_afresh = false;
        let service = cx.service.clone();
        tokio::spawn(async move {
            let starts_afresh = request.starts_afresh;
            let outcome = service.exclusively(async move |service| grow(&service, id, request).await).await;
            service.post(Event::GrowthEnded { id, starts_afresh, outcome });
        });
    }

    pub(crate) fn end_growth(
        &mut self,
        starts_afresh: bool,
        outcome: Result<GrowthOutcome, ServiceError>,
        cx: &mut Context,
    ) {
        let took = self.growth.began.take().map_or(Duration::ZERO, |began| began.elapsed());
        self.growth.latest = Some((Instant::now(), took));
        let delay = match outcome {
            Ok(GrowthOutcome::Done(stuck)) => {
                let first_new = stuck.iter().find(|(key, _)| !self.growth.stuck.contains_key(*key));
                if let Some((_, problem)) = first_new {
                    cx.journal.note(self.id(), format!("The sweep cannot grow: {}", problem.in_one_line()));
                }
                self.growth.stuck = stuck;
                None
            }
            Ok(GrowthOutcome::Later(reason)) => Some(reason),
            Err(error @ (ServiceError::Unstored(_) | ServiceError::Stopping)) => Some(error.to_string()),
            Err(error) => {
                warn!(sweep = %self.name(), "sweep cannot grow; its status says why");
                let problem = Problem::new(error.to_string());
                self.growth
                    .stuck
                    .extend(self.version.sweep.pending_parts().iter().map(|it| (it.key().into(), problem.clone())));
                None
            }
        };
        if let Some(reason) = delay.as_ref().filter(|_| delay != self.growth.delay) {
            cx.journal.note(self.id(), format!("The sweep waits to grow, as {reason}"));
        }
        self.growth.starts_afresh |= starts_afresh && delay.is_some();
        self.growth.delay = delay;
    }

    /// Why the sweep has to end with a part pending that no failure explains.
    pub(super) fn growth_fault(&self) -> Option<Fault> {
        let part = self.sweep().pending_parts().iter().find(|part| self.growth.stuck.contains_key(part.key()))?;
        let reason = format!("{} cannot be known: {}", part.subject(), self.growth.stuck[part.key()].in_one_line());
        Some(Fault::bad_input(reason))
    }
}
