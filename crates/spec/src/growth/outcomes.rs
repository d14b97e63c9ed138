//! Which of a sweep's known tasks are deferred, skipped or bound to fail. Start at [`work_out`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{FileRef, GateId, TaskId, Workload};

use super::condition::{Asker, TaskNames, earlier_among};
use super::late_sources::Feeds;
use super::lineage::{Origin, Round};
use super::part::{PartKind, PendingPart, Question};
use super::pending::{PendingParts, may_be_called};
use super::shape::{Reach, Shape, has_marks, may_be_folder};
use super::{Finding, Findings, Growth, StandIn};
use crate::Problems;
use crate::dependencies::{DependencyBuilder, Lack, Missing, Wants};
use crate::sweep::Description;
use crate::tasks::array::TaskArray;
use crate::tasks::repeat::names_a_round;

/// With more errors than this, the conditions of further tasks are not read, as each may take a search of the graph.
const MOST_ERRORS: usize = 2;

/// Whether a task is to run.
#[derive(PartialEq)]
enum Verdict {
    Runs,
    Skipped(Arc<str>),
    /// The index of the part that will tell.
    Pending(usize),
}

/// What the tasks before a task, or before a gate, pass on to it.
#[derive(Clone, Copy, Default)]
struct Upstream {
    /// A pending part that one of them waits for.
    part: Option<usize>,
    /// Tasks that are not known may come to be among them.
    is_incomplete: bool,
    /// Nothing is known of those, not even their outputs.
    awaits_expansion: bool,
    has_skipped: bool,
    /// One of them has `expands`, and one has come from such a task.
    has_expander: bool,
    has_generated: bool,
}

impl Upstream {
    fn and(self, other: Self) -> Self {
        Self {
            part: self.part.or(other.part),
            is_incomplete: self.is_incomplete || other.is_incomplete,
            awaits_expansion: self.awaits_expansion || other.awaits_expansion,
            has_skipped: self.has_skipped || other.has_skipped,
            has_expander: self.has_expander || other.has_expander,
            has_generated: self.has_generated || other.has_generated,
        }
    }
}

struct Outcomes<'a> {
    sweep: &'a Description,
    workload: &'a Workload,
    findings: &'a Findings,
    dependencies: &'a DependencyBuilder,
    pending: PendingParts<'a>,
    names: TaskNames<'a>,
    growth: Growth,
    /// What the tasks that findings have given would write for any other findings.
    outgrown: BTreeSet<Shape>,
    /// The index of the part that asks after each input, by its key.
    input_parts: BTreeMap<String, usize>,
    /// What each task passes on, by its index.
    of_tasks: Vec<Upstream>,
    of_gates: BTreeMap<GateId, Upstream>,
    /// For each input that has been looked into, why its readers are skipped, if they are.
    of_inputs: BTreeMap<FileRef, Option<Arc<str>>>,
}

/// Call this once the workload has all its dependencies, and no cycle. Of what tasks lack, it reports all that no
/// pending part may yet bring.
pub(crate) fn work_out(
    sweep: &Description,
    workload: &Workload,
    (dependencies, feeds, wants): (&DependencyBuilder, &Feeds, Wants),
    findings: &Findings,
    problems: &mut Problems,
) -> Growth {
    let mut outcomes = Outcomes {
        sweep,
        workload,
        findings,
        dependencies,
        outgrown: outputs_of_grown_tasks(sweep),
        input_parts: BTreeMap::new(),
        pending: PendingParts::of(sweep, feeds, &wants, &workload.graph),
        names: TaskNames::new(&sweep.tasks, dependencies.ids()),
        growth: Growth { has_parts: true, has_findings: !findings.is_empty(), ..Growth::default() },
        of_tasks: vec![Upstream::default(); workload.len()],
        of_gates: BTreeMap::new(),
        of_inputs: BTreeMap::new(),
    };
    let mut lacks = BTreeMap::<_, Vec<_>>::new();
    for lack in wants.lacks {
        lacks.entry(lack.task).or_default().push(lack);
    }
    for task in workload.in_order() {
        outcomes.settle(task, lacks.remove(&task).unwrap_or_default(), problems);
    }
    outcomes.read_ends_of_rounds(problems);
    outcomes.refuse_undownloaded_sources(problems);
    outcomes.into_growth()
}

/// The shapes of the outputs of tasks that are there for a late source's values, or for the rounds of a finished repeat.
fn outputs_of_grown_tasks(sweep: &Description) -> BTreeSet<Shape> {
    let depends_on_findings = |array: &&TaskArray| {
        let lineage = array.lineage();
        let is_over = |round: Round| sweep.tasks.repeats().get(round.repeat).is_some_and(|repeat| repeat.is_over);
        lineage.unknown_until.is_empty()
            && (lineage.round.is_some_and(is_over)
                || lineage.sources.iter().any(|&it| sweep.value_sources[it].is_late()))
    };
    let tasks = sweep.tasks.arrays().iter().filter(depends_on_findings).map(TaskArray::for_any_values);
    tasks.flat_map(|task| Vec::from_iter(task.outputs.iter().map(|it| Shape::of_file(&it.under(&task.base))))).collect()
}

impl Outcomes<'_> {
    fn upstream_of(&mut self, task: TaskId) -> Upstream {
        let graph = &self.workload.graph;
        let mut upstream = Upstream::default();
        for &index in self.pending.dependants.get(&task).into_iter().flatten() {
            let awaits_expansion = self.pending.parts[index].kind() == PartKind::Expansion
                || graph.before(task).iter().any(|&earlier| self.sweep.tasks.form(earlier).expands().is_some());
            upstream = upstream.and(Upstream {
                part: Some(index),
                is_incomplete: true,
                awaits_expansion,
                ..Upstream::default()
            });
        }
        for &gate in graph.awaited_by(task) {
            let earlier = graph.gate(gate).earlier.iter().map(|earlier| self.of_tasks[earlier.index()]);
            upstream = upstream
                .and(*self.of_gates.entry(gate).or_insert_with(|| earlier.fold(Upstream::default(), Upstream::and)));
        }
        upstream
    }

    /// Decides on a task whose earlier ones have been decided on.
    fn settle(&mut self, id: TaskId, mut lacks: Vec<Lack>, problems: &mut Problems) {
        let mut upstream = self.upstream_of(id);
        let mut verdict = Verdict::Runs;
        if upstream.part.is_none() && upstream.has_skipped {
            verdict = self.judge_suppliers(id);
        }
        if upstream.part.is_none() && verdict == Verdict::Runs {
            verdict = self.judge_unwritten_inputs(id, &mut lacks, upstream);
        }
        if !upstream.is_incomplete && verdict == Verdict::Runs {
            verdict = self.judge_condition(id, problems);
        }
        let array = self.sweep.tasks.array(id);
        upstream.has_expander |= array.form().expands().is_some();
        upstream.has_generated |= array.lineage().expander.is_some();
        match verdict {
            Verdict::Skipped(reason) => {
                self.growth.skipped.insert(id, reason);
                let has_expander = upstream.has_expander;
                self.of_tasks[id.index()] = Upstream { has_skipped: true, has_expander, ..Upstream::default() };
                return;
            }
            Verdict::Pending(part) => upstream.part = Some(part),
            Verdict::Runs => {}
        }
        self.refuse_reading_later_rounds(id, problems);
        for lack in lacks.into_iter().filter(|lack| !self.is_excused(lack, upstream)) {
            self.dependencies.report(lack, &self.sweep.tasks, problems);
        }
        self.growth.deferred.extend(upstream.part.map(|part| (id, part)));
        self.of_tasks[id.index()] = Upstream { has_skipped: false, ..upstream };
    }

    /// A task is skipped if one of its inputs would have come only from tasks that are.
    fn judge_suppliers(&mut self, id: TaskId) -> Verdict {
        let task = self.sweep.tasks.task(id);
        let reason = task.inputs.iter().find_map(|input| {
            let reason = self.of_inputs.entry(input.under(&task.base)).or_insert_with_key(|file| {
                let writers = Vec::from_iter(self.dependencies.writers_of(file).into_iter().filter(|&it| it != id));
                let first =
                    writers.first().filter(|_| writers.iter().all(|it| self.growth.skipped.contains_key(it)))?;
                let label = self.sweep.tasks.task(*first).label();
                Some(format!("its input `{}` would come from {label}, which is skipped", input.path).into())
            });
            reason.clone()
        });
        reason.map_or(Verdict::Runs, Verdict::Skipped)
    }

    /// Takes from the `lacks` the inputs that tasks would have written, had the sweep grown otherwise. An earlier run may
    /// have left such files, so a look at the disk does not tell whether they are there.
    fn judge_unwritten_inputs(&mut self, id: TaskId, lacks: &mut Vec<Lack>, upstream: Upstream) -> Verdict {
        let array = self.sweep.tasks.array(id);
        let mut verdict = Verdict::Runs;
        lacks.retain(|Lack { missing, position, .. }| {
            let (Missing::File(file, input) | Missing::Writer(file, input)) = missing else { return true };
            let shape = Shape::of_file(file);
            let is_outgrown = self.outgrown.iter().any(|output| output.may_meet(&shape, Reach::Narrow));
            if !is_outgrown && !upstream.has_expander {
                return true;
            }
            let key = format!("{}/input {}", array.key(), input.path);
            let name = &input.path;
            match self.findings.get(&key) {
                _ if verdict != Verdict::Runs => {}
                // A task has written other tasks, but not the one that is counted on.
                Some(Finding::Unmet(_)) if !is_outgrown && upstream.has_generated => {
                    let problem = position.problem(format!("the input `{name}` does not exist, and no task writes it"));
                    self.growth.faulty.insert(id, problem.in_one_line());
                }
                Some(Finding::Unmet(_)) => {
                    verdict = Verdict::Skipped(
                        format!("the sweep has grown by no task that writes its input `{name}`").into(),
                    );
                }
                Some(_) => {}
                None => {
                    let parts = &mut self.pending.parts;
                    verdict = Verdict::Pending(*self.input_parts.entry(key).or_insert_with_key(|key| {
                        let question = Question::Input { name: name.clone(), file: file.clone() };
                        parts.push(PendingPart::of(key, position, question, Vec::new()));
                        parts.len() - 1
                    }));
                }
            }
            false
        });
        verdict
    }

    fn judge_condition(&mut self, id: TaskId, problems: &mut Problems) -> Verdict {
        let array = self.sweep.tasks.array(id);
        let Some(form) = array.form().condition() else { return Verdict::Runs };
        let key = array.key_of(id.index(), &form.as_attribute());
        let skipped = |clause: &str| Verdict::Skipped(format!("its condition {clause} does not hold").into());
        match self.findings.get(&key) {
            Some(Finding::Unmet(clause)) => return skipped(clause),
            Some(Finding::Faulty(reason)) => drop(self.growth.faulty.insert(id, reason.clone())),
            Some(_) => {}
            None if problems.errors.iter().count() > MOST_ERRORS => {}
            None => {
                let asker = Asker {
                    params: &array.task(id.index()).params,
                    among_awaited: &|tasks| earlier_among(tasks, id, &self.workload.graph),
                    advice: |name| format!("add after=\"{name}\", or an input that `{name}` writes"),
                };
                let Some(condition) = self.names.condition(form, &array.values(id.index()), &asker, problems) else {
                    return Verdict::Runs;
                };
                let awaited = Vec::from_iter(condition.tasks());
                if awaited.is_empty() {
                    return condition
                        .unmet(|_| None)
                        .ok()
                        .flatten()
                        .map_or(Verdict::Runs, |unmet| skipped(&unmet.clause));
                }
                self.pending.parts.push(PendingPart::of(
                    &key,
                    form.position(),
                    Question::Condition(id, condition),
                    awaited,
                ));
                return Verdict::Pending(self.pending.parts.len() - 1);
            }
        }
        Verdict::Runs
    }

    /// Whether what the task lacks may yet come, or would have come from tasks that have turned out not to exist.
    fn is_excused(&self, lack: &Lack, upstream: Upstream) -> bool {
        let is_awaited = |array: &TaskArray| upstream.is_incomplete && !array.lineage().is_void;
        upstream.awaits_expansion
            || match &lack.missing {
                Missing::File(file, _) => self.pending.would_write(file, Reach::Wide).any(is_awaited),
                Missing::Writer(..) => true,
                Missing::Name(name) => self.pending.stand_ins.iter().any(|(array, stand_in)| {
                    (array.lineage().is_void || is_awaited(array)) && may_be_called(stand_in, name, false)
                }),
            }
    }

    /// An input that takes in all rounds' outputs would make the first round wait for the second.
    fn refuse_reading_later_rounds(&self, id: TaskId, problems: &mut Problems) {
        let array = self.sweep.tasks.array(id);
        let Some(round) =
            array.lineage().round.filter(|round| round.number == 1 && id.index() == array.indexes().start)
        else {
            return;
        };
        let is_later = |other: &TaskArray| {
            other.lineage().unknown_until.contains(&Origin::Repeat(round.repeat)) && other.lineage().follows.is_none()
        };
        for (template, input) in array.form().inputs_as_written(&array.stand_in_values()) {
            if !names_a_round(template)
                && !has_marks(&input.path)
                && self.pending.would_write(&input.under(array.form().base()), Reach::Narrow).any(is_later)
                && (input.is_glob || may_be_folder(&input.path))
            {
                let problem = format!("the input `{}` takes in the outputs of later rounds", input.path);
                let advice = "name one round's files with {previous}, and have each round pass on what the next needs";
                problems.error(template.position.problem(problem).suggest(advice));
            }
        }
    }

    /// Gives each pending repeat its `until`, once all the tasks of its last round are known.
    fn read_ends_of_rounds(&mut self, problems: &mut Problems) {
        for (index, repeat) in self.sweep.tasks.repeats().iter().enumerate() {
            let (Some(&part), Some(form)) = (self.pending.by_origin.get(&Origin::Repeat(index)), &repeat.until) else {
                continue;
            };
            let PendingPart { question: Question::NextRound { until, .. }, awaited, awaited_parts, .. } =
                &mut self.pending.parts[part]
            else {
                continue;
            };
            let members = BTreeSet::from_iter(awaited.iter().copied());
            let asker = Asker {
                params: &repeat.params,
                among_awaited: &|tasks| tasks.into_iter().filter(|task| members.contains(task)).collect(),
                advice: |name| format!("put `{name}` inside the <repeat>"),
            };
            let values = Vec::from_iter(repeat.params.iter().map(|(_, value)| value.clone()));
            // The named task may be among those that are not known.
            let is_complete = awaited_parts.is_empty();
            let arrays = self.pending.stand_ins.iter().filter(|(array, _)| array.lineage().round.is_some());
            let later = BTreeSet::from_iter(arrays.flat_map(|(array, _)| array.form().common_names()));
            let is_later = |(_, name, _): (String, String, usize)| later.iter().any(|it| name.starts_with(it));
            let may_expand = members.iter().any(|&task| self.sweep.tasks.form(task).expands().is_some());
            if is_complete || !may_expand && !form.references(&values).any(is_later) {
                *until = self.names.condition(form, &values, &asker, problems);
            }
        }
    }

    /// Findings are made on the submitter, so what they are made from has to come back.
    fn refuse_undownloaded_sources(&self, problems: &mut Problems) {
        let Description { tasks, placements, .. } = self.sweep;
        for part in self.pending.parts.iter().filter(|_| !placements.is_empty()) {
            let file = match &part.question {
                Question::Matches { glob, base, .. } => glob.under(base),
                Question::Values(file) | Question::Expansion(_, file) => FileRef::literal(file.path.to_string_lossy()),
                Question::Condition(..) | Question::Input { .. } | Question::NextRound { .. } => continue,
            };
            for task in part.awaited.iter().map(|&task| tasks.task(task)) {
                let is_read = |output: &FileRef| {
                    let [own, read] = [&output.under(&task.base), &file].map(Shape::of_file);
                    own.may_meet(&read, Reach::Narrow)
                };
                let stays = |output: &&FileRef| placements.of(&task, output).is_some_and(|it| !it.download);
                if let Some(output) = task.outputs.iter().filter(stays).find(|output| is_read(output)) {
                    let problem = format!("{} cannot be known, as `{}` is not downloaded", part.subject(), output.path);
                    problems.error(part.position.problem(problem).suggest("give its <file> download=\"yes\""));
                }
            }
        }
    }

    fn into_growth(self) -> Growth {
        let Self { sweep, pending, mut growth, .. } = self;
        for expansion in sweep.tasks.pending_expansions() {
            growth.faulty.extend(expansion.fault.clone().map(|fault| (expansion.task, fault)));
        }
        let unknown = pending.stand_ins.iter().filter(|(array, _)| !array.lineage().is_void);
        growth.stand_ins = unknown.map(|(array, task)| StandIn::of(task, array.form().position())).collect();
        let void = sweep.tasks.arrays().iter().filter(|array| array.lineage().is_void);
        let sources = BTreeSet::from_iter(void.flat_map(|array| &array.lineage().sources));
        let sources = sources.into_iter().map(|&source| &sweep.value_sources[source]);
        growth.empty_sources = sources.filter_map(|source| source.if_empty()).map(String::from).collect();
        let has_expansions = !sweep.tasks.pending_expansions().is_empty();
        let is_a_gap = |array: &&TaskArray| {
            !array.lineage().unknown_until.is_empty() || has_expansions && array.lineage().expander.is_some()
        };
        growth.first_gap = sweep.tasks.arrays().iter().find(is_a_gap).map(|array| array.indexes().start);
        Growth { pending: pending.parts, ..growth }
    }
}
