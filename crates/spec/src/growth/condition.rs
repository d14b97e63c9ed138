//! The expressions of `if` and `until`: which tasks' values they name, and whether they hold.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Attributes, Formula, Graph, TaskId, Value};

use crate::matching::expression::{ExpressionForm, datum};
use crate::tasks::TaskSet;
use crate::tasks::array::TaskArray;
use crate::{Position, Problem, Problems};

/// A task's values by name, each as a user would write it.
pub type TaskValues = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    /// The attribute, as in `if="check.loss > 0.1"`.
    written: String,
    position: Position,
    formula: Formula,
    references: Vec<Reference>,
}

/// The clause for which a condition does not hold.
pub(super) struct Unmet {
    /// It, with the values in it.
    pub(super) clause: String,
    /// The two numbers that it compares, if it does.
    pub(super) sides: Option<(f64, f64)>,
}

/// One `task.value` in a condition.
#[derive(Clone, Debug)]
struct Reference {
    written: String,
    task: TaskId,
    label: String,
    value: String,
}

impl Condition {
    pub(super) fn written(&self) -> &str {
        &self.written
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.references.iter().map(|reference| reference.task)
    }

    /// `None` if the condition holds. `values_of` gives `None`
    /// for a task that was skipped, whose values are then not set. Any other task must have what is asked of it, or a
    /// slip in a name would skip work unseen.
    pub(super) fn unmet(&self, values_of: impl Fn(TaskId) -> Option<TaskValues>) -> Result<Option<Unmet>, Problem> {
        let mut attributes = Attributes::default();
        for Reference { written, task, label, value } in &self.references {
            let Some(values) = values_of(*task) else { continue };
            let Some(text) = values.get(value) else {
                let problem = self.position.problem(format!("{}: `{label}` has no value `{value}`", self.written));
                return Err(match values.is_empty() {
                    true => problem.suggest(format!("have it print or write a line such as {value}=0.25")),
                    false => problem.suggest_among(value, values.keys().map(String::as_str)),
                });
            };
            // `92%` is 92, as it is written. `NaN` is a number too, for which no comparison holds.
            let number = text.trim_end_matches('%').parse().ok();
            let found = if number.is_some() { Value::Known(text.as_str().into(), number) } else { datum(text) };
            let mut of_numbers = self.formula.expression.clauses.iter().flat_map(|it| it.term.names_of_numbers());
            if found.as_number().is_none() && of_numbers.any(|name| name == written) {
                let problem = format!("{}: `{value}` of `{label}` is `{text}`, which is not a number", self.written);
                return Err(self
                    .position
                    .problem(problem)
                    .suggest("end the line after the number, or go on with another name=value"));
            }
            attributes.values.insert(written.clone(), found);
        }
        Ok(self.formula.unmet(&attributes).map(|clause| Unmet {
            clause: self.formula.cite(clause, &attributes),
            sides: self.formula.sides(clause, &attributes).filter(|(one, other)| one.is_finite() && other.is_finite()),
        }))
    }
}

/// Whose condition is being read.
pub(super) struct Asker<'a> {
    /// The parameters by which one task is picked among several of a name.
    pub(super) params: &'a [(String, String)],
    /// Keeps those of the tasks that the asker waits for.
    pub(super) among_awaited: &'a dyn Fn(Vec<TaskId>) -> Vec<TaskId>,
    /// What to do about a task of this name that the asker does not wait for.
    pub(super) advice: fn(&str) -> String,
}

/// The tasks of one array, by their values for some of its parameters.
type TasksByValues = BTreeMap<Vec<String>, Vec<TaskId>>;

/// Finds the tasks that conditions name.
pub(super) struct TaskNames<'a> {
    tasks: &'a TaskSet,
    ids: &'a BTreeMap<String, TaskId>,
    /// The arrays that each name stands for as a whole, such as `check` for `id="check-{x}"`.
    arrays: BTreeMap<String, Vec<usize>>,
    /// Made when first needed, for an array and the names of the parameters that it shares with an asker.
    indexes: BTreeMap<(usize, Vec<String>), TasksByValues>,
}

impl<'a> TaskNames<'a> {
    pub(super) fn new(tasks: &'a TaskSet, ids: &'a BTreeMap<String, TaskId>) -> Self {
        let mut arrays = BTreeMap::<_, Vec<_>>::new();
        for (index, array) in tasks.arrays().iter().enumerate().filter(|(_, array)| !array.indexes().is_empty()) {
            for name in array.form().common_names() {
                arrays.entry(name).or_default().push(index);
            }
        }
        Self { tasks, ids, arrays, indexes: BTreeMap::new() }
    }

    /// The condition for a task or a round with these `values`. `None` if it is wrong, which is then recorded.
    pub(super) fn condition(
        &mut self,
        form: &ExpressionForm,
        values: &[String],
        asker: &Asker,
        problems: &mut Problems,
    ) -> Option<Condition> {
        let mut references = Vec::new();
        for (written, filled, offset) in form.references(values) {
            let found = self.resolve(&filled, asker).map_err(|problem| form.located(offset, problem));
            let (task, value) = problems.record(found)?;
            references.push(Reference { written, task, label: self.tasks.task(task).label(), value });
        }
        let formula = form.formula(values, problems);
        Some(Condition { written: form.as_attribute(), position: form.position().clone(), formula, references })
    }

    /// The task and the value's name in a text such as `check.test.loss`. Both may hold dots.
    fn resolve(&mut self, text: &str, asker: &Asker) -> Result<(TaskId, String), Problem> {
        for (dot, _) in text.match_indices('.') {
            let (name, value) = (&text[..dot], &text[dot + 1..]);
            let named = self.named(name, asker.params);
            if named.is_empty() {
                continue;
            }
            let mut awaited = (asker.among_awaited)(named);
            // After a repeat, a name stands for its task in the last round.
            let round = |task: &TaskId| self.tasks.array(*task).lineage().round;
            let last = awaited.iter().map(round).max().flatten();
            awaited.retain(|task| {
                round(task).zip(last).is_none_or(|(own, last)| own.repeat != last.repeat || own == last)
            });
            return match awaited[..] {
                [task] => Ok((task, value.into())),
                [] => Err(Problem::new(format!("it does not wait for `{name}`")).suggest((asker.advice)(name))),
                [one, other, ..] => {
                    let [one, other] = [one, other].map(|task| self.tasks.task(task).label());
                    let problem = format!("`{name}` stands for {} tasks, such as `{one}` and `{other}`", awaited.len());
                    Err(Problem::new(problem).suggest("name one by its id, or have one task gather their values"))
                }
            };
        }
        let Some((name, _)) = text.split_once('.') else {
            let problem = Problem::new(format!("`{text}` names no task's value"));
            return Err(problem
                .suggest(format!("write it like check.{text}, a parameter like {{{text}}}, and text like '{text}'")));
        };
        let known = self.arrays.keys().chain(self.ids.keys()).map(String::as_str);
        Err(Problem::new(format!("there is no task `{name}`")).suggest_among(name, known))
    }

    /// The task with that id, or else those that have the name in common and agree with these parameters.
    fn named(&mut self, name: &str, params: &[(String, String)]) -> Vec<TaskId> {
        if let Some(&task) = self.ids.get(name) {
            return vec![task];
        }
        let mut named = Vec::new();
        for &index in self.arrays.get(name).into_iter().flatten() {
            let array = &self.tasks.arrays()[index];
            let (names, values): (Vec<_>, Vec<_>) =
                params.iter().filter(|(name, _)| array.form().has_param(name)).cloned().unzip();
            let by_values = self.indexes.entry((index, names)).or_insert_with_key(|(_, names)| by_values(array, names));
            named.extend(by_values.get(&values).into_iter().flatten());
        }
        named
    }
}

fn by_values(array: &TaskArray, names: &[String]) -> TasksByValues {
    let mut tasks = TasksByValues::new();
    for index in array.indexes() {
        let params = BTreeMap::from_iter(array.task(index).params);
        let values = names.iter().filter_map(|name| params.get(name).cloned()).collect();
        tasks.entry(values).or_default().push(TaskId::new(index));
    }
    tasks
}

/// Those of the `tasks` that the `later` one waits for, directly or not.
pub(super) fn earlier_among(mut tasks: Vec<TaskId>, later: TaskId, graph: &Graph) -> Vec<TaskId> {
    let is_direct = |task: &TaskId| graph.held_by(*task).iter().any(|gate| graph.awaited_by(later).contains(gate));
    if tasks.iter().all(is_direct) {
        return tasks;
    }
    let mut passed = BTreeSet::new();
    let mut next = vec![later];
    while let Some(task) = next.pop() {
        for &gate in graph.awaited_by(task).iter().filter(|&&gate| passed.insert(gate)) {
            next.extend(&graph.gate(gate).earlier);
        }
    }
    tasks.retain(|&task| graph.held_by(task).iter().any(|gate| passed.contains(gate)));
    tasks
}
