//! Which of a sweep's known tasks are deferred, skipped or bound to fail. Start at [`work_out`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gleaner_model::{FileRef, GateId, TaskId, Workload};

use super::condition::{Asker, TaskNames, earlier_among};
use super::late_sources::Feeds;
use super::lineage::Origin;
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

/// What a task's `if` says.
enum Verdict {
    Runs,
    Skipped(String),
    /// The index of the condition's part.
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
}

impl Upstream {
    fn and(self, other: Self) -> Self {
        Self {
            part: self.part.or(other.part),
            is_incomplete: self.is_incomplete || other.is_incomplete,
            awaits_expansion: self.awaits_expansion || other.awaits_expansion,
            has_skipped: self.has_skipped || other.has_skipped,
        }
    }
}

struct Outcomes<'a> {
    sweep: &'a Description,
    workload: &'a Workload,
    findings: &'a Findings,
    dependencies: &'a DependencyBuilder,
    feeds: &'a Feeds,
    pending: PendingParts<'a>,
    names: TaskNames<'a>,
    growth: Growth,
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
        feeds,
        pending: PendingParts::of(sweep, feeds, &wants, &workload.graph),
        names: TaskNames::new(&sweep.tasks, dependencies.ids()),
        growth: Growth { has_parts: true, ..Growth::default() },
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

impl Outcomes<'_> {
    fn upstream_of(&mut self, task: TaskId) -> Upstream {
        let graph = &self.workload.graph;
        let mut upstream = Upstream::default();
        for &index in self.pending.dependants.get(&task).into_iter().flatten() {
            let awaits_expansion = self.pending.parts[index].kind() == PartKind::Expansion
                || graph.before(task).iter().any(|&earlier| self.sweep.tasks.form(earlier).expands().is_some());
            upstream =
                upstream.and(Upstream { part: Some(index), is_incomplete: true, awaits_expansion, has_skipped: false });
        }
        for &gate in graph.awaited_by(task) {
            let earlier = graph.gate(gate).earlier.iter().map(|earlier| self.of_tasks[earlier.index()]);
            upstream = upstream
                .and(*self.of_gates.entry(gate).or_insert_with(|| earlier.fold(Upstream::default(), Upstream::and)));
        }
        upstream
    }

    /// Decides on a task whose earlier ones have been decided on.
    fn settle(&mut self, id: TaskId, lacks: Vec<Lack>, problems: &mut Problems) {
        let mut upstream = self.upstream_of(id);
        let mut skip = None;
        if upstream.part.is_none() && (upstream.has_skipped || !lacks.is_empty()) {
            skip = self.lack_of_an_input(id, &lacks);
        }
        if skip.is_none() && !upstream.is_incomplete {
            match self.judge_condition(id, problems) {
                Verdict::Runs => {}
                Verdict::Skipped(reason) => skip = Some(reason.into()),
                Verdict::Pending(part) => upstream.part = Some(part),
            }
        }
        if skip.is_none() {
            self.refuse_reading_later_rounds(id, problems);
            for lack in lacks.into_iter().filter(|lack| !self.is_excused(lack, upstream)) {
                self.dependencies.report(lack, &self.sweep.tasks, problems);
            }
        }
        self.of_tasks[id.index()] = match (skip, upstream.part) {
            (Some(reason), _) => {
                self.growth.skipped.insert(id, reason);
                Upstream { has_skipped: true, ..Upstream::default() }
            }
            (None, part) => {
                self.growth.deferred.extend(part.map(|part| (id, part)));
                Upstream { has_skipped: false, ..upstream }
            }
        };
    }

    /// Why the task is skipped, if one of its inputs would have come only from tasks that are skipped or do not exist.
    fn lack_of_an_input(&mut self, id: TaskId, lacks: &[Lack]) -> Option<Arc<str>> {
        let task = self.sweep.tasks.task(id);
        let feeds = self.feeds;
        // A task that has given a source its values cannot be a reader of that source's tasks.
        let is_void_for_it = |array: &TaskArray| {
            let mut own_feeds = array.lineage().sources.iter().filter_map(|source| feeds.get(source));
            array.lineage().is_void && own_feeds.all(|feed| !feed.contains(&id))
        };
        task.inputs.iter().find_map(|input| {
            let file = input.under(&task.base);
            if let Some(known) = self.of_inputs.get(&file) {
                return known.clone();
            }
            let writers =
                Vec::from_iter(self.dependencies.writers_of(&file).into_iter().filter(|&writer| writer != id));
            let is_lacking = lacks.iter().any(|lack| lack.missing.is_unwritten(&file));
            let reason = match writers.first() {
                Some(&first) if writers.iter().all(|writer| self.growth.skipped.contains_key(writer)) => {
                    let label = self.sweep.tasks.task(first).label();
                    Some(format!("its input `{}` would come from {label}, which is skipped", input.path))
                }
                None if is_lacking && self.pending.would_write(&file, Reach::Narrow).any(is_void_for_it) => {
                    Some(format!("its input `{}` would come from a parameter that has no values", input.path))
                }
                _ => None,
            };
            self.of_inputs.entry(file).or_insert(reason.map(Arc::from)).clone()
        })
    }

    fn judge_condition(&mut self, id: TaskId, problems: &mut Problems) -> Verdict {
        let array = self.sweep.tasks.array(id);
        let Some(form) = array.form().condition() else { return Verdict::Runs };
        let key = array.key_of(id.index(), &form.as_attribute());
        let skipped = |clause: &str| Verdict::Skipped(format!("its condition {clause} does not hold"));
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
                let (position, question) = (form.position().clone(), Question::Condition(id, condition));
                self.pending.parts.push(PendingPart { key, position, question, awaited, awaited_parts: Vec::new() });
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
                Missing::Writer(_) => true,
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
                Question::Condition(..) | Question::NextRound { .. } => continue,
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
        let has_expansions = !sweep.tasks.pending_expansions().is_empty();
        let is_a_gap = |array: &&TaskArray| {
            !array.lineage().unknown_until.is_empty() || has_expansions && array.lineage().expander.is_some()
        };
        growth.first_gap = sweep.tasks.arrays().iter().find(is_a_gap).map(|array| array.indexes().start);
        Growth { pending: pending.parts, ..growth }
    }
}
