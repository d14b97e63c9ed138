//! `<repeat>`, whose tasks run in rounds. Inside a `<sweep>`, each point of that has rounds of its own.

use std::ops::Range;
use std::sync::Arc;

use gleaner_model::TaskId;

use crate::growth::shape::ANY_NAME;
use crate::matching::expression::ExpressionForm;
use crate::params::late::source_attribute;
use crate::params::{Axis, Column, Param};
use crate::xml::reader::Reader;
use crate::xml::template::{Template, escape_variables};
use crate::xml::{Attribute, Element};
use crate::{Position, Problem, quantity};

pub(super) const ROUND: &str = "round";
pub(super) const PREVIOUS: &str = "previous";
/// The number of a repeat's last round, for the tasks that stand after it.
pub(super) const ROUNDS: &str = "rounds";
/// A run that goes on from earlier results reads its sweep again for each round that it finds done.
const MOST_ROUNDS: u32 = 1000;
const USUAL_MOST: u32 = 100;
/// The most points of a `<sweep>` that may each have rounds.
pub(super) const MOST_REPEATS: u64 = 1000;

/// One `<repeat>`, for one point of the sweeps round it.
#[derive(Debug)]
pub(crate) struct Repeat {
    pub(crate) key: String,
    pub(crate) position: Position,
    pub(crate) until: Option<ExpressionForm>,
    /// The parameters that `until` has in the last round.
    pub(crate) params: Vec<(String, String)>,
    pub(crate) most: u32,
    /// How many rounds are known.
    pub(crate) rounds: u32,
    pub(crate) is_over: bool,
    /// As in `Finding::Rounds`.
    pub(crate) sides: Vec<(f64, f64)>,
    /// The indexes of the arrays of all known rounds, and of the last.
    pub(crate) arrays: Range<usize>,
    pub(crate) last_round: Range<usize>,
    /// The task whose output has the element.
    pub(crate) expander: Option<TaskId>,
}

/// The element's `most`.
pub(super) fn most(element: &Element, reader: &mut Reader) -> u32 {
    let parse = |text: &str| match quantity::count(text)? {
        most @ 1..=MOST_ROUNDS => Ok(most),
        _ => {
            Err(Problem::new(format!("a <repeat> has from 1 to {MOST_ROUNDS} rounds")).suggest("do more in each round"))
        }
    };
    if ["until", "most"].iter().all(|name| element.attribute(name).is_none_or(|it| it.value.trim().is_empty())) {
        let problem = element.position.problem("nothing says when this <repeat> ends");
        reader.problems.error(problem.suggest("add until=\"fit.loss &lt; 0.01\", most=\"20\", or both"));
    }
    reader.optional(&[element], "most", parse).unwrap_or(USUAL_MOST)
}

/// `{round}` and `{previous}` in that round, or in the rounds that have yet to come.
pub(super) fn round_axis(round: Option<u32>, position: &Position) -> Arc<Axis> {
    let previous = counter(PREVIOUS, round.map(|round| round - 1), position).into_optional_at_zero();
    Axis::of([counter(ROUND, round, position), previous]).into()
}

/// `{rounds}`, which is not known until the repeat is over.
pub(super) fn rounds_axis(rounds: Option<u32>, position: &Position) -> Arc<Axis> {
    Axis::of([counter(ROUNDS, rounds, position)]).into()
}

fn counter(name: &str, value: Option<u32>, position: &Position) -> Column {
    match value {
        Some(value) => Column::of_one(name, value.to_string(), position),
        None => Column::unknown(name, ANY_NAME, position),
    }
}

pub(crate) fn names_a_round(template: &Template) -> bool {
    template.placeholders().any(|placeholder| [ROUND, PREVIOUS].contains(&placeholder.param().name()))
}

/// A copy of a `<sweep>` in or after a repeat, in whose own parameters the `fixed` ones, which have one value each, are
/// filled in. So each round can take its values from the one before.
pub(super) fn with_values_in_sources(sweep: &Element, fixed: &[Param]) -> Element {
    let mut sweep = sweep.clone();
    for child in sweep.children.iter_mut().filter(|child| !["task", "sweep", "repeat"].contains(&child.name.as_str())) {
        fill_in(child, fixed);
    }
    sweep
}

fn fill_in(element: &mut Element, fixed: &[Param]) {
    let source = source_attribute(element).map(|attribute| attribute.name.clone());
    for attribute in &mut element.attributes {
        let is_source = source.as_ref() == Some(&attribute.name);
        let mut text = attribute.value.clone();
        for param in fixed.iter().filter(|it| is_source || [ROUND, PREVIOUS, ROUNDS].contains(&it.name())) {
            let value = match param.only_value() {
                Some(value) if attribute.name == "glob" => glob::Pattern::escape(&value),
                value => value.unwrap_or("1".into()),
            };
            text = text.replace(&format!("{{{}}}", param.name()), &escape_variables(&value));
        }
        if text != attribute.value {
            *attribute = Attribute::new(&attribute.name, text, attribute.position.clone());
        }
    }
    for child in &mut element.children {
        fill_in(child, fixed);
    }
}
