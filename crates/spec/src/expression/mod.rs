//! `requires`, `rank` and `accepts`. They are parsed before parameters are filled in, so a value is always data.

mod parser;
mod tokens;

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_model::{Expression, Formula, HOST_ATTRIBUTES, TASK_ATTRIBUTES, Value, ValueKind};

use super::problem::nearest;
use super::reader::{Reader, about};
use super::template::Template;
use super::xml::Attribute;
use super::{Position, Problem, Problems, quantity};

/// With its offset in the text.
type Fault = (usize, Problem);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Requires,
    Rank,
    Accepts,
}

/// A word or a quoted text with a parameter or a variable in it.
#[derive(Debug)]
struct Hole {
    text: String,
    offset: usize,
    is_quoted: bool,
    is_number: bool,
    is_pattern: bool,
}

/// An expression whose parameters are still to be filled in.
#[derive(Debug)]
pub(super) struct ExpressionForm {
    pub(super) source: Attribute,
    role: Role,
    expression: Arc<Expression>,
    holes: Vec<(Hole, Template)>,
    names: Vec<(usize, String)>,
}

impl Role {
    fn built_in(self) -> &'static [(&'static str, ValueKind)] {
        if self == Self::Accepts { &TASK_ATTRIBUTES } else { &HOST_ATTRIBUTES }
    }

    fn example(self) -> &'static str {
        match self {
            Self::Requires => "memory >= 16G and arch == 'x86_64'",
            Self::Rank => "speed + 10 * (gpus > 0)",
            Self::Accepts => "gpus == 0 and cost <= 1h",
        }
    }
}

/// A value as a user wrote it, which may stand for a number. `5m` is minutes, and `5M` is megabytes.
pub(super) fn datum(text: &str) -> Value {
    let number = (text.trim().parse().ok().filter(|number: &f64| number.is_finite()))
        .or_else(|| quantity::duration(text).ok().map(|time| time.0))
        .or_else(|| quantity::size(text).ok().map(|size| size.0 as f64))
        .or_else(|| quantity::yes_or_no(text).ok().map(f64::from));
    Value::Known(text.into(), number)
}

/// One that an expression can use.
pub(super) fn attribute_name(name: &str) -> Result<String, Problem> {
    let is_name = tokens::split(name).is_ok_and(|tokens| tokens == [(tokens::Token::Name(name), 0..name.len())]);
    let problem = || Problem::new(format!("`{name}` cannot be a name in an expression"));
    is_name.then(|| name.into()).ok_or_else(|| problem().suggest("begin with a letter, and use letters, digits and _"))
}

fn placed(source: &Attribute, (offset, problem): Fault) -> Problem {
    let Problem { message, suggestion, .. } = about(source, problem);
    let message = match source.place.is_flag() {
        true => format!("at character {}: {message}", source.value[..offset].chars().count() + 1),
        false => message,
    };
    Problem { place: Some(source.place_of(offset)), message, suggestion }
}

impl ExpressionForm {
    /// `None` if it is blank, which undoes a default, or wrong, which is then recorded.
    pub(super) fn read(source: &Attribute, role: Role, params: &[String], reader: &mut Reader) -> Option<Self> {
        let text = Some(&source.value).filter(|text| !text.trim().is_empty())?;
        let parsed = reader.problems.keep(parser::parse(text, role).map_err(|fault| placed(source, fault)))?;
        let written = parsed.holes.iter().map(|hole| hole.text.clone()).collect();
        let with_template = |hole: Hole| {
            let place: Position = source.place_of(hole.offset);
            let template = Template::parse(&hole.text, &place, params, reader)?;
            if !hole.is_quoted && !template.varies() && template.fill(&[]) == hole.text {
                let problem = Problem::new(format!("`{}` is not a parameter", hole.text));
                let name = hole.text.split(['{', '}']).nth(1).unwrap_or_default();
                let problem = problem.suggest_among(name, params.iter().map(String::as_str));
                reader.problems.errors.add(placed(source, (hole.offset, problem)));
                return None;
            }
            Some((hole, template))
        };
        Some(Self {
            holes: parsed.holes.into_iter().map(with_template).collect::<Option<_>>()?,
            expression: Expression { clauses: parsed.clauses, holes: written }.into(),
            names: parsed.names,
            source: source.clone(),
            role,
        })
    }

    /// Each name has to be built in or `declared`.
    pub(super) fn check_names(&self, declared: &BTreeSet<&str>, problems: &mut Problems) {
        let known = || self.role.built_in().iter().map(|&(name, _)| name).chain(declared.iter().copied());
        for (offset, name) in self.names.iter().filter(|(_, name)| !declared.contains(name.as_str())) {
            let holder = if self.role == Role::Accepts { "task" } else { "host" };
            let problem = Problem::new(format!("no {holder} has the attribute `{name}`"));
            let follows_comparison = self.source.value[..*offset].trim_end().ends_with(['=', ',']);
            let problem = match nearest(name, known()) {
                None if follows_comparison => problem.suggest(format!("if it is text, write '{name}'")),
                _ => problem.suggest_among(name, known()),
            };
            problems.errors.add(placed(&self.source, (*offset, problem)));
        }
    }

    /// What goes in its holes. In a pattern, a value's `*` is a plain one.
    pub(super) fn data(&self, values: &[String]) -> Vec<String> {
        let fill = |(hole, template): &(Hole, Template)| match hole.is_pattern {
            true => template.fill_with(values, glob::Pattern::escape),
            false => template.fill(values),
        };
        self.holes.iter().map(fill).collect()
    }

    pub(super) fn formula(&self, data: &[String], problems: &mut Problems) -> Formula {
        let value = |((hole, _), text): (&(Hole, Template), &String)| {
            let value = if hole.is_quoted || hole.is_pattern { Value::text(text) } else { datum(text) };
            if hole.is_number && value.as_number().is_none() {
                let problem = Problem::new(format!("`{}` is `{text}`, where a number is needed", hole.text));
                problems
                    .errors
                    .add(placed(&self.source, (hole.offset, problem.suggest("write it like 2.5, 16G or 90s"))));
            }
            value
        };
        Formula { expression: self.expression.clone(), data: self.holes.iter().zip(data).map(value).collect() }
    }
}

#[cfg(test)]
mod tests;
