//! Making a new edition of a sweep, which is how it is submitted, added to, retried and given hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use gleaner_api::documents::SweepStatus;
use gleaner_model::{AttemptId, Environment, SweepId, TaskId};
use gleaner_scheduler::dispatch::{Standing, Standings};
use gleaner_spec::{Problem, SweepSource};
use gleaner_store::{Digest, Flaws, Store, SweepRecord};
use gleaner_transport::Dialer;

use crate::attempts::checkpoints::Saved;
use crate::core::Core;
use crate::data::gather::Reader;
use crate::data::inputs::Inputs;
use crate::data::parking;
use crate::data::publish::Publisher;
use crate::data::scratch::Scratch;
use crate::provenance::{
    Examiner, Inspector, Left, RerunPolicy, Unfinished, allow_replacing, digest_of_format_2, known_parts, review,
};
use crate::submit::pilot;
use crate::submit::version::{Loaded, SweepVersion};
use crate::sweeps::ending::Check;
use crate::sweeps::folders::{git_commit, mark_of, move_belongings};
use crate::{Service, ServiceError, blocking};

/// A sweep as it was a moment ago.
#[derive(Clone)]
pub(crate) struct Former {
    pub(crate) record: SweepRecord,
    pub(crate) loaded: Loaded,
    pub(crate) standings: Standings,
    /// `None` if it is over.
    pub(crate) inputs: Option<Arc<Inputs>>,
    /// Its attempts that have begun.
    pub(crate) running: Vec<Unfinished>,
}

pub(crate) enum Intent {
    Run(RerunPolicy),
    /// More tasks for a live sweep. Those that it has given up stay so.
    Add(RerunPolicy),
    /// These tasks get another try, and so do those that its files have gained. Both have the inputs as they are now.
    Retry(Vec<TaskId>, RerunPolicy),
    /// The sweep that it waited for is over, or its own final check has found tasks to run again.
    Release,
    /// Its folder is back, or has been moved from the first path to the second.
    Follow(Option<(PathBuf, PathBuf)>),
    /// Only its hosts change.
    Hosts,
}

pub(crate) struct Revision {
    pub(crate) record: SweepRecord,
    pub(crate) source: SweepSource,
    pub(crate) environment: Environment,
    pub(crate) loaded: Loaded,
    pub(crate) former: Option<Former>,
    pub(crate) intent: Intent,
    /// What the user is to be told of it.
    pub(crate) notes: Vec<String>,
}

/// A sweep's tasks by identity.
pub(crate) struct Roster(Vec<(Digest, TaskId)>);

impl Roster {
    /// It is left empty unless it could have some of the others' tasks.
    pub(crate) fn of<'a>(loaded: &Loaded, others: impl IntoIterator<Item = &'a Former>) -> Self {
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

    /// Whether it has that task of the other sweep.
    pub(crate) fn has(&self, other: &Loaded, task: TaskId) -> bool {
        !self.0.is_empty() && self.find(&other.identities.of(task)).is_some()
    }

    /// How many of the other's tasks that stand so it has.
    pub(crate) fn shared(&self, other: &Former, standing: Standing) -> usize {
        let tasks = other.standings.tasks(standing).take_while(|_| !self.0.is_empty());
        tasks.filter_map(|task| self.find(&other.loaded.identities.all()[task.index()])).count()
    }

    /// It has all that the other has not finished, so that taking its place hides no failure.
    pub(crate) fn covers(&self, other: &Former) -> bool {
        let unfinished = [Standing::Open, Standing::Failed, Standing::Blocked, Standing::Cancelled];
        other.standings.count(Standing::Open) > 0
            && unfinished.into_iter().all(|standing| self.shared(other, standing) == other.standings.count(standing))
    }

    /// A sweep that is at work on some of its tasks.
    pub(crate) fn rival<'a>(&self, mut others: impl Iterator<Item = &'a Former>) -> Option<&'a Former> {
        others.find(|other| other.record.behind.is_none() && self.shared(other, Standing::Open) > 0)
    }
}

struct Prepared {
    record: SweepRecord,
    edition: SweepVersion,
    standings: Standings,
    /// Each former task's new position, and how it stood.
    renumber: Arc<[Option<TaskId>]>,
    before: Standings,
    left: Left,
    description: [String; 3],
    /// Attempts that run on other inputs than its own are to begin again.
    is_strict: bool,
    has_new_inputs: bool,
}

impl Service {
    /// It is to be called in turn. Also gives what the user is to be told. `None` if the live sweep that it revises
    /// has ended meanwhile.
    pub(crate) async fn revise(&self, revision: Revision) -> Result<Option<(SweepStatus, Vec<String>)>, ServiceError> {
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
        let (store, dialer) = (self.store.clone(), self.dialer.clone());
        let opened = match blocking(move || revision.prepare(&store, dialer)).await {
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
    fn prepare(mut self, store: &Arc<Store>, dialer: Arc<Dialer>) -> Result<Prepared, ServiceError> {
        let former = self.former.clone();
        let renumber: Arc<[_]> = match (&former, &self.intent) {
            (None, _) => [].into(),
            (Some(_), Intent::Follow(_)) => self.loaded.sweep.workload.tasks().map(Some).collect(),
            (Some(former), _) => {
                let roster = Roster::of(&self.loaded, [former]);
                former.loaded.identities.all().iter().map(|identity| roster.find(identity)).collect()
            }
        };
        let before = former.as_ref().map(|former| former.standings.clone()).unwrap_or_default();
        let scratch = Scratch::of(store.home(), self.record.id);
        let mut left = Left::default();
        // Only a submission or a retry takes the inputs anew.
        let kept = match (&former, &self.intent) {
            (Some(former), Intent::Follow(Some((from, to)))) => {
                Some(move_belongings(former, &self.loaded, (from, to), store, &mut left.renamed)?)
            }
            (Some(former), Intent::Release | Intent::Hosts | Intent::Follow(None)) => {
                former.inputs.as_ref().map(|inputs| inputs.snapshot())
            }
            _ => None,
        };
        let has_new_inputs = kept.is_none();
        if has_new_inputs {
            self.record.commit = git_commit(self.record.folder.as_ref());
        }
        let inputs = Inputs::snapshotted(&scratch, kept.unwrap_or_default());
        if former.is_none() {
            store.written().forbid_replacing(self.record.id)?;
        }
        if matches!(self.intent, Intent::Run(redo) | Intent::Add(redo) | Intent::Retry(_, redo) if redo.force) {
            allow_replacing(&self.loaded.sweep, self.record.id, store)?;
        }
        let publisher =
            Publisher::new(&SweepRecord { results_as_of: i64::MAX, ..self.record.clone() }, Vec::new(), store.clone());
        let standings = match self.redo() {
            _ if self.record.behind.is_some() && !matches!(self.intent, Intent::Hosts | Intent::Follow(_)) => {
                self.loaded.sweep.workload.tasks().map(|_| Standing::Open).collect()
            }
            Some(redo) => {
                let inspector =
                    Inspector { environment: self.environment.clone().into(), admitted: None, dialer: Some(dialer) };
                let examiner =
                    Examiner { loaded: &self.loaded, store, inputs: &inputs.as_hashed(), inspector: &inspector };
                let running = former.iter().flat_map(|former| &former.running);
                let running =
                    running.filter_map(|work| Some(Unfinished { task: renumber[work.task.index()]?, ..work.clone() }));
                let mut renamed = Vec::new();
                let saved = self.checkpoints(store, &mut renamed)?;
                left = review(examiner, Some(&publisher), redo, (&Vec::from_iter(running), &saved))?;
                left.renamed.extend(renamed);
                self.standings(&before, &renumber, &left.tasks, redo)
            }
            None => {
                parking::deliver(&self.loaded, before.tasks(Standing::Done), &publisher)?;
                before.clone()
            }
        };
        if !matches!(self.intent, Intent::Hosts) {
            self.record.results_as_of = store.results().so_far()?;
        }
        left.notes.splice(..0, std::mem::take(&mut self.notes));
        scratch.make()?;
        let snapshot = inputs.take_all(&self.loaded.sweep, standings.tasks(Standing::Open))?;
        let description = [
            serde_json::to_string(&self.source),
            serde_json::to_string(&self.environment),
            serde_json::to_string(&snapshot),
        ];
        let unstorable = |error| ServiceError::from(Problem::new(format!("the sweep cannot be stored: {error}")));
        let [source, environment, snapshot] = description.map(|json| json.map_err(unstorable));
        let edition = SweepVersion::new(&self.record, self.loaded, &standings, inputs.into(), self.environment, store)?;
        let record = SweepRecord { tasks: standings.len(), ..self.record };
        Ok(Prepared {
            record,
            edition,
            standings,
            renumber,
            before,
            left,
            has_new_inputs,
            is_strict: matches!(self.intent, Intent::Run(redo) | Intent::Add(redo) | Intent::Retry(_, redo) if redo.changed != Some(false)),
            description: [source?, environment?, snapshot?],
        })
    }

    /// `None` if its results are not to be looked at again.
    fn redo(&self) -> Option<RerunPolicy> {
        match self.intent {
            Intent::Hosts | Intent::Follow(_) => None,
            Intent::Run(redo) | Intent::Add(redo) | Intent::Retry(_, redo) => Some(redo),
            Intent::Release => {
                let settings = &self.record.settings;
                Some(RerunPolicy {
                    changed: settings.rerun_changed,
                    force: settings.forced.is_some(),
                    ..RerunPolicy::default()
                })
            }
        }
    }

    /// Its tasks' checkpoints, as far as their provenance is known. Those that were saved before an unused column was
    /// edited are added to `renamed`.
    fn checkpoints(&self, store: &Store, renamed: &mut Vec<(Digest, Digest)>) -> Result<Vec<Unfinished>, ServiceError> {
        let Loaded { sweep, identities } = &self.loaded;
        let mut saved = if sweep.has_checkpoints() { store.sweeps().checkpoints::<Saved>()? } else { BTreeMap::new() };
        let strays = saved.iter().filter(|(task, _)| !identities.contains(task));
        let mut strays = BTreeMap::from_iter(strays.map(|(&task, saved)| (saved.bare_task.unwrap_or(task), task)));
        let mut found = Vec::new();
        for task in sweep.workload.tasks() {
            if saved.is_empty() {
                break;
            }
            let mut identity = identities.of(task);
            if !saved.contains_key(&identity)
                && let Some(earlier) = strays.remove(&identities.bare(task).unwrap_or(identity))
            {
                renamed.push((earlier, identity));
                identity = earlier;
            }
            if let Some(Saved { provenance: Some(provenance), host, .. }) = saved.remove(&identity) {
                found.push(Unfinished { task, host, provenance });
            }
        }
        Ok(found)
    }

    /// `left` are the tasks that have no valid result.
    fn standings(
        &self,
        before: &Standings,
        renumber: &[Option<TaskId>],
        left: &[TaskId],
        redo: RerunPolicy,
    ) -> Standings {
        let sweep = &self.loaded.sweep;
        let mut standings: Standings = sweep.workload.tasks().map(|_| Standing::Reused).collect();
        left.iter().for_each(|&task| {
            standings.set(task, if redo.pilot.is_some() { Standing::Postponed } else { Standing::Open })
        });
        let pilot = redo.pilot.into_iter().flat_map(|count| pilot::choose(&sweep.workload, left, count));
        pilot.for_each(|task| standings.set(task, Standing::Open));
        // A task whose command was corrected is a new one, but a retry of other tasks knows it by its name.
        let mut by_name = BTreeMap::new();
        if matches!(self.intent, Intent::Retry(..)) && renumber.contains(&None) {
            by_name.extend(left.iter().map(|&task| (sweep.name(task), task)));
        }
        let namesake = |old| {
            let former = self.former.as_ref().filter(|_| !by_name.is_empty())?;
            by_name.get(&former.loaded.sweep.name(old)).copied()
        };
        for (old, new) in renumber.iter().enumerate().map(|(old, &new)| (TaskId::new(old), new)) {
            let Some(new) = new.or_else(|| namesake(old)) else { continue };
            let stays = match (before.of(old), standings.of(new), &self.intent) {
                (Standing::Done, Standing::Reused, _) => true,
                (_, _, Intent::Run(_) | Intent::Add(RerunPolicy { everything: true, .. })) => false,
                (Standing::Postponed, _, Intent::Add(_)) => false,
                (_, _, Intent::Retry(chosen, _)) if chosen.binary_search(&old).is_ok() => false,
                (was, now, _) => {
                    now == Standing::Open && matches!(was, Standing::Failed | Standing::Cancelled | Standing::Postponed)
                }
            };
            if stays {
                standings.set(new, before.of(old));
            }
        }
        standings.reconsider(&sweep.workload);
        standings
    }
}

impl Core {
    pub(crate) fn formers(&self) -> Vec<Former> {
        self.sweeps.keys().filter_map(|&id| self.former(id)).collect()
    }

    /// `None` unless it is live, and has not begun to end.
    pub(crate) fn former(&self, id: SweepId) -> Option<Former> {
        let (live, standings) = (self.sweeps.get(&id)?, self.dispatcher.standings(id)?.clone());
        let begun = self.dispatcher.assignments_of(id).filter(|(_, ticket)| ticket.has_begun());
        let running =
            begun.filter(|(_, ticket)| standings.of(ticket.task) == Standing::Open).filter_map(|(attempt, ticket)| {
                let provenance = self.attempts.get(&attempt)?.order.as_ref()?.provenance.clone()?;
                Some(Unfinished {
                    task: ticket.task,
                    host: live.edition.sweep.hosts[ticket.host.index()].name.clone(),
                    provenance,
                })
            });
        let (running, inputs) = (running.collect(), Some(live.edition.inputs.clone()));
        Some(Former { record: live.record.clone(), loaded: live.edition.loaded(), standings, inputs, running })
    }

    fn open(&mut self, prepared: Prepared) -> Option<(SweepStatus, Vec<String>)> {
        let Prepared {
            mut record,
            edition,
            mut standings,
            renumber,
            before,
            left,
            description,
            is_strict,
            has_new_inputs,
        } = prepared;
        let Left { given_up, renamed, kept_checkpoints, notes, .. } = left;
        let id = record.id;
        self.obey();
        // If this is cut short, a later sweep must not go back to results that the user has given up.
        renamed.into_iter().for_each(|(from, to)| self.pass_on_checkpoint(&from, to));
        kept_checkpoints.into_iter().for_each(|(task, provenance)| self.keep_checkpoint(task, provenance));
        given_up.iter().for_each(|task| self.discard_checkpoint(task));
        self.batch.results().withdraw(given_up.clone());
        if let Some((live, present)) = self.sweeps.get(&id).zip(self.dispatcher.standings(id)) {
            let SweepRecord { is_paused, is_cancelled, is_in_doubt, promise, .. } = live.record;
            record = SweepRecord { is_paused, is_cancelled, is_in_doubt, promise, ..record };
            let moved = renumber.iter().enumerate().filter_map(|(old, &new)| Some((TaskId::new(old), new?)));
            let since =
                moved.filter(|&(old, _)| present.of(old) != before.of(old) && present.of(old) != Standing::Blocked);
            // A task that has finished meanwhile stays open if that very result has been given up.
            let given_up = BTreeSet::from_iter(given_up);
            let is_given_up = |new| !given_up.is_empty() && given_up.contains(&edition.identities.of(new));
            let since = since.filter(|&(old, new)| present.of(old) != Standing::Done || !is_given_up(new));
            since.for_each(|(old, new)| standings.set(new, present.of(old)));
            standings.reconsider(&edition.sweep.workload);
        }
        (record.end, record.is_cancelled) = (None, record.is_cancelled && standings.count(Standing::Open) == 0);
        self.batch.sweeps().put(&record);
        self.batch.results().families(edition.sweep.related_families());
        edition.folders.paths().for_each(|folder| self.batch.written().folder(folder, mark_of(folder)));
        notes.iter().for_each(|note| self.note(id, note.clone()));
        self.batch.sweeps().describe(id, description);
        self.batch.charts().revise(id, &renumber);
        self.batch.sweeps().renumber(id, renumber.clone());
        self.batch.sweeps().standings(id, standings.encode());
        self.recalled.take_if(|(recalled, _)| *recalled == id);
        self.take_up(record, edition, standings, Some(&renumber));
        if let Some(live) = self.sweeps.get_mut(&id).filter(|_| has_new_inputs) {
            live.extra_rounds.clear();
        }
        // Results that are all reused have only just been looked at.
        let is_checked =
            has_new_inputs && self.dispatcher.standings(id).is_some_and(|it| it.count(Standing::Reused) == it.len());
        if let Some(live) = self.sweeps.get_mut(&id).filter(|_| is_checked) {
            live.check = Check::Done(Flaws::default());
        }
        if is_strict {
            self.evict_outdated(id);
        }
        // The sweep that it is to wait for may have ended meanwhile.
        self.release_waiting();
        Some((self.status(id)?, notes))
    }

    /// An input that is being made again must not be looked at yet, and the engine stops its readers anyway.
    fn evict_outdated(&self, id: SweepId) -> Option<()> {
        let (edition, standings) = (self.sweeps.get(&id)?.edition.clone(), self.dispatcher.standings(id)?.clone());
        let running = self.dispatcher.assignments_of(id).filter(|(_, ticket)| ticket.has_begun());
        let running = running.filter_map(|(attempt, it)| Some((*it, self.attempts.get(&attempt)?.order.clone()?)));
        let (running, service, store) = (Vec::from_iter(running), self.service.clone(), self.service.store.clone());
        tokio::spawn(async move {
            let outdated: Vec<AttemptId> = blocking(move || {
                let (loaded, sweep) = (edition.loaded(), &edition.sweep);
                let outdated = running.iter().filter(|(ticket, order)| {
                    let (id, task) = (ticket.task, &sweep.task(ticket.task));
                    let reader = Reader { loaded: &loaded, store: &store, inputs: &edition.inputs, id, task };
                    sweep.suppliers(id).iter().all(|&supplier| standings.of(supplier) != Standing::Open)
                        && match &order.provenance {
                            Some(then) => {
                                known_parts(&reader, &sweep.hosts[ticket.host.index()]).is_ok_and(|now| now != *then)
                            }
                            None => {
                                !digest_of_format_2(&reader, |own| blake3::Hash::from(own).to_string() == order.digest)
                            }
                        }
                });
                outdated.map(|(_, order)| order.attempt).collect()
            })
            .await;
            service.post(move |core| {
                let tickets = outdated.iter().filter_map(|&attempt| core.dispatcher.assignment(attempt));
                let tasks = BTreeSet::from_iter(tickets.map(|ticket| ticket.task));
                core.dispatcher.handle_evict(|ticket| ticket.sweep == id && tasks.contains(&ticket.task), core.clock());
            });
        });
        Some(())
    }
}
