//! The walk through `<tasks>`, `<sweep>` and `<repeat>`, and through the files that tasks expand to. It gives an array
//! for each `<task>`.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Bytes, TaskId};

use super::array::{ArraySite, Numbers, TaskArray};
use super::commands::CommandFile;
use super::generated::Expansion;
use super::repeat::{self, MOST_REPEATS, ROUNDS, Repeat};
use crate::Position;
use crate::growth::Finding;
use crate::growth::lineage::{Lineage, Origin, Round};
use crate::matching::expression::{ExpressionForm, ExpressionRole};
use crate::params::late::SweepSite;
use crate::params::{self, Axis, Param};
use crate::source::Document;
use crate::xml::Element;
use crate::xml::placeholder::mentions;
use crate::xml::reader::{Reader, Scope, find};
use crate::xml::template::Template;

/// What a `<tasks>`, `<sweep>` or `<repeat>` and those round it give to the tasks inside.
#[derive(Clone)]
struct Group<'a> {
    document: &'a Document,
    /// The `<env>` elements, outermost first.
    envs: Vec<&'a Element>,
    axes: Vec<Arc<Axis>>,
    params: Arc<[Param]>,
    /// How many of the first `params` a repeat has left with one value each.
    fixed: usize,
    lineage: Arc<Lineage>,
    /// What the numbers of the tasks have before and after that of their element, if they depend on findings.
    number_parts: [Arc<str>; 2],
}

impl Group<'_> {
    /// The group with that text added to its tasks' numbers.
    fn numbered(mut self, text: &str) -> Self {
        self.number_parts[1] = format!("{}{text}", self.number_parts[1]).into();
        self
    }

    /// The group with these axes, each of which has at most one row.
    fn with_fixed(&self, axes: Vec<Arc<Axis>>, lineage: Lineage) -> Self {
        let params = params::of_axes(&axes);
        Self {
            fixed: params.len(),
            axes,
            params,
            lineage: Lineage { is_grown: true, ..lineage }.into(),
            ..self.clone()
        }
    }
}

#[derive(Default)]
pub(super) struct TaskWalk {
    pub(super) arrays: Vec<TaskArray>,
    pub(super) repeats: Vec<Repeat>,
    pub(super) pending_expansions: Vec<Expansion>,
    /// How many files of commands have had each name.
    command_files: BTreeMap<String, usize>,
    /// The number of each `<task>` in the user's files, or in the one that a task has written while that is read.
    elements: BTreeMap<Position, usize>,
    /// How many of the tasks so far depend on findings.
    grown: usize,
}

impl TaskWalk {
    /// `expander` is the task that has written the document, if one has.
    pub(super) fn read_document(&mut self, document: &Document, expander: Option<TaskId>, reader: &mut Reader) {
        let own_array = |task: TaskId| &self.arrays[self.arrays.partition_point(|it| it.indexes().end <= task.index())];
        let before = expander.map(|task| format!("{}/", own_array(task).number(task.index()))).unwrap_or_default();
        let number_parts = [before.into(), "".into()];
        if expander.is_some() {
            self.elements.clear();
        }
        let lineage =
            Lineage { key: document.key.clone(), expander, is_grown: expander.is_some(), ..Lineage::default() };
        for (index, tasks) in document.root.children_named("tasks").enumerate() {
            let lineage = lineage.inner(index).into();
            let group = Group {
                document,
                envs: Vec::new(),
                axes: Vec::new(),
                params: Arc::default(),
                fixed: 0,
                lineage,
                number_parts: number_parts.clone(),
            };
            self.read_children(&[tasks], group, reader);
        }
    }

    /// Adds the tasks that tasks have expanded to, and then those that these have. Call it once all others have their
    /// indexes.
    pub(super) fn read_expansions(&mut self, reader: &mut Reader) {
        let findings = reader.findings;
        let mut total = Bytes(0);
        let mut depths = BTreeMap::new();
        let mut next = 0;
        while let Some(array) = self.arrays.get(next) {
            let indexes = if array.form().expands().is_some() { array.indexes() } else { 0..0 };
            let depth = array.lineage().expander.map_or(0, |expander| depths[&expander] + 1);
            for index in indexes {
                let array = &self.arrays[next];
                let Some(file) = array.form().expanded_file(&array.values(index)) else { continue };
                let task = array.task(index);
                let expansion = Expansion::of(
                    array.key_of(index, &format!("expands {file}")),
                    TaskId::new(index),
                    &task,
                    &file,
                    reader,
                );
                match findings.get(&expansion.key) {
                    Some(Finding::Text(text)) => {
                        total.0 += text.len() as u64;
                        depths.insert(expansion.task, depth);
                        if let Some(document) = expansion.document(text, &task, (depth, total), &mut reader.problems) {
                            reader.expander = Some(task);
                            self.read_document(&document, Some(expansion.task), reader);
                            reader.expander = None;
                        }
                    }
                    Some(Finding::Faulty(fault)) => {
                        self.pending_expansions.push(Expansion { fault: Some(fault.clone()), ..expansion });
                    }
                    _ => self.pending_expansions.push(expansion),
                }
            }
            next += 1;
        }
    }

    /// Reads what is inside the element that `scope` begins with.
    fn read_children<'a>(&mut self, scope: &Scope<'a>, mut group: Group<'a>, reader: &mut Reader) {
        let element = scope[0];
        let holds_tasks = |child: &Element| ["task", "sweep", "repeat"].contains(&child.name.as_str());
        if element.name != "tasks" && !element.children.iter().any(holds_tasks) {
            let problem = element.position.problem(format!("<{}> has no <task>", element.name));
            reader.problems.error(problem.suggest("put the <task> inside it"));
        }
        // A group may list very many tasks, so its children are searched once, and not once for each task.
        group.envs.extend(element.children_named("env"));
        // What a child that names `{rounds}` is read with: one group for each point of the repeat before it.
        let mut after_repeat = Vec::new();
        for (step, child) in element.children.iter().enumerate().filter(|(_, child)| holds_tasks(child)) {
            let inner = [&[child], scope].concat();
            let names_rounds = !after_repeat.is_empty()
                && child.descendants().iter().flat_map(|it| &it.attributes).any(|it| mentions(&it.value, ROUNDS));
            let mut followers = Vec::new();
            for group in if names_rounds { &after_repeat[..] } else { std::slice::from_ref(&group) } {
                match child.name.as_str() {
                    "sweep" => self.read_sweep(&inner, group, step, reader),
                    "repeat" => followers.extend(self.read_repeat(&inner, group, step, reader)),
                    _ if child.attribute("commands").is_some() => self.read_commands(&inner, group, step, reader),
                    _ => self.read_task(&inner, group, step, None, reader),
                }
            }
            if child.name == "repeat" && !names_rounds {
                after_repeat = followers;
            }
        }
    }

    fn read_sweep<'a>(&mut self, scope: &Scope<'a>, outer: &Group<'a>, step: usize, reader: &mut Reader) {
        let filled = (outer.fixed > 0).then(|| repeat::with_values_in_sources(scope[0], &outer.params[..outer.fixed]));
        let mut lineage = outer.lineage.inner(step);
        let mut site = SweepSite {
            sweep: filled.as_ref().unwrap_or(scope[0]),
            base: &outer.document.base,
            after: common_after(scope, outer, reader),
            outer_names: outer.params.iter().map(|param| param.name().into()).collect(),
            lineage: &mut lineage,
        };
        let axes = params::read_axes(&mut site, outer.axes.clone(), reader);
        let params = params::of_axes(&axes);
        params::check_names(&params, &mut reader.problems);
        // A range for each row joins axes, so the fixed ones may no longer stand first.
        let fixed = params.iter().zip(&outer.params[..outer.fixed]).take_while(|(own, outer)| own.is(outer)).count();
        self.read_children(scope, Group { axes, params, fixed, lineage: lineage.into(), ..outer.clone() }, reader);
    }

    /// Gives the groups for the tasks that follow the repeat and name its `{rounds}`.
    fn read_repeat<'a>(
        &mut self,
        scope: &Scope<'a>,
        outer: &Group<'a>,
        step: usize,
        reader: &mut Reader,
    ) -> Vec<Group<'a>> {
        let element = scope[0];
        let position = &element.position;
        if scope[1..].iter().any(|outer| outer.name == "repeat") {
            let problem = position.problem("a <repeat> cannot hold another");
            reader.problems.error(problem.suggest("have a task write the inner one, with `expands`"));
            return Vec::new();
        }
        let points = outer.axes.iter().fold(1, |points: u64, axis| points.saturating_mul(axis.len()));
        if points.saturating_add(self.repeats.len() as u64) > MOST_REPEATS {
            let problem =
                position.problem(format!("this makes more than {MOST_REPEATS} repeats, one for each point round it"));
            reader.problems.error(problem.suggest("put the <sweep> inside the <repeat>"));
            return Vec::new();
        }
        let most = repeat::most(element, reader);
        let with_axis = |axes: &[Arc<Axis>], axis| [axes, &[axis]].concat();
        if points == 0 {
            let lineage = Lineage { round: Some(Round { repeat: usize::MAX, number: 1 }), ..outer.lineage.inner(step) };
            let unknown = outer.with_fixed(with_axis(&outer.axes, repeat::round_axis(None, position)), lineage);
            self.read_children(scope, unknown, reader);
            let axes = with_axis(&outer.axes, repeat::rounds_axis(None, position));
            return vec![outer.with_fixed(axes, (*outer.lineage).clone())];
        }

        let mut followers = Vec::new();
        for point in 0..points {
            let axes = params::at_point(&outer.axes, point);
            let lineage = outer.lineage.inner(format!("{step}.{point}"));
            let (rounds, is_over, sides) = match reader.findings.get(&lineage.key) {
                Some(Finding::Rounds { done, is_over, sides }) => (done + u32::from(!is_over), *is_over, sides.clone()),
                _ => (1, false, Vec::new()),
            };
            let index = self.repeats.len();
            let of_point = if points > 1 { format!("{}.", point + 1) } else { String::new() };
            let in_round = |number: Option<u32>| {
                let round = Round { repeat: index, number: number.unwrap_or(rounds + 1) };
                let mut lineage = Lineage { round: Some(round), ..lineage.inner(round.number) };
                lineage.unknown_until.extend(number.is_none().then_some(Origin::Repeat(index)));
                outer
                    .with_fixed(with_axis(&axes, repeat::round_axis(number, position)), lineage)
                    .numbered(&of_point)
                    .numbered(&format!("{}.", round.number))
            };
            let last = in_round(Some(rounds));
            params::check_names(&last.params, &mut reader.problems);
            let until = element.attribute("until");
            let first = self.arrays.len();
            self.repeats.push(Repeat {
                key: lineage.key.clone(),
                position: position.clone(),
                until: until
                    .and_then(|until| ExpressionForm::read(until, ExpressionRole::Condition, &last.params, reader)),
                params: last.params.iter().map(|it| (it.name().into(), it.only_value().unwrap_or_default())).collect(),
                most,
                rounds,
                is_over,
                sides,
                arrays: first..first,
                last_round: first..first,
                expander: lineage.expander,
            });
            for number in 1..=rounds {
                let start = self.arrays.len();
                self.read_children(scope, in_round(Some(number)), reader);
                self.repeats[index].last_round = start..self.arrays.len();
            }
            self.repeats[index].arrays = first..self.arrays.len();
            if !is_over {
                self.read_children(scope, in_round(None), reader);
            }

            let mut lineage = Lineage { follows: Some(index), ..lineage.inner(ROUNDS) };
            lineage.unknown_until.extend((!is_over).then_some(Origin::Repeat(index)));
            let axes = with_axis(&axes, repeat::rounds_axis(is_over.then_some(rounds), position));
            followers.push(outer.with_fixed(axes, lineage).numbered(&of_point));
        }
        followers
    }

    fn read_commands(&mut self, scope: &Scope, group: &Group, step: usize, reader: &mut Reader) {
        let Some(file) = CommandFile::read(scope, &group.document.base, reader) else { return };
        let count = *self.command_files.entry(file.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        let name = if count == 1 { file.name.clone() } else { format!("{}~{count}", file.name) };
        let group = Group { lineage: group.lineage.inner(step).into(), ..group.clone() };
        for (step, line) in file.lines().enumerate() {
            let line_name = format!("{name}:{}", line.position.line);
            self.read_task(&[&[&line], &scope[1..]].concat(), &group, step, Some(line_name), reader);
        }
    }

    fn read_task(&mut self, scope: &Scope, group: &Group, step: usize, line_name: Option<String>, reader: &mut Reader) {
        let next = self.elements.len() + 1;
        let element = *self.elements.entry(scope[0].position.clone()).or_insert(next);
        let [before, after] = &group.number_parts;
        let site = ArraySite {
            numbers: match group.lineage.is_grown {
                true => Numbers::Grown(format!("{before}{element}.{after}")),
                false => Numbers::Running { grown_before: self.grown },
            },
            document: group.document,
            envs: group.envs.iter().copied().chain(scope[0].children_named("env")).collect(),
            axes: &group.axes,
            params: &group.params,
            lineage: group.lineage.clone(),
            step,
            line_name,
            first: self.arrays.last().map_or(0, |last| last.indexes().end),
        };
        let array = TaskArray::read(scope, site, reader);
        self.grown += if group.lineage.is_grown { array.indexes().len() } else { 0 };
        self.arrays.push(array);
    }
}

/// The names in the `after` of the `<sweep>` that `scope` begins with, as far as they are the same for all its tasks.
fn common_after(scope: &Scope, outer: &Group, reader: &mut Reader) -> Vec<String> {
    let Some(after) = find(scope, "after") else { return Vec::new() };
    let fixed = &outer.params[..outer.fixed];
    let values = Vec::from_iter(fixed.iter().map(|param| param.only_value().unwrap_or_default()));
    // The tasks report what is wrong with the attribute.
    let problems = std::mem::take(&mut reader.problems);
    let words = Template::list(after, fixed, reader);
    reader.problems = problems;
    words.iter().map(|word| word.fill(&values)).collect()
}
