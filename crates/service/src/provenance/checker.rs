//! Compares results with the present: their provenance, part by part, and their outputs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::rc::Rc;

use gleaner_model::{
    Access, Host, HostId, Observation, ProgramId, Provenance, ProvenanceEntry, Subject, Task, TaskFolder, TaskId,
};
use gleaner_spec::Sweep;
use gleaner_store::{Contribution, CurrentResult, Digest, OutputFile, PublishStage, Store, StoreError};
use tracing::debug;

use super::columns::UnusedColumns;
use super::comparison::{Difference, DifferenceKind, describe, differing};
use super::inspection::{Answer, Answers, HostInspector, Question, StandIn};
use super::output_state::{OutputState, current_record, output_state};
use super::parts::{known_parts, settings};
use super::side_files::SideFiles;
use super::{RerunPolicy, format_2, keep_to_changes, named_by};
use crate::data::gather::{InputError, SUPPLIED_IN_PROJECT, TaskInputs};
use crate::data::inputs::SweepInputs;
use crate::data::scratch::log_exists;
use crate::submit::version::LoadedSweep;

/// How many provenances are cached after they are read from the store. Tasks that share one mostly stand together.
const MOST_PROVENANCES_KEPT: usize = 4096;

/// The present that results are compared with: the sweep as it is now, its inputs, and a way to ask its hosts.
#[derive(Clone, Copy)]
pub(crate) struct CheckContext<'a> {
    pub(crate) loaded: &'a LoadedSweep,
    pub(crate) store: &'a Store,
    pub(crate) inputs: &'a SweepInputs,
    pub(crate) inspector: &'a HostInspector,
}

impl<'a> CheckContext<'a> {
    pub(super) fn inputs_of(self, id: TaskId, task: &'a Task) -> TaskInputs<'a> {
        TaskInputs { loaded: self.loaded, store: self.store, inputs: self.inputs, id, task }
    }
}

/// Work that has no result yet: a running attempt, a checkpoint, or finished chunks of a split.
#[derive(Clone)]
pub(crate) struct UnfinishedWork {
    pub(crate) task: TaskId,
    pub(crate) host: String,
    pub(crate) provenance: Provenance,
}

/// How one result, running attempt or checkpoint stands against the present.
#[derive(Default)]
pub(super) struct ResultCheck {
    /// Why the task has to run again whatever the user decides: an output or its log is gone.
    pub(super) loss: Option<String>,
    pub(super) differences: Vec<Difference>,
    /// What the store has to be told if the user keeps the result all the same.
    pub(super) present: Option<Provenance>,
    /// The same for the other hosts that ran chunks of a split. It is empty unless one of those differs.
    contributions: Vec<Contribution>,
    /// The edited outputs, as they have to be recorded if the user keeps them.
    edits: Vec<OutputFile>,
    /// The result would differ, had the user not kept it.
    pub(super) is_kept: bool,
    /// The name of an output that the user has edited and kept.
    pub(super) kept_output: Option<String>,
}

impl ResultCheck {
    fn differs(&mut self, kind: DifferenceKind, clause: String) {
        self.differences.push(Difference { kind, clause });
    }

    fn output_was_edited(&mut self, name: &str) {
        self.differs(DifferenceKind::Output, format!("the output {name} was replaced or edited"));
    }
}

/// What a recorded part of a provenance is to be compared with.
enum PresentState<'a> {
    Seen(Observation),
    Gone,
    /// The state cannot be told, for this reason.
    Unknown(&'a str),
}

/// How many results there are of each provenance, host and program. Those that are alike in these raise the same
/// questions.
type ResultGroups = BTreeMap<(Digest, String, ProgramId), i64>;

/// Checks results against the present. It asks hosts about all of them at once when it is made, and then checks them
/// one by one.
pub(super) struct ResultChecker<'a> {
    context: CheckContext<'a>,
    hosts: BTreeMap<&'a str, HostId>,
    answers: Answers,
    side_files: SideFiles,
    columns: UnusedColumns,
    provenances: RefCell<BTreeMap<Digest, Rc<Provenance>>>,
}

impl<'a> ResultChecker<'a> {
    /// Asks hosts about those of the tasks that have a result, and about the unfinished work.
    pub(super) fn new(
        context: CheckContext<'a>,
        tasks: &[TaskId],
        unfinished: &[UnfinishedWork],
    ) -> Result<Self, StoreError> {
        let hosts = &context.loaded.sweep.hosts;
        let mut checker = Self {
            context,
            hosts: hosts.iter().enumerate().map(|(index, host)| (host.name.as_str(), HostId::new(index))).collect(),
            answers: Answers::default(),
            side_files: SideFiles::default(),
            columns: UnusedColumns::default(),
            provenances: RefCell::default(),
        };
        let mut questions = BTreeSet::new();
        let groups = checker.group_results(tasks, &mut questions)?;
        let mut recorded_variables = BTreeSet::new();
        for ((hash, host, program), results) in &groups {
            let provenance = checker.provenance(hash)?;
            questions.extend(checker.about_parts(&provenance, host));
            for part in &provenance.0 {
                if !part.seen.meanwhile.is_unchanged() {
                    checker.side_files.count(*program, part, *results);
                } else if matches!(part.subject, Subject::Variable(_)) {
                    recorded_variables.insert((part.subject.clone(), part.seen.state.clone()));
                }
            }
        }
        if checker.side_files.has_seen_changes() {
            for ((hash, _, program), results) in &groups {
                for part in checker.provenance(hash)?.0.iter().filter(|part| part.seen.meanwhile.is_unchanged()) {
                    checker.side_files.count(*program, part, *results);
                }
            }
        }
        for work in unfinished {
            questions.extend(checker.about_parts(&work.provenance, &work.host));
        }
        let is_expected = |subject: &Subject, seen: &Observation| {
            let mut states = recorded_variables.iter().filter(|(other, _)| other == subject);
            states.all(|(_, state)| *state == seen.state)
        };
        checker.answers = context.inspector.answer(hosts, &questions, is_expected);
        Ok(checker)
    }

    /// Groups the tasks' current results, and adds the questions that belong to one result alone.
    fn group_results(&self, tasks: &[TaskId], questions: &mut BTreeSet<Question>) -> Result<ResultGroups, StoreError> {
        let CheckContext { loaded: LoadedSweep { sweep, identities }, store, .. } = self.context;
        let mut groups = ResultGroups::new();
        for &id in tasks {
            let identity = identities.of(id);
            let Some(result) = store.results().current(&identity)? else { continue };
            if sweep.has_outputs(id) && sweep.describes_files() {
                let files = store.outputs().of_task(&identity)?;
                questions.extend(files.iter().filter_map(|file| self.about_output(id, file, &result.host)));
            }
            if sweep.is_split(id) {
                for Contribution { host, provenance, .. } in store.splits().contributions(&identity)? {
                    questions.extend(self.about_parts(&provenance, &host));
                }
            }
            match result.provenance {
                Some(hash) => {
                    // What a result of format 2 says of a file was seen long after its attempt, so it is not counted.
                    let key = (hash, result.host, sweep.workload.demand(id).needs.program);
                    *groups.entry(key).or_default() += i64::from(result.id > 0);
                }
                None => questions.extend(self.about_format_2(&sweep.task(id), &result.host)),
            }
        }
        Ok(groups)
    }

    fn provenance(&self, hash: &Digest) -> Result<Rc<Provenance>, StoreError> {
        let mut known = self.provenances.borrow_mut();
        if let Some(provenance) = known.get(hash) {
            return Ok(provenance.clone());
        }
        if known.len() == MOST_PROVENANCES_KEPT {
            known.clear();
        }
        Ok(known.entry(*hash).or_insert(self.context.store.results().provenance(hash)?.into()).clone())
    }

    fn host(&self, name: &str) -> Option<&'a Host> {
        self.hosts.get(name).map(|host| &self.context.loaded.sweep.hosts[host.index()])
    }

    /// The named host, or the sweep's first if it no longer has that one.
    fn host_or_first(&self, name: &str) -> &'a Host {
        self.host(name).unwrap_or(&self.context.loaded.sweep.hosts[0])
    }

    fn about_parts(&self, provenance: &Provenance, host: &str) -> impl Iterator<Item = Question> {
        provenance.0.iter().filter_map(move |part| self.about(part, host, provenance))
    }

    /// What to ask `host` about one part of the provenance. `None` if the submitter knows the part.
    fn about(&self, part: &ProvenanceEntry, host: &str, provenance: &Provenance) -> Option<Question> {
        let stand_in = match &part.subject {
            subject if !subject.is_on_host() => return None,
            Subject::Variable(_) => StandIn::Needless,
            Subject::Resident(_) if provenance.0.iter().any(|part| matches!(part.subject, Subject::Location(_))) => {
                let disk = self.host(host).and_then(|host| host.disk.as_ref());
                disk.map_or(StandIn::AnyHost, |disk| StandIn::OnDisk(disk.name.clone()))
            }
            _ if part.is_of_the_system() || part.is_absent() => StandIn::Needless,
            _ if part.seen.is_nodes_own && self.host(host).is_some_and(|host| host.batch.is_some()) => {
                StandIn::OnNodesOnly
            }
            _ => StandIn::AnyHost,
        };
        Some(Question { host: self.hosts.get(host).copied(), subject: part.subject.clone(), stand_in })
    }

    /// What to ask about an output, if it is meant to be on a host now. An intermediate file goes after its last
    /// reader.
    fn about_output(&self, id: TaskId, file: &OutputFile, host: &str) -> Option<Question> {
        let sweep = &self.context.loaded.sweep;
        let (disk, place) = file.stamp.path.split_once(':').filter(|_| !file.stamp.is_local())?;
        let is_temporary = match &file.output {
            Some(output) => sweep.is_temporary(output),
            None => !sweep.workload.after(id).is_empty(),
        };
        let stand_in = if disk.is_empty() { StandIn::Impossible } else { StandIn::OnDisk(disk.into()) };
        let subject = Subject::Resident(Subject::host_text(place));
        (!is_temporary).then(|| Question { host: self.hosts.get(host).copied(), subject, stand_in })
    }

    /// What to ask so that a result of format 2 can be given a provenance.
    fn about_format_2(&self, task: &Task, host: &str) -> impl Iterator<Item = Question> + use<> {
        let subjects = named_by(task, self.host(host).and_then(|host| host.setup.as_deref())).on_host;
        let host = self.hosts.get(host).copied();
        subjects.into_iter().map(move |subject| Question { host, subject, stand_in: StandIn::Needless })
    }

    /// Checks the task's current result, if it has one. Its suppliers have to be checked before it. With
    /// --rerun-changed, a change counts even if the user has kept the result in spite of it, and with --force too, so
    /// does a kept edit.
    pub(super) fn check_result(&self, id: TaskId, policy: RerunPolicy) -> Result<Option<ResultCheck>, StoreError> {
        let heeds_keep = policy.changed != Some(true);
        let CheckContext { loaded, store, .. } = self.context;
        let identity = loaded.identities.of(id);
        let Some(result) = store.results().current(&identity)? else { return Ok(None) };
        let task = loaded.sweep.task(id);
        let mut check = ResultCheck::default();
        if task.outputs.is_empty() && result.log.is_some_and(|log| !log_exists(store.home(), log)) {
            check.loss = Some("what it printed has been removed".into());
        }
        let may_have_files = !task.outputs.is_empty() || task.folder == TaskFolder::Project;
        if may_have_files && !store.outputs().is_parked(&identity)? {
            let files = store.outputs().of_task(&identity)?;
            self.check_outputs(id, &task, &files, &result.host, &mut check)?;
            if let Some(file) = files.iter().find(|file| file.stage == PublishStage::Kept) {
                let name = quoted_name(file, &task);
                if !heeds_keep && policy.force {
                    check.output_was_edited(&name);
                }
                check.kept_output = Some(name);
            }
        }

        let task_inputs = self.context.inputs_of(id, &task);
        let recorded = match result.provenance {
            Some(hash) => Some(hash),
            None => self.upgrade(&task_inputs, &result)?,
        };
        let kept = result.kept_for.filter(|_| heeds_keep).map(|hash| self.provenance(&hash)).transpose()?;
        match recorded {
            Some(hash) => {
                self.compare(&task_inputs, &result.host, &*self.provenance(&hash)?, kept.as_deref(), &mut check)?
            }
            // The result is of format 2, and its inputs have changed. An input that cannot be read is such a change.
            None => {
                check.present = known_parts(&task_inputs, self.host_or_first(&result.host))
                    .inspect_err(|error| debug!(task = task.name, %error, "an input has no state"))
                    .ok();
                check.is_kept = kept.is_some();
                if check.present.is_none() || kept.as_deref() != check.present.as_ref() {
                    check.differs(DifferenceKind::Input, format_2::changed_inputs(&task));
                }
            }
        }
        if task.split.is_some() {
            self.check_contributions(&task_inputs, heeds_keep, &mut check)?;
        }
        Ok(Some(check))
    }

    /// Adds to `check` how the present differs from what a split's other chunks were made from, each on its host.
    fn check_contributions(
        &self,
        task_inputs: &TaskInputs,
        heeds_keep: bool,
        check: &mut ResultCheck,
    ) -> Result<(), StoreError> {
        let mut contributions =
            task_inputs.store.splits().contributions(&task_inputs.loaded.identities.of(task_inputs.id))?;
        let mut has_changed = false;
        for Contribution { host, provenance, kept_for } in &mut contributions {
            let mut own = ResultCheck::default();
            self.compare(task_inputs, host, provenance, kept_for.as_ref().filter(|_| heeds_keep), &mut own)?;
            own.differences.retain(|new| check.differences.iter().all(|old| old.clause != new.clause));
            check.differences.extend(own.differences);
            check.is_kept |= own.is_kept;
            has_changed |= own.present.is_some();
            *kept_for = own.present.or(kept_for.take());
        }
        if has_changed {
            check.contributions = contributions;
        }
        Ok(())
    }

    /// How a running attempt or a checkpoint differs from the present.
    pub(super) fn check_unfinished(&self, work: &UnfinishedWork) -> Result<ResultCheck, StoreError> {
        let task = self.context.loaded.sweep.task(work.task);
        let task_inputs = self.context.inputs_of(work.task, &task);
        let mut check = ResultCheck::default();
        self.compare(&task_inputs, &work.host, &work.provenance, None, &mut check)?;
        Ok(check)
    }

    /// Remembers that the user wants the result in spite of just these differences.
    pub(super) fn keep(&self, id: TaskId, check: &ResultCheck) -> Result<(), StoreError> {
        let CheckContext { loaded, store, .. } = self.context;
        if let Some(present) = &check.present {
            store.results().keep_for(&loaded.identities.of(id), present)?;
        }
        if !check.contributions.is_empty() {
            store.splits().set_contributions(&loaded.identities.of(id), &check.contributions)?;
        }
        check.edits.iter().try_for_each(|file| store.outputs().rewrite(file))
    }

    /// Records as side files those that have changed under their tasks once more, after the tasks were run again for
    /// that.
    pub(super) fn learn_from_a_repeat(&self) -> Result<(), StoreError> {
        self.side_files.learn_from_a_repeat(self.context.store)
    }

    /// Gives a result of format 2 its provenance. `None` if its inputs have changed, so that it is not known.
    fn upgrade(&self, task_inputs: &TaskInputs, result: &CurrentResult) -> Result<Option<Digest>, StoreError> {
        let CheckContext { loaded, store, .. } = self.context;
        let Some(mut parts) = format_2::inputs_as_they_were(task_inputs, &result.inputs) else { return Ok(None) };
        // What the store lacks counts as unchanged, so the present stands in for it.
        parts.extend(settings(task_inputs, self.host_or_first(&result.host)));
        for question in self.about_format_2(task_inputs.task, &result.host) {
            if let Answer::Found(seen) = self.answers.to(&question) {
                parts.push(ProvenanceEntry { subject: question.subject, seen: seen.clone() });
            }
        }
        store
            .results()
            .set_missing_provenance(result.id, loaded.identities.bare(task_inputs.id), &Provenance(parts))
            .map(Some)
    }

    /// Adds to `check` how the present differs from the `recorded` provenance, unless the result was `kept` for just
    /// that.
    fn compare(
        &self,
        task_inputs: &TaskInputs,
        host: &str,
        recorded: &Provenance,
        kept: Option<&Provenance>,
        check: &mut ResultCheck,
    ) -> Result<(), StoreError> {
        let Some(description) = self.host(host).or_else(|| most_similar_host(task_inputs, recorded)) else {
            return Ok(());
        };
        let known = known_parts(task_inputs, description)
            .and_then(|mut parts| keep_to_changes(task_inputs, recorded, &mut parts).map(|()| parts));
        let mut present = match known {
            Ok(parts) => parts,
            Err(InputError::Store(error)) => return Err(error),
            Err(error) => {
                check.differs(DifferenceKind::Input, error.to_string());
                return Ok(());
            }
        };
        for part in &recorded.0 {
            let Some(question) = self.about(part, host, recorded) else { continue };
            let seen = match self.present_state(part, &question, task_inputs)? {
                PresentState::Seen(seen) => seen,
                PresentState::Gone => continue,
                PresentState::Unknown(reason) => {
                    let path = part.seen.path.as_deref().unwrap_or_default();
                    check.differs(DifferenceKind::Unknown, format!("{path} cannot be checked on {host}, as {reason}"));
                    kept.and_then(|kept| kept.of(&part.subject)).unwrap_or(&part.seen).clone()
                }
            };
            present.0.push(ProvenanceEntry { subject: question.subject, seen });
        }

        let remote = (description.access != Access::Local).then_some(description.name.as_str());
        let mut has_changed = false;
        for subject in differing(recorded, kept, &present) {
            let states = (recorded.of(subject), present.of(subject));
            if matches!(subject, Subject::Column(name) if !self.columns.may_be_read(name, task_inputs, recorded, states))
            {
                continue;
            }
            let is_product = is_product(subject, task_inputs);
            for Difference { kind, clause } in describe(subject, states, remote, task_inputs.store)? {
                check.differs(if is_product { DifferenceKind::Product } else { kind }, clause);
            }
            has_changed = true;
        }
        check.is_kept = kept.is_some() && differing(recorded, None, &present).next().is_some();
        check.present = has_changed.then_some(present);
        Ok(())
    }

    /// The state of a part that a host was asked about. A change that does not count leaves the recorded state.
    fn present_state(
        &self,
        part: &ProvenanceEntry,
        question: &Question,
        task_inputs: &TaskInputs,
    ) -> Result<PresentState<'_>, StoreError> {
        let unchanged = PresentState::Seen(part.seen.clone());
        let answer = self.answers.to(question);
        let is_as_it_was = match answer {
            Answer::Found(seen) => seen.is_same_as(&part.seen) && part.seen.meanwhile.is_unchanged(),
            Answer::Absent => part.is_absent(),
            Answer::Unimportant => true,
            Answer::Unknown(_) => false,
        };
        let program = task_inputs.loaded.sweep.workload.demand(task_inputs.id).needs.program;
        if is_as_it_was
            || holds_own_files(part, task_inputs)
            || self.side_files.is_written(program, part, task_inputs.store)?
        {
            return Ok(unchanged);
        }
        let path = part.seen.path.as_deref().unwrap_or_default();
        Ok(match answer {
            Answer::Found(seen) if seen.is_comparable_with(&part.seen) => PresentState::Seen(seen.clone()),
            Answer::Found(_) if question.stand_in == StandIn::Needless => unchanged,
            Answer::Found(_) => {
                PresentState::Unknown("the host had an agent only when the task ran, or has one only now")
            }
            // An output that has been removed is made again, and is compared when the sweep ends.
            Answer::Absent if !task_inputs.store.outputs().at_path(path)?.is_empty() => unchanged,
            Answer::Absent | Answer::Unimportant => PresentState::Gone,
            Answer::Unknown(reason) => PresentState::Unknown(reason),
        })
    }

    /// Adds to `check` which of the result's `files` are gone or edited, here or on `host`.
    fn check_outputs(
        &self,
        id: TaskId,
        task: &Task,
        files: &[OutputFile],
        host: &str,
        check: &mut ResultCheck,
    ) -> Result<(), StoreError> {
        let CheckContext { loaded: LoadedSweep { sweep, .. }, store, .. } = self.context;
        // What cannot be checked is told after what is known to have changed.
        let mut unknown = Vec::new();
        for file in files.iter().filter(|file| file.stage != PublishStage::Arriving) {
            if file.stamp.is_local() {
                check_local_output(file, task, store, check)?;
            } else if let Some(question) = self.about_output(id, file, host) {
                let name = format!("{} on {host}", file.stamp.path.split_once(':').unwrap_or_default().1);
                match self.answers.to(&question) {
                    Answer::Found(seen) => check_remote_output(file, &name, seen, store, check)?,
                    Answer::Absent => check.loss = Some(format!("the output {name} is gone")),
                    Answer::Unknown(reason) => {
                        unknown.push(format!("the output {name} cannot be checked, as {reason}"))
                    }
                    Answer::Unimportant => {}
                }
            }
        }
        check
            .differences
            .extend(unknown.into_iter().map(|clause| Difference { kind: DifferenceKind::Unknown, clause }));
        check_placement(sweep, task, files, check);
        Ok(())
    }
}

/// A file that has only been touched gets its new times recorded, so that it need not be read again.
fn check_local_output(
    file: &OutputFile,
    task: &Task,
    store: &Store,
    check: &mut ResultCheck,
) -> Result<(), StoreError> {
    // A file that cannot be looked at is as good as gone.
    let found = fs::metadata(&file.stamp.path).ok();
    match (output_state(file, found.as_ref()), &found) {
        (OutputState::Unchanged, _) => {}
        (OutputState::Touched, Some(found)) => store.outputs().rewrite(&current_record(file, found, file.stage))?,
        (OutputState::Edited, Some(found)) => {
            check.output_was_edited(&quoted_name(file, task));
            check.edits.push(current_record(file, found, PublishStage::Kept));
        }
        _ => {
            check.loss.get_or_insert_with(|| format!("the output {} is gone", quoted_name(file, task)));
        }
    }
    Ok(())
}

/// `seen` is how a host finds the file. One whose state was never recorded gets that state.
fn check_remote_output(
    file: &OutputFile,
    name: &str,
    seen: &Observation,
    store: &Store,
    check: &mut ResultCheck,
) -> Result<(), StoreError> {
    let now = OutputFile { content: Some(seen.state.clone()), ..file.clone() };
    let Some(state) = &file.content else { return store.outputs().rewrite(&now) };
    let then = Observation { state: state.clone(), ..seen.clone() };
    if then.state != seen.state && then.is_comparable_with(seen) {
        check.output_was_edited(name);
        check.edits.push(OutputFile { stage: PublishStage::Kept, ..now });
    }
    Ok(())
}

/// Whether each output is on the machine where `<files>` wants it. That is no part of a task's identity, so it can
/// change.
fn check_placement(sweep: &Sweep, task: &Task, files: &[OutputFile], check: &mut ResultCheck) {
    let is_on_a_host = files.iter().any(|file| !file.stamp.is_local());
    for output in &task.outputs {
        let whole = output.under(&task.base);
        let is_here = files.iter().any(|file| whole.covers(&file.stamp.path));
        match sweep.placement(task, output) {
            Some(file) if file.only_orders() => {}
            Some(file) if !file.download && is_here && !is_on_a_host && !sweep.is_temporary(&whole.path) => {
                check.loss = Some(format!("the output `{}` is now to stay on its host", output.path));
            }
            Some(file) if !file.download => {}
            _ if !is_here && !output.is_glob => check.loss = Some(format!("the output `{}` is not here", output.path)),
            _ => {}
        }
    }
}

/// The file's path from the task's folder, for a message.
fn quoted_name(file: &OutputFile, task: &Task) -> String {
    let path = Path::new(&file.stamp.path);
    format!("`{}`", path.strip_prefix(&task.base).unwrap_or(path).display())
}

/// The host that is set up most as the one was that gave this provenance. It stands in if the sweep no longer has that
/// one.
fn most_similar_host<'a>(task_inputs: &TaskInputs<'a>, recorded: &Provenance) -> Option<&'a Host> {
    task_inputs.loaded.sweep.hosts.iter().min_by_key(|host| {
        let lacks_setup = recorded.of(&Subject::Setup).is_some() && host.setup.is_none();
        settings(task_inputs, host).iter().filter(|part| !recorded.0.contains(part)).count() + usize::from(lacks_setup)
    })
}

/// Whether the subject is an input that tasks of the sweep write.
fn is_product(subject: &Subject, TaskInputs { loaded, task, .. }: &TaskInputs) -> bool {
    let Subject::Input(path) = subject else { return false };
    path == SUPPLIED_IN_PROJECT
        || task
            .inputs
            .iter()
            .find(|input| input.path == *path)
            .is_some_and(|input| loaded.sweep.is_product(task, input))
}

/// Whether gleaner itself writes in the folder that the part is about. If the command names it through a variable, that
/// shows only once a host has found it.
fn holds_own_files(part: &ProvenanceEntry, TaskInputs { task, store, .. }: &TaskInputs) -> bool {
    let (Subject::Folder(_), Some(folder)) = (&part.subject, &part.seen.path) else { return false };
    let mut outputs = task.outputs.iter().map(|output| output.under(&task.base).path);
    task.base.starts_with(folder)
        || store.home().starts_with(folder)
        || outputs.any(|output| Path::new(&output).starts_with(folder))
}
