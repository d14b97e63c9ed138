//! Making a new edition of a sweep, which is how it is submitted, added to, retried and given hosts.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::core::Core;
use super::edition::{Edition, Loaded};
use super::inputs::Inputs;
use super::reuse::{Redo, what_is_left};
use super::scratch::Scratch;
use super::{Service, ServiceError, blocking, pilot};
use crate::dispatch::{Standing, Standings};
use crate::documents::SweepStatus;
use crate::domain::{SweepId, TaskId};
use crate::spec::{Environment, Problem, Source};
use crate::store::{Digest, Store, SweepRecord};

/// A sweep as it was a moment ago.
#[derive(Clone)]
pub(super) struct Former {
    pub(super) record: SweepRecord,
    pub(super) loaded: Loaded,
    pub(super) standings: Standings,
    /// `None` if it is over.
    pub(super) inputs: Option<Arc<Inputs>>,
}

pub(super) enum Intent {
    Run(Redo),
    /// More tasks for a live sweep. Those that it has given up stay so.
    Add(Redo),
    /// These tasks get another try, with the inputs as they are now.
    Retry(Vec<TaskId>),
    /// The sweep that it waited for is over.
    Release,
    /// Only its hosts change.
    Hosts,
}

pub(super) struct Revision {
    pub(super) record: SweepRecord,
    pub(super) source: Source,
    pub(super) environment: Environment,
    pub(super) loaded: Loaded,
    pub(super) former: Option<Former>,
    pub(super) intent: Intent,
}

/// A sweep's tasks by identity.
pub(super) struct Roster(Vec<(Digest, TaskId)>);

impl Roster {
    /// It is left empty unless it could have some of the others' tasks.
    pub(super) fn of<'a>(loaded: &Loaded, others: impl IntoIterator<Item = &'a Former>) -> Self {
        let families = loaded.sweep.families();
        let is_needed = others.into_iter().any(|other| !other.loaded.sweep.families().is_disjoint(&families));
        let mut tasks = Vec::from_iter(
            is_needed
                .then(|| loaded.identities.all())
                .into_iter()
                .flatten()
                .copied()
                .zip(loaded.sweep.workload.tasks()),
        );
        tasks.sort_unstable();
        Self(tasks)
    }

    fn find(&self, identity: &Digest) -> Option<TaskId> {
        self.0.binary_search_by_key(&identity, |(identity, _)| identity).ok().map(|found| self.0[found].1)
    }

    /// How many of the other's tasks that stand so it has.
    pub(super) fn shared(&self, other: &Former, standing: Standing) -> usize {
        let tasks = other.standings.tasks(standing).take_while(|_| !self.0.is_empty());
        tasks.filter_map(|task| self.find(&other.loaded.identities.all()[task.index()])).count()
    }

    /// It has all that the other has not finished, so that taking its place hides no failure.
    pub(super) fn covers(&self, other: &Former) -> bool {
        let unfinished = [Standing::Open, Standing::Failed, Standing::Blocked, Standing::Cancelled];
        other.standings.count(Standing::Open) > 0
            && unfinished.into_iter().all(|standing| self.shared(other, standing) == other.standings.count(standing))
    }

    /// A sweep that is at work on some of its tasks.
    pub(super) fn rival<'a>(&self, mut others: impl Iterator<Item = &'a Former>) -> Option<&'a Former> {
        others.find(|other| other.record.behind.is_none() && self.shared(other, Standing::Open) > 0)
    }
}

struct Prepared {
    record: SweepRecord,
    edition: Edition,
    standings: Standings,
    /// Each former task's new position, and how it stood.
    renumber: Arc<[Option<TaskId>]>,
    before: Standings,
    given_up: Vec<Digest>,
    description: [String; 3],
    /// Attempts that run on other inputs than its own are to begin again.
    is_strict: bool,
}

impl Service {
    /// It is to be called in turn. `None` if the live sweep that it revises has ended meanwhile.
    pub(super) async fn revise(&self, revision: Revision) -> Result<Option<SweepStatus>, ServiceError> {
        let (id, is_live) =
            (revision.record.id, revision.former.as_ref().is_some_and(|former| former.inputs.is_some()));
        let mark = move |core: &mut Core, is_revising| {
            core.sweeps.get_mut(&id).filter(|live| !live.is_ending).map(|live| live.is_revising = is_revising)
        };
        if is_live && self.call(move |core| Ok(mark(core, true))).await?.is_none() {
            return Ok(None);
        }
        if !is_live && revision.former.is_some() {
            // The folder that it had before its end may still be going.
            drop(self.discarding.write().await);
        }
        let store = self.store.clone();
        let opened = match blocking(move || revision.prepare(&store)).await {
            Ok(prepared) => self.change(|core| Ok(core.open(prepared))).await,
            Err(error) => Err(error),
        };
        self.post(move |core| {
            if mark(core, false).is_none() && !core.sweeps.contains_key(&id) {
                Scratch::of(core.service.store.home(), id).remove();
            }
        });
        opened
    }
}

impl Revision {
    fn prepare(self, store: &Store) -> Result<Prepared, ServiceError> {
        let (roster, former) = (Roster::of(&self.loaded, &self.former), self.former.as_ref());
        let renumber: Arc<[_]> = former
            .iter()
            .flat_map(|former| former.loaded.identities.all().iter().map(|identity| roster.find(identity)))
            .collect();
        let before = former.map(|former| former.standings.clone()).unwrap_or_default();
        let (standings, given_up) = self.standings(&before, &renumber, store)?;

        let scratch = Scratch::of(store.home(), self.record.id);
        scratch.make()?;
        let kept = former
            .and_then(|former| former.inputs.clone())
            .filter(|_| matches!(self.intent, Intent::Release | Intent::Hosts));
        let inputs = kept.unwrap_or_else(|| Inputs::snapshotted(&scratch, Vec::new()).into());
        let snapshot = inputs.take_all(&self.loaded.sweep, standings.tasks(Standing::Open))?;
        let description = [
            serde_json::to_string(&self.source),
            serde_json::to_string(&self.environment),
            serde_json::to_string(&snapshot),
        ];
        let unstorable = |error| ServiceError::from(Problem::new(format!("the sweep cannot be stored: {error}")));
        let [source, environment, snapshot] = description.map(|json| json.map_err(unstorable));
        let edition = Edition::new(self.record.id, self.loaded, &standings, inputs, self.environment, store)?;
        let record = SweepRecord { tasks: standings.len(), ..self.record };
        Ok(Prepared {
            record,
            edition,
            standings,
            renumber,
            before,
            given_up,
            is_strict: matches!(self.intent, Intent::Run(redo) | Intent::Add(redo) if redo.everything || redo.changed == Some(true)),
            description: [source?, environment?, snapshot?],
        })
    }

    /// With the results that are given up for them.
    fn standings(
        &self,
        before: &Standings,
        renumber: &[Option<TaskId>],
        store: &Store,
    ) -> Result<(Standings, Vec<Digest>), ServiceError> {
        let (Loaded { sweep, identities }, settings) = (&self.loaded, &self.record.settings);
        let usual = Redo { force: settings.force, changed: settings.rerun_changed, ..Redo::default() };
        let redo = match self.intent {
            Intent::Hosts => return Ok((before.clone(), Vec::new())),
            _ if self.record.behind.is_some() => {
                return Ok((sweep.workload.tasks().map(|_| Standing::Open).collect(), Vec::new()));
            }
            Intent::Run(redo) | Intent::Add(redo) => redo,
            Intent::Retry(_) => Redo { changed: Some(false), ..usual },
            Intent::Release => usual,
        };
        let (left, given_up) = what_is_left(self.record.id, sweep, identities, store, redo)?;
        let mut standings: Standings = sweep.workload.tasks().map(|_| Standing::Reused).collect();
        left.iter().for_each(|&task| {
            standings.set(task, if redo.pilot.is_some() { Standing::Postponed } else { Standing::Open })
        });
        let pilot = redo.pilot.into_iter().flat_map(|count| pilot::choose(&sweep.workload, &left, count));
        pilot.for_each(|task| standings.set(task, Standing::Open));
        for (old, &new) in renumber.iter().enumerate().filter_map(|(old, new)| Some((TaskId::new(old), new.as_ref()?)))
        {
            let stays = match (before.of(old), standings.of(new), &self.intent) {
                (Standing::Done, Standing::Reused, _) => true,
                (_, _, Intent::Run(_) | Intent::Add(Redo { everything: true, .. })) => false,
                (Standing::Postponed, _, Intent::Add(_)) => false,
                (_, _, Intent::Retry(chosen)) if chosen.binary_search(&old).is_ok() => false,
                (was, now, _) => {
                    now == Standing::Open && matches!(was, Standing::Failed | Standing::Cancelled | Standing::Postponed)
                }
            };
            if stays {
                standings.set(new, before.of(old));
            }
        }
        standings.reconsider(&sweep.workload);
        Ok((standings, given_up))
    }
}

impl Core {
    pub(super) fn formers(&self) -> Vec<Former> {
        self.sweeps.keys().filter_map(|&id| self.former(id)).collect()
    }

    /// `None` unless it is live, and has not begun to end.
    pub(super) fn former(&self, id: SweepId) -> Option<Former> {
        let (live, standings) = (self.sweeps.get(&id)?, self.dispatcher.standings(id)?.clone());
        let loaded = Loaded { sweep: live.edition.sweep.clone(), identities: live.edition.identities.clone() };
        Some(Former { record: live.record.clone(), loaded, standings, inputs: Some(live.edition.inputs.clone()) })
    }

    fn open(&mut self, prepared: Prepared) -> Option<SweepStatus> {
        let Prepared { mut record, edition, mut standings, renumber, before, given_up, description, is_strict } =
            prepared;
        let id = record.id;
        self.obey();
        // If this is cut short, a later sweep must not go back to results that the user has given up.
        given_up.iter().for_each(|task| self.discard_checkpoint(task));
        self.batch.forget(given_up);
        if let Some((live, present)) = self.sweeps.get(&id).zip(self.dispatcher.standings(id)) {
            let SweepRecord { is_paused, is_cancelled, is_in_doubt, promise, .. } = live.record;
            record = SweepRecord { is_paused, is_cancelled, is_in_doubt, promise, ..record };
            let moved = renumber.iter().enumerate().filter_map(|(old, &new)| Some((TaskId::new(old), new?)));
            let since =
                moved.filter(|&(old, _)| present.of(old) != before.of(old) && present.of(old) != Standing::Blocked);
            since.for_each(|(old, new)| standings.set(new, present.of(old)));
            standings.reconsider(&edition.sweep.workload);
        }
        (record.end, record.is_cancelled) = (None, record.is_cancelled && standings.count(Standing::Open) == 0);
        self.batch.sweep(&record);
        self.batch.families(edition.sweep.families());
        self.batch.describe(id, description);
        self.batch.revise_chart(id, &renumber);
        self.batch.renumber(id, renumber.clone());
        self.batch.standings(id, standings.encode());
        self.recalled.take_if(|(recalled, _)| *recalled == id);
        self.take_up(record, edition, standings, Some(&renumber));
        if is_strict {
            self.evict_outdated(id);
        }
        // The sweep that it is to wait for may have ended meanwhile.
        self.release_waiting();
        self.status(id)
    }

    /// An input that is being made again must not be looked at yet, and the engine stops its readers anyway.
    fn evict_outdated(&self, id: SweepId) -> Option<()> {
        let (edition, standings) = (self.sweeps.get(&id)?.edition.clone(), self.dispatcher.standings(id)?.clone());
        let running = self.dispatcher.tickets_of(id).filter(|(_, ticket)| ticket.has_begun());
        let running = running.filter_map(|(attempt, it)| Some((it.task, self.attempts.get(&attempt)?.order.clone()?)));
        let (mut running, service, store) = (Vec::from_iter(running), self.service.clone(), self.service.store.clone());
        tokio::spawn(async move {
            let outdated = blocking(move || {
                let Edition { sweep, inputs, .. } = &*edition;
                running.retain(|(task, order)| {
                    let digest = || inputs.digest(sweep, &sweep.task(*task), &store).map(blake3::Hash::from);
                    sweep.suppliers(*task).iter().all(|&supplier| standings.of(supplier) != Standing::Open)
                        && digest().is_ok_and(|digest| digest.to_string() != order.digest)
                });
                running
            })
            .await;
            service.post(move |core| {
                let tickets = outdated.iter().filter_map(|(_, order)| core.dispatcher.ticket(order.attempt));
                let tasks = BTreeSet::from_iter(tickets.map(|ticket| ticket.task));
                core.dispatcher.handle_evict(|ticket| ticket.sweep == id && tasks.contains(&ticket.task), core.clock());
            });
        });
        Some(())
    }
}
