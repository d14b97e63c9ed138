//! How the values of flags are read.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use gleaner_model::{Probability, Seconds};
use gleaner_predict::Predictor;
use gleaner_scheduler::fairshare::replay::Discipline;
use gleaner_scheduler::policies::{POLICIES, Policy};
use gleaner_spec::quantity;

pub(super) fn policies() -> impl TypedValueParser<Value = Policy> {
    let names = PossibleValuesParser::new(POLICIES.map(|policy| PossibleValue::new(policy.name).help(policy.summary)));
    names.map(|name| POLICIES.into_iter().find(|policy| policy.name == name).unwrap_or(POLICIES[0]))
}

pub(super) fn queues() -> impl TypedValueParser<Value = Discipline> {
    let names =
        PossibleValuesParser::new(Discipline::ALL.map(|queue| PossibleValue::new(queue.name()).help(queue.summary())));
    names.map(|name| Discipline::ALL.into_iter().find(|queue| queue.name() == name).unwrap_or(Discipline::Auto))
}

pub(super) fn models() -> impl TypedValueParser<Value = Predictor> {
    PossibleValuesParser::new(Predictor::ALL.map(Predictor::name))
        .map(|name| Predictor::ALL.into_iter().find(|model| model.name() == name).unwrap_or_default())
}

pub(super) fn duration(text: &str) -> Result<Seconds, String> {
    quantity::duration(text).map_err(|problem| problem.suggestion.unwrap_or(problem.message))
}

pub(super) fn positive_duration(text: &str) -> Result<Seconds, String> {
    Some(duration(text)?)
        .filter(|&time| time > Seconds::ZERO)
        .ok_or_else(|| "give a time above zero, such as 10m".into())
}

pub(super) fn chance(text: &str) -> Result<Probability, String> {
    let share = text
        .strip_suffix('%')
        .map_or_else(|| text.parse(), |percent| percent.trim().parse().map(|percent: f64| percent / 100.0));
    share
        .ok()
        .filter(|&share| share > 0.0 && share < 1.0)
        .map(Probability::new)
        .ok_or_else(|| "write it like 90% or 0.9, above 0 and below 1".into())
}

pub(super) fn pilot() -> impl TypedValueParser<Value = usize> {
    clap::value_parser!(u32).range(1..).map(|count| count as usize)
}
