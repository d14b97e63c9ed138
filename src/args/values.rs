//! How the values of flags are read.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use gleaner_model::{Probability, Seconds, mirror};
use gleaner_predict::Predictor;
use gleaner_scheduler::fairshare::replay::Discipline;
use gleaner_scheduler::policies::{POLICIES, Policy};
use gleaner_spec::{Problem, quantity};

use crate::remote::relayed;

/// Names the flag in a problem with its value, for values that are read after clap has done its part.
pub(crate) fn about_flag(flag: &str) -> impl Fn(Problem) -> Problem {
    move |problem| Problem { message: format!("{flag}: {}", problem.message), ..problem }
}

pub(crate) fn policies() -> impl TypedValueParser<Value = Policy> {
    let names = PossibleValuesParser::new(POLICIES.map(|policy| PossibleValue::new(policy.name).help(policy.summary)));
    names.map(|name| POLICIES.into_iter().find(|policy| policy.name == name).unwrap_or(POLICIES[0]))
}

pub(crate) fn queues() -> impl TypedValueParser<Value = Discipline> {
    let names =
        PossibleValuesParser::new(Discipline::ALL.map(|queue| PossibleValue::new(queue.name()).help(queue.summary())));
    names.map(|name| Discipline::ALL.into_iter().find(|queue| queue.name() == name).unwrap_or(Discipline::Auto))
}

pub(crate) fn models() -> impl TypedValueParser<Value = Predictor> {
    PossibleValuesParser::new(Predictor::ALL.map(Predictor::name))
        .map(|name| Predictor::ALL.into_iter().find(|model| model.name() == name).unwrap_or_default())
}

pub(crate) fn duration(text: &str) -> Result<Seconds, String> {
    quantity::duration(text).map_err(|problem| problem.suggestion.unwrap_or(problem.message))
}

pub(crate) fn positive_duration(text: &str) -> Result<Seconds, String> {
    let time = duration(text)?;
    if time > Seconds::ZERO { Ok(time) } else { Err("give a time above zero, such as 10m".into()) }
}

/// A number of tasks as the API takes it, where 0 stands for `none`.
pub(crate) fn max_fails(text: &str) -> Result<u32, String> {
    quantity::max_fails(text).map_err(|problem| problem.suggestion.unwrap_or(problem.message))
}

pub(crate) fn chance(text: &str) -> Result<Probability, String> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    match share {
        Ok(share) if share > 0.0 && share < 1.0 => Ok(Probability::new(share)),
        _ => Err("write it like 90% or 0.9, above 0 and below 1".into()),
    }
}

pub(crate) fn pilot_size() -> impl TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..)
}

/// A path on the machine that the command was typed on.
pub(crate) fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(as_typed)
}

/// Where a path that the user has typed leads. On a server, an absolute one is in the mirror.
pub(crate) fn as_typed(path: PathBuf) -> PathBuf {
    match relayed::get() {
        Some(relayed) if path.is_absolute() => mirror::resolve(&relayed.root, &path),
        _ => path,
    }
}
