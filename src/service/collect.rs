//! Collecting an attempt that has ended, and what follows when that is done or cannot be.

use std::sync::Arc;

use super::core::Core;
use super::fetch::Fetch;
use super::now;
use crate::actuators::Trouble;
use crate::dispatch::{Collected, Ticket, Verdict};
use crate::domain::{AttemptId, SweepId};
use crate::predict::Placed;
use crate::store::{Finished, Stamp};

impl Core {
    pub(super) fn collect(&mut self, id: AttemptId, ticket: Ticket) {
        let Some(fetch) = self.fetch_for(id, ticket) else {
            return self.dispatcher.handle_collected(id, Collected::Later, self.clock());
        };
        let (service, is_result) = (self.service.clone(), fetch.report.verdict() == Verdict::Succeeded);
        if is_result && fetch.report.harvest.outputs.is_empty() && !fetch.report.stdout.is_partial {
            return self.collected(id, Ok(Vec::new()), |core, files| core.published(&fetch, files));
        }
        tokio::spawn(async move {
            if is_result {
                let files = fetch.outputs().await;
                service.post(move |core| core.collected(id, files, |core, files| core.published(&fetch, files)));
            } else {
                let items = fetch.checkpoint().await;
                service.post(move |core| core.collected(id, items, |core, items| core.saved(&fetch, items)));
            }
        });
    }

    fn fetch_for(&self, id: AttemptId, ticket: Ticket) -> Option<Fetch> {
        let (live, underway) = (self.sweeps.get(&ticket.sweep)?, self.attempts.get(&id)?);
        let (order, report, connection) =
            (underway.order.clone()?, underway.report.clone()?, self.connection(ticket.station)?.clone());
        Some(Fetch {
            edition: live.edition.clone(),
            store: self.service.store.clone(),
            connection,
            ticket,
            order,
            report,
            force: live.record.settings.force,
            disk: live.members.get(ticket.host.index()).and_then(|member| Some(member.workspace()?.disk.clone())),
        })
    }

    fn collected<T>(
        &mut self,
        id: AttemptId,
        fetched: Result<T, Trouble>,
        keep: impl FnOnce(&mut Self, T) -> Option<Collected>,
    ) {
        let Some(&Ticket { sweep, .. }) = self.dispatcher.ticket(id) else { return };
        let collected = match fetched {
            Ok(fetched) => keep(self, fetched).unwrap_or(Collected::Later),
            Err(Trouble::Lost) => Collected::Later,
            Err(trouble) if trouble.is_full_disk() => {
                self.mind_the_disk(sweep, id, Some(trouble.to_string()));
                Collected::Later
            }
            Err(Trouble::Failed(reason)) => {
                self.attempts.entry(id).and_modify(|underway| underway.fault = Some(reason));
                Collected::Failed
            }
        };
        self.dispatcher.handle_collected(id, collected, self.clock());
    }

    /// The sweep pauses while there is no room for some attempt's outputs, which wait on their host.
    pub(super) fn mind_the_disk(&mut self, sweep: SweepId, id: AttemptId, complaint: Option<String>) {
        let Some(live) = self.sweeps.get_mut(&sweep) else { return };
        let had_room = live.unfetched.is_empty();
        match complaint.clone() {
            Some(complaint) => live.unfetched.insert(id, complaint),
            None => live.unfetched.remove(&id),
        };
        if had_room != live.unfetched.is_empty() {
            let is_held = live.is_held();
            self.dispatcher.handle_pause(sweep, is_held, self.clock());
            self.note(
                sweep,
                complaint.map_or("There is room for outputs again".into(), |complaint| {
                    format!("Paused until there is room for outputs: {complaint}")
                }),
            );
        }
    }

    fn published(
        &mut self,
        Fetch { edition, ticket, order, report, .. }: &Fetch,
        files: Vec<Stamp>,
    ) -> Option<Collected> {
        let (live, underway) = (self.sweeps.get_mut(&ticket.sweep)?, self.attempts.get_mut(&order.attempt)?);
        let (sweep, task) = (&edition.sweep, edition.identities.of(ticket.task));
        let (inputs, host) = (
            blake3::Hash::from_hex(&order.digest).map_or([0; 32], Into::into),
            sweep.hosts[ticket.host.index()].name.clone(),
        );
        let finished = Finished {
            task,
            name: sweep.name(ticket.task),
            inputs,
            host,
            at: now() - report.age,
            report: report.clone(),
            files,
        };
        (underway.finished, underway.has_log) = (Some(finished), report.stdout.is_partial);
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
}
