//! Doing what the dispatcher says about attempts, and putting their ends on record.

use std::sync::Arc;

use gleaner_api::documents::AttemptState;
use gleaner_model::{AttemptId, Moment, Phase, Seconds, Urgency};
use gleaner_protocol::{
    AttemptProgress, AttemptReport, AttemptUpdate, EntryKind, Exit, HeldAttempt, InputSource, KeptFolder, Order,
    OutputEntry, ToAgent,
};
use gleaner_scheduler::dispatch::{Assignment, Command, Outcome, WorkerId};
use gleaner_store::{AssignmentRow, AttemptRow, Stamp};

use crate::attempts::staging::Staging;
use crate::core::Core;
use crate::now;

/// What the service knows of an attempt beyond its ticket.
#[derive(Default)]
pub(crate) struct Underway {
    pub(crate) order: Option<Arc<Order>>,
    pub(crate) report: Option<Arc<AttemptReport>>,
    pub(crate) staging: Option<Staging>,
    /// It got its slot, began, and exited.
    pub(crate) wanted: Option<Moment>,
    pub(crate) began: Option<Moment>,
    exited: Option<Moment>,
    pub(crate) stride: Option<AttemptProgress>,
    pub(crate) is_copy: bool,
    /// Why it failed here, and not on its host.
    pub(crate) fault: Option<String>,
    pub(crate) is_published: bool,
    pub(crate) has_log: bool,
}

impl Underway {
    pub(crate) fn is_yielding(&self) -> bool {
        self.stride.is_some_and(|stride| stride.is_yielding)
    }

    fn end(&mut self, report: AttemptReport) {
        let exited = now() - report.age;
        (self.began, self.exited, self.report) = (Some(exited - report.elapsed), Some(exited), Some(report.into()));
    }

    /// Undeclared files, and error output that was too long to show whole.
    fn undeclared(&self) -> Vec<String> {
        let (Some(order), Some(report)) = (&self.order, &self.report) else { return Vec::new() };
        let is_cut = order.stderr.is_none() && report.stderr.is_partial;
        report
            .harvest
            .strays
            .iter()
            .cloned()
            .chain(is_cut.then(|| "its stderr, of which only the end was shown".into()))
            .collect()
    }

    /// Its folder stays if it failed or left something, but without its inputs and what was fetched.
    fn keep(&self, outcome: Outcome) -> Option<KeptFolder> {
        let (order, report) = (self.order.as_ref()?, self.report.as_ref()?);
        let fetched = match outcome {
            Outcome::Done if !self.undeclared().is_empty() => &report.harvest.outputs[..],
            Outcome::Failed | Outcome::Retried if !matches!(report.exit, Exit::Refused(_)) => &[],
            _ => return None,
        };
        let inputs = order.inputs.iter().filter(|input| input.source != InputSource::Folder).map(|input| &input.path);
        let spare = inputs.chain(fetched.iter().map(|entry| &entry.path)).filter(|_| !order.is_in_place());
        Some(KeptFolder {
            to: format!("{}/{}", order.kept_folder()?, order.attempt.0),
            without: spare.map(|path| order.locate(path)).collect(),
        })
    }
}

pub(crate) fn state_of(outcome: Outcome) -> AttemptState {
    match outcome {
        Outcome::Done => AttemptState::Done,
        Outcome::Failed => AttemptState::Failed,
        Outcome::Retried => AttemptState::Retried,
        Outcome::Beaten => AttemptState::Beaten,
        Outcome::Cancelled => AttemptState::Cancelled,
        Outcome::Evicted => AttemptState::Evicted,
        Outcome::Lost | Outcome::Dropped => AttemptState::Lost,
    }
}

impl Core {
    pub(crate) fn obey(&mut self) {
        while let commands @ [_, ..] = &self.dispatcher.poll(self.clock())[..] {
            commands.iter().for_each(|command| _ = self.carry_out(command));
        }
    }

    /// `None` if a later command in the same batch has overtaken it.
    fn carry_out(&mut self, command: &Command) -> Option<()> {
        match *command {
            Command::Stage(id) => {
                let ticket = *self.dispatcher.assignment(id)?;
                let row = self.ticket_row(id, &ticket)?;
                self.batch.attempts().issue(row);
                self.store_grant(id, None);
                self.attempts.entry(id).or_default().wanted = (ticket.urgency == Urgency::Now).then(now);
                self.stage(id, ticket)?;
            }
            Command::Hurry(id) => {
                let underway = self.attempts.get_mut(&id)?;
                underway.wanted = Some(now());
                underway.staging.as_ref()?.hurry();
            }
            Command::Send(id, urgency) => {
                let &Assignment { sweep, task, host, worker: station, .. } = self.dispatcher.assignment(id)?;
                let expected = self.dispatcher.engine(sweep).and_then(|engine| engine.known_time(task, host));
                let lease = Some(self.dispatcher.assignment(id)?.lease());
                let allowed_gpus = Some(self.dispatcher.allowed_gpus(self.dispatcher.assignment(id)?));
                let order =
                    Order { expected, lease, allowed_gpus, ..Order::clone(self.attempts.get(&id)?.order.as_ref()?) };
                self.send(station, ToAgent::Queue(order.into(), urgency));
            }
            Command::Tell(station, instruction) => self.send(station, ToAgent::Instruct(instruction)),
            Command::Collect(id) => self.collect(id, *self.dispatcher.assignment(id)?),
            Command::Close(id, ticket, outcome) => self.close(id, &ticket, outcome)?,
            Command::Release(id) => self.batch.grants().release(id),
            Command::StoreLease(sweep, lease) => self.store_lease(sweep, lease),
            Command::Judge(sweep, host) => {
                self.batch.sweeps().standings(sweep, self.dispatcher.standings(sweep)?.encode());
                self.refresh(sweep, host);
            }
        }
        Some(())
    }

    fn send(&mut self, station: WorkerId, message: ToAgent) {
        self.outbox.extend(self.connection(station).cloned().map(|connection| (connection, message)));
    }

    fn ticket_row(
        &self,
        attempt: AttemptId,
        &Assignment { sweep, task, host, slots, .. }: &Assignment,
    ) -> Option<AssignmentRow> {
        let host = self.sweeps.get(&sweep)?.edition.sweep.hosts.get(host.index())?.name.clone();
        Some(AssignmentRow { attempt, sweep, task, host, slots })
    }

    /// Learns again what a restart has forgotten.
    pub(crate) fn take_note_of(
        &mut self,
        HeldAttempt { order, phase, ran, report }: HeldAttempt,
    ) -> (AttemptId, Phase) {
        let id = order.attempt;
        if self.dispatcher.assignment(id).is_some() {
            let underway = self.attempts.entry(id).or_default();
            (underway.order, underway.began) = (Some(order.into()), (phase == Phase::Running).then(|| now() - ran));
            report.into_iter().for_each(|report| underway.end(report));
        }
        (id, phase)
    }

    pub(crate) fn notice(&mut self, id: AttemptId, notice: AttemptUpdate) {
        let (Some(ticket), phase) = (self.dispatcher.assignment(id), notice.phase()) else { return };
        let is_beside =
            |(other, rival): (AttemptId, &Assignment)| other != id && rival.has_begun() && !rival.is_written_off();
        let underway = self.attempts.entry(id).or_default();
        underway.staging = None;
        match notice {
            AttemptUpdate::Began => {
                (underway.began, underway.is_copy) =
                    (Some(now()), self.dispatcher.tickets_for(ticket.sweep, ticket.task).any(is_beside))
            }
            AttemptUpdate::Ended(report) => underway.end(*report),
            AttemptUpdate::Dropped => {}
        }
        self.dispatcher.handle_phase(id, phase, self.clock());
    }

    pub(crate) fn stride(&mut self, stride: AttemptProgress) {
        self.attempts.entry(stride.attempt).and_modify(|underway| underway.stride = Some(stride));
        self.dispatcher.handle_progress(stride.attempt, stride.ran - stride.held, stride.ran, self.clock());
    }

    /// A task that runs in place may be writing into the sweep's own folder, where what it leaves would be in its way.
    fn note_unfinished_outputs(&mut self, ticket: &Assignment, underway: &Underway) {
        let (Some(order), Some(report), Some(live)) =
            (&underway.order, &underway.report, self.sweeps.get(&ticket.sweep))
        else {
            return;
        };
        if underway.is_published || !order.is_in_place() {
            return;
        }
        let stamp = |entry: &OutputEntry| match entry.kind {
            EntryKind::File { size, modified, .. } => {
                Some(Stamp::of_file(order.locate(&entry.path), size.0, modified?))
            }
            EntryKind::Folder => None,
        };
        let files = report.harvest.outputs.iter().filter_map(stamp).collect();
        self.batch.written().left_behind(live.edition.identities.of(ticket.task), files);
    }

    fn close(&mut self, id: AttemptId, ticket: &Assignment, outcome: Outcome) -> Option<()> {
        let underway = self.attempts.remove(&id).unwrap_or_default();
        let link = self.stations.get(&ticket.worker).and_then(|station| station.link.as_ref());
        let (key, keep) = link.and_then(|link| Some((link.logbook.key, underway.keep(outcome)?))).unzip();
        let kept = keep.as_ref().map(|keep| keep.to.clone());
        key.zip(underway.order.as_ref().and_then(|order| order.kept_folder()))
            .into_iter()
            .for_each(|(key, folder)| self.batch.hosts().keep(key, folder));
        self.batch.attempts().close(id);
        self.store_grant(id, Some(now()));
        self.send(ticket.worker, ToAgent::Forget(id, keep));
        self.mind_the_disk(ticket.sweep, id, None);
        self.review_files(ticket, underway.report.as_deref(), outcome);
        if outcome == Outcome::Dropped {
            return None;
        }
        *self.ended.entry(state_of(outcome).to_string()).or_default() += 1;
        self.note_unfinished_outputs(ticket, &underway);
        if underway.is_published {
            self.member(ticket.sweep, ticket.host)?.done += 1;
        }
        if let Some(report) = underway.report.as_ref().filter(|report| !report.notes.is_empty()) {
            let sweep = &self.sweeps.get(&ticket.sweep)?.edition.sweep;
            let (task, host) = (sweep.task(ticket.task).label(), &sweep.hosts.get(ticket.host.index())?.name);
            let text = format!("{task} on {host}: {}", report.notes.join("; "));
            self.note(ticket.sweep, text);
        }
        let (report, closed) = (underway.report.as_deref(), now());
        let began = underway.began.unwrap_or(closed);
        let row = AttemptRow {
            id: 0,
            assignment: self.ticket_row(id, ticket)?,
            outcome,
            is_copy: underway.is_copy,
            wanted: underway.wanted.filter(|&wanted| wanted < began).unwrap_or(began),
            began,
            exited: underway.exited.unwrap_or(closed),
            closed,
            yielded: report
                .and_then(|report| report.held)
                .or(underway.stride.map(|stride| stride.held))
                .filter(|&held| held > Seconds::ZERO),
            cpu: report.and_then(|report| report.cpu),
            peak_memory: report.and_then(|report| report.peak_memory),
            exit_code: report.and_then(|report| if let Exit::Code(code) = report.exit { Some(code) } else { None }),
            reason: underway.fault.clone().or(report.and_then(AttemptReport::fault)),
            kept,
            undeclared: if outcome == Outcome::Done { underway.undeclared() } else { Vec::new() },
            stdout: report.map(|report| report.stdout.clone()).unwrap_or_default(),
            stderr: report.map(|report| report.stderr.clone()).unwrap_or_default(),
            has_log: underway.has_log,
        };
        self.batch.attempts().record(row);
        Some(())
    }
}
