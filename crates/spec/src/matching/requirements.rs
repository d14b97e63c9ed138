//! A task's `requires`, `rank`, `gpus` and `uses`. Tasks that ask for the same share one [`Requirements`].

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{
    Attributes, Formula, GpuSet, Gpus, Host, MatchTable, Requirements, RequirementsId, Resource, Task,
};

use super::expression::{ExpressionForm, ExpressionRole};
use crate::tasks::fields::{Fields, Setting};
use crate::xml::template::Template;
use crate::{Position, Problem, Problems, quantity};

/// Each distinct set of requirements is evaluated for every host.
const MOST_REQUIREMENTS: usize = 10_000;

/// A task's requirements, with its parameters still to be filled in.
#[derive(Debug)]
pub(crate) struct RequirementsForm {
    position: Position,
    requires: Option<ExpressionForm>,
    rank: Option<ExpressionForm>,
    gpus: Setting<Gpus>,
    uses: Vec<Template>,
}

impl RequirementsForm {
    /// `None` if the task has none of the four attributes.
    pub(crate) fn read(fields: &mut Fields) -> Option<Box<Self>> {
        let first = ["requires", "rank", "gpus", "uses"].iter().find_map(|name| fields.find(name))?;
        Some(Box::new(Self {
            position: first.position.clone(),
            requires: fields.expression("requires", ExpressionRole::Requires),
            rank: fields.expression("rank", ExpressionRole::Rank),
            gpus: fields.setting("gpus", gpus),
            uses: fields.list("uses"),
        }))
    }
}

fn gpus(text: &str) -> Result<Gpus, Problem> {
    let is_sound = |&gpus: &f64| (0.001..1.0).contains(&gpus) || gpus.fract() == 0.0 && gpus <= Gpus::MOST.into();
    let wanted = format!("a share of one GPU, or a whole number up to {}", Gpus::MOST);
    let number =
        quantity::number(text).ok().filter(is_sound).ok_or_else(|| quantity::refuse(text, &wanted, "0.5 or 2"))?;
    // Rounded down, so that three of 0.3334 share a GPU.
    Ok(Gpus((number * f64::from(Gpus::ONE.0) + 1e-6) as u32))
}

/// An expression's text, and what goes in its holes.
type FilledExpression<'a> = (&'a str, Vec<String>);

/// Tasks that agree in all of this ask for the same.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct RequirementsKey<'a> {
    requires: Option<FilledExpression<'a>>,
    rank: Option<FilledExpression<'a>>,
    gpus: Gpus,
    uses: Vec<(usize, u32)>,
    gpu_list: Option<String>,
}

/// Gathers a sweep's distinct requirements into a [`MatchTable`].
pub(crate) struct RequirementsBuilder<'a> {
    hosts: &'a [Host],
    /// The names of the attributes that any host declares.
    declared: BTreeSet<&'a str>,
    /// The hosts' counted resources, sorted by name.
    resources: Vec<Resource>,
    ids: BTreeMap<RequirementsKey<'a>, RequirementsId>,
    /// The requirements, indexed by `RequirementsId`.
    all: Vec<Requirements>,
}

impl<'a> RequirementsBuilder<'a> {
    pub(crate) fn new(hosts: &'a [Host]) -> Self {
        let mut resources = Vec::from_iter(hosts.iter().flat_map(|host| &host.resources).cloned());
        // Hosts from different files may disagree, and then the lowest count holds.
        resources.sort_by(|one, other| (&one.name, one.count).cmp(&(&other.name, other.count)));
        resources.dedup_by(|later, first| later.name == first.name);
        let declared = hosts.iter().flat_map(|host| host.attributes.keys()).map(String::as_str).collect();
        Self { hosts, declared, resources, ids: BTreeMap::new(), all: Vec::new() }
    }

    /// The id of one task's requirements. `None` if they come to nothing.
    pub(crate) fn add(
        &mut self,
        form: &'a RequirementsForm,
        values: &[String],
        task: &Task,
        problems: &mut Problems,
    ) -> Option<RequirementsId> {
        let filled = |expression: &'a ExpressionForm| (expression.text(), expression.data(values));
        let gpus = form.gpus.get(values, problems).unwrap_or_default();
        let gpu_list = task.env.iter().rfind(|(name, _)| name == GpuSet::VARIABLE && gpus != Gpus::NONE);
        let key = RequirementsKey {
            requires: form.requires.as_ref().map(filled),
            rank: form.rank.as_ref().map(filled),
            gpus,
            uses: self.uses(form, values, problems),
            gpu_list: gpu_list.map(|(_, list)| list.clone()),
        };
        if key == RequirementsKey::default() {
            return None;
        }
        if let Some(&known) = self.ids.get(&key) {
            return Some(known);
        }
        if self.all.len() == MOST_REQUIREMENTS {
            let message = format!("tasks ask for hosts in more than {MOST_REQUIREMENTS} different ways");
            problems.error(form.position.problem(message).suggest("use parameters with fewer values here"));
            return None;
        }
        let id = RequirementsId::new(self.all.len());
        self.all.push(Requirements {
            requires: form.requires.as_ref().map(|requires| self.formula(requires, values, problems)),
            rank: form.rank.as_ref().map(|rank| self.formula(rank, values, problems)),
            gpus,
            gpu_list: key.gpu_list.clone(),
            uses: key.uses.clone(),
        });
        self.ids.insert(key, id);
        Some(id)
    }

    fn formula(&self, expression: &ExpressionForm, values: &[String], problems: &mut Problems) -> Formula {
        expression.check_names(&self.declared, problems);
        expression.formula(values, problems)
    }

    /// How many of each resource the task uses, by the resource's index.
    fn uses(&self, form: &RequirementsForm, values: &[String], problems: &mut Problems) -> Vec<(usize, u32)> {
        let mut uses = BTreeMap::new();
        for word in &form.uses {
            word.for_each_word(values, |values| {
                if !problems.errors.has_enough_on(&word.position)
                    && let Err(problem) = self.add_use(&word.fill(values), &mut uses)
                {
                    problems.error(word.with_cell(values, problem).at(&word.position));
                }
            });
        }
        uses.into_iter().filter(|&(_, count)| count > 0).collect()
    }

    /// `word` is a resource's name, with an optional `=COUNT`.
    fn add_use(&self, word: &str, uses: &mut BTreeMap<usize, u32>) -> Result<(), Problem> {
        let (name, count) = word.split_once('=').unwrap_or((word, "1"));
        let resource = self.resource_named(name)?;
        let count = quantity::count(count)?;
        let total = uses.entry(resource).or_default();
        *total = total.saturating_add(count);
        let most = self.resources[resource].count;
        if *total > most {
            let problem = Problem::new(format!("this uses {total} of `{name}`, whose count is {most}"));
            return Err(problem.suggest("lower one or raise the other"));
        }
        Ok(())
    }

    fn resource_named(&self, name: &str) -> Result<usize, Problem> {
        self.resources.binary_search_by(|resource| resource.name.as_str().cmp(name)).map_err(|_| {
            let problem = Problem::new(format!("there is no resource `{name}`"));
            if self.resources.is_empty() {
                problem.suggest(format!("put <resource id=\"{name}\" count=\"...\"/> in <compute>"))
            } else {
                problem.suggest_among(name, self.resources.iter().map(|resource| resource.name.as_str()))
            }
        })
    }

    pub(crate) fn gpus(&self, id: Option<RequirementsId>) -> Gpus {
        id.map_or(Gpus::NONE, |id| self.all[id.index()].gpus)
    }

    /// Matches the requirements against each host as it is declared, without contacting it.
    pub(crate) fn into_table(self) -> MatchTable {
        if self.all.is_empty() {
            return MatchTable::default();
        }
        MatchTable::new(self.all, self.resources, self.hosts.iter().map(|host| Attributes::of(host, None)))
    }
}
