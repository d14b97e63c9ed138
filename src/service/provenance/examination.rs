//! Compares results with the present: their provenance, part by part, and their outputs.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::rc::Rc;

use super::comparison::{Difference, Kind, describe, differing};
use super::inspection::{Answer, Answers, Inspector, Question, StandIn};
use super::outputs::{Condition, as_it_is, condition};
use super::parts::{known_parts, settings};
use super::{format_2, named_by};
use crate::domain::{Access, FileRef, Host, HostId, Observation, Part, ProgramId, Provenance, Subject, Task, TaskId};
use crate::protocol::content_of;
use crate::service::edition::Loaded;
use crate::service::gather::{Lack, Reader};
use crate::service::inputs::{Inputs, sendable};
use crate::service::scratch::log_file;
use crate::store::{Current, Digest, Log, Stage, Store, StoreError, Written};

/// So many provenances are kept as they were read. Tasks that share one mostly stand together.
const MOST_PROVENANCES_KEPT: usize = 4096;

/// What results are compared with.
#[derive(Clone, Copy)]
pub(in crate::service) struct Examiner<'a> {
    pub(in crate::service) loaded: &'a Loaded,
    pub(in crate::service) store: &'a Store,
    pub(in crate::service) inputs: &'a Inputs,
    pub(in crate::service) inspector: &'a Inspector,
}

/// Work that has no result yet: a running attempt, or a checkpoint.
#[derive(Clone)]
pub(in crate::service) struct Unfinished {
    pub(in crate::service) task: TaskId,
    pub(in crate::service) host: String,
    pub(in crate::service) provenance: Provenance,
}

/// What has become of one result.
#[derive(Default)]
pub(super) struct Finding {
    /// Why some of it has to be made again.
    pub(super) loss: Option<String>,
    pub(super) differences: Vec<Difference>,
    /// What the store has to be told if the user keeps the result all the same.
    present: Option<Provenance>,
    edits: Vec<Written>,
}

/// It holds what hosts have said of some tasks' results, and is then asked about each.
pub(super) struct Examination<'a> {
    pub(super) examiner: Examiner<'a>,
    hosts: BTreeMap<&'a str, HostId>,
    answers: Answers,
    /// For each file that some program's attempts saw change: how many more saw that than did not.
    changes_seen: BTreeMap<(ProgramId, Subject), i64>,
    provenances: RefCell<BTreeMap<Digest, Rc<Provenance>>>,
    /// The tasks that differ from another only in unused columns, by what they have in common.
    alike: OnceCell<BTreeSet<Digest>>,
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
            changes_seen: BTreeMap::new(),
            provenances: RefCell::default(),
            alike: OnceCell::new(),
        };
        let mut questions = BTreeSet::new();
        let mut alike_results = BTreeMap::<(Digest, String, ProgramId), i64>::new();
        for &id in tasks {
            let identity = identities.of(id);
            let Some(result) = store.result(&identity)? else { continue };
            if sweep.has_outputs(id) && sweep.describes_files() {
                let files = store.written_by(&identity)?;
                questions.extend(files.iter().filter_map(|file| this.about_output(id, file, &result.host)));
            }
            match result.provenance {
                Some(hash) => {
                    *alike_results.entry((hash, result.host, sweep.workload.demand(id).needs.program)).or_default() +=
                        1;
                }
                None => questions.extend(this.about_format_2(&sweep.task(id), &result.host)),
            }
        }
        let mut variables = BTreeSet::new();
        for ((hash, host, program), results) in &alike_results {
            let provenance = this.provenance(hash)?;
            questions.extend(provenance.0.iter().filter_map(|part| this.about(part, host, &provenance)));
            for Part { subject, seen } in &provenance.0 {
                if seen.changed_meanwhile {
                    *this.changes_seen.entry((*program, subject.clone())).or_default() += results;
                } else if matches!(subject, Subject::Variable(_)) {
                    variables.insert((subject.clone(), seen.state.clone()));
                }
            }
        }
        for ((hash, _, program), results) in alike_results.iter().filter(|_| !questions.is_empty()) {
            if this.changes_seen.is_empty() {
                break;
            }
            for part in this.provenance(hash)?.0.iter().filter(|part| !part.seen.changed_meanwhile) {
                this.changes_seen.entry((*program, part.subject.clone())).and_modify(|balance| *balance -= results);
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
        Ok(known.entry(*hash).or_insert(self.examiner.store.provenance(hash)?.into()).clone())
    }

    fn host(&self, name: &str) -> Option<&'a Host> {
        self.hosts.get(name).map(|host| &self.examiner.loaded.sweep.hosts[host.index()])
    }

    /// `None` if the submitter knows the part.
    fn about(&self, part: &Part, host: &str, provenance: &Provenance) -> Option<Question> {
        let stand_in = match &part.subject {
            subject if !subject.is_on_host() => return None,
            Subject::Variable(_) => StandIn::Needless,
            Subject::Resident(_) if provenance.0.iter().any(|part| matches!(part.subject, Subject::Location(_))) => {
                let disk = self.host(host).and_then(|host| host.disk.as_ref());
                disk.map_or(StandIn::AnyHost, |disk| StandIn::OnDisk(disk.name.clone()))
            }
            _ if part.is_of_the_system() => StandIn::Needless,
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

    /// `None` if the task has no result. Its suppliers have to be examined before it. Unless `heeds_keep`, a change
    /// counts even if the user has kept the result in spite of it.
    pub(super) fn result(&self, id: TaskId, heeds_keep: bool) -> Result<Option<Finding>, StoreError> {
        let Examiner { loaded, store, inputs, .. } = self.examiner;
        let identity = loaded.identities.of(id);
        let Some(result) = store.result(&identity)? else { return Ok(None) };
        let task = loaded.sweep.task(id);
        let mut finding = Finding::default();
        if !task.outputs.is_empty() && store.parked_of::<serde::de::IgnoredAny>(&identity)?.is_none() {
            self.examine_outputs(id, &task, &store.written_by(&identity)?, &result.host, &mut finding)?;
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
            return Ok(Some(Finding { present, ..finding }));
        };
        let kept = result.kept_for.filter(|_| heeds_keep).map(|hash| self.provenance(&hash)).transpose()?;
        self.compare(&reader, &result.host, &*self.provenance(&recorded)?, kept.as_deref(), &mut finding)?;
        Ok(Some(finding))
    }

    /// How a running attempt or a checkpoint differs from the present.
    pub(super) fn unfinished(&self, work: &Unfinished) -> Result<Vec<Difference>, StoreError> {
        let Examiner { loaded, store, inputs, .. } = self.examiner;
        let reader = Reader { loaded, store, inputs, id: work.task, task: &loaded.sweep.task(work.task) };
        let mut finding = Finding::default();
        self.compare(&reader, &work.host, &work.provenance, None, &mut finding)?;
        Ok(finding.differences)
    }

    /// Remembers that the user wants the result in spite of just these differences.
    pub(super) fn keep(&self, id: TaskId, finding: &Finding) -> Result<(), StoreError> {
        let Examiner { loaded, store, .. } = self.examiner;
        if let Some(present) = &finding.present {
            store.keep_for(&loaded.identities.of(id), present)?;
        }
        finding.edits.iter().try_for_each(|file| store.rewrite(file))
    }

    /// Gives a result of format 2 its provenance. `None` if its inputs have changed, so that it is not known.
    fn upgrade(&self, reader: &Reader, result: &Current) -> Result<Option<Digest>, StoreError> {
        let Examiner { loaded, store, .. } = self.examiner;
        let Some(mut parts) = format_2::inputs_as_they_were(reader, &result.inputs) else { return Ok(None) };
        // What the store lacks counts as unchanged, so the present stands in for it.
        parts.extend(settings(reader, self.host(&result.host).unwrap_or(&loaded.sweep.hosts[0])));
        for question in self.about_format_2(reader.task, &result.host) {
            if let Answer::Found(seen) = self.answers.to(&question) {
                parts.push(Part { subject: question.subject, seen: seen.clone() });
            }
        }
        store.give_provenance(result.id, loaded.identities.bare(reader.id), &Provenance(parts)).map(Some)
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
        let program = sweep.workload.demand(reader.id).needs.program;
        for part in &recorded.0 {
            let Some(question) = self.about(part, host, recorded) else { continue };
            // A file that most of a program's attempts saw change is one that it writes, such as a log or a database.
            let is_written = match self.changes_seen.is_empty() {
                true => part.seen.changed_meanwhile,
                false => self
                    .changes_seen
                    .get(&(program, question.subject.clone()))
                    .map_or(part.seen.changed_meanwhile, |&balance| balance > 0),
            };
            match if is_written { Answer::Unimportant } else { self.answers.to(&question) } {
                Answer::Found(seen) => present.0.push(Part { subject: question.subject, seen: seen.clone() }),
                Answer::Absent => {}
                Answer::Unimportant => present.0.push(part.clone()),
                Answer::Unknown(reason) => {
                    let path = part.seen.path.as_deref().unwrap_or_default();
                    let clause = format!("{path} cannot be checked on {host}, as {reason}");
                    finding.differences.push(Difference { kind: Kind::Unknown, clause });
                    present.0.push(Part {
                        seen: kept.and_then(|kept| kept.of(&part.subject)).unwrap_or(&part.seen).clone(),
                        ..part.clone()
                    });
                }
            }
        }
        let remote = (description.access != Access::Local).then_some(description.name.as_str());
        let mut has_changed = false;
        for subject in differing(recorded, kept, &present) {
            let states = (recorded.of(subject), present.of(subject));
            if !matches!(subject, Subject::Column(_)) || self.may_read_column(reader, recorded, states) {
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
        finding.present = has_changed.then_some(present);
        Ok(())
    }

    /// Whether anything suggests that the task reads a column from its environment, where it has every parameter.
    fn may_read_column(
        &self,
        reader: &Reader,
        recorded: &Provenance,
        states: (Option<&Observation>, Option<&Observation>),
    ) -> bool {
        let Reader { loaded: Loaded { sweep, identities }, id, task, .. } = *reader;
        let alike = self.alike.get_or_init(|| {
            let mut seen = BTreeSet::new();
            sweep.workload.tasks().filter_map(|id| identities.bare(id)).filter(|&bare| !seen.insert(bare)).collect()
        });
        let is_number = |seen: &Observation| seen.state.parse::<f64>().is_ok();
        let is_mentioned =
            |text: &String| text.matches("GLEANER_PARAM").count() > text.matches("${GLEANER_PARAM_").count();
        let is_mentioned_in = |path: &Path| {
            fs::metadata(path).and_then(|found| content_of(path, &found)).is_ok_and(|it| it.reads_parameters)
        };
        let has_mention = |input: &FileRef| {
            reader
                .gather(input)
                .is_ok_and(|found| found.items.iter().any(|item| is_mentioned_in(&task.base.join(&item.path))))
        };
        identities.bare(id).is_some_and(|bare| alike.contains(&bare))
            || matches!(states, (Some(then), Some(now)) if is_number(then) && is_number(now))
            || task.argv.iter().chain(task.env.iter().map(|(_, value)| value)).any(is_mentioned)
            || named_by(task, None).lists_environment
            || recorded.0.iter().any(|part| part.seen.reads_parameters)
            || sendable(sweep, task).any(has_mention)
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
        for file in files.iter().filter(|file| file.stage != Stage::Arriving) {
            if file.stamp.is_local() {
                let path = Path::new(&file.stamp.path);
                let name = || format!("`{}`", path.strip_prefix(&task.base).unwrap_or(path).display());
                let found = fs::metadata(path).ok();
                match (condition(file, found.as_ref()), &found) {
                    (Condition::Unchanged, _) => {}
                    (Condition::Same, Some(found)) => store.rewrite(&as_it_is(file, found, file.stage))?,
                    (Condition::Edited, Some(found)) => edited(name(), as_it_is(file, found, Stage::Kept)),
                    _ => finding.loss = finding.loss.take().or_else(|| Some(format!("the output {} is gone", name()))),
                }
            } else if let Some(question) = self.about_output(id, file, host) {
                let name = format!("{} on {host}", file.stamp.path.split_once(':').unwrap_or_default().1);
                match self.answers.to(&question) {
                    Answer::Found(seen) => {
                        let now = Written { content: Some(seen.state.clone()), ..file.clone() };
                        match &file.content {
                            None => store.rewrite(&now)?,
                            Some(state) if *state != seen.state => edited(name, Written { stage: Stage::Kept, ..now }),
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
