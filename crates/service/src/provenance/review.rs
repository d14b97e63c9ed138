//! What a sweep has left to do, given what earlier ones did and what has changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_api::documents::count;
use gleaner_model::{GateId, Provenance, SweepId, TaskId};
use gleaner_scheduler::tasks::{TaskState, TaskStates};
use gleaner_spec::{Decision, Problem, Sweep};
use gleaner_store::{Digest, StoreError};
use serde::de::IgnoredAny;

use super::carry_over::carry_over;
use super::causes::{Causes, problem_of};
use super::checker::{CheckContext, ResultCheck, ResultChecker, UnfinishedWork};
use super::comparison::DifferenceKind;
use super::conflicts::{Occupied, check_outputs};
use super::leftovers::leftovers;
use crate::ServiceError;
use crate::data::parking;
use crate::data::publish::{PublishError, Publisher};
use crate::splits::ledger::Ledger;

/// What the user wants done, and allows to be done again.
#[derive(Clone, Copy, Debug, Default)]
pub struct RerunPolicy {
    /// All tasks run again, whatever results they have.
    pub everything: bool,
    /// Whether tasks whose provenance has changed run again (--rerun-changed) or keep their results (--keep). With
    /// `None`, the run stops and asks.
    pub changed: Option<bool>,
    /// Outputs that have been edited may be made again.
    pub force: bool,
    /// Only this many tasks run for now.
    pub pilot: Option<usize>,
}

/// What a review is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// The sweep is to run: the user's decisions are stored, and the sweep is refused if one is lacking.
    Run(&'a Publisher),
    /// The same for a live sweep that has grown, and whose tasks were in these states. Only those that could not run
    /// before are looked at.
    Growth(&'a Publisher, &'a TaskStates),
    /// The same as for a run of the sweep with this id, but nothing is stored or refused, and each task is explained.
    DryRun(SweepId),
    /// Changed tasks count as left, unless they are to be kept.
    Forecast,
}

/// What a review has decided.
#[derive(Default)]
pub(crate) struct RemainingWork {
    /// The tasks that have to run and are not deferred, in the order of the sweep's files.
    pub(crate) tasks: Vec<TaskId>,
    /// The tasks whose results or checkpoints must not be gone back to.
    pub(crate) given_up: Vec<Digest>,
    /// For each task whose checkpoint is under another identity: that identity, and the task's own.
    pub(crate) renamed: Vec<(Digest, Digest)>,
    /// Checkpoints that tasks are to go on from in spite of a change, each with the provenance that it now counts as
    /// having.
    pub(crate) kept_checkpoints: Vec<(Digest, Provenance)>,
    /// The same for finished chunks, each with the provenance that they were recorded with and then the present one.
    pub(crate) kept_chunks: Vec<(Digest, Provenance, Provenance)>,
    /// Sentences that say why tasks run again, and what they are not given.
    pub(crate) notes: Vec<String>,
    /// Unless this is for a run, what one would stop and ask about.
    pub(crate) question: Option<Problem>,
    /// For a dry run, why each task runs that has had a result.
    pub(crate) explanations: BTreeMap<TaskId, Arc<str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    /// The task's result stands, or it is skipped or deferred.
    Valid,
    /// The task has no result, so its readers will see new files.
    New,
    /// The task has to make again what it made before.
    Remake,
    /// The task has a result, and running it again would give another.
    Changed,
}

impl Verdict {
    /// Whether the task's readers will get other files than they had.
    fn renews_outputs(self) -> bool {
        matches!(self, Self::New | Self::Changed)
    }
}

/// The verdicts on a sweep's tasks so far, with what the user is to be told of them.
struct Review<'a> {
    context: CheckContext<'a>,
    sweep: &'a Sweep,
    policy: RerunPolicy,
    /// The verdict on each task, by its id.
    verdicts: Vec<Verdict>,
    /// What the user has to decide on, with the first task that it holds for.
    changes: Causes,
    first_changed: Option<TaskId>,
    /// The tasks that have been counted for a change to unfinished work. A split has several pieces of that.
    counted: BTreeSet<TaskId>,
    /// One of those changes is an edited output, which is replaced only with --force.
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
    /// `None` unless each task is to be explained.
    explanations: Option<BTreeMap<TaskId, Arc<str>>>,
}

/// Says which of the sweep's tasks have to run. The `chosen` ones do whatever results they have. `running` and `saved`
/// are the sweep's attempts and its checkpoints.
pub(crate) fn review(
    context: CheckContext,
    purpose: Purpose,
    policy: RerunPolicy,
    chosen: &[TaskId],
    (running, saved): (&[UnfinishedWork], &[UnfinishedWork]),
) -> Result<RemainingWork, ServiceError> {
    let CheckContext { loaded, store, .. } = context;
    let sweep = &*loaded.sweep;
    let (publisher, sweep_id) = match purpose {
        Purpose::Run(publisher) | Purpose::Growth(publisher, _) => (Some(publisher), Some(publisher.sweep)),
        Purpose::DryRun(id) => (None, Some(id)),
        Purpose::Forecast => (None, None),
    };
    let mut left = RemainingWork::default();
    let has_past = carry_over(loaded, store, &mut left.renamed)?;
    let saved = &[saved, &finished_chunks(context)?].concat();
    let mut review = Review::new(context, policy);
    review.explanations = matches!(purpose, Purpose::DryRun(_)).then(BTreeMap::new);
    let mut parked = Vec::new();
    let mut rerun = BTreeMap::new();
    let is_fresh = review.pass_over(if let Purpose::Growth(_, former) = purpose { Some(former) } else { None });
    if has_past && !policy.everything {
        if let Some(publisher) = publisher {
            parked = parking::publish_parked(loaded, sweep.workload.tasks().filter(&is_fresh), publisher)?;
        }
        rerun = tasks_to_rerun(sweep, chosen, policy);
        let order = sweep.workload.in_order();
        let checker = ResultChecker::new(context, &Vec::from_iter(order.iter().copied().filter(&is_fresh)), saved)?;
        for &id in order.iter().filter(|id| is_fresh(id)) {
            match rerun.get(&id) {
                Some(reason) => review.run_again(id, reason)?,
                None => review.judge(id, &checker, publisher.is_some())?,
            }
        }
        review.judge_running(running, &checker)?;
        review.judge_checkpoints(saved.iter().filter(|work| !rerun.contains_key(&work.task)), &checker, &mut left)?;
        review.remake_intermediates(&order, sweep_id)?;
    }
    if matches!(purpose, Purpose::Growth(..)) {
        review.outdate_readers_of(&is_fresh);
    }
    left.question = review.question();
    left.tasks = review.tasks(|verdict| verdict != Verdict::Valid);
    let Some(sweep_id) = sweep_id else { return Ok(left) };

    if publisher.is_some() {
        if let Some(question) = left.question {
            return Err(question.into());
        }
        review.refuse_if_parked(parked)?;
    }
    let mut given_up = review.tasks(|verdict| verdict == Verdict::Changed);
    given_up.extend(sweep.workload.tasks().filter(|id| policy.everything && has_past && is_fresh(id)));
    let fresh = Vec::from_iter(left.tasks.iter().copied().filter(&is_fresh));
    left.given_up.extend(given_up.into_iter().chain(rerun.into_keys()).map(|id| loaded.identities.of(id)));
    let Occupied { replacing, refusal } = check_outputs(loaded, &fresh, sweep_id, store, publisher.is_some())?;
    match refusal {
        Some(refusal) if publisher.is_some() => return Err(refusal.into()),
        // A run stores what --force allows before its review, and a dry run does not.
        refusal => left.question = left.question.or(refusal.filter(|_| !policy.force)),
    }
    review.note_replacing(replacing);
    left.notes = review.notes();
    left.notes.extend(leftovers(context, &fresh));
    left.explanations = review.explanations.unwrap_or_default();
    Ok(left)
}

/// What the finished chunks of the sweep's unfinished splits were made from.
fn finished_chunks(CheckContext { loaded, store, .. }: CheckContext) -> Result<Vec<UnfinishedWork>, StoreError> {
    let mut work = Vec::new();
    for task in loaded.sweep.splits() {
        let Some(ledger) = Ledger::of(&loaded.identities.of(task), store)? else { continue };
        let contributions = ledger.contributions().iter();
        work.extend(contributions.map(|it| UnfinishedWork {
            task,
            host: it.host.clone(),
            provenance: it.counts_as().clone(),
        }));
    }
    Ok(work)
}

/// The `chosen` tasks and, unless results are to be kept, all that read what those write. Each comes with why it runs.
pub(crate) fn tasks_to_rerun(sweep: &Sweep, chosen: &[TaskId], policy: RerunPolicy) -> BTreeMap<TaskId, &'static str> {
    let mut rerun = BTreeMap::from_iter(chosen.iter().map(|&id| (id, "--rerun selects it")));
    let supply = sweep.supplier_graph();
    let mut passed = BTreeSet::new();
    let mut suppliers = if policy.changed == Some(false) { Vec::new() } else { chosen.to_vec() };
    while let Some(supplier) = suppliers.pop() {
        for &gate in supply.held_by(supplier).iter().filter(|&&gate| passed.insert(gate)) {
            for &reader in &supply.gate(gate).later {
                rerun.entry(reader).or_insert("an input comes from a task that --rerun selects");
                suppliers.push(reader);
            }
        }
    }
    rerun
}

impl<'a> Review<'a> {
    fn new(context: CheckContext<'a>, policy: RerunPolicy) -> Self {
        let sweep = &*context.loaded.sweep;
        Self {
            context,
            sweep,
            policy,
            verdicts: vec![Verdict::New; sweep.workload.id_count()],
            changes: Causes::default(),
            first_changed: None,
            counted: BTreeSet::new(),
            has_edits: false,
            reasons: Causes::default(),
            kept: 0,
            kept_outputs: Causes::default(),
            first_renewer: None,
            has_random_supplier: false,
            renewers: BTreeMap::new(),
            explanations: None,
        }
    }

    /// Gives their verdicts to the tasks whose results are not to be looked at, and says which the others are. `former`
    /// has the states of a sweep that has grown.
    fn pass_over(&mut self, former: Option<&'a TaskStates>) -> impl Fn(&TaskId) -> bool + use<'a> {
        let sweep = self.sweep;
        let verdict = move |id: TaskId| {
            let state = former.map_or(TaskState::Dropped, |former| former.of(id));
            match state {
                _ if sweep.deferred_by(id).is_some() || sweep.skip_reason(id).is_some() => Some(Verdict::Valid),
                _ if sweep.fault_of(id).is_some() => {
                    Some(if state.has_result() { Verdict::Changed } else { Verdict::New })
                }
                TaskState::Dropped | TaskState::Deferred | TaskState::Skipped => None,
                _ => Some(if state.has_result() { Verdict::Valid } else { Verdict::New }),
            }
        };
        for id in sweep.workload.tasks().filter(|_| sweep.may_grow()) {
            self.verdicts[id.index()] = verdict(id).unwrap_or(Verdict::New);
        }
        move |&id| verdict(id).is_none()
    }

    /// A task that a sweep has grown by may write what a finished one has read.
    fn outdate_readers_of(&mut self, is_fresh: &impl Fn(&TaskId) -> bool) {
        let sweep = self.sweep;
        let writers = sweep.workload.tasks().filter(|id| is_fresh(id) && self.verdicts[id.index()].renews_outputs());
        for id in tasks_to_rerun(sweep, &Vec::from_iter(writers), self.policy).into_keys() {
            if self.is_valid(id) && sweep.deferred_by(id).is_none() && sweep.skip_reason(id).is_none() && !is_fresh(&id)
            {
                self.verdicts[id.index()] = Verdict::Changed;
                self.add_reason(id, ["an input comes from a task that the sweep has grown by".into()]);
            }
        }
    }

    fn is_valid(&self, id: TaskId) -> bool {
        self.verdicts[id.index()] == Verdict::Valid
    }

    /// Notes changes of one task that the user has to decide on.
    fn ask_about(&mut self, id: TaskId, clauses: impl IntoIterator<Item = String>) {
        let clauses = Vec::from_iter(clauses);
        self.first_changed.get_or_insert(id);
        self.explain(id, &clauses);
        self.changes.add(clauses);
    }

    /// Notes why a task runs again.
    fn add_reason(&mut self, id: TaskId, clauses: impl IntoIterator<Item = String>) {
        let clauses = Vec::from_iter(clauses);
        self.explain(id, &clauses);
        self.reasons.add(clauses);
    }

    fn explain(&mut self, id: TaskId, clauses: &[String]) {
        let Some(explanations) = &mut self.explanations else { return };
        let mut clauses = clauses.to_vec();
        // A file may be both an input and a part of the project.
        clauses.dedup();
        let text = clauses.join("; ");
        // Neighbours mostly have one explanation, and share its text.
        let same = explanations.range(..id).next_back().map(|(_, it)| it.clone()).filter(|it| **it == text);
        explanations.insert(id, same.unwrap_or_else(|| text.into()));
    }

    /// Gives the verdict on a task that is to run whatever result it has.
    fn run_again(&mut self, id: TaskId, reason: &str) -> Result<(), StoreError> {
        if self.context.store.results().current(&self.context.loaded.identities.of(id))?.is_some() {
            self.verdicts[id.index()] = Verdict::Changed;
            self.add_reason(id, [reason.into()]);
        }
        Ok(())
    }

    fn tasks(&self, wanted: impl Fn(Verdict) -> bool) -> Vec<TaskId> {
        self.sweep.workload.tasks().filter(|id| wanted(self.verdicts[id.index()])).collect()
    }

    /// One of the task's suppliers whose outputs will be new. Many can read what many wrote, so each gate is looked
    /// through only once.
    fn renewing_supplier(&mut self, id: TaskId) -> Option<TaskId> {
        let supply = self.sweep.supplier_graph();
        supply.awaited_by(id).iter().find_map(|&gate| {
            let mut suppliers = supply.gate(gate).earlier.iter().copied();
            *self
                .renewers
                .entry(gate)
                .or_insert_with(|| suppliers.find(|it| self.verdicts[it.index()].renews_outputs()))
        })
    }

    /// Gives the verdict on a task whose suppliers have theirs. If `remembers`, a decision to keep its result is
    /// stored.
    fn judge(&mut self, id: TaskId, checker: &ResultChecker, remembers: bool) -> Result<(), StoreError> {
        let RerunPolicy { changed, force, .. } = self.policy;
        let Some(check) = checker.check_result(id, self.policy)? else { return Ok(()) };
        let supplier = self.renewing_supplier(id);
        let (edits, others): (Vec<_>, Vec<_>) =
            check.differences.iter().partition(|it| it.kind == DifferenceKind::Output);
        // What a supplier has yet to write cannot be compared.
        let own = others.iter().filter(|it| supplier.is_none() || it.kind != DifferenceKind::Product);
        let mut clauses = Vec::from_iter(own.map(|it| it.clause.clone()));
        if let Some(supplier) = supplier.filter(|_| clauses.is_empty()) {
            let example = self.sweep.task(*self.first_renewer.get_or_insert(supplier)).label();
            clauses.push(format!("an input comes from a task that is new or has changed, such as `{example}`"));
        }
        let is_changed = !clauses.is_empty();
        self.has_random_supplier |= supplier.is_none() && others.iter().any(|it| it.kind == DifferenceKind::Product);
        clauses.extend(edits.iter().map(|it| it.clause.clone()));
        self.verdicts[id.index()] = if is_changed { Verdict::Changed } else { Verdict::Remake };
        match (&check.loss, changed) {
            (Some(loss), _) => self.add_reason(id, [loss.clone()]),
            _ if clauses.is_empty() => {
                self.verdicts[id.index()] = Verdict::Valid;
                self.kept += usize::from(check.is_kept);
                if let Some(name) = &check.kept_output {
                    self.kept_outputs.add([format!("the output {name} is kept as it was edited")]);
                }
            }
            // With --keep.
            (None, Some(false)) => {
                self.verdicts[id.index()] = Verdict::Valid;
                if remembers {
                    checker.keep(id, &check)?;
                }
            }
            // The flags that were given allow all that a new run would replace.
            (None, _) if (changed.is_some() || !is_changed) && (force || edits.is_empty()) => {
                self.add_reason(id, clauses)
            }
            (None, _) => {
                self.has_edits |= !edits.is_empty() && !force;
                self.ask_about(id, clauses);
            }
        }
        Ok(())
    }

    /// How a running attempt or a checkpoint differs from the present, unless its task is judged otherwise anyway.
    fn check_unfinished(&self, work: &UnfinishedWork, checker: &ResultChecker) -> Result<ResultCheck, StoreError> {
        let has_all_inputs = self.sweep.suppliers(work.task).iter().all(|&supplier| self.is_valid(supplier));
        if self.is_valid(work.task) || !has_all_inputs {
            return Ok(ResultCheck::default());
        }
        let mut check = checker.check_unfinished(work)?;
        check.differences.retain(|it| it.kind != DifferenceKind::Unknown);
        Ok(check)
    }

    /// An attempt that runs on what has changed since is like a result. Whether it goes on is seen to later.
    fn judge_running(&mut self, running: &[UnfinishedWork], checker: &ResultChecker) -> Result<(), StoreError> {
        if self.policy.changed.is_some() {
            return Ok(());
        }
        for work in running {
            let differences = self.check_unfinished(work, checker)?.differences;
            if !differences.is_empty() && self.counted.insert(work.task) {
                self.ask_about(work.task, differences.into_iter().map(|it| it.clause));
            }
        }
        Ok(())
    }

    /// A checkpoint can hold days of work, so it too goes only if the user says so.
    fn judge_checkpoints<'w>(
        &mut self,
        saved: impl Iterator<Item = &'w UnfinishedWork>,
        checker: &ResultChecker,
        left: &mut RemainingWork,
    ) -> Result<(), StoreError> {
        for work in saved {
            let ResultCheck { differences, present, .. } = self.check_unfinished(work, checker)?;
            if differences.is_empty() {
                continue;
            }
            let identity = self.context.loaded.identities.of(work.task);
            let is_split = self.sweep.is_split(work.task);
            let since = if is_split { "some of its chunks ran" } else { "a checkpoint was saved" };
            let clauses = differences.iter().map(|it| format!("{} since {since}", it.clause));
            match self.policy.changed {
                Some(false) if is_split => {
                    left.kept_chunks.extend(present.map(|present| (identity, work.provenance.clone(), present)));
                }
                _ if is_split && !self.counted.insert(work.task) => {}
                Some(false) => left.kept_checkpoints.extend(present.map(|present| (identity, present))),
                Some(true) => {
                    left.given_up.push(identity);
                    self.add_reason(work.task, clauses);
                }
                None => self.ask_about(work.task, clauses),
            }
        }
        Ok(())
    }

    /// What was not downloaded has to be made again for a task that still has to read it, unless this very sweep has
    /// it.
    fn remake_intermediates(&mut self, order: &[TaskId], own: Option<SweepId>) -> Result<(), StoreError> {
        if !self.sweep.keeps_files_remote() {
            return Ok(());
        }
        // A file that comes out different each time has to be made once for all of its readers.
        let is_random = self.has_random_supplier && self.policy.changed == Some(true);
        let verdict = if is_random { Verdict::Changed } else { Verdict::Remake };
        while self.rerun_suppliers(order, own, verdict)? && is_random {
            self.renewers.clear();
            for &id in order {
                if self.renewing_supplier(id).is_some() && !self.verdicts[id.index()].renews_outputs() {
                    self.verdicts[id.index()] = Verdict::Changed;
                    self.add_reason(id, ["an input comes out different each time that it is made".into()]);
                }
            }
        }
        Ok(())
    }

    /// Gives `verdict` to each supplier whose output a task that is left needs and cannot have. Says whether there was
    /// any.
    fn rerun_suppliers(
        &mut self,
        order: &[TaskId],
        own: Option<SweepId>,
        verdict: Verdict,
    ) -> Result<bool, StoreError> {
        let CheckContext { loaded, store, .. } = self.context;
        let is_at_hand = |id| match own {
            Some(sweep) => {
                store.intermediates().of::<IgnoredAny>(sweep, &loaded.identities.of(id)).map(|it| !it.is_empty())
            }
            None => Ok(false),
        };
        let supply = self.sweep.supplier_graph();
        let mut passed = BTreeSet::new();
        let mut has_any = false;
        for &id in order.iter().rev() {
            if self.is_valid(id) {
                continue;
            }
            let gates = supply.awaited_by(id).iter().filter(|&&gate| passed.insert(gate));
            for &supplier in gates.flat_map(|&gate| &supply.gate(gate).earlier) {
                let has_result = self.is_valid(supplier) && self.sweep.skip_reason(supplier).is_none();
                if has_result && keeps_output_remote(self.sweep, supplier) && !is_at_hand(supplier)? {
                    self.verdicts[supplier.index()] = verdict;
                    self.add_reason(supplier, ["another task needs an output that was not kept".into()]);
                    has_any = true;
                }
            }
        }
        Ok(has_any)
    }

    /// `parked` are the results that could not be put in place, each with why. Those that are valid stop the run.
    fn refuse_if_parked(&self, mut parked: Vec<(TaskId, PublishError)>) -> Result<(), ServiceError> {
        parked.retain(|&(id, _)| self.is_valid(id));
        let Some((first, reason)) = parked.first() else { return Ok(()) };
        let problem =
            format!("the outputs of {} still cannot be put in place: {reason}", count(parked.len(), "finished task"));
        let advice = "mend that and run again; they wait in the state folder, and are not computed again";
        let decisions: &[_] = if matches!(reason, PublishError::Foreign(_)) { &[Decision::Force] } else { &[] };
        Err(ServiceError::Conflict(problem_of(self.sweep, *first, None, problem).suggest(advice).ask(decisions)))
    }

    /// `replacing` are the tasks that will replace another task's result, each with one of its files. To the user, a
    /// new task among them is one that runs again.
    fn note_replacing(&mut self, mut replacing: Vec<(TaskId, String)>) {
        replacing.retain(|(id, _)| self.verdicts[id.index()] == Verdict::New && !self.policy.everything);
        let Some((_, example)) = replacing.first() else { return };
        let outputs =
            if replacing.len() == 1 { format!("`{example}`") } else { format!("outputs such as `{example}`") };
        let reason = format!("{outputs} came from another command, other parameters or another folder");
        for (id, _) in replacing {
            self.add_reason(id, [reason.clone()]);
        }
    }

    /// Why tasks run again, and what was kept. An exit with 0 promises less after --keep, so every later run says so.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(reasons) = self.reasons.text() {
            notes.push(format!("Running {} again: {reasons}", count(self.reasons.tasks(), "task")));
        }
        if self.kept > 0 {
            let results = count(self.kept, "result");
            let verb = if self.kept == 1 { "is" } else { "are" };
            notes.push(format!("Since --keep, {results} {verb} out of date; --rerun-changed undoes that"));
        }
        if let Some(outputs) = self.kept_outputs.text() {
            notes.push(format!("Since --keep, {outputs}; --rerun-changed --force undoes that"));
        }
        notes
    }

    /// What the user has to decide before the sweep can run, if anything.
    fn question(&self) -> Option<Problem> {
        let first = self.first_changed?;
        let causes = self.changes.text()?;
        let tasks = count(self.changes.tasks(), "task");
        let problem = format!("what {tasks} ran with has changed: {causes}");
        let example = self.sweep.task(first).label();
        let (flags, rerun) = match self.has_edits {
            true => ("--rerun-changed --force", Decision::RerunChangedAndForce),
            false => ("--rerun-changed", Decision::RerunChanged),
        };
        let advice =
            format!("add {flags} to run them again, or --keep to keep their results; `{example}` is one of them");
        Some(problem_of(self.sweep, first, None, problem).suggest(advice).ask(&[rerun, Decision::Keep]))
    }
}

/// Whether the task has an output that other hosts may read and that is not downloaded.
fn keeps_output_remote(sweep: &Sweep, id: TaskId) -> bool {
    let task = sweep.task(id);
    task.outputs.iter().any(|output| sweep.placement(&task, output).is_some_and(|file| !file.download && file.transfer))
}
