//! Compares results with the present: their provenance, part by part, and their outputs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::rc::Rc;

use gleaner_model::{
    Access, FileRef, Host, HostId, Observation, ProgramId, Provenance, ProvenanceEntry, Subject, Task, TaskId,
};
use gleaner_store::{Current, Digest, Log, PublishStage, Store, StoreError, Written};

use super::columns::UnusedColumns;
use super::comparison::{Difference, Kind, describe, differing};
use super::inspection::{Answer, Answers, Inspector, Question, StandIn};
use super::outputs::{Condition, as_it_is, condition};
use super::parts::{known_parts, settings};
use super::side_files::SideFiles;
use super::{RerunPolicy, format_2, named_by};
use crate::data::gather::{Lack, Reader};
use crate::data::inputs::Inputs;
use crate::data::scratch::log_file;
use crate::submit::version::Loaded;

/// So many provenances are kept as they were read. Tasks that share one mostly stand together.
const MOST_PROVENANCES_KEPT: usize = 4096;

/// What results are compared with.
#[derive(Clone, Copy)]
pub(crate) struct Examiner<'a> {
    pub(crate) loaded: &'a Loaded,
    pub(crate) store: &'a Store,
    pub(crate) inputs: &'a Inputs,
    pub(crate) inspector: &'a Inspector,
}

/// Work that has no result yet: a running attempt, or a checkpoint.
#[derive(Clone)]
pub(crate) struct Unfinished {
    pub(crate) task: TaskId,
    pub(crate) host: String,
    pub(crate) provenance: Provenance,
}

/// What has become of one result.
#[derive(Default)]
pub(super) struct Finding {
    /// Why some of it has to be made again.
    pub(super) loss: Option<String>,
    pub(super) differences: Vec<Difference>,
    /// What the store has to be told if the user keeps the result all the same.
    pub(super) present: Option<Provenance>,
    edits: Vec<Written>,
    /// It would differ, had the user not kept it.
    pub(super) is_kept: bool,
    /// An output that the user has edited and kept.
    pub(super) kept_output: Option<String>,
}

/// It holds what hosts have said of some tasks' results, and is then asked about each.
pub(super) struct Examination<'a> {
    pub(super) examiner: Examiner<'a>,
    hosts: BTreeMap<&'a str, HostId>,
    answers: Answers,
    pub(super) side_files: SideFiles,
    columns: UnusedColumns,
    provenances: RefCell<BTreeMap<Digest, Rc<Provenance>>>,
}

impl<'a> Examination<'a> {
    /// Asks hosts about those of the tasks that have a result, and about the unfinished work.
    pub(super) fn of(examiner: Examiner<'a>, tasks: &[TaskId], unfinished: &[Unfinished]) -> Result<Self, StoreError> {
        let Examiner { loaded: Loaded { sweep, identities }, store, inspector, .. } = examiner;
        let hosts = sweep.hosts.iter().enumerate().map(|(index, host)| (host.name.as_str(), HostId::new(index)));
        let mut this = Self {
            examiner,
            hosts: hosts.collect(),
            answers: Answers::default(),
            side_files: SideFiles::default(),
            columns: UnusedColumns::default(),
            provenances: RefCell::default(),
        };
        let mut questions = BTreeSet::new();
        let mut alike_results = BTreeMap::<(Digest, String, ProgramId), i64>::new();
        for &id in tasks {
            let identity = identities.of(id);
            let Some(result) = store.results().current(&identity)? else { continue };
            if sweep.has_outputs(id) && sweep.describes_files() {
                let files = store.written().by(&identity)?;
                questions.extend(files.iter().filter_map(|file| this.about_output(id, file, &result.host)));
            }
            match result.provenance {
                Some(hash) => {
                    // What a result of format 2 says of a file was seen long after its attempt.
                    let key = (hash, result.host, sweep.workload.demand(id).needs.program);
                    *alike_results.entry(key).or_default() += i64::from(result.id > 0);
                }
                None => questions.extend(this.about_format_2(&sweep.task(id), &result.host)),
            }
        }
        let mut variables = BTreeSet::new();
        for ((hash, host, program), results) in &alike_results {
            let provenance = this.provenance(hash)?;
            questions.extend(provenance.0.iter().filter_map(|part| this.about(part, host, &provenance)));
            for part in &provenance.0 {
                if !part.seen.meanwhile.is_unchanged() {
                    this.side_files.count(*program, part, *results);
                } else if matches!(part.subject, Subject::Variable(_)) {
                    variables.insert((part.subject.clone(), part.seen.state.clone()));
                }
            }
        }
        if this.side_files.has_seen_changes() {
            for ((hash, _, program), results) in &alike_results {
                for part in this.provenance(hash)?.0.iter().filter(|part| part.seen.meanwhile.is_unchanged()) {
                    this.side_files.count(*program, part, *results);
                }
            }
        }
        for Unfinished { host, provenance, .. } in unfinished {
            questions.extend(provenance.0.iter().filter_map(|part| this.about(part, host, provenance)));
        }
        let is_expected = |subject: &Subject, seen: &Observation| {
            let mut states = variables.iter().filter(|(other, _)| other == subject);
            states.all(|(_, state)| *state == seen.state)
        };
        this.answers = inspector.answer(&sweep.hosts, &questions, is_expected);
        Ok(this)
    }

    fn provenance(&self, hash: &Digest) -> Result<Rc<Provenance>, StoreError> {
        let mut known = self.provenances.borrow_mut();
        if let Some(provenance) = known.get(hash) {
            return Ok(provenance.clone());
        }
        if known.len() == MOST_PROVENANCES_KEPT {
            known.clear();
        }
        Ok(known.entry(*hash).or_insert(self.examiner.store.results().provenance(hash)?.into()).clone())
    }

    fn host(&self, name: &str) -> Option<&'a Host> {
        self.hosts.get(name).map(|host| &self.examiner.loaded.sweep.hosts[host.index()])
    }

    /// `None` if the submitter knows the part.
    fn about(&self, part: &ProvenanceEntry, host: &str, provenance: &Provenance) -> Option<Question> {
        let stand_in = match &part.subject {
            subject if !subject.is_on_host() => return None,
            Subject::Variable(_) => StandIn::Needless,
            Subject::Resident(_) if provenance.0.iter().any(|part| matches!(part.subject, Subject::Location(_))) => {
                let disk = self.host(host).and_then(|host| host.disk.as_ref());
                disk.map_or(StandIn::AnyHost, |disk| StandIn::OnDisk(disk.name.clone()))
            }
            _ if part.is_of_the_system() || part.is_absent() => StandIn::Needless,
            _ => StandIn::AnyHost,
        };
        Some(Question { host: self.hosts.get(host).copied(), subject: part.subject.clone(), stand_in })
    }

    /// `None` unless the file is meant to be on a host now. An intermediate file goes after its last reader.
    fn about_output(&self, id: TaskId, file: &Written, host: &str) -> Option<Question> {
        let sweep = &self.examiner.loaded.sweep;
        let (disk, place) = file.stamp.path.split_once(':').filter(|_| !file.stamp.is_local())?;
        let is_temporary = match &file.output {
            Some(output) => sweep.is_temporary(output),
            None => !sweep.workload.after(id).is_empty(),
        };
        let stand_in = if disk.is_empty() { StandIn::Impossible } else { StandIn::OnDisk(disk.into()) };
        let subject = Subject::Resident(Subject::host_text(place));
        (!is_temporary).then(|| Question { host: self.hosts.get(host).copied(), subject, stand_in })
    }

    fn about_format_2(&self, task: &Task, host: &str) -> impl Iterator<Item = Question> + use<> {
        let subjects = named_by(task, self.host(host).and_then(|host| host.setup.as_deref())).on_host;
        let host = self.hosts.get(host).copied();
        subjects.into_iter().map(move |subject| Question { host, subject, stand_in: StandIn::Needless })
    }

    /// `None` if the task has no result. Its suppliers have to be examined before it. With --rerun-changed, a
    /// change counts even if the user has kept the result in spite of it, and with --force too, so does a kept edit.
    pub(super) fn result(&self, id: TaskId, redo: RerunPolicy) -> Result<Option<Finding>, StoreError> {
        let heeds_keep = redo.changed != Some(true);
        let Examiner { loaded, store, inputs, .. } = self.examiner;
        let identity = loaded.identities.of(id);
        let Some(result) = store.results().current(&identity)? else { return Ok(None) };
        let task = loaded.sweep.task(id);
        let mut finding = Finding::default();
        if !task.outputs.is_empty() && store.written().parked_of::<serde::de::IgnoredAny>(&identity)?.is_none() {
            let files = store.written().by(&identity)?;
            self.examine_outputs(id, &task, &files, &result.host, &mut finding)?;
            if let Some(file) = files.iter().find(|file| file.stage == PublishStage::Kept) {
                let path = Path::new(&file.stamp.path);
                let name = format!("`{}`", path.strip_prefix(&task.base).unwrap_or(path).display());
                if !heeds_keep && redo.force {
                    let clause = format!("the output {name} was replaced or edited");
                    finding.differences.push(Difference { kind: Kind::Output, clause });
                }
                finding.kept_output = Some(name);
            }
        }
        let is_log_there =
            |log| matches!(log, Log::Of(sweep, attempt) if log_file(store.home(), sweep, attempt).exists());
        if task.outputs.is_empty() && result.log.is_some_and(|log| !is_log_there(log)) {
            finding.loss = Some("what it printed has been removed".into());
        }
        let reader = Reader { loaded, store, inputs, id, task: &task };
        let Some(recorded) = result.provenance.map_or_else(|| self.upgrade(&reader, &result), |hash| Ok(Some(hash)))?
        else {
            let present = known_parts(&reader, self.host(&result.host).unwrap_or(&loaded.sweep.hosts[0])).ok();
            let is_kept = result.kept_for.filter(|_| heeds_keep).map(|hash| self.provenance(&hash)).transpose()?;
            if present.is_none() || is_kept.as_deref() != present.as_ref() {
                let clause = format_2::changed_inputs(&task);
                finding.differences.push(Difference { kind: Kind::Input, clause });
            }
            return Ok(Some(Finding { present, is_kept: is_kept.is_some(), ..finding }));
        };
        let kept = result.kept_for.filter(|_| heeds_keep).map(|hash| self.provenance(&hash)).transpose()?;
        self.compare(&reader, &result.host, &*self.provenance(&recorded)?, kept.as_deref(), &mut finding)?;
        Ok(Some(finding))
    }

    /// How a running attempt or a checkpoint differs from the present.
    pub(super) fn unfinished(&self, work: &Unfinished) -> Result<Finding, StoreError> {
        let Examiner { loaded, store, inputs, .. } = self.examiner;
        let reader = Reader { loaded, store, inputs, id: work.task, task: &loaded.sweep.task(work.task) };
        let mut finding = Finding::default();
        self.compare(&reader, &work.host, &work.provenance, None, &mut finding)?;
        Ok(finding)
    }

    /// Remembers that the user wants the result in spite of just these differences.
    pub(super) fn keep(&self, id: TaskId, finding: &Finding) -> Result<(), StoreError> {
        let Examiner { loaded, store, .. } = self.examiner;
        if let Some(present) = &finding.present {
            store.results().keep_for(&loaded.identities.of(id), present)?;
        }
        finding.edits.iter().try_for_each(|file| store.written().rewrite(file))
    }

    /// Gives a result of format 2 its provenance. `None` if its inputs have changed, so that it is not known.
    fn upgrade(&self, reader: &Reader, result: &Current) -> Result<Option<Digest>, StoreError> {
        let Examiner { loaded, store, .. } = self.examiner;
        let Some(mut parts) = format_2::inputs_as_they_were(reader, &result.inputs) else { return Ok(None) };
        // What the store lacks counts as unchanged, so the present stands in for it.
        parts.extend(settings(reader, self.host(&result.host).unwrap_or(&loaded.sweep.hosts[0])));
        for question in self.about_format_2(reader.task, &result.host) {
            if let Answer::Found(seen) = self.answers.to(&question) {
                parts.push(ProvenanceEntry { subject: question.subject, seen: seen.clone() });
            }
        }
        store.results().give_provenance(result.id, loaded.identities.bare(reader.id), &Provenance(parts)).map(Some)
    }

    fn compare(
        &self,
        reader: &Reader,
        host: &str,
        recorded: &Provenance,
        kept: Option<&Provenance>,
        finding: &mut Finding,
    ) -> Result<(), StoreError> {
        let sweep = &reader.loaded.sweep;
        // If the sweep no longer has the task's host, any other that is set up as that was will do.
        let mismatches = |other: &&Host| {
            let parts = settings(reader, other);
            let lacks_setup = recorded.of(&Subject::Setup).is_some() && other.setup.is_none();
            parts.iter().filter(|part| !recorded.0.contains(part)).count() + usize::from(lacks_setup)
        };
        let own = self.host(host);
        let Some(description) = own.or_else(|| sweep.hosts.iter().min_by_key(mismatches)) else { return Ok(()) };
        let mut present = match known_parts(reader, description) {
            Ok(parts) => parts,
            Err(Lack::Store(error)) => return Err(error),
            Err(lack) => {
                finding.differences.push(Difference { kind: Kind::Input, clause: lack.to_string() });
                return Ok(());
            }
        };
        for part in &recorded.0 {
            let Some(question) = self.about(part, host, recorded) else { continue };
            match self.present_state(part, &question, reader)? {
                Ok(seen) => present.0.extend(seen.map(|seen| ProvenanceEntry { subject: question.subject, seen })),
                Err(reason) => {
                    let path = part.seen.path.as_deref().unwrap_or_default();
                    let clause = format!("{path} cannot be checked on {host}, as {reason}");
                    finding.differences.push(Difference { kind: Kind::Unknown, clause });
                    let seen = kept.and_then(|kept| kept.of(&part.subject)).unwrap_or(&part.seen).clone();
                    present.0.push(ProvenanceEntry { subject: question.subject, seen });
                }
            }
        }
        let remote = (description.access != Access::Local).then_some(description.name.as_str());
        let mut has_changed = false;
        for subject in differing(recorded, kept, &present) {
            let states = (recorded.of(subject), present.of(subject));
            if !matches!(subject, Subject::Column(_)) || self.columns.may_be_read(reader, recorded, states) {
                let is_it = |input: &&FileRef| matches!(subject, Subject::Input(path) if *path == input.path);
                let is_product =
                    reader.task.inputs.iter().find(is_it).is_some_and(|input| sweep.is_product(reader.task, input));
                for difference in describe(subject, states, remote, reader.store)? {
                    finding.differences.push(if is_product {
                        Difference { kind: Kind::Product, ..difference }
                    } else {
                        difference
                    });
                }
                has_changed = true;
            }
        }
        finding.is_kept = kept.is_some() && differing(recorded, None, &present).next().is_some();
        finding.present = has_changed.then_some(present);
        Ok(())
    }

    /// What the recorded part is to be compared with: `None` if it is gone, or else why that cannot be told.
    fn present_state(
        &self,
        part: &ProvenanceEntry,
        question: &Question,
        reader: &Reader,
    ) -> Result<Result<Option<Observation>, &str>, StoreError> {
        let unchanged = Ok(Some(part.seen.clone()));
        let answer = self.answers.to(question);
        let is_as_it_was = match answer {
            Answer::Found(seen) => seen.is_same_as(&part.seen) && part.seen.meanwhile.is_unchanged(),
            Answer::Absent => part.is_absent(),
            Answer::Unimportant => true,
            Answer::Unknown(_) => false,
        };
        let program = reader.loaded.sweep.workload.demand(reader.id).needs.program;
        if is_as_it_was || holds_own_files(part, reader) || self.side_files.is_written(program, part, reader.store)? {
            return Ok(unchanged);
        }
        Ok(match answer {
            Answer::Found(seen) if seen.is_comparable_with(&part.seen) => Ok(Some(seen.clone())),
            Answer::Found(_) if question.stand_in == StandIn::Needless => unchanged,
            Answer::Found(_) => Err("only one of then and now had an agent to look at it"),
            // An output that has been removed is made again, and is compared when the sweep ends.
            Answer::Absent if !reader.store.written().at(part.seen.path.as_deref().unwrap_or_default())?.is_empty() => {
                unchanged
            }
            Answer::Absent | Answer::Unimportant => Ok(None),
            Answer::Unknown(reason) => Err(reason),
        })
    }

    fn examine_outputs(
        &self,
        id: TaskId,
        task: &Task,
        files: &[Written],
        host: &str,
        finding: &mut Finding,
    ) -> Result<(), StoreError> {
        let Examiner { loaded: Loaded { sweep, .. }, store, .. } = self.examiner;
        let mut edited = |name: String, file: Written| {
            let clause = format!("the output {name} was replaced or edited");
            finding.differences.push(Difference { kind: Kind::Output, clause });
            finding.edits.push(file);
        };
        let mut unknown = Vec::new();
        for file in files.iter().filter(|file| file.stage != PublishStage::Arriving) {
            if file.stamp.is_local() {
                let path = Path::new(&file.stamp.path);
                let name = || format!("`{}`", path.strip_prefix(&task.base).unwrap_or(path).display());
                let found = fs::metadata(path).ok();
                match (condition(file, found.as_ref()), &found) {
                    (Condition::Unchanged, _) => {}
                    (Condition::Same, Some(found)) => store.written().rewrite(&as_it_is(file, found, file.stage))?,
                    (Condition::Edited, Some(found)) => edited(name(), as_it_is(file, found, PublishStage::Kept)),
                    _ => finding.loss = finding.loss.take().or_else(|| Some(format!("the output {} is gone", name()))),
                }
            } else if let Some(question) = self.about_output(id, file, host) {
                let name = format!("{} on {host}", file.stamp.path.split_once(':').unwrap_or_default().1);
                match self.answers.to(&question) {
                    Answer::Found(seen) => {
                        let now = Written { content: Some(seen.state.clone()), ..file.clone() };
                        match &file.content {
                            None => store.written().rewrite(&now)?,
                            Some(state)
                                if *state != seen.state
                                    && Observation { state: state.clone(), ..seen.clone() }
                                        .is_comparable_with(seen) =>
                            {
                                edited(name, Written { stage: PublishStage::Kept, ..now })
                            }
                            Some(_) => {}
                        }
                    }
                    Answer::Absent => finding.loss = Some(format!("the output {name} is gone")),
                    Answer::Unknown(reason) => {
                        unknown.push(format!("the output {name} cannot be checked, as {reason}"))
                    }
                    Answer::Unimportant => {}
                }
            }
        }
        finding.differences.extend(unknown.into_iter().map(|clause| Difference { kind: Kind::Unknown, clause }));
        // What `<files>` says of an output is no part of its task's identity, so it can change.
        for output in &task.outputs {
            let whole = output.under(&task.base);
            let is_here = files.iter().any(|file| whole.covers(&file.stamp.path));
            let is_on_a_host = files.iter().any(|file| !file.stamp.is_local());
            match sweep.custody(task, output) {
                Some(file) if file.only_orders() => {}
                Some(file) if !file.download && is_here && !is_on_a_host && !sweep.is_temporary(&whole.path) => {
                    finding.loss = Some(format!("the output `{}` is now to stay on its host", output.path));
                }
                Some(file) if !file.download => {}
                _ if !is_here && !output.is_glob => {
                    finding.loss = Some(format!("the output `{}` is not here", output.path))
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether gleaner itself writes in the folder that the part is about. If the command names it through a variable, that
/// shows only once a host has found it.
fn holds_own_files(part: &ProvenanceEntry, Reader { task, store, .. }: &Reader) -> bool {
    let (Subject::Folder(_), Some(folder)) = (&part.subject, &part.seen.path) else { return false };
    let mut outputs = task.outputs.iter().map(|output| output.under(&task.base).path);
    task.base.starts_with(folder)
        || store.home().starts_with(folder)
        || outputs.any(|output| Path::new(&output).starts_with(folder))
}
