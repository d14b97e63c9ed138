//! What a sweep has left to do, given what earlier ones did and what has changed since.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_api::documents::count;
use gleaner_model::{GateId, Provenance, SweepId, TaskId};
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Digest, StoreError};
use serde::de::IgnoredAny;

use super::carry_over::carry_over;
use super::causes::Causes;
use super::clashes::check_outputs;
use super::comparison::Kind;
use super::examination::{Examination, Examiner, Finding, Unfinished};
use super::leftovers::leftovers;
use crate::ServiceError;
use crate::data::parking;
use crate::data::publish::Publisher;

/// What the user wants done, and allows to be done again.
#[derive(Clone, Copy, Debug, Default)]
pub struct RerunPolicy {
    pub everything: bool,
    /// Tasks whose provenance has changed. With `None`, the run stops and asks.
    pub changed: Option<bool>,
    /// Outputs that have been edited may be made again.
    pub force: bool,
    /// Only this many tasks run for now.
    pub pilot: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Left {
    /// Sorted.
    pub(crate) tasks: Vec<TaskId>,
    /// Those of them whose results or checkpoints must not be gone back to.
    pub(crate) given_up: Vec<Digest>,
    /// Tasks whose checkpoints are under another identity: that one, and their own.
    pub(crate) renamed: Vec<(Digest, Digest)>,
    /// Checkpoints that tasks are to go on from in spite of a change, each with the provenance that it now counts as having.
    pub(crate) kept_checkpoints: Vec<(Digest, Provenance)>,
    /// Sentences that say why tasks run again, and what they are not given.
    pub(crate) notes: Vec<String>,
    /// For a forecast, what a run would stop and ask about.
    pub(crate) question: Option<Problem>,
}

#[derive(Clone, Copy, PartialEq)]
enum RunVerdict {
    Valid,
    /// It has no result, so its readers will see new files.
    New,
    /// It has to make again what it made before.
    Again,
    /// It has a result, and running it again would give another.
    Changed,
}

impl RunVerdict {
    fn renews_outputs(self) -> bool {
        matches!(self, Self::New | Self::Changed)
    }
}

struct Review<'a> {
    sweep: &'a Sweep,
    redo: RerunPolicy,
    verdicts: Vec<RunVerdict>,
    /// What the user has to decide on, with the first task that it holds for.
    changes: Causes,
    first_changed: Option<TaskId>,
    has_edits: bool,
    /// Why tasks run again.
    reasons: Causes,
    /// How many results are reused only because of an earlier --keep, and the edited outputs that are.
    kept: usize,
    kept_outputs: Causes,
    /// The first supplier that was found to outdate a reader's result.
    first_renewer: Option<TaskId>,
    /// Some task's input came out different although nothing had changed for its supplier.
    has_random_supplier: bool,
    /// For each gate that has been looked through, a supplier there whose outputs will be new.
    renewers: BTreeMap<GateId, Option<TaskId>>,
}

/// With a `publisher`, the sweep is to run: decisions are remembered, and it is refused if one is lacking. Without,
/// changed tasks count as left unless they are to be kept. `running` and `saved` are its attempts and checkpoints.
pub(crate) fn review(
    examiner: Examiner,
    publisher: Option<&Publisher>,
    redo: RerunPolicy,
    (running, saved): (&[Unfinished], &[Unfinished]),
) -> Result<Left, ServiceError> {
    let Examiner { loaded, store, .. } = examiner;
    let sweep = &*loaded.sweep;
    let mut left = Left::default();
    let has_past = carry_over(loaded, store, &mut left.renamed)?;
    let mut review = Review {
        sweep,
        redo,
        verdicts: vec![RunVerdict::New; sweep.workload.len()],
        changes: Causes::default(),
        first_changed: None,
        has_edits: false,
        reasons: Causes::default(),
        kept: 0,
        kept_outputs: Causes::default(),
        first_renewer: None,
        has_random_supplier: false,
        renewers: BTreeMap::new(),
    };
    let mut parked = Vec::new();
    if has_past && !redo.everything {
        if let Some(publisher) = publisher {
            parked = parking::deliver(loaded, sweep.workload.tasks(), publisher)?;
        }
        let order = sweep.workload.in_order();
        let examination = Examination::of(examiner, &order, saved)?;
        for &id in &order {
            review.judge(id, &examination, publisher.is_some())?;
        }
        review.judge_running(running, &examination)?;
        review.judge_checkpoints(saved, &examination, &mut left)?;
        review.remake_intermediates(&order, examiner, publisher.map(|publisher| publisher.sweep))?;
    }
    left.question = review.question();
    let Some(publisher) = publisher else {
        left.tasks = review.tasks(|verdict| verdict != RunVerdict::Valid);
        return Ok(left);
    };
    if let Some(question) = left.question {
        return Err(question.into());
    }
    parked.retain(|(id, _)| review.verdicts[id.index()] == RunVerdict::Valid);
    if let Some((first, reason)) = parked.first() {
        let problem =
            format!("the outputs of {} still cannot be put in place: {reason}", count(parked.len(), "finished task"));
        let advice = "mend that and run again; they wait in the state folder, and are not computed again";
        return Err(ServiceError::Conflict(sweep.place(*first).problem(problem).suggest(advice)));
    }
    left.tasks = review.tasks(|verdict| verdict != RunVerdict::Valid);
    let given_up = review.tasks(|verdict| verdict == RunVerdict::Changed || redo.everything && has_past);
    left.given_up.extend(given_up.into_iter().map(|id| loaded.identities.of(id)));
    let mut replacing = check_outputs(loaded, &left.tasks, publisher.sweep, store)?;
    replacing.retain(|(id, _)| review.verdicts[id.index()] == RunVerdict::New && !redo.everything);
    if let Some((_, example)) = replacing.first() {
        let outputs =
            if replacing.len() == 1 { format!("`{example}`") } else { format!("outputs such as `{example}`") };
        let reason = format!("{outputs} came from another command, other parameters or another folder");
        for _ in &replacing {
            review.reasons.add([reason.clone()]);
        }
    }
    let again =
        review.reasons.text().map(|text| format!("Running {} again: {text}", count(review.reasons.tasks(), "task")));
    left.notes = again.into_iter().chain(review.reminders()).chain(leftovers(examiner, &left.tasks)).collect();
    Ok(left)
}

impl Review<'_> {
    fn tasks(&self, wanted: impl Fn(RunVerdict) -> bool) -> Vec<TaskId> {
        self.sweep.workload.tasks().filter(|id| wanted(self.verdicts[id.index()])).collect()
    }

    /// One of the task's suppliers whose outputs will be new. Many can read what many wrote, so each gate is looked
    /// through only once.
    fn renewing_supplier(&mut self, id: TaskId) -> Option<TaskId> {
        let supply = self.sweep.supply();
        supply.awaited_by(id).iter().find_map(|&gate| {
            let mut suppliers = supply.gate(gate).earlier.iter().copied();
            *self
                .renewers
                .entry(gate)
                .or_insert_with(|| suppliers.find(|it| self.verdicts[it.index()].renews_outputs()))
        })
    }

    /// Its suppliers have been judged.
    fn judge(&mut self, id: TaskId, examination: &Examination, remembers: bool) -> Result<(), StoreError> {
        let RerunPolicy { changed, force, .. } = self.redo;
        let Some(finding) = examination.result(id, self.redo)? else { return Ok(()) };
        let supplier = self.renewing_supplier(id);
        let (edits, others): (Vec<_>, Vec<_>) = finding.differences.iter().partition(|it| it.kind == Kind::Output);
        // What a supplier has yet to write cannot be compared.
        let own = others.iter().filter(|it| supplier.is_none() || it.kind != Kind::Product);
        let mut clauses = Vec::from_iter(own.map(|it| it.clause.clone()));
        if let Some(supplier) = supplier.filter(|_| clauses.is_empty()) {
            let example = self.sweep.task(*self.first_renewer.get_or_insert(supplier)).label();
            clauses.push(format!("an input comes from a task that is new or has changed, such as `{example}`"));
        }
        let is_changed = !clauses.is_empty();
        self.has_random_supplier |= supplier.is_none() && others.iter().any(|it| it.kind == Kind::Product);
        clauses.extend(edits.iter().map(|it| it.clause.clone()));
        self.verdicts[id.index()] = if is_changed { RunVerdict::Changed } else { RunVerdict::Again };
        match (&finding.loss, changed) {
            (Some(loss), _) => self.reasons.add([loss.clone()]),
            _ if clauses.is_empty() => {
                self.verdicts[id.index()] = RunVerdict::Valid;
                self.kept += usize::from(finding.is_kept);
                if let Some(name) = &finding.kept_output {
                    self.kept_outputs.add([format!("the output {name} is kept as it was edited")]);
                }
            }
            (None, Some(false)) => {
                self.verdicts[id.index()] = RunVerdict::Valid;
                if remembers {
                    examination.keep(id, &finding)?;
                }
            }
            (None, _) if (changed.is_some() || !is_changed) && (force || edits.is_empty()) => self.reasons.add(clauses),
            (None, _) => {
                self.has_edits |= !edits.is_empty() && !force;
                self.first_changed.get_or_insert(id);
                self.changes.add(clauses);
            }
        }
        Ok(())
    }

    /// How a running attempt or a checkpoint differs from the present, unless its task is judged otherwise anyway.
    fn examine_unfinished(&self, work: &Unfinished, examination: &Examination) -> Result<Finding, StoreError> {
        let is_new = self.verdicts[work.task.index()] != RunVerdict::Valid;
        let has_all_inputs =
            self.sweep.suppliers(work.task).iter().all(|it| self.verdicts[it.index()] == RunVerdict::Valid);
        let mut finding = if is_new && has_all_inputs { examination.unfinished(work)? } else { Finding::default() };
        finding.differences.retain(|it| it.kind != Kind::Unknown);
        Ok(finding)
    }

    /// An attempt that runs on what has changed since is like a result. Whether it goes on is seen to later.
    fn judge_running(&mut self, running: &[Unfinished], examination: &Examination) -> Result<(), StoreError> {
        for work in if self.redo.changed.is_none() { running } else { &[] } {
            let differences = self.examine_unfinished(work, examination)?.differences;
            if !differences.is_empty() {
                self.first_changed.get_or_insert(work.task);
                self.changes.add(differences.into_iter().map(|it| it.clause));
            }
        }
        Ok(())
    }

    /// A checkpoint can hold days of work, so it too goes only if the user says so.
    fn judge_checkpoints(
        &mut self,
        saved: &[Unfinished],
        examination: &Examination,
        left: &mut Left,
    ) -> Result<(), StoreError> {
        for work in saved {
            let Finding { differences, present, .. } = self.examine_unfinished(work, examination)?;
            let identity = examination.examiner.loaded.identities.of(work.task);
            let clauses = differences.iter().map(|it| format!("{} since a checkpoint was saved", it.clause));
            match self.redo.changed {
                _ if differences.is_empty() => {}
                Some(false) => left.kept_checkpoints.extend(present.map(|present| (identity, present))),
                Some(true) => {
                    left.given_up.push(identity);
                    self.reasons.add(clauses);
                }
                None => {
                    self.first_changed.get_or_insert(work.task);
                    self.changes.add(clauses);
                }
            }
        }
        Ok(())
    }

    /// What was not downloaded has to be made again for a task that still has to read it, unless this very sweep has it.
    fn remake_intermediates(
        &mut self,
        order: &[TaskId],
        examiner: Examiner,
        number: Option<SweepId>,
    ) -> Result<(), StoreError> {
        let (sweep, supply) = (self.sweep, self.sweep.supply());
        let is_at_hand = |id| match number {
            Some(number) => examiner
                .store
                .intermediates()
                .of::<IgnoredAny>(number, &examiner.loaded.identities.of(id))
                .map(|it| !it.is_empty()),
            None => Ok(false),
        };
        let mut is_settled = !sweep.keeps_files_remote();
        while !is_settled {
            is_settled = true;
            let mut passed = BTreeSet::new();
            for &id in order.iter().rev() {
                let is_left = self.verdicts[id.index()] != RunVerdict::Valid;
                let gates = supply.awaited_by(id).iter().filter(|&&gate| is_left && passed.insert(gate));
                for &supplier in gates.flat_map(|&gate| &supply.gate(gate).earlier) {
                    if self.verdicts[supplier.index()] == RunVerdict::Valid
                        && keeps_output_remote(sweep, supplier)
                        && !is_at_hand(supplier)?
                    {
                        let is_random = self.has_random_supplier && self.redo.changed == Some(true);
                        self.verdicts[supplier.index()] =
                            if is_random { RunVerdict::Changed } else { RunVerdict::Again };
                        self.reasons.add(["another task needs an output that was not kept".into()]);
                        is_settled &= !is_random;
                    }
                }
            }
            // A file that comes out different each time has to be made once for all of its readers.
            self.renewers.clear();
            for &id in order.iter().filter(|_| !is_settled) {
                if self.renewing_supplier(id).is_some() && !self.verdicts[id.index()].renews_outputs() {
                    self.verdicts[id.index()] = RunVerdict::Changed;
                    self.reasons.add(["an input comes out different each time that it is made".into()]);
                }
            }
        }
        Ok(())
    }

    /// An exit with 0 promises less after --keep, so every later run says what was kept.
    fn reminders(&self) -> impl Iterator<Item = String> {
        let results = (self.kept > 0).then(|| {
            let (results, verb) = (count(self.kept, "result"), if self.kept == 1 { "is" } else { "are" });
            format!("Since --keep, {results} {verb} out of date; --rerun-changed undoes that")
        });
        let outputs = self.kept_outputs.text();
        results
            .into_iter()
            .chain(outputs.map(|text| format!("Since --keep, {text}; --rerun-changed --force undoes that")))
    }

    fn question(&self) -> Option<Problem> {
        let (first, causes) = (self.first_changed?, self.changes.text()?);
        let tasks = count(self.changes.tasks(), "task");
        let problem = format!("what {tasks} ran with has changed: {causes}");
        let example = self.sweep.task(first).label();
        let flags = if self.has_edits { "--rerun-changed --force" } else { "--rerun-changed" };
        let advice =
            format!("add {flags} to run them again, or --keep to keep their results; `{example}` is one of them");
        Some(self.sweep.place(first).problem(problem).suggest(advice))
    }
}

fn keeps_output_remote(sweep: &Sweep, id: TaskId) -> bool {
    let task = sweep.task(id);
    task.outputs.iter().any(|output| sweep.custody(&task, output).is_some_and(|file| !file.download && file.transfer))
}
