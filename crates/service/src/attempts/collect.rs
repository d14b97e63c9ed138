//! Collecting an attempt that has ended, and what follows when that is done or cannot be.

use std::sync::Arc;

use gleaner_model::{AttemptId, RunVerdict, SweepId};
use gleaner_predict::Placed;
use gleaner_scheduler::dispatch::{Assignment, Collected, Standing};
use gleaner_store::Finished;
use gleaner_transport::RequestError;

use crate::core::Core;
use crate::data::fetch::{Fetch, Fetched, Snag};
use crate::data::publish::Publisher;
use crate::now;
use crate::sweeps::folders::Whereabouts;
use crate::sweeps::live::Live;

impl Core {
    pub(crate) fn collect(&mut self, id: AttemptId, ticket: Assignment) {
        let Some(fetch) = self.fetch_for(id, ticket) else {
            return self.dispatcher.handle_collected(id, Collected::Later, self.clock());
        };
        let (service, is_result) = (self.service.clone(), fetch.report.verdict() == RunVerdict::Succeeded);
        if is_result && fetch.order.outputs.is_empty() && !fetch.report.stdout.is_partial {
            return self.collected(id, Ok(Fetched::default()), |core, files| core.published(&fetch, files));
        }
        tokio::spawn(async move {
            if is_result {
                let files = fetch.outputs().await;
                service.post(move |core| core.collected(id, files, |core, files| core.published(&fetch, files)));
            } else {
                let items = fetch.checkpoint().await.map_err(Snag::from);
                service.post(move |core| core.collected(id, items, |core, items| core.saved(&fetch, items)));
            }
        });
    }

    fn fetch_for(&self, id: AttemptId, ticket: Assignment) -> Option<Fetch> {
        let (live, underway) = (self.sweeps.get(&ticket.sweep)?, self.attempts.get(&id)?);
        let (order, report, connection) =
            (underway.order.clone()?, underway.report.clone()?, self.connection(ticket.worker)?.clone());
        Some(Fetch {
            edition: live.edition.clone(),
            store: self.service.store.clone(),
            connection,
            ticket,
            order,
            report,
            publisher: self.publisher(live),
            forced: live.record.settings.forced,
            disk: live.members.get(ticket.host.index()).and_then(|member| Some(member.workspace()?.disk.clone())),
        })
    }

    pub(crate) fn publisher(&self, own: &Live) -> Publisher {
        let is_at_work = |id: &SweepId| self.dispatcher.standings(*id).is_some_and(|it| it.count(Standing::Open) > 0);
        // One that waits for another has yet to write anything.
        let at_work = self
            .sweeps
            .iter()
            .filter(|(id, live)| **id == own.record.id || is_at_work(id) && live.record.behind.is_none());
        let identities = at_work.map(|(_, live)| live.edition.identities.clone()).collect();
        Publisher::new(&own.record, identities, self.service.store.clone())
    }

    fn collected<T>(
        &mut self,
        id: AttemptId,
        fetched: Result<T, Snag>,
        keep: impl FnOnce(&mut Self, T) -> Option<Collected>,
    ) {
        let Some(&Assignment { sweep, task, .. }) = self.dispatcher.assignment(id) else { return };
        let collected = match fetched {
            Ok(fetched) => keep(self, fetched).unwrap_or(Collected::Later),
            Err(Snag::Trouble(RequestError::Lost)) => Collected::Later,
            Err(Snag::Trouble(trouble)) if trouble.is_full_disk() => {
                self.mind_the_disk(sweep, id, Some(format!("there is no room for its outputs ({trouble})")));
                Collected::Later
            }
            Err(Snag::InTheWay(complaint))
                if self.dispatcher.standings(sweep).is_some_and(|it| it.of(task) == Standing::Open) =>
            {
                self.mind_the_disk(sweep, id, Some(complaint));
                Collected::Later
            }
            Err(Snag::FolderMoved(whereabouts)) => {
                self.look_for_folder(sweep, whereabouts);
                Collected::Later
            }
            Err(
                Snag::Trouble(RequestError::Failed(reason) | RequestError::DiskFull(reason)) | Snag::InTheWay(reason),
            ) => {
                self.attempts.entry(id).and_modify(|underway| underway.fault = Some(reason));
                Collected::Failed
            }
        };
        self.dispatcher.handle_collected(id, collected, self.clock());
    }

    /// The sweep pauses while some attempt's outputs have nowhere to go, and they wait on their host.
    pub(crate) fn mind_the_disk(&mut self, sweep: SweepId, id: AttemptId, complaint: Option<String>) {
        let Some(live) = self.sweeps.get_mut(&sweep) else { return };
        let had_room = live.unfetched.is_empty();
        match complaint.clone() {
            Some(complaint) => live.unfetched.insert(id, complaint),
            None => live.unfetched.remove(&id),
        };
        if had_room != live.unfetched.is_empty() {
            let is_held = live.is_held();
            self.dispatcher.handle_pause(sweep, is_held, self.clock());
            let note = complaint.map_or("Outputs can be put in place again".into(), |it| format!("Paused, as {it}"));
            self.note(sweep, note);
        }
    }

    /// `None` if it has to be collected again.
    fn published(
        &mut self,
        Fetch { edition, ticket, order, report, .. }: &Fetch,
        fetched: Fetched,
    ) -> Option<Collected> {
        let (sweep, task) = (&edition.sweep, edition.identities.of(ticket.task));
        let live = self.sweeps.get(&ticket.sweep)?;
        // A task has another identity in a folder that has been moved.
        let is_elsewhere = !Arc::ptr_eq(&live.edition, edition)
            && live.edition.folders.paths().all(|it| *it != *sweep.task(ticket.task).base);
        if is_elsewhere || matches!(live.whereabouts, Whereabouts::Moved { .. }) {
            return None;
        }
        let has_no_outputs = order.outputs.iter().all(|output| Some(&output.path) == order.stderr.as_ref());
        let only_product = order.kept_folder().filter(|_| has_no_outputs && !report.harvest.strays.is_empty());
        let finished = Finished {
            task,
            bare_task: edition.identities.bare(ticket.task),
            name: sweep.name(ticket.task),
            sweep: ticket.sweep,
            attempt: order.attempt,
            inputs: blake3::Hash::from_hex(&order.digest).map_or([0; 32], Into::into),
            provenance: self.provenance_of(&task, order, report),
            commit: order.commit.clone(),
            host: sweep.hosts[ticket.host.index()].name.clone(),
            at: now() - report.age,
            report: report.clone(),
            reading: fetched.reading,
            only_product: only_product.map(|folder| format!("{folder}/{}", order.attempt.0)),
        };
        self.batch.results().finish(finished);
        match fetched.parked {
            Some((delivery, reason)) => {
                self.batch.written().park(task, &delivery);
                self.note_parked(ticket.sweep, sweep.task(ticket.task).label(), reason);
            }
            None if order.outputs.is_empty() => {}
            None => self.batch.written().put(task, fetched.files),
        }
        let (live, underway) = (self.sweeps.get_mut(&ticket.sweep)?, self.attempts.get_mut(&order.attempt)?);
        (underway.is_published, underway.has_log) = (true, report.stdout.is_partial);
        if live.remade.remove(&ticket.task) {
            live.edition.inputs.forget_products();
        }
        let saved = self.checkpoints.contains_key(&task);
        let appraisal = live
            .members
            .get(ticket.host.index())
            .filter(|_| Arc::ptr_eq(&live.edition, edition))
            .and_then(|member| member.appraisal.as_ref());
        let took = appraisal.map(|appraisal| report.took(order.cpus, appraisal.capacity.spare_now()));
        if let (Some(appraisal), Some(took), false) = (appraisal, took, saved) {
            let placed =
                Placed { demand: sweep.workload.demand(ticket.task), host: ticket.host, capacity: &appraisal.capacity };
            live.recorder.note(sweep, ticket.task, placed, took);
        }
        self.discard_checkpoint(&task);
        Some(Collected::Published { took, elapsed: report.elapsed })
    }

    /// The first parked result of a sweep is told at once, and all are when it ends.
    fn note_parked(&mut self, sweep: SweepId, label: String, reason: String) {
        let Some(live) = self.sweeps.get_mut(&sweep) else { return };
        let whereabouts = live.edition.folders.whereabouts();
        if !std::mem::replace(&mut live.has_parked, true) {
            self.note(sweep, format!("The outputs of {label} wait in the state folder: {reason}"));
        }
        self.look_for_folder(sweep, whereabouts);
    }
}
