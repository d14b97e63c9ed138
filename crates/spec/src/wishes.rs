//! A task's `requires`, `rank`, `gpus` and `uses`, gathered so that tasks which ask for the same share one wish.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_model::{Attributes, GpuSet, Gpus, Host, MatchTable, Requirements, RequirementsId, Resource, Task};

use super::expression::{ExpressionForm, Role};
use super::fields::{Fields, Setting};
use super::reader::find;
use super::template::Template;
use super::{Position, Problem, Problems, quantity};

/// Each is evaluated for every host.
const MOST_WISHES: usize = 10_000;

#[derive(Debug)]
pub(super) struct WishForm {
    place: Position,
    /// `requires` and `rank`.
    expressions: [Option<ExpressionForm>; 2],
    gpus: Setting<Gpus>,
    uses: Vec<Template>,
}

impl WishForm {
    /// `None` if the task has none of them.
    pub(super) fn read(fields: &mut Fields) -> Option<Box<Self>> {
        let place =
            ["requires", "rank", "gpus", "uses"].iter().find_map(|name| find(fields.scope, name))?.place.clone();
        let expressions = [("requires", Role::Requires), ("rank", Role::Rank)]
            .map(|(name, role)| ExpressionForm::read(find(fields.scope, name)?, role, fields.params, fields.reader));
        Some(Self { place, expressions, gpus: fields.setting("gpus", gpus), uses: fields.list("uses") }.into())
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

/// Each expression's text and data, the GPUs, the resources, and the GPUs that it may have.
type Likeness<'a> = ([Option<(&'a str, Vec<String>)>; 2], Gpus, Vec<(usize, u32)>, Option<String>);

pub(super) struct Wishes<'a> {
    hosts: &'a [Host],
    declared: BTreeSet<&'a str>,
    /// Sorted.
    resources: Vec<Resource>,
    known: BTreeMap<Likeness<'a>, RequirementsId>,
    wishes: Vec<Requirements>,
}

impl<'a> Wishes<'a> {
    pub(super) fn new(hosts: &'a [Host]) -> Self {
        let mut resources = Vec::from_iter(hosts.iter().flat_map(|host| &host.resources).cloned());
        // Hosts from different files may disagree, and then the lowest count holds.
        resources.sort_by(|one, other| (&one.name, one.count).cmp(&(&other.name, other.count)));
        resources.dedup_by(|later, first| later.name == first.name);
        let declared = hosts.iter().flat_map(|host| host.attributes.keys()).map(String::as_str).collect();
        Self { hosts, declared, resources, known: BTreeMap::new(), wishes: Vec::new() }
    }

    /// `None` if it comes to nothing.
    pub(super) fn add(
        &mut self,
        form: &'a WishForm,
        values: &[String],
        task: &Task,
        problems: &mut Problems,
    ) -> Option<RequirementsId> {
        let filled = |form: &'a Option<ExpressionForm>| form.as_ref().map(|it| (&*it.source.value, it.data(values)));
        let gpus = form.gpus.get(values, problems).unwrap_or_default();
        let gpu_list = task
            .env
            .iter()
            .rfind(|(name, _)| name == GpuSet::VARIABLE && gpus != Gpus::NONE)
            .map(|(_, list)| list.clone());
        let likeness = (form.expressions.each_ref().map(filled), gpus, self.uses(form, values, problems), gpu_list);
        if likeness == Likeness::default() {
            return None;
        } else if let Some(&known) = self.known.get(&likeness) {
            return Some(known);
        } else if self.wishes.len() == MOST_WISHES {
            let problem = form.place.problem(format!("tasks ask for hosts in more than {MOST_WISHES} different ways"));
            problems.errors.add(problem.suggest("use parameters with fewer values here"));
            return None;
        }
        let [requires, rank] = [0, 1].map(|place| {
            let (form, (_, data)) = form.expressions[place].as_ref().zip(likeness.0[place].as_ref())?;
            form.check_names(&self.declared, problems);
            Some(form.formula(data, problems))
        });
        self.wishes.push(Requirements { requires, rank, gpus, gpu_list: likeness.3.clone(), uses: likeness.2.clone() });
        Some(*self.known.entry(likeness).or_insert(RequirementsId::new(self.wishes.len() - 1)))
    }

    /// Each word is a resource's name, with an optional `=COUNT`.
    fn uses(&self, form: &WishForm, values: &[String], problems: &mut Problems) -> Vec<(usize, u32)> {
        let mut uses = BTreeMap::<usize, u32>::new();
        for word in &form.uses {
            let mut add = |text: String| {
                let (name, count) = text.split_once('=').unwrap_or((&text, "1"));
                let (place, count) = (self.resource_named(name)?, quantity::count(count)?);
                let (total, most) = (uses.entry(place).or_default(), self.resources[place].count);
                *total = total.saturating_add(count);
                let excess = || Problem::new(format!("this uses {total} of `{name}`, whose count is {most}"));
                (*total <= most).then_some(()).ok_or_else(|| excess().suggest("lower one or raise the other"))
            };
            if !problems.errors.has_enough_on(&word.place) {
                problems.keep(add(word.fill(values)).map_err(|problem| problem.at(&word.place)));
            }
        }
        uses.into_iter().filter(|&(_, count)| count > 0).collect()
    }

    fn resource_named(&self, name: &str) -> Result<usize, Problem> {
        self.resources.binary_search_by(|resource| resource.name.as_str().cmp(name)).map_err(|_| {
            let problem = Problem::new(format!("there is no resource `{name}`"));
            match self.resources.is_empty() {
                true => problem.suggest(format!("put <resource id=\"{name}\" count=\"...\"/> in <compute>")),
                false => problem.suggest_among(name, self.resources.iter().map(|resource| resource.name.as_str())),
            }
        })
    }

    pub(super) fn gpus(&self, wish: Option<RequirementsId>) -> Gpus {
        wish.map_or(Gpus::NONE, |wish| self.wishes[wish.index()].gpus)
    }

    /// With each host as it is declared.
    pub(super) fn into_market(self) -> MatchTable {
        if self.wishes.is_empty() {
            return MatchTable::default();
        }
        MatchTable::new(self.wishes, self.resources, self.hosts.iter().map(|host| Attributes::of(host, None)))
    }
}
